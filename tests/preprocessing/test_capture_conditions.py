"""Walk extraction under camera motion and image distortion, and from external tracks. All scenes are synthetic."""

import tracemalloc
from functools import partial

import cv2
import helpers
import numpy as np
import pytest
from helpers import FRAME_SIZE, find_walks_with_warnings, make_pass, render_rgb_frames
from PIL import Image

from gaitprint import InputError, assess, find_walks, load_method
from gaitprint.core.silhouettes import extract_person_mask
from gaitprint.core.track import TrackObservation
from gaitprint.media.frames import Frame
from gaitprint.preprocessing.background.estimator import BackgroundEstimator
from gaitprint.preprocessing.sequences.rectification import Distortion, rectify_pass
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.clutter import draw_distractor, sample_background
from gaitprint.synthetic.outfit import Palette
from gaitprint.synthetic.video import draw_corridor, draw_walker, render_video

pytestmark = pytest.mark.slow


def compute_similarity(first_walk, second_walk):
    first_embedding, second_embedding = load_method().encode([first_walk, second_walk])
    return first_embedding @ second_embedding


def compute_max_impostor_similarity(walk):
    """Return the highest similarity of `walk` to subjects 1 to 5."""
    return max(compute_similarity(walk, helpers.make_walk(subject_index)) for subject_index in range(1, 6))


@pytest.fixture(scope="module")
def reference_walk():
    """The walk of subject 0 from a static camera without distortion."""
    return next(find_walks(render_rgb_frames(make_pass(0))))


def render_tracking_shot(draw_foreground, duration_s=4.0, camera_stop_s=np.inf):
    """Render a camera that moves past two background layers until `camera_stop_s`; parallax defeats any one model."""
    rng = np.random.default_rng(5)
    far_layer, near_layer = (
        cv2.addWeighted(sample_background(rng, 900).astype(np.uint8)[:180], 0.4, draw_corridor(900, 180), 0.6, 0)
        for _ in range(2)
    )
    frames = []
    for time_s in np.arange(0, duration_s, 1 / 25):
        moving_s = min(time_s, camera_stop_s)
        frame = far_layer[:, 560 - round(40 * moving_s) :][:, :320].copy()
        frame[120:] = near_layer[120:, 560 - round(95 * moving_s) :][:, :320]
        draw_foreground(frame, time_s)
        frames.append(frame[..., ::-1])
    return frames


def apply_roll(frames, degrees):
    rotation = cv2.getRotationMatrix2D((FRAME_SIZE[0] / 2, FRAME_SIZE[1] / 2), degrees, 1)
    return [cv2.warpAffine(frame, rotation, FRAME_SIZE, borderMode=cv2.BORDER_REPLICATE) for frame in frames]


def halve_width(frames):
    return [cv2.resize(frame, (160, 180), interpolation=cv2.INTER_AREA) for frame in frames]


def add_floor_reflection(frames):
    floor_y = round(0.88 * FRAME_SIZE[1])
    background = render_rgb_frames(duration_s=0.04)[0].astype(float)
    padded_frames = [cv2.copyMakeBorder(frame, 0, 80, 0, 0, cv2.BORDER_REPLICATE).astype(float) for frame in frames]
    for padded, frame in zip(padded_frames, frames, strict=True):
        padded[floor_y : floor_y + 100] += 0.6 * (frame - background)[floor_y - 100 : floor_y][::-1]
    return [padded.clip(0, 255).astype(np.uint8) for padded in padded_frames]


def add_flicker(frames):
    rows = np.arange(FRAME_SIZE[1])[:, None, None]
    return [
        (frame * (1 + 0.2 * np.sin(rows / 12 + 1.3 * index))).clip(0, 255).astype(np.uint8)
        for index, frame in enumerate(frames)
    ]


