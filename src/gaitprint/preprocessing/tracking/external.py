"""Tracks from an external tracker (boxes) or segmenter (masks)."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import cv2
import numpy as np

from gaitprint.core.silhouettes import PersonMask, extract_person_mask
from gaitprint.core.track import Track
from gaitprint.errors import InputError
from gaitprint.media.mask_directory import MaskDirectory
from gaitprint.media.track_tables import BoxFormat, TrackRow, read_track_table
from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.rejection_reasons import RejectionReason
from gaitprint.preprocessing.segmentation.crops import PersonLocation
from gaitprint.preprocessing.segmentation.detections import (
    Detection,
    compute_body_part_colors,
    get_min_person_height,
    segment_at_location,
)
from gaitprint.preprocessing.segmentation.segmenters import Segmenters
from gaitprint.preprocessing.tracking.base import MAX_MASK_UNCERTAINTY, TRACK_TIMEOUT_S, append_detection
from gaitprint.preprocessing.tracking.detections_input import ValidatedDetections
from gaitprint.preprocessing.tracking.foreground import ForegroundLinker, is_touching_edge
from gaitprint.utils.files import StrPath
from gaitprint.utils.limits import MAX_BOXES_PER_FRAME

type DetectionSource = Callable[[FrameContext], dict[int, Detection]]
"""Returns the detections in a frame, keyed by track number."""

_MAX_BOX_X_OFFSET_HEIGHTS = 0.15
_MAX_BOX_HEIGHT_FRAMES = 2
_MAX_ASPECT_ERROR = 0.02
_MIN_COLOR_MASK_HEIGHT_PX = 64
"""Taller masks are subsampled to compute the mean colors."""
_CENTER_CHECK_COUNT = 12
"""This many of the first boxes are also segmented as if their corner were their center."""
_MIN_CENTER_VOTE_FRACTION = 0.75
_MIN_MATCH_IOU = 0.5


class ExternalTracker:
    """Uses the track numbers from `get_detections` as given. A track that times out resumes under the same number."""

    def __init__(self, get_detections: DetectionSource, source: StrPath, keep_patches: bool) -> None:
        self._get_detections = get_detections
        self._keep_patches = keep_patches
        self._tracks: dict[int, Track] = {}
        self.no_track_reason: RejectionReason | None = RejectionReason(
            f"{source} matches no person in these frames", "check that it was generated from this clip"
        )

    @property
    def tracks(self) -> list[Track]:
        return list(self._tracks.values())

    @property
    def rotation_reason(self) -> RejectionReason | None:
        """A fault of the input that takes precedence over the reasons of single tracks."""
        return self._get_detections.mismatch_reason if isinstance(self._get_detections, _TableDetections) else None

    def get_boxes(self, time_s: float) -> dict[int, np.ndarray]:
        """Return the latest box of each active track by its number. Boxes are not extrapolated to `time_s`."""
        return {number: track.endpoints[-1][1] for number, track in self._tracks.items()}

    def update_tracks(self, context: FrameContext) -> list[Track]:
        for number, detection in self._get_detections(context).items():
            append_detection(self._tracks.setdefault(number, Track(number)), detection, context, self._keep_patches)
        time_s = context.pyramid.time_s
        expired_numbers = [
            number for number, track in self._tracks.items() if time_s - track.endpoints[-1][0] > TRACK_TIMEOUT_S
        ]
        return [self._tracks.pop(number) for number in expired_numbers]

    def finish_tracks(self) -> list[Track]:
        ended_tracks, self._tracks = self.tracks, {}
        return ended_tracks


class DetectionQueue:
    """The detection source of an `ExternalTracker`, which holds each frame's input until its context is ready."""

    def __init__(self, segmenters: Segmenters) -> None:
        self._segmenters = segmenters
        self._boxes_by_time: dict[float, dict[int, np.ndarray]] = {}
        self._bodies_by_time: dict[float, list[tuple[int, PersonMask, tuple[int, ...]]]] = {}

    def add_frame(self, time_s: float, detections: ValidatedDetections) -> None:
        """Store `detections` for the frame at `time_s`. Masks are copied, so the caller may reuse their memory."""
        if detections.masks is None:
            self._boxes_by_time[time_s] = detections.boxes_xyxy
            return
        self._bodies_by_time[time_s] = [
            (number, body, mask.shape)
            for number, mask in detections.masks.items()
            if (body := extract_person_mask(mask))
        ]

    def __call__(self, context: FrameContext) -> dict[int, Detection]:
        time_s = context.pyramid.time_s
        if time_s in self._boxes_by_time:
            return segment_boxes(self._boxes_by_time.pop(time_s), context, self._segmenters)
        bodies = self._bodies_by_time.pop(time_s, [])
        return {number: convert_body_to_detection(body, shape, context) for number, body, shape in bodies}


