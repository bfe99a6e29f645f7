"""Random image degradations caused by lighting, optics, sensors and compression."""

import cv2
import numpy as np

_COLOR_JITTER_PROBABILITY = 0.7
_MOTION_BLUR_PROBABILITY = 0.15
_DOWNSCALE_PROBABILITY = 0.45
_SHARPEN_PROBABILITY = 0.25
_NOISE_PROBABILITY = 0.6
_JPEG_PROBABILITY = 0.5
_GRAYSCALE_PROBABILITY = 0.25


def render_shadows(alpha: np.ndarray, feet_y: float, height: float, rng: np.random.Generator) -> np.ndarray:
    """Return an illumination map in [0, 1] with random floor and wall shadows of the mask `alpha`.

    `feet_y` and `height` are in pixels. The shadows are blurred, so they are rendered at half resolution.
    """
    half_alpha = cv2.resize(alpha, None, fx=0.5, fy=0.5)
    size = half_alpha.shape[::-1]
    feet_y, height = feet_y / 2, height / 2
    illumination = np.ones_like(half_alpha)
    for _ in range(rng.choice(3, p=[0.3, 0.55, 0.15])):  # floor shadows
        shear = rng.normal(0, 1.2)
        y_scale = rng.choice([-1, 1, 1]) * rng.uniform(0.04, 0.4)
        y_offset = rng.uniform(0, 0.04) * height
        matrix = np.array([[1, shear, -shear * feet_y], [0, y_scale, (1 - y_scale) * feet_y - y_offset]])
        shadow = cv2.GaussianBlur(cv2.warpAffine(half_alpha, matrix, size), (0, 0), rng.uniform(0.4, 2.5))
        illumination *= 1 - np.minimum(shadow * rng.uniform(1, 2), 1) * rng.uniform(0.1, 0.8)
    for _ in range(rng.choice(3, p=[0.65, 0.25, 0.1])):  # wall shadows
        matrix = np.array([[1, 0, rng.normal(0, 0.16) * height], [0, 1, rng.normal(0.06, 0.1) * height]])
        shadow = cv2.GaussianBlur(cv2.warpAffine(half_alpha, matrix, size), (0, 0), rng.uniform(1, 4))
        illumination *= 1 - shadow * rng.uniform(0.08, 0.5)
    return cv2.resize(illumination, alpha.shape[::-1])


def add_flicker(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `image` with horizontal brightness bands, as from a fast rolling shutter under AC lighting."""
    bands = np.sin(np.arange(len(image)) / rng.uniform(4, 40) + rng.uniform(0, 7)) * rng.uniform(0.05, 0.3)
    return cv2.convertScaleAbs(image * (1 + bands[:, None, None]).astype(np.float32))


def degrade_image(image: np.ndarray, rng: np.random.Generator, min_scale: float) -> np.ndarray:
    """Return the uint8 BGR `image` with random camera artifacts, at no less than `min_scale` of its resolution."""
    size = image.shape[1::-1]
    if rng.random() < _COLOR_JITTER_PROBABILITY:
        gain = np.exp(rng.normal(-0.1, 0.25) + rng.normal(0, rng.choice([0.04, 0.3], p=[0.7, 0.3]), 3))
        saturation_matrix = np.eye(3) + (1 / 3 - np.eye(3)) * rng.uniform(-0.3, 0.7)
        offset = np.full(3, rng.normal(8, 14))
        image = cv2.transform(image, np.column_stack([gain[:, None] * saturation_matrix, offset]))
    if rng.random() < _MOTION_BLUR_PROBABILITY:
        image = cv2.blur(image, (1 + 2 * round(rng.uniform(0.4, 0.8) / min_scale), 1))
    if rng.random() < _DOWNSCALE_PROBABILITY:
        scale = float(np.exp(rng.uniform(np.log(min_scale), 0)))
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    if rng.random() < _SHARPEN_PROBABILITY:
        strength = rng.uniform(0.3, 1.5)
        image = cv2.addWeighted(image, 1 + strength, cv2.blur(image, (3, 3)), -strength, 0)
    if rng.random() < _NOISE_PROBABILITY:
        noise = cv2.cvtColor(rng.integers(0, 256, image.shape[:2], np.uint8), cv2.COLOR_GRAY2BGR)
        strength = float(np.exp(rng.uniform(-5, -2.6)))
        image = cv2.addWeighted(image, 1, noise, strength, -128 * strength)
    if rng.random() < _JPEG_PROBABILITY:
        _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 95))])
        image = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    if rng.random() < _GRAYSCALE_PROBABILITY:
        image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    return cv2.resize(image, size)
