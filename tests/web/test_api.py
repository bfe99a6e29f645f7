from concurrent.futures import ThreadPoolExecutor

import helpers
import pytest
from server_helpers import run_server_process

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    with run_server_process(tmp_path_factory.mktemp("server")) as server:
        yield server


def test_middleware_requires_token_and_loopback_host_and_origin(server):
    assert server.url.startswith("http://127.0.0.1:")
    for path in ("/", "/openapi.json", "/api/people"):
        assert server.client.get(path).status_code == 200
        assert server.client.get(path, headers={"authorization": "Bearer wrong"}).status_code == 401
        assert server.client.get(path, headers={"host": "other.invalid"}).status_code == 403
        assert server.client.get(path, headers={"origin": "null"}).status_code == 403


def test_browser_with_invalid_token_gets_instructions(server):
    response = server.client.get("/", headers={"authorization": "Bearer old", "accept": "text/html"})
    assert response.status_code == 401
    assert "open the link that it printed" in response.text


def test_middleware_applies_to_every_route(server):
    paths = server.client.get("/openapi.json").json()["paths"]
    routes = [(method, path.replace("{", "").replace("}", "")) for path, methods in paths.items() for method in methods]
    assert len(routes) >= 20
    for method, path in [*routes, ("get", "/scripts/main.js")]:
        assert server.client.request(method, path, headers={"authorization": ""}).status_code == 401
        assert server.client.request(method, path, headers={"host": "other.invalid"}).status_code == 403
    assert server.client.post("/api/clips", content=bytes(3 << 20)).status_code == 413
    assert server.client.get("/api/clips").json() == []
    assert server.list_stored_files() == []


def test_api_enrolls_renames_identifies_and_deletes_subject(server, clips, tmp_path):
    client = server.client
    new_id = "../a/步"
    assert server.post_clip("enroll", clips["p1"], name="p1").json()["enrolment"]["added"] == 1
    for index in (0, 2):
        server.enroll_clip(f"p{index}", helpers.write_pickle(tmp_path / f"p{index}.pkl", index))
    assert client.patch("/api/person", params={"name": "p1"}, json={"name": "p2"}).status_code == 409
    assert client.patch("/api/person", params={"name": "p1"}, json={"name": new_id}).status_code == 204
    verdict = server.post_clip("verify", tmp_path / "p0.pkl", name="p0", filename="p0.pkl").json()["verdict"]
    assert (verdict["same"], verdict["decision"], verdict["log10_lr"] > 1) == (True, "same", True)

    job_id = server.post_clip("identify", clips["p1-again"], render=True, wait=False, filename="hall.mp4").json()["id"]
    matches = server.wait_for_job(job_id)["matches"]
    assert [(match["name"], match["source"]) for match in matches] == [(new_id, "hall.mp4")]
    assert client.get(f"/api/jobs/{job_id}/video").content[4:8] == b"ftyp"
    assert server.list_stored_files() == ["annotated.mp4"]

    assert client.delete("/api/person", params={"name": new_id}).status_code == 204
    assert client.get(f"/api/jobs/{job_id}").status_code == 404
    assert server.list_stored_files() == []
    assert [subject["name"] for subject in client.get("/api/people").json()] == ["p0", "p2"]


def test_api_rejects_invalid_uploads_and_deletes_their_files(server, clips):
    response = server.client.post("/api/identify", params={"filename": str(clips["p0"])}, content=b"junk")
    assert response.status_code == 422
    assert "not a video" in response.json()["detail"]
    assert str(server.temporary_directory) not in response.text
    assert server.client.post("/api/identify", content=bytes(3 << 20)).status_code == 413
    assert server.client.post("/api/identify", content=(bytes(1 << 20) for _ in range(3))).status_code == 413
    choices = server.post_clip("enroll", clips["pair"], name="ada").json()["choices"]
    assert [walk["walk"] for walk in choices] == [1, 2]
    assert server.list_stored_files() == []
    assert server.client.get("/api/people").json() == []


def test_identify_returns_correct_match_or_429_for_concurrent_uploads(server, tmp_path):
    clips = {f"p{index}": helpers.write_pickle(tmp_path / f"p{index}.pkl", index) for index in range(3)}
    for subject_id, clip in clips.items():
        server.enroll_clip(subject_id, clip)

    def identify_clip(subject_id):
        return server.post_clip("identify", clips[subject_id], filename="probe.pkl")

    expected_ids = ["p0", "p1"] * 6
    with ThreadPoolExecutor(len(expected_ids)) as executor:
        futures = [executor.submit(identify_clip, subject_id) for subject_id in expected_ids]
        assert server.client.get("/").status_code == 200
    responses = [future.result() for future in futures]
    assert {response.status_code for response in responses} <= {200, 429}
    for expected_id, response in zip(expected_ids, responses, strict=True):
        if response.status_code == 200:
            assert response.json()["matches"][0]["name"] == expected_id
    assert identify_clip("p0").status_code == 200
