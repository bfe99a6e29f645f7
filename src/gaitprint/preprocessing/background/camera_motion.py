"""Global motion estimation, used to compensate for camera shake and slow pans."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

_ANCHOR_LIFETIME_S = 1.0
_MAX_ANCHOR_SHIFT_PX = 8
_MAX_STATIC_SHIFT_PX = 0.1
_STATIC_CHECK_INTERVAL_S = 0.3
"""The interval between pose estimates once the camera has been static for `_ANCHOR_LIFETIME_S`."""

_WINDOW_PX, _RECOVERY_WINDOW_PX = 9, 15
_MAX_ITERATIONS = 8
_RECOVERY_CLIP_LEVELS = 8
"""Limits the contrast in phase correlation, so that a faint background outweighs the outline of a person."""
_MIN_CORRELATION_RESPONSE = 0.02
"""A weaker peak is noise, whose location is arbitrary."""
_MAX_RECOVERY_SPEED_WIDTHS_PER_S = 0.07
"""The mean speed of a shake is below this. In a following shot, recovered poses would fit the parallax."""
_VELOCITY_TIME_CONSTANT_S = 1.5
_MIN_POINT_COUNT = 10
_RANSAC_THRESHOLD_PX = 0.4
_MIN_INLIER_FRACTION = 0.35
_MIN_INLIER_SPAN_WIDTHS = 0.45
"""Inliers that span less of the image width may all lie on one person."""
_MIN_AREA_SCALE, _MAX_AREA_SCALE = 0.7, 1.4

_GRID_CELL_COUNT = 70
_MIN_CELL_SIZE_PX = 4
_BORDER_PX = 5
_MIN_CORNER_EIGENVALUE = 6e-5


@dataclass(frozen=True)
class _AnchorFrame:
    high_pass: np.ndarray
    points: np.ndarray
    time_s: float
    to_world: np.ndarray


class CameraMotionEstimator:
    """Tracks corners from a recent anchor frame, which accumulates less drift than frame-to-frame tracking.

    A jolt over a faint texture defeats that. Tracking then recovers from the previous frame, after phase correlation.

    Attributes:
        is_registered: whether the latest pose was tracked from the anchor. If not, it is the previous pose, or a
            recovered one, which parallax may have biased.
    """

    def __init__(self) -> None:
        self._anchor: _AnchorFrame | None = None
        self._previous_high_pass = np.empty(0)
        self._velocity_widths_per_s = np.zeros(2)
        self._from_anchor = self._to_world = np.eye(3)
        self._last_motion_s = self._last_estimate_s = 0.0
        self.is_registered = True

    def estimate_pose(self, image: np.ndarray, time_s: float) -> np.ndarray:
        """Return the 3x3 similarity transform from the pixels of the BGR `image` to those of the first frame."""
        if self._last_motion_s + _ANCHOR_LIFETIME_S < time_s < self._last_estimate_s + _STATIC_CHECK_INTERVAL_S:
            return self._to_world
        elapsed_s, self._last_estimate_s = time_s - self._last_estimate_s, time_s
        gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        high_pass = cv2.addWeighted(gray, 2, cv2.blur(gray, (9, 9)), -2, 128)  # suppresses exposure and soft shadows

        previous_to_world = self._to_world
        if self._anchor is not None:
            shift_px = self._track_image(self._anchor, high_pass, time_s)
            decayed_velocity = self._velocity_widths_per_s * math.exp(-elapsed_s / _VELOCITY_TIME_CONSTANT_S)
            self._velocity_widths_per_s = decayed_velocity + shift_px / (image.shape[1] * _VELOCITY_TIME_CONSTANT_S)
        if (
            self._anchor is None
            or time_s - self._anchor.time_s > _ANCHOR_LIFETIME_S
            or np.abs(self._from_anchor[:2, 2]).max() > _MAX_ANCHOR_SHIFT_PX
        ):
            self._anchor, self._from_anchor = _create_anchor(high_pass, time_s, self._to_world), np.eye(3)
        self._previous_high_pass = high_pass
        if np.abs((self._to_world - previous_to_world) @ _get_center(image)).max() > _MAX_STATIC_SHIFT_PX:
            self._last_motion_s = time_s
        return self._to_world

    def _track_image(self, anchor: _AnchorFrame, high_pass: np.ndarray, time_s: float) -> np.ndarray:
        """Update the pose if `high_pass` can be registered, and return its (x, y) shift from the previous image."""
        previous_from_anchor = self._from_anchor
        from_anchor = _register_image(anchor, high_pass, previous_from_anchor, is_recovery=False)
        self.is_registered = from_anchor is not None
        if from_anchor is None:
            anchor, previous_from_anchor = _create_anchor(self._previous_high_pass, time_s, self._to_world), np.eye(3)
            translation = _estimate_translation(anchor.high_pass, high_pass)
            from_anchor = _register_image(anchor, high_pass, translation, is_recovery=True)
        if from_anchor is None:
            return np.zeros(2)
        if self.is_registered or np.hypot(*self._velocity_widths_per_s) < _MAX_RECOVERY_SPEED_WIDTHS_PER_S:
            self._anchor, self._from_anchor = anchor, from_anchor
            self._to_world = anchor.to_world @ np.linalg.inv(from_anchor)
        return (from_anchor - previous_from_anchor)[:2] @ _get_center(high_pass)


def _get_center(image: np.ndarray) -> list[float]:
    return [image.shape[1] / 2, image.shape[0] / 2, 1]


def _create_anchor(high_pass: np.ndarray, time_s: float, to_world: np.ndarray) -> _AnchorFrame:
    return _AnchorFrame(high_pass, _detect_corners(high_pass), time_s, to_world)


def _estimate_translation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the 3x3 translation from the high-pass image `first` to `second`, by phase correlation."""
    images = [
        (image - np.float32(128)).clip(-_RECOVERY_CLIP_LEVELS, _RECOVERY_CLIP_LEVELS) for image in (first, second)
    ]
    (x, y), response = cv2.phaseCorrelate(*images, cv2.createHanningWindow(first.shape[::-1], cv2.CV_32F))
    if not response > _MIN_CORRELATION_RESPONSE:
        return np.eye(3)
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])


