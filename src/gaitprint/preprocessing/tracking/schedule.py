"""Exponential backoff for the segmentation of a person whose masks are unusable."""

from dataclasses import dataclass

import numpy as np

from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.segmentation.detections import Detection
from gaitprint.preprocessing.tracking.extent import has_visible_torso, is_almost_complete


@dataclass(frozen=True)
class Backoff:
    """A retry delay of `growth` times the duration of the failure beyond `grace_s`, up to `max_delay_s`."""

    grace_s: float
    growth: float
    max_delay_s: float


TRANSIENT = Backoff(grace_s=0.8, growth=0.5, max_delay_s=0.4)
"""For occlusion, contact and low contrast, which often end within a few frames."""
LOST = Backoff(grace_s=0.1, growth=0.5, max_delay_s=0.11)
"""For a person who was not found. The track times out within a few attempts."""
INTERMITTENT = Backoff(grace_s=0.1, growth=0.5, max_delay_s=0.11)
"""For an almost complete body, which may clear the frame edge in any frame without a change of its box."""
UNOBSERVED = Backoff(grace_s=0.1, growth=0.5, max_delay_s=0.3)
"""For a truncated person, if there is no foreground mask to show when they leave the edge."""
PERSISTENT = Backoff(grace_s=0.0, growth=1.0, max_delay_s=1.0)
"""For a person truncated by the frame edge, or for motion that is not a person. Their boxes show when this ends."""


def select_backoff(detection: Detection, context: FrameContext) -> Backoff:
    """Return the backoff after `detection`, which cannot be part of a walk."""
    if not detection.is_truncated:
        return TRANSIENT
    if context.has_background:
        return INTERMITTENT if is_almost_complete(detection) else PERSISTENT
    return INTERMITTENT if has_visible_torso(detection, context) else UNOBSERVED


class SegmentationSchedule:
    """Decides when to segment a box again. The initial state is due in every frame."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._failure_start_s = np.inf
        self._next_attempt_s = -np.inf

    def expire_delay(self) -> None:
        """Make the next attempt due now, without restarting the backoff."""
        self._next_attempt_s = -np.inf

    def is_due(self, time_s: float) -> bool:
        return time_s >= self._next_attempt_s

    def get_failure_duration(self, time_s: float) -> float:
        """Return the seconds from the first failure since the last `reset` to `time_s`, or 0 if there was none."""
        return max(time_s - self._failure_start_s, 0)

    def record_failure(self, time_s: float, backoff: Backoff) -> None:
        self._failure_start_s = min(self._failure_start_s, time_s)
        delay_s = backoff.growth * (self.get_failure_duration(time_s) - backoff.grace_s)
        self._next_attempt_s = time_s + min(delay_s, backoff.max_delay_s)
