"""Command-line interface: argument parsing and output formatting.

To add a command, create a module in `gaitprint.cli.commands` and list it in `_COMMAND_MODULES`.
"""

import atexit
import gc
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from gaitprint import __version__
from gaitprint.cli.commands import (
    calibrate,
    demo,
    encode,
    enroll,
    evaluate,
    extract,
    find,
    gallery,
    group,
    identify,
    inspect,
    reproduce,
    serve,
    synthesize,
    train,
    transfer,
    verify,
    visits,
)
from gaitprint.cli.help_format import MetavarHelpCommand
from gaitprint.cli.output import print_error
from gaitprint.errors import GaitprintError, UsageError
from gaitprint.utils.signals import handle_stop_signals

# This order is the order of commands in --help and docs/commands.md.
_COMMAND_MODULES = (
    demo,
    enroll,
    identify,
    verify,
    calibrate,
    visits,
    serve,
    inspect,
    group,
    find,
    gallery,
    transfer,
    encode,
    extract,
    synthesize,
    evaluate,
    reproduce,
    train,
)


def _create_app() -> typer.Typer:
    root = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    for module in _COMMAND_MODULES:
        for command_info in module.commands.registered_commands:
            command_info.cls = MetavarHelpCommand
        root.add_typer(module.commands)
    return root


app = _create_app()


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"gaitprint {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Recognize people by their gait. Start with: gaitprint demo"""


def main(arguments: list[str] | None = None) -> None:
    """Run the CLI with `arguments` (default: `sys.argv[1:]`).

    The exit code is 0 if every input was read, 1 if any input failed, and 2 for a usage error.
    """
    # By default an idle OpenBLAS thread busy-waits for 0.1 s after each call, on a core that the decoder needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    atexit.register(gc.freeze)  # the collections at exit would traverse every imported module, for about 0.1 s
    try:
        with handle_stop_signals():
            app(arguments, prog_name="gaitprint")
    except GaitprintError as error:
        print_error(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        source = error.filename or "output"
        print_error(f"{source}: {error.strerror or error}; check the path, permissions and free disk space")
        # Close stdout so that the interpreter does not retry the failed write when it flushes at exit.
        with suppress(AttributeError, OSError):
            sys.stdout.close()
        sys.exit(1)
