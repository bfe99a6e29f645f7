"""Adaptive score normalization: each comparison is measured against the cohort members nearest to its two sides."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gaitprint.scoring.impostor_model import compute_fisher_z
from gaitprint.scoring.prior import Prior

MIN_NEIGHBORS = 12
_IMPOSTOR_COUNT_RAMP = (MIN_NEIGHBORS, 30)
"""The numbers of a reference's impostors between which the weight of the cohort rises from 0 to 1."""
_NEIGHBOR_COUNT = 16
_NEIGHBOR_FRACTION_RANGE = (0.125, 0.45)
"""Bounds on the fraction of the cohort in a neighborhood.

A smaller fraction is only a few look-alikes. A larger one understates the impostor level, more so with several cameras.
"""
_COVERAGE_FRACTION = 0.3
"""A reference's coverage score is its mean over this fraction of the cohort, without the nearer half of its neighbors.

The nearest few members of a large cohort can score high even if it is from another camera.
"""
_NEIGHBOR_PAIR_TOLERANCE_SPREADS = 0.85
"""A coverage score may be this much lower than the scores among the neighbors."""
_ENROLLED_TOLERANCE_SPREADS = 0.2
"""The enrolled subjects' mean coverage score may be this much lower than the scores among them."""
_COVERAGE_RAMP_SPREADS = (-0.2, 0.2)
"""The margins of coverage between which the weight of the cohort rises from 0 to 1."""
_PRIOR_MARGIN_RAMP = (-0.05, 0.05)
"""The same for the mean of `Prior.compute_neighbor_margins`, less a reference's excess mismatch with its neighbors."""
_PRIOR_TOLERANCE_BY_ENROLLED_COUNT = (0, 1, 4), (0.17, -0.2, 0.17)
"""Added to that margin. It is the only test of a cohort for one enrolled subject, whereas several test it directly.

Without enrolled subjects, the cohort consists of the compared walks themselves.
"""


@dataclass(frozen=True)
class Neighborhoods:
    """The relation of a batch of samples to a cohort. The first three arrays have shape (sample_count, member_count).

    Attributes:
        scores: the Fisher z of the cosine similarity to each member.
        is_impostor: false for the members that may be the sample's subject.
        weights: average over the sample's neighbors, which are its highest-scoring impostors.
        spreads: the standard deviation of the scores among each sample's neighbors.
        cohort_weights: for each sample, from 0 to 1: whether the cohort has enough members recorded like it.
    """

    scores: np.ndarray
    is_impostor: np.ndarray
    weights: np.ndarray
    spreads: np.ndarray
    cohort_weights: np.ndarray

    def __getitem__(self, indices: np.ndarray) -> Neighborhoods:
        return Neighborhoods(*(getattr(self, field.name)[indices] for field in fields(self)))


def compute_impostor_levels(probes: Neighborhoods, references: Neighborhoods) -> np.ndarray:
    """Return, for each pair of `probes` and `references`, the mean score of each side against the other's neighbors."""

    def sum_cross_terms(probe_values: np.ndarray, reference_values: np.ndarray) -> np.ndarray:
        probe_sums = (probe_values * probes.is_impostor) @ references.weights.T
        return probe_sums + probes.weights @ (reference_values * references.is_impostor).T

    total_weights = sum_cross_terms(probes.is_impostor, references.is_impostor)
    return sum_cross_terms(probes.scores, references.scores) / np.maximum(total_weights, 1e-6)


