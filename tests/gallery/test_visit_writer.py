import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import Gallery
from gaitprint.gallery.recordings import FileState, Recording
from gaitprint.gallery.visit_writer import VisitDraft, VisitWriter
from gaitprint.gallery.visits import ROUTE_DTYPE

START_TIME = 1_774_681_200.0
PIECE_S = 5


def make_recording(path, start_s=0, duration_s=60):
    return Recording("door", "/recordings", FileState(path, 1, 0), b"", START_TIME + start_s, False, duration_s, True)


def write_route(gallery, recording, start_s, end_s, top=0):
    """Log a person of height 100 who moves right at 20 px/s, without a usable walk."""
    times_s = np.arange(start_s, end_s + 0.1, 0.5)
    route = np.zeros(len(times_s), ROUTE_DTYPE)
    route["recording"], route["time"] = recording.id, START_TIME + times_s
    route["box_xyxy"] = np.outer(times_s, [20, 0, 20, 0]) + np.array([0, top, 40, top + 100])
    return VisitWriter(gallery, 0.01, 0).write_visit(VisitDraft("door", [route], [recording], [], "not walking"))


@given(st.permutations([(index, top) for index in range(3) for top in (0, 80)] + [(1, 0)]))
def test_overlapping_pieces_in_any_order_give_one_visit_per_person(pieces):
    recording = make_recording("a.mp4")
    with tempfile.TemporaryDirectory() as directory, Gallery.open(Path(directory, "g"), create=True) as gallery:
        for index, top in pieces:
            write_route(gallery, recording, index * PIECE_S, (index + 1) * PIECE_S + 1, top)
        assert [(visit.start_s, visit.duration_s) for visit in gallery.list_visits()] == [(0, 3 * PIECE_S + 1)] * 2


@pytest.fixture
def gallery(tmp_path):
    with Gallery.open(tmp_path / "site.gait", create=True) as gallery:
        yield gallery


def test_visits_confirmed_under_different_names_are_not_merged(gallery):
    recording = make_recording("a.mp4")
    for name, start_s in (("ada", 0), ("bob", 10)):
        gallery.confirm_visit(write_route(gallery, recording, start_s, start_s + 4).visit_id, name)
    write_route(gallery, recording, 3, 11)
    assert [visit.name for visit in gallery.list_visits()] == ["ada", "bob"]


def test_overlapping_recordings_give_one_visit(gallery):
    write_route(gallery, make_recording("a.mp4", duration_s=10), 5, 10)
    visit = write_route(gallery, make_recording("b.mp4", start_s=6), 6, 14)
    assert gallery.list_visits() == [visit]
    assert (Path(visit.source).name, visit.duration_s) == ("a.mp4", 9)


def test_only_deleted_recordings_without_visits_are_dropped(gallery):
    table = gallery.recordings
    visited, present, deleted = (make_recording(f"{index}.mp4", 60 * index) for index in range(3))
    table.save_recordings([present, deleted])
    write_route(gallery, visited, 1, 5)
    table.delete_unused("/recordings", [present.file.path], START_TIME + 3600)
    assert [bool(table.get_recording(row.id)) for row in (visited, present, deleted)] == [True, True, False]
