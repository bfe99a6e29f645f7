"""Dataclass fields that declare their own distribution. The default of each field is its typical value."""

import math
from collections.abc import Callable
from dataclasses import field, fields
from typing import Any

import numpy as np

MAX_Z_SCORE = 2.8
"""Normal draws are clipped here, because the far tails give impossible bodies."""
_SAMPLER_KEY = "sampler"


def sample_z_scores(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return standard normal draws of `shape`, clipped to `MAX_Z_SCORE`."""
    return rng.standard_normal(shape).clip(-MAX_Z_SCORE, MAX_Z_SCORE)


def sample_z_score(rng: np.random.Generator) -> float:
    """Return one standard normal draw, clipped to `MAX_Z_SCORE`."""
    return min(max(rng.standard_normal(), -MAX_Z_SCORE), MAX_Z_SCORE)


def declare_normal(mean: float, std: float) -> Any:
    """Declare a normally distributed field whose default is `mean`."""
    return _declare_field(mean, lambda rng: mean + std * sample_z_score(rng))


def declare_log_normal(median: float, log_std: float) -> Any:
    """Declare a log-normally distributed field whose default is `median`."""
    return _declare_field(median, lambda rng: median * math.exp(log_std * sample_z_score(rng)))


def declare_uniform(low: float, high: float) -> Any:
    """Declare a field that is uniform in [`low`, `high`), and whose default is the midpoint."""
    return _declare_field((low + high) / 2, lambda rng: low + (high - low) * rng.random())


def declare_flag(probability: float) -> Any:
    """Declare a Boolean field that is true with `probability`, and false by default."""
    return _declare_field(False, lambda rng: rng.random() < probability)


def sample_parameters[Parameters](cls: type[Parameters], rng: np.random.Generator, **overrides: Any) -> Parameters:
    """Return an instance of the dataclass `cls` with each declared field sampled, except those in `overrides`."""
    declared = [item for item in fields(cls) if _SAMPLER_KEY in item.metadata]  # type: ignore[arg-type]
    return cls(**{item.name: item.metadata[_SAMPLER_KEY](rng) for item in declared} | overrides)


def _declare_field(default: float, sampler: Callable[[np.random.Generator], float]) -> Any:
    return field(default=default, metadata={_SAMPLER_KEY: sampler})
