"""Synthetic gaits: the angle of each body segment as a Fourier series of the gait phase."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gaitprint.synthetic.distributions import sample_z_score, sample_z_scores

_HARMONICS = np.arange(6)
_IS_OSCILLATING = _HARMONICS > 0
_WAVEFORM_DECAY = _IS_OSCILLATING / np.maximum(_HARMONICS, 1) ** 1.2
_CURVE_PHASES = np.arange(20) / 20

# Degrees at each 5% of the gait cycle from heel strike. They approximate normative gait tables.
_HIP_DEG = [19.3, 18.2, 16.4, 13.2, 8.5, 3.8, -0.1, -3.3, -6.1, -8.8,
            -10.6, -10.7, -6.9, 2, 12.1, 18.5, 21.5, 21.7, 20.2, 19.3]  # fmt: skip
_KNEE_DEG = [4, 12, 18, 20, 18, 14, 11, 8.5, 7.7, 9.5, 13.9, 24, 38.7, 55, 63, 62, 53.3, 37, 17.3, 2.5]
_ANKLE_DEG = [0, -4.3, -2.3, 2, 5, 6.6, 7.7, 8.6, 9.4, 9.5, 6.5, -3, -14, -17, -11, -4.7, -0.5, 0, -0.8, 1.2]


class _Channel(NamedTuple):
    """The mean curve of one angle, and its standard deviations between subjects and between walks (all estimates).

    Amplitudes are in natural-log units, and phases in cycles. `asymmetry` scales the part that differs by side.
    """

    mean_curve_deg: np.ndarray
    offset_std_deg: float
    amplitude_std: float
    phase_std: float
    waveform_std_deg: float
    asymmetry: float
    walk_offset_std_deg: float
    walk_amplitude_std: float


def _make_cosine(mean_deg: float, amplitude_deg: float, peak_phase: float, harmonic: int = 1) -> np.ndarray:
    return mean_deg + amplitude_deg * np.cos(math.tau * harmonic * (_CURVE_PHASES - peak_phase))


_LIMB_CHANNELS = {
    "thigh": _Channel(1.22 * np.array(_HIP_DEG) - 1, 2.2, 0.08, 0.010, 1.2, 0.5, 0.7, 0.02),
    "knee": _Channel(np.array(_KNEE_DEG), 3.2, 0.07, 0.010, 2.3, 0.5, 0.9, 0.02),
    "ankle": _Channel(np.array(_ANKLE_DEG), 2.5, 0.16, 0.012, 1.8, 0.6, 1.5, 0.06),
    "thigh_abduction": _Channel(_make_cosine(-1.7, 3.2, 0.80), 1.4, 0.3, 0.04, 0.7, 0.6, 0.4, 0.1),
    "shank_abduction": _Channel(_make_cosine(-2.0, 1.7, 0.95), 2.0, 0.3, 0.04, 1.1, 0.6, 0.4, 0.1),
    "foot_yaw": _Channel(_make_cosine(7, 3, 0.75), 6.0, 0.3, 0.04, 2.0, 0.6, 1.2, 0.1),
    "shoulder": _Channel(_make_cosine(-7, 10.5, 0.52), 4.5, 0.40, 0.035, 0.9, 0.7, 1.5, 0.17),
    "elbow": _Channel(_make_cosine(26, 10, 0.56), 7.0, 0.45, 0.035, 1.6, 0.7, 2.5, 0.20),
    "arm_abduction": _Channel(_make_cosine(8, 3.5, 0.55), 2.5, 0.4, 0.08, 1.0, 0.6, 1.0, 0.15),
    "forearm_abduction": _Channel(_make_cosine(1, 4, 0.03), 4.5, 0.5, 0.08, 2.2, 0.6, 1.5, 0.15),
}
_CHANNELS = _LIMB_CHANNELS | {
    "pelvis_yaw": _Channel(_make_cosine(0, 4.0, 0.62), 1.0, 0.35, 0.06, 0.6, 0, 0.5, 0.12),
    "pelvis_roll": _Channel(_make_cosine(0, 2.8, 0.16), 0.8, 0.35, 0.04, 0.5, 0, 0.3, 0.1),
    "thorax_yaw": _Channel(_make_cosine(0, 3.8, 0.98), 1.5, 0.40, 0.06, 0.6, 0, 1.0, 0.15),
    "thorax_roll": _Channel(_make_cosine(0, 0.9, 0.1), 1.0, 0.50, 0.08, 0.4, 0, 0.4, 0.15),
    "lumbar_pitch": _Channel(_make_cosine(1, 1.0, 0.4, 2), 2.8, 0.4, 0.04, 0.35, 0, 0.8, 0.15),
    "thorax_pitch": _Channel(_make_cosine(1.5, 1.0, 0.42, 2), 3.8, 0.4, 0.04, 0.35, 0, 1.1, 0.15),
    "neck_pitch": _Channel(_make_cosine(11, 1.2, 0.1, 2), 6.5, 0.4, 0.04, 0.7, 0, 2.8, 0.2),
    "head_pitch": _Channel(_make_cosine(4, 1.0, 0.12, 2), 5.0, 0.4, 0.04, 0.7, 0, 5.0, 0.2),
    "head_yaw": _Channel(_make_cosine(0, 0, 0), 0, 0, 0, 0, 0, 8.0, 0),
    "sway": _Channel(_make_cosine(0, 1.3, 0.35), 0, 0.30, 0.04, 0.1, 0, 0, 0.1),  # of the pelvis about the feet
}
_TABLE = _Channel._make(
    np.array(column).reshape(len(_CHANNELS), -1) for column in zip(*_CHANNELS.values(), strict=True)
)
"""The same fields as arrays of shape (channels, 1), or (channels, 20) for the curves."""
_MEAN_COEFFICIENTS = np.fft.rfft(_TABLE.mean_curve_deg)[:, _HARMONICS] * (1 + _IS_OSCILLATING) / len(_CURVE_PHASES)
_IS_ARM = np.isin(list(_CHANNELS), ["shoulder", "elbow"])[:, None]
_VIGOR_GAINS = np.where(np.equal(list(_CHANNELS), "knee"), 0.4, 1.0)[:, None]
"""Knee flexion grows less with stride length than the other amplitudes do."""
_SIDE_PHASES = np.outer([0, 0.5], [name in _LIMB_CHANNELS for name in _CHANNELS])[..., None]
"""The right limbs follow the left ones by half a cycle."""

_MEDIAN_CYCLE_S, _CYCLE_LOG_STD, _WALK_CYCLE_LOG_STD = 1.08, 0.06, 0.012
_VIGOR_LOG_STD, _ARM_VIGOR_LOG_STD, _WALK_ARM_VIGOR_LOG_STD = 0.05, 0.2, 0.1
_CADENCE_PACE_EXPONENT, _AMPLITUDE_PACE_EXPONENT = 0.55, 0.6
"""A change of pace is divided about equally between cadence and stride length."""
_WALK_PHASE_RATIO, _WALK_WAVEFORM_RATIO = 0.25, 0.35
"""Standard deviations between walks, relative to those between subjects."""
_DRIFT_RATES_RAD_PER_S = (1.5, 5.0)
_DRIFT_RATIO = 0.7
"""Amplitude of the drift within a walk, relative to the standard deviation between walks."""
_SIDED_SHAPE = (2, len(_CHANNELS), 1)


@dataclass(frozen=True, eq=False)
class Gait:
    """How one subject moves.

    Attributes:
        coefficients_deg: complex Fourier coefficients, shape (2 sides, channels, harmonics), the left side first.
        cycle_s: duration of one gait cycle (two steps).
        start_phase: phase at time 0, in cycles. Phase 0 is the left heel strike.
        drift_rates: angular frequency in rad/s of each angle's slow drift, which makes consecutive cycles differ.
        drift_phases: phase in radians of that drift.
    """

    coefficients_deg: np.ndarray
    cycle_s: float
    start_phase: float = 0.0
    drift_rates: np.ndarray = field(default_factory=lambda: np.zeros(_SIDED_SHAPE))
    drift_phases: np.ndarray = field(default_factory=lambda: np.zeros(_SIDED_SHAPE))

    @classmethod
    def from_rng(cls, rng: np.random.Generator) -> Gait:
        """Return the habitual gait of a random subject."""
        log_amplitudes = _sample_sided(rng, _TABLE.amplitude_std)
        log_amplitudes += _VIGOR_LOG_STD * sample_z_score(rng) * _VIGOR_GAINS
        log_amplitudes += _ARM_VIGOR_LOG_STD * sample_z_score(rng) * _IS_ARM
        coefficients = _perturb_coefficients(_MEAN_COEFFICIENTS, rng, log_amplitudes, _TABLE.offset_std_deg)
        return cls(coefficients, _MEDIAN_CYCLE_S * math.exp(_CYCLE_LOG_STD * sample_z_score(rng)))

    def sample_walk(self, rng: np.random.Generator, pace: float = 1.0) -> Gait:
        """Return this gait as it is on one walk, at about `pace` times the habitual speed."""
        log_pace = math.log(pace)
        log_amplitudes = _sample_sided(rng, _TABLE.walk_amplitude_std)
        log_amplitudes += _AMPLITUDE_PACE_EXPONENT * log_pace * _VIGOR_GAINS
        log_amplitudes += (log_pace + _WALK_ARM_VIGOR_LOG_STD * sample_z_score(rng)) * _IS_ARM
        offset_std_deg = _TABLE.walk_offset_std_deg
        log_cycle_ratio = _WALK_CYCLE_LOG_STD * sample_z_score(rng) - _CADENCE_PACE_EXPONENT * log_pace
        return replace(
            self,
            coefficients_deg=_perturb_coefficients(
                self.coefficients_deg, rng, log_amplitudes, offset_std_deg, _WALK_PHASE_RATIO, _WALK_WAVEFORM_RATIO
            ),
            cycle_s=self.cycle_s * math.exp(log_cycle_ratio),
            start_phase=rng.random(),
            drift_rates=rng.uniform(*_DRIFT_RATES_RAD_PER_S, _SIDED_SHAPE),
            drift_phases=rng.uniform(0, math.tau, _SIDED_SHAPE),
        )

    def compute_phases(self, times_s: np.ndarray) -> np.ndarray:
        """Return the phase in cycles at each of `times_s`."""
        return self.start_phase + times_s / self.cycle_s

    def compute_angles(self, times_s: np.ndarray) -> list[dict[str, np.ndarray]]:
        """Return the left and the right side's angles in radians by channel name, each of the shape of `times_s`."""
        shifted = self.coefficients_deg * np.exp(1j * math.tau * _SIDE_PHASES * _HARMONICS)
        basis = np.exp(1j * math.tau * np.outer(_HARMONICS, self.compute_phases(times_s)))
        drift_deg = _DRIFT_RATIO * _TABLE.walk_offset_std_deg * np.sin(self.drift_rates * times_s + self.drift_phases)
        angles = np.radians((shifted @ basis).real + drift_deg)
        return [dict(zip(_CHANNELS, side, strict=True)) for side in angles]


