"""Detection of identity switches in the tracks of an external tracker, from position and clothing color."""

import numpy as np

from gaitprint.core.appearance import compute_appearance_distance
from gaitprint.core.track import Track, TrackObservation, stack_field

_MAX_JUMP_HEIGHTS = 0.4
"""The displacement of a box center that an incomplete mask can cause, in body heights."""
_MAX_SPEED_HEIGHTS_PER_S = 3.0  # a running person, or a walking one and a pan
_MIN_CHANGED_OBSERVATIONS = 5
"""A change of color must last for this many observations, which excludes segmentation errors."""
_REFERENCE_OBSERVATION_COUNT = 15
_COLOR_CHECK_INTERVAL_FRAMES = 3
_MIN_SWITCH_COLOR_DISTANCE = 25.0
"""In gray levels. It stays below 20 along a track with correct masks."""
_MAX_SHADE_GAIN = 1.6
"""Compensated in addition to what `compute_appearance_distance` tolerates, so that entering a shadow is no switch."""


def find_identity_switch(track: Track, previous_endpoint: tuple[float, np.ndarray]) -> float | None:
    """Return the time from which `track` follows another person, or None.

    Args:
        previous_endpoint: the (time_s, box_xyxy) of the detection before the latest one.
    """
    if _has_position_jump(previous_endpoint, track.endpoints[-1]):
        return track.endpoints[-1][0]
    return _find_color_switch(track) if track.frame_count % _COLOR_CHECK_INTERVAL_FRAMES == 0 else None


def _has_position_jump(previous: tuple[float, np.ndarray], current: tuple[float, np.ndarray]) -> bool:
    """Return whether no person can move between the consecutive detections, each a (time_s, box_xyxy)."""
    (previous_s, previous_box), (current_s, current_box) = previous, current
    left, top, right, bottom = (current_box - previous_box).tolist()
    height = max(current_box[3] - current_box[1], previous_box[3] - previous_box[1])
    max_distance_heights = _MAX_JUMP_HEIGHTS + _MAX_SPEED_HEIGHTS_PER_S * (current_s - previous_s)
    return bool(np.hypot(left + right, top + bottom) / 2 > max_distance_heights * height)


def _find_color_switch(track: Track) -> float | None:
    """Return the time from which the colors of `track` have differed from its earlier ones, or None."""
    tested_count = _MIN_CHANGED_OBSERVATIONS + _COLOR_CHECK_INTERVAL_FRAMES - 1
    observations = track.observations[-tested_count - _REFERENCE_OBSERVATION_COUNT :]
    if len(observations) < tested_count + _MIN_CHANGED_OBSERVATIONS:
        return None
    colors = _stack_half_body_colors(observations)
    reference, tested = np.median(colors[:-tested_count], axis=0), colors[-tested_count:]
    gains = reference.mean() / (tested.mean(axis=(1, 2), keepdims=True) + 1e-6)
    distances = compute_appearance_distance(tested * gains.clip(1 / _MAX_SHADE_GAIN, _MAX_SHADE_GAIN), reference)
    changed_count = int(np.cumprod(distances[::-1] > _MIN_SWITCH_COLOR_DISTANCE).sum())
    return observations[-changed_count].time_s if changed_count >= _MIN_CHANGED_OBSERVATIONS else None


def _stack_half_body_colors(observations: list[TrackObservation]) -> np.ndarray:
    """Return the mean BGR of the upper and the lower body in each of `observations`, shape (count, 2, 3)."""
    return stack_field(observations, "colors").reshape(len(observations), 2, -1, 3).mean(axis=2)
