"""Conversion of a track to walks, or to the reason that it has none."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gaitprint.core.silhouettes import compute_leftward_score, compute_running_median
from gaitprint.core.track import Track, TrackObservation, stack_field
from gaitprint.core.walk import Walk
from gaitprint.features.body_flow import compute_body_flow
from gaitprint.features.cadence import estimate_cadence
from gaitprint.features.flow import PAPER_FLOW_SIZE, compute_patch_flow
from gaitprint.preprocessing.locomotion import NO_OUTLINE, NOT_UPRIGHT, TOO_FAST, is_too_wide
from gaitprint.preprocessing.quality import diagnose_pace, has_periodic_leg_motion
from gaitprint.preprocessing.rejection_reasons import NOT_WALKING, TOO_SHORT, TRUNCATED, RejectionReason
from gaitprint.preprocessing.sequences.rectification import Distortion, estimate_distortion, rectify_pass
from gaitprint.preprocessing.sequences.splitting import estimate_speed, split_at_gaps, split_passes

_PASS_END_DELAY_S = 1.2
_MIN_WALK_DURATION_S = 0.75
_MAX_WALK_DURATION_S = 20.0
_RETENTION_MARGIN_S = 2
_PASS_CONTEXT_S = 1.0
"""A turn or stop is detected only with this much of the track before it."""
_MIN_MASK_PASS_DURATION_S = 1.0
_MAX_COUNTED_INTERVAL_S = 0.2
"""A longer interval between observations adds only this much to the observed duration."""
_MIN_OBSERVATION_COUNT = 6
_MAX_SPEED_HEIGHTS_PER_S = 1.9  # a brisk walk is about 1.2
_MAX_IN_PLACE_SPEED_HEIGHTS_PER_S = 0.14
_MIN_TREADMILL_LEFTWARD_SCORE = 0.05  # a frontal walk far from the camera also has no measurable speed
_MIN_RELIABLE_FRACTION = 1 / 3
_MIN_OUTLINE_CHECK_FRAMES = 3
_HEIGHT_WINDOW_OBSERVATIONS = 15
_MAX_HEIGHT_DEVIATION = 0.1
"""A mask whose height differs from the running median by a larger fraction lacks the head or the feet."""
_MAX_TRUNCATED_FRACTION = 0.7
_MIN_REPORTED_DURATION_S = 0.6
_MIN_REPORTED_ROLL_DEG = 5
_PER_TRACK_CAUSES = {
    TRUNCATED: "truncated by the frame edge",
    TOO_SHORT: "not fully visible and unoccluded for long enough",
    NOT_WALKING: "not walking steadily",
}


@dataclass(frozen=True)
class RejectedTrack:
    """A tracked person for whom no walk was produced.

    Attributes:
        box_xyxy: the first bounding box of the track.
        route: the trajectory of the bounding box, as rows of (time_s, left, top, right, bottom).
        crop: a color JPEG of the person.
    """

    start_s: float
    end_s: float
    box_xyxy: tuple[int, ...]
    reason: RejectionReason
    track: int
    route: list[list[float]] = field(default_factory=list, repr=False, compare=False)
    crop: bytes | None = field(default=None, repr=False, compare=False)

    @property
    def cause(self) -> str:
        """The cause of `reason`, worded for one person instead of a whole clip."""
        return _PER_TRACK_CAUSES.get(self.reason, self.reason.cause)

    def __str__(self) -> str:
        left, top, right, bottom = self.box_xyxy
        time_range = f"{self.start_s:.1f}-{self.end_s:.1f} s"
        return f"person detected at {time_range} (x {left}-{right}, y {top}-{bottom}) produced no walk: {self.cause}"


@dataclass
class TrackEvents:
    """What has ended during one step through a clip.

    Attributes:
        ended_numbers: the numbers of the tracks that have ended. An external tracker can use a number again.
        switch_times_s: by track number, the time from which an active track follows another person.
    """

    walks: list[Walk] = field(default_factory=list)
    rejected_tracks: list[RejectedTrack] = field(default_factory=list)
    ended_numbers: list[int] = field(default_factory=list)
    switch_times_s: dict[int, float] = field(default_factory=dict)


class WalkBuilder:
    """Builds the walks of one clip and numbers them from 1.

    Attributes:
        rejected_tracks: the tracks that ended without a walk. The caller may clear the list.
        rejected_frame_counts: the total number of frames in rejected tracks, by reason.
    """

    def __init__(self, source: str, flow_size: int = 0) -> None:
        self._source = source
        self._flow_size = flow_size
        self._walk_count = 0
        self.rejected_tracks: list[RejectedTrack] = []
        self.rejected_frame_counts: Counter[RejectionReason] = Counter()

    def pop_completed_walks(self, track: Track, time_s: float) -> Iterator[Walk]:
        """Yield the walks of the active `track` that are complete at `time_s`.

        Consumed and expired observations are removed from `track`, which bounds memory use.
        """
        observations = track.observations
        consumed_count = 0
        for span in _find_passes(observations):
            start_s, end_s = observations[span.start].time_s, observations[span.stop - 1].time_s
            if end_s < time_s - _PASS_END_DELAY_S or end_s - start_s > _MAX_WALK_DURATION_S:
                yield from self._complete_walk(track, observations[span])
                consumed_count = span.stop
        cutoff_s = time_s - _MAX_WALK_DURATION_S - _RETENTION_MARGIN_S
        remaining = observations[consumed_count:]
        track.observations = [observation for observation in remaining if observation.time_s > cutoff_s]

    def finalize_track(self, track: Track) -> Iterator[Walk]:
        """Yield the remaining walks of the ended `track`, and record the reason if it produced none."""
        if not track.from_video:
            yield from self._build_mask_walks(track)
            return
        for span in _find_passes(track.observations):
            yield from self._complete_walk(track, track.observations[span])
        if not track.walk_count and track.endpoints and track.confirmed:
            self._record_rejection(track)

    def build_partial_walk(self, track: Track, duration_s: float) -> Walk | None:
        """Return the last `duration_s` of the latest pass of the active `track`, or None if that is not a walk."""
        cutoff_s = track.observations[-1].time_s - duration_s
        recent = [item for item in track.observations if item.time_s >= cutoff_s - _PASS_CONTEXT_S]
        passes = _find_passes(recent)
        observations = [item for item in recent[passes[-1]] if item.time_s >= cutoff_s] if passes else []
        return self._build_valid_walk(track, observations) if observations else None

    def _record_rejection(self, track: Track) -> None:
        reason = self._diagnose_rejection(track)
        self.rejected_frame_counts[reason] += track.frame_count
        (start_s, first_box), (end_s, _) = track.endpoints[0], track.endpoints[-1]
        if end_s - start_s >= _MIN_REPORTED_DURATION_S and track.frame_count >= _MIN_OBSERVATION_COUNT:
            box_xyxy = tuple(first_box.round().clip(0).astype(int).tolist())
            points = [*(point for point in track.route if point[0] < end_s), track.endpoints[-1]]
            route = [[round(time_s, 3), *box.round().tolist()] for time_s, box in points]
            self.rejected_tracks.append(
                RejectedTrack(start_s, end_s, box_xyxy, reason, track.number, route, track.crop)
            )

    def _diagnose_rejection(self, track: Track) -> RejectionReason:
        """Return the most probable reason that `track` produced no walk."""
        observations = track.observations
        if track.truncated_frame_count > _MAX_TRUNCATED_FRACTION * track.frame_count:
            return TRUNCATED
        too_short = NO_OUTLINE if _lacks_outline(track) else TOO_SHORT
        if len(observations) < _MIN_OBSERVATION_COUNT:
            return too_short
        walk = self._build_walk(track, observations)
        if is_too_wide(walk.silhouettes):
            return NOT_UPRIGHT
        if reason := diagnose_pace(walk, estimate_cadence(walk.silhouettes, walk.times_s)):
            return reason
        if (walk.heights_per_s or 0) > _MAX_SPEED_HEIGHTS_PER_S:
            return TOO_FAST
        return NOT_WALKING if _has_min_duration(observations) else too_short

    def _build_mask_walks(self, track: Track) -> Iterator[Walk]:
        """Yield the walks of a `track` that was read from silhouettes, without validating them.

        Silhouettes are known to show a person and protocols score all of them, so a single pass is never trimmed.
        """
        observations = track.observations
        times_s = stack_field(observations, "time_s")
        contiguous_spans = split_at_gaps(times_s)
        spans = contiguous_spans if track.cropped else _find_passes(observations)
        spans = [span for span in spans if np.ptp(times_s[span]) >= _MIN_MASK_PASS_DURATION_S]
        if len(spans) <= 1:
            spans = [slice(0, len(observations))]
        for span in spans:
            track_number = max(1, sum(contiguous.start <= span.start for contiguous in contiguous_spans))
            chunk_count = 1 + int(np.ptp(times_s[span]) / _MAX_WALK_DURATION_S) if observations else 1
            chunk_count = min(chunk_count, max(len(observations[span]), 1))
            for indices in np.array_split(np.arange(span.start, span.stop), chunk_count):
                chunk = [observations[index] for index in indices.tolist()]
                yield self._assign_walk_number(self._build_walk(replace(track, number=track_number), chunk))

    def _complete_walk(self, track: Track, observations: Sequence[TrackObservation]) -> Iterator[Walk]:
        """Yield the numbered walk of the pass `observations`, if it is valid."""
        if walk := self._build_valid_walk(track, observations):
            track.walk_count += 1
            yield self._assign_walk_number(walk)

    def _build_valid_walk(self, track: Track, observations: Sequence[TrackObservation]) -> Walk | None:
        """Return a walk if `track` is confirmed and `observations` show walking for long enough."""
        observations = _remove_height_outliers(observations)
        if not track.confirmed or not _has_min_duration(observations):
            return None
        walk = self._build_walk(track, observations)
        if is_too_wide(walk.silhouettes):
            return None
        is_walking = (walk.heights_per_s or 0) <= _MAX_SPEED_HEIGHTS_PER_S and has_periodic_leg_motion(walk)
        # A run, or a walk at the wrong playback speed, is kept, so that `assess` reports that cause.
        if not is_walking and not diagnose_pace(walk, estimate_cadence(walk.silhouettes, walk.times_s)):
            return None
        if patches := [observation.patch for observation in observations if observation.patch]:
            walk = replace(walk, flow=compute_patch_flow(patches, walk.times_s, self._flow_size, walk.mirrored))
            if self._flow_size == PAPER_FLOW_SIZE:
                body_flow = compute_body_flow(patches, walk.times_s, walk.mirrored)
                walk = replace(walk, body_flow=body_flow.astype(np.float16))
        return walk

    def _build_walk(self, track: Track, observations: Sequence[TrackObservation]) -> Walk:
        if track.cropped or len(observations) < _MIN_OBSERVATION_COUNT:
            return Walk.from_track(track, observations, self._source)
        distortion = estimate_distortion(observations, track.from_video)
        observations = rectify_pass(observations, distortion)
        walk = Walk.from_track(track, observations, self._source)
        world_positions = stack_field(observations, "world_position") * [distortion.x_scale, 1, 1]
        speed = estimate_speed(walk.times_s, world_positions)
        warnings = [*walk.warnings, *_format_distortion_warnings(distortion)]
        if speed is not None and speed < _MAX_IN_PLACE_SPEED_HEIGHTS_PER_S:
            speed = None
            # Masks are also stationary if they were cropped with a margin around a person who moves.
            if track.from_video and compute_leftward_score(walk.silhouettes) > _MIN_TREADMILL_LEFTWARD_SCORE:
                warnings.append("the person walks in place, as on a treadmill, so speed and stride are unknown")
        return replace(walk, heights_per_s=speed, warnings=tuple(warnings))

    def _assign_walk_number(self, walk: Walk) -> Walk:
        self._walk_count += 1
        return replace(walk, number=self._walk_count)


def _find_passes(observations: Sequence[TrackObservation]) -> list[slice]:
    return split_passes(*(stack_field(observations, name) for name in ("time_s", "world_position", "silhouette")))


def _remove_height_outliers(observations: Sequence[TrackObservation]) -> list[TrackObservation]:
    heights = np.array([observation.box_xyxy[3] - observation.box_xyxy[1] for observation in observations])
    deviations = np.abs(heights / compute_running_median(heights, _HEIGHT_WINDOW_OBSERVATIONS) - 1)
    return [observations[index] for index in np.flatnonzero(deviations < _MAX_HEIGHT_DEVIATION).tolist()]


def _has_min_duration(observations: Sequence[TrackObservation]) -> bool:
    observed_s = np.minimum(np.diff(stack_field(observations, "time_s")), _MAX_COUNTED_INTERVAL_S).sum()
    return len(observations) >= _MIN_OBSERVATION_COUNT and bool(observed_s >= _MIN_WALK_DURATION_S)


def _lacks_outline(track: Track) -> bool:
    """Return whether `track` was inside the frame, but few of its masks were reliable."""
    inside_count = track.frame_count - track.truncated_frame_count
    return inside_count >= _MIN_OUTLINE_CHECK_FRAMES and len(track.observations) < _MIN_RELIABLE_FRACTION * inside_count


def _format_distortion_warnings(distortion: Distortion) -> Iterator[str]:
    # These texts are stored in `.walk` files and galleries, as `Walk.warnings`.
    if distortion.x_scale != 1:
        yield "the picture seems stored at half its width, so the walker was widened"
    if abs(distortion.roll_deg) >= _MIN_REPORTED_ROLL_DEG:
        yield f"the camera seems rolled by {abs(distortion.roll_deg):.0f} degrees, so the walker was set upright"
