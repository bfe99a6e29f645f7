"""Appearance-based detection of upright people in a single image."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from gaitprint.preprocessing.segmentation.crops import PADDING_VALUE, PersonLocation
from gaitprint.utils.onnx_model import load_bundled_model

type ScoredLocation = tuple[float, PersonLocation]
"""A detector confidence in [0, 1] and the approximate location of the person."""
type Detector = Callable[[np.ndarray, int], list[ScoredLocation]]
"""Has the first two parameters and the result of `detect_people`."""

OUTPUT_STRIDE_PX = 8
ANCHOR_HEIGHT_PX = 64
HIGH_CONFIDENCE = 0.6
"""Posts and plants occasionally reach this confidence."""
CONFIRM_CONFIDENCE = 0.67
"""Most people reach this confidence."""
_MIN_CONFIDENCE = 0.45
MAX_INPUT_PIXELS = 640 * 400
_MIN_INPUT_SIZE_PX = 64
_INPUT_SIZE_MULTIPLE_PX = 32
_MAX_LOGIT = 20
_SCALE_STEP = 3
"""The network detects heights of 26 to 135 pixels, so taller people are detected in downscaled copies."""
_MAX_PERSON_HEIGHT_PX = 120


def detect_people(image: np.ndarray, max_pixels: int, device: str = "cpu") -> list[ScoredLocation]:
    """Return the people in the BGR `image` by descending confidence, after non-maximum suppression.

    `image` is first downscaled to at most `max_pixels` pixels.
    """
    downscale_factor = max(1.0, math.sqrt(image.shape[0] * image.shape[1] / max_pixels))
    candidates = _detect_at_scale(image, downscale_factor, device)
    while len(image) / downscale_factor > _MAX_PERSON_HEIGHT_PX:
        downscale_factor *= _SCALE_STEP
        candidates += _detect_at_scale(image, downscale_factor, device)
    return _suppress_duplicates(candidates)


def _suppress_duplicates(candidates: list[ScoredLocation]) -> list[ScoredLocation]:
    retained: list[ScoredLocation] = []
    for confidence, location in sorted(candidates, key=lambda candidate: -candidate[0]):
        is_duplicate = any(
            location.is_within(other) or (other.is_within(location) and confidence < HIGH_CONFIDENCE)
            for _, other in retained
        )
        if not is_duplicate:
            retained.append((confidence, location))
    return retained


def _detect_at_scale(image: np.ndarray, downscale_factor: float, device: str) -> list[ScoredLocation]:
    """Run the detector on `image` reduced by `downscale_factor`; return its peaks in the coordinates of `image`."""
    size = [max(1, round(side / downscale_factor)) for side in image.shape[1::-1]]
    resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    right_px, bottom_px = (max(_MIN_INPUT_SIZE_PX - side, -side % _INPUT_SIZE_MULTIPLE_PX) for side in size)
    padded = cv2.copyMakeBorder(resized, 0, bottom_px, 0, right_px, cv2.BORDER_CONSTANT, value=(PADDING_VALUE,) * 3)
    detector = load_bundled_model("detector", threads=1, device=device)
    logits, x_offsets, y_offsets, log_sizes = detector(padded.transpose(2, 0, 1)[None])[0]
    confidences = 1 / (1 + np.exp(-logits.clip(-_MAX_LOGIT, _MAX_LOGIT)))
    is_peak = (confidences > _MIN_CONFIDENCE) & (confidences >= cv2.dilate(confidences, None))

    candidates = []
    for row, column in np.argwhere(is_peak).tolist():
        x = (column + 0.5 + x_offsets[row, column]) * OUTPUT_STRIDE_PX
        y = (row + 0.5 + y_offsets[row, column]) * OUTPUT_STRIDE_PX
        height = ANCHOR_HEIGHT_PX * math.exp(log_sizes[row, column] / 2)
        location = PersonLocation(x * downscale_factor, y * downscale_factor, height * downscale_factor)
        candidates.append((float(confidences[row, column]), location))
    return candidates
