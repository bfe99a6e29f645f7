"""Running, treadmills, cameras that look down, and motion that is not a person."""

from dataclasses import replace

import cv2
import helpers
import numpy as np
import pytest
from helpers import find_walks_with_warnings, make_pass

from gaitprint import assess
from gaitprint.media.frames import Frame
from gaitprint.preprocessing.segmentation.detector import detect_people
from gaitprint.preprocessing.tracking.orientation import OrientationEstimator
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.camera import Camera
from gaitprint.synthetic.outfit import Palette
from gaitprint.synthetic.video import draw_corridor, draw_walker, render_video

FPS = 15
HEIGHT_PX = 80


def render_subject(cycle_s, heights_per_s, bounce_heights=None, duration_s=2.2):
    """Render subject 0 moving left with a gait cycle of `cycle_s`.

    With `bounce_heights`, the head follows a runner's path: highest in flight, when the legs are apart.
    """
    walker = Walker.from_seed(0)
    walker = replace(walker, gait=replace(walker.gait, cycle_s=cycle_s))
    width = round(HEIGHT_PX * (heights_per_s * duration_s + 1.5))
    background = draw_corridor(width, 120)
    for time_s in np.arange(0, duration_s, 1 / FPS):
        lift = 0
        if bounce_heights is not None:
            head_z = walker.compute_cones(np.array([time_s])).centers[..., 2].max()
            lift = 0.95 + bounce_heights * np.cos(4 * np.pi * time_s / cycle_s) - head_z
        image = background.copy()
        feet_xy = width - HEIGHT_PX * (0.75 + heights_per_s * time_s), 108 - HEIGHT_PX * lift
        draw_walker(image, walker, feet_xy, HEIGHT_PX, time_s)
        yield Frame(image, time_s)


def get_faults(frames):
    (walk,), _ = find_walks_with_warnings(frames)
    return assess(walk).faults


@pytest.mark.parametrize(
    ("cycle_s", "heights_per_s", "bounce_heights"),
    [(0.76, 1.3, 0.025), (0.7, 2.1, 0.025), (0.62, 2.6, None), (0.7, 0, 0.025)],
    ids=["jogging", "running", "long_stride", "treadmill"],
)
def test_assess_reports_running(cycle_s, heights_per_s, bounce_heights):
    (fault,) = get_faults(render_subject(cycle_s, heights_per_s, bounce_heights))
    assert "is running" in fault
    assert "--speed" not in fault


def test_assess_distinguishes_fast_walking_and_fast_playback_from_running():
    assert get_faults(render_subject(0.82, 1.2)) == ()
    (fault,) = get_faults(render_subject(0.55, 1.55))
    assert "plays too fast" in fault


@pytest.mark.slow
def test_treadmill_walk_is_identified_without_speed(gallery):
    images = [draw_corridor(*helpers.FRAME_SIZE) for _ in range(4 * FPS)]
    for index, image in enumerate(images):
        draw_walker(image, Walker.from_seed(0), (160, 160), 115, index / FPS, palette=Palette.from_seed(0))
    (walk,), _ = find_walks_with_warnings(Frame(image, index / FPS) for index, image in enumerate(images))
    assert walk.heights_per_s is None
    assert "treadmill" in walk.warnings[0]
    (match,) = gallery.identify(walk)
    assert match.candidates[0].name == "p0"


@pytest.mark.parametrize("camera", [Camera(90, 20, 2.5), Camera(90, 45, 2), Camera(60, 30, 2)], ids=str)
def test_find_walks_sets_subject_upright_under_downward_camera(camera):
    frames = render_video([make_pass(6, camera=camera, height=0.5, floor=0.75)], helpers.FRAME_SIZE, FPS)
    walks, _ = find_walks_with_warnings(frames)
    walk = max(walks, key=lambda walk: walk.frames)
    assert assess(walk).usable
    leg_xs = [np.nonzero(part[:, 32:])[2].mean() for part in np.array_split(walk.silhouettes, 3)]
    assert np.ptp(leg_xs) < 3


def diagnose_orientation(frames):
    estimator = OrientationEstimator(detect_people)
    for frame in frames:
        estimator.add_sample(frame)
    return estimator.get_reason()


@pytest.mark.parametrize("camera", [Camera(90, 75, 4), Camera(45, 89, 3)], ids=str)
def test_overhead_camera_gives_no_walk_and_is_not_mistaken_for_rotation(camera):
    frames = list(render_video([make_pass(7, camera=camera, height=0.8, floor=0.55)], helpers.FRAME_SIZE, FPS))
    assert find_walks_with_warnings(frames)[0] == []
    assert "overhead" in diagnose_orientation(frames[2 * FPS :]).cause


def test_orientation_estimator_reports_rotation_only_for_rotated_video():
    frames = list(render_video([make_pass(0, camera=Camera(50, 35, 4))], helpers.FRAME_SIZE, fps=2))
    assert diagnose_orientation(frames) is None
    assert diagnose_orientation(frame.rotate_clockwise(90) for frame in frames).remedy == "pass --rotate 270"


def render_swaying_leaves():
    rng = np.random.default_rng(0)
    leaves = rng.normal((200, 80), (22, 35), (500, 2)), 1.5 * rng.random(500)
    colors = rng.integers((10, 60, 10), (60, 160, 70), (500, 3)).tolist()
    background = draw_corridor(*helpers.FRAME_SIZE)
    for time_s in np.arange(0, 5, 1 / FPS):
        image = background.copy()
        for (x, y), phase, color in zip(*leaves, colors, strict=True):
            center = int(x + (160 - y) / 12 * np.sin(5.5 * time_s + phase)), int(y)
            cv2.ellipse(image, center, (5, 3), 200 * phase, 0, 360, color, -1)
        yield Frame(image, time_s)


def test_swaying_leaves_give_no_walk_and_are_not_mistaken_for_rotation():
    frames = list(render_swaying_leaves())
    assert find_walks_with_warnings(frames)[0] == []
    assert diagnose_orientation(frames) is None
