"""User-defined methods: a Python function, a `Method` instance, or any ONNX model that takes silhouettes."""

import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.errors import InputError, UsageError
from gaitprint.features.resampling import FRAME_HEIGHT, FRAME_WIDTH, resample_values, resample_walk
from gaitprint.methods.base import Method
from gaitprint.methods.classifiers import Descriptors
from gaitprint.utils.onnx_model import GENERIC_ONNX_METHOD, OnnxModel

_INPUT_SHAPE_REMEDY = "use a model that maps floats (1, frames, 64, 44) or (1, frames, 64, 64) to one vector"


@dataclass(frozen=True, eq=False)
class CustomMethod(Method):
    """A method defined by user code.

    The code can change while its name does not, so the random `run_id` prevents reuse of an earlier run's descriptors.
    """

    run_id: str = field(default_factory=secrets.token_hex, repr=False)

    @property
    def fingerprint(self) -> str:
        return f"{self.calibration_key}/{self.run_id}"


class _OnnxMethod(Method):
    @property
    def fingerprint(self) -> str:
        """Differs from `calibration_key`, under which older galleries cached the descriptors of mirrored walks."""
        return f"{self.calibration_key}/unmirrored"


def make_custom_method(spec: Method | Callable[[Walk], Any], reserved_names: Collection[str]) -> Method:
    """Wrap `spec` in a `CustomMethod` that validates its output. A name in `reserved_names` gets a numeric suffix."""
    if isinstance(spec, CustomMethod) and spec.name not in reserved_names:
        return spec
    if isinstance(spec, Method):
        method = spec
    else:
        method = Method(getattr(spec, "__name__", type(spec).__name__), partial(_extract_flat_vector, spec))
    base_name = method.name.strip("<>")
    suffixed_names = (f"{base_name}-{suffix}" for suffix in range(2, len(reserved_names) + 3))
    name = next(name for name in (base_name, *suffixed_names) if name not in reserved_names)
    extractor = partial(_extract_validated_descriptors, name, method.describe, [])
    return CustomMethod(name, extractor, method.classifiers, method.flow_size, method.signature)


def _extract_flat_vector(extractor: Callable[[Walk], Any], walk: Walk) -> Any:
    """Return `extractor(walk)` flattened to one vector, even if it has the shape of an image or of a batch."""
    result = extractor(walk)
    return result.reshape(-1) if hasattr(result, "reshape") else result


def make_onnx_method(network: OnnxModel) -> Method:
    """Return a method that runs `network` on silhouettes in their original orientation, as OpenGait does.

    If `network` takes a fixed frame count, it runs on windows of that length, and the outputs are averaged.
    """
    input_shapes = network.input_shapes
    dimensions = [size if isinstance(size, int) else None for size in input_shapes[0]] if len(input_shapes) == 1 else []
    if (
        len(dimensions) != 4
        or dimensions[0] not in (1, None)
        or dimensions[2] not in (FRAME_HEIGHT, None)
        or dimensions[3] not in (FRAME_WIDTH, FRAME_HEIGHT, None)
    ):
        cause = f"is not a gait model: its input shapes are {input_shapes}"
        raise InputError(network.source, cause, _INPUT_SHAPE_REMEDY)
    _, window_frames, _, width = dimensions

    def compute_embedding(walk: Walk) -> np.ndarray:
        walk = replace(walk, silhouettes=walk.unmirrored_silhouettes, mirrored=False)
        if width == FRAME_HEIGHT:
            frames = resample_values(walk.silhouettes.astype(np.float32), walk.times_s)
        else:
            frames = resample_walk(walk)
        windows = [frames] if window_frames is None else _split_into_windows(frames, window_frames)
        try:
            return np.mean([network(window[None]).ravel() for window in windows], axis=0)
        except InputError as error:
            raise InputError(walk.source, f"model {network.source}: {error.fault}", _INPUT_SHAPE_REMEDY) from error

    extractor = partial(_extract_validated_descriptors, network.source, compute_embedding, [])
    return _OnnxMethod(GENERIC_ONNX_METHOD, extractor, network=network)


def _split_into_windows(frames: np.ndarray, window_frames: int) -> list[np.ndarray]:
    """Cover `frames` with evenly spaced windows of `window_frames` frames. A shorter sequence is repeated."""
    window_count = -(-len(frames) // window_frames)
    starts = np.linspace(0, max(len(frames) - window_frames, 0), window_count).astype(int)
    return [frames.take(np.arange(start, start + window_frames), axis=0, mode="wrap") for start in starts]


def _extract_validated_descriptors(
    method_name: str, extractor: Callable[[Walk], Any], expected_size: list[int], walk: Walk
) -> Descriptors:
    """Return `extractor(walk)` as float32 descriptors, or raise `UsageError` if it is invalid.

    Args:
        expected_size: initially empty. The first call stores its feature count here, which later calls must match.
    """
    result = extractor(walk)
    result = result.detach().cpu() if hasattr(result, "detach") else result  # a torch tensor
    try:
        descriptors = np.atleast_2d(np.asarray(result, np.float32))
    except (TypeError, ValueError) as error:
        cause = f"returned a {type(result).__name__} that cannot be converted to a float32 array"
        raise UsageError(method_name, cause, "return one numeric vector") from error
    if descriptors.ndim > 2 or not descriptors.size or not np.isfinite(descriptors).all():
        cause = (
            f"returned shape {descriptors.shape} with {np.count_nonzero(~np.isfinite(descriptors))} non-finite values"
            f" for {walk.source}, expected a non-empty, finite array of at most 2 dimensions"
        )
        raise UsageError(method_name, cause, "return one vector without NaN or infinity")
    feature_count = descriptors.shape[1]
    if not expected_size:
        expected_size.append(feature_count)
    if feature_count != expected_size[0]:
        cause = f"returned {feature_count} features for {walk.source}, expected {expected_size[0]} as for earlier walks"
        raise UsageError(method_name, cause, "pool over the frames, so that the vector length is constant")
    return descriptors
