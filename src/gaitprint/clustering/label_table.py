"""The `groups.csv` label table, in which the user names and corrects clusters: its format, reading and enrollment."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gaitprint.clustering.extraction import ErrorHandler
from gaitprint.core.walk import Walk
from gaitprint.datasets.manifest import read_table
from gaitprint.errors import GaitprintError, InputError
from gaitprint.gallery.gallery import Gallery
from gaitprint.gallery.store import Enrolment
from gaitprint.media.walk_file import WALK_SUFFIX, read_walks
from gaitprint.preprocessing.options import Reading
from gaitprint.utils.csv_export import unescape_formula
from gaitprint.utils.files import StrPath
from gaitprint.utils.subject_ids import normalize_subject_id

TABLE_FILENAME = "groups.csv"
REPORT_FILENAME = "groups.html"
CACHE_DIRECTORY = "cache"
WALK_DIGEST_LENGTH = 16
WALK_FILENAME_PATTERN = re.compile(rf"walk-[0-9a-f]{{{WALK_DIGEST_LENGTH}}}{re.escape(WALK_SUFFIX)}")
COLUMNS = ("group", "name", "resembles", "source", "walk", "start_s", "end_s", "file")
_REQUIRED_COLUMNS = ("group", "name", "file")
_ZERO_PADDING_PATTERN = re.compile(r"^0+(?=[0-9])|[.,]0*$")
"""Leading zeros and a zero fractional part: a spreadsheet may save group 1 as 1.0."""


@dataclass(frozen=True)
class LabelRow:
    """A row of the table. `position` holds the cells walk, start_s and end_s, which are not interpreted."""

    line_number: int
    group_id: str
    subject_id: str
    walk_path: str
    source: str
    position: tuple[str, ...]


def enroll_groups(
    gallery: Gallery,
    input_path: StrPath,
    on_error: ErrorHandler,
    read_options: Reading | None = None,
    force: bool = False,
) -> list[Enrolment]:
    """Enroll the labeled groups of `input_path`, which is a label table or the directory that contains it.

    Each subject is enrolled in a separate transaction, so an interrupted call can be repeated to resume.
    """
    read_options = gallery.resolve_read_options(read_options)
    table_path = Path(input_path) if Path(input_path).is_file() else Path(input_path, TABLE_FILENAME)
    rows_by_subject: dict[str, list[LabelRow]] = {}
    for row in _propagate_labels(read_label_rows(table_path, read_options), table_path):
        rows_by_subject.setdefault(row.subject_id, []).append(row)
    if not rows_by_subject:
        remedy = "enter a name in one row of each group to enroll, and save the file"
        raise InputError(table_path, "has no values in column 'name'", remedy)
    enrollments = []
    for subject_id, rows in rows_by_subject.items():
        try:
            walks = _load_walks(rows, table_path)
            enrollments.append(gallery.enroll_walks(subject_id, walks, reading=read_options, insist=force))
        except InputError as error:
            on_error(error)
    return enrollments


def read_label_rows(table_path: Path, read_options: Reading) -> list[LabelRow]:
    rows: list[LabelRow] = []
    warnings: list[str] = []
    for line_number, escaped_cells in read_table(table_path, _REQUIRED_COLUMNS, read_options.encoding, warnings):
        cells = {column: unescape_formula(cell) for column, cell in escaped_cells.items()}
        try:
            subject_id = cells["name"] and normalize_subject_id(cells["name"])
        except GaitprintError as error:
            location = f"{table_path}, line {line_number}"
            raise InputError(location, "has an invalid value in column 'name'", error.remedy) from error
        group_id = _ZERO_PADDING_PATTERN.sub("", cells["group"])
        walk_path = cells["file"].replace("\\", "/")
        position = tuple(cells.get(column, "") for column in ("walk", "start_s", "end_s"))
        rows.append(LabelRow(line_number, group_id, subject_id, walk_path, cells.get("source", ""), position))
    for warning in warnings:
        read_options.note(str(table_path), warning)
    return rows


def list_names_by_group(rows: list[LabelRow]) -> dict[str, list[str]]:
    """Return the sorted, distinct subject IDs of each group of `rows` that has any."""
    names_by_group: dict[str, set[str]] = {}
    for row in rows:
        if row.group_id and row.subject_id:
            names_by_group.setdefault(row.group_id, set()).add(row.subject_id)
    return {group_id: sorted(names) for group_id, names in names_by_group.items()}


def _propagate_labels(rows: list[LabelRow], table_path: Path) -> Iterator[LabelRow]:
    """Yield the `rows` that have a subject ID. An unlabeled row inherits the single subject ID of its group."""
    names_by_group = list_names_by_group(rows)
    for row in sorted(rows, key=lambda row: row.group_id):
        subject_ids = names_by_group.get(row.group_id, [])
        if not row.subject_id and len(subject_ids) > 1:
            labels = f"{subject_ids[0]} and {subject_ids[1]}"
            cause = f"group {row.group_id} is labeled both {labels}, so line {row.line_number} is ambiguous"
            raise InputError(table_path, cause, "assign a separate group number to each subject")
        if row.subject_id or subject_ids:
            yield replace(row, subject_id=row.subject_id or subject_ids[0])


def _load_walks(rows: list[LabelRow], table_path: Path) -> Iterator[Walk]:
    for row in rows:
        walk_path = table_path.parent / row.walk_path
        if not WALK_FILENAME_PATTERN.fullmatch(walk_path.name):
            cause = f"expected a walk file in column 'file', got {row.walk_path!r}"
            raise InputError(f"{table_path}, line {row.line_number}", cause, "restore the original value")
        walks, _ = read_walks(walk_path, str(walk_path))
        for walk in walks:
            yield replace(walk, source=row.source or str(walk_path))
