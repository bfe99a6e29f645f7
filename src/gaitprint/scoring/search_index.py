"""The in-memory search index of a gallery: candidate ranking and open-set decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gaitprint.methods.base import Method
from gaitprint.methods.classifiers import ArrayCache, compute_uncached
from gaitprint.methods.cosine import CosineScorer
from gaitprint.methods.matcher import FeatureSet, Matcher, MatcherConfig
from gaitprint.scoring.backend import MIN_CALIBRATION_SUBJECTS, ScoreBackend
from gaitprint.scoring.cohort import Cohort
from gaitprint.scoring.error_rates import CalibratedScore, compute_z_threshold, floor_chance
from gaitprint.scoring.gaussian_prior import GaussianPrior, compute_impostor_similarities
from gaitprint.scoring.results import Candidate, IdentificationResult, Verdict
from gaitprint.utils.linalg import l2_normalize

MIN_Z_MARGIN = 1.0
"""A match is ambiguous if a runner-up is within this z-score margin and could also be accepted."""
_RUNNER_UP_Z_TOLERANCE = 0.5
"""A runner-up counts as acceptable down to this z-score distance below the threshold."""
_MAX_RUNNERS_UP = 2
MAX_COHORT_SUBJECTS = 30
MAX_COHORT_WALKS = 4  # per subject
_MAX_REFERENCE_WALKS = 64
"""Calibration uses at most this many walks of a subject, those most similar to the probe."""

_BELOW_THRESHOLD_REASON = "the similarity is below the threshold"
_AMBIGUOUS_REASON = "the match is ambiguous: another subject scores about as high"
_UNCALIBRATED_REASON = (
    f"this method has no impostor statistics: run calibrate, or enroll {MIN_CALIBRATION_SUBJECTS} subjects"
)


@dataclass(frozen=True)
class GallerySnapshot:
    """The ID, subject and descriptors of every walk in one revision of a gallery.

    Attributes:
        descriptors: for each method, the descriptors of each walk.
    """

    walk_ids: Sequence[int]
    subject_ids: Sequence[str]
    descriptors: Sequence[Any]

    @classmethod
    def from_feature_sets(cls, subject_ids: Sequence[str], feature_sets: Sequence[FeatureSet]) -> GallerySnapshot:
        """Build a snapshot with one walk per item of `subject_ids` and `feature_sets`, with walk IDs from 0."""
        return cls(range(len(subject_ids)), subject_ids, list(zip(*feature_sets, strict=True)))


class SearchIndex:
    """A matcher and a score back end, fitted on a gallery snapshot.

    Args:
        cohort: the unlabeled walks of the site.
        calibration: the result of `summarize_subjects` for non-enrolled subjects of the site.
        subject_count: the size of the whole gallery, if `snapshot` holds only a shortlist.
        backend: the back end of the whole gallery, if `snapshot` holds only a shortlist.
        get_or_compute: the cache for fitted parameters.
    """

    def __init__(
        self,
        config: MatcherConfig,
        snapshot: GallerySnapshot,
        cohort: Cohort | None = None,
        calibration: dict[str, np.ndarray] | None = None,
        *,
        subject_count: int | None = None,
        backend: ScoreBackend | None = None,
        get_or_compute: ArrayCache = compute_uncached,
    ) -> None:
        self.config = config
        self.walk_ids = np.array(snapshot.walk_ids)
        self.matcher = Matcher(config, snapshot.descriptors, snapshot.subject_ids, get_or_compute)
        self.subject_count = subject_count or len(self.matcher.subject_ids)
        self._method = config.methods[0]
        self._cohort = cohort
        self._calibration = calibration
        self._shared_backend = backend
        # Decisions use cosine similarity, because a fitted classifier's scores are meaningless for unseen subjects.
        scorer = self.matcher.scorers[0]
        if not isinstance(scorer, CosineScorer):
            scorer = CosineScorer(snapshot.descriptors[0], self._method.signature)
        self.cosine_scorer: CosineScorer = scorer

    def __contains__(self, subject_id: str) -> bool:
        return subject_id in self.matcher.subject_ids

    @cached_property
    def backend(self) -> ScoreBackend | None:
        """The score back end, or None if the method has no impostor statistics yet."""
        return self._shared_backend or ScoreBackend.create(
            self._method, self._cohort, self._sample_enrolled_subjects(), self._calibration
        )

    def summarize_subjects(self, subject_embeddings: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Return the calibration statistics to store for `subject_embeddings`, one array per non-enrolled subject."""
        return (self.backend.prior if self.backend else GaussianPrior).summarize_subjects(subject_embeddings)

    def compute_impostor_similarities(self) -> np.ndarray:
        """Return the non-mated cosine similarities within a sample of the enrolled subjects."""
        return compute_impostor_similarities(list(self._sample_enrolled_subjects().values()))

    def compute_embeddings(self, feature_sets: Sequence[FeatureSet]) -> np.ndarray:
        """Return the first method's embedding for each of `feature_sets`; shape (walk_count, feature_count)."""
        return np.array([self._method.signature(feature_set[0]) for feature_set in feature_sets])

    def identify(self, feature_sets: Sequence[FeatureSet], top: int, target_fpir: float) -> IdentificationResult:
        """Rank the `top` candidates for `feature_sets`, the walks of one subject, and decide at `target_fpir`."""
        probes = self.compute_embeddings(feature_sets)
        if self.matcher.scorers == [self.cosine_scorer]:
            return self.identify_embeddings(probes, top, target_fpir)
        return self.identify_embeddings(probes, top, target_fpir, self.matcher.score_walks(feature_sets).mean(axis=0))

    def identify_embeddings(
        self, probes: np.ndarray, top: int, target_fpir: float, walk_scores: np.ndarray | None = None
    ) -> IdentificationResult:
        """Rank the `top` candidates for `probes`, the embeddings of one subject, and decide at `target_fpir`.

        Args:
            walk_scores: a classifier's score for each gallery walk, to rank by. The default is the cosine similarity.
        """
        walk_similarities = self.cosine_scorer.score_embeddings(probes).mean(axis=0)
        if walk_scores is None:
            walk_scores = walk_similarities
            ranking = similarity_ranking = self._rank_subjects(walk_scores, max(top, 1 + _MAX_RUNNERS_UP))
        else:
            ranking = self._rank_subjects(walk_scores, top)
            similarity_ranking = self._rank_subjects(walk_similarities, 1 + _MAX_RUNNERS_UP)
        verdict = self._decide_match(
            probes, walk_similarities, ranking[0], similarity_ranking, target_fpir, self.subject_count
        )
        assert verdict.score is not None
        candidates = tuple(self._make_candidate(subject_index, walk_scores) for subject_index in ranking[:top])
        return IdentificationResult(candidates, verdict.score, verdict.threshold, verdict.chance, verdict.reason)

    def verify(self, subject_id: str, feature_sets: Sequence[FeatureSet], target_fmr: float) -> Verdict:
        """Decide at `target_fmr` whether the walks in `feature_sets` belong to `subject_id`.

        The walks are aggregated, because taking their maximum score would give an impostor several attempts.
        """
        probes = self.compute_embeddings(feature_sets)
        walk_similarities = self.cosine_scorer.score_embeddings(probes).mean(axis=0)
        ranking = self._rank_subjects(walk_similarities, 1 + _MAX_RUNNERS_UP)
        subject_index = self.matcher.subject_ids.index(subject_id)
        return self._decide_match(probes, walk_similarities, subject_index, ranking, target_fmr, subject_count=1)

    def calibrate_score(self, probes: np.ndarray, walk_similarities: np.ndarray, subject_index: int) -> CalibratedScore:
        """Calibrate the comparison of the embeddings `probes` with the subject at `subject_index`.

        Args:
            walk_similarities: the probes' similarity to each gallery walk. Walks with a value of -inf are excluded.
        """
        assert self.backend is not None
        walk_indices = self.matcher.get_walk_indices(subject_index)
        walk_indices = walk_indices[_find_top_indices(walk_similarities[walk_indices], _MAX_REFERENCE_WALKS)]
        walk_indices = walk_indices[walk_similarities[walk_indices] > -np.inf]
        references = self.cosine_scorer.get_embeddings(walk_indices)
        max_similarity = float(walk_similarities[walk_indices[0]])
        return self.backend.calibrate_score(probes, references, max_similarity, self.matcher.subject_ids[subject_index])

    def _decide_match(
        self,
        probes: np.ndarray,
        walk_similarities: np.ndarray,
        subject_index: int,
        ranking: np.ndarray,
        target_fpir: float,
        subject_count: int,
    ) -> Verdict:
        """Accept `subject_index` if its FPIR is at most `target_fpir` and no runner-up in `ranking` is too close."""
        similarity = float(walk_similarities[self.matcher.get_walk_indices(subject_index)].max())
        if self.backend is None:
            return Verdict(False, similarity, reason=_UNCALIBRATED_REASON)
        calibrated = self.calibrate_score(probes, walk_similarities, subject_index)
        verdict = _build_verdict(calibrated, similarity, target_fpir, subject_count)
        if verdict.same:
            z_threshold = compute_z_threshold(target_fpir, subject_count)
            ambiguous_z = max(calibrated.z_score - MIN_Z_MARGIN, z_threshold - _RUNNER_UP_Z_TOLERANCE)
            runners_up = [index for index in ranking if index != subject_index][:_MAX_RUNNERS_UP]
            if any(
                self.calibrate_score(probes, walk_similarities, index).z_score > ambiguous_z for index in runners_up
            ):
                return replace(verdict, same=False, reason=_AMBIGUOUS_REASON)
        return verdict

    def _rank_subjects(self, walk_scores: np.ndarray, count: int) -> np.ndarray:
        """Return the indices of the `count` subjects with the highest `walk_scores`, in descending order of score."""
        return _find_top_indices(self.matcher.reduce_by_subject(walk_scores[None])[0], count)

    def _sample_enrolled_subjects(self) -> dict[str, np.ndarray]:
        """Return the embeddings that the enrolled walks contribute to the cohort, by subject ID."""
        subject_ids = self.matcher.subject_ids
        indices = np.random.default_rng(0).permutation(len(subject_ids))[:MAX_COHORT_SUBJECTS].tolist()
        return {
            subject_ids[index]: self.cosine_scorer.get_embeddings(
                self.matcher.get_walk_indices(index)[:MAX_COHORT_WALKS]
            )
            for index in indices
        }

    def _make_candidate(self, subject_index: int, walk_scores: np.ndarray) -> Candidate:
        walk_indices = self.matcher.get_walk_indices(subject_index)
        best_index = walk_indices[walk_scores[walk_indices].argmax()]
        subject_id = self.matcher.subject_ids[subject_index]
        return Candidate(subject_id, float(walk_scores[best_index]), int(self.walk_ids[best_index]))


