"""The layout of the axis on which a report plots candidates, their threshold and impostor similarities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_BIN_COUNT = 50
_MAX_TICK_INTERVALS = 6
_IMPOSTOR_QUANTILES = (0.02, 1.0)
"""The axis covers this range of impostor similarities, so that a few poor walks do not compress it."""
_MIN_SPAN = 0.01


@dataclass(frozen=True)
class SimilarityScale:
    """An axis of cosine similarity from the first to the last of `ticks`.

    Attributes:
        bar_heights: the histogram of impostor similarities over the axis, relative to its highest bin.
    """

    ticks: list[float]
    bar_heights: list[float]

    @classmethod
    def from_similarities(cls, marked: Sequence[float], impostor: np.ndarray) -> SimilarityScale:
        """Return a scale that covers all `marked` values and the bulk of the `impostor` similarities."""
        from matplotlib.ticker import MaxNLocator

        values = [*marked, *(np.quantile(impostor, _IMPOSTOR_QUANTILES) if len(impostor) else ())]
        locator = MaxNLocator(_MAX_TICK_INTERVALS, steps=[1, 2, 5, 10])
        ticks = np.round(locator.tick_values(min(values) - _MIN_SPAN, max(values)), 6) + 0.0  # Normalizes -0.0.
        bin_counts, _ = np.histogram(impostor, _BIN_COUNT, (ticks[0], ticks[-1]))
        return cls(ticks.tolist(), (bin_counts / bin_counts.max(initial=1)).tolist())

    def compute_position(self, similarity: float) -> float:
        """Return the position of `similarity` on the axis, from 0 to 1."""
        return (similarity - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
