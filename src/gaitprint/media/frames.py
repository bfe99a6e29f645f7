"""Timestamped video frames at the working resolution."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from gaitprint.errors import InputError
from gaitprint.media.planar_image import BT601_LUMA_WEIGHTS, PlanarImage, get_yuv_to_bgr_matrix
from gaitprint.utils.limits import MAX_IMAGE_PIXELS

WORKING_PIXELS = 960 * 544
"""Detection runs on frames downscaled to this size by an integer factor. Crops use the full resolution."""
MIN_FRAME_INTERVAL_S = 1 / 40
"""Frames at shorter intervals are dropped, since 30 fps is sufficient for gait."""
_MIN_SIDE_PX = 16
_MAX_ASPECT_RATIO = 32
_ROTATE_CODES = (cv2.ROTATE_90_CLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_COUNTERCLOCKWISE)


@dataclass(frozen=True, eq=False)
class Frame:
    """A video frame in display orientation, with square pixels.

    Attributes:
        pixels: uint8 BGR of shape (height, width, 3), or the planes from which it is computed on demand.
        downscale_factor: the ratio of the clip's resolution to that of `image`, per axis.
        number: 1-based index of the frame in the clip.
        pixel_size_xy: the size of a stored pixel in the clip's square pixels; (1, 1) unless the video is anamorphic.
    """

    pixels: np.ndarray | PlanarImage
    time_s: float
    downscale_factor: int = 1
    number: int = 0
    pixel_size_xy: tuple[float, float] = (1.0, 1.0)

    @cached_property
    def planar_image(self) -> PlanarImage:
        if isinstance(self.pixels, PlanarImage):
            return self.pixels
        return PlanarImage([self.pixels], (self.pixels.shape[1], self.pixels.shape[0]))

    @cached_property
    def image(self) -> np.ndarray:
        """The whole frame as uint8 BGR, shape (height, width, 3). Converting it costs about as much as decoding."""
        return self.pixels.convert_to_bgr() if isinstance(self.pixels, PlanarImage) else self.pixels

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of `image`."""
        return self.planar_image.size

    def rotate_clockwise(self, degrees: int) -> Frame:
        """Return the frame rotated by `degrees`, which is 0, 90, 180 or 270."""
        if not degrees:
            return self
        planes = [cv2.rotate(plane, _ROTATE_CODES[degrees // 90 - 1]) for plane in self.planar_image.planes]
        size = self.size if degrees == 180 else self.size[::-1]
        pixel_size_xy = self.pixel_size_xy if degrees == 180 else self.pixel_size_xy[::-1]
        return replace(self, pixels=PlanarImage(planes, size, self.planar_image.to_bgr), pixel_size_xy=pixel_size_xy)


def compute_downscale_factor(width: int, height: int, source: str, max_pixels: int = WORKING_PIXELS) -> int:
    """Return the smallest integer factor that reduces `width` x `height` to at most `max_pixels`.

    Raise `InputError` for `source` if the frame size or aspect ratio is unsupported.
    """
    short_side, long_side = sorted((width, height))
    if width * height > MAX_IMAGE_PIXELS or short_side < _MIN_SIDE_PX or long_side > _MAX_ASPECT_RATIO * short_side:
        remedy = f"use frames between 16x16 and 8192x4352, with an aspect ratio of at most {_MAX_ASPECT_RATIO}:1"
        raise InputError(source, f"has the unsupported frame size {width}x{height}", remedy)
    return math.ceil(math.sqrt(width * height / max_pixels))


def convert_array_to_frame(
    array: np.ndarray, time_s: float, source: str, number: int = 0, color_order: str = "rgb", is_preview: bool = False
) -> Frame:
    """Copy a uint8 `array`, grayscale (height, width) or color (height, width, 3 or 4), to a frame.

    Args:
        color_order: the order of the first three channels, "rgb" or "bgr".
        is_preview: whether a large frame may lose detail, which only segmentation and optical flow need.
    """
    array = np.asarray(array)
    if array.dtype != np.uint8 or array.shape[2:] not in {(), (3,), (4,)} or array.ndim < 2:
        cause = f"expected uint8 frames of shape (height, width) or (height, width, 3), got {array.dtype} {array.shape}"
        raise InputError(source, cause, "convert the frames, or pass masks to Walk.from_silhouettes")
    height, width = array.shape[:2]
    factor = compute_downscale_factor(width, height, source)
    if array.ndim == 2:
        array = cv2.cvtColor(array, cv2.COLOR_GRAY2BGR)
    is_bgr = color_order == "bgr"
    to_bgr_code = cv2.COLOR_BGRA2BGR if is_bgr else cv2.COLOR_RGB2BGR
    if factor == 1:
        return Frame(cv2.cvtColor(array, to_bgr_code), time_s, factor, number)
    size = width // factor, height // factor
    if is_preview:
        preview = cv2.cvtColor(cv2.resize(array, (size[0] // 2, size[1] // 2)), to_bgr_code)
        return Frame(PlanarImage([preview], size), time_s, factor, number)

    # Large frames are stored as 4:2:0, like video, in half the memory of BGR.
    height, width = height // 2 * 2, width // 2 * 2
    packed = cv2.cvtColor(array[:height, :width], cv2.COLOR_BGR2YUV_I420 if is_bgr else cv2.COLOR_RGB2YUV_I420)
    planes = [packed[:height], *packed[height:].reshape(2, height // 2, width // 2)]
    to_bgr = get_yuv_to_bgr_matrix(BT601_LUMA_WEIGHTS, is_full_range=False)
    return Frame(PlanarImage(planes, (width // factor, height // factor), to_bgr), time_s, factor, number)
