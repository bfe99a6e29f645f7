"""Conversion of decoded FFmpeg frames to `Frame` objects."""

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from gaitprint.media.frames import Frame, compute_downscale_factor
from gaitprint.media.planar_image import BT601_LUMA_WEIGHTS, PlanarImage, get_yuv_to_bgr_matrix

_PLANAR_FORMATS = {f"yuv{color_range}{chroma}p" for color_range in ("", "j") for chroma in (420, 422, 444)}
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
"""The red and blue weights of BT.709, SMPTE 240M and BT.2020, by FFmpeg's color space. Any other is read as BT.601."""


def get_planes(frame: av.VideoFrame) -> list[np.ndarray]:
    """Return the planes of an 8-bit planar `frame` as views of the decoder's buffers, which must not be modified."""
    return [np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes]


class FrameConverter:
    """Wraps decoded frames in display orientation with square pixels. `first_frame` fixes the size and the format."""

    def __init__(self, first_frame: av.VideoFrame, pixel_aspect_ratio: float, source: str, max_pixels: int) -> None:
        width = round(first_frame.width * pixel_aspect_ratio)
        self._downscale_factor = compute_downscale_factor(width, first_frame.height, source, max_pixels)
        size = width // self._downscale_factor, first_frame.height // self._downscale_factor
        self._reformatter = VideoReformatter()
        self._stored_size = first_frame.width, first_frame.height
        self._format_name, self._to_bgr = _select_format(first_frame)

        matrix = first_frame.side_data.get("DISPLAYMATRIX")
        # FFmpeg's display matrix maps (x, y) to (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self._is_transposed = abs(b) > abs(a)
        x_scale, y_scale = (c, b) if self._is_transposed else (a, d)
        self._flip_code = {(True, False): 1, (False, True): 0, (True, True): -1}.get((x_scale < 0, y_scale < 0))
        self._size = size[::-1] if self._is_transposed else size
        self._pixel_size_xy = (1.0, pixel_aspect_ratio) if self._is_transposed else (pixel_aspect_ratio, 1.0)

    def __call__(self, frame: av.VideoFrame, time_s: float, frame_number: int) -> Frame:
        if (frame.width, frame.height) != self._stored_size or frame.format.name != self._format_name:
            frame = self._reformatter.reformat(frame, *self._stored_size, self._format_name, threads=1)
        planes = [frame.to_ndarray()] if self._to_bgr is None else get_planes(frame)
        image = PlanarImage([self._apply_display_matrix(plane) for plane in planes], self._size, self._to_bgr)
        return Frame(image, time_s, self._downscale_factor, frame_number, self._pixel_size_xy)

    def _apply_display_matrix(self, plane: np.ndarray) -> np.ndarray:
        if self._is_transposed:
            plane = cv2.transpose(plane)
        return plane if self._flip_code is None else cv2.flip(plane, self._flip_code)


def _select_format(frame: av.VideoFrame) -> tuple[str, np.ndarray | None]:
    """Return the pixel format in which to store frames like `frame`, and its matrix to BGR if it is YUV."""
    name = frame.format.name
    if frame.format.is_rgb or len(frame.format.components) < 3:
        return "bgr24", None
    is_full_range = name.startswith("yuvj") or frame.color_range == ColorRange.JPEG
    to_bgr = get_yuv_to_bgr_matrix(_LUMA_WEIGHTS.get(frame.colorspace, BT601_LUMA_WEIGHTS), is_full_range)
    return name if name in _PLANAR_FORMATS else "yuv420p", to_bgr
