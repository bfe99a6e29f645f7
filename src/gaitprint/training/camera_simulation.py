"""Simulation of the silhouette distortions caused by a lens, a camera mount, a floor and a segmenter."""

from dataclasses import dataclass, fields, replace
from functools import partial

import cv2
import numpy as np

from gaitprint.core.silhouettes import SILHOUETTE_SIZE, align_silhouette, extract_person_mask
from gaitprint.core.walk import Walk

CARRIED_OBJECTS = ("umbrella", "trolley", "robe", "backpack")
_BODY_HEIGHT_PX = 96
_CANVAS_HEIGHT, _CANVAS_WIDTH = 136, 128
_MAX_DURATION_S = 3.2
_NOISE_SIZE_PX = 480
_HOLE_PROBABILITY = 0.6  # per frame
_CANVAS_CENTER_YX = np.float32([_CANVAS_HEIGHT, _CANVAS_WIDTH])[:, None, None] / 2
_Y, _X = (np.mgrid[:_CANVAS_HEIGHT, :_CANVAS_WIDTH].astype(np.float32) - _CANVAS_CENTER_YX) / _BODY_HEIGHT_PX
"""Pixel coordinates in body heights. The top of the head is at y = -0.5, and the subject faces negative x."""


@dataclass(frozen=True, eq=False)
class SimulatedCamera:
    """Capture conditions that apply to every subject at one camera. Lengths are in body heights.

    Attributes:
        keystone: magnification of the head relative to the feet, as from an elevated camera.
        warp: a smooth (x, y) displacement field, shape (2, 5, 3), which represents all unmodeled distortions.
        contour_offsets: contour dilation at five heights from head to feet, in units of the edge blur.
        contour_noise: standard deviation of the per-frame noise on the contour.
        occluded_fraction: fraction of the body height occluded by a low wall.
        shadow_length: signed horizontal extent of a shadow at the feet.
        reflection_fraction: fraction of the body height mirrored below the feet by a glossy floor.
        hole: y coordinate and radius of a region that is often missing, as where clothing matches the background.
        carried_object: one of `CARRIED_OBJECTS`, or '' for none.
        ghosting: weight of the previous frame in each frame.
    """

    x_scale: float
    roll_deg: float
    keystone: float
    warp: np.ndarray
    contour_offsets: np.ndarray
    blur_sigma: float
    contour_noise: float
    occluded_fraction: float = 0.0
    shadow_length: float = 0.0
    reflection_fraction: float = 0.0
    hole: tuple[float, float] = (0.0, 0.0)
    carried_object: str = ""
    height_px: float = _BODY_HEIGHT_PX
    ghosting: float = 0.0
    speed_factor: float = 1.0
    fps: float = 25.0

    @classmethod
    def sample_full_range(cls, rng: np.random.Generator) -> SimulatedCamera:
        """Sample a camera from the full range of capture conditions, including the most severe."""
        choose = partial(_choose_with_probability, rng)
        return cls(
            x_scale=choose(0.15, rng.uniform(0.5, 1.4), rng.normal(1, 0.05)),
            roll_deg=choose(0.15, rng.normal(0, 8), rng.normal(0, 1.5)),
            keystone=choose(0.4, rng.normal(0.1, 0.15)),
            warp=rng.normal(0, choose(0.5, rng.uniform(0, 0.025)), (2, 5, 3)),
            contour_offsets=rng.normal(rng.normal(0, 0.4), choose(0.5, rng.uniform(0, 0.7)), 5),
            blur_sigma=choose(0.5, rng.uniform(0.01, 0.025), 0.008),
            contour_noise=choose(0.5, rng.uniform(0, 0.22)),
            occluded_fraction=choose(0.1, rng.uniform(0.03, 0.3)),
            shadow_length=choose(0.25, rng.normal(0, 0.15)),
            reflection_fraction=choose(0.06, rng.uniform(0.02, 0.25)),
            hole=(rng.uniform(-0.35, 0.4), choose(0.15, rng.uniform(0.03, 0.1))),
            carried_object=str(rng.choice(CARRIED_OBJECTS)) if rng.random() < 0.15 else "",
            height_px=choose(0.4, rng.uniform(42, 90), _BODY_HEIGHT_PX),
            ghosting=choose(0.2, rng.uniform(0.2, 0.5)),
            speed_factor=choose(0.5, np.exp(rng.normal(0, 0.12)), 1.0),
            fps=choose(0.15, rng.uniform(7, 16), 25.0),
        )

    @classmethod
    def sample_typical(cls, rng: np.random.Generator) -> SimulatedCamera:
        """Sample a manually mounted camera without occlusion, whose mild distortions preserve subject identity."""
        choose = partial(_choose_with_probability, rng)
        return cls(
            x_scale=np.exp(rng.normal(0, 0.07)),
            roll_deg=rng.normal(0, 3.5),
            keystone=choose(0.5, rng.normal(0.04, 0.1)),
            warp=np.zeros((2, 5, 3)),
            contour_offsets=rng.normal(rng.normal(-0.15, 0.4), 0.25, 5),
            blur_sigma=choose(0.3, rng.uniform(0.008, 0.018), 0.006),
            contour_noise=choose(0.2, rng.uniform(0, 0.12)),
            shadow_length=choose(0.15, rng.normal(0, 0.12)),
            height_px=choose(0.2, rng.uniform(32, 80), _BODY_HEIGHT_PX),
        )

    def resample_parameters(self, rng: np.random.Generator) -> SimulatedCamera:
        """Return a copy with a random subset of the parameters resampled, to simulate a later capture session."""
        replacement = SimulatedCamera.sample_full_range(rng)
        probability = rng.choice([0.15, 0.4, 1.0])
        names = [field.name for field in fields(self) if rng.random() < probability]
        return replace(self, **{name: getattr(replacement, name) for name in names})

    def flip_horizontally(self) -> SimulatedCamera:
        """Return this camera for the opposite walking direction, whose silhouettes are mirrored to face left."""
        warp = self.warp[:, :, ::-1] * np.array([-1, 1])[:, None, None]
        return replace(self, roll_deg=-self.roll_deg, shadow_length=-self.shadow_length, warp=warp)

    def simulate_capture(self, walk: Walk, rng: np.random.Generator) -> Walk:
        """Return a random window of `walk` with this camera's distortions, or `walk` if no frame remains usable."""
        frame_indices = self._sample_frame_indices(walk, rng)
        remap_grid = self._compute_remap_grid()
        object_mask = self._render_carried_object(rng)
        hole_mask = self._render_hole()
        threshold = self._compute_threshold_map()
        noise = rng.normal(128, 255 * self.contour_noise, (_NOISE_SIZE_PX // 4, _NOISE_SIZE_PX // 4))
        noise = cv2.resize(noise.clip(0, 255).astype(np.uint8), (_NOISE_SIZE_PX, _NOISE_SIZE_PX))
        occlusion_row = round(_CANVAS_HEIGHT / 2 + (0.5 - self.occluded_fraction) * _BODY_HEIGHT_PX)
        scale = self.height_px / _BODY_HEIGHT_PX
        silhouettes, valid_indices = [], []
        previous_image = None
        for index in frame_indices:
            image = cv2.remap(walk.silhouettes[index] * np.uint8(255), *remap_grid, cv2.INTER_LINEAR)
            image = self._add_shadow_and_reflection(cv2.max(image, object_mask))
            if self.hole[1] and rng.random() < _HOLE_PROBABILITY:
                image = cv2.subtract(image, hole_mask)
            if self.ghosting:
                ghost_image = image if previous_image is None else previous_image
                previous_image = image
                image = cv2.addWeighted(image, 1, ghost_image, self.ghosting, 0)
            image = cv2.GaussianBlur(image, (0, 0), self.blur_sigma * _BODY_HEIGHT_PX)
            top, left = rng.integers(_NOISE_SIZE_PX - _CANVAS_HEIGHT, size=2)
            image = cv2.addWeighted(image, 1, noise[top : top + _CANVAS_HEIGHT, left : left + _CANVAS_WIDTH], 1, -128)
            mask = cv2.compare(image, threshold, cv2.CMP_GT)
            if self.occluded_fraction:
                mask = mask[:occlusion_row]
            mask = cv2.resize(mask, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
            if person := extract_person_mask(mask):
                silhouettes.append(align_silhouette(person.mask))
                valid_indices.append(index)
        if not valid_indices:
            return walk
        return Walk(np.array(silhouettes), walk.times_s[valid_indices] / self.speed_factor)

    def _sample_frame_indices(self, walk: Walk, rng: np.random.Generator) -> np.ndarray:
        """Return the frame indices of a random window of `walk`, sampled at `fps`."""
        start_s = rng.uniform(walk.start_s, max(walk.start_s, walk.end_s - _MAX_DURATION_S))
        target_times_s = np.arange(start_s, min(walk.end_s, start_s + _MAX_DURATION_S) + 1e-3, 1 / self.fps)
        return np.unique(np.interp(target_times_s, walk.times_s, np.arange(walk.frames)).round().astype(int))

    def _compute_threshold_map(self) -> np.ndarray:
        """Return the per-pixel uint8 binarization threshold that implements `contour_offsets`."""
        row_offsets = np.interp(_Y[:, :1], np.linspace(-0.5, 0.5, 5), self.contour_offsets).clip(-2, 2)
        return np.broadcast_to((128 - 40 * row_offsets).astype(np.uint8), _Y.shape).copy()

    def _compute_remap_grid(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the x and y maps for `cv2.remap`, from canvas pixels to silhouette pixels."""
        shift_x, shift_y = (cv2.resize(shift, _Y.shape[::-1], interpolation=cv2.INTER_CUBIC) for shift in self.warp)
        x, y = _X / self.x_scale + shift_x, _Y + shift_y
        cos, sin = np.cos(np.radians(self.roll_deg)), np.sin(np.radians(self.roll_deg))
        x, y = x * cos - y * sin, x * sin + y * cos
        x, y = x * (1 + self.keystone * y), y + self.keystone * (y**2 - 0.25) / 2
        map_x = SILHOUETTE_SIZE * (x + 0.5) - 0.5
        map_y = SILHOUETTE_SIZE * (y + 0.5) - 0.5
        return map_x.astype(np.float32), map_y.astype(np.float32)

    def _render_carried_object(self, rng: np.random.Generator) -> np.ndarray:
        """Return the uint8 mask of `carried_object`, with a small random offset."""
        x, y = _X / self.x_scale + rng.normal(0, 0.008), _Y + rng.normal(0, 0.008)
        match self.carried_object:
            case "umbrella":
                mask = ((x / 0.27) ** 2 + ((y + 0.5) / 0.13) ** 2 < 1) & (y < -0.48)
            case "trolley":
                mask = (np.abs(x + 0.33) < 0.2) & (y > -0.03) & (y < 0.4)
            case "robe":
                mask = (np.abs(x - 0.01) < 0.11 + 0.1 * y) & (np.abs(y) < 0.33)
            case "backpack":
                mask = ((x - 0.11) / 0.08) ** 2 + ((y + 0.19) / 0.14) ** 2 < 1
            case _:
                mask = np.zeros(_Y.shape, bool)
        return mask * np.uint8(255)

    def _render_hole(self) -> np.ndarray:
        center_y, radius = self.hole
        return (np.hypot(_X - 0.03, _Y - center_y) < radius) * np.uint8(255)

    def _add_shadow_and_reflection(self, image: np.ndarray) -> np.ndarray:
        floor_row = (_CANVAS_HEIGHT + _BODY_HEIGHT_PX) // 2
        if shadow_px := round(abs(self.shadow_length) * _BODY_HEIGHT_PX):
            soles = image[floor_row - 7 : floor_row].max(axis=0, keepdims=True)
            anchor = (0 if self.shadow_length > 0 else shadow_px - 1, 0)
            image[floor_row - 3 : floor_row + 1] |= cv2.dilate(soles, np.ones((1, shadow_px), np.uint8), anchor=anchor)
        if reflection_px := min(round(self.reflection_fraction * _BODY_HEIGHT_PX), _CANVAS_HEIGHT - floor_row):
            image[floor_row : floor_row + reflection_px] |= image[floor_row - reflection_px : floor_row][::-1]
        return image


def _choose_with_probability(rng: np.random.Generator, probability: float, value: float, default: float = 0.0) -> float:
    """Return `value` with the given `probability`, otherwise `default`."""
    return float(value) if rng.random() < probability else default
