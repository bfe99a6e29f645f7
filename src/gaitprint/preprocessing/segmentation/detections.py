"""Conversion of segmenter output at one location to a `Detection`."""

from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np

from gaitprint.core.silhouettes import PersonMask, extract_person_mask
from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.segmentation.crops import (
    CROP_HEIGHT,
    CROP_WIDTH,
    PERSON_HEIGHT,
    PersonLocation,
    crop_frame,
)
from gaitprint.preprocessing.segmentation.reflections import exclude_reflection
from gaitprint.preprocessing.segmentation.segmenters import Segmenter, compute_mask_uncertainty

_MIN_PERSON_HEIGHT_PX = 24
_MIN_DOWNSCALED_PERSON_HEIGHT_PX = 17
_MAX_PERSON_HEIGHT_RATIO = 1.5  # of the frame height
_MIN_MASK_AREA_PX = 60  # crop pixels
_UPSAMPLING_FACTOR = 2
"""Logits are upsampled by this factor before thresholding at zero, which locates edges to half a pixel."""
_CONTACT_KERNEL = np.ones((5, 5), np.uint8)
_MIN_EDGE_MARGIN_PX = 1.5
_EDGE_MARGIN_CROP_PX = 0.7
"""A mask this close to the frame edge counts as truncated, since its boundary is accurate to about one crop pixel."""

_MAX_CROP_ERROR_HEIGHTS = 0.1
_CROP_GROWTH_FACTOR = 1.3
_MAX_TRIMMED_AREA_GROWTH = 1.2

_BODY_PART_EDGES = np.array([0.17, 0.33, 0.5, 0.7, 0.9])
"""The boundaries of chest, abdomen, thighs and shins, as fractions of the body height."""
_REFERENCE_BRIGHTNESS_LEVELS = 140


@dataclass(frozen=True, slots=True, eq=False)
class Detection:
    """A segmented person in one frame.

    Attributes:
        body: the mask, in the pixels of the upsampled crop.
        box_xyxy: the bounding box, in level-0 frame pixels.
        colors: mean BGR of chest, abdomen, thighs and shins, normalized by scene brightness, shape (4, 3).
        mask_uncertainty: the number of pixels with a logit near zero, divided by the mask area.
        contact_fraction: the fraction of the contour that touches another person or moving object.
        is_truncated: whether the mask reaches the frame edge.
        is_vertically_truncated: whether it reaches the top or bottom edge.
        exceeds_crop: whether the mask reaches the top or bottom of the crop, so `location.height` is a lower bound.
    """

    location: PersonLocation
    body: PersonMask
    box_xyxy: np.ndarray
    colors: np.ndarray
    mask_uncertainty: float
    contact_fraction: float
    is_truncated: bool
    exceeds_crop: bool
    is_vertically_truncated: bool = False
    has_reflection: bool = False

    @property
    def area_ratio(self) -> float:
        """The mask's area divided by its height squared."""
        return _get_area_ratio(self.body)


def get_min_person_height(context: FrameContext) -> int:
    """Return the minimum height of a trackable person in `context`, in level-0 frame pixels."""
    return _MIN_PERSON_HEIGHT_PX if context.pyramid.frame.downscale_factor == 1 else _MIN_DOWNSCALED_PERSON_HEIGHT_PX


def segment_at_location(
    context: FrameContext,
    location: PersonLocation,
    segmenter: Segmenter,
    max_attempts: int = 1,
    has_reflection: bool | None = False,
) -> Detection | None:
    """Segment the person at `location`, recentering the crop on the result for up to `max_attempts` runs in total.

    Args:
        has_reflection: whether the person was recently reflected in the floor. None skips the test for a reflection.
    """
    if has_reflection is not None:
        location = exclude_reflection(context, location, has_reflection)
    detection = _decode_logits(segmenter(context, location), location, context)
    if detection and max_attempts > 1 and (refined := get_refined_location(detection, location)):
        return segment_at_location(context, refined, segmenter, max_attempts - 1, detection.has_reflection)
    return detection


def get_refined_location(detection: Detection, crop_location: PersonLocation) -> PersonLocation | None:
    """Return the location of a better crop for `detection`, or None if `crop_location` fits it."""
    detected = detection.location
    if detection.exceeds_crop:
        return PersonLocation(detected.x, detected.y, detected.height * _CROP_GROWTH_FACTOR)
    errors_px = detected.x - crop_location.x, detected.y - crop_location.y, detected.height - crop_location.height
    is_centered = max(map(abs, errors_px)) < _MAX_CROP_ERROR_HEIGHTS * crop_location.height
    return None if is_centered or detection.is_truncated else detected


