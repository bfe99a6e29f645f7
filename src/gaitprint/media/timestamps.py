"""Correction of unreliable video timestamps."""

import math
from collections.abc import Callable

from gaitprint.utils.advice import select_advice

# A frame is early if its interval is below both limits; the ratio is relative to the nominal frame interval.
_EARLY_INTERVAL_S = 0.012
_EARLY_INTERVAL_RATIO = 0.3
_MIN_EARLY_FRAMES = 3
_MIN_JUMP_S = 1.0
"""A longer interval is a timestamp jump if it interrupts continuous motion, and otherwise a pause."""
_MIN_JUMP_FRAMES = 4
_MIN_PLAUSIBLE_INTERVAL_S = 1 / 60
_MAX_PLAUSIBLE_INTERVAL_S = 1 / 5


class TimestampCorrector:
    """A mapping from raw timestamps to strictly increasing times that start at 0.

    It corrects bursts (in streams that are timestamped on arrival), stalled clocks, clock resets and forward jumps.
    Pauses in the recording are kept, whatever their length.

    Args:
        frame_interval_s: the interval given to frames whose timestamps are missing or wrong.
        nominal_interval_s: the interval that the stream declares. Timestamps that follow it are never corrected.

    Attributes:
        raw_duration_s: the duration so far according to the uncorrected timestamps.
    """

    def __init__(self, frame_interval_s: float, nominal_interval_s: float = math.inf) -> None:
        self.frame_interval_s = frame_interval_s
        self.raw_duration_s = 0.0
        self._nominal_interval_s = nominal_interval_s
        self._time_s = -frame_interval_s
        self._previous_interval_s = frame_interval_s
        self._previous_timestamp_s: float | None = None
        self._early_frame_count = 0
        self._jump_count = 0
        self._reset_burst()

    def correct_timestamp(self, timestamp_s: float | None, is_continuous: Callable[[], bool]) -> float:
        """Return the corrected time in seconds of the next frame, whose raw timestamp is `timestamp_s`.

        Args:
            is_continuous: returns whether the image content continues from the previous frame without a time gap.
        """
        previous_s, self._previous_timestamp_s = self._previous_timestamp_s, timestamp_s
        # Timestamps decrease where concatenated recordings reset the clock.
        if timestamp_s is None or previous_s is None or timestamp_s < previous_s:
            self.raw_duration_s += self.frame_interval_s
            self._time_s += self.frame_interval_s
        else:
            self.raw_duration_s += timestamp_s - previous_s
            self._previous_interval_s = self._correct_interval(timestamp_s - previous_s, is_continuous)
            self._time_s += self._previous_interval_s
        return self._time_s

    @property
    def time_s(self) -> float:
        """The corrected time of the latest frame."""
        return self._time_s

    @property
    def warning(self) -> str | None:
        """A description of the corrections applied so far, or None if there were no significant ones."""
        # These strings are stored in `Walk.warnings`, and therefore in walk files.
        if self._early_frame_count >= _MIN_EARLY_FRAMES:
            remedy = select_advice(command_line="give --fps", web="set speed")
            return (
                "its frames' times are stuck or come in bursts, so they were spaced evenly at "
                f"{1 / self.frame_interval_s:.3g} a second; {remedy} if that is wrong"
            )
        if self._jump_count:
            return f"its clock jumps ahead {self._jump_count} time(s); the gap was closed"
        return None

    def _reset_burst(self) -> None:
        self._burst_frame_count = 0
        self._burst_duration_s = 0.0
        self._inserted_s = 0.0

    def _correct_interval(self, raw_interval_s: float, is_continuous: Callable[[], bool]) -> float:
        self._burst_frame_count += 1
        self._burst_duration_s += raw_interval_s
        expected_interval_s = min(self.frame_interval_s, self._nominal_interval_s)
        if raw_interval_s < min(_EARLY_INTERVAL_S, _EARLY_INTERVAL_RATIO * expected_interval_s):
            self._early_frame_count += 1
            self._inserted_s += self.frame_interval_s - raw_interval_s
            return self.frame_interval_s

        is_burst = self._burst_frame_count > _MIN_EARLY_FRAMES
        mean_interval_s = self._burst_duration_s / self._burst_frame_count
        inserted_s = self._inserted_s
        self._reset_burst()
        if is_burst and _MIN_PLAUSIBLE_INTERVAL_S < mean_interval_s < _MAX_PLAUSIBLE_INTERVAL_S:
            # The mean over a complete burst and the delay after it estimates the true frame interval.
            self.frame_interval_s += (mean_interval_s - self.frame_interval_s) / 2
            return self.frame_interval_s

        interval_s = max(raw_interval_s - inserted_s, min(raw_interval_s, self.frame_interval_s))
        # At a recorder's idle rate every interval is long, so a jump must also far exceed the previous interval.
        jump_threshold_s = max(_MIN_JUMP_S, _MIN_JUMP_FRAMES * max(self.frame_interval_s, self._previous_interval_s))
        if interval_s > jump_threshold_s and is_continuous():
            self._jump_count += 1
            return self.frame_interval_s
        return interval_s
