"""Parallel loading of walks from dataset entries. Each clip is decoded once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from gaitprint.core.walk import NoWalkError, Walk, get_walk_by_number
from gaitprint.datasets.entries import Dataset, Entry
from gaitprint.datasets.usf import read_usf_masks
from gaitprint.errors import InputError
from gaitprint.media.images import ImageSequence
from gaitprint.preprocessing.options import Reading, log_warning
from gaitprint.preprocessing.pipeline import find_walks_or_raise
from gaitprint.preprocessing.sources import Clip
from gaitprint.utils.onnx_model import BUNDLED_CHOICES
from gaitprint.utils.parallel import Workers

_MIN_SPAN_OVERLAP_S = 0.75
"""A walk with a shorter overlap belongs to an adjacent pass."""


@dataclass(frozen=True)
class LoadedEntry[Result]:
    """One result per walk of `entry`, or the `error` that its clip raised.

    Attributes:
        walk_lengths: the length of each walk: in frames, or in seconds for precomputed embeddings.
        no_walk_error: set if the clip was readable but contained no walk.
    """

    entry: Entry
    results: list[Result]
    walk_lengths: Sequence[float]
    warnings: list[str]
    error: InputError | None = None
    no_walk_error: NoWalkError | None = None

    def select_scored_results(self, dataset: Dataset) -> list[Result]:
        """Return all `results`, or only the longest walk's if `entry` is a single pass, where others are fragments."""
        if self.results and (self.entry.span_s or dataset.has_one_walk_per_clip):
            longest_index = self.walk_lengths.index(max(self.walk_lengths))
            return [self.results[longest_index]]
        return self.results


def read_entry_walks(entry: Entry, read_options: Reading) -> list[Walk]:
    """Return all walks in the clip of `entry`, ignoring `entry.span_s`. Raise `NoWalkError` if there are none."""
    clip: Clip
    if not entry.member:
        clip = entry.path
    elif entry.path.suffix == ".mat":
        clip = read_usf_masks(entry.path, entry.member)
    else:
        clip = ImageSequence.from_archive(entry.path, entry.member)
    walks = find_walks_or_raise(clip, replace(read_options, name=entry.source))
    return [replace(walk, source=entry.source) for walk in walks]


def trim_walks_to_span(walks: list[Walk], span_s: tuple[float, float] | None) -> list[Walk]:
    """Return `walks` trimmed to `span_s`, longest first, without partial overlaps of `_MIN_SPAN_OVERLAP_S` or less."""
    if span_s is None:
        return walks
    trimmed_walks = []
    for walk in walks:
        trimmed = walk.slice_by_time(*span_s)
        if trimmed and (trimmed.end_s - trimmed.start_s > _MIN_SPAN_OVERLAP_S or trimmed.frames == walk.frames):
            trimmed_walks.append(trimmed)
    return sorted(trimmed_walks, key=lambda walk: -walk.frames)


def group_by_clip(entries: Sequence[Entry]) -> list[list[Entry]]:
    groups: dict[tuple[Path, str], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((entry.path, entry.member), []).append(entry)
    return list(groups.values())


def resolve_read_options(dataset: Dataset, read_options: Reading | None) -> Reading:
    """Return `read_options` with `fps` defaulting to `dataset.fps`."""
    read_options = read_options or Reading()
    return replace(read_options, fps=read_options.fps or dataset.fps)


def make_picklable_options(read_options: Reading) -> Reading:
    """Return a copy of `read_options` for worker processes, with default callbacks and absolute paths."""
    files = {key: getattr(read_options, key) for key in ("segmenter", "tracks", "masks")}
    paths: dict[str, Any] = {key: Path(file).absolute() for key, file in files.items() if _is_path(file)}
    return replace(read_options, note=log_warning, progress=None, **paths)


def _is_path(file: object) -> bool:
    return isinstance(file, str | PathLike) and file not in BUNDLED_CHOICES


def load_entries[Result](
    entries: Sequence[Entry], function: Callable[[Walk], Result], read_options: Reading, workers: Workers
) -> Iterator[LoadedEntry[Result]]:
    """Apply the picklable `function` to each walk of `entries` on `workers`, so that only results stay in memory."""
    groups = group_by_clip(entries)
    jobs = [[entry.to_absolute() for entry in group] for group in groups]
    loaded_groups = workers.map(partial(_load_clip, function, make_picklable_options(read_options)), jobs)
    for group, loaded_group in zip(groups, loaded_groups, strict=True):
        for entry, loaded in zip(group, loaded_group, strict=True):
            yield replace(loaded, entry=entry)


def _load_clip[Result](
    function: Callable[[Walk], Result], read_options: Reading, entries: list[Entry]
) -> list[LoadedEntry[Result]]:
    """Decode the clip that `entries` share, and apply `function` to the walks of each entry."""
    warnings: list[str] = []
    try:
        walks = read_entry_walks(entries[0], replace(read_options, note=lambda _, text: warnings.append(text)))
    except NoWalkError as error:
        return [LoadedEntry(entry, [], [], warnings, no_walk_error=error) for entry in entries]
    except InputError as error:
        return [LoadedEntry(entry, [], [], warnings, error) for entry in entries]
    loaded = []
    for entry in entries:
        try:
            entry_walks = trim_walks_to_span(_filter_by_walk_number(walks, entry), entry.span_s)
            results = [function(walk) for walk in entry_walks]
            loaded.append(LoadedEntry(entry, results, [walk.frames for walk in entry_walks], warnings))
        except InputError as error:
            loaded.append(LoadedEntry(entry, [], [], warnings, error))
    return loaded


def _filter_by_walk_number(walks: list[Walk], entry: Entry) -> list[Walk]:
    """Return the walk that the `walk` label of `entry` selects, or all `walks` if that label is empty."""
    walk_number = entry.labels.get("walk", "")
    if not walk_number:
        return walks
    if not walk_number.isdecimal():
        cause = f"the walk column must be an integer, got '{walk_number}'"
        raise InputError(entry.source, cause, "use a walk number, starting at 1")
    return [get_walk_by_number(walks, int(walk_number), entry.source)]
