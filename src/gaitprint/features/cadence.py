"""Cadence estimation, over a range wide enough to detect an incorrect frame rate."""

from dataclasses import dataclass

import numpy as np

from gaitprint.core.silhouettes import SILHOUETTE_SIZE

_CANDIDATE_STEPS_PER_MIN = np.geomspace(9, 480, 400)
_MIN_CANDIDATES = 3
_MIN_FRAMES = 8
_MAX_FRAMES = 600
_SHIN_ROWS = 16
_X_COORDINATES = np.arange(SILHOUETTE_SIZE) - (SILHOUETTE_SIZE - 1) / 2
_MIN_STEP_COUNT = 1.8
_MAX_STEPS_PER_FRAME = 0.42  # below the Nyquist limit of 0.5
_MIN_SIGNAL_STD_PX = 1.1
"""In a frontal view the shins barely separate, and the dominant frequency may be that of strides rather than steps."""
_MIN_PEAK_POWER = 0.45
_CONFIDENT_PEAK_POWER = 0.7
_MIN_HARMONIC_POWER = 0.12
"""With this much power at twice the peak frequency, the peak is the stride frequency: one leg was more visible."""
_HARMONIC_RATIO_TOLERANCE = 0.2


@dataclass(frozen=True)
class Cadence:
    """A cadence estimate.

    Attributes:
        is_confident: whether the leg signal has one strong frequency, so that steps cannot be confused with strides.
    """

    steps_per_min: float
    is_confident: bool


def estimate_cadence(silhouettes: np.ndarray, times_s: np.ndarray) -> Cadence | None:
    """Return the dominant frequency of the shin separation in `silhouettes`, or None if there is no clear peak.

    Args:
        silhouettes: bool, shape (frame_count, 64, 64).
        times_s: timestamps, shape (frame_count,); they need not be uniform.
    """
    times_s = times_s[:_MAX_FRAMES] - times_s[0]
    if len(times_s) < _MIN_FRAMES:
        return None
    signal = compute_shin_separation(silhouettes[:_MAX_FRAMES])
    signal -= np.polyval(np.polyfit(times_s, signal, 1), times_s)

    frequencies_hz = _CANDIDATE_STEPS_PER_MIN / 60
    has_enough_steps = frequencies_hz * times_s[-1] > _MIN_STEP_COUNT
    is_resolvable = frequencies_hz * np.median(np.diff(times_s)) < _MAX_STEPS_PER_FRAME
    frequencies_hz = frequencies_hz[has_enough_steps & is_resolvable]
    if len(frequencies_hz) < _MIN_CANDIDATES or not signal.std():
        return None

    powers = _compute_periodogram(signal, times_s, frequencies_hz)
    peak_index = int(powers.argmax())
    if powers[peak_index] < _MIN_PEAK_POWER or peak_index in (0, len(powers) - 1):
        return None
    peak_hz = frequencies_hz[peak_index]
    is_harmonic = (np.abs(frequencies_hz / peak_hz - 2) < _HARMONIC_RATIO_TOLERANCE) & (powers > _MIN_HARMONIC_POWER)
    if is_harmonic.any():
        return Cadence(float(60 * frequencies_hz[(powers * is_harmonic).argmax()]), is_confident=False)
    is_confident = bool(signal.std() > _MIN_SIGNAL_STD_PX and powers[peak_index] > _CONFIDENT_PEAK_POWER)
    return Cadence(float(60 * peak_hz), is_confident)


def compute_shin_separation(silhouettes: np.ndarray) -> np.ndarray:
    """Return the standard deviation of the x coordinate of the shin pixels in each of `silhouettes`."""
    column_sums = silhouettes[:, -_SHIN_ROWS:].sum(axis=1, dtype=np.float32)
    weights = column_sums / np.maximum(column_sums.sum(axis=1, keepdims=True), 1)
    return np.sqrt(np.maximum(weights @ _X_COORDINATES**2 - (weights @ _X_COORDINATES) ** 2, 0))


def _compute_periodogram(signal: np.ndarray, times_s: np.ndarray, frequencies_hz: np.ndarray) -> np.ndarray:
    """Return the fraction of the variance of `signal` that a sinusoid at each of `frequencies_hz` explains.

    This is the least-squares periodogram for nonuniform `times_s` (Lomb 1976).
    """
    basis = np.exp(2j * np.pi * np.outer(frequencies_hz, times_s).astype(np.float32))
    basis -= basis.mean(axis=1, keepdims=True)
    # This phase shift makes the real and imaginary parts orthogonal.
    basis *= np.exp(-0.5j * np.angle(np.square(basis).sum(axis=1, keepdims=True)))
    powers = (np.square(part @ signal) / (np.square(part).sum(axis=1) + 1e-9) for part in (basis.real, basis.imag))
    return sum(powers) / (signal @ signal)
