"""Protocols, which split a dataset into gallery, probe and training sets. docs/evaluation.md has the TOML format."""

import tomllib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, structs

from gaitprint.datasets.entries import Dataset, Entry
from gaitprint.errors import InputError, UsageError
from gaitprint.media.images import make_natural_sort_key
from gaitprint.utils.files import StrPath, read_bounded_bytes
from gaitprint.utils.limits import MAX_TABLE_BYTES

PROTOCOL_FORMAT = 1
_BUNDLED_PROTOCOL_DIRECTORY = Path(__file__).parent / "protocols"
_FIRST_CASIA_B_TEST_SUBJECT = "075"

Patterns = str | list[str]


def _ensure_list[Item](value: Item | list[Item]) -> list[Item]:
    return value if isinstance(value, list) else [value]


def _compile_patterns(patterns: Patterns) -> Callable[[str], bool]:
    """Return a predicate for `patterns`: literals, globs or ranges such as '075..124'. An empty list matches all."""
    pattern_list: list[str] = _ensure_list(patterns)
    literals = set(pattern_list)
    globs = [pattern for pattern in pattern_list if set(pattern) & set("*?[")]
    split_patterns = [pattern.split("..") for pattern in pattern_list]
    ranges = [bounds for bounds in split_patterns if len(bounds) == 2 and all(bound.isdecimal() for bound in bounds)]
    # Spreadsheets strip leading zeros: view 090 becomes 90.
    numbers = {pattern.lstrip("0") for pattern in pattern_list if pattern.isdecimal()}

    def is_match(text: str) -> bool:
        if not pattern_list or text in literals or any(fnmatchcase(text, glob) for glob in globs):
            return True
        if not text.isdecimal():
            return False
        return text.lstrip("0") in numbers or any(int(low) <= int(text) <= int(high) for low, high in ranges)

    return is_match


def _format_sequence_key(entry: Entry) -> str:
    return f"{entry.name}-{entry.condition}-{entry.view}"


