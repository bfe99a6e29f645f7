"""Tests of `StreamRecognizer`, on synthetic walkers with exact boxes and masks unless a test renders video."""

from dataclasses import replace
from itertools import zip_longest

import helpers
import numpy as np
import pytest
import supervision as sv
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from benchmarks.tracked_scene import Sprite, TrackedScene
from gaitprint import Detections, Gallery, InputError, Reading, StreamRecognizer, UsageError
from gaitprint.preprocessing.tracking.detections_input import validate_detections

FPS = 25
SCENE = TrackedScene((720, 280))
STEP_PX = 3
STRANGER_INDEX = 9
RED, BLUE = (40, 40, 180), (170, 70, 30)


@pytest.fixture(scope="module")
def site_gallery(tmp_path_factory):
    """Yield a gallery of p0 to p2, which tests must not modify."""
    with Gallery.open(tmp_path_factory.mktemp("site") / "site.gait", create=True) as gallery:
        for subject_index in range(3):
            gallery.enroll(f"p{subject_index}", helpers.make_walk(subject_index, 1))
        yield gallery


def make_track(subject_index, track_id=7, duration_s=2.6, left=580, top=145, color=RED):
    """Return one sprite per frame of a subject who walks leftward from `left`."""
    masks = helpers.make_masks(subject_index, duration_s=duration_s)
    return [Sprite(track_id, mask, left - STEP_PX * index, top, color) for index, mask in enumerate(masks)]


def draw_frames(*tracks):
    return [SCENE.draw_frame(filter(None, sprites)) for sprites in zip_longest(*tracks)]


def run_stream(recognizer, frames):
    """Return the live identities of each frame, and all final identities."""
    results = [recognizer.update(frame, detections) for frame, detections in frames]
    finals = [identity for result in results for identity in result if identity.is_final]
    return [[item for item in result if not item.is_final] for result in results], finals + recognizer.finish()


def list_names(live_identities, track_id=7):
    return [item.name for identities in live_identities for item in identities if item.track_id == track_id]


def test_update_names_each_caller_track_during_its_walk(site_gallery):
    tracks = make_track(0, 0), make_track(STRANGER_INDEX, 2**40, top=5), make_track(2, 31, left=300)
    frames = draw_frames(*tracks)
    live, finals = run_stream(StreamRecognizer(site_gallery, color_order="bgr"), frames)
    for identities, (_, detections) in zip(live, frames, strict=True):
        assert [identity.track_id for identity in identities] == [0, 2**40, 31]
        assert np.array_equal([identity.box_xyxy for identity in identities], detections.xyxy)
    assert [(identity.name, identity.chance) for identity in live[FPS]] == [(None, None)] * 3
    assert [identity.name for identity in live[round(2.5 * FPS)]] == ["p0", None, "p2"]
    assert live[-1][0].chance <= 0.01 < live[-1][1].chance
    assert not any(list_names(live, 2**40))
    assert {identity.track_id: identity.name for identity in finals} == {0: "p0", 2**40: None, 31: "p2"}


def test_final_identities_equal_identify_with_masks(site_gallery, tmp_path):
    frames = draw_frames(make_track(1) + [None] * 35, make_track(STRANGER_INDEX, 9, top=5))
    labels = [(item.mask * item.tracker_id[:, None, None]).sum(axis=0).astype(np.uint8) for _, item in frames]
    reading = Reading(masks=helpers.write_frames(tmp_path / "masks", labels))
    matches = site_gallery.identify([frame[..., ::-1] for frame, _ in frames], reading=reading)
    recognizer = StreamRecognizer(site_gallery, color_order="bgr")
    _, finals = run_stream(recognizer, frames)
    assert [match.name for match in matches] == ["p1", None]
    assert [(item.track_id, item.name, item.chance, item.match.walk.digest) for item in finals] == [
        (match.walk.track, match.name, match.chance, match.walk.digest) for match in matches
    ]
    assert recognizer.finish() == []


@pytest.mark.slow
def test_builtin_tracker_names_in_view_and_equals_identify(site_gallery):
    frames = helpers.render_rgb_frames(helpers.make_pass(1, start_s=1.5))
    (match,) = site_gallery.identify(frames, provisional=True)
    live, (final,) = run_stream(StreamRecognizer(site_gallery), [(frame, None) for frame in frames])
    assert (final.track_id, final.name, final.chance) == (match.walk.track, "p1", match.chance)
    named_s = next(index for index, identities in enumerate(live) if identities and identities[0].name) / FPS
    assert named_s == next(entry.time_s for entry in match.timeline if entry.name)
    assert named_s < min(match.walk.start_s + 2.5, match.walk.end_s + 0.3)


