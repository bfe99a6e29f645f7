"""Average-linkage agglomerative clustering of walks, on z-scores relative to the impostor distribution."""

import math
from collections.abc import Sequence

import numpy as np

from gaitprint.clustering.constraints import AppearanceModel, find_cannot_link_pairs, group_by_track
from gaitprint.clustering.summaries import WalkSummary
from gaitprint.clustering.threshold import compute_merge_threshold, compute_min_similarity
from gaitprint.methods.base import Method
from gaitprint.scoring.backend import PooledSamples, ScoreBackend
from gaitprint.scoring.cohort import Cohort
from gaitprint.utils.linalg import compute_intra_similarities

_MAX_COHORT_WALKS = 1000
_MAX_COHORT_CLUSTERS = 128
"""Every merge candidate is scored against each cohort cluster in every round, so this bounds the running time."""
_MAX_INTRA_PAIRS = 100
"""Number of pairs of walks within clusters from which the mean mated z-score is estimated."""
_SHORTLIST_CLUSTERS = 6
"""Number of merge candidates per cluster that are scored by the back end."""
_SIMILARITY_BATCH_CLUSTERS = 512
_Z_SCORE_BATCH_WALKS = 48
_MAX_SCORED_WALKS = 8
"""The link between two clusters is the mean z-score between at most this many walks of each."""
_SIMILARITY_PER_Z = 0.1
"""Approximate cosine similarity per unit of z-score. It only affects the selection of the shortlist."""
_MAX_OUTLIER_BONUS_Z = 0.8
_OUTLIER_MARGIN_RANGE_Z = (1.0, 1.5)
"""Range of the margin between an outlier's two best links over which its bonus rises from 0 to the maximum."""


