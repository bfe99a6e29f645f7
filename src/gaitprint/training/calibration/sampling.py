"""Random assignment of walks to simulated cameras, sites and capture sessions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

import numpy as np

from gaitprint.datasets.entries import Entry
from gaitprint.synthetic.cohort import FIRST_SEED
from gaitprint.training.camera_simulation import SimulatedCamera

SUBJECTS_PER_SITE = 8
_UNAUGMENTED_FRACTION = 0.3
_UNAUGMENTED_SITE_INTERVAL = 7
_VIEW_INDEX_OFFSETS = (0, 0, 0, -1, 1, -2, 2, -4, 4)  # equally likely, after a camera change
_LOG_SPEED_STD = 0.06  # between sessions


class Session(IntEnum):
    """The capture conditions of a session, relative to enrollment."""

    ENROLLMENT = 0
    SAME_CONDITIONS = 1
    CLOTHING_CHANGE = 2
    CAMERA_CHANGE = 3
    CLOTHING_AND_CAMERA_CHANGE = 4


_WALKS_PER_SESSION = {
    Session.ENROLLMENT: 2,
    Session.SAME_CONDITIONS: 2,
    Session.CLOTHING_CHANGE: 1,
    Session.CAMERA_CHANGE: 1,
    Session.CLOTHING_AND_CAMERA_CHANGE: 2,
}


@dataclass(frozen=True, eq=False)
class Capture:
    """One walk and the camera to apply to it. A subject's captures in one session share clothing and camera.

    Attributes:
        camera: None leaves the walk unaugmented, which is one more capture condition.
        synthetic_seed: if set, the walk is rendered from this seed instead of read from `entry`.
    """

    entry: Entry
    camera: SimulatedCamera | None
    site: int = 0
    session: Session = Session.ENROLLMENT
    synthetic_seed: int | None = None


def sample_independent_captures(entries: Sequence[Entry], count: int, rng: np.random.Generator) -> list[Capture]:
    """Return `count` captures of random `entries` with independent cameras, for estimating nuisance variation."""
    captures = []
    for index in rng.integers(len(entries), size=count).tolist():
        camera = None if rng.random() < _UNAUGMENTED_FRACTION else SimulatedCamera.sample_full_range(rng)
        captures.append(Capture(entries[index], camera))
    return captures


def sample_site_captures(
    entries: Sequence[Entry], site_count: int, rng: np.random.Generator, subject_count: int = SUBJECTS_PER_SITE
) -> list[Capture]:
    """Return captures of every `Session` for `subject_count` random subjects at each of `site_count` sites."""
    entries_by_subject: dict[str, list[Entry]] = {}
    for entry in entries:
        entries_by_subject.setdefault(entry.name, []).append(entry)
    views = sorted({entry.view for entry in entries})
    return [
        capture
        for site in range(site_count)
        for capture in _sample_site(entries_by_subject, views, site, subject_count, rng)
    ]


def _sample_site(
    entries_by_subject: dict[str, list[Entry]],
    views: Sequence[str],
    site: int,
    subject_count: int,
    rng: np.random.Generator,
) -> list[Capture]:
    enrollment_camera = SimulatedCamera.sample_full_range(rng)
    changed_camera = enrollment_camera.resample_parameters(rng)
    # View names sort by angle, so the side view, which is the most common in practice, is in the middle.
    view_index = round(np.clip(rng.normal(0.5, 0.25), 0, 1) * (len(views) - 1))
    changed_view_index = int(np.clip(view_index + rng.choice(_VIEW_INDEX_OFFSETS), 0, len(views) - 1))
    is_bidirectional = rng.random() < 0.5
    is_augmented = site % _UNAUGMENTED_SITE_INTERVAL != 0
    captures = []
    for subject_id in rng.permutation(sorted(entries_by_subject))[:subject_count]:
        subject_entries = entries_by_subject[subject_id]
        unused_entries = [subject_entries[index] for index in rng.permutation(len(subject_entries))]
        for session, walk_count in _WALKS_PER_SESSION.items():
            if session < Session.CAMERA_CHANGE:
                camera, view = enrollment_camera, views[view_index]
            else:
                camera, view = changed_camera, views[changed_view_index]
            if session > Session.SAME_CONDITIONS:
                camera = replace(camera, speed_factor=camera.speed_factor * np.exp(rng.normal(0, _LOG_SPEED_STD)))
            use_default_clothing = session not in (Session.CLOTHING_CHANGE, Session.CLOTHING_AND_CAMERA_CHANGE)
            selected = _pop_best_entries(unused_entries, subject_entries, walk_count, view, use_default_clothing)
            for walk_index, entry in enumerate(selected):
                is_reversed = is_bidirectional and (walk_index % 2 == 1 if walk_count > 1 else rng.random() < 0.5)
                walk_camera = camera.flip_horizontally() if is_reversed else camera
                captures.append(Capture(entry, walk_camera if is_augmented else None, site, session))
    return captures


def create_synthetic_captures(first_site: int, site_count: int) -> list[Capture]:
    """Return captures of synthetic subjects at `site_count` sites, numbered from `first_site`.

    Synthetic subjects are more similar to each other than real ones, so they represent an out-of-distribution camera.
    """
    matched_sessions = (Session.ENROLLMENT, Session.SAME_CONDITIONS)
    sessions = [session for session in matched_sessions for _ in range(_WALKS_PER_SESSION[session])]
    return [
        Capture(Entry(Path(), f"synthetic {seed}"), None, first_site + index // SUBJECTS_PER_SITE, session, seed)
        for index, seed in enumerate(range(FIRST_SEED, FIRST_SEED + site_count * SUBJECTS_PER_SITE))
        for session in sessions
    ]


def _pop_best_entries(
    unused_entries: list[Entry], subject_entries: list[Entry], count: int, view: str, use_default_clothing: bool
) -> list[Entry]:
    """Remove and return the `count` entries of `unused_entries` that best match `view` and the clothing condition.

    The default clothing is the most frequent condition in `subject_entries`, which also refill `unused_entries`
    when it is empty.
    """
    clothing_types = [_get_clothing_type(entry) for entry in subject_entries]
    default_clothing = max(sorted(set(clothing_types)), key=clothing_types.count)
    selected: list[Entry] = []

    def compute_mismatch(entry: Entry) -> tuple[bool, bool, bool]:
        clothing = _get_clothing_type(entry)
        has_wrong_clothing = (clothing == default_clothing) != use_default_clothing
        differs_from_first = bool(selected) and clothing != _get_clothing_type(selected[0])
        return entry.view != view, has_wrong_clothing, differs_from_first

    for _ in range(count):
        if not unused_entries:
            unused_entries.extend(subject_entries)
        best = min(unused_entries, key=compute_mismatch)
        selected.append(best)
        # Synchronized cameras record the same walk from several views.
        duplicates = [
            entry
            for entry in unused_entries
            if entry is best or (entry.condition and entry.condition == best.condition and entry.view != best.view)
        ]
        unused_entries[:] = [entry for entry in unused_entries if entry not in duplicates]
    return selected


def _get_clothing_type(entry: Entry) -> str:
    """Return `entry.condition` without its sequence number: 'cl' for 'cl-02'."""
    return entry.condition.rstrip("0123456789-_")
