"""Refit and test the score fusion weights: python -m benchmarks.fusion CASIA_B [FLOW_MODEL], or KTH

Each method's weight relative to stridenet is fitted on CASIA-B's calibration subjects 075-099, and tested on 100-124.
The bundled flow-cnn needs video, so its weight is fitted on KTH 01-09 and tested on 10-18.
The script overwrites src/gaitprint/models/fusion.json.
"""

import json
import sys
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import log_softmax

from gaitprint import Method, Reading, Walk, load_method, open_data
from gaitprint.datasets.entries import Entry
from gaitprint.datasets.protocol import Selection
from gaitprint.features.flow import PAPER_FLOW_SIZE
from gaitprint.methods import CLASSICAL_METHODS, load_matcher_config
from gaitprint.methods.matcher import Matcher, fuse_scores, get_fusion_key
from gaitprint.utils.onnx_model import BUNDLED_MODEL_DIRECTORY

_WEIGHTS_PATH = BUNDLED_MODEL_DIRECTORY / "fusion.json"
_WEIGHT_GRID = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0)
_INVERSE_TEMPERATURES = np.geomspace(1, 20, 12)

type Samples = list[tuple[Entry, Walk]]


def load_split(dataset_path: str, is_test: bool) -> tuple[Samples, Samples]:
    """Return the gallery and probe samples of the test subjects, or else of the calibration subjects."""
    data = open_data(dataset_path, reading=Reading(flow_size=PAPER_FLOW_SIZE))
    if data.dataset.layout == "kth":
        people = "person1[0-8]" if is_test else "person0*"
        selections = Selection(people=people, condition="d1"), Selection(people=people, condition="d[234]")
    else:
        people = "100..124" if is_test else "075..099"
        selections = (
            Selection(people=people, condition="nm-0[12]", view="090"),
            Selection(people=people, condition=["nm-0[56]", "bg-*", "cl-*"], view=["090", "072"]),
        )
    gallery, probes = (list(replace(data, entries=selection.select_entries(data.entries))) for selection in selections)
    return gallery, probes


def score_probes(
    method_name: str, model_path: str | None, gallery: Samples, probes: Samples
) -> tuple[Matcher, list[np.ndarray]]:
    """Return a matcher for `gallery`, and the score matrices of `probes` for stridenet and for `method_name`."""
    config = load_matcher_config(f"stridenet+{method_name}", model_path)

    def extract_all_features(samples: Samples) -> list[list[np.ndarray]]:
        return [[_extract_features(method, walk) for _, walk in samples] for method in config.methods]

    matcher = Matcher(config, extract_all_features(gallery), [entry.name for entry, _ in gallery])
    pairs = zip(matcher.scorers, extract_all_features(probes), strict=True)
    return matcher, [scorer(features) for scorer, features in pairs]


def _extract_features(method: Method, walk: Walk) -> np.ndarray:
    return _extract_stridenet_features(walk) if method.name == "stridenet" else method.describe(walk)


@cache
def _extract_stridenet_features(walk: Walk) -> np.ndarray:
    return load_method().describe(walk)


def get_probe_labels(matcher: Matcher, probes: Samples) -> np.ndarray:
    """Return the index of the subject of each of `probes` in `matcher.subject_ids`."""
    return np.array([matcher.subject_ids.index(entry.name) for entry, _ in probes])


def compute_cross_entropy(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the softmax cross-entropy of `scores` for `labels`, at the best temperature.

    Rank-1 accuracy is too close to 100% to select a weight by.
    """
    probe_indices = np.arange(len(labels))
    return min(-log_softmax(scale * scores, axis=1)[probe_indices, labels].mean() for scale in _INVERSE_TEMPERATURES)


def fit_weight(matcher: Matcher, scores: list[np.ndarray], labels: np.ndarray) -> float:
    """Return the weight for `scores[1]`, relative to `scores[0]`, that minimizes the cross-entropy for `labels`."""
    losses = [
        compute_cross_entropy(matcher.reduce_by_subject(fuse_scores(scores, [1, weight])), labels)
        for weight in _WEIGHT_GRID
    ]
    return _WEIGHT_GRID[np.argmin(losses)]


def refit_weights(dataset_path: str, flow_model_path: str | None = None) -> None:
    weights = json.loads(_WEIGHTS_PATH.read_bytes())
    calibration_gallery, calibration_probes = load_split(dataset_path, is_test=False)
    test_gallery, test_probes = load_split(dataset_path, is_test=True)
    print("method | weight | rank-1 alone | stridenet alone | equal weights | fitted weight")
    method_names = ["flow-cnn", "flow-cnn-paper"] if flow_model_path else list(CLASSICAL_METHODS)
    for method_name in ["flow-cnn"] if open_data(dataset_path).dataset.layout == "kth" else method_names:
        key = get_fusion_key(load_method(method_name, flow_model_path))
        matcher, scores = score_probes(method_name, flow_model_path, calibration_gallery, calibration_probes)
        weights[key] = fit_weight(matcher, scores, get_probe_labels(matcher, calibration_probes))

        matcher, scores = score_probes(method_name, flow_model_path, test_gallery, test_probes)
        labels = get_probe_labels(matcher, test_probes)
        accuracies = []
        for weight_pair in ([0, 1], [1, 0], [1, 1], [1, weights[key]]):
            predictions = matcher.reduce_by_subject(fuse_scores(scores, weight_pair)).argmax(axis=1)
            accuracies.append(f"{100 * np.mean(predictions == labels):.1f}")
        print(key, weights[key], *accuracies, sep=" | ", flush=True)
    _WEIGHTS_PATH.write_text(json.dumps(weights, indent=1) + "\n")


if __name__ == "__main__":
    refit_weights(*sys.argv[1:3])
