"""Adaptive merge thresholds for clustering, estimated from the data because no fixed value suits every camera."""

import numpy as np

from gaitprint.scoring.error_rates import MAX_FAR, compute_z_threshold

_Z_SCORE_GRID = np.linspace(1.0, 6.0, 251)
_IMPOSTOR_STD_Z = 1.05
"""Above 1, because the scores of a similar impostor's walks are correlated, and a false merge is worse than a split."""
_PRIOR_MATED_MEAN_Z = 3.5
"""Mean z-score between one subject's walks, before any such pair is observed."""
_MIN_MATED_MEAN_Z = 2.4
"""Mean z-score between one subject's walks at the lowest-quality cameras."""
_PRIOR_PAIR_COUNT = 4
"""Weight of the prior mean, as a number of observed ordered pairs."""
_MATED_STD_RATIO = 0.4
"""Standard deviation of mated z-scores, as a fraction of their mean."""
_SINGLETON_MERGE_FPIR = 0.006
"""While every cluster is one walk, the probability that a given walk is merged with any other subject's."""
_MIN_BUDGETED_CLUSTERS = 5
"""Fewer clusters share the false-merge budget of this many."""
_MIN_THRESHOLD_Z = 1.55
"""Applies however often subjects recur, since a camera can raise the z-scores of all impostors by about 1."""
_MIN_LOG_ODDS = -1.2
"""Applies to a random pair. It can be negative because the merged pair is the best-scoring of all pairs."""
_MAX_DISTANCE_RATIO = 3.0
"""Maximum cosine distance of a merge, as a multiple of the typical intra-cluster distance."""
_INTRA_SIMILARITY_QUANTILE = 0.2
_MIN_INTRA_DISTANCE = 0.1
"""Walks at a smaller cosine distance are near-duplicates, which do not measure intra-subject variation."""


def compute_merge_threshold(cluster_sizes: np.ndarray, intra_z_scores: np.ndarray) -> float:
    """Return the minimum mean z-score at which two of the clusters with `cluster_sizes` are merged.

    This is the z-score at which the posterior log-odds of one subject versus two reach `_MIN_LOG_ODDS`. Its lower
    bound controls the FPIR of a search among the other clusters, and is relaxed as subjects are seen to recur.

    Args:
        intra_z_scores: the z-scores of a sample of the pairs of walks that share a cluster.
    """
    walk_count, cluster_count = cluster_sizes.sum(), len(cluster_sizes)
    weighted_sum = intra_z_scores.sum() + _PRIOR_MATED_MEAN_Z * _PRIOR_PAIR_COUNT
    mated_mean = max(weighted_sum / (len(intra_z_scores) + _PRIOR_PAIR_COUNT), _MIN_MATED_MEAN_Z)
    mated_std = _MATED_STD_RATIO * mated_mean
    mated_log_likelihood = -((_Z_SCORE_GRID - mated_mean).clip(max=0) ** 2) / (2 * mated_std**2) - np.log(mated_std)
    impostor_log_likelihood = -(_Z_SCORE_GRID**2) / (2 * _IMPOSTOR_STD_Z**2) - np.log(_IMPOSTOR_STD_Z)
    # If few walks have been merged so far, a further match is more likely to be false.
    repeat_rate = (walk_count - cluster_count + 1) / walk_count
    log_prior_odds = np.log(repeat_rate / max(cluster_count - 1, 1))
    log_odds = mated_log_likelihood - impostor_log_likelihood + log_prior_odds
    threshold = np.interp(_MIN_LOG_ODDS, log_odds, _Z_SCORE_GRID)
    relaxation = cluster_sizes.mean() ** 2 * max(_MIN_BUDGETED_CLUSTERS / cluster_count, 1)
    max_fpir = min(_SINGLETON_MERGE_FPIR * relaxation, MAX_FAR)
    return float(max(threshold, _MIN_THRESHOLD_Z, compute_z_threshold(max_fpir, max(cluster_count - 1, 1))))


def compute_min_similarity(intra_similarities: np.ndarray) -> float:
    """Return the minimum cosine similarity for a merge, or -inf if `intra_similarities` is empty.

    If each subject's walks are nearly identical, an impostor can have a high z-score and still be far below the mated
    similarity.

    Args:
        intra_similarities: mean pairwise similarity within each cluster of two or more walks.
    """
    if not len(intra_similarities):
        return -np.inf
    intra_distance = 1 - float(np.quantile(intra_similarities, _INTRA_SIMILARITY_QUANTILE))
    return 1 - _MAX_DISTANCE_RATIO * max(intra_distance, _MIN_INTRA_DISTANCE)
