"""Random augmentations that reproduce the defects of real silhouettes."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from gaitprint.features.resampling import (
    FRAME_HEIGHT,
    FRAME_WIDTH,
    SAMPLE_RATE_HZ,
    center_silhouettes,
    resample_values,
)

_Y, _X = np.mgrid[:FRAME_HEIGHT, :FRAME_WIDTH]
_HEAD_XY = np.array([(FRAME_WIDTH - 1) / 2, 6])
_SPEED_CHANGE_PROBABILITY = 0.15
_SHORT_WINDOW_PROBABILITY = 0.1
_FRAME_DROP_PROBABILITY = 0.08
_MIN_WINDOW_FRAMES = 12
type _Augmentation = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def sample_augmented_window(
    silhouettes: np.ndarray, times_s: np.ndarray, rng: np.random.Generator, max_duration_s: float
) -> np.ndarray:
    """Return a random window of `silhouettes`, centered, augmented and resampled to `SAMPLE_RATE_HZ`."""
    if rng.random() < _SPEED_CHANGE_PROBABILITY:
        times_s = times_s * np.exp(rng.normal(0, 0.08))
    is_short = rng.random() < _SHORT_WINDOW_PROBABILITY
    duration_s = rng.uniform(0.8, 1.2) if is_short else rng.uniform(1.05, max_duration_s)
    start_s = rng.uniform(times_s[0], max(times_s[-1] - duration_s, times_s[0]))
    start_index = min(int(np.searchsorted(times_s, start_s)), max(len(times_s) - _MIN_WINDOW_FRAMES, 0))
    indices = np.arange(start_index, min(start_index + round(duration_s * SAMPLE_RATE_HZ), len(times_s)))
    if rng.random() < _FRAME_DROP_PROBABILITY:  # simulates 10-15 fps; higher rates resample to 25 fps without loss
        indices = indices[np.arange(0, len(indices), rng.uniform(1.6, 2.5)).astype(int)]
    frames = _apply_augmentations(center_silhouettes(silhouettes[indices]), _BASE_AUGMENTATIONS, rng)
    return resample_values(frames, times_s[indices])


def apply_strong_augmentation(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `frames` with extra coats, bags, holes and affine jitter. May modify `frames` in place.

    This regularizes the branches that would otherwise overfit to single frames.
    """
    return _apply_augmentations(frames, _STRONG_AUGMENTATIONS, rng)


def _apply_augmentations(
    frames: np.ndarray, augmentations: Sequence[tuple[float, _Augmentation]], rng: np.random.Generator
) -> np.ndarray:
    for probability, augment in augmentations:
        if rng.random() < probability:
            frames = augment(frames, rng)
    return np.ascontiguousarray(frames)


def _sample_ellipse_mask(
    rng: np.random.Generator, center_y: float, center_x: float, max_radii_yx: tuple[float, float]
) -> np.ndarray:
    radius_y, radius_x = rng.uniform(0.5, 1, 2) * max_radii_yx
    return ((_Y - center_y) / radius_y) ** 2 + ((_X - center_x) / radius_x) ** 2 < 1


def _add_coat(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    top, bottom = rng.integers(9, 13), rng.integers(32, 45)
    torso = frames[:, top:bottom]
    closed = cv2.morphologyEx(torso.reshape(-1, FRAME_WIDTH), cv2.MORPH_CLOSE, np.ones((1, 5), np.uint8))
    dilated = cv2.dilate(closed, np.ones((1, 2 * rng.integers(1, 3) + 1), np.uint8)).reshape(torso.shape)
    blend_weights = np.minimum(np.arange(1, bottom - top + 1) / 5, 1).astype(np.float32)[:, None]
    torso += (dilated - torso) * blend_weights
    return frames


def _add_bag(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    center_y = rng.uniform(18, 42)
    center_x = FRAME_WIDTH / 2 + rng.choice([-1, 1]) * rng.uniform(4, 9)
    return np.maximum(frames, _sample_ellipse_mask(rng, center_y, center_x, (9, 6)))


def _add_hole(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    hole = _sample_ellipse_mask(rng, rng.uniform(8, 58), rng.normal(FRAME_WIDTH / 2, 4), (8, 9))
    frames[rng.random(len(frames)) < rng.uniform(0.3, 1.2)] *= ~hole
    return frames


def _add_shadow(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    row_count = rng.integers(1, 4)
    soles = np.ascontiguousarray(frames[:, -4:].max(axis=1))
    dilated = cv2.dilate(soles, np.ones((1, rng.integers(3, 12)), np.uint8))
    shadow: np.ndarray = np.roll(dilated, int(rng.integers(-3, 4)), axis=1)
    bottom_rows: np.ndarray = frames[:, -row_count:]
    np.maximum(bottom_rows, shadow[:, None], out=bottom_rows)
    return frames


def _perturb_contour(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Smooth the contours in `frames`, and dilate or erode them by up to half a pixel."""
    blurred = cv2.GaussianBlur(frames.reshape(-1, FRAME_WIDTH), (0, 0), rng.uniform(0.6, 1.1)).reshape(frames.shape)
    return np.clip((blurred - np.float32(rng.uniform(0.35, 0.67))) * 3 + 0.5, 0, 1)


def _reduce_resolution(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    height = int(rng.integers(32, 52))
    width = round(FRAME_WIDTH * height / FRAME_HEIGHT)
    downscaled = cv2.resize(frames.reshape(-1, FRAME_WIDTH), (width, height * len(frames)))
    upscaled = cv2.resize((downscaled > 0.5).astype(np.float32), (FRAME_WIDTH, FRAME_HEIGHT * len(frames)))
    return np.clip(upscaled.reshape(frames.shape) * 2 - 0.5, 0, 1)


def _apply_affine_jitter(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a small random scale and shear to `frames`, with the head as the fixed point."""
    linear = rng.normal(np.eye(2), [[0.025, 0.025], [0.012, 0.01]])
    matrix = np.column_stack([linear, _HEAD_XY - linear @ _HEAD_XY])
    return np.stack([cv2.warpAffine(frame, matrix, (FRAME_WIDTH, FRAME_HEIGHT)) for frame in frames])


def _flip_horizontally(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mirror `frames`. Walks are normalized to face left, so this only simulates an incorrect direction estimate."""
    return frames[:, :, ::-1]


# (probability, augmentation) pairs, in order of application.
_BASE_AUGMENTATIONS = [
    (0.08, _add_coat),
    (0.06, _add_bag),
    (0.15, _add_hole),
    (0.08, _add_shadow),
    (0.25, _perturb_contour),
    (0.06, _reduce_resolution),
    (0.05, _flip_horizontally),
]
_STRONG_AUGMENTATIONS = [(0.22, _add_coat), (0.12, _add_bag), (0.28, _add_hole), (0.45, _apply_affine_jitter)]
