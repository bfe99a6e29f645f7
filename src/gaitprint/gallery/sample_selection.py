"""Selection of the walks in a clip that can represent a single subject."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from gaitprint.core.appearance import assign_appearance_ids
from gaitprint.core.intervals import has_time_overlap
from gaitprint.core.walk import NoWalkError, Walk, get_walk_by_number
from gaitprint.errors import InputError
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.pipeline import find_walks_or_raise
from gaitprint.preprocessing.quality import Quality, assess
from gaitprint.preprocessing.sources import Clip, get_clip_name
from gaitprint.utils.formatting import format_walk_list


class MultipleSubjectsError(InputError):
    """A clip may contain more than one subject. `walks` lists the walks that the caller can select from."""

    def __init__(self, source: str, fault: str, remedy: str, walks: Sequence[Walk] = ()) -> None:
        super().__init__(source, fault, remedy)
        self.walks = walks


def find_subject_walks(
    clip: Clip, read_options: Reading, walk_number: int | None = None, force: bool = False
) -> list[Walk]:
    """Return the usable walks of the single subject in `clip`, or only the walk `walk_number` if it is set."""
    source = read_options.name or get_clip_name(clip)
    walks = list(find_walks_or_raise(clip, read_options))
    if walk_number is not None:
        walks = [get_walk_by_number(walks, walk_number, source)]
    return select_usable_walks(walks, source, read_options, force)


def select_usable_walks(
    walks: list[Walk], source: str, read_options: Reading, force: bool, get_quality: Callable[[Walk], Quality] = assess
) -> list[Walk]:
    """Return those of `walks` that pass the quality checks, with a warning for each of the others.

    Raises:
        MultipleSubjectsError: if `walks` overlap in time, or differ in clothing and `force` is false.
        NoWalkError: if no walk is usable.
    """
    if has_overlapping_walks(walks):
        raise make_multiple_subjects_error(source, "multiple subjects at once", walks, can_force=False)
    if not force and len(set(assign_appearance_ids(walks))) > 1:
        raise make_multiple_subjects_error(source, "passes in different clothes", walks, can_force=True)
    failures = {walk: get_quality(walk).faults for walk in walks}
    if all(failures.values()):
        longest_walk = max(walks, key=lambda walk: walk.frames)
        cause, _, remedy = failures[longest_walk][0].partition(": ")
        raise NoWalkError(source, f"walk quality is too low ({cause})", remedy or "use another clip")
    for walk in filter(failures.get, walks):
        read_options.note(source, f"walk {walk.number} skipped: {failures[walk][0]}")
    return [walk for walk in walks if not failures[walk]]


def make_multiple_subjects_error(
    source: str, observation: str, walks: Sequence[Walk], can_force: bool
) -> MultipleSubjectsError:
    """Return an error that reports `observation` in `walks`, and suggests `--insist` if `can_force` is true."""
    cause = f"contains {observation}, in walks {format_walk_list(walks)}"
    remedy = "select one with --walk N" + (", or add --insist if they are the same subject" if can_force else "")
    return MultipleSubjectsError(source, cause, remedy, walks)


def has_overlapping_walks(walks: Sequence[Walk]) -> bool:
    """Return whether any two of `walks` overlap in time."""
    sorted_walks = sorted(walks, key=lambda walk: walk.start_s)
    return any(has_time_overlap(first, second) for first, second in pairwise(sorted_walks))
