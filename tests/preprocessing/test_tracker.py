"""`MaskTracker` on rectangles, with stub segmenters so that only the tracking logic decides the result."""

import numpy as np
import pytest
from helpers import FRAME_SIZE

from gaitprint.media.frames import Frame
from gaitprint.preprocessing.background.model import BackgroundModel, FrameContext, FramePyramid
from gaitprint.preprocessing.segmentation.crops import CROP_HEIGHT, CROP_WIDTH, PERSON_HEIGHT
from gaitprint.preprocessing.segmentation.segmenters import Segmenters
from gaitprint.preprocessing.tracking.tracker import MaskTracker

CONFIDENT_LOGIT = 9


def make_pyramid(boxes_xyxy, frame_index):
    image = np.full((*FRAME_SIZE[::-1], 3), 190, np.uint8)
    for left, top, right, bottom in boxes_xyxy:
        image[top:bottom, left:right] = 40
    frame = Frame(image, frame_index / 25, number=frame_index + 1)
    return FramePyramid(frame, image, 0, np.eye(3), is_registered=True)


def make_context(boxes_xyxy, frame_index=0):
    """Return a static-camera frame that shows `boxes_xyxy` as dark rectangles, with an exact background model."""
    empty = make_pyramid([], 0)
    return FrameContext(make_pyramid(boxes_xyxy, frame_index), BackgroundModel(empty, [empty], is_camera_static=True))


def make_tracker(segmenter):
    return MaskTracker(Segmenters(segmenter, segmenter), keep_patches=False)


def render_box_logits(box_xyxy, location):
    """Return confident logits for `box_xyxy` in the crop around `location`, with no other person in contact."""
    step = location.height / PERSON_HEIGHT
    xs = location.x + (np.arange(CROP_WIDTH) + 0.5 - CROP_WIDTH / 2) * step
    ys = location.y + (np.arange(CROP_HEIGHT) + 0.5 - CROP_HEIGHT / 2) * step
    left, top, right, bottom = box_xyxy
    logits = np.full((2, CROP_HEIGHT, CROP_WIDTH), -CONFIDENT_LOGIT, np.float32)
    logits[0, np.outer((top < ys) & (ys < bottom), (left < xs) & (xs < right))] = CONFIDENT_LOGIT
    return logits


def segment_reflected_person(context, location):
    """Return an uncertain thin mask for a full-height `location`, and a confident wider one at half height."""
    logits = np.full((2, CROP_HEIGHT, CROP_WIDTH), -CONFIDENT_LOGIT, np.float32)
    if location.height > 120:
        logits[0, 9:87, 28:36] = 1
    else:
        logits[0, 9:87, 28:42] = CONFIDENT_LOGIT
    return logits


def test_tracker_stores_no_observation_while_tracks_overlap():
    # Two people 100 px tall converge until they are 14 px apart: overlapping (under 17), but distinct (over 10).
    gaps_px = np.arange(80, 12, -2)

    def get_boxes(frame_index):
        half_gap_px = gaps_px[frame_index] // 2
        return [(x - 10, 40, x + 10, 140) for x in (160 - half_gap_px, 160 + half_gap_px)]

    def segment_nearest_box(context, location):
        left_box, right_box = get_boxes(context.pyramid.frame.number - 1)
        return render_box_logits(left_box if location.x < 160 else right_box, location)

    tracker = make_tracker(segment_nearest_box)
    for frame_index in range(len(gaps_px)):
        tracker.update_tracks(make_context(get_boxes(frame_index), frame_index))

    assert [track.number for track in tracker.tracks] == [1, 2]
    for track in tracker.tracks:
        stored_gaps_px = {gaps_px[observation.frame_number - 1] for observation in track.observations}
        assert stored_gaps_px >= set(gaps_px[gaps_px >= 20])
        assert 14 not in stored_gaps_px


def test_tracker_replaces_thin_mask_by_its_upper_half():
    tracker = make_tracker(segment_reflected_person)
    for frame_index in range(3):
        tracker.update_tracks(make_context([(152, 10, 168, 90), (158, 90, 162, 170)], frame_index))
    (track,) = tracker.tracks
    assert track.observations[0].box_xyxy[1::2] == pytest.approx([10, 90], abs=2)


def run_tracker(get_boxes, frame_count):
    """Track the rectangles `get_boxes(frame_index)`. Return the tracker and the (frame, box) indices it segmented."""
    calls = []

    def segment_nearest_box(context, location):
        frame_index = context.pyramid.frame.number - 1
        boxes = np.array(get_boxes(frame_index))
        box_index = int(np.abs(boxes[:, ::2].mean(axis=1) - location.x).argmin())
        calls.append((frame_index, box_index))
        return render_box_logits(boxes[box_index], location)

    tracker = make_tracker(segment_nearest_box)
    for frame_index in range(frame_count):
        tracker.update_tracks(make_context(get_boxes(frame_index), frame_index))
    return tracker, calls


