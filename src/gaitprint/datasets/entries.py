"""The data model of a dataset: a sequence of labeled clips."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

_MULTI_WALK_LAYOUTS = ("people", "manifest", "kth")
_ANONYMOUS_LAYOUTS = ("casia-b", "casia-c", "ou-mvlp", "kth", "tum-gaid", "soton-large", "soton-small", "usf-1.7")


@dataclass(frozen=True, eq=False)
class Entry:
    """One labeled clip, or a time span of one.

    Attributes:
        name: the subject ID.
        condition: the sequence label, such as 'nm-01'.
        member: the directory inside an archive, or the subject label inside a USF tensor file.
        span_s: start and end time, if the entry is one pass of a longer clip.
        labels: additional manifest columns.
        original_path: the user-supplied path, if `path` has been made absolute.
    """

    path: Path
    name: str
    condition: str = ""
    view: str = ""
    member: str = ""
    span_s: tuple[float, float] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    original_path: Path | None = None

    @property
    def source(self) -> str:
        path = self.original_path or self.path
        return f"{path}:{self.member}" if self.member else str(path)

    def to_absolute(self) -> Entry:
        """Return a copy with an absolute `path` and the same `source`, for workers in another working directory."""
        return replace(self, path=self.path.absolute(), original_path=self.original_path or self.path)


@dataclass(frozen=True)
class Dataset:
    """The entries under `root` and their detected `layout`.

    Attributes:
        fps: the layout's frame rate, used for frames without timestamps.
        warnings: messages about missing or skipped files.
    """

    root: Path
    layout: str
    entries: Sequence[Entry]
    fps: float | None = None
    warnings: Sequence[str] = ()

    @property
    def has_one_walk_per_clip(self) -> bool:
        """Whether `layout` guarantees one pass per clip, so that any additional walk is a fragment."""
        return self.layout not in _MULTI_WALK_LAYOUTS

    @property
    def has_anonymous_subject_ids(self) -> bool:
        """Whether `layout` is a public dataset whose subject IDs are numbers that identify nobody."""
        return self.layout in _ANONYMOUS_LAYOUTS

    def format_summary(self) -> str:
        subject_count = len({entry.name for entry in self.entries})
        return f"{self.layout} layout, {len(self.entries):,} clips of {subject_count:,} subjects"
