import csv
import shutil
import zipfile
from dataclasses import replace
from itertools import product

import helpers
import numpy as np
import pytest

from gaitprint import InputError, Workers, evaluate
from gaitprint.evaluation.metrics import ranks
from gaitprint.synthetic.outfit import Load


@pytest.mark.slow
def test_evaluate_writes_csv_scores_and_report(run_cli, dataset_directory, tmp_path):
    outputs = ["--report", tmp_path / "r.html", "--csv", tmp_path / "r.csv", "--scores", tmp_path / "r.npz"]
    result = run_cli("evaluate", dataset_directory, "--method", "geni,gei:direct", "--workers", 1, "--json", *outputs)
    expected = [("geni", 10, 0, 100), ("gei:direct", 10, 0, 100)]
    assert [(row["method"], row["count"], row["failed"], row["rank1"]) for row in result.records] == expected
    csv_rows = csv.DictReader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines())
    assert [row["method"] for row in csv_rows] == ["geni", "gei:direct"]
    arrays = np.load(tmp_path / "r.npz")
    assert ranks(arrays["geni/all/all/0/scores"], arrays["geni/all/all/0/truth"]).tolist() == [1] * 10
    assert "data:image/png" in (tmp_path / "r.html").read_text()


def test_evaluate_counts_failed_probe_and_excludes_duplicate(run_cli, dataset_directory, tmp_path):
    root = shutil.copytree(dataset_directory, tmp_path / "data")
    (root / "p0/take3.pkl").write_bytes(b"corrupt")
    shutil.copy(root / "p1/take0.pkl", root / "p1/take3.pkl")
    result = run_cli("evaluate", root, "--method", "gei", "--workers", 1, "--json", exit_code=1)
    assert [result.records[0][key] for key in ("count", "failed", "correct")] == [9, 1, 8]
    assert "duplicates of gallery walks" in result.stderr


def test_cross_view_protocol_excludes_identical_views(tmp_path):
    for subject, (take, condition), view_index in product(range(3), enumerate(["nm-01", "nm-05"]), range(3)):
        if (subject, condition) == (2, "nm-01"):
            continue
        # The probe of subject 0 in the last view is mislabeled: it shows subject 1.
        actual_subject = 1 if (subject, take, view_index) == (0, 1, 2) else subject
        view = f"{18 * view_index:03}"
        path = tmp_path / f"{75 + subject:03}/{condition}/{view}/{view}.pkl"
        helpers.write_pickle(path, actual_subject, 3 * take + view_index)
    (result,) = evaluate(tmp_path, methods=["gei:direct"]).results
    row = result.to_row()
    assert (row["protocol"], row["count"], row["trials"], row["absent"]) == ("casia-b-cross-view", 6, 12, 3)
    assert result.compute_view_matrix().tolist() == [[100] * 3, [100] * 3, [50] * 3]
    assert row["rank1"] == pytest.approx(500 / 6, abs=0.01)


def test_label_protocol_classifies_held_out_subjects(run_cli, tmp_path):
    lines = ["path,name,condition,view,bag"]
    for subject, condition in product((1, 2, 3, 75, 76), ("nm-01", "nm-05", "bg-01")):
        has_bag = condition == "bg-01"
        walker = replace(helpers.Walker.from_seed(subject), load=Load(has_backpack=has_bag))
        masks = helpers.render_masks(walker, 1.5, start_s=len(lines))
        helpers.write_frames(tmp_path / f"{subject}{condition}", masks)
        lines.append(f"{subject}{condition},{subject:03},{condition},90,{'=yes' if has_bag else 'no'}")
    (tmp_path / "m.csv").write_text("\n".join(lines))
    options = ["--protocol", "casia-b-bag", "--method", "gei", "--workers", 1, "--json"]
    (row,) = run_cli("evaluate", tmp_path / "m.csv", *options).records
    assert (row["values"], row["confusion"]) == (["=yes", "no"], [[2, 0], [0, 2]])


