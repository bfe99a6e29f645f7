"""Streaming video decoding to frames in display orientation."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import groupby, pairwise
from typing import BinaryIO

import av
import av.filter
from av.video.reformatter import Colorspace

from gaitprint.core.walk import DEFAULT_FPS
from gaitprint.errors import InputError
from gaitprint.media.containers import (
    get_declared_duration,
    has_incomplete_packet,
    open_binary_file,
    open_container,
    select_video_stream,
)
from gaitprint.media.frame_conversion import FrameConverter
from gaitprint.media.frame_differences import THUMBNAIL_SIZE, compute_change_mask, is_motion_continuous
from gaitprint.media.frames import MIN_FRAME_INTERVAL_S, WORKING_PIXELS, Frame, compute_downscale_factor
from gaitprint.media.repeated_frames import RepeatedFrameFilter
from gaitprint.media.static_segments import (
    GroupOfPictures,
    is_long_clip,
    is_scannable,
    mark_leading_groups,
    mark_static_groups,
    subsample_static_frames,
)
from gaitprint.media.timestamps import TimestampCorrector
from gaitprint.utils.files import StrPath
from gaitprint.utils.limits import MAX_IMAGE_PIXELS
from gaitprint.utils.parallel import get_thread_count
from gaitprint.utils.threads import limit_native_threads, prefetch_items

_TIMESTAMPED_FORMATS = ("mov", "matroska", "mpegts")
_UNTIMED_FORMATS = {"mjpeg", "jpeg_pipe"}
_ELEMENTARY_STREAM_FORMATS = {"h264", "hevc", "m4v", "mpegvideo", "obu"}
"""Streams without a container. Their declared frame rate is often only the encoder's default."""
_MAX_NOMINAL_FPS = 480
_SUPPORTED_COLORSPACES = {int(colorspace) for colorspace in Colorspace} | {0, 2, 6}
"""The color matrices that FFmpeg can convert from, including RGB (0), unspecified (2) and SMPTE 170M (6)."""
# A file is truncated if it falls short of its declared duration by more than both tolerances.
_DURATION_TOLERANCE_S = 0.35
_DURATION_TOLERANCE_FRAMES = 3
_MAX_DECODER_THREADS = 4
_PREFETCH_FRAMES = 6


def read_video(
    clip: StrPath | BinaryIO,
    source: str,
    fps: float | None,
    on_warning: Callable[[str], None],
    on_progress: Callable[[float], None] | None = None,
    max_pixels: int = WORKING_PIXELS,
    speed: float = 1.0,
    skip_static_segments: bool = False,
    stream_number: int | None = None,
    skip_until_s: float = 0.0,
) -> Generator[Frame]:
    """Yield the frames of `clip`, a path or binary stream, decoded ahead on a background thread.

    Frame times include pauses in the recording. They are counted from the first frame and divided by `speed`.
    Until the generator is closed, OpenCV and BLAS are limited to one thread.

    Args:
        source: the label of `clip` in errors.
        fps: the frame rate for frames without usable timestamps; None uses the stream's nominal rate, or 25.
        on_warning: receives messages about corruption, truncation, unread streams and timing corrections.
        on_progress: receives the completed fraction, 0-1, if the size of `clip` is known. It may raise to cancel.
        max_pixels: frames are downscaled to at most this pixel count.
        speed: the ratio of playback duration to real duration, such as 4 for 4x slow motion.
        skip_static_segments: whether long segments without change may be omitted.
        stream_number: the 1-based number of the video stream to read; None selects the largest.
        skip_until_s: frames before this time may be omitted, which saves decoding them.
    """

    def generate_items() -> Generator[Frame | str]:
        with ExitStack() as stack:
            file = open_binary_file(clip, source, stack)
            decoder = _VideoDecoder(file, stack.enter_context(open_container(file, source)), source, stream_number, fps)
            if decoder.stream_warning:
                yield decoder.stream_warning
            repeat_filter = RepeatedFrameFilter()
            is_skipping = skip_static_segments and is_long_clip(decoder.duration_s)
            frames = decoder.decode_frames(max_pixels, speed, is_skipping, skip_until_s, on_progress)
            yield from repeat_filter.filter_frames(subsample_static_frames(frames) if is_skipping else frames)
            # These warnings are stored in `Walk.warnings`, and therefore in walk files.
            yield from filter(None, [decoder.diagnose_damage(), decoder.corrector.warning, repeat_filter.warning])

    with limit_native_threads(), closing(prefetch_items(generate_items(), _PREFETCH_FRAMES)) as items:
        for item in items:
            if isinstance(item, str):
                on_warning(item)
            else:
                yield item