def estimate_backgrounds(images):
    """Return the `FrameContext` of each of `images`, at 25 fps."""
    estimator = BackgroundEstimator()
    frames = (Frame(image, index / 25) for index, image in enumerate(images))
    contexts = [context for frame in frames for context in estimator.push_frame(frame)]
    return [*contexts, *estimator.flush()]


def test_find_walks_handles_camera_that_follows_subject(reference_walk):
    def draw_subject(frame, time_s):
        draw_walker(frame, Walker.from_seed(0), (160 + 8 * np.sin(time_s), 160), 115, time_s, 90, Palette.from_seed(0))

    (walk,), _ = find_walks_with_warnings(render_tracking_shot(draw_subject))
    assert assess(walk).usable
    assert walk.end_s - walk.start_s > 3
    assert compute_similarity(walk, reference_walk) > compute_max_impostor_similarity(walk)


def test_find_walks_detects_subject_followed_along_textureless_wall(reference_walk):
    frames = np.full((75, 180, 320, 3), 190, np.uint8)
    for index, frame in enumerate(frames):
        draw_walker(frame, Walker.from_seed(0), (160, 160), 115, index / 25, 90, Palette.from_seed(0))
    (walk,), _ = find_walks_with_warnings(frames[..., ::-1])
    assert compute_similarity(walk, reference_walk) > 0.6


def test_find_walks_keeps_track_when_camera_stops():
    subject = Walker.from_seed(0)

    def draw_subject(frame, time_s):
        draw_walker(
            frame, subject, (270 - 100 * subject.speed * max(time_s - 3, 0), 160), 100, time_s, 90, Palette.from_seed(0)
        )

    walks, _ = find_walks_with_warnings(render_tracking_shot(draw_subject, duration_s=5.5, camera_stop_s=3))
    assert len({walk.track for walk in walks}) == 1
    assert walks[0].start_s < 1
    assert walks[-1].end_s > 5


@pytest.mark.parametrize("object_type", [None, "car", "dog"])
def test_find_walks_returns_nothing_for_moving_camera_without_people(object_type):
    def draw_object(frame, time_s):
        if object_type:
            mask = np.zeros(frame.shape[:2], np.uint8)
            draw_distractor(mask, object_type, (160, 160), 60, 6 * time_s)
            frame[mask > 0] = (60, 40, 90)

    walks, _ = find_walks_with_warnings(render_tracking_shot(draw_object))
    assert not walks


@pytest.mark.parametrize(
    ("distort_frames", "leftward"),
    [
        pytest.param(partial(apply_roll, degrees=8), True, id="roll-leftward"),
        pytest.param(partial(apply_roll, degrees=8), False, id="roll-rightward"),
        pytest.param(halve_width, True, id="half-width"),
        pytest.param(add_floor_reflection, True, id="floor-reflection"),
        pytest.param(add_flicker, True, id="flicker"),
    ],
)
def test_find_walks_corrects_image_distortion(reference_walk, distort_frames, leftward):
    (walk,), _ = find_walks_with_warnings(distort_frames(render_rgb_frames(make_pass(0, leftward=leftward))))
    assert assess(walk).usable
    assert compute_similarity(walk, reference_walk) > 0.6


def test_find_walks_restores_body_area_in_half_width_video(reference_walk):
    (walk,), _ = find_walks_with_warnings(halve_width(render_rgb_frames(make_pass(0))))
    assert walk.silhouettes.mean() == pytest.approx(reference_walk.silhouettes.mean(), rel=0.05)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_find_walks_suggests_rotate_option_for_rotated_video(reference_walk, quarter_turns):
    frames = [np.rot90(frame, quarter_turns) for frame in render_rgb_frames(make_pass(0))]
    walks, warnings = find_walks_with_warnings(frames)
    assert walks == []
    assert f"--rotate {90 * quarter_turns}" in warnings[0]
    walks, _ = find_walks_with_warnings(frames, rotate=90 * quarter_turns)
    assert walks[0].digest == reference_walk.digest


