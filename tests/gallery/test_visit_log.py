import shutil
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import helpers
import pytest
from visit_helpers import log_visit

from gaitprint import Gallery, transfer
from gaitprint.gallery import visit_identification
from gaitprint.gallery.enrollment_checks import EnrollmentConflictError
from gaitprint.gallery.visits import UnknownVisitError
from gaitprint.media.walk_file import dump_walks

START_TIME = datetime(2026, 3, 28, 7, tzinfo=UTC)
DAY_S = 86400
STRANGER = 4


@pytest.fixture(scope="module")
def template_path(tmp_path_factory):
    with Gallery.open(tmp_path_factory.mktemp("template") / "site.gait", create=True) as gallery:
        for subject_index in range(4):
            walks = [helpers.make_walk(subject_index, take_index) for take_index in range(2)]
            gallery.enroll(f"p{subject_index}", walks, insist=True)
    return gallery.path


@pytest.fixture
def gallery(template_path, tmp_path):
    with Gallery.open(shutil.copy(template_path, tmp_path)) as gallery:
        yield gallery


def log_subject(gallery, subject_index, hour, take_indices=(2,), **options):
    walks = [helpers.make_walk(subject_index, take_index) for take_index in take_indices]
    return log_visit(gallery, walks, START_TIME + timedelta(hours=hour), **options)


def query_gallery(gallery, query):
    with closing(sqlite3.connect(gallery.path)) as connection, connection:
        return connection.execute(query).fetchall()


def get_walk_counts(gallery):
    return {person.name: person.walks for person in gallery.people() if not person.name.startswith("p")}


def advance_clock(monkeypatch, seconds):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + seconds)


def test_list_visits_filters_and_sorts_by_start_time(gallery):
    last = log_subject(gallery, 1, 2, take_indices=(2, 3), camera="garden")
    first = log_subject(gallery, STRANGER, 0)
    standing = log_visit(gallery, [], START_TIME + timedelta(hours=1))
    assert (last.name, last.walk_count, last.start_time) == ("p1", 2, START_TIME + timedelta(hours=2))
    assert (standing.name, standing.walk_count, standing.reason) == (None, 0, "not walking")
    assert gallery.list_visits() == [first, standing, last]
    assert gallery.list_visits("p1") == gallery.list_visits(camera="garden") == [last]
    assert gallery.list_visits(unknown=True) == [first, standing]
    assert gallery.list_visits(since=standing.start_time, until="2026-03-28T10:00+01:00") == [standing]
    assert gallery.list_visits(order="chance") == [last, first, standing]
    assert gallery.list_visits(order="newest", limit=1, offset=1) == [standing]
    with pytest.raises(UnknownVisitError):
        gallery.get_visit(1 << 70)


def test_writing_and_labeling_visits_keeps_search_index(gallery):
    index = gallery.get_index()
    with Gallery.open(gallery.path) as other:
        visit = log_subject(other, 1, 0)
        other.confirm_visit(visit.visit_id, "p2", enroll=False)
    assert gallery.get_index() is index


def test_retained_walks_join_cohort_in_batches(gallery, monkeypatch):
    monkeypatch.setattr(visit_identification, "_MIN_COHORT_BATCH_WALKS", 2)
    revision = gallery.get_revision()
    for hour in range(3):
        assert query_gallery(gallery, "SELECT count(*) FROM retained_walks") == [(0,)]
        assert gallery.get_revision() == revision
        log_subject(gallery, hour, hour)
    assert query_gallery(gallery, "SELECT count(*) FROM retained_walks") == [(2,)]
    assert gallery.get_revision().cohort != revision.cohort


def test_enrollment_reidentifies_only_unconfirmed_visits(gallery):
    visits = [log_subject(gallery, STRANGER, hour, take_indices=(hour + 1,)) for hour in range(3)]
    gallery.confirm_visit(visits[1].visit_id, None)
    gallery.confirm_visit(visits[2].visit_id, "bob", enroll=False)
    gallery.enroll("ada", helpers.make_walk(STRANGER))
    assert [visit.name for visit in gallery.list_visits()] == ["ada", None, "bob"]
    gallery.remove_walk(gallery.walks("ada")[0].id)
    assert [visit.name for visit in gallery.list_visits()] == [None, None, "bob"]


def test_confirming_again_moves_or_removes_enrolled_walks(gallery):
    visit_id = log_subject(gallery, STRANGER, 0, take_indices=(0, 1)).visit_id
    other_id = log_subject(gallery, STRANGER, 1).visit_id
    for name in ("ada", "ada", "bob"):
        confirmed = gallery.confirm_visit(visit_id, name)
        assert (confirmed.name, confirmed.confirmed, confirmed.enrolled_walk_count) == (name, True, 2)
        assert get_walk_counts(gallery) == {name: 2}
        assert gallery.get_visit(other_id).name == name
    with pytest.raises(EnrollmentConflictError, match="only in case"):
        gallery.confirm_visit(other_id, "Bob")
    assert gallery.confirm_visit(visit_id, None).confirmed
    assert (get_walk_counts(gallery), gallery.get_visit(other_id).name) == ({}, None)


