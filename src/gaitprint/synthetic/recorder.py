"""A simulated recorder, which writes frames as short segments in Frigate's directory layout."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path

from gaitprint.media.frames import Frame
from gaitprint.media.video_writer import write_video


def get_segment_path(output_directory: Path, camera: str, start_time: datetime) -> Path:
    utc_time = start_time.astimezone(UTC)
    return output_directory / f"{utc_time:%Y-%m-%d/%H}/{camera}/{utc_time:%M.%S}.mp4"


def write_segments(
    output_directory: Path,
    camera: str,
    start_time: datetime,
    frames: Iterable[Frame],
    segment_s: int = 10,
    fps: float = 25,
    comment: str = "",
) -> list[Path]:
    """Write `frames`, whose time 0 is `start_time`, as files of `segment_s` seconds, and return their paths.

    See `open_video_writer` for `fps` and `comment`.
    """
    paths = []
    for offset_s, segment in groupby(frames, lambda frame: frame.time_s // segment_s * segment_s):
        paths.append(get_segment_path(output_directory, camera, start_time + timedelta(seconds=offset_s)))
        write_video(paths[-1], (replace(frame, time_s=frame.time_s - offset_s) for frame in segment), fps, comment)
    return paths
