"""Temporal alignment of one gait cycle from each of two walks."""

import numpy as np

from gaitprint.features.body_parts import compute_soft_iou
from gaitprint.features.cycles import find_gait_cycles


def align_cycles(
    first_frames: np.ndarray, second_frames: np.ndarray, phase_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return one gait cycle of each of the resampled walks, with `phase_count` frames that correspond by index."""
    first_cycle = _sample_typical_cycle(first_frames, phase_count)
    second_cycle = _sample_typical_cycle(second_frames, phase_count)
    # A cycle may start with either foot, and its boundaries are only accurate to a few frames.
    shifted_cycles = np.array([np.roll(second_cycle, shift, axis=0) for shift in range(phase_count)])
    return first_cycle, shifted_cycles[compute_soft_iou(first_cycle, shifted_cycles).mean(axis=1).argmax()]


def _sample_typical_cycle(frames: np.ndarray, phase_count: int) -> np.ndarray:
    """Return `phase_count` evenly spaced frames of the cycle of `frames` that has the median duration."""
    cycles = sorted((frames[cycle] for cycle in find_gait_cycles(frames)), key=len)
    cycle = cycles[len(cycles) // 2]
    return cycle[np.arange(phase_count) * len(cycle) // phase_count]
