"""Progress bars for clip decoding and worker pools."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from gaitprint.cli.output import open_progress_bar

if TYPE_CHECKING:
    from gaitprint.preprocessing.options import Reading
    from gaitprint.utils.parallel import Workers


@contextmanager
def attach_progress_bar(label: str, read_options: Reading) -> Iterator[Reading]:
    """Yield a copy of `read_options` whose `progress` callback updates a progress bar titled `label`."""
    with open_progress_bar(label) as on_progress:
        yield replace(read_options, progress=on_progress)


@contextmanager
def create_workers(label: str, process_count: int | None, scheduler: str | None = None) -> Iterator[Workers]:
    """Yield `Workers` that update a progress bar titled `label`. `process_count` defaults to the CPU count."""
    from gaitprint.utils.parallel import Workers, get_cpu_count

    with open_progress_bar(label) as on_progress:
        yield Workers(process_count or get_cpu_count(), scheduler, on_progress)
