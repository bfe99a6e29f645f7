"""Color rendering of a synthetic walker, with textured clothes, diffuse lighting and a cast shadow."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from gaitprint.synthetic.body_model import MATERIALS, Cones
from gaitprint.synthetic.camera import Camera
from gaitprint.synthetic.clutter import sample_noise
from gaitprint.synthetic.outfit import Palette
from gaitprint.synthetic.rasterizer import compute_spans, expand_ranges, rasterize_masks

TEXTURE_SIZE = 128
_TEXELS_PER_STATURE = 160
_TEXTURE_STRIDE = 37
"""Offset in texels between the patterns of consecutive cones."""
_TEXTURE_GAINS = np.array([0.0 if material == "skin" else 1.0 for material in MATERIALS], np.float32)
_SHADOW_PX_PER_STATURE = 32
_SHADOW_MARGIN = 0.2


@dataclass(frozen=True)
class Lighting:
    """A distant light.

    Attributes:
        direction: unit vector toward the light in image coordinates: right, down, and toward the camera.
        diffuse_fraction: the part of the brightness that depends on the surface normal.
        shadow_xy: where the shadow of the head falls, in statures forward and left of the feet.
        shadow_opacity: 0 draws no shadow.
    """

    direction: tuple[float, float, float] = (-0.36, -0.48, 0.8)
    diffuse_fraction: float = 0.35
    shadow_xy: tuple[float, float] = (-0.2, -0.3)
    shadow_opacity: float = 0.18

    def compute_brightness(self, normals: tuple[np.ndarray, np.ndarray, np.ndarray]) -> np.ndarray:
        """Return the brightness at `normals`, relative to that of a surface that faces the camera."""
        light_x, light_y, light_z = self.direction
        diffuse = np.maximum(light_x * normals[0] + light_y * normals[1] + light_z * normals[2], 0)
        return 1 + self.diffuse_fraction * (diffuse - light_z)


class Surface(NamedTuple):
    """The visible points of a body. Each array has one item per covered pixel.

    Attributes:
        pixels: the row and column on the canvas.
        materials: the index in `MATERIALS`.
        texels: the row and column in a square texture of side `TEXTURE_SIZE`.
        normals: x, y and z, on the axes of `Lighting.direction`.
    """

    pixels: tuple[np.ndarray, np.ndarray]
    opacity: np.ndarray
    materials: np.ndarray
    texels: tuple[np.ndarray, np.ndarray]
    normals: tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Viewport:
    """Where `camera` puts the world on a canvas: the origin at `origin_xy`, and `height_px` pixels per stature."""

    origin_xy: tuple[float, float]
    height_px: float
    camera: Camera

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Project `points` (..., 3) to x and y in pixels, and pixels per stature at each point's depth."""
        return self.camera.project_points(points) * self.height_px + (*self.origin_xy, 0)


def draw_shadow(canvas: np.ndarray, cones: Cones, viewport: Viewport, lighting: Lighting) -> None:
    """Darken the floor of the uint8 BGR `canvas` in place, where the one frame of `cones` casts its shadow."""
    ground_xy = cones.centers[0, ..., :2] + cones.centers[0, ..., 2:] * lighting.shadow_xy
    low_xy, high_xy = ground_xy.min(axis=(0, 1)) - _SHADOW_MARGIN, ground_xy.max(axis=(0, 1)) + _SHADOW_MARGIN
    circles = np.dstack([ground_xy - low_xy, cones.radii]) * _SHADOW_PX_PER_STATURE
    width, height = np.ceil((high_xy - low_xy) * _SHADOW_PX_PER_STATURE).astype(int)
    top_view = cv2.GaussianBlur(rasterize_masks(circles[None], height, width)[0], (3, 3), 0)

    corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    floor_corners = np.pad(low_xy + corners / _SHADOW_PX_PER_STATURE, ((0, 0), (0, 1)))
    image_corners = viewport.project_points(floor_corners)[:, :2].astype(np.float32)
    region, top_left_xy = _get_region(canvas, image_corners.min(axis=0), image_corners.max(axis=0))
    if region.size:
        homography = cv2.getPerspectiveTransform(corners, (image_corners - top_left_xy).astype(np.float32))
        coverage = cv2.warpPerspective(top_view, homography, region.shape[1::-1])
        region[:] = region * (1 - np.float32(lighting.shadow_opacity / 255) * coverage[..., None])


