"""Extraction of walks from clips, to walk files (so that it runs only once) or to the formats of other tools."""

import hashlib
import os
import pickle
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from gaitprint.core.walk import NoWalkError, Walk
from gaitprint.datasets.entries import Dataset, Entry
from gaitprint.datasets.index_file import INDEX_FILENAME, serialize_index
from gaitprint.datasets.loading import (
    group_by_clip,
    load_entries,
    make_picklable_options,
    read_entry_walks,
    resolve_read_options,
)
from gaitprint.errors import InputError
from gaitprint.media.mot import format_mot
from gaitprint.media.overwrite_policy import MOT_TRACKS, OPENGAIT_PICKLE, PICKLE_TRAILER, validate_output_paths
from gaitprint.media.walk_file import WALK_SUFFIX, dump_walks, read_walks
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.pipeline import FINDER_VERSION, format_no_walk_warning
from gaitprint.preprocessing.sources import read_pixel_size
from gaitprint.utils.files import StrPath, compute_content_digest, open_atomic_write, translate_os_errors
from gaitprint.utils.onnx_model import BUNDLED_CHOICES, SYNTHETIC, get_bundled_model_path
from gaitprint.utils.onnx_weights import read_model
from gaitprint.utils.parallel import Workers

_SETTINGS_DIGEST_CHARS = 8
_PATH_DIGEST_CHARS = 12


@dataclass(frozen=True)
class ExtractionResult:
    """The result for one clip. `reused` is true if the walk file at `path` was already up to date."""

    source: str
    path: Path
    walk_count: int = 0
    reused: bool = False
    warnings: tuple[str, ...] = ()
    error: InputError | None = None


def extract_dataset(
    dataset: Dataset,
    output_directory: StrPath,
    read_options: Reading,
    workers: Workers,
    output_format: str = "walks",
    overwrite: bool = False,
) -> Iterator[ExtractionResult]:
    """Write each clip's walks under `output_directory`, mirroring the source tree, and then write the index file.

    Args:
        output_format: 'walks' for walk files, 'mot' for bounding boxes, or 'opengait' for OpenGait's pickle tree.
        overwrite: whether a MOT file or a pickle may replace a file that gaitprint did not write.
    """
    output_root = Path(output_directory)
    read_options = resolve_read_options(dataset, read_options)
    groups = [group for group in group_by_clip(dataset.entries) if not _is_previous_output(group[0], output_root)]
    if output_format != "walks":
        yield from _export_clips(dataset, groups, output_root, read_options, workers, output_format, overwrite)
        return
    output_paths = [output_root / (_get_relative_path(group[0], dataset.root) + WALK_SUFFIX) for group in groups]
    jobs = [(group[0].to_absolute(), path.absolute()) for group, path in zip(groups, output_paths, strict=True)]
    extract_clip = partial(_extract_clip, make_picklable_options(read_options), compute_settings_key(read_options))
    for result, path in zip(workers.map(extract_clip, jobs), output_paths, strict=True):
        yield replace(result, path=path)
    if dataset.layout != "clips" and groups:
        # Failed clips stay in the index, so that evaluation still counts them as errors.
        entries = [
            replace(entry, path=path, member="")
            for group, path in zip(groups, output_paths, strict=True)
            for entry in group
        ]
        with open_atomic_write(output_root / INDEX_FILENAME) as temporary_path:
            temporary_path.write_text(serialize_index(Dataset(output_root, dataset.layout, entries)))


def compute_settings_key(read_options: Reading) -> str:
    """Return a cache key of the finder version, `read_options` and models: all inputs of extraction but the clip."""
    segmenter = read_options.segmenter
    is_synthetic = segmenter == SYNTHETIC
    bundled_paths = (get_bundled_model_path(name, is_synthetic) for name in ("masknet", "outliner", "detector"))
    bundled_models = [path for path in bundled_paths if path.exists()]
    if segmenter not in (None, *BUNDLED_CHOICES) and not isinstance(segmenter, bytes):
        segmenter = read_model(str(segmenter))
    option_files = (segmenter, read_options.tracks, read_options.masks)
    custom_files = [file for file in option_files if file not in (None, *BUNDLED_CHOICES)]
    digests = [_compute_digest(file)[:_SETTINGS_DIGEST_CHARS] for file in (*bundled_models, *custom_files)]
    settings = (FINDER_VERSION, read_options.fps, read_options.speed, read_options.rotate, read_options.flow_size)
    stream = [f"stream {read_options.video_stream}"] if read_options.video_stream else []
    return "/".join(map(str, (*settings, *stream, *digests)))


def _is_previous_output(entry: Entry, output_root: Path) -> bool:
    return entry.path.suffix == WALK_SUFFIX and output_root in entry.path.parents


def _compute_digest(file: StrPath | bytes | None) -> str:
    return hashlib.sha256(file).hexdigest() if isinstance(file, bytes) else compute_content_digest(Path(str(file)))


