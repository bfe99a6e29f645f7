"""The types of the visit log."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from gaitprint.gallery.store import NotEnrolledError
from gaitprint.scoring.results import format_answer

ROUTE_DTYPE = np.dtype([("recording", "<i8"), ("time", "<f8"), ("box_xyxy", "<f4", 4)])
"""A point of a route: a recording's ID, a POSIX time, and a bounding box. This layout is stored in galleries."""
MAX_ROUTE_POINTS = 4000
# In a handover, one person's new track begins about when and where the previous one ends.
MAX_HANDOVER_OVERLAP_S = 1.5
MAX_HANDOVER_DISTANCE_HEIGHTS = 1.5


class UnknownVisitError(NotEnrolledError):
    """The requested visit is not in the log."""


@dataclass(frozen=True)
class LoggedVisit:
    """One person's presence before one camera. The field names are JSON keys.

    Attributes:
        source: the recording in which the visit begins, at the offset `start_s`.
        name: the name that the user confirmed or, unless `confirmed` is true, the identified subject.
        possibly: the top candidate of an unconfirmed visit without a `name`, if `chance` is at most 0.1.
        chance: the estimated FPIR of the last search; None if there was no usable walk or no enrolled subject.
        walk_count: the number of usable walks.
        direction: that of the first usable walk: 'left', 'right' or 'frontal'.
        reason: why an unconfirmed visit has no `name`.
        enrolled_walk_count: the number of walks that the confirmation enrolled.
    """

    visit_id: int
    camera: str
    start_time: datetime
    end_time: datetime
    source: str
    start_s: float
    name: str | None
    possibly: str | None
    chance: float | None
    confirmed: bool
    walk_count: int
    direction: str | None
    reason: str | None
    enrolled_walk_count: int

    @property
    def answer(self) -> str:
        """The decision as display text: 'ada', 'possibly ada' or 'unknown'."""
        return format_answer(self.name, self.possibly)

    @property
    def duration_s(self) -> float:
        return self.end_time.timestamp() - self.start_time.timestamp()


@dataclass(frozen=True)
class VisitClip:
    """The part of a visit that lies in the recording at `path`.

    Attributes:
        route: rows of (time_s, left, top, right, bottom), with times as offsets into the file.
    """

    path: Path
    route: list[list[float]]

    @property
    def start_s(self) -> float:
        return self.route[0][0]

    @property
    def end_s(self) -> float:
        return self.route[-1][0]
