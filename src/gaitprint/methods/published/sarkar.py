"""The HumanID baseline (Sarkar et al. 2005): frame-by-frame correlation of silhouette sequences."""

from collections.abc import Sequence

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.features.cycles import compute_leg_signal, find_step_boundaries
from gaitprint.features.resampling import FRAME_HEIGHT, FRAME_WIDTH, SAMPLE_RATE_HZ, resample_walk
from gaitprint.methods.base import Method
from gaitprint.methods.classifiers import Descriptors, GalleryFeatures, Scorer

_WALKS_PER_BLOCK = 128


def _extract_descriptors(walk: Walk) -> Descriptors:
    """Return the binarized frames of `walk`, bit-packed, one descriptor per frame."""
    return np.packbits(resample_walk(walk).reshape(-1, FRAME_HEIGHT * FRAME_WIDTH) > 0.5, axis=1)


def _unpack_frames(descriptors: Descriptors) -> np.ndarray:
    return np.unpackbits(descriptors, axis=1).astype(np.float32)


def _compute_embedding(descriptors: Descriptors) -> np.ndarray:
    return _unpack_frames(descriptors).mean(axis=0)


def estimate_gait_period(frames: np.ndarray) -> int:
    """Return the gait period of `frames` as a frame count.

    It is the mean of two median intervals: between the even minima of the leg signal, and between the odd ones.
    """
    boundaries = find_step_boundaries(compute_leg_signal(frames))
    medians = [float(np.median(np.diff(minima))) for minima in (boundaries[0::2], boundaries[1::2]) if len(minima) > 1]
    return min(round(np.mean(medians or [SAMPLE_RATE_HZ])), len(frames))


def _correlate_sequences(similarities: np.ndarray, period: int, walk_indices: np.ndarray) -> np.ndarray:
    """Return, per gallery walk, the median over the probe's cycles of the mean frame similarity at the best shift.

    Args:
        similarities: shape (probe_frame_count, gallery_frame_count).
        period: the probe's gait period in frames.
        walk_indices: the walk of each gallery frame, in ascending order.
    """
    frame_count = len(walk_indices)
    cycles = similarities[: len(similarities) // period * period].reshape(-1, period, frame_count)
    sums = np.zeros((len(cycles), frame_count), np.float32)
    for offset in range(min(period, frame_count)):
        shift_count = frame_count - offset
        is_same_walk = walk_indices[offset:] == walk_indices[:shift_count]
        sums[:, :shift_count] += cycles[:, offset, offset:] * is_same_walk
    walk_offsets = np.flatnonzero(np.diff(walk_indices, prepend=-1))
    return np.median(np.maximum.reduceat(sums, walk_offsets, axis=1), axis=0) / period


def _fit_scorer(gallery: GalleryFeatures) -> Scorer:
    """Return a scorer that correlates probes with the walks of `gallery` by the Tanimoto similarity of their frames."""
    walk_descriptors = gallery.descriptors

    def score_probes(probes: Sequence[Descriptors]) -> np.ndarray:
        scores = np.empty((len(probes), len(walk_descriptors)), np.float32)
        periods = [
            estimate_gait_period(_unpack_frames(probe).reshape(-1, FRAME_HEIGHT, FRAME_WIDTH)) for probe in probes
        ]
        for start in range(0, len(walk_descriptors), _WALKS_PER_BLOCK):
            stop = start + _WALKS_PER_BLOCK
            block = walk_descriptors[start:stop]
            references = _unpack_frames(np.vstack(block))
            walk_indices = np.repeat(np.arange(len(block)), [len(descriptors) for descriptors in block])
            active_pixels, reference_areas = references.any(axis=0), references.sum(axis=1)
            references = np.ascontiguousarray(references[:, active_pixels].T)
            for probe_index, (probe, period) in enumerate(zip(probes, periods, strict=True)):
                frames = _unpack_frames(probe)
                intersections = frames[:, active_pixels] @ references
                tanimoto = intersections / np.maximum(frames.sum(axis=1)[:, None] + reference_areas - intersections, 1)
                scores[probe_index, start:stop] = _correlate_sequences(tanimoto, period, walk_indices)
        return scores

    return score_probes


METHOD = Method("sarkar", _extract_descriptors, {"direct": _fit_scorer}, signature=_compute_embedding)
