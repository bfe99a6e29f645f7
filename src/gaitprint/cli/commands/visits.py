"""The commands of the visit log: `watch`, `visits` and `confirm`."""

from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO, cast

from typer import Argument, Option, Typer

from gaitprint.cli import options
from gaitprint.cli.commands.gallery import open_gallery
from gaitprint.cli.output import (
    ErrorCollector,
    open_progress_bar,
    print_error,
    print_json,
    print_status,
    print_text,
    print_warning,
)
from gaitprint.errors import InputError, UsageError

if TYPE_CHECKING:
    from gaitprint.gallery.visits import LoggedVisit

commands = Typer()

_TIME_HELP = "ISO 8601, today, yesterday, or an age such as 2h or 7d."


@commands.command("watch")
def watch_recordings(
    gallery_path: options.GalleryPath,
    directory: Annotated[str, Argument(metavar="DIR|-", help="A recorder's directory, or - for a video on stdin.")],
    once: Annotated[bool, Option("--once", help="Read the recordings that are there, and exit.")] = False,
    far: options.Far = options.DEFAULT_FAR,
    camera: Annotated[
        str | None,
        Option("--camera", metavar="NAME", help="Select a camera if DIR has several; otherwise name the camera."),
    ] = None,
    time_format: Annotated[
        str | None, Option("--time-format", metavar="PATTERN", help="strptime pattern of the paths relative to DIR.")
    ] = None,
    zone_name: Annotated[
        str | None,
        Option("--timezone", metavar="ZONE", help="Time zone of file names and output. Defaults to the local one."),
    ] = None,
    retention_days: Annotated[
        float | None,
        Option("--retention-days", metavar="N", help="Erase unenrolled silhouettes after N days. Defaults to 14."),
    ] = None,
    as_json: options.Json = False,
    fps: options.Fps = None,
    rotate: options.Rotate = 0,
    video_stream: options.VideoStream = None,
    segmenter: options.Segmenter = None,
    device: options.Device = options.DeviceType.cpu,
) -> None:
    """Follow a camera's recordings, and log and print each visit as it ends."""
    from gaitprint.cli.stdin import end_stdin_on_signal, open_stdin
    from gaitprint.monitoring.directory_watcher import DirectoryWatcher
    from gaitprint.monitoring.layouts import validate_time_format
    from gaitprint.monitoring.session import WatchOptions, WatchSession
    from gaitprint.preprocessing.options import Reading
    from gaitprint.utils.clock_times import load_time_zone

    zone = load_time_zone(zone_name)
    validate_time_format(time_format)
    read_options = Reading(
        fps=fps, rotate=rotate, video_stream=video_stream, segmenter=segmenter, device=device, note=print_warning
    )
    watch_options = WatchOptions(far, camera, time_format, zone, retention_days, once, read_options)
    if directory != "-" and not (directory and Path(directory).is_dir()):
        raise InputError(directory, "is not a directory", "pass the directory that holds the recordings, or -")
    is_new_gallery = not Path(gallery_path).exists()
    errors = ErrorCollector()
    on_error = (lambda error: errors.report_error(str(error))) if once else print_error
    with (
        open_gallery(gallery_path, create=True, device=device) as gallery,
        WatchSession(gallery, watch_options, lambda visit: print_visit(visit, zone, as_json), on_error) as session,
    ):
        if is_new_gallery:
            print_warning(gallery_path, "was created with nobody enrolled; name a visit with: gaitprint confirm")
        if directory == "-":
            with end_stdin_on_signal([video := open_stdin()]):
                session.read_live_stream(cast(BinaryIO, video))
            return
        watcher = DirectoryWatcher(session, directory)
        with open_progress_bar(directory) as on_progress:
            watcher.read_backlog(on_progress)
        if not once:
            watcher.follow_directory()
    errors.exit_on_error()


