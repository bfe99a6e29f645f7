"""The calibration pipeline: apply simulated cameras to walks, embed them, and fit the impostor score model."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.datasets.entries import Entry
from gaitprint.datasets.loading import make_picklable_options, read_entry_walks, trim_walks_to_span
from gaitprint.errors import InputError
from gaitprint.methods.base import Method
from gaitprint.methods.matcher import MatcherConfig
from gaitprint.methods.serialization import SerializedMatcherConfig
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.quality import assess
from gaitprint.scoring.impostor_model import ImpostorScoreModel
from gaitprint.scoring.weights import BackendWeights
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.masks import render_masks
from gaitprint.training.calibration.backend_fitting import fit_backend_weights
from gaitprint.training.calibration.fitting import SimulatedEmbeddings, fit_impostor_model
from gaitprint.training.calibration.sampling import (
    Capture,
    create_synthetic_captures,
    sample_independent_captures,
    sample_site_captures,
)
from gaitprint.utils.parallel import Workers

MIN_CALIBRATION_SUBJECTS = 15
"""Fewer subjects give too few non-mated pairs to estimate the 99th percentile of impostor scores."""
SITE_COUNT = 252
SYNTHETIC_SITE_COUNT = 8
INDEPENDENT_WALK_COUNT = 3400
COHORT_SITE_COUNT = 48
_SUBJECTS_PER_COHORT_SITE = 20
_MAX_WHITENING_AXES = 320
_SYNTHETIC_DURATION_S = 2.6


def fit_on_simulated_cameras(
    method: Method,
    calibration_entries: Sequence[Entry],
    training_entries: Sequence[Entry],
    read_options: Reading,
    workers: Workers,
) -> ImpostorScoreModel:
    """Return the impostor score model of `method`.

    Args:
        calibration_entries: walks of subjects that `method` was not trained on. Only these serve as impostors.
        training_entries: additional walks, used only to estimate the effect of cameras on embeddings.
    """
    rng = np.random.default_rng(0)
    all_entries = [*calibration_entries, *training_entries]
    independent_captures = sample_independent_captures(all_entries, INDEPENDENT_WALK_COUNT, rng)
    site_captures = sample_site_captures(calibration_entries, SITE_COUNT, rng)
    site_captures += create_synthetic_captures(SITE_COUNT, SYNTHETIC_SITE_COUNT)
    independent_walks = _embed_captures(method, independent_captures, read_options, workers)
    site_walks = _embed_captures(method, site_captures, read_options, workers)
    return fit_impostor_model(independent_walks, site_walks, _MAX_WHITENING_AXES)


def fit_backend_on_simulated_sites(
    method: Method, entries: Sequence[Entry], read_options: Reading, workers: Workers, site_count: int
) -> BackendWeights:
    """Fit the back end's weights for `method`, which has a prior. It must not have been trained on `entries`."""
    captures = sample_site_captures(entries, site_count, np.random.default_rng(1), _SUBJECTS_PER_COHORT_SITE)
    return fit_backend_weights(method, _embed_captures(method, captures, read_options, workers))


def _embed_captures(
    method: Method, captures: Sequence[Capture], read_options: Reading, workers: Workers
) -> SimulatedEmbeddings:
    config = SerializedMatcherConfig.from_config(MatcherConfig((method,), (method.default_classifier,)))
    embed_capture = partial(_embed_capture, config, make_picklable_options(read_options))
    records = [
        (embedding, capture.entry.name, capture.site, capture.session)
        for capture, embedding in zip(captures, workers.map(embed_capture, list(enumerate(captures))), strict=True)
        if embedding is not None
    ]
    return SimulatedEmbeddings(*map(np.array, zip(*records, strict=True)))


def _embed_capture(
    config: SerializedMatcherConfig, read_options: Reading, job: tuple[int, Capture]
) -> np.ndarray | None:
    """Return the embedding for the (seed, capture) `job`, or None if the walk is unreadable or fails quality checks."""
    seed, capture = job
    walk = _render_capture(capture, read_options, np.random.default_rng(seed))
    (method,) = config.load().methods
    return method.signature(method.describe(walk)) if walk and assess(walk).usable else None


def _render_capture(capture: Capture, read_options: Reading, rng: np.random.Generator) -> Walk | None:
    if capture.synthetic_seed is not None:
        figure = Walker.from_seed(capture.synthetic_seed)
        height_px = int(rng.integers(80, 130))
        masks = render_masks(figure, _SYNTHETIC_DURATION_S, start_s=rng.random(), height_px=height_px)
        return Walk.from_silhouettes(masks)
    try:
        walks = trim_walks_to_span(read_entry_walks(capture.entry, read_options), capture.entry.span_s)
        walk = next(iter(walks), None)
    except InputError:
        return None
    return capture.camera.simulate_capture(walk, rng) if walk and capture.camera else walk
