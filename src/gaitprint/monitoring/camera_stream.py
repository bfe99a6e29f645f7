"""One camera's consecutive recordings as a single stream of frames."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gaitprint.clustering.summaries import WalkSummary
from gaitprint.gallery.gallery import Gallery
from gaitprint.gallery.recordings import Recording
from gaitprint.gallery.stream import Identity, StreamRecognizer
from gaitprint.gallery.visit_writer import DraftWalk, VisitDraft
from gaitprint.gallery.visits import ROUTE_DTYPE
from gaitprint.media.frames import MIN_FRAME_INTERVAL_S, Frame
from gaitprint.monitoring.assembler import VisitAssembler
from gaitprint.monitoring.track_linking import ObservedVisit
from gaitprint.preprocessing.options import Reading

_MAX_FRAME_INTERVAL_S = 0.2
"""The limit on the duration of a recording's last frame."""
_PROGRESS_INTERVAL_S = 2
_SEGMENT_RETENTION_S = 60
"""A track may turn out to have begun this long before it was first reported."""
_MAX_RECENT_VISITS = 100

VisitHandler = Callable[[VisitDraft, Collection[int]], int]
"""Logs a draft, given the IDs of visits that are of other people, and returns the ID of its visit."""


@dataclass
class _Segment:
    """A `recording` whose time 0 is `offset_s` in the stream. `duration_s` is infinite until it has been read."""

    recording: Recording
    offset_s: float
    is_context: bool
    duration_s: float = math.inf


class _WrittenVisit(NamedTuple):
    visit_id: int
    start_s: float
    end_s: float
    track_ids: set[int]


