"""Refit the score back end: python -m benchmarks.backend DATA [--protocol P] [--method M | --model FILE] [--sites N]

The script uses the protocol's calibration subjects, and updates src/gaitprint/models/backend.json: the entry of the
model's digest, or the default entry for a method without a model.
"""

import argparse
import json

import msgspec

from gaitprint import Workers, load_method
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.loading import resolve_read_options
from gaitprint.datasets.protocol import load_protocol
from gaitprint.scoring.pretrained import BUNDLED_WEIGHTS_PATH, DEFAULT_WEIGHTS_KEY
from gaitprint.training.calibration.simulation import COHORT_SITE_COUNT, fit_backend_on_simulated_sites

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--protocol", default="casia-b-naming")
    parser.add_argument("--method")
    parser.add_argument("--model")
    parser.add_argument("--sites", type=int, default=COHORT_SITE_COUNT)
    arguments = parser.parse_args()
    method = load_method(arguments.method, arguments.model)
    dataset = open_dataset(arguments.data)
    entries = load_protocol(arguments.protocol, dataset).select_calibration_entries(dataset) or dataset.entries
    read_options = resolve_read_options(dataset, None)
    weights = fit_backend_on_simulated_sites(method, entries, read_options, Workers(), arguments.sites)
    weights_by_key = json.loads(BUNDLED_WEIGHTS_PATH.read_bytes())
    weights_by_key[method.network.digest if method.network else DEFAULT_WEIGHTS_KEY] = msgspec.to_builtins(weights)
    BUNDLED_WEIGHTS_PATH.write_text(json.dumps(weights_by_key, indent=1) + "\n")
