"""The score back end and its cohort, on synthetic embeddings with known subjects and cameras."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import InputError, load_method
from gaitprint.evaluation.metrics import compute_cllr
from gaitprint.scoring.backend import ScoreBackend
from gaitprint.scoring.cohort import Cohort
from gaitprint.scoring.error_rates import compute_z_threshold, estimate_fpir, floor_chance, narrow_tail, widen_tail
from gaitprint.scoring.part_similarity import compute_extremity_excesses
from gaitprint.scoring.pretrained import load_weights
from gaitprint.scoring.search_index import verify_embeddings

FEATURE_COUNT = 128
SUBJECT_NORM = 0.2
"""Relative to a camera's offset of 1, which gives impostor scores a little under the prior of `METHOD`."""
METHOD = load_method("msi")


def sample_vectors(rng, count):
    return rng.normal(size=(count, FEATURE_COUNT)) / FEATURE_COUNT**0.5


def sample_walks(subjects, camera, rng, noise=0.3):
    """Return one embedding per row of `subjects`. `noise` is relative to the norm of a subject."""
    return (camera + SUBJECT_NORM * (subjects + noise * sample_vectors(rng, len(subjects)))).astype(np.float32)


@pytest.fixture
def site():
    rng = np.random.default_rng(0)
    camera, other_camera = sample_vectors(rng, 2)
    return SimpleNamespace(rng=rng, camera=camera, other_camera=other_camera, subjects=sample_vectors(rng, 300))


def compute_z_scores(site, cohort_walks, noise=0.3):
    """Return the mated and the first-time impostor z-scores against subjects 0 to 9, given `cohort_walks`."""
    rng = np.random.default_rng(1)
    backend = ScoreBackend.create(METHOD, Cohort.from_embeddings(METHOD, cohort_walks))
    references = sample_walks(site.subjects[:10], site.camera, rng)[:, None]
    mated = backend.compare(sample_walks(site.subjects[:10], site.camera, rng, noise)[:, None], references)
    impostors = backend.compare(sample_walks(site.subjects[100:], site.camera, rng)[:, None], references)
    return mated.z_scores.diagonal(), impostors.z_scores.ravel()


def test_cohort_raises_mated_scores_within_target_fmr(site):
    threshold = compute_z_threshold(0.01, 1)
    baseline, _ = compute_z_scores(site, np.empty(0), noise=0.8)
    mated, impostors = compute_z_scores(site, sample_walks(site.subjects[:40], site.camera, site.rng), noise=0.8)
    assert np.mean(mated > threshold) > np.mean(baseline > threshold)
    assert np.mean(impostors > threshold) < 0.02


def test_cohort_of_another_camera_changes_nothing(site):
    foreign_walks = sample_walks(site.subjects[:40], site.other_camera, site.rng)
    for actual, expected in zip(
        compute_z_scores(site, foreign_walks), compute_z_scores(site, np.empty(0)), strict=True
    ):
        np.testing.assert_allclose(actual, expected)


def test_cohort_counts_frequent_subject_once(site):
    subjects = np.vstack([site.subjects[:20], site.subjects[[0] * 400]])
    assert len(Cohort.from_embeddings(METHOD, sample_walks(subjects, site.camera, site.rng))) == 20


def test_cohort_keeps_every_cluster_of_small_camera(site):
    busy_walks = sample_walks(sample_vectors(site.rng, 900), site.camera, site.rng)
    walks = np.vstack([busy_walks, sample_walks(site.subjects[:30], site.other_camera, site.rng)])
    cohort = Cohort.from_embeddings(METHOD, walks, ["busy"] * 900 + ["small"] * 30)
    assert len(cohort) == 250
    assert np.sum(cohort.embeddings @ site.other_camera > 0.5) == 30


def test_verification_bounds_reported_evidence(site):
    walk = sample_walks(site.subjects[:1], site.camera, site.rng)
    identical = verify_embeddings(METHOD, walk, walk, 0.01)
    assert (identical.same, identical.chance, identical.log10_lr) == (True, 0.0001, 4)
    assert load_weights(METHOD).compute_log10_lrs(np.array([-100, 100])).tolist() == [-4, 4]


