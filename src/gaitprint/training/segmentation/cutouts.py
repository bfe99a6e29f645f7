"""Foreground cutouts for compositing: people from photographs, textured real silhouettes, and synthetic bodies.

Photographs provide realistic appearance but rarely show mid-stride poses. Silhouettes cover the whole gait cycle.
"""

import cv2
import numpy as np

from gaitprint.features.resampling import PackedFrames
from gaitprint.synthetic.clutter import draw_distractor, sample_color, sample_noise
from gaitprint.synthetic.outfit import Palette
from gaitprint.synthetic.population import sample_subject, sample_visit
from gaitprint.synthetic.video import draw_walker
from gaitprint.training.dataset_cache import DatasetCache
from gaitprint.training.segmentation.photos import PersonInstance, PhotoDataset

Cutout = np.ndarray
"""A uint8 BGRA image, shape (height, width, 4), cropped to the person's height."""

CUTOUT_HEIGHT = 160
_CLOTHING_WIDTH = 32
_NOISE_SIZE_PX = 256
_PHOTO_CLOTHING_PROBABILITY = 0.75
_BAG_PROBABILITY = 0.12
_MAX_SILHOUETTE_ATTEMPTS = 8


class CutoutSampler:
    """Generates random cutouts from the silhouettes in `walks`, the people in `photos`, and synthetic shapes."""

    def __init__(
        self, walks: DatasetCache[PackedFrames], photos: PhotoDataset, rng: np.random.Generator, texture_count: int
    ) -> None:
        self._walks = walks
        self._noise_textures = [sample_noise(rng, _NOISE_SIZE_PX, _NOISE_SIZE_PX) for _ in range(texture_count)]
        self._photo_groups = [[_extract_cutout(instance) for instance in group] for group in photos.instance_groups]
        self._clothing_textures = [_extract_clothing(cutout) for group in self._photo_groups for cutout in group]

    def sample_person(self, rng: np.random.Generator) -> Cutout:
        scenario = rng.random()
        if scenario < 0.07:
            return _render_synthetic_person(rng)
        if scenario < 0.4 and self._photo_groups:
            group = self._photo_groups[rng.integers(len(self._photo_groups))]
            cutout = group[rng.integers(len(group))]
        else:
            alpha = self._sample_silhouette(rng)
            use_photo = self._clothing_textures and rng.random() < _PHOTO_CLOTHING_PROBABILITY
            clothing = self._sample_photo_clothing(rng) if use_photo else self._generate_clothing(rng)
            cutout = _apply_clothing(alpha, clothing)
        return self._add_bag(cutout, rng) if rng.random() < _BAG_PROBABILITY else cutout

    def sample_distractor(self, rng: np.random.Generator) -> Cutout:
        """Return a cutout of a moving object that is not a pedestrian: a car, dog, cyclist or box."""
        height, width = CUTOUT_HEIGHT, 2 * CUTOUT_HEIGHT
        alpha = np.zeros((height, width), np.uint8)
        category = str(rng.choice(["car", "dog", "cyclist", "box"], p=[0.25, 0.3, 0.3, 0.15]))
        draw_distractor(alpha, category, (width / 2 + rng.normal(0, 16), height), height, rng.uniform(0, 7))
        base_color = sample_color(rng)
        texture = cv2.resize(self._sample_noise(rng, height, height), (width, height)) * np.exp(rng.uniform(0, 3.5))
        return np.dstack([np.clip(base_color + texture, 0, 255).astype(np.uint8), cv2.blur(alpha, (3, 3))])

    def _sample_noise(self, rng: np.random.Generator, height: int, width: int) -> np.ndarray:
        top, left = rng.integers(_NOISE_SIZE_PX - height), rng.integers(_NOISE_SIZE_PX - width)
        texture = self._noise_textures[rng.integers(len(self._noise_textures))]
        return texture[top : top + height, left : left + width]

    def _sample_silhouette(self, rng: np.random.Generator) -> np.ndarray:
        """Return the uint8 alpha of a random silhouette, scaled to `CUTOUT_HEIGHT`.

        Silhouettes with holes or detached parts in the upper body are resampled, so that the network does not learn
        to predict holes.
        """
        for _ in range(_MAX_SILHOUETTE_ATTEMPTS):
            bits = self._walks[int(rng.integers(len(self._walks)))].bits
            mask = np.unpackbits(bits[rng.integers(len(bits))], axis=-1)
            contours, _ = cv2.findContours(mask[:44], cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            if len(contours) == 1:
                break
        left, _, width, _ = cv2.boundingRect(mask)
        mask = mask[:, max(left - 1, 0) : left + width + 1] * np.uint8(255)
        scale = CUTOUT_HEIGHT / len(mask)
        blurred = cv2.GaussianBlur(cv2.resize(mask, None, fx=scale, fy=scale), (7, 7), 1.5)
        return cv2.addWeighted(blurred, 3.5, blurred, 0, 128 - 3.5 * 255 * rng.uniform(0.47, 0.6))

    def _sample_photo_clothing(self, rng: np.random.Generator) -> np.ndarray:
        return self._clothing_textures[rng.integers(len(self._clothing_textures))]

    def _generate_clothing(self, rng: np.random.Generator) -> np.ndarray:
        """Return a uint8 BGR texture with horizontal color bands for hair, face, top, trousers and shoes."""
        edges = [rng.uniform(0.03, 0.12), rng.uniform(0.13, 0.17), rng.uniform(0.42, 0.68), rng.uniform(0.9, 0.97)]
        palette = np.stack([sample_color(rng, 5, max_brightness) for max_brightness in (110, 230, 250, 200, 240)])
        if rng.random() < 0.15:
            palette[:] = palette[2]
        bands = palette[np.searchsorted(edges, np.linspace(0, 1, CUTOUT_HEIGHT))]
        texture = self._sample_noise(rng, CUTOUT_HEIGHT, _CLOTHING_WIDTH) * float(np.exp(rng.uniform(0, 3)))
        shading = np.sin(np.linspace(0, np.pi, _CLOTHING_WIDTH) + rng.normal(0, 0.5)) * rng.normal(0, 15)
        return np.clip(bands[:, None] + texture + shading[:, None], 0, 255).astype(np.uint8)

    def _add_bag(self, cutout: Cutout, rng: np.random.Generator) -> Cutout:
        """Return `cutout` with a random bag included in its alpha.

        Pseudo-labels exclude bags, but the gait models expect them because background subtraction includes them.
        """
        margin = CUTOUT_HEIGHT // 6
        cutout = cv2.copyMakeBorder(cutout, 0, 0, margin, margin, cv2.BORDER_CONSTANT)
        row = round(CUTOUT_HEIGHT * rng.choice([0.3, 0.3, 0.55]) + rng.normal(0, 5))
        side = rng.choice([-1, 1])
        body_columns = np.flatnonzero(cutout[row, :, 3] > 127)
        if not len(body_columns):
            return cutout
        radii = rng.uniform((0.04, 0.07), (0.11, 0.17)) * CUTOUT_HEIGHT
        center_xy = np.array([body_columns[0 if side < 0 else -1] + side * radii[0] * rng.uniform(0, 0.7), row])
        angles = np.arange(9) * 2 * np.pi / 9 + rng.random()
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        vertices = center_xy + radii * directions * rng.uniform(0.85, 1.2, (9, 1))
        bag_mask = cv2.fillPoly(np.zeros(cutout.shape[:2], np.uint8), [vertices.astype(np.int32)], 255)
        clothing = self._sample_photo_clothing(rng) if self._clothing_textures else self._generate_clothing(rng)
        patch = clothing[rng.integers(20, 70) :][:40]
        bag_image = cv2.resize(np.tile(patch, (3, 3, 1)), bag_mask.shape[::-1]) * rng.uniform(0.3, 1)
        cutout[bag_mask > 0, :3] = bag_image[bag_mask > 0]
        alpha: np.ndarray = cutout[..., 3]
        bag_alpha: np.ndarray = cv2.blur(bag_mask, (3, 3))
        np.maximum(alpha, bag_alpha, out=alpha)
        return cutout


def _extract_cutout(instance: PersonInstance) -> Cutout:
    left, top, width, height = instance.box_xywh
    alpha = (instance.label_map == instance.label).view(np.uint8) * np.uint8(255)
    cutout = np.dstack([instance.image, cv2.GaussianBlur(alpha, (3, 3), 0.6)])
    cutout = cutout[top : top + height, max(left - 2, 0) : left + width + 2]
    size = round(cutout.shape[1] * CUTOUT_HEIGHT / height), CUTOUT_HEIGHT
    return cv2.resize(cutout, size, interpolation=cv2.INTER_AREA if height > CUTOUT_HEIGHT else cv2.INTER_LINEAR)


def _extract_clothing(cutout: Cutout) -> np.ndarray:
    """Return the foreground pixels of each row of `cutout`, resampled to `_CLOTHING_WIDTH` columns."""
    clothing = np.zeros((CUTOUT_HEIGHT, _CLOTHING_WIDTH, 3), np.uint8)
    eroded_alpha = cv2.erode(cutout[..., 3], np.ones((1, 3), np.uint8))
    for row in range(CUTOUT_HEIGHT):
        columns = np.flatnonzero(eroded_alpha[row] >= eroded_alpha[row].max())
        clothing[row] = cutout[row, columns[np.arange(_CLOTHING_WIDTH) * len(columns) // _CLOTHING_WIDTH], :3]
    return clothing


def _apply_clothing(alpha: np.ndarray, clothing: np.ndarray) -> Cutout:
    """Return a cutout with each row of `clothing` stretched over the same row of `alpha`."""
    cumulative_alpha = np.cumsum(alpha, axis=1, dtype=np.float32)
    map_x = cv2.blur(cumulative_alpha / (cumulative_alpha[:, -1:] + 1) * (_CLOTHING_WIDTH - 1), (1, 5))
    map_y = np.broadcast_to(np.arange(CUTOUT_HEIGHT, dtype=np.float32)[:, None], map_x.shape).copy()
    return np.dstack([cv2.remap(clothing, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), alpha])


def _render_synthetic_person(rng: np.random.Generator) -> Cutout:
    image = np.full((200, 150, 3), 90, np.uint8)
    feet_xy = (75, 182)
    walker = sample_visit(sample_subject(rng), rng, outfit_change_probability=0)
    palette = Palette.from_seed(int(rng.integers(10**6, 10**9)))
    view_deg = rng.choice([90, rng.uniform(0, 180)])
    rows, columns = draw_walker(image, walker, feet_xy, CUTOUT_HEIGHT, 0, view_deg, palette).T
    alpha = np.zeros(image.shape[:2], np.uint8)
    alpha[rows, columns] = 255
    left, top, width, height = cv2.boundingRect(alpha)
    return np.dstack([image, alpha])[top : top + height, left : left + width]
