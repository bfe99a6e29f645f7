import csv
import shutil

import helpers
import pytest
from PIL import Image

from gaitprint import Gallery
from gaitprint.clustering import extraction
from gaitprint.media.video_reader import read_video

pytestmark = pytest.mark.slow


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    """Return a video of subjects 0, 1 and 0 in sequence, whose filename requires CSV and URL escaping."""
    first_pass = helpers.make_pass(0)
    second_pass = helpers.make_next_pass(first_pass, 1)
    third_pass = helpers.make_next_pass(second_pass, 0)
    path = tmp_path_factory.mktemp("hall") / "=hall #1.mp4"
    return helpers.write_synthetic_video(path, first_pass, second_pass, third_pass)


@pytest.fixture
def enroll_edited_table(run_cli, dataset_directory, tmp_path):
    """Cluster `dataset_directory`, and return a function that applies `edits` by row index and enrolls the table."""
    run_cli("group", dataset_directory, "--out", tmp_path / "out", "--workers", 1)
    table_path = tmp_path / "out/groups.csv"
    rows = read_csv_rows(table_path)

    def edit_and_enroll(edits, encoding="utf-8", delimiter=",", exit_code=0):
        with table_path.open("w", newline="", encoding=encoding) as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
            writer.writeheader()
            writer.writerows(row | edits.get(index, {}) for index, row in enumerate(rows))
        return run_cli("enroll", tmp_path / "new.gait", "--groups", tmp_path / "out", "--json", exit_code=exit_code)

    return edit_and_enroll


def test_group_writes_report_visits_and_segments_and_reuses_cache(run_cli, video_path, tmp_path, monkeypatch):
    monkeypatch.chdir(video_path.parent)
    report_path, csv_path, segment_directory = tmp_path / "report.html", tmp_path / "visits.csv", tmp_path / "segments"
    segment_directory.mkdir()
    (segment_directory / "person-9-visit-1.mp4").write_text("unrelated user file")
    arguments = "group", video_path.name, "--out", tmp_path / "out", "--csv", csv_path, "--json"
    result = run_cli(*arguments, "--report", report_path, "--clips", segment_directory)
    assert [(record["walk"], record["group"]) for record in result.records] == [(1, 1), (2, 2), (3, 1)]
    assert {"track", "box_xyxy", "steps_per_min"} < set(result.records[0])
    assert "faces" in result.stderr

    visits = read_csv_rows(csv_path)
    assert [(visit["group"], visit["source"]) for visit in visits] == [(group, "'=hall #1.mp4") for group in "112"]
    segment_names = sorted(path.stem for path in segment_directory.iterdir())
    assert segment_names == ["person-1-visit-1", "person-1-visit-2", "person-2-visit-1", "person-9-visit-1"]
    frames = list(read_video(segment_directory / "person-2-visit-1.mp4", "", None, print))
    visit_duration_s = float(visits[2]["end_s"]) - float(visits[2]["start_s"])
    assert frames[-1].time_s == pytest.approx(visit_duration_s + 1, abs=0.1)
    html = report_path.read_text()
    assert html.count("data:image/jpeg") == 3
    assert "./segments/person-2-visit-1.mp4" in html

    monkeypatch.setattr(extraction, "find_walks", None)  # the second run must not read the video
    assert run_cli(*arguments).records == result.records
    assert "%3Dhall%20%231.mp4" in (tmp_path / "out/groups.html").read_text()


def test_find_and_inspect_handle_multiple_subjects_in_one_recording(run_cli, video_path, tmp_path):
    records = run_cli("find", video_path, "--walk", 1, "--in", video_path.parent, "--json").records
    assert [(record["walk"], record["same"]) for record in records] == [(3, True), (2, False)]
    assert "--walk" in run_cli("find", video_path, "--in", video_path, exit_code=1).stderr
    run_cli("inspect", video_path, "--out", tmp_path)
    assert Image.open(tmp_path / "=hall #1-walks.png").size == (3 * 136, 242)


def test_group_identifies_enrolled_subjects(run_cli, gallery, dataset_directory):
    gallery.forget("p1")
    records = run_cli("group", dataset_directory, "--gallery", gallery.path, "--workers", 2, "--json").records
    expected_names = {(1, "p0"), (2, None), (3, "p2"), (4, "p3"), (5, "p4")}
    assert {(record["group"], record["name"]) for record in records} == expected_names


@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_enroll_groups_applies_edited_table(enroll_edited_table, tmp_path, encoding, delimiter):
    edits = {1: {"name": "Zoë"}, 3: {"group": ""}, 4: {"name": "Bo"}, 5: {"group": "2.0"}}
    records = enroll_edited_table(edits, encoding, delimiter).records
    assert [(record["name"], record["added"]) for record in records] == [("Zoë", 3), ("Bo", 4)]
    with Gallery.open(tmp_path / "new.gait") as gallery:
        assert gallery.identify(helpers.make_walk(0, 3))[0].name == "Zoë"
        assert gallery.walks("Bo")[0].source.endswith("take0.pkl")


def test_enroll_groups_rejects_missing_or_conflicting_labels(enroll_edited_table, tmp_path):
    assert "no values in column 'name'" in enroll_edited_table({}, exit_code=1).stderr
    assert "both Ada and Bo" in enroll_edited_table({0: {"name": "Ada"}, 1: {"name": "Bo"}}, exit_code=1).stderr
    assert "different subjects" in enroll_edited_table({0: {"name": "Ada"}, 8: {"name": "Ada"}}, exit_code=1).stderr
    assert not (tmp_path / "new.gait").exists()


def test_visit_table_does_not_overwrite_label_table(enroll_edited_table, run_cli, dataset_directory, tmp_path):
    enroll_edited_table({0: {"name": "Ada"}})
    run_cli("group", dataset_directory, "--csv", tmp_path / "out/groups.csv", exit_code=2)
    assert "Ada" in (tmp_path / "out/groups.csv").read_text()


def test_group_reports_invalid_clip_and_skips_nested_output_directory(run_cli, dataset_directory, tmp_path):
    shutil.copytree(dataset_directory / "p0", tmp_path / "in")
    (tmp_path / "in/invalid.mp4").write_text("not a video")
    for _ in range(2):
        result = run_cli("group", tmp_path / "in", "--out", tmp_path / "in/out", "--workers", 1, "--json", exit_code=1)
        assert [record["group"] for record in result.records] == [1] * 4
    assert "invalid.mp4" in (tmp_path / "in/out/groups.html").read_text()
    run_cli("group", tmp_path / "in", "--clips", tmp_path / "in/take0.pkl", exit_code=2)
