"""Layout detection and protocol splits. Both depend only on paths, so most test trees consist of empty files."""

import json
import tarfile

import helpers
import numpy as np
import pytest
from scipy.io import savemat

from gaitprint import InputError, evaluate
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.protocol import list_bundled_protocols, load_protocol

CASIA_B_CONDITIONS = [f"nm-0{n}" for n in range(1, 7)] + ["bg-01", "bg-02", "cl-01", "cl-02"]
TUM_CONDITIONS = [f"n{n:02}" for n in range(1, 13)] + [f"{kind}0{n}" for kind in "bs" for n in range(1, 5)]
SOTON_CONDITIONS = ["014e01", "014e02", "014e03", "006e01", "007e01", "008e01", "008e02", "009e01", "010e01", "011e01"]
CASIA_B_TEMPLATES = ["{s}/{c}/090/{s}-{c}-090-001.png", "wrap/{s}/{c}/090/090.pkl", "{s}-{c}-090.avi"]
TUM_TEMPLATES = ["image/p{s}/{c}/001.jpg", "p{s}-{c}.avi"]


def create_tree(root, path_template, conditions, subject_ids=("001", "002", "003")):
    """Create an empty file at `path_template` under `root` for each subject `{s}` and condition `{c}`."""
    for subject_id in subject_ids:
        for condition in conditions:
            path = root / path_template.format(s=subject_id, c=condition)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    return root


def summarize_split(root, protocol=None):
    """Return the layout of `root`, its gallery size and its probe set sizes under `protocol`."""
    dataset = open_dataset(root)
    split = load_protocol(protocol, dataset).split_dataset(dataset)
    return dataset.layout, len(split.gallery), {name: len(entries) for name, entries in split.probes.items()}


@pytest.mark.parametrize("path_template", CASIA_B_TEMPLATES)
def test_open_dataset_detects_casia_b(tmp_path, path_template):
    create_tree(tmp_path, path_template, CASIA_B_CONDITIONS)
    assert summarize_split(tmp_path) == ("casia-b", 12, {"nm": 6, "bg": 6, "cl": 6})
    assert summarize_split(tmp_path, "casia-b-mixed") == ("casia-b", 3, {"nm": 17, "bg": 5, "cl": 5})


def test_open_dataset_warns_about_missing_and_skipped_clips(tmp_path):
    create_tree(tmp_path, CASIA_B_TEMPLATES[0], CASIA_B_CONDITIONS)
    (tmp_path / "002/cl-02/090/002-cl-02-090-001.png").unlink()
    (tmp_path / "holiday.mp4").touch()
    warnings = " ".join(open_dataset(tmp_path).warnings)
    for expected_message in ("1 empty directory", "holiday.mp4", "3 of the dataset's 124", "clips for 002"):
        assert expected_message in warnings


def test_open_dataset_detects_casia_a(tmp_path):
    conditions = [f"{angle}_{n}" for angle in ("00", "45", "90") for n in range(1, 5)]
    create_tree(tmp_path, "{s}/{c}/{s}-{c}-001.png", conditions, ["fyc", "hy"])
    assert summarize_split(tmp_path) == ("casia-a", 4, {"side": 4, "oblique": 8, "frontal": 8})


def test_open_dataset_detects_casia_c(tmp_path):
    create_tree(tmp_path, "{s}/{c}/001.png", ["fn00", "fn01", "fn02", "fs00", "fq00", "fb00", "fb01"])
    assert summarize_split(tmp_path) == ("casia-c", 6, {"fn": 3, "fs": 3, "fq": 3, "fb": 6})


