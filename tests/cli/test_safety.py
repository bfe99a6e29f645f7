"""The CLI does not destroy data by default, and reports failures without a traceback."""

import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import helpers
import pytest

from gaitprint.utils.files import open_atomic_write
from gaitprint.utils.parallel import Workers
from gaitprint.utils.signals import handle_stop_signals

CLI_COMMAND = [sys.executable, "-m", "gaitprint"]
TIMEOUT_S = 60
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="requires Linux device files and /proc")


@pytest.fixture
def working_directory(gallery, clips, dataset_directory, tmp_path, monkeypatch):
    """Change to a directory with lab.gait, a copy of it named lab.db, two clips, a manifest and a dataset."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(gallery.path, "lab.db")
    shutil.copy(clips["p0"], "a.mp4")
    shutil.copy(clips["p1"], "b.mp4")
    Path("list.csv").write_text("path,name\na.mp4,ada\n")
    Path("data").symlink_to(dataset_directory)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command_line", "protected_path"),
    [
        ("identify lab.gait --render a.mp4 b.mp4", "a.mp4"),
        ("identify lab.gait --report a.mp4 b.mp4", "a.mp4"),
        ("identify lab.gait b.mp4 --report lab.db", "lab.db"),
        ("identify lab.gait b.mp4 --report b.mp4 --overwrite", "b.mp4"),
        ("encode --out a.mp4 b.mp4", "a.mp4"),
        ("evaluate data --csv list.csv", "list.csv"),
        ("evaluate data --scores lab.db", "lab.db"),
        ("train data --out a.mp4", "a.mp4"),
    ],
)
def test_output_does_not_overwrite_input_or_other_file_type(run_cli, working_directory, command_line, protected_path):
    original_content = Path(protected_path).read_bytes()
    result = run_cli(*command_line.split(), exit_code=2)
    assert Path(protected_path).read_bytes() == original_content
    assert f"{protected_path}: would be overwritten" in result.stderr


def test_demo_does_not_overwrite_user_clip_with_same_filename(run_cli, working_directory):
    shutil.copy("a.mp4", "visitors.mp4")
    run_cli("demo", "--out", ".", exit_code=2)
    assert Path("visitors.mp4").read_bytes() == Path("a.mp4").read_bytes()


@pytest.mark.slow
def test_output_replaces_same_type_empty_file_or_with_overwrite_flag(run_cli, working_directory):
    Path("o.mp4").touch()
    for _ in range(2):
        run_cli("identify", "lab.gait", "b.mp4", "--render", "o.mp4", "--report", "o.html")
        run_cli("encode", "b.mp4", "--out", "o.npz")
    run_cli("encode", "b.mp4", "--out", "a.mp4", "--overwrite")
    assert Path("a.mp4").read_bytes().startswith(b"PK")


@pytest.mark.slow
@requires_linux
@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("people lab.gait > /dev/full", "No space left"),
        ("walks lab.gait --json > /dev/full", "No space left"),
        ("identify lab.gait - <&-", "standard input is closed"),
        ("enroll new.gait --from /dev/zero", "is a device"),
        ("extract /dev/zero out", "is a device"),
    ],
)
def test_cli_reports_io_error_in_one_line(working_directory, command_line, expected_message):
    command = f'"{sys.executable}" -m gaitprint {command_line}'
    process = subprocess.run(command, shell=True, stderr=subprocess.PIPE, text=True)
    (error_line,) = [line for line in process.stderr.splitlines() if "layout" not in line]
    assert process.returncode == 1
    assert expected_message in error_line


def test_cli_reports_path_of_unreadable_directory(run_cli, working_directory, monkeypatch):
    Path("locked").mkdir()
    original_scandir = os.scandir

    def scan_with_permission_error(path="."):
        if Path(path).name in ("locked", "p3"):
            raise PermissionError(13, "Permission denied", str(path))
        return original_scandir(path)

    monkeypatch.setattr(os, "scandir", scan_with_permission_error)
    for command_line in ("export lab.gait locked", "import new.gait locked"):
        assert "locked: cannot be read" in run_cli(*command_line.split(), exit_code=1).stderr
    result = run_cli("extract", "data", "out", "--workers", 1)
    assert "skipped (Permission denied), such as data/p3" in result.stderr


def test_identify_reads_each_video_in_directory_as_separate_clip(run_cli, working_directory):
    Path("clips").mkdir()
    for filename in ("a.mp4", "b.mp4"):
        shutil.copy(filename, "clips")
    records = run_cli("identify", "lab.gait", "clips", "--json").records
    assert [Path(record["source"]).as_posix() for record in records] == ["clips/a.mp4", "clips/b.mp4"]


def reset_sighup_handler():
    """Restore the default SIGHUP action, which is ignored if pytest runs under nohup."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def block_during_atomic_write(path):
    with open_atomic_write(path):
        time.sleep(600)


def run_blocked_workers(directory):
    with handle_stop_signals():
        list(Workers(2).map(block_during_atomic_write, [Path(directory, "a"), Path(directory, "b")]))


@requires_linux
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_signal_terminates_workers_and_removes_temporary_files(tmp_path, signal_name):
    code = f"import test_safety; test_safety.run_blocked_workers({str(tmp_path)!r})"
    python_path = os.pathsep.join([str(Path(__file__).parent), str(Path(helpers.__file__).parent)])
    command, environment = [sys.executable, "-c", code], os.environ | {"PYTHONPATH": python_path}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, preexec_fn=reset_sighup_handler) as process:
        try:
            helpers.wait_until(lambda: process.poll() is not None or len(list(tmp_path.iterdir())) >= 2, TIMEOUT_S)
            assert process.poll() is None
            process.send_signal(getattr(signal, signal_name))
            # Workers inherit the pipe, so it reaches EOF only after all of them have exited.
            process.communicate(timeout=TIMEOUT_S)
        finally:
            process.kill()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@requires_linux
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_serve_removes_temporary_directory_on_signal(tmp_path, signal_name):
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    command = [*CLI_COMMAND, "serve", tmp_path / "g", "--port", "0"]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, preexec_fn=reset_sighup_handler) as process:
        try:
            readable, _, _ = select.select([process.stdout], [], [], TIMEOUT_S)
            assert readable
            process.stdout.readline()
            assert list(temporary_directory.glob("gaitprint-*"))
            process.send_signal(getattr(signal, signal_name))
            process.wait(TIMEOUT_S)
        finally:
            process.kill()
    assert not list(temporary_directory.glob("gaitprint-*"))


def test_cli_fails_when_cuda_falls_back_to_cpu(run_cli, clips, monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.warns(UserWarning, match="CUDA"):
        result = run_cli("inspect", clips["p0"], "--device", "cuda", exit_code=1)
    assert result.stdout == ""
    assert "finds no GPU" in result.stderr


def test_workers_limit_process_count_on_windows(monkeypatch):
    requested_counts = []

    def record_pool_size(process_count, *_):
        requested_counts.append(process_count)
        raise KeyboardInterrupt

    monkeypatch.setattr("gaitprint.utils.parallel.ProcessPoolExecutor", record_pool_size)
    monkeypatch.setattr("gaitprint.utils.parallel.sys", type("Windows", (), {"platform": "win32"}))
    with pytest.raises(KeyboardInterrupt):
        list(Workers(128).map(abs, range(500)))
    assert requested_counts == [61]
