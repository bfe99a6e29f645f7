"""Tests of the custom-method example in docs/python.md and of the behavior documented there."""

import re
import shutil
from pathlib import Path

import helpers
import pytest
import torch

import gaitprint

MANUAL_PATH = Path(__file__).parents[1] / "docs" / "python.md"


@pytest.fixture
def example_globals(dataset_directory, tmp_path, monkeypatch):
    """Execute the example unmodified and return its global namespace."""
    (code,) = re.findall(r"```python\n(import torch\n.*?)```", MANUAL_PATH.read_text("utf-8"), re.DOTALL)
    shutil.copytree(dataset_directory, tmp_path / "people")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        exec(code, namespace)
    return namespace


def test_example_compares_torch_module_with_builtin_method(capsys, example_globals):
    builtin_row, custom_row = example_globals["evaluation"].rows()
    assert (builtin_row["method"], custom_row["method"], custom_row["versus"]) == ("gei", "my_net", "gei")
    assert (custom_row["count"], custom_row["failed"]) == (10, 0)
    assert custom_row["rank1"] >= 80  # Chance level for five subjects is 20%.
    assert f"| my\\_net | {custom_row['rank1']:.1f}" in capsys.readouterr().out


def test_small_gallery_requires_custom_method_and_ranks_without_identifying(example_globals):
    custom_method, probe = example_globals["my_net"], helpers.make_walk(1, 1)
    with gaitprint.Gallery.open("lab.gait", create=True, method=custom_method) as gallery:
        for subject_index in range(3):
            gallery.enroll(f"p{subject_index}", helpers.make_walk(subject_index))
    with gaitprint.Gallery.open("lab.gait") as gallery, pytest.raises(gaitprint.GalleryError, match="my_net"):
        gallery.identify(probe)
    with gaitprint.Gallery.open("lab.gait", method=custom_method) as gallery:
        (match,) = gallery.identify(probe)
    assert (match.candidates[0].name, match.name, match.chance) == ("p1", None, None)
    verdict = gaitprint.verify(helpers.make_walk(1), probe, method=custom_method)
    assert (verdict.same, verdict.score) == (False, pytest.approx(match.score, abs=1e-3))
