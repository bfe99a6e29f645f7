"""Export of torch modules to ONNX files with embedded metadata, and loading of their weights back into torch."""

import json
import logging
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from onnx.helper import make_node, set_model_props
from onnx.numpy_helper import from_array, to_array
from onnxscript.optimizer import remove_unused_nodes
from torch import Tensor, nn

from gaitprint.errors import InputError, TrainingError
from gaitprint.utils.onnx_model import METADATA_KEY, MODEL_FORMAT, WEIGHT_SCALE_SUFFIX, OnnxModel, read_weights

_OUTPUT_TOLERANCE = 1e-3
"""Maximum difference between the outputs of ONNX Runtime and torch, relative to the largest absolute output."""


def export_onnx(module: nn.Module, *example_inputs: Tensor, dynamic_image_size: bool = False) -> onnx.ModelProto:
    """Export `module` with a dynamic batch size, and verify that ONNX Runtime reproduces its outputs.

    The parameters of `module` are quantized in place.

    Args:
        example_inputs: one batch of at least two samples per input.
        dynamic_image_size: whether the input is an image whose height and width may be any multiples of 32.
    """
    dynamic_dims: dict[int, Any] = {0: torch.export.Dim.DYNAMIC}
    if dynamic_image_size:
        dynamic_dims |= {2: 32 * torch.export.Dim("rows", min=2), 3: 32 * torch.export.Dim("columns", min=2)}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        for parameter in module.parameters():
            quantized, scale = _quantize_weights(parameter.numpy())
            parameter.copy_(torch.from_numpy(quantized * scale))
        expected = module.eval()(*example_inputs).numpy()
        if not np.isfinite(expected).all():
            raise TrainingError("training", "diverged: the final outputs are not finite", "use a different --seed")
        # Without optimization the weights keep their names, so they load back into torch. ONNX Runtime fuses them.
        program = torch.onnx.export(
            module, example_inputs, output_names=["output"], opset_version=18,
            dynamic_shapes=(dynamic_dims,) * len(example_inputs), optimize=False, verbose=False,
        )  # fmt: skip
    assert program is not None
    model = program.model_proto
    _remove_zero_biases(model)
    _strip_debug_info(model.graph)
    _quantize_initializers(model.graph, {name for name, _ in module.named_parameters()})
    actual = OnnxModel(model.SerializeToString(), "exported model")(*(batch.numpy() for batch in example_inputs))
    if not np.allclose(actual, expected, atol=_OUTPUT_TOLERANCE * np.abs(expected).max()):
        raise TrainingError("export", "the outputs of ONNX Runtime and torch differ", "report this as a bug")
    return model


def _remove_zero_biases(model: onnx.ModelProto) -> None:
    """Remove the run-time zero biases that the exporter adds, which prevent batch norm fusion in ONNX Runtime."""
    initializer_names = {initializer.name for initializer in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Conv" and len(node.input) == 3 and node.input[2] not in initializer_names:
            del node.input[2]
    remove_unused_nodes(model)


def _strip_debug_info(graph: onnx.GraphProto) -> None:
    """Remove shape annotations and stack traces from `graph`. The traces contain paths of the training machine."""
    for proto in [graph, *graph.node, *graph.input, *graph.output, *graph.initializer]:
        proto.ClearField("metadata_props")
    graph.ClearField("value_info")


def _quantize_weights(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `weights` in their storage dtype, and the float32 scale that dequantizes them.

    Three-dimensional arrays, which hold most of stridenet's weights, become int8. All others become float16.
    """
    if weights.ndim != 3:
        return weights.astype(np.float16), np.ones((), np.float32)
    scale = np.abs(weights).max(axis=1, keepdims=True, initial=1e-12) / 127
    return (weights / scale).round().astype(np.int8), scale


def _quantize_initializers(graph: onnx.GraphProto, names: set[str]) -> None:
    """Quantize the initializers of `graph` listed in `names`. ONNX Runtime dequantizes them once, at load time."""
    for node in graph.node:
        node.input[:] = [f"{name}.wide" if name in names else name for name in node.input]
    for initializer in [initializer for initializer in graph.initializer if initializer.name in names]:
        name = initializer.name
        quantized, scale = _quantize_weights(to_array(initializer))
        initializer.CopyFrom(from_array(quantized, name))
        graph.initializer.append(from_array(scale, name + WEIGHT_SCALE_SUFFIX))
        graph.node.insert(0, make_node("Mul", [f"{name}.cast", name + WEIGHT_SCALE_SUFFIX], [f"{name}.wide"]))
        graph.node.insert(0, make_node("Cast", [name], [f"{name}.cast"], to=onnx.TensorProto.FLOAT))


def serialize_model(model: onnx.ModelProto, metadata: dict[str, Any]) -> bytes:
    """Embed `metadata` in `model` and return the content of the model file."""
    set_model_props(model, {METADATA_KEY: json.dumps({"format": MODEL_FORMAT, **metadata})})
    return model.SerializeToString()


def load_weights(module: nn.Module, model: OnnxModel) -> None:
    """Load the weights of `model` into `module`. They are matched by attribute name and must have the same shapes."""
    weights = read_weights(model)
    state = module.state_dict()
    for name, tensor in state.items():
        if not tensor.is_floating_point():
            continue
        if name not in weights or weights[name].shape != tensor.shape:
            cause = f"has no weight {name} of shape {tuple(tensor.shape)}"
            raise InputError(model.source, cause, "use a model of the same method and size")
        state[name] = torch.tensor(weights[name])
    module.load_state_dict(state)
