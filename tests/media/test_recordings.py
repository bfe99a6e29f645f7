"""Video as recorders write it: pauses, offsets, repeated frames, several streams, and Matroska without a duration."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import InputError
from gaitprint.media.frames import Frame
from gaitprint.media.repeated_frames import RepeatedFrameFilter
from gaitprint.media.video_reader import count_video_frames, read_video

AUDIO_RATE_HZ = 48_000
MATROSKA_LAYOUTS = pytest.mark.parametrize(
    "layout", [{"audio_s": 5}, {"container_options": {"live": "1"}}], ids=["with_audio", "no_duration"]
)


def render_bar(left=None, clock_s=None, size=(160, 120)):
    """Return an image with a person-sized bar at x = `left` and a burned-in clock; None omits either."""
    image = np.full((120, 160, 3), 50, np.uint8)
    if left is not None:
        image[30:100, left : left + 24] = 220
    if clock_s is not None:
        cv2.putText(image, f"12:00:{clock_s:02}", (4, 12), cv2.FONT_HERSHEY_PLAIN, 0.9, (255, 255, 255))
    return cv2.resize(image, size)


def render_pass(frame_count=40, step_px=2, **options):
    return [render_bar(5 + step_px * index, **options) for index in range(frame_count)]


def encode_recording(path, *video_streams, times_s=None, fps=25, audio_s=0, container_options=None):
    """Encode each list of images in `video_streams` as a stream, beside `audio_s` seconds of silence."""
    with av.open(path, "w", container_options=container_options or {}) as container:
        options = {"preset": "ultrafast", "crf": "14", "g": "25"}
        streams = [
            container.add_stream("libx264", fps, options, width=images[0].shape[1], height=images[0].shape[0])
            for images in video_streams
        ]
        for stream in streams:
            stream.codec_context.time_base = Fraction(1, 3000)
        if audio_s:
            audio_stream = container.add_stream("pcm_s16le", AUDIO_RATE_HZ, layout="mono")
        for index in range(10 * audio_s):
            audio_frame = av.AudioFrame.from_ndarray(np.zeros((1, AUDIO_RATE_HZ // 10), np.int16), layout="mono")
            audio_frame.sample_rate, audio_frame.pts = AUDIO_RATE_HZ, index * AUDIO_RATE_HZ // 10
            container.mux(audio_stream.encode(audio_frame))
        for stream, images in zip(streams, video_streams, strict=True):
            for index, image in enumerate(images):
                frame = av.VideoFrame.from_ndarray(image, format="bgr24")
                frame.pts = round(3000 * (index / fps if times_s is None else times_s[index]))
                frame.time_base = Fraction(1, 3000)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    return path


def read_frames(path, fps=None, **options):
    warnings = []
    return list(read_video(path, "clip", fps, warnings.append, **options)), warnings


def assert_times(path, expected_times_s, fps=None):
    frames, warnings = read_frames(path, fps)
    assert [frame.time_s for frame in frames] == pytest.approx(list(expected_times_s), abs=0.002)
    assert warnings == []


@pytest.mark.parametrize("pause_s", [3, 1200, 90_000])
def test_read_video_keeps_pause_between_recordings(tmp_path, pause_s):
    times_s = np.r_[np.arange(40) / 25, pause_s + np.arange(40) / 25]
    assert_times(encode_recording(tmp_path / "a.mkv", 2 * render_pass(), times_s=times_s), times_s)


def test_read_video_keeps_pause_between_motion_at_different_locations(tmp_path):
    images = [*render_pass(10, step_px=12), *render_pass(10, step_px=12)]
    images[10][30:100, 113:137] = 220  # the first person is still there, so both changes have the same area
    images[10][30:100, 5:29] = 220
    times_s = np.r_[np.arange(10) / 10, 60 + np.arange(10) / 10]
    assert_times(encode_recording(tmp_path / "a.mkv", images, times_s=times_s, fps=10), times_s)


def test_read_video_keeps_idle_rate_with_burned_in_clock(tmp_path):
    idle_times_s = np.arange(0, 40, 2)
    images = [render_bar(clock_s=time_s) for time_s in idle_times_s] + render_pass(clock_s=40)
    times_s = np.r_[idle_times_s, 40 + np.arange(40) / 25]
    assert_times(encode_recording(tmp_path / "a.mkv", images, times_s=times_s), times_s)


def test_read_video_counts_from_first_frame(tmp_path):
    times_s = 2 + np.arange(40) / 25
    assert_times(encode_recording(tmp_path / "cut.mkv", render_pass(), times_s=times_s), times_s - 2)
    assert_times(encode_recording(tmp_path / "audio-first.mkv", render_pass(), times_s=times_s, audio_s=4), times_s - 2)


def test_read_video_ignores_fps_for_valid_high_frame_rate(tmp_path):
    path = encode_recording(tmp_path / "a.mp4", render_pass(120, step_px=1), fps=120)
    assert_times(path, [frame.time_s for frame in read_frames(path)[0]], fps=25)
    assert read_frames(path, fps=25)[0][-1].time_s < 1


@MATROSKA_LAYOUTS
def test_read_video_warns_only_for_truncated_matroska(tmp_path, layout):
    path = encode_recording(tmp_path / "a.mkv", render_pass(100, step_px=1), **layout)
    assert_times(path, np.arange(100) / 25)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    frames, (warning,) = read_frames(path)
    assert 20 < len(frames) < 100
    assert "cut off" in warning


@MATROSKA_LAYOUTS
def test_read_video_reports_progress_and_cancels_for_matroska(tmp_path, layout):
    path = encode_recording(tmp_path / "a.mkv", render_pass(100, step_px=1), **layout)
    fractions = []
    read_frames(path, on_progress=fractions.append)
    assert fractions == sorted(fractions)
    assert 0.2 < fractions[50] < 0.8
    assert fractions[-1] == 1

    def cancel(fraction):
        raise TimeoutError

    with pytest.raises(TimeoutError):
        read_frames(path, on_progress=cancel)


@pytest.mark.parametrize("layout", [{"audio_s": 35}, {"container_options": {"live": "1"}}], ids=["audio", "live"])
def test_read_video_skips_static_segments_of_matroska(tmp_path, layout):
    path = encode_recording(tmp_path / "a.mkv", [render_bar(size=(64, 48))] * 35 * 25, **layout)
    frames, warnings = read_frames(path, skip_static_segments=True)
    assert len(frames) < 10 * 25
    assert warnings == []


def test_read_video_selects_main_stream_after_substream(tmp_path):
    path = encode_recording(tmp_path / "a.mp4", render_pass(size=(80, 60)), render_pass())
    frames, (warning,) = read_frames(path)
    assert frames[0].image.shape == (120, 160, 3)
    assert "1: 80x60, 2: 160x120" in warning
    assert "--video-stream" in warning


def test_read_video_requires_choice_between_equal_streams(tmp_path):
    path = encode_recording(tmp_path / "a.mp4", [render_bar()] * 30, render_pass())
    with pytest.raises(InputError, match=r"1: 160x120, 2: 160x120.*--video-stream"):
        read_frames(path)
    with pytest.raises(InputError, match="no stream 3"):
        read_frames(path, stream_number=3)
    frames, warnings = read_frames(path, stream_number=2)
    assert (len(frames), warnings) == (40, [])
    assert count_video_frames(path, "clip", stream_number=1) == 30


def test_read_video_spreads_frames_over_padding(tmp_path):
    originals = render_pass(40, step_px=3)
    images = [originals[10 * (index // 25) + min(index % 25, 9)] for index in range(100)]
    frames, (warning,) = read_frames(encode_recording(tmp_path / "a.mp4", images))
    assert [frame.time_s for frame in frames[10:40]] == pytest.approx(np.arange(10, 40) / 10, abs=0.002)
    assert [frame.time_s for frame in frames[:10]] == pytest.approx(np.arange(10) / 10, abs=0.07)
    assert "spaced evenly" in warning


def test_read_video_leaves_gap_for_freeze(tmp_path):
    originals = render_pass(90, step_px=1)
    images = [originals[25 * (index // 25) + min(index % 25, 14)] for index in range(90)]
    frames, (warning,) = read_frames(encode_recording(tmp_path / "a.mp4", images))
    expected_times_s = [index / 25 for index in range(90) if index % 25 < 15]
    assert [frame.time_s for frame in frames] == pytest.approx(expected_times_s)
    assert "freezes 3 times" in warning


def test_read_video_keeps_static_frames_around_motion(tmp_path):
    images = [render_bar(clock_s=index // 25) for index in range(60)] + render_pass() + [render_bar()] * 40
    assert_times(encode_recording(tmp_path / "a.mp4", images), np.arange(140) / 25)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 30)), max_size=20))
def test_repeated_frame_filter_preserves_order(steps_and_repeat_counts):
    lefts = np.cumsum([step for step, _ in steps_and_repeat_counts], dtype=int)
    images = map(render_bar, np.repeat(2 * lefts, [count for _, count in steps_and_repeat_counts]))
    frames = [Frame(image, index / 25, number=index + 1) for index, image in enumerate(images)]
    filtered = list(RepeatedFrameFilter().filter_frames(frames))
    assert (np.diff([(frame.time_s, frame.number) for frame in filtered], axis=0) > 0).all()
