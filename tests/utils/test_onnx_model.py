"""Third-party ONNX files: external weights, reduced precision, input orientation and inference failures."""

import pickle
import shutil
from dataclasses import replace
from types import SimpleNamespace

import helpers
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

from gaitprint import Gallery, InputError, Reading, Walk, load_method
from gaitprint.datasets.extraction import compute_settings_key
from gaitprint.gallery.settings import MODEL_KEY, SEGMENTER_KEY, StoredSettings
from gaitprint.methods.base import Method
from gaitprint.utils import onnx_model
from gaitprint.utils.onnx_model import OnnxModel

ONNX_TYPES = {np.float16: "float16", np.float32: "float", np.float64: "double"}


def write_model(path, gain=1, dtype=np.float32, external=True, width=64):
    """Write to `path` a model that multiplies the temporal mean of its silhouettes by `gain`."""
    element = ONNX_TYPES[dtype]
    model = parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 13]> mean ({element}[1,frames,64,{width}] x) => ({element}[1,?] y) {{
        mean = ReduceMean<axes=[1]>(x)  scaled = Mul(mean, gains)  y = Flatten(scaled) }}"""
    )
    model.graph.initializer.append(numpy_helper.from_array(np.full((64, width), gain, dtype), "gains"))
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=path.with_suffix(".data").name)
    return path


def make_rightward_walk():
    """Return a walk to the right, and its silhouettes in the orientation of the input masks."""
    walk = Walk.from_silhouettes(np.flip(helpers.make_masks(0), axis=2))
    assert walk.mirrored
    return walk, np.flip(walk.silhouettes, axis=2)


@pytest.mark.parametrize("dtype", ONNX_TYPES)
def test_load_method_reads_external_weights_of_any_float_type(tmp_path, dtype):
    walk = helpers.make_walk(0)
    embedding = load_method(model=write_model(tmp_path / "net.onnx", 2, dtype)).encode(walk)
    assert embedding == pytest.approx(2 * walk.silhouettes.mean(axis=0).ravel(), abs=0.01)


def test_new_external_weights_change_cache_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graphs, fingerprints, settings_keys = set(), set(), set()
    for gain in (1, 2):
        path = write_model(tmp_path / "net.onnx", gain)
        graphs.add(path.read_bytes())
        fingerprints.add(load_method(model=path).fingerprint)
        settings_keys.add(compute_settings_key(Reading(segmenter=path)))
    assert (len(graphs), len(fingerprints), len(settings_keys)) == (1, 2, 2)


def test_self_contained_model_content_is_unchanged(tmp_path):
    path = write_model(tmp_path / "net.onnx", external=False)
    assert OnnxModel.load(path).content == path.read_bytes()


@pytest.mark.parametrize("corrupt", [lambda path: path.unlink(), lambda path: path.write_bytes(b"truncated")])
def test_load_names_unreadable_weight_file(tmp_path, corrupt):
    path = write_model(tmp_path / "net.onnx")
    corrupt(tmp_path / "net.data")
    with pytest.raises(InputError, match=r"external weights cannot be read.*net\.data"):
        OnnxModel.load(path)


def test_size_limit_includes_external_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("gaitprint.utils.onnx_weights.MAX_MODEL_BYTES", 10_000)
    with pytest.raises(InputError, match="size limit"):
        OnnxModel.load(write_model(tmp_path / "net.onnx"))


def test_gallery_copy_includes_external_weights(tmp_path):
    with Gallery.open(tmp_path / "g", create=True, model=write_model(tmp_path / "model/net.onnx")) as gallery:
        for subject in range(2):
            gallery.enroll(f"p{subject}", helpers.make_walk(subject))
    shutil.rmtree(tmp_path / "model")
    with Gallery.open(tmp_path / "g") as gallery:
        assert gallery.identify(helpers.make_walk(1, 1), closed=True)[0].name == "p1"


def test_gallery_copy_of_segmenter_includes_external_weights(tmp_path):
    model = onnx.load(helpers.write_threshold_segmenter(tmp_path / "segmenter.onnx"))
    model.graph.node.remove(next(node for node in model.graph.node if node.op_type == "Constant"))
    model.graph.initializer.append(numpy_helper.from_array(np.full((192, 128), 0.4, np.float32), "threshold"))
    onnx.save(model, tmp_path / "segmenter.onnx", save_as_external_data=True, location="segmenter.data")
    walk = replace(helpers.make_walk(0), from_video=True)
    with Gallery.open(tmp_path / "g", create=True, method="gei") as gallery:
        gallery.enroll("p0", walk, reading=Reading(segmenter=tmp_path / "segmenter.onnx"))
        (tmp_path / "segmenter.data").unlink()
        segmenter = OnnxModel(gallery.get_settings()[SEGMENTER_KEY], "stored segmenter")
    assert segmenter(np.zeros((1, 3, 192, 128))).all()


def test_use_replaces_stored_model_without_weights(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_model(tmp_path / "net.onnx")
    clip = helpers.write_pickle(tmp_path / "a.pkl", 0)
    run_cli("enroll", "g", "p0", clip, "--model", path)
    with Gallery.open("g") as gallery:
        StoredSettings(gallery._store.database, "cpu").update_values({MODEL_KEY: path.read_bytes()})
    assert "without its external weights (net.data)" in run_cli("identify", "g", clip, exit_code=1).stderr
    run_cli("use", "g", "--model", path)
    assert run_cli("identify", "g", clip, "--closed", "--json").records[0]["name"] == "p0"


@pytest.mark.parametrize("width", [44, 64])
def test_onnx_method_receives_rightward_walk_unmirrored(tmp_path, width):
    walk, original_silhouettes = make_rightward_walk()
    method = load_method(model=write_model(tmp_path / "net.onnx", external=False, width=width))
    assert np.array_equal(method.encode(walk), method.encode(Walk(original_silhouettes, walk.times_s)))
    assert method.fingerprint != Method(method.name, method.describe, network=method.network).fingerprint


def test_extract_opengait_format_keeps_rightward_direction(run_cli, tmp_path):
    (tmp_path / "right.pkl").write_bytes(pickle.dumps(np.flip(helpers.make_masks(0), axis=2)))
    run_cli("extract", tmp_path / "right.pkl", tmp_path / "out", "--format", "opengait")
    (output_path,) = (tmp_path / "out").rglob("*.pkl")
    assert np.array_equal(pickle.loads(output_path.read_bytes()), 255 * make_rightward_walk()[1])


def test_use_reports_inference_failure_of_custom_model(run_cli, gallery, tmp_path):
    text = """<ir_version: 9, opset_import: ["": 13]> invalid (float[1,frames,64,44] x) => (float[1,7] y) {
        shape = Constant<value=int64[2] {1, 7}>()  y = Reshape(x, shape) }"""
    onnx.save(parser.parse_model(text), tmp_path / "net.onnx")
    stderr = run_cli("use", gallery.path, "--model", tmp_path / "net.onnx", exit_code=1).stderr
    assert "inference on cpu failed" in stderr
    assert "optical flow" not in stderr
    assert gallery.matcher_config.name == "stridenet"


def test_cuda_session_preloads_libraries_and_never_falls_back(tmp_path, monkeypatch, capsys):
    """The CPU provider substitutes for CUDA, and a mock of its native session raises a provider failure."""

    def raise_provider_failure(*_):
        raise onnxruntime.capi._pybind_state.EPFail("CUDA out of memory")

    monkeypatch.setitem(onnx_model._PROVIDERS, "cuda", "CPUExecutionProvider")
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("preloaded"))
    monkeypatch.setattr(onnx_model, "_preload_cuda_libraries", onnx_model._preload_cuda_libraries.__wrapped__)
    model = OnnxModel.load(write_model(tmp_path / "net.onnx", external=False), device="cuda")
    model._session._sess = SimpleNamespace(run=raise_provider_failure, is_webgpu_graph_capture_enabled=lambda: False)
    with pytest.raises(InputError, match="CUDA out of memory"):
        model(np.zeros((1, 2, 64, 64)))
    assert tuple(capsys.readouterr()) == ("", "preloaded\n")
