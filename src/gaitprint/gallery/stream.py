"""`StreamRecognizer`: the path from the frames of one stream to decisions."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.errors import InputError, UsageError
from gaitprint.gallery.identification import AnyIndex, SearchOptions, WalkIdentifier
from gaitprint.gallery.live_tracks import LiveTrack, run_search_step
from gaitprint.media.frames import Frame, convert_array_to_frame
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.pipeline import create_walk_finder, iter_track_events
from gaitprint.preprocessing.sequences.builder import RejectedTrack, TrackEvents
from gaitprint.preprocessing.sources import Clip
from gaitprint.preprocessing.tracking.detections_input import DetectionsLike, validate_detections
from gaitprint.scoring.error_rates import DEFAULT_FAR
from gaitprint.scoring.results import Match, TimedAnswer, format_answer
from gaitprint.scoring.sequential import TrackEvidence
from gaitprint.utils.steps import Steps, run_all_steps

if TYPE_CHECKING:
    from gaitprint.gallery.gallery import Gallery
    from gaitprint.preprocessing.walk_finder import WalkFinder

_COLOR_ORDERS = ("rgb", "bgr")
_STEPS_PER_FRAME = 3
"""Searches advance by this many steps, each at most one window in the network. That bounds the latency."""
_MIN_STEPS_PER_S = 45
"""Frames at longer intervals take more steps, so that names are not delayed."""
_MAX_PENDING_WALKS = 8
"""A frame takes further steps while more walks than this await their decision."""
_MIN_DETECTION_COUNT = 4
"""The built-in tracker's tracks with fewer detections are mostly noise, and are not reported."""


@dataclass(frozen=True)
class Identity:
    """The identity of a track in one frame, or a final decision about it.

    Attributes:
        box_xyxy: (left, top, right, bottom) in frame pixels. A final identity has the last box of its walk.
        name: the identified subject, or None.
        possibly: the top candidate, if `name` is None but `chance` is at most 0.1.
        chance: the estimated FPIR, or None before the first search. A provisional one is corrected for repetition.
        is_final: true once for each walk, and once for a track that ends without a walk.
        match: the result of `Gallery.identify` for the walk of a final identity.
        rejected_track: why a final identity has no `match`; None if the track was too short to tell.
    """

    track_id: int
    box_xyxy: tuple[float, ...]
    name: str | None = None
    possibly: str | None = None
    chance: float | None = None
    is_final: bool = False
    match: Match | None = field(default=None, repr=False, compare=False)
    rejected_track: RejectedTrack | None = field(default=None, repr=False, compare=False)

    @property
    def answer(self) -> str:
        """The decision as display text: 'ada', 'possibly ada' or 'unknown'."""
        return format_answer(self.name, self.possibly)


