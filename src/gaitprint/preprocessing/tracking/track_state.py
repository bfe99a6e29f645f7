"""The motion model, appearance model and segmentation schedule of one tracked person."""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from gaitprint.core.track import Track
from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.segmentation.crops import PersonLocation
from gaitprint.preprocessing.segmentation.detections import Detection, get_min_person_height, get_refined_location
from gaitprint.preprocessing.segmentation.detector import CONFIRM_CONFIDENCE, HIGH_CONFIDENCE
from gaitprint.preprocessing.tracking.activity import ActivityMonitor
from gaitprint.preprocessing.tracking.base import (
    MAX_CONTACT_FRACTION,
    MAX_MASK_UNCERTAINTY,
    TRACK_TIMEOUT_S,
    convert_to_world,
)
from gaitprint.preprocessing.tracking.extent import (
    has_body_proportions,
    has_visible_torso,
    is_almost_complete,
    is_too_compact,
)
from gaitprint.preprocessing.tracking.schedule import PERSISTENT, SegmentationSchedule

MIN_MATURE_HITS = 4
"""With fewer detections, a track's velocity, height and colors are not yet reliable."""
_NEW_TRACK_TIMEOUT_S = 0.3
_MAX_MASK_INTERVAL_S = PERSISTENT.max_delay_s + 0.5
"""No schedule waits this long, so this ends a track at a gap in the video."""
_MAX_CONFIRMED_MISSES = 3
_MAX_TENTATIVE_MISSES = 2


@dataclass(frozen=True)
class _Gate:
    """The tolerated prediction error, which grows with the time since the last detection."""

    base: float
    growth_per_s: float = 0.0

    def get_tolerance(self, elapsed_s: float) -> float:
        return self.base + self.growth_per_s * elapsed_s


# Gates on x and y (body heights), on the log of the height ratio, and on color (multiples of the color tolerance).
_MATURE_GATES = (_Gate(0.12, 0.35), _Gate(0.1, 0.1), _Gate(0.17, 0.1), _Gate(1))
_WIDE_GATES = (_Gate(0.12, 1.3), _Gate(0.35), _Gate(0.7), _Gate(2.5))
_COMPLETE_HEIGHT_GATE = _Gate(0.25, 0.25)
"""On the log of the height ratio across truncated masks, whose wide gates would admit another person."""
_COLOR_TOLERANCE_LEVELS = 32.0
_MOVING_CAMERA_GATE_FACTOR = 1.8
"""Without a static background the camera pose is uncertain, so the position gates are this much wider."""
_MIN_ILLUMINATION_GAIN, _MAX_ILLUMINATION_GAIN = 0.75, 1.33
_ILLUMINATION_OFFSET_LEVELS = 5

_FILTER_TIME_CONSTANT_S = 0.3
# Weights on (x, y, height). A truncated mask has no reliable y or height.
_VELOCITY_WEIGHTS = np.array([1, 0.4, 0.2])
_TRUNCATED_VELOCITY_WEIGHTS = np.array([1, 0, 0])
_PREDICTION_WEIGHTS = np.array([0, 0.3, 0.4])
_TRUNCATED_COLOR_GAIN = 0.5
_HEIGHT_HISTORY_OBSERVATIONS = 4
_HEIGHT_HISTORY_S = 0.5

_CONFIDENCE_HISTORY_LENGTH = 15
_MIN_DISPLACEMENT_HEIGHTS = 1.0
"""A track that has moved farther is not a static object, so it needs less detector confidence."""

