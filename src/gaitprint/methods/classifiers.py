"""Classifiers that score probes against a gallery, for the descriptors of any method."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from gaitprint.methods.cosine import CosineScorer
from gaitprint.utils.linalg import (
    compute_discriminant_axes,
    compute_principal_axes,
    compute_unregularized_discriminant_axes,
    compute_within_class_axes,
    l2_normalize,
)

Descriptors = np.ndarray
"""The features of one walk, one per cycle, cuboid, frame or trajectory: shape (descriptor_count, feature_count)."""
Scorer = Callable[[Sequence[Descriptors]], np.ndarray]
"""Maps probes to similarity scores against each gallery walk, shape (probe_count, walk_count)."""
_DescriptorScorer = Callable[[np.ndarray], np.ndarray]
"""Maps descriptors to similarity scores against each gallery walk, shape (descriptor_count, walk_count)."""

ArrayCache = Callable[[str, Callable[[], Sequence[np.ndarray]]], Sequence[np.ndarray]]
"""Takes (key, compute) and returns the arrays cached under `key`, calling `compute` only if the gallery has changed."""

LINEAR_CLASSIFIERS = ("svm", "softmax", "svm-paper", "softmax-paper")
_MAX_BATCH_SCORES = 1 << 24
"""Bounds the memory of one batch's descriptor-by-descriptor score matrix."""
_MAX_WHITENING_AXES = 512
_WHITENING_REGULARIZATION = 0.3
"""Within-class variance is left unwhitened up to this fraction of its mean over all directions."""
_DEFAULT_PCA_AXES = 128
_SVM_C = 1.0
_SVM_TOLERANCE = 1e-2
_SOFTMAX_C = 100.0

# Gallery files store fitted arrays by position under these keys, so neither the keys nor the array order may change.
_ENCODED_CACHE_KEY = "recoded"
_CDA_CACHE_KEY = "cda"
_PCA_CACHE_KEY = "pca"
_LINEAR_CACHE_KEY = "linear"


