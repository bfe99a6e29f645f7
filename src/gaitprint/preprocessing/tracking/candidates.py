"""Boxes from motion or the detector that are followed until a mask shows that they contain a person."""

from dataclasses import dataclass, field, replace

from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.segmentation.crops import PersonLocation
from gaitprint.preprocessing.segmentation.detections import (
    Detection,
    get_min_person_height,
    get_refined_location,
    segment_at_location,
)
from gaitprint.preprocessing.segmentation.segmenters import Segmenters
from gaitprint.preprocessing.tracking.base import MAX_MASK_UNCERTAINTY, MAX_PLAUSIBLE_UNCERTAINTY
from gaitprint.preprocessing.tracking.extent import propose_extent
from gaitprint.preprocessing.tracking.schedule import PERSISTENT, SegmentationSchedule

_TIMEOUT_S = 0.8
_MATCH_RADIUS_HEIGHTS = 0.35
_MIN_GROWTH_RATIO = 1.25
_MIN_DISPLACEMENT_HEIGHTS = 0.3
"""A box that has grown or moved this much since its last segmentation may show more of a person, so it is due."""
_MAX_REFINEMENTS = 3
_MAX_X_ERROR_HEIGHTS = 0.25
"""A refined crop is one frame old, and the segmenters tolerate this horizontal offset."""
_EDGE_MARGIN_HEIGHTS, _EDGE_MARGIN_WIDTHS = 0.3, 0.1
_MIN_UNEXPLAINED_S = 0.1


@dataclass(eq=False)
class Candidate:
    """A box that may contain an untracked person.

    Attributes:
        is_from_detector: whether `location` comes from the detector instead of motion.
    """

    location: PersonLocation
    last_seen_s: float
    is_from_detector: bool
    schedule: SegmentationSchedule = field(default_factory=SegmentationSchedule)
    _refined_location: PersonLocation | None = None
    _refinement_count: int = 0
    _is_repeated: bool = False
    _segmented_location: PersonLocation | None = None

    def update_location(self, location: PersonLocation, time_s: float) -> None:
        self.location, self.last_seen_s, self._is_repeated = location, time_s, True
        if (previous := self._segmented_location) and (
            location.height > _MIN_GROWTH_RATIO * previous.height
            or not location.is_near(previous, _MIN_DISPLACEMENT_HEIGHTS)
        ):
            self.schedule.expire_delay()

    @property
    def is_refining(self) -> bool:
        """Whether the last mask did not fit its crop, so that a better crop is due in the next frame."""
        return self._refined_location is not None

    def is_due(self, context: FrameContext) -> bool:
        """Return whether to segment the box in `context`. One shorter than any person is noise, unless it persists."""
        time_s = context.pyramid.time_s
        is_plausible = self._is_repeated or self.location.height >= get_min_person_height(context)
        return is_plausible and self.last_seen_s == time_s and self.schedule.is_due(time_s)

    def is_unexplained(self, context: FrameContext) -> bool:
        """Return whether segmentation keeps failing on this box, although it is not at an edge of the frame."""
        frame_width, frame_height = context.pyramid.frame.size
        _, top, _, bottom = self.location.box_xyxy
        if min(top, frame_height - bottom) < 2**context.pyramid.coarsest_level:
            return False
        margin_px = min(self.location.x, frame_width - self.location.x)
        min_margin_px = max(_EDGE_MARGIN_HEIGHTS * self.location.height, _EDGE_MARGIN_WIDTHS * frame_width)
        has_failed = self.schedule.get_failure_duration(self.last_seen_s) > _MIN_UNEXPLAINED_S
        return has_failed and margin_px > min_margin_px

    def find_person(self, context: FrameContext, segmenters: Segmenters) -> Detection | None:
        """Segment the box once, and return the detection if it is reliable.

        A mask that does not fit its crop yields None, and determines the crop for the next frame.
        """
        location, self._refined_location = self._refined_location or self.location, None
        self._segmented_location = self.location
        segmenter = segmenters.appearance_based if self.is_from_detector else segmenters.select_segmenter(context)
        detection = segment_at_location(context, location, segmenter)
        if detection and not _is_clutter(detection, context) and self._refinement_count < _MAX_REFINEMENTS:
            if detection.location.is_near(location, _MAX_X_ERROR_HEIGHTS):
                location = replace(location, x=detection.location.x)
            self._refined_location = get_refined_location(detection, location)
            if self._refined_location is None and detection.mask_uncertainty > MAX_MASK_UNCERTAINTY:
                self._refined_location = propose_extent(detection, detection.location, context)
            if self._refined_location:
                self._refinement_count += 1
                return None
        self._refinement_count = 0
        self.schedule.record_failure(context.pyramid.time_s, PERSISTENT)
        is_reliable = (
            detection is not None
            and detection.mask_uncertainty <= MAX_MASK_UNCERTAINTY
            and detection.location.height >= get_min_person_height(context)
        )
        return detection if is_reliable else None


def _is_clutter(detection: Detection, context: FrameContext) -> bool:
    """Return whether `detection` is too uncertain for a better crop to help, given that it is truncated or tiny."""
    if detection.location.height < get_min_person_height(context):
        return detection.mask_uncertainty > MAX_MASK_UNCERTAINTY
    return detection.is_truncated and detection.mask_uncertainty > MAX_PLAUSIBLE_UNCERTAINTY


def update_candidates(
    candidates: list[Candidate], locations: list[PersonLocation], time_s: float, is_from_detector: bool
) -> list[Candidate]:
    """Return the live `candidates` after assigning `locations` to them. Each unassigned location adds a candidate."""
    live = [candidate for candidate in candidates if time_s - candidate.last_seen_s <= _TIMEOUT_S]
    unassigned = [candidate for candidate in live if candidate.is_from_detector == is_from_detector]
    for location in locations:
        matches = [candidate for candidate in unassigned if candidate.location.is_near(location, _MATCH_RADIUS_HEIGHTS)]
        if nearest := min(matches, key=lambda candidate: abs(candidate.location.x - location.x), default=None):
            nearest.update_location(location, time_s)
            unassigned.remove(nearest)
        else:
            live.append(Candidate(location, time_s, is_from_detector))
    return live
