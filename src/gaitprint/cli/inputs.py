"""Resolution and validation of the clip arguments of commands."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from gaitprint.cli.output import ErrorCollector
from gaitprint.cli.stdin import open_stdin
from gaitprint.errors import UsageError

if TYPE_CHECKING:
    from gaitprint.preprocessing.options import Reading
    from gaitprint.preprocessing.sources import Clip


def resolve_clips(
    arguments: Sequence[str],
    read_options: Reading,
    errors: ErrorCollector,
    output_directories: Sequence[str | None] = (),
) -> list[Clip]:
    """Return the clips named by `arguments`, expanding directories of videos and mapping "-" to stdin.

    Args:
        errors: receives an error for each argument that cannot be resolved.
        output_directories: directories whose contents are excluded if they are nested inside an input directory.
    """
    from gaitprint.preprocessing.sources import expand_clip_directory

    clips: list[Clip] = []
    resolved_outputs = [Path(directory).resolve() for directory in output_directories if directory]
    for argument in arguments:
        with errors.catch_input_error(argument):
            candidates = [open_stdin()] if argument == "-" else expand_clip_directory(argument)
            excluded = [directory for directory in resolved_outputs if Path(argument).resolve() in directory.parents]
            clips += [clip for clip in candidates if not _is_inside_any(clip, excluded)]
    validate_clip_count(len(clips), read_options)
    return clips


def list_input_paths(read_options: Reading, clips: Sequence[Clip] = ()) -> list[str]:
    """Return the paths in `read_options` and `clips`, which outputs must not overwrite."""
    inputs = read_options.segmenter, read_options.tracks, *clips
    return [str(path) for path in inputs if isinstance(path, str | PathLike)]


def validate_clip_count(clip_count: int, read_options: Reading) -> None:
    """Raise `UsageError` if `read_options` has external tracks or masks and `clip_count` is greater than 1."""
    if clip_count > 1:
        reject_single_clip_options(read_options, f"{clip_count} clips")


def reject_single_clip_options(read_options: Reading, input_description: str = "a dataset") -> None:
    """Raise `UsageError` if `read_options` has external tracks or masks, which apply to one clip only."""
    if read_options.tracks or read_options.masks:
        cause = f"require exactly one clip, got {input_description}"
        raise UsageError("--tracks and --masks", cause, "pass only the clip that they annotate")


def _is_inside_any(clip: Clip, directories: Sequence[Path]) -> bool:
    return any(Path(str(clip)).resolve().is_relative_to(directory) for directory in directories)
