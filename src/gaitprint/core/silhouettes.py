"""Conversion of masks of any size and encoding to aligned silhouettes: fixed height, head-centered, facing left."""

from dataclasses import dataclass

import cv2
import numpy as np

SILHOUETTE_SIZE = 64
HEAD_ROWS = 10
_SOLE_ROWS = 6
_SOLE_SHIFTS_PX = (1, 2, 3)
_COLUMN_INDICES = np.arange(SILHOUETTE_SIZE, dtype=np.float32)

_MIN_PERSON_HEIGHT_PX = 8
_MAX_COMPONENTS = 24
# Component areas, relative to the largest component.
_MIN_FRAGMENT_AREA_RATIO = 0.004
_MIN_BODY_PART_AREA_RATIO = 0.03
_MIN_SECOND_PERSON_AREA_RATIO = 0.4
# Maximum vertical gap between a component and the person, relative to height.
_MAX_FRAGMENT_GAP_RATIO = 0.04
_MAX_BODY_PART_GAP_RATIO = 0.3
_HORIZONTAL_GAP_FACTOR = 0.6  # the horizontal limit, relative to the vertical limit
_MIN_NEIGHBOR_HEIGHT_RATIO = 0.6  # a taller component to one side is never merged

Box = tuple[int, int, int, int]
"""(left, top, right, bottom) in pixels; right and bottom are exclusive."""


@dataclass(frozen=True, slots=True)
class PersonMask:
    """The foreground mask of one person in one frame.

    Attributes:
        mask: uint8, 0 or 255, cropped to `box`.
        has_second_person: whether the source mask has a separate component of comparable area.
    """

    mask: np.ndarray
    box: Box
    has_second_person: bool = False


@dataclass(frozen=True, slots=True)
class MaskBinarizer:
    """The foreground threshold and polarity of a mask sequence."""

    threshold: float
    inverted: bool

    @classmethod
    def from_images(cls, images: np.ndarray | list[np.ndarray]) -> MaskBinarizer:
        """Estimate the threshold and polarity from several single-channel `images`, since any one may be uniform."""
        value_ranges = [(float(image.min()), float(image.max())) for image in images]
        nonuniform_ranges = [(low, high) for low, high in value_ranges if high > low]
        # The median prevents a single outlier frame from determining the threshold.
        low, high = np.median(nonuniform_ranges or [(0.0, 1.0)], axis=0)
        threshold = float(low + high) / 2
        borders = (np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]) for image in images)
        bright_fractions = [float((border > threshold).mean()) for border in borders]
        return cls(threshold, inverted=bool(np.median(bright_fractions) > 0.5))

    def binarize_image(self, image: np.ndarray) -> np.ndarray:
        """Return the foreground mask of `image` as uint8, 0 or 1."""
        threshold = self.threshold if image.dtype.kind == "f" else int(np.floor(self.threshold))
        return np.ascontiguousarray(image <= threshold if self.inverted else image > threshold).view(np.uint8)


def extract_person_mask(mask: np.ndarray) -> PersonMask | None:
    """Return the largest connected component of the uint8 `mask`, merged with nearby disconnected body parts.

    Isolated noise is discarded. Return None if the result is shorter than `_MIN_PERSON_HEIGHT_PX`.
    """
    x, y, width, height = cv2.boundingRect(mask)
    if height < _MIN_PERSON_HEIGHT_PX:
        return None
    region = mask[y : y + height, x : x + width]
    contours = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if len(contours) == 1:
        return PersonMask(cv2.compare(region, 0, cv2.CMP_GT), (x, y, x + width, y + height))

    _, labels, stats, _ = cv2.connectedComponentsWithStats(region)
    components = sorted(enumerate(stats[1:].tolist(), 1), key=lambda component: -component[1][cv2.CC_STAT_AREA])
    (label, (left, top, width, height, largest_area)), *components = components[:_MAX_COMPONENTS]
    right, bottom = left + width, top + height
    value_by_label = np.zeros(len(stats), np.uint8)
    value_by_label[label] = 255
    for _ in range(2):  # merging enlarges the box, which can bring another component within range
        for label, component_stats in components:
            if _is_body_part(component_stats, (left, top, right, bottom), largest_area):
                part_left, part_top, width, height, _ = component_stats
                value_by_label[label] = 255
                left, top = min(left, part_left), min(top, part_top)
                right, bottom = max(right, part_left + width), max(bottom, part_top + height)
    if bottom - top < _MIN_PERSON_HEIGHT_PX:
        return None

    has_second_person = any(
        not value_by_label[label] and component_stats[cv2.CC_STAT_AREA] > _MIN_SECOND_PERSON_AREA_RATIO * largest_area
        for label, component_stats in components
    )
    box = (x + left, y + top, x + right, y + bottom)
    return PersonMask(value_by_label[labels[top:bottom, left:right]], box, has_second_person)


