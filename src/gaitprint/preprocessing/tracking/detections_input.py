"""The boxes and masks that a caller's own tracker supplies with each frame."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gaitprint.errors import InputError
from gaitprint.utils.limits import MAX_BOXES_PER_FRAME

UNTRACKED_ID = -1
"""ByteTrack and SORT give this ID to every detection that is not yet part of a track."""
_MAX_EXACT_FLOAT_ID = 2**53


class DetectionsLike(Protocol):
    """An object with the attributes of `Detections`, such as `supervision.Detections`."""

    @property
    def xyxy(self) -> Any: ...

    @property
    def tracker_id(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class Detections:
    """The tracked people in one frame.

    Attributes:
        xyxy: (left, top, right, bottom) of each person in frame pixels, shape (n, 4).
        tracker_id: integers, shape (n,). Rows with the ID -1 are ignored. It may be None if n is 0.
        mask: bool or uint8, shape (n, height, width) of the frame. If None, the person in each box is segmented.
    """

    xyxy: np.ndarray
    tracker_id: np.ndarray | None
    mask: np.ndarray | None = None


@dataclass(frozen=True)
class ValidatedDetections:
    """The boxes of one frame, and its masks (uint8 views of the caller's memory) if it has any, by track number."""

    boxes_xyxy: dict[int, np.ndarray]
    masks: dict[int, np.ndarray] | None = None


def validate_detections(detections: DetectionsLike, frame_shape: tuple[int, ...]) -> ValidatedDetections:
    """Return the tracked rows of `detections` for a frame of `frame_shape`, (height, width), or raise `InputError`."""
    if isinstance(detections, list | tuple) and not detections:
        return ValidatedDetections({})
    if not (hasattr(detections, "xyxy") and hasattr(detections, "tracker_id")):
        cause = f"expected an object with xyxy and tracker_id, got {type(detections).__name__}"
        raise InputError("detections", cause, "pass gaitprint.Detections or supervision.Detections")
    boxes_xyxy = _validate_boxes(detections.xyxy, frame_shape)
    numbers = _validate_track_numbers(detections.tracker_id, len(boxes_xyxy))
    indices = {number: index for index, number in enumerate(numbers) if number != UNTRACKED_ID}
    tracked_boxes = {number: boxes_xyxy[index] for number, index in indices.items()}
    if (masks := getattr(detections, "mask", None)) is None:
        return ValidatedDetections(tracked_boxes)
    if not numbers:
        return ValidatedDetections({}, {})
    masks = _validate_masks(masks, (len(numbers), *frame_shape))
    return ValidatedDetections(tracked_boxes, {number: masks[index] for number, index in indices.items()})


def _convert_to_array(value: Any, name: str, expected: str) -> np.ndarray:
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as error:  # rows of unequal length, or a tensor on a GPU
        cause = f"expected {expected}, got a {type(value).__name__} that is not convertible to an array"
        raise InputError(name, cause, "pass a NumPy array") from error


def _validate_boxes(xyxy: Any, frame_shape: tuple[int, ...]) -> np.ndarray:
    """Return a float copy of `xyxy`, shape (n, 4). A box may extend beyond the frame, but must overlap it."""
    name, expected = "detections.xyxy", "numbers of shape (n, 4)"
    boxes = _convert_to_array(xyxy, name, expected)
    if boxes.shape == (0,):
        return np.empty((0, 4))
    if boxes.dtype.kind not in "iuf" or boxes.shape[1:] != (4,):
        raise InputError(name, f"expected {expected}, got {boxes.dtype} {boxes.shape}", "pass one row per person")
    if len(boxes) > MAX_BOXES_PER_FRAME:
        cause = f"expected at most {MAX_BOXES_PER_FRAME} boxes, got shape {boxes.shape}"
        raise InputError(name, cause, "pass only the tracked people")
    boxes = boxes.astype(float)
    height, width = frame_shape
    for index, box in enumerate(boxes.tolist()):
        left, top, right, bottom = box
        if not all(map(math.isfinite, box)):
            expected, remedy = "finite values", "omit boxes that contain NaN or infinity"
        elif left > right or top > bottom:
            expected, remedy = "left <= right and top <= bottom", "pass corners, not (x, y, width, height)"
        elif right < 0 or bottom < 0 or left > width or top > height:
            expected, remedy = f"a box in the frame of shape {frame_shape}", "omit boxes outside the frame"
        elif 0 < right <= 1 and 0 < bottom <= 1:
            expected, remedy = "pixel coordinates", f"multiply normalized boxes by the frame size, {width}x{height}"
        else:
            continue
        coordinates = ", ".join(f"{side:g}" for side in box)
        raise InputError(name, f"expected {expected}, got ({coordinates}) in row {index}", remedy)
    return boxes


def _validate_track_numbers(tracker_id: Any, box_count: int) -> list[int]:
    name, expected = "detections.tracker_id", f"integers of shape ({box_count},)"
    if tracker_id is None:
        if box_count:
            raise InputError(name, f"expected {expected}, got None", "pass the detections through a tracker first")
        return []
    ids = _convert_to_array(tracker_id, name, expected)
    # Ultralytics and BoxMOT return IDs as floats.
    is_integral = ids.dtype.kind in "iu" or (
        ids.dtype.kind == "f" and bool(((ids == ids.round()) & (np.abs(ids) < float(_MAX_EXACT_FLOAT_ID))).all())
    )
    if ids.shape != (box_count,) or (box_count and not is_integral):
        raise InputError(name, f"expected {expected}, got {ids.dtype} {ids.shape}", "pass one integer ID per box")
    numbers = [int(number) for number in ids.tolist()]
    for number in numbers:
        if number != UNTRACKED_ID and (count := numbers.count(number)) > 1:
            cause = f"expected unique IDs, got the duplicate {number} in {count} rows"
            raise InputError(name, cause, "give each person a different ID")
    return numbers


def _validate_masks(mask: Any, expected_shape: tuple[int, ...]) -> np.ndarray:
    name, expected = "detections.mask", f"bool or uint8 of shape {expected_shape}"
    masks = _convert_to_array(mask, name, expected)
    if masks.dtype not in (np.bool, np.uint8) or masks.shape != expected_shape:
        remedy = "pass one binary mask per box, at the size of the frame"
        raise InputError(name, f"expected {expected}, got {masks.dtype} {masks.shape}", remedy)
    return np.ascontiguousarray(masks).view(np.uint8)
