"""Multi-person tracking that segments a person only while they can yield a walk, and at most once per frame.

Other people are followed by their boxes. A track ends rather than risk an identity switch.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from gaitprint.core.track import Track
from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.rejection_reasons import RejectionReason
from gaitprint.preprocessing.segmentation.crops import PersonLocation
from gaitprint.preprocessing.segmentation.detections import Detection
from gaitprint.preprocessing.segmentation.detector import HIGH_CONFIDENCE, ScoredLocation
from gaitprint.preprocessing.segmentation.motion_proposals import measure_motion_box
from gaitprint.preprocessing.segmentation.segmenters import Segmenters
from gaitprint.preprocessing.tracking.association import (
    Predictions,
    associate_masks,
    find_overlapping_tracks,
    is_duplicate,
)
from gaitprint.preprocessing.tracking.base import append_detection, convert_to_world
from gaitprint.preprocessing.tracking.candidates import Candidate, update_candidates
from gaitprint.preprocessing.tracking.extent import is_body_part, is_too_compact
from gaitprint.preprocessing.tracking.orientation import OrientationEstimator
from gaitprint.preprocessing.tracking.proposals import ProposalGenerator
from gaitprint.preprocessing.tracking.rate_limit import MAX_CANDIDATE_LOAD, MAX_TRACK_LOAD, RegionalRateLimiter
from gaitprint.preprocessing.tracking.schedule import LOST, PERSISTENT, select_backoff
from gaitprint.preprocessing.tracking.track_state import TrackState
from gaitprint.utils.threads import run_concurrently

_MAX_TRACKS = 30
_MAX_CANDIDATES_PER_FRAME = 3
_MAX_COASTING_S = 0.2
"""A prediction that is older needs a correction: from a box, or from a mask if the box contains two people."""

_DETECTOR_MATCH_RADIUS_HEIGHTS = 0.25
_MAX_DETECTOR_LOG_HEIGHT_RATIO = 0.5
_BOX_MARGIN_HEIGHTS = np.array([-0.1, 0, 0.1, 0])
"""Widens the box of a person without a current mask, to cover the swing of their limbs."""
_UPRIGHT_OBSERVATION_COUNT = 25
"""A track with more observations than this shows that the video is not rotated."""


class MaskTracker:
    """The built-in tracker. It verifies boxes from motion and the detector, and follows the people in them."""

    def __init__(self, segmenters: Segmenters, keep_patches: bool) -> None:
        self.track_states: list[TrackState] = []
        self._candidates: list[Candidate] = []
        self._segmenters = segmenters
        self._keep_patches = keep_patches
        self._proposals = ProposalGenerator(segmenters.detector)
        self._orientation = OrientationEstimator(segmenters.detector)
        self._rate_limiter = RegionalRateLimiter()
        self._track_numbers = count(1)
        self._is_upright = False
        self._downscale_factor = 1

    @property
    def tracks(self) -> list[Track]:
        return [state.track for state in self.track_states]

    @property
    def no_track_reason(self) -> RejectionReason | None:
        return self._proposals.no_track_reason

    @property
    def rotation_reason(self) -> RejectionReason | None:
        return self._orientation.get_reason()

    def get_boxes(self, time_s: float) -> dict[int, np.ndarray]:
        """Return the box of each active track by its number, in clip pixels and extrapolated to `time_s`."""
        states = (state for state in self.track_states if not state.is_expired(time_s))
        return {state.track.number: state.predict_box(time_s) * self._downscale_factor for state in states}

    def update_tracks(self, context: FrameContext) -> list[Track]:
        pyramid = context.pyramid
        self._downscale_factor = pyramid.frame.downscale_factor
        expired_states = [state for state in self.track_states if state.is_expired(pyramid.time_s)]
        self.track_states = [state for state in self.track_states if state not in expired_states]
        has_unexplained_motion = any(candidate.is_unexplained(context) for candidate in self._candidates)
        may_have_ghost = any(state.is_walking_in_place or not state.track.confirmed for state in self.track_states)
        if has_unexplained_motion or may_have_ghost or not pyramid.is_registered:
            self._proposals.validate_background(context)

        predictions = {state: state.predict_location(context) for state in self.track_states}
        tasks: list[Callable[[], list[ScoredLocation] | None]] = [partial(self._update_states, predictions, context)]
        is_tracking = bool(predictions) and all(state.is_stable for state in predictions)
        if self._proposals.schedule_detector(context, has_unexplained_motion, is_tracking):
            tasks.append(partial(self._proposals.run_detector, context))
        people = run_concurrently(tasks)[-1]
        self._propose_candidates(predictions, people or [], context)
        self._verify_candidates(predictions, context)
        if people is not None:
            self._update_from_detector(people, predictions, context)
        if not self._is_upright and (self._candidates or not context.has_background):
            self._orientation.add_sample(pyramid.frame)
        return [state.track for state in expired_states]

    def finish_tracks(self) -> list[Track]:
        ended_tracks, self.track_states, self._candidates = self.tracks, [], []
        return ended_tracks

    def _update_states(self, predictions: Predictions, context: FrameContext) -> None:
        """Update each track with a mask if one is due, and otherwise with the foreground."""
        time_s = context.pyramid.time_s
        overlapping_states = find_overlapping_tracks(predictions, time_s)
        # Overlapping tracks are segmented in the same frames, so that two claims to one person are detected.
        is_overlap_due = any(time_s - state.last_mask_s > _MAX_COASTING_S for state in overlapping_states)
        due_states = [
            state
            for state, predicted in predictions.items()
            if (is_overlap_due if state in overlapping_states else state.is_segmentation_due(predicted, context))
            and (
                state.may_yield_walk(predicted, context)
                or self._rate_limiter.compute_load(state.location, context) < MAX_TRACK_LOAD
            )
        ]
        association = associate_masks(due_states, predictions, context, self._segmenters)
        for state in due_states:
            if state in association.assignments:
                state.update_with_mask(association.assignments[state], context)
                self._store_mask(state, context, is_overlapping=state in overlapping_states)
            elif state not in association.coasting_states:
                state.lost_since_s = min(state.lost_since_s, time_s)
                state.schedule.record_failure(time_s, PERSISTENT if state.last_detection.is_truncated else LOST)
            if not state.may_yield_walk(predictions[state], context):
                self._rate_limiter.record_failure(state.location, time_s)
        for state, detection in association.corrections.items():
            if not state.is_expired(time_s):
                self._replace_track(state, detection, predictions, context)
        for state, predicted in predictions.items():
            if state not in overlapping_states and not state.is_expired(time_s):
                _update_from_motion(state, predicted, context)
            if _has_left_frame(state, predicted, context):
                state.last_mask_s = -np.inf  # expires now, or the next person to enter there would resume it

    def _replace_track(
        self, state: TrackState, detection: Detection, predictions: Predictions, context: FrameContext
    ) -> None:
        """Restart `state` at `detection` under its number, and discard the tracks on other parts of that body."""
        for other, predicted in predictions.items():
            if other is state or (not other.has_complete_body and is_body_part(predicted, detection.location)):
                other.discard()
        self.track_states.remove(state)
        self._store_mask(self._add_track(Track(state.track.number), detection, context), context)

    def _store_mask(self, state: TrackState, context: FrameContext, is_overlapping: bool = False) -> None:
        """Append the last mask of `state` to its track, and schedule the next one by whether it can be in a walk."""
        track, detection = state.track, state.last_detection
        is_stored = append_detection(track, detection, context, self._keep_patches, is_overlapping)
        self._is_upright |= len(track.observations) > _UPRIGHT_OBSERVATION_COUNT
        is_usable = is_stored and not is_too_compact(detection)
        if is_overlapping or (is_usable and state.activity.is_active(track.observations[-1])):
            state.schedule.reset()
        else:
            state.schedule.record_failure(context.pyramid.time_s, select_backoff(detection, context))

    def _update_from_detector(
        self, people: list[ScoredLocation], predictions: Predictions, context: FrameContext
    ) -> None:
        """Update each track's confidence with the best match in `people`, and its position if that is outdated.

        The appearance segmenter also segments objects such as posts, so tracks without a static background
        require confirmation by the detector.
        """
        time_s = context.pyramid.time_s
        for state in self.track_states:
            tracked = state.location if state.last_seen_s == time_s else predictions[state]
            confidence, location = next((person for person in people if _is_same_person(person[1], tracked)), (0, None))
            state.update_confidence(confidence, context)
            if location and not state.is_lost and time_s - state.last_seen_s > _MAX_COASTING_S:
                measured = PersonLocation(location.x, tracked.y, tracked.height)
                state.update_with_box(measured, state.last_detection.is_truncated, context)

    def _propose_candidates(
        self, predictions: Predictions, people: list[ScoredLocation], context: FrameContext
    ) -> None:
        """Update the candidates with the moving regions and the detected `people` that no track accounts for."""
        time_s = context.pyramid.time_s
        tracked_locations, tracked_boxes = [], []
        for state in self.track_states:
            if not state.is_lost:
                location = state.location if state.last_seen_s == time_s else predictions[state]
                margin_px = _BOX_MARGIN_HEIGHTS * location.height * (state.last_mask_s < time_s)
                tracked_locations.append(location)
                tracked_boxes.append(state.get_box_at(location.x, location.y) + margin_px)
                if state.last_detection.has_reflection:
                    tracked_locations.append(replace(location, y=location.y + location.height))
                    tracked_boxes.append(state.get_box_at(location.x, location.y + location.height) + margin_px)
        moving = self._proposals.propose_from_motion(context, tracked_boxes)
        detected = [
            location
            for confidence, location in people
            if confidence > HIGH_CONFIDENCE and not any(map(location.is_within, tracked_locations))
        ]
        self._candidates = update_candidates(self._candidates, moving, time_s, is_from_detector=False)
        self._candidates = update_candidates(self._candidates, detected, time_s, is_from_detector=True)

    def _verify_candidates(self, predictions: Predictions, context: FrameContext) -> None:
        """Segment the candidates that are due. Each untracked person resumes a lost track or starts a new one."""
        time_s = context.pyramid.time_s
        due_candidates = [
            candidate
            for candidate in self._candidates
            if candidate.is_refining
            or (
                candidate.is_due(context)
                and self._rate_limiter.compute_load(candidate.location, context) < MAX_CANDIDATE_LOAD
            )
        ]
        due_candidates.sort(key=lambda candidate: not candidate.is_from_detector)
        for candidate in due_candidates[: min(_MAX_CANDIDATES_PER_FRAME, _MAX_TRACKS - len(self.track_states))]:
            self._rate_limiter.record_failure(candidate.location, time_s)
            detection = candidate.find_person(context, self._segmenters)
            if detection is None or any(
                is_duplicate(detection, state, state.location if state.last_seen_s == time_s else predictions[state])
                for state in self.track_states
                if not state.is_lost
            ):
                continue
            self._candidates.remove(candidate)
            distances = {
                state: state.compute_gating_distance(detection, predicted, context)
                for state, predicted in predictions.items()
                if state.is_lost and not state.is_expired(time_s)
            }
            matches = [state for state, distance in distances.items() if distance < 1]
            if len(matches) == 1:
                state = matches[0]
                state.update_with_mask(detection, context)
            else:
                is_confirmed = context.has_static_background and not candidate.is_from_detector
                state = self._add_track(Track(next(self._track_numbers), confirmed=is_confirmed), detection, context)
            self._store_mask(state, context)

    def _add_track(self, track: Track, detection: Detection, context: FrameContext) -> TrackState:
        time_s = context.pyramid.time_s
        state = TrackState(
            track,
            location=detection.location,
            world_position=convert_to_world(detection.location, context),
            colors=detection.colors.copy(),
            last_detection=detection,
            start_time_s=time_s,
            last_seen_s=time_s,
            last_mask_s=time_s,
            is_motion_confirmed=track.confirmed,
        )
        self.track_states.append(state)
        return state


def _update_from_motion(state: TrackState, predicted: PersonLocation, context: FrameContext) -> None:
    """Correct `state` with the foreground at `predicted`, if it is deliberately left without a mask."""
    time_s, detection = context.pyramid.time_s, state.last_detection
    is_needed = detection.is_truncated or time_s - state.last_mask_s > _MAX_COASTING_S
    if not is_needed or state.is_lost or not context.has_background:
        return
    if state.last_mask_s == time_s:
        box = measure_motion_box(context, state.location)
        state.motion_x_offset = state.location.x - box[0].x if box else 0.0
    elif box := measure_motion_box(context, replace(predicted, x=predicted.x - state.motion_x_offset)):
        location, is_truncated = replace(box[0], x=box[0].x + state.motion_x_offset), box[1]
        state.update_with_box(location, is_truncated, context)
        box_xyxy = state.get_box_at(location.x, location.y) * context.pyramid.frame.downscale_factor
        state.track.record_detection(time_s, box_xyxy, detection.is_truncated)


def _has_left_frame(state: TrackState, predicted: PersonLocation, context: FrameContext) -> bool:
    """Return whether the person of `state` has crossed a side of the frame, and no foreground remains of them."""
    is_outside = not 0 < predicted.x < context.pyramid.frame.size[0]
    if not (is_outside and state.has_complete_body and context.has_background):
        return False
    return state.last_seen_s < context.pyramid.time_s and measure_motion_box(context, predicted) is None


def _is_same_person(first: PersonLocation, second: PersonLocation) -> bool:
    if not first.is_near(second, _DETECTOR_MATCH_RADIUS_HEIGHTS):
        return False
    return bool(abs(np.log(first.height / second.height)) < _MAX_DETECTOR_LOG_HEIGHT_RATIO)