def test_unconfirm_restores_identified_name(gallery):
    visit = log_subject(gallery, 1, 0)
    gallery.confirm_visit(visit.visit_id, "ada")
    restored = gallery.unconfirm_visit(visit.visit_id)
    assert (restored.name, restored.confirmed, get_walk_counts(gallery)) == ("p1", False, {})


@pytest.mark.parametrize("is_possible", [False, True])
def test_unconfirm_restores_decision_of_visit_without_silhouettes(gallery, is_possible):
    visit_id = log_subject(gallery, 1, 0, retention_s=0).visit_id
    if is_possible:
        query_gallery(gallery, "UPDATE visits SET possibly = name, name = NULL, reason = 'below the threshold'")
    visit = gallery.get_visit(visit_id)
    assert visit.answer == ("possibly p1" if is_possible else "p1")
    for name in ("p1", None, "ada"):
        assert gallery.confirm_visit(visit_id, name).answer == (name or "unknown")
    assert gallery.unconfirm_visit(visit_id) == visit


def test_forget_keeps_visit_that_was_corrected_to_another_name(gallery):
    gallery.rename("p1", "Wilhelmina")
    visit_id = log_subject(gallery, 1, 0, retention_s=0).visit_id
    gallery.confirm_visit(visit_id, "ada")
    gallery.forget("Wilhelmina")
    assert gallery.get_visit(visit_id).name == "ada"
    assert b"Wilhelmina" not in Path(gallery.path).read_bytes()
    assert gallery.unconfirm_visit(visit_id).answer == "unknown"


def test_maintenance_works_without_python_function_of_gallery(gallery):
    def flatten_mean_image(walk):
        return walk.compute_mean_image().ravel().astype(float)

    visit_id = log_subject(gallery, STRANGER, 0).visit_id
    gallery.confirm_visit(visit_id, "ada", enroll=False)
    with Gallery.open(gallery.path, method=flatten_mean_image) as switched:
        switched.keep_method()
    gallery.remove_walk(gallery.walks("p0")[0].id)
    gallery.rename("ada", "bob")
    gallery.forget("p1")
    gallery.forget("bob")
    assert (gallery.list_visits(), sorted(gallery.list_subject_ids())) == ([], ["p0", "p2", "p3"])


def test_corrupt_retained_walk_does_not_block_forget(gallery):
    transfer.add_cohort_clips(gallery, helpers.make_walk(2, 3), pytest.fail)
    gallery.confirm_visit(log_subject(gallery, 1, 0).visit_id, "p1", enroll=False)
    other_id = log_subject(gallery, 2, 1).visit_id
    query_gallery(gallery, "UPDATE visit_contents SET saved = x'00', fingerprint = 'old'")
    assert gallery.forget("p1") == 2
    assert [visit.visit_id for visit in gallery.list_visits()] == [other_id]


def test_forget_command_normalizes_name(gallery, run_cli):
    gallery.confirm_visit(log_subject(gallery, STRANGER, 0).visit_id, "Zo\u00eb")
    assert "1 walk(s) and 1 visit(s)" in run_cli("forget", gallery.path, "Zoe\u0308").stdout
    assert "is not a valid name" in run_cli("forget", gallery.path, "\udcff", exit_code=2).stderr
    assert gallery.list_visits(camera="\udcff") == []


def test_change_of_cohort_reidentifies_visits(gallery):
    visit_id = log_subject(gallery, 1, 0).visit_id
    cohort_walks = [helpers.make_walk(subject_index) for subject_index in (5, 6)]
    for change_cohort in (
        lambda: transfer.add_cohort_clips(gallery, cohort_walks, pytest.fail),
        gallery.reset_calibration,
    ):
        query_gallery(gallery, "UPDATE visits SET name = NULL")
        change_cohort()
        assert gallery.get_visit(visit_id).name == "p1"


