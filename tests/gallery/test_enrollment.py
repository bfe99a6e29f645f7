"""Tests of the enrollment checks and of the settings that a gallery stores."""

import shutil
import sqlite3
from dataclasses import replace
from itertools import combinations
from pathlib import Path, PurePosixPath, PureWindowsPath

import helpers
import numpy as np
import pytest
from scipy.ndimage import binary_dilation

from gaitprint import Gallery, Reading, UsageError, find, group, load_method, transfer, verify
from gaitprint.gallery import duplicate_subjects
from gaitprint.gallery.database import build_sqlite_uri
from gaitprint.gallery.enrollment_checks import EnrollmentConflictError
from gaitprint.scoring.identity_consistency import ClipEmbeddings, cluster_clips_by_subject

FORMAT_1_MODEL = Path(__file__).parents[1] / "fixtures" / "format-1.onnx"


def test_enroll_rejects_clips_of_multiple_subjects_unless_forced(gallery):
    walks = [helpers.make_walk(subject_index, take_index) for subject_index in (6, 8) for take_index in range(2)]
    expected_message = r"\[person6-take0, person6-take1\] vs\. \[person8-take0, person8-take1\]"
    with pytest.raises(EnrollmentConflictError, match=expected_message):
        gallery.enroll("both", walks)
    assert "both" not in gallery.list_subject_ids()
    assert gallery.enroll("both", walks, insist=True).added == 4
    assert gallery.enroll("both", helpers.make_walk(6, 2)).added == 1


def test_most_pairs_of_subjects_in_one_outfit_form_two_clusters():
    method, walks = load_method(), [helpers.make_walk(subject_index) for subject_index in range(5)]
    clips = [ClipEmbeddings([walk], method.encode([walk])) for walk in walks]
    assert sum(len(cluster_clips_by_subject(pair, method)) == 2 for pair in combinations(clips, 2)) >= 8


def test_enroll_rejects_impostor_under_enrolled_name(gallery):
    with pytest.raises(EnrollmentConflictError, match=r"\(enrolled\)"):
        gallery.enroll("p2", helpers.make_walk(8))


def test_enroll_rejects_enrolled_subject_under_new_name_unless_forced(gallery):
    with pytest.raises(EnrollmentConflictError, match="match the enrolled p1"):
        gallery.enroll("ada", helpers.make_walk(1, 3))
    assert "ada" not in gallery.list_subject_ids()
    assert gallery.enroll("ada", helpers.make_walk(1, 3), insist=True).added == 1


def test_duplicate_check_covers_subjects_enrolled_since_its_index_was_built(tmp_path, monkeypatch):
    monkeypatch.setattr(duplicate_subjects, "_MAX_UNINDEXED_FRACTION", 10)
    with Gallery.open(tmp_path / "gallery", create=True) as gallery:
        for subject_index in range(3):
            gallery.enroll(f"p{subject_index}", helpers.make_walk(subject_index))
        with pytest.raises(EnrollmentConflictError, match="match the enrolled p2"):
            gallery.enroll("ada", helpers.make_walk(2, 1))
        gallery.forget("p2")
        assert gallery.enroll("ada", helpers.make_walk(2, 1)).added == 1


def test_enroll_accepts_same_subject_with_wider_trunk(gallery):
    walk = helpers.make_walk(0, 3)
    silhouettes = walk.silhouettes.copy()
    silhouettes[:, 12:42] = binary_dilation(silhouettes[:, 12:42], np.ones((1, 1, 5)))
    assert gallery.enroll("p0", replace(walk, silhouettes=silhouettes)).added == 1


def test_custom_model_never_loads_bundled_model(tmp_path, monkeypatch):
    def reject_load(name, *arguments, **options):
        pytest.fail(f"loaded the bundled {name}")

    monkeypatch.setattr("gaitprint.methods.load_bundled_model", reject_load)
    walks = [helpers.make_walk(0, take_index) for take_index in range(3)]
    with Gallery.open(tmp_path / "gallery", create=True, model=FORMAT_1_MODEL) as gallery:
        assert gallery.enroll("ada", walks[:2]).added == 2
        assert len(group(walks, gallery).walks) == 3
    assert len(group(walks, model=FORMAT_1_MODEL).walks) == 3
    assert len(find(walks[0], walks, model=FORMAT_1_MODEL)) == 2


def test_enroll_accepts_same_subject_from_another_view(gallery):
    assert gallery.enroll("p0", helpers.make_masks(0, view_deg=20)).added == 1


@pytest.mark.slow
def test_enroll_from_rejects_extra_directory_level(run_cli, dataset_directory, tmp_path):
    shutil.copytree(dataset_directory, tmp_path / "data" / "train")
    arguments = "enroll", tmp_path / "gallery", "--from", tmp_path / "data", "--workers", 1
    result = run_cli(*arguments, exit_code=1)
    assert not (tmp_path / "gallery").exists()
    assert "train: clips with the same capture conditions" in result.stderr
    run_cli(*arguments, "--insist")


