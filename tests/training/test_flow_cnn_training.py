from collections import Counter

import helpers
import numpy as np
import pytest
import torch
from method_contract import CONTRACT_CHECKS
from torch.nn import functional

from gaitprint import Gallery, load_method
from gaitprint.features.flow import CUBOID_AUGMENTATIONS
from gaitprint.methods import load_matcher_config
from gaitprint.training import export, jobs
from gaitprint.training.flow_cnn.fft_convolution import convolve_fft, convolve_row_dft
from gaitprint.training.flow_cnn.network import PRESETS, FlowNet, FlowTrainingModule, ResponseNorm
from gaitprint.training.flow_cnn.task import BATCH_SIZE, Curriculum, FlowTask

pytestmark = pytest.mark.slow


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("gaitprint.training.flow_cnn.task.BATCH_SIZE", 30)


def test_full_preset_matches_published_layer_shapes():
    network = FlowNet(PRESETS["full"][-1])
    shapes = []
    for layer in network.children():
        layer.register_forward_hook(lambda module, inputs, output: shapes.append(tuple(output.shape[1:])))
    assert network(torch.randn(1, 50, 60, 60)).norm().item() == pytest.approx(1)
    assert shapes == [(96, 54, 54), (192, 12, 12), (512, 4, 4), (4096, 1, 1), (4096,), (2048,)]
    assert sum(parameter.numel() for parameter in network.parameters()) // 100_000 == 351


def test_response_norm_matches_torch_local_response_norm():
    x = 60 * torch.rand(1, 12, 3, 3, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(ResponseNorm(12)(x), functional.local_response_norm(x, 5))


@pytest.mark.parametrize("convolve", [convolve_fft, convolve_row_dft])
def test_frequency_domain_convolution_matches_conv2d(convolve):
    torch.manual_seed(0)
    x, weights = torch.randn(2, 5, 15, 20), torch.randn(3, 5, 7, 7) / 16
    torch.testing.assert_close(convolve(x, weights), functional.conv2d(x, weights))


def test_transfer_weights_copies_previous_stage():
    source, target = (FlowTrainingModule(stage, 3) for stage in PRESETS["reduced"][1:3])
    target.transfer_weights(source)
    assert torch.equal(target.network.conv1.weight, source.network.conv1.weight)
    assert torch.equal(target.network.full5.weight[:512, :512], source.network.full5.weight)


def test_looks_linear_initialization_preserves_norm():
    network = FlowNet(PRESETS["reduced"][0])
    x = torch.randn(3, 256)
    paired = torch.stack([x, -x], dim=2).flatten(1).relu()
    torch.testing.assert_close(network.full6(network.full5(paired).relu()).norm(dim=1), x.norm(dim=1))


def test_curriculum_covers_all_samples_and_balances_subjects_and_conditions():
    labels = np.arange(250) % 5
    conditions = np.array(["n"] * 150 + ["b"] * 50 + ["s"] * 50)
    curriculum = Curriculum(labels, conditions, 0)
    batches = [curriculum.get_batch(step) for step in range(curriculum.step_count)]
    sample_counts = Counter(sample for batch in batches for sample in batch)
    assert len(CUBOID_AUGMENTATIONS) == 18
    assert len(sample_counts) == 250 * 18
    assert min(sample_counts.values()) == 2
    first_subset = batches[: curriculum.batches_per_subset]
    condition_counts = Counter(conditions[index] for batch in first_subset for index, _ in batch)
    assert set(condition_counts.values()) == {900}
    for batch in batches:
        subject_counts = np.bincount(labels[[index for index, _ in batch]])
        assert np.abs(subject_counts - BATCH_SIZE / 5).max() <= 8


@pytest.mark.parametrize(("scores", "expected_factor"), [([1, 2, 2], 1), ([1, 2, 2, 2], 0.1)])
def test_learning_rate_drops_tenfold_on_plateau(scores, expected_factor):
    assert FlowTask.compute_lr_factor(None, 0, 0, scores) == expected_factor


def test_train_full_preset_runs_four_stages_and_exports(dataset_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("gaitprint.training.flow_cnn.task.BATCH_SIZE", 4)
    model_path = tmp_path / "model.onnx"
    updates = []
    jobs.train(dataset_directory, model_path, jobs.Settings("flow-cnn", preset="full", steps=3, report=updates.append))
    assert len(updates) == 4
    assert load_method(model=model_path).encode([helpers.make_walk(0)]).shape == (1, 2048)


def test_reduced_preset_on_silhouettes_satisfies_method_contract(run_cli, dataset_directory, tmp_path, small_batches):
    model_path = tmp_path / "model.onnx"
    options = ["--method", "flow-cnn", "--steps", 30, "--workers", 1, "--filters", tmp_path / "filters.png"]
    assert run_cli("train", dataset_directory, "--out", model_path, *options).exit_code == 0
    for check in CONTRACT_CHECKS:
        check(load_matcher_config(model=model_path))
    export.load_weights(FlowNet(PRESETS["reduced"][-1]), load_method(model=model_path).network)
    result = run_cli("inspect", dataset_directory / "p0/take0.pkl", "--model", model_path, "--out", tmp_path)
    assert result.exit_code == 0
    assert {"filters.png", "take0-walk1-cuboid.png"} < {path.name for path in tmp_path.iterdir()}


def test_cli_trains_and_evaluates_on_tum_gaid_videos(run_cli, tmp_path, small_batches):
    data_directory, model_path = tmp_path / "tum", tmp_path / "flow.onnx"
    for subject_index in range(1, 5):
        for take_index, condition in enumerate(["n01", "n05"]):
            helpers.write_synthetic_video(
                data_directory / f"p{subject_index:03}-{condition}.avi",
                helpers.make_pass(subject_index, leftward=not take_index, height=0.7),
                seed=take_index,
            )
    (data_directory / "test-subjects.txt").write_text("3\n4\n")
    result = run_cli("train", data_directory, "--method", "flow-cnn", "--out", model_path, "--steps", 4, "--workers", 1)
    assert result.exit_code == 0
    result = run_cli("evaluate", data_directory, "--model", model_path, "--workers", 1, "--json")
    assert result.exit_code == 0
    (record,) = result.records
    expected = {"protocol": "tum-gaid", "probe": "N", "count": 2, "rank1": 100, "published": 99.7}
    assert {key: record[key] for key in expected} == expected
    with Gallery.open(tmp_path / "gallery", create=True, method="stridenet+flow-cnn", model=model_path) as gallery:
        for subject_index in (3, 4):
            gallery.enroll(str(subject_index), data_directory / f"p00{subject_index}-n01.avi")
        assert gallery.identify(data_directory / "p004-n05.avi")[0].candidates[0].name == "4"


def test_paper_schedule_and_classifiers_rank_mated_subject_first(dataset_directory, tmp_path, small_batches):
    model_path = tmp_path / "model.onnx"
    jobs.train(dataset_directory, model_path, jobs.Settings("flow-cnn", steps=8, schedule="paper"))
    probes = [helpers.make_walk(subject_index, take_index=1) for subject_index in range(3)]
    for gallery_name, method in {"default": "flow-cnn-paper", "svm": "flow-cnn:svm-paper"}.items():
        with Gallery.open(tmp_path / gallery_name, create=True, method=method, model=model_path) as gallery:
            for subject_index in range(3):
                gallery.enroll(f"p{subject_index}", helpers.make_walk(subject_index, take_index=0))
            assert [gallery.identify(probe)[0].candidates[0].name for probe in probes] == ["p0", "p1", "p2"]
