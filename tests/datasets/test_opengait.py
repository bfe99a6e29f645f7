"""Public datasets with the filenames that OpenGait's preprocessing scripts produce."""

import json
import pickle
from itertools import product

import helpers
import numpy as np
import pytest

import gaitprint
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.protocol import load_protocol

SUSTECH_MODALITIES = [
    "LiDAR-PCDs", "LiDAR-PCDs_depths", "LiDAR-PCDs_sils", "Camera-Pose", "Camera-Ratios-HW", "Camera-RGB_raw",
    "Camera-Sils_aligned", "Camera-Sils_raw",
]  # fmt: skip
SUSTECH_FILENAMES = [
    f"{index:02}-{prefix}{{view}}-{modality}.pkl"
    for prefix in ("", "sync-")
    for index, modality in enumerate(SUSTECH_MODALITIES)
]
MULTIMODAL_FILENAMES = ["{view}-aligned-sils.pkl", "{view}-ratios.pkl", "{view}-rgbs.pkl", "{view}-sils.pkl"]


def create_tree(root, conditions, views, filenames=("{view}.pkl",), subject_ids=("0001", "0002")):
    """Create empty `filenames` in each subject/condition/view directory under `root`."""
    for parts in product(subject_ids, conditions, views):
        directory = root.joinpath(*parts)
        directory.mkdir(parents=True, exist_ok=True)
        for filename in filenames:
            (directory / filename.format(view=directory.name)).touch()
    return root


def apply_split_file(root, test_ids=("0002",), **extra_keys):
    """Write an OpenGait split file with `test_ids` and `extra_keys`, and return its protocol and split of `root`."""
    split_path = root.parent / "Split.json"
    split_path.write_text(json.dumps({"TRAIN_SET": ["0001"], "TEST_SET": test_ids} | extra_keys))
    dataset = open_dataset(root)
    protocol = load_protocol(split_path, dataset)
    return protocol, protocol.split_dataset(dataset)


def get_conditions(entries_by_set):
    return {name: sorted({entry.condition for entry in entries}) for name, entries in entries_by_set.items()}


def test_grew_protocol_is_detected_despite_unlabeled_probes(tmp_path):
    root = create_tree(tmp_path / "data", ["00"], ["a1", "a2"], subject_ids=["1train"])
    create_tree(root, ["01"], ["b1"], subject_ids=["7"])
    create_tree(root, ["02"], ["b2"], subject_ids=["7"])
    create_tree(root, ["03"], ["c1", "c2"], subject_ids=["probe"])
    protocol, split = apply_split_file(root, ["7", "probe"])
    assert "by grew" in protocol.description
    assert (get_conditions(split.galleries), get_conditions(split.probes)) == ({"all": ["01"]}, {"all": ["02"]})


def test_ccpg_protocol_has_gallery_per_probe_set_and_view_per_camera(tmp_path):
    conditions = ["U0_D0", "U0_D0_BG", "U0_D3", "U1_D0", "U1_D1", "U2_D2", "U3_D3"]
    root = create_tree(tmp_path / "data", conditions, ["01_0", "01_1", "02_0"], MULTIMODAL_FILENAMES)
    _, split = apply_split_file(root)
    assert get_conditions(split.probes) == {"CL": conditions[:2], "UP": ["U3_D3"], "DN": ["U1_D0"], "BG": ["U0_D0_BG"]}
    assert get_conditions(split.galleries) == {"CL": conditions[4:], "UP": ["U0_D3"], "DN": ["U1_D1"], "BG": ["U0_D0"]}
    expected = [(view, "aligned-sils.pkl") for view in ("01", "01", "02")]
    assert [(entry.view, entry.path.name[5:]) for entry in split.probes["UP"]] == expected


def test_sustech1k_protocol_selects_aligned_silhouettes_and_overlapping_sets(tmp_path):
    views = ["000", "090-near"]
    root = create_tree(tmp_path / "data", ["00-nm", "01-nm", "01-bg-nt", "02-cr"], views, SUSTECH_FILENAMES)
    _, split = apply_split_file(root)
    assert get_conditions(split.probes) == {
        "normal": ["01-nm"],
        "bag": ["01-bg-nt"],
        "carrying": ["02-cr"],
        "night": ["01-bg-nt"],
        "overall": ["01-bg-nt", "01-nm", "02-cr"],
    }
    assert [entry.path.name for entry in split.gallery] == [f"06-{view}-Camera-Sils_aligned.pkl" for view in views]


@pytest.mark.parametrize(
    ("conditions", "fps", "expected_fps"),
    [(["00-nm", "01-bg-nt"], None, 30), (["00-nm"], 10, 10), (["01-monday", "02-friday"], None, 25)],
)
def test_sustech1k_silhouettes_default_to_30_fps(tmp_path, conditions, fps, expected_fps):
    for subject, condition in product(range(2), conditions):
        helpers.write_pickle(tmp_path / f"{subject:04}/{condition}/000/06-000-Camera-Sils_aligned.pkl", subject)
    _, walk = next(iter(gaitprint.open_data(tmp_path, reading=gaitprint.Reading(fps=fps))))
    assert np.diff(walk.times_s) == pytest.approx(1 / expected_fps)


