"""Splitting of a track into passes: intervals of steady walking between turns, stops and gaps."""

import numpy as np

from gaitprint.core.silhouettes import compute_sole_drift

_MAX_GAP_S = 1.1
_VELOCITY_WINDOW_S = 0.6
_MIN_SPEED_HEIGHTS_PER_S = 0.14
_MIN_VALID_SPEED_FRACTION = 0.5
_CAMERA_DISTANCE_HEIGHTS = 3.5
"""The assumed camera distance, which converts a change of apparent height to speed along the optical axis."""
_REGRESSION_EPSILON = 1e-4

_FIRST_LEG_ROW = 42
_LEG_LAGS_S = (-0.3, -0.15, 0.15, 0.3)
_MIN_WALKING_LEG_CHANGE = 0.42  # 1 - IoU

_TURN_WINDOW_S = 1.5 * _VELOCITY_WINDOW_S
_MIN_TURN_SPEED_HEIGHTS_PER_S = 1.5 * _MIN_SPEED_HEIGHTS_PER_S
_MAX_TURN_COSINE = np.cos(np.radians(75))
_TURN_MARGIN_S = 0.1
"""Only this much is removed on each side of a turn's midpoint, because walking continues through most of a turn."""

_DIRECTION_WINDOW_S = 0.8
_SOLE_ROW_COUNT = 6
_SIGNIFICANT_SOLE_DRIFT = 0.07  # fraction of the sole pixels per frame
_SIGNIFICANT_X_SPEED_HEIGHTS_PER_S = 0.25


