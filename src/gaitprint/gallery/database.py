"""The gallery's SQLite file: connection setup, validation and transactions."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import quote

from gaitprint.errors import GalleryError
from gaitprint.gallery import schema
from gaitprint.utils.files import StrPath

_BUSY_TIMEOUT_S = 60
_MAX_INTEGRITY_CHECK_BYTES = 32 << 20
"""Smaller files get an integrity check on opening. In larger files, corruption is detected when a page is read."""
_PAGE_SIZE_BYTES = 16384
"""Large enough that embeddings need no overflow pages."""
_MIN_DATABASE_BYTES = 512
"""SQLite's minimum page size. SQLite itself would accept a one-byte file as an empty database."""
_MAX_IN_MEMORY_VACUUM_BYTES = 256 << 20
"""VACUUM makes a temporary copy of the database: in memory up to this file size, and beside the file above it."""
_VACUUM_MARKER_TABLE = "pending_vacuum"
"""An empty table that exists from the commit of an erasure until the file has been rebuilt."""
_TEMP_DIRECTORY_LOCK = threading.Lock()
"""SQLite's `temp_store_directory` is global to the process."""
_FILE_MODE = 0o600
_PRIMARY_RESULT_CODE_MASK = 0xFF


class Revision(NamedTuple):
    """Opaque values that change when any process modifies the `settings`, the enrolled `walks` or the `cohort`."""

    settings: int
    walks: int
    cohort: int


# (cause, remedy) pairs for `GalleryError`.
_NOT_A_GALLERY = ("is not a gaitprint gallery", "check the path")
_CORRUPT = ("is corrupt", "restore it from a backup")
_MESSAGES_BY_RESULT_CODE = {
    sqlite3.SQLITE_NOTADB: _NOT_A_GALLERY,
    sqlite3.SQLITE_READONLY: ("is read-only", "check the permissions of the file and its directory"),
    sqlite3.SQLITE_CANTOPEN: ("cannot be opened", "check the path and the permissions of the file and its directory"),
    sqlite3.SQLITE_FULL: ("cannot be written: the disk is full", "free disk space; the transaction was rolled back"),
    sqlite3.SQLITE_IOERR: (
        "had a disk I/O error",
        "check the disk and its free space; the transaction was rolled back",
    ),
    sqlite3.SQLITE_BUSY: (f"is locked by another process (timeout: {_BUSY_TIMEOUT_S} s)", "retry the operation"),
}


def build_sqlite_uri(absolute_path: PurePath) -> str:
    """Return the read-write SQLite URI of `absolute_path`.

    `Path.as_uri` would put the host of a Windows UNC path in the URI's authority, which SQLite rejects.
    """
    quoted_path = quote(os.fsencode(absolute_path.as_posix()), safe="/:")
    return f"file:///{quoted_path.removeprefix('/')}?mode=rw"


