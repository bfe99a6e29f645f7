"""CSV encoding for spreadsheet applications."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA_PATTERN = re.compile(r"'*[=+\-@\t\r]")
"""Matches the start of a formula. Leading apostrophes are included so that escaping is reversible."""


def encode_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """Encode `rows` as UTF-8 CSV with a BOM. Formula-like strings get a leading apostrophe to prevent CSV injection."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_escape_formula(cell) for cell in row] for row in rows)
    return buffer.getvalue().encode("utf-8-sig", errors="replace")


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Return `cell` without the apostrophe that `encode_csv` puts before a formula-like string."""
    return cell.removeprefix("'") if _FORMULA_PATTERN.match(cell) else cell
