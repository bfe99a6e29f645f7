"""Similarity by body region, for stridenet's embeddings, which concatenate the body parts of each branch."""

import numpy as np

_REGION_COUNT = 8
"""Horizontal regions of equal height, from the head to the feet."""
_FEATURES_PER_REGION = 48  # two parts of 24 components in each branch
_CONTRAST_WEIGHTS = np.array([1, 0, -1, -1, -1, 0, 1, 1], np.float32) / 3
"""The mean over the head and the two lowest regions, minus the mean over the trunk."""


def compute_extremity_excesses(probes: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return by how much each pair of `probes` and `references` is more similar at the extremities than at the trunk.

    A coat or a bag changes mainly the trunk, whereas a look-alike is moderately similar everywhere. The result is a
    difference of cosine similarities, clipped below at 0, with shape (probe_count, reference_count).
    """
    regions = np.arange(probes.shape[1]) // _FEATURES_PER_REGION % _REGION_COUNT
    is_in_region = np.eye(_REGION_COUNT, dtype=np.float32)[regions]

    def normalize_regions(vectors: np.ndarray) -> np.ndarray:
        return vectors * (1 / np.sqrt(vectors**2 @ is_in_region + 1e-12))[:, regions]

    return np.maximum(normalize_regions(probes) @ (normalize_regions(references) * _CONTRAST_WEIGHTS[regions]).T, 0)
