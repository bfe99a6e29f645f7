"""Evaluate your own method beside the gait energy image, on any data set that `gaitprint evaluate` reads.

Usage: python examples/custom_method.py DATA
"""

import sys

import numpy as np

import gaitprint


def compute_width_profile(walk: gaitprint.Walk) -> np.ndarray:
    """Return the mean and the standard deviation over time of the width of each of the 64 silhouette rows."""
    widths = walk.silhouettes.sum(axis=2)  # shape (frames, 64)
    return np.concatenate([widths.mean(axis=0), widths.std(axis=0)])


if __name__ == "__main__":
    print(gaitprint.evaluate(sys.argv[1], methods=["gei", compute_width_profile]).markdown())
