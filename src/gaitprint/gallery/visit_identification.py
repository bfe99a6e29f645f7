"""Identification of logged visits from their retained walks."""

import time
from contextlib import suppress
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.errors import GaitprintError, InputError
from gaitprint.gallery.database import Database
from gaitprint.gallery.identification import EMPTY_GALLERY_REASON
from gaitprint.gallery.visit_conflicts import resolve_name_conflicts
from gaitprint.media.walk_file import parse_walks
from gaitprint.methods import DEFAULT_METHOD
from gaitprint.methods.base import Method
from gaitprint.scoring.results import select_possible_name

if TYPE_CHECKING:
    from gaitprint.gallery.base import GalleryBase

_MAX_POOLED_WALKS = 12
_BATCH_VISITS = 200
"""The number of decisions or embeddings that are computed between two write transactions."""
# A change of the cohort rebuilds every search index, so new walks join it in batches.
_MIN_COHORT_BATCH_WALKS = 16
_MIN_COHORT_GROWTH_RATIO = 0.25
_MAX_COHORT_DELAY_S = 86400
_FROM_CONTENTS = "FROM visit_contents JOIN visit_walks ON visit_walks.id = walk"


class _Decision(NamedTuple):
    name: str | None
    possibly: str | None
    chance: float | None
    reason: str | None