class CameraStream:
    """Runs a `StreamRecognizer` over recordings that are joined end to end, and converts its visits to clock time.

    Footage that was logged before can be read as context. A visit is logged only if it overlaps new footage.

    Args:
        on_batch_end: called after the visits that end together were passed to `on_visit`, as they can compete for a
            name.
        on_progress: receives a recording whose `logged_s` has advanced, after its visits were passed to `on_visit`.
    """

    def __init__(
        self,
        gallery: Gallery,
        target_fpir: float,
        read_options: Reading,
        on_visit: VisitHandler,
        on_batch_end: Callable[[], None],
        on_progress: Callable[[Recording], None],
    ) -> None:
        self._recognizer = StreamRecognizer(
            gallery, far=target_fpir, reading=read_options, provisional=False, every_frame=True
        )
        self._gallery = gallery
        self._read_options = read_options
        self._on_visit = on_visit
        self._on_batch_end = on_batch_end
        self._on_progress = on_progress
        self._reset_stream()

    def read_frames(
        self, recording: Recording, frames: Iterable[Frame], start_s: float = 0, is_context: bool = False
    ) -> float:
        """Append the `frames` of `recording` from the offset `start_s`, and return the offset of their end."""
        segment = None
        previous_time_s = end_s = 0.0
        for frame in frames:
            interval_s = min(max(frame.time_s - previous_time_s, MIN_FRAME_INTERVAL_S), _MAX_FRAME_INTERVAL_S)
            previous_time_s, end_s = frame.time_s, frame.time_s + interval_s
            if frame.time_s < start_s:
                continue
            segment = segment or self._add_segment(recording, frame, is_context)
            time_s = segment.offset_s + frame.time_s
            self._end_s = segment.offset_s + end_s
            if not is_context:
                self._new_end_s = self._end_s
            self._process_identities(self._recognizer.update(replace(frame, time_s=time_s)), time_s)
        if segment:
            segment.duration_s = end_s
        return end_s

    def finish(self) -> None:
        """Log the visits that are still open. The next recording starts a new stream."""
        self._process_identities(self._recognizer.finish(), math.inf)
        self._reset_stream()

    def _reset_stream(self) -> None:
        self._assembler = VisitAssembler(self._gallery.network_method)
        self._segments: deque[_Segment] = deque()
        self._written_visits: deque[_WrittenVisit] = deque(maxlen=_MAX_RECENT_VISITS)
        self._frame_size: tuple[int, int] | None = None
        self._end_s = 0.0
        self._new_start_s, self._new_end_s = math.inf, -math.inf
        self._last_progress_s = 0.0

    def _add_segment(self, recording: Recording, first_frame: Frame, is_context: bool) -> _Segment:
        width, height = (side * first_frame.downscale_factor for side in first_frame.size)
        if self._frame_size not in (None, (width, height)):
            self.finish()
        self._frame_size = width, height
        segment = _Segment(recording, self._end_s - first_frame.time_s, is_context)
        self._segments.append(segment)
        if not is_context:
            self._new_start_s = min(self._new_start_s, segment.offset_s + recording.logged_s)
        return segment

    def _process_identities(self, identities: list[Identity], time_s: float) -> None:
        self._assembler.add_identities(identities, time_s)
        visits = self._assembler.pop_visits()
        for visit in visits:
            if visit.end_s >= self._new_start_s and visit.start_s <= self._new_end_s:
                self._write_visit(visit)
        if visits:
            self._on_batch_end()
        if visits or time_s >= self._last_progress_s + _PROGRESS_INTERVAL_S:
            self._last_progress_s = time_s
            self._report_progress(self._assembler.pending_start_s)

    def _report_progress(self, logged_until_s: float) -> None:
        for segment in self._segments:
            recording = segment.recording
            logged_s = min(logged_until_s, self._end_s) - segment.offset_s
            is_complete = segment.duration_s < math.inf and logged_until_s >= segment.offset_s + segment.duration_s
            if not (segment.is_context or recording.is_complete) and (is_complete or logged_s > recording.logged_s):
                recording.logged_s, recording.is_complete = min(logged_s, segment.duration_s), is_complete
                self._on_progress(recording)
        while len(self._segments) > 1 and self._segments[1].offset_s < logged_until_s - _SEGMENT_RETENTION_S:
            self._segments.popleft()

    def _write_visit(self, visit: ObservedVisit) -> None:
        track_ids = {track.track_id for track in visit.tracks}
        companion_ids = {
            other.visit_id
            for other in self._written_visits
            if other.start_s <= visit.end_s and visit.start_s <= other.end_s and not other.track_ids & track_ids
        }
        routes = [self._convert_route(track.points) for track in visit.tracks]
        recording_ids = set(np.concatenate(routes)["recording"].tolist())
        walks = list(map(self._convert_walk, visit.walks))
        recordings = {segment.recording for segment in self._segments if segment.recording.id in recording_ids}
        recordings |= {walk.recording for walk in walks}
        draft = VisitDraft(self._segments[0].recording.camera, routes, list(recordings), walks, visit.reason)
        visit_id = self._on_visit(draft, companion_ids)
        self._written_visits.append(_WrittenVisit(visit_id, visit.start_s, visit.end_s, track_ids))

    def _locate_time(self, time_s: float) -> tuple[Recording, float]:
        """Return the recording that contains the stream time `time_s`, and the offset in it."""
        segment = next((item for item in reversed(self._segments) if item.offset_s <= time_s), self._segments[0])
        return segment.recording, time_s - segment.offset_s

    def _convert_route(self, points: Iterable[tuple[float, ...]]) -> np.ndarray:
        """Convert `points` to `ROUTE_DTYPE`: clock times, and boxes in the frame as it is before `Reading.rotate`."""
        assert self._frame_size
        rows = []
        for time_s, left, top, right, bottom in points:
            width, height = self._frame_size
            for _ in range(self._read_options.rotate // 90):
                left, top, right, bottom, width, height = top, width - right, bottom, width - left, height, width
            recording, offset_s = self._locate_time(time_s)
            rows.append((recording.id, recording.start_time + offset_s, (left, top, right, bottom)))
        return np.sort(np.array(rows, ROUTE_DTYPE), order="time")

    def _convert_walk(self, summary: WalkSummary) -> DraftWalk:
        recording, start_s = self._locate_time(summary.start_s)
        last_recording, end_s = self._locate_time(summary.end_s)
        walk = summary.load()
        walk = replace(walk, times_s=walk.times_s - summary.start_s + start_s)
        return DraftWalk(walk, recording, last_recording.start_time + end_s, summary.quality.direction)
