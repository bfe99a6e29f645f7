"""Embeddings that were computed by another program and saved in the format of `encode`."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from gaitprint.datasets.entries import Dataset, Entry
from gaitprint.datasets.loading import LoadedEntry
from gaitprint.errors import InputError
from gaitprint.evaluation.results import Sample
from gaitprint.utils.files import StrPath, translate_os_errors
from gaitprint.utils.limits import MAX_ARCHIVE_BYTES

_ARRAY_NAMES = ("signatures", "source", "walk", "start_s", "end_s")


class PrecomputedEmbeddings:
    """The embeddings in the file at `path`, indexed by the entries of `dataset`.

    A row matches an entry by its full path or by a path suffix, because the file may come from another machine.
    """

    def __init__(self, path: StrPath, dataset: Dataset) -> None:
        arrays = _load_arrays(path)
        self._embeddings = arrays["signatures"]
        walk_count = len(self._embeddings)
        self._walk_numbers = arrays.get("walk", np.ones(walk_count, int))
        self._starts_s = arrays.get("start_s", np.zeros(walk_count))
        self._ends_s = arrays.get("end_s", np.full(walk_count, np.inf))
        sources_by_key = {
            key: entry.source for entry in dataset.entries for key in _generate_lookup_keys(entry, dataset.root)
        }
        self._indices_by_source: dict[str, list[int]] = {}
        for index, stored_source in enumerate(arrays["source"].astype(str).tolist()):
            parts = PureWindowsPath(stored_source).parts  # Splits at both slashes and backslashes.
            keys = [(os.path.realpath(stored_source),), *(parts[start:] for start in range(len(parts)))]
            if source := next((sources_by_key[key] for key in keys if key in sources_by_key), None):
                self._indices_by_source.setdefault(source, []).append(index)
        if not self._indices_by_source:
            remedy = f"store each clip's path in the source array, such as {dataset.entries[0].source}"
            raise InputError(path, f"has no source that matches a clip in {dataset.root}", remedy)

    def load_entries(self, entries: Sequence[Entry]) -> Iterator[LoadedEntry[Sample]]:
        """Yield the samples of each of `entries`: the rows that match its source, `walk` label and `span_s`."""
        for entry in entries:
            start_s, end_s = entry.span_s or (0, np.inf)
            walk_number = entry.labels.get("walk", "")
            source_indices = self._indices_by_source.get(entry.source, ())
            indices = [index for index in source_indices if walk_number in ("", str(self._walk_numbers[index]))]
            overlaps_s = self._ends_s.take(indices).clip(max=end_s) - self._starts_s.take(indices).clip(min=start_s)
            samples, durations_s = [], []
            for index, overlap_s in zip(indices, overlaps_s.tolist(), strict=True):
                if overlap_s >= 0:
                    feature_set = (self._embeddings[[index]],)
                    samples.append(Sample(entry, (feature_set,), f"row {index}", usable=True, track=index))
                    durations_s.append(overlap_s)
            yield LoadedEntry(entry, samples, durations_s, [])


def _generate_lookup_keys(entry: Entry, root: Path) -> Iterator[tuple[str, ...]]:
    """Yield the real path and the `root`-relative parts of `entry`, and of its directory for an OpenGait sequence."""
    sources = [entry.source]
    if entry.path.suffix == ".pkl" and entry.view and entry.view in entry.path.parent.name:
        sources.append(str(entry.path.parent))
    for source in sources:
        yield (os.path.realpath(source),)
        yield Path(os.path.relpath(source, root)).parts


def _load_arrays(path: StrPath) -> dict[str, np.ndarray]:
    """Load and validate the archive at `path`. `signatures` becomes float32, shape (walk_count, dimension)."""
    try:
        with translate_os_errors(path), zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_ARCHIVE_BYTES:
                cause = f"uncompressed size exceeds the limit of {MAX_ARCHIVE_BYTES >> 30} GB"
                raise InputError(path, cause, "save the signatures as float16")
        with np.load(path) as stored:
            arrays = {name: stored[name] for name in _ARRAY_NAMES if name in stored}
        walk_count = len(arrays["source"])
        arrays["signatures"] = arrays["signatures"].astype(np.float32).reshape(len(arrays["signatures"]), -1)
        arrays |= {name: arrays[name].astype(float) for name in ("start_s", "end_s") if name in arrays}
        for name, array in arrays.items():
            if len(array) != walk_count:
                raise ValueError(f"{name} must have the length of source, {walk_count}, got {len(array)}")
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        remedy = "save the arrays signatures and source with one row per walk, as gaitprint encode does"
        raise InputError(path, f"is not a valid embedding file ({error})", remedy) from error
    if not np.isfinite(arrays["signatures"]).all():
        raise InputError(path, "signatures must be finite, got NaN or infinity", "remove those rows")
    return arrays
