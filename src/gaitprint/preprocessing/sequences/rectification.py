"""Correction of camera roll, of converging verticals, and of video that is stored at half its display width."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from gaitprint.core.silhouettes import HEAD_ROWS, SILHOUETTE_SIZE, align_silhouette, compute_leftward_score
from gaitprint.core.track import TrackObservation, stack_field

_MAX_HALF_WIDTH_AREA_RATIO = 0.115
"""A body's area is 0.14 to 0.24 of its height squared, so at half width the ratio is below this."""
_MAX_HALF_WIDTH_HEAD_PX = 6  # in a 64x64 silhouette
_HALF_WIDTH_EXCESS_PX = 1.0
"""Segmenters outline a half-width body too wide, by this much after widening, which adds a tenth to its area."""

_FIRST_LEG_ROW = 32
_SIDE_VIEW_LEFTWARD_SCORE = 0.1
_MEAN_LEAN_DEG = 1.0
"""The mean forward lean of the head relative to the legs, in side view."""
_LEAN_STD_DEG = 2.2
"""The standard deviation of that lean between subjects."""
_PATH_STD_DEG = 0.4
_HORIZON_DISTANCE_HEIGHTS = 1.0
"""The typical distance from the body center to the horizon. A receding path slopes toward the horizon."""
_MIN_PATH_LENGTH_HEIGHTS = 1.0
_MAX_DISAGREEMENT_STDS = 2.5

_MIN_SHRINKAGE_MIDPOINT_DEG = 2.0
_SHRINKAGE_MIDPOINT_STDS = 3.5
_MIN_ROLL_DEG, _MAX_ROLL_DEG = 0.7, 30.0
_SHEAR_MIDPOINT = 0.3
"""A change of shear along a pass of this size is half corrected. With a level camera it rarely exceeds 0.15."""
_MIN_SHEAR_WEIGHT = 0.1
_MIN_SHEAR_PATH_HEIGHTS = 0.3
_MAX_SHEAR = 1.0
_MIN_JITTER_STD_DEG = 0.5
"""A smaller variation of the camera's roll may be estimation noise."""
_SUPERSAMPLING_FACTOR = 3


@dataclass(frozen=True)
class Distortion:
    """The geometric distortion of one pass.

    Attributes:
        roll_deg: the clockwise rotation of the image.
        x_scale: the factor that restores the image's width.
        shear_coefficients: the slope and intercept, as a function of the person's x in clip pixels, of their
            rightward lean in pixels per row. Verticals converge in the image of a camera that looks down.
        excess_width_px: the width, in silhouette pixels, to erode from each body part after applying `x_scale`.
    """

    roll_deg: float = 0.0
    x_scale: float = 1.0
    shear_coefficients: tuple[float, float] = (0.0, 0.0)
    excess_width_px: float = 0.0


def estimate_distortion(observations: Sequence[TrackObservation], from_video: bool) -> Distortion:
    """Estimate the distortion from body proportions, body lean and path slope in the `observations` of one pass.

    Args:
        from_video: whether the masks were segmented from video, instead of being read as silhouettes.
    """
    silhouettes = stack_field(observations, "silhouette")
    x_scale = 2.0 if _is_half_width(silhouettes) else 1.0
    roll_deg, std_deg = _estimate_roll_from_lean(silhouettes, x_scale), _LEAN_STD_DEG
    world_positions = stack_field(observations, "world_position") * [x_scale, 1, 1]
    path_roll_deg, path_std_deg = _estimate_roll_from_path(world_positions)
    # The world has the orientation of the stream's first frame, from which the camera or its pose estimate drifts.
    path_roll_deg += float(stack_field(observations, "camera_roll_deg").mean())
    # Fuse the estimates only if they agree: a hill or an elevated camera slopes the path but not the body.
    if abs(path_roll_deg - roll_deg) < _MAX_DISAGREEMENT_STDS * np.hypot(std_deg, path_std_deg):
        path_weight = std_deg**2 / (std_deg**2 + path_std_deg**2)
        roll_deg += path_weight * (path_roll_deg - roll_deg)
        std_deg *= np.sqrt(1 - path_weight)
    # Most cameras are level and lean is a discriminative feature, so an uncertain roll is shrunk toward zero.
    # A hard threshold would treat two similar passes differently.
    midpoint_deg = max(_MIN_SHRINKAGE_MIDPOINT_DEG, _SHRINKAGE_MIDPOINT_STDS * std_deg)
    roll_deg *= 1 - 0.5 ** ((roll_deg / midpoint_deg) ** 4)
    (slope, intercept), shear_weight = _estimate_shear(silhouettes, stack_field(observations, "box_xyxy"))
    roll_deg *= 1 - shear_weight  # the shear includes the mean lean
    is_rolled = _MIN_ROLL_DEG < abs(roll_deg) < _MAX_ROLL_DEG
    return Distortion(
        roll_deg=float(roll_deg) if is_rolled else 0.0,
        x_scale=x_scale,
        shear_coefficients=(shear_weight * slope, shear_weight * intercept),
        excess_width_px=_HALF_WIDTH_EXCESS_PX if from_video and x_scale != 1 else 0.0,
    )


def rectify_pass(observations: Sequence[TrackObservation], distortion: Distortion) -> Sequence[TrackObservation]:
    """Return `observations` corrected for `distortion`, and for the roll of a shaking camera in each frame."""
    times_s, rolls_deg = stack_field(observations, "time_s"), stack_field(observations, "camera_roll_deg")
    # A trend is drift of the pose estimate during a pan.
    elapsed_s = times_s - times_s[0]
    jitters_deg = rolls_deg - np.polyval(np.polyfit(elapsed_s, rolls_deg, 1), elapsed_s)
    if jitters_deg.std() < _MIN_JITTER_STD_DEG:
        if distortion == Distortion():
            return observations
        jitters_deg[:] = 0
    return [
        rectify_observation(observation, replace(distortion, roll_deg=distortion.roll_deg + jitter_deg))
        for observation, jitter_deg in zip(observations, jitters_deg.tolist(), strict=True)
    ]


