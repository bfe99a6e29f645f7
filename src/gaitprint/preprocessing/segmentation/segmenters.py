"""Person segmenters: background-based (masknet), appearance-based (outliner), or a custom ONNX model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from gaitprint.errors import InputError
from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.segmentation.crops import (
    APPEARANCE_CROP_SCALE,
    CROP_HEIGHT,
    CROP_WIDTH,
    PersonLocation,
    crop_background,
    crop_frame,
)
from gaitprint.preprocessing.segmentation.detector import Detector, detect_people
from gaitprint.utils.files import StrPath
from gaitprint.utils.onnx_model import SHIPPED, SYNTHETIC, OnnxModel, get_bundled_model_path, load_bundled_model

Segmenter = Callable[[FrameContext, PersonLocation], np.ndarray]
"""Returns crop logits of shape (2, 96, 64): channel 0 is the centered person, channel 1 any other person or object."""

_MASKNET_LOGIT_BIAS = np.array([1.2, 0], np.float32)[:, None, None]
"""Dilates masknet's masks. The embedding network was trained on over-segmented masks and is more accurate on them."""
_MAX_UNCERTAIN_LOGIT = 1.2
_MAX_CASCADE_UNCERTAINTY = 0.2
"""Below this, masknet's mask has a mean IoU of 0.96 with the average of both segmenters."""
_TARGET_GRAY_LEVEL = 115.0
_WHITE_BALANCE_EXPONENT = 0.7
"""The strength of the gray-world correction of color casts and underexposure in the outliner's input."""
_CHANNEL_MEAN_OFFSET_LEVELS = 10
_PROBABILITY_EPSILON = 1e-4
_ABSENT_CLASS_LOGIT = -10
_THREAD_COUNT = 1
"""A crop is too small to benefit from more threads, and the video decoder uses the other cores."""
_MODEL_FORMAT_REMEDY = (
    "use a model that maps RGB in [0, 1] of shape (1, 3, height, width) to person probability (1, 1, height, width)"
)


@dataclass(frozen=True)
class Segmenters:
    """The networks that find people. `background_based` is the better segmenter, but requires a static camera.

    A static camera needs no other: `appearance_based` may be `background_based`, and `detector` may find nobody.
    """

    background_based: Segmenter
    appearance_based: Segmenter
    detector: Detector = lambda image, max_pixels: []
    requires_static_camera: bool = False

    def select_segmenter(self, context: FrameContext) -> Segmenter:
        """Return the segmenter that suits the background validity and camera motion of `context`."""
        if not context.has_background or self.background_based is self.appearance_based:
            return self.appearance_based
        return self.background_based if context.background.is_camera_static else self._segment_in_cascade

    def _segment_in_cascade(self, context: FrameContext, location: PersonLocation) -> np.ndarray:
        """Average both segmenters unless the first is certain: a moving camera's background suits only far objects."""
        logits = self.background_based(context, location)
        if compute_mask_uncertainty(logits[0]) < _MAX_CASCADE_UNCERTAINTY:
            return logits
        return (logits + self.appearance_based(context, location)) / 2


def compute_mask_uncertainty(logits: np.ndarray) -> float:
    """Return the number of `logits` near zero divided by the mask's area, or infinity if the mask is empty."""
    area = np.count_nonzero(logits > 0)
    return float(np.count_nonzero(np.abs(logits) < _MAX_UNCERTAIN_LOGIT) / area) if area else np.inf


