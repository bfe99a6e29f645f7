"""Detection of a dataset's layout from the paths of its clips."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gaitprint.datasets import kth, usf
from gaitprint.datasets.entries import Dataset, Entry
from gaitprint.datasets.index_file import INDEX_FILENAME, read_index
from gaitprint.datasets.manifest import read_manifest
from gaitprint.errors import InputError
from gaitprint.media.discovery import CLIP_FILE_PATTERN, MIN_SEQUENCE_FRAMES, filter_silhouette_files, is_video
from gaitprint.media.images import is_image, make_natural_sort_key, read_archive_directories
from gaitprint.utils.files import StrPath, translate_os_errors
from gaitprint.utils.subject_ids import normalize_subject_id

_MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")
_ARCHIVE_PATTERN = re.compile(r"[^.].*\.(tar|tar\.gz|tgz)", re.IGNORECASE)
_PATH_TAIL_CHARS = 80  # Longer than any match of a layout pattern.
_OPENGAIT_DEPTH = 3  # subject/condition/view
_MAX_LISTED_SUBJECTS = 8

_PathParts = tuple[str, ...]


@dataclass(frozen=True)
class _Layout:
    """The naming convention of a public dataset.

    Attributes:
        pattern: a regular expression for the end of the path that `_get_sequence_path` returns.
        subject_count: the number of subjects in the complete dataset, or 0 if it has no fixed size.
        min_match_fraction: the fraction of clips that must match; higher if a user's filenames could match by accident.
    """

    name: str
    pattern: str
    subject_count: int
    fps: float | None = None
    min_match_fraction: float = 0.5


_LAYOUTS = [
    _Layout("casia-b", r"(?P<name>\d{3})[/-](?P<condition>(nm|bg|cl)-\d\d)[/-](?P<view>\d{3})", 124, 25),
    _Layout("casia-a", r"(?P<name>[a-z]+)/(?P<condition>(00|45|90)_[1-4])", 20, 25, min_match_fraction=0.9),
    _Layout("casia-c", r"(01(?=\d{3}f))?(?P<name>\d{3})/?(?P<condition>f[nsqb]\d\d)", 153, 25),
    _Layout("ou-mvlp", r"Silhouette_(?P<view>\d{3})-(?P<condition>0[01])/(?P<name>\d{5})", 10_307, 25),
    _Layout("kth", r"(?P<name>person\d\d)_walking_(?P<condition>d\d)(_uncomp)?", 25),
    _Layout("tum-gaid", r"(?<!depth/)(?<!depth_raw/)p(?P<name>\d{3})[/-](?P<condition>[nbs]\d\d)", 305, 30),
    _Layout("soton-large", r"\d{3}(?P<view>[a-z])(?P<name>\d{3})s(?P<condition>\d\d)[lr]", 116, 25),
    _Layout("soton-small", r"\d{3}(?P<view>[a-z])(?P<name>\d{3})s(?P<condition>\d{3})[a-z]\d\d[lr]", 11, 25),
    _Layout("synthetic", r"(?P<name>synthetic-\d{4,})/(?P<condition>(nm|bg|cl)-\d\d)-(?P<view>\d{3})", 0),
]

_AUXILIARY_CLIP_PATTERN = re.compile(
    r"(bkgrd|/01\d{3}b[nsqb]\d\d$|/back2?$|/depth(_raw)?/|\d{3}[a-z]\d{3}b\d)", re.IGNORECASE
)
"""Matches the background clips and depth maps that public datasets include."""

_SUSTECH1K_CONDITION_PATTERN = re.compile(r"0\d-(nm|bg|cl|cr|ub|uf|oc|nt)(-.+)?")
_SUSTECH1K_FPS = 30


def open_dataset(
    path: StrPath, strip_wrapper_directories: bool = True, require_subject_ids: bool = True, encoding: str | None = None
) -> Dataset:
    """Read the manifest at `path`, or detect the layout of the directory or archive at `path`.

    Args:
        strip_wrapper_directories: treat a sole subdirectory as a wrapper, not as a single subject.
        require_subject_ids: if false, also accept one clip or a flat directory of clips, as the layout 'clips'.
        encoding: the manifest's encoding; None to detect it.
    """
    root = Path(path)
    with translate_os_errors(root):
        root.stat()
    if not root.is_dir():
        if _ARCHIVE_PATTERN.fullmatch(root.name):
            clips = _list_archive_clips(root)
            return _detect_layout(root.parent, clips, [], strip_wrapper_directories, require_subject_ids)
        if require_subject_ids or root.name.lower().endswith(_MANIFEST_SUFFIXES):
            warnings: list[str] = []
            return Dataset(root.parent, "manifest", read_manifest(root, encoding, warnings), warnings=warnings)
        return Dataset(root.parent, "clips", [Entry(root, "")])
    if (root / INDEX_FILENAME).exists():
        return read_index(root)
    if usf_gallery_paths := [*root.glob("Gal.mat"), *root.glob("*/Gal.mat")]:
        gallery_path = usf_gallery_paths[0]
        entries = usf.list_usf_entries([gallery_path, *gallery_path.parent.glob("Prb?.mat")])
        return Dataset(root, "usf-1.7", entries, usf.FPS)
    skipped_paths: dict[str, list[Path]] = {}
    clips = list(_find_clips(root, skipped_paths))
    warnings = [f"{len(paths):,} {reason}, such as {paths[0]}" for reason, paths in skipped_paths.items() if paths]
    if not clips:
        cause = f"contains no clips ({', '.join(warnings)})" if warnings else "contains no clips"
        raise InputError(root, cause, "use a directory that contains videos, frame directories or pickles")
    return _detect_layout(root, clips, warnings, strip_wrapper_directories, require_subject_ids)


def _list_archive_clips(archive_path: Path) -> list[Entry]:
    return [Entry(archive_path, "", member=member) for member in sorted(read_archive_directories(archive_path))]


def _find_clips(root: Path, skipped_paths: dict[str, list[Path]]) -> Iterator[Entry]:
    """Yield an unlabeled entry for every clip under `root`, and add other paths to `skipped_paths` by reason."""
    visited = set()

    def record_skipped(reason: str, paths: list[Path]) -> None:
        skipped_paths.setdefault(reason, []).extend(paths)

    def record_os_error(error: OSError) -> None:
        record_skipped(f"unreadable directory(s) skipped ({error.strerror})", [Path(error.filename)])

    for directory_name, subdirectories, all_filenames in os.walk(root, onerror=record_os_error, followlinks=True):
        directory = Path(directory_name)
        real_path = os.path.realpath(directory_name)
        if real_path in visited:  # A symbolic link cycle.
            subdirectories.clear()
            continue
        visited.add(real_path)
        visible = [name for name in subdirectories if not name.startswith((".", "__MACOSX"))]
        subdirectories[:] = sorted(visible, key=make_natural_sort_key)

        filenames = filter_silhouette_files(all_filenames)
        other_modalities = sorted(set(all_filenames) - set(filenames))
        record_skipped("non-silhouette pickle(s) skipped", [directory / name for name in other_modalities])

        image_count = sum(map(is_image, filenames))
        is_image_sequence = image_count >= MIN_SEQUENCE_FRAMES
        # Outside an image sequence, a GIF is a video.
        candidates = [
            name for name in filenames if not is_image(name) or (not is_image_sequence and name.endswith(".gif"))
        ]
        candidates.sort(key=make_natural_sort_key)
        clips = [Entry(directory / name, "") for name in candidates if CLIP_FILE_PATTERN.fullmatch(name)]
        for name in filter(_ARCHIVE_PATTERN.fullmatch, candidates):
            is_unpacked = name.split(".")[0] in subdirectories
            if not is_unpacked:
                clips += _list_archive_clips(directory / name)
        yield from clips

        unsupported = [directory / name for name in candidates if directory != root and _is_unsupported_file(name)]
        record_skipped("file(s) of unsupported type skipped", unsupported)
        is_leaf_without_clips = not clips and not subdirectories
        if is_image_sequence or (image_count and is_leaf_without_clips):
            yield Entry(directory, "")
        elif is_leaf_without_clips:
            record_skipped("empty directory(s)", [directory])


def _is_unsupported_file(filename: str) -> bool:
    """Return whether `filename` is neither hidden, a clip nor an archive."""
    return not (filename[0] == "." or CLIP_FILE_PATTERN.fullmatch(filename) or _ARCHIVE_PATTERN.fullmatch(filename))


def _get_sequence_path(clip: Entry) -> Path:
    """Return the path of `clip` without its suffix, or its directory for a pickle that is named after the directory."""
    if clip.member:
        return clip.path.parent / clip.member
    if clip.path.suffix == ".pkl" and clip.path.stem.split("-")[0] == clip.path.parent.name.split("-")[0]:
        return clip.path.parent
    return clip.path.with_suffix("") if CLIP_FILE_PATTERN.fullmatch(clip.path.name) else clip.path


def _detect_layout(
    root: Path, clips: list[Entry], warnings: list[str], strip_wrapper_directories: bool, require_subject_ids: bool
) -> Dataset:
    """Label `clips` by the first public layout that matches, or else by their directories under `root`."""
    sequence_paths = [_get_sequence_path(clip) for clip in clips]
    path_tails = [path.absolute().as_posix()[-_PATH_TAIL_CHARS:] for path in sequence_paths]
    path_parts = [path.relative_to(root).parts for path in sequence_paths]
    while strip_wrapper_directories and _has_wrapper_directory(path_parts):
        path_parts = [parts[1:] for parts in path_parts]
    min_directories = 2 if strip_wrapper_directories else 1
    for layout in _LAYOUTS:
        pattern = re.compile(rf"/{layout.pattern}$", re.IGNORECASE)
        matches = [pattern.search(tail) for tail in path_tails]
        if not _has_enough_matches(layout, matches, path_tails):
            continue
        if _is_grouped_by_subject(path_parts, matches, min_directories):
            continue
        entries = [_label_clip(clip, match.groupdict()) for clip, match in zip(clips, matches, strict=True) if match]
        unmatched = [clip for clip, match in zip(clips, matches, strict=True) if not match]
        warnings += _format_skipped_warnings(unmatched, f"path does not match the {layout.name} layout")
        if layout.name == "kth":
            entries = kth.split_into_passes(root, entries)
        return Dataset(root, layout.name, entries, layout.fps, [*warnings, *_format_missing_warnings(entries, layout)])
    return _label_by_directory(root, clips, path_parts, warnings, require_subject_ids)


def _has_wrapper_directory(path_parts: list[_PathParts]) -> bool:
    """Return whether all of `path_parts` share their first directory and have another directory below it."""
    return len({parts[:1] for parts in path_parts}) == 1 and min(map(len, path_parts)) > 2


def _has_enough_matches(layout: _Layout, matches: list[re.Match[str] | None], path_tails: list[str]) -> bool:
    """Return whether `matches` reach `layout.min_match_fraction`, ignoring unmatched auxiliary clips."""
    match_count = sum(map(bool, matches))
    mismatch_count = sum(
        not (match or _AUXILIARY_CLIP_PATTERN.search(tail)) for match, tail in zip(matches, path_tails, strict=True)
    )
    return match_count > 0 and match_count >= layout.min_match_fraction * (match_count + mismatch_count)


def _label_by_directory(
    root: Path, clips: list[Entry], path_parts: list[_PathParts], warnings: list[str], require_subject_ids: bool
) -> Dataset:
    """Label `clips` by their `path_parts`: subject/condition/view in an OpenGait tree, otherwise the subject only."""
    are_pickles = all(clip.path.suffix == ".pkl" for clip in clips)
    if are_pickles and {len(parts) for parts in path_parts} <= {_OPENGAIT_DEPTH, _OPENGAIT_DEPTH + 1}:
        # The only pickle of a sequence may have any filename.
        sequence_parts = [parts[:_OPENGAIT_DEPTH] for parts in path_parts]
        if len(set(sequence_parts)) == len(path_parts):
            path_parts = sequence_parts
    has_opengait_depth = all(len(parts) == _OPENGAIT_DEPTH for parts in path_parts)
    entries, unlabeled = [], []
    for clip, parts in zip(clips, path_parts, strict=True):
        if len(parts) > 1 or (parts and clip.path.is_dir()):
            condition, view = parts[1:] if has_opengait_depth else ("", "")
            entries.append(replace(clip, name=normalize_subject_id(parts[0]), condition=condition, view=view))
        else:
            unlabeled.append(clip)
    if unlabeled and not require_subject_ids:
        return Dataset(root, "clips", clips, warnings=warnings)
    if not entries:
        cause = f"contains {len(clips):,} clip(s) but no subject directories"
        raise InputError(root, cause, "use one directory per subject, or a manifest")
    is_opengait = has_opengait_depth and not any(is_video(clip.path.name) for clip in clips)
    warnings = warnings + _format_skipped_warnings(unlabeled, "not in a subject directory")
    sustech1k_count = sum(bool(_SUSTECH1K_CONDITION_PATTERN.fullmatch(entry.condition)) for entry in entries)
    fps = _SUSTECH1K_FPS if sustech1k_count > len(entries) / 2 else None
    return Dataset(root, "opengait" if is_opengait else "people", entries, fps, warnings)


def _is_grouped_by_subject(
    path_parts: list[_PathParts], matches: list[re.Match[str] | None], min_directories: int
) -> bool:
    """Return whether a public dataset's files were moved into at least `min_directories` per-subject directories.

    The directory names then take precedence over the subject IDs in `matches`.
    """
    matched = [(parts, match["name"]) for parts, match in zip(path_parts, matches, strict=True) if match]
    if any(len(parts) < 2 or subject_id not in parts[-1] for parts, subject_id in matched):
        return False
    directories = {parts[0] for parts, _ in matched}
    directory_subject_pairs = {(parts[0], subject_id) for parts, subject_id in matched}
    return len(directories) >= min_directories and len(directory_subject_pairs) < 2 * len(directories)


def _label_clip(clip: Entry, groups: dict[str, str]) -> Entry:
    return replace(clip, name=groups["name"], condition=groups["condition"].lower(), view=groups.get("view", ""))


def _format_skipped_warnings(clips: list[Entry], reason: str) -> list[str]:
    return [f"{len(clips):,} clip(s) skipped ({reason}), such as {clips[0].source}"] if clips else []


def _format_missing_warnings(entries: list[Entry], layout: _Layout) -> list[str]:
    """Return warnings if `entries` lack subjects of `layout`, or a subject has fewer clips than the modal count."""
    clip_counts = Counter(entry.name for entry in entries)
    expected_count = Counter(clip_counts.values()).most_common(1)[0][0]
    incomplete_ids = sorted(subject_id for subject_id, count in clip_counts.items() if count < expected_count)
    warnings = []
    if len(clip_counts) < layout.subject_count:
        warnings.append(f"found {len(clip_counts)} of the dataset's {layout.subject_count} subjects")
    if incomplete_ids:
        listed_ids = ", ".join(incomplete_ids[:_MAX_LISTED_SUBJECTS])
        ellipsis = ", ..." if len(incomplete_ids) > _MAX_LISTED_SUBJECTS else ""
        warnings.append(f"fewer than the expected {expected_count} clips for {listed_ids}{ellipsis}")
    return warnings
