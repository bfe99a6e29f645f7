"""Pyramidal Fisher Motion (Castro, Marín-Jiménez and Medina-Carnicer 2014), implemented from secondary sources.

`pfm` computes one Fisher vector per walk at full resolution; `pfm-cuboid` computes one per cuboid at 80x60, and votes.
A trajectory descriptor holds its start frame, a flag for the lower half of the body, and then its features.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.features.dense_trajectories import TRAJECTORY_FRAMES, extract_trajectory_descriptors
from gaitprint.features.flow import (
    CUBOID_FRAMES,
    CUBOID_STRIDE,
    PAPER_FLOW_SIZE,
    compute_silhouette_flow,
    get_video_flow,
)
from gaitprint.methods.base import Method
from gaitprint.methods.classifiers import (
    Descriptors,
    GalleryFeatures,
    average_descriptors,
    make_classifiers,
    wrap_with_encoder,
)
from gaitprint.utils.linalg import compute_principal_axes

_FULL_FLOW_SIZE = 120
_TRAJECTORY_PCA_AXES = 64
_MAX_MIXTURE_COMPONENTS = 64
_MIN_TRAJECTORIES_PER_COMPONENT = 50
_MIXTURE_ITERATIONS = 20
_COVARIANCE_REGULARIZATION = 1e-4
_MAX_FISHER_PCA_AXES = 256
_MIN_FISHER_PCA_AXES = 32
"""With fewer axes PCA is skipped, because it would discard the directions that separate impostors from the gallery."""
_MAX_TRAINING_TRAJECTORIES = 40_000
_MAX_TRAINING_VECTORS = 2_000
_ASSUMED_CUBOIDS_PER_WALK = 8

# Gallery files store fitted arrays by position under these keys, so neither the keys nor the array order may change.
_MIXTURE_CACHE_KEY = "mixture"
_PCA_CACHE_KEY = "basis"


def _extract_descriptors(walk: Walk, flow_size: int) -> Descriptors:
    flow = get_video_flow(walk, flow_size) if walk.from_video else compute_silhouette_flow(walk, flow_size)
    return extract_trajectory_descriptors(flow)


def _average_trajectories(descriptors: Descriptors) -> np.ndarray:
    """Return the mean trajectory features of the upper and the lower body in `descriptors`, concatenated.

    Decisions use this embedding because Fisher vectors depend on the gallery, so no fixed impostor prior fits them.
    """
    half_masks = np.stack([descriptors[:, 1] == 0, descriptors[:, 1] > 0]).astype(np.float32)
    trajectory_counts = np.maximum(half_masks.sum(axis=1, keepdims=True), 1)
    return (half_masks @ descriptors[:, 2:] / trajectory_counts).ravel()


def compute_fisher_vector(
    points: np.ndarray, weights: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Return the power- and L2-normalized Fisher vector of `points` (Perronnin 2010).

    It holds the gradients with respect to the means and standard deviations of the diagonal Gaussian mixture that
    `weights`, `means` and `variances` define.
    """
    distances = points**2 @ (1 / variances).T - 2 * points @ (means / variances).T + (means**2 / variances).sum(axis=1)
    log_densities = np.log(weights) - 0.5 * (distances + np.log(variances).sum(axis=1))
    posteriors = np.exp(log_densities - log_densities.max(axis=1, keepdims=True))
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    counts = posteriors.sum(axis=0)[:, None]
    first_moments = posteriors.T @ points
    second_moments = posteriors.T @ points**2
    priors: np.ndarray = weights[:, None]
    mean_gradients = (first_moments - counts * means) / np.sqrt(variances * priors)
    squared_deviations: np.ndarray = second_moments - 2 * means * first_moments + counts * means**2
    std_gradients = (squared_deviations / variances - counts) / np.sqrt(2 * priors)
    vector = np.concatenate([mean_gradients.ravel(), std_gradients.ravel()])
    vector = np.sign(vector) * np.sqrt(np.abs(vector))
    return (vector / max(float(np.linalg.norm(vector)), 1e-9)).astype(np.float32)


