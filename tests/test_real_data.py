"""Regression tests on real data, with lower bounds slightly below the results in docs/benchmarks.md.

They are skipped if `DATA_DIRECTORY` does not exist.
"""

import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import helpers
import pytest

from benchmarks import footage, grouping
from gaitprint import Gallery, Reading, assess, evaluate, verify
from gaitprint.clustering.groups import cluster_summaries
from gaitprint.gallery.enrollment_checks import EnrollmentConflictError
from gaitprint.gallery.sample_selection import MultipleSubjectsError

DATA_DIRECTORY = Path(os.environ.get("GAITPRINT_DATA", Path(__file__).parents[2] / "shared" / "data"))
VIDEO_DIRECTORY = DATA_DIRECTORY / "video"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="requires the real datasets (GAITPRINT_DATA)"),
]


def evaluate_rank1(*arguments):
    return [row["rank1"] for row in evaluate(*arguments).rows()]


def assert_lower_bounds(values, lower_bounds):
    meets_bounds = all(value >= bound for value, bound in zip(values, lower_bounds, strict=True))
    assert meets_bounds, f"expected at least {lower_bounds}, got {values}"


def enroll_casia_b_videos(gallery):
    for clip in VIDEO_DIRECTORY.glob("casia-b/*-nm-01-090.avi"):
        gallery.enroll(clip.name[:3], clip)


def write_side_view_pickles(output_directory):
    """Write CASIA-B's side view in OpenGait's layout, which takes a fraction of the time of 100,000 PNG files."""
    for relative_path, frames in runpy.run_path(DATA_DIRECTORY / "unpack.py")["aligned_walks"]():
        if relative_path.endswith("/090"):
            (output_directory / relative_path).mkdir(parents=True)
            (output_directory / relative_path / "090.pkl").write_bytes(pickle.dumps(frames))


def test_casia_b_side_view_metrics_meet_lower_bounds(run_cli, tmp_path):
    walks_directory = tmp_path / "walks"
    write_side_view_pickles(tmp_path / "casia-b-090")
    run_cli("extract", tmp_path / "casia-b-090", walks_directory, "--workers", 1)
    # Each list gives the bounds for the normal, bag and coat probe sets.
    assert_lower_bounds(evaluate_rank1(walks_directory, "casia-b-side", ["geni"]), [97.3, 79.1, 42.6])
    assert_lower_bounds(evaluate_rank1(walks_directory, "casia-b-mixed", ["geni"]), [43.1, 39.4, 30.8])
    assert_lower_bounds(evaluate_rank1(walks_directory, "casia-b-side-test"), [99, 98, 95])
    rows = evaluate(walks_directory, "casia-b-naming", enrolled=5).rows()
    assert_lower_bounds([row["named"] for row in rows], [96, 68, 43])
    assert max(row["strangers_named"] for row in rows) <= 1.2
    assert max(row["misnamed"] for row in rows) <= 0.3
    synthetic_rows = evaluate(walks_directory, "casia-b-naming", model="synthetic", enrolled=1).rows()
    assert_lower_bounds([synthetic_rows[0]["named"]], [90])
    assert max(row["strangers_named"] for row in synthetic_rows) <= 2
    subject_by_summary = grouping.load_labeled_summaries(
        walks_directory, lambda entry: entry.name >= "100" and entry.condition[:2] != "cl"
    )
    clusters = cluster_summaries(list(subject_by_summary))
    assert_lower_bounds(grouping.compute_clustering_scores(clusters, subject_by_summary.get), [0.92, 0.99])


@pytest.mark.parametrize("method", ["geni", "stridenet"])
def test_identify_ranks_correct_subject_first_in_casia_b_videos(tmp_path, method):
    with Gallery.open(tmp_path / "g", create=True, method=method) as gallery:
        enroll_casia_b_videos(gallery)
        matches = [gallery.identify(VIDEO_DIRECTORY / f"casia-b/001-nm-0{number}-090.avi") for number in range(2, 7)]
    assert [match.candidates[0].name for (match,) in matches] == ["001"] * 5


def test_kth_rank1_meets_lower_bounds():
    assert_lower_bounds(evaluate_rank1(VIDEO_DIRECTORY / "kth", "kth-passes", ["geni", "stridenet"]), [90, 94])


def test_enroll_rejects_phone_clip_with_two_subjects(tmp_path):
    with Gallery.open(tmp_path / "g", create=True) as gallery, pytest.raises(MultipleSubjectsError) as error_info:
        gallery.enroll("both", VIDEO_DIRECTORY / "phone/outdoor.mp4")
    assert len(error_info.value.walks) == 2


@pytest.mark.parametrize("clip", ["phone/handheld", "following/hike", "following/s5-take1"])
def test_find_walks_returns_usable_walk_from_moving_camera(clip):
    walks, _ = helpers.find_walks_with_warnings(VIDEO_DIRECTORY / f"{clip}.mp4")
    assert any(assess(walk).usable for walk in walks)


def test_synthetic_segmenter_finds_every_pass_while_camera_drifts():
    walks, _ = helpers.find_walks_with_warnings(VIDEO_DIRECTORY / "kth/person07_walking_d3.mp4", segmenter="synthetic")
    assert [assess(walk).usable for walk in walks] == [True] * 4


def test_synthetic_model_gives_no_strong_evidence_against_mated_walks():
    clips = [VIDEO_DIRECTORY / f"kth/person02_walking_{scenario}.mp4" for scenario in ("d1", "d3")]
    assert verify(*clips, model="synthetic", walk=2).log10_lr > -1


def test_segmentation_iou_meets_lower_bound():
    assert footage.measure_hike_iou(VIDEO_DIRECTORY / "following") > 0.78


def test_identify_is_robust_to_recorder_artifacts(tmp_path):
    generator_path = DATA_DIRECTORY.parent / "tools" / "recorders.py"
    source_clip = VIDEO_DIRECTORY / "casia-b/001-nm-02-090.avi"
    subprocess.run([sys.executable, generator_path, source_clip, tmp_path], check=True)
    read_options_by_filename = {
        "sideways.mp4": Reading(rotate=90),
        "slow-motion.mp4": Reading(speed=4),
        "really-12.5-fps.h264": Reading(fps=12.5),
    }
    clips = sorted(tmp_path.iterdir())
    subject_ids_by_filename = {}
    with Gallery.open(tmp_path / "g", create=True) as gallery:
        enroll_casia_b_videos(gallery)
        for clip in clips:
            matches = gallery.identify(clip, reading=read_options_by_filename.get(clip.name, Reading()))
            subject_ids_by_filename[clip.name] = [match.name for match in matches]
    assert subject_ids_by_filename.pop("low-wall.mp4") in (["001"], [None])
    assert subject_ids_by_filename == {filename: ["001"] for filename in subject_ids_by_filename}


def test_enroll_rejects_mixed_subjects_and_accepts_mixed_conditions(tmp_path):
    mixed_subject_clips = [VIDEO_DIRECTORY / f"casia-b/00{number}-nm-01-090.avi" for number in (1, 2, 3)]
    mixed_condition_clips = [
        VIDEO_DIRECTORY / f"casia-b/001-{condition}-01-090.avi" for condition in ("nm", "bg", "cl")
    ]
    with Gallery.open(tmp_path / "g", create=True) as gallery:
        with pytest.raises(EnrollmentConflictError, match="different subjects"):
            gallery.enroll("all", mixed_subject_clips)
        assert gallery.enroll("001", mixed_condition_clips).added == 3
