"""Visits for tests of the log, written without video."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gaitprint import assess
from gaitprint.gallery.recordings import FileState, Recording
from gaitprint.gallery.visit_writer import DraftWalk, VisitDraft, VisitWriter
from gaitprint.gallery.visits import ROUTE_DTYPE

DEFAULT_BOX_XYXY = (100, 20, 150, 160)
_RETENTION_S = 14 * 86400


def log_visit(gallery, walks, start_time, camera="door", path=None, retention_s=_RETENTION_S):
    """Log `walks` as one visit in a new recording that starts at the datetime `start_time`, and return the visit.

    With `path`, the walks are those found in that video. Otherwise they are placed one after another.
    """
    file = FileState(Path(path).name, Path(path).stat().st_size, 0) if path else FileState("deleted.mp4", 1, 0)
    directory = str(Path(path).parent) if path else "/recordings"
    recording = Recording(camera, directory, file, b"", start_time.timestamp(), is_time_estimated=True)
    if not path:
        walks = [replace(walk, times_s=walk.times_s + 4 * index) for index, walk in enumerate(walks)]
    routes = [_make_route(recording, walk.times_s, walk.boxes_xyxy if path else None) for walk in walks]
    draft_walks = [
        DraftWalk(walk, recording, recording.start_time + walk.end_s, assess(walk).direction) for walk in walks
    ]
    reason = None if walks else "not walking"
    draft = VisitDraft(camera, routes or [_make_route(recording, [0, 1], None)], [recording], draft_walks, reason)
    return VisitWriter(gallery, 0.01, retention_s).write_visit(draft)


def _make_route(recording, times_s, boxes_xyxy):
    route = np.zeros(len(times_s), ROUTE_DTYPE)
    route["recording"], route["time"] = recording.id, recording.start_time + np.asarray(times_s)
    route["box_xyxy"] = DEFAULT_BOX_XYXY if boxes_xyxy is None else boxes_xyxy
    return route