def test_evaluate_escapes_conditions_in_csv_and_html(run_cli, dataset_directory, tmp_path):
    lines = [
        f"{dataset_directory}/p{subject}/take{take}.pkl,<b>{subject},=1+1<script>$\\x$"
        for subject, take in product(range(2), range(2))
    ]
    (tmp_path / "m.csv").write_text("\n".join(["path,name,condition", *lines]))
    outputs = ["--csv", tmp_path / "r.csv", "--report", tmp_path / "r.html"]
    run_cli("evaluate", tmp_path / "m.csv", "--method", "gei", "--workers", 1, *outputs)
    assert ",'=1+1<script>" in (tmp_path / "r.csv").read_text()
    assert "<script>" not in (tmp_path / "r.html").read_text()


@pytest.mark.slow
def test_evaluate_is_independent_of_worker_count(dataset_directory):
    assert evaluate(dataset_directory, workers=Workers(2)).rows() == evaluate(dataset_directory).rows()


TWO_GALLERY_PROTOCOL = """
total = true
gallery = [{ name = "g0", condition = "0" }, { name = "g1", condition = "1" }]
probes = [{ name = "a", condition = "2", gallery = "g0" }, { name = "b", condition = "3", gallery = "g1" }]
"""


def write_experiment(directory, dataset_directory, protocol, pickles):
    """Write `protocol` and a manifest of 4 subjects with 4 conditions, and return their paths.

    `pickles` maps (subject, condition) to the (subject, take) of a different pickle to use for that row.
    """
    lines = ["path,name,condition,parity"]
    for subject, condition in product(range(4), range(4)):
        actual_subject, take = pickles.get((subject, condition), (subject, condition))
        lines.append(f"{dataset_directory}/p{actual_subject}/take{take}.pkl,p{subject},{condition},{subject % 2}")
    (directory / "m.csv").write_text("\n".join(lines))
    (directory / "p.toml").write_text(protocol)
    return directory / "m.csv", directory / "p.toml"


def test_total_row_spans_named_galleries(dataset_directory, tmp_path):
    swapped_probes = {(0, 3): (1, 3), (1, 3): (0, 3)}
    paths = write_experiment(tmp_path, dataset_directory, TWO_GALLERY_PROTOCOL, swapped_probes)
    rows = evaluate(*paths, methods="gei:direct", enrolled=4).rows()
    expected = [("a", 100, 4, 4), ("b", 50, 4, 4), ("total", 75, 8, 8)]
    assert [(row["probe"], row["rank1"], row["gallery"], row["enrolled_trials"]) for row in rows] == expected


def test_protocol_rejects_probe_set_with_two_galleries(dataset_directory, tmp_path):
    paths = write_experiment(tmp_path, dataset_directory, TWO_GALLERY_PROTOCOL.replace('"b"', '"a"'), {})
    with pytest.raises(InputError, match="'a' against more than one gallery"):
        evaluate(*paths, methods="gei")


def test_label_protocol_omits_probe_set_of_duplicates(dataset_directory, tmp_path):
    protocol = """
        label = "parity"
        people = "p3"
        total = true
        gallery = { condition = "0" }
        probes = { condition = ["1", "2", "3"] }
    """
    copy_directory = shutil.copytree(dataset_directory, tmp_path / "data")
    shutil.copy(copy_directory / "p0/take0.pkl", copy_directory / "p3/take1.pkl")
    paths = write_experiment(tmp_path, copy_directory, protocol, {})
    rows = evaluate(*paths, methods="gei").rows()
    assert [(row["probe"], row["count"]) for row in rows] == [("2", 1), ("3", 1), ("total", 2)]
    paths[1].write_text(protocol.replace('["1", "2", "3"]', '"1"'))
    with pytest.raises(InputError, match="every probe is a duplicate"):
        evaluate(*paths, methods="gei")


def test_evaluate_runs_equivalent_method_specs_once(run_cli, dataset_directory, tmp_path):
    options = ["--method", "geni,geni:cda,GEnI", "--scores", tmp_path / "r.npz", "--workers", 1, "--json"]
    assert [row["method"] for row in run_cli("evaluate", dataset_directory, *options).records] == ["geni"]
    with zipfile.ZipFile(tmp_path / "r.npz") as archive:
        assert len(archive.namelist()) == len(set(archive.namelist())) == 4
