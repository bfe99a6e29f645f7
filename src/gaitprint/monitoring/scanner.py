"""Detection of new and changed video files in a directory tree.

It polls, because network shares send no change events and a remounted disk loses its watches. A poll lists only the
directories whose modification time has changed.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gaitprint.gallery.recordings import FileState
from gaitprint.media.discovery import is_video

_IGNORED_DIRECTORIES = {"@eaDir", "#recycle", "$RECYCLE.BIN", "lost+found", "previews", "thumbnails", "thumbs"}
_MTIME_RESOLUTION_S = 3
"""A directory modified this recently is listed again, because a further change may leave its time unchanged."""
_FULL_SCAN_INTERVAL_RATIO = 100
"""A full scan, which also finds files rewritten in place, is repeated after this multiple of its own duration."""


@dataclass
class _Listing:
    """The content of one directory. `mtime_ns` is None if the next scan must list it again."""

    mtime_ns: int | None = None
    files: dict[str, FileState] = field(default_factory=dict)
    subdirectories: list[str] = field(default_factory=list)
    is_readable: bool = True


class DirectoryScanner:
    """Scans the tree at `root`, and passes the path and the cause of each new problem to `on_warning`."""

    def __init__(self, root: str, on_warning: Callable[[str, str], None]) -> None:
        self._root = root
        self._on_warning = on_warning
        self._listings: dict[str, _Listing] = {}
        self._next_full_scan_s = 0.0
        self._has_had_entries = False
        self._is_available = True

    def iter_paths(self) -> Iterator[str]:
        """Yield the relative path of each video file that the last scan saw."""
        for listing in self._listings.values():
            yield from listing.files

    def check_root(self) -> bool:
        """Return whether the root is available, with one warning per outage. An unmounted mount point is empty."""
        try:
            with os.scandir(self._root) as entries:
                has_entries = any(entries)
            cause = "has become empty" if self._has_had_entries and not has_entries else None
            self._has_had_entries |= has_entries
        except OSError as error:
            cause = f"cannot be read ({error.strerror})"
        if cause:
            if self._is_available:
                self._on_warning(self._root, f"{cause}, and may be unmounted; waiting for it to return")
            self._listings = {}
        self._is_available = cause is None
        return self._is_available

    def scan_changes(self) -> list[FileState]:
        """Return the video files that are new or have changed since the previous call."""
        if not self.check_root():
            return []
        start_s = time.monotonic()
        is_full_scan = start_s >= self._next_full_scan_s
        previous_listings, self._listings = self._listings, {}
        changed_files: list[FileState] = []
        visited_ids = set()
        prefixes = [""]
        for prefix in prefixes:
            previous = previous_listings.get(prefix, _Listing())
            try:
                status = os.stat(f"{self._root}/{prefix}")  # noqa: PTH116 - Path overhead dominates in a large tree
                if status.st_ino and (status.st_dev, status.st_ino) in visited_ids:  # a symbolic link
                    continue
                visited_ids.add((status.st_dev, status.st_ino))
                listing = previous
                if is_full_scan or status.st_mtime_ns != previous.mtime_ns:
                    listing = self._list_directory(prefix, status.st_mtime_ns)
                    changed_files += [file for path, file in listing.files.items() if previous.files.get(path) != file]
            except FileNotFoundError:  # the recorder has deleted it
                continue
            except OSError as error:
                if previous.is_readable:
                    self._on_warning(f"{self._root}/{prefix}", f"cannot be read ({error.strerror}); retrying")
                listing = _Listing(is_readable=False)
            self._listings[prefix] = listing
            prefixes += listing.subdirectories
        if is_full_scan:
            self._next_full_scan_s = start_s + _FULL_SCAN_INTERVAL_RATIO * (time.monotonic() - start_s)
        return changed_files

    def refresh_file(self, path: str) -> FileState:
        """Return the current state of the file at the relative `path`. Raise `OSError` if it is gone."""
        status = os.stat(f"{self._root}/{path}")  # noqa: PTH116
        file = FileState(path, status.st_size, status.st_mtime_ns)
        if listing := self._listings.get(path[: path.rfind("/") + 1]):
            listing.files[path] = file
        return file

    def _list_directory(self, prefix: str, mtime_ns: int) -> _Listing:
        is_recent = abs(time.time() - mtime_ns / 1e9) < _MTIME_RESOLUTION_S
        listing = _Listing(None if is_recent else mtime_ns)
        with os.scandir(f"{self._root}/{prefix}") as entries:
            for entry in entries:
                name = entry.name
                if entry.is_dir():
                    if not name.startswith(".") and name not in _IGNORED_DIRECTORIES:
                        listing.subdirectories.append(f"{prefix}{name}/")
                elif is_video(name) and not name.lower().endswith(".gif"):  # a GIF is a thumbnail
                    with suppress(FileNotFoundError):
                        # A broken link is listed, so that reading it reports the error.
                        if (is_file := entry.is_file()) or entry.is_symlink():
                            status = entry.stat(follow_symlinks=is_file)
                            listing.files[prefix + name] = FileState(prefix + name, status.st_size, status.st_mtime_ns)
        return listing
