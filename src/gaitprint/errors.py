"""The exception hierarchy. Every message has a source, a cause and a remedy."""

from os import PathLike


class GaitprintError(Exception):
    """Base class of user-correctable errors, formatted on one line as `source: fault; remedy`.

    Attributes:
        source: the path, option or object that the error refers to.
        fault: the cause of the error.
        remedy: the corrective action.
    """

    def __init__(self, source: str | PathLike[str], fault: str, remedy: str) -> None:
        super().__init__(str(source), fault, remedy)
        self.source, self.fault, self.remedy = str(source), fault, remedy

    def __str__(self) -> str:
        return f"{self.source}: {self.fault}; {self.remedy}"


class InputError(GaitprintError):
    """A clip, table, dataset or model is unreadable or invalid."""


class GalleryError(GaitprintError):
    """A gallery cannot be opened or modified."""


class UsageError(GaitprintError):
    """An argument is invalid, independently of the contents of any file."""


class TrainingError(GaitprintError):
    """Training cannot start or has failed."""


def make_missing_extra_error(feature: str, extra: str) -> GaitprintError:
    """Return the error for a `feature` whose optional dependency group `extra` is not installed."""
    remedy = f'run: pip install ".[{extra}]" in the gaitprint source directory'
    return GaitprintError(feature, f"requires the '{extra}' extra", remedy)