def rectify_observation(observation: TrackObservation, distortion: Distortion) -> TrackObservation:
    """Return `observation` with its silhouette recomputed from the mask after correcting `distortion`."""
    mask = observation.mask
    scale = _SUPERSAMPLING_FACTOR * SILHOUETTE_SIZE / len(mask)
    linear = cv2.getRotationMatrix2D((0, 0), distortion.roll_deg, scale)[:, :2] * [distortion.x_scale, 1]
    shear = np.polyval(distortion.shear_coefficients, observation.box_xyxy[::2].mean())
    linear = linear @ [[1, np.clip(shear, -_MAX_SHEAR, _MAX_SHEAR)], [0, 1]]
    corners = linear @ (np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * np.array(mask.shape[::-1])[:, None])
    size = np.ceil(np.ptp(corners, axis=1)).astype(int) + 2
    rectified = cv2.warpAffine(mask, np.column_stack([linear, 1 - corners.min(axis=1)]), size.tolist())
    kernel = np.ones((1, 1 + round(distortion.excess_width_px * _SUPERSAMPLING_FACTOR)), np.uint8)
    rectified = cv2.erode(rectified, kernel, borderValue=0)
    left, top, width, height = cv2.boundingRect((rectified > 127).view(np.uint8))
    if not height:
        return observation
    return replace(observation, silhouette=align_silhouette(rectified[top : top + height, left : left + width]))


def _is_half_width(silhouettes: np.ndarray) -> bool:
    area_ratio = np.median(silhouettes.mean(axis=(1, 2)))
    head_width_px = np.median(silhouettes[:, :HEAD_ROWS].sum(axis=2).max(axis=1))
    return bool(area_ratio < _MAX_HALF_WIDTH_AREA_RATIO and head_width_px < _MAX_HALF_WIDTH_HEAD_PX)


def _estimate_roll_from_lean(silhouettes: np.ndarray, x_scale: float) -> float:
    """Return the roll in degrees from the axis between the leg and head centroids of the mean of `silhouettes`."""
    (shear,) = _compute_shears(silhouettes.mean(axis=0, keepdims=True))
    return float(np.degrees(np.arctan(shear * x_scale)) - _estimate_natural_lean(silhouettes))


def _estimate_natural_lean(silhouettes: np.ndarray) -> float:
    """Return the expected rightward lean in degrees of an average subject who walks like `silhouettes`."""
    return float(-_MEAN_LEAN_DEG * np.clip(compute_leftward_score(silhouettes) / _SIDE_VIEW_LEFTWARD_SCORE, -1, 1))


def _compute_shears(silhouettes: np.ndarray) -> np.ndarray:
    """Return the x offset of the head's centroid from the legs' centroid, per row between them, for each image."""
    indices = np.arange(SILHOUETTE_SIZE)
    centroids = []
    for rows in (slice(HEAD_ROWS), slice(_FIRST_LEG_ROW, None)):
        part = silhouettes[:, rows]
        moments = np.stack([part.sum(axis=1) @ indices, part.sum(axis=2) @ indices[rows]])
        areas: np.ndarray = part.sum(axis=(1, 2))
        centroids.append(moments / areas.clip(min=1e-9))
    x_offsets, y_offsets = centroids[0] - centroids[1]
    return np.divide(x_offsets, -y_offsets, out=np.zeros_like(x_offsets), where=y_offsets < 0)


def _estimate_shear(silhouettes: np.ndarray, boxes_xyxy: np.ndarray) -> tuple[tuple[float, float], float]:
    """Return a linear fit of the lean in `silhouettes` to their x position, and a weight in [0, 1] for applying it."""
    xs = boxes_xyxy[:, ::2].mean(axis=1, dtype=float)
    heights: np.ndarray = boxes_xyxy[:, 3] - boxes_xyxy[:, 1]
    median_height = float(np.median(heights))
    if np.ptp(xs) < _MIN_SHEAR_PATH_HEIGHTS * median_height:
        return (0.0, 0.0), 0.0
    natural_shear = np.tan(np.radians(_estimate_natural_lean(silhouettes)))
    slope, intercept = np.polyfit(xs, _compute_shears(silhouettes) - natural_shear, 1).tolist()
    # Heads lean away from the image's center under a downward camera, so the slope is positive.
    shear_range = max(0.0, slope * float(np.ptp(xs)))
    weight = shear_range**4 / (shear_range**4 + _SHEAR_MIDPOINT**4)
    return (slope, intercept), weight if weight > _MIN_SHEAR_WEIGHT else 0.0


def _estimate_roll_from_path(world_positions: np.ndarray) -> tuple[float, float]:
    """Return the slope of `world_positions` and its standard deviation in degrees, or NaNs if the path is too short."""
    xs, ys, heights = world_positions.T
    if not np.ptp(xs) > _MIN_PATH_LENGTH_HEIGHTS * np.median(heights):
        return np.nan, np.nan
    y_slope, height_slope = np.polyfit(xs, np.column_stack([ys, heights]), 1)[0]
    std_deg = np.hypot(_PATH_STD_DEG, np.degrees(_HORIZON_DISTANCE_HEIGHTS * height_slope))
    return np.degrees(np.arctan(y_slope)), std_deg
