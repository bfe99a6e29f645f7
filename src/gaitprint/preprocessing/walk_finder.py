"""Streaming extraction of walks from frames."""

from collections.abc import Generator, Iterable
from contextlib import closing

import numpy as np

from gaitprint.core.track import Track
from gaitprint.core.walk import DEFAULT_FPS, Walk, validate_fps
from gaitprint.errors import UsageError
from gaitprint.media.frames import Frame, convert_array_to_frame
from gaitprint.preprocessing.background.estimator import DeferredContext, SceneItem
from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.frame_sampling import needs_every_frame
from gaitprint.preprocessing.rejection_reasons import NO_MOTION, NO_STATIC_BACKGROUND, TOO_SHORT, RejectionReason
from gaitprint.preprocessing.scene_analysis import SceneAnalyzer
from gaitprint.preprocessing.segmentation.segmenters import Segmenters, load_segmenters
from gaitprint.preprocessing.sequences.builder import RejectedTrack, TrackEvents, WalkBuilder
from gaitprint.preprocessing.tracking.base import TRACK_TIMEOUT_S
from gaitprint.preprocessing.tracking.detections_input import ValidatedDetections
from gaitprint.preprocessing.tracking.external import (
    DetectionQueue,
    ExternalTracker,
    open_mask_detections,
    open_mot_detections,
)
from gaitprint.preprocessing.tracking.switches import find_identity_switch
from gaitprint.preprocessing.tracking.tracker import MaskTracker
from gaitprint.utils.files import StrPath
from gaitprint.utils.threads import prefetch_items

_PASS_CHECK_INTERVAL_S = 1.0
_MIN_CLIP_DURATION_S = 1
_STATIC_ONLY_MOTION_TOLERANCE = 2.0
"""A camera on an unsteady mount drifts this much. With no detector to take over, its walks would otherwise be lost."""
_PREFETCH_ITEMS = 12
"""Each frame has two: its context and its time."""


