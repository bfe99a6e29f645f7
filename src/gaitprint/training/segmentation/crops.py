"""Training samples for masknet and the outliner: simulated tracker crops with ground-truth masks.

A target is float32, shape (2, 96, 64): the alpha of the centered person, and that of all other objects.
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from gaitprint.preprocessing.segmentation.crops import (
    APPEARANCE_CROP_SCALE,
    CROP_HEIGHT,
    CROP_WIDTH,
    PADDING_VALUE,
    PERSON_HEIGHT,
)
from gaitprint.training.segmentation.composites import (
    Composite,
    Compositor,
    Placement,
    blend_images,
    sample_camera_distortion,
    warp_cutout,
)
from gaitprint.training.segmentation.cutouts import Cutout
from gaitprint.training.segmentation.degradations import add_flicker, degrade_image

_CROP_SIZE = (CROP_WIDTH, CROP_HEIGHT)
_OUTLINER_PHOTO_PROBABILITY = 0.35
_REFLECTION_PROBABILITY = 0.18
_POLE_PROBABILITY = 0.06
_TRUNCATION_PROBABILITY = 0.09  # per side


class _SceneObject(NamedTuple):
    cutout: Cutout
    placement: Placement
    is_target: bool = False


def sample_masknet_example(compositor: Compositor, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a crop stacked with its background, uint8 of shape (6, 96, 64), and the target."""
    composite = compositor.sample_empty_composite(_CROP_SIZE, rng, zoom=0.6)
    placement = _sample_centered_placement(1, rng)
    masks = _populate_composite(compositor, composite, placement, 1, rng)
    _corrupt_background(compositor, composite, placement, rng)
    image = add_flicker(composite.image, rng) if rng.random() < 0.04 else composite.image
    image_pair = degrade_image(np.hstack([image, composite.background]), rng, min_scale=0.42)
    return _apply_frame_truncation(np.dstack(np.split(image_pair, 2, axis=1)), masks, rng)


