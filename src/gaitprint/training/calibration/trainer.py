"""The score calibration step of `gaitprint train`."""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gaitprint.methods import DEFAULT_METHOD, LEARNED_METHODS
from gaitprint.scoring.impostor_model import ImpostorScoreModel
from gaitprint.scoring.pretrained import WEIGHTS_KEY
from gaitprint.scoring.weights import BackendWeights
from gaitprint.training.calibration.priors import fit_prior
from gaitprint.training.calibration.simulation import (
    COHORT_SITE_COUNT,
    MIN_CALIBRATION_SUBJECTS,
    fit_backend_on_simulated_sites,
    fit_on_simulated_cameras,
)
from gaitprint.training.context import TrainingContext
from gaitprint.utils.onnx_model import SYNTHETIC, OnnxModel

_REAL_LOCATION_MARGIN, _REAL_SCALE_MARGIN = 0.28, 0.02
"""Real walks share a component that rendered ones lack. It raises impostor scores by this much on CASIA-B 001-074."""


def calibrate_model(context: TrainingContext, model_content: bytes) -> dict[str, Any]:
    """Return the calibration metadata for the serialized ONNX model `model_content`.

    In order of preference, it holds a new impostor score model with back end weights (stridenet only, and only with
    `MIN_CALIBRATION_SUBJECTS` unseen subjects), the impostor score model of `context.initial_model`, or a Gaussian
    prior.
    """
    settings = context.settings
    subject_count = context.calibration_subject_count
    with tempfile.TemporaryDirectory() as directory:
        # Load from a file, so that each batch sends the workers a path instead of the model's content.
        model_path = Path(directory, "model.onnx")
        model_path.write_bytes(model_content)
        network = OnnxModel.load(model_path)
        method = LEARNED_METHODS[context.metadata["method"]](network)
        if method.name == DEFAULT_METHOD and subject_count >= MIN_CALIBRATION_SUBJECTS:
            settings.note(f"fitting the impostor score model on {subject_count} calibration subjects")
            impostor_model = fit_on_simulated_cameras(
                method, context.calibration_entries, context.training_entries, context.read_options, settings.workers
            )
            network.metadata["rule"] = impostor_model.to_base64()
            weights = fit_backend_on_simulated_sites(
                method, context.calibration_entries, context.read_options, settings.workers, COHORT_SITE_COUNT
            )
            is_synthetic = context.dataset.layout == SYNTHETIC
            return {"calibration_people": subject_count, **build_metadata(impostor_model, weights, is_synthetic)}
    if "rule" in context.initial_metadata:
        settings.note(
            "keeping the impostor score model of --init: refitting requires "
            f"{MIN_CALIBRATION_SUBJECTS} calibration subjects, got {subject_count}"
        )
        return {"rule": context.initial_metadata["rule"]}
    return {"prior": fit_prior(method, context.training_entries, context.read_options).to_dict()}


def build_metadata(impostor_model: ImpostorScoreModel, weights: BackendWeights, is_synthetic: bool) -> dict[str, Any]:
    """Return the metadata of a fit, with margins for real subjects if its calibration subjects were synthetic.

    Such a fit trusts the prior more than a real site allows, so its cohort weights give way to the default ones.
    """
    stored_weights = asdict(weights)
    if is_synthetic:
        impostor_model = impostor_model.add_margins(_REAL_LOCATION_MARGIN, _REAL_SCALE_MARGIN)
        del stored_weights["cohort_z"]
    return {"rule": impostor_model.to_base64(), WEIGHTS_KEY: stored_weights}
