"""Correction of tracks that cover half a body, or a body and its reflection in the floor.

The segmenters outline whatever fills their crop, so either error persists until another crop is tried.
"""

import numpy as np

from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.segmentation.crops import PersonLocation
from gaitprint.preprocessing.segmentation.detections import Detection
from gaitprint.preprocessing.tracking.base import MAX_MASK_UNCERTAINTY

MIN_BODY_AREA_RATIO, MAX_BODY_AREA_RATIO = 0.13, 0.27
"""The range of `Detection.area_ratio` for one complete body."""
_MIN_COMPACT_AREA_RATIO = 0.4
"""A head or a torso exceeds this. A complete body stays below it, even from a steep camera or with a neighbor."""
_MIN_TORSO_MARGIN_HEIGHTS = 0.1
_MIN_HEIGHT_RATIO = 1.3
"""Two locations cover different parts of a body if their heights differ by this factor."""
_STRIP_HALF_WIDTH_HEIGHTS = 0.3
_STRIP_HALF_HEIGHT_HEIGHTS = 2.0
_MAX_GAP_HEIGHTS = 0.3
_MAX_X_OFFSET_HEIGHTS = 0.25


def has_body_proportions(detection: Detection) -> bool:
    return not detection.is_truncated and MIN_BODY_AREA_RATIO <= detection.area_ratio <= MAX_BODY_AREA_RATIO


def has_visible_torso(detection: Detection, context: FrameContext) -> bool:
    """Return whether the frame edge truncates at most the limbs of `detection`."""
    location = detection.location
    margin_px = min(location.x, context.pyramid.frame.size[0] - location.x)
    return not detection.is_vertically_truncated and margin_px > _MIN_TORSO_MARGIN_HEIGHTS * location.height


def is_almost_complete(detection: Detection) -> bool:
    """Return whether the top or bottom edge truncates `detection` so little that it keeps the proportions of a body."""
    return detection.is_vertically_truncated and detection.area_ratio < MAX_BODY_AREA_RATIO


def is_too_compact(detection: Detection) -> bool:
    return detection.area_ratio > _MIN_COMPACT_AREA_RATIO


def propose_extent(detection: Detection, predicted: PersonLocation, context: FrameContext) -> PersonLocation | None:
    """Return another crop for the person at `predicted`, if their last `detection` has the wrong proportions."""
    if not context.has_static_background or detection.is_vertically_truncated:
        return None
    if detection.is_truncated or detection.area_ratio > MAX_BODY_AREA_RATIO:
        extended = _extend_over_foreground(predicted, context)
        return extended if extended.height > _MIN_HEIGHT_RATIO * predicted.height else None
    if detection.area_ratio < MIN_BODY_AREA_RATIO:
        return PersonLocation(predicted.x, predicted.y - predicted.height / 4, predicted.height / 2)
    return None


def has_better_extent(new: Detection, old: Detection) -> bool:
    """Return whether `new`, from the crop of `propose_extent`, is a complete body of another height than `old`."""
    height_ratio = new.location.height / old.location.height
    if new.mask_uncertainty > MAX_MASK_UNCERTAINTY:
        return False
    if height_ratio > _MIN_HEIGHT_RATIO:
        return new.is_truncated or new.area_ratio > MIN_BODY_AREA_RATIO
    return height_ratio < 1 / _MIN_HEIGHT_RATIO and not new.exceeds_crop and new.mask_uncertainty < old.mask_uncertainty


def is_body_part(part: PersonLocation, body: PersonLocation) -> bool:
    return (
        _MIN_HEIGHT_RATIO * part.height < body.height
        and abs(part.x - body.x) < _MAX_X_OFFSET_HEIGHTS * body.height
        and abs(part.y - body.y) < (body.height - part.height / 2) / 2
    )


def _extend_over_foreground(location: PersonLocation, context: FrameContext) -> PersonLocation:
    """Return `location`, extended over the foreground that continues above and below it."""
    scale = 2**context.pyramid.coarsest_level
    half_size = np.array([_STRIP_HALF_WIDTH_HEIGHTS, _STRIP_HALF_HEIGHT_HEIGHTS]) * location.height
    center = np.array([location.x, location.y])
    strip, (_, first_row) = context.get_foreground(np.hstack([center - half_size, center + half_size]))
    ys = np.sort(np.append((first_row + np.flatnonzero(strip.any(axis=1)) + 0.5) * scale, location.y))
    runs = np.split(ys, np.flatnonzero(np.diff(ys) > max(_MAX_GAP_HEIGHTS * location.height, scale)) + 1)
    top, bottom = next((run[0], run[-1]) for run in runs if run[-1] >= location.y)
    return PersonLocation(location.x, (top + bottom) / 2, bottom - top)
