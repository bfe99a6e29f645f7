"""Color video of synthetic walkers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from gaitprint.media.frames import Frame
from gaitprint.synthetic.body_model import Cones, Walker
from gaitprint.synthetic.camera import Camera
from gaitprint.synthetic.clutter import sample_noise
from gaitprint.synthetic.outfit import Palette
from gaitprint.synthetic.shading import Lighting, Viewport, draw_body, draw_shadow

_ENTRY_MARGIN = 0.35
"""A pass starts and ends this many statures outside the frame."""
_POSE_RATE_HZ = 100
_GRAIN_LEVELS, _GRAIN_SHIFT_ROWS = 4, 32


def draw_walker(
    canvas: np.ndarray,
    walker: Walker,
    feet_xy: tuple[float, float],
    height_px: float,
    time_s: float,
    view_deg: float = 90,
    palette: Palette | None = None,
) -> np.ndarray:
    """Paint `walker` at `time_s` on the uint8 BGR `canvas`, and return the covered pixels' (row, column)."""
    viewport = Viewport(feet_xy, height_px, Camera(view_deg))
    return draw_body(canvas, walker.compute_cones(np.array([time_s])), viewport, palette or Palette(), Lighting())


@dataclass(frozen=True)
class Pass:
    """One walker crossing the frame, from just outside one edge to just outside the other.

    Attributes:
        height: the walker's stature, as a fraction of the frame's height.
        floor: the row of the feet in the middle of the frame, as a fraction of the frame's height.
        camera: with a side or oblique view of a walk to the left. It is mirrored unless `leftward`.
    """

    walker: Walker
    palette: Palette = field(default_factory=Palette)
    start_s: float = 0.0
    leftward: bool = True
    height: float = 0.62
    floor: float = 0.88
    camera: Camera = field(default_factory=Camera)
    lighting: Lighting = field(default_factory=Lighting)

    def compute_end_s(self, aspect_ratio: float) -> float:
        """Return the time at which the walker has left a frame whose width over height is `aspect_ratio`."""
        lateral_speed = self.walker.speed * math.sin(math.radians(self.camera.view_deg))
        return self.start_s + (aspect_ratio / self.height + 2 * _ENTRY_MARGIN) / lateral_speed

    def draw_frame(self, canvas: np.ndarray, time_s: float) -> None:
        """Paint the walker and their shadow at `time_s` on the uint8 BGR `canvas`."""
        row_count, column_count = canvas.shape[:2]
        end_s = self.compute_end_s(column_count / row_count)
        if not self.start_s <= time_s <= end_s:
            return
        position = self.walker.speed * (time_s - (self.start_s + end_s) / 2)
        cones = self._get_cones(time_s)
        cones = cones._replace(centers=np.add(cones.centers, (position, 0, 0)))
        camera = self.camera if self.leftward else self.camera.mirror_view()
        viewport = Viewport((column_count / 2, self.floor * row_count), self.height * row_count, camera)
        draw_shadow(canvas, cones, viewport, self.lighting)
        draw_body(canvas, cones, viewport, self.palette, self.lighting)

    @cached_property
    def _poses_by_second(self) -> dict[int, Cones]:
        return {}

    def _get_cones(self, time_s: float) -> Cones:
        """Interpolate the pose at `time_s` from a table, because posing a second costs little more than one frame."""
        second = math.floor(time_s)
        if second not in self._poses_by_second:
            self._poses_by_second.clear()
            self._poses_by_second[second] = self.walker.compute_cones(second + np.linspace(0, 1, _POSE_RATE_HZ + 1))
        poses = self._poses_by_second[second]
        index, fraction = divmod((time_s - second) * _POSE_RATE_HZ, 1)
        before, after = poses.centers[int(index)], poses.centers[min(int(index) + 1, _POSE_RATE_HZ)]
        return poses._replace(centers=(before + fraction * (after - before))[None])


def draw_corridor(width: int, height: int, seed: int = 0) -> np.ndarray:
    """Return an empty wall with windows above a floor: uint8 BGR, shape (`height`, `width`, 3)."""
    rng = np.random.default_rng(seed)
    image = np.full((height, width, 3), (205, 214, 220), np.float32)
    image[int(0.74 * height) :] = (150, 160, 168)
    image[int(0.72 * height) : int(0.74 * height)] = (120, 128, 135)
    for left in np.arange(0.08, 0.9, 0.31):
        corners = (int(left * width), int(0.12 * height)), (int((left + 0.2) * width), int(0.45 * height))
        cv2.rectangle(image, *corners, (232, 214, 190), -1)
        cv2.rectangle(image, *corners, (245, 245, 245), max(1, height // 100))
    return np.clip(image + 3 * sample_noise(rng, height, width)[..., :1], 0, 255).astype(np.uint8)


def render_video(
    passes: Sequence[Pass],
    size: tuple[int, int] = (480, 270),
    fps: float = 25,
    duration_s: float | None = None,
    seed: int = 0,
) -> Iterator[Frame]:
    """Yield frames of `size` (width, height) that show `passes` in a corridor, by default until the last one ends."""
    width, height = size
    background, rng = draw_corridor(width, height, seed), np.random.default_rng(seed)
    grain = rng.integers(0, _GRAIN_LEVELS, (height + _GRAIN_SHIFT_ROWS, width, 3), np.uint8)
    duration_s = duration_s or max(crossing.compute_end_s(width / height) for crossing in passes)
    far_to_near = sorted(passes, key=lambda crossing: crossing.floor)
    for index in range(math.ceil(duration_s * fps)):
        image = background.copy()
        for crossing in far_to_near:
            crossing.draw_frame(image, index / fps)
        top = rng.integers(_GRAIN_SHIFT_ROWS)
        yield Frame(cv2.add(image, grain[top : top + height]), index / fps)
