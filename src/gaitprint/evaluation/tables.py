"""Markdown and LaTeX tables of rank-1 by method and probe set."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

SIGNIFICANCE_LEVEL = 0.05
_Rows = Sequence[Mapping[str, Any]]
_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}


def format_markdown_table(rows: _Rows) -> str:
    header, *body = ([_escape_markdown(cell) for cell in cells] for cells in _build_cells(rows))
    alignment = ["---", *["---:"] * (len(header) - 1)]
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in (header, alignment, *body))
    caption = _format_caption(rows).replace("*", r"\*")
    return f"{table}\n{caption}\n"


def format_latex_table(rows: _Rows) -> str:
    header, *body = (" & ".join(map(_escape_latex, cells)) + r" \\" for cells in _build_cells(rows))
    alignment = "l" + "r" * len({row["probe"] for row in rows})
    preamble = [f"% {_format_caption(rows)}", rf"\begin{{tabular}}{{{alignment}}}"]
    return "\n".join([*preamble, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def is_significant(row: Mapping[str, Any]) -> bool:
    """Return whether `row` has a `p_value` below `SIGNIFICANCE_LEVEL`."""
    return row.get("p_value") is not None and row["p_value"] < SIGNIFICANCE_LEVEL


def _build_cells(rows: _Rows) -> list[list[str]]:
    """Return the unescaped cells of the header and of one line per method in `rows`, with whitespace collapsed."""
    probe_counts = {row["probe"]: row["count"] for row in rows}
    values = {(row["method"], row["probe"]): f"{row['rank1']:.1f}" + "*" * is_significant(row) for row in rows}
    methods = dict.fromkeys(row["method"] for row in rows)
    table = [["method", *(f"{probe} ({count})" for probe, count in probe_counts.items())]]
    table += [[method, *(values.get((method, probe), "-") for probe in probe_counts)] for method in methods]
    return [[" ".join(cell.split()) for cell in cells] for cells in table]


def _format_caption(rows: _Rows) -> str:
    caption = "Rank-1 in percent, with the number of probes."
    if any(map(is_significant, rows)):
        caption += f" * differs from the first row by more than chance (p under {SIGNIFICANCE_LEVEL})."
    return caption


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_|<>\[\]&]", r"\\\g<0>", text)


def _escape_latex(text: str) -> str:
    return re.sub(r"[\\~^<>|\[*&%$#_{}]", lambda match: _LATEX_ESCAPES.get(match[0], f"\\{match[0]}"), text)
