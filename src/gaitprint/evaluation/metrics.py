"""Metrics of similarity scores, where higher means more similar. Rates are fractions in [0, 1]."""

import numpy as np

_PERMUTATION_COUNT = 10_000
_PERMUTATION_BATCH_SIZE = 500
_BOOTSTRAP_SAMPLE_COUNT = 1000
_CONFIDENCE_QUANTILES = (0.025, 0.975)
# Rounding errors must not lower an exact integer in `floor`, or break an exact tie.
_FLOOR_TOLERANCE = 1e-9
_TIE_TOLERANCE = 1e-12


def ranks(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the 1-based rank of column `truth` in each row of `scores`, shape (probe_count, subject_count).

    Tied scores all get the worst of their ranks.
    """
    genuine_scores = scores[np.arange(len(scores)), truth]
    return (scores >= genuine_scores[:, None]).sum(axis=1)


def cmc(places: np.ndarray, most: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the cumulative match characteristic of the 1-based ranks in `places`, from rank 1 to rank `most`."""
    return np.array([np.average(places <= rank, weights=weights) for rank in range(1, most + 1)])


def average_precisions(scores: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """Return each probe's average precision. `scores` and the mask `relevant` have shape (probe_count, walk_count)."""
    precisions = []
    for probe_scores, is_relevant in zip(scores, relevant, strict=True):
        is_retrieved = probe_scores >= probe_scores[is_relevant][:, None]
        precisions.append(np.mean(is_retrieved[:, is_relevant].sum(axis=1) / is_retrieved.sum(axis=1)))
    return np.array(precisions)


def error_rates(genuine: np.ndarray, impostor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the FMR of `impostor` and the FNMR of `genuine` at each threshold, from accepting all to rejecting all."""
    thresholds = np.unique(np.concatenate([genuine, impostor]))
    fmr = 1 - np.searchsorted(np.sort(impostor), thresholds) / len(impostor)
    fnmr = np.searchsorted(np.sort(genuine), thresholds) / len(genuine)
    return np.append(fmr, 0), np.append(fnmr, 1)


def equal_error_rate(genuine: np.ndarray, impostor: np.ndarray) -> float:
    """Return the interpolated rate at which the FMR of `impostor` equals the FNMR of `genuine`."""
    fmr, fnmr = error_rates(genuine, impostor)
    return float(np.interp(0, fnmr - fmr, fnmr))


def open_set_rates(genuine: np.ndarray, rival: np.ndarray, false_accept_rates: np.ndarray) -> np.ndarray:
    """Return the true-positive identification rate (1 - FNIR) at each FPIR in `false_accept_rates`.

    Args:
        genuine: each probe's mated score.
        rival: each probe's best impostor score, which would be its top score if its subject were not enrolled.
    """
    descending_scores = np.concatenate([np.sort(rival)[::-1], [-np.inf]])
    false_positive_counts = np.floor(np.asarray(false_accept_rates) * len(rival) + _FLOOR_TOLERANCE).astype(int)
    thresholds = descending_scores[false_positive_counts]
    return np.array([np.mean((genuine > rival) & (genuine > threshold)) for threshold in thresholds])


def paired_difference(
    first: np.ndarray, second: np.ndarray, people: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Return the hit rate of `second` minus that of `first` on the same trials, and its two-sided p-value.

    The permutation test swaps the methods per subject index in `people`, because a subject's errors are correlated.
    """
    differences = np.bincount(people, (second.astype(float) - first) * weights) / weights.sum()
    differences = differences[differences != 0]
    observed = differences.sum()
    rng = np.random.default_rng(0)
    extreme_count = 0
    for _ in range(_PERMUTATION_COUNT // _PERMUTATION_BATCH_SIZE):
        permuted = rng.choice([-1.0, 1.0], (_PERMUTATION_BATCH_SIZE, len(differences))) @ differences
        extreme_count += int((np.abs(permuted) >= abs(observed) - _TIE_TOLERANCE).sum())
    return float(observed), (extreme_count + 1) / (_PERMUTATION_COUNT + 1)


def interval_over_people(
    hits: np.ndarray, people: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, float]:
    """Return a 95% bootstrap confidence interval for the mean of `hits`.

    The subjects in `people` are resampled instead of the probes, because a subject's errors are correlated.
    """
    weights = np.ones(len(hits)) if weights is None else weights
    subject_indices = np.unique(people, return_inverse=True)[1]
    hit_weights = np.bincount(subject_indices, hits * weights)
    total_weights = np.bincount(subject_indices, weights)
    subject_count = len(total_weights)
    probabilities = np.full(subject_count, 1 / subject_count)
    resample_counts = np.random.default_rng(0).multinomial(subject_count, probabilities, _BOOTSTRAP_SAMPLE_COUNT)
    low, high = np.quantile(resample_counts @ hit_weights / (resample_counts @ total_weights), _CONFIDENCE_QUANTILES)
    return float(low), float(high)


def compute_cllr(mated_log10_lrs: np.ndarray, non_mated_log10_lrs: np.ndarray) -> float:
    """Return the log-likelihood-ratio cost in bits: 0 for perfect evidence, and 1 if every ratio is 1."""
    mated_costs = np.logaddexp2(0, -np.log2(10) * mated_log10_lrs)
    non_mated_costs = np.logaddexp2(0, np.log2(10) * non_mated_log10_lrs)
    return float(mated_costs.mean() + non_mated_costs.mean()) / 2
