"""The score back end of every method: a prior, corrected by a cohort, and calibrated to error rates and evidence."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaitprint.methods.base import Method
from gaitprint.scoring.adaptive_norm import MIN_NEIGHBORS, NeighborFinder, Neighborhoods, compute_impostor_levels
from gaitprint.scoring.cohort import Cohort
from gaitprint.scoring.error_rates import CalibratedScore, correct_for_attempts, narrow_tail, widen_tail
from gaitprint.scoring.gaussian_prior import GaussianPrior, ImpostorPrior
from gaitprint.scoring.impostor_model import compute_fisher_z
from gaitprint.scoring.model_prior import ModelPrior
from gaitprint.scoring.pretrained import create_prior, load_weights
from gaitprint.scoring.prior import Prior
from gaitprint.scoring.weights import BackendWeights

MIN_CALIBRATION_SUBJECTS = 15
"""The number of enrolled subjects or cohort clusters that give a prior to a method without one."""
_COHORT_CORRECTION_RANGE_Z = (-0.3, 2.0)
"""Bounds a cohort's change to the prior's z-score, and so the harm of one that misrepresents the site."""
_MAX_TYPICAL_LEVEL, _EXCESS_LEVEL_MARGIN = 0.25, 0.45
"""At a real site with a higher impostor level, impostors spread more than simulated ones. This raises the excess."""
_GAUSSIAN_LOCATION_SPREADS, _GAUSSIAN_SCALE_SPREADS = 0.15, 0.9
"""Without fitted weights, the impostor distribution above the cohort's level, in spreads among the neighbors."""
_MIN_GAUSSIAN_SCALE = 0.01
_MIN_CONSERVATIVE_LOG10_LR = -0.9
"""A conservative prior gives mated pairs low z-scores too, so a low one is only weak evidence."""
_MAX_CACHED_SAMPLES = 192
"""A search compares one probe with several subjects, and the next search has the same subjects."""
_NEAREST_WALK_COUNT = 2
_NEAREST_WALKS_FMR_FRACTION = 0.25
"""The fraction of the FMR budget that is allocated to the comparison with a subject's nearest walks.

A probe is compared with the aggregate of all the subject's walks, and with that of the nearest few in case the rest are
from other sessions. Each comparison gives an impostor another attempt.
"""

type _CacheKey = tuple[bytes | str | None, ...]


@dataclass(frozen=True)
class Comparisons:
    """Calibrated one-to-one comparisons. The arrays have shape (probe_count, reference_count).

    Attributes:
        z_scores: the standard normal quantile whose upper tail probability is the FMR of each comparison.
        log10_lrs: the base-10 logarithm of the likelihood ratio of one subject to two.
        compute_threshold: as in `PriorScores`, for these `z_scores`.
    """

    z_scores: np.ndarray
    log10_lrs: np.ndarray
    compute_threshold: Callable[[int, float, float], float]


@dataclass(frozen=True)
class PooledSamples:
    """Samples that can be indexed and compared repeatedly.

    Attributes:
        batch, vectors: the result of `Prior.pool_samples`.
        neighborhoods: None without a cohort.
        is_other_subject: for each enrolled subject, false if the samples are known to be theirs.
    """

    batch: Any
    vectors: np.ndarray
    neighborhoods: Neighborhoods | None
    is_other_subject: np.ndarray

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, indices: np.ndarray) -> PooledSamples:
        neighborhoods = self.neighborhoods and self.neighborhoods[indices]
        return PooledSamples(self.batch[indices], self.vectors[indices], neighborhoods, self.is_other_subject)


