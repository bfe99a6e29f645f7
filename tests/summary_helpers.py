"""Summaries of synthetic walks, with chosen times, tracks and clothing."""

from dataclasses import replace
from functools import cache

import helpers

from gaitprint.clustering.summaries import WalkSummary

RED = [[30.0, 30.0, 200.0]] * 4
BLUE = [[200.0, 60.0, 30.0]] * 4
WALK_DURATION_S = 2.6


@cache
def summarize_walk(subject_index, take_index):
    return WalkSummary.from_walk(helpers.make_walk(subject_index, take_index))


def make_summary(subject_index, take_index=0, recording=0, track=None, start_s=None, colors=None):
    """Return a walk summary; `track` and `start_s` default to values unique to `subject_index` and `take_index`."""
    start_s = 100.0 * subject_index + 10 * take_index if start_s is None else start_s
    return replace(
        summarize_walk(subject_index, take_index),
        colours=colors,
        recording=recording,
        track=10 * subject_index + take_index if track is None else track,
        start_s=start_s,
        end_s=start_s + WALK_DURATION_S,
    )
