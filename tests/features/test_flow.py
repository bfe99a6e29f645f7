import helpers
import numpy as np
import pytest

from gaitprint import InputError
from gaitprint.features.dense_trajectories import extract_trajectory_descriptors
from gaitprint.features.flow import WalkFlow, compute_patch_flow, crop_flow_patch, get_video_flow


def make_walk_with_flow(leftward):
    frames = helpers.render_rgb_frames(helpers.make_pass(0, leftward=leftward))
    walks, _ = helpers.find_walks_with_warnings(frames, flow_size=60)
    return walks[0]


@pytest.fixture(scope="module")
def flow_walks():
    """A leftward and a rightward walk of subject 0, with `flow_size` 60."""
    return [make_walk_with_flow(leftward) for leftward in (True, False)]


@pytest.mark.slow
def test_video_flow_is_leftward_at_true_speed_for_both_directions(flow_walks):
    expected_step_px = -helpers.Walker.from_seed(0).speed * 0.62 * 60 / 25
    for walk in flow_walks:
        assert get_video_flow(walk, 60).window_steps.mean() == pytest.approx(expected_step_px, rel=0.2)


def test_patch_flow_is_zero_for_single_patch():
    patch = crop_flow_patch(np.zeros((120, 160, 3), np.uint8), np.eye(3), 80, 60, 50)
    flow = compute_patch_flow([patch], np.zeros(1), 60, mirrored=True)
    assert flow.shape == (1, 60, 60, 2)
    assert not flow.any()


def test_cuboid_is_centered_on_frame_13_with_interleaved_channels():
    flow = np.zeros((40, 60, 60, 2), np.float32)
    flow[:, 20, 30] = (-1, 2)
    walk_flow = WalkFlow(flow, -np.ones(40))
    assert list(walk_flow.cuboid_starts) == [0, 5, 10, 15]
    cuboid = walk_flow.extract_cuboid(5)
    assert (cuboid[24, 20, 30], cuboid[25, 20, 30], cuboid[0, 20, 42], cuboid[48, 20, 18]) == (-1, 2, -1, -1)
    assert walk_flow.extract_cuboid(5, (5, -5))[24, 15, 35] == -1
    assert walk_flow.extract_cuboid(5, mirror=True)[24:26, 20, 29].tolist() == [1, 2]


def test_trajectory_descriptors_have_318_values_and_cover_both_body_halves(flow_walks):
    descriptors = extract_trajectory_descriptors(get_video_flow(flow_walks[0], 60))
    assert descriptors.shape[1] == 2 + 318
    assert set(descriptors[:, 1]) == {0, 1}
    assert np.isfinite(descriptors).all()


def test_get_video_flow_rejects_walk_without_flow():
    with pytest.raises(InputError, match="video clip"):
        get_video_flow(helpers.make_walk(0), 60)
