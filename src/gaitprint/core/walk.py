"""`Walk`, the biometric sample: a continuous gait sequence of one person in one clip."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np

from gaitprint.core.silhouettes import SILHOUETTE_SIZE, MaskBinarizer, compute_leftward_score, extract_person_mask
from gaitprint.core.track import Track, TrackObservation, stack_field
from gaitprint.errors import InputError, UsageError
from gaitprint.utils.formatting import format_time_span, format_walk_list
from gaitprint.utils.html import render_figures
from gaitprint.utils.limits import MAX_FPS, MIN_FPS

DEFAULT_FPS = 25.0
_MAX_FRONTAL_SCORE = 0.03  # the leftward score of frontal walks stays below this magnitude
_MIN_LATERAL_DISPLACEMENT_HEIGHTS = 1.0
_MAX_KEYPOINT_DIMENSIONS = 4  # an array with a last axis this short contains keypoints, not masks
_BINARIZER_SAMPLE_COUNT = 16
_THUMBNAIL_SIZE = (128, 192)  # width, height
_TIME_TOLERANCE_S = 1e-6
_PER_FRAME_FIELDS = ("silhouettes", "times_s", "boxes_xyxy", "flow", "body_flow", "frame_numbers")


@dataclass(frozen=True, eq=False)
class Walk:
    """A gait sequence: aligned silhouettes with their timestamps and provenance.

    Attributes:
        silhouettes: bool, shape (frames, 64, 64), centered on the head and facing left.
        times_s: strictly increasing seconds from the start of the clip, shape (frames,).
        source: the clip's path, as passed by the caller.
        number: 1-based index of the walk in its clip.
        boxes_xyxy: float32, shape (frames, 4), in the clip's pixel coordinates after display rotation; None if the
            input masks were already cropped.
        mirrored: whether the silhouettes were flipped horizontally because the person walked to the right.
        warnings: non-fatal problems with the clip, such as dropped frames.
        faults: quality failures, detected during reading, that exclude the walk from enrollment and identification.
        from_video: whether the walk was segmented from video rather than read from masks.
        flow: optical flow around the person, float16, shape (frames, size, size, 2); None unless requested.
        colors: mean BGR of chest, abdomen, thighs and shins, shape (4, 3); not serialized.
        track: the track number, shared by all walks of one continuous track in a clip.
        frame_numbers: 1-based index of each frame in the clip.
        appearance_id: differs between serialized walks of one clip whose clothing colors clearly differed.
        heights_per_s: speed in body heights per second; None if the displacement is unknown.
        crop: a 128x192 color JPEG of the person near the temporal midpoint; not serialized.
        body_flow: like a `flow` of size 60, which it accompanies, in a window that the person fills at any framing.
    """

    silhouettes: np.ndarray = field(repr=False)
    times_s: np.ndarray = field(repr=False)
    source: str = ""
    number: int = 1
    boxes_xyxy: np.ndarray | None = field(default=None, repr=False)
    mirrored: bool = False
    warnings: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    from_video: bool = False
    flow: np.ndarray | None = field(default=None, repr=False)
    colors: np.ndarray | None = field(default=None, repr=False)
    track: int = 1
    frame_numbers: np.ndarray | None = field(default=None, repr=False)
    appearance_id: int = 0
    heights_per_s: float | None = None
    crop: bytes | None = field(default=None, repr=False)
    body_flow: np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        source, shape = self.source or "walk", self.silhouettes.shape
        if self.silhouettes.dtype != bool or shape[1:] != (SILHOUETTE_SIZE, SILHOUETTE_SIZE) or not shape[0]:
            cause = f"expected bool silhouettes of shape (frames, 64, 64), got {self.silhouettes.dtype} {shape}"
            raise InputError(source, cause, "use Walk.from_silhouettes")
        frame_count = shape[0]
        if self.times_s.shape != (frame_count,):
            cause = f"expected times_s of shape ({frame_count},), got {self.times_s.shape}"
            raise InputError(source, cause, "pass one timestamp per frame")
        if not np.isfinite(self.times_s).all() or not (np.diff(self.times_s) > 0).all():
            raise InputError(source, "times_s must be finite and strictly increasing", "check the timestamps")
        if self.boxes_xyxy is not None and self.boxes_xyxy.shape != (frame_count, 4):
            cause = f"expected boxes_xyxy of shape ({frame_count}, 4), got {self.boxes_xyxy.shape}"
            raise InputError(source, cause, "pass one box per frame")
        for name, flow in (("flow", self.flow), ("body_flow", self.body_flow)):
            if flow is not None and (flow.ndim != 4 or flow.shape[::3] != (frame_count, 2)):
                cause = f"expected {name} of shape ({frame_count}, size, size, 2), got {flow.shape}"
                raise InputError(source, cause, "pass one flow field per frame")

    @property
    def frames(self) -> int:
        """The number of frames."""
        return len(self.silhouettes)

    @property
    def height_px(self) -> float | None:
        """The median height of `boxes_xyxy`, or None if the walk has no boxes."""
        if self.boxes_xyxy is None:
            return None
        heights: np.ndarray = self.boxes_xyxy[:, 3] - self.boxes_xyxy[:, 1]
        return float(np.median(heights))

    @property
    def start_s(self) -> float:
        return float(self.times_s[0])

    @property
    def end_s(self) -> float:
        return float(self.times_s[-1])

    @property
    def box_xyxy(self) -> tuple[float, ...] | None:
        """The entry of `boxes_xyxy` nearest to the temporal midpoint, or None if the walk has no boxes."""
        midpoint_index = np.abs(self.times_s - (self.start_s + self.end_s) / 2).argmin()
        return None if self.boxes_xyxy is None else tuple(self.boxes_xyxy[midpoint_index].tolist())

    @property
    def unmirrored_silhouettes(self) -> np.ndarray:
        """`silhouettes` in the orientation of the clip, in which other tools expect them."""
        return self.silhouettes[:, :, ::-1] if self.mirrored else self.silhouettes

    @cached_property
    def digest(self) -> str:
        """The SHA-256 hex digest of `silhouettes`, which is independent of `source`."""
        return hashlib.sha256(np.packbits(self.silhouettes).tobytes()).hexdigest()

    def compute_mean_image(self) -> np.ndarray:
        """Return the mean of `silhouettes` as uint8, 0-255, shape (64, 64)."""
        return (self.silhouettes.sum(axis=0, dtype=np.uint32) * 255 // self.frames).astype(np.uint8)

    def picture(self) -> bytes:
        """Return a JPEG thumbnail: `crop` if it is set, otherwise the mean silhouette."""
        if self.crop:
            return self.crop
        # Crop and pad to 48x72, the aspect ratio of the thumbnail.
        image = np.pad(255 - self.compute_mean_image()[:, 8:-8], ((4, 4), (0, 0)), constant_values=255)
        thumbnail = cv2.resize(image, _THUMBNAIL_SIZE, interpolation=cv2.INTER_CUBIC)
        return cv2.imencode(".jpg", thumbnail)[1].tobytes()

    def _repr_html_(self) -> str:
        caption = format_time_span(self.start_s, self.end_s)
        return render_figures(f"{self.source}, walk {self.number}", [(self.picture(), caption)])

    def slice_by_time(self, start_s: float, end_s: float) -> Walk | None:
        """Return the frames in [`start_s`, `end_s`] as a new walk, or None if the interval contains no frame."""
        start, stop = np.searchsorted(self.times_s, [start_s - _TIME_TOLERANCE_S, end_s + _TIME_TOLERANCE_S])
        if start >= stop:
            return None
        arrays = {name: array[start:stop] for name in _PER_FRAME_FIELDS if (array := getattr(self, name)) is not None}
        return replace(self, **arrays)

    @classmethod
    def from_silhouettes(
        cls, masks: np.ndarray | Sequence[np.ndarray], fps: float = DEFAULT_FPS, source: str = "array"
    ) -> Walk:
        """Create a walk from `masks` of one person, shape (frames, height, width), of any value range or polarity."""
        track = build_track_from_masks(masks, fps, source)
        return cls.from_track(track, track.observations, source)

    @classmethod
    def from_track(cls, track: Track, observations: Sequence[TrackObservation], source: str, number: int = 1) -> Walk:
        """Create a walk from `observations`, a subsequence of the observations of `track`."""
        if not observations:
            raise NoWalkError(source, "every frame is blank", "provide masks that contain a person")
        silhouettes = stack_field(observations, "silhouette")
        positions = stack_field(observations, "world_position")
        if track.cropped:
            displacement_heights = np.nan
        else:
            displacement_heights = (positions[-1, 0] - positions[0, 0]) / np.median(positions[:, 2])
        mirrored = _is_walking_right(silhouettes, displacement_heights)
        crops = [observation.crop for observation in observations if observation.crop]
        return cls(
            silhouettes[:, :, ::-1].copy() if mirrored else silhouettes,
            stack_field(observations, "time_s"),
            source,
            number,
            boxes_xyxy=None if track.cropped else stack_field(observations, "box_xyxy").astype(np.float32),
            mirrored=mirrored,
            warnings=track.warnings,
            faults=track.faults,
            from_video=track.from_video,
            colors=np.median(stack_field(observations, "colors"), axis=0) if track.from_video else None,
            track=track.number,
            frame_numbers=stack_field(observations, "frame_number").astype(np.int32),
            crop=crops[len(crops) // 2] if crops else None,
        )


class NoWalkError(InputError):
    """The clip is readable but contains no walk."""


def get_walk_by_number(walks: Sequence[Walk], number: int, source: str) -> Walk:
    """Return the walk in `walks` with the given `number`, or raise `InputError` for `source`."""
    for walk in walks:
        if walk.number == number:
            return walk
    raise InputError(source, f"has no walk {number}", f"its walks are {format_walk_list(walks)}")


def validate_fps(fps: float) -> None:
    """Raise `UsageError` unless `fps` is in [MIN_FPS, MAX_FPS]."""
    if not MIN_FPS <= fps <= MAX_FPS:
        raise UsageError("fps", f"must be in [{MIN_FPS:g}, {MAX_FPS:g}], got {fps}", "pass the clip's frame rate")


def validate_masks(masks: np.ndarray | Sequence[np.ndarray], source: str) -> np.ndarray:
    """Return `masks` as one finite numeric array of shape (frames, height, width), or raise `InputError`."""
    remedy = "provide one mask per frame, all of the same shape"
    try:
        array = np.asarray(masks)
    except ValueError as error:
        raise InputError(source, "the masks differ in shape", remedy) from error
    if array.ndim != 3 or not array.size or array.dtype.kind not in "buif":
        cause = f"expected a numeric array of shape (frames, height, width), got {array.dtype} {array.shape}"
        raise InputError(source, cause, remedy)
    if array.shape[2] <= _MAX_KEYPOINT_DIMENSIONS:
        cause = f"contains poses or points of shape {array.shape}, not masks"
        raise InputError(source, cause, "provide silhouettes of shape (frames, height, width)")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(source, "the masks contain NaN or infinity", "replace those values with 0")
    return array


def build_track_from_masks(masks: np.ndarray | Sequence[np.ndarray], fps: float, source: str) -> Track:
    """Validate and binarize `masks`, shape (frames, height, width), and return them as one track at `fps`."""
    validate_fps(fps)
    masks = validate_masks(masks, source)
    binarizer = MaskBinarizer.from_images(masks[:: max(1, len(masks) // _BINARIZER_SAMPLE_COUNT)])
    person_masks = (extract_person_mask(binarizer.binarize_image(mask)) for mask in masks)
    return Track.from_person_masks(person_masks, masks.shape[1:], fps)


def _is_walking_right(silhouettes: np.ndarray, displacement_heights: float) -> bool:
    """Return whether `silhouettes` walk to the right. A frontal walk returns False.

    If the sole drift is inconclusive, the sign of `displacement_heights` (x, in body heights; NaN if unknown) decides.
    """
    leftward_score = compute_leftward_score(silhouettes)
    is_inconclusive = abs(leftward_score) < 3 * _MAX_FRONTAL_SCORE
    if is_inconclusive and abs(displacement_heights) > _MIN_LATERAL_DISPLACEMENT_HEIGHTS:
        return bool(displacement_heights > 0)
    return leftward_score < -_MAX_FRONTAL_SCORE / 2
