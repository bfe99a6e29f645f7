"""Estimation of `BackendWeights` from the embeddings of simulated sites, by the protocol of `evaluate --cohort`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from gaitprint.methods.base import Method
from gaitprint.scoring.adaptive_norm import compute_impostor_levels
from gaitprint.scoring.backend import ScoreBackend
from gaitprint.scoring.cohort import Cohort
from gaitprint.scoring.model_prior import ModelPrior
from gaitprint.scoring.pretrained import create_prior, load_impostor_model, load_weights
from gaitprint.scoring.weights import BackendWeights
from gaitprint.training.calibration.fitting import (
    SessionIndices,
    SimulatedEmbeddings,
    group_by_subject_and_session,
)
from gaitprint.training.calibration.sampling import Session

_TRIALS_PER_SITE = 4
_ENROLLED_COUNT = 4
_POPULATION_FRACTION_RANGE = (0.4, 0.75)
"""The fraction of a site's subjects in a trial's cohort. The others are its first-time impostors."""
_TAIL_QUANTILE = 0.98
_REAL_SITE_SCALE_RATIO = 1.11
"""Impostor scores spread this much further at the hardest real sites than over all simulated ones."""
_IMPOSTOR_CLASS_WEIGHT = 150
"""The prior odds against a mated pair, which make the regression optimal at an FMR below 1%."""
_MIN_COHORT_WEIGHT = 0.5
_MIN_IMPOSTOR_PAIRS = 1000
"""Fewer do not determine `_TAIL_QUANTILE`, so the method keeps its current normalization."""
_WEIGHT_DECIMALS = 4


@dataclass(frozen=True, eq=False)
class _Trial:
    """The `probes` of one session, which are compared with the `enrolled` subjects of a site with `cohort`.

    Attributes:
        is_mated: shape (probe_count, enrolled_count).
        is_impostor: the same shape; true if the probe's subject is not in the cohort.
    """

    session: Session
    enrolled: dict[str, np.ndarray]
    cohort: Cohort
    probes: list[np.ndarray]
    is_mated: np.ndarray
    is_impostor: np.ndarray

    def split_by_label(self, column: int, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mated and the impostor rows of `values`, which are per probe, for the subject at `column`."""
        is_mated: np.ndarray = self.is_mated[:, column]
        is_impostor: np.ndarray = self.is_impostor[:, column]
        return values[is_mated], values[is_impostor]


def fit_backend_weights(method: Method, site_walks: SimulatedEmbeddings) -> BackendWeights:
    """Fit the cohort normalization of `method` and then its likelihood ratio to `site_walks`.

    A method without an impostor score model keeps its normalization, since its prior cannot separate the subjects of a
    cohort well enough for a fit to hold on other cameras. If no site has enough subjects, no weight changes.
    """
    rng = np.random.default_rng(0)
    sites = [group_by_subject_and_session(site_walks, site) for site in np.unique(site_walks.sites)]
    trials = [
        trial
        for subjects in sites * _TRIALS_PER_SITE
        if len(subjects) > 2 * _ENROLLED_COUNT
        for trial in _sample_trials(method, site_walks.embeddings, subjects, rng)
    ]
    weights = load_weights(method)
    if not trials:
        return weights
    if load_impostor_model(method):
        weights = _fit_normalization(method, trials, weights)
    return _fit_likelihood_ratio(method, trials, weights)


def _sample_trials(
    method: Method, embeddings: np.ndarray, subjects: dict[str, SessionIndices], rng: np.random.Generator
) -> Iterator[_Trial]:
    """Yield a trial with the conditions of enrollment and one with changed conditions, on a random population."""
    subject_ids = rng.permutation(list(subjects)).tolist()
    population_count = max(round(rng.uniform(*_POPULATION_FRACTION_RANGE) * len(subjects)), _ENROLLED_COUNT)
    enrolled_ids, impostor_ids = subject_ids[:_ENROLLED_COUNT], subject_ids[population_count:]
    enrolled = {subject_id: embeddings[subjects[subject_id][Session.ENROLLMENT]] for subject_id in enrolled_ids}
    changed_session = Session(int(rng.integers(Session.CLOTHING_CHANGE, len(Session))))
    for session in (Session.SAME_CONDITIONS, changed_session):
        cohort_indices = [
            index
            for subject_id in subject_ids[:population_count]
            for walk_session, indices in subjects[subject_id].items()
            if subject_id not in enrolled or walk_session not in (Session.ENROLLMENT, session)
            for index in indices
        ]
        probes = [
            (subject_id, embeddings[index, None])
            for subject_id in enrolled_ids + impostor_ids
            for index in subjects[subject_id].get(session, ())
        ]
        if probes:
            is_mated = np.array([subject_id for subject_id, _ in probes])[:, None] == np.array(enrolled_ids)
            is_impostor = np.broadcast_to(~is_mated.any(axis=1, keepdims=True), is_mated.shape)
            cohort = Cohort.from_embeddings(method, embeddings[cohort_indices])
            yield _Trial(session, enrolled, cohort, [probe for _, probe in probes], is_mated, is_impostor)


