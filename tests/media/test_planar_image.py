"""On-demand color conversion, compared with FFmpeg's conversion of whole frames."""

import av
import cv2
import numpy as np
import pytest
from av.video.reformatter import ColorRange, Colorspace
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitprint.media.frame_conversion import FrameConverter
from gaitprint.media.frames import WORKING_PIXELS, convert_array_to_frame


def make_smooth_image(width, height):
    colors = np.random.default_rng(0).integers(20, 235, (4, 6, 3), np.uint8)
    return cv2.resize(colors, (width, height))


def compute_mean_error(actual, expected):
    return cv2.absdiff(actual, expected).mean()


@pytest.mark.parametrize(
    ("format_name", "colorspace", "color_range"),
    [
        ("yuv420p", Colorspace.ITU601, ColorRange.MPEG),
        ("yuv420p", Colorspace.ITU709, ColorRange.MPEG),
        ("yuv422p", Colorspace.ITU601, ColorRange.JPEG),
        ("yuv420p10le", Colorspace.ITU709, ColorRange.MPEG),
        ("yuv420p10le", Colorspace.ITU709, ColorRange.JPEG),
        ("nv12", Colorspace.ITU601, ColorRange.MPEG),
        ("rgb24", None, None),
    ],
)
def test_frame_converter_recovers_source_colors(format_name, colorspace, color_range):
    expected = make_smooth_image(192, 128)
    source = av.VideoFrame.from_ndarray(expected, format="bgr24")
    decoded = source.reformat(format=format_name, dst_colorspace=colorspace, dst_color_range=color_range)
    frame = FrameConverter(decoded, 1, "clip", WORKING_PIXELS)(decoded, 0, 1)
    assert compute_mean_error(frame.image, expected) < 1.5


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(0.3, 3), st.floats(0, 1), st.sampled_from([(640, 360), (1280, 720), (2562, 1441)]))
def test_sample_region_equals_region_of_whole_image(step, relative_offset, size):
    frame = convert_array_to_frame(make_smooth_image(*size), 0, "frames", color_order="bgr")
    left, top = relative_offset * (np.array(frame.size) - 64 * step)
    to_image = np.array([[step, 0, left], [0, step, top], [0, 0, 1]])
    whole_image = make_smooth_image(*frame.size)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    expected = cv2.warpAffine(whole_image, to_image[:2], (64, 64), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    assert compute_mean_error(frame.planar_image.sample_region(to_image, (64, 64)), expected) < 1.5


@pytest.mark.parametrize("size", [(64, 48), (1280, 720)])
@pytest.mark.parametrize("color_order", ["rgb", "bgr"])
def test_convert_array_to_frame_copies_reused_buffer(size, color_order):
    array = np.full((*size[::-1], 4), (200, 100, 50, 255), np.uint8)
    frame = convert_array_to_frame(array, 0, "frames", color_order=color_order)
    array[:] = 0
    expected = (200, 100, 50) if color_order == "bgr" else (50, 100, 200)
    assert frame.image[0, 0].tolist() == pytest.approx(expected, abs=2)
