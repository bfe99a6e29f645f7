"""The cohort: unlabeled walks of a site, reduced to one embedding per cluster."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaitprint.methods.base import Method
from gaitprint.scoring.gaussian_prior import GaussianPrior, ImpostorPrior
from gaitprint.scoring.pretrained import create_prior
from gaitprint.scoring.prior import Prior
from gaitprint.utils.linalg import average_unit_vectors

MAX_CANDIDATE_WALKS = 3000
"""Clustering takes quadratic time and memory, so a larger input is subsampled at random first."""
_MAX_CLUSTERS = 250
_MAX_WALKS_PER_CLUSTER = 8
_MIN_LINK_Z_SCORE = 4.0
"""Walks whose mean z-score is at least this form a cluster: usually one subject in one kind of clothing."""
_SCORE_BATCH_WALKS = 250


@dataclass(frozen=True)
class Cohort:
    """One mean of `embeddings` per cluster of similar walks, so that a frequent subject counts no more than others."""

    embeddings: np.ndarray

    def __len__(self) -> int:
        return len(self.embeddings)

    @classmethod
    def from_embeddings(cls, method: Method, embeddings: np.ndarray, cameras: Sequence[str] | None = None) -> Cohort:
        """Cluster the `method` `embeddings` of unlabeled walks, and keep a sample in which `cameras` take turns."""
        if len(embeddings) < 2:
            return cls(embeddings)
        indices = np.random.default_rng(0).permutation(len(embeddings))[:MAX_CANDIDATE_WALKS]
        samples = list(embeddings[indices, None])
        prior = create_prior(method) or GaussianPrior(
            ImpostorPrior.from_summaries([GaussianPrior.summarize_subjects(samples)])
        )
        clusters: dict[int, list[int]] = {}
        for index, label in zip(indices.tolist(), _cluster_samples(samples, prior).tolist(), strict=True):
            clusters.setdefault(label, []).append(index)

        cluster_counts: Counter[str] = Counter()
        ranked_clusters = []
        for members in clusters.values():
            camera = cameras[members[0]] if cameras else ""
            cluster_counts[camera] += 1
            ranked_clusters.append((cluster_counts[camera], members[:_MAX_WALKS_PER_CLUSTER]))
        selected_clusters = sorted(ranked_clusters)[:_MAX_CLUSTERS]
        return cls(average_unit_vectors([embeddings[members] for _, members in selected_clusters]))


def _cluster_samples(samples: Sequence[np.ndarray], prior: Prior[Any]) -> np.ndarray:
    """Return a cluster label for each of `samples`, by average linkage on the z-scores of `prior`."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    references, _ = prior.pool_samples(samples)
    z_scores = np.empty((len(samples), len(samples)), np.float32)
    for start in range(0, len(samples), _SCORE_BATCH_WALKS):
        batch = slice(start, start + _SCORE_BATCH_WALKS)
        z_scores[batch] = prior.score_pairs(prior.pool_samples(samples[batch])[0], references)
    max_z_score = float(z_scores.max())
    tree = linkage(squareform(max_z_score - z_scores, checks=False), "average")
    return fcluster(tree, max_z_score - _MIN_LINK_Z_SCORE, "distance")
