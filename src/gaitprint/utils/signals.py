"""Graceful shutdown on SIGTERM and SIGHUP."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _raise_system_exit(signal_number: int, _: FrameType | None) -> None:
    raise SystemExit(128 + signal_number)


@contextmanager
def handle_stop_signals(
    handler: Callable[[int, FrameType | None], None] = _raise_system_exit, signal_numbers: Sequence[int] = STOP_SIGNALS
) -> Iterator[None]:
    """Install `handler` for `signal_numbers` during the block. The default unwinds the stack, as SIGINT does.

    An ignored signal, such as SIGHUP under nohup, remains ignored. Outside the main thread, nothing is installed.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signal_number: signal.signal(signal_number, handler)
        for signal_number in signal_numbers
        if is_main_thread and signal.getsignal(signal_number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)
