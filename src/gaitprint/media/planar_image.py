"""Images that stay in the decoder's planes, so that only the sampled regions are converted to BGR."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import cv2
import numpy as np

type PlaneSource = Callable[[int, int, float, float], np.ndarray]
"""Maps (plane index, level, left, right) to that plane, of which the columns `left` to `right` must be valid."""

BT601_LUMA_WEIGHTS = (0.299, 0.114)  # red, blue
_CHROMA_ZERO_LEVEL = 128
_LIMITED_BLACK_LEVEL, _LIMITED_LUMA_RANGE, _LIMITED_CHROMA_RANGE = 16, 219, 224
_MAX_UPSCALE_FACTOR = 1.25
"""A region is sampled from the coarsest level of each plane that needs at most this much upscaling."""
_MAX_STORED_SCALE = 4
"""Planes are halved until they have less than this multiple of the image's width, which bounds the memory of 4K."""


@cache
def get_yuv_to_bgr_matrix(luma_weights: tuple[float, float], is_full_range: bool) -> np.ndarray:
    """Return the 3x4 affine transform from 8-bit (Y, Cb, Cr) to BGR, given the red and blue `luma_weights`."""
    red, blue = luma_weights
    green = 1 - red - blue
    linear = np.array(
        [
            [1, 2 * (1 - blue), 0],
            [1, -2 * blue * (1 - blue) / green, -2 * red * (1 - red) / green],
            [1, 0, 2 * (1 - red)],
        ]
    )
    if not is_full_range:
        linear *= 255 / np.array([_LIMITED_LUMA_RANGE, _LIMITED_CHROMA_RANGE, _LIMITED_CHROMA_RANGE])
    black = [0 if is_full_range else _LIMITED_BLACK_LEVEL, _CHROMA_ZERO_LEVEL, _CHROMA_ZERO_LEVEL]
    return np.column_stack([linear, -linear @ black])


def halve_image(image: np.ndarray) -> np.ndarray:
    """Return the means of the 2x2 blocks of `image`. An odd last row or column is dropped."""
    height, width = max(image.shape[0] // 2, 1), max(image.shape[1] // 2, 1)
    return cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)


class PlanarImage:
    """One BGR plane, or Y, Cb and Cr planes of any resolution. Level n of a plane is halved n times, on demand.

    Args:
        size: the (width, height) that defines the image's coordinates. Each plane spans it.
        to_bgr: the result of `get_yuv_to_bgr_matrix`, or None for a BGR plane.
    """

    def __init__(self, planes: Sequence[np.ndarray], size: tuple[int, int], to_bgr: np.ndarray | None = None) -> None:
        while planes[0].shape[1] >= _MAX_STORED_SCALE * size[0]:
            planes = [halve_image(plane) for plane in planes]
        self.planes, self.size, self.to_bgr = planes, size, to_bgr
        self._levels = [{0: plane} for plane in planes]

    @property
    def black_levels(self) -> tuple[int, ...]:
        """The value of each plane in a black pixel. A change of exposure scales the offset from it."""
        if self.to_bgr is None:
            return (0,)
        return 0 if self.to_bgr[0, 0] == 1 else _LIMITED_BLACK_LEVEL, _CHROMA_ZERO_LEVEL, _CHROMA_ZERO_LEVEL

    def get_plane(self, index: int, level: int) -> np.ndarray:
        levels = self._levels[index]
        if level not in levels:
            levels[level] = halve_image(self.get_plane(index, level - 1))
        return levels[level]

    def get_plane_transform(self, index: int, level: int) -> np.ndarray:
        """Return the 3x3 transform from image coordinates to the pixels of plane `index` at `level`."""
        return _get_plane_transform(self.planes[index].shape[1::-1], self.size, level)

    def sample_region(
        self, to_image: np.ndarray, size: tuple[int, int], plane_source: PlaneSource | None = None
    ) -> np.ndarray:
        """Return a BGR image of `size` (width, height), with the border replicated outside this image.

        Args:
            to_image: the 3x3 similarity transform from output pixels to image coordinates.
            plane_source: supplies the pixels of another image that has the same layout as this one.
        """
        step = math.hypot(to_image[0, 0], to_image[0, 1])
        regions = []
        for index in range(len(self.planes)):
            level = self._select_level(index, step)
            to_plane = self.get_plane_transform(index, level)[:2] @ to_image
            if plane_source:
                x_step, y_step, origin = to_plane[0].tolist()
                corner_xs = [origin + x_step * x + y_step * y for x in (0, size[0]) for y in (0, size[1])]
                plane = plane_source(index, level, min(corner_xs) - 1, max(corner_xs) + 1)
            else:
                plane = self.get_plane(index, level)
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            regions.append(cv2.warpAffine(plane, to_plane, size, flags=flags, borderMode=cv2.BORDER_REPLICATE))
        return self._convert_planes(regions)

    def resize_to_bgr(self, size: tuple[int, int]) -> np.ndarray:
        """Return the whole image as BGR of `size` (width, height)."""
        step = self.size[0] / size[0]
        planes = (self.get_plane(index, self._select_level(index, step)) for index in range(len(self.planes)))
        return self._convert_planes([cv2.resize(plane, size) for plane in planes])

    def convert_to_bgr(self) -> np.ndarray:
        """Return the whole image as BGR of `size`."""
        (width, height), (luma, *chroma_planes) = self.size, self.planes
        # OpenCV's conversion of 4:2:0 is three times faster, but supports only limited-range BT.601.
        is_bt601 = self.to_bgr is not None and np.array_equal(
            self.to_bgr, get_yuv_to_bgr_matrix(BT601_LUMA_WEIGHTS, False)
        )
        if not is_bt601 or luma.shape != (height, width) or width % 2 or height % 2:
            return self.resize_to_bgr(self.size)
        chroma = cv2.merge([cv2.resize(plane, (width // 2, height // 2)) for plane in chroma_planes])
        return cv2.cvtColorTwoPlane(luma, chroma, cv2.COLOR_YUV2BGR_NV12)

    def resize_to_gray(self, size: tuple[int, int]) -> np.ndarray:
        """Return the luma, 0-255, point-sampled to `size` (width, height) from the resolution of `self.size`."""
        plane = cv2.resize(self.get_plane(0, self._select_level(0, 1)), size)
        if self.to_bgr is None:
            return cv2.cvtColor(plane, cv2.COLOR_BGR2GRAY)
        gain = self.to_bgr[0, 0]
        return cv2.addWeighted(plane, gain, plane, 0, -gain * self.black_levels[0])

    def _select_level(self, index: int, step: float) -> int:
        """Return the level of plane `index` from which to take a sample every `step` image pixels."""
        height, width = self.planes[index].shape[:2]
        plane_step = step * min(width / self.size[0], height / self.size[1])
        return max(0, int(math.log2(_MAX_UPSCALE_FACTOR * plane_step)))

    def _convert_planes(self, planes: Sequence[np.ndarray]) -> np.ndarray:
        return planes[0] if self.to_bgr is None else cv2.transform(cv2.merge(planes), self.to_bgr)


@cache
def _get_plane_transform(plane_size: tuple[int, ...], image_size: tuple[int, int], level: int) -> np.ndarray:
    x_scale, y_scale = np.divide(plane_size, image_size) / 2**level
    return np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]])
