"""Tests of the table and the video labels that `identify` writes."""

import csv
from dataclasses import replace

import helpers
import pytest

from gaitprint import Match, assess
from gaitprint.reports.overlay import build_match_labels
from gaitprint.scoring.results import TimedAnswer


def test_csv_has_a_row_per_walk_and_survives_a_failed_run(gallery, run_cli, tmp_path):
    gallery.rename("p1", "=1+1")
    clips = [helpers.write_pickle(tmp_path / f"{index}.pkl", index, 2) for index in (1, 9)]
    path, missing = tmp_path / "walks.csv", tmp_path / "missing.mp4"
    run_cli("identify", gallery.path, clips[0], "--csv", path)
    records = run_cli("identify", gallery.path, *clips, missing, "--csv", path, "--json", exit_code=1).records
    run_cli("identify", gallery.path, missing, "--csv", path, exit_code=1)
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert [(row["source"], row["name"]) for row in rows] == [(str(clips[0]), "'=1+1"), (str(clips[1]), "")]
    assert [float(row["chance"]) for row in rows] == [record["chance"] for record in records]
    assert rows[1]["top_candidate"].lstrip("'") == records[1]["candidates"][0]["name"]


def test_csv_does_not_replace_a_foreign_table(gallery, run_cli, tmp_path):
    path = tmp_path / "mine.csv"
    path.write_text("source,name\n")
    run_cli("identify", gallery.path, helpers.write_pickle(tmp_path / "1.pkl", 1), "--csv", path, exit_code=2)
    assert path.read_text() == "source,name\n"


def make_match(*timeline, start_s=0):
    """Return the match of a walk of 2.56 s from `start_s`, with the (time_s, name) pairs of `timeline`."""
    walk = replace(helpers.make_walk(0), times_s=helpers.make_walk(0).times_s + start_s)
    entries = tuple(TimedAnswer(time_s, name, None) for time_s, name in timeline)
    return Match(walk, "ada", 0.9, (), assess(walk), timeline=entries)


@pytest.mark.parametrize(
    ("timelines", "expected"),
    [
        ([[]], [("ada", 0, 2.56)]),
        ([[(1.3, "ada"), (4, "ada")]], [("...", 0, 1.3), ("ada", 1.3, 2.56)]),
        ([[(1.3, None), (4, "ada")]], [("...", 0, 1.3), ("unknown", 1.3, 4), ("ada", 4, 5)]),
        (
            [[(2.2, "ada"), (4, "ada")], [(2.2, "ada"), (7, "ada")]],
            [("...", 0, 2.2), ("ada", 2.2, 3), ("ada", 3, 5.56)],
        ),
    ],
)
def test_labels_show_each_answer_from_the_time_it_was_known(timelines, expected):
    matches = [make_match(*timeline, start_s=3 * index) for index, timeline in enumerate(timelines)]
    labels = build_match_labels(matches)
    assert [(label.text, round(label.start_s, 2), round(label.end_s, 2)) for label in labels] == expected
