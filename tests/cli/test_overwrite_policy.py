"""An output replaces only a file that gaitprint wrote."""

import io
import pickle
import shutil
from pathlib import Path

import helpers
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gaitprint.media import overwrite_policy
from gaitprint.media.overwrite_policy import define_csv_type, is_replaceable
from gaitprint.reports.html import encode_png
from gaitprint.utils.csv_export import encode_csv

RELEASE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "0.2.0"


def encode_npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("command", "flag", "filename", "content"),
    [
        ("group", "--csv", "consent.csv", b"name,signed\nada,yes\n"),
        ("group", "--csv", "noted.csv", b"\xef\xbb\xbfgroup,name,source,start_s,end_s,walks,notes\r\n"),
        ("group", "--report", "index.html", b"<!doctype html>\n<title>About gaitprint: a review</title>"),
        ("encode", "--out", "mydata.npz", encode_npz(weights=np.ones(3))),
        ("encode", "--out", "mine.npz", encode_npz(signatures=np.ones((1, 3)), source=["a.mp4"])),
        ("evaluate", "--scores", "mydata.npz", encode_npz(scores=np.ones(3))),
        ("evaluate", "--csv", "results.csv", b"method,rank1\nours,99\n"),
        ("evaluate", "--markdown", "paper.md", b"<!-- written by gaitprint evaluate -->\n\n| a |\n\nRank-1\n\nText\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_output_does_not_replace_user_file(run_cli, dataset_directory, tmp_path, command, flag, filename, content):
    path = tmp_path / filename
    path.write_bytes(content)
    assert "--overwrite" in run_cli(command, dataset_directory, flag, path, exit_code=2).stderr
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("output_format", "content"), [("mot", b"1,1,10.5,20.5,30.5,60.5,0.9,-1,-1,-1\n"), ("opengait", pickle.dumps([1]))]
)
def test_extract_replaces_only_its_earlier_output(run_cli, tmp_path, output_format, content):
    clip = helpers.write_pickle(tmp_path / "clip.pkl", 0)
    arguments = "extract", clip, tmp_path / "out", "--format", output_format, "--workers", 1
    for _ in range(2):
        run_cli(*arguments)
    (path,) = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
    path.write_bytes(content)
    run_cli(*arguments, exit_code=2)
    assert path.read_bytes() == content
    run_cli(*arguments, "--overwrite")
    assert path.read_bytes() != content


@pytest.mark.slow
def test_evaluate_replaces_its_earlier_outputs(run_cli, dataset_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outputs = ["--csv", "a.csv", "--scores", "a.npz", "--markdown", "a.md", "--latex", "a.tex", "--report", "a.html"]
    for method in ("gei", "geni"):
        run_cli("evaluate", dataset_directory, "--method", method, "--workers", 1, *outputs)
    assert all("geni" in Path(filename).read_text("utf-8") for filename in ("a.csv", "a.md", "a.tex", "a.html"))
    assert len(list(tmp_path.iterdir())) == 5


@pytest.mark.parametrize(
    ("filename", "expected_types"),
    [
        ("encoded.npz", ["EMBEDDING_ARCHIVE"]),
        ("model.onnx", ["ONNX_MODEL"]),
        ("groups/groups.html", ["HTML_PAGE"]),
        ("custom-model.gait", []),  # it contains a model
        ("probes.walk", []),
        ("groups/groups.csv", []),
    ],
)
def test_released_file_matches_only_its_own_type(tmp_path, filename, expected_types):
    path = Path(shutil.copy(RELEASE_DIRECTORY / filename, tmp_path))
    matching_types = [
        name
        for name, value in vars(overwrite_policy).items()
        if isinstance(value, overwrite_policy.OutputType) and is_replaceable(path, value)
    ]
    assert matching_types == expected_types


def test_png_is_replaceable_until_another_program_saves_it(tmp_path):
    path = tmp_path / "filters.png"
    path.write_bytes(encode_png(np.eye(4)))
    assert is_replaceable(path, overwrite_policy.PNG_IMAGE)
    with Image.open(io.BytesIO(path.read_bytes())) as image:
        assert image.info["Software"] == "gaitprint"
        image.save(path)
    assert not is_replaceable(path, overwrite_policy.PNG_IMAGE)


def test_csv_type_matches_exactly_its_header(tmp_path):
    headers = st.lists(st.text("ab.*", min_size=1, max_size=2), min_size=1, max_size=2)

    @given(headers, headers)
    def check_header(columns, other_columns):
        for header in (columns, other_columns):
            (tmp_path / "table").write_bytes(encode_csv([header, ["cell"]]))
            assert is_replaceable(tmp_path / "table", define_csv_type("a table", columns)) == (header == columns)

    check_header()


@pytest.mark.parametrize("filename", ["clip-walk1-gei.png", "clip-walks.png"])
def test_inspect_keeps_unrelated_image(run_cli, tmp_path, filename):
    arguments = ["inspect", helpers.write_pickle(tmp_path / "clip.pkl", 0), "--out", tmp_path]
    Image.new("RGB", (4, 4)).save(tmp_path / filename)
    expected_content = (tmp_path / filename).read_bytes()
    assert "--overwrite" in run_cli(*arguments, exit_code=2).stderr
    assert (tmp_path / filename).read_bytes() == expected_content
    run_cli(*arguments, "--overwrite")
    run_cli(*arguments)
