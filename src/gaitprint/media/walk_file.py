"""The `.walk` file format: the walks of one clip in a compressed NumPy archive without pickle. See docs/formats.md."""

import io
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gaitprint.core.appearance import assign_appearance_ids
from gaitprint.core.walk import Walk
from gaitprint.errors import InputError
from gaitprint.utils.files import translate_os_errors
from gaitprint.utils.limits import MAX_ARRAY_BYTES

WALK_FORMAT = 1
WALK_SUFFIX = ".walk"
_MAX_PACKED_BYTES = MAX_ARRAY_BYTES // 8  # unpacking the bits multiplies the size by 8
# These `Walk` attribute names are also keys in the file.
_METADATA_FIELDS = ("number", "mirrored", "from_video", "warnings", "faults", "track", "heights_per_s")
_OPTIONAL_ARRAYS = ("boxes_xyxy", "flow", "body_flow", "frame_numbers")
_APPEARANCE_ID_KEY = "outfit"


def dump_walks(walks: Sequence[Walk], key: str = "") -> bytes:
    """Serialize `walks`, omitting `colors` and `crop`. `key` identifies the input from which they were extracted."""
    arrays: dict[str, Any] = {}
    for index, walk in enumerate(walks):
        walk_arrays = {"bits": np.packbits(walk.silhouettes, axis=-1), "times_s": walk.times_s}
        walk_arrays |= {name: array for name in _OPTIONAL_ARRAYS if (array := getattr(walk, name)) is not None}
        arrays |= {f"{index}.{name}": array for name, array in walk_arrays.items()}
    records = [
        {name: getattr(walk, name) for name in _METADATA_FIELDS} | {_APPEARANCE_ID_KEY: appearance_id}
        for walk, appearance_id in zip(walks, assign_appearance_ids(walks), strict=True)
    ]
    metadata_json = json.dumps({"format": WALK_FORMAT, "key": key, "walks": records})
    buffer = io.BytesIO()
    np.savez_compressed(buffer, about=np.frombuffer(metadata_json.encode(), np.uint8), **arrays)
    return buffer.getvalue()


def parse_walks(content: bytes, source: str) -> tuple[list[Walk], str]:
    """Deserialize `content` to the `walks` and `key` passed to `dump_walks`. `source` labels the walks and errors."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_PACKED_BYTES:
                cause = f"expands to more than the limit of {_MAX_PACKED_BYTES >> 20} MB"
                raise InputError(source, cause, "extract shorter clips")
            arrays = {name[:-4]: np.lib.format.read_array(archive.open(name)) for name in archive.namelist()}
        metadata = json.loads(arrays["about"].tobytes())
        if metadata["format"] > WALK_FORMAT:
            cause = f"has walk file format {metadata['format']}, newer than the supported format {WALK_FORMAT}"
            raise InputError(source, cause, "upgrade gaitprint")
        walks = [_build_walk(arrays, index, record, source) for index, record in enumerate(metadata["walks"])]
        return walks, str(metadata["key"])
    except InputError:
        raise
    except Exception as error:  # zipfile, zlib, NumPy and json raise unrelated exception types
        raise InputError(source, "is corrupt, or is not a .walk file", "extract it again") from error


def read_walks(path: Path, source: str) -> tuple[list[Walk], str]:
    """Read the walk file at `path` and return its walks and key, as `parse_walks` does."""
    with translate_os_errors(source), path.open("rb") as file:
        return parse_walks(file.read(_MAX_PACKED_BYTES), source)


def _build_walk(arrays: dict[str, np.ndarray], index: int, record: dict[str, Any], source: str) -> Walk:
    silhouettes = np.unpackbits(arrays[f"{index}.bits"], axis=-1).view(bool)
    heights_per_s = record.get("heights_per_s")
    optional_arrays: dict[str, Any] = {name: arrays.get(f"{index}.{name}") for name in _OPTIONAL_ARRAYS}
    return Walk(
        silhouettes,
        arrays[f"{index}.times_s"].astype(float),
        source,
        int(record["number"]),
        mirrored=bool(record["mirrored"]),
        warnings=tuple(map(str, record["warnings"])),
        faults=tuple(map(str, record["faults"])),
        from_video=bool(record["from_video"]),
        track=int(record.get("track", record["number"])),
        appearance_id=int(record.get(_APPEARANCE_ID_KEY, 0)),
        heights_per_s=None if heights_per_s is None else float(heights_per_s),
        **optional_arrays,
    )