def _export_clips(
    dataset: Dataset,
    groups: list[list[Entry]],
    output_root: Path,
    read_options: Reading,
    workers: Workers,
    output_format: str,
    overwrite: bool,
) -> Iterator[ExtractionResult]:
    """Write `groups` under `output_root`: one file per clip for 'mot', one pickle per walk for 'opengait'."""
    is_mot = output_format == "mot"
    if is_mot:
        entries = [replace(group[0], span_s=None, labels={}) for group in groups]
    else:
        entries = [entry for group in groups for entry in group]
    sequence_counts: Counter[Path] = Counter()
    for loaded in load_entries(entries, replace, read_options, workers):
        entry, walks = loaded.entry, loaded.results
        warnings = tuple(loaded.warnings)
        if loaded.no_walk_error:
            warnings += (format_no_walk_warning(loaded.no_walk_error),)
        relative_path = _get_relative_path(entry, dataset.root)
        if is_mot:
            output_path = output_root / f"{relative_path}.txt"
        else:
            output_path = output_root / _escape_path_component(entry.name or Path(relative_path).stem)
        try:
            if loaded.error:
                raise loaded.error
            if is_mot:
                is_video = any(walk.from_video for walk in walks)
                pixel_size_xy = read_pixel_size(entry.path, read_options) if is_video else (1, 1)
                files = {output_path: format_mot(walks, pixel_size_xy).encode()}
            else:
                files = _build_opengait_pickles(entry, walks, output_path, sequence_counts)
            output_type = MOT_TRACKS if is_mot else OPENGAIT_PICKLE
            validate_output_paths([(path, output_type) for path in files], [entry.path], overwrite)
            for path, content in files.items():
                with open_atomic_write(path) as temporary_path:
                    temporary_path.write_bytes(content)
        except InputError as error:
            yield ExtractionResult(entry.source, output_path, error=error)
        else:
            yield ExtractionResult(entry.source, output_path, len(walks), warnings=warnings)


def _build_opengait_pickles(
    entry: Entry, walks: list[Walk], subject_directory: Path, sequence_counts: Counter[Path]
) -> dict[Path, bytes]:
    """Map `subject_directory`/condition/view/view.pkl to each walk's pickled masks (uint8, 0 or 255, 64x64).

    `sequence_counts` is updated in place. A repeated condition and view gets a numeric suffix on the condition.
    """
    condition = _escape_path_component(entry.condition or entry.path.stem)
    view = _escape_path_component(entry.view or "000")
    sequence_key = subject_directory / condition / view
    files = {}
    for walk in walks:
        sequence_counts[sequence_key] += 1
        count = sequence_counts[sequence_key]
        unique_condition = condition if count == 1 else f"{condition}-{count}"
        path = subject_directory / unique_condition / view / f"{view}.pkl"
        files[path] = pickle.dumps(walk.unmirrored_silhouettes * np.uint8(255), protocol=4) + PICKLE_TRAILER
    return files


def _escape_path_component(text: str) -> str:
    """Percent-encode separators, reserved characters and a leading dot in `text`, to prevent path traversal."""
    return re.sub(r'[/\\:*?"<>|%]|^\.', lambda match: f"%{ord(match[0]):02X}", text)


def _get_relative_path(entry: Entry, root: Path) -> str:
    """Return the path of `entry` relative to `root`, or a path under 'elsewhere' if `entry` is outside `root`."""
    is_same_drive = Path(entry.path).anchor == root.anchor
    relative_path = os.path.relpath(entry.path, root) if is_same_drive else str(entry.path)
    parts = Path(relative_path, entry.member.lstrip("/")).parts or (root.resolve().name,)
    if ".." in parts or Path(relative_path).is_absolute():  # It would escape the output directory.
        source_digest = hashlib.sha256(os.fsencode(entry.source)).hexdigest()[:_PATH_DIGEST_CHARS]
        parts = ("elsewhere", source_digest, entry.path.name)
    return str(Path(*parts))


@lru_cache(maxsize=1)  # The clips of one archive are consecutive.
def _compute_container_digest(path: Path, _mtime_ns: int) -> str:
    return compute_content_digest(path)


def _compute_clip_digest(entry: Entry) -> str:
    if entry.member:
        with translate_os_errors(entry.path):
            return _compute_container_digest(entry.path, entry.path.stat().st_mtime_ns)
    return compute_content_digest(entry.path)


def _extract_clip(read_options: Reading, settings_key: str, job: tuple[Entry, Path]) -> ExtractionResult:
    """Write the walks of the entry in `job` to its output path, unless that file has the same cache key."""
    entry, output_path = job
    warnings: list[str] = []
    is_output_stale = False
    try:
        clip_digest = _compute_clip_digest(entry)
        cache_key = f"{clip_digest}/{settings_key}"
        with suppress(InputError):
            walks, stored_key = read_walks(output_path, str(output_path))
            if stored_key == cache_key:
                return ExtractionResult(entry.source, output_path, len(walks), reused=True)
            is_output_stale = not stored_key.startswith(clip_digest)
        try:
            walks = read_entry_walks(entry, replace(read_options, note=lambda _, text: warnings.append(text)))
        except NoWalkError as error:
            walks = []
            warnings.insert(0, format_no_walk_warning(error))
        with open_atomic_write(output_path) as temporary_path:
            temporary_path.write_bytes(dump_walks(walks, cache_key))
    except InputError as error:
        # Delete the walks of the clip's previous content. A clip that is merely missing keeps its walk file.
        if is_output_stale:
            with suppress(OSError):
                output_path.unlink()
        return ExtractionResult(entry.source, output_path, error=error)
    return ExtractionResult(entry.source, output_path, len(walks), warnings=tuple(warnings))
