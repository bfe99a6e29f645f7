"""Thread-level parallelism for video: pipeline stages and fork-join. Results do not depend on scheduling."""

import os
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache

import cv2
from threadpoolctl import ThreadpoolController

from gaitprint.utils.parallel import get_thread_count

_JOIN_TIMEOUT_S = 1.0  # the producer may be blocked on an idle pipe
_MAX_POOL_THREADS = 3
"""More threads contend for the GIL, which a segmentation holds for about a third of its time."""

type _TaskQueue = queue.SimpleQueue[tuple[Callable[[], None], threading.Event]]

_idle_task_queues: list[_TaskQueue] = []
if hasattr(os, "register_at_fork"):  # a forked child has none of the threads
    os.register_at_fork(after_in_child=_idle_task_queues.clear)


def prefetch_items[Item](items: Generator[Item], buffer_size: int) -> Generator[Item]:
    """Yield `items`, which a background thread produces up to `buffer_size` ahead. Exceptions propagate."""
    buffer: queue.Queue[tuple[Item] | Exception | None] = queue.Queue(buffer_size)
    stop_event = threading.Event()

    def produce_items() -> None:
        try:
            with closing(items):
                for item in items:
                    buffer.put((item,))
                    if stop_event.is_set():
                        return
            buffer.put(None)
        except Exception as error:
            buffer.put(error)

    done_event = _run_in_daemon_thread(produce_items)
    try:
        while (entry := buffer.get()) is not None:
            if isinstance(entry, Exception):
                raise entry
            yield entry[0]
    finally:
        stop_event.set()
        with suppress(queue.Empty):  # unblock a producer that is waiting on the full queue
            while True:
                buffer.get_nowait()
        done_event.wait(_JOIN_TIMEOUT_S)


def _run_in_daemon_thread(task: Callable[[], None]) -> threading.Event:
    """Start `task`, and return an event that is set when it ends.

    Idle threads are reused, because OpenCV never frees its thread-local storage. Those of a `ThreadPoolExecutor`
    would block the interpreter's exit on an idle pipe.
    """
    done_event = threading.Event()
    try:
        task_queue = _idle_task_queues.pop()
    except IndexError:
        task_queue = queue.SimpleQueue()
        threading.Thread(target=_run_queued_tasks, args=(task_queue,), daemon=True).start()
    task_queue.put((task, done_event))
    return done_event


def _run_queued_tasks(task_queue: _TaskQueue) -> None:
    while True:
        task, done_event = task_queue.get()
        task()
        del task  # releases the items that it references
        _idle_task_queues.append(task_queue)
        done_event.set()


def run_concurrently[Result](tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    """Return the results of `tasks` in order, computed by the calling thread and a shared thread pool.

    The caller runs the first task and each that no pool thread has started, so nested calls cannot deadlock.
    """
    if len(tasks) < 2 or get_thread_count() < 2:
        return [task() for task in tasks]
    futures = [None, *map(_get_executor().submit, tasks[1:])]
    own_results = {index: tasks[index]() for index, future in enumerate(futures) if future is None or future.cancel()}
    return [
        future.result() if future and index not in own_results else own_results[index]
        for index, future in enumerate(futures)
    ]


@cache
def _get_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(get_thread_count() - 1, _MAX_POOL_THREADS), "gaitprint")


class _NativeThreadLimit:
    """A reference-counted limit of one thread on the process-wide pools of OpenCV and BLAS."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the garbage collector may close a generator that holds a reference
        self._reference_count = 0
        self._restore_stack = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._reference_count += 1
            if self._reference_count == 1:
                self._restore_stack.callback(cv2.setNumThreads, cv2.getNumThreads())
                cv2.setNumThreads(1)
                self._restore_stack.enter_context(_get_blas_controller().limit(limits=1))
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if self._reference_count == 0:
                    self._restore_stack.close()


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


limit_native_threads = _NativeThreadLimit()
"""A context in which OpenCV and BLAS use one thread. On small images their idle threads busy-wait on needed cores."""
