"""Person tracks: the output of every tracker and mask reader, and the input from which walks are built."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from gaitprint.core.silhouettes import PersonMask, align_silhouette, compute_running_median

_MAX_MASK_HEIGHT_PX = 256
_MIN_COMPLETE_FRAMES = 8
_HEIGHT_WINDOW_FRAMES = 15
_MAX_HEIGHT_DEVIATION = 0.2  # relative to the running median
_MAX_SECOND_PERSON_FRACTION = 0.25  # of the frames
_MIN_ROUTE_STEP_S = 0.3
_MAX_ROUTE_POINTS = 200  # bounds the memory of a person who stays in view for hours
_MIN_CROPPED_HEIGHT_RATIO = 0.9  # person height / image height above which masks count as already cropped


@dataclass(frozen=True, slots=True, eq=False)
class TrackObservation:
    """One frame of a track in which the person is neither truncated nor occluded by another person.

    Attributes:
        frame_number: 1-based index of the frame in the clip.
        silhouette: aligned but not mirrored, bool, shape (64, 64).
        packed_mask: the unaligned mask at one bit per pixel, retained for rectification.
        box_xyxy: bounding box in the clip's pixel coordinates, after display rotation.
        world_position: (x, y, height) of the person after camera motion compensation; NaN if unknown.
        colors: mean BGR of chest, abdomen, thighs and shins, shape (4, 3).
        patch: the `FlowPatch` around the person, if optical flow is requested.
        crop: a JPEG of the person; set only in some frames.
        camera_roll_deg: the clockwise rotation of the image relative to the first frame of the shot.
    """

    time_s: float
    frame_number: int
    silhouette: np.ndarray
    packed_mask: np.ndarray
    box_xyxy: np.ndarray
    world_position: np.ndarray
    colors: np.ndarray | None = None
    patch: Any = None
    crop: bytes | None = None
    camera_roll_deg: float = 0.0

    @classmethod
    def from_mask(cls, person_mask: PersonMask, time_s: float, frame_number: int, **fields: Any) -> TrackObservation:
        """Create an observation. `box_xyxy` and `world_position` default to `person_mask.box` if not in `fields`."""
        mask = person_mask.mask
        left, top, right, bottom = person_mask.box
        if len(mask) > _MAX_MASK_HEIGHT_PX:
            size = max(1, round(mask.shape[1] * _MAX_MASK_HEIGHT_PX / len(mask))), _MAX_MASK_HEIGHT_PX
            mask = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
        fields.setdefault("box_xyxy", np.array(person_mask.box, np.float32))
        fields.setdefault("world_position", np.array([(left + right) / 2, (top + bottom) / 2, bottom - top]))
        return cls(time_s, frame_number, align_silhouette(person_mask.mask), np.packbits(mask, axis=1), **fields)

    @property
    def mask(self) -> np.ndarray:
        """`packed_mask` unpacked to uint8, 0 or 255."""
        return np.unpackbits(self.packed_mask, axis=1) * np.uint8(255)


@dataclass(eq=False)
class Track:
    """A continuous sequence of detections of one person.

    Attributes:
        observations: the observations that have not yet been converted to walks.
        from_video: whether the track was detected in video. Otherwise it was read from masks and is known to be a
            person.
        cropped: whether the input masks were already cropped to the person, so that boxes carry no position.
        endpoints: (time_s, box_xyxy) of the first and the latest detection, including unusable ones.
        route: (time_s, box_xyxy) of up to `_MAX_ROUTE_POINTS` detections over the whole track, including unusable ones.
        crop: a JPEG of the person, which exists even if no detection is usable.
        frame_count: the number of frames with a detection.
        truncated_frame_count: the number of those frames in which the person is truncated at the frame edge.
        walk_count: the number of walks built from the track so far.
        confirmed: whether motion or the detector, in addition to the mask, confirms that the track is a person.
    """

    number: int
    observations: list[TrackObservation] = field(default_factory=list)
    from_video: bool = True
    cropped: bool = False
    warnings: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    endpoints: list[tuple[float, np.ndarray]] = field(default_factory=list)
    route: list[tuple[float, np.ndarray]] = field(default_factory=list)
    crop: bytes | None = None
    frame_count: int = 0
    truncated_frame_count: int = 0
    walk_count: int = 0
    confirmed: bool = True

    def record_detection(self, time_s: float, box_xyxy: np.ndarray, is_truncated: bool) -> None:
        """Update `endpoints`, `route` and the frame counts with a detection at `time_s`."""
        self.endpoints[1:] = [(time_s, box_xyxy)]
        step_s = max(_MIN_ROUTE_STEP_S, (time_s - self.endpoints[0][0]) / _MAX_ROUTE_POINTS)
        if not self.route or time_s - self.route[-1][0] >= step_s:
            self.route.append((time_s, box_xyxy))
            if len(self.route) > _MAX_ROUTE_POINTS:
                del self.route[1::2]
        self.frame_count += 1
        self.truncated_frame_count += is_truncated

    def split_off(self, end_s: float, start_s: float) -> Track:
        """Remove and return the part of the track before `end_s`, and restart it at `start_s`, which is not earlier."""
        earlier = [observation for observation in self.observations if observation.time_s < end_s]
        later = [observation for observation in self.observations if observation.time_s >= start_s]
        first, latest = self.endpoints[0], self.endpoints[-1]
        earlier_track = replace(self, observations=earlier, endpoints=[first, (end_s, latest[1])])
        self.observations, self.crop = later, None
        self.route = [point for point in self.route if point[0] >= start_s]
        self.endpoints = [(later[0].time_s, later[0].box_xyxy) if later else latest, latest]
        self.frame_count, self.truncated_frame_count, self.walk_count = len(later), 0, 0
        return earlier_track

    @classmethod
    def from_person_masks(
        cls, person_masks: Iterable[PersonMask | None], image_shape: Sequence[int], fps: float
    ) -> Track:
        """Create a track from one entry of `person_masks` per frame. Entries that are None produce no observation.

        Args:
            image_shape: (height, width) of the source masks.
        """
        observations = []
        second_person_count = frame_number = 0
        for frame_number, person_mask in enumerate(person_masks, 1):
            if person_mask:
                observations.append(TrackObservation.from_mask(person_mask, (frame_number - 1) / fps, frame_number))
                second_person_count += person_mask.has_second_person
        if not observations:
            return cls(1, from_video=False)

        boxes = stack_field(observations, "box_xyxy")
        heights: np.ndarray = boxes[:, 3] - boxes[:, 1]
        is_cropped = bool(np.median(heights) > _MIN_CROPPED_HEIGHT_RATIO * image_shape[0])
        is_complete = np.ones(len(boxes), bool) if is_cropped else _find_complete_frames(boxes, image_shape)

        # The fault and warning strings below are stored in walk files and galleries.
        faults = []
        if second_person_count > _MAX_SECOND_PERSON_FRACTION * len(observations):
            faults.append("two people are in these masks at once")
        if is_complete.sum() < min(_MIN_COMPLETE_FRAMES, len(is_complete)):
            is_complete[:] = True
            faults.append("the picture's edge cuts the walker off")
        dropped_counts = {
            "blank or unreadable": frame_number - len(observations),
            "partly seen": int((~is_complete).sum()),
        }
        return cls(
            1,
            [observations[index] for index in np.flatnonzero(is_complete)],
            from_video=False,
            cropped=is_cropped,
            warnings=tuple(f"{count} {reason} frame(s) left out" for reason, count in dropped_counts.items() if count),
            faults=tuple(faults),
        )


def stack_field(observations: Sequence[TrackObservation], field_name: str) -> np.ndarray:
    """Stack the attribute `field_name` of all `observations` along a new first axis."""
    return np.array([getattr(observation, field_name) for observation in observations])


def _find_complete_frames(boxes_xyxy: np.ndarray, image_shape: Sequence[int]) -> np.ndarray:
    """Return a bool mask of the `boxes_xyxy` that touch no image edge and are close to the running median height."""
    left, top, right, bottom = boxes_xyxy.T
    is_inside = (left > 0) & (top > 0) & (right < image_shape[1]) & (bottom < image_shape[0])
    heights = bottom - top
    deviations = np.abs(heights / compute_running_median(heights, _HEIGHT_WINDOW_FRAMES) - 1)
    return is_inside & (deviations < _MAX_HEIGHT_DEVIATION)
