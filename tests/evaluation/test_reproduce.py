import json
import pickle
import re

import helpers
import numpy as np
import onnx
import pytest

from gaitprint.evaluation.estimates import Estimate, estimate_rank_rate, estimate_recall
from gaitprint.evaluation.results import TRIAL_DTYPE, AttributeResult, ProbeResult

_CLIP_FRAMES = 32


def write_clips(root, path_template, conditions, subject_count=3):
    """Write a short synthetic mask sequence per subject and condition, and return (path, subject, condition) rows."""
    rows = []
    for subject_index in range(subject_count):
        for take_index, condition in enumerate(conditions):
            path = root / path_template.format(subject=f"{subject_index + 1:03}", condition=condition)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(helpers.make_masks(subject_index)[3 * take_index :][:_CLIP_FRAMES]))
            rows.append((path.relative_to(root), f"{subject_index + 1:03}", condition))
    return rows


def write_manifest(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def write_flow_model(path, flow_source="silhouettes"):
    """Write a flow-cnn model of one convolution with four random filters."""
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 13]>
        flow (float[batch,50,60,60] cuboids) => (float[batch,256] features) {
        maps = Conv<strides=[7,7]>(cuboids, kernels)  features = Flatten(maps) }""")
    model.graph.node[0].input[1] = "conv1.weight"
    kernels = np.random.default_rng(0).normal(size=(4, 50, 7, 7)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(kernels, "conv1.weight"))
    onnx.helper.set_model_props(model, {"gaitprint": json.dumps({"method": "flow-cnn", "flow": flow_source})})
    onnx.save(model, path)
    return path


def index_records(result):
    return {(cell["protocol"], cell["row"], cell["probe"], cell["metric"]): cell for cell in result.records}


@pytest.fixture
def casia_directory(tmp_path):
    write_clips(tmp_path / "casia", "{subject}/{condition}/090/090.pkl", ["nm-01", "nm-05", "bg-01", "cl-01"])
    return tmp_path / "casia"


def test_bashir_tables_equal_evaluate_and_name_missing_datasets(run_cli, casia_directory, tmp_path):
    report_path = tmp_path / "report.html"
    options = "--workers", 1, "--json"
    cells = index_records(run_cli("reproduce", "bashir-2009", casia_directory, "--report", report_path, *options))
    for protocol in ("casia-b-side", "casia-b-mixed"):
        result = run_cli("evaluate", casia_directory, "--protocol", protocol, "--method", "geni:cda-paper", *options)
        assert len(result.records) == 3
        for row in result.records:
            cell = cells[protocol, "GEnI", row["probe"], "rank1"]
            assert (cell["value"], cell["count"], cell["published"]) == (row["rank1"], row["count"], row["published"])
            assert cell["low"] <= row["rank1_low"] <= row["rank1_high"] <= cell["high"]
    assert cells["casia-b-side", "TM", "bg", "rank1"]["published"] == 52.0
    assert all(cell["published"] is not None for cell in cells.values())
    usf_cell = cells["usf", "GEnI", "total", "rank1"]
    assert (usf_cell["value"], usf_cell["reason"]) == (None, "requires a manifest of USF HumanID version 2.1")
    html = report_path.read_text()
    assert re.findall(r"<h2>(\w+ \d)", html) == [*(f"Table {n}" for n in "123455"), *(f"Figure {n}" for n in "123")]
    for expected_text in ("requires the large SOTON dataset", "GEnI, coat", "GEI, bag", "3 of the dataset"):
        assert expected_text in html


def test_bashir_tables_use_several_datasets(run_cli, tmp_path):
    write_clips(tmp_path / "large", "021a{subject}s{condition}R.pkl", ["00", "01"])
    write_clips(tmp_path / "small", "036a{subject}s{condition}R.pkl", ["014e01", "014e02", "008e01", "006e01"])
    usf_rows = write_clips(tmp_path, "usf/{subject}-{condition}.pkl", ["GAR", "GAL"])
    manifest_path = write_manifest(tmp_path / "usf.csv", "path,name,condition", usf_rows)
    paths = tmp_path / "large", tmp_path / "small", manifest_path
    cells = run_cli("reproduce", "bashir-2009", *paths, "--workers", 1, "--json").records
    first_columns = [cell for cell in cells if cell["probe"] == "A"]
    assert {cell["table"] for cell in first_columns} == {2, 3, 4, 5}
    assert all(cell["count"] == 3 for cell in first_columns)
    assert {cell["reason"] for cell in cells if cell["table"] == 4} == {None, "has no probes"}


def test_unreadable_clip_is_reported_once_and_counts_as_error(run_cli, casia_directory):
    (casia_directory / "001/nm-05/090/090.pkl").write_text("junk")
    result = run_cli("reproduce", "bashir-2009", casia_directory, "--workers", 1, exit_code=1)
    assert result.stderr.count("error: ") == 1
    assert re.search(r"TM +normal +3 +66\.7 +0\.0-100\.0 +97\.6", result.stdout)


@pytest.mark.slow
def test_castro_tables_and_figures_with_model(run_cli, tmp_path):
    conditions = ["n01", "n05", "b01", "s01", "n07", "n11"]
    rows = write_clips(tmp_path, "p{subject}-{condition}.pkl", conditions, subject_count=4)
    (tmp_path / "test-subjects.txt").write_text("3\n4\n")
    labeled_rows = [(*row, "FM"[int(row[1]) % 2]) for row in rows]
    manifest_path = write_manifest(tmp_path / "tum.csv", "path,name,condition,gender", labeled_rows)
    options = "--model", write_flow_model(tmp_path / "flow.onnx"), "--report", tmp_path / "report.html"
    cells = index_records(
        run_cli("reproduce", "castro-2016", tmp_path, manifest_path, *options, "--workers", 1, "--json")
    )
    for cell in cells.values():
        is_absent = cell["protocol"] == "tum-gaid-time" and cell["probe"] != "TN"
        assert (cell["value"] is None) == (is_absent or cell["method"] is None), cell
    assert cells["tum-gaid", "CNN-SVM", "N", "rank1"]["value"] == 100
    assert cells["tum-gaid", "CNN-SVM", "mean", "rank1"]["count"] == 6
    assert cells["tum-gaid-gender", "CNN+SVM", "B", "female"]["published"] == 77.6
    html = (tmp_path / "report.html").read_text()
    assert "of a cuboid" in html
    assert "4 filters" in html


def test_castro_without_model_or_data_names_both(run_cli, casia_directory, tmp_path):
    result = run_cli("reproduce", "castro-2016", casia_directory, "--report", tmp_path / "report.html", "--json")
    assert len(result.stderr.splitlines()) == 1
    assert "gaitprint train DATA --method flow-cnn" in result.stderr
    assert all(cell["value"] is None and "TUM-GAID" in cell["reason"] for cell in result.records)
    assert "of a cuboid" in (tmp_path / "report.html").read_text()
    # The columns 'Avg' of the paper's Tables 1 and 2, as rank-1 and rank-5 for each row.
    expected_means = {
        1: [96.0, 99.4, 98.0, 99.6, 97.7, 98.7, 97.9, 98.5, 97.5, 98.3, 59.5, 82.5, 99.2, 99.5],
        2: [47.9, 89.6, 57.3, 86.5, 57.3, 67.7, 59.4, 68.8, 58.3, 66.7, 38.5, 80.2, 60.4, 87.5],
    }
    for number, expected in expected_means.items():
        means = [cell for cell in result.records if (cell["table"], cell["probe"]) == (number, "mean")]
        assert [cell["published"] for cell in means] == expected


@pytest.mark.slow
def test_castro_without_usable_model_runs_other_rows(run_cli, tmp_path):
    write_clips(tmp_path, "p{subject}-{condition}.pkl", ["n01", "n05"], subject_count=2)
    arguments = "reproduce", "castro-2016", tmp_path, "--workers", 1, "--json"
    assert "test-subjects.txt is missing" in run_cli(*arguments).records[0]["reason"]
    (tmp_path / "test-subjects.txt").write_text("1\n2\n")
    cells = index_records(run_cli(*arguments))
    assert cells["tum-gaid", "CNN-SVM", "N", "rank1"]["reason"] == "requires --model"
    assert cells["tum-gaid", "PFM@80x60", "N", "rank1"]["count"] == 2
    result = run_cli(*arguments, "--model", write_flow_model(tmp_path / "flow.onnx", "video"), exit_code=1)
    assert "requires optical flow" in result.stderr
    counts = {row: index_records(result)["tum-gaid", row, "N", "rank1"]["count"] for row in ("CNN-SVM", "GEI", "PFM")}
    assert counts == {"CNN-SVM": None, "GEI": 2, "PFM": 2}


@pytest.mark.parametrize(
    ("paper_name", "options", "expected_message"),
    [
        ("bashir", [], "use bashir-2009 or castro-2016"),
        ("bashir-2009", ["--model", "flow.onnx"], "omit --model"),
        ("castro-2016", ["--model", "shipped"], "is a stridenet model"),
        ("bashir-2009", ["--report", "notes.html"], "would be overwritten"),
    ],
)
def test_usage_errors_precede_reading(run_cli, tmp_path, monkeypatch, paper_name, options, expected_message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.html").write_text("notes")
    assert expected_message in run_cli("reproduce", paper_name, "absent", *options, exit_code=2).stderr


def test_mean_rate_weights_probe_sets_equally_and_has_interval_at_100():
    def make_result(ranks):
        trials = np.zeros(len(ranks), TRIAL_DTYPE)
        trials["rank"], trials["subject"] = ranks, range(len(ranks))
        return ProbeResult("protocol", "method", "probe", trials, np.empty(0), 1, trials[:0])

    results = [make_result([1]), make_result([1, 5, 6, 9])]
    assert [estimate_rank_rate(results, max_rank).value for max_rank in (1, 5)] == [62.5, 75]
    assert estimate_rank_rate(results, max_rank=9) == Estimate(100, 51.01, 100, 5)


def test_recall_matches_class_by_label():
    result = AttributeResult("protocol", "method", "probe", ["Male", "f"], np.array([[9, 1], [2, 2]]), 0)
    assert [estimate_recall(result, class_name).value for class_name in ("female", "male")] == [50, 90]
