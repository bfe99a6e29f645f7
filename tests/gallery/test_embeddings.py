"""Tests of decisions on the embeddings that `encode` saves."""

import helpers
import numpy as np
import pytest

import gaitprint
from gaitprint import Gallery, InputError


@pytest.mark.parametrize("classifier", [None, "svm"])
def test_identify_embeddings_equals_identify(gallery, run_cli, tmp_path, classifier):
    paths = [helpers.write_pickle(tmp_path / f"{index}.pkl", index, 2) for index in (1, 4, 9)]
    run_cli("encode", *paths, "--out", tmp_path / "probes.npz")
    with np.load(tmp_path / "probes.npz") as saved, Gallery.open(gallery.path, classifier=classifier) as reopened:
        assert saved["usable"].tolist() == [True] * 3
        results = reopened.identify_embeddings(saved["signatures"], saved["fingerprint"])
        matches = reopened.identify(paths)
    assert [result.name for result in results] == ["p1", "p4", None]
    assert [(item.answer, item.reason) for item in results] == [(item.answer, item.reason) for item in matches]
    for attribute in ("chance", "score", "likeness", "threshold"):
        expected = [getattr(match, attribute) for match in matches]
        assert [getattr(result, attribute) for result in results] == pytest.approx(expected, rel=1e-4)
    assert [item.name for item in results[0].candidates] == [item.name for item in matches[0].candidates]


@pytest.mark.parametrize("method_name", [None, "gei"])
@pytest.mark.parametrize("second_index", [1, 2])
def test_compare_embeddings_equals_verify(method_name, second_index):
    walks = helpers.make_walk(1), helpers.make_walk(second_index, 1)
    method = gaitprint.load_method(method_name)
    verdict = gaitprint.compare_embeddings(*method.encode(walks), method.fingerprint, method_name)
    expected = gaitprint.verify(*walks, method=method_name)
    assert (verdict.same, verdict.reason) == (expected.same, expected.reason)
    assert (verdict.score, verdict.chance) == pytest.approx((expected.score, expected.chance), rel=1e-3)
    assert method_name or verdict.same == (second_index == 1)


def test_invalid_embeddings_and_other_models_are_refused(gallery):
    method = gaitprint.load_method()
    embedding = method.encode(helpers.make_walk(1))
    invalid_arguments = [
        (embedding, gaitprint.load_method("gei").fingerprint, "fingerprint: expected stridenet.*another model"),
        (embedding, None, "fingerprint: expected stridenet"),
        (embedding[:-1], method.fingerprint, rf"\({len(embedding)},\).*got float32 \({len(embedding) - 1},\)"),
        (embedding[None, None], method.fingerprint, r"got float32 \(1, 1, "),
        (embedding.astype(int), method.fingerprint, "expected floats"),
        ([embedding, embedding[:5]], method.fingerprint, "do not form an array"),
        ([embedding, embedding * np.nan], method.fingerprint, "in row 1"),
        (0 * embedding, method.fingerprint, "in row 0"),
    ]
    for embeddings, fingerprint, expected_message in invalid_arguments:
        with pytest.raises(InputError, match=expected_message):
            gallery.identify_embeddings(embeddings, fingerprint)
        with pytest.raises(InputError, match=expected_message):
            gaitprint.compare_embeddings(embedding, embeddings, fingerprint)
    assert gallery.identify_embeddings(method.encode([]), method.fingerprint) == []
    with pytest.raises(InputError, match="first: expected floats"):
        gaitprint.compare_embeddings(method.encode([]), embedding, method.fingerprint)


def test_python_function_is_recognized_by_name():
    def compute_widths(walk):
        return walk.silhouettes.sum(axis=2).mean(axis=0)

    method = gaitprint.load_method(compute_widths)
    embedding = method.encode(helpers.make_walk(1))
    verdict = gaitprint.compare_embeddings(embedding, embedding, method.fingerprint, compute_widths)
    assert verdict.score == pytest.approx(1)
    with pytest.raises(InputError, match="another model"):
        gaitprint.compare_embeddings(embedding, embedding, method.fingerprint, lambda walk: compute_widths(walk))


def test_method_with_batch_dependent_embeddings_is_refused():
    with pytest.raises(gaitprint.UsageError, match="only within one call"):
        gaitprint.compare_embeddings(np.ones(4), np.ones(4), gaitprint.load_method("pfm").fingerprint, "pfm")


def test_empty_gallery_names_no_embedding(tmp_path):
    method = gaitprint.load_method()
    with Gallery.open(tmp_path / "empty.gait", create=True) as gallery:
        (result,) = gallery.identify_embeddings(method.encode(helpers.make_walk(1)), method.fingerprint)
    assert (result.answer, result.candidates, result.reason) == ("unknown", (), "nobody is enrolled")
