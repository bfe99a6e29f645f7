"""Resolution of name conflicts in the visit log: two people who are in view at the same time cannot have one name."""

import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gaitprint.gallery.visits import (
    MAX_HANDOVER_DISTANCE_HEIGHTS,
    MAX_HANDOVER_OVERLAP_S,
    MAX_ROUTE_POINTS,
    ROUTE_DTYPE,
)

CONFLICT_REASON = "another person in view at the same time matches at least as well"
"""The stored `reason` of a visit whose accepted name is withheld. That name is kept in `possibly`."""
_ROUTE_MARGIN_S = 30
"""The routes of two visits can overlap if their times are this close, because the times span only the walks."""
_QUERY_MARGIN_S = 86400
_MAX_POINT_INTERVAL_S = 0.5
"""Route points at most this far apart in time show a continuous presence."""


class _Claim(NamedTuple):
    """A visit that is confirmed or identified as `subject_id`. `is_withheld` is its stored state."""

    visit_id: int
    camera: str
    subject_id: str
    start_time: float
    end_time: float
    is_confirmed: bool
    chance: float | None
    is_withheld: bool

    def is_contested_by(self, other: _Claim) -> bool:
        return other.is_confirmed or (other.chance or 0) <= (self.chance or 0)


def resolve_name_conflicts(connection: sqlite3.Connection, visit_ids: Collection[int]) -> list[int]:
    """Withhold or restore the names of the unconfirmed visits around `visit_ids`, and return the changed visits' IDs.

    Among simultaneous visits of one subject, a confirmed one or else the one with the lowest `chance` has the name.
    If that is a tie, none has.
    """
    query = "SELECT min(start_time), max(end_time) FROM visits WHERE id IN (SELECT value FROM json_each(?))"
    ((start_time, end_time),) = connection.execute(query, (json.dumps(list(visit_ids)),))
    if start_time is None:
        return []
    query = """SELECT id, camera, coalesce(name, possibly), start_time, end_time, confirmed, chance, name IS NULL
        FROM visits INDEXED BY visits_by_time WHERE start_time BETWEEN ? AND ?
        AND (name IS NOT NULL OR (reason = ? AND NOT confirmed)) ORDER BY start_time"""
    rows = connection.execute(query, (start_time - _QUERY_MARGIN_S, end_time + _QUERY_MARGIN_S, CONFLICT_REASON))
    claims = list(map(_Claim._make, rows))
    affected_claims = {
        claim
        for claim in claims
        if claim.end_time >= start_time - _ROUTE_MARGIN_S
        and claim.start_time <= end_time + _ROUTE_MARGIN_S
        and not claim.is_confirmed
    }
    withheld_claims = {
        claim
        for claim, other in _iter_nearby_pairs(claims)
        if claim in affected_claims
        and claim.is_contested_by(other)
        and _are_simultaneous(_load_route(connection, claim), _load_route(connection, other))
    }
    changed_claims = sorted(claim for claim in affected_claims if claim.is_withheld != (claim in withheld_claims))
    connection.executemany(
        "UPDATE visits SET name = possibly, possibly = name, reason = ? WHERE id = ?",
        [(None if claim.is_withheld else CONFLICT_REASON, claim.visit_id) for claim in changed_claims],
    )
    return [claim.visit_id for claim in changed_claims]


def _iter_nearby_pairs(claims: Sequence[_Claim]) -> Iterator[tuple[_Claim, _Claim]]:
    """Yield each pair of the time-ordered `claims` with one camera and subject and nearby times, in both orders."""
    earlier_claims: dict[tuple[str, str], list[_Claim]] = {}
    for claim in claims:
        nearby = earlier_claims.setdefault((claim.camera, claim.subject_id), [])
        nearby[:] = [other for other in nearby if other.end_time >= claim.start_time - _ROUTE_MARGIN_S]
        for other in nearby:
            yield from ((claim, other), (other, claim))
        nearby.append(claim)


def _load_route(connection: sqlite3.Connection, claim: _Claim) -> np.ndarray:
    ((route_bytes,),) = connection.execute("SELECT route FROM visits WHERE id = ?", (claim.visit_id,))
    return np.frombuffer(route_bytes, ROUTE_DTYPE)


def _are_simultaneous(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two routes show people together in a recording, longer or farther apart than in a handover."""
    if not (len(first) and len(second)):
        return False
    # The route of a long visit has fewer points per second.
    max_interval_s = max(_MAX_POINT_INTERVAL_S, 2 * np.ptp(second["time"]) / MAX_ROUTE_POINTS)
    next_indices = np.searchsorted(second["time"], first["time"])
    before, after = second[(next_indices - 1).clip(min=0)], second[next_indices.clip(max=len(second) - 1)]
    is_together = (
        (first["recording"] == after["recording"])
        & (before["time"] <= first["time"])
        & (first["time"] <= after["time"])
        & (after["time"] - before["time"] <= max_interval_s)
    )
    intervals_s = np.diff(first["time"], append=first["time"][-1]).clip(max=_MAX_POINT_INTERVAL_S)
    corners: np.ndarray = np.stack([first["box_xyxy"], after["box_xyxy"]]).reshape(2, -1, 2, 2)
    first_centers, second_centers = corners.mean(axis=2)
    distances = np.linalg.norm(first_centers - second_centers, axis=1)
    heights = np.ptp(corners[..., 1], axis=2).max(axis=0)
    is_distant = distances > MAX_HANDOVER_DISTANCE_HEIGHTS * heights
    return bool(intervals_s[is_together].sum() > MAX_HANDOVER_OVERLAP_S or (is_together & is_distant).any())
