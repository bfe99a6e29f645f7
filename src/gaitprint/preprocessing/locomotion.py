"""Recognition of motion that is not ordinary walking: running, walking in place, and shapes that are not upright."""

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.features.cadence import Cadence, compute_shin_separation
from gaitprint.preprocessing.rejection_reasons import RejectionReason

NOT_UPRIGHT = RejectionReason(
    "the moving shape is not that of an upright person, as when the camera is overhead",
    "record people with a camera that looks down by at most 45 degrees",
)
TOO_FAST = RejectionReason("the person moves too fast for walking, as in running or cycling", "record them walking")
NO_OUTLINE = RejectionReason(
    "the motion has no clear body outline, as with swaying leaves or an occluded person",
    "record one unoccluded person against a still background",
)

_MAX_AREA_RATIO = 0.33
"""Area over height squared is at most 0.24 for a level camera and 0.30 for one that looks down by 60 degrees."""
_MIN_RUNNING_STEPS_PER_MIN = 135
_MIN_RUNNING_BOUNCE_HEIGHTS = 0.008  # walking gives about -0.013
_MIN_RUNNING_SPEED_HEIGHTS_PER_S = 1.3
_MAX_WALKING_STEPS_PER_MIN = 155
_MAX_WALKING_STRIDE_HEIGHTS = 1.2


def is_too_wide(silhouettes: np.ndarray) -> bool:
    """Return whether `silhouettes` cover too much area for an upright person."""
    return bool(np.median(silhouettes.mean(axis=(1, 2))) > _MAX_AREA_RATIO)


def diagnose_running(walk: Walk, cadence: Cadence | None) -> RejectionReason | None:
    """Return a reason if `walk` shows running, by stride length or bounce, which playback speed does not change."""
    if cadence is None or cadence.steps_per_min < _MIN_RUNNING_STEPS_PER_MIN:
        return None
    speed = walk.heights_per_s or 0
    stride_heights = speed * 2 * 60 / cadence.steps_per_min
    has_running_stride = (
        cadence.steps_per_min > _MAX_WALKING_STEPS_PER_MIN and stride_heights > _MAX_WALKING_STRIDE_HEIGHTS
    )
    # A cadence that is not confident may be a harmonic, whose phase is meaningless.
    is_cadence_plausible = cadence.is_confident or speed > _MIN_RUNNING_SPEED_HEIGHTS_PER_S
    if has_running_stride or (is_cadence_plausible and _compute_bounce(walk, cadence) > _MIN_RUNNING_BOUNCE_HEIGHTS):
        cause = f"the person is running, at {cadence.steps_per_min:.0f} steps/min"
        return RejectionReason(cause, "record them walking")
    return None


def _compute_bounce(walk: Walk, cadence: Cadence) -> float:
    """Return the amplitude, in body heights, of the head's rise in phase with the separation of the shins.

    A walker's head is lowest when the legs are apart, so the result is negative. A runner is then in flight.
    """
    if walk.boxes_xyxy is None or not walk.height_px:
        return 0.0
    times_s = walk.times_s - walk.start_s
    signals = np.column_stack([-walk.boxes_xyxy[:, 1] / walk.height_px, compute_shin_separation(walk.silhouettes)])
    trends = np.vander(times_s, 3) @ np.polyfit(times_s, signals, 2)
    head, shins = 2 * np.exp(2j * np.pi * cadence.steps_per_min / 60 * times_s) @ (signals - trends) / walk.frames
    return float(abs(head) * np.cos(np.angle(head) - np.angle(shins)))