_MIN_ENTRY_MARGIN_HEIGHTS = 0.1
"""A body whose center is closer to a side of the frame is truncated in every pose."""
_MIN_LATERAL_SPEED_HEIGHTS_PER_S = 0.15
_MIN_TALL_HEIGHT_RATIO = 0.4
"""A thin mask at the top or bottom edge that is a smaller fraction of the frame height may be only an arm."""
_MAX_FALLBACK_FRAMES = 16
_MIN_COMPLETE_BODY_MASKS = 4
_MIN_REFLECTION_SCORE, _MAX_REFLECTION_SCORE = 2, 10
"""The score counts up for each mask with a reflection, and down for each without."""
_REFLECTION_TEST_INTERVAL_MASKS = 4
"""For a complete body with a score of 0. A shadow would otherwise cause the costly test in every frame."""


@dataclass(eq=False)
class TrackState:
    """The filter state of one active track.

    Attributes:
        location: the latest measurement, from a mask or a box, at `last_seen_s`.
        world_position: the filtered (x, y, height) in world coordinates.
        last_detection: the latest mask, at `last_mask_s`.
        is_motion_confirmed: whether the track started from motion, or has moved, against a static background.
        confidences: the most recent detector confidences at the track's location.
        world_velocity: the change of `world_position` per second.
        image_velocity: (x, y) velocity in frame pixels per second, used when the background is invalid.
        hit_count: the number of masks assigned to the track.
        miss_count: the number of consecutive detector runs that found no person at the track's location.
        x_displacement: net horizontal displacement in body heights, over frames with a valid background.
        lost_since_s: the time of the first segmentation after `last_mask_s` that did not find the person, or infinity.
        motion_x_offset: the x of a truncated `last_detection`, relative to the centroid of its foreground.
        extent_schedule: when to try a crop of another height; see `extent.propose_extent`.
        fallback_frame_count: the number of coming masks to take from the appearance segmenter, because the default
            one fails on low contrast and on a person who has paused and entered the background model.
    """

    track: Track
    location: PersonLocation
    world_position: np.ndarray
    colors: np.ndarray
    last_detection: Detection
    start_time_s: float
    last_seen_s: float
    last_mask_s: float
    is_motion_confirmed: bool
    confidences: deque[float] = field(default_factory=lambda: deque(maxlen=_CONFIDENCE_HISTORY_LENGTH))
    world_velocity: np.ndarray = field(default_factory=lambda: np.zeros(3))
    image_velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))
    hit_count: int = 1
    miss_count: int = 0
    x_displacement: float = 0.0
    lost_since_s: float = np.inf
    fallback_frame_count: int = 0
    motion_x_offset: float = 0.0
    schedule: SegmentationSchedule = field(default_factory=SegmentationSchedule)
    extent_schedule: SegmentationSchedule = field(default_factory=SegmentationSchedule)
    activity: ActivityMonitor = field(default_factory=ActivityMonitor)
    _reflection_score: int = 0
    _complete_body_count: int = 0
    _last_complete_body: tuple[float, float] | None = None  # time_s and height
    _box_count: int = 0
    _fallback_length: int = 0
    _is_box_truncated: bool = True

    @property
    def is_lost(self) -> bool:
        return self.lost_since_s < np.inf

    @property
    def is_stable(self) -> bool:
        """Whether the track is confirmed, and both the segmenter and the detector found it in their last runs."""
        return self.track.confirmed and not self.is_lost and not self.miss_count

    @property
    def has_complete_body(self) -> bool:
        """Whether enough masks had the proportions of a whole body to rule out a wrong extent."""
        return self._complete_body_count >= _MIN_COMPLETE_BODY_MASKS

    @property
    def has_reflection(self) -> bool:
        is_new = self.hit_count < MIN_MATURE_HITS
        return self._reflection_score >= _MIN_REFLECTION_SCORE or (is_new and self.last_detection.has_reflection)

    @property
    def is_reflection_test_due(self) -> bool:
        is_settled = self.has_complete_body and not self._reflection_score and not self.is_lost
        return not is_settled or self.hit_count % _REFLECTION_TEST_INTERVAL_MASKS == 0

    @property
    def lateral_speed(self) -> float:
        """The horizontal speed in the frame, in body heights per second; positive to the right."""
        return float(self.image_velocity[0] / self.location.height)

    @property
    def is_walking_in_place(self) -> bool:
        """Whether the person is fully visible and keeps their column, so that they may enter the background model."""
        is_stationary = abs(self.lateral_speed) < _MIN_LATERAL_SPEED_HEIGHTS_PER_S
        return is_stationary and self.hit_count >= MIN_MATURE_HITS and not self.last_detection.is_truncated

    def is_expired(self, time_s: float) -> bool:
        """Return whether the track has timed out at `time_s` or reached its limit of consecutive detector misses."""
        timeout_s = TRACK_TIMEOUT_S if self.hit_count >= MIN_MATURE_HITS else _NEW_TRACK_TIMEOUT_S
        max_misses = _MAX_CONFIRMED_MISSES if self.track.confirmed else _MAX_TENTATIVE_MISSES
        has_timed_out = time_s - self.lost_since_s >= timeout_s or time_s - self.last_mask_s > _MAX_MASK_INTERVAL_S
        return has_timed_out or self.miss_count >= max_misses

    def may_yield_walk(self, predicted: PersonLocation, context: FrameContext) -> bool:
        """Return whether the track has shown a whole body, or is about to at `predicted`, so it is not a fragment."""
        last = self.last_detection
        if self.has_complete_body or self.is_lost or is_too_compact(last):
            return self.has_complete_body
        is_tall = last.location.height > _MIN_TALL_HEIGHT_RATIO * context.pyramid.frame.size[1]
        is_body = has_visible_torso(last, context) or (is_tall and is_almost_complete(last))
        is_usable = is_body and last.mask_uncertainty <= MAX_MASK_UNCERTAINTY
        return is_usable or self._is_entering(predicted, context)

    def is_segmentation_due(self, predicted: PersonLocation, context: FrameContext) -> bool:
        return self.schedule.is_due(context.pyramid.time_s) or (
            not self.is_lost and self._is_entering(predicted, context)
        )

    def _is_entering(self, predicted: PersonLocation, context: FrameContext) -> bool:
        """Return whether the person, truncated by a side of the frame, is about to be fully visible at `predicted`."""
        frame_width = context.pyramid.frame.size[0]
        left, _, right, _ = self.last_detection.box_xyxy.tolist()
        min_margin_px = _MIN_ENTRY_MARGIN_HEIGHTS * predicted.height
        is_at_left = predicted.x < frame_width / 2
        return (
            not self.last_detection.is_vertically_truncated
            and min(left, frame_width - right) < min_margin_px < min(predicted.x, frame_width - predicted.x)
            and self.lateral_speed * (1 if is_at_left else -1) > _MIN_LATERAL_SPEED_HEIGHTS_PER_S
        )

    def predict_location(self, context: FrameContext) -> PersonLocation:
        """Return the constant-velocity prediction of the person's location in the frame of `context`."""
        elapsed_s = context.pyramid.time_s - self.last_seen_s
        if not context.has_background:
            x = self.location.x + self.image_velocity[0] * elapsed_s
            y = self.location.y + self.image_velocity[1] * elapsed_s
            return PersonLocation(x, y, self._estimate_height(context))
        world_x, world_y, world_height = self.world_position + self.world_velocity * elapsed_s
        from_world = context.pyramid.from_world
        x, y, _ = from_world @ [world_x, world_y, 1]
        height = world_height * np.hypot(*from_world[0, :2])
        return PersonLocation(x, y, max(height, get_min_person_height(context)))

    def get_crop_location(self, predicted: PersonLocation) -> PersonLocation:
        """Return `predicted`, enlarged if the last mask exceeded its crop."""
        last = self.last_detection
        if last.exceeds_crop and not self.is_lost and (refined := get_refined_location(last, last.location)):
            return PersonLocation(predicted.x, predicted.y, max(predicted.height, refined.height))
        return predicted

    def get_box_at(self, x: float, y: float) -> np.ndarray:
        """Return the box of the last mask, moved to the location (`x`, `y`)."""
        x_offset, y_offset = x - self.last_detection.location.x, y - self.last_detection.location.y
        return np.add(self.last_detection.box_xyxy, (x_offset, y_offset, x_offset, y_offset))

    def predict_box(self, time_s: float) -> np.ndarray:
        """Return the box at `time_s`, extrapolated at `image_velocity`."""
        x_offset, y_offset = self.image_velocity * (time_s - self.last_seen_s)
        return self.get_box_at(self.location.x + x_offset, self.location.y + y_offset)

    def compute_gating_distance(self, detection: Detection, predicted: PersonLocation, context: FrameContext) -> float:
        """Return the largest normalized error of `detection` from `predicted` in position, height or color.

        A value above 1 means that `detection` may be a different person.
        """
        elapsed_s, location = context.pyramid.time_s - self.last_mask_s, detection.location
        is_uncertain = self.hit_count < MIN_MATURE_HITS or detection.is_truncated or self.last_detection.is_truncated
        gates = _WIDE_GATES if is_uncertain else _MATURE_GATES
        scale_px = predicted.height * (1 if context.has_static_background else _MOVING_CAMERA_GATE_FACTOR)
        color_error = np.abs(detection.colors / self._estimate_illumination_gain(detection) - self.colors).mean()
        errors = (
            abs(location.x - predicted.x) / scale_px,
            abs(location.y - predicted.y) / scale_px,
            abs(np.log(location.height / predicted.height)),
            color_error / _COLOR_TOLERANCE_LEVELS,
        )
        distance = max(error / gate.get_tolerance(elapsed_s) for error, gate in zip(errors, gates, strict=True))
        if self._last_complete_body and self.last_detection.is_truncated and not detection.is_truncated:
            complete_s, complete_height = self._last_complete_body
            tolerance = _COMPLETE_HEIGHT_GATE.get_tolerance(context.pyramid.time_s - complete_s)
            distance = max(distance, abs(np.log(location.height / complete_height)) / tolerance)
        return float(distance)

    def update_with_mask(self, detection: Detection, context: FrameContext) -> None:
        """Update the position, velocity and color estimates with `detection`."""
        previous = self.last_detection
        is_partial = detection.is_truncated or previous.is_truncated
        gain = self._update_filter(detection.location, context, is_partial)
        if detection.contact_fraction < MAX_CONTACT_FRACTION:
            color_gain = _TRUNCATED_COLOR_GAIN if previous.is_truncated else gain
            self.colors += (detection.colors - self.colors) * color_gain
        self.last_detection, self.last_mask_s, self.lost_since_s = detection, context.pyramid.time_s, np.inf
        self.hit_count += 1
        self.motion_x_offset = 0.0
        if previous.is_truncated and not detection.is_truncated:
            self.schedule.reset()
        self._reflection_score = min(
            max(self._reflection_score + (1 if detection.has_reflection else -1), 0), _MAX_REFLECTION_SCORE
        )
        self._complete_body_count += has_body_proportions(detection)
        if self.has_complete_body and has_body_proportions(detection):
            self._last_complete_body = context.pyramid.time_s, detection.location.height
        if context.has_static_background and abs(self.x_displacement) > _MIN_DISPLACEMENT_HEIGHTS / 2:
            self.is_motion_confirmed = self.track.confirmed = True

    def update_with_box(self, location: PersonLocation, is_truncated: bool, context: FrameContext) -> None:
        """Update the horizontal position and velocity from a box. One that leaves the frame edge makes a mask due."""
        self._update_filter(location, context, is_partial=True)
        self._box_count += 1
        if self._is_box_truncated and not is_truncated:
            self.schedule.expire_delay()
        self._is_box_truncated = is_truncated

    def discard(self) -> None:
        """Make the track expire in the next frame without a walk or a report."""
        self.last_mask_s = self.lost_since_s = -np.inf
        self.track.confirmed = False

    def record_mask_quality(self, is_reliable: bool, has_neighbor: bool) -> None:
        """Switch segmenters after an unreliable mask. Each consecutive failure of the default doubles the fallback.

        The appearance segmenter separates adjacent people better, so a fallback continues while `has_neighbor`.
        """
        if self.fallback_frame_count:
            self.fallback_frame_count = max(self.fallback_frame_count - 1, int(has_neighbor)) if is_reliable else 0
        else:
            self._fallback_length = 0 if is_reliable else min(2 * self._fallback_length or 1, _MAX_FALLBACK_FRAMES)
            self.fallback_frame_count = self._fallback_length

    def _update_filter(self, location: PersonLocation, context: FrameContext, is_partial: bool) -> float:
        """Update the position and velocity with `location`, only in x if `is_partial`. Return the filter gain."""
        elapsed_s = context.pyramid.time_s - self.last_seen_s
        measured = convert_to_world(location, context)
        innovation = measured - self.world_position - self.world_velocity * elapsed_s
        gain = max(1 / (self.hit_count + self._box_count), 1 - math.exp(-elapsed_s / _FILTER_TIME_CONSTANT_S))
        weights = _TRUNCATED_VELOCITY_WEIGHTS if is_partial else _VELOCITY_WEIGHTS

        self.world_velocity += gain * weights * innovation / elapsed_s
        offset = np.array([location.x - self.location.x, location.y - self.location.y])
        self.image_velocity += gain * (weights[:2] * offset / elapsed_s - self.image_velocity)
        if context.has_background:
            self.x_displacement += (measured[0] - self.world_position[0]) / measured[2]
            self.world_position = measured - innovation * _PREDICTION_WEIGHTS
        else:
            self.world_position = measured
        self.location, self.last_seen_s = location, context.pyramid.time_s
        return gain

    def update_confidence(self, confidence: float, context: FrameContext) -> None:
        """Update `miss_count` and `track.confirmed` with the detector's `confidence` at this track, 0 for a miss."""
        self.miss_count = 0 if confidence or context.has_static_background else self.miss_count + 1
        # The detector is not expected to find a truncated or occluded person.
        if self.last_detection.is_truncated or self.is_lost:
            return
        self.confidences.append(confidence)
        distance = abs(self.x_displacement)
        min_confidence = HIGH_CONFIDENCE if distance > _MIN_DISPLACEMENT_HEIGHTS else CONFIRM_CONFIDENCE
        has_motion_evidence = self.is_motion_confirmed and (
            context.has_static_background or distance > _MIN_DISPLACEMENT_HEIGHTS / 2
        )
        self.track.confirmed = has_motion_evidence or float(np.median(self.confidences)) > min_confidence

    def _estimate_height(self, context: FrameContext) -> float:
        """Return the median recent height in frame pixels, so that one mask without legs cannot shrink the crop."""
        downscale_factor = context.pyramid.frame.downscale_factor
        recent_heights = [
            (observation.box_xyxy[3] - observation.box_xyxy[1]) / downscale_factor
            for observation in self.track.observations[-_HEIGHT_HISTORY_OBSERVATIONS:]
            if observation.time_s > self.last_mask_s - _HEIGHT_HISTORY_S
        ]
        median_height = float(np.median([self.last_detection.location.height, *recent_heights]))
        return max(median_height, get_min_person_height(context))

    def _estimate_illumination_gain(self, detection: Detection) -> float:
        """Return the clipped brightness ratio of `detection` to the track, which compensates for sun and shade."""
        offset = _ILLUMINATION_OFFSET_LEVELS
        ratio = (detection.colors.mean() + offset) / (self.colors.mean() + offset)
        return float(np.clip(ratio, _MIN_ILLUMINATION_GAIN, _MAX_ILLUMINATION_GAIN))
