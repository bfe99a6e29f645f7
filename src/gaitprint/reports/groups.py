"""Export of clustering results: an HTML timeline and a CSV table of visits."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gaitprint.clustering.groups import Grouping
from gaitprint.clustering.summaries import WalkSummary
from gaitprint.media.discovery import is_video
from gaitprint.media.overwrite_policy import define_csv_type
from gaitprint.preprocessing.options import Reading
from gaitprint.reports.html import write_page
from gaitprint.reports.visits import VideoSegment
from gaitprint.utils.csv_export import encode_csv
from gaitprint.utils.files import StrPath, write_bytes_atomically

_MIN_TIMELINE_CLIP_DURATION_S = 1.0
_VISIT_COLUMNS = ("group", "name", "source", "start_s", "end_s", "walks")
GROUP_VISIT_TABLE = define_csv_type("a table written by gaitprint group --csv", _VISIT_COLUMNS)


def write_visits_csv(path: StrPath, grouping: Grouping) -> None:
    rows: list[tuple[object, ...]] = [_VISIT_COLUMNS]
    for group in grouping:
        for visit in group.visits:
            span_s = round(visit.start_s, 2), round(visit.end_s, 2)
            rows.append((group.number, group.name, visit.source, *span_s, len(visit.walks)))
    write_bytes_atomically(path, encode_csv(rows))


def write_group_report(
    path: StrPath,
    grouping: Grouping,
    read_options: Reading,
    segments_by_walk: Mapping[WalkSummary, VideoSegment],
    errors: list[str],
) -> None:
    """Write an HTML timeline of `grouping` to `path`, with embedded thumbnails.

    Videos are linked, not embedded: a walk plays from its entry in `segments_by_walk`, or else from its source clip.
    """
    report_directory = Path(path).absolute().parent

    def build_playback_segment(walk: WalkSummary) -> dict[str, Any]:
        """Return the `segment` argument of `playSegment` in player.js, or an empty dict if `walk` has no video."""
        if segment := segments_by_walk.get(walk):
            return {
                "video": _build_file_url(segment.path, report_directory),
                "start": walk.start_s - segment.start_s,
                "end": walk.end_s - segment.start_s,
            }
        source_path = Path(walk.source)
        if not (is_video(source_path.name) and source_path.is_file()):
            return {}
        speed = read_options.speed
        # With `rotate`, the boxes are in rotated coordinates and do not match the source video.
        route = [] if read_options.rotate else [[time_s * speed, *box] for time_s, *box in walk.route]
        return {
            "video": _build_file_url(source_path, report_directory),
            "route": route,
            "start": walk.start_s * speed,
            "end": walk.end_s * speed,
        }

    write_page(
        path,
        "groups.html",
        grouping=grouping,
        clips=_compute_timeline_layout(grouping),
        build_playback_segment=build_playback_segment,
        errors=errors,
    )


def _compute_timeline_layout(grouping: Grouping) -> dict[int, dict[str, Any]]:
    """Return the timeline position of each clip in `grouping`, keyed by recording index.

    The clips are concatenated, each truncated after its last walk. Percentages are of the timeline width.
    """
    end_times_s: dict[int, float] = {}
    for walk in grouping.walks:
        end_times_s[walk.recording] = max(end_times_s.get(walk.recording, _MIN_TIMELINE_CLIP_DURATION_S), walk.end_s)
    sources = {walk.recording: walk.source for walk in grouping.walks}
    percent_per_s = 100 / (sum(end_times_s.values()) or 1)
    left_percent = 0.0
    layout = {}
    for recording, end_s in end_times_s.items():
        layout[recording] = {
            "name": Path(sources[recording]).name,
            "left_percent": left_percent,
            "end_s": end_s,
            "percent_per_s": percent_per_s,
        }
        left_percent += percent_per_s * end_s
    return layout


def _build_file_url(path: Path, base_directory: Path) -> str:
    """Return a URL for `path` relative to `base_directory`, or an absolute file URL if they are on different drives.

    A relative URL remains valid when the report and the clips are moved together.
    """
    if path.absolute().anchor != base_directory.anchor:
        return path.absolute().as_uri()
    relative_path = Path(os.path.relpath(path.resolve(), base_directory.resolve()))
    return "./" + quote(os.fsencode(relative_path.as_posix()))
