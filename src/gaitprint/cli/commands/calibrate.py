"""The `calibrate` command."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from gaitprint.cli import options
from gaitprint.cli.inputs import reject_single_clip_options, resolve_clips
from gaitprint.cli.output import ErrorCollector, print_result
from gaitprint.cli.progress import create_workers
from gaitprint.errors import UsageError

if TYPE_CHECKING:
    from gaitprint.preprocessing.options import Reading

commands = Typer()


@commands.command("calibrate")
@options.add_read_options
def calibrate_gallery(
    read_options: Reading,
    gallery_path: options.GalleryPath,
    clip_arguments: Annotated[
        list[str] | None,
        Argument(metavar="[CLIP...]", help="Unlabeled footage of the site. It may show enrolled subjects."),
    ] = None,
    subject_source: options.SubjectSource = None,
    reset: Annotated[bool, Option("--reset", help="First erase everything that calibrate has stored.")] = False,
    encoding: options.Encoding = None,
    process_count: options.ProcessCount = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Learn the impostor scores of a site. Clips are stored as anonymous silhouettes; --from stores only averages."""
    from gaitprint.gallery.gallery import Gallery
    from gaitprint.transfer import add_cohort_clips, calibrate

    if not (clip_arguments or subject_source or reset):
        raise UsageError("calibrate", "requires clips, --from or --reset", "pass footage of the site")
    if clip_arguments and subject_source:
        raise UsageError("--from", "cannot be combined with clips", "run calibrate once for each")
    if subject_source:
        reject_single_clip_options(read_options)
    read_options = replace(read_options, encoding=encoding)
    errors = ErrorCollector()
    clips = resolve_clips(clip_arguments or (), read_options, errors)
    with Gallery.open(gallery_path, device=read_options.device) as gallery:
        record: dict[str, int | None] = {"people": None, "walks": 0}
        messages = []
        if reset:
            record["erased"] = gallery.reset_calibration()
            messages.append(f"calibration erased, with {record['erased']} walk(s)")
        with create_workers("calibrating", process_count, scheduler) as workers:
            if subject_source:
                record["people"], record["walks"] = calibrate(
                    gallery, subject_source, errors.report_error, read_options, workers
                )
                messages.append("calibrated on {walks} walks of {people} subjects".format(**record))
            elif clip_arguments:
                record["walks"] = add_cohort_clips(gallery, clips, errors.report_error, read_options, workers)
                record["stored"] = len(gallery.cohort_store.list_digests())
                messages.append(
                    "{walks} walk(s) added to the cohort, {stored} in all. They are stored as silhouettes with no "
                    "name, source or time, until calibrate --reset".format(**record)
                )
    print_result(record, f"{gallery_path}: {'; '.join(messages)}", as_json)
    errors.exit_on_error()
