"""Approximate search of a large gallery without loading all its embeddings.

Hamming distance between sign-bit codes selects a shortlist, which is then re-ranked with the full embeddings.
"""

from collections.abc import Sequence

import numpy as np

from gaitprint.gallery.derived_cache import WALK_IDS_PER_BLOCK, DerivedCache
from gaitprint.gallery.store import Store
from gaitprint.methods import DEFAULT_METHOD
from gaitprint.methods.matcher import FeatureSet, MatcherConfig
from gaitprint.scoring.backend import ScoreBackend
from gaitprint.scoring.cohort import Cohort
from gaitprint.scoring.results import IdentificationResult, Verdict
from gaitprint.scoring.search_index import MAX_COHORT_SUBJECTS, MAX_COHORT_WALKS, SearchIndex
from gaitprint.utils.linalg import l2_normalize

MIN_INDEXED_WALKS = 20_000
"""Below this gallery size, an exhaustive search is equally fast."""
_SHORTLIST_WALKS = 1500
_MIN_CANDIDATE_SUBJECTS = 8
_MAX_WALKS_PER_SUBJECT = 256
_COHORT_OVERSAMPLING = 4
"""Walks sampled per cohort subject, since several sampled walks can belong to the same subject."""
_WORD_BYTES = 8
_WORD_BITS = 8 * _WORD_BYTES


def is_binary_index_applicable(config: MatcherConfig, store: Store) -> bool:
    """Return whether `config` is the default method and `store` has at least `MIN_INDEXED_WALKS` walks."""
    return config.name == DEFAULT_METHOD and store.has_walks(MIN_INDEXED_WALKS)


