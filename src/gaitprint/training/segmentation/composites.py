"""Training images with exact instance masks: cutouts composited onto backgrounds, and warped photographs."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from gaitprint.features.resampling import PackedFrames
from gaitprint.synthetic.clutter import sample_background, sample_color
from gaitprint.training.dataset_cache import DatasetCache
from gaitprint.training.segmentation.cutouts import Cutout, CutoutSampler
from gaitprint.training.segmentation.degradations import render_shadows
from gaitprint.training.segmentation.photos import PhotoDataset

_BACKGROUND_SIZE_PX = 176
_LOW_CONTRAST_PROBABILITY = 0.15
_SOLID_BACKGROUND_PROBABILITY = 0.03
_PHOTO_BACKGROUND_PROBABILITY = 0.8


@dataclass(frozen=True)
class Placement:
    """The position and size of a person in pixels. `x` is the upper body's centroid; `y` is the vertical center."""

    x: float
    y: float
    height: float
    roll_deg: float = 0.0
    x_scale: float = 1.0


@dataclass(eq=False)
class Composite:
    """A uint8 BGR `image`, its static `background`, and the visible alpha mask of each pasted object."""

    image: np.ndarray
    background: np.ndarray
    alpha_masks: list[np.ndarray] = field(default_factory=list)

    def paste_cutout(
        self, cutout: Cutout, placement: Placement, rng: np.random.Generator, reflectance: float = 0.0
    ) -> None:
        """Draw `cutout` at `placement`, with shadows and a floor reflection of opacity `reflectance`."""
        size = self.image.shape[1::-1]
        foreground, alpha = warp_cutout(cutout, placement, size, rng)
        feet_y = placement.y + placement.height / 2
        if rng.random() < _LOW_CONTRAST_PROBABILITY:
            self._reduce_contrast(foreground, alpha, placement, rng)
        illumination = cv2.cvtColor(render_shadows(alpha, feet_y, placement.height, rng), cv2.COLOR_GRAY2BGR)
        self.image = cv2.multiply(self.image, illumination, dtype=cv2.CV_8U)
        if reflectance:
            flip_matrix = np.array([[1, 0, 0], [0, -1, 2 * feet_y + rng.normal(0, 1)]])
            reflection_alpha = cv2.blur(cv2.warpAffine(alpha, flip_matrix, size), (3, int(rng.integers(1, 8))))
            reflection = cv2.warpAffine(foreground, flip_matrix, size)
            self.image = blend_images(self.image, reflection, reflection_alpha * reflectance)
        self.image = blend_images(self.image, foreground, alpha)
        self.alpha_masks = [*(mask * (1 - alpha) for mask in self.alpha_masks), alpha]

    def _reduce_contrast(
        self, foreground: np.ndarray, alpha: np.ndarray, placement: Placement, rng: np.random.Generator
    ) -> None:
        """Shift a random band of rows of `foreground`, in place, to the color of the image behind it."""
        band_y = placement.y + np.sort(rng.uniform(-0.5, 0.5, 2)) * placement.height
        rows = slice(*np.clip(band_y, 0, None).astype(int))
        is_opaque = alpha[rows] > 0.5
        if is_opaque.any():
            target_color = self.image[rows][is_opaque].mean(axis=0) + rng.normal(0, 14)
            texture = foreground[rows] - foreground[rows][is_opaque].mean(axis=0)
            foreground[rows] = np.clip(0.5 * texture + target_color, 0, 255)

    def occlude_below(self, row: int, occluder: np.ndarray) -> None:
        """Replace the image and background with `occluder` from `row` down, and clear the masks there."""
        self.image[row:] = self.background[row:] = occluder[row:]
        for mask in self.alpha_masks:
            mask[row:] = 0


