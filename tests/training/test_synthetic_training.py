import numpy as np
import pytest
import torch

from gaitprint import Reading, Workers, find_walks, load_method
from gaitprint.features.body_flow import compute_body_flow, find_mid_swings
from gaitprint.scoring.pretrained import load_prior
from gaitprint.synthetic.flow_scenes import FlowScene
from gaitprint.synthetic.population import sample_subject
from gaitprint.training import jobs, synthetic_data
from gaitprint.training.flow_cnn import synthetic_data as flow_data
from gaitprint.training.flow_cnn.strip_network import BODY_COLUMNS, TEMPORAL_BASIS, StripEncoder, StripNet
from gaitprint.training.stridenet.task import SiteGroupTask
from gaitprint.utils.onnx_model import OnnxModel


@pytest.fixture(autouse=True)
def small_population(monkeypatch):
    monkeypatch.setattr(synthetic_data, "SUBJECTS_PER_GROUP", 3)
    monkeypatch.setattr(synthetic_data, "_MULTI_VIEW_RECORDINGS", synthetic_data._MULTI_VIEW_RECORDINGS[::12])
    monkeypatch.setattr(jobs, "_MULTI_VIEW_SUBJECT_COUNT", 3)


def test_render_site_groups_resumes_to_identical_walks(tmp_path):
    def render_digests():
        entries = synthetic_data.render_site_groups(tmp_path, 1, seed=0, workers=Workers())
        return entries, [next(find_walks(entry.path)).digest for entry in entries]

    entries, expected = render_digests()
    assert len(set(expected)) == 12
    entries[-1].path.unlink()
    assert render_digests()[1] == expected


@pytest.mark.slow
def test_train_synthetic_needs_no_data_and_deletes_rendered_walks(run_cli, tmp_path, monkeypatch):
    batch_labels = []
    sample_batch = SiteGroupTask.sample_batch

    def record_labels(task, rng, step):
        inputs, labels = sample_batch(task, rng, step)
        batch_labels.append(labels)
        return inputs, labels

    monkeypatch.setattr(SiteGroupTask, "sample_batch", record_labels)
    model_path = tmp_path / "model.onnx"
    run_cli("train", "--synthetic", "--out", model_path, "--steps", 4, "--workers", 1)

    assert np.array_equal([torch.unique(labels, return_counts=True)[1] for labels in batch_labels], [[4] * 3] * 4)
    metadata = OnnxModel.load(model_path).metadata
    assert (metadata["layout"], metadata["people"], metadata["walk_tags"]) == ("synthetic", 3, [])
    assert list(tmp_path.iterdir()) == [model_path]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "no DATA"),
        (["--synthetic", "people"], "omit DATA"),
        (["--synthetic", "--photos", "photos"], "omit --photos"),
        (["--synthetic", "--method", "outliner"], "cannot train outliner"),
        (["--synthetic", "--method", "flow-cnn", "--preset", "full"], "synthesize --video"),
    ],
)
def test_train_rejects_conflicting_data_sources(run_cli, tmp_path, arguments, expected_message):
    assert expected_message in run_cli("train", *arguments, "--out", tmp_path / "m.onnx", exit_code=2).stderr
    assert not any(tmp_path.iterdir())


def test_mid_swing_phase_matches_estimate_from_rendered_flow():
    rng = np.random.default_rng(0)
    times_s = np.arange(50) / 25
    step_phases = []
    for _ in range(6):
        walker, scene = sample_subject(rng).sample_walk(rng), FlowScene.from_rng(rng)
        flow = compute_body_flow(scene.render_patches(walker, times_s, rng), times_s, scene.is_rightward)
        step_phases += list(2 * walker.gait.compute_phases(find_mid_swings(flow)[0] / 25) % 1)
    assert np.median(step_phases) == pytest.approx(2 * flow_data.MID_SWING_PHASE, abs=0.08)


def test_strip_net_reproduces_encoder_on_whole_cuboids():
    torch.manual_seed(0)
    encoder, cuboids = StripEncoder().eval(), torch.randn(2, 50, 60, 60)
    components = torch.einsum("kc,bcyx->bkyx", TEMPORAL_BASIS, cuboids[..., BODY_COLUMNS])
    torch.testing.assert_close(StripNet(encoder).encode_parts(cuboids), encoder(components), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_train_synthetic_flow_cnn_writes_calibrated_model_for_video(run_cli, clips, tmp_path, monkeypatch):
    monkeypatch.setattr("gaitprint.training.flow_cnn.synthetic_trainer._SUBJECTS_PER_PRIOR_SITE", 3)
    model_path = tmp_path / "flow.onnx"
    run_cli("train", "--synthetic", "--method", "flow-cnn", "--out", model_path, "--steps", 2, "--workers", 1)

    assert list(tmp_path.iterdir()) == [model_path]
    method = load_method(model=model_path)
    assert load_prior(method).scale > 0
    assert method.encode(find_walks(clips["p0"], Reading(flow_size=method.flow_size))).shape == (1, 512)
