"""Quality measures of a walk, and the checks that decide whether it is usable."""

from dataclasses import dataclass

import numpy as np

from gaitprint.core.silhouettes import compute_leftward_score
from gaitprint.core.walk import Walk
from gaitprint.features.cadence import Cadence, estimate_cadence
from gaitprint.features.cycles import compute_leg_signal, estimate_step_period
from gaitprint.features.resampling import SAMPLE_RATE_HZ, compute_uniform_times, resample_values
from gaitprint.preprocessing.locomotion import diagnose_running
from gaitprint.preprocessing.rejection_reasons import RejectionReason
from gaitprint.utils.advice import select_advice

_MIN_CYCLES = 0.8
_MIN_HEIGHT_PX = 40
_MIN_STEADINESS = 0.55
_MAX_OCCLUSION = 0.5

_UPPER_BODY_ROW_COUNT = 28
_STEADINESS_QUANTILE = 0.3
_FRAME_INTERVAL_QUANTILE = 0.25
_MIN_OCCLUSION_GAP_S = 0.11
"""A shorter interval between frames is timestamp jitter, not occlusion."""
_MAX_FRONTAL_LEFTWARD_SCORE = 0.025
_MAX_FRONTAL_X_RANGE_HEIGHTS = 1

_MIN_STEPS_PER_MIN, _MAX_STEPS_PER_MIN = 48, 185
"""Human cadence is 60 to 160 steps per minute. A value well outside that range indicates a wrong playback speed."""
_SLOW_STEPS_PER_MIN = 60
_TYPICAL_STEPS_PER_MIN = 110

_FIRST_LEG_ROW = 40
_MAX_INPUT_FRAMES = 800
_MAX_RESAMPLED_FRAMES = 300
_LAG_COUNT = 45
_MIN_PAIRS_PER_LAG = 6
_MIN_VALID_LAG_COUNT = 10
_MIN_PERIOD_LAGS = 7
_MIN_LEG_DISTANCE = 0.08
"""The Dice distance between leg masks must exceed this at some lag."""
_MIN_RELATIVE_DROP = 0.1
"""At a longer lag, the distance must drop from its running maximum by this fraction of the overall maximum."""


@dataclass(frozen=True)
class Quality:
    """Quality measures of one walk.

    Attributes:
        cycles: the number of gait cycles observed, of two steps each.
        height_px: the person's median height in clip pixels; None if the input masks were already aligned.
        steadiness: a low quantile of the head and torso IoU between consecutive frames, in [0, 1].
        occlusion: the fraction of the walk's duration that has no frame, in [0, 1].
        direction: 'left', 'right', or 'frontal' for motion toward or away from the camera.
        faults: the failed checks that prevent enrollment and identification, as "cause: remedy"; empty if usable.
        steps_per_min: the cadence; None if the leg motion has no clear period.
    """

    cycles: float
    height_px: float | None
    steadiness: float
    occlusion: float
    direction: str
    faults: tuple[str, ...]
    steps_per_min: float | None = None
    warnings: tuple[str, ...] = ()

    @property
    def usable(self) -> bool:
        return not self.faults


def assess(walk: Walk) -> Quality:
    """Return the quality measures of `walk` and the checks that it fails."""
    leg_signal = resample_values(compute_leg_signal(walk.silhouettes), walk.times_s)
    cycle_count = len(leg_signal) / (2 * estimate_step_period(leg_signal))
    cadence = estimate_cadence(walk.silhouettes, walk.times_s)
    steadiness = _compute_steadiness(walk.silhouettes)
    occlusion = _compute_occlusion(walk.times_s)

    warnings: tuple[str, ...] = ()
    if reason := diagnose_pace(walk, cadence):
        # The other checks would report misleading causes.
        failures = [f"{reason.cause}: {reason.remedy}"]
    else:
        failures = _find_quality_failures(walk, cycle_count, steadiness, occlusion)
        if cadence and cadence.is_confident and cadence.steps_per_min < _SLOW_STEPS_PER_MIN:
            remedy = select_advice(command_line="pass --speed 2", web="set speed to 2")
            warnings = (f"cadence is below {_SLOW_STEPS_PER_MIN} steps/min; if this is slow motion, {remedy}",)
    return Quality(
        cycles=round(cycle_count, 2),
        height_px=walk.height_px,
        steadiness=round(steadiness, 3),
        occlusion=round(occlusion, 3),
        direction=_classify_direction(walk),
        faults=(*walk.faults, *failures),
        steps_per_min=_get_reported_cadence(cadence),
        warnings=warnings,
    )


def _find_quality_failures(walk: Walk, cycle_count: float, steadiness: float, occlusion: float) -> list[str]:
    """Return a "cause: remedy" message for each check that `walk` fails."""
    failures = []
    is_too_short = cycle_count < _MIN_CYCLES
    if is_too_short:
        failures.append(
            f"only {int(10 * cycle_count) / 10} of a gait cycle was observed: record at least four complete steps"
        )
    elif not has_periodic_leg_motion(walk):
        failures.append("the leg motion is not periodic: record the person walking steadily")
    if walk.height_px and walk.height_px < _MIN_HEIGHT_PX:
        failures.append(f"the person is under {_MIN_HEIGHT_PX} pixels tall: move the camera closer")
    if not is_too_short and steadiness < _MIN_STEADINESS:
        failures.append(
            f"silhouette steadiness is below {_MIN_STEADINESS}: use more light and a more uniform background"
        )
    if occlusion > _MAX_OCCLUSION:
        failures.append(
            f"the person is occluded for over {_MAX_OCCLUSION:.0%} of the walk: record them alone and unobstructed"
        )
    return failures


