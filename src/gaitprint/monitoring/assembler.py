"""Assembly of the tracks of one stream into visits, as soon as no later walk can extend them."""

import math
from collections.abc import Iterable

from gaitprint.clustering.groups import MAX_VISIT_GAP_S
from gaitprint.clustering.summaries import WalkSummary
from gaitprint.gallery.stream import Identity
from gaitprint.methods.base import Method
from gaitprint.monitoring.track_linking import DEFAULT_REASON, ObservedTrack, ObservedVisit, link_tracks
from gaitprint.scoring.backend import ScoreBackend

_ROUTE_STEP_S = 0.3
_CHECK_INTERVAL_S = 1.0
_DETECTION_DELAY_S = 3.5
"""A track is reported at most this long after it begins, which is the background model's longest warm-up."""
_MAX_WALK_DELAY_S = 25
"""A walk is reported at most this long after it begins."""
_MAX_WAIT_S = 30
"""A visit that has ended waits up to this long for the scene to empty, to be logged with the simultaneous ones."""
_MAX_OPEN_S = 600
"""A visit that lasts longer is written while it continues, which bounds the memory and the work lost to a kill."""
_CONTINUATION_POINTS = 4
"""The route points that such a visit keeps, by which the log recognizes its next part."""


class VisitAssembler:
    """Collects the output of `StreamRecognizer`. `method` computes the embeddings that link tracks."""

    def __init__(self, method: Method) -> None:
        self._method = method
        self._backend = ScoreBackend.create(method)
        self._tracks: dict[int, ObservedTrack] = {}
        self._live_ids: set[int] = set()
        self._time_s = self._last_check_s = -math.inf

    @property
    def pending_start_s(self) -> float:
        """The time before which every visit has been returned by `pop_visits`."""
        return min([self._time_s - _DETECTION_DELAY_S, *(track.start_s for track in self._tracks.values())])

    def add_identities(self, identities: Iterable[Identity], time_s: float) -> None:
        """Record the `identities` of the frame at `time_s`. An infinite `time_s` marks the end of the stream."""
        self._time_s = time_s
        self._live_ids = set()
        for identity in identities:
            if identity.is_final and not (identity.match or identity.rejected_track):
                continue
            track = self._tracks.setdefault(identity.track_id, ObservedTrack(identity.track_id))
            if match := identity.match:
                summary = WalkSummary.from_walk(match.walk, self._method)
                track.extend_route(summary.route)
                if match.quality.usable:
                    track.walks.append(summary)
                    track.name = match.name or track.name
                else:
                    track.reason = match.quality.faults[0]
            elif rejected := identity.rejected_track:
                track.extend_route(rejected.route)
                track.reason = str(rejected.reason)
            else:
                self._live_ids.add(identity.track_id)
                if not track.points or time_s - track.end_s >= _ROUTE_STEP_S:
                    track.points.append((time_s, *identity.box_xyxy))

    def pop_visits(self) -> list[ObservedVisit]:
        """Return the visits that have ended, in order of start time, and the current part of any very long one."""
        if self._time_s < self._last_check_s + _CHECK_INTERVAL_S:
            return []
        self._last_check_s = self._time_s
        live_starts_s = [self._tracks[track_id].start_s for track_id in self._live_ids]
        next_walk_s = max(min([self._time_s, *live_starts_s]) - _DETECTION_DELAY_S, self._time_s - _MAX_WALK_DELAY_S)
        oldest_open_s = self._time_s - _MAX_OPEN_S
        is_empty = all(track.end_s + MAX_VISIT_GAP_S < next_walk_s for track in self._tracks.values())

        def is_due(visit: ObservedVisit) -> bool:
            return is_empty or visit.end_s < self._time_s - _MAX_WAIT_S or visit.start_s < oldest_open_s

        if not any(is_due(ObservedVisit([track])) for track in self._tracks.values()):
            return []
        visits = list(filter(is_due, link_tracks(list(self._tracks.values()), self._backend)))
        visits.sort(key=lambda visit: visit.start_s)
        # A track with neither a walk nor a reason was too brief to be a person, unless it is still in view.
        confirmed_visits = [
            visit
            for visit in visits
            if any(track.walks or track.reason or track.track_id in self._live_ids for track in visit.tracks)
        ]
        for track in (track for visit in visits for track in visit.tracks):
            del self._tracks[track.track_id]
            if track.track_id in self._live_ids:
                points = track.points[-_CONTINUATION_POINTS:]
                self._tracks[track.track_id] = ObservedTrack(track.track_id, points, reason=DEFAULT_REASON)
        return confirmed_visits
