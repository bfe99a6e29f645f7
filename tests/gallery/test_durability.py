import multiprocessing
import sqlite3
import time
from pathlib import Path

import helpers
import pytest
from gallery_jobs import enroll_with_full_disk, kill_writers, run_reader, run_writer

from gaitprint import Gallery, GalleryError

pytestmark = pytest.mark.slow

SPAWN_CONTEXT = multiprocessing.get_context("spawn")
PROCESS_TIMEOUT_S = 600


def run_in_processes(*jobs):
    """Run each of `jobs`, a (target, *arguments) tuple, in a concurrent process, and return the exit codes."""
    processes = [SPAWN_CONTEXT.Process(target=target, args=arguments) for target, *arguments in jobs]
    for process in processes:
        process.start()
    deadline = time.monotonic() + PROCESS_TIMEOUT_S
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        if process.is_alive():
            process.kill()
            process.join()
    return [process.exitcode for process in processes]


def test_enrollment_is_atomic_and_durable_across_200_kills(tmp_path):
    gallery_path = tmp_path / "gallery"
    Gallery.open(gallery_path, create=True).close()
    assert run_in_processes((kill_writers, gallery_path)) == [0]
    log_lines = (tmp_path / "gallery.log").read_text().splitlines()
    last_events = {subject_id: event for event, subject_id in map(str.split, log_lines)}
    with Gallery.open(gallery_path) as gallery:
        walk_counts = {subject.name: subject.walks for subject in gallery.people()}
        assert all(gallery.load_walk(walk.id).frames for walk in gallery.walks())
    assert set(last_events.values()) >= {"enrolled", "deleting", "deleted"}
    assert set(walk_counts.values()) == {2}
    for subject_id, event in last_events.items():
        if event != "deleting":  # an interrupted deletion may or may not have committed
            assert (subject_id in walk_counts) == (event == "enrolled")


def test_gallery_supports_four_concurrent_writers_and_a_reader(tmp_path):
    gallery_path = tmp_path / "gallery"
    writers = [(run_writer, gallery_path, writer_index) for writer_index in range(4)]
    assert run_in_processes(*writers, (run_reader, gallery_path)) == [0] * 5
    with Gallery.open(gallery_path) as gallery:
        assert len(gallery.people()) == 36


def test_enroll_rolls_back_when_disk_is_full(gallery):
    expected_subjects = gallery.people()
    assert run_in_processes((enroll_with_full_disk, gallery.path)) == [0]
    assert gallery.people() == expected_subjects


def test_read_only_gallery_allows_search_and_rejects_enrollment(gallery, monkeypatch):
    connect = sqlite3.connect

    def connect_read_only(database, *args, **kwargs):
        return connect(database.replace("mode=rw", "mode=ro"), *args, **kwargs)

    monkeypatch.setattr(sqlite3, "connect", connect_read_only)  # file permissions would not restrict root
    with Gallery.open(gallery.path) as read_only_gallery:
        assert read_only_gallery.identify(helpers.make_walk(0, 2))[0].name == "p0"
        with pytest.raises(GalleryError, match="is read-only"):
            read_only_gallery.enroll("new", helpers.make_walk(9))


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        pytest.param(lambda data: data[: len(data) // 2], "is corrupt", id="truncated"),
        pytest.param(lambda data: data[:32768] + b"\xff" * 200 + data[32968:], "is corrupt", id="page"),
        pytest.param(lambda data: data[:68] + b"ELSE" + data[72:], "not a gaitprint", id="application-id"),
        pytest.param(lambda data: data[:63] + b"\x09" + data[64:], "version 9, newer", id="format-version"),
        pytest.param(lambda data: b"my notes " * 100, "not a gaitprint", id="text-file"),
        pytest.param(lambda data: b"x", "not a gaitprint", id="one-byte"),
    ],
)
def test_open_rejects_invalid_file_without_modifying_it(gallery, tmp_path, corrupt, expected_message):
    path = tmp_path / "other"
    data = corrupt(Path(gallery.path).read_bytes())
    path.write_bytes(data)
    with pytest.raises(GalleryError, match=expected_message):
        Gallery.open(path, create=True)
    assert path.read_bytes() == data
