"""The `find` command: retrieval of the walks that match a query clip."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from gaitprint.cli import options
from gaitprint.cli.inputs import resolve_clips, validate_clip_count
from gaitprint.cli.output import ErrorCollector, format_number, print_json, print_table, print_text
from gaitprint.cli.progress import create_workers
from gaitprint.errors import UsageError

if TYPE_CHECKING:
    from gaitprint.clustering.retrieval import Found
    from gaitprint.preprocessing.options import Reading

commands = Typer()


@commands.command("find")
@options.add_read_options
def find_subject(
    read_options: Reading,
    query_path: Annotated[str, Argument(metavar="CLIP", help="Query clip that shows the subject.")],
    search_paths: Annotated[list[str], Option("--in", metavar="CLIP", help="Clip or directory to search. Repeatable.")],
    extra_search_paths: Annotated[
        list[str] | None, Argument(metavar="[CLIP...]", help="Additional clips to search.")
    ] = None,
    walk_number: Annotated[
        int | None, Option("--walk", metavar="N", min=1, help="Walk to use if the query clip shows several subjects.")
    ] = None,
    force: Annotated[
        bool, Option("--insist", help="Treat the query clip's walks as one subject's even if their clothing differs.")
    ] = False,
    far: options.Far = options.DEFAULT_FAR,
    model: options.Model = None,
    process_count: options.ProcessCount = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Rank walks by similarity to the subject of a query clip, and mark those that match."""
    from gaitprint.clustering.retrieval import find
    from gaitprint.reports.serialization import serialize_found

    errors = ErrorCollector()
    query_clips = resolve_clips([query_path], read_options, errors)
    errors.exit_on_error()
    if len(query_clips) > 1:
        cause = f"must be a single query clip, got {len(query_clips)} clips"
        raise UsageError(query_path, cause, "pass one clip of the subject, and the clips to search with --in")
    # A shell expands `--in *.mp4` to one option value followed by positional arguments.
    search_clips = resolve_clips([*search_paths, *(extra_search_paths or ())], read_options, errors)
    validate_clip_count(len({*query_clips, *search_clips}), read_options)
    with create_workers("reading", process_count, scheduler) as workers:
        results = find(
            query_clips[0],
            search_clips,
            walk=walk_number,
            far=far,
            model=model,
            reading=read_options,
            workers=workers,
            on_error=errors.report_error,
            insist=force,
        )
    if as_json:
        for result in results:
            print_json(serialize_found(result))
    else:
        _print_results(results)
    errors.exit_on_error()


def _print_results(results: Sequence[Found]) -> None:
    from gaitprint.utils.formatting import format_time_span

    rows = [
        (
            result.walk.source,
            result.walk.number,
            format_time_span(result.walk.start_s, result.walk.end_s),
            result.answer,
            format_number(result.score, 2),
            f"{result.chance:.2g}",
        )
        for result in results
    ]
    print_table(["clip", ">walk", ">time", "same", ">score", ">chance"], rows)
    match_count = sum(result.same for result in results)
    print_text(f"{match_count} of {len(results)} other walk(s) match the query subject")
