"""The gallery's storage layer: SQL queries on walks and their cached features."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched

from gaitprint.core.walk import Walk
from gaitprint.errors import GalleryError, InputError
from gaitprint.features.flow import MissingFlowError
from gaitprint.gallery.database import Database
from gaitprint.gallery.embedding_cache import read_features, write_features
from gaitprint.gallery.settings import StoredSettings
from gaitprint.media.walk_file import dump_walks, parse_walks
from gaitprint.methods.matcher import FeatureSet, MatcherConfig
from gaitprint.preprocessing.quality import Quality, assess
from gaitprint.scoring.search_index import GallerySnapshot

_FEATURE_BATCH_WALKS = 500
"""Number of walks whose recomputed features are written in one transaction."""
_QUALITY_CACHE_WALKS = 1024
_MAX_SQLITE_INTEGER = (1 << 63) - 1
_SELECT_STORED_WALKS = "SELECT id, name, source, start_s, end_s FROM walks"


# The field names of these dataclasses are JSON keys of the CLI and the HTTP API.
@dataclass(frozen=True)
class Person:
    """An enrolled subject's `name` and number of `walks`."""

    name: str
    walks: int


@dataclass(frozen=True)
class StoredWalk:
    """The metadata of an enrolled walk. `id` is stable and is never reused after deletion."""

    id: int
    name: str
    source: str
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Enrolment:
    """The result of an enrollment: `added` counts new walks, and `repeated` those already enrolled as `name`."""

    name: str
    added: int
    repeated: int


class NotEnrolledError(GalleryError):
    """The requested subject or walk is not in the gallery."""


