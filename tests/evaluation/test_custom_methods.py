"""User-supplied functions, ONNX models and precomputed embeddings, and the metrics that compare them."""

from itertools import permutations, product

import helpers
import numpy as np
import pytest
from onnx import parser, save

import gaitprint
from gaitprint import Gallery, GalleryError, Method, UsageError, Workers, evaluate
from gaitprint.transfer import calibrate


def compute_mean_image(walk):
    return walk.silhouettes.mean(axis=0).ravel()


def write_mean_model(path, frame_count="frames", width=44):
    """Write to `path` an ONNX model that averages its input, shape (1, `frame_count`, 64, `width`), over time."""
    text = f"""<ir_version: 9, opset_import: ["": 13]> mean (float[1,{frame_count},64,{width}] x) => (float[1,?] y) {{
        mean = ReduceMean<axes=[1]>(x)  y = Flatten(mean) }}"""
    save(parser.parse_model(text), path)
    return path


def test_evaluate_accepts_custom_methods_with_builtin_ones(dataset_directory):
    methods = [
        "geni",
        compute_mean_image,
        lambda walk: compute_mean_image(walk) ** 2,
        lambda walk: [1.0],
        Method("gei", compute_mean_image),
    ]
    rows = evaluate(dataset_directory, methods=methods).rows()
    expected = [("geni", 100), ("compute_mean_image", 100), ("lambda", 100), ("lambda-2", 0), ("gei-2", 100)]
    assert [(row["method"], row["rank1"]) for row in rows] == expected
    assert [(row["versus"], row["difference"]) for row in rows[:2]] == [(None, None), ("geni", 0)]
    assert evaluate(dataset_directory, methods=compute_mean_image, workers=Workers(2)).rows()[0]["rank1"] == 100


