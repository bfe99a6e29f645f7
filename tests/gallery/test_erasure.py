"""Erasure writes nothing outside the gallery's directory, and is completed after a failure."""

import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from gaitprint import Gallery, GalleryError
from gaitprint.gallery import database

PADDING_ROW_COUNT, PADDING_ROW_BYTES = 400, 100_000
"""More than SQLite's page cache, above which a temporary database spills to a file."""


def list_open_paths():
    paths = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            paths.add(descriptor.readlink())
    return paths


def append_stale_copy(gallery_path, content):
    """Leave `content` in a free page of `gallery_path`, where only a rebuild removes it."""
    with closing(sqlite3.connect(gallery_path, isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute("CREATE TABLE stale AS SELECT ? AS content", (content * 100_000,))
        connection.execute("DROP TABLE stale")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="requires /proc")
@pytest.mark.parametrize(("max_in_memory_bytes", "expected_file_count"), [(1 << 30, 0), (0, 1)])
def test_erasure_writes_only_beside_gallery(gallery, tmp_path, monkeypatch, max_in_memory_bytes, expected_file_count):
    monkeypatch.setattr(database, "_MAX_IN_MEMORY_VACUUM_BYTES", max_in_memory_bytes, raising=False)
    connection = gallery._store.database._connection
    with gallery._store.database.write_transaction():
        connection.execute("CREATE TABLE padding (content)")
        connection.executemany("INSERT INTO padding VALUES (?)", [(bytes(PADDING_ROW_BYTES),)] * PADDING_ROW_COUNT)
    append_stale_copy(gallery.path, b"Secret")
    previous_paths, open_paths = list_open_paths(), set()
    connection.set_progress_handler(lambda: open_paths.update(list_open_paths()), 5)
    gallery.forget("p0")
    new_paths = {path for path in open_paths - previous_paths if not path.is_relative_to("/proc")}
    assert {path.parent for path in new_paths} == {tmp_path}
    assert len(new_paths - {tmp_path / "lab.gait-journal"}) == expected_file_count
    assert b"Secret" not in Path(gallery.path).read_bytes()


@pytest.mark.parametrize(
    "erase_subject",
    [lambda gallery: gallery.rename("p0", "ada"), lambda gallery: gallery.forget("p0")],
    ids=["rename", "forget"],
)
def test_failed_rebuild_is_reported_as_saved_and_retried_on_opening(gallery, erase_subject):
    def deny_vacuum(action, *_):  # VACUUM attaches its temporary database
        return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK

    append_stale_copy(gallery.path, b"Secret")
    gallery._store.database._connection.set_authorizer(deny_vacuum)
    with pytest.raises(GalleryError, match="the change was saved"):
        erase_subject(gallery)
    assert b"Secret" in Path(gallery.path).read_bytes()
    with Gallery.open(gallery.path) as reopened_gallery:
        assert "p0" not in reopened_gallery.list_subject_ids()
    assert b"Secret" not in Path(gallery.path).read_bytes()
