"""Time interval arithmetic."""

from typing import Protocol


class TimeInterval(Protocol):
    """An object with a start and an end time in seconds, such as a `Walk`."""

    @property
    def start_s(self) -> float: ...

    @property
    def end_s(self) -> float: ...


def has_time_overlap(first: TimeInterval, second: TimeInterval) -> bool:
    """Return whether `first` and `second` overlap in time. Intervals that share only an endpoint do not overlap."""
    return first.start_s < second.end_s and second.start_s < first.end_s
