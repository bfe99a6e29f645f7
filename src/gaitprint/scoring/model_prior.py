"""The prior of a model that has an `ImpostorScoreModel`, which compensates for capture conditions."""

from collections.abc import Sequence

import numpy as np

from gaitprint.scoring.impostor_model import ImpostorScoreModel, compute_fisher_z, estimate_condition_mismatch
from gaitprint.scoring.part_similarity import compute_extremity_excesses
from gaitprint.scoring.prior import PriorScores
from gaitprint.scoring.whitening import WhitenedEmbeddings
from gaitprint.utils.linalg import average_unit_vectors

_MAX_SCATTER_SUBJECTS = 40
_MIN_COSINE_DISTANCE = 1e-4
_UNFAMILIAR_BIAS_RAMP = (0.26, 0.32)
"""The mean bias over which a camera becomes unfamiliar: its impostor location can be a whole scale unit too low."""
_BIAS_PER_EXTREMITY_EXCESS = 0.2
"""A coat or a bag on one side raises the bias too. This discounts it, since it is not the camera's."""
_SINGLE_WALK_SCALE_INFLATION = 0.34
"""The relative increase in scale at such a camera for two single walks, which reveal nothing of the error."""
_SCALE_INFLATION_BY_INTRA_SIMILARITY = (0.82, 0.94), (0, 0.2)
"""The increase for an aggregate. Its walks are nearly identical at a camera that makes all subjects alike."""
_UNFAMILIAR_WEIGHT_RAMP = (0, 0.4)
"""The weights of known subjects, who measure the location, between which that increase falls to 0."""

# The array names in a gallery's stored calibration. Existing files depend on them, so they must not change.
_STORAGE_KEY_BY_FIELD = {
    "vectors": "vectors",
    "nuisance_coordinates": "settings",
    "bias": "bias",
    "aggregation_weight": "pooling",
    "intra_similarity": "agreement",
    "subject_counts": "people",
}
_SCATTER_KEY = "scatter"


