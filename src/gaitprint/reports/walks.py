"""Diagnostic images of a walk, and of the inputs and learned filters of flow-cnn."""

from pathlib import Path

import cv2
import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.features.cycles import compute_leg_signal, find_step_boundaries
from gaitprint.features.flow import CUBOID_FRAMES, WalkFlow
from gaitprint.features.resampling import SAMPLE_RATE_HZ, resample_walk
from gaitprint.features.templates import compute_energy_image, compute_entropy_image
from gaitprint.media.overwrite_policy import PNG_IMAGE, validate_output_paths
from gaitprint.methods.base import Method
from gaitprint.methods.published.flow_cnn import compute_network_flow
from gaitprint.reports.html import create_plot, encode_figure_png, encode_png
from gaitprint.utils.files import write_bytes_atomically

_SILHOUETTES_PER_ROW = 20
_SILHOUETTE_SIDE_CROP_PX = 8
_TEMPLATE_UPSCALE_FACTOR = 4
_FLOW_UPSCALE_FACTOR = 3
_CUBOID_FRAME_STRIDE = 6
_FILTER_GRID_INTENSITY = 200
_FILTER_PANEL_GAP_PX = 8
# Magnitudes above this quantile saturate the color map.
_SATURATION_QUANTILE = 0.995
_POSITIVE_COLOR, _NEGATIVE_COLOR = np.array([147, 20, 230]), np.array([220, 110, 20])  # BGR pink and blue


def write_walk_images(
    walk: Walk, path_prefix: Path, method: Method | None = None, overwrite: bool = False
) -> list[Path]:
    """Write diagnostic images of `walk` to `{path_prefix}-{kind}.png`, and return their paths.

    The kinds are `silhouettes`, `cycles`, `gei` and `geni`, plus `cuboid` if `method` is flow-cnn.
    """
    frames = resample_walk(walk)
    silhouettes = walk.silhouettes[:, :, _SILHOUETTE_SIDE_CROP_PX:-_SILHOUETTE_SIDE_CROP_PX] * 255
    png_by_kind = {
        "silhouettes": encode_png(tile_images(silhouettes, _SILHOUETTES_PER_ROW)),
        "cycles": _plot_gait_cycles(compute_leg_signal(frames)),
        "gei": encode_png(upscale_image(compute_energy_image(frames) * 255, _TEMPLATE_UPSCALE_FACTOR)),
        "geni": encode_png(upscale_image(compute_entropy_image(frames), _TEMPLATE_UPSCALE_FACTOR)),
    }
    if method and method.network and method.name == "flow-cnn":
        flow = compute_network_flow(method.network, walk)
        png_by_kind["cuboid"] = encode_png(render_central_cuboid(flow))
    paths = [path_prefix.with_name(f"{path_prefix.name}-{kind}.png") for kind in png_by_kind]
    for path, png in zip(paths, png_by_kind.values(), strict=True):
        write_png(path, png, overwrite)
    return paths


def write_png(path: Path, png: bytes, overwrite: bool) -> None:
    """Write `png` to `path`. Without `overwrite`, raise `UsageError` if that would replace an unrelated file."""
    validate_output_paths([(path, PNG_IMAGE)], overwrite=overwrite)
    write_bytes_atomically(path, png)


def render_central_cuboid(flow: WalkFlow) -> np.ndarray:
    """Render frames 1, 7, 13, 19 and 25 of the central cuboid of `flow`, x above y (Castro 2016, Figure 3)."""
    cuboid = flow.extract_cuboid(flow.cuboid_starts[len(flow.cuboid_starts) // 2])
    field_shape = cuboid.shape[1:]
    sampled_frames = cuboid.reshape(CUBOID_FRAMES, 2, *field_shape)[::_CUBOID_FRAME_STRIDE]
    fields = sampled_frames.swapaxes(0, 1).reshape(-1, *field_shape)
    return upscale_image(tile_images(_apply_diverging_colormap(fields), len(sampled_frames)), _FLOW_UPSCALE_FACTOR)


def render_filters(kernels: np.ndarray) -> np.ndarray:
    """Render one row per filter: 25 frames of x weights, then 25 of y weights (Castro 2016, Figure 6).

    Args:
        kernels: conv1 weights, shape (filter_count, 50, 7, 7).
    """
    panels = []
    for component in (0, 1):
        tiles = np.concatenate([_apply_diverging_colormap(kernel[component::2]) for kernel in kernels])
        tiles = np.pad(tiles, ((0, 0), (0, 1), (0, 1), (0, 0)), constant_values=_FILTER_GRID_INTENSITY)
        panels.append(tile_images(tiles, CUBOID_FRAMES))
    x_panel, y_panel = panels
    gap = np.full((len(x_panel), _FILTER_PANEL_GAP_PX, 3), 255)
    return upscale_image(np.hstack([x_panel, gap, y_panel]), _FLOW_UPSCALE_FACTOR)


def tile_images(tiles: np.ndarray, max_columns: int) -> np.ndarray:
    """Arrange `tiles`, shape (count, height, width, ...), in a row-major grid, padding the last row with zeros."""
    column_count = min(max_columns, len(tiles))
    padding = np.zeros((-len(tiles) % column_count, *tiles.shape[1:]), tiles.dtype)
    grid = np.concatenate([tiles, padding]).reshape(-1, column_count, *tiles.shape[1:])
    return np.vstack([np.hstack(list(row)) for row in grid])


def _apply_diverging_colormap(values: np.ndarray) -> np.ndarray:
    """Map `values` to BGR: positive to pink, negative to blue and zero to white."""
    scale = np.quantile(np.abs(values), _SATURATION_QUANTILE) + 1e-9
    normalized = np.clip(values / scale, -1, 1)[..., None]
    return 255 + np.abs(normalized) * (np.where(normalized > 0, _POSITIVE_COLOR, _NEGATIVE_COLOR) - 255)


def upscale_image(image: np.ndarray, factor: int) -> np.ndarray:
    return cv2.resize(image.astype(np.float32), None, fx=factor, fy=factor, interpolation=cv2.INTER_NEAREST)


def _plot_gait_cycles(leg_signal: np.ndarray) -> bytes:
    figure, axes = create_plot(6, 2.4)
    axes.plot(np.arange(len(leg_signal)) / SAMPLE_RATE_HZ, leg_signal)
    for index, boundary in enumerate(find_step_boundaries(leg_signal)):
        axes.axvline(boundary / SAMPLE_RATE_HZ, color="0.3", linewidth=1, linestyle=":" if index % 2 else "-")
    axes.set(xlabel="seconds (a cycle runs from one solid line to the next)", ylabel="leg pixels")
    return encode_figure_png(figure)
