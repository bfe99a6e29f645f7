import json
import select
import shutil
import subprocess
import sys

import av
import helpers
import numpy as np
import pytest
from typer.main import get_command

from gaitprint.cli import app

pytestmark = pytest.mark.slow

WALK_KEYS = {"source", "walk", "start_s", "end_s", "frames", "warnings"}


@pytest.fixture
def gallery_path(run_cli, clips, tmp_path):
    """Return the path of a gallery with subjects p0 to p2, enrolled from video through the CLI."""
    path = tmp_path / "lab.gait"
    for subject_id in ("p0", "p1", "p2"):
        run_cli("enroll", path, subject_id, clips[subject_id])
    return path


def decode_rgb_frames(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24").astype(int) for frame in container.decode()]


def list_imported_modules(code):
    """Return the names in `sys.modules` after running `code` in a new interpreter."""
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True).split())


def test_demo_identifies_enrolled_subjects_and_rejects_impostor(run_cli, tmp_path):
    records = run_cli("demo", "--out", tmp_path, "--json").records
    expected_ids = ["synthetic-b", None, "synthetic-d"]
    assert [record["name"] for record in records] == expected_ids
    assert [record["truth"] for record in records] == expected_ids
    assert "synthetic-b" in (tmp_path / "report.html").read_text()
    assert "5 visit(s) on 1 day(s)" in (tmp_path / "timeline.html").read_text()


