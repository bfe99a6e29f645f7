import os
import pickle
import shutil

import helpers
import pytest

from gaitprint import Reading, UsageError, Workers, evaluate, find_walks
from gaitprint.datasets.extraction import extract_dataset
from gaitprint.datasets.layouts import open_dataset
from gaitprint.methods import get_flow_size


def test_extract_preserves_evaluation_results(run_cli, dataset_directory, tmp_path):
    run_cli("extract", dataset_directory, tmp_path, "--workers", 1)
    assert evaluate(tmp_path, methods=["geni"]).rows() == evaluate(dataset_directory, methods=["geni"]).rows()


def test_extract_reprocesses_only_changed_clips(run_cli, dataset_directory, tmp_path):
    source = shutil.copytree(dataset_directory, tmp_path / "in")
    output_directory = tmp_path / "out"
    run_cli("extract", source, output_directory, "--workers", 1)
    changed_clip = source / "p0/take0.pkl"
    original_stat = changed_clip.stat()
    helpers.write_pickle(changed_clip, 7)
    os.utime(changed_clip, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    (output_directory / "p1/take0.pkl.walk").write_bytes(b"truncated")
    (source / "p2/take0.pkl").write_bytes(b"corrupt")
    result = run_cli("extract", source, output_directory, "--workers", 1, "--json", exit_code=1)
    reprocessed = [record["source"][-12:] for record in result.records if not record["reused"]]
    assert reprocessed == ["p0/take0.pkl", "p1/take0.pkl"]
    assert next(find_walks(output_directory / "p0/take0.pkl.walk")).digest == helpers.make_walk(7).digest
    assert not (output_directory / "p2/take0.pkl.walk").exists()


def test_extract_keeps_walk_file_of_missing_clip(run_cli, tmp_path):
    clip = helpers.write_pickle(tmp_path / "a.pkl", 0)
    (tmp_path / "m.csv").write_text("path,name\na.pkl,ada\n")
    run_cli("extract", tmp_path / "m.csv", tmp_path / "out")
    clip.unlink()
    run_cli("extract", tmp_path / "m.csv", tmp_path / "out", exit_code=1)
    assert next(find_walks(tmp_path / "out/a.pkl.walk")).digest == helpers.make_walk(0).digest


def test_extract_confines_external_clips_to_output_directory(run_cli, dataset_directory, tmp_path):
    (tmp_path / "m.csv").write_text(f"path,name\n{os.path.relpath(dataset_directory, tmp_path)}/p0/take0.pkl,ada\n")
    (record,) = run_cli("extract", tmp_path / "m.csv", tmp_path / "out", "--json").records
    assert os.path.realpath(record["out"]).startswith(str(tmp_path / "out"))


@pytest.mark.slow
def test_extract_accepts_single_clip(run_cli, clips, tmp_path):
    (record,) = run_cli("extract", clips["pair"], tmp_path, "--json").records
    assert [walk.number for walk in find_walks(record["out"])] == [1, 2]


def test_extract_opengait_format_writes_silhouettes_of_each_walk(run_cli, dataset_directory, tmp_path):
    run_cli("extract", dataset_directory, tmp_path, "--format", "opengait", "--workers", 1)
    masks = pickle.loads((tmp_path / "p2" / "take1" / "000" / "000.pkl").read_bytes())
    assert (masks == 255 * helpers.make_walk(2, 1).silhouettes).all()
    assert len(list(tmp_path.rglob("*.pkl"))) == 20


def test_extract_dataset_reports_deleted_archive_as_clip_error(tmp_path):
    helpers.write_frames(tmp_path / "frames/ada/take0", helpers.make_masks(0)[:12])
    shutil.make_archive(tmp_path / "data", "tar", tmp_path / "frames")
    dataset = open_dataset(tmp_path / "data.tar")
    (tmp_path / "data.tar").unlink()
    (result,) = extract_dataset(dataset, tmp_path / "out", Reading(), Workers())
    assert "cannot be read" in result.error.fault


@pytest.mark.parametrize(
    ("specs", "expected_size"),
    [("stridenet+flow-cnn", 60), ("gei+Flow-CNN-paper:nn", 60), ("flow-cnn,pfm-cuboid", 60), ("pfm", 120), ("onnx", 0)],
)
def test_get_flow_size_requires_no_trained_model(specs, expected_size):
    assert get_flow_size(specs) == expected_size


@pytest.mark.parametrize(
    ("specs", "expected_message"), [("flow-cnn+pfm", "only one size"), ("flow-cnn2", "not a method name")]
)
def test_get_flow_size_rejects_invalid_specs(specs, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        get_flow_size(specs)
