"""Gait templates: one image per gait cycle. A `cycle` is float32, 0-1, shape (frame_count, height, width)."""

import numpy as np


def compute_energy_image(cycle: np.ndarray) -> np.ndarray:
    """Return the Gait Energy Image, the mean silhouette of `cycle` (Han and Bhanu 2006)."""
    return cycle.mean(axis=0)


def compute_variance_image(cycle: np.ndarray) -> np.ndarray:
    """Return the per-pixel variance of `cycle` (Whytock, Belyaev and Robertson 2014)."""
    return cycle.var(axis=0)


def compute_binary_entropy(probability: np.ndarray) -> np.ndarray:
    """Return the Shannon entropy in bits of pixels with the foreground `probability` (Bashir 2009, eq. 1)."""
    distribution = np.clip(np.stack([probability, 1 - probability]), 1e-9, 1)
    return -(distribution * np.log2(distribution)).sum(axis=0)


def compute_entropy_image(cycle: np.ndarray) -> np.ndarray:
    """Return the Gait Entropy Image: the per-pixel entropy of `cycle`, rounded to 0-255 (Bashir 2009, eq. 2)."""
    entropy = compute_binary_entropy(compute_energy_image(cycle))
    return np.rint((entropy - entropy.min()) * 255 / max(np.ptp(entropy), 1e-3))
