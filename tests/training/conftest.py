from functools import partial

import pytest

from gaitprint.synthetic.cohort import get_synthetic_cohort


@pytest.fixture(autouse=True)
def small_prior_cohort(monkeypatch):
    """Fit each trained model's prior on few synthetic subjects. The default of 120 takes longer than the training."""
    monkeypatch.setattr("gaitprint.training.calibration.priors.get_synthetic_cohort", partial(get_synthetic_cohort, 8))
    monkeypatch.setattr("gaitprint.training.calibration.priors._SYNTHETIC_VIDEO_SEEDS", range(1000, 1003))
