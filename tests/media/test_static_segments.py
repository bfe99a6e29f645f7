from fractions import Fraction

import av
import helpers
import numpy as np
import pytest

from gaitprint import find_walks
from gaitprint.media.video_reader import read_video
from gaitprint.synthetic.video import render_video

FPS = 12


def encode_passes(path, passes, duration_s, encoder_options):
    with av.open(path, "w") as container:
        options = {"preset": "ultrafast", "bf": "2"} | encoder_options
        stream = container.add_stream("libx264", FPS, options, width=320, height=180)
        for index, frame in enumerate(render_video(passes, helpers.FRAME_SIZE, FPS, duration_s)):
            video_frame = av.VideoFrame.from_ndarray(frame.image, format="bgr24")
            video_frame.pts, video_frame.time_base = index, Fraction(1, FPS)
            container.mux(stream.encode(video_frame))
        container.mux(stream.encode())
    return path


def read_frames_by_number(path, *, skip_static_segments):
    warnings = []
    frames = list(read_video(path, "", None, warnings.append, skip_static_segments=skip_static_segments))
    assert not warnings
    return {frame.number: frame for frame in frames}


@pytest.mark.parametrize("file_name", ["clip.mp4", "clip.mkv", "clip.ts"])
def test_read_video_skips_static_segments_and_preserves_other_frames(tmp_path, file_name):
    passes = [helpers.make_pass(0, start_s=15.3), helpers.make_pass(1, start_s=37.9, height=0.9, floor=0.97)]
    path = encode_passes(tmp_path / file_name, passes, 55, {"g": "24"})
    all_frames = read_frames_by_number(path, skip_static_segments=False)
    retained_frames = read_frames_by_number(path, skip_static_segments=True)
    assert len(retained_frames) < 0.7 * len(all_frames)
    for number, frame in retained_frames.items():
        assert frame.time_s == all_frames[number].time_s
        assert (frame.image == all_frames[number].image).all()
    for walk_pass in passes:
        start_s, end_s = walk_pass.start_s + 0.3, walk_pass.compute_end_s(16 / 9)
        required_numbers = {number for number, frame in all_frames.items() if start_s < frame.time_s < end_s}
        assert required_numbers <= retained_frames.keys()


@pytest.mark.slow
def test_static_segment_skipping_preserves_walks_of_small_subjects(tmp_path):
    small_pass = helpers.make_pass(1, start_s=30, height=0.3, palette=helpers.DARK_PALETTE)
    path = encode_passes(tmp_path / "clip.mp4", [helpers.make_pass(0, start_s=14), small_pass], 50, {"g": "12"})
    actual_walks = list(find_walks(path))
    expected_walks = list(find_walks(read_frames_by_number(path, skip_static_segments=False).values()))
    assert len(actual_walks) == len(expected_walks) == 2
    for actual, expected in zip(actual_walks, expected_walks, strict=True):
        assert (actual.start_s, actual.end_s) == pytest.approx((expected.start_s, expected.end_s), abs=0.1)


@pytest.mark.parametrize(
    "encoder_options",
    [{"g": "60"}, {"g": "24", "x264-params": "open-gop=1:bframes=2:b-adapt=0"}],
    ids=["long_gop", "open_gop"],
)
def test_read_video_subsamples_static_frames_of_long_or_open_gops(tmp_path, encoder_options):
    walk_pass = helpers.make_pass(0, start_s=15.3)
    path = encode_passes(tmp_path / "clip.mp4", [walk_pass], 32, encoder_options)
    numbers = read_frames_by_number(path, skip_static_segments=True).keys()
    assert len(numbers) < 0.5 * 32 * FPS
    assert max(np.diff(list(numbers))) == FPS / 2
    assert numbers >= set(range(round((walk_pass.start_s + 0.5) * FPS), round(walk_pass.compute_end_s(16 / 9) * FPS)))
