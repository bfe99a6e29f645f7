"""Corrections to clips and visits through the HTTP API."""

from datetime import datetime

import helpers
import pytest
from page_helpers import STRANGER_INDEX
from visit_helpers import log_visit

from gaitprint.web.results import build_walk_labels

UNENROLLED_INDEX = 9
VISIT_TIME = datetime(2026, 3, 2, 7, 15).astimezone()


@pytest.fixture
def clip_path(server, analyzer, tmp_path):
    """Queue a clip in which walks 1 and 2 are of one subject and walk 3 of another, and return its API path."""
    analyzer.set_clusters("hall.mp4", [(0, 0), (0, 1)], [(STRANGER_INDEX, 0)])
    (tmp_path / "hall.mp4").write_text("not decoded")
    return server.process_clip(tmp_path / "hall.mp4")


def put_name(server, clip_path, name, walks, **options):
    return server.client.put(f"{clip_path}/name", json={"name": name, "walks": walks, **options})


def get_undo_step(server, clip_path):
    return server.client.get(clip_path).json()["undo"]


def undo_step(server, clip_path, step):
    return server.client.delete(f"{clip_path}/steps/{step['id']}")


def test_enrolled_walk_moves_only_with_move(server, clip_path):
    assert put_name(server, clip_path, "Ada", [1, 2]).json() == {"name": "Ada", "added": 2, "repeated": 0}
    assert "already enrolled as Ada" in put_name(server, clip_path, "Bo", [1]).json()["detail"]
    assert put_name(server, clip_path, "ada", [1], move=True).json()["doubt"]
    assert put_name(server, clip_path, "Bo", [1], move=True).json()["added"] == 1
    assert put_name(server, clip_path, "Bo", [1]).json()["repeated"] == 1
    assert server.get_walk_counts() == {"Ada": 1, "Bo": 1}


def test_repeated_undo_request_is_refused(server, clip_path):
    put_name(server, clip_path, "Ada", [1])
    put_name(server, clip_path, "Bo", [3])
    step = get_undo_step(server, clip_path)
    assert [undo_step(server, clip_path, step).status_code for _ in range(2)] == [204, 409]
    assert server.get_walk_counts() == {"Ada": 1}


def test_undo_follows_rename_and_restores_excluded_walk(server, clip_path):
    put_name(server, clip_path, "Ada", [1, 2])
    server.client.put(f"{clip_path}/exclusion", json={"name": "Ada", "walks": [2]}).raise_for_status()
    server.client.patch("/api/person", params={"name": "Ada"}, json={"name": "Cleo"}).raise_for_status()
    result = server.client.get(clip_path).json()
    assert [(group["name"], group["possibly"]) for group in result["people"]] == [("Cleo", None), *[(None, None)] * 2]
    assert result["undo"] == {"id": 2, "action": "exclude", "name": "Cleo", "walk_count": 1}
    undo_step(server, clip_path, result["undo"]).raise_for_status()
    assert server.get_walk_counts() == {"Cleo": 2}


def test_step_changed_elsewhere_is_not_undone(server, clip_path, served_gallery):
    put_name(server, clip_path, "Ada", [1, 2])
    step = get_undo_step(server, clip_path)
    served_gallery.reassign_walks({served_gallery.walks("Ada")[0].id: "Bo"})
    assert undo_step(server, clip_path, step).status_code == 409
    assert server.get_walk_counts() == {"Ada": 1, "Bo": 1}


def test_forget_removes_name_from_remaining_clips(server, clip_path, served_gallery):
    served_gallery.enroll("Ada", helpers.make_walk(0, 2))
    server.client.put(f"{clip_path}/exclusion", json={"name": "Ada", "walks": [1, 2]}).raise_for_status()
    server.client.delete("/api/person", params={"name": "Ada"}).raise_for_status()
    assert "Ada" not in str(server.client.get(clip_path).raise_for_status().json()["people"][0]["reason"])
    assert get_undo_step(server, clip_path) is None


def test_invalid_read_options_are_refused_by_name(server, clip_path):
    response = server.client.put(f"{clip_path}/options", json={"rotate": 45})
    assert (response.status_code, response.json()["detail"].split(":")[0]) == (422, "rotate")
    assert server.client.post("/api/clips", params={"speed": 0}, content=b"x").status_code == 422
    assert [clip["state"] for clip in server.client.get("/api/clips").json()] == ["done"]


def test_video_labels_call_a_stranger_unknown(analyzer, gallery):
    analyzer.set_clusters("hall.mp4", [(0, 2), (UNENROLLED_INDEX, 0)])
    analysis = analyzer.analyze_clip(None, gallery, helpers.Reading(name="hall.mp4"))
    assert [label.text for label in build_walk_labels(analysis.review.identify_groups())] == ["p0", "unknown"]


def test_visit_routes_list_confirm_clear_and_delete(server, served_gallery):
    client = server.client
    served_gallery.enroll("Ada", helpers.make_walk(0))
    stranger, ada = (
        log_visit(served_gallery, [helpers.make_walk(index, 2)], VISIT_TIME) for index in (STRANGER_INDEX, 0)
    )
    queue = client.get("/api/visits", params={"confirmed": False, "order": "chance"}).json()
    assert [(visit["visit_id"], visit["name"]) for visit in queue] == [(ada.visit_id, "Ada"), (stranger.visit_id, None)]
    assert datetime.fromisoformat(queue[0]["start_time"]) == VISIT_TIME
    assert client.get("/api/visits", params={"since": "2026-03-03"}).json() == []
    assert client.get("/api/visits", params={"since": "soon"}).status_code == 422

    path = f"/api/visits/{ada.visit_id}"
    assert client.put(f"{path}/name", json={"name": "ada"}).json()["doubt"]
    assert client.put(f"{path}/name", json={"name": "Ada"}).json()["enrolled_walk_count"] == 1
    assert client.put(f"{path}/name", json={"name": None}).json()["name"] is None
    assert client.delete(f"{path}/name").json()["name"] == "Ada"
    assert server.get_walk_counts() == {"Ada": 1}
    assert client.get(f"{path}/video").status_code == 404
    assert [client.delete(path).status_code for _ in range(2)] == [204, 404]
