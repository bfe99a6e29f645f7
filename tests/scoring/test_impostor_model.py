"""The impostor score model and its backend, on synthetic embeddings with known ground truth."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import load_method
from gaitprint.scoring.backend import ScoreBackend
from gaitprint.scoring.error_rates import compute_z_threshold
from gaitprint.scoring.impostor_model import ImpostorScoreModel
from gaitprint.scoring.model_prior import ModelPrior
from gaitprint.scoring.pretrained import load_weights
from gaitprint.training.calibration.backend_fitting import fit_backend_weights
from gaitprint.training.calibration.fitting import SimulatedEmbeddings, fit_impostor_model

FEATURE_COUNT = 256
NUISANCE_AXIS_COUNT = 40
NUISANCE_AXES = np.linalg.qr(np.random.default_rng(0).normal(size=(FEATURE_COUNT, NUISANCE_AXIS_COUNT)))[0].T
"""Simulated cameras shift embeddings mostly, but not only, along these axes."""


def sample_vectors(rng, *batch_shape):
    """Return isotropic Gaussian vectors of about unit length, shape (*batch_shape, FEATURE_COUNT)."""
    return rng.normal(size=(*batch_shape, FEATURE_COUNT)) / FEATURE_COUNT**0.5


def sample_camera_offset(rng):
    magnitude = rng.uniform(0, 1.5)
    nuisance_offset = rng.normal(size=NUISANCE_AXIS_COUNT) @ NUISANCE_AXES / NUISANCE_AXIS_COUNT**0.5
    return magnitude * (nuisance_offset + 0.45 * sample_vectors(rng))


def sample_embeddings(subject, camera_offset, walk_count, rng):
    """Return `walk_count` noisy embeddings of the vector `subject`, shifted by `camera_offset`."""
    return (subject + camera_offset + 0.6 * sample_vectors(rng, walk_count)).astype(np.float32)


def stack_samples(samples):
    """Convert `samples`, tuples of (embedding, subject index, site, session), to `SimulatedEmbeddings`."""
    return SimulatedEmbeddings(*map(np.array, zip(*samples, strict=True)))


@pytest.fixture(scope="module")
def impostor_model():
    rng = np.random.default_rng(1)
    subjects = sample_vectors(rng, 300)
    random_camera_samples = [
        (sample_embeddings(subjects[index], sample_camera_offset(rng), 1, rng)[0], index, 0, 0)
        for index in rng.integers(100, size=1500)
    ]
    site_samples = []
    for site in range(120):
        camera, changed_camera = sample_camera_offset(rng), sample_camera_offset(rng)
        for index in rng.permutation(300)[:8]:
            for session, offset in ((0, camera), (1, camera), (3, changed_camera)):
                embeddings = sample_embeddings(subjects[index], offset, 2, rng)
                site_samples += [(embedding, index, site, session) for embedding in embeddings]
    fitted_model = fit_impostor_model(stack_samples(random_camera_samples), stack_samples(site_samples), 64)
    return ImpostorScoreModel.from_base64(fitted_model.to_base64())


def make_backend(impostor_model, gallery):
    """Return a back end without unlabeled walks. The ID of each subject in `gallery` is its index."""
    weights = load_weights(load_method("geni"))
    return ScoreBackend(ModelPrior(impostor_model, gallery), weights, dict(enumerate(gallery)), np.empty((0, 0)))


def simulate_searches(impostor_model, subject_count, probe_walk_count=1, mixed_cameras=False):
    """Return the estimated FPIRs of non-mated and of mated probes, over 150 unseen cameras.

    With `mixed_cameras`, only subject 0 is enrolled with the probes' camera.
    """
    rng = np.random.default_rng(subject_count)
    non_mated_fpirs, mated_fpirs = [], []
    for _ in range(150):
        camera, other_camera = sample_camera_offset(rng), sample_camera_offset(rng)
        subjects = sample_vectors(rng, subject_count)
        gallery = [
            sample_embeddings(subject, other_camera if mixed_cameras and index else camera, 2, rng)
            for index, subject in enumerate(subjects)
        ]
        backend = make_backend(impostor_model, gallery)
        for impostor in sample_vectors(rng, 8):
            probes = sample_embeddings(impostor, camera, probe_walk_count, rng)
            scores = [backend.calibrate_score(probes, walks, 0, index) for index, walks in enumerate(gallery)]
            non_mated_fpirs.append(min(score.estimate_fpir(subject_count) for score in scores))
        probes = sample_embeddings(subjects[0], camera, probe_walk_count, rng)
        mated_fpirs.append(backend.calibrate_score(probes, gallery[0], 0, 0).estimate_fpir(subject_count))
    return np.array(non_mated_fpirs), np.array(mated_fpirs)


@pytest.mark.slow
@pytest.mark.parametrize(("subject_count", "probe_walk_count"), [(1, 1), (1, 4), (4, 1)])
def test_backend_observed_fpir_matches_target(impostor_model, subject_count, probe_walk_count):
    non_mated_fpirs, mated_fpirs = simulate_searches(impostor_model, subject_count, probe_walk_count)
    for target_fpir in (0.01, 0.05, 0.2):
        tolerance = 2.5 * (target_fpir / len(non_mated_fpirs)) ** 0.5
        assert target_fpir / 3 - tolerance < np.mean(non_mated_fpirs <= target_fpir) < 1.15 * target_fpir + tolerance
    assert np.mean(mated_fpirs <= 0.01) > 0.9


@pytest.mark.slow
def test_backend_bounds_fpir_when_one_subject_shares_probe_camera(impostor_model):
    non_mated_fpirs, _ = simulate_searches(impostor_model, 4, mixed_cameras=True)
    assert np.mean(non_mated_fpirs <= 0.01) < 0.02


@pytest.mark.slow
def test_backend_lowers_mated_fpir_with_more_probe_walks(impostor_model):
    _, multi_walk_fpirs = simulate_searches(impostor_model, 1, probe_walk_count=4)
    _, single_walk_fpirs = simulate_searches(impostor_model, 1)
    assert np.median(multi_walk_fpirs) < np.median(single_walk_fpirs)


def test_threshold_is_similarity_at_target_fpir(impostor_model):
    @given(st.integers(0, 10**6), st.floats(0, 1), st.sampled_from([0.001, 0.01, 0.2]), st.integers(1, 5))
    def check_threshold(seed, mated_fraction, target_fpir, walk_count):
        rng = np.random.default_rng(seed)
        camera, subject = sample_camera_offset(rng), sample_vectors(rng)
        references = sample_embeddings(subject, camera, walk_count, rng)
        probe_subject = mated_fraction * subject + (1 - mated_fraction) * sample_vectors(rng)
        probes = sample_embeddings(probe_subject, camera, 1, rng)
        backend = make_backend(impostor_model, [references])
        score = backend.calibrate_score(probes, references, 0.5, 0)
        assert (score.estimate_fpir(3) <= target_fpir) == (score.compute_threshold(target_fpir, 3) <= 0.5)
        assert score.z_score_to_similarity(score.z_score) == pytest.approx(0.5, abs=1e-3)

    check_threshold()


def test_z_threshold_increases_with_subject_count():
    assert compute_z_threshold(0.01, 1) == pytest.approx(2.326, abs=1e-3)
    assert compute_z_threshold(0.01, 10) == pytest.approx(3.089, abs=1e-3)


def test_score_pairs_predicts_lower_location_across_cameras(impostor_model):
    rng = np.random.default_rng(2)
    camera, other_camera = NUISANCE_AXES[:20].sum(axis=0) / 4, NUISANCE_AXES[20:].sum(axis=0) / 4
    enrolled, matched_probes, mismatched_probes = (
        impostor_model.whitening.whiten_embeddings(sample_embeddings(sample_vectors(rng, 20), offset, 20, rng))
        for offset in (camera, camera, other_camera)
    )
    matched_location = impostor_model.score_pairs(matched_probes, enrolled).locations.mean()
    mismatched_location = impostor_model.score_pairs(mismatched_probes, enrolled).locations.mean()
    assert mismatched_location < matched_location - 0.02


def test_cohort_corrects_offset_outside_training_distribution(impostor_model):
    rng = np.random.default_rng(3)
    unseen_offset = 0.45 * sample_vectors(rng)
    subjects, impostors = (
        impostor_model.whitening.whiten_embeddings(sample_embeddings(sample_vectors(rng, 12), unseen_offset, 12, rng))
        for _ in range(2)
    )
    uncorrected = impostor_model.score_pairs(impostors, subjects)
    corrected = impostor_model.score_pairs_with_cohort(impostors, subjects, subjects, ~np.eye(12, dtype=bool))
    assert abs(corrected.normalized_scores.mean()) < uncorrected.normalized_scores.mean() / 3


def test_backend_bounds_fmr_with_many_enrolled_walks(impostor_model):
    rng = np.random.default_rng(4)
    estimated_fmrs = []
    for _ in range(150):
        camera = sample_camera_offset(rng)
        references = sample_embeddings(sample_vectors(rng), camera, 40, rng)
        backend = make_backend(impostor_model, [references])
        for impostor in sample_vectors(rng, 4):
            probes = sample_embeddings(impostor, camera, 1, rng)
            nearest_first = references[np.argsort(-references @ probes[0])]
            estimated_fmrs.append(backend.calibrate_score(probes, nearest_first, 0, 0).estimate_fpir(1))
    assert np.mean(np.array(estimated_fmrs) <= 0.2) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("distortion_norm", "member_count", "enrolled_count", "expected_increase"),
    [(0, 50, 0, 2), (1, 50, 0, 0), (0.7, 50, 1, 0), (0, 21, 0, 1)],
)
def test_cohort_raises_scores_only_if_large_and_matched(
    impostor_model, distortion_norm, member_count, enrolled_count, expected_increase
):
    """The references and the impostors share a distortion of `distortion_norm`, which the cohort lacks."""
    rng = np.random.default_rng(2)
    camera, distortion = rng.normal(size=(2, NUISANCE_AXIS_COUNT)) @ NUISANCE_AXES / NUISANCE_AXIS_COUNT**0.5
    cohort = sample_embeddings(sample_vectors(rng, 50), camera, 50, rng)
    offset = camera + distortion_norm * distortion
    references = [sample_embeddings(subject, offset, 2, rng) for subject in sample_vectors(rng, 10)]
    impostors = sample_embeddings(sample_vectors(rng, 300), offset, 300, rng)[:, None]
    weights = replace(load_weights(load_method()), cohort_z=(100, 0, 0, 0, 0))  # always the largest increase
    enrolled = dict(enumerate(references[:enrolled_count]))
    baseline, actual = (
        ScoreBackend(ModelPrior(impostor_model), weights, enrolled, cohort[:count])
        .compare(impostors, references)
        .z_scores
        for count in (0, member_count)
    )
    assert np.median(actual - baseline) == pytest.approx(expected_increase, abs=1e-3)


@pytest.mark.slow
def test_fit_backend_weights_bounds_fmr_at_unseen_site(impostor_model):
    rng = np.random.default_rng(5)
    network = SimpleNamespace(digest="", metadata={"rule": impostor_model.to_base64()})
    method = replace(load_method("geni"), network=network)
    site_samples = [
        (sample_embeddings(subject, camera, 1, rng)[0], str(subject_index), site, session)
        for site, camera in enumerate(sample_camera_offset(rng) for _ in range(4))
        for subject_index, subject in enumerate(sample_vectors(rng, 60))
        for session in range(2)
    ]
    weights = fit_backend_weights(method, stack_samples(site_samples))
    assert weights.cohort_z != load_weights(method).cohort_z
    assert weights.log10_lr[0] < 0 < weights.log10_lr[1]

    camera, subjects = sample_camera_offset(rng), sample_vectors(rng, 100)
    references, probes = (sample_embeddings(subjects, camera, 100, rng)[:, None] for _ in range(2))
    cohort = sample_embeddings(sample_vectors(rng, 40), camera, 40, rng)
    z_scores = ScoreBackend(ModelPrior(impostor_model), weights, {}, cohort).compare(probes, references).z_scores
    is_accepted, is_mated = z_scores > compute_z_threshold(0.01, 1), np.eye(100, dtype=bool)
    assert is_accepted[is_mated].mean() > 0.95
    assert is_accepted[~is_mated].mean() < 0.01