def test_identify_does_not_misidentify_subject_with_occluded_shins(gallery):
    frames = np.array(render_rgb_frames(make_pass(0)))
    frames[:, 132:] = 140
    assert {match.name for match in gallery.identify(frames)} <= {"p0", None}


def test_find_walks_separates_subjects_walking_side_by_side():
    second_pass = make_pass(0, start_s=0.4, floor=0.84, palette=Palette(top=(30, 30, 190)))
    walks, _ = find_walks_with_warnings(render_rgb_frames(make_pass(0), second_pass))
    assert len({walk.track for walk in walks if walk.frames > 40}) == 2


def test_find_walks_excludes_frames_in_which_subjects_overlap():
    opposite_pass = make_pass(1, leftward=False, floor=0.86)
    (first, second), _ = find_walks_with_warnings(render_rgb_frames(make_pass(0), opposite_pass))
    _, first_indices, second_indices = np.intersect1d(first.frame_numbers, second.frame_numbers, return_indices=True)
    gaps_px = first.boxes_xyxy[first_indices, ::2].mean(axis=1) - second.boxes_xyxy[second_indices, ::2].mean(axis=1)
    assert np.abs(gaps_px).min() > 0.17 * 0.62 * FRAME_SIZE[1]


def test_find_walks_splits_circular_path_at_direction_reversal():
    def render_frame(time_s):
        frame = draw_corridor(*FRAME_SIZE)
        angle = 2 * np.pi * time_s / 9
        feet_xy = 160 + 110 * np.cos(angle), 150 + 8 * np.sin(angle)
        draw_walker(frame, Walker.from_seed(0), feet_xy, 100 + 10 * np.sin(angle), time_s, np.degrees(angle), Palette())
        return frame

    walks, _ = find_walks_with_warnings([render_frame(time_s) for time_s in np.arange(0, 9, 1 / 25)])
    assert [(walk.track, walk.mirrored) for walk in walks] == [(1, False), (1, True)]


def test_find_walks_reports_rejected_track_with_time_box_and_reason():
    visible_pass, truncated_pass = make_pass(0, height=0.4, floor=0.45), make_pass(1, floor=1.12, height=0.6)
    walks, warnings = find_walks_with_warnings(render_rgb_frames(visible_pass, truncated_pass))
    assert len(walks) == 1
    assert any(
        warning.startswith("person detected at") and "(x " in warning and "truncated by the frame edge" in warning
        for warning in warnings
    )


def test_find_walks_segments_small_subject_at_full_resolution():
    frames = render_video([make_pass(0, height=0.085, start_s=-8)], (1280, 720), duration_s=4)
    (walk,), _ = find_walks_with_warnings(frame.image[..., ::-1] for frame in frames)
    assert assess(walk).height_px == pytest.approx(61, rel=0.08)
    assert compute_similarity(walk, helpers.make_walk(0)) > compute_max_impostor_similarity(walk)


def test_cli_round_trips_tracks_through_mot_file(run_cli, clips, tmp_path):
    run_cli("extract", clips["pair"], tmp_path, "--format", "mot", exit_code=0)
    mot_rows = np.loadtxt(tmp_path / "pair.mp4.txt", delimiter=",")
    mot_rows[:, 1] += 40
    tracks_path = tmp_path / "external.txt"
    np.savetxt(tracks_path, mot_rows, "%g", ",")

    expected = run_cli("inspect", clips["pair"], "--json", exit_code=0).records
    actual = run_cli("inspect", clips["pair"], "--tracks", tracks_path, "--json", exit_code=0).records
    for records in (expected, actual):  # both passes end at about the same time, so their order may differ
        records.sort(key=lambda record: record["track"])
    assert [record["track"] for record in actual] == [record["track"] + 40 for record in expected]
    expected_boxes = np.array([record["box_xyxy"] for record in expected])
    assert np.array([record["box_xyxy"] for record in actual]) == pytest.approx(expected_boxes, abs=8)


