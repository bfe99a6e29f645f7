"""Patches along the left and right body contours: the per-frame input of stridenet.

A silhouette carries information only at its contour, and a contour-centered patch is invariant to the position of the
limb. A network on these patches can therefore be small, and it converges quickly.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gaitprint.features.resampling import FRAME_HEIGHT, FRAME_WIDTH

ROW_COUNT = FRAME_HEIGHT // 2
# The extent of a patch: above and below its row pair, and on each side of the contour.
_VERTICAL_MARGIN_PX = 3
_OUTER_MARGIN_PX = 4
_INNER_MARGIN_PX = 10
_PATCH_HEIGHT_PX = 2 + 2 * _VERTICAL_MARGIN_PX
_PATCH_WIDTH_PX = _OUTER_MARGIN_PX + _INNER_MARGIN_PX
_POSITION_FEATURE_COUNT = 12  # four measurements, each with its sine and cosine
# Normalization of the position features.
_REFERENCE_WIDTH_PX = 12
_SUBPIXEL_GAIN = 6
_POSITION_SCALE_PX = 3
_SINUSOID_GAIN = 2
_MIN_FOREGROUND_VALUE = 0.4  # a row whose maximum is lower counts as empty


@dataclass(frozen=True, eq=False)
class ContourPatchExtractor:
    """An extractor of contour patches whose channels are temporal filter responses.

    Attributes:
        offsets: the frame offsets of the filter taps.
        filters: one list of tap weights per channel. The first channel is the silhouette.
        with_mean: whether the mean of all frames is appended as a further channel.
    """

    offsets: list[int]
    filters: list[list[float]]
    with_mean: bool = False

    @property
    def feature_count(self) -> int:
        return _PATCH_HEIGHT_PX * _PATCH_WIDTH_PX * (len(self.filters) + self.with_mean) + _POSITION_FEATURE_COUNT

    def apply_temporal_filters(self, frames: np.ndarray, frame_indices: np.ndarray) -> np.ndarray:
        """Return the filter responses of `frames` at `frame_indices`, shape (len(frame_indices), 64, 44, channels)."""
        tap_indices = np.clip(frame_indices[:, None] + self.offsets, 0, len(frames) - 1)
        weights = np.array(self.filters + [[0] * len(self.offsets)] * self.with_mean, np.float32)
        taps = frames.reshape(len(frames), -1)[tap_indices]
        responses = (taps.mT @ weights.T).reshape(len(frame_indices), FRAME_HEIGHT, FRAME_WIDTH, -1)
        if self.with_mean:
            responses[..., -1] = 2 * frames.mean(axis=0) - 1
        return responses

    def extract_patches(self, frames: np.ndarray, frame_indices: np.ndarray) -> np.ndarray:
        """Return an 8x14 contour patch and its position features for each body side, row pair and selected frame.

        Args:
            frames: uniformly sampled silhouettes, shape (frame_count, 64, 44).
            frame_indices: the indices of the selected `frames`.

        Returns:
            float32, shape (2, 32, len(frame_indices), feature_count).
        """
        responses = self.apply_temporal_filters(frames, frame_indices)
        rows = average_row_pairs(responses[..., 0]).swapaxes(0, 1)
        edges = find_body_edges(rows)
        edge_columns = edges.round()
        pixels = _crop_patches(responses, edge_columns.astype(int))
        measurements = (
            edge_columns - FRAME_WIDTH / 2,
            edges[1] - edges[0] - _REFERENCE_WIDTH_PX,
            rows.sum(axis=2) - _REFERENCE_WIDTH_PX,
            _SUBPIXEL_GAIN * (edges - edge_columns),
        )
        positions = np.stack(np.broadcast_arrays(*measurements), axis=3) / _POSITION_SCALE_PX
        sinusoids = _SINUSOID_GAIN * np.sin(positions), _SINUSOID_GAIN * np.cos(positions)
        return np.concatenate([pixels.reshape(*edges.shape, -1), positions, *sinusoids], axis=3)


def _crop_patches(responses: np.ndarray, edge_columns: np.ndarray) -> np.ndarray:
    """Crop zero-padded patches from `responses` at `edge_columns`, shape (2, 32, frame_count)."""
    frame_count, _, _, channel_count = responses.shape
    padded_size = FRAME_HEIGHT + 2 * _VERTICAL_MARGIN_PX, FRAME_WIDTH + 2 * _INNER_MARGIN_PX
    padded = np.zeros((frame_count, *padded_size, channel_count), np.float32)
    padded[:, _VERTICAL_MARGIN_PX:-_VERTICAL_MARGIN_PX, _INNER_MARGIN_PX:-_INNER_MARGIN_PX] = responses
    patch_shape = _PATCH_HEIGHT_PX, _PATCH_WIDTH_PX, channel_count
    windows = sliding_window_view(padded, patch_shape, axis=(1, 2, 3))[:, ::2, :, 0]
    start_columns = edge_columns + np.array([_INNER_MARGIN_PX - _OUTER_MARGIN_PX, 0])[:, None, None]
    return windows[np.arange(frame_count), np.arange(ROW_COUNT)[:, None], start_columns]


SHORT_TERM_EXTRACTOR = ContourPatchExtractor(
    [-2, -1, 0, 1, 2], [[0, 0.25, 0.5, 0.25, 0], [0, -1, 0, 1, 0], [-1, 0, 0, 0, 1], [0.5, 0, -1, 0, 0.5]]
)
"""Channels: the smoothed silhouette, its first differences over 2 and 4 frames, and its second difference."""
LONG_TERM_EXTRACTOR = ContourPatchExtractor(
    [-5, -4, -2, -1, 0, 1, 2, 4, 5],
    [
        [0, 0, 0, 0.25, 0.5, 0.25, 0, 0, 0],
        [0, 0, -1, 0, 0, 0, 1, 0, 0],
        [0, -1, 0, 0, 0, 0, 0, 1, 0],
        [0.5, 0, 0, 0, -1, 0, 0, 0, 0.5],
    ],
    with_mean=True,
)
"""The channels of `SHORT_TERM_EXTRACTOR` over up to 10 frames (most of a step), and the mean silhouette."""


def average_row_pairs(frames: np.ndarray) -> np.ndarray:
    """Downsample `frames` from shape (frame_count, 64, 44) to (frame_count, 32, 44)."""
    return (frames[:, ::2] + frames[:, 1::2]) / 2


def find_body_edges(rows: np.ndarray) -> np.ndarray:
    """Return the subpixel x of the left and right contour in `rows`, shape (..., 44), as an array of shape (2, ...).

    Both edges of an empty row are at its center.
    """
    columns = np.moveaxis(rows, -1, 0)
    running_max = np.empty((FRAME_WIDTH, 2, *rows.shape[:-1]), np.float32)
    np.stack([columns, columns[::-1]], axis=1, out=running_max)
    for previous, current in pairwise(running_max):  # several times faster than `np.maximum.accumulate`
        np.maximum(previous, current, out=current)
    edges = running_max.sum(axis=0)
    edges[0] = FRAME_WIDTH - edges[0]
    return np.where(running_max[-1] < _MIN_FOREGROUND_VALUE, FRAME_WIDTH / 2, edges)