class NeighborFinder:
    """Finds the neighbors of samples among the `enrolled` subjects and the `unlabeled` cluster means of a cohort."""

    def __init__(self, prior: Prior[Any], enrolled: Sequence[np.ndarray], unlabeled: np.ndarray) -> None:
        self._prior = prior
        self._members, self._vectors = prior.pool_samples([*enrolled, *(embedding[None] for embedding in unlabeled)])
        scores = compute_fisher_z(self._vectors @ self._vectors.T)
        is_impostor = prior.score_pairs(self._members, self._members) < prior.max_impostor_z_score
        is_impostor[: len(enrolled), : len(enrolled)] = True
        np.fill_diagonal(is_impostor, False)
        pair_values = np.ones_like(scores), scores, scores**2, prior.estimate_mismatches(self._members, self._members)
        self._impostor_pair_values = np.array(pair_values, np.float32) * is_impostor
        min_count, max_count = np.multiply(_NEIGHBOR_FRACTION_RANGE, len(scores))
        self._neighbor_count = round(np.clip(_NEIGHBOR_COUNT, min_count, max_count))
        coverage_stop_rank = max(self._neighbor_count, round(_COVERAGE_FRACTION * len(scores)))
        self._coverage_ranks = slice(self._neighbor_count // 2, coverage_stop_rank)
        self._prior_tolerance = np.interp(len(enrolled), *_PRIOR_TOLERANCE_BY_ENROLLED_COUNT)
        self._enrolled_margin = np.inf
        if len(enrolled) > 1:
            rows = slice(len(enrolled))
            coverage_weights = _select_impostors(scores[rows], is_impostor[rows], self._coverage_ranks)
            enrolled_scores = scores[np.triu_indices(len(enrolled), 1)]
            self._enrolled_margin = np.vecdot(coverage_weights, scores[rows]).mean() - enrolled_scores.mean()

    def find_neighborhoods(self, batch: Any, vectors: np.ndarray, is_other_subject: np.ndarray | None) -> Neighborhoods:
        """Return the neighborhoods of `batch` and `vectors`, the result of `Prior.pool_samples`.

        Args:
            is_other_subject: for each enrolled subject, whether they differ from the samples' subject, if it is known.
        """
        scores = compute_fisher_z(vectors @ self._vectors.T)
        is_impostor = self._prior.score_pairs(batch, self._members) < self._prior.max_impostor_z_score
        if is_other_subject is not None:
            is_impostor[:, : len(is_other_subject)] = is_other_subject
        weights = _select_impostors(scores, is_impostor, slice(self._neighbor_count))
        pair_weights, *pair_sums = np.vecdot(weights @ self._impostor_pair_values, weights)
        pair_means, pair_mean_squares, pair_mismatches = pair_sums / np.maximum(pair_weights, 1e-6)
        spreads = np.sqrt(np.maximum(pair_mean_squares - pair_means**2, 1e-8))

        # A cohort from another camera fails at least one of these comparisons.
        coverage_scores = np.vecdot(_select_impostors(scores, is_impostor, self._coverage_ranks), scores)
        coverage_margins = np.minimum(
            (coverage_scores - pair_means) / spreads + _NEIGHBOR_PAIR_TOLERANCE_SPREADS,
            self._enrolled_margin / spreads + _ENROLLED_TOLERANCE_SPREADS,
        )
        # So does a cohort that lacks a distortion of the sample, such as a carried object.
        member_margins = self._prior.compute_neighbor_margins(batch, self._members, scores)
        member_margins -= self._prior.estimate_mismatches(batch, self._members)
        prior_margins = np.vecdot(weights, member_margins) + pair_mismatches + self._prior_tolerance
        cohort_weights = (
            np.interp(coverage_margins, _COVERAGE_RAMP_SPREADS, (0, 1))
            * np.interp(prior_margins, _PRIOR_MARGIN_RAMP, (0, 1))
            * np.interp(is_impostor.sum(axis=1), _IMPOSTOR_COUNT_RAMP, (0, 1))
        )
        return Neighborhoods(scores, is_impostor, weights, spreads, cohort_weights)


def _select_impostors(scores: np.ndarray, is_impostor: np.ndarray, ranks: slice) -> np.ndarray:
    """Return weights that average each row of `scores` over its impostors at `ranks`, counted from the highest."""
    indices = np.argsort(np.where(is_impostor, -scores, np.inf), axis=1)[:, ranks]
    weights = np.zeros(scores.shape, np.float32)
    weights[np.arange(len(scores))[:, None], indices] = 1
    weights *= is_impostor
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)
