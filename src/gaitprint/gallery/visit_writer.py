"""Idempotent writing of visits: footage that is read again updates the visit that it gave before."""

import sqlite3
import statistics
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.gallery.gallery import Gallery
from gaitprint.gallery.recordings import Recording
from gaitprint.gallery.visits import MAX_ROUTE_POINTS, ROUTE_DTYPE, LoggedVisit, UnknownVisitError
from gaitprint.media.walk_file import dump_walks

_SEARCH_MARGIN_S = 60
"""Logged visits this close in time are compared with a draft. A route may extend beyond its visit's times."""
_MAX_VISIT_DURATION_S = 86400
_MAX_DISTANCE_HEIGHTS = 0.5
"""Two routes through the same recording are one person's if their median distance is at most this."""
_MAX_CROSS_RECORDING_DISTANCE_HEIGHTS = 1.5
"""The same limit for overlapping recordings, whose start times are rounded to seconds."""
_MAX_EXTRAPOLATION_S = 1.5
"""A visit without a walk, such as an entry that the end of the footage cut short, may precede a route by this much."""
_MAX_SPEED_HEIGHTS_PER_S = 1.2
_TIME_TOLERANCE_S = 0.5
_MAX_IDLE_S = 15
"""A visit spans its walks, unless the person is in view for longer than this before or after them."""
_EXPIRY_STEPS = 336
"""Expiry times are rounded down to this fraction of the retention (an hour of 14 days), to batch the erasures."""


@dataclass(frozen=True)
class DraftWalk:
    """A usable `walk` whose times are offsets into `recording`, where it begins. `end_time` is a POSIX time."""

    walk: Walk
    recording: Recording
    end_time: float
    direction: str

    @property
    def start_time(self) -> float:
        return self.recording.start_time + self.walk.start_s


@dataclass(frozen=True)
class VisitDraft:
    """A visit as one reading of the footage found it.

    Attributes:
        routes: for each track, an array of `ROUTE_DTYPE` in time order.
        recordings: those that `routes` refer to.
        reason: why `walks` is empty, or None.
    """

    camera: str
    routes: Sequence[np.ndarray]
    recordings: Sequence[Recording]
    walks: Sequence[DraftWalk]
    reason: str | None


class _StoredVisit(NamedTuple):
    id: int
    start_time: float
    end_time: float
    is_confirmed: bool
    name: str | None
    walk_count: int
    route: np.ndarray


