"""The frame rate at which probes are segmented."""

import numpy as np
import pytest
from helpers import make_pass, render_rgb_frames

from gaitprint import WalkFinder, assess
from gaitprint.preprocessing.frame_sampling import FrameSampler


@pytest.mark.parametrize(
    ("fps", "min_fps", "expected_step"),
    [(25, None, 1), (15, 12, 1), (20, 12, 1), (24, 12, 2), (25, 12, 2), (40, 12, 3)],
)
def test_frame_sampler_selects_largest_step_that_reaches_min_fps(fps, min_fps, expected_step):
    sampler = FrameSampler(min_fps)
    selected_indices = [index for index in range(60) if sampler.select_frame(index / fps)]
    assert selected_indices == list(range(0, 60, expected_step))


def test_walk_finder_keeps_every_frame_of_first_cycle_and_then_every_second():
    finder = WalkFinder(min_fps=12)
    (walk,) = [walk for frame in render_rgb_frames(make_pass(0)) for walk in finder.push(frame)] + finder.finish()
    steps = np.diff(walk.frame_numbers)
    assert set(steps[:25]) == {1}
    assert set(steps[32:]) == {2}
    assert assess(walk).usable
