import base64
import io
import re
from dataclasses import replace

import helpers
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gaitprint import Gallery, Verdict, load_method
from gaitprint.features.body_parts import compute_soft_iou
from gaitprint.features.phase_alignment import align_cycles
from gaitprint.features.resampling import resample_walk
from gaitprint.gallery.verification import compare_clips
from gaitprint.reports.images import render_difference
from gaitprint.reports.verification import write_verification_report
from gaitprint.scoring.search_index import verify_embeddings


@pytest.mark.parametrize(
    ("same", "log10_lr", "score", "expected"),
    [
        (True, 3.0, 0.8, "same"),
        (False, 3.0, 0.8, "inconclusive"),
        (False, -0.5, 0.0, "inconclusive"),
        (False, -2.0, 0.4, "inconclusive"),
        (False, -2.0, 0.0, "different"),
    ],
)
def test_verdict_decision_requires_strong_evidence(same, log10_lr, score, expected):
    assert Verdict(same, score, log10_lr=log10_lr).decision == expected


def test_verify_with_fitted_encoder_scores_as_gallery_does(tmp_path):
    reference, probe = helpers.make_walk(0), helpers.make_walk(0, 1)
    with Gallery.open(tmp_path / "gallery", create=True, method="pfm-cuboid") as gallery:
        gallery.enroll("ada", reference)
        expected = gallery.verify("ada", probe).score
    assert compare_clips(reference, probe, method="pfm-cuboid").verdict.score == pytest.approx(expected, abs=1e-3)


def test_gaussian_prior_never_decides_different():
    first, second = np.eye(2, 64 * 44)
    assert verify_embeddings(load_method("geni"), first[None], second[None], 0.01).decision == "inconclusive"


@given(st.integers(0, 20))
def test_align_cycles_matches_phases_for_any_start_frame(start_index):
    frames = resample_walk(helpers.make_walk(0))
    first_cycle, second_cycle = align_cycles(frames, frames[start_index:], 24)
    quarter_cycle_later = np.roll(second_cycle, 6, axis=0)
    assert compute_soft_iou(first_cycle, second_cycle).mean() > 0.85
    assert compute_soft_iou(first_cycle, quarter_cycle_later).mean() < 0.8


def test_verify_prints_evidence_and_writes_report(run_cli, tmp_path):
    clips = [helpers.write_pickle(tmp_path / f"{take_index}.pkl", 0, take_index) for take_index in range(2)]
    (record,) = run_cli("verify", *clips, "--json", "--report", tmp_path / "report.html").records
    assert (record["decision"], record["chance"]) == ("same", 0.0001)
    assert 2 < record["log10_lr"] <= 4

    page = (tmp_path / "report.html").read_text()
    assert "Same subject" in page
    assert "as probable if the walks are of one subject" in page
    assert page.count(">yes</td>") == 5
    images = [Image.open(io.BytesIO(base64.b64decode(data))) for data in re.findall(r'png;base64,([^"]+)"', page)]
    assert [image.n_frames > 12 for image in images].count(True) == 1


def test_verify_reports_claim_against_gallery(run_cli, gallery, tmp_path):
    clip = helpers.write_pickle(tmp_path / "probe.pkl", 1, 3)
    run_cli("verify", clip, "--gallery", gallery.path, "--name", "p0", "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Same subject" not in page
    assert "Enrolled walk: person0-take" in page


def test_verify_does_not_replace_unrelated_file_with_report(run_cli, tmp_path):
    clip = helpers.write_pickle(tmp_path / "clip.pkl", 0)
    (tmp_path / "notes.html").write_text("notes")
    run_cli("verify", clip, clip, "--report", tmp_path / "notes.html", exit_code=2)
    assert (tmp_path / "notes.html").read_text() == "notes"


def test_report_without_usable_walk_gives_reason(tmp_path):
    verification = compare_clips(helpers.make_walk(0), helpers.make_walk(1).slice_by_time(0, 0.3))
    write_verification_report(tmp_path / "report.html", verification)
    assert (verification.verdict.decision, verification.verdict.log10_lr) == ("inconclusive", None)
    assert "walk quality is too low" in (tmp_path / "report.html").read_text()


def test_report_of_uncalibrated_method_has_no_plot_and_escapes_source(tmp_path):
    def compute_mean_image(walk):
        return walk.silhouettes.mean(axis=0).ravel()

    walk = replace(helpers.make_walk(0, 1), source="<b>hall</b>")
    verification = compare_clips(helpers.make_walk(0), walk, method=compute_mean_image)
    write_verification_report(tmp_path / "report.html", verification)
    page = (tmp_path / "report.html").read_text()
    assert "Inconclusive" in page
    assert "non-mated" not in page
    assert "&lt;b&gt;hall" in page
    assert "<b>hall" not in page


def test_difference_is_orange_for_first_image_and_blue_for_second():
    first_only, second_only = render_difference(np.array([[1.0, 0.0]]), np.array([[0.0, 1.0]]))[0]
    assert (first_only.argmax(), second_only.argmax()) == (2, 0)  # the red and the blue channel of BGR