def count_video_frames(path: StrPath, source: str, stream_number: int | None = None) -> int:
    """Return the number of decodable frames in the video at `path`, including those that `read_video` omits."""
    with ExitStack() as stack, open_container(open_binary_file(path, source, stack), source) as container:
        stream, _ = select_video_stream(container, source, stream_number)
        _configure_decoder(stream, source)
        return sum(len(_decode_packet(packet, stream, [])) for packet in _demux_packets(container, stream, []))


class _VideoDecoder:
    """One pass over a video stream of `container`, which was opened from `file`. See `read_video` for the arguments."""

    def __init__(
        self,
        file: BinaryIO,
        container: av.container.InputContainer,
        source: str,
        stream_number: int | None,
        fps: float | None,
    ) -> None:
        self._file, self._container, self._source = file, container, source
        self._stream, self.stream_warning = select_video_stream(container, source, stream_number)
        _configure_decoder(self._stream, source)
        self._format_name = container.format.name
        self.duration_s = container.duration and container.duration / av.time_base
        self._declared_s = get_declared_duration(container, self._stream)
        self._errors: list[str] = []  # at most one entry from demuxing and decoding: the latest
        self._last_output_s = -math.inf
        nominal_fps = _get_nominal_fps(self._stream, self._format_name)
        self.corrector = TimestampCorrector(1 / (fps or nominal_fps), 1 / nominal_fps)

    def decode_frames(
        self,
        max_pixels: int,
        speed: float,
        skip_static_segments: bool,
        skip_until_s: float,
        on_progress: Callable[[float], None] | None,
    ) -> Iterator[Frame]:
        stream = self._stream
        packets = self._read_packets(on_progress)
        groups: Iterable[GroupOfPictures] = (GroupOfPictures([packet]) for packet in packets)
        has_timestamps = self._format_name.startswith(_TIMESTAMPED_FORMATS)
        if has_timestamps and skip_until_s > 0:
            groups = mark_leading_groups(packets, lambda: skip_until_s * speed - self.corrector.time_s)
        elif skip_static_segments and has_timestamps and is_scannable(stream):
            groups = mark_static_groups(packets, stream, speed)

        converter: FrameConverter | None = None
        recent_frames: deque[av.VideoFrame] = deque(maxlen=3)
        for number, frame in enumerate(_deinterlace_frames(_decode_groups(groups, stream, self._errors), stream), 1):
            if isinstance(frame, float):  # the timestamp of a skipped frame
                self.corrector.correct_timestamp(frame, lambda: False)
                recent_frames.clear()
                continue
            recent_frames.append(frame)
            timestamp_s = _get_timestamp(frame, self._format_name)
            time_s = self.corrector.correct_timestamp(timestamp_s, lambda: _are_consecutive(recent_frames)) / speed
            if time_s - self._last_output_s >= MIN_FRAME_INTERVAL_S:
                self._last_output_s = time_s
                if converter is None:
                    converter = FrameConverter(frame, float(stream.sample_aspect_ratio or 1), self._source, max_pixels)
                yield converter(frame, round(time_s, 6), number)
        if converter is None:
            raise InputError(self._source, "has no decodable frame", "copy or export the video again")

    def diagnose_damage(self) -> str | None:
        """Return a warning if the file is truncated or corrupt. Call this after the last frame."""
        read_s, declared_s = self._last_output_s, self._declared_s
        tolerance_s = max(_DURATION_TOLERANCE_S, _DURATION_TOLERANCE_FRAMES * self.corrector.frame_interval_s)
        if declared_s and self.corrector.raw_duration_s < declared_s - tolerance_s:
            return f"the file is cut off: it ends at {read_s:.1f} s of {declared_s:.1f} s; copy it again"
        if not self._errors and has_incomplete_packet(self._file, self._format_name):
            self._errors.append("its last packet is incomplete")
        return f"the file is damaged or cut off ({self._errors[0]}); {read_s:.1f} s were read" if self._errors else None

    def _read_packets(self, on_progress: Callable[[float], None] | None) -> Iterator[av.Packet]:
        """Yield the packets of the stream. Progress is the byte position, which needs no declared duration."""
        file_size = self._container.size or 0
        fraction = 0.0
        for packet in _demux_packets(self._container, self._stream, self._errors):
            if on_progress and file_size > 0:
                fraction = max(fraction, min((packet.pos or 0) / file_size, 1.0)) if packet.size else 1.0
                on_progress(fraction)
            yield packet


def _configure_decoder(stream: av.VideoStream, source: str) -> None:
    """Validate the frame size of `stream`, and set the thread count and size limit of its decoder."""
    decoder = stream.codec_context
    if decoder.width:
        compute_downscale_factor(decoder.width, decoder.height, source)  # raises for an unsupported size
    decoder.thread_type = "AUTO"
    decoder.thread_count = min(get_thread_count(), _MAX_DECODER_THREADS)
    decoder.options = {"max_pixels": str(MAX_IMAGE_PIXELS)}


