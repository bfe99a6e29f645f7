"""The overwrite policy: an output may replace only an empty file or a file with the signature of its output type.

A signature is part of the content, so it works on any file system and survives a copy.
"""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gaitprint.errors import UsageError
from gaitprint.utils.csv_export import encode_csv
from gaitprint.utils.files import StrPath

_WINDOW_BYTES = 32 << 20
"""Bytes read from each end of a file. An MP4 comment follows the frame index, which takes about 1 MB per hour."""

# Text that the writers embed in their outputs. Existing files contain these values, so they must not change.
ANNOTATED_VIDEO_COMMENT = "a video annotated by gaitprint"
DEMO_CLIP_COMMENT = "a clip of gaitprint's demo"
PRINTED_TABLE_MARKER = "written by gaitprint evaluate"
PICKLE_TRAILER = b"written by gaitprint extract"  # `pickle.load` ignores data after the STOP opcode
PNG_TEXT_CHUNK = b"tEXtSoftware\0gaitprint"


@dataclass(frozen=True)
class OutputType:
    """A type of output file.

    Attributes:
        description: the name of the type in error messages.
        signature: a regular expression, matched from the first byte, that only gaitprint's own output matches.
    """

    description: str
    signature: bytes


def define_csv_type(description: str, columns: Sequence[str]) -> OutputType:
    """Return the type of the tables that `encode_csv` writes with exactly the header `columns`."""
    return OutputType(description, re.escape(encode_csv([columns])))


def _define_video_type(comment: str) -> OutputType:
    return OutputType(comment, rb".{4}ftyp.*\xa9cmt.{16}" + re.escape(comment.encode()))


ANNOTATED_VIDEO = _define_video_type(ANNOTATED_VIDEO_COMMENT)
DEMO_CLIP = _define_video_type(DEMO_CLIP_COMMENT)
HTML_PAGE = OutputType("a report written by gaitprint", rb"<!doctype html>.{,2000}<title>gaitprint: ")
PNG_IMAGE = OutputType("an image written by gaitprint", rb"\x89PNG.{33}" + PNG_TEXT_CHUNK)
ONNX_MODEL = OutputType("a model written by gaitprint train", rb'\x08.*\n\tgaitprint\x12.{1,5}\{"format": ')
OPENGAIT_PICKLE = OutputType("a pickle written by gaitprint extract", rb"\x80.*" + PICKLE_TRAILER + rb"\Z")
MOT_TRACKS = OutputType("a file written by gaitprint extract", rb"(?:\d+,\d+(?:,-?\d+\.\d){4},1,-1,-1,-1\n)++\Z")
# In a ZIP archive, each member starts with a 30-byte header and its name.
EMBEDDING_ARCHIVE = OutputType(
    "an archive written by gaitprint encode", rb"PK.{28}format\.npy.{,400}method\.npy.{,4000}signatures\.npy"
)
SCORE_ARCHIVE = OutputType("an archive written by gaitprint evaluate", rb"PK.{28}(?:[^\0/]*/){3,}\d+/scores\.npy")
# The later columns of this table depend on the protocol and the options.
METRIC_TABLE = OutputType("a table written by gaitprint evaluate", rb"\xef\xbb\xbfprotocol,method,probe,count,failed,")
# A Markdown or LaTeX table with text appended to it has become the user's document.
PRINTED_TABLE = OutputType(
    "a table written by gaitprint evaluate",
    rb"(?:<!-- %(marker)b -->\n\n(?:\|[^\n]*\n)+\n[^\n]*|%% %(marker)b\n.*\\end\{tabular\})\n\Z"
    % {b"marker": PRINTED_TABLE_MARKER.encode()},
)


def validate_output_paths(
    outputs: Iterable[tuple[StrPath | None, OutputType]], inputs: Iterable[StrPath | None] = (), overwrite: bool = False
) -> None:
    """Raise `UsageError` if any of `outputs` would overwrite a protected file. Call this before starting any work.

    Args:
        outputs: (path, output type) pairs; the path is None if the output was not requested.
        inputs: paths that must never be overwritten.
        overwrite: whether an output may replace any file other than an input or another output.
    """
    used_file_ids = {_get_file_id(path) for path in inputs if path}
    for path, output_type in outputs:
        if not path:
            continue
        file_id = _get_file_id(path)
        if file_id in used_file_ids:
            cause = "would be overwritten, but is also an input or another output"
            raise UsageError(path, cause, "specify a different output path")
        used_file_ids.add(file_id)
        if not overwrite and not is_replaceable(Path(path), output_type):
            remedy = "specify a different output path, or add --overwrite"
            raise UsageError(path, f"would be overwritten, but is not {output_type.description}", remedy)


def validate_output_directories(directories: Iterable[StrPath | None]) -> None:
    """Raise `UsageError` if any of `directories` exists and is not a directory. None entries are skipped."""
    for directory in directories:
        if directory and os.path.lexists(directory) and not Path(directory).is_dir():
            raise UsageError(directory, "is a file, not an output directory", "specify the output directory first")


def _get_file_id(path: StrPath) -> object:
    """Return a key that is equal for all paths to the file at `path`, including on case-insensitive file systems."""
    try:
        status = Path(path).stat()
    except OSError, ValueError:
        return os.path.abspath(path)  # noqa: PTH100 - the path need not exist
    return status.st_dev, status.st_ino


def is_replaceable(path: Path, output_type: OutputType) -> bool:
    """Return whether `path` is missing, is empty, or has the signature of `output_type`."""
    try:
        if not path.is_file():
            return True
        with path.open("rb") as file:
            head = file.read(_WINDOW_BYTES)
            file.seek(max(len(head), path.stat().st_size - _WINDOW_BYTES))
            content = head + file.read(_WINDOW_BYTES)
    except OSError:
        return False
    return not content or bool(re.match(output_type.signature, content, re.DOTALL))
