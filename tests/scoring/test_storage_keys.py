"""The keys in stored models, priors and calibrations, which must not follow a rename of the fields."""

import base64
import io
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from gaitprint import InputError, load_method
from gaitprint.scoring.gaussian_prior import GaussianPrior, ImpostorPrior
from gaitprint.scoring.model_prior import ModelPrior
from gaitprint.scoring.pretrained import load_impostor_model


def decode_arrays(encoded):
    return dict(np.load(io.BytesIO(base64.b64decode(encoded))))


def encode_arrays(arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return base64.b64encode(buffer.getvalue()).decode()


def sample_cohort(feature_count):
    return list(np.random.default_rng(0).normal(size=(5, 2, feature_count)).astype(np.float32))


@pytest.mark.parametrize("model", ["shipped", "synthetic"])
def test_impostor_model_round_trip_preserves_bundled_arrays(model):
    method = load_method(model=model)
    expected = decode_arrays(method.network.metadata["rule"])
    actual = decode_arrays(load_impostor_model(method).to_base64())
    assert list(actual) == list(expected)
    for key, array in expected.items():
        np.testing.assert_allclose(actual[key], array, rtol=1e-6, err_msg=key)


@pytest.mark.parametrize(("removed_key", "added_key"), [("cuts", None), ("tails", None), (None, "unknown")])
def test_load_impostor_model_rejects_wrong_array_names(removed_key, added_key):
    method = load_method()
    arrays = decode_arrays(method.network.metadata["rule"])
    arrays.pop(removed_key, None)
    if added_key:
        arrays[added_key] = np.zeros(1)
    network = SimpleNamespace(source="corrupt.onnx", metadata={"rule": encode_arrays(arrays)})
    with pytest.raises(InputError, match="corrupt impostor score model"):
        load_impostor_model(replace(method, network=network))


def test_prior_uses_stored_keys():
    prior, stored = ImpostorPrior(location=1.5, scale=0.25), {"middle": 1.5, "spread": 0.25}
    assert prior.to_dict() == stored
    assert ImpostorPrior.from_dict(stored) == prior


def test_model_prior_summary_uses_stored_keys():
    impostor_model = load_impostor_model(load_method())
    cohort = sample_cohort(len(impostor_model.whitening.mean))
    summary = ModelPrior(impostor_model).summarize_subjects(cohort)
    assert list(summary) == ["vectors", "settings", "bias", "pooling", "agreement", "people", "scatter"]
    assert summary["pooling"].tolist() == [0.5]
    assert summary["people"].tolist() == [5]


def test_gaussian_prior_summary_uses_stored_keys():
    assert list(GaussianPrior.summarize_subjects(sample_cohort(16))) == ["quantiles", "people"]
