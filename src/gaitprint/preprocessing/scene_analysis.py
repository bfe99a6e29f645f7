"""The pipeline stage between decoding and tracking: frame selection, camera pose, background and foreground."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gaitprint.errors import InputError
from gaitprint.media.frames import MIN_FRAME_INTERVAL_S, Frame
from gaitprint.preprocessing.background.estimator import BackgroundEstimator, SceneItem
from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.frame_sampling import FrameSampler


class SceneAnalyzer:
    """Converts frames to contexts. It never reads the tracks, so it can run ahead of the tracker on another thread.

    Args:
        source: the label of the stream in errors.
        min_fps: the rate at which frames are analyzed; the others are deferred. None analyzes every frame.
        motion_tolerance: as for `BackgroundEstimator`.
    """

    def __init__(self, source: str, min_fps: float | None, motion_tolerance: float = 1.0) -> None:
        self._source = source
        self._sampler = FrameSampler(min_fps)
        self._estimator = BackgroundEstimator(motion_tolerance)
        self._last_time_s = self._last_accepted_s = -np.inf
        self.frame_count = 0

    def accept_frame(self, frame: Frame) -> Frame | None:
        """Validate and count `frame`. Return it with a number, or None if it follows the previous one too closely."""
        if not self._last_time_s < frame.time_s < np.inf:
            cause = f"time_s must be finite and greater than {self._last_time_s}, got {frame.time_s}"
            raise InputError(self._source, cause, "pass strictly increasing timestamps")
        self.frame_count += 1
        self._last_time_s = frame.time_s
        if frame.time_s - self._last_accepted_s < MIN_FRAME_INTERVAL_S:
            return None
        self._last_accepted_s = frame.time_s
        return frame if frame.number else replace(frame, number=self.frame_count)

    def analyze_frame(self, frame: Frame, has_tracks: bool, has_masks: bool) -> Iterator[SceneItem]:
        """Yield the items that the accepted `frame` completes.

        Args:
            has_tracks: whether an external tracker supplies the people, which needs every frame but no foreground.
            has_masks: whether it also supplies their masks.
        """
        if not (self._sampler.select_frame(frame.time_s) or has_tracks):
            yield from self._estimator.defer_frame(frame)
            return
        for item in self._estimator.push_frame(frame, has_masks):
            if isinstance(item, FrameContext) and not (has_tracks or item.background.is_invalid):
                _ = item.foreground_mask  # cached, so that the tracker's thread need not compute it
            yield item

    def flush(self) -> Iterator[SceneItem]:
        """Yield the items of the buffered frames, and a shot boundary."""
        yield from self._estimator.flush()
        yield None
