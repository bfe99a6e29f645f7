"""The pass annotations of the KTH walking clips."""

import re
from dataclasses import replace
from pathlib import Path

from gaitprint.datasets.entries import Entry
from gaitprint.datasets.manifest import read_table
from gaitprint.errors import InputError

_FPS = 25
_CLIP_ID_CHARS = len("person01_walking_d1")


def split_into_passes(root: Path, entries: list[Entry]) -> list[Entry]:
    """Return one entry per annotated pass of `entries`. An entry with no annotation under `root` stays whole."""
    frame_ranges_by_clip = _read_frame_ranges(root)
    passes = []
    for entry in entries:
        frame_ranges = frame_ranges_by_clip.get(entry.path.name[:_CLIP_ID_CHARS], [])
        if invalid := [frame for frame_range in frame_ranges for frame in frame_range if not frame.isdecimal()]:
            cause = f"frame numbers of {entry.path.name} must be integers, got {invalid[0]!r}"
            raise InputError(root / "passes.csv", cause, "correct first_frame or last_frame")
        if not frame_ranges:
            passes.append(entry)
        for pass_number, (first, last) in enumerate(frame_ranges, 1):
            span_s = (int(first) - 1) / _FPS, (int(last) - 1) / _FPS
            passes.append(replace(entry, span_s=span_s, labels={"pass": str(pass_number)}))
    return passes


def _read_frame_ranges(root: Path) -> dict[str, list[tuple[str, str]]]:
    """Map clip IDs to 1-based (first, last) frames, from passes.csv or else KTH's 00sequences.txt under `root`."""
    frame_ranges: dict[str, list[tuple[str, str]]] = {}
    if table_path := next(root.rglob("passes.csv"), None):
        for _, row in read_table(table_path, ("file", "first_frame", "last_frame")):
            frame_ranges.setdefault(row["file"][:_CLIP_ID_CHARS], []).append((row["first_frame"], row["last_frame"]))
    if sequences_path := next(root.rglob("00sequences.txt"), None):
        for line in sequences_path.read_text(errors="replace").splitlines():
            frame_ranges.setdefault(line[:_CLIP_ID_CHARS], re.findall(r"(\d+)-(\d+)", line))
    return frame_ranges
