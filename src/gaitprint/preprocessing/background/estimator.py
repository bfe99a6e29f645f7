"""Streaming background estimation from the median of past keyframes, which needs no empty frame."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from statistics import median
from weakref import WeakSet

import cv2
import numpy as np

from gaitprint.media.frames import Frame
from gaitprint.preprocessing.background.camera_motion import CameraMotionEstimator
from gaitprint.preprocessing.background.deflicker import DeflickerFilter
from gaitprint.preprocessing.background.model import BackgroundModel, FrameContext, FramePyramid
from gaitprint.preprocessing.background.warping import (
    apply_gain,
    compute_difference,
    compute_median_image,
    estimate_gain,
    rescale_transform,
    warp_image,
)

_MAX_COARSEST_PIXELS = 40_000
_MODEL_LIFETIME_S = 1.5
_MAX_MODEL_SHIFT_WIDTHS = 0.08
"""A model does not cover the region that a pan reveals, so it is rebuilt after this shift, in image widths."""
_WARMUP_S = 3.2
"""A pedestrian who is visible in the first frame covers each pixel for less than half of this duration."""
_MIN_WARMUP_KEYFRAMES = 9
_MAX_AMBIGUOUS_FRACTION = 0.15
"""The warm-up ends early if, of the pixels that ever deviate from the median, fewer do so a third of the time."""
_LOOKBEHIND_S = 10.0

_MAX_KEYFRAMES = 13
_MAX_STORED_KEYFRAMES = 20
_KEYFRAME_INTERVAL_S = 0.25
_STATIC_KEYFRAME_INTERVAL_S = 0.5
_KEYFRAME_TOLERANCE_S = 0.02
_MAX_KEYFRAME_SHIFT_WIDTHS = 0.4
_MIN_MOTIONLESS_KEYFRAMES = 4
_MOTION_THRESHOLD_LEVELS = 12
_MIN_MOTION_PIXELS = 3
_STATIC_WINDOW_S = 3.0
_MAX_STATIC_DRIFT_WIDTHS = 0.05
_MAX_STATIC_OFFSET_WIDTHS = 0.14
"""A static camera may shake, but its mean position differs little between the two halves of `_STATIC_WINDOW_S`."""
_MAX_GAP_S = _LOOKBEHIND_S / 2
"""After a longer gap between frames, too few keyframes remain, so the warm-up is repeated."""

_CHANGE_HISTORY_FRAMES = 5
_MIN_SHOT_CHANGE_LEVELS = 6
_MIN_SHOT_CHANGE_RATIO = 4.0
"""The frame difference at a shot boundary is at least this multiple of the recent median frame difference."""
_SHOT_PIXEL_THRESHOLD_LEVELS = 16
_MIN_SHOT_CHANGED_FRACTION = 0.4
"""At a shot boundary, more than this fraction of the pixels changes even after exposure compensation."""


@dataclass(frozen=True)
class DeferredContext:
    """A frame that is analyzed only on request, against a snapshot of the estimator, and so affects no other frame."""

    time_s: float
    build_pyramid: Callable[[], FramePyramid | None]
    background: BackgroundModel

    def build_context(self) -> FrameContext | None:
        """Return the frame's context, or None if it starts a new shot."""
        pyramid = self.build_pyramid()
        return FrameContext(pyramid, self.background) if pyramid else None


type SceneItem = FrameContext | DeferredContext | None
"""The result for one frame, or None at a shot boundary."""


class BackgroundEstimator:
    """Pairs each frame with a background model.

    The frames at the start of a shot are buffered for at most `_WARMUP_S` seconds. Later frames have no latency.

    Args:
        motion_tolerance: multiplies the limits up to which a camera counts as static.
    """

    def __init__(self, motion_tolerance: float = 1.0) -> None:
        self._motion_tolerance = motion_tolerance
        self._deflicker = DeflickerFilter()
        self._previous: FramePyramid | None = None
        self._recent_changes: deque[float] = deque([0.0], maxlen=_CHANGE_HISTORY_FRAMES)
        self._shot = _Shot(motion_tolerance)

    def push_frame(self, frame: Frame, has_masks: bool = False) -> Iterator[SceneItem]:
        """Yield the items that `frame` completes.

        Args:
            has_masks: whether the people in `frame` are already segmented, so it needs no warm-up or deflickering.
        """
        frame = frame if has_masks else self._deflicker(frame)
        image, level = _get_coarsest_image(frame)
        if self._previous and _detect_shot_boundary(self._previous, frame, image, self._recent_changes):
            yield from self.flush()
            yield None
        self._previous = _register_frame(frame, image, level, self._shot.camera_motion)
        yield from self._shot.push_pyramid(self._previous, skip_warmup=has_masks)

    def defer_frame(self, frame: Frame) -> Iterator[SceneItem]:
        """Yield a `DeferredContext` for `frame`, unless the warm-up continues. A first frame is pushed."""
        if (previous := self._previous) is None:
            return self.push_frame(frame)
        deflicker, camera_motion, changes = (
            copy(self._deflicker),
            copy(self._shot.camera_motion),
            copy(self._recent_changes),
        )

        def build_pyramid() -> FramePyramid | None:
            corrected = deflicker(frame)
            image, level = _get_coarsest_image(corrected)
            is_new_shot = _detect_shot_boundary(previous, corrected, image, changes)
            return None if is_new_shot else _register_frame(corrected, image, level, camera_motion)

        return self._shot.push_deferred(partial(DeferredContext, frame.time_s, build_pyramid))

    def flush(self) -> Iterator[SceneItem]:
        """Yield the items of the buffered frames, and start a new shot."""
        yield from self._shot.pop_contexts()
        self._shot, self._previous = _Shot(self._motion_tolerance), None


