"""A rerun of `group --out` keeps the user's names and corrections, and nothing of clips that it no longer includes."""

import csv
from pathlib import Path

import helpers
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import Gallery
from gaitprint.clustering import groups
from gaitprint.utils.csv_export import encode_csv, unescape_formula

TABLE_PATH = Path("out/groups.csv")


@pytest.fixture
def run_group(run_cli, tmp_path, monkeypatch):
    """Return a function that groups clips such as "a1", take 1 of subject a, into the directory `out`."""
    monkeypatch.chdir(tmp_path)

    def group_clips(clip_names, *arguments, exit_code=0):
        paths = [helpers.write_pickle(f"{name}.pkl", "ab".index(name[0]), int(name[1:])) for name in clip_names.split()]
        return run_cli("group", *paths, "--out", "out", "--workers", 1, *arguments, exit_code=exit_code)

    return group_clips


def read_rows(path=TABLE_PATH):
    return {row["source"].removesuffix(".pkl"): row for row in csv.DictReader(path.read_text("utf-8-sig").splitlines())}


def edit_table(**edits_by_clip):
    """Apply `edits_by_clip` to the table. An edit of None deletes the row."""
    rows = [row | edits for clip, row in read_rows().items() if (edits := edits_by_clip.get(clip, {})) is not None]
    with TABLE_PATH.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def enroll_table(run_cli):
    """Enroll the table, and return the clips of each subject."""
    run_cli("enroll", "new.gait", "--groups", "out")
    with Gallery.open("new.gait") as gallery:
        return {
            subject.name: sorted(Path(walk.source).stem for walk in gallery.walks(subject.name))
            for subject in gallery.people()
        }


def test_names_survive_regrouping_after_enrollment(run_group, run_cli):
    run_group("a0 a1 b0")
    edit_table(a0={"name": "Ada", "notes": "consented"})
    assert enroll_table(run_cli) == {"Ada": ["a0", "a1"]}
    assert "1 new walk(s) joined" in run_group("b0 b1 a0 a1 a2").stderr
    assert [row["name"] for row in read_rows().values()] == ["", "", "Ada", "Ada", ""]
    run_group("a0 a1 a2")
    assert enroll_table(run_cli) == {"Ada": ["a0", "a1", "a2"]}
    (backup_path,) = Path("out").glob("groups-edited-*.csv")
    assert read_rows(backup_path)["a0"]["notes"] == "consented"


def test_name_saved_during_run_is_kept(run_group, monkeypatch):
    run_group("a0 b0")
    cluster_summaries = groups.cluster_summaries

    def edit_and_cluster(walks, method):
        edit_table(b0={"name": "Bo"})
        return cluster_summaries(walks, method)

    monkeypatch.setattr(groups, "cluster_summaries", edit_and_cluster)
    run_group("a0 b0")
    assert read_rows()["b0"]["name"] == "Bo"


@pytest.mark.parametrize("exclusion", [None, {"group": ""}, {"group": "7"}], ids=["deleted", "cleared", "moved"])
def test_excluded_walk_does_not_inherit_name_after_regrouping(run_group, run_cli, exclusion):
    run_group("a0 a1 a2")
    edit_table(a0={"name": "Ada"}, a2=exclusion)
    for _ in range(2):
        run_group("a0 a1 a2")
    assert enroll_table(run_cli) == {"Ada": ["a0", "a1"]}


def test_new_walk_in_group_with_two_names_stays_unnamed(run_group):
    run_group("a0 a1")
    edit_table(a0={"name": "Ada"}, a1={"name": "Eve", "group": "2"})
    run_group("a0 a1 a2")
    assert [(row["group"], row["name"]) for row in read_rows().values()] == [("1", "Ada"), ("1", "Eve"), ("", "")]


def test_rerun_keeps_only_named_walks_of_omitted_clips(run_group, run_cli):
    run_group("a0 b0 b1")
    edit_table(a0={"name": "Ada"})
    Path("out/cache/notes.msgpack").write_text("unrelated user file")
    run_group("b1")
    assert len(list(Path("out/cache").glob("*.msgpack"))) == len(list(Path("out/walks").iterdir())) == 2
    assert enroll_table(run_cli) == {"Ada": ["a0"]}


def test_failed_run_keeps_cache(run_group, run_cli):
    run_group("a0")
    run_cli("group", "missing.mp4", "--out", "out", exit_code=1)
    assert list(Path("out/cache").glob("*.msgpack"))


def test_unreadable_table_is_replaced_only_with_overwrite(run_group):
    run_group("a0")
    TABLE_PATH.write_text("team,member\nred,ada\n")
    run_group("a0", exit_code=2)
    run_group("a0", "--overwrite")
    assert Path("out/groups-edited-1.csv").read_text() == "team,member\nred,ada\n"


def test_name_copied_from_resembles_enrolls_same_subject(run_group, run_cli):
    with Gallery.open("new.gait", create=True) as gallery:
        gallery.enroll("@ada", helpers.make_walk(0, 1))
    run_group("a0", "--gallery", "new.gait")
    assert read_rows()["a0"]["resembles"] == "'@ada"
    edit_table(a0={"name": "'@ada"})
    assert list(enroll_table(run_cli)) == ["@ada"]
    assert "enrolled @ada" in run_cli("enroll", "new.gait", "'@ada", "a0.pkl", exit_code=1).stderr


@given(st.text("'=@-a", min_size=1))
def test_formula_escape_is_reversible(text):
    cell = encode_csv([[text]]).decode("utf-8-sig").removesuffix("\r\n")
    assert cell[0] not in "=@-"
    assert unescape_formula(cell) == text
