"""Sequential identification of a track: repeated searches whose false-positive rates sum to at most the target.

This is alpha spending with a union bound, which holds however the searches are correlated.
"""

from collections import deque
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gaitprint.methods.matcher import MatcherConfig
from gaitprint.scoring.error_rates import MAX_FAR, estimate_fpir
from gaitprint.scoring.results import IdentificationResult, select_possible_name
from gaitprint.scoring.search_index import verify_embeddings

_MAIN_SEARCH_NUMBER = 2
"""The search that covers about two gait cycles, and that spends most of the target FPIR."""
_EARLY_FPIR_FRACTION = 0.1
_LATE_FPIR_FRACTION = 0.3
"""The fraction of the target FPIR that is left for all searches after the main one."""
_MAX_WINDOWS = 16
_MIN_SUPPORT_Z = 2.0
"""A name is shown only while the latest window alone matches it this well, as 2% of other people's windows do."""
_MIN_SWITCH_FMR = 0.5
"""A window with a higher FMR against its own track shows another person. The same person's stays below 0.25."""
_MIN_UNSUPPORTED_SWITCH_FMR = 0.05
"""The lower limit for a window that also fails to support the track's name."""


class EmbeddingIndex(Protocol):
    config: MatcherConfig
    subject_count: int

    def identify_embeddings(self, probes: np.ndarray, top: int, target_fpir: float) -> IdentificationResult: ...


@dataclass(frozen=True)
class ProvisionalDecision:
    """The `name`, `possibly` and `chance` of a `Match`, with `chance` corrected for repeated searches."""

    name: str | None = None
    possibly: str | None = None
    chance: float | None = None


@dataclass(frozen=True, eq=False)
class Window:
    """The `embedding` of the part of a track from `start_s` to `end_s`."""

    start_s: float
    end_s: float
    embedding: np.ndarray


def compute_spent_fraction(search_count: int) -> float:
    """Return the fraction of the target FPIR that the first `search_count` searches spend. Its limit is 1."""
    if search_count < _MAIN_SEARCH_NUMBER:
        return _EARLY_FPIR_FRACTION * search_count
    return 1 - _LATE_FPIR_FRACTION * _MAIN_SEARCH_NUMBER / search_count


class TrackEvidence:
    """The recent windows of one track, and the provisional decision that they support at `target_fpir`."""

    def __init__(self, target_fpir: float) -> None:
        self.search_count = 0
        self.decision = ProvisionalDecision()
        self.target_fpir = target_fpir
        self._accepted: ProvisionalDecision | None = None
        self._windows: deque[Window] = deque(maxlen=_MAX_WINDOWS)

    @property
    def is_initial(self) -> bool:
        """Whether the main search is still to come."""
        return self.search_count < _MAIN_SEARCH_NUMBER

    def clear_windows(self) -> None:
        """Discard the evidence and the decision. The FPIR that has been spent is not refunded."""
        self._windows.clear()
        self.decision, self._accepted = ProvisionalDecision(), None

    def add_window(self, window: Window, index: EmbeddingIndex, is_main_search: bool) -> bool:
        """Update `decision` with `window`. Return false, and clear the evidence, if it shows another person.

        Args:
            is_main_search: whether to skip the early search, because no more evidence is expected soon.
        """
        spent_fraction = compute_spent_fraction(self.search_count)
        self.search_count = max(self.search_count + 1, _MAIN_SEARCH_NUMBER * is_main_search)
        if self._accepted:
            is_same_subject = self._check_accepted_name(self._accepted, window, index)
        elif is_same_subject := self._estimate_fmr(window, index) <= _MIN_SWITCH_FMR:
            self._append_window(window)
            self._search_windows(index, compute_spent_fraction(self.search_count) - spent_fraction)
        if not is_same_subject:
            self.clear_windows()
        return is_same_subject

    def _search_windows(self, index: EmbeddingIndex, fpir_fraction: float) -> None:
        result = index.identify_embeddings(_pool_windows(list(self._windows)), 1, fpir_fraction * self.target_fpir)
        chance = None if result.estimated_fpir is None else min(1.0, result.estimated_fpir / fpir_fraction)
        if result.subject_id is None:
            self.decision = ProvisionalDecision(None, select_possible_name(result.candidates[0].name, chance), chance)
        else:
            self.decision = self._accepted = ProvisionalDecision(result.subject_id, chance=chance)

    def _check_accepted_name(self, accepted: ProvisionalDecision, window: Window, index: EmbeddingIndex) -> bool:
        """Show `accepted` only if `window` supports it, and return whether the track may still be that subject.

        One poor window withdraws the name. The next restores it, which names nobody new, or confirms a switch.
        """
        max_fpir = max(estimate_fpir(_MIN_SUPPORT_Z, index.subject_count), self.target_fpir)
        result = index.identify_embeddings(window.embedding[None], 1, self.target_fpir)
        if result.candidates[0].name == accepted.name and (result.estimated_fpir or 0) <= max_fpir:
            self._append_window(window)
            self.decision = accepted
            return True
        was_supported = self.decision is accepted
        self.decision = ProvisionalDecision()
        return was_supported and self._estimate_fmr(window, index) <= _MIN_UNSUPPORTED_SWITCH_FMR

    def _append_window(self, window: Window) -> None:
        if self._windows and window.start_s <= self._windows[-1].start_s:
            self._windows.pop()
        self._windows.append(window)

    def _estimate_fmr(self, window: Window, index: EmbeddingIndex) -> float:
        """Return the FMR of `window` against the windows that lie mostly before it, or 0 if that is unknown."""
        earlier = [other for other in self._windows if (other.start_s + other.end_s) / 2 < window.start_s]
        if not earlier:
            return 0
        method = index.config.methods[0]
        return verify_embeddings(method, _pool_windows(earlier), window.embedding[None], MAX_FAR).chance or 0


def _pool_windows(windows: list[Window]) -> np.ndarray:
    """Return the mean embedding of `windows`, shape (1, dimension). They overlap, so they count as one walk."""
    durations_s = [window.end_s - window.start_s for window in windows]
    embeddings = np.array([window.embedding for window in windows], np.float32)
    return np.average(embeddings, axis=0, weights=durations_s)[None].astype(np.float32)
