"""CSV manifests, with detection of the encoding, the delimiter and the header row."""

import csv
import io
import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from gaitprint.datasets.entries import Entry
from gaitprint.errors import GaitprintError, InputError
from gaitprint.utils.limits import MAX_TABLE_ROWS
from gaitprint.utils.subject_ids import normalize_subject_id
from gaitprint.utils.text import read_text

_MAX_HEADER_SEARCH_ROWS = 30
"""Spreadsheets may have title rows above the header."""
_DELIMITERS = ",;\t|"
_EOF_SENTINEL = "\ue000"
"""Appended as the last line. It ends up inside a cell if a quote is unclosed."""
_SECONDS_COLUMN_PATTERN = re.compile(r"(start|end)_?(time_?)?[(\[]?(s|secs?|seconds)[)\]]?")
_AMBIGUOUS_TIME_COLUMN_PATTERN = re.compile(r"(start|begin|end|stop)_?(time|frame|ms)?")


def read_table(
    path: Path, required_columns: tuple[str, ...], encoding: str | None = None, warnings: list[str] | None = None
) -> Iterator[tuple[int, dict[str, str]]]:
    """Return an iterator of (line number, row) over the CSV file at `path`, keyed by lowercase column name.

    The header is the first row that has all `required_columns`. Encoding warnings are appended to `warnings`.
    """
    text = read_text(path, encoding, ([] if warnings is None else warnings).append)
    if (row_count := text.count("\n")) > MAX_TABLE_ROWS:
        raise InputError(path, f"must have at most {MAX_TABLE_ROWS:,} rows, got {row_count:,}", "split the file")
    for delimiter in _DELIMITERS:
        rows = _parse_rows(text, delimiter, path)
        for _, cells in islice(rows, _MAX_HEADER_SEARCH_ROWS):
            header = [_normalize_column_name(cell) for cell in cells]
            if set(required_columns) <= set(header):
                return _parse_records(rows, header, required_columns, delimiter, path)
    cause = f"has no header with the columns {' and '.join(required_columns)}"
    raise InputError(path, cause, "add a header row, and save the file as CSV")


def _parse_rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each row in `text`."""
    stream = io.StringIO(f"{text}\n{_EOF_SENTINEL}", newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            if cells != [_EOF_SENTINEL]:
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        cause = f"line {line_number} is invalid CSV ({error})"
        raise InputError(path, cause, "close the quote, or export the file again") from error


def _normalize_column_name(cell: str) -> str:
    """Convert `cell` to snake case, and variants such as 'Start (s)' to 'start_s' or 'end_s'."""
    column = re.sub(r"[\s-]+", "_", cell.strip().lower())
    match = _SECONDS_COLUMN_PATTERN.fullmatch(column)
    return f"{match[1]}_s" if match else column


def _parse_records(
    rows: Iterator[tuple[int, list[str]]],
    header: list[str],
    required_columns: tuple[str, ...],
    delimiter: str,
    path: Path,
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield `rows` as dictionaries keyed by `header`, skipping blank rows and repeated headers."""
    if duplicates := [column for column in header if column and header.count(column) > 1]:
        raise InputError(path, f"has the duplicate column '{duplicates[0]}'", "rename one of the columns")
    for line_number, cells in rows:
        if _has_unclosed_quote(cells, delimiter, len(header)):
            raise InputError(path, f"line {line_number} has an unclosed quote", "close or remove the quote")
        if any(cell.strip() for cell in cells[len(header) :]):
            cause = f"line {line_number} has too many cells: expected {len(header)}, got {len(cells)}"
            raise InputError(path, cause, "quote cells that contain the delimiter")
        row = dict.fromkeys(header, "") | dict(zip(header, map(str.strip, cells), strict=False))
        is_repeated_header = all(row[column].lower() == column for column in required_columns)
        if any(row.values()) and not is_repeated_header:
            yield line_number, row


def _has_unclosed_quote(cells: list[str], delimiter: str, column_count: int) -> bool:
    """Return whether one of `cells` contains `_EOF_SENTINEL` or a line with enough delimiters to be another row."""
    continuation_lines = [line for cell in cells for line in re.split(r"[\r\n]", cell)[1:]]
    min_delimiters = max(1, column_count - 2)
    return any(_EOF_SENTINEL in line or line.count(delimiter) >= min_delimiters for line in continuation_lines)


def read_manifest(path: Path, encoding: str | None = None, warnings: list[str] | None = None) -> list[Entry]:
    """Return the entries of the manifest at `path`.

    The columns `path` and `name` are required, and `condition`, `view`, `start_s` and `end_s` are optional. All other
    columns, including `walk`, become `Entry.labels`.
    """
    entries = []
    for line_number, row in read_table(path, ("path", "name"), encoding, warnings):
        if ambiguous := [column for column in row if row[column] and _AMBIGUOUS_TIME_COLUMN_PATTERN.fullmatch(column)]:
            remedy = "use seconds in the columns start_s and end_s, or rename the column if it is a label"
            raise InputError(path, f"column '{ambiguous[0]}' does not specify seconds as its unit", remedy)
        location = f"{path}, line {line_number}"
        clip_path = row.pop("path")
        if not clip_path or "\0" in clip_path:
            raise InputError(location, "path is empty or contains a NUL character", "set the path, or delete the row")
        name = row.pop("name")
        try:
            subject_id = normalize_subject_id(name)
        except GaitprintError as error:
            raise InputError(location, "has an empty or invalid name", error.remedy) from error
        span_s = _parse_span(row.pop("start_s", ""), row.pop("end_s", ""), location)
        condition, view = row.pop("condition", ""), row.pop("view", "")
        row.pop("", None)
        entries.append(Entry(path.parent / clip_path.replace("\\", "/"), subject_id, condition, view, "", span_s, row))
    if not entries:
        raise InputError(path, "lists no clips", "add one row per clip")
    return entries


def _parse_span(start: str, end: str, location: str) -> tuple[float, float] | None:
    """Parse `start` and `end` as seconds, defaulting to 0 and infinity. Return None if both are empty."""
    if not start and not end:
        return None
    start_s = _parse_seconds(start or "0", location)
    end_s = _parse_seconds(end, location) if end else math.inf
    if start_s >= end_s:
        cause = f"end_s must be greater than start_s ({start_s:g}), got {end}"
        raise InputError(location, cause, "correct start_s or end_s")
    return start_s, end_s


def _parse_seconds(text: str, location: str) -> float:
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text):
        cause = f"'{text}' is ambiguous: the comma may be a decimal or a thousands separator"
        raise InputError(location, cause, "use a decimal point")
    if not re.fullmatch(r"\+?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]{1,2})?", text):
        cause = f"start_s and end_s must be non-negative numbers, got '{text}'"
        raise InputError(location, cause, "use seconds, such as 12.5")
    return float(text.replace(",", "."))
