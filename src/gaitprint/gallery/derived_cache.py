"""Persistent cache of data derived from a gallery's walks: binary embedding codes, the classifier and the cohort.

Triggers delete an entry in the same transaction that invalidates it. A crash therefore never leaves a stale entry, and
deleting a subject also deletes all data derived from that subject.
"""

import io
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from gaitprint.errors import GalleryError
from gaitprint.gallery.database import Database

WALK_IDS_PER_BLOCK = 4096
"""Number of consecutive walk IDs whose binary codes share one cache entry."""
COHORT_KEY_PREFIX = "cohort/"
_MAX_ENTRY_BYTES = 500 << 20
_SCHEMA = [
    "CREATE TABLE IF NOT EXISTS cache (key TEXT PRIMARY KEY, block INTEGER, crc INTEGER NOT NULL, data BLOB NOT NULL)",
    "CREATE INDEX IF NOT EXISTS cache_by_block ON cache (block)",
    *(
        f"""CREATE TRIGGER IF NOT EXISTS cache_after_{operation} AFTER {operation} ON walks BEGIN
            DELETE FROM cache WHERE block IS NULL OR block = {row}.id / {WALK_IDS_PER_BLOCK}; END"""
        for operation, row in (("insert", "NEW"), ("delete", "OLD"), ("update", "OLD"))
    ),
    f"""CREATE TRIGGER IF NOT EXISTS cache_after_cohort_change AFTER UPDATE OF cohort ON revision BEGIN
        DELETE FROM cache WHERE key LIKE '{COHORT_KEY_PREFIX}%'; END""",
]


class DerivedCache:
    """The `cache` table at one gallery `revision`. At any other revision, reads miss and writes are ignored."""

    def __init__(self, database: Database, is_writable: bool) -> None:
        self.is_writable = is_writable
        self._database = database
        self.revision = database.get_revision()

    def get_entry(self, key: str) -> bytes | None:
        """Return the data stored under `key`, or None if it is missing, stale or fails its checksum."""
        with self._database.read_transaction() as connection:
            if self._database.get_revision() != self.revision or not _has_cache_table(connection):
                return None
            row = connection.execute("SELECT crc, data FROM cache WHERE key = ?", (key,)).fetchone()
        if row is None:
            return None
        checksum, data = row
        return data if isinstance(data, bytes) and zlib.crc32(data) == checksum else None

    def put_entry(self, key: str, data: bytes, block_index: int | None = None) -> None:
        """Store `data` under `key` until a walk in block `block_index` changes, or any walk if that is None."""
        if not self.is_writable or len(data) > _MAX_ENTRY_BYTES:
            return
        # Write errors are ignored so that a read-only gallery remains searchable.
        with suppress(GalleryError), self._database.write_transaction() as connection:
            if self._database.get_revision() == self.revision:
                for statement in _SCHEMA:
                    connection.execute(statement)
                row = (key, block_index, zlib.crc32(data), data)
                connection.execute("INSERT OR REPLACE INTO cache VALUES (?, ?, ?, ?)", row)

    def get_or_compute_arrays(self, key: str, compute: Callable[[], Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
        """Return the arrays cached under `key`; on a miss, call `compute` and cache its result."""
        if data := self.get_entry(key):
            return list(np.load(io.BytesIO(data)).values())
        arrays = compute()
        buffer = io.BytesIO()
        np.savez(buffer, *arrays, allow_pickle=False)
        self.put_entry(key, buffer.getvalue())
        return arrays


def _has_cache_table(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'cache'").fetchone())
