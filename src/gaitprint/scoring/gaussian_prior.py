"""A prior from cosine similarity alone, for methods and models without an `ImpostorScoreModel`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from gaitprint.scoring.prior import PriorScores
from gaitprint.utils.linalg import average_unit_vectors, l2_normalize

_CAMERA_LOCATION_STD = 0.7
"""The standard deviation of a new camera's impostor location around the prior's, as a multiple of the prior's scale."""
_MAX_COHORT_WEIGHT = 0.85
"""Caps a downward update: a gallery recorded at several sites has lower impostor scores than any single site."""
_SUMMARY_QUANTILES = (0.16, 0.5, 0.84)  # the median, and one standard deviation on each side
_TAIL_QUANTILES = (0.99, 0.997)
_MIN_SCALE = 0.02
_SMALL_SAMPLE_INFLATION = 1.0
"""A scale estimated from n subjects is multiplied by 1 + this / sqrt(n), to cover its sampling error."""

# The keys in priors.json, in model metadata and in a gallery's stored calibration. Existing files depend on them, so
# they must not change.
_PRIOR_FIELD_BY_STORAGE_KEY = {"middle": "location", "spread": "scale"}
_QUANTILES_KEY = "quantiles"
_SUBJECT_COUNT_KEY = "people"


def compute_negative_log_distance(similarity: np.ndarray | float) -> np.ndarray:
    """Return the negative log of the Euclidean distance between unit vectors with the given cosine `similarity`.

    A camera that raises all similarities scales all distances by about one factor, which on this scale is a shift.
    """
    return -0.5 * np.log(np.maximum(2 - 2 * np.asarray(similarity, np.float64), 1e-7))


def invert_negative_log_distance(score: float) -> float:
    """Return the cosine similarity whose negative log distance is `score`."""
    return float(1 - np.exp(-2 * score) / 2)


@dataclass(frozen=True)
class ImpostorPrior:
    """The `location` and `scale` of the impostor negative log distance, on the camera with the highest scores."""

    location: float
    scale: float

    @classmethod
    def fit(cls, camera_embeddings: Iterable[np.ndarray]) -> ImpostorPrior:
        """Fit a prior to `camera_embeddings`, which holds one array (subject_count, feature_count) per camera."""
        locations, scales = [], []
        for embeddings in camera_embeddings:
            similarities = l2_normalize(embeddings) @ l2_normalize(embeddings).T
            scores = compute_negative_log_distance(similarities[np.triu_indices(len(embeddings), 1)])
            if len(scores):
                median = np.median(scores)
                locations.append(median)
                # Only the upper tail causes false matches, and similar subjects can make it heavier than a Gaussian's.
                scales += [
                    (np.quantile(scores, quantile) - median) / NormalDist().inv_cdf(quantile)
                    for quantile in _TAIL_QUANTILES
                ]
        return cls(round(float(max(locations)), 3), round(float(max(scales)), 3))

    @classmethod
    def from_summaries(cls, summaries: Sequence[dict[str, np.ndarray]]) -> ImpostorPrior:
        """Estimate a prior from cohort `summaries`, for a method without one. Fewer subjects give a larger scale."""
        _, median, upper = np.max([summary[_QUANTILES_KEY] for summary in summaries], axis=0)
        subject_count = sum(int(summary[_SUBJECT_COUNT_KEY]) for summary in summaries)
        scale = max(float(np.ptp(summary[_QUANTILES_KEY])) / 2 for summary in summaries)
        scale = max(scale, float(upper - median), _MIN_SCALE)
        return cls(float(median), scale * (1 + _SMALL_SAMPLE_INFLATION / subject_count**0.5))

    @classmethod
    def from_dict(cls, stored: Mapping[str, float]) -> ImpostorPrior:
        """Build a prior from `stored`, in the format of `to_dict`."""
        return cls(**{_PRIOR_FIELD_BY_STORAGE_KEY[key]: value for key, value in stored.items()})

    def to_dict(self) -> dict[str, float]:
        """Return the fields under the keys that priors.json and model metadata use."""
        return {key: getattr(self, name) for key, name in _PRIOR_FIELD_BY_STORAGE_KEY.items()}


@dataclass(frozen=True)
class _Samples:
    """The unit-length `embeddings` of consecutive samples, which start at the indices `offsets`."""

    embeddings: np.ndarray
    offsets: np.ndarray

    def __getitem__(self, indices: np.ndarray) -> _Samples:
        counts = np.diff(self.offsets, append=len(self.embeddings))[indices]
        offsets = np.cumsum(counts) - counts
        rows = np.repeat(self.offsets[indices] - offsets, counts) + np.arange(counts.sum())
        return _Samples(self.embeddings[rows], offsets)


