"""Detection of a person's mirror image in a polished or wet floor."""

import cv2
import numpy as np

from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.background.warping import apply_gain
from gaitprint.preprocessing.segmentation.crops import PersonLocation

_MIN_FOREGROUND_BELOW = 0.08
_MAX_THIN_AREA_RATIO = 0.17
"""Foreground of less area per height squared may be a body together with its reflection."""
_DEPTH_HEIGHTS = 0.3

# The strip that is tested for symmetry starts just above the head, and has room for a complete reflection.
_STRIP_WIDTH, _STRIP_HEIGHT = 48, 176
_ROWS_PER_HEIGHT = 80
_HEAD_ROW = 4
_UPPER_ROWS, _LOWER_ROWS = np.triu_indices(_STRIP_HEIGHT, 1)
_ROW_SUMS = _UPPER_ROWS + _LOWER_ROWS
_BODY_ROW_COUNTS = np.arange(2 * _STRIP_HEIGHT - 2) / 2 + 0.5 - _HEAD_ROW
"""The height above the floor, for each sum of two mirrored row indices."""

# A second person below the feet reaches the lower correlation, so that only confirms a known reflection.
_FEET_TOLERANCE_HEIGHTS = 0.12
_MIN_FEET_CORRELATION, _MIN_FEET_DEPTH_HEIGHTS = 0.65, 0.15
_MIN_INNER_CORRELATION, _MIN_INNER_DEPTH_HEIGHTS = 0.88, 0.5
_MIN_INNER_HEIGHT_RATIO = 0.4
_MAX_INNER_AREA_RATIO = 0.28
"""The upper half of a body has more area per height squared, so a waist is not mistaken for the floor."""
_MAX_REFLECTANCE = 0.85
"""A floor attenuates its mirror image. The symmetry of a body about its chest or waist, which passes the area test in
half-width video, has about as much contrast below the axis as above it."""
_MIN_CONTRAST_FRACTION = 0.3  # of the largest difference from the background


def exclude_reflection(context: FrameContext, location: PersonLocation, is_expected: bool) -> PersonLocation:
    """Return `location` with `floor_y` set if the foreground is mirrored about a row, and shortened to end there.

    Args:
        is_expected: whether this person had a reflection before, so that less evidence suffices at their feet.
    """
    if not context.has_static_background or not _may_have_reflection(context, location):
        return location
    step, top = location.height / _ROWS_PER_HEIGHT, location.y - location.height / 2
    left, first_y = location.x - step * _STRIP_WIDTH / 2, top - step * _HEAD_ROW
    to_frame = np.array([[step, 0, left + (step - 1) / 2], [0, step, first_y + (step - 1) / 2], [0, 0, 1]])
    row_count = min(_STRIP_HEIGHT, int((context.pyramid.frame.size[1] - first_y) / step))
    difference = _sample_difference(context, to_frame)
    difference[max(row_count, 0) :] = 0

    correlations, reflectances = _measure_mirror_symmetry(difference, row_count)
    depths = (row_count - _HEAD_ROW - _BODY_ROW_COUNTS) / np.maximum(_BODY_ROW_COUNTS, 1)
    height_ratios = _BODY_ROW_COUNTS / _ROWS_PER_HEIGHT
    is_at_feet = (np.abs(height_ratios - 1) <= _FEET_TOLERANCE_HEIGHTS) & (depths > _MIN_FEET_DEPTH_HEIGHTS)
    is_inner = (height_ratios > _MIN_INNER_HEIGHT_RATIO) & (height_ratios < 1) & (depths > _MIN_INNER_DEPTH_HEIGHTS)
    is_valid = (is_inner | (is_at_feet & (depths > _MIN_INNER_DEPTH_HEIGHTS))) & (correlations > _MIN_INNER_CORRELATION)
    is_valid &= reflectances < _MAX_REFLECTANCE
    if is_expected:
        is_valid |= is_at_feet & (correlations > _MIN_FEET_CORRELATION)
    if not is_valid.any():
        return location
    best = int(np.where(is_valid, correlations, 0).argmax())
    floor_y = top + step * _BODY_ROW_COUNTS[best]
    if is_at_feet[best]:
        return PersonLocation(location.x, location.y, location.height, floor_y)
    contrast = np.abs(difference[: best // 2])
    if (
        np.count_nonzero(contrast > _MIN_CONTRAST_FRACTION * contrast.max())
        > _MAX_INNER_AREA_RATIO * _BODY_ROW_COUNTS[best] ** 2
    ):
        return location
    return PersonLocation(location.x, (top + floor_y) / 2, floor_y - top, floor_y)


def _may_have_reflection(context: FrameContext, location: PersonLocation) -> bool:
    left, _, right, bottom = box_xyxy = location.box_xyxy
    below, _ = context.get_foreground(np.array([left, bottom, right, bottom + _DEPTH_HEIGHTS * location.height]))
    if np.count_nonzero(below[2:]) > _MIN_FOREGROUND_BELOW * below.size:
        return True
    body, _ = context.get_foreground(box_xyxy)
    return bool(np.count_nonzero(body) < _MAX_THIN_AREA_RATIO * len(body) ** 2)


def _sample_difference(context: FrameContext, to_frame: np.ndarray) -> np.ndarray:
    """Return the signed luma difference from the background in the strip that `to_frame` maps to the frame."""
    size = _STRIP_WIDTH, _STRIP_HEIGHT
    strip = context.pyramid.frame.planar_image.sample_region(to_frame, size)
    background = apply_gain(context.background.sample_region(context.to_background @ to_frame, size), context.gain)
    first, second = (cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) for image in (strip, background))
    return cv2.subtract(first, second, dtype=cv2.CV_32F)


def _measure_mirror_symmetry(difference: np.ndarray, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the correlation and the reflectance for each mirror axis, indexed by the sum of two mirrored row indices.

    The correlation is between all such pairs of the first `row_count` rows of `difference`. The reflectance is the
    norm of all rows below the axis, paired or not, divided by the norm of the paired rows above it.
    """
    products = difference @ difference.T
    energies = products.diagonal()
    cross, upper, lower = (
        np.bincount(_ROW_SUMS, weights)
        for weights in (
            products[_UPPER_ROWS, _LOWER_ROWS],
            energies[_UPPER_ROWS] * (row_count > _LOWER_ROWS),
            energies[_LOWER_ROWS],
        )
    )
    below = np.cumsum(energies[::-1])[::-1][np.arange(len(cross)) // 2 + 1]
    return cross / (np.sqrt(upper * lower) + 1), np.sqrt(below / (upper + 1))
