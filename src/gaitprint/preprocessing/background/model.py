"""Image pyramids, the temporal median background model, and their pairing for one frame."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from gaitprint.media.frames import Frame
from gaitprint.preprocessing.background.warping import (
    apply_gain,
    compute_difference,
    compute_median_image,
    estimate_gain,
    rescale_transform,
    warp_image,
)

_TILE_WIDTH_PX = 128
_THRESHOLD_PER_DEVIATION = 2.5
_MIN_THRESHOLD_LEVELS = 9
"""A pixel's foreground threshold is this many gray levels plus a multiple of its median absolute deviation."""
_ALIGNMENT_CHECK_SIZE = (64, 48)  # width, height
_MAX_ALIGNED_DEVIATION_LEVELS = 5
_MAX_MISALIGNED_FRACTION = 0.62
"""If more of the smoothed pixels deviate from the median, the keyframes are misregistered."""
_BRIGHTNESS_OFFSET_LEVELS = 20
_MAX_FOREGROUND_FRACTION = 0.3
"""If more of a frame differs from the model, the model does not represent that frame's background."""


@dataclass(frozen=True, eq=False)
class FramePyramid:
    """A frame with its camera pose, and the low-resolution copy in which motion is detected.

    Level 0 has the size of `frame.image`, and each further level is halved.

    Attributes:
        coarsest_image: uint8 BGR at `coarsest_level`.
        to_world: 3x3 similarity transform from level-0 pixel coordinates to world coordinates.
        is_registered: whether `to_world` is reliable; see `CameraMotionEstimator`.
    """

    frame: Frame
    coarsest_image: np.ndarray
    coarsest_level: int
    to_world: np.ndarray
    is_registered: bool

    @property
    def time_s(self) -> float:
        return self.frame.time_s

    @cached_property
    def from_world(self) -> np.ndarray:
        return np.linalg.inv(self.to_world)


