"""A restricted reader for OpenGait pickles that executes no code from the file."""

import io
import pickle
import pickletools
from pathlib import Path
from typing import Any

import numpy as np

from gaitprint.errors import InputError
from gaitprint.utils.files import read_bounded_bytes
from gaitprint.utils.limits import MAX_ARRAY_BYTES, MAX_SEQUENCE_FRAMES

_SIZE_REMEDY = "split it into one file per walk"


class _NumpyStub:
    """An inert substitute for NumPy's constructors, which a pickle could use to build object arrays from pointers."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def build_array(self) -> np.ndarray:
        """Build the array from the recorded `arguments` and `state`. Raise `TypeError` for a non-numeric dtype."""
        if self.state is None:  # protocol 5
            data, dtype_stub, shape, order = self.arguments[:4]
        else:
            _, shape, dtype_stub, is_fortran, data = self.state
            order = "F" if is_fortran else "C"
        dtype = np.dtype(dtype_stub.arguments[0])
        if dtype.kind not in "buif":
            raise TypeError(f"expected a numeric dtype, got {dtype}")
        buffer = data.encode("latin-1") if isinstance(data, str) else data
        return np.frombuffer(buffer, dtype.newbyteorder(dtype_stub.state[1])).reshape(shape, order=order)


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return type("NumpyStub", (_NumpyStub,), {})  # a new subclass, because a pickle can set class attributes
        if (module, name) == ("_codecs", "encode"):  # protocol 2 serializes bytes as this call
            return lambda text, _encoding: text
        raise pickle.UnpicklingError(f"global {module}.{name} is not allowed")


def read_pickle(path: Path, source: str) -> np.ndarray | list[np.ndarray]:
    """Return the numeric array or list of arrays in the pickle at `path`. `source` labels errors."""
    content = read_bounded_bytes(path, MAX_ARRAY_BYTES, _SIZE_REMEDY)
    try:
        # The unpickler would allocate memory for any memo index or declared length. This pass checks both first.
        for opcode, argument, _ in pickletools.genops(content):
            if opcode.name.endswith("PUT") and int(argument or 0) > len(content):
                raise pickle.UnpicklingError(f"{opcode.name} index {argument} exceeds the file size")
        loaded = _ArrayUnpickler(io.BytesIO(content), encoding="latin-1").load()
        frames: np.ndarray | list[np.ndarray]
        if isinstance(loaded, _NumpyStub):
            frames = loaded.build_array()
        else:
            frames = [stub.build_array() for stub in loaded[: MAX_SEQUENCE_FRAMES + 1]]
        frame_count = len(frames)
    except Exception as error:  # a malformed pickle can raise almost any exception type
        cause = "is corrupt, or contains objects other than numeric arrays"
        raise InputError(source, cause, "save one array of shape (frames, height, width)") from error
    if frame_count > MAX_SEQUENCE_FRAMES or sum(frame.nbytes for frame in frames) > MAX_ARRAY_BYTES:
        cause = f"contains too many frames (limit: {MAX_SEQUENCE_FRAMES:,} frames or {MAX_ARRAY_BYTES >> 30} GB)"
        raise InputError(source, cause, _SIZE_REMEDY)
    return frames