def open_mot_detections(path: StrPath, segmenters: Segmenters) -> DetectionSource:
    """Return a detection source that segments the person in each box of the table or YOLO directory at `path`."""
    return _TableDetections(path, segmenters)


class _TableDetections:
    """A detection source for a track table, which also checks that its boxes fit the clip."""

    def __init__(self, path: StrPath, segmenters: Segmenters) -> None:
        self._table = read_track_table(path)
        self._segmenters = segmenters
        self._scale_xyxy: np.ndarray | None = None
        self._center_votes: list[bool] = []
        self._first_miss: TrackRow | None = None
        self._box_count = self._match_count = 0

    @property
    def mismatch_reason(self) -> RejectionReason | None:
        """The reason to report if most boxes so far contained no person."""
        if self._first_miss is None or self._match_count > self._box_count / 2:
            return None
        cause = (
            f"{self._box_count - self._match_count} of {self._box_count} boxes contain no person, "
            f"starting at line {self._first_miss.line_number} of {self._first_miss.path}"
        )
        return RejectionReason(cause, "check that they are of this clip, and name their columns in a header")

    def __call__(self, context: FrameContext) -> dict[int, Detection]:
        frame = context.pyramid.frame
        if self._scale_xyxy is None:
            clip_size = np.multiply(frame.size, frame.downscale_factor)
            self._table.validate_frame_size(*clip_size / frame.pixel_size_xy)
            self._scale_xyxy = np.tile(clip_size if self._table.is_normalized else frame.pixel_size_xy, 2)
        rows = self._table.rows_by_frame.get(frame.number, {})
        boxes = {number: np.array(row.box_xyxy) * self._scale_xyxy for number, row in rows.items()}
        detections = segment_boxes(boxes, context, self._segmenters)
        for number, row in rows.items():
            is_match = _matches_box(detections.get(number), boxes[number], context)
            self._box_count += 1
            self._match_count += is_match
            if not is_match:
                self._first_miss = self._first_miss or row
            if self._table.box_format is BoxFormat.CORNER_SIZE and len(self._center_votes) < _CENTER_CHECK_COUNT:
                self._check_centers(row, boxes[number], is_match, context)
        return detections

    def _check_centers(self, row: TrackRow, box_xyxy: np.ndarray, is_match: bool, context: FrameContext) -> None:
        """Raise `InputError` once most of the first boxes have shown a person centered on their top left corner."""
        half_size: np.ndarray = (box_xyxy[2:] - box_xyxy[:2]) / 2
        offset: np.ndarray = np.tile(half_size, 2)
        centered_box = box_xyxy - offset
        if is_match:
            self._center_votes.append(False)
        elif _matches_box(_segment_box(centered_box, context, self._segmenters), centered_box, context):
            self._center_votes.append(True)
        if sum(self._center_votes) >= _MIN_CENTER_VOTE_FRACTION * _CENTER_CHECK_COUNT:
            remedy = "add a header such as frame,id,cx,cy,w,h"
            raise row.make_error("has the center of the person in place of the left and top edges", remedy)


def _matches_box(detection: Detection | None, box_xyxy: np.ndarray, context: FrameContext) -> bool:
    """Return whether `detection` has about the vertical extent of `box_xyxy`, in clip pixels."""
    if detection is None:
        return False
    (top, bottom), (box_top, box_bottom) = (
        detection.box_xyxy[1::2],
        box_xyxy[1::2] / context.pyramid.frame.downscale_factor,
    )
    overlap = min(bottom, box_bottom) - max(top, box_top)
    return bool(overlap > _MIN_MATCH_IOU * (max(bottom, box_bottom) - min(top, box_top)))


def segment_boxes(
    boxes_xyxy: Mapping[int, np.ndarray], context: FrameContext, segmenters: Segmenters
) -> dict[int, Detection]:
    """Return the person in each of `boxes_xyxy` (clip pixels) by track number, omitting boxes that contain none."""
    detections = {number: _segment_box(box_xyxy, context, segmenters) for number, box_xyxy in boxes_xyxy.items()}
    return {number: detection for number, detection in detections.items() if detection}


