"""Atomic writes, size-limited reads and content hashing."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gaitprint.errors import InputError

StrPath = str | os.PathLike[str]

_HASH_BLOCK_BYTES = 1 << 16
_partial_files: set[str] = set()


@contextmanager
def open_atomic_write(path: StrPath) -> Iterator[Path]:
    """Yield the path of an owner-only temporary file that atomically replaces `path` if the block succeeds."""
    target_path = Path(os.path.realpath(path))
    try:
        if target_path.exists() and not target_path.is_file():
            raise InputError(path, "is a directory or a device", "specify a regular file path")
        target_path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, temp_path = tempfile.mkstemp(dir=target_path.parent, prefix=".partial-", suffix=target_path.suffix)
        _partial_files.add(temp_path)
        os.close(descriptor)
        try:
            yield Path(temp_path)
            Path(temp_path).replace(target_path)
        finally:
            Path(temp_path).unlink(missing_ok=True)
            _partial_files.discard(temp_path)
    except OSError as error:
        raise InputError(path, f"cannot be written ({error.strerror})", "specify a different output path") from error


def write_bytes_atomically(path: StrPath, content: bytes) -> None:
    with open_atomic_write(path) as temp_path:
        temp_path.write_bytes(content)


def discard_partial_files() -> None:
    """Delete the temporary files of all active `open_atomic_write` blocks, before an exit that skips their cleanup."""
    for temp_path in list(_partial_files):
        Path(temp_path).unlink(missing_ok=True)


@contextmanager
def translate_os_errors(path: StrPath) -> Iterator[None]:
    """Re-raise any `OSError` in the block as an `InputError` whose source is `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror or error})", "check the path") from error


def read_bounded_bytes(path: StrPath, max_bytes: int, remedy: str) -> bytes:
    """Return the content of the file or pipe at `path`. Raise `InputError` with `remedy` if it exceeds `max_bytes`."""
    with translate_os_errors(path):
        _reject_device_file(path)
        if Path(path).stat().st_size <= max_bytes:
            with Path(path).open("rb") as file:
                if len(content := file.read(max_bytes + 1)) <= max_bytes:
                    return content
    raise InputError(path, f"exceeds the size limit of {max_bytes >> 20:,} MB", remedy)


def _reject_device_file(path: StrPath) -> None:
    if Path(path).is_char_device() or Path(path).is_block_device():
        raise InputError(path, "is a device file of potentially unbounded size", "specify a regular file")


def compute_content_digest(path: Path) -> str:
    """Return the SHA-256 hex digest of the file at `path`, or of the relative paths and contents in a directory."""
    digest = hashlib.sha256()
    with translate_os_errors(path):
        _reject_device_file(path)
        for file_path in _list_files_recursively(str(path)) if path.is_dir() else [str(path)]:
            digest.update(os.fsencode(file_path.removeprefix(str(path))) + b"\0")
            with open(file_path, "rb", buffering=0) as file:  # noqa: PTH123 - Path overhead dominates for small files
                while block := file.read(_HASH_BLOCK_BYTES):
                    digest.update(block)
    return digest.hexdigest()


def _list_files_recursively(directory: str) -> list[str]:
    return sorted(f"{parent}/{name}" for parent, _, names in os.walk(directory) for name in names)
