"""Rendering of silhouettes and templates, with values in [0, 1], as data URLs."""

import io
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from gaitprint.reports.html import encode_png
from gaitprint.utils.html import encode_data_url

_UPSCALE_FACTOR = 2
# Intensities (0-255) subtracted from a white background at full silhouette coverage.
_SILHOUETTE_CONTRAST = 215
_OVERLAP_CONTRAST = 45
_FIRST_ONLY_CONTRAST_BGR = (235, 145, 30)  # leaves orange
_SECOND_ONLY_CONTRAST_BGR = (35, 145, 235)  # leaves blue
_DIFFERENCE_GAIN = 1.6


def render_template(template: np.ndarray) -> np.ndarray:
    """Return `template` as a BGR image, dark on white."""
    return np.repeat(255 - _SILHOUETTE_CONTRAST * template[..., None], 3, axis=-1)


def render_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a BGR image: orange where `first` exceeds `second`, blue where it is less, gray on overlap."""
    overlap = np.minimum(first, second)[..., None]
    first_only = (first - second).clip(0)[..., None]
    second_only = (second - first).clip(0)[..., None]
    difference = first_only * _FIRST_ONLY_CONTRAST_BGR + second_only * _SECOND_ONLY_CONTRAST_BGR
    return 255 - _OVERLAP_CONTRAST * overlap - _DIFFERENCE_GAIN * difference


def encode_template_url(template: np.ndarray) -> str:
    return encode_image_url(render_template(template))


def encode_image_url(image: np.ndarray) -> str:
    """Upscale the BGR `image`, and return it as a PNG data URL."""
    return encode_data_url(encode_png(_upscale_image(image)))


def encode_animation_url(images: Sequence[np.ndarray] | np.ndarray, frame_duration_ms: int) -> str:
    """Upscale the BGR `images`, and return them as the data URL of a looping animated PNG."""
    first_frame, *other_frames = (Image.fromarray(_upscale_image(image)[..., ::-1]) for image in images)
    buffer = io.BytesIO()
    first_frame.save(buffer, "PNG", save_all=True, append_images=other_frames, duration=frame_duration_ms, loop=0)
    return encode_data_url(buffer.getvalue())


def _upscale_image(image: np.ndarray) -> np.ndarray:
    upscaled = cv2.resize(
        image.astype(np.float32), None, fx=_UPSCALE_FACTOR, fy=_UPSCALE_FACTOR, interpolation=cv2.INTER_CUBIC
    )
    return upscaled.clip(0, 255).astype(np.uint8)
