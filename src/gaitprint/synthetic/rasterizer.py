"""Scanline rasterization of projected round cones, vectorized over all rows of all cones."""

from typing import NamedTuple

import numpy as np


class Spans(NamedTuple):
    """Horizontal runs of pixels: the index of each run's cone, its row, its first column and its exclusive last."""

    cone_indices: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def expand_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the concatenation of `range(start, start + count)` over `starts` and `counts`."""
    return np.arange(counts.sum(), dtype=np.int32) + (starts - counts.cumsum(dtype=np.int32) + counts).repeat(counts)


def compute_spans(circles: np.ndarray, height: int, width: int) -> Spans:
    """Return the pixels of an image of `height` and `width` whose centers lie inside each cone.

    Args:
        circles: the x, y and radius in pixels of both ends of each cone, shape (cones, 2, 3).
    """
    x0, y0, r0, x1, y1, r1 = circles.reshape(-1, 6).T.astype(np.float32)
    first_rows = np.ceil(np.minimum(y0 - r0, y1 - r1)).clip(0, height).astype(np.int32)
    row_counts = np.ceil(np.maximum(y0 + r0, y1 + r1)).clip(0, height).astype(np.int32) - first_rows
    rows = expand_ranges(first_rows, row_counts)
    y = rows.astype(np.float32)

    # The outline consists of arcs of both circles and of their two common tangents. NaN marks a part that a row misses.
    left = right = np.full(len(rows), np.nan, np.float32)
    with np.errstate(invalid="ignore", divide="ignore"):
        for circle in ((x0, y0, r0), (x1, y1, r1)):
            center_x, center_y, radius = (values.repeat(row_counts) for values in circle)
            half_chord = np.sqrt(radius**2 - (y - center_y) ** 2)
            left, right = np.fmin(left, center_x - half_chord), np.fmax(right, center_x + half_chord)
        axis_angle, tangent_angle = np.arctan2(y1 - y0, x1 - x0), np.arccos((r0 - r1) / np.hypot(x1 - x0, y1 - y0))
        for normal_angle in (axis_angle + tangent_angle, axis_angle - tangent_angle):
            cos, sin = np.cos(normal_angle), np.sin(normal_angle)
            tangent = x0 + r0 * cos, y0 + r0 * sin, x1 - x0 + (r1 - r0) * cos, y1 - y0 + (r1 - r0) * sin
            start_x, start_y, delta_x, delta_y = (values.repeat(row_counts) for values in tangent)
            fraction = (y - start_y) / delta_y
            x = np.where((fraction >= 0) & (fraction <= 1), start_x + fraction * delta_x, np.nan)
            left, right = np.fmin(left, x), np.fmax(right, x)
    starts, stops = (np.fmin(np.fmax(np.ceil(edge), 0), width).astype(np.int32) for edge in (left, right))
    return Spans(np.arange(len(x0), dtype=np.int32).repeat(row_counts), rows, starts, stops)


def rasterize_masks(circles: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return the union of each frame's cones as uint8 masks of 0 and 255, shape (frames, `height`, `width`).

    Args:
        circles: as for `compute_spans`, shape (frames, cones, 2, 3).
    """
    frame_count, cone_count = circles.shape[:2]
    spans = compute_spans(circles, height, width)
    row_offsets = (spans.cone_indices // cone_count * height + spans.rows) * width
    # Sorting starts and stops separately keeps the union, and leaves a gap exactly where a start exceeds the last stop.
    starts, stops = np.sort(row_offsets + spans.starts), np.sort(row_offsets + spans.stops)
    gap_starts = np.pad(stops, (1, 0))
    gap_stops = np.pad(starts, (0, 1), constant_values=frame_count * height * width)
    is_gap = gap_stops > gap_starts
    boundaries = np.column_stack([gap_starts[is_gap], gap_stops[is_gap]]).ravel()
    run_lengths = np.diff(boundaries, prepend=0, append=gap_stops[-1])
    levels = np.where(np.arange(len(run_lengths)) % 2, 0, 255).astype(np.uint8)
    return levels.repeat(run_lengths).reshape(frame_count, height, width)
