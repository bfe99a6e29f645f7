"""The `enroll` command."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from gaitprint.cli import options
from gaitprint.cli.inputs import reject_single_clip_options, resolve_clips
from gaitprint.cli.output import ErrorCollector, print_result
from gaitprint.cli.progress import attach_progress_bar, create_workers
from gaitprint.errors import UsageError

if TYPE_CHECKING:
    from gaitprint.gallery.store import Enrolment
    from gaitprint.preprocessing.options import Reading

commands = Typer()


@commands.command("enroll")
@options.add_read_options
def enroll_subjects(
    read_options: Reading,
    gallery_path: options.GalleryPath,
    subject_id: Annotated[str | None, Argument(metavar="[NAME]", help="Name of the subject.")] = None,
    clip_paths: Annotated[
        list[str] | None, Argument(metavar="[CLIP...]", help="Clips that contain only that subject.")
    ] = None,
    subject_source: options.SubjectSource = None,
    groups_path: Annotated[
        str | None, Option("--groups", metavar="DIR", help="Output of group --out, with names entered in groups.csv.")
    ] = None,
    encoding: options.Encoding = None,
    force: options.Force = False,
    walk_number: options.WalkNumber = None,
    method: options.Method = None,
    model: options.Model = None,
    classifier: options.Classifier = None,
    process_count: options.ProcessCount = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Add a subject's walks to a gallery, creating the gallery if it does not exist."""
    from gaitprint.clustering.label_table import enroll_groups
    from gaitprint.gallery.gallery import Gallery
    from gaitprint.transfer import enroll_from

    if subject_source or groups_path:
        is_valid_usage = not (subject_source and groups_path) and subject_id is None and walk_number is None
    else:
        is_valid_usage = bool(clip_paths)
    if not is_valid_usage:
        cause = "requires exactly one of NAME CLIP..., --from or --groups, and accepts --walk only with NAME CLIP..."
        raise UsageError("enroll", cause, "see gaitprint enroll --help")

    errors = ErrorCollector()
    with Gallery.open(
        gallery_path,
        create=True,
        method=method,
        model=model,
        classifier=classifier,
        lazy=True,
        device=read_options.device,
    ) as gallery:
        if groups_path:
            read_options = replace(read_options, encoding=encoding)
            enrollments = enroll_groups(gallery, groups_path, errors.report_error, read_options, force)
        elif subject_source:
            reject_single_clip_options(read_options)
            read_options = replace(read_options, encoding=encoding)
            with create_workers("enrolling", process_count, scheduler) as workers:
                enrollments = enroll_from(gallery, subject_source, errors.report_error, read_options, workers, force)
        else:
            clips = resolve_clips(clip_paths or (), read_options, errors)
            with attach_progress_bar("enrolling", read_options) as progress_options:
                enrollment = gallery.enroll(
                    subject_id or "",
                    clips,
                    walk=walk_number,
                    reading=progress_options,
                    on_error=errors.report_error,
                    insist=force,
                )
            enrollments = [enrollment]
    print_enrollments(enrollments, as_json)
    errors.exit_on_error()


def print_enrollments(enrollments: Iterable[Enrolment], as_json: bool) -> None:
    """Print one line for each item of `enrollments` that has added or duplicate walks."""
    for enrollment in enrollments:
        if enrollment.added or enrollment.repeated:
            duplicates = f", {enrollment.repeated} duplicate(s) skipped" if enrollment.repeated else ""
            text = f"{enrollment.name}: {enrollment.added} walk(s) enrolled{duplicates}"
            print_result(asdict(enrollment), text, as_json)
