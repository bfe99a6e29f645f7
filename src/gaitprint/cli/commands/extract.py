"""The `extract` command."""

from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from gaitprint.cli import options
from gaitprint.cli.inputs import validate_clip_count
from gaitprint.cli.output import ErrorCollector, print_json, print_text, print_warning
from gaitprint.cli.progress import create_workers

if TYPE_CHECKING:
    from gaitprint.preprocessing.options import Reading

commands = Typer()


class OutputFormat(StrEnum):
    walks = "walks"
    opengait = "opengait"
    mot = "mot"


@commands.command("extract")
@options.add_read_options
def extract_walks(
    read_options: Reading,
    input_path: Annotated[str, Argument(metavar="SOURCE", help="Clip, directory of clips, dataset or manifest.")],
    output_directory: Annotated[str, Argument(metavar="OUT", help="Output directory.")],
    output_format: Annotated[
        OutputFormat,
        Option(
            "--format",
            metavar="FORMAT",
            help="walks (.walk files), opengait (OpenGait's pickle tree) or mot (the tracks of each clip).",
        ),
    ] = OutputFormat.walks,
    encoding: options.Encoding = None,
    method: Annotated[
        str | None,
        Option("--method", metavar="NAME", help="Also store the optical flow that flow-cnn or pfm requires."),
    ] = None,
    overwrite: options.Overwrite = False,
    process_count: options.ProcessCount = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Extract walks from clips and save them. A rerun processes only new or modified clips."""
    from gaitprint.datasets.extraction import extract_dataset
    from gaitprint.datasets.layouts import open_dataset
    from gaitprint.methods import get_flow_size

    read_options = replace(read_options, flow_size=get_flow_size(method))
    dataset = open_dataset(input_path, require_subject_ids=False, encoding=encoding)
    validate_clip_count(len({entry.source for entry in dataset.entries}), read_options)
    for message in [dataset.format_summary(), *dataset.warnings]:
        print_warning(input_path, message)

    errors = ErrorCollector()
    clip_count = walk_count = reused_count = 0
    with create_workers("extracting", process_count, scheduler) as workers:
        for result in extract_dataset(dataset, output_directory, read_options, workers, output_format, overwrite):
            for message in result.warnings:
                print_warning(result.source, message)
            if result.error:
                errors.report_error(result.error)
                continue
            clip_count += 1
            walk_count += result.walk_count
            reused_count += result.reused
            if as_json:
                print_json({
                    "source": result.source,
                    "out": str(result.path),
                    "walks": result.walk_count,
                    "reused": result.reused,
                })  # fmt: skip
    if not as_json:
        totals = f"{walk_count:,} walk(s) from {clip_count:,} clip(s)"
        print_text(f"{output_directory}: {totals}, {reused_count:,} clip(s) reused from a previous run")
    errors.exit_on_error()
