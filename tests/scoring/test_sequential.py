"""Tests of the error control of repeated provisional searches, against an index with exact statistics."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint.methods import load_matcher_config
from gaitprint.scoring import sequential
from gaitprint.scoring.results import Candidate, IdentificationResult, Verdict
from gaitprint.scoring.sequential import TrackEvidence, Window


class ScriptedIndex:
    """An index of the one subject "ada", whose searches return `estimated_fpirs` in order."""

    subject_count = 1
    config = load_matcher_config("gei")

    def __init__(self, estimated_fpirs):
        self.target_fpirs = []
        self._estimated_fpirs = iter(estimated_fpirs)

    def identify_embeddings(self, probes, top, target_fpir):
        self.target_fpirs.append(target_fpir)
        estimated_fpir = next(self._estimated_fpirs)
        reason = None if estimated_fpir <= target_fpir else "below the threshold"
        return IdentificationResult((Candidate("ada", 0.9, 1),), 0.9, 0.8, estimated_fpir, reason)


def run_searches(estimated_fpirs, target_fpir=0.01, is_main_search=False, within_track_fmr=0.001):
    """Return the index, and the decision and the result of `add_window` for each of `estimated_fpirs`."""
    index = ScriptedIndex(estimated_fpirs)
    evidence, results = TrackEvidence(target_fpir), []
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sequential, "verify_embeddings", lambda *_: Verdict(True, 0.9, chance=within_track_fmr))
        for start_s in range(len(estimated_fpirs)):
            is_same_subject = evidence.add_window(Window(start_s, start_s + 1.4, np.ones(2)), index, is_main_search)
            results.append((evidence.decision, is_same_subject))
    return index, *zip(*results, strict=True)


@given(st.integers(1, 200), st.floats(0.001, 0.5), st.booleans())
def test_targets_of_all_searches_sum_to_less_than_far(search_count, far, is_main_search):
    index, _, _ = run_searches([0.9] * search_count, far, is_main_search)
    assert min(index.target_fpirs) > 0
    assert sum(index.target_fpirs) < far


def test_independent_searches_name_at_most_far_of_strangers():
    """Independent scores are the worst case for the union bound. Ten searches at `far` would name 40%."""
    tracks = np.random.default_rng(0).random((1000, 10))
    named_count = sum(any(decision.name for decision in run_searches(track, 0.05)[1]) for track in tracks)
    assert 25 <= named_count <= 55


def test_early_search_needs_more_evidence_and_reports_corrected_chance():
    _, (early, main), _ = run_searches([0.003, 0.003])
    assert (early.name, early.possibly, early.chance) == (None, "ada", pytest.approx(0.03))
    assert (main.name, main.possibly, main.chance) == ("ada", None, pytest.approx(0.005))


def test_one_poor_window_withdraws_name_and_two_are_a_switch():
    _, decisions, is_same_subject = run_searches([1e-4, 0.01, 0.3, 0.01, 0.3, 0.3, 0.01])
    assert [decision.name for decision in decisions] == ["ada", "ada", None, "ada", None, None, None]
    assert is_same_subject == (True, True, True, True, True, False, True)


def test_poor_window_that_differs_from_track_is_a_switch():
    _, decisions, is_same_subject = run_searches([1e-4, 0.3, 0.01], within_track_fmr=0.2)
    assert [decision.name for decision in decisions] == ["ada", None, None]
    assert is_same_subject == (True, False, True)
