"""The Motion Silhouette Image (Lam and Lee 2006), implemented from secondary sources."""

import numpy as np

from gaitprint.methods.base import Method, make_cycle_extractor
from gaitprint.methods.classifiers import make_classifiers


def compute_motion_silhouette_image(cycle: np.ndarray) -> np.ndarray:
    """Return, per pixel, 255 minus the number of frames of `cycle` since it was last foreground, or 0 if never."""
    recency = 255 - np.arange(len(cycle), dtype=np.float32)[::-1]
    return ((cycle > 0.5) * recency[:, None, None]).max(axis=0).clip(min=0)


METHOD = Method("msi", make_cycle_extractor(compute_motion_silhouette_image), make_classifiers("cda"))
