"""Rate-limited searches for boxes, from motion and from the detector."""

import cv2
import numpy as np

from gaitprint.preprocessing.background.model import BackgroundModel, FrameContext
from gaitprint.preprocessing.rejection_reasons import NO_PERSON, NOT_WALKING, RejectionReason
from gaitprint.preprocessing.segmentation.crops import PersonLocation
from gaitprint.preprocessing.segmentation.detector import (
    CONFIRM_CONFIDENCE,
    MAX_INPUT_PIXELS,
    Detector,
    ScoredLocation,
)
from gaitprint.preprocessing.segmentation.motion_proposals import find_motion_proposals

_MOTION_INTERVAL_S = 0.11
_DETECTOR_INTERVAL_S = 0.39
_TRACKING_DETECTOR_INTERVAL_S = 0.79
"""While all tracks are stable, the detector serves only to find further people."""
_STATIC_DETECTOR_INTERVAL_S = 1.0
_MIN_FOREGROUND_FRACTION = 0.1
_MIN_DIAGNOSIS_FRAMES = 4

_MIN_FOREGROUND_PIXELS = 30
_MIN_GHOST_CONFIDENCE = 0.5
"""A ghost is a person included in the background model. The median erases their legs, which lowers the confidence."""
_MIN_GHOST_HEIGHT_RATIO = 0.4  # of the frame height
_MIN_GHOST_FOREGROUND_FRACTION = 0.03


class ProposalGenerator:
    """Proposes locations from motion if the background is valid, and otherwise from `detector`.

    The detector is rate-limited because it is too slow to run on every frame.
    """

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._last_motion_search_s = -np.inf
        self._last_detector_run_s = -np.inf
        self._motion_frame_count = 0
        self._no_background_frame_count = 0
        self._validated_background: BackgroundModel | None = None

    def validate_background(self, context: FrameContext) -> None:
        """Mark the background model of `context` invalid if it contains a large, moving person.

        A person whom the camera follows along a textureless wall appears stationary and so enters the median.
        """
        background, pyramid = context.background, context.pyramid
        if background is self._validated_background or background.is_invalid:
            return
        if cv2.countNonZero(context.foreground_mask) < _MIN_FOREGROUND_PIXELS:
            return
        self._validated_background = background
        min_confidence = CONFIRM_CONFIDENCE if pyramid.is_registered else _MIN_GHOST_CONFIDENCE
        scale = 2**pyramid.coarsest_level
        for confidence, coarse in self._detector(background.coarsest_image, MAX_INPUT_PIXELS):
            location = PersonLocation(coarse.x * scale, coarse.y * scale, coarse.height * scale)
            is_large = location.height > _MIN_GHOST_HEIGHT_RATIO * pyramid.frame.size[1]
            if is_large and confidence > min_confidence:
                background.is_invalid |= _has_motion(context, location, _MIN_GHOST_FOREGROUND_FRACTION)

    def propose_from_motion(self, context: FrameContext, tracked_boxes_xyxy: list[np.ndarray]) -> list[PersonLocation]:
        """Return the moving regions outside `tracked_boxes_xyxy`, if a search is due."""
        time_s = context.pyramid.time_s
        if time_s - self._last_motion_search_s < _MOTION_INTERVAL_S or not context.has_background:
            return []
        self._last_motion_search_s = time_s
        proposals = find_motion_proposals(context, tracked_boxes_xyxy)
        self._motion_frame_count += bool(proposals)
        return proposals

    def schedule_detector(self, context: FrameContext, has_unexplained_motion: bool, is_tracking: bool) -> bool:
        """Return whether to run the detector on `context`, and if so restart its interval.

        Args:
            has_unexplained_motion: whether segmentation keeps failing on a moving region. A static camera requires it.
            is_tracking: whether there are tracks, and all are stable.
        """
        time_s = context.pyramid.time_s
        self._no_background_frame_count += not context.has_background
        if context.has_static_background:
            interval_s = _STATIC_DETECTOR_INTERVAL_S if has_unexplained_motion else None
        else:
            interval_s = _TRACKING_DETECTOR_INTERVAL_S if is_tracking else _DETECTOR_INTERVAL_S
        if interval_s is None or time_s - self._last_detector_run_s < interval_s:
            return False
        self._last_detector_run_s = time_s
        return True

    def run_detector(self, context: FrameContext) -> list[ScoredLocation]:
        """Return the people detected in `context`; with a static camera, only those who move."""
        return [
            (confidence, location)
            for confidence, location in self._detector(context.pyramid.frame.image, MAX_INPUT_PIXELS)
            if not context.has_static_background or _has_motion(context, location, _MIN_FOREGROUND_FRACTION)
        ]

    @property
    def no_track_reason(self) -> RejectionReason | None:
        if self._no_background_frame_count >= _MIN_DIAGNOSIS_FRAMES:
            return NO_PERSON
        return NOT_WALKING if self._motion_frame_count >= _MIN_DIAGNOSIS_FRAMES else None


def _has_motion(context: FrameContext, location: PersonLocation, min_fraction: float) -> bool:
    """Return whether more than `min_fraction` of the body region at `location` is foreground."""
    region, _ = context.get_foreground(location.box_xyxy)
    return bool(np.count_nonzero(region) > min_fraction * region.size)