class _Shot:
    """The camera poses, keyframes and current background model between two shot boundaries."""

    def __init__(self, motion_tolerance: float) -> None:
        self._motion_tolerance = motion_tolerance
        self.camera_motion = CameraMotionEstimator()
        self._is_warming_up = True
        self._pending: deque[FramePyramid | Callable[[BackgroundModel], DeferredContext]] = deque()
        self._keyframes: deque[FramePyramid] = deque(maxlen=_MAX_STORED_KEYFRAMES)
        self._motionless_keyframes: WeakSet[FramePyramid] = WeakSet()
        self._model: BackgroundModel | None = None
        self._model_expiry_s = -np.inf

    def push_pyramid(self, pyramid: FramePyramid, skip_warmup: bool) -> Iterator[SceneItem]:
        """Yield the context of `pyramid`, after those of the buffered frames, unless the warm-up continues."""
        self._pending.append(pyramid)
        self._add_keyframe_if_due(pyramid)
        if self._is_warming_up:
            self._is_warming_up = not (skip_warmup or self._is_warmup_complete(pyramid))
        if not self._is_warming_up:
            yield from self.pop_contexts()

    def push_deferred(self, create_context: Callable[[BackgroundModel], DeferredContext]) -> Iterator[SceneItem]:
        self._pending.append(create_context)
        if not self._is_warming_up:
            yield from self.pop_contexts()

    def pop_contexts(self) -> Iterator[SceneItem]:
        """Yield the context of each buffered frame."""
        while self._pending:
            pending = self._pending.popleft()
            if isinstance(pending, FramePyramid):
                yield FrameContext(pending, self._update_model(pending))
            elif self._model:
                yield pending(self._model)

    def _update_model(self, pyramid: FramePyramid) -> BackgroundModel:
        """Return the model for `pyramid`, which is a new one if the last has expired or no longer covers the frame."""
        if (
            self._model is None
            or pyramid.time_s >= self._model_expiry_s
            or _compute_camera_shift(pyramid, self._model.reference) > _MAX_MODEL_SHIFT_WIDTHS
        ):
            self._model_expiry_s = pyramid.time_s + _MODEL_LIFETIME_S
            self._model = BackgroundModel(pyramid, self._select_keyframes(pyramid), self._is_camera_static(pyramid))
        return self._model

    def _is_warmup_complete(self, latest: FramePyramid) -> bool:
        is_scene_empty = len(self._motionless_keyframes) >= _MIN_MOTIONLESS_KEYFRAMES
        if is_scene_empty or latest.time_s - self._keyframes[0].time_s >= _WARMUP_S:
            return True
        keyframes = self._keyframes
        has_new_median = keyframes[-1] is latest and len(keyframes) >= _MIN_WARMUP_KEYFRAMES and len(keyframes) % 2 == 1
        return has_new_median and _is_median_unambiguous(list(keyframes))

    def _add_keyframe_if_due(self, pyramid: FramePyramid) -> None:
        if self._keyframes:
            previous = self._keyframes[-1]
            is_static = self._model is not None and self._model.is_camera_static
            interval_s = _STATIC_KEYFRAME_INTERVAL_S if is_static else _KEYFRAME_INTERVAL_S
            if pyramid.time_s - previous.time_s < interval_s - _KEYFRAME_TOLERANCE_S:
                return
            if _is_motionless(previous, pyramid):
                self._motionless_keyframes.add(pyramid)
        self._keyframes.append(pyramid)
        while self._keyframes[0].time_s < pyramid.time_s - _LOOKBEHIND_S:
            self._motionless_keyframes.discard(self._keyframes.popleft())

    def _is_camera_static(self, reference: FramePyramid) -> bool:
        """Return whether the camera keeps its position over the `_STATIC_WINDOW_S` seconds nearest to `reference`."""
        end_s = min(reference.time_s + _STATIC_WINDOW_S / 2, self._keyframes[-1].time_s)
        window = [keyframe for keyframe in self._keyframes if 0 <= end_s - keyframe.time_s <= _STATIC_WINDOW_S]
        path = np.array(
            [_get_camera_position(pyramid) for pyramid in sorted([*window, reference], key=attrgetter("time_s"))]
        )
        half_count = (len(path) + 1) // 2
        drift = np.linalg.norm(path[:half_count].mean(axis=0) - path[-half_count:].mean(axis=0))
        duration_s = max(window[-1].time_s - window[0].time_s if window else 0, _STATIC_WINDOW_S / 2)
        max_offset = np.linalg.norm(path - np.median(path, axis=0), axis=1).max()
        drift_ratio = drift * _STATIC_WINDOW_S / duration_s / _MAX_STATIC_DRIFT_WIDTHS
        return bool(max(drift_ratio, max_offset / _MAX_STATIC_OFFSET_WIDTHS) < self._motion_tolerance)

    def _select_keyframes(self, reference: FramePyramid) -> list[FramePyramid]:
        """Return an odd number of keyframes whose field of view overlaps that of `reference`."""
        candidates = [
            keyframe
            for keyframe in self._keyframes
            if _compute_camera_shift(keyframe, reference) < _MAX_KEYFRAME_SHIFT_WIDTHS
        ] or [reference]
        total_count = min(_MAX_KEYFRAMES, len(candidates) - 1 + len(candidates) % 2)
        # Motionless keyframes get the majority: a person who approaches the camera occludes one region in most others.
        motionless = [keyframe for keyframe in candidates if keyframe in self._motionless_keyframes]
        motionless_count = total_count // 2 + 1 if len(motionless) >= _MIN_MOTIONLESS_KEYFRAMES else 0
        return _sample_evenly(motionless, motionless_count) + _sample_evenly(candidates, total_count - motionless_count)