class GaussianPrior:
    """A `Prior` with a Gaussian negative log distance: the conservative `prior`, updated by known subjects.

    Args:
        enrolled: the embeddings of a sample of enrolled subjects, one array per subject.
        calibration: the result of `summarize_subjects` for non-enrolled subjects.
    """

    is_conservative = True
    max_impostor_z_score = 2.5  # low, because this prior overestimates impostor scores

    def __init__(
        self,
        prior: ImpostorPrior,
        enrolled: Sequence[np.ndarray] = (),
        calibration: dict[str, np.ndarray] | None = None,
    ) -> None:
        location, scale = prior.location, prior.scale
        location_variance = (_CAMERA_LOCATION_STD * prior.scale) ** 2
        summaries = [self.summarize_subjects(enrolled)] if len(enrolled) > 1 else []
        if calibration:
            summaries.append(calibration)
        if summaries:
            degrees_of_freedom = [int(summary[_SUBJECT_COUNT_KEY]) - 1 for summary in summaries]
            quantiles = [summary[_QUANTILES_KEY] for summary in summaries]
            lower, median, upper = np.average(quantiles, axis=0, weights=degrees_of_freedom)
            scale = max(prior.scale, float(upper - lower) / 2)
            cohort_weight = location_variance / (location_variance + scale**2 / sum(degrees_of_freedom))
            # Impostor scores above the prior's location replace it in full, which is the conservative direction.
            gain = 1.0 if median > location else min(cohort_weight, _MAX_COHORT_WEIGHT)
            location += float(median - location) * gain
            location_variance *= 1 - cohort_weight
        self._location = location
        self._scale = float(np.sqrt(scale**2 + location_variance))

    def pool_samples(self, samples: Sequence[np.ndarray]) -> tuple[_Samples, np.ndarray]:
        offsets = np.cumsum([0, *map(len, samples)])[:-1]
        return _Samples(l2_normalize(np.vstack(samples)), offsets), average_unit_vectors(samples)

    def score_pairs(self, probes: _Samples, references: _Samples) -> np.ndarray:
        """Score the mean similarity of a probe's walks to the nearest walk of a reference."""
        walk_counts = np.diff(probes.offsets, append=len(probes.embeddings))
        sums = np.add.reduceat(probes.embeddings @ references.embeddings.T, probes.offsets)
        similarities = np.maximum.reduceat(sums / walk_counts[:, None], references.offsets, axis=1)
        return (compute_negative_log_distance(similarities) - self._location) / self._scale

    def calibrate_pairs(
        self, probes: _Samples, references: _Samples, is_impostor: np.ndarray, has_camera_margin: bool
    ) -> PriorScores:
        """The location is an upper bound over cameras, so it always includes a margin."""

        def compute_threshold(index: int, z_score: float, similarity: float) -> float:
            return invert_negative_log_distance(self._location + z_score * self._scale)

        return PriorScores(self.score_pairs(probes, references), compute_threshold)

    def compute_neighbor_margins(self, references: _Samples, members: _Samples, scores: np.ndarray) -> np.ndarray:
        return np.zeros_like(scores)

    def estimate_mismatches(self, references: _Samples, members: _Samples) -> np.ndarray:
        return np.zeros((len(references.offsets), len(members.offsets)))

    @staticmethod
    def summarize_subjects(subject_embeddings: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Return the impostor score quantiles and the subject count of `subject_embeddings`, by storage key."""
        scores = compute_negative_log_distance(compute_impostor_similarities(subject_embeddings))
        return {
            _QUANTILES_KEY: np.quantile(scores, _SUMMARY_QUANTILES),
            _SUBJECT_COUNT_KEY: np.array(len(subject_embeddings)),
        }


def compute_impostor_similarities(subject_embeddings: Sequence[np.ndarray]) -> np.ndarray:
    """Return the cosine similarity of each walk to the nearest walk of each other subject, as a flat array.

    Args:
        subject_embeddings: one array of shape (walk_count, feature_count) per subject.
    """
    embeddings = l2_normalize(np.vstack(subject_embeddings))
    walk_counts = np.array([len(walks) for walks in subject_embeddings])
    subject_offsets = np.cumsum(walk_counts) - walk_counts
    max_similarities = np.maximum.reduceat(embeddings @ embeddings.T, subject_offsets, axis=1)
    subject_indices = np.arange(len(walk_counts))
    is_non_mated = np.repeat(subject_indices, walk_counts)[:, None] != subject_indices
    return max_similarities[is_non_mated]
