"""Estimation of an `ImpostorScoreModel` from the embeddings of simulated capture sessions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gaitprint.scoring.impostor_model import (
    TAIL_RATES,
    ImpostorScoreModel,
    compute_covariate_features,
    compute_fisher_z,
)
from gaitprint.scoring.whitening import COARSE_FEATURE_COUNT, WhitenedEmbeddings, Whitening, combine_bias_estimates
from gaitprint.training.calibration.sampling import Session
from gaitprint.utils.linalg import compute_class_means, compute_within_class_axes, l2_normalize

_WHITENING_REGULARIZATION = 2e-3
"""A fraction of the total within-subject variance. Axes with much less variance are almost unchanged."""
_MIN_WALKS_PER_AXIS = 6
_RIDGE_PENALTIES = (0.05, 1.0)  # per walk, for the coarse features and for all features
_FOLD_COUNT = 5
_TRIALS_PER_SITE = 4
_SCALE_QUANTILE = 0.98
_SCALE_QUANTILE_Z_SCORE = 2.05
_MISMATCHED_PROBE_WEIGHT = 0.6
"""Impostors under the gallery's capture conditions are the hardest, so other probes weigh less in the tail fit."""
_MISMATCH_AXIS_COUNT = 24
_LEADING_AXIS_COUNT = 96
_SCATTER_SHRINKAGE = 0.1
"""Shrinks the between-subject scatter toward a scaled identity, because it is estimated from few subjects."""
_IRLS_ITERATIONS = 50

type SessionIndices = dict[int, list[int]]
"""The row indices of one subject's walks at one site, keyed by `Session`."""


@dataclass(frozen=True, eq=False)
class SimulatedEmbeddings:
    """`embeddings` of shape (walks, features), with the subject ID, site index and `Session` of each walk."""

    embeddings: np.ndarray
    subject_ids: np.ndarray
    sites: np.ndarray
    sessions: np.ndarray


@dataclass(frozen=True, eq=False)
class _Trial:
    """One simulated gallery with its probes.

    Attributes:
        impostor_mask: whether each pair is non-mated, shape (probes, gallery).
        has_enrollment_conditions: whether each probe has the capture conditions of enrollment, shape (probes,).
        cohort_mask: which cohort subjects may normalize each pair, shape (probes, gallery, cohort).
    """

    probes: WhitenedEmbeddings
    gallery: WhitenedEmbeddings
    impostor_mask: np.ndarray
    has_enrollment_conditions: np.ndarray
    cohort: WhitenedEmbeddings
    cohort_mask: np.ndarray


def fit_impostor_model(
    independent_walks: SimulatedEmbeddings, site_walks: SimulatedEmbeddings, max_axes: int
) -> ImpostorScoreModel:
    """Fit a whitening of up to `max_axes` axes to `independent_walks`, and the score statistics to `site_walks`.

    The two sets use different cameras, so the statistics are valid for cameras unknown to the whitening.
    """
    whitening = _fit_whitening(independent_walks, max_axes)
    whitening, out_of_fold_bias = _fit_bias(whitening, site_walks)
    whitened = replace(whitening.whiten_embeddings(site_walks.embeddings), bias=out_of_fold_bias)
    trials = list(_sample_trials(whitened, site_walks, np.random.default_rng(0)))
    mismatch_axes = _fit_mismatch_axes(whitening, independent_walks, site_walks)
    model = _fit_location_and_scale(whitening, mismatch_axes, trials)
    model = _fit_cohort_normalization(model, trials)
    return _fit_tail_quantiles(model, trials)


