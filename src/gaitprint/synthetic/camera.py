"""A pinhole camera that is aimed at a synthetic walker."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gaitprint.synthetic.distributions import sample_z_score

_TARGET = np.array([0, 0, 0.55])
"""The optical axis passes through this point, at about the height of the pelvis."""
_MIN_DEPTH = 0.4
_DISTANCE_RANGE = (2.0, 9.0)
_SIDE_VIEW_PROBABILITY, _SIDE_VIEW_STD_DEG = 0.35, 14.0
_LEVEL_PROBABILITY, _LEVEL_RANGE_DEG, _MOUNTED_RANGE_DEG = 0.6, (-3.0, 9.0), (6.0, 37.0)


@dataclass(frozen=True)
class Camera:
    """The position of a camera relative to a straight path through the origin.

    Attributes:
        view_deg: 0 sees the walker from the front, 90 walking left, 180 from behind, and 270 walking right.
        elevation_deg: how far the camera looks down.
        distance: to the middle of the path, in statures.
    """

    view_deg: float = 90.0
    elevation_deg: float = 6.0
    distance: float = 6.0

    @classmethod
    def from_rng(cls, rng: np.random.Generator) -> Camera:
        """Return a tripod or a mounted camera with any view. The distribution is an estimate."""
        is_side_view, is_level = rng.random(2) < (_SIDE_VIEW_PROBABILITY, _LEVEL_PROBABILITY)
        view_deg = 90 + _SIDE_VIEW_STD_DEG * sample_z_score(rng) if is_side_view else rng.uniform(0, 180)
        return cls(
            view_deg=view_deg if rng.random() < 0.5 else 360 - view_deg,
            elevation_deg=rng.uniform(*(_LEVEL_RANGE_DEG if is_level else _MOUNTED_RANGE_DEG)),
            distance=math.exp(rng.uniform(*np.log(_DISTANCE_RANGE))),
        )

    def mirror_view(self) -> Camera:
        """Return the camera at the same angle on the walker's other side."""
        return replace(self, view_deg=360 - self.view_deg)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Project `points` (..., 3) to x (right), y (down) and magnification.

        The origin maps to (0, 0), and a stature at `distance` has length 1 and magnification 1.
        """
        view, elevation = math.radians(self.view_deg), math.radians(self.elevation_deg)
        sin_view, cos_view, sin_tilt, cos_tilt = (
            math.sin(view),
            math.cos(view),
            math.sin(elevation),
            math.cos(elevation),
        )
        right = (-sin_view, cos_view, 0.0)
        down = (sin_tilt * cos_view, sin_tilt * sin_view, -cos_tilt)
        forward = (-cos_tilt * cos_view, -cos_tilt * sin_view, -sin_tilt)
        with_origin = np.vstack([points.reshape(-1, 3), np.zeros(3)])
        x, y, depth = np.array([right, down, forward]) @ (with_origin - _TARGET).T
        magnification = self.distance / np.maximum(self.distance + depth, _MIN_DEPTH)
        x, y = x * magnification, y * magnification
        return np.stack([x - x[-1], y - y[-1], magnification], axis=1)[:-1].reshape(points.shape)
