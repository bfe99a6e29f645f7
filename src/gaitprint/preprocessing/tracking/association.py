"""Segmentation of the tracks that are due in one frame, and the assignment of each mask to at most one track."""

from dataclasses import dataclass, field
from functools import partial
from itertools import combinations

import numpy as np

from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.segmentation.crops import PersonLocation
from gaitprint.preprocessing.segmentation.detections import Detection, segment_at_location, trim_merged_detection
from gaitprint.preprocessing.segmentation.segmenters import Segmenters
from gaitprint.preprocessing.tracking.base import MAX_MASK_UNCERTAINTY, MAX_PLAUSIBLE_UNCERTAINTY
from gaitprint.preprocessing.tracking.extent import has_better_extent, is_body_part, propose_extent
from gaitprint.preprocessing.tracking.schedule import Backoff
from gaitprint.preprocessing.tracking.track_state import MIN_MATURE_HITS, TrackState
from gaitprint.utils.threads import run_concurrently

type Predictions = dict[TrackState, PersonLocation]

_MAX_DUPLICATE_AGE_S = 0.5
"""A track younger than this that shares a detection with an older track is a duplicate."""
_EXTENT_BACKOFF = Backoff(grace_s=-0.1, growth=1.0, max_delay_s=2.0)
_MAX_OCCLUSION_S = 0.5
"""After being lost for this long, a track's prediction no longer invalidates the masks of other tracks."""

# Maximum horizontal offsets, in body heights.
_CONFLICT_RADIUS_HEIGHTS = 0.1
_DUPLICATE_RADIUS_HEIGHTS = 0.15
_OVERLAP_RADIUS_HEIGHTS = 0.17
_NEIGHBOR_RADIUS_HEIGHTS = 0.5
_NEIGHBOR_Y_OFFSET_HEIGHTS = 0.6  # of the sum of both heights

_MIN_COMPLETE_HEIGHT_RATIO = 1.15
_MIN_PARTIAL_UNCERTAINTY_RATIO = 1.5


@dataclass
class MaskAssociation:
    """The masks of the tracks in one frame. A segmented track that is in none of the attributes was not found.

    Attributes:
        assignments: the masks that continue their tracks.
        corrections: the masks of another height that replace their tracks; see `extent.propose_extent`.
        coasting_states: the tracks whose masks say nothing about their height or presence.
    """

    assignments: dict[TrackState, Detection] = field(default_factory=dict)
    corrections: dict[TrackState, Detection] = field(default_factory=dict)
    coasting_states: set[TrackState] = field(default_factory=set)


def associate_masks(
    due_states: list[TrackState], predictions: Predictions, context: FrameContext, segmenters: Segmenters
) -> MaskAssociation:
    """Segment each of `due_states` once, concurrently. `predictions` holds all tracks, oldest first."""
    extents = [_propose_extent_if_due(state, predictions, context) for state in due_states]
    tasks = [
        partial(segment_at_location, context, extent, segmenters.background_based)
        if extent
        else partial(_segment_track, state, predictions, context, segmenters)
        for state, extent in zip(due_states, extents, strict=True)
    ]
    association = MaskAssociation()
    assignments = association.assignments
    for state, extent, detection in zip(due_states, extents, run_concurrently(tasks), strict=True):
        if extent and detection and has_better_extent(detection, state.last_detection):
            association.corrections[state] = detection
        elif extent and extent.height < predictions[state].height:  # the crop cut through a thin body
            association.coasting_states.add(state)
        elif detection and (extent is None or _is_same_track(state, detection, predictions[state], context)):
            assignments[state] = detection
    for older, newer in combinations(list(assignments), 2):
        if (
            older in assignments
            and newer in assignments
            and assignments[older].location.is_near(assignments[newer].location, _CONFLICT_RADIUS_HEIGHTS)
        ):
            _unassign_conflicting_tracks(older, newer, assignments)
    return association


def find_overlapping_tracks(predictions: Predictions, time_s: float) -> set[TrackState]:
    """Return the tracks that are so close to another that a mask may contain both people."""
    states = [
        state
        for state in predictions
        if _is_track_established(state) and time_s - state.lost_since_s < _MAX_OCCLUSION_S
    ]
    return {
        state
        for first, second in combinations(states, 2)
        if predictions[first].is_near(predictions[second], _OVERLAP_RADIUS_HEIGHTS)
        for state in (first, second)
    }


