"""Loading of pretrained impostor statistics: the impostor score model, the prior and the back end's weights."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache, lru_cache
from typing import Any

import msgspec
import numpy as np

from gaitprint.errors import InputError
from gaitprint.methods.base import Method
from gaitprint.scoring.gaussian_prior import GaussianPrior, ImpostorPrior
from gaitprint.scoring.impostor_model import ImpostorScoreModel
from gaitprint.scoring.model_prior import ModelPrior
from gaitprint.scoring.prior import Prior
from gaitprint.scoring.weights import BackendWeights
from gaitprint.utils.onnx_model import BUNDLED_MODEL_DIRECTORY

# The keys in a model's metadata. Existing files depend on them, so they must not change.
_IMPOSTOR_MODEL_KEY = "rule"
_PRIOR_KEY = "prior"
WEIGHTS_KEY = "backend"

BUNDLED_WEIGHTS_PATH = BUNDLED_MODEL_DIRECTORY / "backend.json"
"""Maps a model's digest to its weights, and `DEFAULT_WEIGHTS_KEY` to the weights of any other method."""
DEFAULT_WEIGHTS_KEY = "default"

_decode_impostor_model = lru_cache(maxsize=8)(ImpostorScoreModel.from_base64)


def create_prior(
    method: Method, enrolled: Sequence[np.ndarray] = (), calibration: dict[str, np.ndarray] | None = None
) -> Prior[Any] | None:
    """Return the pretrained prior of `method`, updated with `enrolled` and `calibration`, or None if it has none."""
    if impostor_model := load_impostor_model(method):
        return ModelPrior(impostor_model, enrolled, calibration)
    if prior := load_prior(method):
        return GaussianPrior(prior, enrolled, calibration)
    return None


def load_prior(method: Method) -> ImpostorPrior | None:
    """Return the impostor prior of `method`, or None if it has none, as for a custom method."""
    if method.network:
        stored = method.network.metadata.get(_PRIOR_KEY)
    else:
        stored = json.loads((BUNDLED_MODEL_DIRECTORY / "priors.json").read_bytes()).get(method.name)
    return ImpostorPrior.from_dict(stored) if stored else None


def load_impostor_model(method: Method) -> ImpostorScoreModel | None:
    """Return the impostor score model in the model file of `method`, or None if there is none."""
    if not method.network or _IMPOSTOR_MODEL_KEY not in method.network.metadata:
        return None
    try:
        return _decode_impostor_model(method.network.metadata[_IMPOSTOR_MODEL_KEY])
    except (ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        cause = f"has a corrupt impostor score model in the metadata key '{_IMPOSTOR_MODEL_KEY}'"
        raise InputError(method.network.source, cause, "train the model again") from error


def load_weights(method: Method) -> BackendWeights:
    """Return the back end's weights for `method`: each from the bundled entry, the model file or the default entry."""
    network, bundled_weights = method.network, _read_bundled_weights()
    if not network:
        return bundled_weights[DEFAULT_WEIGHTS_KEY]
    if network.digest in bundled_weights:
        return bundled_weights[network.digest]
    try:
        stored = msgspec.convert(network.metadata.get(WEIGHTS_KEY, {}), dict[str, Any])
        return msgspec.convert(asdict(bundled_weights[DEFAULT_WEIGHTS_KEY]) | stored, BackendWeights)
    except msgspec.ValidationError as error:
        cause = f"has corrupt weights in the metadata key '{WEIGHTS_KEY}' ({error})"
        raise InputError(network.source, cause, "train the model again") from error


@cache
def _read_bundled_weights() -> dict[str, BackendWeights]:
    return msgspec.json.decode(BUNDLED_WEIGHTS_PATH.read_bytes(), type=dict[str, BackendWeights])
