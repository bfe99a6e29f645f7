"""The `group` command: clustering of walks by subject."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from gaitprint.cli import options
from gaitprint.cli.inputs import list_input_paths, resolve_clips
from gaitprint.cli.output import ErrorCollector, print_json, print_table, print_text, print_warning
from gaitprint.cli.progress import attach_progress_bar, create_workers

if TYPE_CHECKING:
    from gaitprint.clustering.groups import Grouping
    from gaitprint.clustering.summaries import WalkSummary
    from gaitprint.preprocessing.options import Reading
    from gaitprint.reports.visits import VideoSegment

commands = Typer()


@commands.command("group")
@options.add_read_options
def group_walks(
    read_options: Reading,
    clip_paths: options.ClipPaths,
    gallery_path: Annotated[
        str | None, Option("--gallery", metavar="FILE", help="Identify the groups against this gallery.")
    ] = None,
    far: options.Far = options.DEFAULT_FAR,
    report_path: Annotated[
        str | None, Option("--report", metavar="OUT.html", help="Write an HTML timeline, which shows faces.")
    ] = None,
    csv_path: Annotated[
        str | None, Option("--csv", metavar="OUT.csv", help="Write a CSV file with one row per visit.")
    ] = None,
    segment_directory: Annotated[
        str | None, Option("--clips", metavar="DIR", help="Write one video segment per visit. Segments show faces.")
    ] = None,
    output_directory: Annotated[
        str | None,
        Option("--out", metavar="DIR", help="Save the walks, a timeline and a CSV file for labeling. A rerun resumes."),
    ] = None,
    overwrite: options.Overwrite = False,
    model: options.Model = None,
    process_count: options.ProcessCount = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Cluster the walks in the clips by subject, without enrollment."""
    from gaitprint.clustering import label_table, label_writer
    from gaitprint.clustering.groups import group
    from gaitprint.gallery.gallery import Gallery
    from gaitprint.media.overwrite_policy import HTML_PAGE, validate_output_directories, validate_output_paths
    from gaitprint.reports.groups import GROUP_VISIT_TABLE, write_group_report, write_visits_csv
    from gaitprint.reports.serialization import serialize_grouping

    errors = ErrorCollector()
    clips = resolve_clips(clip_paths, read_options, errors, output_directories=[segment_directory, output_directory])
    table_path = Path(output_directory, label_table.TABLE_FILENAME) if output_directory else None
    cache_directory = Path(output_directory, label_table.CACHE_DIRECTORY) if output_directory else None
    default_report_path = Path(output_directory, label_table.REPORT_FILENAME) if output_directory else None
    report_paths = list(dict.fromkeys(Path(path) for path in (report_path, default_report_path) if path))
    input_paths = [gallery_path, model, table_path, *list_input_paths(read_options, clips)]
    validate_output_directories([segment_directory, output_directory])
    validate_output_paths(
        [*((path, HTML_PAGE) for path in report_paths), (csv_path, GROUP_VISIT_TABLE)], input_paths, overwrite
    )
    if output_directory and not overwrite:
        label_writer.check_table_readable(output_directory)

    with (
        Gallery.open(gallery_path, model=model, device=read_options.device)
        if gallery_path
        else nullcontext() as gallery,
        create_workers("reading", process_count, scheduler) as workers,
    ):
        grouping = group(
            clips,
            gallery,
            far=far,
            model=model,
            reading=read_options,
            workers=workers,
            cache=cache_directory,
            prune_cache=True,
            on_error=errors.report_error,
        )
    if as_json:
        for record in serialize_grouping(grouping, include_names=bool(gallery_path)):
            print_json(record)
    elif grouping.walks or not errors.count:
        _print_groups(grouping, include_names=bool(gallery_path))
    if not grouping.walks:
        # After a failure, keep the outputs of a previous run instead of replacing them with empty ones.
        errors.exit_on_error()

    if output_directory:
        label_writer.write_groups(output_directory, grouping, read_options, overwrite)
        enroll_command = f"gaitprint enroll GALLERY --groups {output_directory}"
        print_warning(table_path, f"enter the known subjects in the name column, then run {enroll_command}")
    if csv_path:
        write_visits_csv(csv_path, grouping)
    segments_by_walk = {}
    if segment_directory:
        segments_by_walk = _export_segments(grouping, segment_directory, read_options, input_paths, overwrite, errors)
    for path in report_paths:
        write_group_report(path, grouping, read_options, segments_by_walk, errors.messages)
    if paths_with_faces := [path for path in (report_path, segment_directory, output_directory) if path]:
        print_warning(", ".join(paths_with_faces), "the output may show faces")
    errors.exit_on_error()


def _print_groups(grouping: Grouping, include_names: bool) -> None:
    from gaitprint.utils.formatting import format_clock_time

    rows = []
    for group in grouping:
        first_walk, last_walk = group.walks[0], group.walks[-1]
        first_seen = f"{first_walk.source} {format_clock_time(first_walk.start_s)}"
        last_seen = f"{last_walk.source} {format_clock_time(last_walk.end_s)}"
        name_cells = [group.name or "unknown"] if include_names else []
        rows.append((group.number, *name_cells, len(group.visits), len(group.walks), first_seen, last_seen))
    name_headers = ["name"] if include_names else []
    print_table([">group", *name_headers, ">visits", ">walks", "first seen", "last seen"], rows)
    unusable_summary = f"; {len(grouping.unusable)} excluded for low quality" if grouping.unusable else ""
    print_text(f"{len(grouping)} subject(s) in {len(grouping.walks)} walk(s){unusable_summary}")


def _export_segments(
    grouping: Grouping,
    output_directory: str,
    read_options: Reading,
    input_paths: Sequence[Any],
    overwrite: bool,
    errors: ErrorCollector,
) -> dict[WalkSummary, VideoSegment]:
    """Write one video segment per visit to `output_directory`, and return the written segments by walk."""
    from gaitprint.media.overwrite_policy import ANNOTATED_VIDEO, validate_output_paths
    from gaitprint.reports.overlay import is_renderable
    from gaitprint.reports.visits import plan_segments, remove_stale_segments, write_segments

    segments_by_clip = plan_segments(grouping, output_directory)
    outputs = [(segment.path, ANNOTATED_VIDEO) for segments in segments_by_clip.values() for segment in segments]
    validate_output_paths(outputs, input_paths, overwrite)
    remove_stale_segments(output_directory, input_paths)
    segments_by_walk: dict[WalkSummary, VideoSegment] = {}
    for clip, segments in segments_by_clip.items():
        if not is_renderable(clip):
            print_warning(clip, "is not a video file, so --clips writes no segments for it")
            continue
        with errors.catch_input_error(), attach_progress_bar(f"exporting {clip}", read_options) as progress_options:
            write_segments(clip, segments, progress_options)
            segments_by_walk |= {walk: segment for segment in segments for walk in segment.visit.walks}
    return segments_by_walk
