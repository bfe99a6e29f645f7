"""Comparison of two mean silhouettes by horizontal body part."""

import numpy as np

HEAD, CHEST, SHINS = "head", "chest", "shins and feet"
BODY_PART_ROWS = {
    HEAD: slice(0, 10),
    CHEST: slice(10, 22),
    "waist and arms": slice(22, 36),
    "thighs": slice(36, 48),
    SHINS: slice(48, 64),
}
"""The rows of each part in a 64-row aligned silhouette."""


def compute_soft_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU, in [0, 1], of the soft masks `first` and `second`, which broadcast to (..., height, width)."""
    unions = np.maximum(first, second).sum(axis=(-2, -1))
    return np.minimum(first, second).sum(axis=(-2, -1)) / np.maximum(unions, 1e-6)


def compute_body_part_overlap(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
    """Return the soft IoU of the mean silhouettes `first` and `second` for each body part."""
    return {part: float(compute_soft_iou(first[rows], second[rows])) for part, rows in BODY_PART_ROWS.items()}
