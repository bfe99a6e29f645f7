"""Queries on the visit log, and the user's corrections to it."""

import os
import time
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.errors import InputError, UsageError
from gaitprint.gallery.enrollment import EnrollmentMixin
from gaitprint.gallery.enrollment_checks import SubjectIdRegistry
from gaitprint.gallery.recordings import RecordingTable
from gaitprint.gallery.store import sanitize_row_id
from gaitprint.gallery.visit_conflicts import resolve_name_conflicts
from gaitprint.gallery.visits import ROUTE_DTYPE, LoggedVisit, UnknownVisitError, VisitClip
from gaitprint.media.walk_file import parse_walks
from gaitprint.preprocessing.options import log_warning
from gaitprint.utils.clock_times import convert_to_datetime, parse_clock_time

VisitOrder = Literal["time", "newest", "chance"]
_ORDER_CLAUSES = {
    "time": "v.start_time, v.id",
    "newest": "v.start_time DESC, v.id DESC",
    "chance": "chance NULLS LAST, v.start_time DESC, v.id DESC",
}
_SELECT_VISITS = """SELECT v.id, v.camera, v.start_time, end_time, directory, path, start_s, name, possibly, chance,
    confirmed, walk_count, direction, reason, (SELECT count(*) FROM visit_enrollments WHERE visit = v.id)
    FROM visits AS v LEFT JOIN recordings ON recordings.id = recording"""
_ENROLLED_WALK_IDS = "SELECT walk FROM visit_enrollments WHERE visit = :visit"
_HAS_SUBJECT = "(name = :name OR (possibly = :name AND NOT confirmed))"
# While a visit is confirmed, `possibly` holds the name from its last search, which was accepted if `reason` is NULL.
# Unconfirming restores that decision, because a visit whose silhouettes have expired cannot be searched again.
_CONFIRM_VISIT = """UPDATE visits SET name = :name, possibly = iif(confirmed, possibly, coalesce(name, possibly)),
    confirmed = TRUE, revision = NULL WHERE id = :visit"""
_UNCONFIRM_VISIT = """UPDATE visits SET name = iif(reason IS NULL, possibly, NULL),
    possibly = iif(reason IS NULL, NULL, possibly), confirmed = FALSE, revision = NULL
    WHERE id = :visit AND confirmed"""