def _compute_steadiness(silhouettes: np.ndarray) -> float:
    upper_bodies = silhouettes[:, :_UPPER_BODY_ROW_COUNT]
    intersections = (upper_bodies[1:] & upper_bodies[:-1]).sum(axis=(1, 2))
    unions = (upper_bodies[1:] | upper_bodies[:-1]).sum(axis=(1, 2))
    ious = intersections / np.maximum(unions, 1)
    return float(np.quantile(ious, _STEADINESS_QUANTILE)) if len(ious) else 0.0


def _compute_occlusion(times_s: np.ndarray) -> float:
    intervals_s = np.diff(times_s)
    if not len(intervals_s):
        return 0.0
    missing_fraction = max(0.0, 1 - np.quantile(intervals_s, _FRAME_INTERVAL_QUANTILE) / intervals_s.mean())
    gap_fraction = float(intervals_s[intervals_s > _MIN_OCCLUSION_GAP_S].sum() / max(intervals_s.sum(), 1e-9))
    return float(min(missing_fraction, gap_fraction))


def _classify_direction(walk: Walk) -> str:
    boxes_xyxy = walk.boxes_xyxy
    x_range = 0.0 if boxes_xyxy is None else np.ptp(boxes_xyxy[:, ::2].mean(axis=1)) / (walk.height_px or 1)
    leftward_score = compute_leftward_score(walk.silhouettes)
    if leftward_score < _MAX_FRONTAL_LEFTWARD_SCORE and x_range < _MAX_FRONTAL_X_RANGE_HEIGHTS:
        return "frontal"
    return "right" if walk.mirrored else "left"


def _get_reported_cadence(cadence: Cadence | None) -> float | None:
    """Return `cadence` in steps per minute, doubled if it probably counts strides, as the sway in frontal view does."""
    if cadence is None:
        return None
    is_stride_rate = not cadence.is_confident and cadence.steps_per_min < _SLOW_STEPS_PER_MIN
    return round(cadence.steps_per_min * (2 if is_stride_rate else 1), 1)


def diagnose_pace(walk: Walk, cadence: Cadence | None) -> RejectionReason | None:
    """Return a reason if `walk`, whose cadence is `cadence`, shows running or plays at the wrong speed."""
    return diagnose_running(walk, cadence) or _diagnose_playback_speed(cadence)


def _diagnose_playback_speed(cadence: Cadence | None) -> RejectionReason | None:
    """Return a reason that suggests a `--speed` value if `cadence` is outside the human range, and None otherwise."""
    if cadence is None or not cadence.is_confident or _MIN_STEPS_PER_MIN < cadence.steps_per_min < _MAX_STEPS_PER_MIN:
        return None
    steps_per_min = cadence.steps_per_min
    speed = 2 ** round(np.log2(_TYPICAL_STEPS_PER_MIN / steps_per_min))
    if steps_per_min < _MIN_STEPS_PER_MIN:
        cause = f"a cadence of {steps_per_min:.0f} steps/min indicates slow motion"
        remedy = f"pass the slow-motion factor, such as --speed {speed:g}"
    else:
        cause = f"a cadence of {steps_per_min:.0f} steps/min indicates that the clip plays too fast"
        remedy = f"pass --speed {speed:g}, or the correct --fps for a stream without timestamps"
    return RejectionReason(cause, select_advice(command_line=remedy, web=f"set speed to {speed:g}"))


def has_periodic_leg_motion(walk: Walk) -> bool:
    """Return whether the legs in `walk` leave a pose and return to it at a walking period, in any view."""
    distances = _compute_leg_distance_by_lag(walk)
    if len(distances) < _MIN_VALID_LAG_COUNT:
        return False
    running_maxima = np.maximum.accumulate(distances)
    max_distance = running_maxima[-1]
    drops = (running_maxima - distances)[_MIN_PERIOD_LAGS:]
    return bool(max_distance > _MIN_LEG_DISTANCE and (drops / max_distance).max() > _MIN_RELATIVE_DROP)


def _compute_leg_distance_by_lag(walk: Walk) -> np.ndarray:
    """Return the mean Dice distance between the leg masks of `walk` at each time lag that has enough frame pairs."""
    leg_masks = walk.silhouettes[:_MAX_INPUT_FRAMES, _FIRST_LEG_ROW:]
    input_times_s = walk.times_s[:_MAX_INPUT_FRAMES]
    times_s = compute_uniform_times(input_times_s)[:_MAX_RESAMPLED_FRAMES]
    leg_vectors = leg_masks.reshape(len(leg_masks), -1).astype(np.float32)
    leg_vectors = resample_values(leg_vectors, input_times_s)[:_MAX_RESAMPLED_FRAMES]
    intersections = leg_vectors @ leg_vectors.T
    areas = intersections.diagonal()
    distances = 1 - 2 * intersections / (areas[:, None] + areas[None] + 1e-6)

    lags_s: np.ndarray = np.abs(np.subtract.outer(times_s, times_s))
    # The extra bin collects all longer lags and is discarded.
    lags = np.rint(lags_s * SAMPLE_RATE_HZ).astype(int).clip(max=_LAG_COUNT).ravel()
    pair_counts = np.bincount(lags, minlength=_LAG_COUNT + 1)[:_LAG_COUNT]
    distance_sums = np.bincount(lags, distances.ravel(), minlength=_LAG_COUNT + 1)[:_LAG_COUNT]
    return (distance_sums / np.maximum(pair_counts, 1))[pair_counts >= _MIN_PAIRS_PER_LAG]
