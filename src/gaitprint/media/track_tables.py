"""Bounding boxes from external trackers: MOTChallenge text, CSV with a header, or a directory of YOLO labels."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import islice
from pathlib import Path

import numpy as np

from gaitprint.errors import InputError
from gaitprint.utils.files import StrPath, translate_os_errors
from gaitprint.utils.limits import MAX_BOXES_PER_FRAME, MAX_TABLE_ROWS
from gaitprint.utils.text import read_text


class BoxFormat(Enum):
    """The meaning of a table's four box columns. Each value has a pattern per column, for the names in a header."""

    CORNERS = ("x1|xmin|left", "y1|ymin|top", "x2|xmax|right", "y2|ymax|bottom")
    CENTER_SIZE = ("cx|xc|xcent(er|re)|cent(er|re)x", "cy|yc|ycent(er|re)|cent(er|re)y", "w|width", "h|height")
    CORNER_SIZE = ("x|x1|xmin|left", "y|y1|ymin|top", "w|width", "h|height")


_FRAME_COLUMN = "frame(id|index|idx|number|num|no)?"
_ZERO_BASED_FRAME_COLUMNS = ("frameindex", "frameidx")
_TRACK_COLUMNS = ("track(er)?(id|number)?", "(object|person|target)?id")  # in order of preference
_CONFIDENCE_COLUMN = "conf(idence)?|score"
_CLASS_COLUMN = "class(name)?|label|name"
_PERSON_CLASSES = ("person", "pedestrian")
_DELIMITERS = ";\t|, "
_MAX_HEADER_SEARCH_LINES = 30
_MAX_INTEGER = 2**53  # larger frame numbers and track IDs are not exact as floats
_MAX_OVERHANG_FRAMES = 1
"""A tracker may extrapolate a box beyond the frame edge, but not by more than the size of the frame."""
_MAX_CORNER_STD_RATIO = 0.5
"""If width minus left varies this much less than width does, the width column holds right edges."""
_FORMAT_REMEDY = (
    "use the columns frame, track, left, top, width and height, or add a header such as frame,id,x1,y1,x2,y2"
)


@dataclass(frozen=True, slots=True)
class TrackRow:
    """One box of a table, and the `path` and `line_number` from which it was read.

    Attributes:
        frame_number: 1-based.
        track_id: negative if the tracker assigned none.
        box_xyxy: 0-based stored pixels, or fractions of the frame size in a normalized table.
    """

    path: StrPath
    line_number: int
    frame_number: int
    track_id: int
    box_xyxy: tuple[float, ...]
    is_person: bool = True

    def make_error(self, cause: str, remedy: str) -> InputError:
        return InputError(self.path, f"line {self.line_number} {cause}", remedy)


@dataclass(frozen=True)
class TrackTable:
    """The boxes of one clip, as {frame number: {track ID: row}}."""

    rows_by_frame: dict[int, dict[int, TrackRow]]
    box_format: BoxFormat
    is_normalized: bool = False

    def validate_frame_size(self, width: float, height: float) -> None:
        """Raise `InputError` if a box is far outside a frame of `width` x `height` stored pixels."""
        limits = (1, 1, 1, 1) if self.is_normalized else (width, height, width, height)
        for rows in self.rows_by_frame.values():
            for row in rows.values():
                fractions = (value / limit for value, limit in zip(row.box_xyxy, limits, strict=True))
                if not all(-_MAX_OVERHANG_FRAMES <= fraction <= 1 + _MAX_OVERHANG_FRAMES for fraction in fractions):
                    cause = f"has a box far outside the {width:.0f}x{height:.0f} frame"
                    raise row.make_error(cause, "provide boxes that were generated from this clip, at its resolution")


@dataclass(frozen=True)
class _Columns:
    """The 0-based column indices of a table. The defaults are those of MOTChallenge."""

    frame: int = 0
    track: int = 1
    box: Sequence[int] = (2, 3, 4, 5)
    confidence: int | None = 6
    class_name: int | None = None
    box_format: BoxFormat = BoxFormat.CORNER_SIZE
    header: Sequence[str] = ()


def read_track_table(path: StrPath) -> TrackTable:
    """Read the table or YOLO label directory at `path`.

    Rows with confidence 0 or without a track ID are ignored, and so are tracks of other classes if any is a person.
    """
    if Path(path).is_dir():
        return TrackTable(_index_rows(_read_yolo_rows(Path(path)), path), BoxFormat.CENTER_SIZE, is_normalized=True)
    lines = _read_lines(path)
    delimiter = _detect_delimiter(lines)
    columns, first_index = _find_header(lines, delimiter)
    rows = list(_parse_rows(lines, first_index, delimiter, columns, path))
    if columns.header:
        is_named_index = _normalize_column_name(columns.header[columns.frame]) in _ZERO_BASED_FRAME_COLUMNS
        if is_named_index or any(row.frame_number == 0 for row in rows):
            rows = [replace(row, frame_number=row.frame_number + 1) for row in rows]
    elif _has_corner_columns(rows):
        raise rows[0].make_error("has right and bottom edges in place of width and height", _FORMAT_REMEDY)
    return TrackTable(_index_rows(rows, path), columns.box_format)


