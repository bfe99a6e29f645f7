"""The unlabeled walks of a gallery's cohort: those stored by `calibrate`, and those retained from visits."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.errors import GalleryError, InputError
from gaitprint.gallery.database import Database
from gaitprint.gallery.derived_cache import COHORT_KEY_PREFIX, DerivedCache
from gaitprint.media.walk_file import dump_walks, parse_walks
from gaitprint.methods.base import Method
from gaitprint.scoring.backend import ScoreBackend
from gaitprint.scoring.cohort import MAX_CANDIDATE_WALKS, Cohort
from gaitprint.scoring.error_rates import compute_z_threshold

if TYPE_CHECKING:
    from gaitprint.gallery.base import GalleryBase

_EMBEDDING_DTYPE = "<f4"
_BATCH_WALKS = 500
_MAX_ERASED_FMR = 0.05
"""`forget` erases the walks that match at this FMR: a missed walk is a leak, and an extra one costs little."""

_UNLABELED_WALKS = """(SELECT digest, '' AS camera, fingerprint, embedding, saved FROM cohort_walks UNION ALL
    SELECT digest, camera, fingerprint, embedding, saved FROM retained_walks)"""
# A digest is a hash, so ordering by it draws a random sample that is stable as walks are added.
_SELECT_CANDIDATES = f"""SELECT digest, camera FROM {_UNLABELED_WALKS} WHERE digest NOT IN (SELECT digest FROM walks)
    GROUP BY digest ORDER BY row_number() OVER (PARTITION BY camera ORDER BY digest), digest LIMIT ?"""
_SELECT_BY_DIGEST = f"SELECT digest, {{}} FROM {_UNLABELED_WALKS} WHERE digest IN (SELECT value FROM json_each(?))"


class CohortStore:
    """Queries on the `cohort_walks` table and the `retained_walks` view of `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add_walks(self, samples: Iterable[tuple[Walk, np.ndarray]], method: Method) -> int:
        """Store each walk of `samples` with its `method` embedding, and return how many were new.

        A walk is stored without its source and time. An enrolled walk is skipped.
        """
        rows = [
            {
                "digest": walk.digest,
                "fingerprint": method.fingerprint,
                "embedding": embedding.astype(_EMBEDDING_DTYPE).tobytes(),
                "saved": dump_walks([_remove_provenance(walk)]),
            }
            for walk, embedding in samples
        ]
        statement = """INSERT OR IGNORE INTO cohort_walks SELECT :digest, :fingerprint, :embedding, :saved
            WHERE :digest NOT IN (SELECT digest FROM walks)"""
        with self._database.write_transaction() as connection:
            return connection.executemany(statement, rows).rowcount

    def list_digests(self) -> list[str]:
        """Return the digests of the walks that `add_walks` stored."""
        with self._database.read_transaction() as connection:
            return [row[0] for row in connection.execute("SELECT digest FROM cohort_walks")]

    def delete_walks(self, digests: Sequence[str]) -> int:
        """Delete the stored walks with `digests`, and return their count. Call this in an erase transaction."""
        statement = "DELETE FROM cohort_walks WHERE digest IN (SELECT value FROM json_each(?))"
        with self._database.write_transaction() as connection:
            return connection.execute(statement, (json.dumps(digests),)).rowcount

    def load_cohort(self, method: Method, cache: DerivedCache) -> Cohort | None:
        """Return the sample of the unlabeled walks that scoring uses, or None if there are none."""
        with self._database.read_transaction() as connection:
            if not connection.execute(f"SELECT 1 FROM {_UNLABELED_WALKS} LIMIT 1").fetchone():
                return None

        def sample_cohort() -> Sequence[np.ndarray]:
            with self._database.read_transaction() as connection:
                cameras = dict(connection.execute(_SELECT_CANDIDATES, (MAX_CANDIDATE_WALKS,)))
            embeddings = self._load_embeddings(list(cameras), method, update_cache=cache.is_writable)
            walk_cameras = [cameras[digest] for digest in embeddings]
            return [Cohort.from_embeddings(method, np.array(list(embeddings.values())), walk_cameras).embeddings]

        return Cohort(*cache.get_or_compute_arrays(COHORT_KEY_PREFIX + method.fingerprint, sample_cohort))

    def find_subject_digests(self, walks: Sequence[Walk], gallery: GalleryBase) -> list[str]:
        """Return the digests of the stored walks that may be of the subject of `walks`; all, if scoring fails."""
        with suppress(GalleryError, InputError):  # the method may be unavailable, or require flow that a walk lacks
            # A method without a network separates subjects too weakly, and would miss walks.
            method = gallery.network_method
            index = gallery.get_index() if method is gallery.matcher_config.methods[0] else None
            if backend := index.backend if index else ScoreBackend.create(method):
                return self._find_matching_digests(method.extract_signatures(walks), method, backend)
        return self.list_digests()

    def _find_matching_digests(self, references: np.ndarray, method: Method, backend: ScoreBackend) -> list[str]:
        """Return the digests of the stored walks that may be of the subject with the embeddings `references`.

        A walk that `method` cannot embed is included, since nothing shows that it is another subject's.
        """
        matching_digests = []
        for batch in batched(self.list_digests(), _BATCH_WALKS, strict=False):
            embeddings = self._load_embeddings(batch, method, update_cache=False)
            matching_digests += [digest for digest in batch if digest not in embeddings]
            if embeddings:
                probes = np.array(list(embeddings.values()))[:, None]
                z_scores = backend.compare(list(probes), [references, *references[:, None]]).z_scores
                is_match = (z_scores[:, 0] > compute_z_threshold(_MAX_ERASED_FMR, 1)) | (
                    z_scores.max(axis=1) > compute_z_threshold(_MAX_ERASED_FMR, len(references))
                )
                matching_digests += np.array(list(embeddings))[is_match].tolist()
        return matching_digests

    def _load_embeddings(self, digests: Sequence[str], method: Method, update_cache: bool) -> dict[str, np.ndarray]:
        """Return the `method` embedding of each of `digests`, except corrupt walks and those without required flow.

        Args:
            update_cache: whether to store the embeddings that were recomputed after a change of method or model.
        """
        with self._database.read_transaction() as connection:
            rows = connection.execute(_SELECT_BY_DIGEST.format("fingerprint, embedding"), (json.dumps(digests),))
            embeddings = {
                digest: np.frombuffer(data, _EMBEDDING_DTYPE)
                for digest, fingerprint, data in rows
                if fingerprint == method.fingerprint
            }
        for batch in batched((digest for digest in digests if digest not in embeddings), _BATCH_WALKS, strict=False):
            recomputed = self._compute_embeddings(batch, method)
            embeddings |= recomputed
            if update_cache:
                # Write errors are ignored so that a read-only gallery remains searchable.
                with suppress(GalleryError), self._database.write_transaction() as connection:
                    for table in ("cohort_walks", "visit_contents"):
                        connection.executemany(
                            f"UPDATE {table} SET fingerprint = ?, embedding = ? WHERE digest = ?",
                            [(method.fingerprint, values.tobytes(), digest) for digest, values in recomputed.items()],
                        )
        return {digest: embeddings[digest] for digest in digests if digest in embeddings}

    def _compute_embeddings(self, digests: Sequence[str], method: Method) -> dict[str, np.ndarray]:
        with self._database.read_transaction() as connection:
            contents = dict(connection.execute(_SELECT_BY_DIGEST.format("saved"), (json.dumps(digests),)))
        embeddings = {}
        for digest, content in contents.items():
            with suppress(InputError):
                (walk,), _ = parse_walks(content, str(self._database.path))
                embeddings[digest] = method.extract_signatures([walk])[0].astype(_EMBEDDING_DTYPE)
        return embeddings


def _remove_provenance(walk: Walk) -> Walk:
    """Return `walk` without its source, start time and position in the clip."""
    times_s = walk.times_s - walk.start_s
    return replace(walk, source="", times_s=times_s, number=1, track=1, frame_numbers=None, warnings=())
