"""Servers for tests: `gaitprint serve` as a process, or its application in a thread."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import helpers
import httpx
import pytest
import uvicorn

from gaitprint.utils import advice
from gaitprint.web.api import create_app

MAX_UPLOAD_MB = 2
TIMEOUT_S = 120
FINAL_STATES = ("done", "failed")


@dataclass
class Server:
    url: str
    client: httpx.Client
    temporary_directory: Path
    stop: Callable[[], None]

    def post_clip(self, route, clip, **query):
        return self.client.post(f"/api/{route}", params=query, content=clip.read_bytes())

    def enroll_clip(self, subject_id, clip):
        self.post_clip("enroll", clip, name=subject_id, filename=clip.name).raise_for_status()

    def process_clip(self, clip):
        """Queue `clip`, wait until it has been processed, and return its API path."""
        clip_id = self.post_clip("clips", clip, filename=clip.name).json()["id"]
        self.wait_for_clip(clip_id, lambda state: state["state"] in FINAL_STATES)
        return f"/api/clips/{clip_id}"

    def wait_for_clip(self, clip_id, predicate):
        """Return the state of the clip `clip_id` as soon as it satisfies `predicate`."""

        def get_matching_state():
            (state,) = (state for state in self.client.get("/api/clips").json() if state["id"] == clip_id)
            return predicate(state) and state

        return helpers.wait_until(get_matching_state, TIMEOUT_S)

    def wait_for_job(self, job_id):
        """Return the state of the job `job_id` as soon as it has finished or failed."""

        def get_final_state():
            state = self.client.get(f"/api/jobs/{job_id}").raise_for_status().json()
            return state["state"] in FINAL_STATES and state

        return helpers.wait_until(get_final_state, TIMEOUT_S)

    def get_walk_counts(self):
        return {subject["name"]: subject["walks"] for subject in self.client.get("/api/people").json()}

    def delete_all_data(self):
        for visit in self.client.get("/api/visits").json():
            self.client.delete(f"/api/visits/{visit['visit_id']}").raise_for_status()
        for clip in self.client.get("/api/clips").json():
            self.client.delete(f"/api/clips/{clip['id']}").raise_for_status()
        for name in self.get_walk_counts():
            self.client.delete("/api/person", params={"name": name}).raise_for_status()

    def list_stored_files(self):
        return [path.name for path in self.temporary_directory.glob("gaitprint-*/*/*")]


@contextmanager
def _connect(url, temporary_directory, stop):
    base_url, token = url.split("/?token=")
    headers = {"authorization": f"Bearer {token}"}
    with httpx.Client(base_url=base_url, headers=headers, timeout=TIMEOUT_S, trust_env=False) as client:
        yield Server(url, client, temporary_directory, stop)


@contextmanager
def run_server_process(directory, *options):
    """Run `gaitprint serve` with its gallery and TMPDIR in `directory`. `Server.stop` sends it SIGKILL."""
    command = [sys.executable, "-m", "gaitprint", "serve", directory / "web.gait", "--port", "0"]
    command += ["--max-upload-mb", str(MAX_UPLOAD_MB), *options]
    environment = os.environ | {"TMPDIR": str(directory)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            with _connect(process.stdout.readline().split()[-1], directory, process.kill) as server:
                yield server
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode in (0, -signal.SIGKILL)
    assert not list(directory.glob("gaitprint-*"))


@contextmanager
def run_server_thread(gallery, directory):
    """Serve `gallery` from this process, so that a test can replace the analysis of clips."""
    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        patch.setattr(advice, "_is_web_interface", True)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        with pytest.MonkeyPatch.context() as directory_patch:
            directory_patch.setattr(tempfile, "tempdir", str(directory))
            app = create_app(gallery, "token", port, MAX_UPLOAD_MB << 20, 100 << 20)
        uvicorn_server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=uvicorn_server.run, args=([listener],))
        thread.start()

        def stop_server():
            uvicorn_server.should_exit = True
            thread.join()

        try:
            with _connect(f"http://127.0.0.1:{port}/?token=token", directory, stop_server) as server:
                yield server
        finally:
            stop_server()