def _register_image(
    anchor: _AnchorFrame, high_pass: np.ndarray, initial: np.ndarray, is_recovery: bool
) -> np.ndarray | None:
    """Return the 3x3 transform from `anchor` to `high_pass`, refined from `initial`, or None if the fit is rejected."""
    if len(anchor.points) < _MIN_POINT_COUNT:
        return None
    window_px = _RECOVERY_WINDOW_PX if is_recovery else _WINDOW_PX
    tracked_points, status, _ = cv2.calcOpticalFlowPyrLK(
        anchor.high_pass,
        high_pass,
        anchor.points[:, None],
        cv2.transform(anchor.points[:, None], initial[:2]),
        winSize=(window_px, window_px),
        maxLevel=1 if is_recovery else 2,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, _MAX_ITERATIONS, 0.02),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    is_tracked = status.ravel() > 0
    source_points, target_points = anchor.points[is_tracked], tracked_points.reshape(-1, 2)[is_tracked]
    if len(source_points) < _MIN_POINT_COUNT:
        return None

    transform, inliers = cv2.estimateAffinePartial2D(
        source_points, target_points, ransacReprojThreshold=_RANSAC_THRESHOLD_PX, maxIters=100, refineIters=3
    )
    if transform is None or inliers.sum() < max(_MIN_POINT_COUNT, _MIN_INLIER_FRACTION * len(source_points)):
        return None
    inlier_xs = np.sort(source_points[inliers.ravel() > 0, 0])
    if inlier_xs[-3] - inlier_xs[2] < _MIN_INLIER_SPAN_WIDTHS * high_pass.shape[1]:
        return None
    if not _MIN_AREA_SCALE < np.linalg.det(transform[:, :2]) < _MAX_AREA_SCALE:
        return None
    return np.vstack([transform, [0, 0, 1]])


def _detect_corners(image: np.ndarray) -> np.ndarray:
    """Return the strongest corner in each grid cell of `image` as (x, y), float32, shape (point_count, 2).

    The grid prevents one object from contributing most of the points.
    """
    response = cv2.cornerMinEigenVal(image, 5)[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX]
    cell_size = max(_MIN_CELL_SIZE_PX, round(np.sqrt(response.size / _GRID_CELL_COUNT)))
    row_count, column_count = response.shape[0] // cell_size, response.shape[1] // cell_size
    cells = response[: row_count * cell_size, : column_count * cell_size]
    cells = cells.reshape(row_count, cell_size, column_count, cell_size).swapaxes(1, 2)
    cells = cells.reshape(row_count, column_count, cell_size * cell_size)
    rows, columns = np.nonzero(cells.max(axis=2) > _MIN_CORNER_EIGENVALUE)
    y_offsets, x_offsets = np.divmod(cells.argmax(axis=2)[rows, columns], cell_size)
    xs = columns * cell_size + x_offsets + _BORDER_PX
    ys = rows * cell_size + y_offsets + _BORDER_PX
    return np.stack([xs, ys], axis=1).astype(np.float32)
