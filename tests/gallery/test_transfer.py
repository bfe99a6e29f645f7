"""Bulk operations on a manifest in which several subjects share each clip."""

from dataclasses import replace

import helpers
import pytest

from gaitprint.media.walk_file import dump_walks


@pytest.fixture
def shared_clip_manifest(tmp_path):
    """Return a manifest of subjects p0 to p2, who each have one walk in both of two clips."""
    rows = ["path,name,walk"]
    for take in range(2):
        walks = [replace(helpers.make_walk(subject, take), number=subject + 1) for subject in range(3)]
        (tmp_path / f"clip{take}.walk").write_bytes(dump_walks(walks))
        rows += [f"clip{take}.walk,p{subject},{subject + 1}" for subject in range(3)]
    path = tmp_path / "manifest.csv"
    path.write_text("\n".join(rows))
    return path


def test_calibrate_counts_subjects_of_shared_clips_once(run_cli, shared_clip_manifest, tmp_path):
    gallery_path = tmp_path / "lab.gait"
    run_cli("enroll", gallery_path, "ada", helpers.write_pickle(tmp_path / "ada.pkl", 7))
    result = run_cli("calibrate", gallery_path, "--from", shared_clip_manifest, "--workers", 1, exit_code=1)
    assert "usable walks of 3 non-enrolled" in result.stderr


def test_enroll_reports_subjects_of_shared_clips_once(run_cli, shared_clip_manifest, tmp_path):
    records = run_cli("enroll", tmp_path / "lab.gait", "--from", shared_clip_manifest, "--workers", 1, "--json").records
    assert [(record["name"], record["added"]) for record in records] == [("p0", 2), ("p1", 2), ("p2", 2)]
