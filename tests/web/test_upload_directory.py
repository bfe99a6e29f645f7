import tempfile

import helpers
import pytest
from server_helpers import run_server_process

from gaitprint.web.upload_directory import open_upload_directory


def write_upload(directory):
    upload_path = directory / "job" / "clip.video"
    upload_path.parent.mkdir(parents=True)
    upload_path.touch()
    return upload_path


def test_startup_deletes_only_orphaned_upload_directories(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    unrelated_path = write_upload(tmp_path / "gaitprint-notes")
    with open_upload_directory() as active_directory:
        active_upload = write_upload(active_directory)
        orphaned_upload = write_upload(tmp_path / "gaitprint-uploads-orphan")
        with open_upload_directory():
            assert active_upload.exists()
            assert not orphaned_upload.parents[1].exists()
    assert list(tmp_path.iterdir()) == [unrelated_path.parents[1]]


@pytest.mark.slow
def test_server_limits_queue_size_and_deletes_uploads_when_killed(tmp_path):
    clip = tmp_path / "walk.pkl"
    helpers.write_pickle(clip, 0)
    clip.write_bytes(clip.read_bytes().ljust(3 << 19, b"\0"))
    with run_server_process(tmp_path, "--max-queue-mb", "2") as server:
        clip_path = server.process_clip(clip)
        for content in (clip.read_bytes(), iter([bytes(1 << 18)] * 3)):
            response = server.client.post("/api/clips", content=content)
            assert response.status_code == 429
            assert response.json()["detail"] == "the queue would exceed its limit of 2 MB; dismiss some clips first"
        server.client.delete(clip_path).raise_for_status()
        server.process_clip(clip)
        assert server.list_stored_files() == ["clip.pkl"]
        server.stop()
        helpers.wait_until(lambda: not list(server.temporary_directory.glob("gaitprint-*")))