def _create_backend(method: Method, trial: _Trial, weights: BackendWeights) -> ScoreBackend:
    prior = create_prior(method, list(trial.enrolled.values()))
    assert prior is not None
    return ScoreBackend(prior, weights, trial.enrolled, trial.cohort.embeddings)


def _fit_normalization(method: Method, trials: list[_Trial], weights: BackendWeights) -> BackendWeights:
    """Return `weights` with `cohort_z` fitted to `trials`.

    A logistic regression combines the features. Its output is standardized on the impostors that have the conditions of
    enrollment, since those score highest.
    """
    mated: list[np.ndarray] = []
    impostors: list[np.ndarray] = []
    matched_impostors: list[np.ndarray] = []
    for trial in trials:
        for column, features in _compute_cohort_features(trial, _create_backend(method, trial, weights)):
            mated_features, impostor_features = trial.split_by_label(column, features)
            mated.extend(mated_features)
            impostors.extend(impostor_features)
            if trial.session == Session.SAME_CONDITIONS:
                matched_impostors.extend(impostor_features)
    if len(matched_impostors) < _MIN_IMPOSTOR_PAIRS:
        return weights
    coefficients = _fit_log_odds(np.array(mated), np.array(impostors), _IMPOSTOR_CLASS_WEIGHT)
    median, upper = np.quantile(np.array(matched_impostors) @ coefficients, [0.5, _TAIL_QUANTILE])
    coefficients[0] -= median
    scale = _REAL_SITE_SCALE_RATIO * (upper - median) / NormalDist().inv_cdf(_TAIL_QUANTILE)
    return replace(weights, cohort_z=_round_weights(coefficients / scale))


def _compute_cohort_features(trial: _Trial, backend: ScoreBackend) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index of each enrolled subject of `trial` whom the cohort covers, and the features of its probes."""
    prior, probes = backend.prior, backend.pool_samples(trial.probes)
    assert isinstance(prior, ModelPrior)
    for column, (subject_id, embeddings) in enumerate(trial.enrolled.items()):
        reference = backend.pool_samples([embeddings], subject_id)
        if not probes.neighborhoods or not reference.neighborhoods:
            return
        if reference.neighborhoods.cohort_weights[0] >= _MIN_COHORT_WEIGHT:
            levels = compute_impostor_levels(probes.neighborhoods, reference.neighborhoods)
            z_scores = prior.calibrate_pairs(
                probes.batch, reference.batch, reference.is_other_subject, has_camera_margin=True
            ).z_scores
            yield column, prior.compute_cohort_features(probes.vectors, reference.vectors, levels, z_scores)[:, 0]


def _fit_likelihood_ratio(method: Method, trials: list[_Trial], weights: BackendWeights) -> BackendWeights:
    """Return `weights` with `log10_lr` and `mated_z` fitted to the z-scores of `trials`."""
    mated_scores: list[float] = []
    impostor_scores: list[float] = []
    for trial in trials:
        backend = _create_backend(method, trial, weights)
        probes = backend.pool_samples(trial.probes)
        for column, (subject_id, embeddings) in enumerate(trial.enrolled.items()):
            z_scores = backend.compare_pooled(probes, backend.pool_samples([embeddings], subject_id)).z_scores[:, 0]
            mated_z_scores, impostor_z_scores = trial.split_by_label(column, z_scores)
            mated_scores.extend(mated_z_scores)
            impostor_scores.extend(impostor_z_scores)
    mated, impostors = (np.vander(scores, 2, increasing=True) for scores in (mated_scores, impostor_scores))
    # With equal class weights, the log-odds are the log-likelihood ratio.
    log10_lr = _fit_log_odds(mated, impostors, impostor_weight=1) / np.log(10)
    mated_z = np.array([np.mean(mated_scores), np.std(mated_scores)])
    return replace(weights, log10_lr=_round_weights(log10_lr), mated_z=_round_weights(mated_z))


def _fit_log_odds(mated: np.ndarray, impostors: np.ndarray, impostor_weight: float) -> np.ndarray:
    """Return the coefficients of a logistic regression that separates the feature rows `mated` from `impostors`.

    Args:
        impostor_weight: the total weight of `impostors`, relative to that of `mated`.
    """
    from sklearn.linear_model import LogisticRegression

    class_weights = {1: 1.0, 0: impostor_weight * len(mated) / len(impostors)}
    regression = LogisticRegression(fit_intercept=False, class_weight=class_weights, solver="newton-cholesky")
    return regression.fit(np.vstack([mated, impostors]), np.repeat([1, 0], [len(mated), len(impostors)])).coef_[0]


def _round_weights(values: Iterable[float]) -> tuple[Any, ...]:
    return tuple(round(float(value), _WEIGHT_DECIMALS) for value in values)
