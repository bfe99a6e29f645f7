"""The time of one search in a large gallery, without and with a cohort: python -m benchmarks.large_gallery [WALKS]

The embeddings are random, and the times are CPU times without the probe's embedding. A million walks take 4 GB on disk.
"""

import sqlite3
import sys
import tempfile
import time
import zlib
from collections.abc import Mapping
from contextlib import closing
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.inputs import make_walk
from gaitprint import Gallery, load_method
from gaitprint.gallery.identification import AnyIndex
from gaitprint.scoring.error_rates import DEFAULT_FAR

_METHOD = load_method()
_DISTINCT_EMBEDDING_COUNT = 20_011
"""Repeating the embeddings makes the gallery quick to write. The count is prime, so that subjects differ."""
_WALKS_PER_SUBJECT = 4
_COHORT_WALK_COUNT = 2000
_SEARCH_COUNT = 32


def insert_walks(connection: sqlite3.Connection, embeddings: np.ndarray, walk_count: int) -> None:
    """Add walks without silhouettes, which repeat `embeddings`, until a gallery of one walk has `walk_count`."""
    contents = [(zlib.crc32(row), row.tobytes()) for row in embeddings.astype("<f2")]
    walk_ids = range(2, walk_count + 1)
    connection.executemany(
        "INSERT INTO walks VALUES (?, ?, ?, '', 0, 3, 0)",
        ((walk_id, f"p{walk_id // _WALKS_PER_SUBJECT}", f"{walk_id:08}") for walk_id in walk_ids),
    )
    connection.executemany(
        "INSERT INTO signatures VALUES (?, ?, '<f2', 1, ?, ?)",
        ((walk_id, _METHOD.fingerprint, *contents[walk_id % len(contents)]) for walk_id in walk_ids),
    )


def insert_cohort(connection: sqlite3.Connection, embeddings: np.ndarray) -> None:
    rows = ((f"cohort-{index}", _METHOD.fingerprint, row.tobytes()) for index, row in enumerate(embeddings))
    connection.executemany("INSERT INTO cohort_walks VALUES (?, ?, ?, x'')", rows)


def report_search_times(indexes: Mapping[str, AnyIndex], probes: np.ndarray) -> None:
    """Alternate between `indexes`, so that load affects them equally. A repeated probe would find its rows cached."""
    times_s: dict[str, list[float]] = {label: [] for label in indexes}
    for probe, (label, index) in zip(probes, cycle(indexes.items())):
        start_s = time.process_time()
        index.identify_embeddings(probe[None], 5, DEFAULT_FAR)
        times_s[label].append(time.process_time() - start_s)
    for label, values in times_s.items():
        print(f"{label}: median {1000 * np.median(values):.1f} ms")


if __name__ == "__main__":
    walk_count = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    shape = _DISTINCT_EMBEDDING_COUNT + _COHORT_WALK_COUNT, len(_METHOD.encode(make_walk(0)))
    cohort, enrolled = np.split(np.random.default_rng(0).standard_normal(shape, "f"), [_COHORT_WALK_COUNT])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "large.gait")
        with Gallery.open(path, create=True) as gallery, closing(sqlite3.connect(path)) as database:
            gallery.enroll("first", make_walk(0))
            with database:
                insert_walks(database, enrolled, walk_count)
            indexes_by_label = {"without a cohort": gallery.get_index()}
            with database:
                insert_cohort(database, cohort)
            indexes_by_label[f"with {_COHORT_WALK_COUNT:,} unlabeled walks"] = gallery.get_index()
            report_search_times(indexes_by_label, enrolled[2 : 2 + _SEARCH_COUNT])