@pytest.mark.slow
def test_supervision_boxes_without_masks_are_segmented(site_gallery):
    frames = draw_frames([None] * 35 + make_track(2))
    boxes_only = [
        (frame, sv.Detections(item.xyxy, tracker_id=item.tracker_id) if len(item.xyxy) else sv.Detections.empty())
        for frame, item in frames
    ]
    _, (final,) = run_stream(StreamRecognizer(site_gallery, color_order="bgr"), boxes_only)
    assert (final.track_id, final.match.candidates[0].name) == (7, "p2")
    assert final.match.walk.frames > 55


@pytest.mark.parametrize(
    ("left", "color", "max_delay_s"),
    [
        pytest.param(200, RED, 0, id="position"),
        pytest.param(385, BLUE, 0.28, id="color"),
        pytest.param(385, RED, 2.4, id="gait-only"),
    ],
)
def test_identity_switch_withdraws_name(site_gallery, left, color, max_delay_s):
    first, second = make_track(0), make_track(STRANGER_INDEX, left=left, color=color, duration_s=2.6 + max_delay_s)
    live, finals = run_stream(StreamRecognizer(site_gallery, color_order="bgr"), draw_frames(first + second))
    names = list_names(live)
    assert names[len(first) - 1] == "p0"
    assert not any(names[len(first) + round(max_delay_s * FPS) :])
    assert finals[-1].name is None
    assert all(item.match.walk.end_s < len(first) / FPS + max_delay_s / 2 for item in finals if item.name)


def test_identity_switch_to_enrolled_subject_names_both_walks(site_gallery):
    frames = draw_frames(make_track(0) + make_track(1, left=385, color=BLUE))
    live, finals = run_stream(StreamRecognizer(site_gallery, color_order="bgr"), frames)
    assert list_names(live)[-1] == "p1"
    assert [(identity.name, identity.match.pooled) for identity in finals] == [("p0", 1), ("p1", 1)]


def test_long_walk_keeps_its_name(site_gallery):
    live, finals = run_stream(StreamRecognizer(site_gallery), draw_frames(make_track(1, duration_s=7)))
    assert set(list_names(live)[round(2.5 * FPS) :]) == {"p1"}
    assert [identity.name for identity in finals] == ["p1"]


def test_forgotten_subject_loses_provisional_name(tmp_path):
    *frames, last_frame = draw_frames(make_track(0))
    with Gallery.open(tmp_path / "lab.gait", create=True) as gallery:
        gallery.enroll("p0", helpers.make_walk(0, 1))
        recognizer = StreamRecognizer(gallery)
        assert [recognizer.update(*frame) for frame in frames][-1][0].name == "p0"
        gallery.forget("p0")
        assert recognizer.update(*last_frame)[0].name is None
        assert [identity.match.reason for identity in recognizer.finish()] == ["nobody is enrolled"]


def test_tracks_without_walk_end_with_one_final_identity(site_gallery):
    standing = [replace(make_track(0)[0], track_id=1)] * FPS
    frames = draw_frames(standing + [None] * 30, make_track(1, 2, top=5)[:3])
    blank = Detections(np.array([[10, 10, 50, 110]]), np.array([3]), np.zeros((1, 280, 720), bool))
    recognizer = StreamRecognizer(site_gallery)
    results = [recognizer.update(*frame) for frame in [(frames[-1][0], blank), *frames]]
    finals = {item.track_id: item for result in results for item in result if item.is_final}
    assert sorted(finals) == [1, 2, 3]
    assert not any(identity.name or identity.match for identity in finals.values())
    assert finals[1].rejected_track.track == 1
    assert recognizer.finish() == []


def list_invalid_calls(frame, detections):
    """Return (arguments of `update`, expected message) pairs that differ from a valid call in one argument."""
    box, mask = detections.xyxy, detections.mask
    invalid_detections = [
        ({"xyxy": box[:, :3]}, r"detections.xyxy: .*\(n, 4\), got float64 \(1, 3\)"),
        ({"xyxy": box.astype(str)}, r"detections.xyxy: expected numbers"),
        ({"xyxy": [[1, 2, 3, 4], [1]]}, r"detections.xyxy: .*not convertible"),
        ({"xyxy": box * np.nan}, r"detections.xyxy: expected finite values, got \(nan, .* row 0"),
        ({"xyxy": box[:, [2, 1, 0, 3]]}, r"detections.xyxy: expected left <= right"),
        ({"xyxy": box + 720}, r"detections.xyxy: expected a box in the frame of shape \(280, 720\)"),
        ({"xyxy": box / 720}, r"detections.xyxy: expected pixel coordinates"),
        ({"tracker_id": None}, r"detections.tracker_id: expected integers of shape \(1,\), got None"),
        ({"tracker_id": np.array([7, 8])}, r"detections.tracker_id: .*\(1,\), got int64 \(2,\)"),
        ({"tracker_id": np.array([7.5])}, r"detections.tracker_id: expected integers"),
        ({"xyxy": box.repeat(2, 0), "tracker_id": [7, 7]}, r"detections.tracker_id: .*duplicate 7"),
        ({"mask": mask[:, :100]}, r"detections.mask: .*\(1, 280, 720\), got bool \(1, 100, 720\)"),
        ({"mask": mask.astype(np.float32)}, r"detections.mask: expected bool or uint8 .*got float32"),
    ]
    return [
        *(((frame, replace(detections, **fields)), message) for fields, message in invalid_detections),
        ((frame, box), r"detections: expected an object with xyxy and tracker_id, got ndarray"),
        ((frame / 255, detections), r"frame: expected uint8 .*got float64 \(280, 720, 3\)"),
        ((frame[..., :2], detections), r"frame: expected uint8 .*got uint8 \(280, 720, 2\)"),
        ((None, detections), r"frame: expected uint8"),
        ((frame[:100], detections), r"frame: expected shape \(280, 720, 3\) .*got \(100, 720, 3\)"),
        ((frame, detections, 0.0), r"time_s: expected a time after the previous frame's .*got 0.0"),
        ((frame, detections, np.nan), r"time_s: expected a finite number"),
        ((frame, detections, "1"), r"time_s: expected a finite number"),
    ]


