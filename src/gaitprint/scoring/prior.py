"""The interface of a prior: the calibration of a comparison that needs no unlabeled walks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class PriorScores:
    """Calibrated comparisons of probes with references.

    Attributes:
        z_scores: standard normal for impostors, shape (probe_count, reference_count).
        compute_threshold: maps (reference index, z-score, observed cosine similarity) to the cosine similarity at
            which the first probe would reach that z-score.
    """

    z_scores: np.ndarray
    compute_threshold: Callable[[int, float, float], float]


class Prior[Batch](Protocol):
    """Predicts the impostor scores of a method.

    A `Batch` holds pooled samples in the prior's own representation. It can be indexed by an array.

    Attributes:
        is_conservative: whether it predicts the scores of the worst camera, which are too high at most others.
        max_impostor_z_score: two samples with a higher result of `score_pairs` may be of one subject.
    """

    is_conservative: bool
    max_impostor_z_score: float

    def pool_samples(self, samples: Sequence[np.ndarray]) -> tuple[Batch, np.ndarray]:
        """Pool each of `samples`, an array of one subject's embeddings.

        Returns:
            The batch, and the unit-length mean embedding of each sample.
        """

    def score_pairs(self, probes: Batch, references: Batch) -> np.ndarray:
        """Return approximate z-scores, which suffice to tell whether two samples are of one subject."""

    def calibrate_pairs(
        self, probes: Batch, references: Batch, is_impostor: np.ndarray, has_camera_margin: bool
    ) -> PriorScores:
        """Calibrate each pair.

        Args:
            is_impostor: shape (enrolled_count,); false for the subject of `references`.
            has_camera_margin: whether the FMR should hold at each camera, and not only on average over cameras.
        """

    def compute_neighbor_margins(self, references: Batch, members: Batch, scores: np.ndarray) -> np.ndarray:
        """Return the excess of each pair's Fisher z in `scores` over that of a member with the reference's conditions.

        It is 0 if the prior cannot tell.
        """

    def estimate_mismatches(self, references: Batch, members: Batch) -> np.ndarray:
        """Return the difference in capture conditions of each pair, from 0 to 1. It is 0 if the prior cannot tell."""

    def summarize_subjects(self, subject_embeddings: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Return statistics of non-enrolled subjects that identify none of them, by storage key."""
