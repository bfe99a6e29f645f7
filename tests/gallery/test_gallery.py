import shutil
import sqlite3
import stat
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

import helpers
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import Gallery, GalleryError, InputError, UsageError, Walk, find_walks, load_method, transfer, verify
from gaitprint.methods import CLASSICAL_METHODS, base
from gaitprint.synthetic.population import sample_subject

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


def get_walk_counts(gallery):
    return {subject.name: subject.walks for subject in gallery.people()}


def get_top_candidate(gallery, subject_index):
    """Return the rank-1 subject ID for a walk of `subject_index` that is not enrolled."""
    return gallery.identify(helpers.make_walk(subject_index, 3))[0].candidates[0].name


@pytest.mark.slow
def test_identify_accepts_mated_probes_and_rejects_impostors(gallery):
    mated_matches = [gallery.identify(helpers.make_walk(index, 2))[0] for index in range(6)]
    assert [match.name or match.possibly for match in mated_matches] == [f"p{index}" for index in range(6)]
    assert sum(bool(match.name) for match in mated_matches) >= 5
    impostor_matches = [gallery.identify(helpers.make_walk(index))[0] for index in range(6, 66)]
    assert sum(bool(match.name) for match in impostor_matches) <= 1  # the default target FPIR is 1%
    candidates = impostor_matches[0].candidates
    scores = [candidate.score for candidate in candidates]
    assert scores == sorted(scores, reverse=True)
    assert len({candidate.name for candidate in candidates}) == 5


@cache
def make_dressed_walk(subject_index, start_s=0.0):
    """Return a walk of a subject in their own outfit; those of `helpers.make_walk` all wear the same one."""
    subject = sample_subject(np.random.default_rng([subject_index, 0]))
    return Walk.from_silhouettes(helpers.render_masks(subject, 2.6, start_s=start_s, height_px=100))


@pytest.mark.slow
@pytest.mark.parametrize("subject_count", [1, 2, 5])
@pytest.mark.parametrize("method", ["stridenet", "geni", "gei", "sarkar", "frieze"])
def test_small_gallery_has_low_fpir(tmp_path, method, subject_count):
    with Gallery.open(tmp_path / "gallery", create=True, method=method) as gallery:
        for index in range(subject_count):
            gallery.enroll(f"p{index}", make_dressed_walk(index))
        false_positive_count = sum(bool(gallery.identify(make_dressed_walk(index))[0].name) for index in range(6, 26))
        assert false_positive_count <= 1
        assert gallery.identify(make_dressed_walk(0, start_s=0.7))[0].candidates[0].name == "p0"


def test_identify_returns_unknown_for_empty_gallery(tmp_path):
    with Gallery.open(tmp_path / "gallery", create=True) as gallery:
        (match,) = gallery.identify(helpers.make_walk(0))
    assert (match.name, match.candidates, match.reason) == (None, (), "nobody is enrolled")


@pytest.mark.slow
def test_identify_returns_unknown_when_top_two_candidates_tie(gallery):
    gallery.enroll("twin", helpers.make_walk(0, 4), insist=True)
    (match,) = gallery.identify(helpers.make_walk(0, 2))
    assert {candidate.name for candidate in match.candidates[:2]} == {"p0", "twin"}
    assert match.name is None


@pytest.mark.slow
def test_enroll_and_identify_reject_low_quality_walk(gallery):
    short_walk = helpers.make_walk(0, 2).slice_by_time(0, 0.6)
    assert "gait cycle" in gallery.identify(short_walk)[0].reason
    with pytest.raises(InputError, match="quality is too low"):
        gallery.enroll("p0", short_walk)


@pytest.mark.slow
@pytest.mark.parametrize("far", [1e-6, 0, 1, float("nan")])
def test_identify_rejects_unsupported_far(gallery, far):
    with pytest.raises(UsageError, match="far"):
        gallery.identify(helpers.make_walk(0), far=far)


@pytest.mark.slow
def test_threshold_increases_as_far_decreases(gallery):
    thresholds = [gallery.identify(helpers.make_walk(0, 2), far=far)[0].threshold for far in (0.1, 0.01, 0.001)]
    assert thresholds[0] < thresholds[1] < thresholds[2]