def _read_lines(path: StrPath) -> list[str]:
    text = read_text(path, None, lambda _: None)  # the cells that are used are ASCII, whichever encoding is assumed
    lines = list(islice(io.StringIO(text, newline=None), MAX_TABLE_ROWS + 1))
    if len(lines) > MAX_TABLE_ROWS:
        raise InputError(path, f"has more than {MAX_TABLE_ROWS:,} rows", "split the clip and its tracks")
    return lines


def _split_line(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line[: csv.field_size_limit()].strip("\n ")], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def _parse_number(cell: str) -> float | None:
    """Return the value of `cell`, which may have a decimal comma, or None if it is not a finite number."""
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _detect_delimiter(lines: Sequence[str]) -> str:
    """Return the delimiter that splits the first `lines` into a header, or else into the most numbers."""

    def score_delimiter(delimiter: str) -> tuple[bool, int]:
        rows = [_split_line(line, delimiter) for line in lines[:_MAX_HEADER_SEARCH_LINES]]
        return any(map(_match_header, rows)), sum(_parse_number(cell) is not None for row in rows for cell in row)

    return max(_DELIMITERS, key=score_delimiter)


def _normalize_column_name(cell: str) -> str:
    """Reduce `cell` to lowercase letters and digits, without a prefix such as that of 'bb_left'."""
    return re.sub(r"^(bbox|bb|box)", "", re.sub(r"[^a-z0-9]", "", cell.lower()))


def _find_header(lines: Sequence[str], delimiter: str) -> tuple[_Columns, int]:
    """Return the columns of the table in `lines`, and the index of the line after its titles and header."""
    first_rows = [_split_line(line, delimiter) for line in lines[:_MAX_HEADER_SEARCH_LINES]]
    for index, cells in enumerate(first_rows):
        if columns := _match_header(cells):
            return columns, index + 1
    for index, cells in enumerate(first_rows):
        if sum(_parse_number(cell) is not None for cell in cells) > len(cells) / 2:
            return _Columns(), index
    return _Columns(), 0


def _match_header(cells: Sequence[str]) -> _Columns | None:
    """Return the columns that `cells` name, or None unless they include a frame, a track and a box."""
    names = [_normalize_column_name(cell) for cell in cells]

    def find_column(*patterns: str) -> int | None:
        matches = (index for pattern in patterns for index, name in enumerate(names) if re.fullmatch(pattern, name))
        return next(matches, None)

    frame, track = find_column(_FRAME_COLUMN), find_column(*_TRACK_COLUMNS)
    for box_format in BoxFormat:
        box = [index for pattern in box_format.value if (index := find_column(pattern)) is not None]
        if frame is not None and track is not None and len(box) == 4:
            confidence, class_name = find_column(_CONFIDENCE_COLUMN), find_column(_CLASS_COLUMN)
            return _Columns(frame, track, box, confidence, class_name, box_format, cells)
    return None


def _parse_rows(
    lines: Sequence[str], first_index: int, delimiter: str, columns: _Columns, path: StrPath
) -> Iterator[TrackRow]:
    for line_number, line in enumerate(islice(lines, first_index, None), first_index + 1):
        cells = _split_line(line, delimiter)
        if not any(cells) or cells == columns.header:
            continue
        cell_by_index = dict[int | None, str](enumerate(cells))
        if _parse_number(cell_by_index.get(columns.confidence, "")) == 0:
            continue
        if columns.header and not cell_by_index.get(columns.track):  # supervision writes untracked detections so
            cell_by_index[columns.track] = "-1"
        values = []
        for index in (columns.frame, columns.track, *columns.box):
            cell = cell_by_index.get(index, "")
            value = _parse_number(cell)
            # In a comma-separated file, "1,234" may have a thousands separator or a decimal comma.
            if value is None or (delimiter == "," and re.fullmatch(r"[1-9],[0-9]{3}", cell)):
                cause = f"line {line_number}, column {index + 1}: expected a plain number, got '{cell[:20]}'"
                raise InputError(path, cause, _FORMAT_REMEDY)
            values.append(value)
        is_person = cell_by_index.get(columns.class_name, "").lower() in _PERSON_CLASSES
        yield _make_row(path, line_number, values, columns.box_format, is_person)


