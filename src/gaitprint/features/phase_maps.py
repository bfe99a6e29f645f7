"""Temporal pooling of a walk into 16 feature maps: the sequence-level input of stridenet."""

import numpy as np

from gaitprint.features.resampling import FRAME_HEIGHT, FRAME_WIDTH
from gaitprint.features.templates import compute_binary_entropy

PHASE_MAP_CHANNELS = 16
_MIN_FRAMES = 3  # required by the central difference
_X_COORDINATES = np.arange(FRAME_WIDTH, dtype=np.float32) - (FRAME_WIDTH - 1) / 2
_STEP_PHASES = np.arange(6) * np.pi / 3
_LEG_START_ROW = 44
_FOOT_START_ROW = 56
_STEP_CONCENTRATION = 3  # of the von Mises kernel around each step phase
_SWAY_CONCENTRATION = 1.5
_MAX_SWAY_Z_SCORE = 1.5


def compute_phase_maps(frames: np.ndarray) -> np.ndarray:
    """Pool uniformly sampled `frames`, shape (frame_count, 64, 44), over time. Return float32, shape (16, 64, 44).

    Channels:
        0, 1: the mean silhouette and its entropy.
        2: the mean absolute temporal difference.
        3, 4: leftward and rightward edge motion.
        5: the x coordinate.
        6-11: the deviation from the mean in six phases of a step.
        12-15: the deviation from the mean in four phases of lateral sway, which frontal views show instead of steps.
    """
    if len(frames) < _MIN_FRAMES:
        frames = np.repeat(frames, _MIN_FRAMES, axis=0)
    pixels = frames.reshape(len(frames), -1)
    mean = pixels.mean(axis=0)
    temporal_gradient = pixels[2:] - pixels[:-2]
    # The product of the x gradient and the temporal gradient is positive where an edge moves left.
    edge_motion = np.zeros_like(temporal_gradient)
    np.subtract(pixels[1:-1, 2:], pixels[1:-1, :-2], out=edge_motion[:, 1:-1])
    edge_motion *= temporal_gradient
    signed_motion = edge_motion.mean(axis=0)
    absolute_motion = np.abs(edge_motion, out=edge_motion).mean(axis=0)
    mean_difference = np.abs(temporal_gradient, out=temporal_gradient).mean(axis=0)
    motion_maps = 2 * np.stack([mean_difference, absolute_motion + signed_motion, absolute_motion - signed_motion])
    x_map = np.tile(_X_COORDINATES / (FRAME_WIDTH / 2), FRAME_HEIGHT)
    phase_deviations = 2 * (_compute_phase_weights(frames) @ pixels - mean)
    maps = np.vstack([mean, compute_binary_entropy(mean), motion_maps, x_map, phase_deviations])
    return maps.reshape(PHASE_MAP_CHANNELS, FRAME_HEIGHT, FRAME_WIDTH)


def _compute_phase_weights(frames: np.ndarray) -> np.ndarray:
    """Return the weight of each of `frames` in each phase, shape (10, frame_count). Each row sums to 1.

    Soft assignment requires no cycle segmentation, so it is immune to segmentation errors.
    """
    leg_profiles = frames[:, _LEG_START_ROW:].sum(axis=1)
    foot_profiles = frames[:, _FOOT_START_ROW:].sum(axis=1)
    stance_width = _standardize_signal(leg_profiles @ np.abs(_X_COORDINATES) / (leg_profiles.sum(axis=1) + 1))
    step_phase = np.arctan2(_standardize_signal(np.gradient(stance_width)), stance_width)
    sway = _standardize_signal(foot_profiles @ _X_COORDINATES / (foot_profiles.sum(axis=1) + 1))
    sway_velocity = _standardize_signal(np.gradient(sway))
    step_logits = _STEP_CONCENTRATION * np.cos(step_phase - _STEP_PHASES[:, None])
    sway_scores = np.clip([sway, -sway, sway_velocity, -sway_velocity], -_MAX_SWAY_Z_SCORE, _MAX_SWAY_Z_SCORE)
    weights = np.exp(np.vstack([step_logits, _SWAY_CONCENTRATION * sway_scores])).astype(np.float32)
    return weights / weights.sum(axis=1, keepdims=True)


def _standardize_signal(signal: np.ndarray) -> np.ndarray:
    return (signal - signal.mean()) / (signal.std() + 1e-3)
