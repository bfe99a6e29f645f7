"""Per-row horizontal oscillation of the body, with static shape removed: the motion input of stridenet.

These features alone identify fewer subjects than contour patches do. Their errors are complementary, because subjects
of similar build rarely have similar motion as well.
"""

import cv2
import numpy as np

from gaitprint.features.contour_patches import ROW_COUNT, average_row_pairs, find_body_edges
from gaitprint.features.resampling import FRAME_WIDTH

_FRAME_OFFSETS = np.array([-10, -7, -5, -3, -1, 0, 1, 3, 5, 7, 10])
_NEIGHBOR_ROWS = np.clip(np.arange(ROW_COUNT)[:, None] + [-1, 0, 1], 0, ROW_COUNT - 1)
_FOOT_ROWS, _HAND_ROWS = slice(26, None), slice(17, 22)
_SIGNAL_COUNT = 3
_LIMB_COUNT = 4  # feet and hands, on each side
_COLUMN_INDICES = np.arange(FRAME_WIDTH, dtype=np.float32)
_CENTER_PRIOR_WEIGHT = 0.1  # places the centroid of an empty row at the frame center
# Normalization of the features.
_STD_FACTOR = 0.9
_STD_OFFSET_PX = 1.05  # prevents the amplification of nearly static rows
_SIGNAL_GAIN = 1.5
_LIMB_GAIN = 1.5
_LOG_STD_OFFSET_PX = 0.3
_LOG_STD_GAIN = 2


class MotionPatchExtractor:
    """An extractor of motion patches.

    A patch contains the signals of three adjacent rows over most of a stride, the signal amplitudes, and the foot and
    hand signals as a phase reference.
    """

    feature_count = len(_FRAME_OFFSETS) * (_NEIGHBOR_ROWS.shape[1] * _SIGNAL_COUNT + _LIMB_COUNT) + _SIGNAL_COUNT

    def extract_patches(self, frames: np.ndarray, frame_indices: np.ndarray) -> np.ndarray:
        """Return a motion patch for each body side, row pair and selected frame.

        Args:
            frames: uniformly sampled silhouettes, shape (frame_count, 64, 44).
            frame_indices: the indices of the selected `frames`.

        Returns:
            float32, shape (2, 32, len(frame_indices), feature_count).
        """
        signals = _compute_row_signals(average_row_pairs(frames))
        signals -= np.median(signals, axis=0)
        stds = signals.std(axis=0)
        # tanh bounds the spikes that holes in the mask cause.
        normalized = _SIGNAL_GAIN * np.tanh(signals / (_STD_FACTOR * stds + _STD_OFFSET_PX))
        batch_shape = 2, ROW_COUNT, len(frame_indices)
        windows = np.moveaxis(normalized, 0, 2).take(frame_indices[:, None] + _FRAME_OFFSETS, axis=2, mode="clip")
        neighbor_signals = windows.take(_NEIGHBOR_ROWS, axis=1).swapaxes(2, 3).reshape(*batch_shape, -1)
        limb_signals = np.hstack(
            [_LIMB_GAIN * side[rows, ..., 0].mean(axis=0) for rows in (_FOOT_ROWS, _HAND_ROWS) for side in windows]
        )
        log_stds = _LOG_STD_GAIN * np.log(stds[:, :, None] + _LOG_STD_OFFSET_PX)
        context = [np.broadcast_to(array, (*batch_shape, array.shape[-1])) for array in (log_stds, limb_signals)]
        return np.concatenate([neighbor_signals, *context], axis=3)


def _compute_row_signals(rows: np.ndarray) -> np.ndarray:
    """Map `rows`, shape (frame_count, 32, 44), to three signals per body side, shape (frame_count, 2, 32, 3).

    The signals are the edge position, the area of that side, and the area near the mean edge position.
    """
    mean = rows.mean(axis=0)
    first_moments = mean @ _COLUMN_INDICES + _CENTER_PRIOR_WEIGHT * _COLUMN_INDICES.mean()
    centroids = first_moments / (mean.sum(axis=1) + _CENTER_PRIOR_WEIGHT)
    left_weights = np.clip(centroids[:, None] - _COLUMN_INDICES + 0.5, 0, 1)
    x_gradient = np.gradient(cv2.GaussianBlur(mean, (7, 1), 1.5), axis=1)
    edge_strengths = np.maximum([x_gradient, -x_gradient], 0)
    edge_weights = edge_strengths / (edge_strengths.max(axis=2, keepdims=True) + 1e-3)
    weights = np.stack([[left_weights, 1 - left_weights], edge_weights], axis=3)
    areas = np.moveaxis(rows.swapaxes(0, 1) @ weights, 2, 0)
    return np.stack([find_body_edges(rows).swapaxes(0, 1), areas[..., 0], areas[..., 1]], axis=3)
