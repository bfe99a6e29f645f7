"""Text formatting of times and walk lists for messages and reports."""

from collections.abc import Sequence
from typing import Protocol

_MAX_LISTED_WALKS = 20


class _NumberedInterval(Protocol):
    """The `Walk` attributes that `format_walk_list` reads. `utils` is a lower layer than `core`."""

    @property
    def number(self) -> int: ...

    @property
    def start_s(self) -> float: ...

    @property
    def end_s(self) -> float: ...


def format_clock_time(seconds: float) -> str:
    """Format `seconds` as M:SS, or as H:MM:SS from one hour, truncating any fraction."""
    minutes, second = divmod(int(seconds), 60)
    hour, minute = divmod(minutes, 60)
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def format_time_span(start_s: float, end_s: float) -> str:
    """Format the interval from `start_s` to `end_s`, as in `0:07-0:12`."""
    return f"{format_clock_time(start_s)}-{format_clock_time(end_s)}"


def format_walk_list(walks: Sequence[_NumberedInterval]) -> str:
    """Format the numbers and time intervals of `walks` on one line, truncated to `_MAX_LISTED_WALKS` entries."""
    text = ", ".join(f"{walk.number} ({walk.start_s:.1f}-{walk.end_s:.1f} s)" for walk in walks[:_MAX_LISTED_WALKS])
    return f"{text}, ..." if len(walks) > _MAX_LISTED_WALKS else text
