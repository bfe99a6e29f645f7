"""Writing of the `groups.csv` label table and its walk files. A regrouping keeps the names that the user entered."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from gaitprint.clustering.groups import Group, Grouping
from gaitprint.clustering.label_table import (
    CACHE_DIRECTORY,
    COLUMNS,
    REPORT_FILENAME,
    TABLE_FILENAME,
    WALK_DIGEST_LENGTH,
    WALK_FILENAME_PATTERN,
    LabelRow,
    list_names_by_group,
    read_label_rows,
)
from gaitprint.clustering.summaries import WalkSummary
from gaitprint.errors import InputError, UsageError
from gaitprint.media.walk_file import WALK_SUFFIX
from gaitprint.preprocessing.options import Reading
from gaitprint.utils.csv_export import encode_csv
from gaitprint.utils.files import StrPath, compute_content_digest, translate_os_errors, write_bytes_atomically

_TABLE_DIGEST_PATH = Path(CACHE_DIRECTORY, "table.sha256")
_WALK_DIRECTORY = "walks"

type _Cells = tuple[object, ...]


@dataclass(frozen=True)
class _PreviousLabels:
    """The state of an output directory before a regrouping.

    Attributes:
        rows: the table's rows by walk filename, each with the name that `enroll --groups` would give it.
        walk_filenames: all saved walks, including those whose rows the user deleted.
    """

    rows: Mapping[str, LabelRow] = field(default_factory=dict)
    walk_filenames: frozenset[str] = frozenset()

    def get_name(self, filename: str) -> str:
        return self.rows[filename].subject_id if filename in self.rows else ""


def check_table_readable(output_directory: StrPath) -> None:
    """Raise `UsageError` if `output_directory` has a table whose names `write_groups` could not carry over."""
    _read_previous_labels(Path(output_directory), Reading(note=lambda source, message: None))


def write_groups(output_directory: StrPath, grouping: Grouping, read_options: Reading, overwrite: bool = False) -> None:
    """Write a table row and a walk file for each usable walk of `grouping`, and delete unreferenced walk files.

    Unless `overwrite` is true, each walk keeps its name from the existing table, and a named walk that is not in
    `grouping` keeps its row. An edited table is first copied to a backup file.
    """
    directory = Path(output_directory)
    table_path = directory / TABLE_FILENAME
    previous = _PreviousLabels() if overwrite else _read_previous_labels(directory, read_options)
    if backup_path := _back_up_edited_table(directory):
        read_options.note(str(table_path), f"the edited table was copied to {backup_path}")

    walks_by_filename = {_get_walk_filename(walk): walk for group in grouping for walk in group.walks}
    absent_rows = {
        filename: row for filename, row in previous.rows.items() if row.subject_id and filename not in walks_by_filename
    }
    rows = [cells for group in grouping for cells in _build_group_rows(group, previous)]
    named_group_numbers = {group_number for group_number, name, *_ in rows if name}
    if joined_count := sum(group_number in named_group_numbers and not name for group_number, name, *_ in rows):
        message = f"{joined_count} new walk(s) joined named groups; check them in {REPORT_FILENAME} before enrolling"
        read_options.note(str(table_path), message)
    rows += [("", row.subject_id, "", row.source, *row.position, row.walk_path) for row in absent_rows.values()]
    if absent_rows:
        message = f"{len(absent_rows)} named walk(s) that this run did not find are kept in its last rows"
        read_options.note(str(table_path), message)

    for filename, walk in walks_by_filename.items():
        write_bytes_atomically(directory / _WALK_DIRECTORY / filename, walk.packed_walk)
    write_bytes_atomically(table_path, encode_csv([COLUMNS, *rows]))
    write_bytes_atomically(directory / _TABLE_DIGEST_PATH, compute_content_digest(table_path).encode())
    with translate_os_errors(directory):
        for filename in _list_walk_filenames(directory).difference(walks_by_filename, absent_rows):
            (directory / _WALK_DIRECTORY / filename).unlink()


def _build_group_rows(group: Group, previous: _PreviousLabels) -> Iterator[_Cells]:
    """Yield the rows of `group`, with the names in `previous`.

    A name applies to a whole group. An unnamed walk therefore gets no group number if it would otherwise inherit a
    name that the user did not give it in `previous`, or one of several names, or if the user cleared its number.
    """
    filenames = [_get_walk_filename(walk) for walk in group.walks]
    group_names = set(map(previous.get_name, filenames)) - {""}
    for walk, filename in zip(group.walks, filenames, strict=True):
        name = previous.get_name(filename)
        was_cleared = filename in previous.rows and not previous.rows[filename].group_id
        max_name_count = 0 if filename in previous.walk_filenames else 1
        is_excluded = not name and (was_cleared or len(group_names) > max_name_count)
        yield (
            "" if is_excluded else group.number,
            name,
            group.name,
            walk.source,
            walk.number,
            round(walk.start_s, 2),
            round(walk.end_s, 2),
            f"{_WALK_DIRECTORY}/{filename}",
        )


def _get_walk_filename(walk: WalkSummary) -> str:
    """Return a content-addressed filename, so that an older table never refers to another subject's walk."""
    return f"walk-{hashlib.sha256(walk.packed_walk).hexdigest()[:WALK_DIGEST_LENGTH]}{WALK_SUFFIX}"


def _list_walk_filenames(directory: Path) -> frozenset[str]:
    paths = (directory / _WALK_DIRECTORY).glob("*")
    return frozenset(path.name for path in paths if WALK_FILENAME_PATTERN.fullmatch(path.name))


def _read_previous_labels(directory: Path, read_options: Reading) -> _PreviousLabels:
    table_path = directory / TABLE_FILENAME
    if not table_path.is_file() or not table_path.stat().st_size:
        return _PreviousLabels()
    try:
        rows = read_label_rows(table_path, read_options)
    except InputError as error:
        cause = f"{error.fault}, so its names would be overwritten"
        raise UsageError(error.source, cause, "correct it, choose another --out, or add --overwrite") from error
    names_by_group = list_names_by_group(rows)
    rows_by_filename: dict[str, LabelRow] = {}
    for row in rows:
        group_names = names_by_group.get(row.group_id, [])
        name = row.subject_id or (group_names[0] if len(group_names) == 1 else "")
        filename = Path(row.walk_path).name
        if name or filename not in rows_by_filename:  # identical clips share a walk file
            rows_by_filename[filename] = replace(row, subject_id=name)
    return _PreviousLabels(rows_by_filename, _list_walk_filenames(directory))


def _back_up_edited_table(directory: Path) -> Path | None:
    """Copy the table to the first unused `groups-edited-N.csv` if it has changed since it was written."""
    table_path = directory / TABLE_FILENAME
    if not table_path.is_file():
        return None
    with suppress(OSError):
        if (directory / _TABLE_DIGEST_PATH).read_text() == compute_content_digest(table_path):
            return None
    candidate_paths = (table_path.with_stem(f"{table_path.stem}-edited-{number}") for number in count(1))
    backup_path = next(path for path in candidate_paths if not path.exists())
    write_bytes_atomically(backup_path, table_path.read_bytes())
    return backup_path
