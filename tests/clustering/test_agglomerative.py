from dataclasses import replace
from itertools import pairwise

import helpers
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from summary_helpers import BLUE, RED, make_summary

import gaitprint
from gaitprint.clustering.agglomerative import _compute_outlier_bonus
from gaitprint.clustering.groups import cluster_summaries
from gaitprint.clustering.threshold import compute_merge_threshold
from gaitprint.scoring.error_rates import estimate_fpir


def make_low_similarity_track(first_subject_index, walk_count, **overrides):
    """Return a track of `walk_count` walks with impostor-level mutual similarity, as in small or jerky video."""
    return [
        make_summary(subject_index, start_s=3.0 * subject_index, track=first_subject_index, **overrides)
        for subject_index in range(first_subject_index, first_subject_index + walk_count)
    ]


def compute_cluster_sizes(*walks):
    return [len(group.walks) for group in cluster_summaries(walks)]


def test_group_clusters_walks_without_subject_count():
    walks = [helpers.make_walk(subject_index, take_index) for take_index in range(3) for subject_index in range(5)]
    grouping = gaitprint.group(walks)
    expected_sources = [{f"person{index}"} for index in range(5)]
    assert [{walk.source[:7] for walk in group.walks} for group in grouping] == expected_sources
    assert [group.number for group in grouping] == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_clustering_merges_one_subject_and_separates_twenty_subjects():
    assert compute_cluster_sizes(*(make_summary(0, index, recording=index) for index in range(10))) == [10]
    assert len(compute_cluster_sizes(*(make_summary(index, recording=index) for index in range(20)))) >= 19


def test_clustering_never_merges_overlapping_walks_transitively():
    first = make_summary(0, 0, start_s=0)
    overlapping = make_summary(0, 1, start_s=1)
    assert sorted(compute_cluster_sizes(first, overlapping, make_summary(0, 2, start_s=50))) == [1, 2]
    assert compute_cluster_sizes(first, replace(overlapping, recording=1)) == [2]


def test_clustering_never_splits_a_track():
    assert compute_cluster_sizes(make_summary(0, track=7), make_summary(1, track=7)) == [2]


def test_appearance_links_low_similarity_tracks_only_within_a_recording():
    first_track = make_low_similarity_track(0, 6, colors=RED)
    assert compute_cluster_sizes(*first_track, *make_low_similarity_track(10, 6, colors=RED)) == [12]
    assert compute_cluster_sizes(*first_track, *make_low_similarity_track(10, 6, colors=BLUE)) == [6, 6]
    assert compute_cluster_sizes(*first_track, *make_low_similarity_track(10, 6, colors=RED, recording=1)) == [6, 6]


def test_appearance_is_ignored_when_simultaneous_subjects_share_it():
    first_track = make_low_similarity_track(0, 6, colors=RED)
    simultaneous_walk = make_summary(18, start_s=1.0, track=99, colors=RED)
    second_track = make_low_similarity_track(10, 6, colors=RED)
    assert compute_cluster_sizes(*first_track, simultaneous_walk, *second_track) == [6, 1, 6]


def test_appearance_does_not_merge_subjects_with_different_gaits():
    assert compute_cluster_sizes(*(make_summary(index, colors=RED) for index in range(3))) == [1, 1, 1]


def test_visits_split_at_time_gap_and_recording_boundary():
    walks = [
        make_summary(0, 0, start_s=0),
        make_summary(0, 1, start_s=4),
        make_summary(0, 2),
        make_summary(0, 3, recording=1),
    ]
    (group,) = cluster_summaries(walks)
    assert [(visit.start_s, visit.end_s) for visit in group.visits] == [(0, 6.6), (20, 22.6), (30, 32.6)]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(0, 12)), max_size=10))
def test_clustering_partitions_walks_into_overlap_free_groups(walk_parameters):
    walks = [
        make_summary(subject_index, take_index, track=track, start_s=float(start_s))
        for track, (subject_index, take_index, start_s) in enumerate(walk_parameters)
    ]
    grouping = cluster_summaries(walks)
    assert sorted(walk.track for group in grouping for walk in group.walks) == list(range(len(walks)))
    assert all(first.end_s <= second.start_s for group in grouping for first, second in pairwise(group.walks))


def test_merge_threshold_increases_with_cluster_count_and_intra_cluster_score():
    def compute_threshold(cluster_count, intra_z_score):
        return compute_merge_threshold(np.full(cluster_count, 4), np.full(60, intra_z_score))

    assert compute_threshold(10, 2.5) < compute_threshold(10, 6) < compute_threshold(1000, 6)


def test_merge_threshold_keeps_five_single_walks_apart_in_98_percent_of_calls():
    threshold = compute_merge_threshold(np.ones(5, int), np.empty(0))
    assert estimate_fpir(threshold, subject_count=10) < 0.02  # five walks form ten pairs


def test_find_ranks_mated_walks_first_and_accepts_only_those():
    walks = [helpers.make_walk(subject_index, take_index) for subject_index in range(6) for take_index in range(3)]
    results = gaitprint.find(helpers.make_walk(2, 0), walks)
    assert len(results) == 17
    assert {result.walk.source for result in results if result.same} == {"person2-take1", "person2-take2"}
    scores = [result.score for result in results]
    assert scores == sorted(scores, reverse=True)
    assert all(result.same == (result.chance <= 0.01) for result in results)


def test_repr_html_embeds_images_and_escapes_source(gallery):
    walk = replace(helpers.make_walk(0, 2), source="<b>hall</b>")
    grouping = gaitprint.group(walk)
    (found,) = gaitprint.find(helpers.make_walk(0), walk)
    for value in (walk, gallery.identify(walk)[0], grouping[0].walks[0], found):
        assert "&lt;b&gt;hall" in value._repr_html_()
        assert "data:image/jpeg" in value._repr_html_()
    assert "Person 1" in grouping._repr_html_()


def test_outlier_bonus_requires_small_cluster_and_wide_margin():
    z_scores = np.array([[2.5, 0.5], [2.5, 2.0], [2.5, 0.5]])
    bonuses = _compute_outlier_bonus(z_scores, sizes=np.array([1, 1, 9]), partner_sizes=np.array([9, 9, 9]))
    outlier_bonus, narrow_margin_bonus, large_cluster_bonus = bonuses
    assert outlier_bonus > 0.5
    assert (narrow_margin_bonus, large_cluster_bonus) == (0, 0)
