"""Numerical routines of the methods, compared with scikit-learn, brute force and closed-form values."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from gaitprint.features.skeletons import compute_skeletons
from gaitprint.methods.classifiers import GalleryFeatures, make_classifiers
from gaitprint.methods.published.hmm import run_viterbi
from gaitprint.methods.published.msct_sst import compute_templates
from gaitprint.methods.published.msi import compute_motion_silhouette_image
from gaitprint.methods.published.pfm import compute_fisher_vector
from gaitprint.utils.linalg import (
    compute_discriminant_axes,
    compute_principal_axes,
    compute_unregularized_discriminant_axes,
)


def make_moving_bar():
    """Return two frames of a vertical bar, at columns 5-15 and then 8-18."""
    frames = np.zeros((2, 40, 21), np.float32)
    frames[0, :, 5:16] = frames[1, :, 8:19] = 1
    return frames


@given(st.integers(0, 99), st.sampled_from([(40, 6), (6, 40)]))
def test_principal_axes_match_scikit_learn(seed, shape):
    features = (np.random.default_rng(seed).normal(size=shape) * np.geomspace(1, 30, shape[1])).astype("f4")
    _, axes = compute_principal_axes(features, 2)
    assert np.abs(PCA(2).fit(features).components_ @ axes) == pytest.approx(np.eye(2), abs=1e-2)


@pytest.mark.parametrize("compute_axes", [compute_discriminant_axes, compute_unregularized_discriminant_axes])
def test_discriminant_axis_matches_scikit_learn(compute_axes):
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    features = rng.normal(size=(400, 4)) @ rng.normal(size=(4, 4)) + labels[:, None]
    actual = compute_axes(features, labels)[:, 0]
    expected = LinearDiscriminantAnalysis().fit(features, labels).coef_[0]
    assert abs(actual @ expected) / np.linalg.norm(actual) / np.linalg.norm(expected) > 0.999


@pytest.mark.parametrize(("vote", "expected_index"), [(True, 1), (False, 0)])
def test_classifier_selects_majority_with_vote_and_best_descriptor_without(vote, expected_index):
    gallery = GalleryFeatures([np.array([[0.0]]), np.array([[10.0]])], np.arange(2))
    probe = np.array([[0.0], [7.0], [7.0]])
    scorer = make_classifiers("direct", vote)["direct"](gallery)
    assert scorer([probe]).argmax() == expected_index


def test_motion_silhouette_image_encodes_recency():
    cycle = np.array([[[1, 0, 0, 1]], [[0, 1, 0, 0]], [[0, 0, 0, 1]]], np.float32)
    assert compute_motion_silhouette_image(cycle).tolist() == [[253, 254, 0, 255]]


def test_fisher_vector_matches_closed_form():
    # For one standard Gaussian and a point at 3, the gradients are 3 and (9 - 1) / sqrt(2).
    expected = np.sqrt([3, 8 / np.sqrt(2)])
    actual = compute_fisher_vector(np.array([[3.0]]), np.ones(1), np.zeros((1, 1)), np.ones((1, 1)))
    assert actual == pytest.approx(expected / np.linalg.norm(expected))


def test_viterbi_matches_exhaustive_search():
    rng = np.random.default_rng(0)
    emissions, transitions = rng.normal(size=(5, 1, 6)), rng.uniform(0.2, 0.8, (1, 6))
    path_scores = {}
    for initial_state, advances in product(range(6), product((0, 1), repeat=4)):
        path = np.cumsum([initial_state, *advances]) % 6
        probabilities = np.where(advances, transitions[0, path[:-1]], 1 - transitions[0, path[:-1]])
        path_scores[tuple(path)] = emissions[np.arange(5), 0, path].sum() + np.log(probabilities).sum()
    (score,), path = run_viterbi(emissions, transitions)
    assert (score, path_scores[tuple(path)]) == pytest.approx([max(path_scores.values())] * 2)


def test_skeleton_of_bar_is_its_centerline():
    assert compute_skeletons(make_moving_bar())[:, 20].argmax(axis=1).tolist() == [10, 13]


def test_msct_sst_templates_encode_recent_contours_and_static_pixels():
    motion_template, static_template = compute_templates(make_moving_bar())[:, 20]
    assert np.flatnonzero(static_template).tolist() == list(range(8, 16))
    assert motion_template[18] > motion_template[5] > 0
