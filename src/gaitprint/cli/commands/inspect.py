"""The `inspect` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from gaitprint.cli import options
from gaitprint.cli.inputs import resolve_clips
from gaitprint.cli.output import ErrorCollector, format_number, print_json, print_table, print_warning
from gaitprint.cli.progress import attach_progress_bar

if TYPE_CHECKING:
    from gaitprint.preprocessing.options import Reading

commands = Typer()

_MAX_STEM_LENGTH = 100
_TABLE_HEADERS = (
    "clip", ">walk", ">track", ">seconds", ">frames", ">cycles", ">pixels", "direction",
    ">steps/min", ">stride", ">heights/s", "usable", "warnings",
)  # fmt: skip


@commands.command("inspect")
@options.add_read_options
def inspect_clips(
    read_options: Reading,
    clip_paths: options.ClipPaths,
    output_directory: Annotated[
        str | None,
        Option(
            "--out", metavar="DIR", help="Write images of each walk, and a numbered contact sheet that shows faces."
        ),
    ] = None,
    model: Annotated[
        str | None, Option("--model", metavar="FILE", help="flow-cnn model; adds a flow cuboid image to --out.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """List the walks in the clips, with their quality metrics, cadence and speed."""
    from gaitprint.methods import load_method
    from gaitprint.preprocessing.pipeline import find_walks
    from gaitprint.preprocessing.quality import assess
    from gaitprint.preprocessing.sources import get_clip_name
    from gaitprint.reports.contact_sheet import ContactSheetWriter
    from gaitprint.reports.serialization import serialize_walk
    from gaitprint.reports.walks import write_walk_images

    errors = ErrorCollector()
    method = load_method(model=model, device=read_options.device) if model else None
    clips = resolve_clips(clip_paths, read_options, errors)
    clip_names = [get_clip_name(clip) for clip in clips]
    read_options = read_options.match_method(method.flow_size if method else 0, model)
    rows = []
    for clip, clip_name, stem in zip(clips, clip_names, _make_unique_stems(clip_names), strict=True):
        sheet_writer = ContactSheetWriter(Path(output_directory or "", stem), overwrite)
        with errors.catch_input_error(), attach_progress_bar(clip_name, read_options) as progress_options:
            for walk in find_walks(clip, progress_options):
                record = serialize_walk(walk, assess(walk))
                if output_directory:
                    write_walk_images(walk, Path(output_directory, f"{stem}-walk{walk.number}"), method, overwrite)
                    sheet_writer.add_walk(walk, record["usable"])
                if as_json:
                    print_json(record)
                else:
                    rows.append(_format_walk_row(record))
            for sheet_path in sheet_writer.flush():
                print_warning(sheet_path, "contact sheet of the numbered walks; it may show faces")
    print_table(_TABLE_HEADERS, rows)
    errors.exit_on_error()


def _format_walk_row(record: dict[str, Any]) -> list[object]:
    quality = record["quality"]
    return [
        record["source"],
        record["walk"],
        record["track"],
        f"{record['start_s']:.1f}-{record['end_s']:.1f}",
        record["frames"],
        format_number(quality["cycles"]),
        format_number(quality["height_px"], 0),
        quality["direction"],
        format_number(record["steps_per_min"], 0),
        format_number(record["stride_heights"], 2),
        format_number(record["heights_per_s"], 2),
        "yes" if record["usable"] else "no",
        "; ".join(record["warnings"]),
    ]


def _make_unique_stems(clip_names: Sequence[str]) -> list[str]:
    """Return an output filename stem for each of `clip_names`; if any collide, prefix all with a 1-based index."""
    stems = ["stdin" if name == "-" else Path(name).absolute().stem[:_MAX_STEM_LENGTH] for name in clip_names]
    if len(set(stems)) == len(stems):
        return stems
    return [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
