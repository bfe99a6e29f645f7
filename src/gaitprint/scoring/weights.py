"""The fitted constants of the score back end. `training.calibration.backend_fitting` estimates them."""

from dataclasses import dataclass

import numpy as np

MAX_LOG10_LR = 4.0
"""No measurement supports a likelihood ratio beyond 10,000 in either direction."""


@dataclass(frozen=True)
class BackendWeights:
    """The field names are keys in model metadata and in backend.json.

    Attributes:
        cohort_z: the weights of `ModelPrior.compute_cohort_features` in the z-score according to a cohort.
        log10_lr: the intercept and the slope of the logistic regression on the z-score.
        mated_z: the mean and the standard deviation of mated z-scores, over the simulated capture conditions.
    """

    cohort_z: tuple[float, float, float, float, float]
    log10_lr: tuple[float, float]
    mated_z: tuple[float, float]

    def compute_log10_lrs(self, z_scores: np.ndarray) -> np.ndarray:
        intercept, slope = self.log10_lr
        return np.clip(intercept + slope * z_scores, -MAX_LOG10_LR, MAX_LOG10_LR)
