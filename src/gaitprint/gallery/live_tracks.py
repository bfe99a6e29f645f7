"""The provisional identification of tracks that have not ended: when to search, and on which frames."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from gaitprint.core.track import Track
from gaitprint.gallery.identification import AnyIndex
from gaitprint.preprocessing.quality import assess
from gaitprint.scoring.results import TimedAnswer
from gaitprint.scoring.sequential import TrackEvidence, Window
from gaitprint.utils.steps import Steps, call_in_steps

if TYPE_CHECKING:
    from gaitprint.preprocessing.walk_finder import WalkFinder

_MIN_WINDOW_S = 1.25  # a little over one gait cycle
_MAIN_WINDOW_S = 2.2
_MAX_INITIAL_WINDOW_S = 3.5
"""Up to the main search, a window covers the whole pass. It exceeds `_MAIN_WINDOW_S` after the background's warm-up."""
_LATE_WINDOW_S = 1.4
_SEARCH_INTERVAL_S = 1.2
_RETRY_INTERVAL_S = 0.2
_MIN_PAUSE_S = 0.15
"""A person without a complete mask for this long is leaving the frame, so the main search is not delayed further."""
_MAX_TIMELINE_ENTRIES = 64


@dataclass(eq=False)
class LiveTrack:
    """What the recognizer knows about an active track.

    Attributes:
        timeline: the changes of the provisional answer.
        switch_s: the time of an identity switch after which no walk has been decided yet.
        has_final: whether a final identity has been produced for the track.
        paused_at_s: the time of the observation at which a pause has already triggered a search.
        search: the remaining steps of the search in progress.
    """

    box_xyxy: np.ndarray
    evidence: TrackEvidence
    last_seen_s: float = -np.inf
    timeline: deque[TimedAnswer] = field(default_factory=lambda: deque(maxlen=_MAX_TIMELINE_ENTRIES))
    switch_s: float | None = None
    has_final: bool = False
    next_search_s: float = -np.inf
    paused_at_s: float | None = None
    search: Steps[None] | None = None

    def record_answer(self, time_s: float) -> None:
        """Append the current decision to `timeline` if it changes the answer."""
        entry = TimedAnswer(time_s, self.evidence.decision.name, self.evidence.decision.possibly)
        if not self.timeline or self.timeline[-1].answer != entry.answer:
            self.timeline.append(entry)

    def record_switch(self, switch_s: float) -> None:
        """Forget the person before `switch_s`. A switch that a search has found does not renew the FPIR to spend."""
        if switch_s != self.switch_s:
            self.evidence, self.next_search_s = TrackEvidence(self.evidence.target_fpir), -np.inf
        self.switch_s, self.search = switch_s, None
        self.timeline.clear()


def run_search_step(finder: WalkFinder, live_tracks: Mapping[int, LiveTrack], index: AnyIndex) -> bool:
    """Continue the search in progress, or start the one that has waited longest. Return false if none is due."""
    live_track = next((live_track for live_track in live_tracks.values() if live_track.search), None)
    if live_track is None:
        due_tracks = [
            track
            for track in finder.tracks
            if track.number in live_tracks and _is_search_due(finder, track, live_tracks[track.number])
        ]
        if not due_tracks:
            return False
        track = min(due_tracks, key=lambda track: live_tracks[track.number].next_search_s)
        live_track = live_tracks[track.number]
        live_track.search = _search_track(finder, track, live_track, index)
    assert live_track.search is not None
    try:
        next(live_track.search)
    except StopIteration:
        live_track.search = None
    return True


def _search_track(finder: WalkFinder, track: Track, live_track: LiveTrack, index: AnyIndex) -> Steps[None]:
    """Add the latest window of `track` to the evidence of `live_track`, if it is a usable walk."""
    evidence, last_s = live_track.evidence, track.observations[-1].time_s
    is_paused = _is_paused(finder, track)
    live_track.paused_at_s = last_s if is_paused else None
    live_track.next_search_s = last_s + _RETRY_INTERVAL_S
    walk = finder.build_partial_walk(track, _MAX_INITIAL_WINDOW_S if evidence.is_initial else _LATE_WINDOW_S)
    if walk is None:
        return
    duration_s = walk.end_s - walk.start_s
    if not (is_paused or duration_s > _MIN_WINDOW_S - _RETRY_INTERVAL_S) or not assess(walk).usable:
        return

    yield
    method = index.config.methods[0]
    descriptors = yield from call_in_steps(method.describe, walk)
    yield
    window = Window(walk.start_s, walk.end_s, method.signature(descriptors))
    is_same_subject = evidence.add_window(window, index, is_main_search=is_paused or duration_s >= _MAIN_WINDOW_S)
    live_track.next_search_s = walk.start_s + _MAIN_WINDOW_S if evidence.is_initial else last_s + _SEARCH_INTERVAL_S
    live_track.record_answer(finder.last_pushed_s)
    if not is_same_subject and finder.has_external_tracks:
        # The switch is in this window or in the previous one, so neither part keeps the frames between.
        finder.split_track(track, walk.start_s - _SEARCH_INTERVAL_S, walk.start_s)
        live_track.switch_s = walk.start_s


def _is_search_due(finder: WalkFinder, track: Track, live_track: LiveTrack) -> bool:
    if not (track.confirmed and track.observations):
        return False
    first_s, last_s = track.observations[0].time_s, track.observations[-1].time_s
    if last_s >= max(first_s + _MIN_WINDOW_S, live_track.next_search_s):
        return True
    return live_track.evidence.is_initial and _is_paused(finder, track) and live_track.paused_at_s != last_s


def _is_paused(finder: WalkFinder, track: Track) -> bool:
    return finder.last_tracked_s - track.observations[-1].time_s > _MIN_PAUSE_S