def create_backend(walks: Sequence[WalkSummary], method: Method) -> ScoreBackend | None:
    """Return the score back end of `method` with the usable `walks` as its cohort, or None if it is uncalibrated."""
    embeddings = [walk.embedding for walk in walks if walk.quality.usable]
    cohort = Cohort.from_embeddings(method, np.array(embeddings[:: 1 + len(embeddings) // _MAX_COHORT_WALKS]))
    return ScoreBackend.create(method, Cohort(cohort.embeddings[:_MAX_COHORT_CLUSTERS]))


def cluster_walks(
    walks: Sequence[WalkSummary], backend: ScoreBackend | None, use_appearance: bool = True
) -> list[list[int]]:
    """Cluster `walks` by subject, and return each cluster as a list of indices into `walks`.

    The walks of one track always share a cluster, and tracks that overlap in time never do. If `use_appearance` is
    true, clothing color also contributes to links within a recording. Without a `backend`, each track is a cluster.
    """
    if not walks or backend is None:
        return group_by_track(walks)
    clusterer = _Clusterer(walks, backend)
    if use_appearance and any(walk.colours for walk in walks):
        clusterer.merge_until_converged(AppearanceModel(walks, clusterer.compute_pair_z_scores))
    link_bounds = clusterer.merge_until_converged(None)
    # A second pass attaches outliers to the clusters formed by the first.
    clusterer.merge_until_converged(None, link_bounds + _MAX_OUTLIER_BONUS_Z)
    return clusterer.clusters


class _Clusterer:
    def __init__(self, walks: Sequence[WalkSummary], backend: ScoreBackend) -> None:
        self.clusters = group_by_track(walks)
        self._backend = backend
        self._samples = backend.pool_samples([walk.embedding[None] for walk in walks])
        self._cannot_link_walks = np.array(find_cannot_link_pairs(walks, self.clusters), int).reshape(-1, 2)

    def compute_pair_z_scores(self, first_indices: np.ndarray, second_indices: np.ndarray) -> np.ndarray:
        """Return the z-score of each walk at `first_indices` against the corresponding one at `second_indices`."""
        return self._compute_z_scores(self._samples[first_indices], self._samples[second_indices]).diagonal()

    def merge_until_converged(
        self, appearance_model: AppearanceModel | None, link_bounds: np.ndarray | float = np.inf
    ) -> np.ndarray:
        """Merge clusters until no link exceeds the merge threshold, and return the remaining clusters' `link_bounds`.

        Args:
            appearance_model: if set, links include its bonus and are restricted to clusters of the same recording.
            link_bounds: an upper bound on the z-score of each cluster's best link.
        """
        # A merge never moves two clusters closer to a third, so a cluster's last best link bounds its next one.
        upper_bounds = np.full(len(self.clusters), link_bounds)
        while len(self.clusters) > 1:
            sizes = np.array([len(cluster) for cluster in self.clusters])
            centroids = self._compute_centroids(sizes)
            intra_similarities = compute_intra_similarities(centroids, sizes)
            threshold = compute_merge_threshold(sizes, self._sample_intra_z_scores(sizes))
            active = np.flatnonzero(upper_bounds > threshold)
            if not len(active):
                break
            min_similarity = compute_min_similarity(intra_similarities[sizes > 1])
            link_scores, partners = self._find_best_links(centroids, active, appearance_model, min_similarity)
            upper_bounds[active] = link_scores
            accepted_count = np.count_nonzero(upper_bounds[active] > threshold)
            accepted = np.argsort(-upper_bounds[active])[:accepted_count]
            remaining = self._merge_pairs(active[accepted], partners[accepted])
            upper_bounds = upper_bounds[remaining]
        return upper_bounds

    def _compute_centroids(self, sizes: np.ndarray) -> np.ndarray:
        """Return the mean vector of each cluster, given their `sizes`."""
        from scipy.sparse import csr_array

        weights = np.repeat(1 / sizes, sizes).astype(np.float32)
        averaging_matrix = csr_array((weights, np.concatenate(self.clusters), np.append(0, sizes.cumsum())))
        return averaging_matrix @ self._samples.vectors

    def _compute_z_scores(self, probes: PooledSamples, references: PooledSamples) -> np.ndarray:
        """Return z-scores without a margin for the camera, since `compute_merge_threshold` has its own."""
        return self._backend.compare_pooled(probes, references, has_camera_margin=False).z_scores

    def _sample_intra_z_scores(self, sizes: np.ndarray) -> np.ndarray:
        """Return the z-scores of a uniform sample of the pairs of walks that share a cluster, given their `sizes`."""
        ordered_pair_counts = sizes * (sizes - 1)
        total_count = ordered_pair_counts.sum()
        if not total_count:
            return np.empty(0)
        ranks = np.random.default_rng(0).choice(total_count, min(total_count, _MAX_INTRA_PAIRS), replace=False)
        cumulative_counts = ordered_pair_counts.cumsum()
        pairs = []
        for rank, cluster_index in zip(ranks, np.searchsorted(cumulative_counts, ranks, "right"), strict=True):
            members = self.clusters[cluster_index]
            distance, first = divmod(cumulative_counts[cluster_index] - 1 - rank, len(members))
            pairs.append((members[first], members[first - 1 - distance]))
        return self.compute_pair_z_scores(*np.array(pairs).T)

    def _find_best_links(
        self,
        centroids: np.ndarray,
        cluster_indices: np.ndarray,
        appearance_model: AppearanceModel | None,
        min_similarity: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the z-score of the best link of each of the sorted `cluster_indices`, and the linked cluster's index.

        Links whose similarity is below `min_similarity` are excluded.
        """
        cannot_link = self._get_cannot_link_clusters()
        appearance = _ClusterAppearance(appearance_model, self.clusters) if appearance_model else None
        sizes = np.array([len(cluster) for cluster in self.clusters])
        link_scores, partners = [], []
        z_batch_size = int(_Z_SCORE_BATCH_WALKS / sizes[cluster_indices].clip(max=_MAX_SCORED_WALKS).mean())
        for batch in _split_into_batches(cluster_indices, _SIMILARITY_BATCH_CLUSTERS):
            # Shape (batch size, cluster count), in z-score units; -inf excludes a link.
            if appearance:
                bonuses = appearance.compute_bonuses(batch)
            else:
                bonuses = np.zeros((len(batch), len(centroids)), np.float32)
            bonuses[np.arange(len(batch)), batch] = -np.inf
            is_in_batch: np.ndarray = np.isin(cannot_link[:, 0], batch)
            batch_pairs: np.ndarray = cannot_link[is_in_batch]
            sources, targets = batch_pairs[:, 0], batch_pairs[:, 1]
            bonuses[np.searchsorted(batch, sources), targets] = -np.inf
            similarities = centroids[batch] @ centroids.T
            bonuses[similarities < min_similarity] = -np.inf

            approximate_scores = similarities + _SIMILARITY_PER_Z * bonuses
            pivot = min(_SHORTLIST_CLUSTERS, len(centroids) - 1)
            shortlists = np.argpartition(-approximate_scores, pivot)[:, :_SHORTLIST_CLUSTERS]
            for rows in _split_into_batches(np.arange(len(batch)), z_batch_size):
                candidates = np.unique(shortlists[rows])
                z_scores = self._compute_mean_z_scores(batch[rows], candidates) + bonuses[np.ix_(rows, candidates)]
                best_partners = candidates[z_scores.argmax(axis=1)]
                outlier_bonuses = _compute_outlier_bonus(z_scores, sizes[batch[rows]], sizes[best_partners])
                link_scores.append(z_scores.max(axis=1) + outlier_bonuses)
                partners.append(best_partners)
        return np.concatenate(link_scores), np.concatenate(partners)

    def _compute_mean_z_scores(self, first_indices: np.ndarray, second_indices: np.ndarray) -> np.ndarray:
        """Return the mean z-score between the walks of each cluster at `first_indices` and each at `second_indices`."""
        references, reference_weights = self._sample_walks(first_indices)
        probes, probe_weights = self._sample_walks(second_indices)
        return reference_weights @ self._compute_z_scores(probes, references).T @ probe_weights.T

    def _sample_walks(self, cluster_indices: np.ndarray) -> tuple[PooledSamples, np.ndarray]:
        """Return evenly spaced walks of the clusters at `cluster_indices`, and a matrix that averages by cluster."""
        clusters = (self.clusters[index] for index in cluster_indices)
        samples = [cluster[:: math.ceil(len(cluster) / _MAX_SCORED_WALKS)] for cluster in clusters]
        counts = np.array(list(map(len, samples)))
        return self._samples[np.concatenate(samples)], np.repeat(np.diag(1 / counts), counts, axis=1)

    def _get_cannot_link_clusters(self) -> np.ndarray:
        """Return the index pairs of clusters that overlap in time, in both orders, with shape (pair_count, 2)."""
        sizes = list(map(len, self.clusters))
        labels = np.empty(len(self._samples), int)
        labels[np.concatenate(self.clusters)] = np.repeat(np.arange(len(self.clusters)), sizes)
        return labels[np.vstack([self._cannot_link_walks, self._cannot_link_walks[:, ::-1]])]

    def _merge_pairs(self, first_indices: np.ndarray, second_indices: np.ndarray) -> np.ndarray:
        """Merge clusters `first_indices` and `second_indices` pairwise, and return the surviving clusters' old indices.

        The pairs are sorted by descending score. A pair is deferred if either cluster appears in an earlier pair.
        """
        visited: set[int] = set()
        for first, second in zip(first_indices.tolist(), second_indices.tolist(), strict=True):
            if not visited & {first, second}:
                self.clusters[first] += self.clusters[second]
                self.clusters[second] = []
            visited |= {first, second}
        remaining = np.flatnonzero(list(map(len, self.clusters)))
        self.clusters = [cluster for cluster in self.clusters if cluster]
        return remaining


class _ClusterAppearance:
    """The median appearance features of `clusters`, each of which must come from a single recording."""

    def __init__(self, model: AppearanceModel, clusters: Sequence[list[int]]) -> None:
        self._model = model
        member_features: list[np.ndarray] = [model.features[indices] for indices in clusters]
        medians = [np.median(features, axis=0) for features in member_features]
        self._features = np.array(medians)
        self._recording_ids = model.recording_ids[[indices[0] for indices in clusters]]

    def compute_bonuses(self, cluster_indices: np.ndarray) -> np.ndarray:
        """Return the z-score bonus between each of `cluster_indices` and every cluster; -inf across recordings."""
        squared_norms = np.vecdot(self._features, self._features)
        cross_terms = 2 * self._features[cluster_indices] @ self._features.T
        distances = np.sqrt((squared_norms[cluster_indices, None] + squared_norms - cross_terms).clip(min=0))
        recording_ids = self._recording_ids[cluster_indices]
        is_comparable = (recording_ids[:, None] == self._recording_ids) & (self._recording_ids >= 0)
        return np.where(is_comparable, self._model.compute_bonuses(distances, recording_ids), -np.inf)


def _compute_outlier_bonus(z_scores: np.ndarray, sizes: np.ndarray, partner_sizes: np.ndarray) -> np.ndarray:
    """Return a z-score bonus for each small cluster that matches one large cluster by a wide margin.

    A frequent subject has a few outlier walks, such as those with a bag, which match that subject's cluster far better
    than any other. A subject seen once matches several clusters about equally, and two large clusters that remain
    separate are probably different subjects with similar gaits. Neither case gets a bonus.

    Args:
        z_scores: link scores, shape (cluster_count, candidate_count).
        sizes: number of walks in each cluster.
        partner_sizes: number of walks in each cluster's best candidate.
    """
    runner_up, best = np.sort(z_scores.clip(min=0), axis=1)[:, -2:].T
    imbalance = (partner_sizes - sizes) / (partner_sizes + sizes)
    return imbalance.clip(min=0) * np.interp(best - runner_up, _OUTLIER_MARGIN_RANGE_Z, (0, _MAX_OUTLIER_BONUS_Z))


def _split_into_batches(indices: np.ndarray, batch_size: int) -> list[np.ndarray]:
    return np.split(indices, range(batch_size, len(indices), batch_size))