class Store:
    """Queries on one gallery `database`. Code outside this package uses `Gallery` instead."""

    def __init__(self, database: Database, device: str = "cpu") -> None:
        self.database = database
        self.settings = StoredSettings(database, device)
        # Walk IDs are never reused, so this cache needs no invalidation.
        self._get_quality = lru_cache(maxsize=_QUALITY_CACHE_WALKS)(lambda walk_id: assess(self.load_walk(walk_id)))

    def add_walks(
        self, subject_id: str, samples: Iterable[tuple[Walk, FeatureSet]], config: MatcherConfig
    ) -> Enrolment:
        """Insert `samples` as `subject_id` in one transaction, skipping walks that this subject already has."""
        added_count = repeated_count = 0
        with self.database.write_transaction() as connection:
            for walk, feature_set in samples:
                enrolled_id = self.find_subject_id(walk)
                if enrolled_id == subject_id:
                    repeated_count += 1
                    continue
                self.validate_walk(walk, subject_id, config, enrolled_id)
                source = walk.source.encode(errors="replace").decode()
                walk_id = connection.execute(
                    "INSERT INTO walks (name, digest, source, start_s, end_s, from_video) VALUES (?, ?, ?, ?, ?, ?)",
                    (subject_id, walk.digest, source, walk.start_s, walk.end_s, walk.from_video),
                ).lastrowid
                connection.execute("INSERT INTO contents VALUES (?, ?)", (walk_id, dump_walks([walk])))
                write_features(connection, walk_id or 0, config, feature_set)
                added_count += 1
        return Enrolment(subject_id, added_count, repeated_count)

    def find_subject_id(self, walk: Walk) -> str | None:
        """Return the subject ID under which an identical copy of `walk` is enrolled, or None."""
        stored_walk = self.find_walk_by_digest(walk.digest)
        return stored_walk.name if stored_walk else None

    def validate_walk(self, walk: Walk, subject_id: str, config: MatcherConfig, enrolled_id: str | None) -> None:
        """Raise `InputError` unless `walk`, currently enrolled as `enrolled_id`, can be enrolled as `subject_id`."""
        if enrolled_id not in (None, subject_id):
            remedy = "remove the enrolled walk first, or rename that subject"
            raise InputError(walk.source, f"is already enrolled as {enrolled_id}", remedy)
        self.validate_flow_source(walk, config)

    def validate_flow_source(self, walk: Walk, config: MatcherConfig) -> None:
        """Raise `InputError` if `config` would compare optical flow from video with flow from silhouettes."""
        with self.database.read_transaction() as connection:
            row = connection.execute("SELECT from_video FROM walks LIMIT 1").fetchone()
        if row:
            config.validate_flow_source(walk, bool(row[0]))

    def list_subjects(self) -> list[Person]:
        query = "SELECT name, count(*) FROM walks GROUP BY name ORDER BY name"
        with self.database.read_transaction() as connection:
            return [Person(*row) for row in connection.execute(query)]

    def list_subject_ids(self) -> list[str]:
        with self.database.read_transaction() as connection:
            return [row[0] for row in connection.execute("SELECT DISTINCT name FROM walks")]

    def get_subject_ids(self, walk_ids: Sequence[int]) -> list[str]:
        """Return the subject ID of each of `walk_ids`, skipping walks that do not exist."""
        query = "SELECT name FROM walks WHERE id = ?"
        with self.database.read_transaction() as connection:
            return [row[0] for walk_id in walk_ids for row in connection.execute(query, (walk_id,))]

    def get_walk_ids(self, subject_id: str, max_count: int) -> list[int]:
        query = "SELECT id FROM walks WHERE name = ? LIMIT ?"
        with self.database.read_transaction() as connection:
            return [row[0] for row in connection.execute(query, (subject_id, max_count))]

    def count_subjects(self) -> int:
        with self.database.read_transaction() as connection:
            return connection.execute("SELECT count(DISTINCT name) FROM walks").fetchone()[0]

    def get_max_walk_id(self) -> int:
        with self.database.read_transaction() as connection:
            return connection.execute("SELECT max(id) FROM walks").fetchone()[0] or 0

    def has_walks(self, min_count: int = 1) -> bool:
        """Return whether the gallery has at least `min_count` walks."""
        with self.database.read_transaction() as connection:
            return bool(connection.execute("SELECT 1 FROM walks LIMIT 1 OFFSET ?", (min_count - 1,)).fetchone())

    def has_video_walks(self) -> bool:
        with self.database.read_transaction() as connection:
            return bool(connection.execute("SELECT 1 FROM walks WHERE from_video LIMIT 1").fetchone())

    def load_recent_walks(self, subject_id: str, walk_count: int) -> list[Walk]:
        with self.database.read_transaction():
            return [self.load_walk(stored_walk.id) for stored_walk in self.list_walks(subject_id)[-walk_count:]]

    def get_recent_qualities(self, subject_id: str, walk_count: int) -> list[Quality]:
        with self.database.read_transaction():
            return [self._get_quality(stored_walk.id) for stored_walk in self.list_walks(subject_id)[-walk_count:]]

    def find_walk_by_digest(self, digest: str) -> StoredWalk | None:
        with self.database.read_transaction() as connection:
            row = connection.execute(f"{_SELECT_STORED_WALKS} WHERE digest = ?", (digest,)).fetchone()
        return StoredWalk(*row) if row else None

    def list_walks(self, subject_id: str | None = None) -> list[StoredWalk]:
        """Return the walks of `subject_id`, or all walks if it is None."""
        with self.database.read_transaction() as connection:
            if subject_id is None:
                rows = connection.execute(f"{_SELECT_STORED_WALKS} ORDER BY id")
            else:
                rows = connection.execute(f"{_SELECT_STORED_WALKS} WHERE name = ?", (subject_id,))
            return [StoredWalk(*row) for row in rows]

    def load_walk(self, walk_id: int) -> Walk:
        query = "SELECT saved, source FROM walks JOIN contents ON walk = id WHERE id = ?"
        with self.database.read_transaction() as connection:
            row = connection.execute(query, (sanitize_row_id(walk_id),)).fetchone()
        if row is None:
            raise self.make_unknown_walk_error(walk_id)
        try:
            walks, _ = parse_walks(*row)
        except InputError as error:
            raise GalleryError(self.database.path, f"walk {walk_id} is corrupt", "remove that walk") from error
        return walks[0]

    def delete_walks(self, column: str, value: str | int) -> int:
        """Delete the walks whose `column` ('name' or 'id') equals `value`, and return their count."""
        value = sanitize_row_id(value) if isinstance(value, int) else value
        with self.database.write_transaction() as connection:
            return connection.execute(f"DELETE FROM walks WHERE {column} = ?", (value,)).rowcount

    def move_walk(self, walk_id: int, subject_id: str) -> int:
        """Reassign the walk `walk_id` to `subject_id`, and return the number of changed rows."""
        with self.database.write_transaction() as connection:
            statement = "UPDATE walks SET name = ? WHERE id = ?"
            return connection.execute(statement, (subject_id, sanitize_row_id(walk_id))).rowcount

    def rename_subject(self, old_id: str, new_id: str) -> int:
        """Reassign the walks of `old_id` to `new_id`, and return their count."""
        with self.database.write_transaction() as connection:
            return connection.execute("UPDATE walks SET name = ? WHERE name = ?", (new_id, old_id)).rowcount

    def load_snapshot(
        self, config: MatcherConfig, update_cache: bool, walk_ids: Sequence[int] | None = None
    ) -> GallerySnapshot:
        """Load the features of `walk_ids` (all walks if None), recomputing those that are missing, stale or corrupt.

        Args:
            update_cache: whether to store the recomputed features.
        """
        with self.database.read_transaction() as connection:
            snapshot, invalid_indices = read_features(connection, config, walk_ids)
        for batch in batched(invalid_indices, _FEATURE_BATCH_WALKS, strict=False):
            try:
                features = {index: config.extract_features(self.load_walk(snapshot.walk_ids[index])) for index in batch}
            except NotEnrolledError:  # another process deleted a walk after the snapshot was read
                return self.load_snapshot(config, update_cache, walk_ids)
            except MissingFlowError as error:
                cause = f"cannot switch to {config.name}, which requires optical flow from the original clips"
                raise GalleryError(self.database.path, cause, "enroll the clips again in a new gallery") from error
            for index, feature_set in features.items():
                for buffer, descriptors in zip(snapshot.descriptors, feature_set, strict=True):
                    buffer[index] = descriptors
            if update_cache:
                # Write errors are ignored so that a read-only gallery remains searchable.
                with suppress(GalleryError), self.database.write_transaction() as connection:
                    for index, feature_set in features.items():
                        write_features(connection, snapshot.walk_ids[index], config, feature_set)
        return snapshot

    def make_unknown_walk_error(self, walk_id: int) -> NotEnrolledError:
        return NotEnrolledError(self.database.path, f"has no walk {walk_id}", "list walk IDs with: gaitprint walks")


def sanitize_row_id(row_id: int) -> int:
    """Return `row_id` if it is a positive SQLite integer, and otherwise 0, which matches no row."""
    return row_id if 0 < row_id <= _MAX_SQLITE_INTEGER else 0
