"""ONNX external data: weights that are stored in files beside a model, as `torch.onnx.export` writes by default."""

from pathlib import Path

from gaitprint.errors import InputError
from gaitprint.utils.files import StrPath, read_bounded_bytes
from gaitprint.utils.limits import MAX_MODEL_BYTES

_SIZE_REMEDY = "use a smaller model"


class ExternalWeightsError(InputError):
    """A model references external weights that are unavailable."""


def read_model(path: StrPath) -> bytes:
    """Return the ONNX model at `path` with its external weights embedded, so that hashes and copies include them.

    A file without external weights is returned unchanged.
    """
    content = read_bounded_bytes(path, MAX_MODEL_BYTES, _SIZE_REMEDY)
    filenames = list_weight_files(content)
    if not filenames:
        return content
    import onnx

    directory = Path(path).parent
    model = onnx.load_from_string(content)
    try:
        if len(content) + sum((directory / filename).stat().st_size for filename in filenames) > MAX_MODEL_BYTES:
            cause = f"exceeds the size limit of {MAX_MODEL_BYTES >> 20:,} MB with its external weights"
            raise InputError(path, cause, _SIZE_REMEDY)
        onnx.load_external_data_for_model(model, str(directory))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        cause = f"its external weights cannot be read ({error})"
        raise ExternalWeightsError(path, cause, f"put {filenames[0]} in the model's directory") from error
    return model.SerializeToString()


def list_weight_files(content: bytes) -> list[str]:
    """Return the relative paths of the external weight files of the model `content`; empty if it is not ONNX."""
    import onnx
    from google.protobuf.message import DecodeError
    from onnx.external_data_helper import _get_all_tensors  # includes subgraphs and attributes; has no public form

    try:
        tensors = _get_all_tensors(onnx.load_from_string(content))
    except DecodeError:
        return []
    return sorted({entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"})