@pytest.mark.slow
def test_verify_accepts_mated_and_rejects_impostor_comparisons(gallery):
    mated = verify(helpers.make_walk(0), helpers.make_walk(0, 1))
    impostor = verify(helpers.make_walk(0), helpers.make_walk(1))
    assert (mated.same, impostor.same) == (True, False)
    assert impostor.score == pytest.approx(verify(helpers.make_walk(1), helpers.make_walk(0)).score)
    assert [gallery.verify(name, helpers.make_walk(2, 2)).same for name in ("p2", "p3")] == [True, False]


@pytest.mark.slow
def test_enroll_skips_duplicate_walk_and_rejects_it_under_another_name(gallery):
    expected_bytes = Path(gallery.path).read_bytes()
    assert gallery.enroll("p0", replace(helpers.make_walk(0), source="copy")).repeated == 1
    with pytest.raises(InputError, match="already enrolled as p0"):
        gallery.enroll("new", [helpers.make_walk(9), helpers.make_walk(0)])
    assert Path(gallery.path).read_bytes() == expected_bytes


@pytest.mark.slow
def test_forget_erases_all_subject_data_from_file(gallery):
    walks = [replace(helpers.make_walk(7, take_index), source="Secret-clip.mp4") for take_index in range(3)]
    gallery.enroll("Secret Name", walks)
    gallery.enroll("later", helpers.make_walk(8))
    embedding_prefix = load_method().describe(walks[0]).tobytes()[:64]
    markers = [b"Secret", walks[0].digest.encode(), embedding_prefix]
    assert all(marker in Path(gallery.path).read_bytes() for marker in markers)
    assert gallery.forget("Secret Name") == 3
    (gallery_path,) = Path(gallery.path).parent.iterdir()
    assert not any(marker in gallery_path.read_bytes() for marker in markers)
    assert stat.S_IMODE(gallery_path.stat().st_mode) == 0o600
    assert get_top_candidate(gallery, 7) != "Secret Name"


@pytest.mark.slow
def test_rename_round_trips_printable_names(gallery):
    characters = st.characters(categories=["Lu", "Ll", "Nd", "P", "Sm"], max_codepoint=0x24F) | st.sampled_from("步态")

    @given(st.text(characters, min_size=1))
    def check_round_trip(suffix):
        name = f"'; --{suffix}"
        gallery.rename("p0", name)
        assert get_walk_counts(gallery)[name] == 2
        gallery.rename(name, "p0")

    check_round_trip()


def test_rename_and_remove_walk_update_walk_counts(gallery):
    with pytest.raises(GalleryError, match="already has p1"):
        gallery.rename("p0", "p1")
    gallery.rename("p0", "p1", join=True)
    gallery.remove_walk(gallery.walks("p2")[0].id)
    assert get_walk_counts(gallery) == {"p1": 4, "p2": 1, "p3": 2, "p4": 2, "p5": 2}


@pytest.mark.slow
def test_lookups_and_revision_reflect_enrollment(gallery):
    walk = helpers.make_walk(7)
    initial_revision = gallery.get_revision()
    assert gallery.find_walk_by_digest(walk.digest) is None
    assert gallery.get_recent_qualities("new", 2) == []
    assert gallery.get_revision() == initial_revision
    gallery.enroll("new", [helpers.make_walk(7, take_index) for take_index in range(3)])
    assert gallery.find_walk_by_digest(walk.digest) == gallery.walks("new")[0]
    assert len(gallery.get_recent_qualities("new", 2)) == 2
    assert gallery.get_revision() != initial_revision


def test_check_detects_mislabeled_walk(gallery):
    audit = gallery.check()
    assert (audit.tested, audit.correct, audit.suspects, audit.look_alikes) == (12, 12, [], [])
    gallery.enroll("p1", helpers.make_walk(0, 2), insist=True)
    audit = gallery.check()
    assert [(suspect.name, suspect.resembles) for suspect in audit.suspects] == [("p1", "p0")]
    assert [(pair.first, pair.second) for pair in audit.look_alikes] == [("p0", "p1")]


