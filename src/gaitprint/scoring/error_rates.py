"""Conversion between calibrated z-scores and the false-positive identification rate (FPIR) that decisions use.

For a search of one subject, the FPIR equals the false match rate (FMR).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from gaitprint.errors import UsageError

DEFAULT_FAR = 0.01
MAX_FAR = 0.5
MAX_POSSIBLE_MATCH_FPIR = 0.1
"""A rejected top candidate with an estimated FPIR up to this value is reported as "possibly"."""
_MIN_CALIBRATED_FAR = 0.001
"""The lowest rate that the bundled impostor statistics support."""
_MIN_REPORTED_CHANCE = 0.0001
"""No measurement supports an estimate below this rate."""
_MIN_OBSERVED_ERRORS = 3  # the rule of three
_STANDARD_NORMAL = NormalDist()
_TAIL_START_Z_SCORE = -_STANDARD_NORMAL.inv_cdf(0.002)
"""Impostor scores are measured up to this z-score."""
_TAIL_SLOPE = 0.6
"""Beyond `_TAIL_START_Z_SCORE`, look-alikes make real impostor scores spread 1 / this times as far as a Gaussian's."""


@dataclass(frozen=True)
class CalibratedScore:
    """The calibrated comparison of one or more probe walks with one subject.

    Attributes:
        z_score: the standard normal quantile whose upper tail probability is the FMR of this comparison.
        log10_lr: the base-10 logarithm of the likelihood ratio of one subject to two.
        z_score_to_similarity: maps a z-score to the cosine similarity at which this comparison would reach it.
    """

    z_score: float
    log10_lr: float
    z_score_to_similarity: Callable[[float], float]

    def estimate_fpir(self, subject_count: int) -> float:
        """Return the FPIR of this score in a search among `subject_count` subjects."""
        return estimate_fpir(self.z_score, subject_count)

    def compute_threshold(self, target_fpir: float, subject_count: int) -> float:
        """Return the cosine similarity at which the FPIR among `subject_count` subjects equals `target_fpir`."""
        return self.z_score_to_similarity(compute_z_threshold(target_fpir, subject_count))


def estimate_fpir(z_score: float, subject_count: int) -> float:
    """Return the FPIR of a search among `subject_count` independent subjects: 1 - (1 - FMR) ** subject_count.

    The FMR is the standard normal tail probability above `z_score`.
    """
    fmr = min(_STANDARD_NORMAL.cdf(-z_score), 1 - 1e-12)
    return -math.expm1(subject_count * math.log1p(-fmr))


def widen_tail(z_scores: np.ndarray) -> np.ndarray:
    """Map `z_scores` of a Gaussian model of impostors to those of a model with a heavier upper tail."""
    return z_scores - (1 - _TAIL_SLOPE) * np.maximum(z_scores - _TAIL_START_Z_SCORE, 0)


def narrow_tail(z_score: float) -> float:
    """Return the value that `widen_tail` maps to `z_score`."""
    return z_score + (1 / _TAIL_SLOPE - 1) * max(z_score - _TAIL_START_Z_SCORE, 0)


def correct_for_attempts(z_score: float, attempt_count: float) -> float:
    """Return `z_score` after the Šidák correction for the best of `attempt_count` independent attempts."""
    fmr = _STANDARD_NORMAL.cdf(-z_score)
    if attempt_count == 1 or not 1e-300 < fmr < 1 - 1e-9:
        return z_score
    corrected_fmr = -math.expm1(attempt_count * math.log1p(-fmr))
    return -_STANDARD_NORMAL.inv_cdf(min(corrected_fmr, 1 - 1e-12))


def floor_chance(estimated_fpir: float, target_fpir: float) -> float:
    """Return `estimated_fpir` for reporting: at least `_MIN_REPORTED_CHANCE`, or `target_fpir` if that is lower."""
    return max(estimated_fpir, min(_MIN_REPORTED_CHANCE, target_fpir))


def compute_z_threshold(target_fpir: float, subject_count: int) -> float:
    """Return the z-score at which `estimate_fpir` equals `target_fpir` for `subject_count` subjects."""
    fmr = -math.expm1(math.log1p(-target_fpir) / subject_count)
    return -_STANDARD_NORMAL.inv_cdf(fmr)


def validate_far(far: float, subject_count: int) -> None:
    """Raise `UsageError` unless `far` is in (0, MAX_FAR] and can be estimated from `subject_count` subjects.

    Below `_MIN_CALIBRATED_FAR`, the rule of three requires at least 3 / `far` subjects.
    """
    if not 0 < far <= MAX_FAR:
        raise UsageError("--far", f"must be in (0, {MAX_FAR}], got {far:g}", "use 0.01 for 1%")
    required_count = _MIN_OBSERVED_ERRORS / far
    if far < _MIN_CALIBRATED_FAR and subject_count < required_count:
        cause = f"{far:g} requires {required_count:,.0f} enrolled subjects, got {subject_count}"
        raise UsageError("--far", cause, f"use at least {_MIN_CALIBRATED_FAR}")
