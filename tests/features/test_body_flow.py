import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint.features.body_flow import compute_body_flow, extract_cuboids, find_mid_swings, select_cuboid_frames
from gaitprint.features.flow import crop_flow_patch
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.video import draw_corridor, draw_walker

TIMES_S = np.arange(20) / 25


def make_periodic_flow(frame_count, step_frames, first_peak=0.0):
    speeds = 1 + np.cos(math.tau * (np.arange(frame_count) - first_peak) / step_frames)
    return np.broadcast_to(-speeds[:, None, None, None], (frame_count, 60, 60, 2)).astype(np.float32)


def render_body_flow(height_px, feet_y, leftward=True):
    walker, patches = Walker.from_seed(0), []
    for time_s in TIMES_S:
        x = 240 - walker.speed * height_px * time_s
        image = draw_corridor(320, 240)
        draw_walker(image, walker, (x, feet_y), height_px, time_s)
        if not leftward:
            image, x = image[:, ::-1].copy(), 319 - x
        patches.append(crop_flow_patch(image, np.eye(3), x, feet_y - height_px / 2, height_px))
    return compute_body_flow(patches, TIMES_S, mirrored=not leftward)


@pytest.mark.parametrize(("height_px", "feet_y", "leftward"), [(170, 225, True), (90, 170, False)])
def test_body_flow_is_independent_of_framing_and_direction(height_px, feet_y, leftward):
    expected, actual = render_body_flow(90, 170), render_body_flow(height_px, feet_y, leftward)
    assert np.corrcoef(expected.ravel(), actual.ravel())[0, 1] > 0.8
    torso_speed_px = Walker.from_seed(0).speed * 54 / 25
    assert np.median(actual[:, 16:26, 27:33, 0]) == pytest.approx(-torso_speed_px, rel=0.25)


@given(st.floats(10, 18), st.floats(0, 10))
def test_find_mid_swings_returns_peaks_of_shin_speed(step_frames, first_peak):
    mid_swings, measured_step_frames = find_mid_swings(make_periodic_flow(80, step_frames, first_peak))
    step_indices = (mid_swings - first_peak) / step_frames
    assert measured_step_frames == pytest.approx(step_frames, rel=0.03)
    assert len(mid_swings) >= 80 // step_frames - 1
    assert np.abs(step_indices - step_indices.round()).max() * step_frames < 0.7


@given(st.integers(1, 60), st.booleans())
def test_select_cuboid_frames_returns_valid_cuboid_for_any_length(frame_count, is_static):
    flow = make_periodic_flow(frame_count, 13.5) * (not is_static)
    frame_indices = select_cuboid_frames(flow)
    assert 0 <= frame_indices.min() <= frame_indices.max() < frame_count
    assert extract_cuboids(flow, frame_indices).shape == (len(frame_indices), 50, 60, 60)