class ScoreBackend:
    """Turns pairs of embeddings into calibrated scores.

    Args:
        enrolled: the embeddings of a sample of enrolled subjects, by subject ID.
        unlabeled: the cluster means of a cohort.
    """

    def __init__(
        self, prior: Prior[Any], weights: BackendWeights, enrolled: Mapping[str, np.ndarray], unlabeled: np.ndarray
    ) -> None:
        self.prior = prior
        self.weights = weights
        self._enrolled_ids = list(enrolled)
        self._neighbor_finder = None
        if len(enrolled) + len(unlabeled) > MIN_NEIGHBORS:
            self._neighbor_finder = NeighborFinder(prior, list(enrolled.values()), unlabeled)
        self._pooled_by_key: dict[_CacheKey, PooledSamples] = {}

    @classmethod
    def create(
        cls,
        method: Method,
        cohort: Cohort | None = None,
        enrolled: Mapping[str, np.ndarray] | None = None,
        calibration: dict[str, np.ndarray] | None = None,
    ) -> ScoreBackend | None:
        """Return the back end of `method`, or None if it has no prior and the other arguments cannot give it one.

        Args:
            calibration: the result of `Prior.summarize_subjects` for non-enrolled subjects of the site.
        """
        enrolled = enrolled or {}
        subjects = list(enrolled.values())
        unlabeled = cohort.embeddings if cohort else np.empty((0, 0))
        prior = create_prior(method, subjects, calibration)
        if not prior:
            summaries = [calibration] if calibration else []
            for samples in (subjects, list(unlabeled[:, None])):
                if len(samples) >= MIN_CALIBRATION_SUBJECTS:
                    summaries.append(GaussianPrior.summarize_subjects(samples))
            if not summaries:
                return None
            prior = GaussianPrior(ImpostorPrior.from_summaries(summaries), subjects, calibration)
        return cls(prior, load_weights(method), enrolled, unlabeled)

    def compare(
        self, probes: Sequence[np.ndarray], references: Sequence[np.ndarray], subject_id: str | None = None
    ) -> Comparisons:
        """Compare each of `probes` with each of `references`. Each item holds the embeddings of one subject.

        Memory use is about 500 bytes a pair.

        Args:
            subject_id: the enrolled subject of `references`, who is not used as an impostor.
        """
        return self.compare_pooled(self.pool_samples(probes), self.pool_samples(references, subject_id))

    def pool_samples(self, samples: Sequence[np.ndarray], subject_id: str | None = None) -> PooledSamples:
        """Prepare `samples` for `compare_pooled`. If they are of an enrolled subject, pass that `subject_id`."""
        batch, vectors = self.prior.pool_samples(samples)
        is_other_subject = np.array([enrolled_id != subject_id for enrolled_id in self._enrolled_ids], bool)
        neighborhoods = None
        if self._neighbor_finder:
            mask = None if subject_id is None else is_other_subject
            neighborhoods = self._neighbor_finder.find_neighborhoods(batch, vectors, mask)
        return PooledSamples(batch, vectors, neighborhoods, is_other_subject)

    def compare_pooled(
        self, probes: PooledSamples, references: PooledSamples, *, has_camera_margin: bool = True
    ) -> Comparisons:
        """Compare as `compare` does, given the results of `pool_samples`.

        Args:
            has_camera_margin: lower the z-scores enough that their FMR holds at the hardest cameras. Pass false only
                for a decision that gives no name and has its own measured thresholds.
        """
        prior_scores = self.prior.calibrate_pairs(
            probes.batch, references.batch, references.is_other_subject, has_camera_margin
        )
        corrections = self._compute_cohort_corrections(probes, references, prior_scores.z_scores, has_camera_margin)

        def compute_threshold(index: int, z_score: float, similarity: float) -> float:
            return prior_scores.compute_threshold(index, narrow_tail(z_score) - corrections[0, index], similarity)

        z_scores = widen_tail(prior_scores.z_scores + corrections)
        return Comparisons(z_scores, self._compute_log10_lrs(z_scores), compute_threshold)

    def calibrate_score(
        self, probes: np.ndarray, references: np.ndarray, similarity: float, subject_id: str | None = None
    ) -> CalibratedScore:
        """Calibrate the best comparison of `probes` with all the `references` of one subject or with the nearest.

        Args:
            references: embeddings in descending order of similarity to `probes`.
            similarity: the cosine similarity to the first of `references`, to which thresholds refer.
        """
        attempts, attempt_counts = [references], [1.0]
        if len(references) > _NEAREST_WALK_COUNT:
            attempts.append(references[:_NEAREST_WALK_COUNT])
            attempt_counts = [
                1 / (1 - _NEAREST_WALKS_FMR_FRACTION),
                np.sqrt(len(references) / _NEAREST_WALK_COUNT) / _NEAREST_WALKS_FMR_FRACTION,
            ]
        comparisons = self.compare_pooled(self._pool_cached([probes], None), self._pool_cached(attempts, subject_id))
        z_scores = list(map(correct_for_attempts, comparisons.z_scores[0].tolist(), attempt_counts, strict=True))
        best_index = int(np.argmax(z_scores))

        def convert_to_similarity(z_score: float) -> float:
            single_attempt_z_score = correct_for_attempts(z_score, 1 / attempt_counts[best_index])
            return comparisons.compute_threshold(best_index, single_attempt_z_score, similarity)

        log10_lr = float(self._compute_log10_lrs(np.array(z_scores[best_index])))
        return CalibratedScore(z_scores[best_index], log10_lr, convert_to_similarity)

    def preload_probes(self, probes: Sequence[np.ndarray]) -> None:
        """Pool `probes` in one batch, which makes the next calls of `calibrate_score` on them about twice as fast."""
        pooled = self.pool_samples(probes)
        if len(self._pooled_by_key) + len(probes) > _MAX_CACHED_SAMPLES:
            self._pooled_by_key.clear()
        self._pooled_by_key |= {
            _compute_cache_key([probe], None): pooled[np.array([index])] for index, probe in enumerate(probes)
        }

    def _pool_cached(self, samples: Sequence[np.ndarray], subject_id: str | None) -> PooledSamples:
        key = _compute_cache_key(samples, subject_id)
        if (pooled := self._pooled_by_key.get(key)) is None:
            if len(self._pooled_by_key) >= _MAX_CACHED_SAMPLES:
                self._pooled_by_key.clear()
            pooled = self._pooled_by_key[key] = self.pool_samples(samples, subject_id)
        return pooled

    def _compute_cohort_corrections(
        self, probes: PooledSamples, references: PooledSamples, prior_z_scores: np.ndarray, has_camera_margin: bool
    ) -> np.ndarray:
        """Return the change that the cohort makes to `prior_z_scores`, the z-scores of `probes` and `references`."""
        if not probes.neighborhoods or not references.neighborhoods:
            return np.zeros_like(prior_z_scores)
        levels = compute_impostor_levels(probes.neighborhoods, references.neighborhoods)
        if isinstance(self.prior, ModelPrior):
            if has_camera_margin:
                levels += _EXCESS_LEVEL_MARGIN * np.maximum(levels - _MAX_TYPICAL_LEVEL, 0)
            features = self.prior.compute_cohort_features(probes.vectors, references.vectors, levels, prior_z_scores)
            z_scores = features @ self.weights.cohort_z
        else:
            scores, spreads = compute_fisher_z(probes.vectors @ references.vectors.T), references.neighborhoods.spreads
            scales = np.maximum(_GAUSSIAN_SCALE_SPREADS * spreads, _MIN_GAUSSIAN_SCALE)
            z_scores = (scores - levels - _GAUSSIAN_LOCATION_SPREADS * spreads) / scales
        return references.neighborhoods.cohort_weights * (z_scores - prior_z_scores).clip(*_COHORT_CORRECTION_RANGE_Z)

    def _compute_log10_lrs(self, z_scores: np.ndarray) -> np.ndarray:
        log10_lrs = self.weights.compute_log10_lrs(z_scores)
        return np.maximum(log10_lrs, _MIN_CONSERVATIVE_LOG10_LR) if self.prior.is_conservative else log10_lrs


def _compute_cache_key(samples: Sequence[np.ndarray], subject_id: str | None) -> _CacheKey:
    return subject_id, *(hashlib.sha256(np.ascontiguousarray(sample, np.float32)).digest() for sample in samples)
