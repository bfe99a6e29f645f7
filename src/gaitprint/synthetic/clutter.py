"""Random textures, backgrounds, and moving objects that are not pedestrians."""

import cv2
import numpy as np


def sample_noise(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Return multi-octave noise of unit variance: float32, shape (`height`, `width`, 3)."""
    total = np.zeros((height, width, 3), np.float32)
    slope, x_scale, chroma_gain = rng.uniform(-0.6, 1.0), np.exp(rng.normal(0, 0.5)), rng.uniform(0, 0.5)
    for cell_px in (1, 2, 4, 8, 16, 40):
        shape = (height // cell_px + 2, int(width / cell_px / x_scale) + 2)
        layer = rng.standard_normal((*shape, 1), np.float32) + chroma_gain * rng.standard_normal(
            (*shape, 3), np.float32
        )
        total += cv2.resize(layer, (width, height), interpolation=cv2.INTER_CUBIC) * float(
            cell_px**slope * rng.random()
        )
    return total / total.std()


def sample_color(rng: np.random.Generator, min_level: float = 10, max_level: float = 245) -> np.ndarray:
    """Return a float32 color whose gray level is in [`min_level`, `max_level`). Most have low saturation."""
    gray_level = rng.uniform(min_level, max_level)
    chroma_std = rng.choice([5, 15, 50])
    return np.clip(gray_level + rng.normal(0, chroma_std, 3), 0, 255).astype(np.float32)


def sample_background(rng: np.random.Generator, size: int) -> np.ndarray:
    """Return textured regions, lines and rectangles: float32 in 0-255, shape (`size`, `size`, 3)."""

    def sample_surface() -> np.ndarray:
        return sample_color(rng) + sample_noise(rng, size, size) * float(np.exp(rng.uniform(0, 3.6)))

    image = sample_surface()
    for _ in range(rng.choice([0, 1, 2, 5])):
        edge, tilt = rng.uniform(0, size), rng.normal(0, 0.1)
        below = np.arange(size)[:, None] > edge + tilt * np.arange(size)
        below = below.T if rng.random() < 0.25 else below
        image[below] = sample_surface()[below]
    for _ in range(rng.choice([0, 0, 4, 15, 60])):
        start = rng.integers(0, size, 2)
        end = start + (rng.normal(0, 50, 2) * rng.choice([0.05, 1.0], 2)).astype(int)
        if rng.random() < 0.5:
            cv2.line(image, start.tolist(), end.tolist(), sample_color(rng).tolist(), int(rng.integers(1, 7)))
        else:
            cv2.rectangle(image, start.tolist(), end.tolist(), sample_color(rng).tolist(), -1)
    return np.clip(cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 1.0)), 0, 255)


def draw_distractor(canvas: np.ndarray, kind: str, ground_xy: tuple[float, float], size: float, phase: float) -> None:
    """Paint a `kind` ('car', 'dog', 'cyclist' or 'box') `size` pixels tall on a mask, at gait `phase` in radians."""

    def to_pixel(x: float, y: float) -> tuple[int, int]:
        return round(ground_xy[0] + x * size), round(ground_xy[1] - y * size)

    def draw_polyline(points: list[tuple[float, float]], thickness: float) -> None:
        cv2.polylines(canvas, [np.array([to_pixel(*p) for p in points])], False, 255, max(1, round(thickness * size)))

    swing, lift = float(np.sin(phase)), float(np.cos(phase))
    if kind == "car":
        contour = [(-1.4, 0.2), (-1.4, 0.6), (-0.8, 0.65), (-0.4, 1), (0.7, 1), (1.1, 0.65), (1.4, 0.6), (1.4, 0.2)]
        cv2.fillPoly(canvas, [np.array([to_pixel(*p) for p in contour])], 255)
        for x in (-0.85, 0.85):
            cv2.circle(canvas, to_pixel(x, 0.22), round(0.22 * size), 255, -1)
    elif kind == "dog":
        draw_polyline([(-0.4, 0.6), (0.4, 0.6)], 0.32)
        draw_polyline([(-0.45, 0.65), (-0.6, 0.9), (-0.8, 0.85)], 0.2)
        draw_polyline([(0.5, 0.7), (0.75, 0.9)], 0.06)
        for x, sign in ((-0.4, 1), (-0.4, -1), (0.42, 1), (0.42, -1)):
            draw_polyline([(x, 0.5), (x + 0.2 * sign * swing, 0.03)], 0.08)
    elif kind == "cyclist":
        for x in (-0.32, 0.32):
            cv2.circle(canvas, to_pixel(x, 0.2), round(0.19 * size), 255, max(1, round(0.03 * size)))
        draw_polyline([(-0.32, 0.2), (-0.2, 0.58), (0.04, 0.18), (0.32, 0.2), (0.12, 0.5), (0.04, 0.18)], 0.025)
        draw_polyline([(0.12, 0.58), (-0.02, 0.8)], 0.16)
        draw_polyline([(-0.03, 0.8), (-0.22, 0.6)], 0.05)
        cv2.circle(canvas, to_pixel(-0.07, 0.935), round(0.065 * size), 255, -1)
        for sign in (1, -1):
            pedal = (0.04 + 0.09 * sign * swing, 0.18 + 0.09 * sign * lift)
            draw_polyline([(0.12, 0.55), (-0.07, pedal[1] + 0.24), pedal], 0.07)
    else:
        cv2.rectangle(canvas, to_pixel(-0.35 - 0.2 * swing, 0), to_pixel(0.35, 1), 255, -1)
