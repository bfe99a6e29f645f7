"""Silhouette dynamics by deterministic learning (Zeng, Wang and Yang 2014), implemented from secondary sources."""

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.features.contour_patches import find_body_edges
from gaitprint.features.resampling import FRAME_HEIGHT, resample_walk
from gaitprint.methods.base import Method
from gaitprint.methods.classifiers import Descriptors, GalleryFeatures, Scorer, make_subject_scorer

_BAND_COUNT = 16
_PREDICTION_HORIZON_FRAMES = 2
_RBF_WIDTH = 0.25
"""Width of the radial basis functions, in standard deviations of each feature."""
_MAX_RBF_CENTERS = 400
_MIN_STD_PX = 0.05


def compute_shape_features(frames: np.ndarray) -> np.ndarray:
    """Return, for each of `frames` and in pixels: maximum width, width per band, mean row area and centroid row."""
    left, right = find_body_edges(frames)
    widths = right - left
    row_areas = frames.sum(axis=2)
    band_widths = widths.reshape(len(frames), _BAND_COUNT, -1).mean(axis=2)
    centroid_y = row_areas @ np.arange(FRAME_HEIGHT) / np.maximum(row_areas.sum(axis=1), 1)
    return np.column_stack([widths.max(axis=1), band_widths, row_areas.mean(axis=1), centroid_y]).astype(np.float32)


def _extract_descriptors(walk: Walk) -> Descriptors:
    """Return one descriptor per frame of `walk`: its shape features, then those `_PREDICTION_HORIZON_FRAMES` later."""
    states = compute_shape_features(resample_walk(walk))
    if len(states) <= _PREDICTION_HORIZON_FRAMES:
        return np.hstack([states, states])
    return np.hstack([states[:-_PREDICTION_HORIZON_FRAMES], states[_PREDICTION_HORIZON_FRAMES:]])


def _fit_scorer(gallery: GalleryFeatures) -> Scorer:
    """Fit a normalized RBF network per subject of `gallery`, and return a scorer of the negative prediction error.

    The centers of each network are the subject's observed states.
    """
    mean = gallery.stacked_descriptors.mean(axis=0)
    std = gallery.stacked_descriptors.std(axis=0) + _MIN_STD_PX
    subject_samples = [(np.vstack(walks) - mean) / std for walks in gallery.group_by_subject()]
    models = [np.hsplit(samples[:: 1 + len(samples) // _MAX_RBF_CENTERS], 2) for samples in subject_samples]

    def score_subjects(descriptors: Descriptors) -> np.ndarray:
        states, next_states = np.hsplit((descriptors - mean) / std, 2)
        return -np.array([np.abs(_predict_next_states(states, *model) - next_states).mean() for model in models])

    return make_subject_scorer(gallery, score_subjects)


def _predict_next_states(states: np.ndarray, centers: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return, for each of `states`, the mean of `targets` weighted by Gaussian kernels at `centers`."""
    logits = (states @ centers.T - np.vecdot(centers, centers) / 2) / (_RBF_WIDTH**2 * states.shape[1])
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights @ targets / weights.sum(axis=1, keepdims=True)


METHOD = Method("sdl", _extract_descriptors, {"direct": _fit_scorer})
