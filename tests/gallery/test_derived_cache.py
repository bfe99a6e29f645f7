import sqlite3
from contextlib import closing
from pathlib import Path

import helpers
import numpy as np
import pytest

from gaitprint import Gallery
from gaitprint.gallery import binary_index
from gaitprint.gallery.derived_cache import DerivedCache
from gaitprint.methods import classifiers
from gaitprint.methods.published import pfm


def read_cache_entries(gallery):
    with closing(sqlite3.connect(gallery.path)) as connection:
        return dict(connection.execute("SELECT key, data FROM cache"))


@pytest.fixture
def force_binary_index(monkeypatch):
    monkeypatch.setattr(binary_index, "MIN_INDEXED_WALKS", 4)
    monkeypatch.setattr(binary_index, "_SHORTLIST_WALKS", 8)


@pytest.mark.slow
def test_binary_index_matches_exhaustive_search(gallery, request):
    probes = [helpers.make_walk(subject_index, 2) for subject_index in range(9)]
    expected = [
        (match.name, match.candidates[0].walk_id, pytest.approx(match.chance, rel=1e-3))
        for match in gallery.identify(probes)
    ]
    request.getfixturevalue("force_binary_index")
    with Gallery.open(gallery.path) as reopened:
        matches = reopened.identify(probes)
        assert isinstance(reopened.get_index(), binary_index.BinaryIndex)
        assert [(match.name, match.candidates[0].walk_id, match.chance) for match in matches] == expected
        assert reopened.verify("p1", helpers.make_walk(1, 2)).same
        assert reopened.check().correct == 12


def test_binary_codes_are_invalidated_by_enrollment_deletion_and_corruption(gallery, force_binary_index):
    gallery.get_index()
    gallery.enroll("new", [helpers.make_walk(9, take_index) for take_index in range(2)])
    assert gallery.identify(helpers.make_walk(9, 2))[0].name == "new"

    embedding = gallery.matcher_config.extract_features(helpers.make_walk(9))[0][0]
    code_prefix = np.packbits(embedding > 0)[:8].tobytes()
    assert code_prefix in Path(gallery.path).read_bytes()
    gallery.forget("new")
    assert code_prefix not in Path(gallery.path).read_bytes()
    assert gallery.identify(helpers.make_walk(9, 2))[0].name is None

    with closing(sqlite3.connect(gallery.path)) as connection, connection:
        connection.execute("UPDATE cache SET data = zeroblob(length(data))")
    assert gallery.identify(helpers.make_walk(1, 2))[0].name == "p1"


def test_fitted_classifier_is_cached_until_gallery_changes(tmp_path, monkeypatch):
    gallery_path = tmp_path / "gallery"
    probe = helpers.make_walk(1, 2)
    with Gallery.open(gallery_path, create=True, method="pfm-cuboid") as gallery:
        for subject_index in range(3):
            gallery.enroll(f"p{subject_index}", helpers.make_walk(subject_index))
    with Gallery.open(gallery_path) as gallery:
        (uncached_match,) = gallery.identify(probe)

    with monkeypatch.context() as patch, Gallery.open(gallery_path) as gallery:
        patch.setattr(classifiers, "_fit_linear", lambda *_: pytest.fail("the classifier was refitted"))
        patch.setattr(pfm, "_fit_mixture", None)
        (cached_match,) = gallery.identify(probe)
    expected = [(candidate.name, pytest.approx(candidate.score, abs=1e-5)) for candidate in uncached_match.candidates]
    assert [(candidate.name, candidate.score) for candidate in cached_match.candidates] == expected

    with Gallery.open(gallery_path) as gallery:
        gallery.rename("p1", "a first")
        assert not read_cache_entries(gallery)
        assert gallery.identify(probe)[0].candidates[0].name == "a first"
        gallery.forget("p0")
        assert not read_cache_entries(gallery)


def test_cache_discards_entries_computed_before_deletion(gallery):
    cache = DerivedCache(gallery._store.database, is_writable=True)
    cache.put_entry("before", b"fitted on all subjects")
    gallery.forget("p0")
    cache.put_entry("after", b"fitted on all subjects")
    assert b"fitted on all subjects" not in Path(gallery.path).read_bytes()
