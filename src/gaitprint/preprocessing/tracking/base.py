"""The `Tracker` interface, and the recording of detections that all trackers share."""

import math
from typing import Protocol

import cv2
import numpy as np

from gaitprint.core.track import Track, TrackObservation
from gaitprint.features.flow import crop_flow_patch
from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.rejection_reasons import RejectionReason
from gaitprint.preprocessing.segmentation.crops import APPEARANCE_CROP_SCALE, PersonLocation, crop_frame
from gaitprint.preprocessing.segmentation.detections import Detection

TRACK_TIMEOUT_S = 1.0
"""A track ends after this long without a detection."""
MAX_MASK_UNCERTAINTY = 0.45
MAX_PLAUSIBLE_UNCERTAINTY = 2 * MAX_MASK_UNCERTAINTY
"""A mask up to this uncertainty continues a track, although it is not stored."""
MAX_CONTACT_FRACTION = 0.2
_CROP_INTERVAL_OBSERVATIONS = 6
_TRACK_CROP_FRAME_COUNTS = (6, 20)
"""`Track.crop` is taken once a track is long enough to be reported, and again when the person is further in view."""
_CROP_JPEG_QUALITY = 80


class Tracker(Protocol):
    @property
    def tracks(self) -> list[Track]:
        """The active tracks."""

    def update_tracks(self, context: FrameContext) -> list[Track]:
        """Update all tracks with the frame in `context` and return those that have ended."""

    def finish_tracks(self) -> list[Track]:
        """End and return all active tracks, at a shot boundary or the end of the clip."""

    @property
    def no_track_reason(self) -> RejectionReason | None:
        """The probable reason for the absence of tracks, if known."""

    @property
    def rotation_reason(self) -> RejectionReason | None:
        """The reason to report if the video was detected to be rotated."""


def convert_to_world(location: PersonLocation, context: FrameContext) -> np.ndarray:
    """Return `location` as (x, y, height) in world coordinates, which compensate for camera motion."""
    to_world = context.pyramid.to_world
    x, y, _ = to_world @ [location.x, location.y, 1]
    return np.array([x, y, location.height * np.hypot(*to_world[0, :2])])


def append_detection(
    track: Track, detection: Detection, context: FrameContext, keep_patch: bool, is_overlapping: bool = False
) -> bool:
    """Count `detection` in `track`, and store it as an observation if its mask is complete and reliable.

    Return whether it was stored.

    Args:
        keep_patch: whether to store the image patch from which optical flow is computed.
        is_overlapping: whether another track is close enough for the mask to contain both people.
    """
    pyramid, location = context.pyramid, detection.location
    box_xyxy = detection.box_xyxy * pyramid.frame.downscale_factor
    track.record_detection(pyramid.time_s, box_xyxy, detection.is_truncated)
    is_crop_overdue = track.crop is None and track.frame_count > _TRACK_CROP_FRAME_COUNTS[0]
    if (track.frame_count in _TRACK_CROP_FRAME_COUNTS or is_crop_overdue) and not track.walk_count:
        track.crop = _encode_jpeg(crop_frame(context, location, APPEARANCE_CROP_SCALE))
    if is_overlapping or _is_mask_unreliable(detection):
        return False

    # A textureless wall has no corners to register, but a matching background implies a static camera.
    has_pose = pyramid.is_registered or context.has_background
    world_position = convert_to_world(location, context) if has_pose else np.full(3, np.nan)
    patch = crop = None
    if keep_patch:
        patch = crop_flow_patch(pyramid.frame.image, pyramid.to_world, location.x, location.y, location.height)
    if not any(observation.crop for observation in track.observations[1 - _CROP_INTERVAL_OBSERVATIONS :]):
        crop = _encode_jpeg(crop_frame(context, location, APPEARANCE_CROP_SCALE))
    track.observations.append(
        TrackObservation.from_mask(
            detection.body,
            pyramid.time_s,
            pyramid.frame.number,
            box_xyxy=box_xyxy,
            world_position=world_position,
            colors=detection.colors,
            patch=patch,
            crop=crop,
            camera_roll_deg=-math.degrees(math.atan2(pyramid.to_world[1, 0], pyramid.to_world[0, 0])),
        )
    )
    return True


def _is_mask_unreliable(detection: Detection) -> bool:
    return (
        detection.is_truncated
        or detection.exceeds_crop
        or detection.mask_uncertainty > MAX_MASK_UNCERTAINTY
        or detection.contact_fraction > MAX_CONTACT_FRACTION
    )


def _encode_jpeg(image: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _CROP_JPEG_QUALITY])[1].tobytes()
