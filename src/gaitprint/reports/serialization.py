"""Serialization of results to JSON-compatible dicts, shared by the CLI and the HTTP API."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from gaitprint.core.walk import Walk
from gaitprint.preprocessing.quality import Quality
from gaitprint.scoring.results import Match

if TYPE_CHECKING:
    from gaitprint.clustering.groups import Grouping
    from gaitprint.clustering.retrieval import Found
    from gaitprint.clustering.summaries import WalkSummary

# `Quality` fields that are serialized at the top level of a record instead of under "quality".
_TOP_LEVEL_QUALITY_FIELDS = ("faults", "steps_per_min", "warnings")
# A stride is two steps, so it lasts 2 * 60 / steps_per_min seconds.
_STRIDE_DURATION_S_AT_ONE_STEP_PER_MIN = 120


def serialize_walk(walk: Walk | WalkSummary, quality: Quality) -> dict[str, Any]:
    quality_metrics = {key: value for key, value in asdict(quality).items() if key not in _TOP_LEVEL_QUALITY_FIELDS}
    steps_per_min, heights_per_s = quality.steps_per_min, walk.heights_per_s
    stride_heights = None
    if steps_per_min and heights_per_s is not None:
        stride_heights = round(heights_per_s * _STRIDE_DURATION_S_AT_ONE_STEP_PER_MIN / steps_per_min, 3)
    return {
        "source": walk.source,
        "walk": walk.number,
        "start_s": round(walk.start_s, 3),
        "end_s": round(walk.end_s, 3),
        "frames": walk.frames,
        "warnings": [*walk.warnings, *quality.warnings, *quality.faults],
        "usable": quality.usable,
        "quality": quality_metrics,
        "track": walk.track,
        "box_xyxy": walk.box_xyxy and [round(side, 1) for side in walk.box_xyxy],
        "steps_per_min": steps_per_min,
        "stride_heights": stride_heights,
        "heights_per_s": heights_per_s and round(heights_per_s, 3),
    }


def serialize_match(match: Match) -> dict[str, Any]:
    return serialize_walk(match.walk, match.quality) | {
        "name": match.name,
        "score": match.score,
        "likeness": match.likeness,
        "threshold": match.threshold,
        "chance": match.chance,
        "possibly": match.possibly,
        "reason": match.reason,
        "advice": match.advice,
        "pooled": match.pooled,
        "candidates": [asdict(candidate) for candidate in match.candidates],
    }


def serialize_failed_clip(source: str, status: str, reason: str) -> dict[str, Any]:
    """Return the record of a clip without a result. `status` is "error" or "no_walk"."""
    return {"source": source, "walk": None, "name": None, "status": status, "reason": reason}


def serialize_grouping(grouping: Grouping, include_names: bool) -> Iterator[dict[str, Any]]:
    """Yield one record per walk of `grouping`; it has a "name" key if `include_names` is true."""
    group_by_walk = {walk: group for group in grouping for walk in group.walks}
    for walk in grouping.walks:
        group = group_by_walk.get(walk)
        name_field = {"name": group.name if group else None} if include_names else {}
        yield serialize_walk(walk, walk.quality) | {"group": group.number if group else None} | name_field


def serialize_found(found: Found) -> dict[str, Any]:
    return serialize_walk(found.walk, found.walk.quality) | {
        "score": found.score,
        "chance": found.chance,
        "likeness": found.likeness,
        "same": found.same,
    }