class Compositor:
    """A source of random backgrounds, cutouts and photographs, with `background_count` synthetic backgrounds."""

    def __init__(
        self, walks: DatasetCache[PackedFrames], photos: PhotoDataset, seed: int, background_count: int
    ) -> None:
        rng = np.random.default_rng(seed)
        self.photos = photos
        self.cutouts = CutoutSampler(walks, photos, rng, texture_count=background_count // 8 + 1)
        self._backgrounds = [
            sample_background(rng, _BACKGROUND_SIZE_PX).astype(np.uint8) for _ in range(background_count)
        ]

    def sample_background(self, size: tuple[int, int], rng: np.random.Generator, zoom: float = 1.0) -> np.ndarray:
        """Return a uint8 BGR image without people, of (width, height) `size`."""
        if rng.random() < _SOLID_BACKGROUND_PROBABILITY:
            return np.full((*size[::-1], 3), sample_color(rng), np.uint8)
        use_photo = self.photos.backgrounds and rng.random() < _PHOTO_BACKGROUND_PROBABILITY
        backgrounds = self.photos.backgrounds if use_photo else self._backgrounds
        background = backgrounds[rng.integers(len(backgrounds))]
        scale = zoom * np.exp(rng.uniform(0, 0.9))
        center_xy = rng.uniform(0.3, 0.7, 2) * background.shape[1::-1]
        matrix = _sample_affine_matrix(center_xy, Placement(size[0] / 2, size[1] / 2, scale, rng.normal(0, 3)), rng)
        return cv2.warpAffine(background, matrix, size, borderMode=cv2.BORDER_REFLECT)

    def sample_empty_composite(self, size: tuple[int, int], rng: np.random.Generator, zoom: float = 1.0) -> Composite:
        background = self.sample_background(size, rng, zoom)
        return Composite(background, background.copy())

    def sample_photo(self, placement: Placement, size: tuple[int, int], rng: np.random.Generator) -> Composite:
        """Return a photograph warped so that one of its people is at `placement`.

        The first of its two `alpha_masks` covers that person, and the second covers all other people.
        """
        group = self.photos.instance_groups[rng.integers(len(self.photos.instance_groups))]
        instance = group[rng.integers(len(group))]
        target_mask = instance.label_map == instance.label
        _, top, _, height = instance.box_xywh
        upper_body_x = np.nonzero(target_mask[top : top + 2 * height // 5])[1].mean()
        center_xy = np.array([upper_body_x, top + (height - 1) / 2])
        matrix = _sample_affine_matrix(center_xy, replace(placement, height=placement.height / height), rng)
        image = instance.image
        if placement.height < 0.6 * height:  # prevent aliasing
            image = cv2.GaussianBlur(image, (0, 0), 0.35 * height / placement.height)
        image = cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        # Tightly cropped photographs do not fill the output, so blend them onto a background.
        if rng.random() < 0.7:
            photo_alpha = cv2.blur(cv2.warpAffine(np.ones(target_mask.shape, np.float32), matrix, size), (3, 3))
            image = blend_images(self.sample_background(size, rng), image, photo_alpha)
        masks = target_mask, (instance.label_map > 0) & ~target_mask
        return Composite(image, image.copy(), [cv2.warpAffine(mask.astype(np.float32), matrix, size) for mask in masks])


def warp_cutout(
    cutout: Cutout, placement: Placement, size: tuple[int, int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the uint8 BGR image and float32 alpha of `cutout` at `placement`, both of (width, height) `size`."""
    if placement.height < 0.7 * len(cutout):  # prevent aliasing
        scale = placement.height / len(cutout)
        cutout = cv2.resize(cutout, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    moments = cv2.moments(cutout[: 2 * len(cutout) // 5, :, 3])
    upper_body_x = moments["m10"] / moments["m00"] if moments["m00"] else cutout.shape[1] / 2
    center_xy = np.array([upper_body_x, (len(cutout) - 1) / 2])
    matrix = _sample_affine_matrix(center_xy, replace(placement, height=placement.height / len(cutout)), rng)
    image = cv2.warpAffine(np.ascontiguousarray(cutout[..., :3]), matrix, size, borderMode=cv2.BORDER_REPLICATE)
    image = cv2.convertScaleAbs(image, alpha=np.exp(rng.normal(-0.1, 0.25)))
    return image, cv2.warpAffine(cutout[..., 3] * np.float32(1 / 255), matrix, size)


def _sample_affine_matrix(center_xy: np.ndarray, placement: Placement, rng: np.random.Generator) -> np.ndarray:
    """Return a 2x3 matrix that maps `center_xy` to `placement`, scales by `placement.height` and flips at random."""
    rotation = cv2.getRotationMatrix2D((0, 0), placement.roll_deg, placement.height)[:, :2]
    linear = np.diag([placement.x_scale, 1]) @ rotation @ np.diag([rng.choice([-1, 1]), 1])
    return np.column_stack([linear, np.array([placement.x, placement.y]) - 0.5 - linear @ center_xy])


def blend_images(background: np.ndarray, foreground: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return cv2.blendLinear(foreground, background, alpha, 1 - alpha)


def sample_camera_distortion(rng: np.random.Generator) -> tuple[float, float]:
    """Return a random `roll_deg` and `x_scale` for a `Placement`."""
    roll_deg = rng.uniform(-22, 22) if rng.random() < 0.15 else rng.normal(0, 2)
    x_scale = rng.uniform(0.45, 0.8) if rng.random() < 0.07 else float(np.exp(rng.normal(0, 0.08)))
    return roll_deg, x_scale