def test_identify_writes_json_report_and_annotated_video(run_cli, gallery_path, clips, tmp_path):
    subject_id = "<script>步态 [red]'"
    probe_path, video_path, report_path = clips["p1-again"], tmp_path / "o.mp4", tmp_path / "o.html"
    run_cli("rename", gallery_path, "p1", subject_id)
    result = run_cli("identify", gallery_path, probe_path, "--json", "--render", video_path, "--report", report_path)

    (record,) = result.records
    assert set(record) >= WALK_KEYS
    assert (record["name"], record["source"]) == (subject_id, str(probe_path))
    assert record["score"] == record["candidates"][0]["score"]
    assert "&lt;script&gt;步态" in report_path.read_text("utf-8")
    assert subject_id in run_cli("people", gallery_path).stdout
    with av.open(video_path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    changed_pixel_counts = [
        np.count_nonzero(np.abs(annotated - original).max(axis=2) > 50)
        for annotated, original in zip(decode_rgb_frames(video_path), decode_rgb_frames(probe_path), strict=True)
    ]
    assert changed_pixel_counts[0] < 20
    assert changed_pixel_counts[len(changed_pixel_counts) // 2] > 500


def test_identify_continues_after_unreadable_clip(run_cli, gallery_path, clips, tmp_path):
    inputs = tmp_path / "no\x1b[2J.mp4", clips["nobody"], clips["p1-again"]
    result = run_cli("identify", gallery_path, *inputs, "--json", exit_code=1)
    assert len(result.records) == 1
    missing_file_error, no_walk_warning = result.stderr.splitlines()
    assert "no\\x1b[2J.mp4: cannot be read" in missing_file_error
    assert "no walk found" in no_walk_warning
    run_cli("identify", gallery_path, clips["nobody"], exit_code=0)


def test_enroll_without_walks_fails_and_creates_no_gallery(run_cli, clips, tmp_path):
    result = run_cli("enroll", tmp_path / "new.gait", "ada", clips["nobody"], exit_code=1)
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
    assert not (tmp_path / "new.gait").exists()


def test_enroll_requires_walk_number_only_for_multiple_subjects(run_cli, clips, tmp_path):
    path, first_pass = tmp_path / "g", helpers.make_pass(0)
    return_pass = helpers.make_next_pass(first_pass, 0, leftward=False)
    round_trip_clip = helpers.write_synthetic_video(tmp_path / "a.mp4", first_pass, return_pass)
    sequential_clip = helpers.write_synthetic_video(
        tmp_path / "b.mp4", first_pass, helpers.make_next_pass(first_pass, 1)
    )
    for clip, expected_cause in ((clips["pair"], "at once"), (sequential_clip, "different clothes")):
        stderr = run_cli("enroll", path, "ada", clip, exit_code=1).stderr
        for expected_message in (expected_cause, "--walk N", "2 ("):
            assert expected_message in stderr
    run_cli("enroll", path, "ada", clips["pair"], "--walk", 2)
    run_cli("enroll", path, "bo", round_trip_clip)
    assert run_cli("people", path, "--json").records == [{"name": "ada", "walks": 1}, {"name": "bo", "walks": 2}]


def test_maintenance_commands_update_gallery_enrolled_from_directory(run_cli, dataset_directory, tmp_path):
    path, imported_path, merged_path = tmp_path / "g", tmp_path / "imported", tmp_path / "merged"
    enrollments = run_cli("enroll", path, "--from", dataset_directory, "--workers", 1, "--json").records
    assert [enrollment["added"] for enrollment in enrollments] == [4] * 5
    assert run_cli("check", path, "--json").records[0]["correct"] == 20
    walk_id = run_cli("walks", path, "p0", "--json").records[0]["id"]
    run_cli("remove", path, walk_id)
    run_cli("forget", path, "p1")
    run_cli("export", path, tmp_path / "out")
    run_cli("import", imported_path, tmp_path / "out")
    run_cli("merge", merged_path, imported_path)
    assert run_cli("use", merged_path, "--method", "geni", "--json").records == [{"method": "geni"}]
    assert [record["walks"] for record in run_cli("people", merged_path, "--json").records] == [3, 4, 4, 4]
    run_cli("forget", path, "p1", exit_code=1)


def test_verify_accepts_genuine_claim_and_rejects_impostor_and_empty_clip(run_cli, gallery_path, clips):
    (impostor,) = run_cli("verify", clips["p0"], clips["p1"], "--json").records
    assert impostor["same"] is False
    (genuine,) = run_cli("verify", "--gallery", gallery_path, "--name", "p1", clips["p1-again"], "--json").records
    assert genuine["same"] is True
    (empty,) = run_cli("verify", clips["p0"], clips["nobody"], "--json").records
    assert (empty["same"], empty["score"]) == (False, None)


def test_inspect_writes_records_and_images_for_each_walk(run_cli, clips, tmp_path):
    records = run_cli("inspect", clips["pair"], "--json", "--out", tmp_path).records
    assert len(records) == 2
    assert all(set(record) >= WALK_KEYS for record in records)
    expected_filenames = {f"pair-walk2-{kind}.png" for kind in ("silhouettes", "cycles", "gei", "geni")}
    assert {path.name for path in tmp_path.glob("pair-walk2-*")} == expected_filenames


def test_encode_writes_unit_norm_embedding_for_each_walk(run_cli, clips, tmp_path):
    run_cli("encode", clips["pair"], clips["p0"], "--out", tmp_path / "s.npz")
    with np.load(tmp_path / "s.npz") as arrays:
        assert (arrays["walk"].tolist(), arrays["source"][2]) == ([1, 2, 1], str(clips["p0"]))
        assert np.linalg.norm(arrays["signatures"], axis=1) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "command_line",
    ["enroll g", "enroll g ada", "enroll g ada a --from b", "enroll g ada a --method nope", "identify g", "verify a",
     "identify g a --render a", "identify g a --report g", "inspect a --fps 0", "nope"],
)  # fmt: skip
def test_cli_exits_2_without_output_on_usage_error(run_cli, tmp_path, monkeypatch, command_line):
    monkeypatch.chdir(tmp_path)
    assert run_cli(*command_line.split(), exit_code=2).stdout == ""
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command_name", get_command(app).commands)
def test_help_contains_no_python_types_or_braces(run_cli, command_name):
    help_text = run_cli(command_name, "--help").stdout
    assert help_text.startswith(f"Usage: gaitprint {command_name} [OPTIONS]")
    for artifact in ("{", "<str", "<int", "<float", "<list", "]...", "[[", "|cuda>"):
        assert artifact not in help_text


@pytest.mark.parametrize(
    ("command_name", "expected_arguments"),
    [("identify", "GALLERY CLIP..."), ("enroll", "GALLERY [NAME] [CLIP...]"), ("find", "CLIP [CLIP...]")],
)
def test_help_usage_line_lists_positional_arguments(run_cli, command_name, expected_arguments):
    usage_line = run_cli(command_name, "--help").stdout.splitlines()[0]
    assert usage_line == f"Usage: gaitprint {command_name} [OPTIONS] {expected_arguments}"


def test_identify_prints_match_before_stdin_closes(gallery_path, tmp_path):
    subject_pass = helpers.make_pass(1, height=0.6)
    mp4_path = helpers.write_synthetic_video(
        tmp_path / "a.mp4", subject_pass, duration_s=subject_pass.compute_end_s(16 / 9) + 12
    )
    stream_path = tmp_path / "a.ts"
    with av.open(mp4_path) as source, av.open(stream_path, "w") as destination:
        stream = destination.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            destination.mux(packet)
    command = [sys.executable, "-m", "gaitprint", "identify", gallery_path, "-", "--json"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
        stream_path.open("rb") as file,
    ):
        shutil.copyfileobj(file, process.stdin)
        process.stdin.flush()
        readable, _, _ = select.select([process.stdout], [], [], 60)
        assert readable
        assert json.loads(process.stdout.readline())["name"] == "p1"
    assert process.returncode == 0


def test_onnx_runtime_writes_no_telemetry_files(tmp_path):
    code = "import gaitprint; gaitprint.load_method()"
    subprocess.run([sys.executable, "-c", code], env={"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())


def test_cli_import_does_not_load_numeric_libraries():
    assert not list_imported_modules("import gaitprint.cli") & {"numpy", "cv2", "av"}


def test_default_method_does_not_load_training_or_plotting_libraries():
    modules = list_imported_modules("import gaitprint; gaitprint.Gallery; gaitprint.load_method()")
    assert not modules & {"torch", "sklearn", "scipy", "matplotlib"}


@pytest.mark.parametrize(
    ("missing_module", "command_line", "extra"), [("torch", "train d --out m", "train"), ("uvicorn", "serve g", "web")]
)
def test_cli_reports_install_command_for_missing_extra(tmp_path, missing_module, command_line, extra):
    code = f"import sys; sys.modules['{missing_module}'] = None; from gaitprint.cli import main; main()"
    command = [sys.executable, "-c", code, *command_line.split()]
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert process.returncode == 1
    assert f'pip install ".[{extra}]"' in process.stderr


def test_cli_reports_required_package_when_cuda_provider_is_missing(run_cli, clips, monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    result = run_cli("inspect", clips["p0"], "--device", "cuda", exit_code=1)
    assert result.stdout == ""
    assert "onnxruntime-gpu" in result.stderr
