"""The `verify` command: 1:1 verification."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from gaitprint.cli import options
from gaitprint.cli.inputs import list_input_paths, resolve_clips
from gaitprint.cli.output import ErrorCollector, print_result, print_warning
from gaitprint.cli.progress import attach_progress_bar
from gaitprint.errors import UsageError

if TYPE_CHECKING:
    from gaitprint.preprocessing.options import Reading
    from gaitprint.scoring.results import Verdict

commands = Typer()


@commands.command("verify")
@options.add_read_options
def verify_identity(
    read_options: Reading,
    clip_paths: options.ClipPaths,
    gallery_path: Annotated[
        str | None, Option("--gallery", metavar="FILE", help="Gallery to verify one clip against. Requires --name.")
    ] = None,
    subject_id: Annotated[
        str | None, Option("--name", metavar="NAME", help="Claimed identity of the subject in the clip.")
    ] = None,
    far: options.Far = options.DEFAULT_FAR,
    walk_numbers: Annotated[
        list[int] | None,
        Option("--walk", metavar="N", min=1, help="Use only walk N of each clip. Repeat it to give one N per clip."),
    ] = None,
    force: Annotated[
        bool, Option("--insist", help="Treat the walks of a clip as one subject's even if their clothing differs.")
    ] = False,
    report_path: Annotated[
        str | None, Option("--report", metavar="OUT.html", help="Write an HTML report that explains each decision.")
    ] = None,
    overwrite: options.Overwrite = False,
    method: options.Method = None,
    model: options.Model = None,
    as_json: options.Json = False,
) -> None:
    """Verify that two clips show the same subject, or that one clip shows a claimed subject."""
    from gaitprint.gallery.gallery import Gallery
    from gaitprint.gallery.verification import compare_clips
    from gaitprint.media.overwrite_policy import HTML_PAGE, validate_output_paths

    errors = ErrorCollector()
    clips = resolve_clips(clip_paths, read_options, errors)
    errors.exit_on_error()
    if walk_numbers and len(walk_numbers) > len(clips):
        cause = f"is given {len(walk_numbers)} times for {len(clips)} clip(s)"
        raise UsageError("--walk", cause, "give it once, or once per clip")
    first_walk, second_walk = (walk_numbers[0], walk_numbers[-1]) if walk_numbers else (None, None)
    input_paths = [gallery_path, model, *list_input_paths(read_options, clips)]
    validate_output_paths([(report_path, HTML_PAGE)], input_paths, overwrite)
    warnings: list[str] = []

    def record_warning(source: str, message: str) -> None:
        print_warning(source, message)
        warnings.append(f"{source}: {message}")

    with attach_progress_bar("reading", replace(read_options, note=record_warning)) as progress_options:
        if gallery_path and subject_id and len(clips) == 1:
            with Gallery.open(gallery_path, method=method, model=model, device=read_options.device) as gallery:
                verification = gallery.compare_clip(
                    subject_id, clips[0], far=far, walk=first_walk, reading=progress_options, insist=force
                )
        elif not gallery_path and not subject_id and len(clips) == 2:
            walks = first_walk, second_walk
            verification = compare_clips(
                *clips, method=method, model=model, far=far, walk=walks, reading=progress_options, insist=force
            )
        else:
            cause = f"requires either two clips, or one clip with both --gallery and --name, got {len(clips)} clip(s)"
            raise UsageError("verify", cause, "see gaitprint verify --help")
    print_result(asdict(verification.verdict), _format_verdict(verification.verdict), as_json)
    if report_path:
        from gaitprint.reports.verification import write_verification_report

        write_verification_report(report_path, verification, warnings)


def _format_verdict(verdict: Verdict) -> str:
    decision = {
        "same": "same subject",
        "different": "different subjects",
        "inconclusive": f"inconclusive: {verdict.reason}",
    }[verdict.decision]
    if verdict.log10_lr is None:
        return decision
    scores = f"score {verdict.score:.2f}, threshold {verdict.threshold:.2f}, estimated FMR {verdict.chance:.2g}"
    return f"{decision}  [{scores}, log10 likelihood ratio {verdict.log10_lr:.1f}]"