@pytest.mark.parametrize(
    ("function", "expected_message"),
    [
        (lambda walk: None, "non-empty, finite array"),
        (lambda walk: "text", "returned a str"),
        (lambda walk: [np.nan], "non-empty, finite array"),
        (lambda walk: np.ones(walk.silhouettes.sum()), "features for"),
        (7, "not a method"),
    ],
)
def test_evaluate_rejects_invalid_function(dataset_directory, function, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        evaluate(dataset_directory, methods=[function])


def test_gallery_with_custom_function_requires_it_on_reopen(tmp_path, dataset_directory):
    with Gallery.open(tmp_path / "g", create=True, method=compute_mean_image) as gallery:
        for subject in (7, 8):
            gallery.enroll(f"p{subject}", [helpers.make_walk(subject, take) for take in range(2)])
        (match,) = gallery.identify(helpers.make_walk(8, 2))
        assert (match.name, match.chance, match.threshold, match.candidates[0].name) == (None, None, None, "p8")
        assert gallery.identify(helpers.make_walk(8, 2), closed=True)[0].name == "p8"
        assert gallery.check().correct == 4
        calibrate(gallery, dataset_directory, print)
    with Gallery.open(tmp_path / "g") as gallery:
        assert len(gallery.people()) == 2
        with pytest.raises(GalleryError, match="method=compute_mean_image"):
            gallery.identify(helpers.make_walk(8, 2))
    with Gallery.open(tmp_path / "g", method=compute_mean_image) as gallery:
        mated, non_mated = gallery.identify([helpers.make_walk(8, 2), helpers.make_walk(9)])
    assert mated.chance < non_mated.chance
    assert non_mated.name is None


def test_gallery_recomputes_embeddings_of_changed_function(tmp_path):
    with Gallery.open(tmp_path / "g", create=True, method=lambda walk: compute_mean_image(walk)) as gallery:
        gallery.enroll("p0", helpers.make_walk(0))
    with Gallery.open(tmp_path / "g", method=lambda walk: -compute_mean_image(walk)) as gallery:
        assert gallery.identify(helpers.make_walk(0, 1))[0].score > 0.9


def test_gallery_of_15_subjects_calibrates_custom_function(tmp_path):
    with Gallery.open(tmp_path / "g", create=True, method=compute_mean_image) as gallery:
        for subject in range(15):
            gallery.enroll(f"p{subject}", helpers.make_walk(subject))
        non_mated_matches = gallery.identify([helpers.make_walk(subject) for subject in range(15, 66)])
    assert all(0 < match.chance <= 1 for match in non_mated_matches)
    assert sum(bool(match.name) for match in non_mated_matches) <= 1


@pytest.mark.parametrize(("frame_count", "width"), [("frames", 44), ("frames", 64), (30, 44), (100, 64)])
def test_cli_commands_accept_generic_onnx_model(run_cli, dataset_directory, tmp_path, frame_count, width):
    model_path = write_mean_model(tmp_path / "mean.onnx", frame_count, width)
    run_cli("encode", dataset_directory / "p0", "--model", model_path, "--out", tmp_path / "v.npz")
    assert np.load(tmp_path / "v.npz")["signatures"].shape == (4, 64 * width)
    result = run_cli("evaluate", dataset_directory, "--model", model_path, "--method", "gei", "--workers", 1, "--json")
    assert [(row["method"], row["rank1"]) for row in result.records] == [("gei", 100), ("onnx", 100)]
    for subject_id in ("p0", "p1"):
        run_cli(
            "enroll", tmp_path / "g", subject_id, dataset_directory / subject_id / "take0.pkl", "--model", model_path
        )
    model_path.unlink()
    probe = dataset_directory / "p1/take1.pkl"
    (record,) = run_cli("identify", tmp_path / "g", probe, "--report", tmp_path / "r.html", "--json").records
    assert (record["candidates"][0]["name"], record["chance"]) == ("p1", None)


def test_evaluate_rejects_model_with_wrong_input_shape(run_cli, dataset_directory, tmp_path):
    model_path = helpers.write_threshold_segmenter(tmp_path / "segmenter.onnx")
    result = run_cli("evaluate", dataset_directory, "--model", model_path, exit_code=1)
    assert "(1, frames, 64, 44)" in result.stderr


@pytest.mark.slow
def test_precomputed_embeddings_match_direct_evaluation(run_cli, dataset_directory, tmp_path):
    run_cli("encode", dataset_directory, "--out", tmp_path / "local.npz")
    (expected,) = evaluate(dataset_directory).rows()
    options = ["--signatures", tmp_path / "local.npz", "--report", tmp_path / "r.html", "--json"]
    (actual,) = run_cli("evaluate", dataset_directory, *options).records
    keys = ("rank1", "map", "eer", "count")
    assert [actual[key] for key in keys] == [expected[key] for key in keys]

    arrays = np.load(tmp_path / "local.npz")
    windows_sources = [path.replace(str(dataset_directory), "D:/gait").replace("/", "\\") for path in arrays["source"]]
    np.savez(
        tmp_path / "remote.npz", signatures=arrays["signatures"][:-1].reshape(19, 64, 24), source=windows_sources[:-1]
    )
    (row,) = evaluate(dataset_directory, signatures=tmp_path / "remote.npz").rows()
    assert (row["method"], row["failed"], row["rank1"]) == ("remote", 1, 90)

    np.savez(tmp_path / "invalid.npz", signatures=arrays["signatures"])
    result = run_cli("evaluate", dataset_directory, "--signatures", tmp_path / "invalid.npz", exit_code=1)
    assert "signatures and source" in result.stderr


def test_opengait_metrics_match_reference_loop_over_view_pairs(tmp_path):
    rng = np.random.default_rng(0)
    view_names = ["000", "015", "030"]
    labels = [label for label in product(range(12), ("00", "01"), view_names) if rng.random() < 0.85]
    subject_means = rng.normal(size=(12, 6))
    embeddings = np.array([subject_means[subject] + rng.normal(size=6) for subject, _, _ in labels])
    sources = [f"{subject:05}/{sequence}/{view}" for subject, sequence, view in labels]
    for source in sources:
        (tmp_path / "data" / source).mkdir(parents=True)
        (tmp_path / "data" / source / f"{source[-3:]}.pkl").touch()
    np.savez(tmp_path / "v.npz", signatures=embeddings, source=sources)
    (row,) = evaluate(tmp_path / "data", signatures=tmp_path / "v.npz").rows()

    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    subjects, sequences, views = map(np.array, zip(*labels, strict=True))
    rank1, rank5, mated_rank1 = [], [], []
    for probe_view, gallery_view in permutations(view_names, 2):
        is_probe = (sequences == "00") & (views == probe_view)
        is_gallery = (sequences == "01") & (views == gallery_view)
        ranking = np.argsort(-embeddings[is_probe] @ embeddings[is_gallery].T)
        hits = subjects[is_gallery][ranking] == subjects[is_probe][:, None]
        rank1.append(hits[:, 0].mean())
        rank5.append(hits[:, :5].any(axis=1).mean())
        mated_rank1.append(hits[hits.any(axis=1), 0].mean())
    expected = [100 * np.mean(rates) for rates in (rank1, rank5, mated_rank1)]
    assert [row["rank1_opengait"], row["rank5_opengait"], row["rank1"]] == pytest.approx(expected, abs=0.01)
    assert row["protocol"] == "ou-mvlp"
    assert row["rank1"] > row["rank1_opengait"]


@pytest.mark.slow
def test_evaluate_writes_escaped_tables_and_report(run_cli, dataset_directory, tmp_path):
    lines = [
        f"{dataset_directory}/p{subject}/take{take}.pkl,p{subject},{'a_b|50%' if take else 'first'}"
        for subject, take in product(range(5), range(2))
    ]
    (tmp_path / "m.csv").write_text("\n".join(["path,name,condition", *lines]))
    outputs = "--markdown", tmp_path / "t.md", "--latex", tmp_path / "t.tex", "--report", tmp_path / "r.html"
    for _ in range(2):  # The second run overwrites the outputs of the first.
        result = run_cli("evaluate", tmp_path / "m.csv", "--method", "gei,gei:cda-paper", *outputs, "--workers", 1)
        assert "own, on 5 subjects" in result.stdout
        assert "not significant" in result.stdout
    assert "| method | a\\_b\\|50% (5) |\n| --- | ---: |\n| gei | 100.0 |" in (tmp_path / "t.md").read_text()
    assert r"method & a\_b\textbar{}50\% (5) \\" in (tmp_path / "t.tex").read_text()
    report = (tmp_path / "r.html").read_text()
    for text in ("mAP", "EER", "Open set", "p", "100.0"):
        assert f"<b>{text}</b>" in report
    run_cli("evaluate", tmp_path / "m.csv", "--latex", tmp_path / "m.csv", exit_code=2)


def test_open_data_iterates_over_dataset_and_subsets(dataset_directory):
    data = gaitprint.open_data(dataset_directory)
    assert [len(list(subset)) for subset in (data, data.gallery, data.probes["all"])] == [20, 10, 10]
    entry, walk = next(iter(data.probes["all"]))
    assert (entry.name, walk.digest) == ("p0", helpers.make_walk(0, 2).digest)
    method = gaitprint.load_method("gei")
    assert method.encode(walk).tolist() == method.encode([walk])[0].tolist()