class StreamRecognizer:
    """Identifies the people in one video stream, frame by frame. An instance is for one thread.

    Args:
        fps: the rate of frames without `time_s`. None uses `reading.fps`, or 25.
        far: the target FPIR of each final decision, and of all provisional decisions of a track together.
        color_order: "rgb", or "bgr" for OpenCV's frames.
        top: the maximum number of candidates in `Identity.match`.
        closed: accept the top candidate in every final decision.
        provisional: whether to search before a walk has ended.
        every_frame: whether to process every frame, as enrollment does, even if the method needs fewer.
    """

    _frame_shape: tuple[int, int] | None

    def __init__(
        self,
        gallery: Gallery,
        fps: float | None = None,
        far: float = DEFAULT_FAR,
        color_order: str = "rgb",
        *,
        top: int = 5,
        closed: bool = False,
        reading: Reading | None = None,
        provisional: bool = True,
        every_frame: bool = False,
    ) -> None:
        if color_order not in _COLOR_ORDERS:
            raise UsageError("color_order", f"expected 'rgb' or 'bgr', got {color_order!r}", "use 'bgr' with OpenCV")
        self._gallery = gallery
        self._options = SearchOptions(top, far, is_closed_set=closed)
        self._index = gallery.get_index_for_far(far)
        read_options = gallery.resolve_read_options(reading)
        self._read_options = read_options if fps is None else replace(read_options, fps=fps)
        self._min_fps = None if every_frame else gallery.matcher_config.min_fps
        self._color_order = color_order
        self._is_provisional = provisional
        self._reset_stream()

    def update(
        self, frame: np.ndarray | Frame, detections: DetectionsLike | None = None, time_s: float | None = None
    ) -> list[Identity]:
        """Process the next frame. Return the final identities that it completes, then those of the live tracks.

        Args:
            frame: uint8, shape (height, width, 3) or (height, width).
            detections: the tracked people in `frame`. The built-in tracker runs until the first one is passed; after
                that, None means that the frame has none.
            time_s: the frame's timestamp in seconds, from any origin.

        Raises:
            InputError: an argument is invalid. The call then has no effect, so the stream can continue.
        """
        finder = self._finder or self._create_finder(self._read_options.name or "frames", self._read_options)
        time_s = self._validate_time(finder, frame.time_s if isinstance(frame, Frame) else time_s)
        if isinstance(frame, Frame):
            width, height = np.multiply(frame.size, frame.downscale_factor).tolist()
        else:
            has_masks = finder.has_masks or getattr(detections, "mask", None) is not None
            frame, (height, width) = self._convert_array(frame, time_s, has_masks)
        validated = None if detections is None else validate_detections(detections, (height, width))
        self._frame_shape = height, width

        events = finder.process_frame(frame, validated)
        self._has_detections |= validated is not None
        if self._has_detections:
            boxes_xyxy = validated.boxes_xyxy if validated else {}
        else:
            boxes_xyxy = _clip_boxes(_get_established_boxes(finder), width, height)
        finals = self._process_events(events, boxes_xyxy)
        finals += map(_make_final_identity, self._run_steps(events))
        return [*finals, *map(self._get_live_identity, boxes_xyxy)]

    def finish(self) -> list[Identity]:
        """End the stream and return its remaining final identities. A later `update` starts a new stream."""
        if self._finder is None:
            return []
        events = self._finder.finish_stream()
        events.ended_numbers += self._live_tracks
        finals = self._process_events(events, {})
        finals += map(_make_final_identity, self._finish_decisions())
        self._reset_stream()
        return finals

    def identify_clip(self, clip: Clip) -> Iterator[Match]:
        """Read the single `clip` as a new stream, and yield the match of each walk as it ends."""
        self._reset_stream()
        for events in iter_track_events(clip, self._read_options, self._create_finder):
            self._process_events(events, _get_established_boxes(self._finder) if self._finder else {})
            # Provisional searches must fall on the same frames as in `update`, because they can split a track.
            yield from self._run_steps(events) if self._finder and self._is_provisional else self._finish_decisions()
        yield from self._finish_decisions()
        self._reset_stream()

    def _reset_stream(self) -> None:
        self._finder: WalkFinder | None = None
        self._walk_identifier = WalkIdentifier(self._gallery, self._options, self._read_options)
        self._live_tracks: dict[int, LiveTrack] = {}
        self._pending_decisions: deque[Steps[Match]] = deque()
        self._last_step_s: float | None = None
        self._frame_shape = None
        self._has_detections = False

    def _create_finder(self, source: str, read_options: Reading) -> WalkFinder:
        self._finder = create_walk_finder(source, read_options, self._min_fps)
        return self._finder

    def _validate_time(self, finder: WalkFinder, time_s: float | None) -> float:
        if time_s is None:
            time_s = finder.next_time_s
        if not isinstance(time_s, Real) or not math.isfinite(time_s):
            raise InputError("time_s", f"expected a finite number of seconds, got {time_s!r}", "pass a float")
        if time_s <= finder.last_pushed_s:
            cause = f"expected a time after the previous frame's {finder.last_pushed_s}, got {time_s}"
            raise InputError("time_s", cause, "pass increasing timestamps, or call finish() to start a new stream")
        return float(time_s)

    def _convert_array(self, array: np.ndarray, time_s: float, has_masks: bool) -> tuple[Frame, tuple[int, int]]:
        """Return `array` as a frame, and its (height, width), which must equal that of the earlier frames."""
        if self._read_options.rotate:
            raise UsageError("reading", "has rotate set, which applies only to clips", "rotate each frame instead")
        array = np.asarray(array)
        is_preview = has_masks and not self._read_options.flow_size
        frame = convert_array_to_frame(array, time_s, "frame", color_order=self._color_order, is_preview=is_preview)
        if self._frame_shape and array.shape[:2] != self._frame_shape:
            expected_shape = self._frame_shape + array.shape[2:]
            cause = f"expected shape {expected_shape} as in the earlier frames, got {array.shape}"
            raise InputError("frame", cause, "resize the frame, or call finish() to start a new stream")
        return frame, array.shape[:2]

    def _process_events(self, events: TrackEvents, boxes_xyxy: Mapping[int, np.ndarray]) -> list[Identity]:
        """Apply one frame's `events` and live `boxes_xyxy`. Return the final identities of tracks without a walk."""
        self._pending_decisions.extend(map(self._prepare_decision, events.walks))
        if self._finder is None:
            return []
        finals = [self._reject_track(rejected) for rejected in events.rejected_tracks]
        for number, switch_s in events.switch_times_s.items():
            if live_track := self._live_tracks.get(number):
                live_track.record_switch(switch_s)
        for number in (*events.ended_numbers, *self._find_untracked_numbers(self._finder)):
            if (live_track := self._live_tracks.pop(number, None)) and not live_track.has_final:
                finals.append(Identity(number, tuple(live_track.box_xyxy.tolist()), is_final=True))
        for number, box_xyxy in boxes_xyxy.items():
            if (live_track := self._live_tracks.get(number)) is None:
                live_track = self._live_tracks[number] = LiveTrack(box_xyxy, TrackEvidence(self._options.target_fpir))
            live_track.box_xyxy, live_track.last_seen_s = box_xyxy, self._finder.last_pushed_s
        return finals

    def _find_untracked_numbers(self, finder: WalkFinder) -> list[int]:
        """Return the live tracks that have timed out although `finder` has no track to end: it found no person."""
        tracked_numbers = {track.number for track in finder.tracks}
        return [
            number
            for number, live_track in self._live_tracks.items()
            if number not in tracked_numbers and finder.has_timed_out(live_track.last_seen_s)
        ]

    def _run_steps(self, events: TrackEvents) -> Iterator[Match]:
        """Take this frame's steps, first of final decisions and then of provisional ones. Yield completed matches.

        Building each walk of this frame's `events` counts as a step.
        """
        assert self._finder is not None
        time_s = self._finder.last_pushed_s
        elapsed_s = 0 if self._last_step_s is None else time_s - self._last_step_s
        step_count = max(_STEPS_PER_FRAME, round(elapsed_s * _MIN_STEPS_PER_S)) - len(events.walks)
        self._last_step_s = time_s
        is_searching = self._is_provisional and bool(self._live_tracks)
        if is_searching and (index := self._gallery.get_index()) is not self._index:
            self._discard_stale_evidence(index)
        while step_count > 0 or len(self._pending_decisions) > _MAX_PENDING_WALKS:
            step_count -= 1
            if self._pending_decisions:
                steps = self._pending_decisions.popleft()  # so that an exception discards it
                try:
                    next(steps)
                except StopIteration as stop:
                    yield stop.value
                else:
                    self._pending_decisions.appendleft(steps)
            elif not (is_searching and self._index and run_search_step(self._finder, self._live_tracks, self._index)):
                return

    def _finish_decisions(self) -> Iterator[Match]:
        while self._pending_decisions:
            yield run_all_steps(self._pending_decisions.popleft())

    def _discard_stale_evidence(self, index: AnyIndex | None) -> None:
        """Adopt the changed `index`, withdrawing each decision whose subject or model it no longer has."""
        is_same_model = index and self._index and _get_fingerprint(index) == _get_fingerprint(self._index)
        for live_track in self._live_tracks.values():
            live_track.search = None
            subject_id = live_track.evidence.decision.name or live_track.evidence.decision.possibly
            if not (index and is_same_model) or (subject_id and subject_id not in index):
                live_track.evidence.clear_windows()
        self._index = index

    def _reject_track(self, rejected: RejectedTrack) -> Identity:
        box_xyxy = np.array(rejected.box_xyxy, float)
        if live_track := self._live_tracks.get(rejected.track):
            live_track.has_final, box_xyxy = True, live_track.box_xyxy
        return Identity(rejected.track, tuple(box_xyxy.tolist()), is_final=True, rejected_track=rejected)

    def _prepare_decision(self, walk: Walk) -> Steps[Match]:
        if (live_track := self._live_tracks.get(walk.track)) is None:
            return self._decide_walk(walk, (), follows_switch=False)
        live_track.has_final = True
        follows_switch = live_track.switch_s is not None and walk.start_s >= live_track.switch_s
        if follows_switch:
            live_track.switch_s = None
        return self._decide_walk(walk, tuple(live_track.timeline), follows_switch)

    def _decide_walk(self, walk: Walk, timeline: tuple[TimedAnswer, ...], follows_switch: bool) -> Steps[Match]:
        match = yield from self._walk_identifier.identify_walk(walk, follows_switch)
        if not (self._finder and self._is_provisional):
            return match
        return replace(match, timeline=(*timeline, TimedAnswer(self._finder.last_pushed_s, match.name, match.possibly)))

    def _get_live_identity(self, number: int) -> Identity:
        live_track = self._live_tracks[number]
        decision = live_track.evidence.decision
        return Identity(number, tuple(live_track.box_xyxy.tolist()), decision.name, decision.possibly, decision.chance)


def _make_final_identity(match: Match) -> Identity:
    assert match.walk.boxes_xyxy is not None
    box_xyxy = tuple(match.walk.boxes_xyxy[-1].tolist())
    return Identity(match.walk.track, box_xyxy, match.name, match.possibly, match.chance, is_final=True, match=match)


def _get_fingerprint(index: AnyIndex) -> str:
    return index.config.methods[0].fingerprint


def _get_established_boxes(finder: WalkFinder) -> dict[int, np.ndarray]:
    boxes_xyxy = finder.get_boxes()
    return {
        track.number: boxes_xyxy[track.number]
        for track in finder.tracks
        if track.confirmed and track.frame_count >= _MIN_DETECTION_COUNT and track.number in boxes_xyxy
    }


def _clip_boxes(boxes_xyxy: Mapping[int, np.ndarray], width: int, height: int) -> dict[int, np.ndarray]:
    """Return the parts of `boxes_xyxy` inside the frame, omitting the boxes that have left it."""
    clipped = {number: box.clip(0, (width, height, width, height)) for number, box in boxes_xyxy.items()}
    return {number: box for number, box in clipped.items() if (box[:2] < box[2:]).all()}
