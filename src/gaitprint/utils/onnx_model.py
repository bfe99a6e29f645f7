"""ONNX Runtime inference for models with embedded gaitprint metadata."""

import ctypes
import hashlib
import json
import os
import sys
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gaitprint.errors import GaitprintError, InputError, UsageError
from gaitprint.utils.files import StrPath, translate_os_errors
from gaitprint.utils.onnx_weights import ExternalWeightsError, list_weight_files, read_model
from gaitprint.utils.parallel import get_thread_count

MODEL_FORMAT = 2
METADATA_KEY = "gaitprint"
WEIGHT_SCALE_SUFFIX = ".steps"
"""Appended to a weight's name to form the name of its quantization scale in a model file."""
GENERIC_ONNX_METHOD = "onnx"
BUNDLED_MODEL_DIRECTORY = Path(__file__).parents[1] / "models"
SHIPPED, SYNTHETIC = BUNDLED_CHOICES = "shipped", "synthetic"
"""Values that select bundled models in place of a file: the default ones, or those trained on no real person."""
_SYNTHETIC_SUFFIX = f"-{SYNTHETIC}"
_SYNTHETIC_ONLY_METHODS = ("flow-cnn",)
_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_MAX_DEFAULT_THREADS = 8
_LOG_LEVEL_FATAL = 4
_INPUT_DTYPES = {"tensor(float16)": np.float16, "tensor(double)": np.float64}
"""An input of any other type receives float32."""
_MAX_ERROR_DETAIL_CHARS = 200
_EXTERNAL_WEIGHTS_REMEDY = "pass the original file to gaitprint use --model, or to --segmenter"


def validate_device(device: str) -> None:
    """Raise an error unless `device` is "cpu", or is "cuda" and ONNX Runtime was built with CUDA support."""
    if device not in _PROVIDERS:
        raise UsageError("--device", f"has the unsupported value {device}", f"use {' or '.join(_PROVIDERS)}")
    if device == "cuda":
        import onnxruntime

        if _PROVIDERS[device] not in onnxruntime.get_available_providers():
            remedy = "run: pip uninstall onnxruntime && pip install onnxruntime-gpu"
            raise GaitprintError("--device cuda", "the installed ONNX Runtime has no CUDA support", remedy)


@cache
def _preload_cuda_libraries() -> None:
    """Load the CUDA and cuDNN libraries that pip installs, which are not on the dynamic linker's search path."""
    import onnxruntime

    with redirect_stdout(sys.stderr):  # stdout is reserved for results
        onnxruntime.preload_dlls()


