"""Boxes and masks from users' own trackers and segmenters."""

from fractions import Fraction

import av
import cv2
import helpers
import numpy as np
import pytest
from helpers import find_walks_with_warnings, make_pass

from gaitprint import InputError
from gaitprint.media.mask_directory import MaskDirectory
from gaitprint.media.mot import format_mot

FPS = 12


def render_frames_and_masks(*passes):
    frames = helpers.render_rgb_frames(*passes, fps=FPS)
    return frames, [(cv2.absdiff(frame, frames[0]).max(axis=2) > 60) * np.uint8(255) for frame in frames]


@pytest.fixture(scope="module")
def frames_and_masks():
    return render_frames_and_masks(make_pass(0, palette=helpers.DARK_PALETTE))


@pytest.fixture(scope="module")
def reference_walk(frames_and_masks):
    (walk,), _ = find_walks_with_warnings(frames_and_masks[0], fps=FPS)
    return walk


@pytest.fixture(scope="module")
def anamorphic_clip(frames_and_masks, tmp_path_factory):
    """The frames of `frames_and_masks`, stored at half their width with a sample aspect ratio of 2."""
    path = tmp_path_factory.mktemp("anamorphic") / "clip.mp4"
    width, height = helpers.FRAME_SIZE
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FPS, {"crf": "12"}, width=width // 2, height=height)
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        for frame in frames_and_masks[0]:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame[:, ::2].copy(), format="rgb24")))
        container.mux(stream.encode())
    return path


def load_mot_rows(walk):
    return np.loadtxt(format_mot([walk]).splitlines(), delimiter=",")


@pytest.mark.slow
def test_boxes_of_anamorphic_clip_are_in_stored_pixels(run_cli, anamorphic_clip, reference_walk, tmp_path):
    run_cli("extract", anamorphic_clip, tmp_path, "--format", "mot")
    tracks_path = tmp_path / "clip.mp4.txt"
    assert np.loadtxt(tracks_path, delimiter=",")[:, 2].max() < helpers.FRAME_SIZE[0] / 2
    (walk,), _ = find_walks_with_warnings(anamorphic_clip, tracks=tracks_path)
    assert walk.frames > 0.85 * reference_walk.frames


def test_masks_of_anamorphic_clip_are_widened(anamorphic_clip, frames_and_masks, reference_walk, tmp_path):
    helpers.write_frames(tmp_path, [mask[:, ::2] for mask in frames_and_masks[1]])
    (walk,), _ = find_walks_with_warnings(anamorphic_clip, masks=tmp_path)
    assert walk.warnings == ()
    assert walk.silhouettes.mean() == pytest.approx(reference_walk.silhouettes.mean(), rel=0.2)


def test_centers_without_header_are_refused(frames_and_masks, reference_walk, tmp_path):
    rows = load_mot_rows(reference_walk)
    rows[:, 2:4] += rows[:, 4:6] / 2
    np.savetxt(tmp_path / "tracks.txt", rows, "%g", ",")
    with pytest.raises(InputError, match=r"tracks.txt: line \d+ has the center"):
        find_walks_with_warnings(frames_and_masks[0], fps=FPS, tracks=tmp_path / "tracks.txt")


@pytest.mark.parametrize("box", [(20, 5, 12, 30), (0.5, 0.5, 1e-300, 1e-300)], ids=["elsewhere", "tiny"])
def test_boxes_without_person_are_blamed_on_table(frames_and_masks, reference_walk, tmp_path, box):
    rows = load_mot_rows(reference_walk)
    rows[3:, 2:6] = box
    np.savetxt(tmp_path / "tracks.txt", rows, "%g", ",")
    walks, (warning, *_) = find_walks_with_warnings(frames_and_masks[0], fps=FPS, tracks=tmp_path / "tracks.txt")
    assert walks == []
    assert "boxes contain no person, starting at line 4 of" in warning


@pytest.mark.slow
def test_binary_masks_give_each_person_a_track(tmp_path):
    first = make_pass(0, palette=helpers.DARK_PALETTE, height=0.5)
    oncoming = make_pass(1, palette=helpers.DARK_PALETTE, height=0.45, floor=0.82, leftward=False)
    following = helpers.make_next_pass(oncoming, 2, palette=helpers.DARK_PALETTE)
    frames, masks = render_frames_and_masks(first, oncoming, following)
    walks, _ = find_walks_with_warnings(frames, fps=FPS, masks=helpers.write_frames(tmp_path, masks))
    mirrored_by_track = {(walk.track, walk.mirrored) for walk in walks}
    assert len({walk.track for walk in walks}) == 3
    assert sorted(mirrored for _, mirrored in mirrored_by_track) == [False, False, True]


@pytest.mark.parametrize("extra_count", [-1, 5])
def test_wrong_mask_count_is_refused_with_both_counts(anamorphic_clip, frames_and_masks, tmp_path, extra_count):
    frame_count = len(frames_and_masks[0])
    helpers.write_frames(tmp_path, [np.zeros((18, 32), np.uint8)] * (frame_count + extra_count))
    with pytest.raises(InputError, match=f"{frame_count + extra_count} mask images.* {frame_count} frames"):
        find_walks_with_warnings(anamorphic_clip, masks=tmp_path)


def encode_as_cdnet(mask):
    labels = np.where(cv2.dilate(mask, np.ones((5, 5), np.uint8)), np.uint8(170), np.uint8(0)) | mask
    labels[:4], labels[-4:] = 85, 50
    return labels


@pytest.mark.parametrize(
    ("encode_mask", "suffix"),
    [
        pytest.param(lambda mask: mask > 0, "png", id="1_bit"),
        pytest.param(lambda mask: mask // 255, "png", id="0_and_1"),
        pytest.param(lambda mask: np.dstack([mask] * 3), "png", id="rgb"),
        pytest.param(lambda mask: mask, "jpg", id="jpeg"),
        pytest.param(encode_as_cdnet, "png", id="cdnet"),
    ],
)
def test_mask_directory_recognizes_foreground_masks(frames_and_masks, tmp_path, encode_mask, suffix):
    masks = frames_and_masks[1][15:20]
    helpers.write_frames(tmp_path, map(encode_mask, masks), "{}." + suffix)
    assert np.array_equal(MaskDirectory(tmp_path).read_mask(3), masks[2] > 0)


def test_mask_directory_keeps_gray_levels_as_track_numbers(tmp_path):
    labels = np.zeros((40, 90), np.uint8)
    labels[5:35, 5:15], labels[5:35, 30:40], labels[5:35, 40:50] = 85, 170, 255
    assert np.array_equal(MaskDirectory(helpers.write_frames(tmp_path, [labels])).read_mask(1), labels)
