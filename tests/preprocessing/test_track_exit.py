import helpers
import pytest

from gaitprint import find_walks


@pytest.mark.slow
def test_person_entering_where_another_left_gets_new_track():
    first_pass = helpers.make_pass(1, palette=helpers.Palette.from_seed(51), leftward=False, height=0.58)
    second_pass = helpers.make_next_pass(first_pass, 5, palette=helpers.Palette.from_seed(55), height=0.58)
    first_walk, second_walk = find_walks(helpers.render_rgb_frames(first_pass, second_pass))
    assert first_walk.track != second_walk.track