@pytest.mark.parametrize("width_px", [10, 14])
def test_tracker_keeps_full_height_of_thin_symmetric_body(width_px):
    # As in half-width video, the area ratio (about 0.1) is that of a body together with its reflection.
    tracker, _ = run_tracker(lambda index: [(80 + 2 * index, 20, 80 + 2 * index + width_px, 150)], frame_count=20)
    (track,) = tracker.tracks
    assert track.number == 1
    assert len(track.observations) >= 15
    assert np.allclose([observation.box_xyxy[1::2] for observation in track.observations], [20, 150], atol=2)


def test_tracker_segments_pedestrian_once_per_frame_and_follows_truncated_bystander_by_box():
    def get_boxes(frame_index):
        return [(20 + frame_index, 40, 40 + frame_index, 140), (280 - frame_index, 130, 305 - frame_index, 180)]

    tracker, calls = run_tracker(get_boxes, 100)
    assert [frame_index for frame_index, box_index in calls if box_index == 0] == list(range(100))
    assert sum(box_index for _, box_index in calls) < 12
    pedestrian, bystander = tracker.tracks
    assert (len(pedestrian.observations), len(bystander.observations)) == (100, 0)
    assert tracker.get_boxes(99 / 25)[bystander.number] == pytest.approx(get_boxes(99)[1], abs=3)


def test_tracker_segments_standing_person_rarely_and_resumes_when_they_walk():
    def get_boxes(frame_index):
        left = 20 + 2 * max(frame_index - 150, 0)
        return [(left, 40, left + 20, 140)]

    tracker, calls = run_tracker(get_boxes, 190)
    frame_indices = {frame_index for frame_index, _ in calls}
    assert len(frame_indices & set(range(100, 150))) <= 6
    assert frame_indices >= set(range(168, 190))
    assert [track.number for track in tracker.tracks] == [1]


def test_tracker_joins_halves_of_body_that_motion_splits():
    def segment_crop_content(context, location):
        top, bottom = (40, 140) if location.height > 70 else (40, 85) if location.y < 90 else (97, 140)
        return render_box_logits((150, top, 170, bottom), location)

    tracker = make_tracker(segment_crop_content)
    for frame_index in range(6):
        tracker.update_tracks(make_context([(150, 40, 170, 85), (150, 97, 170, 140)], frame_index))
    (track,) = tracker.tracks
    assert track.observations[-1].box_xyxy[1::2] == pytest.approx([40, 140], abs=2)


def test_tracker_segments_moving_head_rarely():
    def get_boxes(frame_index):
        left = 100 + 2 * abs(frame_index % 20 - 10)
        return [(left, 130, left + 30, 170)]

    _, calls = run_tracker(get_boxes, 100)
    assert len(calls) < 25


def test_tracker_limits_rate_of_fragments_at_frame_edge_but_not_of_pedestrian():
    def get_boxes(frame_index):
        fragment_left = 250 + 25 * (frame_index // 5 % 2)
        pedestrian = [(220 - frame_index, 70, 240 - frame_index, 170)] if frame_index >= 51 else []
        return [(fragment_left, 150, fragment_left + 8, 180), *pedestrian]

    _, calls = run_tracker(get_boxes, 100)
    assert sum(box_index == 0 for _, box_index in calls) < 20
    assert {frame_index for frame_index, box_index in calls if box_index} >= set(range(54, 100))


def test_tracker_does_not_continue_truncated_track_with_shorter_person():
    def get_boxes(frame_index):
        left = 270 + 2 * frame_index
        return [(left, 30, left + 24, 160)] if frame_index < 16 else [(298, 45, 314, 125)]

    tracker, _ = run_tracker(get_boxes, 30)
    assert any(track.observations for track in tracker.tracks)
    for track in tracker.tracks:
        assert len({observation.box_xyxy[3] > 140 for observation in track.observations}) <= 1


def test_tracker_stores_pedestrian_soon_after_feet_clear_bottom_edge():
    def get_boxes(frame_index):
        bottom = 180 if frame_index < 60 else 175
        return [(40 + 2 * frame_index, 50, 62 + 2 * frame_index, bottom)]

    tracker, _ = run_tracker(get_boxes, 70)
    (track,) = tracker.tracks
    assert track.observations[0].frame_number <= 64
