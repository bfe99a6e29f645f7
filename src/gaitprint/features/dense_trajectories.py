"""Dense trajectories with divergence-curl-shear descriptors (Jain, Jégou and Bouthemy 2013)."""

import cv2
import numpy as np

from gaitprint.features.flow import WalkFlow

TRAJECTORY_FRAMES = 15
_TEMPORAL_CELLS = 3
_SPATIAL_CELL_OFFSETS = ((-1.5, -1.5), (1.5, -1.5), (-1.5, 1.5), (1.5, 1.5))  # (x, y) in grid cells
_HISTOGRAM_COUNT = 3
_BIN_COUNT = 8
_GRID_SIZE = 30
"""Cells per side of the histogram grid. Trajectories start in every second cell."""
_START_STRIDE_FRAMES = 2
_MIN_SPEED = 0.004  # window heights per frame
_SHAPE_WEIGHT = 3
DESCRIPTOR_SIZE = 2 * TRAJECTORY_FRAMES + _HISTOGRAM_COUNT * _TEMPORAL_CELLS * len(_SPATIAL_CELL_OFFSETS) * _BIN_COUNT


def extract_trajectory_descriptors(walk_flow: WalkFlow) -> np.ndarray:
    """Return one row per trajectory in `walk_flow`: float16, shape (trajectory_count, 2 + DESCRIPTOR_SIZE).

    The columns are the start frame index, a lower-body flag (0 or 1), the trajectory shape and the three histograms.
    """
    flow = walk_flow.flow.astype(np.float32)
    flow = flow[np.arange(max(len(flow), TRAJECTORY_FRAMES)) % len(flow)]  # loop a walk shorter than one trajectory
    size = flow.shape[1]
    window_steps = np.resize(walk_flow.window_steps, len(flow))
    cell_size = size / _GRID_SIZE
    grid_xy = (np.mgrid[1:_GRID_SIZE:2, 1:_GRID_SIZE:2].reshape(2, -1).T[:, ::-1] * cell_size).astype(np.float32)
    start_indices = np.repeat(np.arange(0, len(flow) - TRAJECTORY_FRAMES + 1, _START_STRIDE_FRAMES), len(grid_xy))
    points = np.tile(grid_xy, (len(start_indices) // len(grid_xy), 1))

    is_moving = np.linalg.norm(_sample_fields(flow, start_indices, points), axis=1) > _MIN_SPEED * size
    is_moving[0] |= not is_moving.any()  # keep at least one trajectory
    start_indices, points = start_indices[is_moving], points[is_moving]
    is_lower_body = points[:, 1] > size / 2
    count = len(points)

    histogram_fields = np.stack([_compute_kinematic_histograms(field) for field in flow])
    displacements = np.empty((count, TRAJECTORY_FRAMES, 2), np.float32)
    pooled = np.zeros((count, _TEMPORAL_CELLS, len(_SPATIAL_CELL_OFFSETS), _HISTOGRAM_COUNT * _BIN_COUNT), np.float32)
    for step in range(TRAJECTORY_FRAMES):
        frame_indices = start_indices + step
        temporal_cell = step * _TEMPORAL_CELLS // TRAJECTORY_FRAMES
        for spatial_cell, offset in enumerate(_SPATIAL_CELL_OFFSETS):
            cell_points = points / cell_size + offset
            pooled[:, temporal_cell, spatial_cell] += _sample_fields(histogram_fields, frame_indices, cell_points)
        displacements[:, step] = _sample_fields(flow, frame_indices, points)
        points += displacements[:, step]
        points[:, 0] -= window_steps[frame_indices]

    path_lengths = np.linalg.norm(displacements, axis=2).sum(axis=1, keepdims=True)
    shapes = displacements.reshape(count, -1) / (path_lengths + 1e-6)
    histograms = pooled.reshape(count, -1, _HISTOGRAM_COUNT, _BIN_COUNT)
    root_histograms = np.sqrt(histograms / (histograms.sum(axis=(1, 3), keepdims=True) + 1e-9)).reshape(count, -1)
    return np.column_stack([start_indices, is_lower_body, _SHAPE_WEIGHT * shapes, root_histograms]).astype(np.float16)


def _sample_fields(fields: np.ndarray, frame_indices: np.ndarray, points_xy: np.ndarray) -> np.ndarray:
    """Return the nearest-neighbor value of `fields` at each pair of `frame_indices` and `points_xy`."""
    x, y = np.rint(points_xy).astype(int).clip(0, fields.shape[1] - 1).T
    return fields[frame_indices, y, x]


def _compute_kinematic_histograms(flow: np.ndarray) -> np.ndarray:
    """Return local orientation histograms of `flow`, shape (30, 30, 24).

    The three histograms are of the vectors (divergence, curl), (curl, shear) and (divergence, shear).
    """
    u_x, v_x = cv2.split(cv2.Sobel(flow, -1, 1, 0, ksize=1))
    u_y, v_y = cv2.split(cv2.Sobel(flow, -1, 0, 1, ksize=1))
    divergence, curl = u_x + v_y, v_x - u_y
    shear = np.sqrt((u_x - v_y) ** 2 + (u_y + v_x) ** 2)  # with IPP, cv2.magnitude's result depends on memory alignment
    cell_indices = np.arange(len(flow)) * _GRID_SIZE // len(flow)
    bin_offsets = (cell_indices[:, None] * _GRID_SIZE + cell_indices) * _BIN_COUNT
    histograms = []
    # Shear is nonnegative, so the angles of the pairs that include it span only pi.
    for pair, angle_range in (((divergence, curl), 2 * np.pi), ((curl, shear), np.pi), ((divergence, shear), np.pi)):
        magnitude, angle = cv2.cartToPolar(*pair)
        bin_indices = bin_offsets + np.minimum((angle * (_BIN_COUNT / angle_range)).astype(int), _BIN_COUNT - 1)
        counts = np.bincount(bin_indices.ravel(), magnitude.ravel(), _GRID_SIZE * _GRID_SIZE * _BIN_COUNT)
        histogram = counts.astype(np.float32).reshape(_GRID_SIZE, _GRID_SIZE, _BIN_COUNT)
        histograms.append(cv2.blur(histogram, (3, 3)).clip(min=0))
    return np.dstack(histograms)
