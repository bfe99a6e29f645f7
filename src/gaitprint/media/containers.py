"""Opening of video containers, selection of a video stream, and detection of truncation."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import av

from gaitprint.errors import InputError
from gaitprint.utils.advice import select_advice
from gaitprint.utils.files import StrPath, translate_os_errors

# Self-contained formats only. Playlists and similar formats would make FFmpeg open other files or hosts.
_ALLOWED_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,gif,apng,nut,mxf,dv,dhav,ivf,obu,yuv4mpegpipe,"
    "h264,hevc,m4v,mjpeg,jpeg_pipe"
)
_TRANSPORT_PACKET_BYTES = (188, 192, 204)
_MAX_EBML_HEADER_BYTES = 12  # an ID of up to 4 bytes, then a size of up to 8


def open_binary_file(clip: StrPath | BinaryIO, source: str, stack: ExitStack) -> BinaryIO:
    """Return `clip` as a file object, because FFmpeg interprets some file names as a protocol or a pattern."""
    with translate_os_errors(source):
        return stack.enter_context(Path(clip).open("rb")) if isinstance(clip, str | os.PathLike) else clip


def open_container(file: BinaryIO, source: str) -> av.container.InputContainer:
    options = {"protocol_whitelist": "none", "format_whitelist": _ALLOWED_FORMATS}
    try:
        return av.open(file, "r", container_options=options)
    except (av.FFmpegError, OSError, ValueError) as error:
        if file.seekable() and not file.seek(0, os.SEEK_END):
            raise InputError(source, "is empty", "copy or export the video again") from error
        cause = "is not a video, or is truncated before its index"
        remedy = "specify a complete video, a directory of frames or a .pkl file"
        raise InputError(source, cause, select_advice(command_line=remedy, web="upload a complete video")) from error


def select_video_stream(
    container: av.container.InputContainer, source: str, stream_number: int | None
) -> tuple[av.VideoStream, str | None]:
    """Return video stream `stream_number` (1-based) or else the largest, and a warning if others were passed over.

    Raises:
        InputError: there is no such stream, or several are largest, as in a camera with two lenses.
    """
    streams = [
        stream
        for stream in container.streams.video
        if stream.codec_context is not None and not stream.disposition & av.stream.Disposition.attached_pic
    ]
    if not streams:
        raise InputError(source, "contains no decodable video stream", "specify a video file")
    sizes = [(stream.codec_context.width, stream.codec_context.height) for stream in streams]
    listing = ", ".join(f"{number}: {width}x{height}" for number, (width, height) in enumerate(sizes, 1))
    description = f"has {len(streams)} video stream(s) ({listing})"
    remedy = select_advice(command_line="select one with --video-stream N", web="export each as a separate video")
    if stream_number is not None:
        if stream_number > len(streams):
            raise InputError(source, f"{description}, so there is no stream {stream_number}", remedy)
        return streams[stream_number - 1], None
    areas = [width * height for width, height in sizes]
    if areas.count(max(areas)) > 1:
        raise InputError(source, description, remedy)
    index = areas.index(max(areas))
    warning = f"it {description}, of which only {index + 1} was read; {remedy}"
    return streams[index], warning if len(streams) > 1 else None


def get_declared_duration(container: av.container.InputContainer, stream: av.VideoStream) -> float | None:
    """Return the duration of `stream` in seconds according to the headers of `container`, or None if unknown."""
    if container.format.name == "avi" and stream.frames and stream.time_base:
        # For a truncated AVI file, FFmpeg reduces the duration but not the frame count.
        return float(stream.frames * stream.time_base)
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if container.duration and len(container.streams) == 1:  # otherwise it may be that of a longer audio stream
        return container.duration / av.time_base - float((stream.start_time or 0) * (stream.time_base or 0))
    return None


def has_incomplete_packet(file: BinaryIO, format_name: str) -> bool:
    """Return whether `file` ends inside a packet, in the formats that may declare no duration. Moves its position.

    FFmpeg treats such an end as a normal end of file.
    """
    if not file.seekable():
        return False
    file_size = file.seek(0, os.SEEK_END)
    if format_name == "mpegts":
        return all(file_size % packet_size for packet_size in _TRANSPORT_PACKET_BYTES)
    return format_name.startswith("matroska") and _find_ebml_end(file, file_size) > file_size


def _find_ebml_end(file: BinaryIO, file_size: int) -> int:
    """Return the offset at which the last EBML element of `file` declares its end (RFC 8794)."""
    offset = 0
    while offset < file_size:
        file.seek(offset)
        header = file.read(_MAX_EBML_HEADER_BYTES).ljust(_MAX_EBML_HEADER_BYTES, b"\xff")
        # The leading zero bits of a variable-size integer give its length.
        id_length = 9 - header[0].bit_length()
        size_length = 9 - header[id_length].bit_length()
        if id_length > 4 or size_length > 8:  # not an element, such as the zero padding of a preallocated file
            break
        unknown_size = (1 << 7 * size_length) - 1
        size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
        # The children of an element of unknown size, as in a live recording, are read as its siblings.
        offset += id_length + size_length + (0 if size == unknown_size else size)
    return offset