class WalkFinder:
    """Extracts walks from a stream of frames, from a static or moving camera, as each walk ends.

    Args:
        source: the value of `Walk.source` in the results.
        fps: the frame rate used for frames without `time_s`.
        segmenter: an ONNX person segmenter that replaces the bundled segmentation networks.
        flow_size: the side length in pixels of the optical flow stored with each walk; 0 stores none.
        tracks: a MOT file of external bounding boxes.
        masks: a directory of external masks with one label image per frame, whose pixel values are track numbers.
        device: the inference device, 'cpu' or 'cuda'.
        min_fps: the rate down to which the built-in tracker skips frames; see `Method.min_fps`. None skips none.
    """

    def __init__(
        self,
        source: str = "frames",
        fps: float = DEFAULT_FPS,
        segmenter: StrPath | bytes | None = None,
        flow_size: int = 0,
        tracks: StrPath | None = None,
        masks: StrPath | None = None,
        device: str = "cpu",
        min_fps: float | None = None,
    ) -> None:
        validate_fps(fps)
        self._source = source
        self._fps = fps
        self._segmenters = load_segmenters(segmenter, device)
        motion_tolerance = _STATIC_ONLY_MOTION_TOLERANCE if self._segmenters.requires_static_camera else 1.0
        self._scene = SceneAnalyzer(source, min_fps, motion_tolerance)
        self._keep_patches = flow_size > 0
        self._tracker = _create_tracker(self._segmenters, tracks, masks, self._keep_patches)
        self.has_masks = bool(masks)
        self._detection_queue: DetectionQueue | None = None
        self._builder = WalkBuilder(source, flow_size)
        self._events = TrackEvents()
        self._missed_tracks: list[RejectedTrack] = []
        self._tracked_frame_count = self._unsupported_frame_count = 0
        self.last_pushed_s = -np.inf
        self._last_pass_check_s = -np.inf
        self.last_tracked_s = -np.inf
        """The time of the latest frame that has reached the tracker. It lags during the background's warm-up."""

    def push(self, frame: np.ndarray | Frame, time_s: float | None = None) -> list[Walk]:
        """Process `frame` (uint8, grayscale or RGB) at `time_s`; return the walks that ended a few seconds earlier."""
        if not isinstance(frame, Frame):
            frame = convert_array_to_frame(frame, self.next_time_s if time_s is None else time_s, self._source)
        return self._get_walks(self.process_frame(frame))

    def finish(self) -> list[Walk]:
        """Process the buffered frames, end all tracks and return the remaining walks."""
        return self._get_walks(self.finish_stream())

    def take_missed(self) -> list[RejectedTrack]:
        """Return the tracks that have ended without a walk, in `push` or `finish`, since the previous call."""
        missed_tracks, self._missed_tracks = self._missed_tracks, []
        return missed_tracks

    def process_frame(self, frame: Frame, detections: ValidatedDetections | None = None) -> TrackEvents:
        """Process `frame` and return what has ended. From the first `detections` on, they replace the tracker."""
        accepted = self._scene.accept_frame(frame)
        self.last_pushed_s = frame.time_s
        if accepted:
            if detections is not None:
                self._add_detections(frame.time_s, detections)
            self._process_items(self._scene.analyze_frame(accepted, self.has_external_tracks, self.has_masks))
        return self._take_events()

    def process_stream(self, frames: Generator[Frame], is_pipelined: bool) -> Generator[TrackEvents]:
        """Yield the result of `process_frame` for each of `frames`, which are then closed.

        Args:
            is_pipelined: whether `frames` are read and analyzed ahead on another thread. The results are the same.
        """

        def analyze_frames() -> Generator[SceneItem | float]:
            with closing(frames):
                for frame in frames:
                    if accepted := self._scene.accept_frame(frame):
                        yield from self._scene.analyze_frame(accepted, self.has_external_tracks, self.has_masks)
                    yield frame.time_s

        with closing(prefetch_items(analyze_frames(), _PREFETCH_ITEMS) if is_pipelined else analyze_frames()) as items:
            for item in items:
                if isinstance(item, FrameContext | DeferredContext | None):
                    self._process_items([item])
                else:
                    self.last_pushed_s = item
                    yield self._take_events()

    def finish_stream(self) -> TrackEvents:
        """Process the buffered frames, end all tracks and return what has ended."""
        self._process_items(self._scene.flush())
        return self._take_events()

    def build_partial_walk(self, track: Track, duration_s: float) -> Walk | None:
        return self._builder.build_partial_walk(track, duration_s)

    def split_track(self, track: Track, end_s: float, start_s: float) -> None:
        """End the active `track` before `end_s`, and continue it from `start_s` as another person."""
        self._events.walks += self._builder.finalize_track(track.split_off(end_s, start_s))
        self._events.switch_times_s[track.number] = start_s

    def get_boxes(self) -> dict[int, np.ndarray]:
        """Return the box of each active track in the latest frame, in clip pixels, by track number."""
        return self._tracker.get_boxes(self.last_pushed_s)

    def has_timed_out(self, last_seen_s: float) -> bool:
        """Return whether a track that was last detected at `last_seen_s` would have ended by now."""
        return self.last_tracked_s - last_seen_s > TRACK_TIMEOUT_S

    @property
    def tracks(self) -> list[Track]:
        """The active tracks."""
        return self._tracker.tracks

    @property
    def has_external_tracks(self) -> bool:
        """Whether the track numbers come from another tracker, which may move one to a different person."""
        return isinstance(self._tracker, ExternalTracker)

    @property
    def next_time_s(self) -> float:
        """The time of the next frame if it has no timestamp."""
        return self._scene.frame_count / self._fps

    @property
    def reason(self) -> RejectionReason:
        """The most probable reason that no walk has been found."""
        if self._unsupported_frame_count > self._tracked_frame_count / 2:
            return NO_STATIC_BACKGROUND
        most_common = next((reason for reason, _ in self._builder.rejected_frame_counts.most_common(1)), None)
        too_short = TOO_SHORT if self.last_pushed_s < _MIN_CLIP_DURATION_S else None
        return self._tracker.rotation_reason or most_common or too_short or self._tracker.no_track_reason or NO_MOTION

    @property
    def why_none(self) -> str:
        """`reason` formatted as "cause; remedy"."""
        return str(self.reason)

    def _add_detections(self, time_s: float, detections: ValidatedDetections) -> None:
        if self._detection_queue is None:
            self._end_tracks(self._tracker.finish_tracks())
            self._detection_queue = DetectionQueue(self._segmenters)
            self._tracker = ExternalTracker(self._detection_queue, "detections", self._keep_patches)
        self.has_masks |= detections.masks is not None
        self._detection_queue.add_frame(time_s, detections)

    def _process_items(self, items: Iterable[SceneItem]) -> None:
        """Update the tracks with `items` and build the completed walks. None, a shot boundary, ends all tracks."""
        for item in items:
            if item is None:
                self._end_tracks(self._tracker.finish_tracks())
                continue
            context = self._resolve_deferred(item) if isinstance(item, DeferredContext) else item
            if context is None:
                continue
            self._tracked_frame_count += 1
            if self._segmenters.requires_static_camera and not (self.has_masks or context.has_static_background):
                self._unsupported_frame_count += 1
            self._update_tracks(context)
            self.last_tracked_s = time_s = context.pyramid.time_s
            if time_s - self._last_pass_check_s >= _PASS_CHECK_INTERVAL_S:
                self._last_pass_check_s = time_s
                for track in self._tracker.tracks:
                    self._events.walks += self._builder.pop_completed_walks(track, time_s)

    def _resolve_deferred(self, deferred: DeferredContext) -> FrameContext | None:
        """Return the context of `deferred` if a track needs that frame."""
        is_needed = self.has_external_tracks or any(needs_every_frame(track, deferred.time_s) for track in self.tracks)
        return deferred.build_context() if is_needed else None

    def _update_tracks(self, context: FrameContext) -> None:
        """Update the tracker with `context`, and split each external track that has switched to another person."""
        previous_endpoints = {track: track.endpoints[-1] for track in self.tracks} if self.has_external_tracks else {}
        self._end_tracks(self._tracker.update_tracks(context))
        for track, previous_endpoint in previous_endpoints.items():
            is_detected = track.endpoints[-1][0] > previous_endpoint[0]
            if is_detected and (switch_s := find_identity_switch(track, previous_endpoint)) is not None:
                self.split_track(track, switch_s, switch_s)

    def _end_tracks(self, tracks: Iterable[Track]) -> None:
        for track in tracks:
            self._events.walks += self._builder.finalize_track(track)
            self._events.ended_numbers.append(track.number)

    def _take_events(self) -> TrackEvents:
        events, self._events = self._events, TrackEvents()
        events.rejected_tracks, self._builder.rejected_tracks = self._builder.rejected_tracks, []
        return events

    def _get_walks(self, events: TrackEvents) -> list[Walk]:
        self._missed_tracks += events.rejected_tracks
        return events.walks


def _create_tracker(
    segmenters: Segmenters, tracks_path: StrPath | None, masks_directory: StrPath | None, keep_patches: bool
) -> MaskTracker | ExternalTracker:
    if tracks_path and masks_directory:
        raise UsageError("--tracks", "cannot be combined with --masks", "pass only one of them")
    if masks_directory:
        return ExternalTracker(open_mask_detections(masks_directory), masks_directory, keep_patches)
    if tracks_path:
        return ExternalTracker(open_mot_detections(tracks_path, segmenters), tracks_path, keep_patches)
    return MaskTracker(segmenters, keep_patches)
