"""Training of independent submodules in separate processes, because small networks scale poorly with threads."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from gaitprint.training.loop import ProgressCallback, RunConfig
from gaitprint.utils.parallel import Workers, get_cpu_count

MIN_PARALLEL_STEPS = 200
"""Fewer steps take less time than starting the worker processes."""
type _TrainFunction[Module] = Callable[[Module, Sequence[RunConfig]], None]


def train_in_parallel[Module: nn.Module](
    train_module: _TrainFunction[Module],
    modules: Sequence[Module],
    runs_per_module: Sequence[Sequence[RunConfig]],
    process_count: int,
) -> None:
    """Train each of `modules` in place with `train_module` and its runs, in up to `process_count` processes."""
    process_count = min(process_count, len(modules))
    total_steps = sum(run.step_count for runs in runs_per_module for run in runs)
    if process_count < 2 or total_steps < MIN_PARALLEL_STEPS:
        for module, runs in zip(modules, runs_per_module, strict=True):
            train_module(module, runs)
        return
    thread_count = max(1, get_cpu_count() // process_count)
    with _forward_progress(runs_per_module[0][0].on_progress) as on_progress:
        # `train_module` is part of each job because `Workers.map` pickles its function an additional time, which would
        # leak a descriptor of the dataset cache.
        jobs = [
            (train_module, module, [replace(run, on_progress=on_progress) for run in runs])
            for module, runs in zip(modules, runs_per_module, strict=True)
        ]
        state_dicts = Workers(process_count).map(partial(_train_in_worker, thread_count), jobs)
        for module, state_dict in zip(modules, state_dicts, strict=True):
            module.eval().load_state_dict(state_dict)


def _train_in_worker[Module: nn.Module](
    thread_count: int, job: tuple[_TrainFunction[Module], Module, Sequence[RunConfig]]
) -> dict[str, Tensor]:
    train_module, module, runs = job
    torch.set_num_threads(thread_count)
    train_module(module, runs)
    return module.state_dict()


@contextmanager
def _forward_progress(on_progress: ProgressCallback) -> Iterator[ProgressCallback]:
    """Yield a callback for worker processes that invokes `on_progress` in the current process.

    If `on_progress` raises, the pipe closes, which stops each worker at its next step, and the exception is re-raised.
    """
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def receive_progress() -> None:
        with receiver:
            for progress in iter(receiver.recv, None):
                on_progress(progress)

    with ThreadPoolExecutor(1) as executor, sender:
        forwarding = executor.submit(receive_progress)
        try:
            yield sender.send  # needs no lock: each message is small enough for an atomic pipe write
        finally:
            with suppress(BrokenPipeError):
                sender.send(None)
            forwarding.result()