def split_passes(times_s: np.ndarray, world_positions: np.ndarray, silhouettes: np.ndarray) -> list[slice]:
    """Return the frame range of each pass, however short.

    Args:
        world_positions: (x, y, height) per frame, NaN where the camera pose is unknown, shape (frame_count, 3).
    """
    if len(times_s) < 2:
        return []
    times_s = times_s - times_s[0]
    velocities = _estimate_velocities(times_s, world_positions, _VELOCITY_WINDOW_S / 2, _VELOCITY_WINDOW_S / 2)
    is_moving = np.linalg.norm(velocities, axis=1) >= _MIN_SPEED_HEIGHTS_PER_S
    leg_changes = _compute_leg_changes(silhouettes[:, _FIRST_LEG_ROW:], times_s)
    is_stopped = ~is_moving & (leg_changes < _MIN_WALKING_LEG_CHANGE)

    # is_linked[i] is whether frames i and i + 1 belong to the same pass.
    is_linked = ~(is_stopped[1:] | is_stopped[:-1]) & (np.diff(times_s) < _MAX_GAP_S)
    for turn in _find_runs(_detect_turns(times_s, world_positions)):
        turn_times_s = times_s[turn]
        link_times_s = turn_times_s[:-1] + np.diff(turn_times_s) / 2
        is_linked[turn.start : turn.stop - 1] &= np.abs(link_times_s - turn_times_s.mean()) > _TURN_MARGIN_S
        is_linked[(turn.start + turn.stop) // 2 - 1] = False
    for span in _find_runs(is_linked):
        is_linked[span.start + _find_reversals(times_s[span], silhouettes[span], world_positions[span])] = False
    return _find_runs(is_linked)


def split_at_gaps(times_s: np.ndarray) -> list[slice]:
    """Return the frame ranges in which consecutive `times_s` differ by less than `_MAX_GAP_S`."""
    return _find_runs(np.diff(times_s) < _MAX_GAP_S)


def estimate_speed(times_s: np.ndarray, world_positions: np.ndarray) -> float | None:
    """Return the median speed in body heights per second, or None if it is unknown in at least half of the frames.

    The component along the optical axis is estimated only from the change of height in `world_positions`.
    """
    velocities = _estimate_velocities(times_s - times_s[0], world_positions, _VELOCITY_WINDOW_S, _VELOCITY_WINDOW_S)
    speeds = np.linalg.norm(velocities, axis=1)
    is_valid = np.isfinite(speeds)
    return float(np.median(speeds[is_valid])) if is_valid.mean() > _MIN_VALID_SPEED_FRACTION else None


def _detect_turns(times_s: np.ndarray, world_positions: np.ndarray) -> np.ndarray:
    """Return whether the heading changes sharply between consecutive frames: bool, shape (frame_count - 1,).

    Testing frame pairs instead of frames also detects a turn that is made during an occlusion.
    """
    incoming = _estimate_velocities(times_s, world_positions, _TURN_WINDOW_S, 0)[:-1]
    outgoing = _estimate_velocities(times_s, world_positions, 0, _TURN_WINDOW_S)[1:]
    incoming_speeds, outgoing_speeds = np.linalg.norm(incoming, axis=1), np.linalg.norm(outgoing, axis=1)
    remaining_s: np.ndarray = times_s[-1] - times_s[:-1]
    is_interior = np.minimum(times_s[1:], remaining_s) > _VELOCITY_WINDOW_S
    is_moving = np.minimum(incoming_speeds, outgoing_speeds) > _MIN_TURN_SPEED_HEIGHTS_PER_S
    is_sharp = (incoming * outgoing).sum(axis=1) < _MAX_TURN_COSINE * incoming_speeds * outgoing_speeds
    return is_interior & is_moving & is_sharp


def _find_reversals(times_s: np.ndarray, silhouettes: np.ndarray, world_positions: np.ndarray) -> np.ndarray:
    """Return the indices of the frames after which the horizontal direction reverses, as on a curved path.

    The direction comes from `world_positions`, or from the soles in `silhouettes` where the position is NaN.
    """
    cumulative_drift = np.r_[0, np.cumsum(compute_sole_drift(silhouettes))]
    cumulative_area = np.cumsum(silhouettes[:, -_SOLE_ROW_COUNT:].sum(axis=(1, 2)))
    first = np.searchsorted(times_s, times_s - _DIRECTION_WINDOW_S)
    last = np.searchsorted(times_s, times_s + _DIRECTION_WINDOW_S, "right") - 1
    sole_areas = np.maximum(cumulative_area[last] - cumulative_area[first], 1)
    sole_drifts = (cumulative_drift[last] - cumulative_drift[first]) / sole_areas
    x_velocities = _estimate_velocities(times_s, world_positions, _DIRECTION_WINDOW_S, _DIRECTION_WINDOW_S)[:, 0]
    leftward_scores = np.where(
        np.isnan(x_velocities),
        sole_drifts / _SIGNIFICANT_SOLE_DRIFT,
        -x_velocities / _SIGNIFICANT_X_SPEED_HEIGHTS_PER_S,
    )
    significant_indices = np.flatnonzero(np.abs(leftward_scores) > 1)
    sign_changes = np.flatnonzero(np.diff(leftward_scores[significant_indices] > 0))
    return (significant_indices[sign_changes] + significant_indices[sign_changes + 1]) // 2


def _find_runs(is_linked: np.ndarray) -> list[slice]:
    """Return the maximal ranges of linked frames, where `is_linked[i]` links frames i and i + 1."""
    edges = np.flatnonzero(np.diff(is_linked, prepend=False, append=False)).reshape(-1, 2)
    return [slice(int(start), int(stop) + 1) for start, stop in edges]


def _estimate_velocities(
    times_s: np.ndarray, world_positions: np.ndarray, before_s: float, after_s: float
) -> np.ndarray:
    """Return the (x, y, depth) velocity per frame in body heights per second, shape (frame_count, 3).

    Each is the least-squares slope over a window from `before_s` before the frame to `after_s` after it. It is NaN
    if the window contains a NaN position. Positive depth velocity is toward the camera.
    """
    is_unknown = np.isnan(world_positions[:, 2:])
    positions = np.where(is_unknown, 1, world_positions)
    depths = np.log(positions[:, 2]) * _CAMERA_DISTANCE_HEIGHTS
    path = np.column_stack([positions[:, :2], depths]).astype(np.float64)
    time_powers: np.ndarray = np.vander(times_s, 3, increasing=True)
    products: np.ndarray = path * times_s[:, None]
    terms = np.hstack([time_powers, path, products, is_unknown])
    prefix_sums = np.vstack([np.zeros(terms.shape[1]), terms.cumsum(axis=0)])

    window_starts = np.searchsorted(times_s, times_s - before_s)
    window_stops = np.searchsorted(times_s, times_s + after_s, "right")
    window_sums = prefix_sums[window_stops] - prefix_sums[window_starts]
    count, time_sum, square_sum, path_sum, product_sum, unknown_count = np.hsplit(window_sums, [1, 2, 3, 6, 9])
    covariance = product_sum - time_sum * path_sum / count
    variance = np.abs(square_sum - time_sum**2 / count)
    slopes = covariance / (variance + _REGRESSION_EPSILON)
    slopes[:, :2] /= positions[:, 2:]
    return np.where(unknown_count > 0.5, np.nan, slopes)


def _compute_leg_changes(leg_masks: np.ndarray, times_s: np.ndarray) -> np.ndarray:
    """Return, per frame, the largest 1 - IoU between `leg_masks` and the masks at the offsets `_LEG_LAGS_S`."""
    bits = np.packbits(leg_masks.reshape(len(leg_masks), -1), axis=1).view(np.uint64)
    changes = []
    for lag_s in _LEG_LAGS_S:
        lagged_indices = np.interp(times_s + lag_s, times_s, np.arange(len(times_s))).round().astype(int)
        lagged_bits = bits[lagged_indices]
        union_areas = np.bitwise_count(bits | lagged_bits).sum(axis=1)
        changes.append(np.bitwise_count(bits ^ lagged_bits).sum(axis=1) / (union_areas + 1))
    return np.max(changes, axis=0)
