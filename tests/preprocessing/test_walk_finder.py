"""Walk extraction from synthetic video and masks, and the reasons reported when it fails."""

import cv2
import helpers
import numpy as np
import pytest
from helpers import FRAME_SIZE, find_walks_with_warnings, make_pass, render_rgb_frames

from gaitprint import Walk, WalkFinder, assess
from gaitprint.features.resampling import resample_walk
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.clutter import draw_distractor, sample_background
from gaitprint.synthetic.outfit import Palette
from gaitprint.synthetic.video import draw_corridor, draw_walker


def compute_ground_truth_iou(walk, subject_index):
    """Return the soft IoU between the mean silhouette of `walk` and the ground truth of `subject_index`."""
    actual = resample_walk(walk).mean(axis=0)
    expected = resample_walk(helpers.make_walk(subject_index)).mean(axis=0)
    return np.minimum(actual, expected).sum() / np.maximum(actual, expected).sum()


def assert_single_walk(frames, min_iou=0.8, **options):
    """Assert that `frames` contain exactly one usable walk that matches subject 0, and return it."""
    (walk,), _ = find_walks_with_warnings(frames, **options)
    assert assess(walk).usable
    assert compute_ground_truth_iou(walk, 0) > min_iou
    return walk


def render_static_shot(draw_foreground, duration_s):
    """Return `duration_s` seconds of a corridor at 25 fps, calling `draw_foreground(frame, time_s)` on each frame."""
    frames = list(draw_corridor(*FRAME_SIZE)[None].repeat(round(25 * duration_s), axis=0))
    for index, frame in enumerate(frames):
        draw_foreground(frame, index / 25)
    return frames


def draw_standing_subject(frame, time_s):
    if time_s > 2.5:
        draw_walker(frame, Walker.from_seed(0), (150, 160), 110, 0.3, 90, Palette())


