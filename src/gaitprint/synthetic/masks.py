"""Silhouettes of synthetic walkers."""

import numpy as np

from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.camera import Camera
from gaitprint.synthetic.rasterizer import rasterize_masks

_CANVAS_STATURES = 1.3
_PELVIS_HEIGHT = 0.5
_MAX_TRAVEL_RATIO = 0.35
"""A walk covers at most this fraction of the camera's distance on each side, so that it never passes the camera."""


def render_masks(
    walker: Walker,
    duration_s: float = 3.0,
    fps: float = 25.0,
    camera: Camera | None = None,
    start_s: float = 0.0,
    height_px: int = 110,
) -> np.ndarray:
    """Return square uint8 masks of 0 and 255, shape (frames, size, size), in a crop that follows `walker`.

    The walker passes the middle of the path halfway through `duration_s`, and is about `height_px` tall throughout.
    `start_s` shifts the gait phase.
    """
    camera = camera or Camera()
    times_s = np.arange(round(duration_s * fps)) / fps
    speed = min(walker.speed, 2 * _MAX_TRAVEL_RATIO * camera.distance / duration_s)
    positions = np.outer(speed * (times_s - duration_s / 2), [1, 0, 0])
    cones = walker.compute_cones(start_s + times_s)
    circles = camera.project_points(cones.centers + positions[:, None, None])
    pelvis = camera.project_points(np.add(positions, [0, 0, _PELVIS_HEIGHT]))[:, None, None]
    circles[..., :2] -= pelvis[..., :2]
    circles[..., 2] *= cones.radii
    circles *= height_px / pelvis[..., 2:]
    size = round(_CANVAS_STATURES * height_px)
    circles[..., :2] += size / 2
    return rasterize_masks(circles, size, size)