def is_duplicate(new: Detection, state: TrackState, location: PersonLocation) -> bool:
    """Return whether `new` shows the person of `state`, who is at `location`, and no more of them."""
    return new.location.is_near(location, _DUPLICATE_RADIUS_HEIGHTS) and not _is_more_complete(
        new, state.last_detection
    )


def _segment_track(
    state: TrackState, predictions: Predictions, context: FrameContext, segmenters: Segmenters
) -> Detection | None:
    """Segment the person of `state` once. Return the detection if it passes the track's gates."""
    predicted = predictions[state]
    if not 0 < predicted.x < context.pyramid.frame.size[0] and state.last_detection.is_truncated:
        return None
    segmenter = segmenters.select_segmenter(context)
    if state.fallback_frame_count and not state.last_detection.is_truncated:
        segmenter = segmenters.appearance_based
    detection = segment_at_location(
        context,
        state.get_crop_location(predicted),
        segmenter,
        has_reflection=state.has_reflection if state.is_reflection_test_due else None,
    )
    is_reliable = detection is not None and detection.mask_uncertainty < MAX_MASK_UNCERTAINTY
    has_neighbor = _has_neighbor(state, predictions)
    if detection and detection.exceeds_crop and has_neighbor:
        detection, is_reliable = trim_merged_detection(detection, predicted, state.last_detection), False
    if detection and not _is_same_track(state, detection, predicted, context):
        detection, is_reliable = None, False
    state.record_mask_quality(is_reliable, has_neighbor)
    return detection


def _has_neighbor(state: TrackState, predictions: Predictions) -> bool:
    """Return whether `state` has a reliable height, and another person may extend beyond its crop."""
    own = predictions[state]
    return state.hit_count >= MIN_MATURE_HITS and any(
        other is not own
        and abs(other.x - own.x) < _NEIGHBOR_RADIUS_HEIGHTS * own.height
        and abs(other.y - own.y) < _NEIGHBOR_Y_OFFSET_HEIGHTS * (own.height + other.height)
        for other in predictions.values()
    )


def _propose_extent_if_due(state: TrackState, predictions: Predictions, context: FrameContext) -> PersonLocation | None:
    """Return a crop of another height for `state`, unless one failed recently or would include another person."""
    time_s = context.pyramid.time_s
    if state.is_lost or state.has_complete_body or not state.extent_schedule.is_due(time_s):
        return None
    extent = propose_extent(state.last_detection, predictions[state], context)
    if extent is None or any(
        other.has_complete_body and is_body_part(predicted, extent) for other, predicted in predictions.items()
    ):
        return None
    state.extent_schedule.record_failure(time_s, _EXTENT_BACKOFF)
    return extent


def _is_same_track(state: TrackState, detection: Detection, predicted: PersonLocation, context: FrameContext) -> bool:
    is_plausible = detection.mask_uncertainty < MAX_PLAUSIBLE_UNCERTAINTY
    return is_plausible and state.compute_gating_distance(detection, predicted, context) < 1


def _unassign_conflicting_tracks(
    older: TrackState, newer: TrackState, assignments: dict[TrackState, Detection]
) -> None:
    """Remove `older`, `newer` or both from `assignments`, given that they were assigned the same person."""
    if newer.last_seen_s - newer.start_time_s < _MAX_DUPLICATE_AGE_S:
        duplicate = older if _is_more_complete(assignments[newer], assignments[older]) else newer
        del assignments[duplicate]
        duplicate.last_mask_s = -np.inf  # expires on the next frame
    elif older.track.confirmed != newer.track.confirmed:  # a person passes a static object
        del assignments[newer if older.track.confirmed else older]
    else:  # one person occludes the other, so both tracks continue on prediction only
        del assignments[older], assignments[newer]


def _is_more_complete(new: Detection, existing: Detection) -> bool:
    """Return whether `new` is a taller and more certain mask than `existing`.

    `existing` may cover only the upper body if the trousers have the color of the ground.
    """
    min_uncertainty = max(MAX_MASK_UNCERTAINTY, _MIN_PARTIAL_UNCERTAINTY_RATIO * new.mask_uncertainty)
    is_taller = new.location.height > _MIN_COMPLETE_HEIGHT_RATIO * existing.location.height
    return is_taller and existing.mask_uncertainty > min_uncertainty


def _is_track_established(state: TrackState) -> bool:
    return state.track.confirmed and state.hit_count > MIN_MATURE_HITS + 1
