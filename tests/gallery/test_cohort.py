"""`calibrate CLIP...`: storage, caching and erasure of a gallery's unlabeled walks."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import helpers
import numpy as np
import pytest

from gaitprint import Gallery, evaluate
from gaitprint.media.walk_file import dump_walks, parse_walks
from gaitprint.transfer import add_cohort_clips, export_walks

NON_ENROLLED_SUBJECTS = range(10, 22)


def query_file(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


def add_walks(gallery, walks):
    return add_cohort_clips(gallery, walks, pytest.fail)


def get_threshold(gallery):
    return gallery.identify(helpers.make_walk(1, 2))[0].threshold


@pytest.fixture
def calibrated_gallery(gallery):
    """Return the gallery with a cohort of a walk of each non-enrolled subject and two more walks of p1."""
    walks = [helpers.make_walk(subject) for subject in NON_ENROLLED_SUBJECTS]
    add_walks(gallery, [*walks, helpers.make_walk(1, 3), helpers.make_walk(1, 4)])
    return gallery


def test_calibrate_stores_each_walk_once_without_provenance(gallery, run_cli, tmp_path):
    walk = helpers.make_walk(10)
    clip = tmp_path / "secret-door.walk"
    clip.write_bytes(dump_walks([replace(walk, times_s=walk.times_s + 1234, track=7), helpers.make_walk(0)]))
    result = run_cli("calibrate", gallery.path, clip, "--workers", 1)
    assert "1 walk(s) added" in result.stdout
    assert "no name, source or time" in result.stdout
    (record,) = run_cli("calibrate", gallery.path, clip, "--workers", 1, "--json").records
    assert (record["walks"], record["stored"]) == (0, 1)

    ((content,),) = query_file(gallery.path, "SELECT saved FROM cohort_walks")
    (stored,), _ = parse_walks(content, "")
    assert (stored.digest, stored.start_s, stored.track) == (walk.digest, 0, 1)
    assert b"secret-door" not in gallery.path.read_bytes()


def test_calibrate_continues_after_unreadable_clip(gallery, run_cli, tmp_path):
    (tmp_path / "bad.walk").write_bytes(b"not a walk")
    clips = tmp_path / "bad.walk", helpers.write_pickle(tmp_path / "good.pkl", 10)
    result = run_cli("calibrate", gallery.path, *clips, "--workers", 1, "--json", exit_code=1)
    assert result.records[0]["stored"] == 1
    assert "bad.walk" in result.stderr


def test_calibrate_requires_an_input(gallery, run_cli):
    assert "requires clips, --from or --reset" in run_cli("calibrate", gallery.path, exit_code=2).stderr


@pytest.mark.slow
def test_reset_restores_uncalibrated_results_and_erases_cache(calibrated_gallery, run_cli):
    calibrated_threshold = get_threshold(calibrated_gallery)
    cache_query = "SELECT count(*) FROM cache WHERE key LIKE 'cohort/%'"
    assert query_file(calibrated_gallery.path, cache_query) == [(1,)]
    (record,) = run_cli("calibrate", calibrated_gallery.path, "--reset", "--json").records
    assert record["erased"] == len(NON_ENROLLED_SUBJECTS) + 2
    assert query_file(calibrated_gallery.path, cache_query) == [(0,)]
    assert get_threshold(calibrated_gallery) != calibrated_threshold


@pytest.mark.slow
def test_identify_with_cohort_accepts_enrolled_and_rejects_others(calibrated_gallery):
    probes = [helpers.make_walk(1, 2), helpers.make_walk(3, 2), helpers.make_walk(9), helpers.make_walk(10, 1)]
    matches = calibrated_gallery.identify(probes)
    assert [match.name for match in matches] == ["p1", "p3", None, None]
    assert all((match.chance <= 0.01) == (match.likeness >= match.threshold) for match in matches)


@pytest.mark.slow
def test_forget_erases_matching_cohort_walks(calibrated_gallery):
    own_digests = {helpers.make_walk(1, take).digest for take in (3, 4)}
    calibrated_gallery.forget("p1")
    remaining = set(calibrated_gallery.cohort_store.list_digests())
    assert not remaining & own_digests
    assert len(remaining) >= len(NON_ENROLLED_SUBJECTS) - 2
    assert not any(digest.encode() in calibrated_gallery.path.read_bytes() for digest in own_digests)


@pytest.mark.slow
def test_enrollment_moves_walk_out_of_cohort(calibrated_gallery):
    walk = helpers.make_walk(1, 3)
    calibrated_gallery.enroll("p1", walk)
    assert walk.digest not in calibrated_gallery.cohort_store.list_digests()


@pytest.mark.slow
def test_cohort_survives_change_of_method(calibrated_gallery, run_cli):
    run_cli("use", calibrated_gallery.path, "--method", "gei")
    assert calibrated_gallery.identify(helpers.make_walk(1, 2))[0].candidates[0].name == "p1"
    fingerprints = query_file(calibrated_gallery.path, "SELECT DISTINCT fingerprint FROM cohort_walks")
    assert fingerprints == [(calibrated_gallery.matcher_config.methods[0].fingerprint,)]


@pytest.mark.slow
def test_export_omits_cohort(calibrated_gallery, tmp_path):
    assert export_walks(calibrated_gallery, tmp_path / "export") == 12
    assert len(list((tmp_path / "export").glob("*.walk"))) == 12


def test_cohort_calibrates_custom_method_and_is_erased_if_method_is_unavailable(run_cli, tmp_path):
    def compute_mean_silhouette(walk):
        return walk.silhouettes.mean(axis=0)

    path = tmp_path / "custom.gait"
    with Gallery.open(path, create=True, method=compute_mean_silhouette) as gallery:
        gallery.enroll("p1", helpers.make_walk(1))
        assert gallery.identify(helpers.make_walk(1, 2))[0].chance is None
        add_walks(gallery, [helpers.make_walk(subject) for subject in range(10, 30)])
        mated, non_mated = gallery.identify([helpers.make_walk(1, 2), helpers.make_walk(9)])
        assert (mated.name, non_mated.name) == ("p1", None)
    run_cli("forget", path, "p1")
    assert query_file(path, "SELECT count(*) FROM cohort_walks") == [(0,)]


@pytest.mark.slow
def test_evaluate_with_cohort_separates_first_time_impostors_from_regulars(dataset_directory):
    (row,) = evaluate(dataset_directory, methods="gei", enrolled=2, cohort=4).rows()
    # Each trial has two enrolled subjects, one tested regular and one first-time impostor.
    assert row["enrolled_trials"] == 2 * row["regular_trials"] == 2 * row["stranger_trials"] > 0
    assert row["cohort"] == 4
    assert 0 < row["cllr"] < 1
    assert np.isfinite(row["regulars_named"])


@pytest.mark.parametrize(
    "arguments", [("--cohort", 3), ("--cohort", 2, "--enrolled", 3), ("--cohort", 6, "--enrolled", 3)]
)
def test_evaluate_rejects_invalid_cohort_size(dataset_directory, run_cli, arguments):
    result = run_cli("evaluate", dataset_directory, "--method", "gei", "--workers", 1, *arguments, exit_code=2)
    assert "--cohort" in result.stderr
