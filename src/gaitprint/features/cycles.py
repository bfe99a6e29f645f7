"""Gait cycle detection from the foreground pixel count of the lower body (Sarkar 2005)."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gaitprint.features.resampling import FRAME_HEIGHT, SAMPLE_RATE_HZ

_STEP_FREQUENCIES_HZ = np.linspace(1.1, 3.0, 96)
_DEFAULT_STEP_FRAMES = 0.54 * SAMPLE_RATE_HZ
_MIN_SIGNAL_STEPS = 2.2
_MAX_AUTOREGRESSIVE_ORDER = 14
_SMOOTHING_KERNEL = (1, 2, 3, 2, 1)
_MINIMUM_SEARCH_RADIUS_STEPS = 0.6


def compute_leg_signal(frames: np.ndarray) -> np.ndarray:
    """Return the lower-body area of each of `frames`: minimal when the legs overlap and maximal at full stride."""
    return frames[:, FRAME_HEIGHT // 2 :].sum(axis=(1, 2), dtype=np.float64)


def estimate_step_period(signal: np.ndarray) -> float:
    """Return the step period in frames, from the peak of the maximum entropy spectrum of `signal` (Burg's method).

    Return `_DEFAULT_STEP_FRAMES` if `signal` is too short, is constant or has no peak within the frequency range.
    """
    if len(signal) < _MIN_SIGNAL_STEPS * _DEFAULT_STEP_FRAMES or np.ptp(signal) < 1e-3:
        return _DEFAULT_STEP_FRAMES
    forward = backward = signal - signal.mean()
    coefficients = np.ones(1)
    for _ in range(min(_MAX_AUTOREGRESSIVE_ORDER, len(signal) // 3)):
        forward, backward = forward[1:], backward[:-1]
        reflection = -2 * (forward @ backward) / (forward @ forward + backward @ backward + 1e-9)
        forward, backward = forward + reflection * backward, backward + reflection * forward
        coefficients = np.append(coefficients, 0)
        coefficients = coefficients + reflection * coefficients[::-1]
    fourier_basis = np.exp(-2j * np.pi * np.outer(_STEP_FREQUENCIES_HZ / SAMPLE_RATE_HZ, np.arange(len(coefficients))))
    peak_index = int(np.abs(fourier_basis @ coefficients).argmin())
    if 0 < peak_index < len(_STEP_FREQUENCIES_HZ) - 1:
        return float(SAMPLE_RATE_HZ / _STEP_FREQUENCIES_HZ[peak_index])
    return _DEFAULT_STEP_FRAMES


def find_step_boundaries(signal: np.ndarray) -> list[int]:
    """Return the indices of the local minima of the leg `signal`, about one step apart, at which the legs cross."""
    radius = round(_MINIMUM_SEARCH_RADIUS_STEPS * estimate_step_period(signal))
    smoothed = np.convolve(np.pad(signal, len(_SMOOTHING_KERNEL) // 2, mode="edge"), _SMOOTHING_KERNEL, "valid")
    windows = sliding_window_view(np.pad(smoothed, radius, mode="edge"), 2 * radius + 1)
    is_minimum = windows.argmin(axis=1) == radius
    return [int(index) for index in np.flatnonzero(is_minimum) if index < len(signal) - 1]


def find_gait_cycles(frames: np.ndarray) -> list[slice]:
    """Return a slice of `frames` for every two consecutive steps, or one slice of all frames if there is no cycle."""
    boundaries = find_step_boundaries(compute_leg_signal(frames))
    cycles = [slice(start, stop) for offset in (0, 1) for start, stop in pairwise(boundaries[offset::2])]
    return cycles or [slice(None)]
