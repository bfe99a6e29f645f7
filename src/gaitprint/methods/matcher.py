"""Probe-to-gallery scoring, shared by galleries and evaluation."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.errors import InputError, UsageError
from gaitprint.methods.base import Method
from gaitprint.methods.classifiers import ArrayCache, Descriptors, GalleryFeatures, Scorer, compute_uncached
from gaitprint.methods.published.flow_cnn import BODY_FLOW, is_body_flow_model
from gaitprint.utils.onnx_model import BUNDLED_MODEL_DIRECTORY, OnnxModel

FeatureSet = tuple[Descriptors, ...]
"""The descriptors of one walk for each method of a `MatcherConfig`."""


@dataclass(frozen=True)
class MatcherConfig:
    """One or more `methods`, each with its classifier in `classifiers`. The scores of several methods are fused.

    Attributes:
        synthetic: whether 'synthetic' was chosen as the model; see `is_synthetic`.
    """

    methods: tuple[Method, ...]
    classifiers: tuple[str, ...]
    synthetic: bool = False

    def __post_init__(self) -> None:
        for method, classifier in zip(self.methods, self.classifiers, strict=True):
            if classifier not in method.classifiers:
                remedy = f"use one of {', '.join(method.classifiers)}"
                raise UsageError(method.name, f"has no classifier '{classifier}'", remedy)

    def with_classifier(self, classifier: str) -> MatcherConfig:
        """Return a copy in which every method uses `classifier`."""
        return replace(self, classifiers=(classifier,) * len(self.methods))

    @property
    def name(self) -> str:
        """The configuration in `--method` syntax, such as 'geni', 'gei:direct' or 'stridenet+pfm'."""
        return "+".join(
            method.name if classifier == method.default_classifier else f"{method.name}:{classifier}"
            for method, classifier in zip(self.methods, self.classifiers, strict=True)
        )

    @property
    def fusion_weights(self) -> list[float]:
        """The weight of each method, fitted relative to stridenet's weight of 1. An unlisted method also gets 1."""
        weights = json.loads((BUNDLED_MODEL_DIRECTORY / "fusion.json").read_bytes()) if len(self.methods) > 1 else {}
        return [weights.get(get_fusion_key(method), 1.0) for method in self.methods]

    @property
    def flow_size(self) -> int:
        return max(method.flow_size for method in self.methods)

    @property
    def min_fps(self) -> float | None:
        """The highest `Method.min_fps` in `methods`, or None if any of them requires every frame."""
        rates = [method.min_fps for method in self.methods if method.min_fps]
        return max(rates) if len(rates) == len(self.methods) else None

    @property
    def custom_model(self) -> OnnxModel | None:
        """The first model in `methods` that is not bundled with gaitprint, or None."""
        models = (method.network for method in self.methods)
        return next((model for model in models if model and not model.is_bundled), None)

    @property
    def is_synthetic(self) -> bool:
        """Whether every bundled network used with this configuration must be one trained on no real person."""
        return self.synthetic or any(method.network and method.network.is_synthetic_variant for method in self.methods)

    def extract_features(self, walk: Walk) -> FeatureSet:
        """Return the descriptors of `walk` for each method."""
        return tuple(method.describe(walk) for method in self.methods)

    def validate_flow_source(self, walk: Walk, gallery_from_video: bool) -> None:
        """Raise `InputError` if a method uses optical flow and `walk.from_video` differs from `gallery_from_video`."""
        if self.flow_size and walk.from_video != gallery_from_video:
            expected, actual = ("video", "silhouettes") if gallery_from_video else ("silhouettes", "video")
            cause = f"{self.name} cannot compare flow from {actual} with reference flow from {expected}"
            raise InputError(walk.source, cause, f"use {expected} as input")


def get_fusion_key(method: Method) -> str:
    """Return the key of `method` in fusion.json. The bundled flow-cnn is far stronger than one on silhouettes."""
    return f"{method.name}/{BODY_FLOW}" if is_body_flow_model(method.network) else method.name


def fuse_scores(scores: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    """Return the weighted mean of the methods' `scores`, each z-normalized per probe to put them on one scale.

    Args:
        scores: one array of shape (probe_count, walk_count) per item of `weights`.
    """
    normalized_scores = [
        (matrix - matrix.mean(axis=1, keepdims=True)) / (matrix.std(axis=1, keepdims=True) + 1e-9) for matrix in scores
    ]
    return np.average(normalized_scores, axis=0, weights=weights)


def _prefix_cache_keys(prefix: str, get_or_compute: ArrayCache) -> ArrayCache:
    return lambda key, compute: get_or_compute(f"{prefix}/{key}", compute)


class Matcher:
    """The classifiers of a `MatcherConfig`, fitted on a gallery.

    Args:
        gallery: for each method of `config`, the descriptors of each gallery walk.
        subject_ids: the subject of each gallery walk.
        get_or_compute: the cache for fitted parameters.

    Attributes:
        subject_ids: the distinct subject IDs, sorted.
        labels: for each gallery walk, the index of its subject in the attribute `subject_ids`.
    """

    def __init__(
        self,
        config: MatcherConfig,
        gallery: Sequence[Sequence[Descriptors]],
        subject_ids: Sequence[str],
        get_or_compute: ArrayCache = compute_uncached,
    ) -> None:
        self.subject_ids = sorted(set(subject_ids))
        index_by_id = {subject_id: index for index, subject_id in enumerate(self.subject_ids)}
        self.labels = np.array([index_by_id[subject_id] for subject_id in subject_ids])
        self._walk_order = np.argsort(self.labels, kind="stable")
        self._subject_offsets = np.flatnonzero(np.diff(self.labels[self._walk_order], prepend=-1))
        self._fusion_weights = config.fusion_weights
        self.scorers: list[Scorer] = []
        for method, classifier, descriptors in zip(config.methods, config.classifiers, gallery, strict=True):
            cache = _prefix_cache_keys(f"{method.fingerprint}:{classifier}", get_or_compute)
            features = GalleryFeatures(descriptors, self.labels, is_fused=len(gallery) > 1, get_or_compute=cache)
            self.scorers.append(method.classifiers[classifier](features))

    def score_walks(self, probes: Sequence[FeatureSet]) -> np.ndarray:
        """Score `probes` against each gallery walk; shape (probe_count, walk_count)."""
        probes_by_method = zip(*probes, strict=True)
        scores = [scorer(descriptors) for scorer, descriptors in zip(self.scorers, probes_by_method, strict=True)]
        return scores[0] if len(scores) == 1 else fuse_scores(scores, self._fusion_weights)

    def get_walk_indices(self, subject_index: int) -> np.ndarray:
        """Return the indices of the gallery walks whose label is `subject_index`."""
        start = self._subject_offsets[subject_index]
        stop = self._subject_offsets[subject_index + 1] if subject_index + 1 < len(self.subject_ids) else None
        return self._walk_order[start:stop]

    def reduce_by_subject(self, walk_scores: np.ndarray) -> np.ndarray:
        """Return each subject's maximum of `walk_scores`: (probe_count, walk_count) -> (probe_count, subject_count)."""
        return np.maximum.reduceat(walk_scores[:, self._walk_order], self._subject_offsets, axis=1)