@pytest.mark.parametrize("leftward", [True, False])
def test_find_walks_extracts_one_complete_walk_in_either_direction(leftward):
    walk = assert_single_walk(render_rgb_frames(make_pass(0, leftward=leftward)))
    assert assess(walk).direction == ("left" if leftward else "right")
    assert walk.boxes_xyxy[:, 0].min() > 0
    assert walk.boxes_xyxy[:, 2].max() < FRAME_SIZE[0]
    assert assess(walk).height_px == pytest.approx(0.62 * FRAME_SIZE[1], rel=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("fps", [15, 60])
def test_find_walks_time_range_is_independent_of_frame_rate(fps):
    actual = assert_single_walk(render_rgb_frames(make_pass(0), fps=fps), fps=fps)
    expected = assert_single_walk(render_rgb_frames(make_pass(0)))
    assert (actual.start_s, actual.end_s) == pytest.approx((expected.start_s, expected.end_s), abs=0.25)


def test_find_walks_detects_subject_visible_in_first_frame():
    assert assert_single_walk(render_rgb_frames(make_pass(0, start_s=-1.0))).start_s < 0.2


def test_find_walks_tolerates_sudden_illumination_change():
    frames = render_rgb_frames(make_pass(0))
    frames[60:] = [(frame * 0.55).astype(np.uint8) for frame in frames[60:]]
    assert assert_single_walk(frames).frames > 50


def test_find_walks_segments_low_contrast_clothing():
    palette = Palette(top=(190, 198, 205), trousers=(135, 140, 150))
    assert_single_walk(render_rgb_frames(make_pass(0, palette=palette)), min_iou=0.75)


@pytest.mark.slow
@pytest.mark.parametrize(
    "get_camera_offset",
    [
        pytest.param(lambda time_s, rng: rng.normal(10, 2, 2), id="shake"),
        pytest.param(lambda time_s, rng: (60 - 12 * time_s, 10), id="pan"),
    ],
)
def test_find_walks_compensates_for_camera_motion(get_camera_offset):
    rng = np.random.default_rng(0)
    texture = sample_background(np.random.default_rng(3), 400)[:200].astype(np.uint8)
    background = cv2.addWeighted(texture, 0.4, draw_corridor(400, 200), 0.6, 0)
    frames = []
    for index in range(130):
        image = background.copy()
        make_pass(0, height=0.55).draw_frame(image, index / 25)
        x, y = get_camera_offset(index / 25, rng)
        frames.append(cv2.warpAffine(image, np.array([[1, 0, -x], [0, 1, -y]]), FRAME_SIZE))
    assert_single_walk(frames)


def test_find_walks_reports_no_person_under_random_camera_motion():
    rng = np.random.default_rng(0)
    texture = cv2.resize(rng.integers(0, 255, (40, 60, 3), np.uint8), (1200, 800))
    frames = [texture[y : y + FRAME_SIZE[1], x : x + FRAME_SIZE[0]] for y, x in rng.integers(0, 600, (60, 2))]
    walks, warnings = find_walks_with_warnings(frames)
    assert not walks
    assert "no person was detected" in warnings[0]


def test_find_walks_splits_track_at_stop_and_turn():
    subject = Walker.from_seed(0)

    def draw_subject(frame, time_s):
        walking_s = min(time_s, 2.5) + max(time_s - 4.0, 0)  # stops from 2.5 s to 4 s, and turns at 6 s
        x = 30 + 75 * subject.speed * (4.5 - abs(walking_s - 4.5))
        draw_walker(frame, subject, (x, 160), 75, walking_s, 270 if walking_s < 4.5 else 90, Palette())

    walks, _ = find_walks_with_warnings(render_static_shot(draw_subject, 9))
    assert [assess(walk).direction for walk in walks] == ["right", "right", "left"]


@pytest.mark.slow
def test_find_walks_avoids_identity_switch_when_subjects_cross():
    leftward_pass = make_pass(0, height=0.45)
    rightward_pass = make_pass(1, height=0.45, leftward=False, palette=Palette(top=(30, 30, 190)))
    walks, _ = find_walks_with_warnings(render_rgb_frames(leftward_pass, rightward_pass))
    assert {walk.mirrored for walk in walks} == {False, True}
    for walk in walks:
        x_offsets = np.diff(walk.boxes_xyxy[::6, ::2].mean(axis=1))
        assert np.all((x_offsets > 0) == walk.mirrored)
        assert compute_ground_truth_iou(walk, int(walk.mirrored)) > 0.75


@pytest.mark.parametrize(("object_type", "size_px"), [("car", 50), ("dog", 50), ("cyclist", 100), ("box", 100)])
def test_find_walks_rejects_non_pedestrian_objects(object_type, size_px):
    def draw_object(frame, time_s):
        mask = np.zeros(frame.shape[:2], np.uint8)
        draw_distractor(mask, object_type, (380 - 110 * time_s, 160), size_px, 6 * time_s)
        frame[mask > 0] = (60, 40, 90)

    walks, warnings = find_walks_with_warnings(render_static_shot(draw_object, 4))
    assert not walks
    assert "no walk found" in warnings[0]


@pytest.mark.parametrize(
    ("render_frames", "expected_message"),
    [
        (lambda: render_rgb_frames(duration_s=2), "no motion was detected"),
        (lambda: render_rgb_frames(make_pass(0, start_s=-2), duration_s=0.5), "four steps"),
        (lambda: render_rgb_frames(make_pass(0, height=0.8, floor=1.15)), "head and feet"),
        (lambda: render_static_shot(draw_standing_subject, 4), "is not walking"),
    ],
    ids=["no-motion", "too-short", "truncated", "standing"],
)
def test_find_walks_reports_reason_for_no_walk(render_frames, expected_message):
    walks, warnings = find_walks_with_warnings(render_frames())
    assert not walks
    assert expected_message in warnings[0]


def test_walk_finder_returns_walk_before_stream_ends():
    finder = WalkFinder()
    subject_pass = make_pass(0)
    frames = render_rgb_frames(subject_pass, duration_s=subject_pass.compute_end_s(16 / 9) + 5)
    assert len([walk for frame in frames for walk in finder.push(frame)]) == 1
    assert finder.finish() == []


@pytest.mark.parametrize(
    ("masks", "expected_message"),
    [
        pytest.param(helpers.make_masks(0)[:12], "gait cycle", id="short"),
        pytest.param(helpers.make_masks(0)[:1].repeat(60, axis=0), "leg motion is not periodic", id="motionless"),
        pytest.param(helpers.make_masks(0)[:, ::3, ::3], "pixels tall", id="small"),
    ],
)
def test_assess_reports_failed_quality_check(masks, expected_message):
    assert expected_message in assess(Walk.from_silhouettes(masks)).faults[0]


def test_find_walks_uses_custom_segmenter(tmp_path):
    segmenter_path = helpers.write_threshold_segmenter(tmp_path / "threshold.onnx")
    assert_single_walk(render_rgb_frames(make_pass(0, palette=helpers.DARK_PALETTE)), segmenter=segmenter_path)


def test_find_walks_splits_mask_sequence_with_two_passes():
    leftward_masks, rightward_masks = helpers.make_masks(0), helpers.make_masks(1)[:, :, ::-1]
    blank_masks = 0 * leftward_masks[:40]
    walks, _ = find_walks_with_warnings(np.concatenate([leftward_masks, blank_masks, rightward_masks]))
    assert [(walk.number, walk.mirrored, walk.frames) for walk in walks] == [(1, False, 65), (2, True, 65)]


def test_find_walks_keeps_approaching_subject_out_of_background():
    def draw_subject(frame, time_s):
        distance = 9 - 1.2 * (time_s - 2)
        if time_s > 2:
            draw_walker(frame, Walker.from_seed(2), (160, 70 + 300 / distance), 480 / distance, time_s, 0, Palette())

    (walk,), _ = find_walks_with_warnings(render_static_shot(draw_subject, 6.8))
    assert assess(walk).direction == "frontal"
    assert assess(walk).usable
    assert walk.start_s < 2.5