def _register_frame(frame: Frame, image: np.ndarray, level: int, camera_motion: CameraMotionEstimator) -> FramePyramid:
    """Return the pyramid of `frame`, whose pose `camera_motion` estimates from its `image` at `level`."""
    to_world = rescale_transform(camera_motion.estimate_pose(image, frame.time_s), -level)
    return FramePyramid(frame, image, level, to_world, camera_motion.is_registered)


def _detect_shot_boundary(
    previous: FramePyramid, frame: Frame, coarsest_image: np.ndarray, recent_changes: deque[float]
) -> bool:
    """Return whether `frame` starts a new shot after `previous`, and append their difference to `recent_changes`."""
    is_resized = previous.frame.planar_image.planes[0].shape != frame.planar_image.planes[0].shape
    if is_resized or frame.time_s - previous.time_s > _MAX_GAP_S:
        return True
    median_change = median(recent_changes)
    change = cv2.norm(previous.coarsest_image, coarsest_image, cv2.NORM_L1) / coarsest_image.size
    recent_changes.append(change)
    if change < max(_MIN_SHOT_CHANGE_LEVELS, _MIN_SHOT_CHANGE_RATIO * median_change):
        return False
    old_image, new_image = (cv2.blur(image, (7, 7)) for image in (previous.coarsest_image, coarsest_image))
    difference = compute_difference(new_image, apply_gain(old_image, estimate_gain(new_image, old_image)))
    return bool(np.mean(difference > _SHOT_PIXEL_THRESHOLD_LEVELS) > _MIN_SHOT_CHANGED_FRACTION)


def _get_coarsest_image(frame: Frame) -> tuple[np.ndarray, int]:
    """Return `frame` as BGR, halved to at most `_MAX_COARSEST_PIXELS` pixels, and the number of halvings."""
    (width, height), level = frame.size, 0
    while width * height > _MAX_COARSEST_PIXELS:
        width, height, level = width // 2, height // 2, level + 1
    return frame.planar_image.resize_to_bgr((width, height)), level


def _sample_evenly(pyramids: list[FramePyramid], count: int) -> list[FramePyramid]:
    return [pyramids[round(index)] for index in np.linspace(0, len(pyramids) - 1, count)]


def _is_motionless(previous: FramePyramid, current: FramePyramid) -> bool:
    """Return whether `current` matches `previous` after camera motion compensation."""
    transform = rescale_transform(previous.from_world @ current.to_world, current.coarsest_level)
    warped = warp_image(previous.coarsest_image, transform, current.coarsest_image)
    difference = compute_difference(cv2.blur(warped, (3, 3)), cv2.blur(current.coarsest_image, (3, 3)))
    return bool(np.count_nonzero(difference > _MOTION_THRESHOLD_LEVELS) < _MIN_MOTION_PIXELS)


def _is_median_unambiguous(keyframes: list[FramePyramid]) -> bool:
    """Return whether whatever moves in `keyframes` covers each pixel only briefly, as a person who crosses does."""
    images = [cv2.blur(keyframe.coarsest_image, (3, 3)) for keyframe in keyframes]
    median_image = compute_median_image(images)
    counts = np.sum([compute_difference(image, median_image) > _MOTION_THRESHOLD_LEVELS for image in images], axis=0)
    return bool(np.count_nonzero(3 * counts >= len(images)) < _MAX_AMBIGUOUS_FRACTION * np.count_nonzero(counts))


def _compute_camera_shift(first: FramePyramid, second: FramePyramid) -> float:
    """Return the world distance between the image centers of `first` and `second`, in image widths."""
    return math.dist(_get_camera_position(first), _get_camera_position(second))


def _get_camera_position(pyramid: FramePyramid) -> list[float]:
    """Return the world (x, y) of the image center of `pyramid`, in image widths."""
    width, height = pyramid.frame.size
    return (pyramid.to_world[:2] @ [1 / 2, height / width / 2, 1 / width]).tolist()