def _is_body_part(component_stats: list[int], person_box: Box, largest_area: int) -> bool:
    """Return whether the component with OpenCV statistics `component_stats` belongs to the person in `person_box`."""
    x, y, width, height, area = component_stats
    left, top, right, bottom = person_box
    person_height = bottom - top
    gap_x, gap_y = max(x - right, left - x - width), max(y - bottom, top - y - height)
    if height > _MIN_NEIGHBOR_HEIGHT_RATIO * person_height and gap_x > 0:
        return False
    if area > _MIN_BODY_PART_AREA_RATIO * largest_area:
        max_gap = _MAX_BODY_PART_GAP_RATIO * max(person_height, height)
    else:
        max_gap = _MAX_FRAGMENT_GAP_RATIO * person_height
    is_in_range = gap_x < _HORIZONTAL_GAP_FACTOR * max_gap and gap_y < max_gap
    return is_in_range and (area > _MIN_FRAGMENT_AREA_RATIO * largest_area or gap_y < 0)


def align_silhouette(mask: np.ndarray) -> np.ndarray:
    """Scale a cropped `mask` (uint8, 0-255) to 64 rows and center it on the head. Return bool, shape (64, 64)."""
    height, width = mask.shape
    if height != SILHOUETTE_SIZE:
        scaled_size = (max(1, round(width * SILHOUETTE_SIZE / height)), SILHOUETTE_SIZE)
        interpolation = cv2.INTER_AREA if height > 2 * SILHOUETTE_SIZE else cv2.INTER_LINEAR
        mask = cv2.resize(mask, scaled_size, interpolation=interpolation)
    head_moments = cv2.moments(mask[:HEAD_ROWS])
    center_x = head_moments["m10"] / head_moments["m00"] if head_moments["m00"] else mask.shape[1] / 2
    left = round(center_x - (SILHOUETTE_SIZE - 1) / 2)
    crop = mask[:, max(left, 0) : left + SILHOUETTE_SIZE]
    padding = max(-left, 0)
    silhouette = np.zeros((SILHOUETTE_SIZE, SILHOUETTE_SIZE), bool)
    silhouette[:, padding : padding + crop.shape[1]] = crop > 127
    return silhouette


def compute_head_offsets(silhouettes: np.ndarray) -> np.ndarray:
    """Return the subpixel x offset of the head centroid from the center of each of `silhouettes`, in [-1, 1]."""
    column_sums = silhouettes[:, :HEAD_ROWS].sum(axis=1, dtype=np.float32)
    first_moments = column_sums @ (_COLUMN_INDICES - (SILHOUETTE_SIZE - 1) / 2)
    return np.clip(first_moments / np.maximum(column_sums.sum(axis=1), 1), -1, 1)


def compute_leftward_score(silhouettes: np.ndarray) -> float:
    """Return the normalized sole drift of `silhouettes`: positive for a leftward walk, near 0 in a frontal view."""
    sole_area = np.count_nonzero(silhouettes[:, -_SOLE_ROWS:])
    return float(compute_sole_drift(silhouettes).sum() / (sole_area or 1))


def compute_sole_drift(silhouettes: np.ndarray) -> np.ndarray:
    """Return the net count of sole pixels that move right between consecutive `silhouettes`, shape (frame_count - 1,).

    In head-centered frames, the stance foot moves opposite to the walking direction.
    """
    previous, current = silhouettes[:-1, -_SOLE_ROWS:], silhouettes[1:, -_SOLE_ROWS:]
    rightward = sum((current[..., shift:] & previous[..., :-shift]).sum(axis=(1, 2)) for shift in _SOLE_SHIFTS_PX)
    leftward = sum((current[..., :-shift] & previous[..., shift:]).sum(axis=(1, 2)) for shift in _SOLE_SHIFTS_PX)
    return np.subtract(rightward, leftward) / len(_SOLE_SHIFTS_PX)


def compute_running_median(values: np.ndarray, window_size: int) -> np.ndarray:
    """Median-filter `values` with an odd `window_size` and reflect padding."""
    padded = np.pad(values, window_size // 2, mode="reflect")
    return np.median(np.lib.stride_tricks.sliding_window_view(padded, window_size), axis=-1)