@pytest.mark.parametrize("path_template", TUM_TEMPLATES)
def test_open_dataset_detects_tum_gaid(tmp_path, path_template):
    create_tree(tmp_path, path_template, [*TUM_CONDITIONS, "back"])
    create_tree(tmp_path, "depth/p{s}/{c}/001.png", TUM_CONDITIONS)
    with pytest.raises(InputError, match=r"test-subjects\.txt"):
        summarize_split(tmp_path)
    (tmp_path / "test-subjects.txt").write_text("1\n3\n")
    assert summarize_split(tmp_path) == ("tum-gaid", 8, {"N": 4, "B": 4, "S": 4})
    for protocol in ("tum-gaid-time", "tum-gaid-months"):
        assert summarize_split(tmp_path, protocol) == ("tum-gaid", 8, {"TN": 4, "TB": 4, "TS": 4})
    dataset = open_dataset(tmp_path)
    assert {entry.name for entry in load_protocol(None, dataset).select_training_entries(dataset)} == {"002"}


def test_open_dataset_detects_soton_large(tmp_path):
    create_tree(tmp_path, "021a{s}{c}R.dv", ["s00", "s01", "s02", "s03", "b00"])
    assert summarize_split(tmp_path) == ("soton-large", 6, {"A": 6})


def test_open_dataset_detects_soton_small(tmp_path):
    create_tree(tmp_path, "036a{s}s{c}L.avi", SOTON_CONDITIONS)
    assert summarize_split(tmp_path) == ("soton-small", 6, {"A": 3, "B": 12, "C": 3})
    assert summarize_split(tmp_path, "soton-small-mixed") == ("soton-small", 4, {"A": 3, "B": 11, "C": 3})


def test_open_dataset_splits_kth_clips_into_annotated_passes(tmp_path):
    create_tree(tmp_path, "person{s}_walking_{c}_uncomp.avi", ["d1", "d3"], ["01"])
    assert summarize_split(tmp_path) == ("kth", 1, {"d3": 1})
    (tmp_path / "00sequences.txt").write_text("person01_walking_d1\t\tframes\t1-75, 152-225, 325-400, 480-555\n")
    assert summarize_split(tmp_path, "kth-passes") == ("kth", 2, {"d1": 2})
    assert open_dataset(tmp_path).entries[1].span_s == (6.04, 8.96)


def test_load_protocol_applies_opengait_split_files(tmp_path):
    subject_ids = ["00001", "00002"]
    sequences = [f"0{n}/{view}/{view}" for n in (0, 1) for view in ("000", "015")]
    ou_mvlp = create_tree(tmp_path / "ou", "{s}/{c}.pkl", sequences, subject_ids)
    assert summarize_split(ou_mvlp) == ("opengait", 4, {"nm": 4})
    split_path = tmp_path / "split.json"
    split_path.write_text(json.dumps({"TRAIN_SET": ["00001"], "TEST_SET": ["00002"]}))
    assert summarize_split(ou_mvlp, split_path) == ("opengait", 2, {"nm": 2})
    split_path.write_text(json.dumps({"TEST_SET": ["00002"], "PROBE_SET": ["00002-00-015"]}))
    assert summarize_split(ou_mvlp, split_path) == ("opengait", 3, {"all": 1})
    grew = create_tree(tmp_path / "grew", "{s}/{c}.pkl", ["01/ab/ab", "01/cd/cd", "01/ef/ef", "02/gh/gh"], subject_ids)
    split_path.write_text(json.dumps({"TEST_SET": ["00002"]}))
    assert summarize_split(grew, split_path) == ("opengait", 3, {"all": 1})


def test_usf_protocol_weights_total_by_probe_count(dataset_directory, tmp_path):
    clips = [(subject, 0, subject, "GAR") for subject in range(3)]
    clips += [(subject, 1, subject, "GAL") for subject in range(3)]
    clips += [(1, 2, 0, "GAR-BF")]  # Mislabeled, so that probe set H scores 0.
    lines = [
        f"{dataset_directory}/p{subject}/take{take}.pkl,{name},{condition}" for subject, take, name, condition in clips
    ]
    (tmp_path / "m.csv").write_text("\n".join(["path,name,condition", *lines]))
    rows = evaluate(tmp_path / "m.csv", "usf", ["geni"]).rows()
    expected = [("A", 100, 89), ("H", 0, 82), ("total", 75, 53.5)]
    assert [(row["probe"], row["rank1"], row["published"]) for row in rows] == expected


