"""Shape variation-based frieze patterns (Lee, Liu and Collins 2007), implemented from secondary sources."""

import numpy as np

from gaitprint.features.cycles import compute_leg_signal
from gaitprint.methods.base import Method, make_cycle_extractor
from gaitprint.methods.classifiers import make_classifiers
from gaitprint.methods.published.frieze import compute_frieze_pattern


def compute_svb_frieze_pattern(cycle: np.ndarray) -> np.ndarray:
    """Return the frieze pattern of the differences between `cycle` and its key frame, the first double support."""
    key_index = int(compute_leg_signal(cycle)[: len(cycle) // 2 + 1].argmax())
    return compute_frieze_pattern(np.abs(np.roll(cycle, -key_index, axis=0) - cycle[key_index]))


METHOD = Method("svb-frieze", make_cycle_extractor(compute_svb_frieze_pattern), make_classifiers("cda"))