def _segment_box(box_xyxy: np.ndarray, context: FrameContext, segmenters: Segmenters) -> Detection | None:
    """Segment the person in `box_xyxy` (clip pixels), falling back to the appearance segmenter if uncertain."""
    left, top, right, bottom = box_xyxy / context.pyramid.frame.downscale_factor
    location = PersonLocation((left + right) / 2, (top + bottom) / 2, bottom - top)
    frame_width, frame_height = context.pyramid.frame.size
    has_valid_height = get_min_person_height(context) / 2 < location.height < _MAX_BOX_HEIGHT_FRAMES * frame_height
    if not (has_valid_height and 0 <= location.x <= frame_width and 0 <= location.y <= frame_height):
        return None
    detection = None
    for segmenter in dict.fromkeys([segmenters.select_segmenter(context), segmenters.appearance_based]):
        candidate = segment_at_location(context, location, segmenter, max_attempts=2)
        if candidate and candidate.location.is_near(location, _MAX_BOX_X_OFFSET_HEIGHTS):
            detection = candidate
        if detection and detection.mask_uncertainty < MAX_MASK_UNCERTAINTY:
            break
    return detection


def open_mask_detections(directory: StrPath) -> DetectionSource:
    """Return a detection source for `directory`, which has one label image or foreground mask per frame."""
    masks = MaskDirectory(directory)
    linker = ForegroundLinker()

    def read_detections(context: FrameContext) -> dict[int, Detection]:
        frame = context.pyramid.frame
        mask = masks.read_mask(frame.number)
        if masks.foreground_threshold is not None:
            people = linker.link_people(mask, frame.time_s)
            return {number: convert_body_to_detection(person, mask.shape, context) for number, person in people.items()}
        numbers = np.unique(mask[mask > 0]).tolist()
        if len(numbers) > MAX_BOXES_PER_FRAME:
            cause = (
                f"mask {frame.number} has {len(numbers)} track numbers, more than the limit of {MAX_BOXES_PER_FRAME}"
            )
            raise InputError(directory, cause, "save one value per person, and 0 for the background")
        detections = {number: convert_mask_to_detection(mask == number, context) for number in numbers}
        return {number: detection for number, detection in detections.items() if detection}

    return read_detections


def convert_mask_to_detection(mask: np.ndarray, context: FrameContext) -> Detection | None:
    """Return the person in the bool `mask`, which covers the whole frame at any resolution, or None if it is empty."""
    body = extract_person_mask(np.ascontiguousarray(mask, bool).view(np.uint8))
    if body is None:
        return None
    return convert_body_to_detection(body, mask.shape, context)


def convert_body_to_detection(body: PersonMask, mask_shape: tuple[int, ...], context: FrameContext) -> Detection:
    """Return the detection for `body`, which was extracted from a mask of the whole frame with `mask_shape`."""
    frame = context.pyramid.frame
    x_scale, y_scale = frame.size[0] / mask_shape[1], frame.size[1] / mask_shape[0]
    box_xyxy = np.multiply(body.box, (x_scale, y_scale, x_scale, y_scale))
    left, top, right, bottom = box_xyxy.tolist()
    is_truncated = is_touching_edge(body, mask_shape)
    if abs((pixel_aspect_ratio := x_scale / y_scale) - 1) > _MAX_ASPECT_ERROR:
        size = max(1, round(body.mask.shape[1] * pixel_aspect_ratio)), len(body.mask)
        body = replace(body, mask=cv2.compare(cv2.resize(body.mask, size), 127, cv2.CMP_GT))
    stride = max(1, len(body.mask) // _MIN_COLOR_MASK_HEIGHT_PX)
    color_mask = np.ascontiguousarray(body.mask[::stride, ::stride])
    step, offset = stride * y_scale, (y_scale - 1) / 2
    to_frame = np.array([[step, 0, left + offset], [0, step, top + offset], [0, 0, 1]])
    crop = frame.planar_image.sample_region(to_frame, color_mask.shape[::-1])
    return Detection(
        PersonLocation((left + right) / 2, (top + bottom) / 2, bottom - top),
        body,
        box_xyxy,
        colors=compute_body_part_colors(crop, color_mask, context),
        mask_uncertainty=0,
        contact_fraction=0,
        is_truncated=is_truncated,
        exceeds_crop=False,
    )