def test_evaluate_reads_usf_tensor_files(tmp_path):
    for stem, suffix, take in (("Gal", "g", 0), ("PrbA", "", 1)):
        downsampled = [~helpers.make_walk(subject, take).silhouettes[:40, ::2, 10:54:2] for subject in range(3)]
        tensors = np.concatenate(downsampled).reshape(-1, 10, 32, 22).transpose(2, 3, 1, 0).astype("u1")
        labels = np.repeat([1, 2, 3 - 3 * take], 4)
        savemat(tmp_path / f"{stem}.mat", {f"fea3D{suffix}": tensors, f"gnd{suffix}": labels})
    row = evaluate(tmp_path, methods=["gei"]).rows()[0]
    assert (row["probe"], row["count"], row["absent"], row["rank1"]) == ("A", 2, 1, 100)


def test_evaluate_reads_archives_without_unpacking(tmp_path):
    (tmp_path / "data").mkdir()
    for subject in range(2):
        with tarfile.open(tmp_path / f"data/00{subject}.tar.gz", "w:gz") as archive:
            for take, condition in enumerate(["nm-01", "nm-05"]):
                directory = helpers.write_frames(tmp_path / f"{subject}{take}", helpers.make_masks(subject, take))
                archive.add(directory, f"00{subject}/{condition}/090")
    (row,) = evaluate(tmp_path / "data", methods=["gei"]).rows()
    assert (row["protocol"], row["count"], row["rank1"]) == ("casia-b-side", 2, 100)


def test_split_excludes_probes_that_share_a_gallery_clip(tmp_path):
    rows = [f"{clip}.mp4,ada,{start},{start + 5}" for clip in "ab" for start in (0, 5, 10)]
    (tmp_path / "m.csv").write_text("\n".join(["path,name,start_s,end_s", *rows, "b.mp4,bo,20,25", "c.mp4,bo,0,5"]))
    assert summarize_split(tmp_path / "m.csv") == ("manifest", 4, {"all": 1})


@pytest.mark.parametrize("name", list_bundled_protocols())
def test_bundled_protocol_publishes_only_its_probe_sets(name):
    protocol = load_protocol(name, None)
    set_names = {selection.name for selection in protocol.probes} | {"total"}
    assert all(set(rates) <= set_names for rates in protocol.published.values())


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[gallery]\n[probes]\nconditon = 'a'", "unknown field `conditon`"),
        ("[gallery]\nview = 90\n[probes]", r"got `int` - at `\$.gallery\[0\].view`"),
        ("[gallery]", "probes"),
        ("format = 2", "format must be 1, got 2.*newer"),
        ("[[", "not a valid protocol"),
    ],
)
def test_load_protocol_rejects_invalid_file(tmp_path, text, expected_message):
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        load_protocol(tmp_path / "p.toml", None)


def test_open_dataset_prefers_subject_directories_to_public_filenames(tmp_path):
    for name, subject_id in (("ada", "001"), ("bo", "002")):
        create_tree(tmp_path / name, "{s}-{c}-090.avi", CASIA_B_CONDITIONS[:2], [subject_id])
    (tmp_path / "bo/third.xyz").touch()
    dataset = open_dataset(tmp_path)
    assert (dataset.layout, {entry.name for entry in dataset.entries}) == ("people", {"ada", "bo"})
    assert "third.xyz" in dataset.warnings[0]


def test_open_dataset_ignores_partial_match_of_public_layout(tmp_path):
    create_tree(tmp_path, "{s}/{c}.mp4", ["00_1", "monday", "friday"], ["ada", "bo", "cy"])
    dataset = open_dataset(tmp_path)
    assert (dataset.layout, len(dataset.entries)) == ("people", 9)
