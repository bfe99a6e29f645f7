"""The `synthesize` command."""

from typing import Annotated

from typer import Argument, Option, Typer

from gaitprint.cli import options
from gaitprint.cli.output import print_result
from gaitprint.cli.progress import create_workers

commands = Typer()


@commands.command("synthesize")
def synthesize_subjects(
    output_directory: Annotated[str, Argument(metavar="OUT", help="New or empty output directory.")],
    subject_count: Annotated[int, Option("--subjects", metavar="N", help="Number of subjects, with six clips each.")],
    video: Annotated[bool, Option("--video", help="Write color video instead of silhouettes.")] = False,
    seed: Annotated[int, Option("--seed", metavar="N", min=0, help="Random seed; it determines the subjects.")] = 0,
    process_count: options.ProcessCount = None,
    as_json: options.Json = False,
) -> None:
    """Write a labeled dataset of synthetic subjects, which evaluate and train read."""
    from gaitprint.datasets.synthesis import synthesize_dataset

    with create_workers("rendering", process_count, None) as workers:
        clip_count = synthesize_dataset(output_directory, subject_count, video, seed, workers)
    record = {"out": output_directory, "people": subject_count, "clips": clip_count}
    print_result(
        record, f"{output_directory}: {clip_count:,} clip(s) of {subject_count:,} synthetic subject(s)", as_json
    )
