"""A hidden Markov model per subject, with exemplar stances as states (Kale et al. 2004).

Implemented from secondary sources.
"""

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.features.cycles import compute_leg_signal, estimate_step_period, find_step_boundaries
from gaitprint.features.resampling import resample_walk
from gaitprint.methods.base import Method
from gaitprint.methods.classifiers import Descriptors, GalleryFeatures, Scorer, make_subject_scorer
from gaitprint.utils.linalg import l2_normalize

_STATE_COUNT = 6
"""States per step, not per cycle: in a side view, the left and the right step have similar silhouettes."""
_EMISSION_SCALE = 100.0
"""Decrease of a frame's log likelihood per unit of cosine distance to an exemplar."""
_TRAINING_ITERATIONS = 3
_EXEMPLAR_SMOOTHING = np.float32(1e-4)
"""Weight of every frame in every exemplar, so that a state without frames still has an exemplar."""


def _extract_descriptors(walk: Walk) -> Descriptors:
    """Return one uint8 descriptor per frame of `walk`: its initial state, from the step timing, then its pixels."""
    frames = resample_walk(walk)
    frame_count = len(frames)
    leg_signal = compute_leg_signal(frames)
    boundaries = find_step_boundaries(leg_signal) or [0]
    step_period = estimate_step_period(leg_signal)
    # The outer knots extrapolate the phase beyond the first and the last boundary at the step period.
    knot_frames = [boundaries[0] - step_period * frame_count, *boundaries, boundaries[-1] + step_period * frame_count]
    knot_phases = [-frame_count, *range(len(boundaries)), len(boundaries) - 1 + frame_count]
    step_phases = np.interp(np.arange(frame_count), knot_frames, knot_phases)
    initial_states = np.floor(step_phases * _STATE_COUNT) % _STATE_COUNT
    pixels = np.rint(255 * frames.reshape(frame_count, -1))
    return np.column_stack([initial_states, pixels]).astype(np.uint8)


def _compute_embedding(descriptors: Descriptors) -> np.ndarray:
    return descriptors[:, 1:].mean(axis=0, dtype=np.float32)


def run_viterbi(emissions: np.ndarray, transition_probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log likelihood of the best path in each cyclic left-to-right model, and the first model's path.

    Args:
        emissions: log likelihoods, shape (frame_count, model_count, state_count).
        transition_probabilities: probability of advancing to the next state, shape (model_count, state_count).
    """
    log_stay, log_advance = np.log1p(-transition_probabilities), np.log(transition_probabilities)
    path_scores, backpointers = emissions[0], []
    for emission in emissions[1:]:
        stay_scores = path_scores + log_stay
        advance_scores = np.roll(path_scores + log_advance, 1, axis=1)
        backpointers.append(advance_scores[0] > stay_scores[0])
        path_scores = np.maximum(stay_scores, advance_scores) + emission
    path = [int(path_scores[0].argmax())]
    for has_advanced in reversed(backpointers):
        path.append((path[-1] - int(has_advanced[path[-1]])) % _STATE_COUNT)
    return path_scores.max(axis=1), np.array(path[::-1])


def _compute_emissions(frames: np.ndarray, exemplars: np.ndarray) -> np.ndarray:
    """Return the log likelihoods of unit-length `frames` under `exemplars`: (frame_count, model_count, state_count)."""
    similarities = frames @ exemplars.reshape(-1, frames.shape[1]).T
    return _EMISSION_SCALE * (similarities.reshape(len(frames), -1, _STATE_COUNT) - 1)


def _fit_subject_model(walk_descriptors: list[Descriptors]) -> tuple[np.ndarray, np.ndarray]:
    """Return the exemplars and transition probabilities that Viterbi training fits to `walk_descriptors`."""
    sequences = [l2_normalize(descriptors[:, 1:]) for descriptors in walk_descriptors]
    frames = np.vstack(sequences)
    paths = [descriptors[:, 0] for descriptors in walk_descriptors]
    for _ in range(_TRAINING_ITERATIONS):
        is_in_state = np.concatenate(paths) == np.arange(_STATE_COUNT)[:, None]
        is_transition = np.concatenate([np.diff(path, append=path[-1]) != 0 for path in paths])
        exemplars = l2_normalize((is_in_state + _EXEMPLAR_SMOOTHING) @ frames)
        transitions = ((is_in_state & is_transition).sum(axis=1) + 1) / (is_in_state.sum(axis=1) + 2)
        paths = [run_viterbi(_compute_emissions(sequence, exemplars), transitions[None])[1] for sequence in sequences]
    return exemplars, transitions


def _fit_scorer(gallery: GalleryFeatures) -> Scorer:
    """Fit one model per subject of `gallery`, and return a scorer of the best path's log likelihood per frame."""
    models = map(_fit_subject_model, gallery.group_by_subject())
    exemplars, transitions = map(np.array, zip(*models, strict=True))

    def score_subjects(descriptors: Descriptors) -> np.ndarray:
        emissions = _compute_emissions(l2_normalize(descriptors[:, 1:]), exemplars)
        log_likelihoods, _ = run_viterbi(emissions, transitions)
        return log_likelihoods / len(descriptors)

    return make_subject_scorer(gallery, score_subjects)


METHOD = Method("hmm", _extract_descriptors, {"direct": _fit_scorer}, signature=_compute_embedding)
