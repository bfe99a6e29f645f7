"""Training across processes: the shared dataset cache and the forwarding of progress."""

import os
import subprocess
import sys
from contextlib import suppress
from itertools import count

import pytest

from gaitprint.training.loop import TrainingProgress, create_accelerator
from gaitprint.training.parallel import _forward_progress

CACHE_PROGRAM = """
import sys
from dataclasses import replace
from gaitprint import Reading, Workers
from gaitprint.datasets.layouts import open_dataset
from gaitprint.training.dataset_cache import DatasetCache
cache = DatasetCache(open_dataset(sys.argv[1]).entries[:2], replace, Reading(), Workers())
print(len(cache), flush=True)
sys.stdin.read()
"""


def test_killed_process_leaves_no_dataset_cache(dataset_directory, tmp_path):
    command = [sys.executable, "-c", CACHE_PROGRAM, dataset_directory]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        assert int(process.stdout.readline()) == 2
        process.kill()
    assert list(tmp_path.iterdir()) == []


def test_raising_progress_callback_stops_sender_and_propagates():
    def raise_error(progress):
        raise ValueError(f"step {progress.step}")

    with (
        pytest.raises(ValueError, match="step 1"),
        _forward_progress(raise_error) as send_progress,
        suppress(BrokenPipeError),
    ):
        for step in count(1):
            send_progress(TrainingProgress(step, 0, 0, None))


def test_create_accelerator_ignores_emulated_bfloat16(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda including_emulation=True: including_emulation)
    monkeypatch.setattr("gaitprint.training.loop.Accelerator", dict)
    assert create_accelerator("cuda") == {"cpu": False, "mixed_precision": "no"}