def _make_row(path: StrPath, line_number: int, values: list[float], box_format: BoxFormat, is_person: bool) -> TrackRow:
    """Create a row from `values`: the frame number, the track ID, and a box in `box_format`."""
    frame, track_id, x, y, width, height = values
    match box_format:
        case BoxFormat.CORNERS:
            width, height = width - x, height - y
        case BoxFormat.CENTER_SIZE:
            x, y = x - width / 2, y - height / 2
        case BoxFormat.CORNER_SIZE:
            x, y = x - 1, y - 1  # MOTChallenge's pixel coordinates are 1-based
    row = TrackRow(path, line_number, int(frame), int(track_id), (x, y, x + width, y + height), is_person)
    if min(width, height) <= 0 or frame % 1 or track_id % 1 or max(frame, track_id) > _MAX_INTEGER:
        raise row.make_error("has an invalid frame, track ID or box", _FORMAT_REMEDY)
    return row


def _has_corner_columns(rows: Sequence[TrackRow]) -> bool:
    """Return whether the sizes in `rows`, read as MOTChallenge, behave as right and bottom edges."""
    if len(rows) < 2:
        return False
    boxes_xyxy = np.array([row.box_xyxy for row in rows]).clip(-_MAX_INTEGER, _MAX_INTEGER)
    corners, sizes = boxes_xyxy[:, :2], boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]
    follows_corner = (sizes - corners).std(axis=0) < _MAX_CORNER_STD_RATIO * sizes.std(axis=0)
    return bool((sizes > corners).all() and follows_corner.any())


def _read_yolo_rows(directory: Path) -> list[TrackRow]:
    """Read the files NAME_FRAME.txt that Ultralytics saves: class, center x and y, size, [confidence], track ID."""
    with translate_os_errors(directory):
        matches = {
            path: match
            for path in sorted(directory.glob("[!.]*.txt"))
            if (match := re.fullmatch(r"(.*?)([0-9]{1,9})", path.stem))
        }
    if len(prefixes := sorted({match[1] for match in matches.values()})) > 1:
        cause = f"has labels of several clips, such as '{prefixes[0]}' and '{prefixes[1]}'"
        raise InputError(directory, cause, "provide the labels of a single clip")
    frame_offset = 1 if any(int(match[2]) == 0 for match in matches.values()) else 0
    rows = []
    for path, match in matches.items():
        for line_number, line in enumerate(_read_lines(path), 1):
            cells = line.split()
            values = [value for cell in cells if (value := _parse_number(cell)) is not None]
            if len(values) < len(cells) or len(cells) not in (0, 5, 6, 7):
                remedy = "use the columns class, center x, center y, width, height and track ID"
                raise InputError(path, f"line {line_number} is not a YOLO box", remedy)
            if values:
                track_id = values[-1] if len(values) > 5 and values[-1].is_integer() else -1
                row_values = [int(match[2]) + frame_offset, track_id, *values[1:5]]
                rows.append(_make_row(path, line_number, row_values, BoxFormat.CENTER_SIZE, is_person=values[0] == 0))
        if len(rows) > MAX_TABLE_ROWS:
            raise InputError(directory, f"has more than {MAX_TABLE_ROWS:,} rows", "split the clip and its tracks")
    return rows


def _index_rows(rows: Sequence[TrackRow], path: StrPath) -> dict[int, dict[int, TrackRow]]:
    if not rows:
        raise InputError(path, "contains no boxes", "provide a tracker's output for this clip")
    # A detector may mislabel a person in some frames, so the class is decided per track.
    person_ids = {row.track_id for row in rows if row.is_person}
    rows = [row for row in rows if row.track_id in person_ids] or rows
    rows_by_frame: dict[int, dict[int, TrackRow]] = {}
    for row in rows:
        if row.track_id < 0:
            continue
        if row.frame_number < 1:
            raise row.make_error(f"has the invalid frame number {row.frame_number}", "number the frames from 1")
        frame_rows = rows_by_frame.setdefault(row.frame_number, {})
        if frame_rows.setdefault(row.track_id, row) is not row:
            cause = f"lists track {row.track_id} twice in frame {row.frame_number}"
            raise row.make_error(cause, "provide the tracks of a single clip")
        if len(frame_rows) > MAX_BOXES_PER_FRAME:
            cause = f"exceeds the limit of {MAX_BOXES_PER_FRAME} boxes in frame {row.frame_number}"
            raise row.make_error(cause, "remove the boxes with low confidence")
    if not rows_by_frame:
        raise rows[0].make_error("has no track ID or a negative track ID", "run a tracker on these detections first")
    return rows_by_frame
