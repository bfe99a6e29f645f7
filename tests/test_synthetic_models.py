"""`--model synthetic` and the bundled flow-cnn, in an installation without the research-only files."""

import shutil

import cv2
import helpers
import numpy as np
import pytest

from gaitprint import Gallery, Reading, find_walks, load_method, verify
from gaitprint.errors import InputError
from gaitprint.features.flow import MissingFlowError
from gaitprint.utils import onnx_model

pytestmark = pytest.mark.slow
RESEARCH_ONLY_FILES = ("stridenet.onnx", "masknet.onnx", "outliner.onnx", "detector.onnx")
SYNTHETIC = ("--model", "synthetic")


@pytest.fixture(scope="module", autouse=True)
def delete_research_only_files(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("package") / "models"
    ignore = shutil.ignore_patterns(*RESEARCH_ONLY_FILES)
    shutil.copytree(onnx_model.BUNDLED_MODEL_DIRECTORY, model_directory, ignore=ignore)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(onnx_model, "BUNDLED_MODEL_DIRECTORY", model_directory)
        onnx_model._load_bundled_model.cache_clear()
        yield
    onnx_model._load_bundled_model.cache_clear()


@pytest.mark.parametrize("method", ["stridenet", "flow-cnn"])
def test_gallery_keeps_synthetic_models_and_identifies_video(run_cli, clips, tmp_path, method):
    gallery_path = tmp_path / "lab.gait"
    run_cli("enroll", gallery_path, "p0", clips["p0"], "--method", method, *SYNTHETIC)
    run_cli("enroll", gallery_path, "p1", clips["p1"])

    result = run_cli("identify", gallery_path, clips["p1-again"], clips["p2"], "--json")
    assert [record["name"] for record in result.records] == ["p1", None]
    assert "segmenter" not in result.stderr
    assert run_cli("use", gallery_path, "--json").records == [{"method": method, "model": "synthetic"}]


def test_classical_gallery_checks_enrollment_with_synthetic_model_after_export(run_cli, clips, tmp_path):
    run_cli("enroll", tmp_path / "old.gait", "p1", clips["p1"], "--method", "geni", *SYNTHETIC)
    run_cli("export", tmp_path / "old.gait", tmp_path / "exported")
    run_cli("import", tmp_path / "new.gait", tmp_path / "exported")
    with Gallery.open(tmp_path / "new.gait") as gallery:
        assert gallery.matcher_config.name == "geni"
        assert gallery.network_method.network.is_synthetic_variant
        assert gallery.enroll("p0", clips["p0"]).added == 1


def test_model_file_keeps_other_networks_of_gallery_synthetic(run_cli, clips, tmp_path):
    gallery_path = tmp_path / "lab.gait"
    model_path = shutil.copy(load_method(model="synthetic").network.path, tmp_path)
    run_cli("enroll", gallery_path, "p1", clips["p1"], *SYNTHETIC)
    with Gallery.open(gallery_path, model=model_path) as gallery:
        assert gallery.resolve_read_options().segmenter == "synthetic"
        assert gallery.enroll("p0", clips["p0"]).added == 1


def test_commands_without_gallery_use_only_synthetic_models(run_cli, clips, tmp_path):
    serial = ("--workers", 1)
    assert verify(clips["p1"], clips["p1-again"], model="synthetic").decision == "same"
    groups = run_cli("group", clips["p0"], clips["p1"], *SYNTHETIC, *serial, "--json").records
    assert len({record["group"] for record in groups}) == 2
    found = run_cli("find", clips["p1"], "--in", clips["p1-again"], *SYNTHETIC, *serial, "--json").records
    assert [record["source"] for record in found] == [str(clips["p1-again"])]
    run_cli("encode", clips["p0"], *SYNTHETIC, "--out", tmp_path / "embeddings.npz")
    assert np.load(tmp_path / "embeddings.npz")["fingerprint"] == load_method(model="synthetic").fingerprint


def test_evaluate_reads_own_masks_with_synthetic_model(run_cli, dataset_directory):
    (record,) = run_cli("evaluate", dataset_directory, *SYNTHETIC, "--workers", 1, "--json").records
    assert record["rank1"] == 100


def test_moving_camera_is_refused_with_reason():
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 40, (180, 320, 3), np.uint8), (3, 3), 0)
    frames = [cv2.subtract(frame, texture) for frame in helpers.render_rgb_frames(helpers.make_pass(0))]
    panned = [frame[:, 160 - 2 * index : 320 - 2 * index] for index, frame in enumerate(frames[15:95])]
    walks, warnings = helpers.find_walks_with_warnings(panned, segmenter="synthetic")
    assert not walks
    assert "the camera moves, which requires the research-only detector and outliner" in warnings[0]


def test_default_model_reports_how_to_select_synthetic_model():
    with pytest.raises(InputError, match=r"stridenet\.onnx.*--model synthetic"):
        load_method()


def test_flow_cnn_explains_why_it_rejects_input_without_flow(clips):
    with pytest.raises(MissingFlowError, match="has only silhouettes"):
        load_method("flow-cnn").encode(helpers.make_walk(0))
    with pytest.raises(MissingFlowError, match="process the original video"):
        load_method("flow-cnn").encode(find_walks(clips["p0"], Reading(segmenter="synthetic")))
