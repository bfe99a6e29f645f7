"""Blockwise cosine similarity between embeddings, for large galleries."""

from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np

_BLOCK_SIZE = 256  # embeddings; one block fits in the CPU cache


class CosineScorer:
    """Scores probes against gallery walks by cosine similarity. Gallery embeddings stay in their original dtype.

    Args:
        gallery: the descriptors of each walk. An array of shape (walk_count, 1, feature_count) is used without a copy.
        compute_embedding: reduces a walk's descriptors to one embedding.
    """

    def __init__(self, gallery: Sequence[np.ndarray], compute_embedding: Callable[[np.ndarray], np.ndarray]) -> None:
        self._compute_embedding = compute_embedding
        self._embeddings: np.ndarray
        if isinstance(gallery, np.ndarray):
            self._embeddings = gallery[:, 0]
        else:
            self._embeddings = np.array(list(map(compute_embedding, gallery)))
        self._norms = np.concatenate([_compute_norms(block) for block in _iterate_float32_blocks(self._embeddings)])

    def __call__(self, probes: Sequence[np.ndarray]) -> np.ndarray:
        """Score the descriptors in `probes` against every gallery walk; shape (probe_count, walk_count)."""
        return self.score_embeddings(np.array(list(map(self._compute_embedding, probes))))

    def get_embeddings(self, walk_indices: np.ndarray) -> np.ndarray:
        """Return the embeddings of the gallery walks at `walk_indices`."""
        return self._embeddings[walk_indices]

    def score_gallery_walks(
        self, probe_indices: np.ndarray, gallery_indices: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Score the gallery walks at `probe_indices` against those at `gallery_indices`."""
        return self.score_embeddings(self._embeddings[probe_indices], gallery_indices)

    def score_embeddings(self, embeddings: np.ndarray, gallery_indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Score `embeddings`, shape (probe_count, feature_count), against the gallery walks at `gallery_indices`."""
        embeddings = embeddings.astype(np.float32)
        embeddings /= _compute_norms(embeddings)[:, None]
        blocks = _iterate_float32_blocks(self._embeddings[gallery_indices])
        products = np.concatenate([embeddings @ block.T for block in blocks], axis=1)
        return np.divide(products, self._norms[gallery_indices], out=products)


def _iterate_float32_blocks(embeddings: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `embeddings` in float32 blocks. Each block overwrites the previous one in a shared buffer."""
    buffer = np.empty((_BLOCK_SIZE, embeddings.shape[1]), np.float32)
    for start in range(0, len(embeddings), _BLOCK_SIZE):
        block = embeddings[start : start + _BLOCK_SIZE]
        # OpenCV converts float16 ten times as fast as NumPy.
        yield cv2.multiply(block, 1.0, buffer[: len(block)], dtype=cv2.CV_32F)


def _compute_norms(embeddings: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(embeddings, embeddings)) + np.float32(1e-9)
