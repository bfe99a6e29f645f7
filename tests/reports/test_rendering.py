from contextlib import suppress
from dataclasses import replace

import helpers
import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from gaitprint.reports.overlay import IDENTIFIED_COLOR, UNKNOWN_COLOR, WalkLabel, _draw_labels
from gaitprint.reports.text_rendering import render_label


def has_installed_font(text):
    """Return whether an installed font has every glyph of `text`, without calling the code under test."""
    for font_path in (font_manager.findfont("DejaVu Sans"), *font_manager.findSystemFonts()):
        with suppress(RuntimeError, OSError):
            if set(map(ord, text)) <= FT2Font(font_path).get_charmap().keys():
                return True
    return False


def count_pixels(image, color):
    return (image == color).all(axis=2).sum()


@pytest.mark.parametrize(("first_text", "second_text"), [("步态", "王芳"), ("민준", "서연"), ("ễệ", "ưở")])
def test_render_label_draws_distinct_non_ascii_glyphs(first_text, second_text, caplog):
    if not has_installed_font(first_text + second_text):
        pytest.skip(f"requires a font with glyphs for {first_text + second_text!a}")
    first_image, second_image = (render_label(text, IDENTIFIED_COLOR, 20) for text in (first_text, second_text))
    # A font without these glyphs would draw the same placeholder boxes for both texts.
    assert not np.array_equal(first_image, second_image)
    assert "no installed font" not in caplog.text


def test_draw_labels_avoids_overlap_for_adjacent_subjects():
    label = WalkLabel(helpers.make_walk(0), "someone", is_identified=True)
    single_image, pair_image = np.zeros((2, 300, 400, 3), np.uint8)
    _draw_labels(single_image, [label], [(200, 150)])
    _draw_labels(pair_image, [label, replace(label, is_identified=False)], [(200, 150), (205, 152)])
    assert count_pixels(pair_image, IDENTIFIED_COLOR) == count_pixels(single_image, IDENTIFIED_COLOR)
    assert count_pixels(pair_image, UNKNOWN_COLOR) > 0


@pytest.mark.slow
def test_match_report_includes_warnings_errors_and_ranking_description(run_cli, gallery, clips, tmp_path):
    invalid_clip, report_path = tmp_path / "junk.mp4", tmp_path / "r.html"
    invalid_clip.write_text("junk")
    inputs = helpers.write_pickle(tmp_path / "walk.pkl", 1, 2), clips["nobody"], invalid_clip
    options = "--method", "geni", "--report", report_path, "--json"
    result = run_cli("identify", gallery.path, *inputs, *options, exit_code=1)
    html = report_path.read_text()
    assert f"1st: <b>p1</b>, similarity {result.records[0]['likeness']:.3f}" in html
    for expected_message in ("junk.mp4: is not a video", "nobody.mp4: no walk found", "distance between templates"):
        assert expected_message in html
