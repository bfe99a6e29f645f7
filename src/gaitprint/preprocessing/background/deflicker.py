"""Removal of the horizontal banding that mains-powered lighting causes at short exposure times."""

from dataclasses import replace

import cv2
import numpy as np

from gaitprint.media.frames import Frame
from gaitprint.media.planar_image import PlanarImage

_THUMBNAIL_SIZE = (64, 120)  # width, height
_LOG_OFFSET = np.float32(4)
"""Gray levels added before taking the logarithm, which is undefined for black pixels."""
_MIN_BAND_AMPLITUDE = 0.025
"""The change in log intensity that half of the rows must show. A moving edge changes only a few rows."""
_MAX_RESIDUAL_RATIO = 0.35
"""The within-row residual relative to the band amplitude. Banding scales a row uniformly; scene motion does not."""
_HOLD_S = 1.0
"""Banding that was detected this recently is assumed to continue, although motion may hide it in single frames."""
_MIN_LEAK_WEIGHT, _MAX_LEAK_WEIGHT = 0.05, 0.12
"""The weight of each uncorrected frame in the reference. Bands average out, and estimation errors do not accumulate."""


class DeflickerFilter:
    """Restores each row's intensity to its recent mean while banding is detected."""

    def __init__(self) -> None:
        self._reference_log_luma: np.ndarray | None = None
        self._last_detection_s = -np.inf
        self._corrected_count = 0

    def __call__(self, frame: Frame) -> Frame:
        log_luma = np.log(frame.planar_image.resize_to_gray(_THUMBNAIL_SIZE) + _LOG_OFFSET)
        reference, self._reference_log_luma = self._reference_log_luma, log_luma
        if reference is None:
            return frame
        change = log_luma - reference
        if _is_banding(change):
            self._last_detection_s = frame.time_s
        if frame.time_s - self._last_detection_s > _HOLD_S:
            self._corrected_count = 0
            return frame

        self._corrected_count += 1
        leak_weight = min(max(2 / self._corrected_count, _MIN_LEAK_WEIGHT), _MAX_LEAK_WEIGHT)
        row_changes = (1 - leak_weight) * np.median(change, axis=1, keepdims=True)
        self._reference_log_luma = log_luma - row_changes
        return replace(frame, pixels=_apply_row_gains(frame.planar_image, np.exp(-row_changes)))


def _is_banding(change: np.ndarray) -> bool:
    """Return whether the `change` of log intensity between two thumbnails is mostly constant within rows."""
    if change.mean(axis=1).std() < _MIN_BAND_AMPLITUDE:
        return False
    row_changes = np.median(change, axis=1, keepdims=True)
    amplitude = np.median(np.abs(row_changes - np.median(row_changes)))
    residual = np.median(np.abs(change - row_changes))
    return bool(amplitude >= _MIN_BAND_AMPLITUDE and residual <= _MAX_RESIDUAL_RATIO * amplitude)


def _apply_row_gains(image: PlanarImage, gains: np.ndarray) -> PlanarImage:
    """Multiply the intensity of the rows of `image` by the column vector `gains`, interpolated to its height."""
    planes = []
    for plane, black_level in zip(image.planes, image.black_levels, strict=True):
        row_gains = cv2.resize(gains, (1, len(plane)))
        rows = plane.reshape(len(plane), -1) * row_gains + black_level * (1 - row_gains)
        planes.append(cv2.convertScaleAbs(np.maximum(rows, 0, out=rows)).reshape(plane.shape))
    return PlanarImage(planes, image.size, image.to_bgr)
