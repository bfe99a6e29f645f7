"""A model of the impostor score distribution, conditioned on capture conditions and adapted to a cohort."""

import base64
import io
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from gaitprint.scoring.whitening import WhitenedEmbeddings, Whitening

TAIL_RATES = (0.5, 0.2, 0.05, 0.01, 0.002)
"""The FMRs at which the impostor tail is measured. It is extrapolated beyond the last."""
_TAIL_Z_SCORES = np.array([-NormalDist().inv_cdf(rate) for rate in TAIL_RATES])
_PRIOR_SUBJECT_COUNT = 2.0
"""This many cohort subjects with matching capture conditions have the same weight as the simulated cameras."""
_MAX_COSINE = 0.995
_BIAS_KERNEL_HALF_WIDTH = 0.15
"""The difference in camera bias at which a cohort subject's weight is halved."""
_MISMATCH_DISTANCE_RANGE = (2.0, 10.0)
"""Mean squared distance on the mismatch axes: typical of matched conditions, and that of a complete mismatch."""
_NUISANCE_PRODUCT_OFFSET = 0.25
"""An undistorted camera gives nuisance coordinates near 0. This offset makes such subjects count as matched."""
_NUISANCE_RATIO_RANGE = (0.5, 0.8)
"""Nuisance product relative to its expected value for one camera: mismatched below the range, and matched above it."""
_PRIOR_PAIR_COUNT = 15.0
"""This many cohort pairs have the same weight in the scale factor as the simulated cameras."""
_SCALE_FACTOR_RANGE = (1.0, 2.0)
_MAX_COHORT_NORMALIZED_SCORE = 2.5
"""Caps cohort scores, so that a subject who is enrolled under two IDs does not inflate the impostor statistics."""

# The array names in a model's metadata, in file order. Existing files depend on them, so they must not change.
_MODEL_FIELD_BY_STORAGE_KEY = {
    "change_axes": "mismatch_axes",
    "middle_weights": "location_weights",
    "spread_weights": "scale_weights",
    "least_spread": "min_scale",
    "cohort_weights": "residual_weights",
    "usual_squares": "expected_mean_square",
    "tails": "tail_quantiles",
}
_LOCATION_MARGIN_KEY = "location_margin"
"""Stored only if it is not 0."""
_WHITENING_FIELD_BY_STORAGE_KEY = {"mean": "mean", "axes": "axes", "cuts": "shrinkage", "bias_weights": "bias_weights"}


@dataclass(frozen=True)
class ScoreStatistics:
    """Comparison `scores` with their predicted impostor `locations` and `scales`.

    All three are on the Fisher z scale and have shape (probe_count, subject_count).

    Attributes:
        cohort_weight: in [0, 1]; the weight of the cohort in the prediction, relative to the simulated cameras.
    """

    scores: np.ndarray
    locations: np.ndarray
    scales: np.ndarray
    cohort_weight: np.ndarray

    @property
    def normalized_scores(self) -> np.ndarray:
        """The distance of each score above the impostor location, in units of the impostor scale."""
        return (self.scores - self.locations) / self.scales


