"""Reduction of the frame rate to what a recognition method needs."""

import numpy as np

from gaitprint.core.track import Track

_FULL_RATE_S = 1.2
"""A walk keeps every frame for about its first gait cycle, because the embedding of a short walk needs them all."""
_MAX_OBSERVATION_AGE_S = 0.3
_INTERVAL_TOLERANCE_S = 1e-3


class FrameSampler:
    """Selects at least `min_fps` frames per second, or every frame if `min_fps` is None."""

    def __init__(self, min_fps: float | None) -> None:
        self._max_interval_s = 1 / min_fps + _INTERVAL_TOLERANCE_S if min_fps else 0
        self._previous_s = self._last_selected_s = -np.inf

    def select_frame(self, time_s: float) -> bool:
        """Return whether the frame at `time_s` is needed for `min_fps`. Call this for every frame, in order."""
        expected_next_s, self._previous_s = 2 * time_s - self._previous_s, time_s
        is_selected = expected_next_s - self._last_selected_s > self._max_interval_s
        if is_selected:
            self._last_selected_s = time_s
        return is_selected


def needs_every_frame(track: Track, time_s: float) -> bool:
    """Return whether `track` is in the first gait cycle of a walk at `time_s`."""
    observations = track.observations
    is_recent = bool(observations) and time_s - observations[-1].time_s < _MAX_OBSERVATION_AGE_S
    return is_recent and time_s - observations[0].time_s < _FULL_RATE_S
