"""Geometric and photometric image operations for background modeling."""

import math
from collections.abc import Sequence
from functools import cache, partial

import cv2
import numpy as np

ALL_COLUMNS = slice(None)
_MIN_WARP_SHIFT_PX = 0.2
"""A smaller shift is treated as the identity, which avoids resampling."""
_MIN_FILL_SHIFT_PX = 2
"""Below this shift, the replicated border replaces the fill value."""
_MIN_VISIBLE_GAIN_CHANGE = 0.012
_GAIN_OFFSET = np.float32(2)
"""Gray levels added to both terms of an intensity ratio, so that black pixels cause no division by zero."""


@cache
def get_upscale_transform(level: int) -> np.ndarray:
    """Return the 3x3 transform from pixel coordinates at pyramid `level` to those at level 0."""
    factor = 2.0**level
    return np.array([[factor, 0, (factor - 1) / 2], [0, factor, (factor - 1) / 2], [0, 0, 1]])


def rescale_transform(transform: np.ndarray, level: int) -> np.ndarray:
    """Convert a 3x3 `transform` between level-0 images to the equivalent between images at pyramid `level`."""
    return get_upscale_transform(-level) @ transform @ get_upscale_transform(level)


def warp_image(
    image: np.ndarray,
    inverse_transform: np.ndarray,
    fill: np.ndarray | int,
    columns: slice = ALL_COLUMNS,
    gain: np.ndarray | None = None,
    black_level: int = 0,
) -> np.ndarray:
    """Warp `image` and return the given `columns` of the result.

    Args:
        inverse_transform: 3x3 affine transform from output to input pixel coordinates.
        fill: value, or image of the output's shape, for pixels that map outside `image`.
        gain: per-channel factors applied before warping, shape (3,). See `apply_gain`, also for `black_level`.
    """
    height, width = image.shape[:2]
    (xx, xy, x_shift), (yx, yy, y_shift), _ = inverse_transform.tolist()
    corner_shifts = x_shift + (xx - 1) * width + xy * height, y_shift + yx * width + (yy - 1) * height
    shift_px = max(map(abs, (x_shift, y_shift, *corner_shifts)))
    if shift_px < _MIN_WARP_SHIFT_PX:
        return apply_gain(image[:, columns], gain, black_level)

    left, right, _ = columns.indices(width)
    xs = [xx * x + xy * y + x_shift for x in (left, right) for y in (0, height)]
    region_left = min(max(math.floor(min(xs)) - 1, 0), width - 1)
    region = apply_gain(image[:, region_left : max(math.ceil(max(xs)) + 1, region_left + 1)], gain, black_level)
    output_to_region = _make_x_translation(-region_left) @ inverse_transform @ _make_x_translation(left)
    warp_region = partial(
        cv2.warpAffine,
        region,
        output_to_region[:2],
        (right - left, height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    if shift_px < _MIN_FILL_SHIFT_PX:
        return warp_region(borderMode=cv2.BORDER_REPLICATE)
    if isinstance(fill, int):
        return warp_region(borderMode=cv2.BORDER_CONSTANT, borderValue=(fill,) * 3)
    return warp_region(dst=fill.copy(), borderMode=cv2.BORDER_TRANSPARENT)


def _make_x_translation(offset_px: int) -> np.ndarray:
    return np.array([[1, 0, offset_px], [0, 1, 0], [0, 0, 1]])


def estimate_gain(image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the per-channel median of `image` / `reference` over a subsample of pixels, shape (3,)."""
    ratios = ((image[2::5, 2::5] + _GAIN_OFFSET) / (reference[2::5, 2::5] + _GAIN_OFFSET)).reshape(-1, 3)
    median_index = len(ratios) // 2
    return np.partition(ratios, median_index, axis=0)[median_index]


def apply_gain(image: np.ndarray, gain: np.ndarray | None, black_level: int = 0) -> np.ndarray:
    """Multiply a BGR `image` by the per-channel `gain`, or one plane's offset from `black_level` by its mean."""
    if gain is None or max(abs(factor - 1) for factor in gain.tolist()) < _MIN_VISIBLE_GAIN_CHANGE:
        return image
    if image.ndim == 2:
        mean_gain = float(gain.mean())
        return cv2.addWeighted(image, mean_gain, image, 0, black_level * (1 - mean_gain))
    return cv2.transform(image, np.diag(gain))


def compute_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the per-pixel maximum, over the BGR channels, of abs(`first` - `second`)."""
    blue, green, red = cv2.split(cv2.absdiff(first, second))
    return cv2.max(cv2.max(blue, green), red)


def compute_median_image(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the per-pixel median of `images`; the lower one if their count is even.

    A selection network over whole images is about 80 times faster than `numpy.median`.
    """
    wires = list(images)
    for low, high, needs_min, needs_max in _build_median_network(len(wires)):
        pair = wires[low], wires[high]
        if needs_min:
            wires[low] = cv2.min(*pair)
        if needs_max:
            wires[high] = cv2.max(*pair)
    return wires[(len(wires) - 1) // 2]


@cache
def _build_median_network(count: int) -> list[tuple[int, int, bool, bool]]:
    """Return the comparators of Batcher's odd-even merge sort on which the median of `count` wires depends.

    Each is the two wire indices, and whether the minimum and the maximum are used.
    """
    comparators = []
    for run_length in (2**exponent for exponent in range((count - 1).bit_length())):
        for distance in (run_length >> shift for shift in range(run_length.bit_length())):
            comparators += [
                (low, low + distance)
                for start in range(distance % run_length, count, 2 * distance)
                for low in range(start, min(start + distance, count - distance))
                if low // (2 * run_length) == (low + distance) // (2 * run_length)
            ]
    used_wires, network = {(count - 1) // 2}, []
    for low, high in reversed(comparators):
        if low in used_wires or high in used_wires:
            network.append((low, high, low in used_wires, high in used_wires))
            used_wires |= {low, high}
    return network[::-1]
