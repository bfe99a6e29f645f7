"""Synthetic impostors. They stand for a camera that no method was trained on, and so give conservative statistics."""

from functools import cache

from gaitprint.core.walk import Walk
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.masks import render_masks

FIRST_SEED = 1000
"""The demo and the tests use lower seeds."""
_DURATION_S = 2.4


@cache
def get_synthetic_cohort(subject_count: int = 120) -> list[Walk]:
    """Return one side-view walk for each of `subject_count` subjects."""
    return [
        Walk.from_silhouettes(render_masks(Walker.from_seed(seed), _DURATION_S), source=f"synthetic {seed}")
        for seed in range(FIRST_SEED, FIRST_SEED + subject_count)
    ]
