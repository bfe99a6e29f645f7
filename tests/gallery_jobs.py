"""Subprocess targets for the gallery durability tests."""

import os
import random
import resource
import signal
import time
from itertools import count
from pathlib import Path

import helpers
import pytest

from gaitprint import Gallery, GalleryError

_KILL_COUNT = 200
_MARKER_BITS = 24


def make_unique_walks(subject_number):
    """Return two walks whose digests are unique to `subject_number`, which is encoded in their pixels."""
    walks = [helpers.make_walk(0, take_index).slice_by_time(0, 1.5) for take_index in range(2)]
    for walk in walks:
        object.__setattr__(walk, "silhouettes", walk.silhouettes.copy())
        walk.silhouettes[0, 40, :_MARKER_BITS] = [subject_number >> bit & 1 for bit in range(_MARKER_BITS)]
    return walks


def enroll_and_delete_subjects(gallery_path, subject_numbers, log_descriptor):
    """Enroll each of `subject_numbers` and delete three of every four, logging each operation to `log_descriptor`."""
    with Gallery.open(gallery_path, method="frieze") as gallery:
        for number in subject_numbers:
            gallery.enroll(str(number), make_unique_walks(number), insist=True)
            os.write(log_descriptor, f"enrolled {number}\n".encode())
            if number % 4:
                os.write(log_descriptor, f"deleting {number}\n".encode())
                gallery.forget(str(number))
                os.write(log_descriptor, f"deleted {number}\n".encode())


def kill_writers(gallery_path):
    """Fork `_KILL_COUNT` writers of `gallery_path` in sequence, and send each SIGKILL after a random delay.

    Run this in a new process that has no threads, where forking is safe and fast.
    """
    make_unique_walks(0)
    rng = random.Random(0)
    log_descriptor = os.open(f"{gallery_path}.log", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
    enroll_and_delete_subjects(gallery_path, [4], log_descriptor)  # warm-up: the children inherit the loaded modules
    # The delay scales with the measured duration, so that kills hit every operation on any machine.
    start_s = time.perf_counter()
    enroll_and_delete_subjects(gallery_path, range(1, 3), log_descriptor)
    duration_s = time.perf_counter() - start_s
    for iteration in range(1, _KILL_COUNT + 1):
        if (child_pid := os.fork()) == 0:
            try:
                enroll_and_delete_subjects(gallery_path, count(1000 * iteration + iteration % 4), log_descriptor)
            finally:
                os._exit(1)
        time.sleep(rng.uniform(0.1, 1.2) * duration_s)
        os.kill(child_pid, signal.SIGKILL)
        assert os.WIFSIGNALED(os.waitpid(child_pid, 0)[1])


def run_writer(gallery_path, writer_index):
    """Enroll ten subjects that are unique to `writer_index`, then delete the last one."""
    with Gallery.open(gallery_path, create=True) as gallery:
        for number in range(10 * writer_index, 10 * writer_index + 10):
            gallery.enroll(str(number), make_unique_walks(number), insist=True)
        gallery.forget(str(number))


def run_reader(gallery_path):
    """Search `gallery_path` repeatedly, and assert that no partial enrollment is visible."""
    with Gallery.open(gallery_path, create=True) as gallery:
        for _ in range(40):
            assert len(gallery.identify(helpers.make_walk(1))) == 1
            assert all(subject.walks == 2 for subject in gallery.people())


def enroll_with_full_disk(gallery_path):
    """Assert that an enrollment fails when `RLIMIT_FSIZE` prevents `gallery_path` from growing."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    size_bytes = Path(gallery_path).stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, size_bytes))
    with Gallery.open(gallery_path) as gallery, pytest.raises(GalleryError, match="transaction was rolled back"):
        gallery.enroll("new", [walk for number in range(8) for walk in make_unique_walks(number)], insist=True)