class VisitIdentifier:
    """Keeps the decisions of unconfirmed visits, and the cohort, up to date with `gallery`."""

    def __init__(self, gallery: GalleryBase, database: Database) -> None:
        self._gallery = gallery
        self._database = database

    def identify_visit(self, visit_id: int) -> list[int]:
        """Search the gallery with the retained walks of `visit_id`, and store the decision unless it is confirmed.

        Return the IDs of the visits whose name was withheld or restored as a result; see `resolve_name_conflicts`.
        """
        with self._database.write_transaction():
            return self._save_decisions({visit_id: self._decide_visit(visit_id)}, self._get_revision())

    def reidentify_visits(self) -> None:
        """Identify each unconfirmed visit with retained walks again, if enrollments or settings have changed since."""
        query = f"""SELECT id FROM visits WHERE id IN (SELECT visit FROM visit_walks WHERE id IN (
            SELECT walk FROM visit_contents INDEXED BY visit_contents_by_expiry WHERE expiry_time > {time.time()}))
            AND NOT confirmed AND revision IS NOT ?"""
        if not self._has_retained_walks():
            return
        try:
            method = self._gallery.matcher_config.methods[0]
        except GaitprintError:  # an unavailable Python function or model must not block an erasure
            return
        self._refresh_embeddings(method)
        with self._database.read_transaction() as connection:
            visit_ids = [visit_id for (visit_id,) in connection.execute(query, (self._get_revision(),))]
        if visit_ids:
            self.extend_cohort(force=True)
        for batch in batched(visit_ids, _BATCH_VISITS, strict=False):
            revision = self._get_revision()
            self._save_decisions({visit_id: self._decide_visit(visit_id) for visit_id in batch}, revision)

    def invalidate_decisions(self) -> None:
        """Make the next `reidentify_visits` repeat the decisions that are current, as after a calibration."""
        with self._database.write_transaction() as connection:
            connection.execute(f"UPDATE visits SET revision = NULL WHERE id IN (SELECT visit {_FROM_CONTENTS})")

    def extend_cohort(self, force: bool = False) -> None:
        """Add the newly retained walks to the cohort, if they make up a batch or `force` is true."""
        query = """SELECT count(*), max(walk), min(read_time), (SELECT count(*) FROM visit_contents)
            FROM visit_contents WHERE walk > (SELECT last_cohort_walk FROM revision)"""
        with self._database.write_transaction() as connection:
            new_count, last_walk_id, first_read_time, total_count = connection.execute(query).fetchone()
            min_count = max(_MIN_COHORT_BATCH_WALKS, _MIN_COHORT_GROWTH_RATIO * (total_count - new_count))
            if new_count and (force or new_count >= min_count or time.time() - first_read_time > _MAX_COHORT_DELAY_S):
                connection.execute("UPDATE revision SET last_cohort_walk = ?, cohort = random()", (last_walk_id,))

    def _get_revision(self) -> int:
        """Return the value of `visits.revision` that marks a decision as current. The cohort does not affect it."""
        revision = self._database.get_revision()
        return revision.settings ^ revision.walks

    def _has_retained_walks(self) -> bool:
        with self._database.read_transaction() as connection:
            return bool(connection.execute("SELECT 1 FROM visit_contents LIMIT 1").fetchall())

    def _decide_visit(self, visit_id: int) -> _Decision | None:
        """Pool the longest retained walks of `visit_id` in one search. Return None if there is none to search with."""
        query = f"""SELECT far, fingerprint, embedding, saved {_FROM_CONTENTS} JOIN visits ON visits.id = visit
            WHERE visit = ? GROUP BY digest ORDER BY visit_walks.start_time - visit_walks.end_time LIMIT ?"""
        with self._database.read_transaction() as connection:
            rows = connection.execute(query, (visit_id, _MAX_POOLED_WALKS)).fetchall()
        if not rows:
            return None
        if (index := self._gallery.get_index()) is None:
            return _Decision(None, None, None, EMPTY_GALLERY_REASON)
        (target_fpir, *_), fingerprints, embeddings, saved_walks = zip(*rows, strict=True)
        config = index.config
        if config.name == DEFAULT_METHOD and set(fingerprints) == {config.methods[0].fingerprint}:
            probes = np.array([np.frombuffer(embedding, "<f4") for embedding in embeddings])
            result = index.identify_embeddings(probes, 1, target_fpir)
        else:
            try:
                feature_sets = [config.extract_features(self._parse_walk(saved)) for saved in saved_walks]
            except InputError:  # a walk is corrupt, or lacks the optical flow that the method requires
                return None
            result = index.identify(feature_sets, 1, target_fpir)
        possibly = None if result.subject_id else select_possible_name(result.candidates[0].name, result.estimated_fpir)
        return _Decision(result.subject_id, possibly, result.estimated_fpir, result.rejection_reason)

    def _save_decisions(self, decisions: dict[int, _Decision | None], revision: int) -> list[int]:
        """Store `decisions` by visit ID, unless another process has changed the gallery since `revision`.

        Return the result of `resolve_name_conflicts`.
        """
        statement = """UPDATE visits SET name = ?, possibly = ?, chance = ?, reason = ?, revision = ?
            WHERE id = ? AND NOT confirmed AND revision IS NOT ?"""
        rows = [(*decision, revision, visit_id, revision) for visit_id, decision in decisions.items() if decision]
        with self._database.write_transaction() as connection:
            if revision == self._get_revision():
                connection.executemany(statement, rows)
            return resolve_name_conflicts(connection, decisions)

    def _refresh_embeddings(self, method: Method) -> None:
        """Recompute the stored embeddings that a method or model other than `method` produced."""
        with self._database.read_transaction() as connection:
            query = "SELECT walk FROM visit_contents WHERE fingerprint != ?"
            walk_ids = connection.execute(query, (method.fingerprint,)).fetchall()
        for batch in batched(walk_ids, _BATCH_VISITS, strict=False):
            with self._database.read_transaction() as connection:
                query = "SELECT walk, saved FROM visit_contents WHERE walk = ?"
                saved_rows = [row for walk_id in batch for row in connection.execute(query, walk_id)]
            rows = []
            for walk_id, saved in saved_rows:
                with suppress(InputError):
                    (embedding,) = method.extract_signatures([self._parse_walk(saved)])
                    rows.append((method.fingerprint, embedding.astype("<f4").tobytes(), walk_id))
            with self._database.write_transaction() as connection:
                connection.executemany("UPDATE visit_contents SET fingerprint = ?, embedding = ? WHERE walk = ?", rows)

    def _parse_walk(self, saved: bytes) -> Walk:
        (walk,), _ = parse_walks(saved, str(self._database.path))
        return walk