def test_next_write_erases_expired_silhouettes_and_keeps_visits(gallery, monkeypatch):
    expiring, enrolled = (log_subject(gallery, index, index) for index in (1, STRANGER))
    gallery.confirm_visit(enrolled.visit_id, "ada")
    saved, embedding = query_gallery(gallery, "SELECT saved, embedding FROM visit_contents ORDER BY walk")[0]
    advance_clock(monkeypatch, 13.9 * DAY_S)
    gallery.enroll("p0", helpers.make_walk(0, 2))
    assert len(gallery.load_visit_walks(expiring.visit_id)) == 1
    advance_clock(monkeypatch, 0.1 * DAY_S)
    gallery.enroll("p0", helpers.make_walk(0, 3))
    content = Path(gallery.path).read_bytes()
    assert saved[500:540] not in content and embedding[:40] not in content
    assert [(visit.name, visit.walk_count) for visit in gallery.list_visits()] == [("p1", 1), ("ada", 1)]
    assert gallery.confirm_visit(expiring.visit_id, "cleo").name == "cleo"
    gallery.confirm_visit(enrolled.visit_id, "bob")
    assert get_walk_counts(gallery) == {"bob": 1}


def test_zero_retention_identifies_without_storing_silhouettes(gallery):
    assert log_subject(gallery, 1, 0, retention_s=0).name == "p1"
    assert query_gallery(gallery, "SELECT count(*) FROM visit_contents") == [(0,)]


def test_forget_erases_named_and_possible_visits(gallery):
    gallery.rename("p1", "Wilhelmina")
    named, possible, other, labeled = (log_subject(gallery, index, hour) for hour, index in enumerate((1, 1, 2, 3)))
    query_gallery(gallery, f"UPDATE visits SET possibly = name, name = NULL WHERE id = {possible.visit_id}")
    gallery.confirm_visit(labeled.visit_id, "Bartholomew", enroll=False)
    assert (named.name, gallery.forget("Wilhelmina"), gallery.forget("Bartholomew")) == ("Wilhelmina", 2, 0)
    assert [visit.visit_id for visit in gallery.list_visits()] == [other.visit_id]
    content = Path(gallery.path).read_bytes()
    assert b"Wilhelmina" not in content and b"Bartholomew" not in content


def test_rename_applies_to_visits(gallery):
    log_subject(gallery, 1, 0)
    gallery.confirm_visit(log_subject(gallery, STRANGER, 1).visit_id, "bob", enroll=False)
    gallery.rename("p1", "ada")
    gallery.rename("bob", "cleo")
    assert [visit.name for visit in gallery.list_visits()] == ["ada", "cleo"]


def test_delete_visits_keeps_enrolled_walks(gallery):
    visit_id = log_subject(gallery, STRANGER, 0).visit_id
    gallery.confirm_visit(visit_id, "ada")
    assert gallery.delete_visits([visit_id, visit_id + 1]) == 1
    assert (gallery.list_visits(), get_walk_counts(gallery)) == ([], {"ada": 1})
    assert query_gallery(gallery, "SELECT count(*) FROM visit_contents") == [(0,)]


def test_transfers_carry_no_visits_and_reidentify_those_of_target(gallery, tmp_path):
    log_subject(gallery, STRANGER, 0, camera="front-porch")
    assert transfer.export_walks(gallery, tmp_path / "export") == 8
    assert not any(b"front-porch" in path.read_bytes() for path in (tmp_path / "export").iterdir())
    for transfer_walks, source in ((transfer.merge, gallery), (transfer.import_walks, tmp_path / "export")):
        with Gallery.open(tmp_path / transfer_walks.__name__, create=True) as target:
            assert log_subject(target, 1, 1).reason == "nobody is enrolled"
            transfer_walks(target, source)
            assert [(visit.camera, visit.name) for visit in target.list_visits()] == [("door", "p1")]


def test_change_of_method_refreshes_retained_embeddings(gallery):
    log_subject(gallery, 1, 0)
    with Gallery.open(gallery.path, method="gei") as switched:
        switched.keep_method()
        fingerprint = switched.matcher_config.methods[0].fingerprint
        assert switched.list_visits()[0].answer in ("p1", "possibly p1")
    assert query_gallery(gallery, "SELECT fingerprint FROM visit_contents") == [(fingerprint,)]


@pytest.mark.slow
def test_pfm_gallery_scores_signatures_instead_of_fisher_vectors(tmp_path):
    with Gallery.open(tmp_path / "site.gait", create=True, method="pfm") as gallery:
        gallery.enroll("p0", helpers.make_walk(0))
        gallery.enroll("p1", helpers.make_walk(1))
        log_subject(gallery, 1, 0)
        transfer.add_cohort_clips(gallery, [helpers.make_walk(1, 1), helpers.make_walk(2)], pytest.fail)
        track_path = tmp_path / "track.walk"
        track_path.write_bytes(dump_walks([helpers.make_walk(0, take_index) for take_index in (1, 2)]))
        first, second = gallery.identify(track_path)
        assert (first.candidates[0].name, second.pooled) == ("p0", 2)
        for table in ("cohort_walks", "visit_contents"):
            query_gallery(gallery, f"UPDATE {table} SET fingerprint = 'old'")
        assert gallery.forget("p1") == 1
        assert helpers.make_walk(1, 1).digest not in gallery.cohort_store.list_digests()
