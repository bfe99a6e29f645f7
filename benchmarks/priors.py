"""Refit the impostor score priors of the classical methods: python -m benchmarks.priors CASIA_B [METHOD...]

The script uses subjects 001-074 and synthetic subjects, and overwrites src/gaitprint/models/priors.json.
"""

import json
import sys

from gaitprint import Reading
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.protocol import load_protocol
from gaitprint.methods import CLASSICAL_METHODS
from gaitprint.training.calibration.priors import fit_prior
from gaitprint.utils.onnx_model import BUNDLED_MODEL_DIRECTORY

_PRIORS_PATH = BUNDLED_MODEL_DIRECTORY / "priors.json"

if __name__ == "__main__":
    dataset = open_dataset(sys.argv[1])
    entries = load_protocol("casia-b-cross-view", dataset).select_training_entries(dataset)
    priors = json.loads(_PRIORS_PATH.read_bytes())
    for method_name in sys.argv[2:] or CLASSICAL_METHODS:
        priors[method_name] = fit_prior(CLASSICAL_METHODS[method_name], entries, Reading()).to_dict()
    _PRIORS_PATH.write_text(json.dumps(priors, indent=1) + "\n")
