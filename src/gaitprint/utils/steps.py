"""Computations that are divided into steps, so that a caller with a latency limit can spread them over time."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

type Steps[Result] = Generator[None, None, Result]
"""A generator that yields between the steps of a computation, and returns its result."""


def run_all_steps[Result](steps: Steps[Result]) -> Result:
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return stop.value


@dataclass(frozen=True)
class SteppedFunction[Argument, Result]:
    """An ordinary function whose steps are also available from `iter_steps`."""

    iter_steps: Callable[[Argument], Steps[Result]]

    def __call__(self, argument: Argument) -> Result:
        return run_all_steps(self.iter_steps(argument))


def call_in_steps[Argument, Result](function: Callable[[Argument], Result], argument: Argument) -> Steps[Result]:
    """Compute `function(argument)`, in a single step unless `function` is a `SteppedFunction`."""
    if isinstance(function, SteppedFunction):
        return (yield from function.iter_steps(argument))
    return function(argument)
