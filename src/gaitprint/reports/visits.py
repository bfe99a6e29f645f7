"""Export of one video segment per visit, with a bounding box around the subject."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from gaitprint.clustering.groups import Grouping, Visit
from gaitprint.errors import UsageError
from gaitprint.media.frames import Frame
from gaitprint.media.overwrite_policy import ANNOTATED_VIDEO, ANNOTATED_VIDEO_COMMENT, validate_output_paths
from gaitprint.media.video_writer import open_video_writer
from gaitprint.preprocessing.options import Reading
from gaitprint.reports.overlay import UNKNOWN_COLOR, read_display_frames
from gaitprint.utils.files import StrPath

type Route = Sequence[Sequence[float]]
"""Rows of (time_s, left, top, right, bottom)."""

SEGMENT_PADDING_S = 0.5
# Geometry of the drawn box, as fractions of the subject's height. player.js uses the same values.
_BOX_HALF_WIDTH, _BOX_VERTICAL_MARGIN = 0.35, 0.06
_FRAME_HEIGHT_PER_LINE_WIDTH = 250


@dataclass(frozen=True)
class VideoSegment:
    """The padded time range of `visit` in its source clip, and the `path` of the output video."""

    visit: Visit
    path: Path

    @property
    def start_s(self) -> float:
        return max(0.0, self.visit.start_s - SEGMENT_PADDING_S)

    @property
    def end_s(self) -> float:
        return self.visit.end_s + SEGMENT_PADDING_S


def plan_segments(grouping: Grouping, output_directory: StrPath) -> dict[str, list[VideoSegment]]:
    """Return one segment in `output_directory` for each visit of `grouping`, keyed by source clip."""
    segments_by_clip: dict[str, list[VideoSegment]] = {}
    for group in grouping:
        for visit_number, visit in enumerate(group.visits, 1):
            path = Path(output_directory, f"person-{group.number}-visit-{visit_number}.mp4")
            segments_by_clip.setdefault(visit.source, []).append(VideoSegment(visit, path))
    return segments_by_clip


def remove_stale_segments(output_directory: StrPath, input_paths: Sequence[StrPath | None]) -> None:
    """Delete the segments that a previous run wrote to `output_directory`, except any in `input_paths`.

    Group numbers differ between runs, so a stale filename could refer to another subject.
    """
    for path in Path(output_directory).glob("person-*-visit-*.mp4"):
        with suppress(UsageError):
            validate_output_paths([(path, ANNOTATED_VIDEO)], input_paths)
            path.unlink()


def write_segments(clip: StrPath, segments: Sequence[VideoSegment], read_options: Reading) -> None:
    """Write `segments` in one decoding pass over `clip`, stopping after the last segment ends."""
    pending_segments = sorted(segments, key=lambda segment: -segment.start_s)
    active_writers: list[tuple[VideoSegment, ExitStack, Callable[[Frame], None]]] = []
    with closing(read_display_frames(clip, read_options)) as frames, ExitStack() as outer_stack:
        for frame in frames:
            while pending_segments and pending_segments[-1].start_s <= frame.time_s:
                segment = pending_segments.pop()
                writer_stack = outer_stack.enter_context(ExitStack())
                writer = open_video_writer(segment.path, read_options.effective_fps, ANNOTATED_VIDEO_COMMENT)
                active_writers.append((segment, writer_stack, writer_stack.enter_context(writer)))
            for segment, writer_stack, write_frame in active_writers:
                image = draw_route_boxes(frame, [walk.route for walk in segment.visit.walks])
                write_frame(replace(frame, pixels=image, time_s=frame.time_s - segment.start_s))
                if frame.time_s >= segment.end_s:
                    writer_stack.close()
            active_writers = [entry for entry in active_writers if frame.time_s < entry[0].end_s]
            if not active_writers and not pending_segments:
                return


def draw_route_boxes(frame: Frame, routes: Sequence[Route]) -> np.ndarray:
    """Return a copy of `frame.image` with a box drawn for each of `routes` that spans `frame.time_s`."""
    image = frame.image.copy()
    line_width_px = max(1, len(image) // _FRAME_HEIGHT_PER_LINE_WIDTH)
    for route in routes:
        if route and route[0][0] <= frame.time_s <= route[-1][0]:
            times_s, *sides = np.transpose(route)
            left, top, right, bottom = (
                np.interp(frame.time_s, times_s, side) / frame.downscale_factor for side in sides
            )
            center_x, height = (left + right) / 2, bottom - top
            half_width, margin = _BOX_HALF_WIDTH * height, _BOX_VERTICAL_MARGIN * height
            corners = np.rint([[center_x - half_width, top - margin], [center_x + half_width, bottom + margin]])
            top_left, bottom_right = corners.astype(int).tolist()
            cv2.rectangle(image, top_left, bottom_right, UNKNOWN_COLOR, line_width_px)
    return image