def _get_nominal_fps(stream: av.VideoStream, format_name: str) -> float:
    """Return the first plausible frame rate that `stream` declares, or `DEFAULT_FPS`.

    A stream with stalled timestamps may declare its clock rate, such as 1,000, as its frame rate.
    """
    if format_name in _UNTIMED_FORMATS:
        return DEFAULT_FPS
    rates = [stream.guessed_rate, stream.codec_context.framerate, stream.average_rate]
    return float(next((rate for rate in rates if rate and rate <= _MAX_NOMINAL_FPS), DEFAULT_FPS))


def _get_timestamp(frame: av.VideoFrame, format_name: str) -> float | None:
    """Return the raw timestamp of `frame` in seconds, or None if it has no reliable one."""
    if format_name in _UNTIMED_FORMATS or format_name in _ELEMENTARY_STREAM_FORMATS:
        return None
    if format_name == "avi":  # AVI stores no PTS, and the values that FFmpeg generates are out of order with B-frames
        return None if frame.dts is None or frame.time_base is None else float(frame.dts * frame.time_base)
    return frame.time


def _are_consecutive(frames: Sequence[av.VideoFrame]) -> bool:
    """Return whether the last of three `frames` continues the motion between the first two."""
    width, height = THUMBNAIL_SIZE
    thumbnails = [frame.to_ndarray(width=width, height=height, format="gray") for frame in frames]
    change_masks = [compute_change_mask(*pair) for pair in pairwise(thumbnails)]
    return len(change_masks) == 2 and is_motion_continuous(*change_masks)


def _demux_packets(
    container: av.container.InputContainer, stream: av.VideoStream, errors: list[str]
) -> Iterator[av.Packet]:
    """Yield the packets of `stream`. A demuxer error ends them and is stored in `errors`."""
    try:
        yield from container.demux(stream)
    except (av.FFmpegError, OSError) as error:
        errors[:] = [str(error.strerror)]


def _decode_groups(
    groups: Iterable[GroupOfPictures], stream: av.VideoStream, errors: list[str]
) -> Iterator[av.VideoFrame | float]:
    """Yield the decoded frames of `groups`. For a skipped group, yield only the frame timestamps in seconds."""
    for is_skipped, consecutive_groups in groupby(groups, lambda group: group.is_skipped):
        if is_skipped:
            yield from _decode_packet(None, stream, errors)
            stream.codec_context.flush_buffers()
            for group in consecutive_groups:
                yield from sorted(float((packet.pts or 0) * (packet.time_base or 0)) for packet in group.packets)
        else:
            for group in consecutive_groups:
                for packet in group.packets:
                    yield from _decode_packet(packet, stream, errors)


def _decode_packet(packet: av.Packet | None, stream: av.VideoStream, errors: list[str]) -> list[av.VideoFrame]:
    """Decode `packet`, or drain the decoder if it is None. A decoder error is stored in `errors`."""
    try:
        frames = stream.decode(packet)
    except av.FFmpegError as error:
        errors[:] = [str(error.strerror)]
        return []
    if (packet is not None and packet.is_corrupt) or any(frame.is_corrupt for frame in frames):
        errors[:] = ["a frame is incomplete"]
    for frame in frames:
        frame.time_base = frame.time_base or stream.time_base
        if frame.colorspace not in _SUPPORTED_COLORSPACES:  # a rare matrix, such as YCgCo, is almost always mistagged
            frame.colorspace = Colorspace.ITU601
    return frames


def _deinterlace_frames(
    frames: Iterator[av.VideoFrame | float], stream: av.VideoStream
) -> Iterator[av.VideoFrame | float]:
    """Filter `frames` with bwdif, starting at the first interlaced frame. Timestamps pass through unchanged."""
    graph: av.filter.Graph | None = None
    for frame in frames:
        if isinstance(frame, float):
            yield frame
            continue
        if graph is None and frame.interlaced_frame:
            graph = av.filter.Graph()
            buffer = graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=stream.time_base)
            graph.link_nodes(buffer, graph.add("bwdif", "mode=send_frame:deint=interlaced"), graph.add("buffersink"))
            graph.configure()
            first_frame = frame
        if graph is None:
            yield frame
        else:
            graph.vpush(frame.reformat(first_frame.width, first_frame.height, first_frame.format.name))
            yield from _drain_graph(graph)
    if graph is not None:
        graph.vpush(None)
        yield from _drain_graph(graph)


def _drain_graph(graph: av.filter.Graph) -> Iterator[av.VideoFrame]:
    with suppress(av.BlockingIOError, av.EOFError):
        while True:
            yield graph.vpull()
