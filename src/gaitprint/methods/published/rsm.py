"""The random subspace method on Gabor-filtered energy images (Guan and Li 2013), implemented from secondary sources."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from gaitprint.features.resampling import FRAME_HEIGHT, FRAME_WIDTH
from gaitprint.features.templates import compute_energy_image
from gaitprint.methods.base import Method, make_cycle_extractor
from gaitprint.methods.classifiers import Descriptors, GalleryFeatures, Scorer, compute_vote_fractions
from gaitprint.utils.linalg import compute_class_means, compute_discriminant_axes

_SCALE_COUNT = 5
_ORIENTATION_COUNT = 8
_DOWNSCALE_FACTOR = 4
GABOR_IMAGE_SHAPE = (
    _SCALE_COUNT * FRAME_HEIGHT // _DOWNSCALE_FACTOR,
    _ORIENTATION_COUNT * FRAME_WIDTH // _DOWNSCALE_FACTOR,
)
_SUBSPACE_COUNT = 100
_AXES_PER_SUBSPACE = 2


@cache
def _compute_gabor_spectra() -> np.ndarray:
    """Return the frequency responses of the Gabor filter bank, shape (scale_count, orientation_count, height, width).

    Wave numbers decrease from pi / 2 by factors of sqrt(2), and each envelope is one wavelength wide.
    """
    wave_numbers = np.pi / 2 / np.sqrt(2) ** np.arange(_SCALE_COUNT)[:, None]
    directions = np.exp(1j * np.pi * np.arange(_ORIENTATION_COUNT) / _ORIENTATION_COUNT)
    wave_vectors = (wave_numbers * directions)[..., None, None]
    frequencies = 2 * np.pi * (np.fft.fftfreq(FRAME_WIDTH) + 1j * np.fft.fftfreq(FRAME_HEIGHT)[:, None])
    return np.exp(-2 * np.pi**2 * np.abs(frequencies / wave_vectors - 1) ** 2).astype(np.float32)


def compute_gabor_image(cycle: np.ndarray) -> np.ndarray:
    """Return the 40 Gabor magnitudes of the energy image of `cycle`, downscaled and tiled by scale and orientation."""
    spectrum = np.fft.fft2(compute_energy_image(cycle).astype(np.float32))
    magnitudes = np.abs(np.fft.ifft2(spectrum * _compute_gabor_spectra()))
    blocks = magnitudes.reshape(
        _SCALE_COUNT, _ORIENTATION_COUNT, FRAME_HEIGHT // _DOWNSCALE_FACTOR, _DOWNSCALE_FACTOR, -1, _DOWNSCALE_FACTOR
    )
    return blocks.mean(axis=(3, 5)).swapaxes(1, 2).reshape(GABOR_IMAGE_SHAPE)


def _fit_scorer(gallery: GalleryFeatures) -> Scorer:
    """Fit nearest-centroid classifiers on random 2D-PCA subspaces of `gallery`, and return a scorer of their votes."""
    images = gallery.stacked_descriptors.reshape(-1, *GABOR_IMAGE_SHAPE)
    labels = gallery.descriptor_labels
    image_width = GABOR_IMAGE_SHAPE[1]
    mean = images.mean(axis=0)
    image_rows = (images - mean).reshape(-1, image_width)
    axes = np.linalg.eigh(image_rows.T @ image_rows).eigenvectors
    projected = (images - mean) @ axes
    rng = np.random.default_rng(0)
    subspaces = []
    for _ in range(_SUBSPACE_COUNT):
        axis_indices = rng.choice(image_width, _AXES_PER_SUBSPACE, replace=False)
        features = projected[..., axis_indices].reshape(len(images), -1)
        if gallery.subject_count > 1:
            discriminant = compute_discriminant_axes(features, labels)
        else:
            discriminant = np.eye(features.shape[1])
        subspaces.append((axis_indices, discriminant, compute_class_means(features @ discriminant, labels)))

    def score_probes(probes: Sequence[Descriptors]) -> np.ndarray:
        probe_images = np.array([descriptors.mean(axis=0) for descriptors in probes]).reshape(-1, *GABOR_IMAGE_SHAPE)
        projected_probes = (probe_images - mean) @ axes
        distances = np.empty((len(probes), _SUBSPACE_COUNT, gallery.subject_count), np.float32)
        for subspace_index, (axis_indices, discriminant, centroids) in enumerate(subspaces):
            points = projected_probes[..., axis_indices].reshape(len(probes), -1) @ discriminant
            distances[:, subspace_index] = (
                np.vecdot(points, points)[:, None] - 2 * points @ centroids.T + np.vecdot(centroids, centroids)
            )
        subject_indices = np.arange(gallery.subject_count)
        votes = [compute_vote_fractions(-probe_distances, subject_indices) for probe_distances in distances]
        return np.array([fractions[gallery.labels] for fractions in votes], np.float32)

    return score_probes


METHOD = Method("rsm", make_cycle_extractor(compute_gabor_image), {"direct": _fit_scorer})
