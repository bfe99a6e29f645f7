from dataclasses import replace

import helpers
import numpy as np
import pytest

from gaitprint import Gallery
from gaitprint.gallery.recordings import FileState, Recording
from gaitprint.gallery.visit_conflicts import CONFLICT_REASON
from gaitprint.gallery.visit_writer import DraftWalk, VisitDraft, VisitWriter
from gaitprint.gallery.visits import ROUTE_DTYPE

RECORDING = Recording("door", "/recordings", FileState("a.mp4", 1, 0), b"", 1_774_681_200.0, False, 60, True)


@pytest.fixture
def gallery(tmp_path):
    with Gallery.open(tmp_path / "site.gait", create=True) as gallery:
        yield gallery


@pytest.fixture
def writer(gallery):
    return VisitWriter(gallery, 0.01, 86400)


def write_passes(writer, take_index, starts_s, left=0, recording=RECORDING):
    """Log a visit of subject 0, who is 100 px tall and at `left`, with one walk from each of `starts_s`."""
    walk = helpers.make_walk(0, take_index)
    routes, walks = [], []
    for start_s in starts_s:
        route = np.zeros(walk.frames, ROUTE_DTYPE)
        route["recording"], route["time"] = recording.id, recording.start_time + start_s + walk.times_s
        route["box_xyxy"] = left, 0, left + 40, 100
        routes.append(route)
        walks.append(DraftWalk(replace(walk, times_s=walk.times_s + start_s), recording, route["time"][-1], "left"))
    return writer.write_visit(VisitDraft(recording.camera, routes, [recording], walks, None)).visit_id


def list_names(gallery):
    return [visit.name for visit in gallery.list_visits()]


@pytest.mark.parametrize("is_enrolled_first", [True, False])
@pytest.mark.parametrize(("start_s", "left"), [(0.1, 80), (2, 300)])
def test_equal_simultaneous_visits_get_no_name(gallery, writer, is_enrolled_first, start_s, left):
    if is_enrolled_first:
        gallery.enroll("ada", helpers.make_walk(0))
    write_passes(writer, 1, [0])
    write_passes(writer, 1, [start_s], left)
    if not is_enrolled_first:
        gallery.enroll("ada", helpers.make_walk(0))
    assert [(visit.answer, visit.reason) for visit in gallery.list_visits()] == [("possibly ada", CONFLICT_REASON)] * 2
    gallery.forget("ada")
    assert gallery.list_visits() == []


def test_confirmation_decides_conflict(gallery, writer):
    gallery.enroll("ada", helpers.make_walk(0))
    visit_ids = write_passes(writer, 1, [0]), write_passes(writer, 2, [1], left=300)
    for name, expected_names in (("ada", ["ada", None]), ("bob", ["bob", "ada"])):
        gallery.confirm_visit(visit_ids[0], name, enroll=False)
        assert list_names(gallery) == expected_names
    gallery.unconfirm_visit(visit_ids[0])
    gallery.confirm_visit(visit_ids[1], "ada", enroll=False)
    assert list_names(gallery) == [None, "ada"]


def test_better_match_takes_name_and_both_visits_are_reported(gallery, writer):
    gallery.enroll("ada", helpers.make_walk(0))
    visit_id = write_passes(writer, 1, [0])
    assert [visit.name for visit in writer.take_changed_visits()] == ["ada"]
    with gallery.database.write_transaction() as connection:
        connection.execute("UPDATE visits SET chance = 0.01 WHERE id = ?", (visit_id,))
    write_passes(writer, 2, [1], left=300)
    assert [(visit.visit_id == visit_id, visit.name) for visit in writer.take_changed_visits()] == [
        (False, "ada"),
        (True, None),
    ]


def test_interleaved_visits_and_other_cameras_keep_their_name(gallery, writer):
    gallery.enroll("ada", helpers.make_walk(0))
    write_passes(writer, 1, [0, 7])
    write_passes(writer, 2, [3.5], left=300)
    write_passes(writer, 3, [0], left=300, recording=replace(RECORDING, camera="yard", id=1))
    assert list_names(gallery) == ["ada"] * 3
