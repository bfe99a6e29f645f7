"""The `signatures` table, which caches the features of each walk by method fingerprint."""

import json
import sqlite3
import zlib
from collections.abc import Sequence

import numpy as np

from gaitprint.methods import DEFAULT_METHOD
from gaitprint.methods.base import Method
from gaitprint.methods.classifiers import Descriptors
from gaitprint.methods.matcher import FeatureSet, MatcherConfig
from gaitprint.scoring.search_index import GallerySnapshot

_ALLOWED_DTYPES = ("<f2", "<f4", "|u1")


def read_features(
    connection: sqlite3.Connection, config: MatcherConfig, walk_ids: Sequence[int] | None
) -> tuple[GallerySnapshot, list[int]]:
    """Read the cached features of `walk_ids`, or of all walks if it is None.

    Returns:
        The snapshot, and the indices in it whose features are missing, stale or corrupt.
    """
    where_clause = "" if walk_ids is None else "WHERE id IN (SELECT value FROM json_each(:ids))"
    parameters = {"ids": json.dumps(list(walk_ids or ()))}
    walk_rows = connection.execute(f"SELECT id, name FROM walks {where_clause} ORDER BY id", parameters).fetchall()
    query = f"""SELECT dtype, parts, crc, data FROM walks
        LEFT JOIN signatures ON walk = id AND fingerprint = :fingerprint {where_clause} ORDER BY id"""
    buffers = [_allocate_descriptors(method, len(walk_rows)) for method in config.methods]
    invalid_indices = set()
    for method, buffer in zip(config.methods, buffers, strict=True):
        feature_rows = connection.execute(query, parameters | {"fingerprint": method.fingerprint})
        for index, (dtype, descriptor_count, checksum, data) in enumerate(feature_rows):
            if isinstance(data, bytes) and zlib.crc32(data) == checksum and dtype in _ALLOWED_DTYPES:
                buffer[index] = np.frombuffer(data, dtype).reshape(descriptor_count, -1)
            else:
                invalid_indices.add(index)
    snapshot = GallerySnapshot([row[0] for row in walk_rows], [row[1] for row in walk_rows], buffers)
    return snapshot, sorted(invalid_indices)


def _allocate_descriptors(method: Method, walk_count: int) -> np.ndarray | list[Descriptors | None]:
    """Allocate `walk_count` slots. The default `method` gets one contiguous array, which is searched without a copy."""
    if method.name != DEFAULT_METHOD or not method.network:
        return [None] * walk_count
    return np.empty((walk_count, 1, int(method.network.output_shape[1] or 0)), np.float16)


def write_features(
    connection: sqlite3.Connection, walk_id: int, config: MatcherConfig, feature_set: FeatureSet
) -> None:
    """Replace the cached features of `walk_id` with `feature_set`, one row per method of `config`."""
    connection.execute("DELETE FROM signatures WHERE walk = ?", (walk_id,))
    for method, descriptors in zip(config.methods, feature_set, strict=True):
        data = descriptors.tobytes()
        # Selecting from `walks` makes this a no-op if the walk was deleted concurrently.
        connection.execute(
            "INSERT OR REPLACE INTO signatures SELECT id, ?, ?, ?, ?, ? FROM walks WHERE id = ?",
            (method.fingerprint, descriptors.dtype.str, len(descriptors), zlib.crc32(data), data, walk_id),
        )
