"""Optical flow in a window that is fitted to the person, and its cuboids, which are aligned with the steps.

In the window of Castro 2016 the person's size and row depend on the framing. A network that compares horizontal strips
of the body needs the same rows at every site.
"""

import math
from collections.abc import Sequence

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.features.flow import (
    CUBOID_FRAMES,
    PAPER_FLOW_SIZE,
    FlowPatch,
    MissingFlowError,
    compute_window_flow,
    mirror_flow,
    stack_cuboid_channels,
)
from gaitprint.features.resampling import SAMPLE_RATE_HZ, resample_values

_PERSON_HEIGHT_RATIO = 0.9
"""The person's height relative to the window."""
_SMOOTHING_STD_S = 0.4
"""Smooths the window's path over a step, so that the window does not follow the limbs or the noise of the boxes."""
_FLOW_LIMITS_PX = ((-6, 1.5), (-2, 2))
"""The range of x and y flow of a walk to the left. Farneback's failures lie far outside it."""
_SHIN_ROWS = slice(42, 58)
_STEP_RATES_HZ = np.arange(1.2, 2.8, 0.02)
_PHASE_WINDOW_STD_FRAMES = 10.0
_CUBOID_OFFSETS = np.arange(CUBOID_FRAMES) - CUBOID_FRAMES // 2
_MAX_WRAPPED_FRAMES = 4
"""A cuboid may extend this far beyond the walk. Those frames are taken from the adjacent gait cycle."""


def compute_body_flow(patches: Sequence[FlowPatch], times_s: np.ndarray, mirrored: bool) -> np.ndarray:
    """As `compute_patch_flow` at `PAPER_FLOW_SIZE`, but float32 and in a window that the person fills."""
    windows = _smooth_linearly(np.array([patch.person_location for patch in patches]), times_s)
    windows[:, 2] /= _PERSON_HEIGHT_RATIO
    flow = compute_window_flow(patches, times_s, windows, PAPER_FLOW_SIZE, predict_motion=True)
    flow = mirror_flow(flow) if mirrored else flow
    for axis, limits_px in enumerate(_FLOW_LIMITS_PX):
        flow[..., axis] = flow[..., axis].clip(*limits_px)
    return flow


def get_body_flow(walk: Walk) -> np.ndarray:
    """Return `walk.body_flow` at 25 fps as float32. Raise `MissingFlowError` if the walk has none."""
    if not walk.from_video:
        cause = "has only silhouettes, and the bundled flow-cnn requires optical flow from the video's own pixels"
        raise MissingFlowError(walk.source, cause, "pass the video, or use --method stridenet")
    if walk.body_flow is None:
        cause = "was saved without the optical flow that the bundled flow-cnn requires"
        raise MissingFlowError(walk.source, cause, "process the original video clip with --method flow-cnn")
    return resample_values(walk.body_flow.astype(np.float32), walk.times_s)


def find_mid_swings(flow: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the fractional frame indices at which a foot swings fastest, and the duration of a step in frames.

    Args:
        flow: the body flow of a walk to the left, at 25 fps.
    """
    forward_flow: np.ndarray = flow[:, _SHIN_ROWS, :, 0].clip(max=0)
    swing_energy = np.square(forward_flow).mean(axis=(1, 2))
    swing_energy -= swing_energy.mean()
    indices = np.arange(len(flow))
    carrier_phases = math.tau * np.outer(_STEP_RATES_HZ / SAMPLE_RATE_HZ, indices)
    rate_index = np.abs(np.exp(-1j * carrier_phases) @ swing_energy).argmax()
    # Demodulation in a sliding window follows a cadence that changes during the walk.
    weights = np.exp(-0.5 * np.square((indices[:, None] - indices) / _PHASE_WINDOW_STD_FRAMES))
    envelope = weights @ (swing_energy * np.exp(-1j * carrier_phases[rate_index]))
    step_phases = np.maximum.accumulate(carrier_phases[rate_index] + np.unwrap(np.angle(envelope))) / math.tau
    whole_steps = np.arange(math.ceil(step_phases[0]), math.floor(step_phases[-1]) + 1)
    return np.interp(whole_steps, step_phases, indices), SAMPLE_RATE_HZ / float(_STEP_RATES_HZ[rate_index])


def select_cuboid_frames(flow: np.ndarray) -> np.ndarray:
    """Return the frame indices of cuboids that are centered just before and just after each mid-swing of `flow`.

    The shape is (cuboid_count, 25), with at least one cuboid.
    """
    mid_swings, step_frames = find_mid_swings(flow)
    centers = np.add.outer(mid_swings.astype(int), [0, 1]).ravel() if len(mid_swings) else np.array([len(flow) // 2])
    indices = centers[:, None] + _CUBOID_OFFSETS
    wrap_directions = (indices < 0).astype(int) - (indices >= len(flow))
    wrapped_counts = np.count_nonzero(wrap_directions, axis=1)
    indices += wrap_directions * round(2 * step_frames)
    return indices[wrapped_counts <= max(_MAX_WRAPPED_FRAMES, wrapped_counts.min())].clip(0, len(flow) - 1)


def extract_cuboids(flow: np.ndarray, frame_indices: np.ndarray) -> np.ndarray:
    """Return the cuboids at the rows of `frame_indices`, shape (cuboid_count, 50, 60, 60)."""
    return np.stack([stack_cuboid_channels(flow[indices]) for indices in frame_indices])


def _smooth_linearly(values: np.ndarray, times_s: np.ndarray) -> np.ndarray:
    """Return a local linear regression of `values`, shape (frames, columns), which is unbiased at both ends."""
    offsets_s = times_s - times_s[:, None]
    weights = np.exp(-0.5 * np.square(offsets_s / _SMOOTHING_STD_S))
    weights /= weights.sum(axis=1, keepdims=True)
    mean_offsets_s = (weights * offsets_s).sum(axis=1, keepdims=True)
    deviations_s = offsets_s - mean_offsets_s
    variances = (weights * deviations_s**2).sum(axis=1, keepdims=True) + 1e-9
    return (weights * (1 - mean_offsets_s * deviations_s / variances)) @ values