@dataclass(frozen=True)
class ImpostorScoreModel:
    """Predicts the impostor score distribution of a comparison. `training.calibration` fits it on simulated cameras.

    Attributes:
        mismatch_axes: combinations of the leading nuisance axes, as columns, along which cameras and clothing vary most
            and subjects least. Under matched conditions, subjects have a standard deviation of about 1 on each.
        location_weights: regression weights from the covariate features to the median impostor score.
        scale_weights: regression weights from the covariate features to the scale of the impostor scores.
        min_scale: lower bound of the predicted scale, for conditions outside the simulated range.
        residual_weights: the weights of the probe's and the subject's cohort residuals in the location.
        expected_mean_square: the mean square of the normalized impostor scores within a gallery, clipped below at 0.
        tail_quantiles: the normalized score at each of `TAIL_RATES`, for cohort weights 0 and 1; shape (2, rate_count).
        location_margin: the part of every predicted location that is a safety margin; see `add_margins`.
    """

    whitening: Whitening
    mismatch_axes: np.ndarray
    location_weights: np.ndarray
    scale_weights: np.ndarray
    min_scale: np.ndarray
    residual_weights: np.ndarray
    expected_mean_square: np.ndarray
    tail_quantiles: np.ndarray
    location_margin: float = 0.0

    def add_margins(self, location_margin: float, scale_margin: float) -> ImpostorScoreModel:
        """Return a model that predicts higher impostor scores, until known subjects or a cohort measure them."""
        is_intercept = np.arange(len(self.location_weights)) == 0
        return replace(
            self,
            location_weights=self.location_weights + location_margin * is_intercept,
            scale_weights=self.scale_weights + scale_margin * is_intercept,
            location_margin=self.location_margin + location_margin,
        )

    def score_pairs(self, probes: WhitenedEmbeddings, subjects: WhitenedEmbeddings) -> ScoreStatistics:
        """Score `probes` against `subjects`, and predict each pair's impostor distribution without a cohort."""
        covariates = compute_covariate_features(probes, subjects, self.mismatch_axes)
        return ScoreStatistics(
            scores=compute_fisher_z(probes.vectors @ subjects.vectors.T),
            locations=covariates @ self.location_weights,
            scales=np.maximum(covariates @ self.scale_weights, self.min_scale),
            cohort_weight=np.zeros(1),
        )

    def predict_matched_locations(self, subjects: WhitenedEmbeddings) -> np.ndarray:
        """Return, for each of `subjects`, the location of impostors with the same capture conditions and walk count."""
        covariates = _get_sample_covariates(subjects)
        return _combine_covariates(covariates, covariates, np.zeros(len(subjects))) @ self.location_weights

    def compute_cohort_residuals(
        self,
        probes: WhitenedEmbeddings,
        subjects: WhitenedEmbeddings,
        cohort: WhitenedEmbeddings,
        cohort_mask: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how far the scores of `probes` and of `subjects` against `cohort` exceed the predicted location.

        Args:
            cohort_mask: bool, shape (probe_count, subject_count, cohort_size) or its last two axes. False excludes a
                cohort member as an impostor for that comparison.

        Returns:
            The weighted mean residuals, shape (probe_count, subject_count, 2), and the cohort weight.
        """
        weights = compute_capture_weights(subjects, cohort, cohort_mask)
        total_weight = weights.sum(axis=-1) + _PRIOR_SUBJECT_COUNT
        probe_residuals = _compute_capped_residuals(self.score_pairs(probes, cohort))
        subject_residuals = _compute_capped_residuals(self.score_pairs(subjects, cohort))
        mean_residuals = [
            (residuals * weights).sum(axis=-1) / total_weight
            for residuals in (probe_residuals[:, None], subject_residuals)
        ]
        return np.stack(np.broadcast_arrays(*mean_residuals), axis=2), 1 - _PRIOR_SUBJECT_COUNT / total_weight

    def score_pairs_with_cohort(
        self,
        probes: WhitenedEmbeddings,
        subjects: WhitenedEmbeddings,
        cohort: WhitenedEmbeddings,
        cohort_mask: np.ndarray,
    ) -> ScoreStatistics:
        """Return `score_pairs(probes, subjects)` with the locations corrected by the residuals against `cohort`."""
        statistics = self.score_pairs(probes, subjects)
        residuals, cohort_weight = self.compute_cohort_residuals(probes, subjects, cohort, cohort_mask)
        locations = statistics.locations + residuals @ self.residual_weights
        return ScoreStatistics(statistics.scores, locations, statistics.scales, cohort_weight)

    def compute_scatter(self, subjects: WhitenedEmbeddings) -> np.ndarray:
        """Return the weighted sum of squared normalized scores among `subjects`, and the weighted pair count."""
        is_non_mated = ~np.eye(len(subjects), dtype=bool)
        weights = compute_capture_weights(subjects, subjects, is_non_mated) / 2
        cohort_mask = is_non_mated & is_non_mated[:, None]  # both subjects of a pair are excluded from its cohort
        scores = self.score_pairs_with_cohort(subjects, subjects, subjects, cohort_mask).normalized_scores
        sum_of_squares = (weights * scores.clip(0, _MAX_COHORT_NORMALIZED_SCORE) ** 2).sum()
        return np.array([sum_of_squares, weights.sum()])

    def compute_scale_factor(self, scatter: np.ndarray) -> float:
        """Return a factor in [1, 2] for the scales: above 1 if `scatter` exceeds that of the simulated cameras."""
        sum_of_squares, pair_count = scatter
        variance = (sum_of_squares / self.expected_mean_square + _PRIOR_PAIR_COUNT) / (pair_count + _PRIOR_PAIR_COUNT)
        return float(np.clip(np.sqrt(variance), *_SCALE_FACTOR_RANGE))

    def compute_z_scores(self, normalized_scores: ArrayLike, cohort_weight: ArrayLike) -> np.ndarray:
        """Return the standard normal quantiles that have the same tail probability as `normalized_scores`."""
        return _interpolate_linear(normalized_scores, self._blend_tail_quantiles(cohort_weight), _TAIL_Z_SCORES)

    def invert_z_score(self, z_score: float, cohort_weight: float) -> float:
        """Return the normalized score that `compute_z_scores` maps to `z_score`."""
        return float(_interpolate_linear(z_score, _TAIL_Z_SCORES, self._blend_tail_quantiles(cohort_weight)))

    def _blend_tail_quantiles(self, cohort_weight: ArrayLike) -> np.ndarray:
        without_cohort, with_cohort = self.tail_quantiles[0], self.tail_quantiles[1]
        return without_cohort + np.multiply.outer(cohort_weight, with_cohort - without_cohort)

    def to_base64(self) -> str:
        """Serialize for ONNX metadata, as a Base64-encoded NumPy archive with the whitening axes quantized to int8."""
        arrays = {key: getattr(self, name) for key, name in _MODEL_FIELD_BY_STORAGE_KEY.items()}
        arrays |= {key: getattr(self.whitening, name) for key, name in _WHITENING_FIELD_BY_STORAGE_KEY.items()}
        if self.location_margin:
            arrays[_LOCATION_MARGIN_KEY] = np.array(self.location_margin)
        axes = self.whitening.axes
        arrays["axes"] = (127 * axes / np.abs(axes).max(axis=0)).round().astype(np.int8)
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **arrays)
        return base64.b64encode(buffer.getvalue()).decode()

    @classmethod
    def from_base64(cls, encoded: str) -> ImpostorScoreModel:
        """Deserialize `encoded` from `to_base64`. Wrong array names raise `KeyError` or `TypeError`."""
        archive = np.load(io.BytesIO(base64.b64decode(encoded)))
        arrays = {key: array.astype(np.float32) for key, array in archive.items()}
        arrays["axes"] /= np.linalg.norm(arrays["axes"], axis=0)
        whitening = Whitening(**{name: arrays.pop(key) for key, name in _WHITENING_FIELD_BY_STORAGE_KEY.items()})
        location_margin = float(arrays.pop(_LOCATION_MARGIN_KEY, 0))
        fields = {_MODEL_FIELD_BY_STORAGE_KEY[key]: array for key, array in arrays.items()}
        return cls(whitening, **fields, location_margin=location_margin)


def compute_fisher_z(similarities: np.ndarray) -> np.ndarray:
    """Return the Fisher z-transform of the cosine `similarities`.

    It stabilizes the variance on cameras that compress all similarities toward 1.
    """
    return np.arctanh(np.clip(similarities, -_MAX_COSINE, _MAX_COSINE))


def compute_covariate_features(
    probes: WhitenedEmbeddings, subjects: WhitenedEmbeddings, mismatch_axes: np.ndarray
) -> np.ndarray:
    """Return features of the capture conditions of `probes` and `subjects`, shape (probe_count, subject_count, 11).

    They carry as little identity information as possible; otherwise a mated score would raise its own threshold.
    """
    mismatch = estimate_condition_mismatch(probes, subjects, mismatch_axes)
    return _combine_covariates(_get_sample_covariates(probes)[..., None], _get_sample_covariates(subjects), mismatch)


def _get_sample_covariates(samples: WhitenedEmbeddings) -> np.ndarray:
    # A high similarity within an aggregate is partly an effect of its camera.
    return np.array([samples.bias, samples.aggregation_weight, samples.aggregation_weight * samples.intra_similarity])


def _combine_covariates(first: np.ndarray, second: np.ndarray, mismatch: np.ndarray) -> np.ndarray:
    """Stack pair features on a last axis. The rows of `first` and `second` broadcast to the shape of `mismatch`."""
    bias_product, bias_difference = first[0] * second[0], np.abs(first[0] - second[0])
    mean_bias = np.sqrt(bias_product)
    aggregation, intra_similarity = first[1] + second[1], first[2] + second[2]
    features = (
        np.ones_like(mismatch),
        mean_bias,
        bias_product,
        bias_difference,
        mean_bias * bias_difference,
        aggregation,
        intra_similarity,
        mean_bias * aggregation,
        mean_bias * intra_similarity,
        mismatch,
        mean_bias * mismatch,
    )
    return np.moveaxis(np.array(features), 0, -1)


def estimate_condition_mismatch(
    probes: WhitenedEmbeddings, subjects: WhitenedEmbeddings, axes: np.ndarray
) -> np.ndarray:
    """Return, for each pair of `probes` and `subjects`, a value from 0 (same camera and clothing) to 1 (different)."""
    probe_points = probes.nuisance_coordinates[:, : len(axes)] @ axes
    subject_points = subjects.nuisance_coordinates[:, : len(axes)] @ axes
    squared_norms = np.add.outer(np.vecdot(probe_points, probe_points), np.vecdot(subject_points, subject_points))
    squared_distances: np.ndarray = squared_norms - 2 * probe_points @ subject_points.T
    mean_squares = (squared_distances / axes.shape[1]).clip(*_MISMATCH_DISTANCE_RANGE)
    return np.interp(np.log(mean_squares), np.log(_MISMATCH_DISTANCE_RANGE), (0, 1))


def compute_capture_weights(
    subjects: WhitenedEmbeddings, cohort: WhitenedEmbeddings, cohort_mask: np.ndarray
) -> np.ndarray:
    """Return the effective number of impostors with matching conditions that each `cohort` entry gives each subject.

    A camera shifts all embeddings in one direction of the nuisance space, by about their bias. A single pair is a noisy
    measurement of that shift, so it is estimated over all cohort entries whose bias is close to the subject's.

    Returns:
        Shape (..., subject_count, cohort_size); 0 where `cohort_mask` is False.
    """
    bias_distances = np.subtract.outer(subjects.bias, cohort.bias) / _BIAS_KERNEL_HALF_WIDTH
    weights = cohort_mask * cohort.subject_counts * 0.5 ** (bias_distances**2)
    nuisance_products = subjects.nuisance_coordinates @ cohort.nuisance_coordinates.T
    same_camera_products = np.maximum.outer(subjects.bias, cohort.bias) ** 2
    observed = (weights * (nuisance_products + _NUISANCE_PRODUCT_OFFSET)).sum(axis=-1)
    expected = (weights * (same_camera_products + _NUISANCE_PRODUCT_OFFSET)).sum(axis=-1)
    match_weights = np.interp(observed / (expected + 1e-9), _NUISANCE_RATIO_RANGE, (0, 1))
    return weights * match_weights[..., None]


def _compute_capped_residuals(statistics: ScoreStatistics) -> np.ndarray:
    """Return the scores of `statistics` minus their locations, capped since the cohort may contain a mated subject."""
    return np.minimum(statistics.normalized_scores, _MAX_COHORT_NORMALIZED_SCORE) * statistics.scales


def _interpolate_linear(values: ArrayLike, knots_x: np.ndarray, knots_y: np.ndarray) -> np.ndarray:
    """Map `values` through the piecewise linear function with knots (`knots_x`, `knots_y`), extrapolating at both ends.

    The knots lie along the last axis.
    """
    fractions = (np.asarray(values)[..., None] - knots_x[..., :-1]) / np.diff(knots_x)
    fractions[..., 1:] = fractions[..., 1:].clip(min=0)
    fractions[..., :-1] = fractions[..., :-1].clip(max=1)
    return knots_y[..., 0] + (fractions * np.diff(knots_y)).sum(axis=-1)
