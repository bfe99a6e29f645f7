import zipfile
from dataclasses import replace

import cv2
import helpers
import numpy as np
import pytest
import torch

from gaitprint import Reading, Workers, evaluate, load_method
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.provenance import build_provenance
from gaitprint.errors import TrainingError
from gaitprint.features.resampling import pack_valid_frames
from gaitprint.scoring.pretrained import load_impostor_model
from gaitprint.training import jobs
from gaitprint.training.calibration import simulation
from gaitprint.training.dataset_cache import DatasetCache
from gaitprint.training.loop import RunConfig
from gaitprint.training.stridenet.dataset import WalkDataset, build_augmented_pair
from gaitprint.training.stridenet.network import StrideNet
from gaitprint.training.stridenet.stages import FINE_TUNING_STAGE, train_stages
from gaitprint.utils.onnx_model import BUNDLED_MODEL_DIRECTORY, OnnxModel, read_weights

pytestmark = pytest.mark.slow


class SimulatedInterrupt(Exception):
    pass


@pytest.fixture
def photo_directory(tmp_path):
    """Return a `--photos` directory with one masked synthetic person and one background."""
    image = helpers.render_rgb_frames(helpers.make_pass(0))[60]
    background = helpers.render_rgb_frames(duration_s=0.04)[0]
    label_map = (cv2.absdiff(image, background).max(axis=2) > 45).view(np.uint8)
    label_map = cv2.morphologyEx(label_map, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    archives = {"masked.zip": {"a.jpg": image, "a.png": label_map}, "scenes.zip": {"a.jpg": background}}
    for archive_name, members in archives.items():
        with zipfile.ZipFile(tmp_path / archive_name, "w") as archive:
            for filename, pixels in members.items():
                archive.writestr(filename, cv2.imencode(filename[1:], pixels)[1].tobytes())
    return tmp_path


@pytest.fixture
def calibration_protocol(tmp_path, monkeypatch):
    """Write six subjects to `tmp_path`/data, and return a protocol file with four of them as calibration subjects."""
    for package in ("calibration", "stridenet"):
        monkeypatch.setattr(f"gaitprint.training.{package}.trainer.MIN_CALIBRATION_SUBJECTS", 4)
    monkeypatch.setattr(simulation, "SITE_COUNT", 4)
    monkeypatch.setattr(simulation, "SYNTHETIC_SITE_COUNT", 0)
    monkeypatch.setattr("gaitprint.training.calibration.trainer.COHORT_SITE_COUNT", 1)
    monkeypatch.setattr(simulation, "INDEPENDENT_WALK_COUNT", 60)
    for subject_index, take_index in np.ndindex(6, 3):
        helpers.write_pickle(tmp_path / "data" / f"p{subject_index}" / f"{take_index}.pkl", subject_index, take_index)
    protocol_path = tmp_path / "protocol.toml"
    protocol_path.write_text('train = "p[01]"\ncalibration = "p[2-5]"\ngallery = {}\nprobes = {}')
    return protocol_path


def build_cache(directory, preprocess=pack_valid_frames):
    return DatasetCache(open_dataset(directory).entries, preprocess, Reading(), Workers())


def test_train_resumes_interrupted_run_to_identical_model(dataset_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("gaitprint.training.loop.CHECKPOINT_INTERVAL_STEPS", 2)
    reported_steps = []

    def interrupt_second_branch(progress):
        reported_steps.append(progress.step)
        if reported_steps == [1, 2, 3, 1, 1, 2, 3]:
            raise SimulatedInterrupt

    def train_model(filename, on_progress, seed=0):
        settings = jobs.Settings(steps=16, held_out=0.4, seed=seed, report=on_progress)
        return jobs.train(dataset_directory, tmp_path / filename, settings)

    assert train_model("reference.onnx", lambda progress: None)["validation"] > 50
    with pytest.raises(SimulatedInterrupt):
        train_model("resumed.onnx", interrupt_second_branch)
    with pytest.raises(TrainingError, match="different data or settings"):
        train_model("resumed.onnx", interrupt_second_branch, seed=1)
    train_model("resumed.onnx", lambda progress: reported_steps.append(progress.step))
    assert reported_steps[7:] == [3, 4, 1, 1, 2, 3, 4, 1, 1, 2, 1]
    assert (tmp_path / "reference.onnx").read_bytes() == (tmp_path / "resumed.onnx").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["reference.onnx", "resumed.onnx"]
    warnings = evaluate(dataset_directory, model=tmp_path / "reference.onnx").notes
    assert "was trained on 5 of these 5" in " ".join(warnings)


def test_train_stages_gives_same_result_in_worker_processes(dataset_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("gaitprint.training.parallel.MIN_PARALLEL_STEPS", 0)
    dataset = WalkDataset(build_cache(dataset_directory, build_augmented_pair), validation_fraction=0, seed=0)

    def train_network(process_count):
        torch.manual_seed(0)
        network = StrideNet()
        updates = []
        checkpoint_paths = (tmp_path / f"{process_count}-{index}.checkpoint" for index in range(4))

        def create_run(step_count):
            return RunConfig(step_count, 0, next(checkpoint_paths), "", updates.append)

        train_stages(network, dataset, [FINE_TUNING_STAGE], 4, create_run, process_count)
        return network.long.head.strips, sorted((progress.label, progress.loss) for progress in updates)

    serial_weights, serial_losses = train_network(1)
    parallel_weights, parallel_losses = train_network(2)
    torch.testing.assert_close(serial_weights, parallel_weights, atol=1e-5, rtol=0)
    assert dict(parallel_losses) == pytest.approx(dict(serial_losses), rel=1e-2)
    assert len(parallel_losses) == 4


def test_dataset_cache_digest_depends_on_walk_content(tmp_path):
    def compute_digest(take_index):
        helpers.write_pickle(tmp_path / "ada" / "a.pkl", 0, take_index)
        return build_cache(tmp_path).digest

    assert compute_digest(0) == compute_digest(0) != compute_digest(1)


def test_fine_tuned_model_resembles_bundled_model_and_persists_in_gallery(
    run_cli, dataset_directory, gallery, tmp_path
):
    model_path = tmp_path / "custom.onnx"
    result = run_cli("train", dataset_directory, "--out", model_path, "--init", "shipped", "--steps", 3, "--workers", 1)
    assert result.exit_code == 0
    tuned_method, bundled_method = load_method(model=model_path), load_method()
    tuned, bundled = (method.encode([helpers.make_walk(0)])[0] for method in (tuned_method, bundled_method))
    assert tuned @ bundled > 0.9
    assert not np.array_equal(tuned, bundled)
    assert load_impostor_model(tuned_method).to_base64() == load_impostor_model(bundled_method).to_base64()

    assert run_cli("use", gallery.path, "--model", model_path).exit_code == 0
    tuned_fingerprint = tuned_method.fingerprint
    model_path.unlink()
    assert gallery.matcher_config.methods[0].fingerprint == tuned_fingerprint
    assert gallery.identify(helpers.make_walk(2, 2))[0].name == "p2"
    assert run_cli("use", gallery.path, "--method", "stridenet").exit_code == 0
    assert gallery.matcher_config.methods[0].fingerprint == tuned_fingerprint
    assert run_cli("use", gallery.path, "--model", "shipped").exit_code == 0
    assert gallery.matcher_config.methods[0].fingerprint == bundled_method.fingerprint


@pytest.mark.parametrize(("input_value", "expected_message"), [(0.0, "collapsed"), (np.nan, "became nan")])
def test_train_aborts_on_collapse_or_nan_loss(dataset_directory, tmp_path, monkeypatch, input_value, expected_message):
    monkeypatch.setattr(
        "gaitprint.training.stridenet.task.jitter_feature_maps", lambda maps: torch.full_like(maps, input_value)
    )
    with pytest.raises(TrainingError, match=expected_message):
        jobs.train(dataset_directory, tmp_path / "model.onnx", jobs.Settings(steps=2))
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize(
    "model_name",
    ["stridenet", "stridenet-synthetic", "flow-cnn", "masknet", "masknet-synthetic", "outliner", "detector"],
)
def test_bundled_model_is_under_16_mb_and_contains_no_file_paths(model_name):
    content = (BUNDLED_MODEL_DIRECTORY / f"{model_name}.onnx").read_bytes()
    assert len(content) < 16_000_000
    assert b'.py"' not in content
    assert b"site-packages" not in content


@pytest.mark.parametrize(
    ("method", "expected_shape"), [("masknet", (2, 96, 64)), ("outliner", (2, 96, 64)), ("detector", (4, 24, 16))]
)
def test_train_fine_tunes_person_network_on_photos(
    dataset_directory, photo_directory, tmp_path, monkeypatch, method, expected_shape
):
    monkeypatch.setattr("gaitprint.training.segmentation.tasks._VALIDATION_IMAGE_COUNT", 16)
    model_path = tmp_path / "model.onnx"
    metadata = jobs.train(
        dataset_directory, model_path, jobs.Settings(method, init="shipped", steps=2, photos=photo_directory)
    )
    images = np.zeros((1, 6, 96, 64) if method == "masknet" else (1, 3, 192, 128))
    assert OnnxModel.load(model_path)(images).shape[1:] == expected_shape
    assert metadata["photographs"] == {"people": 1, "scenes": 1}
    assert metadata["validation"] > 20


def test_provenance_stores_only_anonymous_subject_ids(dataset_directory):
    dataset = open_dataset(dataset_directory)
    provenance = build_provenance(dataset, [("ada", "0" * 64)], {"people": ["old hash"]})
    assert provenance == {"subjects": [], "walk_tags": ["0" * 10]}
    assert build_provenance(replace(dataset, layout="casia-b"), [("007", "0" * 64)], {})["subjects"] == ["007"]
    assert load_method().network.metadata["subjects"] == [f"{number:03}" for number in range(1, 75)]


def test_train_with_zero_steps_refits_only_impostor_model(tmp_path, calibration_protocol):
    model_path = tmp_path / "model.onnx"
    settings = jobs.Settings(protocol=calibration_protocol, init="shipped", steps=0)
    assert jobs.train(tmp_path / "data", model_path, settings)["calibration_people"] == 4
    method = load_method(model=model_path)
    assert np.array_equal(method.encode([helpers.make_walk(0)]), load_method().encode([helpers.make_walk(0)]))
    embedding_dim, axis_count = load_impostor_model(method).whitening.axes.shape
    assert embedding_dim == 1536
    assert 0 < axis_count <= 10


def test_train_with_enough_subjects_refits_whitening_and_impostor_model(tmp_path, monkeypatch, calibration_protocol):
    monkeypatch.setattr("gaitprint.training.stridenet.trainer.MIN_RETRAINING_SUBJECTS", 2)
    model_path = tmp_path / "model.onnx"
    settings = jobs.Settings(protocol=calibration_protocol, init="shipped", steps=4)
    assert jobs.train(tmp_path / "data", model_path, settings)["calibration_people"] == 4
    weights, bundled_weights = read_weights(model_path), read_weights(load_method().network)
    assert "site.mean" not in weights
    assert not np.allclose(weights["common.directions"], bundled_weights["common.directions"])
