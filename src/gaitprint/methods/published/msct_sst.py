"""Motion silhouette contour templates (MSCT) and static silhouette templates (SST) (Lam, Lee and Zhang 2007).

Implemented from secondary sources.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from gaitprint.features.resampling import FRAME_HEIGHT, FRAME_WIDTH
from gaitprint.methods.base import Method, make_cycle_extractor
from gaitprint.methods.classifiers import Descriptors, GalleryFeatures, Scorer, fit_nearest_neighbor, make_classifiers

_DECAY_PER_FRAME = 0.985
_STATIC_FRAME_FRACTION = 0.95
"""A pixel is static if it is foreground in more than this fraction of frames. Below 1 to tolerate one poor mask."""
_STATIC_WEIGHT = 0.2
_PIXEL_COUNT = FRAME_HEIGHT * FRAME_WIDTH


def extract_contours(frames: np.ndarray) -> np.ndarray:
    """Return each silhouette in `frames` minus its erosion."""
    return frames - np.array([cv2.erode(frame, None) for frame in frames])


def compute_templates(cycle: np.ndarray) -> np.ndarray:
    """Return the MSCT (exponentially weighted mean contour) and SST (static pixels) of `cycle`: (2, height, width)."""
    weights = _DECAY_PER_FRAME ** np.arange(len(cycle))[::-1]
    motion_template = np.average(extract_contours(cycle), axis=0, weights=weights)
    static_template = cycle.mean(axis=0) > _STATIC_FRAME_FRACTION
    return np.stack([motion_template, static_template])


def _fit_scorer(gallery: GalleryFeatures) -> Scorer:
    """Return a scorer of the weighted sum of the negative MSCT and SST distances to each walk of `gallery`."""
    score_motion = fit_nearest_neighbor(gallery, lambda descriptors: descriptors[:, :_PIXEL_COUNT])
    score_static = fit_nearest_neighbor(gallery, lambda descriptors: descriptors[:, _PIXEL_COUNT:])

    def score_probes(probes: Sequence[Descriptors]) -> np.ndarray:
        return np.array(
            [score_motion(probe).max(axis=0) + _STATIC_WEIGHT * score_static(probe).max(axis=0) for probe in probes]
        )

    return score_probes


METHOD = Method("msct-sst", make_cycle_extractor(compute_templates), make_classifiers("direct", direct=_fit_scorer))