class Database:
    """A thread-safe connection to a gallery file."""

    def __init__(self, path: StrPath, create: bool) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._is_opened_as_format_1 = False
        self._absolute_path = absolute_path = Path(path).absolute()
        try:
            if create:
                with suppress(FileExistsError):
                    os.close(os.open(absolute_path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, _FILE_MODE))
            size_bytes = absolute_path.stat().st_size
        except OSError as error:
            remedy = "check that its directory exists" if create else "check the path, or enroll a subject to create it"
            raise GalleryError(path, f"cannot be opened ({error.strerror})", remedy) from error
        uri = build_sqlite_uri(absolute_path)
        with self._translate_sqlite_errors():
            self._connection = sqlite3.connect(
                uri, timeout=_BUSY_TIMEOUT_S, uri=True, isolation_level=None, check_same_thread=False
            )
        try:
            self._configure_connection()
            if 0 < size_bytes < _MIN_DATABASE_BYTES:
                raise GalleryError(self.path, *_NOT_A_GALLERY)
            self._ensure_schema(create)
            self._validate_file(size_bytes)
            self._create_placeholders()
            with suppress(GalleryError):  # a gallery on a full or read-only disk remains searchable
                self._complete_erasure()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def read_transaction(self) -> Iterator[sqlite3.Connection]:
        """Open a transaction whose queries all read one consistent snapshot."""
        with self._run_transaction("BEGIN") as connection:
            if self._is_opened_as_format_1 and self._get_format_version() == schema.GALLERY_FORMAT:
                self._drop_placeholders()
            yield connection

    @contextmanager
    def write_transaction(self) -> Iterator[sqlite3.Connection]:
        """Open a write transaction that commits on exit and rolls back on an exception.

        It first migrates a format-1 file, and erases the retained silhouettes that have expired.
        """
        with self._lock:
            with self._translate_sqlite_errors():
                is_nested = self._connection.in_transaction
            with self._run_transaction("BEGIN IMMEDIATE") as connection:
                self._migrate_format()
                has_erased = not is_nested and self._delete_expired_walks()
                yield connection
            if has_erased:
                with suppress(GalleryError):  # the next opening retries
                    self._complete_erasure()

    @contextmanager
    def erase_transaction(self) -> Iterator[sqlite3.Connection]:
        """Open a write transaction whose deleted or replaced values leave no trace in the file. It cannot be nested.

        If any row changed, the file is rebuilt after the commit. If that fails or is killed, the next opening retries.
        """
        with self.write_transaction() as connection:
            previous_change_count = connection.total_changes
            yield connection
            if connection.total_changes != previous_change_count:
                self._schedule_vacuum()
        try:
            self._complete_erasure()
        except GalleryError as error:
            cause = f"the change was saved, but traces of the old data may remain, because the file {error.fault}"
            remedy = "free disk space of up to twice its size; the next command that opens it removes the traces"
            raise GalleryError(self.path, cause, remedy) from error

    def get_revision(self) -> Revision:
        """Return the revision of the data that searches depend on. Writes to caches and to visits do not change it."""
        with self.read_transaction() as connection:
            if row := connection.execute("SELECT settings, walks, cohort FROM revision").fetchone():
                return Revision(*row)
            # Only another connection can modify a file and leave it in format 1.
            data_version = connection.execute("PRAGMA data_version").fetchone()[0]
            return Revision(data_version, data_version, 0)

    def _delete_expired_walks(self) -> bool:
        """Delete the retained silhouettes whose `expiry_time` has passed, and return whether there were any."""
        cursor = self._connection.execute("DELETE FROM visit_contents WHERE expiry_time <= ?", (time.time(),))
        if cursor.rowcount:
            self._schedule_vacuum()
        return bool(cursor.rowcount)

    def _schedule_vacuum(self) -> None:
        self._connection.execute(f"CREATE TABLE IF NOT EXISTS {_VACUUM_MARKER_TABLE} (unused)")

    def _complete_erasure(self) -> None:
        """Rebuild the file if `_VACUUM_MARKER_TABLE` exists, and then drop that table.

        `secure_delete` zeroes deleted rows, but not the stale copies that earlier moves between pages left behind.
        """
        with self._lock, self._translate_sqlite_errors():
            query = "SELECT 1 FROM sqlite_master WHERE name = ?"
            if self._connection.execute(query, (_VACUUM_MARKER_TABLE,)).fetchall():
                self._vacuum_file()
                self._connection.execute(f"DROP TABLE IF EXISTS {_VACUUM_MARKER_TABLE}")

    def _vacuum_file(self) -> None:
        """Run VACUUM without writing outside the gallery's directory, which may be the only encrypted one."""
        ((size_bytes,),) = self._connection.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
        if size_bytes <= _MAX_IN_MEMORY_VACUUM_BYTES:
            self._connection.execute("VACUUM")
            return
        quoted_directory = str(self._absolute_path.resolve().parent).replace("'", "''")
        with _TEMP_DIRECTORY_LOCK:
            try:
                self._connection.executescript(
                    f"PRAGMA temp_store_directory = '{quoted_directory}'; PRAGMA temp_store = FILE; VACUUM"
                )
            finally:
                self._connection.executescript("PRAGMA temp_store = MEMORY; PRAGMA temp_store_directory = ''")

    def _configure_connection(self) -> None:
        with self._translate_sqlite_errors():
            # The default rollback journal, unlike a write-ahead log, leaves no second file with deleted subjects' data.
            for pragma in ("secure_delete = ON", "foreign_keys = ON", "synchronous = EXTRA", "trusted_schema = OFF"):
                self._connection.execute(f"PRAGMA {pragma}")
            # Statement journals, sorts and VACUUM would otherwise copy data to the system's temporary directory.
            self._connection.execute("PRAGMA temp_store = MEMORY")
            self._connection.execute(f"PRAGMA page_size = {_PAGE_SIZE_BYTES}")

    def _ensure_schema(self, create: bool) -> None:
        """Create the schema in an empty database, or raise `GalleryError` if it is empty and `create` is false."""
        with self.read_transaction() as connection:
            is_empty = connection.execute("PRAGMA page_count").fetchone() == (0,)
        if not is_empty:
            return
        if not create:
            raise GalleryError(self.path, "is an empty file", "enroll a subject to initialize the gallery")
        with self._run_transaction("BEGIN IMMEDIATE") as connection:
            # Another process may have created the schema since the check above.
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                with suppress(OSError):
                    self._absolute_path.chmod(_FILE_MODE)
                for statement in (*schema.FORMAT_1_STATEMENTS, *schema.MIGRATION_STATEMENTS):
                    connection.execute(statement)

    def _validate_file(self, size_bytes: int) -> None:
        """Raise `GalleryError` if the application ID, the format version or the integrity check is invalid."""
        with self.read_transaction() as connection:
            if connection.execute("PRAGMA application_id").fetchone() != (schema.APPLICATION_ID,):
                raise GalleryError(self.path, *_NOT_A_GALLERY)
            if (version := self._get_format_version()) > schema.GALLERY_FORMAT:
                cause = f"has format version {version}, newer than the supported version {schema.GALLERY_FORMAT}"
                raise GalleryError(self.path, cause, "upgrade gaitprint")
            is_small = size_bytes < _MAX_INTEGRITY_CHECK_BYTES
            if is_small and connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise GalleryError(self.path, *_CORRUPT)

    def _get_format_version(self) -> int:
        return self._connection.execute("PRAGMA user_version").fetchone()[0]

    def _create_placeholders(self) -> None:
        """If the file has format 1, create the tables of format 2 as empty temporary tables."""
        with self._run_transaction("BEGIN") as connection:
            self._is_opened_as_format_1 = self._get_format_version() < schema.GALLERY_FORMAT
            for statement in schema.PLACEHOLDER_STATEMENTS if self._is_opened_as_format_1 else ():
                connection.execute(statement)

    def _drop_placeholders(self) -> None:
        """Drop the temporary tables, which would shadow those of the migrated file."""
        query = "SELECT type, name FROM temp.sqlite_master WHERE sql LIKE 'CREATE%' AND name NOT LIKE 'sqlite%'"
        for object_type, name in reversed(self._connection.execute(query).fetchall()):
            self._connection.execute(f"DROP {object_type} temp.{name}")

    def _migrate_format(self) -> None:
        """Upgrade a format-1 file as part of the current write transaction."""
        if self._is_opened_as_format_1:
            self._drop_placeholders()
            if self._get_format_version() < schema.GALLERY_FORMAT:
                for statement in schema.MIGRATION_STATEMENTS:
                    self._connection.execute(statement)

    @contextmanager
    def _run_transaction(self, begin_statement: str) -> Iterator[sqlite3.Connection]:
        """Yield the connection inside a transaction started by `begin_statement`; a nested call joins the outer one."""
        with self._lock, self._translate_sqlite_errors():
            if self._connection.in_transaction:
                yield self._connection
                return
            self._connection.execute(begin_statement)
            with self._connection:
                yield self._connection

    @contextmanager
    def _translate_sqlite_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError as error:
            raise GalleryError(self.path, f"has an unusable connection ({error})", "reopen the gallery") from error
        except (sqlite3.Error, UnicodeDecodeError) as error:
            result_code = getattr(error, "sqlite_errorcode", 0) & _PRIMARY_RESULT_CODE_MASK
            raise GalleryError(self.path, *_MESSAGES_BY_RESULT_CODE.get(result_code, _CORRUPT)) from error