def trim_merged_detection(detection: Detection, expected: PersonLocation, previous: Detection) -> Detection:
    """Cut `detection`, which exceeds its crop because it includes a second person, to the `expected` height.

    The end of the mask that is nearer to `expected` belongs to the tracked person. The result is marked as in contact
    unless its relative area is close to that of their `previous` detection.
    """
    left, top, _, bottom = detection.box_xyxy.tolist()
    step = (bottom - top) / len(detection.body.mask)
    row_count = min(round(expected.height / step), len(detection.body.mask))
    is_top_valid = abs(top + expected.height / 2 - expected.y) < abs(bottom - expected.height / 2 - expected.y)
    first_row = 0 if is_top_valid else len(detection.body.mask) - row_count
    body = extract_person_mask(detection.body.mask[first_row : first_row + row_count])
    if body is None:
        return detection
    box_xyxy = np.array(body.box) * step + (left, top + first_row * step) * 2
    is_clean = _get_area_ratio(body) < _MAX_TRIMMED_AREA_GROWTH * previous.area_ratio
    return replace(
        detection,
        location=_locate_body(body, box_xyxy),
        body=body,
        box_xyxy=box_xyxy,
        colors=previous.colors,
        contact_fraction=detection.contact_fraction if is_clean else 1.0,
        exceeds_crop=False,
    )


def _get_area_ratio(body: PersonMask) -> float:
    return cv2.countNonZero(body.mask) / len(body.mask) ** 2


def _locate_body(body: PersonMask, box_xyxy: np.ndarray) -> PersonLocation:
    left, top, _, bottom = box_xyxy.tolist()
    moments = cv2.moments(body.mask[: len(body.mask) * 2 // 5])
    x = left + (bottom - top) / len(body.mask) * (moments["m10"] / moments["m00"] + 0.5)
    return PersonLocation(x, (top + bottom) / 2, bottom - top)


def _decode_logits(logits: np.ndarray, crop_location: PersonLocation, context: FrameContext) -> Detection | None:
    """Convert the `logits` of the crop around `crop_location` to a detection, or None if its size is implausible."""
    person_logits, other_logits = logits[0], logits[1]
    mask = (person_logits > 0).view(np.uint8)
    area = cv2.countNonZero(mask)
    upsampled_logits = cv2.resize(person_logits, None, fx=_UPSAMPLING_FACTOR, fy=_UPSAMPLING_FACTOR)
    body = extract_person_mask((upsampled_logits > 0).view(np.uint8))
    if body is None or area <= _MIN_MASK_AREA_PX:
        return None

    step = crop_location.height / PERSON_HEIGHT / _UPSAMPLING_FACTOR
    crop_left = crop_location.x - step * _UPSAMPLING_FACTOR * CROP_WIDTH / 2
    crop_top = crop_location.y - step * _UPSAMPLING_FACTOR * CROP_HEIGHT / 2
    box_xyxy = np.array(body.box) * step + (crop_left, crop_top, crop_left, crop_top)
    left, top, right, bottom = box_xyxy
    location = _locate_body(body, box_xyxy)
    frame_width, frame_height = context.pyramid.frame.size
    if not get_min_person_height(context) / 2 < location.height < _MAX_PERSON_HEIGHT_RATIO * frame_height:
        return None

    top_row, bottom_row = body.box[1] // _UPSAMPLING_FACTOR, body.box[3] // _UPSAMPLING_FACTOR
    rows = slice(top_row, bottom_row + 1)
    border = cv2.dilate(mask, _CONTACT_KERNEL) > mask
    edge_margin_px = max(_MIN_EDGE_MARGIN_PX, _EDGE_MARGIN_CROP_PX * step * _UPSAMPLING_FACTOR)
    return Detection(
        location,
        body,
        box_xyxy,
        colors=compute_body_part_colors(crop_frame(context, crop_location)[rows], mask[rows], context),
        mask_uncertainty=compute_mask_uncertainty(person_logits),
        contact_fraction=np.count_nonzero(border & (other_logits > 0)) / float(np.count_nonzero(border) or 1),
        is_truncated=bool(min(left, top, frame_width - right, frame_height - bottom) < edge_margin_px),
        exceeds_crop=top_row == 0 or bottom_row == CROP_HEIGHT,
        has_reflection=crop_location.floor_y < np.inf,
        is_vertically_truncated=bool(min(top, frame_height - bottom) < edge_margin_px),
    )


def compute_body_part_colors(image: np.ndarray, mask: np.ndarray, context: FrameContext) -> np.ndarray:
    """Return `Detection.colors` from a BGR `image` and a uint8 `mask`, both cropped from the head to the feet."""
    eroded_mask = cv2.erode(mask, None)
    edges = np.rint((len(mask) - 1) * _BODY_PART_EDGES).astype(int)
    colors = []
    for top, bottom in pairwise(edges):
        rows = slice(top, bottom + 1)
        part_mask = eroded_mask[rows] if eroded_mask[rows].any() else mask[rows]
        colors.append(cv2.mean(image[rows], part_mask)[:3])
    return np.array(colors) * _REFERENCE_BRIGHTNESS_LEVELS / (context.background.brightness * context.gain.mean())
