"""The default method: small networks on a walk's phase maps, contour patches and motion signals."""

import math

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.features.contour_patches import (
    LONG_TERM_EXTRACTOR,
    ROW_COUNT,
    SHORT_TERM_EXTRACTOR,
    ContourPatchExtractor,
)
from gaitprint.features.motion_signals import MotionPatchExtractor
from gaitprint.features.phase_maps import compute_phase_maps
from gaitprint.features.resampling import resample_walk
from gaitprint.methods.base import Method
from gaitprint.methods.classifiers import Descriptors
from gaitprint.utils.onnx_model import OnnxModel
from gaitprint.utils.steps import SteppedFunction, Steps

# Inference windows are as long as the training windows.
_MIN_WINDOW_FRAMES, _MAX_WINDOW_FRAMES = 32, 56
_MIN_WINDOWS, _MAX_WINDOWS = 3, 8
_WINDOW_COUNT_TOLERANCE = 0.1
"""A remainder of up to this fraction of a half-window hop does not add a window."""
_POSES_PER_WINDOW = 8
_MIN_FPS = 12  # every second frame at 24 to 30 fps; every third costs accuracy
_ALL_WINDOWS = slice(None)


def sample_windows(frames: np.ndarray) -> list[np.ndarray]:
    """Return 3 to 8 overlapping windows of equal length, evenly spaced over `frames`."""
    window_frames = min(len(frames), max(_MIN_WINDOW_FRAMES, len(frames) // 2), _MAX_WINDOW_FRAMES)
    last_start = len(frames) - window_frames
    hop_count = math.ceil(2 * last_start / window_frames - _WINDOW_COUNT_TOLERANCE)
    window_count = np.clip(1 + hop_count, _MIN_WINDOWS, _MAX_WINDOWS)
    starts = np.linspace(0, last_start, window_count).round().astype(int)
    return [frames[start : start + window_frames] for start in starts]


def sample_patches(
    windows: list[np.ndarray], extractor: ContourPatchExtractor | MotionPatchExtractor, batch: slice = _ALL_WINDOWS
) -> np.ndarray:
    """Return the patches that `extractor` computes at evenly spaced poses of each of `windows[batch]`.

    The windows overlap, so each one samples its poses at a slightly larger offset than the previous one.

    Returns:
        float32, shape (window_count, 2, ROW_COUNT, pose_count, extractor.feature_count).
    """
    offsets = (np.arange(len(windows))[:, None] + 0.5) / len(windows)
    relative_positions = (np.arange(_POSES_PER_WINDOW) + offsets) / _POSES_PER_WINDOW
    patches = (
        extractor.extract_patches(window, (positions * len(window)).astype(int))
        for window, positions in zip(windows[batch], relative_positions[batch], strict=True)
    )
    patch_shape = (2, ROW_COUNT, _POSES_PER_WINDOW, extractor.feature_count)
    return np.fromiter(patches, (np.float32, patch_shape), len(windows[batch]))


def build_network_inputs(windows: list[np.ndarray], batch: slice = _ALL_WINDOWS) -> list[np.ndarray]:
    """Return the branch inputs for `windows[batch]`: phase maps, short- and long-term contour and motion patches."""
    extractors = SHORT_TERM_EXTRACTOR, LONG_TERM_EXTRACTOR, MotionPatchExtractor()
    patches = [sample_patches(windows, extractor, batch) for extractor in extractors]
    return [np.stack([compute_phase_maps(window) for window in windows[batch]]), *patches]


def make_method(network: OnnxModel) -> Method:
    """Return the stridenet method for `network`, which may take only a prefix of the four branch inputs."""

    def extract_descriptors(walk: Walk) -> Steps[Descriptors]:
        windows = sample_windows(resample_walk(walk))
        outputs: list[np.ndarray] = []
        for index in range(len(windows)):  # two short steps per window bound the latency of a stream
            if outputs:
                yield
            inputs = build_network_inputs(windows, slice(index, index + 1))
            yield
            outputs.append(network(*inputs[: len(network.input_shapes)]))
        embedding = np.concatenate(outputs).mean(axis=0, keepdims=True)
        # float16 loses no accuracy, and halves the load time of a large gallery.
        return (embedding / np.linalg.norm(embedding)).astype(np.float16)

    return Method("stridenet", SteppedFunction(extract_descriptors), network=network, min_fps=_MIN_FPS)
