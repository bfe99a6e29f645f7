"""The temporary directory for uploads, which is deleted even if the server is killed."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_DIRECTORY_PREFIX = "gaitprint-uploads-"
_LOCK_FILENAME = "lock"
# The operating system closes the server's end of the pipe on any exit, including SIGKILL.
_WATCHDOG_SCRIPT = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def open_upload_directory() -> Iterator[Path]:
    """Yield a new owner-only directory, which a watchdog process deletes when the block or this process ends.

    A power failure ends the watchdog too, so the directories of servers that no longer run are deleted first.
    """
    _delete_orphaned_directories()
    directory = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX))
    command = [sys.executable, "-I", "-S", "-c", _WATCHDOG_SCRIPT, str(directory)]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True),
        FileLock(directory / _LOCK_FILENAME),
    ):
        yield directory


def _delete_orphaned_directories() -> None:
    """Delete each upload directory that has job directories and whose lock is not held.

    A directory without job directories may belong to a server that is about to acquire its lock.
    """
    for directory in Path(tempfile.gettempdir()).glob(f"{_DIRECTORY_PREFIX}*/"):
        if any(directory.glob("*/")):
            with suppress(OSError), FileLock(directory / _LOCK_FILENAME, blocking=False):  # Timeout is an OSError
                shutil.rmtree(directory)