def test_casia_e_protocol_excludes_view_270(tmp_path):
    conditions = ["H-scene1-nm-1", "L-scene1-bg-1", "H-scene2-nm-2", "L-scene3_s-cl-1"]
    _, split = apply_split_file(create_tree(tmp_path / "data", conditions, ["000", "255", "270"]))
    assert get_conditions(split.probes) == {"nm": conditions[2:3], "cl": conditions[3:]}
    expected_gallery = [(conditions[0], "000"), (conditions[0], "255")]
    assert [(entry.condition, entry.view) for entry in split.gallery] == expected_gallery


def test_ccgr_protocol_supports_default_and_listed_galleries(tmp_path):
    filenames = ["002-sil.pkl", "003-par.pkl", "004-pose.pkl"]
    root = create_tree(tmp_path / "data", ["NM1", "NM2", "BGHV1"], ["0_1", "22_5_2"], filenames)
    protocol, split = apply_split_file(root)
    assert (protocol.cross_view, set(split.probes), len(split.gallery)) == (True, {"NM2", "BGHV1"}, 2)
    _, split = apply_split_file(root, GALLERY_SET=["0002-NM2-0_1"])
    assert (len(split.gallery), len(split.probes["all"])) == (1, 5)


def test_gait3d_tree_has_one_entry_per_sequence(tmp_path):
    filenames = ["sils-{view}.pkl", "smpls-{view}.pkl"]
    root = create_tree(tmp_path / "data", ["camid0_videoid2", "camid3_videoid2"], ["seq0", "seq1"], filenames)
    _, split = apply_split_file(root, PROBE_SET=["0002-camid0_videoid2-seq0"])
    assert (len(split.gallery), len(split.probes["all"])) == (3, 1)


def test_casia_b_star_tree_has_one_entry_per_sequence(tmp_path):
    dataset = open_dataset(create_tree(tmp_path, ["nm-01", "bg-01"], ["000"], MULTIMODAL_FILENAMES, ["001", "002"]))
    assert dataset.layout == "casia-b"
    assert [entry.path.name for entry in dataset.entries] == ["000-aligned-sils.pkl"] * 4


def test_open_dataset_keeps_all_pickles_of_custom_dataset(tmp_path):
    create_tree(tmp_path, ["."], ["."], ["sil-1.pkl", "sil-2.pkl", "other.pkl"], ["ada", "bo"])
    assert len(open_dataset(tmp_path).entries) == 6


def test_split_file_of_unknown_dataset_reports_default_protocol(tmp_path):
    protocol, _ = apply_split_file(create_tree(tmp_path / "data", ["monday", "friday"], ["a", "b"]))
    assert protocol.name == "own"
    assert "No published protocol" in protocol.description


def test_open_data_detects_original_ou_mvlp_layout(tmp_path):
    directories = [f"Silhouette_{view}-{sequence}" for view in ("000", "015") for sequence in ("00", "01")]
    create_tree(tmp_path, ["."], ["00001", "00002"], ["0001.png"], directories)
    entries = gaitprint.open_data(tmp_path).gallery.entries[:2]
    expected = [("00001", "01", "000"), ("00002", "01", "000")]
    assert [(entry.name, entry.condition, entry.view) for entry in entries] == expected


def test_open_data_detects_casia_c_videos(tmp_path):
    filenames = [f"01{subject}{condition}.avi" for subject in ("001", "010") for condition in ("fn00", "fs00", "bn00")]
    create_tree(tmp_path, ["."], ["."], filenames, ["videos"])
    entries = gaitprint.open_data(tmp_path).probes["fs"].entries
    assert [(entry.name, entry.condition) for entry in entries] == [("001", "fs00"), ("010", "fs00")]


def test_find_walks_rejects_pose_pickle(tmp_path):
    (tmp_path / "000.pkl").write_bytes(pickle.dumps(np.random.default_rng(0).uniform(0, 300, (60, 17, 3))))
    with pytest.raises(gaitprint.InputError, match="poses"):
        list(gaitprint.find_walks(tmp_path / "000.pkl"))


def test_evaluate_scores_each_ccpg_probe_set_against_its_gallery(tmp_path):
    for subject in range(3):
        for take, sequence in enumerate(["U0_D0/01_0", "U0_D0_BG/02_0", "U1_D1/03_0"]):
            helpers.write_pickle(tmp_path / f"{subject:03}" / sequence / f"{sequence[-4:]}.pkl", subject, take)
    rows = gaitprint.evaluate(tmp_path, methods="gei").rows()
    expected = [("CL", 6, 3, 100), ("BG", 3, 3, 100)]
    assert [(row["probe"], row["trials"], row["gallery"], row["rank1"]) for row in rows] == expected
