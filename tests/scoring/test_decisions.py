"""Error rate estimates, multi-sample fusion, closed-set search and calibration, through `Gallery` and the CLI."""

import shutil
from dataclasses import replace
from itertools import combinations

import helpers
import numpy as np
import pytest

from gaitprint import Gallery, evaluate, load_method, verify
from gaitprint.media.walk_file import dump_walks
from gaitprint.methods import CLASSICAL_METHODS
from gaitprint.scoring.search_index import verify_embeddings


@pytest.mark.slow
@pytest.mark.parametrize("method", ["stridenet", *(name for name in CLASSICAL_METHODS if "pfm" not in name)])
def test_identify_fpir_is_consistent_with_threshold(gallery, method):
    with Gallery.open(gallery.path, method=method) as reopened:
        mated, non_mated = reopened.identify([helpers.make_walk(1, 2), helpers.make_walk(9)])
    assert 0 <= mated.chance < non_mated.chance <= 1
    assert all((match.chance <= 0.01) == (match.likeness >= match.threshold) for match in (mated, non_mated))


def test_verify_estimates_fmr():
    mated = verify(helpers.make_walk(0), helpers.make_walk(0, 1))
    non_mated = verify(helpers.make_walk(0), helpers.make_walk(1))
    assert mated.chance < 0.01 < non_mated.chance


@pytest.mark.slow
def test_verify_bounds_fmr_of_subjects_in_one_outfit():
    method = load_method()
    embeddings = method.encode([helpers.make_walk(subject) for subject in range(24)])[:, None]
    assert np.mean([verify_embeddings(method, *pair, 0.01).same for pair in combinations(embeddings, 2)]) <= 0.02


def test_check_reports_low_error_rate_for_duplicate_subject(gallery):
    gallery.enroll("duplicate", helpers.make_walk(0, 4), insist=True)
    assert gallery.check().look_alikes[0].chance < 0.01


def test_match_reports_near_match_as_possibly(gallery):
    (match,) = gallery.identify(helpers.make_walk(9))
    assert (match.name, match.answer) == (None, "unknown")
    assert replace(match, chance=0.05).answer == f"possibly {match.candidates[0].name}"


def test_identify_recommends_enrolling_missing_direction(gallery):
    mirrored_masks = helpers.make_masks(9)[:, :, ::-1]
    assert "enroll a walk going right" in gallery.identify(mirrored_masks)[0].advice


def test_closed_set_identify_returns_top_candidate(gallery, run_cli, tmp_path):
    probe = helpers.write_pickle(tmp_path / "a.pkl", 9)
    (record,) = run_cli("identify", gallery.path, probe, "--closed", "--json").records
    assert (record["name"], record["reason"]) == (record["candidates"][0]["name"], None)
    assert record["chance"] > 0.01


def test_identify_one_person_reports_fused_result_for_every_clip(gallery, run_cli, tmp_path):
    clips = [helpers.write_pickle(tmp_path / f"{take}.pkl", 3, take) for take in (2, 3, 4)]
    records = run_cli("identify", gallery.path, *clips, clips[0], "--one-person", "--json").records
    results = {(record["name"], record["chance"], record["pooled"]) for record in records}
    assert results == {("p3", records[0]["chance"], 3)}
    assert len(records) == 4


def test_identify_fuses_walks_of_track_until_identity_switch(gallery, tmp_path):
    samples = [(1, 2, 1), (1, 3, 1), (1, 4, 2), (6, 0, 2)]
    walks = [replace(helpers.make_walk(subject, take), track=track) for subject, take, track in samples]
    (tmp_path / "a.walk").write_bytes(dump_walks(walks))
    results = [(match.name, match.pooled) for match in gallery.identify(tmp_path / "a.walk")]
    assert results == [("p1", 1), ("p1", 2), ("p1", 1), (None, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["stridenet", "geni"])
def test_calibrate_stores_statistics_without_subject_ids(run_cli, dataset_directory, tmp_path, method):
    gallery_path = tmp_path / "lab.gait"
    probe = helpers.write_pickle(tmp_path / "probe.pkl", 9)
    run_cli("enroll", gallery_path, "ada", helpers.write_pickle(tmp_path / "ada.pkl", 7), "--method", method)
    cohort_directory = shutil.copytree(dataset_directory, tmp_path / "cohort")
    (cohort_directory / "p0").rename(cohort_directory / "Secret")
    calibrate_arguments = ("calibrate", gallery_path, "--from", cohort_directory, "--workers", 1)

    (before,) = run_cli("identify", gallery_path, probe, "--json").records
    assert run_cli(*calibrate_arguments, "--json").records == [{"people": 5, "walks": 20}]
    (after,) = run_cli("identify", gallery_path, probe, "--json").records
    assert after["score"] == before["score"]
    assert after["threshold"] != before["threshold"]
    assert b"Secret" not in gallery_path.read_bytes()

    shutil.rmtree(cohort_directory / "Secret")
    result = run_cli(*calibrate_arguments, exit_code=1)
    assert "expected 5 or more" in result.stderr


@pytest.mark.slow
def test_evaluate_open_set_rates_match_gallery_decisions(dataset_directory, tmp_path):
    (row,) = evaluate(dataset_directory, enrolled=5, far=0.001).rows()
    with Gallery.open(tmp_path / "lab.gait", create=True) as gallery:
        for subject in range(5):
            gallery.enroll(f"p{subject}", [helpers.make_walk(subject, take) for take in (0, 1)])
        identified_count = sum(
            gallery.identify(helpers.make_walk(subject, take), far=0.001)[0].name == f"p{subject}"
            for subject in range(5)
            for take in (2, 3)
        )
    assert (row["named"], row["misnamed"], row["strangers_named"]) == (10 * identified_count, 0, None)
    (row,) = evaluate(dataset_directory, enrolled=2, far=0.5).rows()
    assert row["strangers_named"] > 10


def test_identify_does_not_fuse_walk_that_ranks_another_subject_first(gallery, tmp_path, monkeypatch):
    monkeypatch.setattr("gaitprint.scoring.track_fusion._MAX_SAME_TRACK_FMR", 1)  # the switch goes unnoticed
    walks = [helpers.make_walk(subject, take) for subject, take in [(1, 2), (1, 3), (3, 2)]]
    (tmp_path / "a.walk").write_bytes(dump_walks(walks))
    results = [(match.name, match.pooled) for match in gallery.identify(tmp_path / "a.walk")]
    assert results == [("p1", 1), ("p1", 2), ("p3", 1)]
