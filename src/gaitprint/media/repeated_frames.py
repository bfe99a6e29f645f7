"""Removal of the repeated frames with which recorders fill a constant frame rate."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gaitprint.media.frame_differences import (
    THUMBNAIL_SIZE,
    compute_change_mask,
    has_motion,
    is_covered,
    is_motion_continuous,
)
from gaitprint.media.frames import MIN_FRAME_INTERVAL_S, Frame

_MAX_BUFFERED_S = 1.1
"""Recorders pad each second, and a longer freeze ends a walk whether or not its frames are removed."""
_MAX_REPEAT_AREA_RATIO = 0.02
"""A repeated frame differs from its original by at most this fraction of the preceding motion: codec noise."""
_MIN_FREEZE_S = 0.19
"""Shorter repeats come from frame rate conversion, and are removed without a warning."""
_MIN_REPORTED_FREEZES = 2


class RepeatedFrameFilter:
    """Removes repeats that interrupt motion. Identical frames of a static scene are kept.

    If the motion resumes where it stopped, the repeats were padding, and the run of frames before them is spread
    over their duration. Otherwise they replaced lost frames, and their removal leaves a gap.
    """

    def __init__(self) -> None:
        self._run: list[Frame] = []
        self._is_buffering = True
        self._padded_interval_s: float | None = None
        self._freeze_count = 0
        self._padding_count = 0

    @property
    def warning(self) -> str | None:
        """A description of the freezes removed so far, or None if there were no significant ones."""
        if self._freeze_count < _MIN_REPORTED_FREEZES:
            return None
        correction = ", and the others were spaced evenly" if self._padding_count else ""
        return f"the video freezes {self._freeze_count} times; the repeated frames were removed{correction}"

    def filter_frames(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Yield `frames` without repeats, at strictly increasing times, after a delay of about a second at most."""
        last_time_s = -np.inf
        for frame in self._remove_repeats(frames):
            # The last run of a padded walk may extend over the static frames that follow it.
            if frame.time_s - last_time_s > MIN_FRAME_INTERVAL_S / 2:
                last_time_s = frame.time_s
                yield frame

    def _remove_repeats(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        repeats: list[Frame] = []
        original: np.ndarray | None = None
        original_time_s = 0.0
        motion_mask: np.ndarray | None = None
        for frame in frames:
            thumbnail = frame.planar_image.resize_to_gray(THUMBNAIL_SIZE)
            change_mask = compute_change_mask(thumbnail if original is None else original, thumbnail)
            is_moving = has_motion(change_mask)
            elapsed_s = frame.time_s - original_time_s
            if motion_mask is not None and elapsed_s <= _MAX_BUFFERED_S:
                if np.count_nonzero(change_mask) <= _MAX_REPEAT_AREA_RATIO * np.count_nonzero(motion_mask):
                    repeats.append(frame)
                    continue
                if repeats and is_moving and is_covered(motion_mask, change_mask):
                    repeats.clear()
                    yield from self._end_run_at_freeze(frame, elapsed_s, is_motion_continuous(motion_mask, change_mask))
            if repeats or not is_moving:
                yield from self._end_run()
                yield from repeats
                repeats.clear()
            original, original_time_s = thumbnail, frame.time_s
            motion_mask = change_mask if is_moving else None
            if is_moving:
                yield from self._extend_run(frame)
            else:
                yield frame
        yield from self._end_run()
        yield from repeats

    def _extend_run(self, frame: Frame) -> list[Frame]:
        """Buffer `frame`. Return the buffered frames if the run is too long to be followed by padding."""
        self._run.append(frame)
        if self._is_buffering and frame.time_s - self._run[0].time_s <= _MAX_BUFFERED_S:
            return []
        self._padded_interval_s = None
        run = self._end_run()
        self._is_buffering = False
        return run

    def _end_run_at_freeze(self, next_frame: Frame, duration_s: float, is_continuous: bool) -> list[Frame]:
        """Return the run before a freeze of `duration_s`, spread up to `next_frame` if the motion `is_continuous`."""
        is_freeze = duration_s >= _MIN_FREEZE_S
        self._freeze_count += is_freeze and len(self._run) != 1  # a run of one frame is only a low frame rate
        interval_s = None
        if is_freeze and is_continuous and len(self._run) > 1:
            self._padding_count += 1
            interval_s = (next_frame.time_s - self._run[0].time_s) / len(self._run)
        self._padded_interval_s = interval_s
        run = self._end_run()
        self._padded_interval_s = interval_s
        return run

    def _end_run(self) -> list[Frame]:
        """Return and clear the buffered run, retimed if it follows or precedes padding."""
        run, interval_s = self._run, self._padded_interval_s
        self._run, self._padded_interval_s, self._is_buffering = [], None, True
        if interval_s is None:
            return run
        return [replace(frame, time_s=round(run[0].time_s + index * interval_s, 6)) for index, frame in enumerate(run)]
