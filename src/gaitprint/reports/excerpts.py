"""A short, browser-compatible video of one person, cut from one or more recordings."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from gaitprint.media.frames import Frame
from gaitprint.media.video_writer import write_video
from gaitprint.preprocessing.options import Reading
from gaitprint.reports.overlay import read_display_frames
from gaitprint.reports.visits import SEGMENT_PADDING_S, Route, draw_route_boxes

_MAX_EXCERPT_DURATION_S = 60
"""An excerpt is encoded while the viewer waits, so a longer presence is truncated."""


@dataclass(frozen=True)
class ExcerptPart:
    """The interval from `start_s` to `end_s` of the video at `path`, in which the person follows `route`."""

    path: Path
    start_s: float
    end_s: float
    route: Route


def write_excerpt(output_path: Path, parts: Sequence[ExcerptPart], read_options: Reading) -> None:
    """Concatenate `parts` into an H.264 video at `output_path`, with a box around the person."""
    with closing(_iter_frames(parts, read_options)) as frames:
        write_video(output_path, takewhile(lambda frame: frame.time_s <= _MAX_EXCERPT_DURATION_S, frames))


def _iter_frames(parts: Sequence[ExcerptPart], read_options: Reading) -> Generator[Frame]:
    """Yield the annotated frames of `parts`, with times that count from the first frame."""
    next_time_s = 0.0
    for part in parts:
        offset_s = None
        start_s, end_s = part.start_s - SEGMENT_PADDING_S, part.end_s + SEGMENT_PADDING_S
        with closing(read_display_frames(part.path, read_options, skip_until_s=start_s)) as frames:
            for frame in frames:
                if frame.time_s < start_s:
                    continue
                if frame.time_s > end_s:
                    break
                offset_s = next_time_s - frame.time_s if offset_s is None else offset_s
                yield replace(frame, pixels=draw_route_boxes(frame, [part.route]), time_s=frame.time_s + offset_s)
                next_time_s = frame.time_s + offset_s + 1 / read_options.effective_fps