def _release_free_heap() -> None:
    """Return free heap pages to the system under glibc, whose other threads cannot reuse them."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)


def _format_error_detail(error: Exception) -> str:
    return " ".join(str(error).split())[:_MAX_ERROR_DETAIL_CHARS]


class OnnxModel:
    """An ONNX Runtime inference session and the model's metadata.

    Attributes:
        metadata: the JSON object that training stored under `METADATA_KEY`; empty for a third-party model.
        path: the absolute path of the model file; None if the model was not loaded from a standalone file.
    """

    def __init__(self, content: bytes, source: StrPath, threads: int | None = None, device: str = "cpu") -> None:
        import onnxruntime

        validate_device(device)
        if device == "cuda":
            _preload_cuda_libraries()
        onnxruntime.disable_telemetry_events()  # the application may have imported onnxruntime before gaitprint
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _LOG_LEVEL_FATAL
        options.intra_op_num_threads = threads or min(get_thread_count(), _MAX_DEFAULT_THREADS)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # By default, external weights that `content` references are read from the working directory.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        provider = _PROVIDERS[device]
        try:
            self._session = onnxruntime.InferenceSession(content, options, providers=[provider], enable_fallback=False)
            metadata_json = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}")
            self.metadata: dict[str, Any] = json.loads(metadata_json)
        except Exception as error:  # ONNX Runtime's exceptions have no common base class
            if filenames := list_weight_files(content):
                cause = f"contains an ONNX model without its external weights ({filenames[0]})"
                raise ExternalWeightsError(source, cause, _EXTERNAL_WEIGHTS_REMEDY) from error
            cause = f"is not an ONNX model that runs on {device} ({_format_error_detail(error)})"
            raise InputError(source, cause, "specify a valid .onnx file") from error
        _release_free_heap()  # dequantizing the weights leaves several times their size
        if provider not in self._session.get_providers():  # ONNX Runtime silently falls back to the CPU
            remedy = "check the GPU driver and the CUDA libraries, or omit --device"
            raise GaitprintError("--device cuda", "ONNX Runtime finds no GPU that it supports", remedy)
        if (model_format := self.metadata.get("format", MODEL_FORMAT)) > MODEL_FORMAT:
            cause = f"has model format {model_format}, newer than the supported format {MODEL_FORMAT}"
            raise InputError(source, cause, "upgrade gaitprint")
        self.content, self.source, self.device = content, str(source), device
        self.path: Path | None = None
        self.digest = hashlib.sha256(content).hexdigest()[:16]
        self.input_shapes: list[list[int | str | None]] = [node.shape for node in self._session.get_inputs()]
        self.output_shape: list[int | str | None] = self._session.get_outputs()[0].shape
        self._input_dtypes = {
            node.name: _INPUT_DTYPES.get(node.type, np.float32) for node in self._session.get_inputs()
        }

    @classmethod
    def load(cls, path: StrPath, threads: int | None = None, device: str = "cpu") -> OnnxModel:
        """Load the model file at `path`, and its external weights, for inference on `device`."""
        # Bundled models have no external weights, so they avoid the import time of onnx.
        with translate_os_errors(path):
            content = Path(path).read_bytes() if Path(path).parent == BUNDLED_MODEL_DIRECTORY else read_model(path)
        model = cls(content, path, threads, device)
        model.path = Path(path).absolute()
        return model

    @property
    def method(self) -> str:
        """The method name in `metadata`, or "onnx" for a third-party model."""
        return self.metadata.get("method", GENERIC_ONNX_METHOD)

    @property
    def is_bundled(self) -> bool:
        return self.path is not None and self.path.parent == BUNDLED_MODEL_DIRECTORY

    @property
    def is_synthetic_variant(self) -> bool:
        """Whether this is a bundled model that only `SYNTHETIC` selects."""
        return self.path is not None and self.is_bundled and self.path.stem.endswith(_SYNTHETIC_SUFFIX)

    def __call__(self, *batches: np.ndarray) -> np.ndarray:
        """Run inference on `batches`, one per model input, and return the first output as float32."""
        inputs = {
            name: np.ascontiguousarray(batch, dtype)
            for (name, dtype), batch in zip(self._input_dtypes.items(), batches, strict=True)
        }
        try:
            return np.asarray(self._session.run(None, inputs)[0], np.float32)
        except Exception as error:  # ONNX Runtime's exceptions have no common base class
            shapes = ", ".join(str(batch.shape) for batch in batches)
            cause = f"inference on {self.device} failed for input shape {shapes} ({_format_error_detail(error)})"
            raise InputError(self.source, cause, "use a model that accepts this input") from error


def read_weights(model: StrPath | OnnxModel) -> dict[str, np.ndarray]:
    """Return the dequantized float32 initializers of `model`, keyed by name."""
    import onnx
    from onnx.numpy_helper import to_array

    content = (model if isinstance(model, OnnxModel) else OnnxModel.load(model)).content
    initializers = onnx.load_from_string(content).graph.initializer
    arrays = {initializer.name: to_array(initializer).astype(np.float32) for initializer in initializers}
    return {name: array * arrays.get(name + WEIGHT_SCALE_SUFFIX, 1) for name, array in arrays.items()}


def get_bundled_model_path(method: str, synthetic: bool = False) -> Path:
    """Return the path of the bundled model of `method`: with `synthetic`, the one trained on no real person."""
    suffix = _SYNTHETIC_SUFFIX if synthetic and method not in _SYNTHETIC_ONLY_METHODS else ""
    return BUNDLED_MODEL_DIRECTORY / f"{method}{suffix}.onnx"


def load_bundled_model(
    method: str, threads: int | None = None, device: str = "cpu", synthetic: bool = False
) -> OnnxModel:
    """Return the model at `get_bundled_model_path`, cached per combination of `threads` and `device`."""
    return _load_bundled_model(method, threads, device, synthetic)  # positional arguments give one cache key each


@cache
def _load_bundled_model(method: str, threads: int | None, device: str, synthetic: bool) -> OnnxModel:
    path = get_bundled_model_path(method, synthetic)
    if not path.exists():
        remedy = "reinstall gaitprint" if synthetic else "pass --model synthetic, or --segmenter synthetic"
        raise InputError(path.name, "is not among the installed models", remedy)
    return OnnxModel.load(path, threads, device)