class ModelPrior:
    """A `Prior` from `impostor_model`, corrected by subjects who are known to be different from each other.

    Args:
        enrolled: the embeddings of a sample of enrolled subjects, one array per subject.
        calibration: the result of `summarize_subjects` for non-enrolled subjects.
    """

    max_impostor_z_score = 4.0

    def __init__(
        self,
        impostor_model: ImpostorScoreModel,
        enrolled: Sequence[np.ndarray] = (),
        calibration: dict[str, np.ndarray] | None = None,
    ) -> None:
        self._model = impostor_model
        self.is_conservative = impostor_model.location_margin > 0
        self._subjects = self._aggregate_samples(enrolled) if enrolled else None
        scatter = impostor_model.compute_scatter(self._subjects) if self._subjects else np.zeros(2)
        if calibration:
            average = WhitenedEmbeddings(**{name: calibration[key] for name, key in _STORAGE_KEY_BY_FIELD.items()})
            self._subjects = WhitenedEmbeddings.concatenate([self._subjects, average]) if self._subjects else average
            scatter += calibration[_SCATTER_KEY]
        self._scale_factor = impostor_model.compute_scale_factor(scatter)

    def pool_samples(self, samples: Sequence[np.ndarray]) -> tuple[WhitenedEmbeddings, np.ndarray]:
        return self._aggregate_samples(samples), average_unit_vectors(samples)

    def score_pairs(self, probes: WhitenedEmbeddings, references: WhitenedEmbeddings) -> np.ndarray:
        return self._model.score_pairs(probes, references).normalized_scores

    def calibrate_pairs(
        self,
        probes: WhitenedEmbeddings,
        references: WhitenedEmbeddings,
        is_impostor: np.ndarray,
        has_camera_margin: bool,
    ) -> PriorScores:
        if self._subjects:
            mask = np.ones((len(references), len(self._subjects)), bool)
            mask[:, : len(is_impostor)] = is_impostor
            statistics = self._model.score_pairs_with_cohort(probes, references, self._subjects, mask)
        else:
            statistics = self._model.score_pairs(probes, references)
        cohort_weights = np.broadcast_to(statistics.cohort_weight, len(references))
        scores, locations, scales = statistics.scores, statistics.locations, statistics.scales * self._scale_factor
        if has_camera_margin and cohort_weights.min() < _UNFAMILIAR_WEIGHT_RAMP[1]:
            scales *= _compute_scale_inflation(probes, references, cohort_weights)

        def compute_threshold(index: int, z_score: float, similarity: float) -> float:
            """Assume that the raw and the whitened cosine distances are proportional."""
            normalized_score = self._model.invert_z_score(z_score, cohort_weights[index])
            target_score = locations[0, index] + normalized_score * scales[0, index]
            target_cosine, actual_cosine = np.tanh([target_score, scores[0, index]])
            raw_distance = max(1 - similarity, _MIN_COSINE_DISTANCE)
            return max(float(1 - raw_distance * (1 - target_cosine) / (1 - actual_cosine)), -1.0)

        z_scores = self._model.compute_z_scores((scores - locations) / scales, cohort_weights)
        return PriorScores(z_scores, compute_threshold)

    def compute_cohort_features(
        self, probe_vectors: np.ndarray, reference_vectors: np.ndarray, levels: np.ndarray, z_scores: np.ndarray
    ) -> np.ndarray:
        """Return the inputs of `BackendWeights.cohort_z` for each pair, shape (probe_count, reference_count, 5).

        They are 1, this prior's `z_scores`, the score, the cohort's impostor `levels` and the extremity excess. The
        last three are in units of the model's smallest impostor scale, so that models can share weights.
        """
        scores = compute_fisher_z(probe_vectors @ reference_vectors.T)
        excesses = compute_extremity_excesses(probe_vectors, reference_vectors)
        scaled_features = np.array([scores, levels, excesses]) / self._model.min_scale
        return np.dstack([np.ones_like(z_scores), z_scores, *scaled_features])

    def compute_neighbor_margins(
        self, references: WhitenedEmbeddings, members: WhitenedEmbeddings, scores: np.ndarray
    ) -> np.ndarray:
        """A member for whom the model predicts a lower location is penalized by that difference too."""
        matched_locations = self._model.predict_matched_locations(references)[:, None]
        location_deficits = matched_locations - self._model.score_pairs(references, members).locations
        return scores - (matched_locations - self._model.location_margin) - location_deficits

    def estimate_mismatches(self, references: WhitenedEmbeddings, members: WhitenedEmbeddings) -> np.ndarray:
        return estimate_condition_mismatch(references, members, self._model.mismatch_axes)

    def summarize_subjects(self, subject_embeddings: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Return the average and the score scatter of `subject_embeddings`, one array per subject."""
        subjects = self._aggregate_samples(subject_embeddings)
        average = subjects.average_subjects()
        arrays = {key: getattr(average, name) for name, key in _STORAGE_KEY_BY_FIELD.items()}
        return arrays | {_SCATTER_KEY: self._model.compute_scatter(subjects[:_MAX_SCATTER_SUBJECTS])}

    def _aggregate_samples(self, samples: Sequence[np.ndarray]) -> WhitenedEmbeddings:
        whitened = self._model.whitening.whiten_embeddings(np.vstack(samples))
        return whitened.aggregate_samples([len(embeddings) for embeddings in samples])


def _compute_scale_inflation(
    probes: WhitenedEmbeddings, references: WhitenedEmbeddings, cohort_weights: np.ndarray
) -> np.ndarray:
    """Return, for each pair of `probes` and `references`, a factor for the uncertainty of the impostor location.

    The model's tail holds on average over cameras. With this factor it also holds where the bias is underestimated.
    """
    intra_similarities = np.maximum.outer(probes.intra_similarity, references.intra_similarity)
    has_aggregate = np.add.outer(probes.aggregation_weight, references.aggregation_weight) > 0
    aggregate_inflation = np.interp(intra_similarities, *_SCALE_INFLATION_BY_INTRA_SIMILARITY)
    excesses = compute_extremity_excesses(probes.vectors, references.vectors)
    camera_bias = np.sqrt(np.outer(probes.bias, references.bias)) - _BIAS_PER_EXTREMITY_EXCESS * excesses
    return 1 + (
        np.where(has_aggregate, aggregate_inflation, _SINGLE_WALK_SCALE_INFLATION)
        * np.interp(camera_bias, _UNFAMILIAR_BIAS_RAMP, (0, 1))
        * np.interp(cohort_weights, _UNFAMILIAR_WEIGHT_RAMP, (1, 0))
    )