class BackgroundModel:
    """The per-pixel median of `keyframes`, registered to the `reference` frame.

    Only the coarsest level is computed eagerly. The planes that crops need are computed on demand, in vertical tiles.

    Attributes:
        is_invalid: whether the keyframes are misregistered, or the model contains a person.
        brightness: median intensity plus an offset, in gray levels.
    """

    def __init__(self, reference: FramePyramid, keyframes: Sequence[FramePyramid], is_camera_static: bool) -> None:
        self.reference = reference
        self.is_camera_static = is_camera_static
        self._keyframes = [(keyframe, keyframe.from_world @ reference.to_world) for keyframe in keyframes]
        level, reference_image = reference.coarsest_level, reference.coarsest_image
        self._gains = []
        for keyframe, transform in self._keyframes:
            warped = warp_image(keyframe.coarsest_image, rescale_transform(transform, level), reference_image)
            self._gains.append(estimate_gain(reference_image, warped))

        warped_keyframes = [
            warp_image(keyframe.coarsest_image, rescale_transform(transform, level), _get_fill_value(index), gain=gain)
            for index, ((keyframe, transform), gain) in enumerate(zip(self._keyframes, self._gains, strict=True))
        ]
        self.coarsest_image = compute_median_image(warped_keyframes)
        self._planes: dict[tuple[int, int], np.ndarray] = {}
        self._tile_lock = threading.Lock()
        self._computed_tiles: set[tuple[int, int, int]] = set()
        self._warped_keyframes = warped_keyframes
        self.is_invalid = _is_misregistered(warped_keyframes, self.coarsest_image)
        self.brightness = float(np.median(self.coarsest_image[::4, ::4])) + _BRIGHTNESS_OFFSET_LEVELS

    @cached_property
    def threshold(self) -> np.ndarray:
        """The per-pixel foreground threshold at the coarsest level, uint8. External masks seldom need it."""
        return _compute_foreground_threshold(self._warped_keyframes, self.coarsest_image)

    def sample_region(self, to_background: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Return a BGR image of `size` whose pixels `to_background` maps to the level-0 coordinates of `reference`."""
        return self.reference.frame.planar_image.sample_region(to_background, size, self._get_plane)

    def _get_plane(self, index: int, level: int, left: float, right: float) -> np.ndarray:
        """Return the median of plane `index` at `level`. Only columns `left` to `right` are guaranteed to be valid."""
        layout = self.reference.frame.planar_image.get_plane(index, level)
        last_column = layout.shape[1] - 1
        first_tile, last_tile = (int(min(max(column, 0), last_column)) // _TILE_WIDTH_PX for column in (left, right))
        with self._tile_lock:
            if (index, level) not in self._planes:
                self._planes[index, level] = np.zeros(layout.shape, np.uint8)
            plane = self._planes[index, level]
            for tile in range(first_tile, last_tile + 1):
                if (index, level, tile) not in self._computed_tiles:
                    columns = slice(tile * _TILE_WIDTH_PX, (tile + 1) * _TILE_WIDTH_PX)
                    plane[:, columns] = compute_median_image(self._warp_planes(index, level, columns))
                    self._computed_tiles.add((index, level, tile))
        return plane

    def _warp_planes(self, index: int, level: int, columns: slice) -> list[np.ndarray]:
        """Return the `columns` of plane `index` at `level` of each keyframe, registered to `reference`."""
        layout = self.reference.frame.planar_image
        to_plane, black_level = layout.get_plane_transform(index, level), layout.black_levels[index]
        from_plane = np.linalg.inv(to_plane)
        tiles: list[np.ndarray] = []
        for (keyframe, transform), gain in zip(self._keyframes, self._gains, strict=True):
            plane, fill = keyframe.frame.planar_image.get_plane(index, level), _get_fill_value(len(tiles))
            tiles.append(warp_image(plane, to_plane @ transform @ from_plane, fill, columns, gain, black_level))
        return tiles


def _get_fill_value(keyframe_index: int) -> int:
    """Return 0 and 255 alternately, so that the median of a pixel comes from the keyframes that cover it."""
    return 255 * (keyframe_index % 2)


def _compute_foreground_threshold(images: Sequence[np.ndarray], median_image: np.ndarray) -> np.ndarray:
    """Return a per-pixel threshold from the median absolute deviation of `images` from `median_image`.

    Foliage and flicker deviate in most frames and raise the threshold; pedestrians deviate in few and do not.
    """
    deviation = compute_median_image([compute_difference(image, median_image) for image in images])
    deviation = cv2.dilate(deviation, np.ones((3, 3), np.uint8))
    return cv2.addWeighted(deviation, _THRESHOLD_PER_DEVIATION, deviation, 0, _MIN_THRESHOLD_LEVELS)


def _is_misregistered(images: Sequence[np.ndarray], median_image: np.ndarray) -> bool:
    """Return whether most pixels of `images` deviate from `median_image` even after noise is smoothed out."""
    smoothed_median, *smoothed_images = (
        cv2.resize(cv2.blur(image, (5, 5)), _ALIGNMENT_CHECK_SIZE) for image in (median_image, *images)
    )
    deviation = compute_median_image([compute_difference(image, smoothed_median) for image in smoothed_images])
    return bool(np.mean(deviation > _MAX_ALIGNED_DEVIATION_LEVELS) > _MAX_MISALIGNED_FRACTION)


@dataclass(frozen=True, eq=False)
class FrameContext:
    """A frame's `pyramid` and the `background` model that applies to it. `crop_cache` belongs to `crop_frame`."""

    pyramid: FramePyramid
    background: BackgroundModel
    crop_cache: dict[Hashable, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def to_background(self) -> np.ndarray:
        """The 3x3 transform from the frame's level-0 pixel coordinates to the background model's."""
        return self.background.reference.from_world @ self.pyramid.to_world

    @cached_property
    def _warped_background(self) -> np.ndarray:
        transform = rescale_transform(self.to_background, self.pyramid.coarsest_level)
        return warp_image(self.background.coarsest_image, transform, self.pyramid.coarsest_image)

    @cached_property
    def gain(self) -> np.ndarray:
        """Per-channel factors that match the background's exposure to the frame's, shape (3,)."""
        return estimate_gain(self.pyramid.coarsest_image, self._warped_background)

    @cached_property
    def has_background(self) -> bool:
        """Whether `background` is valid and matches most of this frame."""
        if self.background.is_invalid:
            return False
        return cv2.countNonZero(self.foreground_mask) < _MAX_FOREGROUND_FRACTION * self.foreground_mask.size

    @property
    def has_static_background(self) -> bool:
        return self.has_background and self.background.is_camera_static

    @cached_property
    def foreground_mask(self) -> np.ndarray:
        """Pixels of the coarsest level that differ from the background: uint8, 0 or 255."""
        difference = compute_difference(self.pyramid.coarsest_image, apply_gain(self._warped_background, self.gain))
        return cv2.compare(cv2.blur(difference, (3, 3)), self.background.threshold, cv2.CMP_GT)

    def get_foreground(self, box_xyxy: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
        """Return the part of `foreground_mask` in `box_xyxy` (level-0 pixels), and its first column and row."""
        scale = 2**self.pyramid.coarsest_level
        left, top, right, bottom = (max(int(side / scale), 0) for side in box_xyxy.tolist())
        return self.foreground_mask[top : bottom + 1, left : right + 1], (left, top)
