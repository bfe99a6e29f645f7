"""Synthetic clips for the video benchmarks. A clip that already exists in its directory is reused."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np

from gaitprint.media.frames import Frame
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.outfit import Palette
from gaitprint.synthetic.video import Pass, draw_walker, render_video

SUBJECT_INDEX = 7
DURATION_S = 6
SIZE_720P, SIZE_1080P, SIZE_4K = (1280, 720), (1920, 1080), (3840, 2160)
_H264_OPTIONS = {"preset": "veryfast", "crf": "21"}
_MOVING_CAMERA_FPS = 30
_START_OFFSET_HEIGHTS = 0.35  # a pass starts this far outside the frame, in body heights
_SPARSE_SEGMENT_S, _SPARSE_SEGMENT_COUNT = 6, 20
_SPARSE_OPTIONS = {"g": "50", "sc_threshold": "0"}
_NIGHT_GAIN, _NIGHT_NOISE_LEVELS = 0.25, 4
# The feet's (x, y) and the height, as fractions of the frame: two people cut by the bottom edge, one by a side.
_BYSTANDERS = ((0.14, 1.55, 0.8), (0.86, 1.6, 0.85), (0.995, 0.7, 0.4))
_SWAY_WIDTHS, _SWAY_RAD_PER_S = 0.03, 1.3


def _make_pass(subject_index: int, **options: float) -> Pass:
    return Pass(Walker.from_seed(subject_index), Palette.from_seed(subject_index), **options)


def _write_once(
    path: Path, render: Callable[[], Iterable[Frame]], fps: int = 25, codec: str = "libx264", **options: str
) -> Path:
    """Encode the frames from `render` to `path`, unless it exists."""
    if path.exists():
        return path
    partial_path = path.with_suffix(".partial")
    with av.open(partial_path, "w", format="mp4") as container:
        stream = container.add_stream(codec, fps, _H264_OPTIONS | options)
        for frame in render():
            if not stream.codec_context.is_open:
                stream.width, stream.height = frame.size
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.image, format="bgr24")))
        container.mux(stream.encode())
    return partial_path.rename(path)


def _render_single_subject(size: tuple[int, int], fps: int = 25, duration_s: float = DURATION_S) -> Iterator[Frame]:
    return render_video([_make_pass(SUBJECT_INDEX, height=0.5)], size, fps, duration_s)


def write_single_subject_clip(
    directory: Path, size: tuple[int, int], duration_s: float = DURATION_S, fps: int = 25, codec: str = "libx264"
) -> Path:
    """Write a clip of `size` (width, height) in which one subject is visible for almost all of `duration_s`."""
    path = directory / f"{size[1]}p{fps}-{duration_s:g}s-{codec}.mp4"
    options = {"x265-params": "log-level=error"} if codec == "libx265" else {}
    return _write_once(path, partial(_render_single_subject, size, fps, duration_s), fps, codec, **options)


def write_night_clip(directory: Path) -> Path:
    """Write a dark 720p clip of one subject, with sensor noise."""

    def render_frames() -> Iterator[Frame]:
        cv2.setRNGSeed(0)
        noise = np.empty((*SIZE_720P[::-1], 3), np.int16)
        for frame in _render_single_subject(SIZE_720P):
            cv2.randn(noise, (0,) * 3, (_NIGHT_NOISE_LEVELS,) * 3)
            yield Frame(cv2.addWeighted(frame.image, _NIGHT_GAIN, noise, 1, 0, dtype=cv2.CV_8U), frame.time_s)

    return _write_once(directory / "night.mp4", render_frames)


def write_bystander_clip(directory: Path) -> Path:
    """Write a 720p clip in which two subjects cross once, and three bystanders move at the frame's edges."""
    passes = [_make_pass(SUBJECT_INDEX, height=0.5, floor=0.72), _make_pass(2, leftward=False, height=0.4, floor=0.62)]
    bystanders = [(Walker.from_seed(index), Palette.from_seed(index)) for index in range(11, 14)]
    width, height = SIZE_720P

    def render_frames() -> Iterator[Frame]:
        for frame in render_video(passes, SIZE_720P, duration_s=DURATION_S):
            for index, ((walker, palette), (x, y, stature)) in enumerate(zip(bystanders, _BYSTANDERS, strict=True)):
                sway = _SWAY_WIDTHS * stature * np.sin(_SWAY_RAD_PER_S * frame.time_s + index)
                feet_xy = (x + sway) * width, y * height
                draw_walker(frame.image, walker, feet_xy, stature * height, frame.time_s, 30 * index, palette)
            yield frame

    return _write_once(directory / "bystanders.mp4", render_frames)


def write_moving_camera_clip(directory: Path) -> Path:
    """Write a 720p clip at 30 fps from a camera that keeps the subject centered."""
    width, height = SIZE_720P
    subject_pass = _make_pass(SUBJECT_INDEX)
    body_height_px = subject_pass.height * height

    def render_frames() -> Iterator[Frame]:
        for frame in render_video([subject_pass], (3 * width, height), _MOVING_CAMERA_FPS, DURATION_S):
            distance_px = round((subject_pass.walker.speed * frame.time_s - _START_OFFSET_HEIGHTS) * body_height_px)
            left = int(np.clip(3 * width - distance_px - width // 2, 0, 2 * width))
            yield Frame(np.ascontiguousarray(frame.image[:, left : left + width]), frame.time_s)

    return _write_once(directory / "moving-camera.mp4", render_frames, _MOVING_CAMERA_FPS)


def write_sparse_clip(directory: Path, repeat_count: int, has_long_gops: bool = False) -> Path:
    """Write `repeat_count` times two minutes of 720p, with a subject in 5% of it and a keyframe every 2 or 6 s."""
    name, options = ("long-gop", {}) if has_long_gops else ("sparse", _SPARSE_OPTIONS)
    render_empty = partial(render_video, [], SIZE_720P, duration_s=_SPARSE_SEGMENT_S)
    empty = _write_once(directory / f"{name}-empty.mp4", render_empty, **options)
    occupied = _write_once(directory / f"{name}-occupied.mp4", partial(_render_single_subject, SIZE_720P), **options)
    segments = [empty] * _SPARSE_SEGMENT_COUNT
    segments[_SPARSE_SEGMENT_COUNT // 2] = occupied
    return _concatenate_clips(segments * repeat_count, directory / f"{name}-x{repeat_count}.mp4")


def write_repeated_clip(clip: Path, repeat_count: int) -> Path:
    return _concatenate_clips([clip] * repeat_count, clip.with_name(f"{clip.stem}-x{repeat_count}.mp4"))


def _concatenate_clips(clips: list[Path], path: Path) -> Path:
    """Join `clips`, which share their encoder settings, into `path` without re-encoding, unless it exists."""
    if path.exists():
        return path
    partial_path = path.with_suffix(".partial")
    with av.open(clips[0]) as template, av.open(partial_path, "w", format="mp4") as target:
        stream = target.add_stream_from_template(template.streams.video[0])
        offset_ticks = 0
        for clip in clips:
            with av.open(clip) as source:
                for packet in filter(lambda packet: packet.size, source.demux(video=0)):
                    packet.pts += offset_ticks
                    packet.dts += offset_ticks
                    packet.stream = stream
                    target.mux(packet)
                offset_ticks += source.streams.video[0].duration
    return partial_path.rename(path)
