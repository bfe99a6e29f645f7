"""Result types of identification and verification.

The fields of `Candidate`, `Match` and `Verdict` are public attributes and JSON keys.
"""

from dataclasses import dataclass
from typing import Literal

from gaitprint.core.walk import Walk
from gaitprint.preprocessing.quality import Quality
from gaitprint.scoring.error_rates import MAX_POSSIBLE_MATCH_FPIR
from gaitprint.utils.formatting import format_time_span
from gaitprint.utils.html import render_figures

MAX_DIFFERENT_LOG10_LR = -1.0
MAX_DIFFERENT_SIMILARITY = 0.1
"""The decision 'different' needs both: at a camera that raises all similarities, mated pairs can have a low ratio."""


def select_possible_name(top_name: str, chance: float | None) -> str | None:
    """Return `top_name`, a rejected top candidate, if `chance` is low enough to report it as "possibly"."""
    return top_name if chance is not None and chance <= MAX_POSSIBLE_MATCH_FPIR else None


def format_answer(name: str | None, possibly: str | None) -> str:
    return name or (f"possibly {possibly}" if possibly else "unknown")


@dataclass(frozen=True)
class TimedAnswer:
    """An answer for a track, and the time in the stream from which it was known."""

    time_s: float
    name: str | None
    possibly: str | None

    @property
    def answer(self) -> str:
        return format_answer(self.name, self.possibly)


@dataclass(frozen=True)
class Candidate:
    """An enrolled subject in a ranking, with the `score` and `walk_id` of their highest-scoring walk."""

    name: str
    score: float
    walk_id: int


@dataclass(frozen=True)
class IdentificationResult:
    """The result of searching a gallery for one or more walks of a subject, before any quality check.

    Attributes:
        candidates: in descending order of score.
        similarity: the cosine similarity to the top candidate.
        rejection_reason: why the top candidate was rejected, or None if it was accepted.
    """

    candidates: tuple[Candidate, ...]
    similarity: float
    threshold: float | None
    estimated_fpir: float | None
    rejection_reason: str | None

    @property
    def subject_id(self) -> str | None:
        return None if self.rejection_reason else self.candidates[0].name


@dataclass(frozen=True)
class Match:
    """The identification result for one walk.

    Attributes:
        name: the identified subject, or None. If None, `reason` gives the cause and `advice` a recommendation.
        score: the top candidate's similarity score, or None if the gallery is empty.
        likeness: the cosine similarity to the top candidate. With stridenet it equals `score`.
        threshold: the `likeness` at which this walk's `chance` would equal the requested `far`.
        chance: the estimated FPIR: the fraction of non-mated probes that would match some subject at least as well.
        pooled: the number of walks that were aggregated for this result.
        timeline: the track's provisional answers and then this one; empty without provisional searches.
    """

    walk: Walk
    name: str | None
    score: float | None
    candidates: tuple[Candidate, ...]
    quality: Quality
    likeness: float | None = None
    threshold: float | None = None
    reason: str | None = None
    chance: float | None = None
    advice: str | None = None
    pooled: int = 1
    timeline: tuple[TimedAnswer, ...] = ()

    @property
    def possibly(self) -> str | None:
        """The top candidate's name, if the walk is usable and unidentified but `chance` is at most 0.1."""
        is_rejected = self.candidates and self.name is None and self.quality.usable
        return select_possible_name(self.candidates[0].name, self.chance) if is_rejected else None

    @property
    def answer(self) -> str:
        """The decision as display text: 'ada', 'possibly ada' or 'unknown'."""
        return format_answer(self.name, self.possibly)

    def _repr_html_(self) -> str:
        caption = f"{self.walk.source}, {format_time_span(self.walk.start_s, self.walk.end_s)}"
        return render_figures(self.answer, [(self.walk.picture(), caption)])


@dataclass(frozen=True)
class Verdict:
    """The result of a 1:1 verification.

    Attributes:
        same: whether the probe and the reference were accepted as the same subject.
        score: the cosine similarity, or None if there is no usable walk.
        reason: the cause of a rejection or of a missing `score`.
        chance: the estimated FMR: the fraction of impostor walks that would match this subject at least as well.
        log10_lr: the base-10 logarithm of the likelihood ratio of one subject to two; None without a calibration.
        decision: 'same' if `same`, 'different' if both `log10_lr` and `score` are low, else 'inconclusive'.
            It is always derived from those fields.
    """

    same: bool
    score: float | None
    threshold: float | None = None
    reason: str | None = None
    chance: float | None = None
    log10_lr: float | None = None
    decision: Literal["same", "different", "inconclusive"] = "inconclusive"

    def __post_init__(self) -> None:
        has_low_ratio = self.log10_lr is not None and self.log10_lr <= MAX_DIFFERENT_LOG10_LR
        is_different = has_low_ratio and self.score is not None and self.score < MAX_DIFFERENT_SIMILARITY
        object.__setattr__(self, "decision", "same" if self.same else "different" if is_different else "inconclusive")