def compute_uncached(key: str, compute: Callable[[], Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
    """Implement `ArrayCache` without storage: ignore `key` and call `compute`."""
    return compute()


@dataclass(frozen=True, eq=False)
class GalleryFeatures:
    """The training data of a classifier.

    Attributes:
        descriptors: the descriptors of each gallery walk.
        labels: the zero-based subject index of each gallery walk.
        is_fused: whether the scores will be fused with those of another method.
        get_or_compute: the cache for fitted parameters.
    """

    descriptors: Sequence[Descriptors]
    labels: np.ndarray
    is_fused: bool = False
    get_or_compute: ArrayCache = compute_uncached

    @cached_property
    def stacked_descriptors(self) -> np.ndarray:
        return np.vstack(self.descriptors, dtype=np.float32)

    @cached_property
    def descriptor_counts(self) -> np.ndarray:
        return np.array([len(descriptors) for descriptors in self.descriptors])

    @property
    def descriptor_labels(self) -> np.ndarray:
        return np.repeat(self.labels, self.descriptor_counts)

    @property
    def subject_count(self) -> int:
        return int(self.labels.max()) + 1

    def group_by_subject(self) -> list[list[Descriptors]]:
        """Return the items of `descriptors` grouped by subject, in label order."""
        groups: list[list[Descriptors]] = [[] for _ in range(self.subject_count)]
        for label, descriptors in zip(self.labels.tolist(), self.descriptors, strict=True):
            groups[label].append(descriptors)
        return groups


Classifier = Callable[[GalleryFeatures], Scorer]


def average_descriptors(descriptors: Descriptors) -> np.ndarray:
    """Return the float32 mean of `descriptors`. A single descriptor is returned in its own dtype."""
    return descriptors[0] if len(descriptors) == 1 else descriptors.mean(axis=0, dtype=np.float32)


def make_classifiers(default: str, vote: bool = False, **overrides: Classifier) -> dict[str, Classifier]:
    """Return the generic classifiers updated with `overrides`, by name, with `default` first.

    Args:
        vote: whether a probe's descriptors are combined by majority vote instead of by their maximum score.
    """
    classifiers = {name: partial(_fit_walk_scorer, fit, vote) for name, fit in _DESCRIPTOR_CLASSIFIERS.items()}
    combined = classifiers | overrides
    return {default: combined[default]} | combined


def wrap_with_encoder(
    classifiers: Mapping[str, Classifier],
    fit_encoder: Callable[[GalleryFeatures], Callable[[Descriptors], Descriptors]],
) -> dict[str, Classifier]:
    """Wrap `classifiers` so that all descriptors first pass through the encoder `fit_encoder` fits on the gallery."""

    def fit_classifier(classifier: Classifier, gallery: GalleryFeatures) -> Scorer:
        encode = fit_encoder(gallery)
        encoded = gallery.get_or_compute(_ENCODED_CACHE_KEY, lambda: list(map(encode, gallery.descriptors)))
        scorer = classifier(replace(gallery, descriptors=encoded))
        return lambda probes: scorer(list(map(encode, probes)))

    return {name: partial(fit_classifier, classifier) for name, classifier in classifiers.items()}


def fit_cosine_scorer(gallery: GalleryFeatures) -> Scorer:
    """Return a scorer that compares the mean descriptors of probe and `gallery` walks by cosine similarity."""
    return CosineScorer(gallery.descriptors, average_descriptors)


def make_subject_scorer(gallery: GalleryFeatures, score_subjects: Callable[[Descriptors], np.ndarray]) -> Scorer:
    """Adapt `score_subjects`, which returns one score per subject, to return one score per walk of `gallery`."""

    def score_probes(probes: Sequence[Descriptors]) -> np.ndarray:
        subject_scores = np.array(list(map(score_subjects, probes)), np.float32)
        return subject_scores[:, gallery.labels]

    return score_probes


def fit_nearest_neighbor(
    gallery: GalleryFeatures, project: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> _DescriptorScorer:
    """Return a scorer of the negative Euclidean distance, after `project`, to each walk's nearest descriptor."""
    references = project(gallery.stacked_descriptors)
    # Without centering, the squares of large values would cancel small distances in float32.
    mean = references.mean(axis=0)
    references = references - mean
    squared_norms = np.square(references).sum(axis=1)
    walk_offsets = np.cumsum(gallery.descriptor_counts) - gallery.descriptor_counts

    def score_descriptors(descriptors: np.ndarray) -> np.ndarray:
        queries = project(descriptors) - mean
        partial_distances = np.minimum.reduceat(squared_norms - 2 * queries @ references.T, walk_offsets, axis=1)
        squared_distances = partial_distances + np.square(queries).sum(axis=1)[:, None]
        return -np.sqrt(squared_distances.clip(min=0))

    return score_descriptors


def compute_vote_fractions(descriptor_scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return, for each item of `labels`, the fraction of descriptors that vote for that subject.

    The mean score, compressed to less than one vote, breaks ties.

    Args:
        descriptor_scores: shape (descriptor_count, len(labels)).
    """
    winners = labels[descriptor_scores.argmax(axis=1)]
    vote_counts = np.bincount(winners, minlength=labels.max() + 1)[labels]
    tie_breakers = np.arctan(descriptor_scores.mean(axis=0)) / np.pi
    return (vote_counts + tie_breakers + 0.5) / (len(descriptor_scores) + 1)


def _fit_walk_scorer(
    fit_descriptor_scorer: Callable[[GalleryFeatures], _DescriptorScorer], vote: bool, gallery: GalleryFeatures
) -> Scorer:
    """Fit a descriptor-level classifier on `gallery`, and return a scorer that aggregates its scores per probe."""
    # A discriminative classifier needs at least two classes.
    score_descriptors = fit_descriptor_scorer(gallery) if gallery.subject_count > 1 else fit_nearest_neighbor(gallery)
    labels, is_fused = gallery.labels, gallery.is_fused
    reference_count = len(gallery.stacked_descriptors)

    def aggregate_scores(descriptor_scores: np.ndarray) -> np.ndarray:
        if not vote:
            return descriptor_scores.max(axis=0)
        if is_fused:  # vote fractions would dominate the other method's scores
            return descriptor_scores.mean(axis=0)
        return compute_vote_fractions(descriptor_scores, labels)

    def score_probes(probes: Sequence[Descriptors]) -> np.ndarray:
        scores: list[np.ndarray] = []
        batch_size = max(1, _MAX_BATCH_SCORES // (reference_count * max(map(len, probes))))
        for start in range(0, len(probes), batch_size):
            batch = probes[start : start + batch_size]
            end_offsets = np.cumsum([len(descriptors) for descriptors in batch])
            batch_scores = score_descriptors(np.vstack(batch, dtype=np.float32))
            scores += map(aggregate_scores, np.split(batch_scores, end_offsets[:-1]))
        return np.array(scores, np.float32)

    return score_probes


def _fit_cda(
    compute_discriminant: Callable[[np.ndarray, np.ndarray], np.ndarray], gallery: GalleryFeatures
) -> _DescriptorScorer:
    """Fit component and discriminant analysis: for c subjects, PCA to 2c axes, then MDA to c - 1 (Bashir 2009)."""

    def fit_projection() -> tuple[np.ndarray, np.ndarray]:
        mean, axes = compute_principal_axes(gallery.stacked_descriptors, 2 * gallery.subject_count)
        components = (gallery.stacked_descriptors - mean) @ axes
        return mean, axes @ compute_discriminant(components, gallery.descriptor_labels)

    mean, axes = gallery.get_or_compute(_CDA_CACHE_KEY, fit_projection)
    return fit_nearest_neighbor(gallery, lambda descriptors: (descriptors - mean) @ axes)


def _fit_pca_nearest_neighbor(axis_count: int, gallery: GalleryFeatures) -> _DescriptorScorer:
    """Fit a nearest-neighbor scorer on `axis_count` principal components of the L2-normalized descriptors."""
    mean, axes = gallery.get_or_compute(
        _PCA_CACHE_KEY, lambda: compute_principal_axes(l2_normalize(gallery.stacked_descriptors), axis_count)
    )
    return fit_nearest_neighbor(gallery, lambda descriptors: (l2_normalize(descriptors) - mean) @ axes)


def _fit_linear_scorer(model_type: str, whiten: bool, gallery: GalleryFeatures) -> _DescriptorScorer:
    """Fit one-vs-rest linear SVMs (`model_type` 'svm') or a softmax ('softmax') on L2-normalized descriptors."""
    weights, biases = gallery.get_or_compute(_LINEAR_CACHE_KEY, partial(_fit_linear, model_type, whiten, gallery))
    labels = gallery.labels

    def score_descriptors(descriptors: np.ndarray) -> np.ndarray:
        margins = l2_normalize(descriptors) @ weights + biases
        if model_type == "svm":
            return margins[:, labels]
        exponentials = np.exp(margins - margins.max(axis=1, keepdims=True))
        return (exponentials / exponentials.sum(axis=1, keepdims=True))[:, labels]

    return score_descriptors


def _fit_linear(model_type: str, whiten: bool, gallery: GalleryFeatures) -> tuple[np.ndarray, np.ndarray]:
    """Return the float32 weights, shape (feature_count, subject_count), and biases of a linear classifier.

    Args:
        whiten: whether to shrink the directions of within-subject variation, such as gait phase.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import LinearSVC

    features, labels = l2_normalize(gallery.stacked_descriptors), gallery.descriptor_labels
    if whiten:
        mean = features.mean(axis=0)
        regularization = _WHITENING_REGULARIZATION / min(features.shape)
        axes, shrinkage = compute_within_class_axes(features, labels, _MAX_WHITENING_AXES, regularization)
    else:
        feature_count = features.shape[1]
        mean, axes, shrinkage = np.zeros(feature_count), np.zeros((feature_count, 0)), np.zeros(0)

    def apply_whitening(vectors: np.ndarray) -> np.ndarray:
        return vectors - (vectors @ axes * shrinkage) @ axes.T

    features = apply_whitening(features - mean)
    # At unit RMS norm, one regularization strength suits every method.
    scale = np.sqrt(np.square(features).sum(axis=1).mean()) + 1e-9
    if model_type == "svm":
        model = LinearSVC(C=_SVM_C, dual=True, tol=_SVM_TOLERANCE, random_state=0)
    else:
        model = LogisticRegression(C=_SOFTMAX_C)
    with warnings.catch_warnings(action="ignore"):  # warnings on convergence, and on few samples per class
        model.fit(features / scale, labels)
    weights = (apply_whitening(model.coef_) / scale).T  # the whitening is symmetric, so it folds into the weights
    biases = model.intercept_ - mean @ weights
    if gallery.subject_count == 2:  # for a binary problem, scikit-learn returns only the margin of the second class
        class_factors = np.array([-1, 1]) * (1 if model_type == "svm" else 0.5)
        weights, biases = weights * class_factors, biases * class_factors
    return weights.astype(np.float32), biases.astype(np.float32)


_DESCRIPTOR_CLASSIFIERS: dict[str, Callable[[GalleryFeatures], _DescriptorScorer]] = {
    "direct": fit_nearest_neighbor,
    "cda": partial(_fit_cda, compute_discriminant_axes),
    "cda-paper": partial(_fit_cda, compute_unregularized_discriminant_axes),
    "nn": partial(_fit_pca_nearest_neighbor, _DEFAULT_PCA_AXES),
    **{f"nn{axis_count}": partial(_fit_pca_nearest_neighbor, axis_count) for axis_count in (64, 128, 256)},
    **{model_type: partial(_fit_linear_scorer, model_type, True) for model_type in ("svm", "softmax")},
    **{f"{model_type}-paper": partial(_fit_linear_scorer, model_type, False) for model_type in ("svm", "softmax")},
}
DEFAULT_CLASSIFIERS = make_classifiers("direct", direct=fit_cosine_scorer)
