"""Standard input as a video stream that a signal ends cleanly, so that the walks in progress still get a result."""

import io
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from types import FrameType

from gaitprint.errors import InputError
from gaitprint.utils.signals import STOP_SIGNALS, handle_stop_signals

_POLL_INTERVAL_S = 0.1
_MAX_DRAIN_BYTES = 1 << 16
"""The capacity of a pipe: the input that may already have been written when the signal arrives."""


class _StdinReader(io.FileIO):
    """An unbuffered reader, so that each frame of a live stream is processed as soon as it arrives.

    A daemon thread makes the blocking calls, because a read of an idle pipe cannot be interrupted portably.
    """

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, closefd=False)
        self.is_started = False
        self.is_stopping = False
        self._drain_bytes_left = _MAX_DRAIN_BYTES
        self._requested_sizes: SimpleQueue[int] = SimpleQueue()
        self._results: SimpleQueue[bytes | OSError] = SimpleQueue()

    def read(self, size: int | None = -1, /) -> bytes:
        """Return up to `size` bytes. Once `is_stopping` is set, return the pending input and then end of file."""
        if not self.is_started:
            self.is_started = True
            threading.Thread(target=self._serve_reads, args=(self.fileno(),), daemon=True).start()
        if self._drain_bytes_left <= 0:
            return b""
        self._requested_sizes.put(io.DEFAULT_BUFFER_SIZE if size is None or size < 0 else size)
        result = self._wait_for_result()
        if isinstance(result, OSError):
            raise result
        if self.is_stopping:
            self._drain_bytes_left -= len(result) or _MAX_DRAIN_BYTES
        return result

    def _wait_for_result(self) -> bytes | OSError:
        while True:
            try:
                return self._results.get(timeout=_POLL_INTERVAL_S)
            except Empty:
                if self.is_stopping:
                    return b""

    def _serve_reads(self, descriptor: int) -> None:
        while True:
            try:
                self._results.put(os.read(descriptor, self._requested_sizes.get()))
            except OSError as error:
                self._results.put(error)


def open_stdin() -> io.FileIO:
    if sys.stdin is None:
        raise InputError("-", "standard input is closed", "pipe a video into the command, or pass a file path")
    return _StdinReader(sys.stdin.fileno())


@contextmanager
def end_stdin_on_signal(clips: Iterable[object]) -> Iterator[None]:
    """Turn the first SIGINT, SIGTERM or SIGHUP in the block into the end of the `open_stdin` stream among `clips`.

    The block then completes, and the process exits with 128 plus the signal number. A second signal, or one that
    arrives before the stream is read, exits at once.
    """
    reader = next((clip for clip in clips if isinstance(clip, _StdinReader)), None)
    if reader is None:
        yield
        return
    exit_code = 0

    def stop_reader(signal_number: int, _: FrameType | None) -> None:
        nonlocal exit_code
        exit_code = 128 + signal_number
        if reader.is_stopping or not reader.is_started:
            raise SystemExit(exit_code)
        reader.is_stopping = True

    with handle_stop_signals(stop_reader, [signal.SIGINT, *STOP_SIGNALS]):
        yield
    if exit_code:
        raise SystemExit(exit_code)
