import contextlib
import io
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gaitprint import InputError
from gaitprint.media.video_reader import read_video


def render_pattern(bar_offset, width=96, height=64):
    """Return an RGB image with a white bar shifted by `bar_offset` px and a red orientation marker at the top left."""
    image = np.full((height, width, 3), 50, np.uint8)
    image[24:56, 20 + bar_offset : 30 + bar_offset] = 255
    image[:12, :12] = (255, 0, 0)
    return image


PATTERNS = [render_pattern(index) for index in range(25)]


def encode_video(
    path,
    images,
    codec="libx264",
    pixel_format="yuv420p",
    timestamps_ms=None,
    configure_stream=None,
    encoder_options=None,
    container_options=None,
):
    with av.open(str(path), "w", container_options=container_options or {}) as container:
        stream = container.add_stream(codec, rate=25, options=encoder_options or {})
        encoder = stream.codec_context
        encoder.height, encoder.width = images[0].shape[:2]
        encoder.pix_fmt = pixel_format
        if timestamps_ms:
            encoder.time_base = Fraction(1, 1000)
        if configure_stream:
            configure_stream(stream)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
            frame.pts = timestamps_ms[index] if timestamps_ms else index
            frame.time_base = Fraction(1, 1000 if timestamps_ms else 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_frames_and_warnings(clip):
    warnings = []
    return list(read_video(clip, str(clip), None, warnings.append)), warnings


def assert_decodes_to_patterns(path):
    frames, warnings = read_frames_and_warnings(path)
    assert warnings == []
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(25) / 25, abs=0.002)
    assert np.abs(frames[9].image[:64, :96, ::-1].astype(int) - PATTERNS[9]).mean() < 4


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("quarter_turns", [0, 1, 2, 3])
def test_read_video_applies_display_matrix(tmp_path, quarter_turns, mirror):
    def set_display_matrix(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=mirror)

    images = [np.rot90(image[:, ::-1] if mirror else image, -quarter_turns) for image in PATTERNS]
    assert_decodes_to_patterns(encode_video(tmp_path / "a.mp4", images, configure_stream=set_display_matrix))


def test_read_video_accepts_non_utf8_metadata(tmp_path):
    def set_title(stream):
        stream.metadata.update(title="camera")

    path = encode_video(tmp_path / "a.avi", PATTERNS, "mpeg4", configure_stream=set_title)
    assert b"camera" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"camera", "caméra".encode("latin-1")))
    assert_decodes_to_patterns(path)


@pytest.mark.parametrize(
    ("file_name", "codec", "pixel_format"),
    [
        ("a.h264", "libx264", "yuv420p"),
        ("a.mov", "libx265", "yuv420p10le"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.ts", "libx264", "yuv420p"),
        ("a.mp4", "libsvtav1", "yuv420p"),
    ],
)
def test_read_video_decodes_common_codecs_and_containers(tmp_path, file_name, codec, pixel_format):
    assert_decodes_to_patterns(encode_video(tmp_path / file_name, PATTERNS, codec, pixel_format))


def test_read_video_decodes_odd_frame_size(tmp_path):
    images = [render_pattern(index, 97, 65) for index in range(25)]
    assert_decodes_to_patterns(encode_video(tmp_path / "a.mp4", images, pixel_format="yuv444p"))


def test_read_video_decodes_gif(tmp_path):
    first_image, *other_images = map(Image.fromarray, PATTERNS)
    first_image.save(tmp_path / "a.gif", save_all=True, append_images=other_images, duration=40)
    assert_decodes_to_patterns(tmp_path / "a.gif")


def test_read_video_corrects_sample_aspect_ratio(tmp_path):
    def set_aspect_ratio(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    images = [image[:, ::2] // 2 + image[:, 1::2] // 2 for image in PATTERNS]
    assert_decodes_to_patterns(encode_video(tmp_path / "a.mp4", images, configure_stream=set_aspect_ratio))


def test_read_video_preserves_variable_frame_rate(tmp_path):
    timestamps_ms = [30 * index for index in range(12)] + [400 + 90 * index for index in range(13)]
    frames, _ = read_frames_and_warnings(encode_video(tmp_path / "a.mkv", PATTERNS, timestamps_ms=timestamps_ms))
    assert [round(1000 * frame.time_s) for frame in frames] == timestamps_ms


def test_read_video_keeps_initial_size_after_resolution_change(tmp_path):
    upscaled_images = [np.kron(image, np.ones((2, 2, 1), "u1")) for image in PATTERNS]
    paths = encode_video(tmp_path / "1x.h264", PATTERNS), encode_video(tmp_path / "2x.h264", upscaled_images)
    frames, _ = read_frames_and_warnings(io.BytesIO(b"".join(path.read_bytes() for path in paths)))
    assert len(frames) == 50
    assert {frame.image.shape for frame in frames} == {(64, 96, 3)}


def test_read_video_deinterlaces_frames(tmp_path):
    is_odd_row = np.arange(64)[:, None, None] % 2
    images = [np.where(is_odd_row, render_pattern(offset + 5), render_pattern(offset)) for offset in range(0, 60, 10)]
    path = encode_video(tmp_path / "a.ts", images, encoder_options={"x264-params": "tff=1", "crf": "8"})
    frames, _ = read_frames_and_warnings(path)
    assert len(frames) == 6
    assert np.abs(np.diff(frames[3].image[30:50].astype(int), axis=0)).mean() < 3


@pytest.mark.parametrize("file_name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_read_video_returns_frames_and_warning_for_truncated_file(tmp_path, file_name):
    noise_images = list(np.random.default_rng(0).integers(0, 255, (50, 64, 96, 3), np.uint8))
    container_options = {"movflags": "faststart"} if file_name == "a.mp4" else None
    path = encode_video(tmp_path / file_name, noise_images, container_options=container_options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 7])
    frames, warnings = read_frames_and_warnings(path)
    assert 10 < len(frames) < 40
    assert "cut off" in warnings[0]


@pytest.mark.parametrize("file_name", ["12:30:00.mp4", "file:x.mp4", "still%d.mp4", "步态.mp4"])
def test_read_video_treats_file_name_literally(tmp_path, monkeypatch, file_name):
    monkeypatch.chdir(tmp_path)
    shutil.move(encode_video(tmp_path / "a.mp4", PATTERNS), file_name)
    assert_decodes_to_patterns(file_name)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        pytest.param(b"", "is empty", id="empty"),
        pytest.param(b"words\n" * 900, "not a video", id="text"),
        pytest.param(b"ffconcat version 1.0\nfile real.mp4\n", "not a video", id="playlist"),
        pytest.param(None, "No such file", id="missing"),
    ],
)
def test_read_video_rejects_non_video_input(tmp_path, content, expected_message):
    encode_video(tmp_path / "real.mp4", PATTERNS)
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=expected_message):
        read_frames_and_warnings(tmp_path / "a.mp4")


def test_read_video_returns_increasing_times_or_input_error_for_corrupt_file(tmp_path):
    content = encode_video(tmp_path / "a.mp4", PATTERNS).read_bytes()

    @given(st.integers(0, len(content) - 1), st.binary(min_size=1, max_size=8))
    def check_corruption(offset, replacement):
        corrupt_content = content[:offset] + replacement + content[offset + len(replacement) :]
        with contextlib.suppress(InputError):
            frames, _ = read_frames_and_warnings(io.BytesIO(corrupt_content))
            assert np.all(np.diff([frame.time_s for frame in frames]) > 0)

    check_corruption()