def test_invalid_call_names_the_argument_and_has_no_effect(site_gallery):
    frames = draw_frames(make_track(1))
    expected_live, expected_finals = run_stream(StreamRecognizer(site_gallery), frames)
    recognizer = StreamRecognizer(site_gallery)
    for frame in frames[:20]:
        recognizer.update(*frame)
    for arguments, expected_message in list_invalid_calls(*frames[20]):
        with pytest.raises(InputError, match=expected_message):
            recognizer.update(*arguments)
    assert run_stream(recognizer, frames[20:]) == (expected_live[20:], expected_finals)


@pytest.mark.parametrize("empty", [None, [], Detections(np.empty((0, 4)), None), sv.Detections.empty()])
def test_frame_without_detections_continues_the_tracks(site_gallery, empty):
    frames = draw_frames(make_track(1))
    frames[10:12] = [(frame, empty) for frame, _ in frames[10:12]]
    live, finals = run_stream(StreamRecognizer(site_gallery, provisional=False), frames)
    assert live[10] == live[11] == []
    assert not any(list_names(live))
    assert [(identity.track_id, identity.name) for identity in finals] == [(7, "p1")]


def test_update_accepts_wall_clock_times_and_reused_buffers(site_gallery):
    frames = draw_frames(make_track(1))
    frame_buffer, mask_buffer = np.empty_like(frames[0][0]), np.empty_like(frames[0][1].mask)
    recognizer = StreamRecognizer(site_gallery)
    for index, (frame, detections) in enumerate(frames):
        frame_buffer[:], mask_buffer[:] = frame, detections.mask
        identities = recognizer.update(frame_buffer, replace(detections, mask=mask_buffer), 1.8e9 + index / FPS)
    assert [identity.name for identity in identities + recognizer.finish()] == ["p1", "p1"]


def test_large_frames_with_masks_keep_colors_and_coordinates(site_gallery):
    scene, recognizer = TrackedScene((1280, 720)), StreamRecognizer(site_gallery)
    scene_frames = (scene.draw_frame([sprite]) for sprite in make_track(1, left=1100, top=500, color=BLUE)[:40])
    for frame, detections in scene_frames:
        recognizer.update(frame[..., ::-1], detections)
    (final,) = recognizer.finish()
    assert final.box_xyxy == tuple(detections.xyxy[0])
    assert final.match.walk.colors[0].argsort().tolist() == np.argsort(BLUE).tolist()


def test_untracked_rows_are_ignored_and_float_ids_accepted():
    boxes = np.array([[-5, 10, 20, 60], [0, 0, 9, 9], [5, 5, 30, 200]], np.float32)
    validated = validate_detections(Detections(boxes, np.array([4.0, -1, -1], np.float32)), (100, 100))
    assert {number: box.tolist() for number, box in validated.boxes_xyxy.items()} == {4: [-5, 10, 20, 60]}


@given(arrays(np.float32, st.tuples(st.integers(0, 3), st.just(4))), st.lists(st.integers(-2, 3), max_size=3))
def test_validated_boxes_are_finite_ordered_and_unchanged(boxes, track_ids):
    try:
        validated = validate_detections(Detections(boxes, np.array(track_ids)), (100, 100))
    except InputError as error:
        assert error.source.startswith("detections.")
        return
    for number, box in validated.boxes_xyxy.items():
        assert np.array_equal(box, boxes[track_ids.index(number)])
        assert np.isfinite(box).all()
        assert (box[:2] <= box[2:]).all()


@pytest.mark.parametrize("arguments", [{"color_order": "yuv"}, {"fps": 0}, {"far": 2}, {"top": 0}])
def test_invalid_constructor_argument_is_named(site_gallery, arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        StreamRecognizer(site_gallery, **arguments)
