import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from gaitprint import Gallery, GalleryError
from gaitprint.gallery import database

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def format_1_path(tmp_path):
    return Path(shutil.copy(FIXTURE_DIRECTORY / "0.2.0" / "geni.gait", tmp_path))


def query_file(path, query):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(query).fetchall()


def read_schema(path):
    return query_file(path, "SELECT type, name FROM sqlite_master WHERE name NOT LIKE '%cache%' ORDER BY name")


def read_new_schema(directory):
    Gallery.open(directory / "new.gait", create=True).close()
    return read_schema(directory / "new.gait")


def test_first_write_migrates_to_schema_of_new_gallery(format_1_path, tmp_path):
    original_content = format_1_path.read_bytes()
    with Gallery.open(format_1_path) as gallery:
        walks = gallery.walks()
        assert format_1_path.read_bytes() == original_content
        gallery.remove_walk(walks[0].id)
        assert gallery.walks() == walks[1:]
    assert read_schema(format_1_path) == read_new_schema(tmp_path)
    assert query_file(format_1_path, "PRAGMA user_version") == [(2,)]


def test_failed_write_rolls_migration_back(format_1_path):
    with Gallery.open(format_1_path) as gallery:
        with pytest.raises(GalleryError, match="already has p1"):
            gallery.rename("p0", "p1")
        assert query_file(format_1_path, "PRAGMA user_version") == [(1,)]
        gallery.rename("p0", "ada")
        assert "ada" in gallery.get_index()


def test_open_connection_follows_migration_by_another(format_1_path):
    with Gallery.open(format_1_path) as reader, Gallery.open(format_1_path) as writer:
        for old_name, new_name in (("p0", "ada"), ("ada", "bob")):
            previous_revision = reader.get_revision()
            writer.rename(old_name, new_name)
            assert previous_revision != reader.get_revision() == writer.get_revision()


def test_read_only_format_1_file_is_searchable(format_1_path, monkeypatch):
    # File permissions do not restrict root, so the connection itself is made read-only.
    monkeypatch.setattr(database, "build_sqlite_uri", lambda path: f"{path.as_uri()}?mode=ro")
    with Gallery.open(format_1_path) as gallery:
        assert gallery.identify(FIXTURE_DIRECTORY / "0.2.0" / "probes.walk")[0].candidates[0].name == "p1"
        with pytest.raises(GalleryError, match="read-only"):
            gallery.forget("p0")
        assert len(gallery.people()) == 3


def test_format_2_file_opens_whole(tmp_path):
    path = Path(shutil.copy(FIXTURE_DIRECTORY / "format-2.gait", tmp_path))
    with Gallery.open(path) as gallery:
        visits = gallery.list_visits()
        assert [(visit.camera, visit.name, visit.confirmed, visit.walk_count) for visit in visits] == [
            ("door", "ada", True, 1),
            ("garden", "p1", False, 1),
            ("door", None, False, 0),
        ]
        assert visits[1].start_time == datetime(2026, 3, 28, 8, tzinfo=UTC)
        assert len(gallery.cohort_store.list_digests()) == 1
        gallery.confirm_visit(visits[0].visit_id, "bob")
        gallery.confirm_visit(visits[1].visit_id, "p1")
        assert [(person.name, person.walks) for person in gallery.people()] == [("bob", 1), ("p0", 1), ("p1", 2)]
    assert read_schema(path) == read_new_schema(tmp_path)