def load_segmenters(custom_model: StrPath | bytes | None = None, device: str = "cpu") -> Segmenters:
    """Return the bundled segmenters, optionally overridden by the ONNX file or bytes in `custom_model`.

    A retrained masknet or outliner replaces the bundled model of that name. Any other model replaces both. A masknet
    that was trained on synthetic data, such as the bundled 'synthetic', works alone: the others are research-only.
    Bundled models are loaded at their first use.
    """
    model = None
    if isinstance(custom_model, bytes):
        model = OnnxModel(custom_model, "the gallery's segmenter", device=device)
    elif custom_model == SYNTHETIC:
        model = load_bundled_model("masknet", _THREAD_COUNT, device, synthetic=True)
    elif custom_model not in (None, SHIPPED):
        model = OnnxModel.load(str(custom_model), device=device)
    method_name = model.method if model else None
    background_based: Segmenter = partial(_segment_by_background, model if method_name == "masknet" else None, device)
    if model and method_name == "masknet" and model.metadata.get("layout") == SYNTHETIC:
        static_only = partial(_segment_if_static, background_based)
        return Segmenters(static_only, static_only, requires_static_camera=True)
    appearance_based: Segmenter = partial(_segment_by_appearance, model if method_name == "outliner" else None, device)
    if model and method_name not in ("masknet", "outliner"):
        background_based = appearance_based = _wrap_generic_model(model)
        if not get_bundled_model_path("detector").exists():  # a product may omit the research-only files
            return Segmenters(background_based, appearance_based)
    return Segmenters(background_based, appearance_based, partial(detect_people, device=device))


def _segment_by_background(
    custom_model: OnnxModel | None, device: str, context: FrameContext, location: PersonLocation
) -> np.ndarray:
    inputs = np.empty((1, 6, CROP_HEIGHT, CROP_WIDTH), np.float32)
    inputs[0, :3] = crop_frame(context, location).transpose(2, 0, 1)
    inputs[0, 3:] = crop_background(context, location).transpose(2, 0, 1)
    model = custom_model or load_bundled_model("masknet", threads=_THREAD_COUNT, device=device)
    return model(inputs)[0] + _MASKNET_LOGIT_BIAS


def _segment_if_static(segmenter: Segmenter, context: FrameContext, location: PersonLocation) -> np.ndarray:
    """Find nobody without a static background, against which `segmenter` would return plausible but wrong masks."""
    if context.has_static_background:
        return segmenter(context, location)
    return np.full((2, CROP_HEIGHT, CROP_WIDTH), _ABSENT_CLASS_LOGIT, np.float32)


def _segment_by_appearance(
    custom_model: OnnxModel | None, device: str, context: FrameContext, location: PersonLocation
) -> np.ndarray:
    channel_means = np.array(cv2.mean(context.pyramid.coarsest_image)[:3]) + _CHANNEL_MEAN_OFFSET_LEVELS
    gains = (_TARGET_GRAY_LEVEL / channel_means) ** _WHITE_BALANCE_EXPONENT
    crop = cv2.transform(crop_frame(context, location, APPEARANCE_CROP_SCALE), np.diag(gains))
    model = custom_model or load_bundled_model("outliner", threads=_THREAD_COUNT, device=device)
    return model(crop.transpose(2, 0, 1)[None])[0]


def _wrap_generic_model(model: OnnxModel) -> Segmenter:
    """Adapt a `model` that maps an RGB image to person probabilities to the `Segmenter` interface."""
    input_shape = [size for shape in model.input_shapes for size in shape]
    if len(input_shape) != 4 or input_shape[1] != 3:
        cause = f"expected input shape (1, 3, height, width), got {input_shape}"
        raise InputError(model.source, cause, _MODEL_FORMAT_REMEDY)
    default_size = APPEARANCE_CROP_SCALE * CROP_HEIGHT, APPEARANCE_CROP_SCALE * CROP_WIDTH
    height, width = (
        size if isinstance(size, int) else default for size, default in zip(input_shape[2:], default_size, strict=True)
    )

    def segment_person(context: FrameContext, location: PersonLocation) -> np.ndarray:
        crop = crop_frame(context, location, APPEARANCE_CROP_SCALE)
        output = model(cv2.dnn.blobFromImage(crop, 1 / 255, (width, height), swapRB=True))
        if output.ndim != 4 or output.shape[1] > 2:
            cause = f"expected output shape (1, 1 or 2, height, width), got {output.shape}"
            raise InputError(model.source, cause, _MODEL_FORMAT_REMEDY)
        probability = cv2.resize(output[0, -1], (CROP_WIDTH, CROP_HEIGHT))
        probability = np.clip(probability, _PROBABILITY_EPSILON, 1 - _PROBABILITY_EPSILON)
        return np.stack([np.log(probability / (1 - probability)), np.full_like(probability, _ABSENT_CLASS_LOGIT)])

    return segment_person