def sample_outliner_example(compositor: Compositor, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a crop, uint8 of shape (3, 192, 128), and the target."""
    placement = _sample_centered_placement(APPEARANCE_CROP_SCALE, rng)
    size = (APPEARANCE_CROP_SCALE * CROP_WIDTH, APPEARANCE_CROP_SCALE * CROP_HEIGHT)
    if compositor.photos.instance_groups and rng.random() < _OUTLINER_PHOTO_PROBABILITY:
        composite = compositor.sample_photo(placement, size, rng)
        masks = composite.alpha_masks
    else:
        composite = compositor.sample_empty_composite(size, rng, zoom=1.2)
        masks = _populate_composite(compositor, composite, placement, APPEARANCE_CROP_SCALE, rng)
    image = add_flicker(composite.image, rng) if rng.random() < 0.05 else composite.image
    return _apply_frame_truncation(degrade_image(image, rng, min_scale=0.25), masks, rng)


def _sample_centered_placement(scale: int, rng: np.random.Generator) -> Placement:
    jitter = 2.5 if rng.random() < 0.25 else 1.0  # the first box of a new track is less accurate
    x, y = scale * rng.normal((CROP_WIDTH / 2, CROP_HEIGHT / 2), 2.5 * jitter)
    height = scale * PERSON_HEIGHT * float(np.exp(rng.normal(0, 0.07 * jitter)))
    return Placement(x, y, height, *sample_camera_distortion(rng))


def _populate_composite(
    compositor: Compositor, composite: Composite, placement: Placement, scale: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Paste random objects into `composite`, and return the masks of the centered person and of all other objects."""
    crop_height, crop_width = composite.image.shape[:2]
    scenario = rng.random()
    occlusion_row = None
    if scenario < 0.04:  # only the legs or the upper body were detected, and the crop was scaled to them
        height = placement.height * rng.uniform(1.3, 2.4)
        y = rng.choice([0.92 * crop_height - height / 2, 0.08 * crop_height + height / 2]) + rng.normal(0, 4 * scale)
        placement = replace(placement, height=height, y=y)
    elif scenario < 0.07:  # the legs are occluded by a low wall
        height = placement.height * rng.uniform(1, 1.5)
        occlusion_row = round(placement.y + placement.height * rng.uniform(0.3, 0.5))
        placement = replace(placement, height=height, y=placement.y + (height - placement.height) / 2)
    objects = _sample_objects(compositor, scenario, placement, scale, rng)
    reflectance = rng.uniform(0.1, 0.9) if rng.random() < _REFLECTION_PROBABILITY else 0.0
    if reflectance and len(objects) == 1 and occlusion_row is None and rng.random() < 0.3:
        # The detected box includes the reflection, so the person fills only its upper part.
        fraction = rng.uniform(0.5, 0.9)
        box = objects[0].placement
        body = replace(box, height=box.height * fraction, y=box.y - box.height * (1 - fraction) / 2)
        objects = [objects[0]._replace(placement=body)]
    for scene_object in objects:
        composite.paste_cutout(scene_object.cutout, scene_object.placement, rng, reflectance)
    if occlusion_row is not None:
        composite.occlude_below(occlusion_row, compositor.sample_background((crop_width, crop_height), rng, zoom=4))
    if rng.random() < _POLE_PROBABILITY:  # the target mask continues behind the pole
        left = scale * rng.integers(10, 52)
        columns = slice(left, left + scale * rng.integers(1, 5))
        pole_color = rng.integers(10, 236) + rng.integers(0, 20, 3)
        composite.image[:, columns] = composite.background[:, columns] = pole_color
    masks = np.zeros((2, crop_height, crop_width), np.float32)
    for scene_object, alpha in zip(objects, composite.alpha_masks, strict=True):
        masks[0 if scene_object.is_target else 1] += alpha
    return list(masks.clip(max=1))


def _sample_objects(
    compositor: Compositor, scenario: float, placement: Placement, scale: int, rng: np.random.Generator
) -> list[_SceneObject]:
    """Return the objects of one crop, from back to front. `scenario` is a uniform sample in [0, 1)."""
    cutouts = compositor.cutouts
    center_x = scale * CROP_WIDTH / 2
    objects = []
    if scenario < 0.89:
        objects.append(_SceneObject(cutouts.sample_person(rng), placement, is_target=True))
        for _ in range(rng.choice(3, p=[0.68, 0.25, 0.07])):
            x = center_x + rng.choice([-1, 1]) * (abs(placement.x - center_x) + scale * rng.uniform(5, 36))
            y = rng.normal(placement.y, 11 * scale)
            height = placement.height * rng.uniform(0.8, 1.2)
            objects.append(_SceneObject(cutouts.sample_person(rng), replace(placement, x=x, y=y, height=height)))
    elif scenario < 0.925:
        objects.append(_SceneObject(cutouts.sample_distractor(rng), placement))
    elif scenario < 0.945:  # a rotated person is a negative, so that sideways or inverted video can be detected
        cutout = cutouts.sample_person(rng)
        objects.append(_SceneObject(cutout, replace(placement, roll_deg=int(rng.choice([90, 180, 180, 270])))))
    elif scenario < 0.97:  # a person just outside the crop, whose shadow may be inside it
        x = placement.x + rng.choice([-1, 1]) * scale * rng.uniform(33, 55)
        objects.append(_SceneObject(cutouts.sample_person(rng), replace(placement, x=x)))
    return sorted(objects, key=lambda scene_object: scene_object.placement.y + scene_object.placement.height / 2)


def _corrupt_background(
    compositor: Compositor, composite: Composite, placement: Placement, rng: np.random.Generator
) -> None:
    """Add the artifacts of a temporal median to `composite.background`: ghosts, foliage, shake and lighting drift."""
    background = composite.background
    scenario = rng.random()
    if scenario < 0.08:  # ghost of a person who walks toward the camera
        ghost = cv2.blur(np.roll(composite.image, rng.integers(-8, 9, 2).tolist(), (0, 1)), (5, 7))
        alpha = np.max([np.zeros(ghost.shape[:2], np.float32), *composite.alpha_masks], axis=0)
        background = blend_images(background, ghost, cv2.blur(alpha, (9, 9)) * rng.uniform(0.4, 1))
    elif scenario < 0.22:  # ghost of a stationary person
        ghost_placement = replace(
            placement, x=rng.uniform(5, 59), y=rng.normal(placement.y, 9), height=rng.uniform(50, 95)
        )
        ghost, alpha = warp_cutout(compositor.cutouts.sample_person(rng), ghost_placement, _CROP_SIZE, rng)
        background = blend_images(background, ghost, cv2.blur(alpha, (3, 3)) * rng.uniform(0.3, 1))
    elif scenario < 0.42:  # moving foliage
        alpha = cv2.resize(rng.normal(0, 1, (5, 4)).astype(np.float32), _CROP_SIZE).clip(0, 1) * rng.uniform(0.1, 0.7)
        background = blend_images(background, np.roll(background, rng.integers(-3, 4, 2).tolist(), (0, 1)), alpha)
    shift_px = rng.normal(0, rng.choice([0.05, 0.3, 0.9, 3], p=[0.35, 0.35, 0.25, 0.05]), (2, 1))
    background = cv2.warpAffine(background, np.hstack([np.eye(2), shift_px]), _CROP_SIZE, borderMode=cv2.BORDER_REFLECT)
    gain_std = rng.choice([0.003, 0.06], p=[0.7, 0.3])
    gain = rng.normal(rng.normal(1, 0.03), gain_std, (3, 3, 1)) + rng.normal(0, 0.007, 3)
    composite.background = cv2.multiply(background, cv2.resize(gain.astype(np.float32), _CROP_SIZE), dtype=cv2.CV_8U)


def _apply_frame_truncation(
    crop: np.ndarray, masks: list[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `crop` in channels-first order and the target from `masks`, with random sides padded as at frame edges."""
    target = np.stack([cv2.resize(mask, _CROP_SIZE, interpolation=cv2.INTER_AREA) for mask in masks])
    scale = len(crop) // CROP_HEIGHT
    for side in np.flatnonzero(rng.random(4) < _TRUNCATION_PROBABILITY).tolist():
        margin_px = int(rng.integers(1, 32 if side % 2 else 14))
        np.rot90(crop, side)[: scale * margin_px] = PADDING_VALUE
        np.rot90(target, side, (1, 2))[:, :margin_px] = 0
    return crop.transpose(2, 0, 1), target
