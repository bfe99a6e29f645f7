"""Validation and calibration sampling on datasets whose condition or view labels are missing or uninformative."""

from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gaitprint.datasets.entries import Entry
from gaitprint.training.calibration.sampling import _pop_best_entries
from gaitprint.training.stridenet.dataset import WalkDataset


def evaluate_embeddings(entries, embeddings):
    """Return the validation rank-1 of a network that maps `entries` to `embeddings`."""
    dataset = WalkDataset(SimpleNamespace(entries=entries), validation_fraction=0.5, seed=0)
    dataset.compute_embeddings = lambda network, build_inputs, indices: torch.tensor(embeddings[indices])
    return dataset.evaluate_rank1(None, None)


@pytest.mark.parametrize(
    ("condition", "view"),
    [
        ("", "{view}"),
        ("walk", "{view}"),
        ("day-{subject}", "{view}"),
        ("nm-{take}", "{view}"),
        ("nm-{take}", "sequence-{subject}-{take}-{view}"),
        ("", ""),
    ],
)
def test_validation_of_perfect_embeddings_is_100(condition, view):
    labels = [{"subject": subject, "take": take, "view": view} for subject, take, view in np.ndindex(8, 2, 3)]
    entries = [Entry(Path(), f"p{row['subject']}", condition.format(**row), view.format(**row)) for row in labels]
    assert evaluate_embeddings(entries, np.eye(8)[[row["subject"] for row in labels]]) == 100


def test_validation_excludes_synchronized_views_of_probe():
    labels = list(product(range(8), range(2), range(2)))
    entries = [Entry(Path(), f"p{subject}", f"nm-{take}", str(view)) for subject, take, view in labels]
    # Each walk is identical to its synchronized view, and dissimilar to the subject's other walk.
    embeddings = np.array([np.eye(8)[subject] * (-1) ** take for subject, take, _ in labels])
    assert evaluate_embeddings(entries, embeddings) == 0


def test_calibration_samples_distinct_walks_if_conditions_are_empty():
    entries = [Entry(Path(f"{view}-{take}"), "p0", view=view) for view, take in product(("front", "side"), range(2))]
    assert len(set(_pop_best_entries(list(entries), entries, 4, "side", use_default_clothing=True))) == 4