def _sample_sided(rng: np.random.Generator, std: np.ndarray | float, count: int = 1) -> np.ndarray:
    """Return normal draws of shape (2 sides, channels, `count`), in which the two sides are correlated."""
    common, left, right = sample_z_scores(rng, (3, len(_CHANNELS), count))
    return std * (common + _TABLE.asymmetry * math.sqrt(0.5) * np.stack([left, right]))


def _perturb_coefficients(
    coefficients_deg: np.ndarray,
    rng: np.random.Generator,
    log_amplitudes: np.ndarray,
    offset_std_deg: np.ndarray | float,
    phase_ratio: float = 1.0,
    waveform_ratio: float = 1.0,
) -> np.ndarray:
    """Scale `coefficients_deg` by `log_amplitudes`, and add a random phase shift, waveform and offset."""
    phase_shifts = math.tau * _HARMONICS * _sample_sided(rng, phase_ratio * _TABLE.phase_std)
    scaled = coefficients_deg * np.exp(log_amplitudes * _IS_OSCILLATING + 1j * phase_shifts)
    waveform_std_deg = waveform_ratio * _TABLE.waveform_std_deg
    real, imaginary = (_sample_sided(rng, waveform_std_deg, len(_HARMONICS)) for _ in range(2))
    return scaled + (real + 1j * imaginary) * _WAVEFORM_DECAY + ~_IS_OSCILLATING * _sample_sided(rng, offset_std_deg)
