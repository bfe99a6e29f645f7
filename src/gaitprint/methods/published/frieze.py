"""Frieze patterns (Liu, Collins and Tsin 2002), implemented from secondary sources."""

import cv2
import numpy as np

from gaitprint.methods.base import Method, make_cycle_extractor
from gaitprint.methods.classifiers import make_classifiers

_PHASE_COUNT = 20


def compute_frieze_pattern(cycle: np.ndarray) -> np.ndarray:
    """Return the row and column sums of each frame of `cycle`, resampled to 20 phases: shape (20, height + width)."""
    pattern = np.hstack([cycle.sum(axis=2), cycle.sum(axis=1)])
    return cv2.resize(pattern, (pattern.shape[1], _PHASE_COUNT), interpolation=cv2.INTER_LINEAR)


METHOD = Method("frieze", make_cycle_extractor(compute_frieze_pattern), make_classifiers("cda"))