@given(st.floats(-5, 30), st.sampled_from([1e-6, 1e-3, 0.01]))
def test_tail_is_invertible_and_floor_preserves_decision(z_score, target_fpir):
    widened = float(widen_tail(np.array(z_score)))
    assert widened <= z_score
    assert narrow_tail(widened) == pytest.approx(z_score, abs=1e-9)
    fpir = estimate_fpir(widened, 5)
    assert (floor_chance(fpir, target_fpir) <= target_fpir) == (fpir <= target_fpir)


def test_cllr_is_one_bit_without_evidence_and_penalizes_misleading_evidence():
    assert compute_cllr(np.zeros(3), np.zeros(5)) == pytest.approx(1)
    assert compute_cllr(np.array([1.0]), np.array([-1.0])) == pytest.approx(np.log2(1.1))
    assert compute_cllr(np.array([-1.0]), np.array([1.0])) == pytest.approx(np.log2(11))


def test_cohort_leaves_gaussian_prior_unchanged_for_one_enrolled_subject(site):
    """Nothing tests whether the cohort is from that subject's camera."""
    references, cohort_walks, probes = np.split(sample_walks(site.subjects[:60], site.camera, site.rng), [1, 41])
    expected, actual = (
        ScoreBackend.create(METHOD, cohort, {"ada": references}).compare(probes[:, None], [references], "ada").z_scores
        for cohort in (None, Cohort(cohort_walks))
    )
    np.testing.assert_array_equal(actual, expected)


def test_pooled_samples_give_same_scores_when_indexed(site):
    walks = sample_walks(site.subjects[:50], site.camera, site.rng)
    backend = ScoreBackend.create(METHOD, Cohort(walks))
    samples, indices = backend.pool_samples(walks[:, None]), np.array([7, 3, 3])
    actual = backend.compare_pooled(samples[indices], samples).z_scores
    np.testing.assert_allclose(actual, backend.compare(walks[indices, None], walks[:, None]).z_scores, atol=1e-2)


def test_calibrate_score_pools_repeated_samples_once(site, monkeypatch):
    backend = ScoreBackend.create(METHOD)
    pool_samples = Mock(wraps=backend.pool_samples)
    monkeypatch.setattr(backend, "pool_samples", pool_samples)
    probe, first, second = sample_walks(site.subjects[:3], site.camera, site.rng)[:, None]
    z_scores = [backend.calibrate_score(probe.copy(), walks, 0).z_score for walks in (first, second, first)]
    assert z_scores[0] == z_scores[2] != z_scores[1]
    assert pool_samples.call_count == 3
    backend.preload_probes([first, second])
    assert backend.calibrate_score(second, first, 0).z_score == pytest.approx(
        backend.compare([second], [first]).z_scores[0, 0], abs=1e-3
    )
    assert pool_samples.call_count == 6  # one batch, and the two sides of `compare`


@given(st.integers(0, 10**6), st.floats(0.1, 10))
def test_extremity_excess_detects_changed_trunk_at_any_scale(seed, scale):
    rng = np.random.default_rng(seed)
    embedding, other = rng.normal(size=(2, 4, 8, 48))  # branches, regions, features
    is_trunk = np.isin(range(8), [2, 3, 4])[:, None]
    probes = np.array([embedding, np.where(is_trunk, -embedding, embedding), np.where(is_trunk, embedding, other)])
    actual = compute_extremity_excesses(scale * probes.reshape(3, -1), embedding.reshape(1, -1))
    np.testing.assert_allclose(actual[:, 0], [0, 2, 0], atol=1e-5)


def test_load_weights_completes_metadata_with_default_weights():
    stored = {"location": [0, 0.3, 0], "scale": [0.1, 0, 0], "log10_lr": [-1, 0.5], "mated_z": [3, 2]}
    network = SimpleNamespace(source="model.onnx", digest="", metadata={"backend": stored})
    expected = replace(load_weights(METHOD), log10_lr=(-1, 0.5), mated_z=(3, 2))
    assert load_weights(replace(METHOD, network=network)) == expected


def test_bundled_model_has_its_own_weights():
    assert load_weights(load_method()) != load_weights(METHOD)


def test_load_weights_rejects_corrupt_metadata():
    network = SimpleNamespace(source="corrupt.onnx", digest="", metadata={"backend": {"cohort_z": [0]}})
    with pytest.raises(InputError, match="corrupt weights"):
        load_weights(replace(METHOD, network=network))