class Selection(Struct, frozen=True, forbid_unknown_fields=True):
    """A filter on entries. The field names are TOML keys, and an empty list matches every entry.

    Attributes:
        keys: patterns for 'name-condition-view'.
        third: 1, 2 or 3 to select only that third of the sorted subjects; 0 for all.
        clips: the `first-half` of each subject's clips, or the `first` or `rest` of each subject's condition.
        gallery: for probes, the `name` of the gallery selections to match against; empty for all of them.
    """

    name: str = ""
    people: Patterns = []
    condition: Patterns = []
    view: Patterns = []
    labels: dict[str, Patterns] = {}
    keys: Patterns = []
    third: Annotated[int, Meta(ge=0, le=3)] = 0
    clips: Literal["all", "first", "rest", "first-half"] = "all"
    gallery: str = ""

    def select_entries(self, entries: Sequence[Entry]) -> list[Entry]:
        """Return the `entries` that pass every filter, in their original order."""
        is_subject, is_condition, is_view, is_key = map(
            _compile_patterns, (self.people, self.condition, self.view, self.keys)
        )
        label_predicates = {column.lower(): _compile_patterns(patterns) for column, patterns in self.labels.items()}
        selected = [
            entry
            for entry in self._filter_by_third(entries)
            if is_subject(entry.name)
            and is_condition(entry.condition)
            and is_view(entry.view)
            and is_key(_format_sequence_key(entry))
            and all(is_match(entry.labels.get(column, "")) for column, is_match in label_predicates.items())
        ]
        return self._filter_by_clip_index(selected)

    def _filter_by_third(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        if not self.third:
            return entries
        subject_ids = sorted({entry.name for entry in entries}, key=make_natural_sort_key)
        start = len(subject_ids) * (self.third - 1) // 3
        stop = len(subject_ids) * self.third // 3
        selected_ids = set(subject_ids[start:stop])
        return [entry for entry in entries if entry.name in selected_ids]

    def _filter_by_clip_index(self, entries: list[Entry]) -> list[Entry]:
        if self.clips == "all":
            return entries

        def get_group_key(entry: Entry) -> Hashable:
            return entry.name if self.clips == "first-half" else (entry.name, entry.condition)

        clip_indices_by_group: dict[Hashable, dict[str, int]] = {}
        for entry in entries:
            clip_indices = clip_indices_by_group.setdefault(get_group_key(entry), {})
            clip_indices.setdefault(entry.source, len(clip_indices))

        def is_selected(entry: Entry) -> bool:
            clip_indices = clip_indices_by_group[get_group_key(entry)]
            return _CLIP_PREDICATES[self.clips](clip_indices[entry.source], len(clip_indices))

        return [entry for entry in entries if is_selected(entry)]


_CLIP_PREDICATES: dict[str, Callable[[int, int], bool]] = {
    "all": lambda index, count: True,
    "first": lambda index, count: index == 0,
    "rest": lambda index, count: index > 0,
    "first-half": lambda index, count: index < count / 2,
}


@dataclass(frozen=True)
class Split:
    """The result of applying a protocol to a dataset. `probes` and `galleries` are both keyed by probe set name."""

    probes: dict[str, list[Entry]]
    galleries: dict[str, list[Entry]]
    warnings: list[str]

    @property
    def gallery(self) -> list[Entry]:
        """The union of all `galleries`."""
        return list(dict.fromkeys(entry for entries in self.galleries.values() for entry in entries))


class Protocol(Struct, frozen=True, forbid_unknown_fields=True):
    """A parsed protocol file. The field names are its TOML keys."""

    name: str
    gallery: list[Selection]
    probes: list[Selection]
    description: str = ""
    people: Patterns = []
    people_file: str = ""
    train: Patterns = []
    calibration: Patterns = []
    cross_view: bool = False
    view_ends_at: str = ""
    shared_clips: bool = False
    total: bool = False
    label: str = ""
    published: dict[str, dict[str, float]] = {}
    format: int = PROTOCOL_FORMAT

    def select_test_entries(self, dataset: Dataset) -> list[Entry]:
        """Return the entries of `dataset` whose subjects match `people` and, if it is set, are in `people_file`."""
        entries = Selection(people=self.people).select_entries(dataset.entries)
        if not self.people_file:
            return entries
        subject_list_path = dataset.root / self.people_file
        if not subject_list_path.is_file():
            cause = f"is missing, but protocol {self.name} requires it"
            raise InputError(subject_list_path, cause, "create it with one test subject ID per line")
        subject_ids = subject_list_path.read_text("utf-8-sig", errors="replace").split()
        return Selection(people=subject_ids).select_entries(entries)

    def select_training_entries(self, dataset: Dataset) -> list[Entry]:
        """Return the entries of `dataset` that match `train`, excluding listed test and calibration subjects."""
        excluded_ids = {entry.name for entry in self.select_calibration_entries(dataset)}
        if self.people or self.people_file:
            excluded_ids |= {entry.name for entry in self.select_test_entries(dataset)}
        entries = Selection(people=self.train).select_entries(dataset.entries)
        return [entry for entry in entries if entry.name not in excluded_ids]

    def select_calibration_entries(self, dataset: Dataset) -> list[Entry]:
        """Return the entries of the `calibration` subjects, which fit the impostor score model and cannot test it."""
        return Selection(people=self.calibration).select_entries(dataset.entries) if self.calibration else []

    def split_dataset(self, dataset: Dataset) -> Split:
        """Split `dataset` into probe sets and their galleries. Raise `InputError` if no probe remains."""
        test_entries = self.select_test_entries(dataset)
        if self.view_ends_at:
            test_entries = [replace(entry, view=entry.view.partition(self.view_ends_at)[0]) for entry in test_entries]
        gallery_candidates = self.select_training_entries(dataset) if self.label else test_entries
        gallery_names = {selection.gallery for selection in self.probes}
        galleries_by_name = {name: self._select_gallery(name, gallery_candidates) for name in gallery_names}
        probes: dict[str, list[Entry]] = {}
        galleries: dict[str, list[Entry]] = {}
        shared_clip_count = 0
        for selection in self.probes:
            gallery = galleries_by_name[selection.gallery]
            gallery_entries = set(gallery)
            gallery_sources = {entry.source for entry in gallery}
            for entry in selection.select_entries(test_entries):
                if not gallery or entry in gallery_entries:
                    continue
                if entry.source in gallery_sources and not self.shared_clips:
                    shared_clip_count += 1
                    continue
                set_name = selection.name or entry.condition or "all"
                probes.setdefault(set_name, []).append(entry)
                if galleries.setdefault(set_name, gallery) is not gallery:
                    cause = f"matches the probe set '{set_name}' against more than one gallery"
                    raise InputError(f"protocol {self.name}", cause, "give each probe rule a different name")
        if not probes:
            empty_subset = "probe" if any(galleries_by_name.values()) else "gallery"
            cause = f"has no {empty_subset} clips under protocol {self.name} ({dataset.format_summary()})"
            raise InputError(dataset.root, cause, "use another --protocol, or provide at least two clips per subject")
        empty_sets = [selection.name for selection in self.probes if selection.name and selection.name not in probes]
        warnings = [f"no clips for probe set {set_name}" for set_name in empty_sets]
        if shared_clip_count:
            warnings.append(f"{shared_clip_count} probe(s) excluded for sharing a clip with the gallery")
        if self.shared_clips:
            warnings.append("gallery and probes share clips, and therefore lighting, clothing and background")
        return Split(probes, galleries, warnings)

    def _select_gallery(self, gallery_name: str, candidates: Sequence[Entry]) -> list[Entry]:
        """Return the `candidates` in the gallery selections named `gallery_name`, or in any if it is empty."""
        selections = [selection for selection in self.gallery if gallery_name in ("", selection.name)]
        selected = {entry for selection in selections for entry in selection.select_entries(candidates)}
        return [entry for entry in candidates if entry in selected]


class _OpenGaitSplit(Struct, rename="upper"):
    test_set: Annotated[list[str], Meta(min_length=1)]
    train_set: list[str] = []
    probe_set: list[str] = []
    gallery_set: list[str] = []


_CONDITION_PATTERNS_BY_PROTOCOL = {
    "ccpg": ["U[0-3]_D[0-3]*"],
    "sustech1k": ["0[0-9]-[a-z][a-z]*"],
    "casia-e": ["[HL][-_]scene[1-3]*"],
    "ou-mvlp": ["00", "01"],
    "grew": ["00", "01", "02", "03"],
}
"""An OpenGait tree defaults to the first protocol whose patterns match all of its conditions."""
_CCGR_CONDITIONS = {"NM1", "NM2"}


def list_bundled_protocols() -> list[str]:
    return sorted(path.stem for path in _BUNDLED_PROTOCOL_DIRECTORY.glob("*.toml"))


def load_protocol(spec: StrPath | None, dataset: Dataset) -> Protocol:
    """Load `spec`: a bundled protocol's name, a TOML file, an OpenGait split file, or None for `dataset`'s default."""
    if spec is None:
        return load_protocol(_get_default_protocol_name(dataset), dataset)
    bundled_names = list_bundled_protocols()
    path = _BUNDLED_PROTOCOL_DIRECTORY / f"{spec}.toml" if str(spec) in bundled_names else Path(spec)
    if path.suffix not in (".toml", ".json"):
        remedy = f"use a .toml or .json file, or one of {', '.join(bundled_names)}"
        raise UsageError(spec, "is not a protocol name or file", remedy)
    content = read_bounded_bytes(path, MAX_TABLE_BYTES, "check the path")
    try:
        text = content.decode("utf-8-sig")
        if path.suffix == ".json":
            return _convert_opengait_split(path, msgspec.json.decode(text, type=_OpenGaitSplit), dataset)
        table = {"name": path.stem} | tomllib.loads(text)
        if (version := table.get("format", PROTOCOL_FORMAT)) != PROTOCOL_FORMAT:
            raise ValueError(f"format must be {PROTOCOL_FORMAT}, got {version!r}; it may require a newer gaitprint")
        selections = {key: _ensure_list(table[key]) for key in ("gallery", "probes") if key in table}
        return msgspec.convert(table | selections, Protocol)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(path, f"is not a valid protocol ({error})", "see docs/evaluation.md") from error


def _get_default_protocol_name(dataset: Dataset) -> str:
    views = {entry.view for entry in dataset.entries}
    conditions = {entry.condition for entry in dataset.entries}
    if dataset.layout == "casia-b":
        has_test_subjects = any(entry.name >= _FIRST_CASIA_B_TEST_SUBJECT for entry in dataset.entries)
        return "casia-b-cross-view" if len(views) > 1 and has_test_subjects else "casia-b-side"
    if dataset.layout == "opengait" and len(views) > 1 and len(conditions) > 1:
        if conditions >= _CCGR_CONDITIONS:
            return "ccgr"
        for name, patterns in _CONDITION_PATTERNS_BY_PROTOCOL.items():
            if all(map(_compile_patterns(patterns), conditions)):
                return name
        return "own"
    return dataset.layout if dataset.layout in list_bundled_protocols() else "own"


def _convert_opengait_split(path: Path, split: _OpenGaitSplit, dataset: Dataset) -> Protocol:
    """Build a protocol from the sequences that `split` lists, or else apply its subjects to `dataset`'s default."""
    overrides = {"people": split.test_set, "train": split.train_set, "calibration": [], "published": {}}
    if listed_keys := split.probe_set or split.gallery_set:
        all_keys = {_format_sequence_key(entry) for entry in dataset.entries}
        # An empty list would match every entry.
        other_keys = sorted(all_keys - set(listed_keys)) or [""]
        probe_keys, gallery_keys = (listed_keys, other_keys) if split.probe_set else (other_keys, listed_keys)
        description = f"the probes and the gallery listed in {path.name}"
        protocol = Protocol(path.stem, [Selection(keys=gallery_keys)], [Selection("all", keys=probe_keys)], description)
        return structs.replace(protocol, **overrides)
    default = load_protocol(None, dataset)
    if default.name == "own":
        prefix = f"{path.name} selects only the subjects. No published protocol is known for this dataset. "
        return structs.replace(default, description=prefix + default.description, **overrides)
    return structs.replace(
        default, name=path.stem, description=f"{default.description}, by {default.name}", **overrides
    )
