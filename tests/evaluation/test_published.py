import helpers
import pytest

from gaitprint.evaluation.published import find_published_key
from gaitprint.methods import load_matcher_config


@pytest.mark.parametrize(
    ("spec", "published_keys", "expected_key"),
    [
        ("geni:cda-paper", ["gei", "geni"], "geni"),
        ("geni:cda-paper", ["geni", "geni:cda-paper"], "geni:cda-paper"),
        ("pfm:softmax-paper", ["pfm", "pfm:softmax"], "pfm:softmax"),
        ("pfm:nn", ["pfm", "pfm:nn128"], "pfm:nn128"),
        ("geni:direct", ["geni"], None),
        ("geni+gei", ["geni", "gei"], None),
    ],
)
def test_find_published_key(spec, published_keys, expected_key):
    assert find_published_key(load_matcher_config(spec), published_keys) == expected_key


def test_evaluate_fills_published_column_for_cda_paper(run_cli, tmp_path):
    for subject_index in range(3):
        for take_index, condition in enumerate(["nm-01", "nm-02", "bg-01"]):
            helpers.write_pickle(tmp_path / f"00{subject_index}/{condition}/090/090.pkl", subject_index, take_index)
    stdout = run_cli("evaluate", tmp_path, "--method", "geni:cda-paper", "--workers", 1).stdout
    assert "80.1" in next(line for line in stdout.splitlines() if line.startswith("geni:cda-paper"))
    assert "published for geni:" not in stdout
    assert "published for gei:" in stdout
