"""The `recordings` table: the video files that `watch` has read, and its progress in each."""

import os
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from gaitprint.gallery.database import Database

STDIN_PATH = "-"
_MIN_BULK_LOOKUP_FILES = 100
"""From this many files, one scan of the table is faster than a query per file."""
_MAX_DURATION_S = 86400
"""The longest recording or visit that a query by time considers. It bounds the range of the index scan."""
_COLUMNS = (
    "camera, directory, path, size_bytes, mtime_ns, digest, start_time, is_time_estimated, logged_s, is_complete, id"
)


class FileState(NamedTuple):
    """One version of the file at `path`, which is relative to the watched directory and has forward slashes."""

    path: str
    size_bytes: int
    mtime_ns: int


@dataclass(eq=False)
class Recording:
    """A video `file` of `camera` under the watched `directory`.

    Attributes:
        digest: identifies the content after a rename or a copy; empty if the file was damaged.
        start_time: the POSIX time of the first frame.
        is_time_estimated: whether `start_time` is too uncertain to compare with that of another recording.
        logged_s: the offset up to which every visit has been logged; the duration once `is_complete` is true.
        id: random, so that routes can refer to a recording before its row is inserted.
    """

    camera: str
    directory: str
    file: FileState
    digest: bytes
    start_time: float
    is_time_estimated: bool
    logged_s: float = 0.0
    is_complete: bool = False
    id: int = field(default_factory=lambda: secrets.randbits(63))

    @property
    def path(self) -> Path:
        return Path(self.directory, self.file.path)

    @property
    def end_time(self) -> float:
        return self.start_time + self.logged_s

    def is_available(self) -> bool:
        """Return whether the file still exists with the size at which it was read."""
        try:
            return self.file.path != STDIN_PATH and self.path.stat().st_size == self.file.size_bytes
        except OSError:
            return False


class RecordingTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save_recordings(self, recordings: Iterable[Recording]) -> None:
        rows = [
            (
                recording.camera,
                os.fsencode(recording.directory),
                os.fsencode(recording.file.path),
                recording.file.size_bytes,
                recording.file.mtime_ns,
                recording.digest,
                recording.start_time,
                recording.is_time_estimated,
                recording.logged_s,
                recording.is_complete,
                recording.id,
            )
            for recording in recordings
        ]
        with self._database.write_transaction() as connection:
            connection.executemany(f"REPLACE INTO recordings ({_COLUMNS}) VALUES ({', '.join('?' * 11)})", rows)

    def filter_unread_files(self, directory: str, files: Sequence[FileState]) -> list[FileState]:
        """Return those of `files` that have not been read completely, in that state, under `directory`."""
        query = "SELECT path, size_bytes, mtime_ns FROM recordings WHERE directory = ? AND is_complete"
        encoded_directory = os.fsencode(directory)
        keys = [(os.fsencode(path), size_bytes, mtime_ns) for path, size_bytes, mtime_ns in files]
        with self._database.read_transaction() as connection:
            if len(keys) >= _MIN_BULK_LOOKUP_FILES:
                read_keys = set(connection.execute(query, (encoded_directory,)))
            else:
                query += " AND path = ?"
                read_keys = {row for key in keys for row in connection.execute(query, (encoded_directory, key[0]))}
        return [file for file, key in zip(files, keys, strict=True) if key not in read_keys]

    def list_cameras(self, directory: str) -> list[str]:
        """Return the cameras that have recordings under `directory`."""
        query = "SELECT DISTINCT +camera FROM recordings WHERE directory = ?"
        with self._database.read_transaction() as connection:
            return [camera for (camera,) in connection.execute(query, (os.fsencode(directory),))]

    def get_recording(self, recording_id: int) -> Recording | None:
        return next(iter(self._select_recordings("id = ?", recording_id)), None)

    def find_by_path(self, path: str) -> list[Recording]:
        """Return the recordings of any camera and directory whose relative path is `path`."""
        return self._select_recordings("path = ?", os.fsencode(path))

    def find_by_start_time(self, camera: str, start_time: float, tolerance_s: float) -> list[Recording]:
        """Return the recordings of `camera` that start within `tolerance_s` of `start_time`."""
        condition = "camera = ? AND start_time BETWEEN ? AND ?"
        return self._select_recordings(condition, camera, start_time - tolerance_s, start_time + tolerance_s)

    def find_previous(self, recording: Recording) -> Recording | None:
        """Return the last recording of the same camera that starts before `recording`."""
        condition = "camera = ? AND start_time < ? ORDER BY start_time DESC LIMIT 1"
        return next(iter(self._select_recordings(condition, recording.camera, recording.start_time)), None)

    def delete_unused(self, directory: str, present_paths: Iterable[str], before_time: float) -> None:
        """Delete the rows under `directory` that start before `before_time` and have neither a file nor a visit."""
        query = f"""SELECT id, path FROM recordings AS r WHERE directory = ? AND start_time < ? AND NOT EXISTS (
            SELECT 1 FROM visits WHERE camera = r.camera AND start_time <= r.start_time + r.logged_s
            AND end_time BETWEEN r.start_time AND r.start_time + {_MAX_DURATION_S})"""
        encoded_paths = set(map(os.fsencode, present_paths))
        with self._database.read_transaction() as connection:
            rows = connection.execute(query, (os.fsencode(directory), before_time))
            unused_ids = [(recording_id,) for recording_id, path in rows if path not in encoded_paths]
        with self._database.write_transaction() as connection:
            connection.executemany("DELETE FROM recordings WHERE id = ?", unused_ids)

    def _select_recordings(self, condition: str, *parameters: Any) -> list[Recording]:
        with self._database.read_transaction() as connection:
            rows = connection.execute(f"SELECT {_COLUMNS} FROM recordings WHERE {condition}", parameters).fetchall()
        return [
            Recording(camera, os.fsdecode(directory), FileState(os.fsdecode(path), size_bytes, mtime_ns), *others)
            for camera, directory, path, size_bytes, mtime_ns, *others in rows
        ]