class VisitWriter:
    """Writes visits to `gallery`, identifies them at `target_fpir`, and retains their walks for `retention_s`."""

    def __init__(self, gallery: Gallery, target_fpir: float, retention_s: float) -> None:
        self._gallery = gallery
        self._target_fpir = target_fpir
        self._retention_s = retention_s
        self._changed_ids: list[int] = []

    def write_visit(self, draft: VisitDraft, excluded_ids: Collection[int] = ()) -> LoggedVisit:
        """Insert `draft`, or merge it into the logged visits that follow the same route, in one transaction.

        Args:
            excluded_ids: visits that are known to be of other people.
        """
        method = self._gallery.matcher_config.methods[0]
        embeddings = method.extract_signatures(draft_walk.walk for draft_walk in draft.walks)
        self._gallery.visit_identifier.extend_cohort()
        self._gallery.get_index()  # a stale index is rebuilt before the write lock is taken
        with self._gallery.database.write_transaction() as connection:
            self._gallery.recordings.save_recordings(draft.recordings)
            matches = self._find_matching_visits(connection, draft, excluded_ids)
            visit_id = _merge_visits(connection, matches) if matches else self._insert_visit(connection, draft)
            for draft_walk, embedding in zip(draft.walks, embeddings, strict=True):
                if walk_id := _upsert_walk(connection, visit_id, draft_walk):
                    self._retain_walk(connection, walk_id, draft_walk.walk, method.fingerprint, embedding)
            self._update_summary(connection, visit_id, _merge_routes([match.route for match in matches], draft.routes))
            renamed_ids = self._gallery.visit_identifier.identify_visit(visit_id)
            if not self._retention_s:  # the silhouettes are deleted before the commit
                query = "DELETE FROM visit_contents WHERE walk IN (SELECT id FROM visit_walks WHERE visit = ?)"
                connection.execute(query, (visit_id,))
            visit = self._gallery.get_visit(visit_id)
        self._changed_ids += [visit_id, *renamed_ids]
        return visit

    def take_changed_visits(self) -> list[LoggedVisit]:
        """Return the visits that `write_visit` has written or renamed since the previous call, as they are now."""
        visit_ids, self._changed_ids = dict.fromkeys(self._changed_ids), []
        visits = []
        for visit_id in visit_ids:
            with suppress(UnknownVisitError):  # it was merged or deleted
                visits.append(self._gallery.get_visit(visit_id))
        return visits

    def limit_retention(self, camera: str) -> None:
        """Apply this writer's retention to the walks that are already retained from `camera`, where it is shorter."""
        statement = """UPDATE visit_contents SET expiry_time = read_time + :retention_s
            WHERE expiry_time > read_time + :retention_s AND (SELECT camera FROM visit_walks
            JOIN visits ON visits.id = visit WHERE visit_walks.id = walk) = :camera"""
        with self._gallery.database.write_transaction() as connection:
            connection.execute(statement, {"retention_s": self._retention_s, "camera": camera})

    def _insert_visit(self, connection: sqlite3.Connection, draft: VisitDraft) -> int:
        statement = "INSERT INTO visits (camera, start_time, end_time, reason, far) VALUES (?, 0, 0, ?, ?) RETURNING id"
        ((visit_id,),) = connection.execute(statement, (draft.camera, draft.reason, self._target_fpir))
        return visit_id

    def _retain_walk(
        self, connection: sqlite3.Connection, walk_id: int, walk: Walk, fingerprint: str, embedding: np.ndarray
    ) -> None:
        read_time = time.time()
        expiry_time = read_time + self._retention_s
        if self._retention_s:
            expiry_time -= expiry_time % (self._retention_s / _EXPIRY_STEPS)
        row = (walk_id, read_time, expiry_time, walk.digest, fingerprint, embedding.astype("<f4").tobytes())
        connection.execute("INSERT INTO visit_contents VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, dump_walks([walk])))

    def _find_matching_visits(
        self, connection: sqlite3.Connection, draft: VisitDraft, excluded_ids: Collection[int]
    ) -> list[_StoredVisit]:
        """Return the logged visits that follow the routes of `draft`. The first is the one whose ID is to remain."""
        times: np.ndarray = np.concatenate(draft.routes)["time"]
        start_time, end_time = float(times.min()) - _SEARCH_MARGIN_S, float(times.max()) + _SEARCH_MARGIN_S
        query = """SELECT id, start_time, end_time, confirmed, name, walk_count, route FROM visits
            INDEXED BY visits_by_camera WHERE camera = ? AND end_time BETWEEN ? AND ? AND start_time <= ?"""
        rows = connection.execute(query, (draft.camera, start_time, end_time + _MAX_VISIT_DURATION_S, end_time))
        visits = [
            _StoredVisit._make((*columns, np.frombuffer(route, ROUTE_DTYPE)))
            for *columns, route in rows.fetchall()
            if columns[0] not in excluded_ids
        ]
        distances = {visit.id: self._compute_distance(visit, draft) for visit in visits}
        matches: list[_StoredVisit] = []
        for visit in sorted(visits, key=lambda visit: distances[visit.id]):
            if distances[visit.id] <= 1 and not any(_are_distinct_people(visit, match) for match in matches):
                matches.append(visit)
        return sorted(matches, key=lambda visit: (not visit.is_confirmed, visit.id))

    def _compute_distance(self, visit: _StoredVisit, draft: VisitDraft) -> float:
        """Return the median distance of `visit` from `draft` where both have a route, as a multiple of the limit."""
        route = visit.route
        has_overlap = not all(_compute_time_gaps(route, draft_route).all() for draft_route in draft.routes)
        margin_s = 0 if has_overlap or visit.walk_count else _MAX_EXTRAPOLATION_S
        limits = np.zeros(len(route))
        draft_recording_ids = {recording.id for recording in draft.recordings}
        for recording_id in set(route["recording"].tolist()):
            is_in_recording: np.ndarray = route["recording"] == recording_id
            if recording_id in draft_recording_ids:
                limits[is_in_recording] = _MAX_DISTANCE_HEIGHTS
            elif (other := self._gallery.recordings.get_recording(recording_id)) and not any(
                recording.is_time_estimated for recording in (other, *draft.recordings)
            ):
                limits[is_in_recording] = _MAX_CROSS_RECORDING_DISTANCE_HEIGHTS
        ratios = []
        for draft_route in draft.routes:
            gaps_s = _compute_time_gaps(route, draft_route)
            is_compared: np.ndarray = (gaps_s <= margin_s) & (limits > 0)
            boxes: np.ndarray = route["box_xyxy"][is_compared]
            times: np.ndarray = route["time"][is_compared]
            draft_sides = [np.interp(times, draft_route["time"], side) for side in draft_route["box_xyxy"].T]
            draft_boxes: np.ndarray = np.column_stack(draft_sides)
            center_offsets: np.ndarray = (boxes - draft_boxes).reshape(-1, 2, 2).mean(axis=1)
            _, tops, _, bottoms = boxes.T
            heights: np.ndarray = np.maximum(bottoms - tops, 1)
            max_distances: np.ndarray = heights * (limits + _MAX_SPEED_HEIGHTS_PER_S * gaps_s)[is_compared]
            ratios += (np.linalg.norm(center_offsets, axis=1) / max_distances).tolist()
        return statistics.median_low(ratios) if ratios else np.inf

    def _update_summary(self, connection: sqlite3.Connection, visit_id: int, route: np.ndarray) -> None:
        """Store `route` and the columns of `visit_id` that derive from it and from its walks."""
        query = "SELECT recording, start_time, end_time, direction FROM visit_walks WHERE visit = ? ORDER BY start_time"
        walk_rows = connection.execute(query, (visit_id,)).fetchall()
        recording_id, start_time, end_time = int(route["recording"][0]), route["time"][0], route["time"][-1]
        direction = None
        if walk_rows:
            first_recording_id, first_start_time, _, direction = walk_rows[0]
            last_end_time = max(row[2] for row in walk_rows)
            if first_start_time - start_time <= _MAX_IDLE_S:
                recording_id, start_time = first_recording_id, first_start_time
            if end_time - last_end_time <= _MAX_IDLE_S:
                end_time = last_end_time
        statement = """UPDATE visits SET start_time = ?1, end_time = ?2, recording = ?3, walk_count = ?4,
            start_s = ?1 - coalesce((SELECT start_time FROM recordings WHERE id = ?3), ?1), direction = ?5, route = ?6,
            revision = NULL WHERE id = ?7"""
        row = (start_time, end_time, recording_id, len(walk_rows), direction, route.tobytes(), visit_id)
        connection.execute(statement, row)


def _are_distinct_people(first: _StoredVisit, second: _StoredVisit) -> bool:
    """Return whether two visits are simultaneous, or are confirmed under different names."""
    overlap_s = min(first.end_time, second.end_time) - max(first.start_time, second.start_time)
    return overlap_s > _TIME_TOLERANCE_S or (first.is_confirmed and second.is_confirmed and first.name != second.name)


def _merge_visits(connection: sqlite3.Connection, visits: Sequence[_StoredVisit]) -> int:
    """Move the walks of all `visits` to the first one, delete the others, and return its ID."""
    for visit in visits[1:]:
        for table in ("visit_walks", "visit_enrollments"):
            connection.execute(f"UPDATE {table} SET visit = ? WHERE visit = ?", (visits[0].id, visit.id))
        connection.execute("DELETE FROM visits WHERE id = ?", (visit.id,))
    return visits[0].id


def _upsert_walk(connection: sqlite3.Connection, visit_id: int, draft_walk: DraftWalk) -> int | None:
    """Store `draft_walk` in place of the shorter walks that it overlaps. Return its ID, or None if it is not longer."""
    start_time, end_time = draft_walk.start_time, draft_walk.end_time
    query = """SELECT start_time, end_time, recording, id FROM visit_walks
        WHERE visit = ? AND start_time < ? AND end_time > ? ORDER BY start_time"""
    rows = connection.execute(
        query, (visit_id, end_time - _TIME_TOLERANCE_S, start_time + _TIME_TOLERANCE_S)
    ).fetchall()
    if rows and end_time - start_time <= max(row[1] - row[0] for row in rows) + _TIME_TOLERANCE_S:
        if end_time > rows[-1][1] + _TIME_TOLERANCE_S:
            connection.execute("UPDATE visit_walks SET end_time = ? WHERE id = ?", (end_time, rows[-1][3]))
        return None
    connection.executemany("DELETE FROM visit_walks WHERE id = ?", [row[3:] for row in rows])
    spans = [(start_time, end_time, draft_walk.recording.id), *(row[:3] for row in rows)]
    start_time, _, recording_id = min(spans)
    row = (visit_id, recording_id, start_time, max(span[1] for span in spans), draft_walk.direction)
    return connection.execute("INSERT INTO visit_walks VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid


def _merge_routes(stored_routes: Sequence[np.ndarray], draft_routes: Sequence[np.ndarray]) -> np.ndarray:
    """Return the points of `draft_routes` and those of `stored_routes` at other times, in time order."""
    for draft_route in draft_routes:
        stored_routes = [route[_compute_time_gaps(route, draft_route) > 0] for route in stored_routes]
    points: np.ndarray = np.concatenate([*stored_routes, *draft_routes])
    route: np.ndarray = np.sort(points, order="time")
    return route[np.linspace(0, len(route) - 1, min(len(route), MAX_ROUTE_POINTS)).round().astype(int)]


def _compute_time_gaps(route: np.ndarray, other_route: np.ndarray) -> np.ndarray:
    """Return how far each point of `route` lies outside the time span of `other_route`, in seconds."""
    times: np.ndarray = route["time"]
    other_times: np.ndarray = other_route["time"]
    nearest_times = times.clip(float(other_times[0]), float(other_times[-1]))
    return np.abs(times - nearest_times)