def draw_body(canvas: np.ndarray, cones: Cones, viewport: Viewport, palette: Palette, lighting: Lighting) -> np.ndarray:
    """Paint the one frame of `cones` on the uint8 BGR `canvas`, and return the covered pixels' (row, column)."""
    surface = find_visible_surface(viewport.project_points(cones.centers), cones, viewport, canvas.shape[:2])
    if surface is None:
        return np.empty((0, 2), int)
    pattern = _get_texture(palette.texture_seed)[surface.texels] * _TEXTURE_GAINS[surface.materials]
    brightness = lighting.compute_brightness(surface.normals) * (1 + palette.texture_contrast * pattern)
    colors = np.array([getattr(palette, material) for material in MATERIALS], np.float32)[surface.materials]
    pixels, alpha = surface.pixels, surface.opacity[:, None]
    canvas[pixels] = (canvas[pixels] * (1 - alpha) + colors * (brightness[:, None] * alpha)).clip(0, 255)
    return np.column_stack(pixels)[surface.opacity > 0.5]


def find_visible_surface(
    projected: np.ndarray, cones: Cones, viewport: Viewport, canvas_shape: tuple[int, ...]
) -> Surface | None:
    """Return the surface of `cones` that a canvas of `canvas_shape` shows, or None if they are all outside it.

    Args:
        projected: `cones.centers` as projected by `viewport`. All frames share the canvas, so that a caller who
            translates them apart gets many frames for the overhead of one.
    """
    circles = np.concatenate([projected[..., :2], (projected[..., 2] * cones.radii)[..., None]], -1).reshape(-1, 2, 3)
    depths_px = viewport.height_px**2 * viewport.camera.distance / projected[..., 2].reshape(-1, 2)
    # Half a pixel of margin includes the partly covered pixels.
    spans = compute_spans(np.add(circles, (0, 0, 0.5)), *canvas_shape)
    counts = np.maximum(spans.stops - spans.starts, 0)
    if not counts.any():
        return None
    columns, rows = expand_ranges(spans.starts, counts), spans.rows.repeat(counts)

    ends = np.dstack([circles, depths_px]).astype(np.float32)
    table = np.hstack([ends[:, 0], ends[:, 1] - ends[:, 0]])
    cone_indices = spans.cone_indices.repeat(counts)
    x0, y0, r0, z0, delta_x, delta_y, delta_r, delta_z = table.T.take(cone_indices, axis=1)
    x, y = columns.astype(np.float32) - x0, rows.astype(np.float32) - y0
    length = np.sqrt(delta_x**2 + delta_y**2) + 1e-3
    axial = (x * delta_x + y * delta_y) / length
    fraction = (axial / length).clip(0, 1)
    radius = r0 + fraction * delta_r
    normal_x, normal_y = (x - fraction * delta_x) / radius, (y - fraction * delta_y) / radius
    squared_distance = normal_x**2 + normal_y**2
    normal_z = np.sqrt(np.maximum(1 - squared_distance, 0))
    depth = z0 + fraction * delta_z - normal_z * radius
    coverage = (0.5 + radius * (1 - np.sqrt(squared_distance))).clip(0, 1)

    # A depth buffer over the bounding box selects the nearest cone of each pixel.
    pixel_indices = (rows - rows.min()) * (np.ptp(columns) + 1) + columns - columns.min()
    nearest_depth = np.full(pixel_indices.max() + 1, np.inf, np.float32)
    opacity = np.zeros_like(nearest_depth)
    np.minimum.at(nearest_depth, pixel_indices, depth)
    np.maximum.at(opacity, pixel_indices, coverage)
    visible = np.flatnonzero(depth == nearest_depth[pixel_indices])

    lateral = ((x * delta_y - y * delta_x) / length)[visible]
    cone_indices = cone_indices[visible] % len(cones.radii)
    texels = np.stack([axial[visible], lateral]) * (_TEXELS_PER_STATURE / projected[0, 0, 0, 2])
    texel_rows, texel_columns = (texels + _TEXTURE_STRIDE * cone_indices).astype(np.int32) % TEXTURE_SIZE
    return Surface(
        pixels=(rows[visible], columns[visible]),
        opacity=opacity[pixel_indices[visible]],
        materials=cones.materials[cone_indices],
        texels=(texel_rows, texel_columns),
        normals=(normal_x[visible], normal_y[visible], normal_z[visible]),
    )


@lru_cache(maxsize=16)
def _get_texture(seed: int) -> np.ndarray:
    return sample_noise(np.random.default_rng(seed), TEXTURE_SIZE, TEXTURE_SIZE)[..., 0]


def _get_region(canvas: np.ndarray, low_xy: np.ndarray, high_xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the view of `canvas` between `low_xy` and `high_xy`, and the x and y of its first pixel."""
    (left, top), (right, bottom) = np.clip([low_xy, high_xy + 1], 0, canvas.shape[1::-1]).astype(int)
    return canvas[top:bottom, left:right], np.array([left, top])
