"""Fuzzy skeletons: the ridges of the smoothed distance transform of a silhouette."""

import cv2
import numpy as np

_SMOOTHING_SIGMA_PX = 1.2
_SATURATION_CURVATURE = 0.5
"""The ridge curvature, per pixel, at which the skeleton value reaches 1."""


def compute_skeletons(frames: np.ndarray) -> np.ndarray:
    """Return the fuzzy skeletons, 0-1, of the silhouettes in `frames`, shape (frame_count, height, width)."""
    return np.array([_compute_skeleton(frame) for frame in frames])


def _compute_skeleton(frame: np.ndarray) -> np.ndarray:
    mask = np.pad(frame > 0.5, 1).view(np.uint8)
    distances = cv2.GaussianBlur(cv2.distanceTransform(mask, cv2.DIST_L2, 5), (0, 0), _SMOOTHING_SIGMA_PX)
    curvature = -cv2.Laplacian(distances, cv2.CV_32F)[1:-1, 1:-1]
    return (curvature / _SATURATION_CURVATURE).clip(0, 1)
