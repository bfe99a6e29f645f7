"""The user's corrections to the walks of one clip, with a history that is undone one step at a time."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count

from gaitprint.clustering.groups import Group, Grouping
from gaitprint.clustering.identification import find_simultaneous_walks
from gaitprint.clustering.summaries import WalkSummary
from gaitprint.errors import GaitprintError, UsageError
from gaitprint.gallery.enrollment_checks import EnrollmentConflictError
from gaitprint.gallery.gallery import Gallery
from gaitprint.gallery.store import Enrolment
from gaitprint.scoring.error_rates import DEFAULT_FAR
from gaitprint.utils.subject_ids import normalize_subject_id
from gaitprint.web.schemas import Action, UndoStep


class StaleStepError(GaitprintError):
    """Raised when a step cannot be undone because it is not the latest, or its walks were changed elsewhere."""


@dataclass(frozen=True)
class WalkState:
    """The user's input for one walk.

    Attributes:
        enrolled_as: the subject under which the gallery has the walk.
        excluded_ids: the subjects that a search must not report for the walk.
        is_selected: whether the user selected or deselected the walk; None leaves the default.
    """

    enrolled_as: str | None = None
    excluded_ids: frozenset[str] = frozenset()
    is_selected: bool | None = None

    def replace_subject_id(self, old_id: str, new_id: str | None) -> WalkState:
        excluded_ids = (new_id if subject_id == old_id else subject_id for subject_id in self.excluded_ids)
        enrolled_as = new_id if self.enrolled_as == old_id else self.enrolled_as
        return replace(self, enrolled_as=enrolled_as, excluded_ids=frozenset(filter(None, excluded_ids)))


type _States = Mapping[WalkSummary, WalkState]


@dataclass
class _Step:
    description: UndoStep
    previous_states: _States
    new_states: _States


class ClipReview:
    """The clusters of one clip, their identification in `gallery`, and the user's corrections. Not thread-safe.

    Attributes:
        edit_count: incremented by every change, including a selection.
        label_edit_count: incremented by the changes that can alter a name.
    """

    def __init__(self, clusters: Grouping, gallery: Gallery, source: str) -> None:
        self._clusters = clusters
        self.edit_count = self.label_edit_count = 0
        self._gallery = gallery
        self._source = source
        self._walks_by_number = {walk.number: walk for walk in clusters.walks if walk.quality.usable}
        # `enrolled_as` is read from the gallery instead, because other clips and processes change it.
        self._states = dict.fromkeys(self._walks_by_number.values(), WalkState())
        self._history: list[_Step] = []
        self._step_ids = count(1)
        self._cached_grouping: tuple[object, Grouping] | None = None

    def identify_groups(self) -> Grouping:
        """Return the groups for the current gallery and corrections, with one group per identified subject."""
        revision = self._gallery.get_revision(), self.label_edit_count
        if self._cached_grouping is None or self._cached_grouping[0] != revision:
            exclusions = {walk: state.excluded_ids for walk, state in self._states.items()}
            self._cached_grouping = revision, self._clusters.identify_groups(self._gallery, DEFAULT_FAR, exclusions)
        return self._cached_grouping[1]

    def get_selection(self, walk: WalkSummary) -> bool | None:
        return self._states[walk].is_selected

    def has_enrolled_walk(self, group: Group) -> bool:
        return any(self._get_state(walk).enrolled_as for walk in group.walks)

    def select_walks(self, walk_numbers: Collection[int], is_selected: bool) -> None:
        for walk in self._get_walks(walk_numbers):
            self._states[walk] = replace(self._states[walk], is_selected=is_selected)
        self.edit_count += 1

    def enroll_walks(self, name: str, walk_numbers: Collection[int], allow_move: bool, force: bool) -> Enrolment:
        """Enroll `walk_numbers` as `name`, and rule `name` out for the walks of their groups that were deselected.

        Args:
            allow_move: whether a walk that is enrolled under another name moves to `name`, instead of being refused.
            force: skip the checks for multiple subjects and for a mistyped `name`.
        """
        subject_id = normalize_subject_id(name)
        walks = self._get_walks(walk_numbers)
        states = {walk: self._get_state(walk) for walk in self._states}
        changed_walks = [walk for walk in walks if states[walk].enrolled_as != subject_id]
        if not changed_walks:
            return Enrolment(subject_id, 0, len(walks))
        if not force:
            enrolled_walks = [walk for walk, state in states.items() if state.enrolled_as == subject_id]
            _check_not_simultaneous(subject_id, changed_walks, enrolled_walks)
        if not allow_move:
            self._gallery.validate_walks(subject_id, (walk.load() for walk in changed_walks))

        new_states = {walk: WalkState(subject_id, states[walk].excluded_ids - {subject_id}) for walk in walks}
        for walk in self._find_deselected_walks(walks):
            new_states[walk] = replace(states[walk], excluded_ids=states[walk].excluded_ids | {subject_id})
        self._run_step("enroll", subject_id, len(changed_walks), new_states, force)
        return Enrolment(subject_id, len(changed_walks), len(walks) - len(changed_walks))

    def exclude_subject(self, name: str, walk_numbers: Collection[int]) -> None:
        """Rule out `name` for `walk_numbers`, and remove those that are enrolled as `name` from the gallery."""
        subject_id = normalize_subject_id(name)
        new_states = {}
        for walk in self._get_walks(walk_numbers):
            state = self._get_state(walk)
            enrolled_as = None if state.enrolled_as == subject_id else state.enrolled_as
            new_states[walk] = WalkState(enrolled_as, state.excluded_ids | {subject_id})
        self._run_step("exclude", subject_id, len(new_states), new_states, force=True)

    def get_last_step(self) -> UndoStep | None:
        """Return the latest step that can be undone. Steps whose enrollments were changed elsewhere are dropped."""
        while self._history:
            step = self._history[-1]
            if all(self._get_state(walk).enrolled_as == state.enrolled_as for walk, state in step.new_states.items()):
                return step.description
            self._history.pop()
        return None

    def undo_step(self, step_id: int) -> None:
        """Restore the walks that step `step_id` changed. A repeated request raises `StaleStepError`."""
        if (last_step := self.get_last_step()) is None or last_step.id != step_id:
            cause = f"step {step_id} is not the latest, or its walks were changed elsewhere"
            raise StaleStepError(self._source, cause, "check the current result")
        self._apply_states(self._history[-1].previous_states, force=True)
        self._history.pop()

    def replace_subject_id(self, old_id: str, new_id: str | None) -> None:
        """Replace `old_id` with `new_id`. If that is None, also drop the steps that refer to the deleted subject."""

        def replace_in_states(states: _States) -> dict[WalkSummary, WalkState]:
            return {walk: state.replace_subject_id(old_id, new_id) for walk, state in states.items()}

        self._states = replace_in_states(self._states)
        self._history = [step for step in self._history if new_id or step.description.name != old_id]
        for step in self._history:
            step.previous_states, step.new_states = map(replace_in_states, (step.previous_states, step.new_states))
            if new_id and step.description.name == old_id:
                step.description.name = new_id
        self._cached_grouping = None

    def _get_state(self, walk: WalkSummary) -> WalkState:
        stored_walk = self._gallery.find_walk_by_digest(walk.digest)
        return replace(self._states[walk], enrolled_as=stored_walk.name if stored_walk else None)

    def _find_deselected_walks(self, walks: Collection[WalkSummary]) -> Iterator[WalkSummary]:
        """Yield the other walks that the user deselected in the groups of `walks` that have no enrolled walk."""
        for group in self.identify_groups():
            if not set(walks).isdisjoint(group.walks) and not self.has_enrolled_walk(group):
                yield from (walk for walk in group.walks if walk not in walks and self.get_selection(walk) is False)

    def _get_walks(self, walk_numbers: Collection[int]) -> list[WalkSummary]:
        if invalid_numbers := set(walk_numbers) - self._walks_by_number.keys():
            cause = f"has no usable walk {min(invalid_numbers)}"
            raise UsageError(self._source, cause, f"select `walks` from {sorted(self._walks_by_number)}")
        return [self._walks_by_number[number] for number in sorted(set(walk_numbers))]

    def _run_step(self, action: Action, subject_id: str, walk_count: int, new_states: _States, force: bool) -> None:
        previous_states = {walk: self._get_state(walk) for walk in new_states}
        self._apply_states(new_states, force)
        description = UndoStep(id=next(self._step_ids), action=action, name=subject_id, walk_count=walk_count)
        self._history.append(_Step(description, previous_states, new_states))

    def _apply_states(self, states: _States, force: bool) -> None:
        """Enroll, move and remove walks so that the gallery agrees with `states`, and store the rest of `states`."""
        new_walks_by_subject: dict[str, list[WalkSummary]] = {}
        subject_ids_by_walk_id: dict[int, str | None] = {}
        for walk, state in states.items():
            stored_walk = self._gallery.find_walk_by_digest(walk.digest)
            if state.enrolled_as == (stored_walk.name if stored_walk else None):
                continue
            if stored_walk:
                subject_ids_by_walk_id[stored_walk.id] = state.enrolled_as
            elif state.enrolled_as:
                new_walks_by_subject.setdefault(state.enrolled_as, []).append(walk)
        for subject_id, walks in new_walks_by_subject.items():
            self._gallery.enroll_walks(subject_id, (walk.load() for walk in walks), insist=force)
        if subject_ids_by_walk_id:
            self._gallery.reassign_walks(subject_ids_by_walk_id, insist=force)
        self._states |= {walk: replace(state, enrolled_as=None) for walk, state in states.items()}
        self.edit_count += 1
        self.label_edit_count += 1


def _check_not_simultaneous(subject_id: str, walks: list[WalkSummary], enrolled_walks: list[WalkSummary]) -> None:
    if pair := find_simultaneous_walks(walks, enrolled_walks):
        first_number, second_number = sorted(walk.number for walk in pair)
        cause = f"the people in walks {first_number} and {second_number} are in view at the same time"
        raise EnrollmentConflictError(subject_id, cause, "use a separate name for each, or set insist=true")
