"""USF HumanID version 1.7, as the half-cycle tensors of Lu, Plataniotis and Venetsanopoulos 2008."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from gaitprint.datasets.entries import Entry
from gaitprint.errors import InputError

FPS = 18.5
"""Each half cycle was resampled to ten frames, and a step lasts about 0.54 s."""
_HALF_CYCLE_SHAPE = (32, 22, 10)  # height, width, frame count


def list_usf_entries(paths: list[Path]) -> list[Entry]:
    """Return one entry per subject for each tensor file in `paths`."""
    return [
        Entry(path, f"{label:03}", path.stem.removeprefix("Prb"), member=str(label))
        for path in sorted(paths)
        for label in np.unique(_load_tensors(path)[1])
    ]


def read_usf_masks(path: Path, member: str) -> np.ndarray:
    """Return the concatenated half cycles of subject `member` in `path`: bool, shape (frame_count, 32, 22)."""
    tensors, labels = _load_tensors(path)
    half_cycles = tensors[..., labels == int(member)].transpose(3, 2, 0, 1)
    return half_cycles.reshape(-1, *half_cycles.shape[2:]) == 0


@lru_cache(maxsize=1)
def _load_tensors(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the half cycles in `path`, shape (32, 22, 10, count), and their subject labels, shape (count,)."""
    from scipy.io import loadmat

    suffix = "g" if path.stem == "Gal" else ""
    try:
        variables = loadmat(path)
        labels = variables[f"gnd{suffix}"].ravel().astype(int)
        return variables[f"fea3D{suffix}"].reshape(*_HALF_CYCLE_SHAPE, len(labels)), labels
    except Exception as error:  # SciPy raises many exception types for a corrupt file.
        cause = f"is not a USF 1.7 tensor file with the variables fea3D{suffix} and gnd{suffix}"
        raise InputError(path, cause, "download it again") from error