@pytest.mark.slow
def test_enroll_checks_appearance_of_extracted_walks(run_cli, tmp_path):
    first_pass = helpers.make_pass(0)
    clip = helpers.write_synthetic_video(tmp_path / "two.mp4", first_pass, helpers.make_next_pass(first_pass, 1))
    run_cli("extract", clip, tmp_path / "out")
    result = run_cli("enroll", tmp_path / "gallery", "ada", tmp_path / "out" / "two.mp4.walk", exit_code=1)
    assert "different clothes" in result.stderr


def test_enroll_rejects_clip_path_as_name(gallery):
    with pytest.raises(UsageError, match="got a clip path"):
        gallery.enroll("ada1.mp4", helpers.make_walk(7))


def test_enroll_and_rename_reject_name_differing_only_in_case(gallery):
    with pytest.raises(EnrollmentConflictError, match="enrolled p0"):
        gallery.enroll("P0", helpers.make_walk(7))
    with pytest.raises(EnrollmentConflictError, match="enrolled p0"):
        gallery.rename("p1", "P0")
    gallery.rename("p1", "P1")
    assert gallery.enroll("P0", helpers.make_walk(7), insist=True).added == 1


@pytest.mark.parametrize("make_iterable", [list, iter])
def test_enroll_treats_rgb_frames_as_one_clip(gallery, make_iterable):
    frames = helpers.render_rgb_frames(helpers.make_pass(7))
    assert gallery.enroll("ada", make_iterable(frames)).added == 1


def test_custom_model_is_retained_after_method_switch(gallery, run_cli, tmp_path):
    run_cli("use", gallery.path, "--model", FORMAT_1_MODEL)
    expected_fingerprint = gallery.matcher_config.methods[0].fingerprint
    run_cli("enroll", gallery.path, "ada", helpers.write_pickle(tmp_path / "a.pkl", 7), "--method", "geni")
    run_cli("export", gallery.path, tmp_path / "out")
    run_cli("import", tmp_path / "imported", tmp_path / "out")
    run_cli("merge", tmp_path / "merged", gallery.path)
    for path in (gallery.path, tmp_path / "imported", tmp_path / "merged"):
        with Gallery.open(path) as stored, Gallery.open(path, method="stridenet") as overridden:
            assert stored.matcher_config.name == "geni"
            assert overridden.matcher_config.methods[0].fingerprint == expected_fingerprint


def test_merge_preserves_optical_flow(gallery, tmp_path):
    walk = replace(helpers.make_walk(7), flow=np.ones((65, 60, 60, 2), np.float16))
    with Gallery.open(tmp_path / "other", create=True) as other:
        other.enroll("ada", walk)
        transfer.merge(gallery, other)
    assert np.array_equal(gallery.load_walk(gallery.walks("ada")[0].id).flow, walk.flow)


def test_identify_uses_segmenter_stored_at_enrollment(tmp_path):
    frames = helpers.render_rgb_frames(helpers.make_pass(0, palette=helpers.DARK_PALETTE))
    segmenter_path = helpers.write_threshold_segmenter(tmp_path / "dark.onnx")
    warnings = []
    read_options = Reading(note=lambda _, message: warnings.append(message))
    with Gallery.open(tmp_path / "gallery", create=True) as gallery:
        gallery.enroll("ada", frames, reading=Reading(segmenter=segmenter_path))
        segmenter_path.unlink()
        # The enrolled frames score 1 only if the same segmenter produces their masks. `one_person` skips no frame.
        assert gallery.identify(frames, reading=read_options, one_person=True)[0].score == pytest.approx(1, abs=1e-3)
        gallery.identify(frames, reading=replace(read_options, segmenter="shipped"))
    assert sum("enrolled with a different segmenter" in warning for warning in warnings) == 1


def test_verify_warns_about_self_match(gallery):
    warnings = []
    read_options = Reading(note=lambda _, message: warnings.append(message))
    gallery.verify("p0", helpers.make_walk(0), reading=read_options)
    verify(helpers.make_walk(0), helpers.make_walk(0), reading=read_options)
    assert ["self-match" in warning for warning in warnings] == [True, True]


def test_build_sqlite_uri_handles_windows_paths_and_reserved_characters(tmp_path):
    assert build_sqlite_uri(PureWindowsPath(r"\\host\share\a b.gait")) == "file:////host/share/a%20b.gait?mode=rw"
    assert build_sqlite_uri(PureWindowsPath(r"C:\lab.gait")) == "file:///C:/lab.gait?mode=rw"
    (tmp_path / "a?b#%").touch()
    sqlite3.connect(build_sqlite_uri(PurePosixPath(tmp_path / "a?b#%")), uri=True).close()


@pytest.mark.slow
def test_enroll_rejects_consecutive_subjects_in_identical_clothing(run_cli, tmp_path):
    first_pass = helpers.make_pass(0, palette=helpers.DARK_PALETTE)
    for second_subject_index, expected_exit_code in ((2, 1), (0, 0)):
        second_pass = helpers.make_next_pass(first_pass, second_subject_index, palette=helpers.DARK_PALETTE)
        clip = helpers.write_synthetic_video(tmp_path / "clip.mp4", first_pass, second_pass)
        result = run_cli("enroll", tmp_path / "gallery", "ada", clip, exit_code=expected_exit_code)
        assert ("different gaits" in result.stderr) == bool(expected_exit_code)
