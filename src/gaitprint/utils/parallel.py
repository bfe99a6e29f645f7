"""An order-preserving parallel map that runs in-process, in a process pool or on a Dask cluster."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from types import FrameType

from gaitprint.errors import GaitprintError, InputError, UsageError, make_missing_extra_error
from gaitprint.utils.files import discard_partial_files
from gaitprint.utils.signals import STOP_SIGNALS

_WORKER_ENV_VAR = "GAITPRINT_WORKER"
_MAX_WINDOWS_PROCESSES = 61  # the limit of ProcessPoolExecutor on Windows
_MAX_BATCH_SIZE = 16
_MIN_BATCHES_PER_WORKER = 8
_MAX_PENDING_BATCHES_PER_WORKER = 4  # bounds the memory of buffered results
_SCHEDULER_TIMEOUT_S = 10


def get_cpu_count() -> int:
    """Return the number of logical CPUs available to this process."""
    return os.process_cpu_count() or 1


def get_thread_count() -> int:
    """Return the thread budget of this process: 1 in a worker, to avoid oversubscription, otherwise the CPU count."""
    return 1 if _WORKER_ENV_VAR in os.environ else get_cpu_count()


@dataclass(frozen=True)
class Workers:
    """The execution backend for parallel jobs.

    Attributes:
        processes: the number of worker processes. Above 1 they use the spawn start method, so the calling script
            requires a `__main__` guard.
        scheduler: the address of a Dask scheduler whose workers have access to the same file paths.
        progress: a callback that receives (completed job count, total job count).
    """

    processes: int = 1
    scheduler: str | None = None
    progress: Callable[[int, int], None] | None = None

    def map[Job, Result](self, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        """Yield `function(job)` for each of `jobs`, in order. The number of buffered results is bounded."""
        for completed_count, result in enumerate(self._run_jobs(function, jobs), 1):
            if self.progress:
                self.progress(completed_count, len(jobs))
            yield result

    def _run_jobs[Job, Result](self, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        if not self.scheduler and min(self.processes, len(jobs)) < 2:
            yield from map(function, jobs)
            return
        if not self.scheduler:
            _validate_picklable(function)
        with ExitStack() as stack:
            executor, worker_count = self._create_executor(stack, len(jobs))
            batch_size = max(1, min(_MAX_BATCH_SIZE, len(jobs) // (_MIN_BATCHES_PER_WORKER * worker_count)))
            pending: deque[Future[list[Result]]] = deque()
            stack.callback(lambda: [future.cancel() for future in pending])
            try:
                for start in range(0, len(jobs), batch_size):
                    pending.append(executor.submit(_run_batch, function, jobs[start : start + batch_size]))
                    if len(pending) > _MAX_PENDING_BATCHES_PER_WORKER * worker_count:
                        yield from _pop_oldest_results(pending)
                while pending:
                    yield from _pop_oldest_results(pending)
            except BrokenProcessPool as error:
                cause = "terminated unexpectedly, possibly out of memory"
                raise GaitprintError("a worker process", cause, "use fewer --workers") from error
            except BaseException:
                if pending and isinstance(executor, ProcessPoolExecutor):  # shutdown would block on the running jobs
                    executor.terminate_workers()
                raise

    def _create_executor(self, stack: ExitStack, job_count: int) -> tuple[Executor, int]:
        """Return an executor for `job_count` jobs, registered on `stack`, and its worker count."""
        if not self.scheduler:
            worker_count = min(self.processes, job_count)
            if sys.platform == "win32":
                worker_count = min(worker_count, _MAX_WINDOWS_PROCESSES)
            pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _install_exit_handlers)
            return stack.enter_context(pool), worker_count
        try:
            from distributed import Client
        except ImportError as error:
            raise make_missing_extra_error("--scheduler", "cluster") from error
        try:
            client = stack.enter_context(Client(self.scheduler, timeout=_SCHEDULER_TIMEOUT_S, set_as_default=False))
        except (OSError, ValueError) as error:
            cause = "no Dask scheduler is reachable at this address"
            raise InputError(self.scheduler, cause, "start one with: dask scheduler") from error
        # The scheduler unpickles tasks too.
        module_specs = {"the scheduler": client.run_on_scheduler(find_spec, "gaitprint")}
        module_specs |= {f"worker {address}": spec for address, spec in client.run(find_spec, "gaitprint").items()}
        if missing := [process for process, spec in module_specs.items() if spec is None]:
            remedy = "install it on the scheduler and on every worker"
            raise GaitprintError(self.scheduler, f"gaitprint is not installed on {missing[0]}", remedy)
        return client.get_executor(pure=False, retries=2), max(2, sum(client.nthreads().values()))


def _validate_picklable(function: object) -> None:
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        remedy = "define it at module level, or use one process"
        raise UsageError("custom method", f"cannot be pickled for worker processes ({error})", remedy) from error


def _pop_oldest_results[Result](pending: deque[Future[list[Result]]]) -> list[Result]:
    """Wait for the first future in `pending`, then remove it. It stays in `pending` if the wait raises."""
    results = pending[0].result()
    pending.popleft()
    return results


def _install_exit_handlers() -> None:
    """Make this worker delete its partial files and exit immediately on a stop signal or when its parent exits."""

    def exit_worker(signal_number: int = signal.SIGTERM, _: FrameType | None = None) -> None:
        discard_partial_files()
        os._exit(128 + signal_number)

    def monitor_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            exit_worker()

    for signal_number in (signal.SIGINT, *STOP_SIGNALS):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, exit_worker)
    threading.Thread(target=monitor_parent, daemon=True).start()


def _run_batch[Job, Result](function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """Apply `function` to `jobs` in a worker. The first call limits the native thread pools to one thread."""
    if _WORKER_ENV_VAR not in os.environ:
        import cv2
        from threadpoolctl import threadpool_limits

        os.environ[_WORKER_ENV_VAR] = "1"
        cv2.setNumThreads(1)
        threadpool_limits(1)
    return [function(job) for job in jobs]
