"""Linking of one camera's tracks into visits.

A visit's walks share a name and are enrolled together, so only gait links them, never clothing. A link depends on
those walks alone, so the result does not change with the footage around them or with where reading began.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gaitprint.clustering.groups import MAX_VISIT_GAP_S, is_same_visit
from gaitprint.clustering.summaries import WalkSummary
from gaitprint.core.intervals import has_time_overlap
from gaitprint.gallery.visits import MAX_HANDOVER_DISTANCE_HEIGHTS, MAX_HANDOVER_OVERLAP_S
from gaitprint.scoring.backend import ScoreBackend
from gaitprint.scoring.error_rates import compute_z_threshold

DEFAULT_REASON = "no usable walk was observed"
_MAX_LINK_FMR = 0.001
"""Strict, because no cohort corrects the scores: a camera that makes people look alike multiplies this rate."""
_MAX_COMPARED_WALKS = 8


@dataclass(eq=False)
class ObservedTrack:
    """What is known of one track, in stream time.

    Attributes:
        points: rows of (time_s, left, top, right, bottom), in time order.
        walks: the usable walks.
        reason: why the track or one of its walks was rejected.
        name: the subject as whom its walks were last identified.
    """

    track_id: int
    points: list[tuple[float, ...]] = field(default_factory=list)
    walks: list[WalkSummary] = field(default_factory=list)
    reason: str | None = None
    name: str | None = None

    @property
    def start_s(self) -> float:
        return self.points[0][0]

    @property
    def end_s(self) -> float:
        return self.points[-1][0]

    def extend_route(self, points: Sequence[Sequence[float]]) -> None:
        """Add those of `points` that lie outside the time span of the route."""
        start_s, end_s = (self.start_s, self.end_s) if self.points else (math.inf, -math.inf)
        self.points = sorted([*self.points, *(tuple(point) for point in points if not start_s <= point[0] <= end_s)])


@dataclass(frozen=True)
class ObservedVisit:
    tracks: list[ObservedTrack]

    @property
    def start_s(self) -> float:
        return min(track.start_s for track in self.tracks)

    @property
    def end_s(self) -> float:
        return max(track.end_s for track in self.tracks)

    @property
    def walks(self) -> list[WalkSummary]:
        return [walk for track in self.tracks for walk in track.walks]

    @property
    def reason(self) -> str | None:
        """Why the visit has no usable walk, or None if it has one."""
        return None if self.walks else next((track.reason for track in self.tracks if track.reason), DEFAULT_REASON)


def link_tracks(tracks: Sequence[ObservedTrack], backend: ScoreBackend | None) -> list[ObservedVisit]:
    """Link the `tracks` with usable walks by name or gait, and attach each other track to the visit that it continues.

    Args:
        backend: scores the embeddings of the walks. If it is None, only names link them.
    """
    visits: list[ObservedVisit] = []
    for track in sorted((track for track in tracks if track.walks), key=lambda track: track.walks[0].start_s):
        scores = [_compute_link_score(visit, track, backend) for visit in visits]
        if max(scores, default=-math.inf) > compute_z_threshold(_MAX_LINK_FMR, 1):
            visits[np.argmax(scores)].tracks.append(track)
        else:
            visits.append(ObservedVisit([track]))
    fragments = sorted((track for track in tracks if not track.walks), key=lambda track: track.start_s)
    for visit in visits:
        _attach_fragments(visit, fragments)
    while fragments:
        visits.append(ObservedVisit([fragments.pop(0)]))
        _attach_fragments(visits[-1], fragments)
    return visits


def _compute_link_score(visit: ObservedVisit, track: ObservedTrack, backend: ScoreBackend | None) -> float:
    """Return the gait z-score of `track` against the earlier `visit`, or an infinity if time or their names decide."""
    walks = visit.walks
    is_simultaneous = any(has_time_overlap(walk, other) for walk in walks for other in track.walks)
    if is_simultaneous or not is_same_visit(max(walks, key=lambda walk: walk.end_s), track.walks[0]):
        return -math.inf
    if track.name and (names := {other.name for other in visit.tracks if other.name}):
        return math.inf if track.name in names else -math.inf
    if backend is None:
        return -math.inf
    probes, references = (
        np.array([walk.embedding for walk in subject_walks[-_MAX_COMPARED_WALKS:]])
        for subject_walks in (track.walks, walks)
    )
    return backend.compare([probes], [references]).z_scores.item()


def _attach_fragments(visit: ObservedVisit, fragments: list[ObservedTrack]) -> None:
    """Move the tracks that continue `visit`, directly or through one another, from `fragments` into it."""
    for track in visit.tracks:  # includes the tracks that the loop appends
        for fragment in list(fragments):
            is_adjacent = _is_handover(track, fragment) or _is_handover(fragment, track)
            if is_adjacent and not any(_are_simultaneous(fragment, other) for other in visit.tracks):
                fragments.remove(fragment)
                visit.tracks.append(fragment)


def _are_simultaneous(first: ObservedTrack, second: ObservedTrack) -> bool:
    return min(first.end_s, second.end_s) - max(first.start_s, second.start_s) > MAX_HANDOVER_OVERLAP_S


def _is_handover(earlier: ObservedTrack, later: ObservedTrack) -> bool:
    """Return whether `later` begins about when and where `earlier` ends."""
    if not -MAX_HANDOVER_OVERLAP_S <= later.start_s - earlier.end_s <= MAX_VISIT_GAP_S:
        return False
    corners = np.array([earlier.points[-1][1:], later.points[0][1:]]).reshape(2, 2, 2)
    distance = np.linalg.norm(np.diff(corners.mean(axis=1), axis=0))
    height = (corners[:, 1, 1] - corners[:, 0, 1]).max()
    return bool(distance <= MAX_HANDOVER_DISTANCE_HEIGHTS * height)
