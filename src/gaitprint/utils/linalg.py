"""Linear subspaces: principal, discriminant and within-class axes."""

from collections.abc import Sequence

import numpy as np

_SCATTER_SHRINKAGE = 0.1
"""Weight of the spherical term that keeps the within-class scatter invertible with one walk per subject."""
_DAMPING_RATIO = 0.5
"""Fraction of the median Fisher ratio at which a discriminant axis is scaled by 1 / sqrt(2)."""
_MIN_VARIANCE_RATIO = 1e-6
"""Principal axes with less than this fraction of the largest variance are dropped."""


def compute_principal_axes(features: np.ndarray, max_axes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of `features` and up to `max_axes` principal axes, as columns (Bashir 2009, eq. 3-4).

    Args:
        features: shape (sample_count, feature_count).
    """
    mean = features.mean(axis=0)
    centered = features - mean
    use_gram_matrix = len(features) < features.shape[1]
    scatter = centered @ centered.T if use_gram_matrix else centered.T @ centered
    variances, eigenvectors = np.linalg.eigh(scatter.astype(np.float64))
    min_variance = _MIN_VARIANCE_RATIO * variances[-1].clip(min=1e-12)
    selected = np.flatnonzero(variances > min_variance)[::-1][:max_axes]
    if not len(selected):
        return mean, np.eye(features.shape[1], 1, dtype=np.float32)
    axes = eigenvectors[:, selected]
    if use_gram_matrix:
        axes = centered.T @ (axes / np.sqrt(variances[selected])).astype(np.float32)
    return mean, axes.astype(np.float32)


def compute_discriminant_axes(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the c - 1 axes that best separate the c classes in `labels`, as columns (Bashir 2009, eq. 5).

    The within-class scatter is shrunk toward a multiple of the identity, more strongly the fewer samples `features`
    has, so that it stays invertible with one walk per subject.
    """
    residuals, class_offsets = _compute_scatter_factors(features, labels)
    class_count, feature_count = class_offsets.shape
    within_scatter = residuals.T @ residuals
    mean_variance = (np.trace(within_scatter) + 1e-6 * np.square(features).sum() + 1e-9) / feature_count
    degrees_of_freedom = max(len(features) - class_count, 1)
    shrinkage = _SCATTER_SHRINKAGE * (feature_count / degrees_of_freedom) ** 2
    within_scatter += shrinkage * mean_variance * np.eye(feature_count)
    whitening = np.linalg.inv(np.linalg.cholesky(within_scatter / np.trace(within_scatter) * feature_count)).T
    fisher_ratios, eigenvectors = np.linalg.eigh(whitening.T @ class_offsets.T @ class_offsets @ whitening)
    selected = np.argsort(-fisher_ratios)[: class_count - 1]
    ratios = fisher_ratios[selected]
    damping = (1 + ratios.clip(min=0) / (_DAMPING_RATIO * np.median(ratios) + 1e-12)) ** -0.5
    return (whitening @ eigenvectors[:, selected] * damping).astype(np.float32)


def compute_unregularized_discriminant_axes(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the c - 1 leading unit eigenvectors of pinv(S_W) S_B for the c classes in `labels`, as columns.

    This is equation 5 of Bashir 2009 as published, without shrinkage or damping.
    """
    residuals, class_offsets = _compute_scatter_factors(features, labels)
    inverse_scatter = np.linalg.pinv(residuals.T @ residuals, hermitian=True)
    fisher_ratios, eigenvectors = np.linalg.eig(inverse_scatter @ class_offsets.T @ class_offsets)
    selected = np.argsort(-fisher_ratios.real)[: len(class_offsets) - 1]
    return eigenvectors.real[:, selected].astype(np.float32)


def _compute_scatter_factors(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrices A and B for which the within-class scatter is A.T @ A and the between-class one B.T @ B."""
    class_sizes = np.bincount(labels)
    class_means = compute_class_means(features, labels)
    residuals = features - class_means[labels]
    class_offsets = (class_means - features.mean(axis=0)) * np.sqrt(class_sizes)[:, None]
    return residuals, class_offsets


def compute_within_class_axes(
    features: np.ndarray, labels: np.ndarray, max_axes: int, regularization: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `max_axes` axes of greatest within-class variance, and the fraction of each that whitening removes.

    Args:
        regularization: fraction of the total within-class variance. An axis with much less variance is not shrunk.

    Returns:
        The axes, shape (feature_count, axis_count), and their shrinkage, shape (axis_count,).
    """
    residuals = features - compute_class_means(features, labels)[labels].astype(np.float32)
    _, axes = compute_principal_axes(residuals, max_axes)
    variances = np.square(residuals @ axes).sum(axis=0)
    reference_variance = np.square(residuals).sum() * regularization + 1e-12
    return axes, 1 - 1 / np.sqrt(1 + variances / reference_variance)


def compute_class_means(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean of `features` for each class in `labels`, float64, shape (class_count, feature_count)."""
    class_sizes = np.bincount(labels)
    means = np.zeros((len(class_sizes), features.shape[1]))
    np.add.at(means, labels, features / class_sizes[labels, None])
    return means


def l2_normalize(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors`, shape (vector_count, feature_count), scaled to unit length in float32."""
    vectors = np.asarray(vectors, np.float32)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-9))


def compute_intra_similarities(means: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the mean pairwise dot product within groups of `counts` unit vectors, given their `means`; 0 for one."""
    return (counts * np.vecdot(means, means) - 1) / np.maximum(counts - 1, 1)


def average_unit_vectors(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Return the unit-length mean direction of each of `groups`, arrays of shape (vector_count, feature_count)."""
    offsets = np.cumsum([0, *map(len, groups)])[:-1]
    return l2_normalize(np.add.reduceat(l2_normalize(np.vstack(groups)), offsets))
