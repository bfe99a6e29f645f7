"""Estimation of the Gaussian impostor prior that is stored in a model file or bundled for a classical method."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gaitprint.datasets.entries import Entry
from gaitprint.datasets.loading import load_entries
from gaitprint.methods.base import Method
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.pipeline import find_walks
from gaitprint.scoring.gaussian_prior import ImpostorPrior
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.cohort import get_synthetic_cohort
from gaitprint.synthetic.outfit import Palette
from gaitprint.synthetic.video import Pass, render_video
from gaitprint.utils.parallel import Workers

_VIEW_COUNT = 3
_MAX_SUBJECTS_PER_VIEW = 40
_SYNTHETIC_VIDEO_SEEDS = range(1000, 1012)
_SYNTHETIC_VIDEO_SIZE = (240, 136)


def fit_prior(method: Method, entries: Sequence[Entry], read_options: Reading) -> ImpostorPrior:
    """Fit the prior of `method` to one walk per subject in evenly spaced views of `entries`, and a synthetic cohort."""
    read_options = replace(read_options, flow_size=method.flow_size)
    views = sorted({entry.view for entry in entries})
    cohorts = []
    for view in views[len(views) // (2 * _VIEW_COUNT) :: max(1, len(views) // _VIEW_COUNT)]:
        entry_by_subject = {entry.name: entry for entry in entries if entry.view == view}
        view_entries = list(entry_by_subject.values())[:_MAX_SUBJECTS_PER_VIEW]
        loaded_entries = load_entries(view_entries, replace, read_options, Workers())
        cohorts.append([walk for loaded in loaded_entries for walk in loaded.results[:1]])
    if method.flow_size and any(walk.from_video for cohort in cohorts for walk in cohort):
        passes = (Pass(Walker.from_seed(seed), Palette.from_seed(seed)) for seed in _SYNTHETIC_VIDEO_SEEDS)
        clips = (render_video([subject_pass], _SYNTHETIC_VIDEO_SIZE) for subject_pass in passes)
        cohorts.append([walk for clip in clips for walk in find_walks(clip, read_options)])
    else:
        cohorts.append(get_synthetic_cohort())
    return ImpostorPrior.fit(
        np.array([method.signature(method.describe(walk)) for walk in cohort]) for cohort in cohorts if cohort
    )
