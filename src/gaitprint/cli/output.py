"""Terminal output: results go to stdout; progress, warnings and errors go to stderr.

User-supplied text is never interpreted as Rich markup.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import typer

from gaitprint.errors import GaitprintError, InputError

# Ideographic space, no-break space, ZWNJ and ZWJ occur in names, but `str.isprintable` rejects them.
_ALLOWED_NONPRINTABLE_CHARACTERS = "\u3000\u00a0\u200c\u200d"
# Console width for redirected output, large enough that table rows do not wrap.
_UNWRAPPED_WIDTH_COLUMNS = 10_000


def escape_control_characters(text: object) -> str:
    """Escape the control characters in `text` and any characters that the encoding of stdout cannot represent.

    This prevents a filename from injecting terminal escape sequences.
    """
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    escaped = "".join(
        char if char.isprintable() or char in _ALLOWED_NONPRINTABLE_CHARACTERS else ascii(char)[1:-1]
        for char in str(text)
    )
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def print_text(text: object) -> None:
    """Print `text` to stdout with control characters escaped."""
    print(escape_control_characters(text), flush=True)


def print_status(text: object) -> None:
    """Print `text` to stderr with control characters escaped."""
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def print_warning(source: object, message: str) -> None:
    print_status(f"{source}: {message}")


def print_error(error: GaitprintError | str) -> None:
    print_status(f"error: {error}")


def print_json(record: Mapping[str, Any]) -> None:
    print(json.dumps(record), flush=True)


def print_result(record: Mapping[str, Any], text: str, as_json: bool) -> None:
    """Print `record` as one JSON line if `as_json` is true, otherwise print `text`."""
    if as_json:
        print_json(record)
    else:
        print_text(text)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` as a table, or nothing if `rows` is empty.

    A column is right-aligned if its entry in `headers` starts with ">". A `None` cell is printed as "-".
    """
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (
        Column(
            Text(escape_control_characters(header.lstrip(">"))),
            justify="right" if header.startswith(">") else "left",
            overflow="fold",
        )
        for header in headers
    )
    table = Table(*columns, box=SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for row in rows:
        table.add_row(*(Text("-" if cell is None else escape_control_characters(cell)) for cell in row))
    if table.row_count:
        is_terminal = sys.stdout and sys.stdout.isatty()
        Console(width=None if is_terminal else _UNWRAPPED_WIDTH_COLUMNS).print(table)


def format_number(value: float | None, decimals: int = 1) -> str | None:
    return None if value is None else f"{value:.{decimals}f}"


@contextmanager
def open_progress_bar(label: str) -> Iterator[Callable[..., None]]:
    """Yield a callback `(completed, total=1)` that updates a progress bar, shown only if stderr is a terminal."""
    if not (sys.stderr and sys.stdout and sys.stderr.isatty()):
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task_id = bar.add_task(escape_control_characters(label), total=None)
        yield lambda completed, total=1: bar.update(task_id, completed=completed, total=total)


class ErrorCollector:
    """Prints and records input errors, so that a command can process its remaining inputs and then exit with 1."""

    def __init__(self, on_clip_error: Callable[[str, InputError], None] = lambda clip_name, error: None) -> None:
        self.messages: list[str] = []
        self._on_clip_error = on_clip_error

    @property
    def count(self) -> int:
        return len(self.messages)

    def report_error(self, error: InputError | str) -> None:
        self.messages.append(str(error))
        print_error(error)

    @contextmanager
    def catch_input_error(self, clip_name: str | None = None) -> Iterator[None]:
        """Report and suppress an `InputError` in the block, and pass it to `on_clip_error` with `clip_name`."""
        try:
            yield
        except InputError as error:
            self.report_error(error)
            self._on_clip_error(clip_name or error.source, error)

    def exit_on_error(self) -> None:
        """Exit with code 1 if any error has been reported."""
        if self.count:
            raise typer.Exit(1)
