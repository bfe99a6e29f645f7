"""Resampling of a walk's silhouettes to a fixed frame rate and size."""

from dataclasses import dataclass

import numpy as np

from gaitprint.core.silhouettes import SILHOUETTE_SIZE, compute_head_offsets
from gaitprint.core.walk import Walk

SAMPLE_RATE_HZ = 25.0
FRAME_HEIGHT, FRAME_WIDTH = SILHOUETTE_SIZE, 44
_CROP_MARGIN_PX = (SILHOUETTE_SIZE - FRAME_WIDTH) // 2
_MAX_INTERPOLATED_GAP_S = 0.26
_INDEX_TOLERANCE = 1e-3  # a fractional frame index this close to an integer is not interpolated
_BATCH_FRAMES = 256

_MIN_VALID_FRAMES = 12
_HEAD_TOP_ROWS = 8
_HEAD_AREA_RANGE_PX = (15, 90)
_MIN_LEG_AREA_PX = 100
_UPPER_BODY_ROWS = 30
# An outlier's upper body differs from the mean by at least this multiple of the median difference plus this tolerance.
_OUTLIER_FACTOR = 2
_OUTLIER_TOLERANCE_PX = 15


def center_silhouettes(silhouettes: np.ndarray) -> np.ndarray:
    """Crop `silhouettes` around the head with subpixel accuracy. Return float32, 0-1, shape (frame_count, 64, 44)."""
    offsets = compute_head_offsets(silhouettes).astype(np.float32)
    # Horizontal linear interpolation, expressed as one (64, 44) weight matrix per frame.
    source_columns = np.arange(SILHOUETTE_SIZE, dtype=np.float32)
    target_columns = np.arange(_CROP_MARGIN_PX, _CROP_MARGIN_PX + FRAME_WIDTH, dtype=np.float32)
    column_differences = source_columns[:, None] - target_columns
    frames = np.empty((len(silhouettes), FRAME_HEIGHT, FRAME_WIDTH), np.float32)
    for start in range(0, len(frames), _BATCH_FRAMES):
        batch = slice(start, start + _BATCH_FRAMES)
        shifts: np.ndarray = offsets[batch, None, None]
        distances: np.ndarray = np.abs(column_differences - shifts)
        weights = np.maximum(1 - distances, 0)
        np.matmul(silhouettes[batch].astype(np.float32), weights, out=frames[batch])
    return frames


def compute_uniform_times(times_s: np.ndarray) -> np.ndarray:
    """Return timestamps at `SAMPLE_RATE_HZ` that span `times_s`, omitting gaps over `_MAX_INTERPOLATED_GAP_S`."""
    first_indices = np.flatnonzero(np.diff(times_s, prepend=-np.inf) > _MAX_INTERPOLATED_GAP_S)
    last_indices = np.append(first_indices[1:], len(times_s)) - 1
    segments = [
        np.arange(times_s[first], times_s[last] + 1e-4, 1 / SAMPLE_RATE_HZ)
        for first, last in zip(first_indices, last_indices, strict=True)
    ]
    return np.concatenate(segments)


def resample_values(values: np.ndarray, times_s: np.ndarray) -> np.ndarray:
    """Linearly interpolate `values` along the first axis from `times_s` to `compute_uniform_times(times_s)`."""
    fractional_indices = np.interp(compute_uniform_times(times_s), times_s, np.arange(len(times_s)))
    lower_indices = np.floor(fractional_indices + _INDEX_TOLERANCE).astype(int)
    weights = (fractional_indices - lower_indices).astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))
    if weights.max() < _INDEX_TOLERANCE:
        return values if len(lower_indices) == len(values) else values[lower_indices]
    upper_indices = np.minimum(lower_indices + 1, len(values) - 1)
    return values[lower_indices] * (1 - weights) + values[upper_indices] * weights


def resample_walk(walk: Walk) -> np.ndarray:
    """Return the valid frames of `walk` at 25 fps: float32, 0-1, shape (frame_count, 64, 44)."""
    is_valid = find_valid_frames(walk.silhouettes)
    return resample_values(center_silhouettes(walk.silhouettes[is_valid]), walk.times_s[is_valid])


def find_valid_frames(silhouettes: np.ndarray) -> np.ndarray:
    """Return a bool mask of the `silhouettes` that have a head and legs, and whose upper body is not an outlier.

    Height normalization distorts a silhouette whose head is missing. A test is skipped if it would leave fewer than
    `_MIN_VALID_FRAMES` frames.
    """
    min_head_area, max_head_area = _HEAD_AREA_RANGE_PX
    head_areas = silhouettes[:, :_HEAD_TOP_ROWS].sum(axis=(1, 2))
    leg_areas = silhouettes[:, FRAME_HEIGHT // 2 :].sum(axis=(1, 2))
    is_complete = (head_areas > min_head_area) & (head_areas < max_head_area) & (leg_areas > _MIN_LEG_AREA_PX)
    if is_complete.sum() < _MIN_VALID_FRAMES:
        return np.ones(len(silhouettes), bool)
    upper_bodies = silhouettes[:, :_UPPER_BODY_ROWS]
    mean_upper_body = upper_bodies[is_complete].mean(axis=0) > 0.5
    differences = (upper_bodies ^ mean_upper_body).sum(axis=(1, 2))
    outlier_threshold = _OUTLIER_FACTOR * np.median(differences[is_complete]) + _OUTLIER_TOLERANCE_PX
    is_inlier = is_complete & (differences < outlier_threshold)
    return is_inlier if is_inlier.sum() >= _MIN_VALID_FRAMES else is_complete


@dataclass(frozen=True, eq=False)
class PackedFrames:
    """The valid silhouettes of a walk at one bit per pixel: the in-memory format of training data."""

    bits: np.ndarray
    times_s: np.ndarray

    def unpack_silhouettes(self) -> np.ndarray:
        return np.unpackbits(self.bits, axis=-1).view(bool)


def pack_valid_frames(walk: Walk) -> PackedFrames | None:
    """Pack the valid frames of `walk`. Return None if there are fewer than `_MIN_VALID_FRAMES`."""
    is_valid = find_valid_frames(walk.silhouettes)
    if is_valid.sum() < _MIN_VALID_FRAMES:
        return None
    return PackedFrames(np.packbits(walk.silhouettes[is_valid], axis=-1), walk.times_s[is_valid])