class BinaryIndex:
    """An index with the query interface of `SearchIndex`, which builds a small `SearchIndex` for each query."""

    def __init__(
        self,
        config: MatcherConfig,
        store: Store,
        cache: DerivedCache,
        cohort: Cohort | None,
        calibration: dict[str, np.ndarray] | None,
    ) -> None:
        self.config = config
        self.subject_count = store.count_subjects()
        self._store = store

        block_count = store.get_max_walk_id() // WALK_IDS_PER_BLOCK + 1
        blocks = [self._load_code_block(block_index, cache) for block_index in range(block_count)]
        self._code_blocks = [codes for walk_ids, codes in blocks if len(walk_ids)]
        self._walk_ids = np.concatenate([walk_ids for walk_ids, _ in blocks])

        sampled_walk_ids = np.random.default_rng(0).choice(self._walk_ids, _COHORT_OVERSAMPLING * MAX_COHORT_SUBJECTS)
        sampled_subject_ids = store.get_subject_ids(sampled_walk_ids.tolist())
        cohort_walk_ids = [
            walk_id
            for subject_id in list(dict.fromkeys(sampled_subject_ids))[:MAX_COHORT_SUBJECTS]
            for walk_id in store.get_walk_ids(subject_id, MAX_COHORT_WALKS)
        ]
        snapshot = store.load_snapshot(config, update_cache=False, walk_ids=cohort_walk_ids)
        self._cohort_index = SearchIndex(config, snapshot, cohort, calibration)

    @property
    def backend(self) -> ScoreBackend | None:
        return self._cohort_index.backend

    def __contains__(self, subject_id: str) -> bool:
        return bool(self._store.get_walk_ids(subject_id, max_count=1))

    def identify(self, feature_sets: Sequence[FeatureSet], top: int, target_fpir: float) -> IdentificationResult:
        return self.identify_embeddings(self.compute_embeddings(feature_sets), top, target_fpir)

    def identify_embeddings(self, probes: np.ndarray, top: int, target_fpir: float) -> IdentificationResult:
        walk_ids = self._find_candidate_walks(probes, max(top, _MIN_CANDIDATE_SUBJECTS))
        return self._build_subindex(walk_ids).identify_embeddings(probes, top, target_fpir)

    def verify(self, subject_id: str, feature_sets: Sequence[FeatureSet], target_fmr: float) -> Verdict:
        walk_ids = self._find_candidate_walks(self.compute_embeddings(feature_sets), _MIN_CANDIDATE_SUBJECTS)
        walk_ids += self._store.get_walk_ids(subject_id, _MAX_WALKS_PER_SUBJECT)
        return self._build_subindex(walk_ids).verify(subject_id, feature_sets, target_fmr)

    def compute_impostor_similarities(self) -> np.ndarray:
        return self._cohort_index.compute_impostor_similarities()

    def compute_embeddings(self, feature_sets: Sequence[FeatureSet]) -> np.ndarray:
        return np.array([feature_set[0][0] for feature_set in feature_sets])

    def summarize_subjects(self, subject_embeddings: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return self._cohort_index.summarize_subjects(subject_embeddings)

    def _find_candidate_walks(self, probes: np.ndarray, subject_count: int) -> list[int]:
        """Return the walk IDs of the `subject_count` subjects most similar to the embeddings `probes`."""
        probe = l2_normalize(probes).mean(axis=0)
        probe_code = _pack_sign_bits(probe[None])
        distances = np.concatenate([_compute_hamming_distances(probe_code, codes) for codes in self._code_blocks])
        max_distance = np.searchsorted(np.bincount(distances).cumsum(), _SHORTLIST_WALKS)
        shortlist = np.flatnonzero(distances <= max_distance)
        shortlist = shortlist[np.argsort(distances[shortlist], kind="stable")[:_SHORTLIST_WALKS]]

        shortlist_ids = self._walk_ids[shortlist].tolist()
        snapshot = self._store.load_snapshot(self.config, update_cache=False, walk_ids=shortlist_ids)
        similarities = SearchIndex(self.config, snapshot).cosine_scorer.score_embeddings(probe[None])[0]
        best_walk_ids: dict[str, int] = {}
        for index in np.argsort(-similarities).tolist():
            if len(best_walk_ids) < subject_count:
                best_walk_ids.setdefault(snapshot.subject_ids[index], snapshot.walk_ids[index])

        walk_ids = list(best_walk_ids.values())
        for subject_id in best_walk_ids:
            walk_ids += self._store.get_walk_ids(subject_id, _MAX_WALKS_PER_SUBJECT)
        return walk_ids

    def _build_subindex(self, walk_ids: list[int]) -> SearchIndex:
        """Build an exhaustive index over `walk_ids`."""
        snapshot = self._store.load_snapshot(self.config, update_cache=False, walk_ids=walk_ids)
        return SearchIndex(self.config, snapshot, subject_count=self.subject_count, backend=self.backend)

    def _load_code_block(self, block_index: int, cache: DerivedCache) -> tuple[np.ndarray, np.ndarray]:
        """Return the walk IDs and binary codes of block `block_index`, computing them if `cache` has no entry."""
        key = f"codes/{self.config.methods[0].fingerprint}/{block_index}"
        if (data := cache.get_entry(key)) is None:
            id_range = range(block_index * WALK_IDS_PER_BLOCK, (block_index + 1) * WALK_IDS_PER_BLOCK)
            snapshot = self._store.load_snapshot(self.config, update_cache=cache.is_writable, walk_ids=id_range)
            codes = _pack_sign_bits(np.asarray(snapshot.descriptors[0])[:, 0])
            # Entry layout, in little-endian 64-bit words: walk count, walk IDs, codes.
            data = np.array([len(snapshot.walk_ids), *snapshot.walk_ids], "<i8").tobytes() + codes.tobytes()
            cache.put_entry(key, data, block_index)
        walk_count = int(np.frombuffer(data, "<i8", 1)[0])
        walk_ids = np.frombuffer(data, "<i8", walk_count, offset=_WORD_BYTES)
        codes = np.frombuffer(data, "<u8", offset=_WORD_BYTES * (walk_count + 1))
        return walk_ids, codes.reshape(-1, max(walk_count, 1))


def _pack_sign_bits(embeddings: np.ndarray) -> np.ndarray:
    """Pack the signs of `embeddings`, shape (walk_count, dimension), into uint64 of shape (word_count, walk_count)."""
    signs = np.pad(embeddings > 0, ((0, 0), (0, -embeddings.shape[1] % _WORD_BITS)))
    return np.ascontiguousarray(np.packbits(signs, axis=1).view("<u8").T)


def _compute_hamming_distances(probe_code: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.bitwise_count(codes ^ probe_code).sum(axis=0, dtype=np.uint16)