def test_find_walks_uses_external_masks_and_requires_one_per_frame(reference_walk, tmp_path):
    frames = render_rgb_frames(make_pass(0))
    masks = [cv2.absdiff(frame, frames[0]).max(axis=2) > 45 for frame in frames]
    label_images = [Image.fromarray(mask * np.uint8(7)).convert("P") for mask in masks]
    mask_directory = helpers.write_frames(tmp_path / "masks", label_images)
    (walk,), _ = find_walks_with_warnings(frames, masks=mask_directory)
    assert (walk.track, walk.from_video) == (7, True)
    assert compute_similarity(walk, reference_walk) > 0.6

    (mask_directory / f"{len(frames)}.png").unlink()
    with pytest.raises(InputError, match=f"{len(frames) - 1} mask images, but the clip has {len(frames)} frames"):
        find_walks_with_warnings(frames, masks=mask_directory)


def test_inspect_reports_speed_and_stride_in_body_heights(run_cli, clips):
    subject = Walker.from_seed(0)
    (record,) = run_cli("inspect", clips["p0"], "--json", exit_code=0).records
    assert record["heights_per_s"] == pytest.approx(subject.speed, rel=0.06)
    assert record["stride_heights"] == pytest.approx(subject.speed * subject.gait.cycle_s, rel=0.08)


def test_find_walks_chunks_long_mask_sequence_in_bounded_memory():
    masks = np.tile(helpers.make_walk(0).silhouettes[:52], (60, 1, 1))
    frame_counts = []
    tracemalloc.start()
    try:
        for walk in find_walks(masks):
            assert len(load_method().describe(walk)) > 0
            frame_counts.append(walk.frames)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sum(frame_counts) == len(masks)
    assert max(frame_counts) <= 500
    assert peak_bytes < 6 * masks.nbytes


def test_rectify_pass_removes_roll_of_shaking_camera():
    mask = np.zeros((160, 160), np.uint8)
    mask[20:140, 70:90] = 255
    observations = []
    for index, roll_deg in enumerate([4, -4, -4, 4] * 3):
        rolled = cv2.warpAffine(mask, cv2.getRotationMatrix2D((80, 80), -roll_deg, 1), (160, 160))
        person_mask = extract_person_mask((rolled > 127).view(np.uint8))
        observations.append(TrackObservation.from_mask(person_mask, index / 25, index + 1, camera_roll_deg=roll_deg))
    for observation in rectify_pass(observations, Distortion()):
        top_x, bottom_x = (np.flatnonzero(observation.silhouette[row]).mean() for row in (4, 59))
        assert top_x == pytest.approx(bottom_x, abs=1)


def test_background_estimator_tolerates_flicker():
    contexts = estimate_backgrounds(add_flicker(render_rgb_frames(make_pass(0))))
    assert np.mean([context.has_static_background for context in contexts]) > 0.9


def test_background_model_reconstructs_scene_during_pan():
    panorama = sample_background(np.random.default_rng(1), 900).astype(np.uint8)[:360]
    images = [np.ascontiguousarray(panorama[:, 2 * index :][:, :640]) for index in range(40)]
    occluded_images = [image.copy() for image in images]
    for index, image in enumerate(occluded_images):
        image[100:300, 14 * index :][:, :60] = 0
    context = estimate_backgrounds(occluded_images)[20]
    actual = context.background.sample_region(context.to_background, (640, 360))
    assert np.percentile(cv2.absdiff(actual, images[20])[100:300, 280:340], 95) < 8


def test_background_estimator_has_no_latency_after_warmup():
    estimator = BackgroundEstimator()
    frames = list(render_video([make_pass(0, start_s=-1)], FRAME_SIZE, duration_s=4))
    output_times_s = [[context.pyramid.time_s for context in estimator.push_frame(frame)] for frame in frames]
    assert np.concatenate(output_times_s).tolist() == [frame.time_s for frame in frames]
    assert output_times_s[85:] == [[frame.time_s] for frame in frames[85:]]