class VisitLogMixin(EnrollmentMixin):
    """The visit log methods of `Gallery`. It extends `EnrollmentMixin`, because a confirmation enrolls walks."""

    @cached_property
    def recordings(self) -> RecordingTable:
        return RecordingTable(self.database)

    def list_visits(
        self,
        name: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        *,
        camera: str | None = None,
        unknown: bool = False,
        confirmed: bool | None = None,
        order: VisitOrder = "time",
        limit: int | None = None,
        offset: int = 0,
    ) -> list[LoggedVisit]:
        """Return the logged visits that start in [`since`, `until`) and pass the other filters that are set.

        Args:
            since: like `until`, a datetime or ISO 8601 text. Without a UTC offset, it is local time.
            unknown: return only the visits that have no name.
            order: 'time' for the oldest first, 'newest', or 'chance' for the best matches first.
        """
        if order not in _ORDER_CLAUSES:
            raise UsageError("order", f"'{order}' is unknown", f"pass one of {', '.join(_ORDER_CLAUSES)}")
        # The unary plus keeps SQLite on an index that is sorted by start time.
        filters = {
            "name = ?": None if name is None else self._resolve_subject_id(name),
            "v.start_time >= ?": None if since is None else parse_clock_time(since).timestamp(),
            "v.start_time < ?": None if until is None else parse_clock_time(until).timestamp(),
            "+v.camera = ?": camera and camera.encode(errors="replace").decode(),
            "confirmed = ?": confirmed,
        }
        filters = {condition: value for condition, value in filters.items() if value is not None}
        where_clause = " AND ".join(["name IS NULL" if unknown else "TRUE", *filters])
        clauses = f"WHERE {where_clause} ORDER BY {_ORDER_CLAUSES[order]} LIMIT ? OFFSET ?"
        return self._select_visits(clauses, *filters.values(), -1 if limit is None else limit, offset)

    def get_visit(self, visit_id: int) -> LoggedVisit:
        for visit in self._select_visits("WHERE v.id = ?", sanitize_row_id(visit_id)):
            return visit
        raise UnknownVisitError(self.database.path, f"has no visit {visit_id}", "list visits with: gaitprint visits")

    def get_visit_clips(self, visit_id: int) -> list[VisitClip]:
        """Return the parts of visit `visit_id` whose recordings still exist, in time order."""
        with self.database.read_transaction() as connection:
            self.get_visit(visit_id)
            ((route_bytes,),) = connection.execute("SELECT route FROM visits WHERE id = ?", (visit_id,))
        route = np.frombuffer(route_bytes, ROUTE_DTYPE)
        clips = []
        for recording_id in dict.fromkeys(route["recording"].tolist()):
            recording = self.recordings.get_recording(recording_id)
            if recording and recording.is_available():
                points = route[route["recording"] == recording_id]
                rows = np.column_stack([(points["time"] - recording.start_time).round(2), points["box_xyxy"].round()])
                clips.append(VisitClip(recording.path, rows.tolist()))
        return clips

    def load_visit_walks(self, visit_id: int) -> list[Walk]:
        """Return the usable walks of visit `visit_id` that have not expired."""
        query = """SELECT saved, directory, path FROM visit_contents JOIN visit_walks AS w ON w.id = walk
            LEFT JOIN recordings ON recordings.id = recording
            WHERE visit = ? AND expiry_time > ? ORDER BY w.start_time"""
        with self.database.read_transaction() as connection:
            self.get_visit(visit_id)
            rows = connection.execute(query, (visit_id, time.time())).fetchall()
        walks = []
        for saved, directory, path in rows:
            try:
                walks += parse_walks(saved, _format_source(directory, path))[0]
            except InputError:
                log_warning(str(self.database.path), f"a retained walk of visit {visit_id} is corrupt and is ignored")
        return walks

    def confirm_visit(
        self, visit_id: int, name: str | None, *, enroll: bool = True, insist: bool = False
    ) -> LoggedVisit:
        """Set the `name` of visit `visit_id`, or clear it with None, and protect it from later identification.

        Args:
            enroll: enroll the visit's retained walks as `name`, and move those of an earlier confirmation. If false,
                or if `name` is None, the walks that an earlier confirmation enrolled are erased.
            insist: allow `name` to differ from a known name only in case or whitespace.
        """
        subject_id = None if name is None else self._resolve_subject_id(name)
        self.get_visit(visit_id)
        if subject_id and not insist:
            SubjectIdRegistry([*self.list_subject_ids(), *self._list_visit_names()]).check_id(subject_id)
        self._set_visit_name(visit_id, subject_id, is_confirmed=True, enroll=enroll and subject_id is not None)
        return self.get_visit(visit_id)

    def unconfirm_visit(self, visit_id: int) -> LoggedVisit:
        """Undo the confirmation of visit `visit_id`: erase the walks that it enrolled, and identify it again."""
        if self.get_visit(visit_id).confirmed:
            self._set_visit_name(visit_id, None, is_confirmed=False, enroll=False)
        return self.get_visit(visit_id)

    def delete_visits(self, visit_ids: Iterable[int]) -> int:
        """Securely delete `visit_ids` and their retained walks, and return their count. Enrolled walks remain."""
        rows = [(sanitize_row_id(visit_id),) for visit_id in visit_ids]
        with self.database.erase_transaction() as connection:
            return connection.executemany("DELETE FROM visits WHERE id = ?", rows).rowcount

    def count_visits(self, name: str) -> int:
        """Return the number of visits that are named or only possibly named `name`."""
        subject_id = self._resolve_subject_id(name)
        with self.database.read_transaction() as connection:
            query = f"SELECT count(*) FROM visits WHERE {_HAS_SUBJECT}"
            return connection.execute(query, {"name": subject_id}).fetchall()[0][0]

    def _delete_subject_visits(self, subject_id: str) -> int:
        """Delete the visits of `subject_id`, clear it from those confirmed as others, and return the row count."""
        statements = (
            f"DELETE FROM visits WHERE {_HAS_SUBJECT}",
            "UPDATE visits SET possibly = NULL WHERE possibly = :name",
        )
        with self.database.write_transaction() as connection:
            return sum(connection.execute(statement, {"name": subject_id}).rowcount for statement in statements)

    def _rename_subject_visits(self, old_id: str, new_id: str) -> None:
        with self.database.write_transaction() as connection:
            for column in ("name", "possibly"):
                connection.execute(f"UPDATE visits SET {column} = ? WHERE {column} = ?", (new_id, old_id))

    def _set_visit_name(self, visit_id: int, subject_id: str | None, is_confirmed: bool, enroll: bool) -> None:
        """Label `visit_id`. The walks that it enrolled earlier move to `subject_id` if `enroll`, or are erased."""
        config = self.matcher_config
        samples = [
            (walk, config.extract_features(walk)) for walk in (self.load_visit_walks(visit_id) if enroll else ())
        ]
        is_erasure = not enroll and self.get_visit(visit_id).enrolled_walk_count > 0
        parameters = {"visit": visit_id, "name": subject_id}
        with self.database.erase_transaction() if is_erasure else self.database.write_transaction() as connection:
            self.get_visit(visit_id)
            connection.execute(_CONFIRM_VISIT if is_confirmed else _UNCONFIRM_VISIT, parameters)
            resolve_name_conflicts(connection, [visit_id])
            if not (enroll and subject_id):
                connection.execute(f"DELETE FROM walks WHERE id IN ({_ENROLLED_WALK_IDS})", parameters)
            else:
                statement = f"UPDATE walks SET name = :name WHERE name != :name AND id IN ({_ENROLLED_WALK_IDS})"
                connection.execute(statement, parameters)
                samples = [sample for sample in samples if self._is_enrollable(sample[0], subject_id)]
                if samples:
                    read_options = self.resolve_read_options()
                    self.add_subject(subject_id, [samples], config, read_options, force=True)
                statement = "INSERT OR IGNORE INTO visit_enrollments SELECT id, ? FROM walks WHERE digest = ?"
                connection.executemany(statement, [(visit_id, walk.digest) for walk, _ in samples])
        self.reidentify_visits()

    def _is_enrollable(self, walk: Walk, subject_id: str) -> bool:
        """Return whether `walk` is not enrolled yet. Warn if it is enrolled under a name other than `subject_id`."""
        stored_walk = self.find_walk_by_digest(walk.digest)
        if stored_walk and stored_walk.name != subject_id:
            log_warning(walk.source, f"an identical walk stays enrolled as {stored_walk.name} (ID {stored_walk.id})")
        return stored_walk is None

    def _list_visit_names(self) -> list[str]:
        with self.database.read_transaction() as connection:
            return [name for (name,) in connection.execute("SELECT DISTINCT name FROM visits") if name]

    def _select_visits(self, clauses: str, *parameters: Any) -> list[LoggedVisit]:
        with self.database.read_transaction() as connection:
            rows = connection.execute(f"{_SELECT_VISITS} {clauses}", parameters).fetchall()
        return [_build_visit(*row) for row in rows]


def _build_visit(
    visit_id: int, camera: str, start_time: float, end_time: float, directory: bytes, path: bytes, *columns: Any
) -> LoggedVisit:
    start_s, name, possibly, chance, is_confirmed, walk_count, direction, reason, enrolled_walk_count = columns
    return LoggedVisit(
        visit_id=visit_id,
        camera=camera,
        start_time=convert_to_datetime(start_time),
        end_time=convert_to_datetime(end_time),
        source=_format_source(directory, path),
        start_s=round(start_s, 3),
        name=name,
        possibly=None if is_confirmed else possibly,
        chance=chance,
        confirmed=bool(is_confirmed),
        walk_count=walk_count,
        direction=direction,
        reason=None if is_confirmed else reason,
        enrolled_walk_count=enrolled_walk_count,
    )


def _format_source(directory: bytes | None, path: bytes | None) -> str:
    return os.fsdecode(os.path.join(directory or b"", path or b""))  # noqa: PTH118 - Path is slow on a million rows
