"""The scene analysis stage, and the median from which it builds the background."""

import numpy as np
import pytest
from helpers import FRAME_SIZE, make_pass
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitprint import WalkFinder
from gaitprint.preprocessing.background.warping import compute_median_image
from gaitprint.synthetic.video import render_video


@settings(max_examples=40, deadline=None)
@given(st.integers(1, 21), st.integers(0, 2**32 - 1))
def test_compute_median_image_equals_sorted_middle(image_count, seed):
    images = np.random.default_rng(seed).integers(0, 256, (image_count, 16, 16), np.uint8)
    assert np.array_equal(compute_median_image(list(images)), np.sort(images, axis=0)[(image_count - 1) // 2])


@pytest.mark.slow
def test_process_stream_gives_same_walks_at_same_frames_with_and_without_pipelining():
    passes = [make_pass(0), make_pass(1, leftward=False)]
    frames = list(render_video(passes, FRAME_SIZE, duration_s=4.5))
    results = []
    for is_pipelined in (False, True):
        finder = WalkFinder(min_fps=12)
        events = [*finder.process_stream((frame for frame in frames), is_pipelined), finder.finish_stream()]
        results.append([[walk.digest for walk in event.walks] for event in events])
    assert results[0] == results[1]
    assert sum(map(len, results[0])) == 2