def _fit_whitening(walks: SimulatedEmbeddings, max_axes: int) -> Whitening:
    embeddings = l2_normalize(walks.embeddings)
    _, labels = np.unique(walks.subject_ids, return_inverse=True)
    axis_count = min(max_axes, len(embeddings) // _MIN_WALKS_PER_AXIS)
    axes, shrinkage = compute_within_class_axes(embeddings, labels, axis_count, _WHITENING_REGULARIZATION)
    return Whitening(embeddings.mean(axis=0), axes, shrinkage, np.zeros(0))


def _fit_mismatch_axes(
    whitening: Whitening, independent_walks: SimulatedEmbeddings, site_walks: SimulatedEmbeddings
) -> np.ndarray:
    """Return the axes that maximize within-subject scatter across cameras over between-subject scatter at a site."""

    def compute_within_group_scatter(embeddings: np.ndarray, groups: np.ndarray) -> np.ndarray:
        coordinates = whitening.decompose_embeddings(embeddings)[1][:, :_LEADING_AXIS_COUNT]
        _, labels = np.unique(groups, return_inverse=True)
        residuals = coordinates - compute_class_means(coordinates, labels)[labels]
        return residuals.T @ residuals / len(residuals)

    is_matched = site_walks.sessions <= Session.SAME_CONDITIONS
    camera_scatter = compute_within_group_scatter(independent_walks.embeddings, independent_walks.subject_ids)
    subject_scatter = compute_within_group_scatter(site_walks.embeddings[is_matched], site_walks.sites[is_matched])
    shrinkage_target = np.eye(len(subject_scatter)) * subject_scatter.diagonal().mean()
    inverse_factor = np.linalg.inv(np.linalg.cholesky(subject_scatter + _SCATTER_SHRINKAGE * shrinkage_target)).T
    eigenvectors = np.linalg.eigh(inverse_factor.T @ camera_scatter @ inverse_factor).eigenvectors
    return inverse_factor @ eigenvectors[:, -_MISMATCH_AXIS_COUNT:]


def _fit_bias(whitening: Whitening, walks: SimulatedEmbeddings) -> tuple[Whitening, np.ndarray]:
    """Return `whitening` with fitted `bias_weights`, and the out-of-fold bias of each of `walks`.

    The ridge regression target is the square root of a walk's mean impostor score under matched capture conditions.
    Folds are split by site, so the out-of-fold bias has the same error as at a new camera.
    """
    vectors, _, features = whitening.decompose_embeddings(walks.embeddings)
    indices_per_site, mean_scores_per_site = [], []
    for site in np.unique(walks.sites):
        indices = np.flatnonzero((walks.sites == site) & (walks.sessions <= Session.SAME_CONDITIONS))
        impostor_mask = walks.subject_ids[indices, None] != walks.subject_ids[indices]
        score_sums = (vectors[indices] @ vectors[indices].T * impostor_mask).sum(axis=1)
        indices_per_site.append(indices)
        mean_scores_per_site.append(score_sums / np.maximum(impostor_mask.sum(axis=1), 1))
    training_indices = np.concatenate(indices_per_site)
    targets = np.sqrt(np.concatenate(mean_scores_per_site).clip(min=0))

    def solve_ridge(training_mask: np.ndarray) -> np.ndarray:
        training_features = features[training_indices[training_mask]]
        weights = np.zeros((features.shape[1], 2))
        for column, feature_count in enumerate((COARSE_FEATURE_COUNT, features.shape[1])):
            design = training_features[:, :feature_count]
            penalty = np.diag(_RIDGE_PENALTIES[column] * len(design) * design.var(axis=0) + 1e-9)
            solution = np.linalg.solve(design.T @ design + penalty, design.T @ targets[training_mask])
            weights[:feature_count, column] = solution
        return weights

    folds = walks.sites % _FOLD_COUNT
    weights_by_fold = np.array([solve_ridge(folds[training_indices] != fold) for fold in range(_FOLD_COUNT)])
    out_of_fold_bias = combine_bias_estimates(np.vecmat(features, weights_by_fold[folds]))
    return replace(whitening, bias_weights=solve_ridge(np.ones(len(training_indices), bool))), out_of_fold_bias


def _sample_trials(
    whitened: WhitenedEmbeddings, walks: SimulatedEmbeddings, rng: np.random.Generator
) -> Iterator[_Trial]:
    """Yield `_TRIALS_PER_SITE` trials for each site in `walks` that has at least three enrolled subjects."""
    sites = [group_by_subject_and_session(walks, site) for site in np.unique(walks.sites)]
    sites = [subjects for subjects in sites if len(subjects) > 2]
    for subjects in sites * _TRIALS_PER_SITE:
        yield _sample_trial(whitened, subjects, rng)


def _sample_trial(
    whitened: WhitenedEmbeddings, subjects: dict[str, SessionIndices], rng: np.random.Generator
) -> _Trial:
    """Return a trial on `subjects`, with a random cohort size and random walk counts per probe and per reference."""
    probes = [
        (subject_id, session, indices[: rng.choice([1, 1, 2])])
        for subject_id, sessions in subjects.items()
        for session, indices in sessions.items()
        if session != Session.ENROLLMENT
    ]
    probes += [
        (subject_id, Session.SAME_CONDITIONS, _merge_with_enrollment(sessions, Session.SAME_CONDITIONS))
        for subject_id, sessions in subjects.items()
        if rng.random() < 0.3
    ]
    extra_sessions = [Session.ENROLLMENT, Session.SAME_CONDITIONS, Session.CAMERA_CHANGE]
    extra_session = int(rng.choice(extra_sessions, p=[0.75, 0.15, 0.1]))
    references = [
        _merge_with_enrollment(sessions, extra_session)[: rng.choice([1, 2, 2, 4, 4])] for sessions in subjects.values()
    ]
    cohort_size = rng.choice([2, 4, len(subjects), len(subjects)])
    cohort = [sessions[Session.ENROLLMENT] for sessions in subjects.values()][:cohort_size]
    gallery_ids = np.array(list(subjects))
    cohort_ids = gallery_ids[:cohort_size]
    probe_ids = np.array([subject_id for subject_id, _, _ in probes])
    return _Trial(
        probes=_aggregate_groups(whitened, [indices for _, _, indices in probes]),
        gallery=_aggregate_groups(whitened, references),
        impostor_mask=probe_ids[:, None] != gallery_ids,
        has_enrollment_conditions=np.array([session == Session.SAME_CONDITIONS for _, session, _ in probes]),
        cohort=_aggregate_groups(whitened, cohort),
        # A real impostor is not enrolled, so the cohort excludes the probe's subject as well as the reference's.
        cohort_mask=(gallery_ids[:, None] != cohort_ids) & (probe_ids[:, None, None] != cohort_ids),
    )


def group_by_subject_and_session(walks: SimulatedEmbeddings, site: int) -> dict[str, SessionIndices]:
    """Return the row indices of `walks` at `site`, for the subjects that have an enrollment session."""
    subjects: dict[str, SessionIndices] = {}
    for index in np.flatnonzero(walks.sites == site).tolist():
        sessions = subjects.setdefault(walks.subject_ids[index], {})
        sessions.setdefault(walks.sessions[index], []).append(index)
    return {subject_id: sessions for subject_id, sessions in subjects.items() if Session.ENROLLMENT in sessions}


def _merge_with_enrollment(sessions: SessionIndices, session: int) -> list[int]:
    return list(dict.fromkeys(sessions[Session.ENROLLMENT] + sessions.get(session, [])))


def _aggregate_groups(whitened: WhitenedEmbeddings, groups: Sequence[list[int]]) -> WhitenedEmbeddings:
    indices = [index for group in groups for index in group]
    return whitened[indices].aggregate_samples([len(group) for group in groups])


def _fit_location_and_scale(
    whitening: Whitening, mismatch_axes: np.ndarray, trials: list[_Trial]
) -> ImpostorScoreModel:
    """Return a model with the location and scale of impostor scores fitted, and placeholders in its other fields."""
    design = np.vstack(
        [
            compute_covariate_features(trial.probes, trial.gallery, mismatch_axes)[trial.impostor_mask]
            for trial in trials
        ]
    )
    scores = np.concatenate(
        [compute_fisher_z(trial.probes.vectors @ trial.gallery.vectors.T)[trial.impostor_mask] for trial in trials]
    )
    location_weights = _fit_quantile_regression(design, scores, 0.5)
    upper_weights = _fit_quantile_regression(design, scores, _SCALE_QUANTILE)
    scale_weights = (upper_weights - location_weights) / _SCALE_QUANTILE_Z_SCORE
    return ImpostorScoreModel(
        whitening=whitening,
        mismatch_axes=mismatch_axes,
        location_weights=location_weights,
        scale_weights=scale_weights,
        min_scale=np.maximum(np.quantile(design @ scale_weights, 0.02), 0.01),
        residual_weights=np.zeros(2),
        expected_mean_square=np.ones(()),
        tail_quantiles=np.zeros(0),
    )


def _fit_cohort_normalization(model: ImpostorScoreModel, trials: list[_Trial]) -> ImpostorScoreModel:
    """Return `model` with `residual_weights` and `expected_mean_square` fitted to `trials`."""
    features, targets = [], []
    for trial in trials:
        statistics = model.score_pairs(trial.probes, trial.gallery)
        residuals = model.compute_cohort_residuals(trial.probes, trial.gallery, trial.cohort, trial.cohort_mask)[0]
        scaled_residuals: np.ndarray = residuals / statistics.scales[..., None]
        features.append(scaled_residuals[trial.impostor_mask])
        targets.append(statistics.normalized_scores[trial.impostor_mask])
    model = replace(model, residual_weights=np.linalg.lstsq(np.vstack(features), np.concatenate(targets))[0])
    square_sum, pair_count = np.sum([model.compute_scatter(trial.gallery) for trial in trials], axis=0)
    return replace(model, expected_mean_square=np.asarray(square_sum / pair_count))


def _fit_tail_quantiles(model: ImpostorScoreModel, trials: list[_Trial]) -> ImpostorScoreModel:
    """Return `model` with `tail_quantiles` fitted without and with cohort normalization.

    The second row is used for a cohort weight of 1, although it is measured at lower weights.
    """
    base_scores, cohort_scores, cohort_weights = [], [], []
    for trial in trials:
        mask = trial.impostor_mask
        base_scores.append(model.score_pairs(trial.probes, trial.gallery).normalized_scores[mask])
        statistics = model.score_pairs_with_cohort(trial.probes, trial.gallery, trial.cohort, trial.cohort_mask)
        scale_factor = model.compute_scale_factor(model.compute_scatter(trial.cohort))
        cohort_scores.append((statistics.normalized_scores / scale_factor)[mask])
        cohort_weights.append(np.broadcast_to(statistics.cohort_weight, mask.shape)[mask])
    cohort_weight = np.concatenate(cohort_weights)
    has_strong_cohort = cohort_weight >= np.median(cohort_weight)
    sample_weights = np.concatenate([_compute_sample_weights(trial) for trial in trials])
    base_tail = _compute_tail_quantiles(np.concatenate(base_scores), sample_weights)
    cohort_tail = _compute_tail_quantiles(np.concatenate(cohort_scores), sample_weights * has_strong_cohort)
    ramp = 0.1 * np.arange(len(TAIL_RATES))  # keeps the quantiles strictly increasing when there are few subjects
    tail_quantiles = np.maximum.accumulate(np.array([base_tail, cohort_tail]) - ramp, axis=1) + ramp
    return replace(model, tail_quantiles=tail_quantiles)


def _compute_sample_weights(trial: _Trial) -> np.ndarray:
    """Return one weight per non-mated pair in `trial`."""
    probe_weights = np.where(trial.has_enrollment_conditions, 1, _MISMATCHED_PROBE_WEIGHT)
    return probe_weights.repeat(trial.impostor_mask.sum(axis=1))


def _compute_tail_quantiles(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.quantile(scores, 1 - np.array(TAIL_RATES), weights=weights, method="inverted_cdf")


def _fit_quantile_regression(design: np.ndarray, targets: np.ndarray, quantile: float) -> np.ndarray:
    """Return the coefficients on `design` that predict the given `quantile` of `targets`.

    Uses iteratively reweighted least squares, which takes a second where linear programming takes minutes.
    """
    weights = np.ones(len(targets))
    for _ in range(_IRLS_ITERATIONS):
        weighted_design = design * weights[:, None]
        coefficients = np.linalg.lstsq(weighted_design.T @ design, weighted_design.T @ targets)[0]
        residuals = targets - design @ coefficients
        weights = np.where(residuals > 0, quantile, 1 - quantile) / np.maximum(np.abs(residuals), 2e-3)
    return coefficients
