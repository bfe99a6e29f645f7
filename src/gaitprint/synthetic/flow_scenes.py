"""Grayscale video around a synthetic walker, with the shadows, noise and camera motion that disturb optical flow.

All distributions are estimates. Lengths are in statures unless their names say otherwise.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from gaitprint.features.flow import FlowPatch
from gaitprint.synthetic.body_model import MATERIALS, Walker
from gaitprint.synthetic.camera import Camera
from gaitprint.synthetic.clutter import sample_background
from gaitprint.synthetic.distributions import (
    declare_flag,
    declare_log_normal,
    declare_normal,
    declare_uniform,
    sample_parameters,
)
from gaitprint.synthetic.population import perturb_view
from gaitprint.synthetic.shading import TEXTURE_SIZE, Lighting, Surface, Viewport, find_visible_surface

_STATURE_PX = 62
_CANVAS_SHAPE = (80, 80)
_BACKGROUND_SIZE_PX = 192
_PELVIS = np.array([0, 0, 0.5])
_MAX_PATH_OFFSET_RATIO = 0.25  # of the camera's distance: a walk is seen anywhere across the field of view
_SIDE_VIEW_STD_DEG, _OBLIQUE_VIEW_STD_DEG, _OBLIQUE_PROBABILITY, _MAX_VIEW_OFFSET_DEG = 8.0, 28.0, 0.3, 55.0
_ELEVATION_MEDIAN_DEG, _ELEVATION_LOG_STD = 7.0, 0.7
_DISTANCE_RANGE = (2.5, 8.0)
_DARK_PROBABILITY, _DARK_LEVELS, _LIGHT_LEVELS = 0.55, (15, 90), (60, 240)
_TEXTURE_LOG_AMPLITUDES = (-0.3, 2.7)  # gray levels
_TEXTURE_STD_TEXELS = (1.5, 6.0)
_LOCATION_NOISE_PX = np.array([0.6, 0.35, 0.8])  # per walk: x, y and height


@dataclass(frozen=True)
class SceneEffects:
    """What a site adds to the image of a walker. Camera motion is what remains after stabilization."""

    background_contrast: float = declare_log_normal(0.4, 0.6)
    has_floor_shadow: bool = declare_flag(0.65)
    floor_shadow_opacity: float = declare_uniform(0.05, 0.55)
    floor_shadow_shear: float = declare_normal(0, 0.6)
    floor_shadow_height: float = declare_normal(0.05, 0.14)  # negative toward the camera
    has_wall_shadow: bool = declare_flag(0.45)
    wall_shadow_opacity: float = declare_uniform(0.04, 0.35)
    wall_shadow_x: float = declare_normal(0, 0.17)
    wall_shadow_y: float = declare_uniform(-0.08, 0.2)
    wall_shadow_scale: float = declare_uniform(0.75, 1.1)
    shadow_blur_px: float = declare_log_normal(1.2, 0.5)
    light_x: float = declare_normal(0, 0.45)
    diffuse_fraction: float = declare_uniform(0.05, 0.6)
    blur_x_px: float = declare_uniform(0.1, 0.8)
    blur_y_px: float = declare_uniform(0.1, 0.6)
    noise_levels: float = declare_log_normal(0.7, 0.6)
    flicker_std: float = declare_log_normal(0.002, 0.7)
    shake_px: float = declare_log_normal(0.03, 0.9)
    zoom_per_s: float = declare_normal(0, 0.015)
    roll_rad: float = declare_normal(0, 0.02)
    aspect_ratio: float = declare_log_normal(1, 0.035)


@dataclass(frozen=True, eq=False)
class FlowScene:
    """A site with a side or oblique view. `background` is float32 gray, and is tiled by reflection."""

    camera: Camera
    background: np.ndarray
    effects: SceneEffects

    @classmethod
    def from_rng(cls, rng: np.random.Generator) -> FlowScene:
        view_std_deg = _OBLIQUE_VIEW_STD_DEG if rng.random() < _OBLIQUE_PROBABILITY else _SIDE_VIEW_STD_DEG
        camera = Camera(
            view_deg=90 + float(np.clip(rng.normal(0, view_std_deg), -_MAX_VIEW_OFFSET_DEG, _MAX_VIEW_OFFSET_DEG)),
            elevation_deg=min(_ELEVATION_MEDIAN_DEG * math.exp(rng.normal(0, _ELEVATION_LOG_STD)), 30) - 2,
            distance=rng.uniform(*_DISTANCE_RANGE),
        )
        effects = sample_parameters(SceneEffects, rng)
        texture = sample_background(rng, _BACKGROUND_SIZE_PX)[..., 0]
        background = texture.mean() + np.float32(effects.background_contrast) * (texture - texture.mean())
        return cls(camera if rng.random() < 0.5 else camera.mirror_view(), background, effects)

    @property
    def is_rightward(self) -> bool:
        return self.camera.view_deg > 180

    def render_patches(self, walker: Walker, times_s: np.ndarray, rng: np.random.Generator) -> list[FlowPatch]:
        """Return the crops that a tracker would pass to optical flow, at `times_s` of a walk in random gray clothes."""
        effects = self.effects
        surface, origins_xy = self._render_surface(walker, times_s, rng)
        opacity = np.zeros((len(times_s), *_CANVAS_SHAPE), np.float32)
        opacity.reshape(-1, _CANVAS_SHAPE[1])[surface.pixels] = surface.opacity
        locations = _measure_locations(opacity) + rng.normal(0, _LOCATION_NOISE_PX)

        images = self._crop_background(origins_xy + rng.integers(_BACKGROUND_SIZE_PX, size=2))
        images *= self._compute_illumination(opacity, locations)
        canvas = images.reshape(-1, _CANVAS_SHAPE[1])
        canvas[surface.pixels] += surface.opacity * (self._sample_gray_levels(surface, rng) - canvas[surface.pixels])
        images = cv2.GaussianBlur(canvas, (5, 5), effects.blur_x_px, sigmaY=effects.blur_y_px).reshape(images.shape)
        images *= rng.normal(1, effects.flicker_std, (len(images), 1, 1)).astype(np.float32)
        images += np.float32(effects.noise_levels) * rng.standard_normal(images.shape, np.float32)

        patches = []
        grays = images.clip(0, 255).astype(np.uint8)
        for gray, origin_xy, (x, y, height), time_s in zip(grays, origins_xy, locations, times_s, strict=True):
            zoom = math.exp(effects.zoom_per_s * (time_s - times_s[0]))
            to_world = np.diag([zoom, zoom, 1])
            to_world[:2, 2] = zoom * origin_xy + rng.normal(0, effects.shake_px, 2)
            world_x, world_y, _ = to_world @ [x, y, 1]
            patches.append(FlowPatch(gray, to_world, (world_x, world_y, zoom * height), (world_y, len(gray))))
        return patches

    def _render_surface(
        self, walker: Walker, times_s: np.ndarray, rng: np.random.Generator
    ) -> tuple[Surface, np.ndarray]:
        """Return all frames, stacked vertically on one canvas, and each frame's integer origin in the image."""
        camera = perturb_view(self.camera, rng)
        offset = rng.uniform(-1, 1) * _MAX_PATH_OFFSET_RATIO * camera.distance
        positions = np.outer(offset + walker.speed * (times_s - times_s.mean()), [1, 0, 0])
        pelvis_points = positions + _PELVIS
        max_magnification = camera.project_points(pelvis_points)[:, 2].max()
        viewport = Viewport((0, 0), _STATURE_PX / max_magnification, camera)
        roll_rad = self.effects.roll_rad
        distortion = np.array([[self.effects.aspect_ratio, roll_rad, 0], [-roll_rad, 1, 0], [0, 0, 1]])

        cones = walker.compute_cones(times_s)
        projected = viewport.project_points(cones.centers + positions[:, None, None]) @ distortion
        pelvis_xy = (viewport.project_points(pelvis_points) @ distortion)[:, :2]
        origins_xy = np.rint(pelvis_xy - np.divide(_CANVAS_SHAPE[::-1], 2)).astype(int)
        frame_offsets_xy = np.outer(np.arange(len(times_s)), [0, _CANVAS_SHAPE[0]])
        projected[..., :2] += (frame_offsets_xy - origins_xy)[:, None, None]
        surface = find_visible_surface(projected, cones, viewport, (len(times_s) * _CANVAS_SHAPE[0], _CANVAS_SHAPE[1]))
        assert surface is not None
        return surface, origins_xy - origins_xy[len(times_s) // 2]

    def _crop_background(self, origins_xy: np.ndarray) -> np.ndarray:
        (left, top), (width, height) = origins_xy.min(axis=0), np.ptp(origins_xy, axis=0) + _CANVAS_SHAPE[::-1]
        translation = np.array([[1.0, 0, -left], [0, 1, -top]])
        region = cv2.warpAffine(self.background, translation, (width, height), borderMode=cv2.BORDER_REFLECT)
        windows = np.lib.stride_tricks.sliding_window_view(region, _CANVAS_SHAPE)
        return windows[origins_xy[:, 1] - top, origins_xy[:, 0] - left]

    def _compute_illumination(self, opacity: np.ndarray, locations: np.ndarray) -> np.ndarray:
        """Return the fraction of the light that the body's shadows leave on the background, shaped as `opacity`."""
        effects = self.effects
        # Each shadow is the silhouette under an affine transform about the feet, in statures.
        shadows = []
        if effects.has_floor_shadow:
            rows = [[1, -effects.floor_shadow_shear, 0], [0, effects.floor_shadow_height, 0]]
            shadows.append((effects.floor_shadow_opacity, np.array(rows)))
        if effects.has_wall_shadow:
            scale = effects.wall_shadow_scale
            rows = [[scale, 0, effects.wall_shadow_x], [0, scale, -effects.wall_shadow_y]]
            shadows.append((effects.wall_shadow_opacity, np.array(rows)))
        darkness = np.zeros_like(opacity)
        feet_xy = np.column_stack([locations[:, 0], locations[:, 1] + locations[:, 2] / 2])
        for shadow_opacity, transform in shadows:
            linear = transform[:, :2]
            translations = feet_xy - feet_xy @ linear.T + _STATURE_PX * transform[:, 2]
            for frame, mask, translation in zip(darkness, opacity, translations, strict=True):
                frame += shadow_opacity * cv2.warpAffine(mask, np.column_stack([linear, translation]), mask.shape[::-1])
        stacked = darkness.reshape(-1, _CANVAS_SHAPE[1])
        return 1 - cv2.GaussianBlur(stacked, (7, 7), effects.shadow_blur_px).reshape(opacity.shape)

    def _sample_gray_levels(self, surface: Surface, rng: np.random.Generator) -> np.ndarray:
        """Return the gray level of each point of `surface`, with a random shade and texture for each material."""
        count = len(MATERIALS)
        is_dark = rng.random(count) < _DARK_PROBABILITY
        levels = np.where(is_dark, rng.uniform(*_DARK_LEVELS, count), rng.uniform(*_LIGHT_LEVELS, count))
        amplitudes = np.exp(rng.uniform(*_TEXTURE_LOG_AMPLITUDES, count))
        noise = rng.standard_normal((TEXTURE_SIZE, TEXTURE_SIZE), np.float32)
        texture = cv2.GaussianBlur(noise, (0, 0), rng.uniform(*_TEXTURE_STD_TEXELS))
        lighting = Lighting((self.effects.light_x, -0.5, 0.7), self.effects.diffuse_fraction)
        shading = levels[surface.materials] * lighting.compute_brightness(surface.normals)
        return shading + (amplitudes / texture.std())[surface.materials] * texture[surface.texels]


def _measure_locations(opacity: np.ndarray) -> np.ndarray:
    """Return what the tracker measures on each mask of `opacity`: the upper body's x, and the body's y and height."""
    is_occupied = opacity.max(axis=2) > 0.5
    tops, bottoms = is_occupied.argmax(axis=1), is_occupied.shape[1] - is_occupied[:, ::-1].argmax(axis=1)
    column_areas = opacity[:, : opacity.shape[1] // 2].sum(axis=1)
    x = column_areas @ np.arange(opacity.shape[2]) / column_areas.sum(axis=1)
    return np.column_stack([x, (tops + bottoms - 1) / 2, bottoms - tops])