@commands.command("visits")
def list_visits(
    gallery_path: options.GalleryPath,
    subject_id: Annotated[str | None, Option("--name", metavar="NAME", help="Only this person's visits.")] = None,
    unknown: Annotated[bool, Option("--unknown", help="Only the visits without a name.")] = False,
    camera: Annotated[str | None, Option("--camera", metavar="NAME", help="Only this camera's visits.")] = None,
    since: Annotated[
        str | None, Option("--since", metavar="TIME", help=f"Only visits that start at TIME or later: {_TIME_HELP}")
    ] = None,
    until: Annotated[str | None, Option("--until", metavar="TIME", help="Only visits that start before TIME.")] = None,
    zone_name: Annotated[
        str | None,
        Option("--timezone", metavar="ZONE", help="Time zone of TIME and output. Defaults to the local one."),
    ] = None,
    csv_path: Annotated[str | None, Option("--csv", metavar="OUT.csv", help="Write the visits as a table.")] = None,
    report_path: Annotated[
        str | None, Option("--report", metavar="OUT.html", help="Write a timeline by day, with totals per person.")
    ] = None,
    delete: Annotated[
        bool, Option("--delete", help="Erase the listed visits and their silhouettes. Enrolled walks remain.")
    ] = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """List, export or delete the logged visits."""
    from gaitprint.media.overwrite_policy import HTML_PAGE, validate_output_paths
    from gaitprint.reports.timeline import VISIT_LOG_TABLE, write_timeline, write_visit_table
    from gaitprint.utils.clock_times import load_time_zone, parse_clock_time

    if subject_id is not None and unknown:
        raise UsageError("--name", "cannot be combined with --unknown", "pass only one of them")
    zone = load_time_zone(zone_name)
    since_time, until_time = (None if text is None else parse_clock_time(text, zone) for text in (since, until))
    validate_output_paths([(csv_path, VISIT_LOG_TABLE), (report_path, HTML_PAGE)], [gallery_path], overwrite)
    with open_gallery(gallery_path) as gallery:
        visits = gallery.list_visits(subject_id, since_time, until_time, camera=camera, unknown=unknown)
        if csv_path:
            write_visit_table(csv_path, visits, zone)
        if report_path:
            write_timeline(report_path, visits, zone)
        deleted_count = gallery.delete_visits(visit.visit_id for visit in visits) if delete and visits else 0
    for visit in visits:
        print_visit(visit, zone, as_json)
    if deleted_count:
        print_status(f"{deleted_count} visit(s) deleted")
    elif not visits:
        print_warning(gallery_path, "has no matching visits")


@commands.command("confirm")
def confirm_visit(
    gallery_path: options.GalleryPath,
    visit_id: Annotated[int, Argument(metavar="VISIT_ID", help="Visit ID, as listed by gaitprint visits.")],
    subject_id: Annotated[str | None, Argument(metavar="[NAME]", help="Name of the visitor.")] = None,
    unknown: Annotated[bool, Option("--unknown", help="Clear the name instead of setting it.")] = False,
    no_enroll: Annotated[bool, Option("--no-enroll", help="Set the name without enrolling the walks.")] = False,
    force: Annotated[bool, Option("--insist", help="Accept a NAME that differs from another only in case.")] = False,
    as_json: options.Json = False,
) -> None:
    """Set or clear the name of a visit, and enroll its walks under that name."""
    if (subject_id is not None) == unknown:
        raise UsageError("confirm", "requires either NAME or --unknown", "pass exactly one of them")
    with open_gallery(gallery_path) as gallery:
        visit = gallery.confirm_visit(visit_id, subject_id, enroll=not no_enroll, insist=force)
        is_expired = visit.walk_count > 0 and not gallery.load_visit_walks(visit_id)
    print_visit(visit, None, as_json)
    if visit.enrolled_walk_count:
        print_status(f"{visit.enrolled_walk_count} walk(s) enrolled as {visit.name}")
    elif not (unknown or no_enroll):
        cause = "its silhouettes have expired" if is_expired else "it has no new usable walk"
        print_status(f"visit {visit_id} was labeled but not enrolled, because {cause}")


def print_visit(visit: LoggedVisit, zone: tzinfo | None, as_json: bool) -> None:
    from gaitprint.reports.timeline import serialize_visit
    from gaitprint.utils.formatting import format_clock_time

    if as_json:
        print_json(serialize_visit(visit, zone))
        return
    start_time = visit.start_time.astimezone(zone).isoformat(" ", "seconds")
    details = [f"{visit.walk_count} walk(s)" if visit.walk_count else visit.reason, visit.confirmed and "confirmed"]
    duration = format_clock_time(round(visit.duration_s))
    print_text(
        f"visit {visit.visit_id}  {start_time}  {duration}  {visit.camera}  {visit.answer}"
        f"  ({', '.join(detail for detail in details if detail)})"
    )
