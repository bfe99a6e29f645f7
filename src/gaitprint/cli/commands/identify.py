"""The `identify` command: 1:N identification."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from gaitprint.cli import options
from gaitprint.cli.inputs import list_input_paths, resolve_clips
from gaitprint.cli.output import ErrorCollector, print_json, print_text, print_warning
from gaitprint.cli.progress import attach_progress_bar
from gaitprint.cli.stdin import end_stdin_on_signal
from gaitprint.errors import InputError, UsageError

if TYPE_CHECKING:
    from gaitprint.core.walk import Walk
    from gaitprint.preprocessing.options import Reading
    from gaitprint.preprocessing.sources import Clip
    from gaitprint.scoring.results import Match

commands = Typer()


@commands.command("identify")
@options.add_read_options
def identify_clips(
    read_options: Reading,
    gallery_path: options.GalleryPath,
    clip_paths: options.ClipPaths,
    candidate_count: Annotated[int, Option("--top", metavar="K", min=1, help="Number of candidates to list.")] = 5,
    far: options.Far = options.DEFAULT_FAR,
    is_closed_set: Annotated[
        bool, Option("--closed", help="Closed-set mode: every subject is enrolled, so accept the top candidate.")
    ] = False,
    one_person: options.OnePerson = False,
    video_path: Annotated[
        str | None, Option("--render", metavar="OUT.mp4", help="Write the clip annotated with contours and names.")
    ] = None,
    report_path: Annotated[
        str | None, Option("--report", metavar="OUT.html", help="Write an HTML report that explains each decision.")
    ] = None,
    csv_path: Annotated[
        str | None, Option("--csv", metavar="OUT.csv", help="Write a CSV file with one row per walk.")
    ] = None,
    overwrite: options.Overwrite = False,
    method: options.Method = None,
    model: options.Model = None,
    classifier: options.Classifier = None,
    as_json: options.Json = False,
    include_failed: Annotated[
        bool, Option("--include-failed", help="With --json, also print a line for a clip that fails or has no walk.")
    ] = False,
) -> None:
    """Identify each walk in the clips as an enrolled subject or as unknown."""
    from gaitprint.gallery.gallery import Gallery
    from gaitprint.media.discovery import is_video
    from gaitprint.media.overwrite_policy import ANNOTATED_VIDEO, HTML_PAGE, validate_output_paths
    from gaitprint.preprocessing.pipeline import NO_WALK_PREFIX, import_video_modules
    from gaitprint.preprocessing.sources import get_clip_name
    from gaitprint.reports.match_table import MATCH_TABLE, MatchRow, build_match_row, write_match_table
    from gaitprint.reports.serialization import serialize_failed_clip, serialize_match
    from gaitprint.utils.threads import run_concurrently

    if include_failed and not as_json:
        raise UsageError("--include-failed", "requires --json", "add --json")

    def record_clip_error(clip_name: str, error: InputError) -> None:
        if include_failed:
            print_json(serialize_failed_clip(clip_name, "error", str(error).removeprefix(f"{clip_name}: ")))

    errors = ErrorCollector(record_clip_error)
    clips = resolve_clips(clip_paths, read_options, errors)
    input_paths = [gallery_path, model, *list_input_paths(read_options, clips)]
    outputs = [(video_path, ANNOTATED_VIDEO), (report_path, HTML_PAGE), (csv_path, MATCH_TABLE)]
    validate_output_paths(outputs, input_paths, overwrite)
    if video_path:
        from gaitprint.reports.overlay import render_matches, validate_renderable

        if len(clips) > 1:
            raise UsageError("--render", f"requires exactly one clip, got {len(clips)}", "render each clip separately")
        validate_renderable(clip_paths[0])

    retained_matches: list[Match] = []
    csv_rows: list[MatchRow] = []
    warnings: list[str] = []

    def record_warning(source: str, message: str) -> None:
        print_warning(source, message)
        if report_path:
            warnings.append(f"{source}: {message}")
        if include_failed and message.startswith(NO_WALK_PREFIX):
            print_json(serialize_failed_clip(source, "no_walk", message.removeprefix(NO_WALK_PREFIX)))

    read_options = replace(read_options, note=record_warning)
    with (
        Gallery.open(
            gallery_path, method=method, model=model, classifier=classifier, device=read_options.device
        ) as gallery,
        end_stdin_on_signal(clips),
    ):
        # Loading the gallery's network releases the GIL, so the imports for video take no additional time.
        tasks: list[Callable[[], Any]] = [partial(gallery.resolve_read_options, read_options)]
        if any(is_video(Path(clip_path).name) for clip_path in clip_paths):
            tasks.append(import_video_modules)
        read_options = run_concurrently(tasks)[0]
        probes: list[Any] = [_collect_walks(clips, read_options, errors)] if one_person else clips
        for probe in probes:
            with (
                errors.catch_input_error(None if one_person else get_clip_name(probe)),
                attach_progress_bar(get_clip_name(probe), read_options) as progress_options,
            ):
                matches = gallery.identify_as_found(
                    probe,
                    top=candidate_count,
                    far=far,
                    reading=progress_options,
                    closed=is_closed_set,
                    one_person=one_person,
                    provisional=bool(video_path),
                )
                for match in matches:
                    if as_json:
                        print_json(serialize_match(match))
                    else:
                        print_text(_format_match(match))
                    if video_path or report_path:
                        retained_matches.append(match)
                    if csv_path:
                        csv_rows.append(build_match_row(match))
        if csv_path and (csv_rows or errors.count < len(clips)):
            write_match_table(csv_path, csv_rows)
        if report_path and errors.count < len(clips):
            from gaitprint.reports.matches import write_match_report

            write_match_report(report_path, gallery, retained_matches, warnings, errors.messages, is_closed_set)
    if video_path and not errors.count:
        with attach_progress_bar("rendering", read_options) as progress_options:
            render_matches(get_clip_name(clips[0]), retained_matches, video_path, progress_options)
    errors.exit_on_error()


def _collect_walks(clips: Sequence[Clip], read_options: Reading, errors: ErrorCollector) -> list[Walk]:
    from gaitprint.preprocessing.pipeline import find_walks
    from gaitprint.preprocessing.sources import get_clip_name

    walks: list[Walk] = []
    for clip in clips:
        clip_name = get_clip_name(clip)
        with errors.catch_input_error(clip_name), attach_progress_bar(clip_name, read_options) as progress_options:
            walks += find_walks(clip, progress_options)
    return walks


def _format_match(match: Match) -> str:
    """Format `match` as one line. Unlike a table row, a line can be printed as soon as a streamed walk ends."""
    walk = match.walk
    ranking = ", ".join(f"{candidate.name} {candidate.score:.2f}" for candidate in match.candidates)
    explanation = "; ".join(filter(None, (match.reason, match.advice)))
    decision = match.name or f"{match.answer} ({explanation})"
    return f"{walk.source}  walk {walk.number}  {walk.start_s:.1f}-{walk.end_s:.1f} s  {decision}  [{ranking}]"
