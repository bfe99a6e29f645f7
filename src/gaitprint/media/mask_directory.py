"""A directory of external masks, one per video frame: label images, or foreground masks without track numbers."""

import re
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from gaitprint.errors import InputError
from gaitprint.media.images import ImageSequence, extract_mask_channel, is_mask_sequence
from gaitprint.utils.files import StrPath

_MAX_SAMPLE_COUNT = 200
_BINARY_VALUES = ({1}, {255}, {65535})
_CDNET_UNKNOWN, _CDNET_MOTION = 170, 255
"""CDnet's ground truth surrounds motion with a band of unknown pixels. Its lower values are background."""
_MIN_BAND_FRACTION = 0.8  # of the pixels that border on motion
_MIN_SOFT_VALUE_COUNT = 16
_MIN_SOFT_MAXIMUM = 250
_COUNT_REMEDY = "provide one mask per frame, all zero where there is no person"


class MaskDirectory:
    def __init__(self, directory: StrPath) -> None:
        self.directory = directory
        self._images = ImageSequence.from_directory(Path(directory), str(directory))
        names = self._images.names
        file_numbers = [int(digits[-1]) for name in names if (digits := re.findall(r"[0-9]{1,18}", Path(name).stem))]
        self._has_gaps = len(file_numbers) == len(names) and bool((np.diff(file_numbers) > 1).any())

    def validate_frame_count(self, frame_count: int) -> None:
        """Raise `InputError` unless there are exactly `frame_count` masks."""
        if (mask_count := len(self._images.names)) != frame_count:
            cause = f"has {mask_count} mask images, but the clip has {frame_count} frames"
            raise InputError(self.directory, cause, _COUNT_REMEDY)

    @cached_property
    def foreground_threshold(self) -> int | None:
        """The value above which a pixel is foreground, or None if the values are track numbers."""
        names = self._images.names
        values: set[int] = set()
        for name in names[:: 1 + len(names) // _MAX_SAMPLE_COUNT]:
            pixels, _ = self._decode_mask(name)
            image_values = np.unique(pixels[pixels > 0]).tolist()
            if _has_unknown_band(pixels):
                return _CDNET_UNKNOWN
            has_soft_edges = len(image_values) >= _MIN_SOFT_VALUE_COUNT and image_values[-1] >= _MIN_SOFT_MAXIMUM
            if has_soft_edges and is_mask_sequence([pixels]):
                return image_values[-1] // 2
            values.update(image_values)
        return 0 if not values or values in _BINARY_VALUES else None

    def read_mask(self, frame_number: int) -> np.ndarray:
        """Return the mask of the 1-based `frame_number`: labels, or bool if there is a `foreground_threshold`."""
        names = self._images.names
        if self._has_gaps:
            raise InputError(self.directory, "has gaps in its file numbering", _COUNT_REMEDY)
        if frame_number > len(names):
            cause = f"has {len(names)} mask images, but the clip has at least {frame_number} frames"
            raise InputError(self.directory, cause, _COUNT_REMEDY)
        name = names[frame_number - 1]
        pixels, preserves_labels = self._decode_mask(name)
        if self.foreground_threshold is not None:
            return pixels > self.foreground_threshold
        if not preserves_labels:
            cause = f"{name} is not a lossless single-channel label image"
            raise InputError(self.directory, cause, "save the masks as grayscale or palette PNG")
        return pixels

    def _decode_mask(self, name: str) -> tuple[np.ndarray, bool]:
        """Return the file `name` as one channel of integers, and whether its format can hold track numbers."""
        image = self._images.decode_image(name)
        if image is None:
            raise InputError(self.directory, f"{name} cannot be decoded", "export the masks again as PNG")
        pixels = np.asarray(image) if image.mode == "P" else extract_mask_channel(image)
        is_exact = len(image.getbands()) == 1 and image.format != "JPEG"
        return pixels.astype(np.int32) if image.mode == "F" else pixels, is_exact


def _has_unknown_band(pixels: np.ndarray) -> bool:
    is_motion = (pixels == _CDNET_MOTION).view(np.uint8)
    border_values = pixels[cv2.dilate(is_motion, None) > is_motion]
    return bool(border_values.size and np.mean(border_values == _CDNET_UNKNOWN) > _MIN_BAND_FRACTION)
