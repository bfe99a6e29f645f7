"""The `demo` command."""

from datetime import UTC
from typing import Annotated

from typer import Option, Typer

from gaitprint.cli import options
from gaitprint.cli.commands.visits import print_visit
from gaitprint.cli.output import format_number, print_json, print_status, print_table, print_text

commands = Typer()


@commands.command("demo")
def show_demo(
    output_directory: Annotated[str, Option("--out", metavar="DIR", help="Output directory.")] = "gaitprint-demo",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Render synthetic subjects, enroll them, identify a probe video, and log a day of visits."""
    from gaitprint.demo import run_demo
    from gaitprint.reports.serialization import serialize_match

    result = run_demo(output_directory, print_status, overwrite)
    labeled_matches = list(zip(result.matches, result.true_subject_ids, strict=True))
    if as_json:
        for match, true_subject_id in labeled_matches:
            print_json(serialize_match(match) | {"truth": true_subject_id})
    else:
        rows = [
            (
                match.walk.number,
                true_subject_id or "not enrolled",
                match.answer,
                format_number(match.score, 2),
                format_number(match.threshold, 2),
            )
            for match, true_subject_id in labeled_matches
        ]
        print_table([">walk", "ground truth", "decision", ">score", ">threshold"], rows)
        print_text("")
        for visit in result.visits:
            print_visit(visit, UTC, as_json=False)
    print_status(f"Open {result.report_path}, {result.video_path} and {result.timeline_path}")
