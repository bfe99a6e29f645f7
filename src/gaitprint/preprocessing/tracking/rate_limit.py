"""A limit on the rate of segmentations that yield no usable mask, for each region along the frame edge."""

import math
from collections import deque

from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.segmentation.crops import PersonLocation

MAX_CANDIDATE_LOAD, MAX_TRACK_LOAD = 5.0, 7.0
"""The number of failures that a region may have in a burst. A person who enters the frame causes about four."""
_DECAY_TIME_S = 4.0
"""The sustained rate of failures is the maximum load divided by this."""
_HISTORY_S = 3 * _DECAY_TIME_S
_RADIUS_HEIGHTS, _MIN_RADIUS_WIDTHS = 0.5, 0.1
_MAX_EDGE_DISTANCE_HEIGHTS = 1.5
"""Farther from the edge, failures come from occlusions in a crowd, after which a person must be found at once."""
_MIN_HEIGHT_RATIO = 0.5
"""A failure of less than this relative height is ignored, so that clutter does not delay a larger person."""


class RegionalRateLimiter:
    """Sums recent failures by location, with exponential decay.

    A person who stands at the frame edge enters the background model, and their motion then appears as fragments.
    These are short-lived, so the backoff of a single track or candidate does not limit them.
    """

    def __init__(self) -> None:
        self._failures: deque[tuple[float, PersonLocation]] = deque()

    def record_failure(self, location: PersonLocation, time_s: float) -> None:
        self._failures.append((time_s, location))
        while self._failures[0][0] < time_s - _HISTORY_S:
            self._failures.popleft()

    def compute_load(self, location: PersonLocation, context: FrameContext) -> float:
        """Return the decayed number of failures near `location`, at the time of `context`."""
        width, height = context.pyramid.frame.size
        time_s, min_radius_px = context.pyramid.time_s, _MIN_RADIUS_WIDTHS * max(width, height)
        edge_distance_px = min(location.x, location.y, width - location.x, height - location.y)
        if edge_distance_px > _MAX_EDGE_DISTANCE_HEIGHTS * location.height + min_radius_px / 2:
            return 0.0
        return sum(
            math.exp((failure_s - time_s) / _DECAY_TIME_S)
            for failure_s, failed in self._failures
            if failed.height > _MIN_HEIGHT_RATIO * location.height
            and max(abs(failed.x - location.x), abs(failed.y - location.y))
            < max(_RADIUS_HEIGHTS * max(failed.height, location.height), min_radius_px)
        )
