"""Distributed processing on a Dask scheduler and two workers on loopback, started as in docs/evaluation.md."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import pytest
from distributed import Client

from gaitprint import GaitprintError, Gallery, Workers, evaluate, find_walks
from gaitprint.methods import load_matcher_config
from gaitprint.methods.serialization import SerializedMatcherConfig

pytestmark = pytest.mark.slow

STARTUP_TIMEOUT_S = 60
EXIT_TIMEOUT_S = 10


@dataclass(frozen=True)
class Cluster:
    scheduler_address: str
    worker_processes: list[subprocess.Popen]


@contextmanager
def start_cluster(directory, worker_count, role_without_gaitprint=None):
    """Yield a `Cluster`. gaitprint cannot be imported by `role_without_gaitprint`: "scheduler", "worker" or None."""
    scheduler_file = directory / "scheduler.json"
    with ExitStack() as stack:

        def start_dask_process(role, *arguments):
            setup = "sys.modules['gaitprint'] = None" if role == role_without_gaitprint else "pass"
            program = f"import runpy, sys; {setup}; runpy.run_module('dask', run_name='__main__')"
            common_options = ["--scheduler-file", scheduler_file, "--host", "127.0.0.1", "--no-dashboard"]
            arguments = [role, *arguments, *common_options, "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-c", program, *arguments]
            process = subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=directory)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start_dask_process("scheduler", "--port", "0")
        worker_processes = [start_dask_process("worker", "--nthreads", "1", "--no-nanny") for _ in range(worker_count)]
        with Client(scheduler_file=scheduler_file, timeout=STARTUP_TIMEOUT_S, set_as_default=False) as client:
            client.wait_for_workers(worker_count, timeout=STARTUP_TIMEOUT_S)
        yield Cluster(json.loads(scheduler_file.read_text())["address"], worker_processes)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("cluster"), worker_count=2) as cluster:
        yield cluster


@pytest.mark.parametrize(("role", "expected_process"), [("scheduler", "the scheduler"), ("worker", "worker tcp://")])
def test_cli_reports_cluster_process_without_gaitprint(run_cli, dataset_directory, tmp_path, role, expected_process):
    with start_cluster(tmp_path, worker_count=1, role_without_gaitprint=role) as cluster:
        options = ["--scheduler", cluster.scheduler_address]
        result = run_cli("extract", dataset_directory, tmp_path / "out", *options, exit_code=1)
    assert f"gaitprint is not installed on {expected_process}" in result.stderr


def test_cluster_extract_and_enroll_match_single_process(cluster, run_cli, dataset_directory, tmp_path):
    results = {}
    options_by_mode = {"local": ("--workers", 1), "cluster": ("--scheduler", cluster.scheduler_address)}
    for mode, options in options_by_mode.items():
        records = run_cli("extract", dataset_directory, tmp_path / mode, "--json", *options).records
        run_cli("enroll", tmp_path / f"{mode}.gait", "--from", dataset_directory, *options)
        with Gallery.open(tmp_path / f"{mode}.gait") as gallery:
            # Each probe is an enrolled walk, so a score of 1 shows that both commands extracted the same walk.
            matches = [gallery.identify(record["out"])[0] for record in records]
            results[mode] = gallery.walks(), [next(find_walks(record["out"])).digest for record in records]
        assert len(matches) == 20
        assert all(match.score == pytest.approx(1, abs=1e-4) for match in matches)
    assert results["cluster"] == results["local"]


def test_cluster_evaluation_tolerates_killed_worker(cluster, dataset_directory):
    worker_process = cluster.worker_processes[0]

    def kill_worker_after_two_jobs(completed_count, _total_count):
        if completed_count == 2:
            worker_process.kill()

    workers = Workers(1, cluster.scheduler_address, kill_worker_after_two_jobs)
    rows = evaluate(dataset_directory, methods=["geni"], workers=workers).rows()
    assert worker_process.wait(EXIT_TIMEOUT_S) < 0
    assert rows == evaluate(dataset_directory, methods=["geni"]).rows()


def test_serialized_config_rejects_method_version_mismatch():
    serialized = SerializedMatcherConfig.from_config(load_matcher_config("geni"))
    with pytest.raises(GaitprintError, match="different version of geni"):
        replace(serialized, fingerprints=("geni/0/",)).load()


def test_cluster_workers_receive_absolute_paths_and_device(cluster, run_cli, dataset_directory, monkeypatch):
    monkeypatch.chdir(dataset_directory.parent)
    options = ["--method", "gei", "--scheduler", cluster.scheduler_address, "--json"]
    assert run_cli("evaluate", dataset_directory.name, *options).records[0]["failed"] == 0
    cuda_config = replace(SerializedMatcherConfig.from_config(load_matcher_config()), device="cuda")
    with pytest.raises(GaitprintError, match="no CUDA"):
        list(Workers(1, cluster.scheduler_address).map(SerializedMatcherConfig.load, [cuda_config]))
