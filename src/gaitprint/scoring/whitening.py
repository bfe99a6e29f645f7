"""Within-class whitening of embeddings, which attenuates capture conditions, and multi-sample aggregation."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from gaitprint.utils.linalg import l2_normalize

_COARSE_AXIS_COUNT = 24
_AXIS_BAND_EDGES = (8, 24, 96)
_EMBEDDING_BLOCK_COUNT = 16
_BIAS_RANGE = (0.08, 0.9)
_FINE_BIAS_RAMP = (0.35, 0.45)
"""The range of the fine bias estimate over which its weight rises from 0 to 1."""
COARSE_FEATURE_COUNT = 2 + len(_AXIS_BAND_EDGES) + _EMBEDDING_BLOCK_COUNT + 2 + _COARSE_AXIS_COUNT
"""The number of leading bias features that measure how atypical a walk is. The rest are nuisance coordinates."""
MAX_EFFECTIVE_SAMPLES = 4
"""The largest aggregate in the impostor model's training data. More walks reduce noise, but add no further weight."""


@dataclass(frozen=True)
class WhitenedEmbeddings:
    """A batch of whitened embeddings of single walks or of aggregates. Every field has the batch as its first axis.

    Attributes:
        vectors: the whitened embeddings. The dot product of two is the score that the impostor model calibrates.
        nuisance_coordinates: the projections on the whitening axes, which describe the capture conditions.
        bias: the camera's contribution to all scores. Impostors under matched conditions score about the product of
            their biases.
        aggregation_weight: 1 - 1 / n for an aggregate of n walks, with n at most `MAX_EFFECTIVE_SAMPLES`.
        intra_similarity: the mean score between the walks of an aggregate; 0 for a single walk.
        subject_counts: the number of subjects averaged in each entry.
    """

    vectors: np.ndarray
    nuisance_coordinates: np.ndarray
    bias: np.ndarray
    aggregation_weight: np.ndarray
    intra_similarity: np.ndarray
    subject_counts: np.ndarray

    def __len__(self) -> int:
        return len(self.bias)

    def __getitem__(self, indices: np.ndarray | slice | list[int]) -> WhitenedEmbeddings:
        return WhitenedEmbeddings(*(getattr(self, field.name)[indices] for field in fields(self)))

    @classmethod
    def concatenate(cls, batches: Sequence[WhitenedEmbeddings]) -> WhitenedEmbeddings:
        return cls(*(np.concatenate([getattr(batch, field.name) for batch in batches]) for field in fields(cls)))

    def aggregate_samples(self, sample_counts: Sequence[int] | None = None) -> WhitenedEmbeddings:
        """Return a renormalized aggregate of each consecutive group of `sample_counts` walks, by default of all."""
        counts = np.array([len(self)] if sample_counts is None else sample_counts)
        means = self.average_samples(counts)
        intra_similarity = (counts * np.vecdot(means.vectors, means.vectors) - 1) / np.maximum(counts - 1, 1)
        aggregation_weight = 1 - 1 / np.minimum(counts, MAX_EFFECTIVE_SAMPLES)
        norms = np.sqrt(1 - aggregation_weight * (1 - intra_similarity.clip(min=0)), dtype=np.float32)
        return replace(
            means,
            vectors=means.vectors / norms[:, None],
            aggregation_weight=aggregation_weight,
            intra_similarity=intra_similarity,
        )

    def average_samples(self, counts: np.ndarray) -> WhitenedEmbeddings:
        """Return the unnormalized mean of each consecutive group of `counts` walks; its score is their mean score."""
        offsets = np.cumsum(counts) - counts
        vectors, nuisance_coordinates, bias = (
            np.add.reduceat(values, offsets) / counts[:, None].astype(np.float32)
            for values in (self.vectors, self.nuisance_coordinates, self.bias[:, None])
        )
        zeros = np.zeros(len(counts))
        return WhitenedEmbeddings(vectors, nuisance_coordinates, bias[:, 0], zeros, zeros, zeros + 1)

    def average_subjects(self) -> WhitenedEmbeddings:
        """Return the mean of the batch as one entry, which represents all its subjects and identifies none of them."""
        means = {
            field.name: getattr(self, field.name).mean(axis=0, keepdims=True)
            for field in fields(self)
            if field.name != "subject_counts"
        }
        return WhitenedEmbeddings(**means, subject_counts=np.array([self.subject_counts.sum()]))


@dataclass(frozen=True)
class Whitening:
    """Within-class covariance normalization, where a class is one subject recorded by many simulated cameras.

    Attributes:
        axes: the nuisance axes, as columns: the directions of greatest within-subject variance.
        shrinkage: the fraction of the projection on each axis that is removed.
        bias_weights: regression weights from the bias features to the two inputs of `combine_bias_estimates`.
    """

    mean: np.ndarray
    axes: np.ndarray
    shrinkage: np.ndarray
    bias_weights: np.ndarray

    def whiten_embeddings(self, embeddings: np.ndarray) -> WhitenedEmbeddings:
        """Whiten `embeddings`, shape (walk_count, feature_count), and estimate the camera bias of each."""
        vectors, nuisance_coordinates, bias_features = self.decompose_embeddings(embeddings)
        bias = combine_bias_estimates(bias_features @ self.bias_weights)
        zeros = np.zeros(len(vectors))
        return WhitenedEmbeddings(vectors, nuisance_coordinates, bias, zeros, zeros, zeros + 1)

    def decompose_embeddings(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the unit-length whitened vectors, the nuisance coordinates and the bias features of `embeddings`."""
        centered = l2_normalize(embeddings) - self.mean
        coordinates = centered @ self.axes
        whitened = centered - (coordinates * self.shrinkage) @ self.axes.T
        vectors = l2_normalize(whitened)
        block_size, longer_block_count = divmod(vectors.shape[1], _EMBEDDING_BLOCK_COUNT)
        block_numbers = np.arange(_EMBEDDING_BLOCK_COUNT + 1)
        norms = (
            np.linalg.norm(whitened, axis=1),
            _compute_block_norms(coordinates, np.array([0, *_AXIS_BAND_EDGES, np.iinfo(int).max])),
            _compute_block_norms(vectors, block_numbers * block_size + block_numbers.clip(max=longer_block_count)),
        )
        bias_features = np.column_stack([*norms, centered @ self.mean, np.ones(len(vectors)), coordinates])
        return vectors, coordinates, bias_features


def _compute_block_norms(rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the norms of `rows` between consecutive column indices in `edges`, which may exceed the column count."""
    cumulative_squares = np.cumulative_sum(np.square(rows), axis=1, dtype=np.float64, include_initial=True)
    return np.sqrt(np.diff(cumulative_squares.take(edges, axis=1, mode="clip")), dtype=np.float32)


def combine_bias_estimates(estimates: np.ndarray) -> np.ndarray:
    """Return one camera bias per walk from the coarse and fine `estimates`, shape (walk_count, 2).

    The coarse estimate detects a camera outside the training distribution, and the fine one a known type of camera that
    raises all scores. A low fine estimate mostly reflects the subject, so it is ignored.
    """
    coarse, fine = estimates.T
    fine_weight = np.interp(fine, _FINE_BIAS_RAMP, (0, 1))
    return (coarse + fine_weight * np.maximum(fine - coarse, 0)).clip(*_BIAS_RANGE)