def verify_embeddings(method: Method, first: np.ndarray, second: np.ndarray, target_fmr: float) -> Verdict:
    """Decide at `target_fmr` whether the embeddings `first` and `second` of `method` belong to the same subject."""
    backend = ScoreBackend.create(method)
    # Taking the weaker of the two directions makes the result independent of the order of the arguments.
    verdicts = verify_probes(backend, first, second, target_fmr), verify_probes(backend, second, first, target_fmr)
    return min(verdicts, key=lambda verdict: (verdict.same, verdict.log10_lr or 0, verdict.score or 0))


def verify_probes(
    backend: ScoreBackend | None, probes: np.ndarray, references: np.ndarray, target_fmr: float
) -> Verdict:
    """Decide at `target_fmr` whether the embeddings `probes` belong to the subject of the embeddings `references`."""
    similarities = (l2_normalize(probes) @ l2_normalize(references).T).mean(axis=0)
    similarity = float(similarities.max())
    if backend is None:
        return Verdict(False, similarity, reason=_UNCALIBRATED_REASON)
    nearest_references = references[_find_top_indices(similarities, _MAX_REFERENCE_WALKS)]
    return _build_verdict(backend.calibrate_score(probes, nearest_references, similarity), similarity, target_fmr, 1)


def _build_verdict(calibrated: CalibratedScore, similarity: float, target_fpir: float, subject_count: int) -> Verdict:
    """Accept `calibrated` if its FPIR in a search among `subject_count` subjects is at most `target_fpir`."""
    estimated_fpir = calibrated.estimate_fpir(subject_count)
    is_accepted = estimated_fpir <= target_fpir
    return Verdict(
        same=is_accepted,
        score=similarity,
        threshold=calibrated.compute_threshold(target_fpir, subject_count),
        reason=None if is_accepted else _BELOW_THRESHOLD_REASON,
        chance=floor_chance(estimated_fpir, target_fpir),
        log10_lr=calibrated.log10_lr,
    )


def _find_top_indices(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest `scores`, in descending order of score."""
    indices = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    order = np.argsort(-scores[indices], kind="stable")
    return indices[order]
