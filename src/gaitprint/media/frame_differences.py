"""Coarse frame differences, which show whether time passed between two frames regardless of their timestamps."""

import cv2
import numpy as np

THUMBNAIL_SIZE = (160, 120)  # width, height
_CHANGE_THRESHOLD = 15  # gray levels
_MIN_MOTION_PIXELS = 30
_MIN_MOTION_ROWS = 12
"""A burned-in clock changes fewer thumbnail rows than this, and a walking person more."""
_MIN_AREA_RATIO, _MAX_AREA_RATIO = 0.5, 1.75
"""Between consecutive frames of a walk the changed area varies by up to 1.55 times; a gap of 0.4 s triples it."""
_NEIGHBORHOOD_KERNEL = np.ones((9, 15), np.uint8)
"""About the displacement of a foot between two frames, in thumbnail pixels."""
_MIN_OVERLAP_FRACTION = 0.7


def compute_change_mask(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return where the grayscale thumbnails `first` and `second` differ: bool, shape (120, 160)."""
    return cv2.absdiff(first, second) > _CHANGE_THRESHOLD


def has_motion(change_mask: np.ndarray) -> bool:
    """Return whether `change_mask` is large enough to be caused by a person."""
    area = np.count_nonzero(change_mask)
    return bool(area >= _MIN_MOTION_PIXELS and np.count_nonzero(change_mask.any(axis=1)) >= _MIN_MOTION_ROWS)


def is_covered(change_mask: np.ndarray, other_mask: np.ndarray) -> bool:
    """Return whether most of `change_mask` is in the neighborhood of `other_mask`."""
    neighborhood = cv2.dilate(other_mask.view(np.uint8), _NEIGHBORHOOD_KERNEL).view(bool)
    return bool(np.count_nonzero(change_mask & neighborhood) > _MIN_OVERLAP_FRACTION * np.count_nonzero(change_mask))


def is_motion_continuous(previous_mask: np.ndarray, change_mask: np.ndarray) -> bool:
    """Return whether `change_mask` continues the motion in `previous_mask`, at the same location and magnitude."""
    if not has_motion(previous_mask):
        return False
    area_ratio = np.count_nonzero(change_mask) / np.count_nonzero(previous_mask)
    return bool(_MIN_AREA_RATIO < area_ratio < _MAX_AREA_RATIO) and is_covered(change_mask, previous_mask)
