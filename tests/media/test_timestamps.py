"""Timestamp correction, and detection of incorrect frame rates from cadence."""

from fractions import Fraction

import av
import helpers
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import Walk, assess
from gaitprint.media.timestamps import TimestampCorrector
from gaitprint.media.video_reader import read_video

FRAME_INDICES = np.arange(75)


def encode_moving_bar(path, timestamps_ms=None, x264_params="bframes=0"):
    """Encode a bar that moves 1 px per frame to `path`. `timestamps_ms` overrides the packet timestamps."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"crf": "12", "x264-params": x264_params})
        stream.codec_context.height, stream.codec_context.width = 120, 160
        packets = []
        for index in FRAME_INDICES:
            image = np.full((120, 160, 3), 50, np.uint8)
            image[20:100, index + 10 : index + 40] = 220
            packets += stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24"))
        for index, packet in enumerate(packets + stream.encode()):
            if timestamps_ms is not None:
                packet.time_base = Fraction(1, 1000)
                packet.pts = packet.dts = int(timestamps_ms[index])
            container.mux(packet)
    return path


def read_times_and_warnings(path, fps=None):
    warnings = []
    return [frame.time_s for frame in read_video(path, "clip", fps, warnings.append)], warnings


def test_read_video_orders_timestamps_of_avi_with_b_frames(tmp_path):
    path = encode_moving_bar(tmp_path / "a.avi", x264_params="bframes=2:b-adapt=0")
    assert read_times_and_warnings(path) == (pytest.approx(FRAME_INDICES / 25), [])


def test_read_video_applies_fps_to_elementary_stream(tmp_path):
    times_s, _ = read_times_and_warnings(encode_moving_bar(tmp_path / "a.h264"), fps=12.5)
    assert times_s == pytest.approx(FRAME_INDICES / 12.5)


@pytest.mark.parametrize(
    "timestamps_ms",
    [
        pytest.param(FRAME_INDICES // 25 * 1000 + FRAME_INDICES % 25, id="bursts"),
        pytest.param(FRAME_INDICES, id="stalled"),
        pytest.param(40 * FRAME_INDICES + (FRAME_INDICES > 30) * 3_600_000, id="1_hour_jump"),
        pytest.param(40 * FRAME_INDICES + (FRAME_INDICES > 30) * 5000, id="5_second_jump"),
    ],
)
def test_read_video_corrects_invalid_timestamps_with_one_warning(tmp_path, timestamps_ms):
    times_s, warnings = read_times_and_warnings(encode_moving_bar(tmp_path / "a.mkv", timestamps_ms))
    assert times_s == pytest.approx(FRAME_INDICES / 25, abs=0.01)
    assert len(warnings) == 1


def test_timestamp_corrector_preserves_gap_at_discontinuous_content():
    corrector = TimestampCorrector(0.04)
    timestamps_s = [0, 0.04, 9.04]
    times_s = [corrector.correct_timestamp(timestamp_s, lambda: False) for timestamp_s in timestamps_s]
    assert times_s == pytest.approx(timestamps_s)
    assert corrector.warning is None


@given(st.lists(st.none() | st.floats(0, 1e5), max_size=60))
def test_timestamp_corrector_returns_strictly_increasing_times(timestamps_s):
    corrector = TimestampCorrector(0.04)
    times_s = [corrector.correct_timestamp(timestamp_s, lambda: True) for timestamp_s in timestamps_s]
    assert (np.diff(times_s) > 0).all()


@pytest.mark.parametrize("color_matrix", ["YCgCo", "bt2020c", "ICtCp"])
def test_read_video_decodes_rare_color_matrix(tmp_path, color_matrix):
    path = encode_moving_bar(tmp_path / "a.mp4", x264_params=f"colormatrix={color_matrix}")
    assert next(read_video(path, "clip", None, print)).image[60, 20] == pytest.approx([220] * 3, abs=6)


@pytest.mark.parametrize("subject_index", range(4))
@pytest.mark.parametrize("fps", [25, 12.5])
def test_assess_estimates_cadence_within_3_percent(subject_index, fps):
    quality = assess(Walk.from_silhouettes(helpers.make_masks(subject_index, duration_s=4, fps=fps), fps))
    assert quality.steps_per_min == pytest.approx(120 / helpers.Walker.from_seed(subject_index).gait.cycle_s, rel=0.03)


@pytest.mark.parametrize(("fps", "expected_option"), [(6, "--speed 4"), (50, "--speed 0.5")])
def test_assess_recommends_speed_option_for_implausible_cadence(fps, expected_option):
    (fault,) = assess(Walk.from_silhouettes(helpers.make_masks(0, duration_s=4), fps)).faults
    assert expected_option in fault


def test_assess_accepts_slow_cadence():
    assert not assess(Walk.from_silhouettes(helpers.make_masks(0, duration_s=4), fps=15)).faults