def _fit_mixture(walk_descriptors: Sequence[Descriptors]) -> list[np.ndarray]:
    """Fit PCA and a Gaussian mixture to the trajectories in `walk_descriptors`.

    Returns:
        The PCA mean and axes, then the mixture's weights, means and variances.
    """
    from sklearn.mixture import GaussianMixture

    stride = max(1, sum(map(len, walk_descriptors)) // _MAX_TRAINING_TRAJECTORIES)
    samples = np.vstack([descriptors[::stride, 2:] for descriptors in walk_descriptors]).astype(np.float32)
    if len(samples) < 2:  # GaussianMixture requires at least two samples
        samples = np.vstack([samples, samples])
    mean, axes = compute_principal_axes(samples, _TRAJECTORY_PCA_AXES)
    component_count = int(np.clip(len(samples) // _MIN_TRAJECTORIES_PER_COMPONENT, 1, _MAX_MIXTURE_COMPONENTS))
    mixture = GaussianMixture(
        component_count,
        covariance_type="diag",
        reg_covar=_COVARIANCE_REGULARIZATION,
        max_iter=_MIXTURE_ITERATIONS,
        init_params="k-means++",
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore"):  # _MIXTURE_ITERATIONS suffice even without convergence
        mixture.fit((samples - mean) @ axes)
    parameters = mixture.weights_, mixture.means_, mixture.covariances_
    return [mean, axes, *(array.astype(np.float32) for array in parameters)]


def _fit_encoder(gallery: GalleryFeatures, per_cuboid: bool) -> Callable[[Descriptors], Descriptors]:
    """Fit on `gallery` an encoder from trajectories to Fisher vectors: one per cuboid if `per_cuboid`, else one."""
    walk_descriptors = gallery.descriptors
    mean, axes, *mixture = gallery.get_or_compute(_MIXTURE_CACHE_KEY, lambda: _fit_mixture(walk_descriptors))

    def encode_pyramid(descriptors: Descriptors) -> np.ndarray:
        start_frames, is_lower_body = descriptors[:, 0], descriptors[:, 1] > 0
        points = (descriptors[:, 2:] - mean) @ axes
        max_offset = CUBOID_FRAMES - TRAJECTORY_FRAMES
        cuboid_starts = range(0, max(int(start_frames.max()) - max_offset, 0) + 1, CUBOID_STRIDE)
        if per_cuboid:
            time_masks = [(start_frames >= start) & (start_frames <= start + max_offset) for start in cuboid_starts]
        else:
            time_masks = [start_frames >= 0]
        half_masks = ~is_lower_body, is_lower_body
        return np.array(
            [
                np.hstack([compute_fisher_vector(points[time_mask & half_mask], *mixture) for half_mask in half_masks])
                for time_mask in time_masks
            ]
        )

    def fit_fisher_pca() -> tuple[np.ndarray, np.ndarray]:
        vectors_per_walk = _ASSUMED_CUBOIDS_PER_WALK if per_cuboid else 1
        stride = max(1, len(walk_descriptors) * vectors_per_walk // _MAX_TRAINING_VECTORS)
        fisher_vectors = np.vstack(list(map(encode_pyramid, walk_descriptors[::stride])))
        return compute_principal_axes(fisher_vectors, _MAX_FISHER_PCA_AXES)

    fisher_mean, fisher_axes = gallery.get_or_compute(_PCA_CACHE_KEY, fit_fisher_pca)
    if fisher_axes.shape[1] < _MIN_FISHER_PCA_AXES:
        return encode_pyramid
    return lambda descriptors: (encode_pyramid(descriptors) - fisher_mean) @ fisher_axes


class _FisherMethod(Method):
    encodes_signatures = False

    def compute_embeddings(self, walk_descriptors: Sequence[Descriptors]) -> np.ndarray:
        """Return one Fisher vector per walk, under a mixture fitted on `walk_descriptors` itself."""
        if not walk_descriptors:
            return super().compute_embeddings(walk_descriptors)
        gallery = GalleryFeatures(walk_descriptors, np.arange(len(walk_descriptors)))
        encode = _fit_encoder(gallery, per_cuboid=self.flow_size == PAPER_FLOW_SIZE)
        return np.array([average_descriptors(encode(descriptors)) for descriptors in walk_descriptors], np.float32)


def _make_method(name: str, flow_size: int, per_cuboid: bool) -> Method:
    fit_encoder = partial(_fit_encoder, per_cuboid=per_cuboid)
    classifiers = wrap_with_encoder(make_classifiers("svm", vote=per_cuboid), fit_encoder)
    extractor = partial(_extract_descriptors, flow_size=flow_size)
    return _FisherMethod(name, extractor, classifiers, flow_size=flow_size, signature=_average_trajectories)


METHOD = _make_method("pfm", _FULL_FLOW_SIZE, per_cuboid=False)
CUBOID_METHOD = _make_method("pfm-cuboid", PAPER_FLOW_SIZE, per_cuboid=True)
