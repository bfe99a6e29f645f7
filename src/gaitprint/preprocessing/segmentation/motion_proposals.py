"""Person location proposals from connected components of the foreground mask."""

import cv2
import numpy as np

from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.segmentation.crops import PersonLocation
from gaitprint.preprocessing.segmentation.detections import get_min_person_height

_MAX_COMPONENTS = 8
_MIN_HEIGHT_RATIO = 0.6  # of the minimum person height
_MIN_AREA_RATIO = 0.06  # of the component's height squared
_BOX_MARGIN_HEIGHTS = 0.04
_CLOSING_KERNEL = np.ones((7, 3), np.uint8)
"""Closes the gaps that clothing of the background's color leaves in a body."""
_SEARCH_MARGIN_HEIGHTS = 0.1
_MIN_SUPPORT_FRACTION = 0.08


def find_motion_proposals(context: FrameContext, excluded_boxes_xyxy: list[np.ndarray]) -> list[PersonLocation]:
    """Return approximate locations of upright moving objects outside `excluded_boxes_xyxy`, by descending area."""
    scale = 2**context.pyramid.coarsest_level
    min_height_px = _MIN_HEIGHT_RATIO * get_min_person_height(context)
    foreground = context.foreground_mask.copy()
    for box in excluded_boxes_xyxy:
        margin_px = _BOX_MARGIN_HEIGHTS * (box[3] - box[1]) + scale
        padded_box = box + margin_px * np.array([-1, -1, 1, 1])
        left, top, right, bottom = np.maximum(padded_box / scale, 0).round().astype(int)
        foreground[top:bottom, left:right] = 0
    if cv2.countNonZero(foreground) < _MIN_AREA_RATIO * (min_height_px / scale) ** 2:
        return []
    foreground = cv2.morphologyEx(foreground, cv2.MORPH_CLOSE, _CLOSING_KERNEL)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(foreground)

    proposals = []
    for label in np.argsort(-stats[1:, cv2.CC_STAT_AREA])[:_MAX_COMPONENTS] + 1:
        left, top, width, height, area = stats[label].tolist()
        if height * scale < min_height_px or area < _MIN_AREA_RATIO * height**2:
            continue
        column, rows = _find_tallest_column(labels[top : top + height, left : left + width] == label)
        center_y = top + (rows[0] + rows[-1] + 1) / 2
        height_px = (rows[-1] - rows[0] + 1) * scale
        if height_px >= min_height_px:
            proposals.append(PersonLocation((left + column + 0.5) * scale, center_y * scale, float(height_px)))
    return proposals


def measure_motion_box(context: FrameContext, predicted: PersonLocation) -> tuple[PersonLocation, bool] | None:
    """Return `predicted`, centered horizontally on the foreground, and whether that touches the frame edge.

    Return None if there is too little foreground near `predicted`.
    """
    search_box = predicted.box_xyxy + _SEARCH_MARGIN_HEIGHTS * predicted.height * np.array([-1, -1, 1, 1])
    region, (left, top) = context.get_foreground(search_box)
    if np.count_nonzero(region) <= _MIN_SUPPORT_FRACTION * region.size:
        return None
    x_offset, y_offset, width, height = cv2.boundingRect(region)
    left_margin, top_margin = left + x_offset, top + y_offset
    mask_height, mask_width = context.foreground_mask.shape
    margins = left_margin, top_margin, mask_width - left_margin - width, mask_height - top_margin - height
    moments = cv2.moments(region)
    x = (left + moments["m10"] / moments["m00"] + 0.5) * 2**context.pyramid.coarsest_level
    return PersonLocation(x, predicted.y, predicted.height), min(margins) == 0


def _find_tallest_column(component: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the index of the tallest column of the bool mask `component`, and the rows occupied near it.

    A shadow or a second person widens the component, so its center is not a reliable location.
    """
    height = len(component)
    column_heights = cv2.blur(component.sum(axis=0, dtype=np.float32)[None], (max(1, height // 6), 1))
    column, radius = int(column_heights.argmax()), height // 5
    return column, np.flatnonzero(component[:, max(0, column - radius) : column + radius + 1].any(axis=1))
