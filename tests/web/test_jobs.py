import threading
from contextlib import closing

import helpers
import pytest

from gaitprint import Reading
from gaitprint.web import jobs
from gaitprint.web.job_types import ClipJob, RecognitionJob
from gaitprint.web.jobs import JobQueue, QueueFullError

TIMEOUT_S = 60
MAX_STORED_BYTES = 1000


@pytest.fixture
def queue(served_gallery, monkeypatch):
    monkeypatch.setattr(jobs, "_EXPIRY_CHECK_INTERVAL_S", 0.01)
    with closing(JobQueue(served_gallery, MAX_STORED_BYTES)) as job_queue:
        yield job_queue


def write_empty_video(job):
    job.video_path.parent.mkdir()
    job.video_path.touch()


def run_recognition(queue):
    job = queue.reserve_recognition("a.mp4", None)
    queue.submit_recognition(job, write_empty_video).result(TIMEOUT_S)
    return job


@pytest.mark.slow
def test_clip_result_tracks_gallery_and_is_deleted_with_its_subject(server, served_gallery, analyzer, clips):
    client = server.client
    enrolled_clip = server.process_clip(clips["p1"])
    analyzer.set_clusters("p2.mp4", [(2, 0)])
    unrelated_clip = server.process_clip(clips["p2"])
    assert client.put(f"{enrolled_clip}/name", json={"name": "Ada", "walks": [2]}).status_code == 422
    assert client.put(f"{enrolled_clip}/name", json={"name": "Ada", "walks": [1]}).json()["added"] == 1
    served_gallery.enroll("p0", helpers.make_walk(0))
    probe_clip = server.process_clip(clips["p1-again"])
    client.patch("/api/person", params={"name": "Ada"}, json={"name": "Bo"}).raise_for_status()
    assert [subject["name"] for subject in client.get(probe_clip).json()["people"]] == ["Bo"]
    assert client.get(f"{probe_clip}/original").content == clips["p1-again"].read_bytes()
    assert "opposite direction" in client.get("/api/person/advice", params={"name": "Bo"}).json()["advice"]

    clip_id = client.put(f"{unrelated_clip}/video").json()["id"]
    assert server.wait_for_clip(clip_id, lambda state: state["video"] == "ready")["video_progress"] == 1
    assert client.get(f"{unrelated_clip}/video").content[4:8] == b"ftyp"
    client.delete("/api/person", params={"name": "Bo"}).raise_for_status()
    assert [client.get(path).status_code for path in (enrolled_clip, probe_clip, unrelated_clip)] == [404, 404, 200]
    candidates = client.get(unrelated_clip).json()["people"][0]["candidates"]
    assert "Bo" not in [candidate["name"] for candidate in candidates]
    assert server.list_stored_files() == ["clip.video"]
    client.delete(unrelated_clip).raise_for_status()
    assert server.list_stored_files() == []


@pytest.mark.slow
def test_rename_and_delete_apply_to_pending_jobs(server, served_gallery, clips, tmp_path):
    for index in range(3):
        served_gallery.enroll(f"p{index}", helpers.make_walk(index))
    pickles = [helpers.write_pickle(tmp_path / f"p{index}.pkl", index, 1) for index in range(2)]
    responses = [
        server.post_clip("identify", clips["p1-again"], wait=False),
        server.post_clip("enroll", pickles[0], name="p0", filename="p0.pkl", wait=False),
        server.post_clip("enroll", pickles[1], name="p1", filename="p1.pkl", wait=False),
    ]
    server.client.delete("/api/person", params={"name": "p0"}).raise_for_status()
    server.client.patch("/api/person", params={"name": "p1"}, json={"name": "Bo"}).raise_for_status()
    identification, failed_enrollment, _ = (server.wait_for_job(response.json()["id"]) for response in responses)
    assert [match["name"] for match in identification["matches"]] == ["Bo"]
    assert "was deleted" in failed_enrollment["detail"]
    assert server.client.get("/api/people").json() == [{"name": "Bo", "walks": 2}, {"name": "p2", "walks": 1}]


def test_queue_limits_each_job_type_separately(queue):
    assert jobs.MAX_CLIPS >= 200
    assert all(queue.reserve_clip("a.pkl") for _ in range(jobs.MAX_CLIPS))
    with pytest.raises(QueueFullError, match="500 clips"):
        queue.reserve_clip("a.pkl")
    recognitions = [queue.reserve_recognition("a.pkl", None) for _ in range(jobs.MAX_PENDING_RECOGNITIONS)]
    assert all(recognitions)
    with pytest.raises(QueueFullError, match="8 pending jobs"):
        queue.reserve_recognition("a.pkl", None)
    queue.abort_upload(recognitions[0])
    assert queue.reserve_recognition("a.pkl", None) is not None


def test_queue_counts_annotated_videos_toward_size_limit(queue):
    first_job, second_job = queue.reserve_clip("a.mp4"), queue.reserve_clip("b.mp4")
    queue.reserve_space(first_job, 500)
    write_empty_video(first_job)
    first_job.video_path.write_bytes(bytes(400))
    queue.reserve_space(second_job, 100)
    with pytest.raises(QueueFullError):
        queue.reserve_space(second_job, 101)


def test_get_job_ignores_jobs_of_another_type(queue):
    job = queue.reserve_clip("a.pkl")
    assert queue.get_job(job.state.id, ClipJob) is job
    assert queue.get_job(job.state.id, RecognitionJob) is None


def test_queue_deletes_expired_clip(queue, monkeypatch):
    monkeypatch.setattr(jobs, "_CLIP_TTL_S", 0)
    job = queue.reserve_clip("a.pkl")
    helpers.write_pickle(job.upload_path, 0)
    queue.submit_clip(job, Reading())
    helpers.wait_until(lambda: not job.upload_path.parent.exists())
    assert job.state.state == "done"
    assert queue.list_clip_states() == []


def test_queue_deletes_expired_recognition_result(queue, monkeypatch):
    monkeypatch.setattr(jobs, "_RECOGNITION_TTL_S", 0)
    job = run_recognition(queue)
    helpers.wait_until(lambda: not job.video_path.parent.exists())
    assert job.state.state == "done"
    assert queue.get_job(job.state.id, RecognitionJob) is None


def test_queue_evicts_oldest_recognition_result(queue, monkeypatch):
    monkeypatch.setattr(jobs, "_MAX_RECOGNITION_RESULTS", 2)
    finished_jobs = [run_recognition(queue) for _ in range(3)]
    assert [queue.get_job(job.state.id, RecognitionJob) for job in finished_jobs] == [None, *finished_jobs[1:]]
    assert [job.video_path.exists() for job in finished_jobs] == [False, True, True]


def test_remove_job_cancels_running_recognition(queue):
    def remove_while_running(job):
        queue.remove_job(job)
        write_empty_video(job)
        queue.report_progress(job, 0.5)

    job = queue.reserve_recognition("a.mp4", None)
    queue.submit_recognition(job, remove_while_running).result(TIMEOUT_S)
    assert job.state.state == "failed"
    assert "was canceled" in job.state.detail
    assert not job.video_path.parent.exists()


def test_recognition_does_not_wait_for_queued_clips(queue, monkeypatch):
    unblock = threading.Event()
    monkeypatch.setattr(jobs, "analyze_clip", lambda *args, **kwargs: unblock.wait(2 * TIMEOUT_S))
    try:
        for _ in range(jobs.MAX_CLIPS):
            queue.submit_clip(queue.reserve_clip("a.pkl"), Reading())
        assert run_recognition(queue).state.state == "done"
    finally:
        unblock.set()
