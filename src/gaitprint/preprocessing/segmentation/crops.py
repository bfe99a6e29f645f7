"""Person-centered crops of the frame and the background, the input of the segmentation networks."""

import math
from dataclasses import dataclass

import numpy as np

from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.background.warping import apply_gain

CROP_HEIGHT, CROP_WIDTH = 96, 64
PERSON_HEIGHT = 78
"""The nominal height of the person in a crop, in crop pixels."""
APPEARANCE_CROP_SCALE = 2
"""The appearance segmenter has no background input, so its crop has this multiple of the resolution."""
PADDING_VALUE = 128
"""The gray level of crop pixels outside the frame."""

_MAX_NEAR_Y_OFFSET_HEIGHTS = 0.3
_BOX_HALF_WIDTH_HEIGHTS = 0.2
_BODY_HALF_WIDTH_HEIGHTS = 0.15
_BODY_HALF_HEIGHT_HEIGHTS = 0.45
_MAX_DUPLICATE_HEIGHT_RATIO = 1.3


@dataclass(frozen=True, slots=True)
class PersonLocation:
    """A person's position and `height`, in level-0 frame pixels.

    Attributes:
        x: the horizontal center of the upper body.
        y: the vertical center of the whole body.
        floor_y: the row below which crops show the background instead of the person's reflection.
    """

    x: float
    y: float
    height: float
    floor_y: float = math.inf

    @property
    def box_xyxy(self) -> np.ndarray:
        """The bounding box of a body of typical width."""
        half_width, half_height = _BOX_HALF_WIDTH_HEIGHTS * self.height, self.height / 2
        return np.array([self.x - half_width, self.y - half_height, self.x + half_width, self.y + half_height])

    def is_near(self, other: PersonLocation, max_x_offset: float) -> bool:
        """Return whether `other` is within `max_x_offset` body heights horizontally, and at a similar `y`."""
        height = max(self.height, other.height)
        return (
            abs(self.x - other.x) < max_x_offset * height
            and abs(self.y - other.y) < _MAX_NEAR_Y_OFFSET_HEIGHTS * height
        )

    def is_within(self, other: PersonLocation) -> bool:
        """Return whether this location covers the same body as `other`, or a part of it."""
        return (
            abs(self.x - other.x) < _BODY_HALF_WIDTH_HEIGHTS * other.height
            and abs(self.y - other.y) < _BODY_HALF_HEIGHT_HEIGHTS * other.height
            and self.height < _MAX_DUPLICATE_HEIGHT_RATIO * other.height
        )


def crop_frame(context: FrameContext, location: PersonLocation, scale: int = 1) -> np.ndarray:
    """Return the crop of the frame around `location`: read-only uint8 BGR, shape (96 * `scale`, 64 * `scale`, 3)."""
    if (location, scale) not in context.crop_cache:
        crop = context.crop_cache[location, scale] = _sample_crop(context, location, scale)
        crop.flags.writeable = False
    return context.crop_cache[location, scale]


def _sample_crop(context: FrameContext, location: PersonLocation, scale: int) -> np.ndarray:
    crop_to_frame = _compute_crop_transform(location, scale)
    crop = context.pyramid.frame.planar_image.sample_region(crop_to_frame, (scale * CROP_WIDTH, scale * CROP_HEIGHT))
    if location.floor_y < math.inf:
        floor_row = max(0, round((location.floor_y - 0.5 - crop_to_frame[1, 2]) / crop_to_frame[1, 1] + 0.5))
        crop[floor_row:] = crop_background(context, location, scale)[floor_row:]
    return _pad_outside_frame(crop, context, crop_to_frame)


def crop_background(context: FrameContext, location: PersonLocation, scale: int = 1) -> np.ndarray:
    """Return the crop of the background model around `location`, aligned and exposure-matched with `crop_frame`."""
    crop_to_frame = _compute_crop_transform(location, scale)
    size = scale * CROP_WIDTH, scale * CROP_HEIGHT
    crop = context.background.sample_region(context.to_background @ crop_to_frame, size)
    return _pad_outside_frame(apply_gain(crop, context.gain), context, crop_to_frame)


def _compute_crop_transform(location: PersonLocation, scale: int = 1) -> np.ndarray:
    """Return the 3x3 transform from the pixels of the crop around `location` to level-0 frame pixels."""
    step = location.height / PERSON_HEIGHT / scale
    left = location.x - step * scale * CROP_WIDTH / 2
    top = location.y - step * scale * CROP_HEIGHT / 2
    return np.array([[step, 0, left + (step - 1) / 2], [0, step, top + (step - 1) / 2], [0, 0, 1]])


def _pad_outside_frame(crop: np.ndarray, context: FrameContext, crop_to_frame: np.ndarray) -> np.ndarray:
    """Set the pixels of `crop` that lie outside the frame to `PADDING_VALUE`, in place."""
    width, height = context.pyramid.frame.size
    step, _, x, _, _, y = crop_to_frame[:2].ravel().tolist()
    left, top, right, bottom = (max(0, math.ceil((edge - 0.5) / step)) for edge in (-x, -y, width - x, height - y))
    crop[:top] = crop[bottom:] = crop[:, :left] = crop[:, right:] = PADDING_VALUE
    return crop
