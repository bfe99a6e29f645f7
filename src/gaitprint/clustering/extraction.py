"""Parallel, resumable extraction of walk summaries from many clips."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from gaitprint.clustering.summaries import WalkSummary
from gaitprint.core.walk import Walk
from gaitprint.datasets.extraction import compute_settings_key
from gaitprint.datasets.loading import make_picklable_options
from gaitprint.errors import InputError
from gaitprint.methods.base import Method
from gaitprint.methods.matcher import MatcherConfig
from gaitprint.methods.serialization import SerializedMatcherConfig
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.pipeline import find_walks
from gaitprint.preprocessing.sources import Clip, get_clip_name, iter_clips
from gaitprint.utils.files import compute_content_digest, write_bytes_atomically
from gaitprint.utils.parallel import Workers

ErrorHandler = Callable[[InputError], None]
_PLACEHOLDER_SOURCES = ("", "frames", "-")
"""Values of `Walk.source` that do not identify a file."""
_PROGRESS_STEPS = 1000
_CACHE_DIGEST_LENGTH = 24
_CACHE_FILENAME_PATTERN = re.compile(rf"([0-9a-f]{{{_CACHE_DIGEST_LENGTH}}}|\.partial-\w+)\.msgpack")
"""Matches a cache file, or the temporary file of a killed write."""


@dataclass(frozen=True)
class _ClipResult:
    """The walks and warnings (`notes`) of one clip. The field names are keys in cache files."""

    walks: list[WalkSummary]
    notes: list[str]


def extract_summaries(
    clips: Clip | Iterable[Clip],
    method: Method,
    read_options: Reading,
    workers: Workers | None = None,
    cache_directory: Path | None = None,
    on_error: ErrorHandler | None = None,
    prune_cache: bool = False,
) -> list[WalkSummary]:
    """Return a summary of every walk in `clips`, embedded by `method`, in order. Duplicate files are processed once.

    Args:
        cache_directory: stores the result of each file, so that a later call reads only new or modified files.
        on_error: called with each failed clip's error, after which processing continues. If None, the error is raised.
        prune_cache: whether to delete the cache files that this call did not use, unless it failed to find any walk.
    """
    unique_clips: dict[object, Clip] = {}
    for clip in iter_clips(clips):
        unique_clips.setdefault(get_clip_key(clip), clip)
    files = [
        (Path(clip).absolute(), get_clip_name(clip))
        for clip in unique_clips.values()
        if isinstance(clip, str | os.PathLike)
    ]
    workers = workers or Workers()
    if len(files) < 2 and not workers.scheduler:
        # A single file is read in this process, so that it can report progress within the file.
        on_progress = read_options.progress or _adapt_progress_callback(workers.progress)
        worker_options = replace(read_options, progress=on_progress)
        workers = Workers()
    else:
        worker_options = make_picklable_options(read_options)
    settings_key = f"{compute_settings_key(read_options)}/{method.fingerprint}" if cache_directory else ""
    absolute_cache_directory = cache_directory and cache_directory.absolute()
    config = SerializedMatcherConfig.from_config(MatcherConfig((method,), (method.default_classifier,)))
    file_results = workers.map(
        partial(_summarize_file, config, worker_options, absolute_cache_directory, settings_key), files
    )

    recording_ids: dict[object, int] = {}
    walks: list[WalkSummary] = []
    used_cache_filenames = set()
    has_error = False
    for clip in unique_clips.values():
        if isinstance(clip, str | os.PathLike):
            result, cache_filename = next(file_results)
            used_cache_filenames.add(cache_filename)
        else:
            result = _summarize_clip(clip, method, read_options)
        if isinstance(result, InputError):
            if on_error is None:
                raise result
            on_error(result)
            has_error = True
            continue
        source = read_options.name or get_clip_name(clip)
        for warning in result.notes:
            read_options.note(source, warning)
        recording_id = recording_ids.setdefault(_get_recording_key(clip), len(recording_ids))
        walks += [replace(walk, source=source, recording=recording_id) for walk in result.walks]
    if cache_directory and prune_cache and (walks or not has_error):
        _prune_cache(cache_directory, used_cache_filenames)
    return walks


def _prune_cache(cache_directory: Path, used_filenames: set[str]) -> None:
    for path in cache_directory.glob("*"):
        if _CACHE_FILENAME_PATTERN.fullmatch(path.name) and path.name not in used_filenames:
            path.unlink(missing_ok=True)


def _adapt_progress_callback(on_progress: Callable[[int, int], None] | None) -> Callable[[float], None] | None:
    """Wrap `on_progress(completed, total)` as a callback that takes a fraction in [0, 1]."""
    if not on_progress:
        return None
    return lambda fraction: on_progress(round(_PROGRESS_STEPS * fraction), _PROGRESS_STEPS)


def get_clip_key(clip: Clip) -> object:
    """Return a deduplication key for `clip`: its canonical path if it is a file, and otherwise its object ID."""
    return os.path.realpath(clip) if isinstance(clip, str | os.PathLike) else id(clip)


def _get_recording_key(clip: Clip) -> object:
    """Return a key for the recording of `clip`. Separately passed `Walk` objects from one video file share a key."""
    is_from_video_file = isinstance(clip, Walk) and clip.from_video and clip.source not in _PLACEHOLDER_SOURCES
    return get_clip_key(get_clip_name(clip) if is_from_video_file else clip)


def _summarize_clip(clip: Clip, method: Method, read_options: Reading) -> _ClipResult | InputError:
    warnings: list[str] = []
    try:
        walks = find_walks(clip, replace(read_options, note=lambda _, warning: warnings.append(warning)))
        return _ClipResult([WalkSummary.from_walk(walk, method) for walk in walks], warnings)
    except InputError as error:
        return error


def _summarize_file(
    config: SerializedMatcherConfig,
    read_options: Reading,
    cache_directory: Path | None,
    settings_key: str,
    file: tuple[Path, str],
) -> tuple[_ClipResult | InputError, str]:
    """Return the result of `file`, a (path, display name) pair, and the name of its cache file, if any.

    Results are cached by file content and `settings_key`.
    """
    path, source = file
    method = config.load().methods[0]
    read_options = replace(read_options, name=read_options.name or source)
    if cache_directory is None:
        return _summarize_clip(path, method, read_options), ""
    try:
        content_digest = compute_content_digest(path)
    except InputError as error:
        return InputError(source, error.fault, error.remedy), ""
    cache_digest = hashlib.sha256(f"{content_digest}/{settings_key}".encode()).hexdigest()
    cache_path = cache_directory / f"{cache_digest[:_CACHE_DIGEST_LENGTH]}.msgpack"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(cache_path.read_bytes(), type=_ClipResult), cache_path.name
    result = _summarize_clip(path, method, replace(read_options, name=source.encode(errors="replace").decode()))
    if isinstance(result, _ClipResult):
        write_bytes_atomically(cache_path, msgspec.msgpack.encode(result))
    return result, cache_path.name
