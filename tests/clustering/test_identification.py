import csv
from dataclasses import replace

import helpers
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from summary_helpers import RED, make_summary

from gaitprint import Reading
from gaitprint.clustering.groups import Group, Grouping
from gaitprint.clustering.identification import identify_walks
from gaitprint.reports.groups import write_group_report, write_visits_csv

STRANGER_INDEX = 9


def make_grouping(*clusters):
    groups = tuple(Group(number, tuple(walks)) for number, walks in enumerate(clusters, 1))
    return Grouping(groups, tuple(walk for walks in clusters for walk in walks))


def list_named_walks(grouping):
    return [(group.name, list(group.walks)) for group in grouping]


def test_walk_linked_only_by_appearance_is_unknown_in_report_and_csv(gallery, tmp_path):
    enrolled_walk, stranger_walk = (
        make_summary(subject_index, 2, start_s=start_s, colors=RED)
        for subject_index, start_s in ((0, 0), (STRANGER_INDEX, 4))
    )
    grouping = make_grouping([enrolled_walk, stranger_walk]).identify_groups(gallery)
    assert list_named_walks(grouping) == [("p0", [enrolled_walk]), (None, [stranger_walk])]
    assert [group.split_from for group in grouping] == [None, "p0"]

    write_visits_csv(tmp_path / "visits.csv", grouping)
    rows = csv.DictReader((tmp_path / "visits.csv").read_text("utf-8-sig").splitlines())
    assert [(row["name"], row["start_s"], row["walks"]) for row in rows] == [("p0", "0", "1"), ("", "4", "1")]
    write_group_report(tmp_path / "report.html", grouping, Reading(), {}, [])
    html = (tmp_path / "report.html").read_text()
    assert "Person 1: p0" in html
    assert "Person 2: unknown" in html


def test_group_of_two_enrolled_subjects_splits(gallery):
    walks = [make_summary(subject_index, 2, colors=RED) for subject_index in (0, 1)]
    assert list_named_walks(make_grouping(walks).identify_groups(gallery)) == [("p0", walks[:1]), ("p1", walks[1:])]


def test_gait_cluster_splits_if_its_tracks_match_different_subjects(gallery):
    walks = [make_summary(subject_index, 2) for subject_index in (0, 1)]
    matches = identify_walks([walks], gallery, 0.01, {})
    assert [matches[walk].name for walk in walks] == ["p0", "p1"]


def test_groups_of_one_subject_merge(gallery):
    first_walk, other_walk, last_walk = make_summary(0, 2), make_summary(1, 2), make_summary(0, 3, start_s=500)
    grouping = make_grouping([first_walk], [other_walk], [last_walk]).identify_groups(gallery)
    assert list_named_walks(grouping) == [("p0", [first_walk, last_walk]), ("p1", [other_walk])]


def test_enrolled_walk_keeps_its_name_and_does_not_name_its_cluster(gallery):
    walks = [make_summary(0, take_index, track=1) for take_index in (2, 3)]
    stranger_walk = make_summary(STRANGER_INDEX, track=1)
    gallery.enroll("Paul", helpers.make_walk(STRANGER_INDEX))
    grouping = make_grouping([*walks, stranger_walk]).identify_groups(gallery)
    assert list_named_walks(grouping) == [("p0", walks), ("Paul", [stranger_walk])]


def test_simultaneous_tracks_never_share_a_name(gallery):
    enrolled_walk, similar_walk = (make_summary(0, take_index, start_s=0) for take_index in (0, 2))
    grouping = make_grouping([similar_walk], [enrolled_walk]).identify_groups(gallery)
    assert [group.match.answer for group in grouping] == ["unknown", "p0"]
    other_recording = make_grouping([enrolled_walk], [replace(similar_walk, recording=1)])
    assert [group.name for group in other_recording.identify_groups(gallery)] == ["p0"]


def test_excluded_subject_is_not_reported(gallery):
    walks = [make_summary(0, take_index) for take_index in (2, 3)]
    grouping = make_grouping(walks).identify_groups(gallery, exclusions={walks[1]: {"p0"}})
    assert [group.match.answer for group in grouping] == ["p0", "unknown"]


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(0, 2), min_size=4, max_size=4))
def test_regrouping_partitions_walks_by_name_for_any_clustering(gallery, cluster_indices):
    walks = [make_summary(*key, colors=RED) for key in ((0, 2), (0, 3), (1, 2), (STRANGER_INDEX, 0))]
    clusters = [
        [walk for walk, index in zip(walks, cluster_indices, strict=True) if index == cluster_index]
        for cluster_index in set(cluster_indices)
    ]
    grouping = make_grouping(*clusters).identify_groups(gallery)
    assert list_named_walks(grouping) == [("p0", walks[:2]), ("p1", walks[2:3]), (None, walks[3:])]
