import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import average_precision_score, roc_curve, top_k_accuracy_score

from gaitprint.evaluation import metrics

RANDOM_GENERATORS = st.integers(0, 9999).map(np.random.default_rng)


@given(RANDOM_GENERATORS)
def test_cmc_matches_scikit_learn(rng):
    scores, truth = rng.random((30, 8)), rng.integers(8, size=30)
    expected = [top_k_accuracy_score(truth, scores, k=k, labels=range(8)) for k in range(1, 6)]
    assert metrics.cmc(metrics.ranks(scores, truth), 5) == pytest.approx(expected)


def test_ranks_assigns_worst_rank_to_ties():
    assert metrics.ranks(np.ones((1, 4)), np.array([0])).tolist() == [4]


@given(RANDOM_GENERATORS)
def test_average_precisions_match_scikit_learn(rng):
    scores = rng.integers(6, size=(5, 12)).astype(float)
    relevant = rng.permuted(np.tile(np.arange(12) < 3, (5, 1)), axis=1)
    expected = [average_precision_score(mask, row) for mask, row in zip(relevant, scores, strict=True)]
    assert metrics.average_precisions(scores, relevant) == pytest.approx(expected)


@given(RANDOM_GENERATORS)
def test_error_rates_match_scikit_learn_roc(rng):
    genuine, impostor = rng.normal(1, 1, 20).round(1), rng.normal(0, 1, 50).round(1)
    fpr, tpr, _ = roc_curve(np.arange(70) < 20, np.concatenate([genuine, impostor]), drop_intermediate=False)
    fmr, fnmr = metrics.error_rates(genuine, impostor)
    assert fmr[::-1] == pytest.approx(fpr)
    assert 1 - fnmr[::-1] == pytest.approx(tpr)


@pytest.mark.parametrize(
    ("genuine", "expected"),
    [([5, 6, 7, 8], 0), ([2.5, 6, 7, 8], 0.25), ([-np.inf, 6, 7, 8], 0.25), ([-4, -3, -2, -1], 1)],
)
def test_equal_error_rate_matches_known_values(genuine, expected):
    assert metrics.equal_error_rate(np.array(genuine), np.array([0, 1, 2, 3])) == pytest.approx(expected)


def test_open_set_rates_match_known_values():
    genuine, best_impostor = np.array([9, 6, 3, 1.0]), np.array([7, 5, 2, 4.0])
    assert metrics.open_set_rates(genuine, best_impostor, np.array([0, 0.25, 1])).tolist() == [0.25, 0.5, 0.75]


def test_confidence_interval_widens_when_errors_cluster_by_subject():
    hits = np.arange(200) < 160
    clustered = metrics.interval_over_people(hits, np.arange(200) // 20)
    independent = metrics.interval_over_people(hits, np.arange(200))
    assert clustered[0] < independent[0] < 0.8 < independent[1] < clustered[1]


def test_paired_difference_matches_scipy_permutation_test():
    rng = np.random.default_rng(0)
    subjects = np.arange(48) // 4
    first, second = rng.random(48) < 0.6, rng.random(48) < 0.8
    differences = np.bincount(subjects, second.astype(int) - first)
    expected_p_value = stats.permutation_test((differences,), np.mean, permutation_type="samples").pvalue
    actual = metrics.paired_difference(first, second, subjects, np.ones(48))
    assert actual == pytest.approx((second.mean() - first.mean(), expected_p_value), abs=0.01)