@pytest.mark.slow
def test_export_import_and_merge_preserve_walks(gallery, tmp_path):
    gallery.rename("p0", "../步 'x'")
    probe = helpers.make_walk(0, 2)
    transfer.export_walks(gallery, tmp_path / "out")
    with Gallery.open(tmp_path / "a", create=True) as imported, Gallery.open(tmp_path / "b", create=True) as merged:
        transfer.import_walks(imported, tmp_path / "out")
        transfer.merge(merged, imported)
        assert merged.identify(probe)[0].score == pytest.approx(gallery.identify(probe)[0].score)
        expected_walks = sorted((walk.name, walk.source) for walk in gallery.walks())
        assert sorted((walk.name, walk.source) for walk in merged.walks()) == expected_walks


@pytest.mark.slow
def test_merge_into_same_file_adds_no_walks(gallery):
    with Gallery.open(gallery.path) as reopened:
        enrollments = transfer.merge(gallery, reopened)
    assert [(enrollment.added, enrollment.repeated) for enrollment in enrollments] == [(0, 2)] * 6


@pytest.mark.slow
def test_verify_rejects_mixed_flow_sources(clips, tmp_path):
    with Gallery.open(tmp_path / "gallery", create=True, method="pfm") as gallery:
        gallery.enroll("p0", helpers.make_walk(0))
        with pytest.raises(InputError, match="use silhouettes as input"):
            gallery.verify("p0", clips["p0"])
    with pytest.raises(InputError, match="use video as input"):
        verify(clips["p0"], helpers.make_walk(0), method="pfm")


@pytest.mark.slow
@pytest.mark.parametrize("method", CLASSICAL_METHODS)
def test_keep_method_recomputes_features_from_stored_walks(gallery, method):
    for name in ("p3", "p4", "p5"):
        gallery.forget(name)
    with Gallery.open(gallery.path, method=method) as overridden:
        overridden.keep_method()
    assert gallery.matcher_config.name == method
    assert get_top_candidate(gallery, 1) == "p1"


def test_keep_method_rejects_flow_method_for_video_walks_without_flow(tmp_path, clips):
    with Gallery.open(tmp_path / "gallery", create=True) as gallery:
        gallery.enroll("p0", clips["p0"])
        with Gallery.open(gallery.path, method="pfm") as overridden, pytest.raises(GalleryError, match="clips again"):
            overridden.keep_method()
        assert gallery.matcher_config.name == "stridenet"


@pytest.mark.slow
def test_identify_recomputes_corrupt_and_stale_embeddings(gallery, monkeypatch):
    with closing(sqlite3.connect(gallery.path)) as connection:
        with connection:
            connection.execute(
                "UPDATE signatures SET data = (SELECT data FROM signatures WHERE walk = 3) WHERE walk < 3"
            )
        assert gallery.identify(helpers.make_walk(0, 2))[0].name == "p0"
        monkeypatch.setattr(base, "PREPROCESSING_VERSION", 99)
        with Gallery.open(gallery.path) as reopened:
            assert get_top_candidate(reopened, 0) == "p0"
        assert {row[0].split("/")[1] for row in connection.execute("SELECT fingerprint FROM signatures")} == {"99"}


def test_format_1_gallery_walk_and_model_files_load(tmp_path):
    walk_path = FIXTURE_DIRECTORY / "format-1.walk"
    with Gallery.open(shutil.copy(FIXTURE_DIRECTORY / "format-1.gait", tmp_path)) as gallery:
        assert get_walk_counts(gallery) == {"p0": 1, "p1": 1}
        assert gallery.identify(walk_path)[0].candidates[0].name == "p1"
    embeddings = load_method(model=FIXTURE_DIRECTORY / "format-1.onnx").encode(find_walks(walk_path))
    assert embeddings.shape == (1, 64)


def test_format_1_model_estimates_fpir_without_impostor_model(gallery):
    mated_probe = helpers.make_walk(2, 2)
    assert gallery.find_walk_by_digest(mated_probe.digest) is None
    with Gallery.open(gallery.path, model=FIXTURE_DIRECTORY / "format-1.onnx") as overridden:
        (mated,) = overridden.identify(mated_probe)
        (impostor,) = overridden.identify(helpers.make_walk(9))
    assert (mated.name, impostor.name) == ("p2", None)
    assert mated.chance < 0.01 < impostor.chance
