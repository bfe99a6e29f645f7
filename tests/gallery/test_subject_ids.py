"""Invisible characters in names."""

import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import GaitprintError, Gallery, UsageError
from gaitprint.transfer import export_walks, import_walks
from gaitprint.utils.subject_ids import normalize_subject_id


@given(st.text("\u200b\u200c\u200d\u2060\ufeff\ufe0f\u3164\u2800\u00ad ", min_size=1))
def test_invisible_name_is_rejected(name):
    with pytest.raises(UsageError, match="not a valid name"):
        normalize_subject_id(name)


@pytest.mark.parametrize("name", ["ada\u200b", "\ufeffada", "\u202aada \u202c", "a\u00adda"])
def test_pasted_name_equals_typed_name(name):
    assert normalize_subject_id(name) == "ada"


@pytest.mark.parametrize("name", ["\u0639\u0644\u06cc\u200c\u0631\u0636\u0627", "\U0001f469\u200d\U0001f52c"])
def test_joiners_inside_name_are_kept(name):
    assert normalize_subject_id(name) == name


@pytest.mark.slow
def test_stored_names_with_invisible_characters_remain_addressable(gallery, tmp_path):
    with closing(sqlite3.connect(gallery.path)) as connection, connection:
        connection.executemany("UPDATE walks SET name = ? WHERE name = ?", [("p0\u200b", "p1"), ("\u200b", "p2")])
    export_walks(gallery, tmp_path / "export")
    with Gallery.open(tmp_path / "copy.gait", create=True) as copy:
        import_walks(copy, tmp_path / "export")
        assert copy.people() == gallery.people()
    gallery.forget("p0\u200b")
    gallery.rename("\u200b", "ada")
    assert sorted(gallery.list_subject_ids()) == ["ada", "p0", "p3", "p4", "p5"]
    with pytest.raises(GaitprintError, match="differs from the enrolled ada"):
        gallery.rename("p0", "ada\u200d")
