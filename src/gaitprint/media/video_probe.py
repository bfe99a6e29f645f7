"""The duration, creation time and completeness of a video file, read without decoding."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import av

from gaitprint.core.walk import DEFAULT_FPS
from gaitprint.media.containers import (
    get_declared_duration,
    has_incomplete_packet,
    open_binary_file,
    open_container,
    select_video_stream,
)

_MIN_CREATION_YEAR = 1990
"""A device without a clock writes its epoch: 1904 or 1970."""


@dataclass(frozen=True)
class VideoInfo:
    """The result of `probe_video`.

    Attributes:
        creation_time: the container's POSIX creation time, if it has one.
        is_finalized: whether the writer has closed the file. It is false for formats that do not record this.
    """

    duration_s: float
    creation_time: float | None
    is_finalized: bool


def probe_video(path: Path, stream_number: int | None = None) -> VideoInfo:
    """Read the headers and packets of the video at `path`. Raise `InputError` if it cannot be opened."""
    with ExitStack() as stack:
        file = open_binary_file(path, str(path), stack)
        container = stack.enter_context(open_container(file, str(path)))
        stream, _ = select_video_stream(container, str(path), stream_number)
        packet_count = 0
        with suppress(av.FFmpegError, OSError):
            for packet in container.demux(stream):
                packet_count += bool(packet.size) and not packet.is_corrupt
        format_name = container.format.name
        if format_name.startswith("matroska"):
            is_finalized = "DURATION" in stream.metadata and not has_incomplete_packet(file, format_name)
        else:
            is_finalized = 0 < stream.frames == packet_count
        duration_s = get_declared_duration(container, stream) or packet_count / (stream.guessed_rate or DEFAULT_FPS)
        return VideoInfo(float(duration_s), _parse_creation_time(container.metadata), is_finalized)


def _parse_creation_time(metadata: dict[str, str]) -> float | None:
    try:
        created = datetime.fromisoformat(metadata["creation_time"])
    except KeyError, ValueError:
        return None
    return created.replace(tzinfo=created.tzinfo or UTC).timestamp() if created.year >= _MIN_CREATION_YEAR else None
