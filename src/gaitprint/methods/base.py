"""The interface shared by built-in and custom recognition methods."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.features.cycles import find_gait_cycles
from gaitprint.features.resampling import resample_walk
from gaitprint.methods.classifiers import DEFAULT_CLASSIFIERS, Classifier, Descriptors, average_descriptors
from gaitprint.utils.onnx_model import OnnxModel

PREPROCESSING_VERSION = 1
"""Increment when a change to `features` or to a method alters its output, to invalidate the galleries' caches."""


@dataclass(frozen=True, eq=False)
class Method:
    """A feature extractor for walks, with its classifiers. Only `name` and `describe` are required.

    Attributes:
        describe: maps a walk to one vector, or to one descriptor per gait cycle, cuboid or frame.
        classifiers: the supported classifiers by name; the first is the default.
        flow_size: side length in pixels of the optical flow to extract from video, or 0 if silhouettes suffice.
        signature: reduces a walk's descriptors to one embedding. Decisions use the cosine similarity of embeddings.
        network: the ONNX model that the method runs, if any.
        min_fps: the frame rate that suffices for a probe that is not stored; None requires every frame.
    """

    name: str
    describe: Callable[[Walk], Descriptors] = field(repr=False)
    classifiers: Mapping[str, Classifier] = field(default_factory=DEFAULT_CLASSIFIERS.copy, repr=False)
    flow_size: int = 0
    signature: Callable[[Descriptors], np.ndarray] = field(default=average_descriptors, repr=False)
    network: OnnxModel | None = field(default=None, repr=False)
    min_fps: float | None = None
    encodes_signatures: ClassVar[bool] = True
    """Whether `encode` returns the embeddings of `signature`, which are comparable between calls."""

    @property
    def default_classifier(self) -> str:
        return next(iter(self.classifiers))

    @property
    def calibration_key(self) -> str:
        """The key under which a gallery stores this method's impostor statistics."""
        return f"{self.name}/{PREPROCESSING_VERSION}/{self.network.digest if self.network else ''}"

    @property
    def fingerprint(self) -> str:
        """The cache key of this method's descriptors. Methods with equal fingerprints compute equal descriptors."""
        return self.calibration_key

    def encode(self, walks: Walk | Iterable[Walk]) -> np.ndarray:
        """Return the float32 embeddings of `walks`.

        The shape is (feature_count,) for a single `Walk`, and (walk_count, feature_count) for an iterable.
        """
        if isinstance(walks, Walk):
            return self.encode([walks])[0]
        return self.compute_embeddings([np.atleast_2d(self.describe(walk)) for walk in walks])

    def compute_embeddings(self, walk_descriptors: Sequence[Descriptors]) -> np.ndarray:
        """Return the output of `encode` for `walk_descriptors`. It may depend on all: see `encodes_signatures`."""
        return self.compute_signatures(walk_descriptors)

    def extract_signatures(self, walks: Iterable[Walk]) -> np.ndarray:
        """Return the embeddings of `walks` that decisions use; shape (walk_count, feature_count)."""
        return self.compute_signatures([np.atleast_2d(self.describe(walk)) for walk in walks])

    def compute_signatures(self, walk_descriptors: Sequence[Descriptors]) -> np.ndarray:
        """Reduce each item of `walk_descriptors` with `signature`; float32, shape (walk_count, feature_count)."""
        if not walk_descriptors:
            return np.empty((0, 0), np.float32)
        return np.array(list(map(self.signature, walk_descriptors)), np.float32)


def make_cycle_extractor(
    compute_template: Callable[[np.ndarray], np.ndarray], preprocess: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Callable[[Walk], Descriptors]:
    """Return a feature extractor that applies `preprocess` to a walk's frames and `compute_template` to each cycle."""

    def extract_descriptors(walk: Walk) -> Descriptors:
        frames = resample_walk(walk)
        preprocessed = preprocess(frames)
        templates = [compute_template(preprocessed[cycle]).ravel() for cycle in find_gait_cycles(frames)]
        return np.array(templates, np.float32)

    return extract_descriptors
