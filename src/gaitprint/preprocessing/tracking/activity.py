"""Detection of tracked people who stand still, and so cannot yield a walk."""

import numpy as np

from gaitprint.core.track import TrackObservation

_MIN_IDLE_S = 1.2
_FIRST_LEG_ROW = 42
# Both thresholds are below those at which `sequences.splitting` ends a pass.
_MIN_LEG_CHANGE = 0.35  # 1 - IoU
_MIN_DISPLACEMENT_HEIGHTS = 0.1
_MIN_LOG_HEIGHT_CHANGE = 0.03


class ActivityMonitor:
    """Compares each observation of a track with the last one at which the person had moved."""

    def __init__(self) -> None:
        self._anchor: TrackObservation | None = None

    def is_active(self, observation: TrackObservation) -> bool:
        """Record `observation`, and return whether the body or the legs moved in the last `_MIN_IDLE_S` seconds."""
        if self._anchor is None or _has_moved(self._anchor, observation):
            self._anchor = observation
        return observation.time_s - self._anchor.time_s < _MIN_IDLE_S


def _has_moved(first: TrackObservation, second: TrackObservation) -> bool:
    (first_x, first_y, first_height), (x, y, height) = first.world_position.tolist(), second.world_position.tolist()
    first_legs, legs = first.silhouette[_FIRST_LEG_ROW:], second.silhouette[_FIRST_LEG_ROW:]
    return bool(
        max(abs(x - first_x), abs(y - first_y)) > _MIN_DISPLACEMENT_HEIGHTS * height
        or abs(np.log(height / first_height)) > _MIN_LOG_HEIGHT_CHANGE
        or np.count_nonzero(first_legs ^ legs) > _MIN_LEG_CHANGE * np.count_nonzero(first_legs | legs)
    )
