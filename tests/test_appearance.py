from dataclasses import replace

import helpers
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gaitprint.core.appearance import assign_appearance_ids

FRONT, BACK, OTHER_CLOTHING = (60, 60, 110), (60, 60, 142), (150, 90, 40)


def assign_ids(*tracks_and_colors):
    walks = [
        replace(helpers.make_walk(0), track=track, colors=np.tile(np.float32(color), (4, 1)))
        for track, color in tracks_and_colors
    ]
    return assign_appearance_ids(walks)


def test_front_and_back_share_an_id_only_within_a_track():
    assert assign_ids((1, FRONT), (1, BACK), (1, FRONT)) == [0, 0, 0]
    assert assign_ids((1, FRONT), (2, BACK)) == [0, 1]


def test_track_fragments_share_the_id_of_a_track_that_shows_both_sides():
    assert assign_ids((1, FRONT), (2, BACK), (3, FRONT), (3, BACK)) == [0, 0, 0, 0]


def test_identity_switch_splits_a_track():
    assert assign_ids((1, FRONT), (1, BACK), (1, OTHER_CLOTHING)) == [0, 0, 1]


@given(st.lists(st.tuples(st.integers(1, 3), st.sampled_from([FRONT, OTHER_CLOTHING])), max_size=30))
def test_ids_correspond_to_clothing_for_any_track_assignment(tracks_and_colors):
    colors = [color for _, color in tracks_and_colors]
    appearance_ids = assign_ids(*tracks_and_colors)
    assert len(set(zip(colors, appearance_ids, strict=True))) == len(set(colors)) == len(set(appearance_ids))
