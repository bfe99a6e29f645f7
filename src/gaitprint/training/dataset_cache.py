"""Disk cache of preprocessed training walks, which keeps memory use independent of the dataset size."""

import hashlib
import mmap
import os
import pickle
import re
import sys
import tempfile
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing import reduction
from typing import IO, Any

from gaitprint.core.walk import Walk
from gaitprint.datasets.entries import Entry
from gaitprint.datasets.loading import load_entries
from gaitprint.preprocessing.options import Reading
from gaitprint.utils.parallel import Workers


class _SharedTemporaryFile:
    """A file that the operating system deletes when its last process closes it or exits, even by SIGKILL.

    A pickled copy in a child process has read access to the same file.
    """

    def __init__(self) -> None:
        self._adopt_file(tempfile.TemporaryFile())  # noqa: SIM115

    def _adopt_file(self, file: IO[bytes]) -> None:
        self._file = file
        weakref.finalize(self, file.close)

    def __getstate__(self) -> Any:
        if sys.platform == "win32":
            return self._file.name
        return reduction.DupFd(self._file.fileno())

    def __setstate__(self, handle: Any) -> None:
        if sys.platform == "win32":
            descriptor = os.open(handle, os.O_RDONLY | os.O_BINARY | os.O_TEMPORARY)
        else:
            descriptor = handle.detach()
        self._adopt_file(os.fdopen(descriptor, "rb"))

    def append_bytes(self, data: bytes) -> slice:
        """Write `data` at the end of the file, and return its byte range."""
        start = self._file.tell()
        self._file.write(data)
        self._file.flush()
        return slice(start, start + len(data))

    def read_bytes(self, byte_range: slice) -> bytes:
        # Duplicated descriptors share one file offset, so seek and read would race between processes.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as mapping:
            return mapping[byte_range]


class DatasetCache[Item]:
    """The result of `preprocess` for each walk, stored in a temporary file. A result of None excludes the walk.

    Attributes:
        entries: the dataset entry of each item.
        subject_digests: the subject ID and walk digest of each item.
        digest: a SHA-256 hex digest of the cached walks and their labels.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        preprocess: Callable[[Walk], Item | None],
        read_options: Reading,
        workers: Workers,
    ) -> None:
        self._file = _SharedTemporaryFile()
        self._byte_ranges: list[slice] = []
        self.entries: list[Entry] = []
        self.errors: list[str] = []
        self.subject_digests: list[tuple[str, str]] = []
        hasher = hashlib.sha256()
        for loaded in load_entries(entries, partial(_preprocess_with_digest, preprocess), read_options, workers):
            if loaded.error:
                self.errors.append(str(loaded.error))
            for item, walk_digest in loaded.results:
                if item is None:
                    continue
                entry = loaded.entry
                self.entries.append(entry)
                self.subject_digests.append((entry.name, walk_digest))
                # Pickle is safe here because only the current user can access the file.
                self._byte_ranges.append(self._file.append_bytes(pickle.dumps(item, protocol=5)))
                hasher.update(repr((entry.name, entry.condition, entry.view, walk_digest, read_options.fps)).encode())
        self.digest = hasher.hexdigest()

    def __len__(self) -> int:
        return len(self._byte_ranges)

    def __getitem__(self, index: int) -> Item:
        return pickle.loads(self._file.read_bytes(self._byte_ranges[index]))


def get_condition_type(condition: str) -> str:
    """Return `condition` without its sequence number: 'nm' for 'nm-01', 'n' for 'n02'."""
    return re.sub(r"[-_\d]+$", "", condition)


def _preprocess_with_digest[Item](preprocess: Callable[[Walk], Item], walk: Walk) -> tuple[Item, str]:
    return preprocess(walk), walk.digest
