"""Conversion of exceptions to messages for clients."""

import logging
from collections.abc import Callable

from gaitprint.errors import GaitprintError, GalleryError, InputError


def format_public_error(error: GaitprintError, source: str) -> str:
    """Return the message of `error` without server paths. `source` replaces the path of an `InputError`."""
    if isinstance(error, GalleryError):
        return f"the gallery {error.fault}"
    return f"{source}: {error.fault}; {error.remedy}" if isinstance(error, InputError) else str(error)


def capture_error_message(task: Callable[[], None], filename: str) -> str | None:
    """Run `task`, and return the client's error message for the upload `filename`, or None on success."""
    try:
        task()
    except GaitprintError as error:
        return format_public_error(error, filename)
    except Exception:
        logging.getLogger("gaitprint").exception("a job raised an unexpected exception")
        return f"{filename}: failed with an internal error; see the server log"
    return None
