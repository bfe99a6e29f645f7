"""Tracking of people in foreground masks, which do not say who is who."""

from dataclasses import dataclass, field
from itertools import count

import numpy as np

from gaitprint.core.silhouettes import PersonMask, extract_person_mask
from gaitprint.preprocessing.tracking.base import TRACK_TIMEOUT_S

_MAX_PEOPLE = 64
_MIN_HEIGHT_PX = 16
_MIN_WIDTH_HEIGHTS = 0.5
"""Boxes are widened to this, so that they overlap between frames regardless of the gait phase."""
_MIN_MATCH_IOU = 0.15
_MIN_MERGED_COVERAGE = 0.3
_MIN_MERGED_HEIGHT_RATIO = 0.45  # a shorter region that joins a person is a detached body part
_MAX_MERGED_S = 3.0
"""Two people who overlap for longer cannot be told apart from their extrapolated positions."""
_VELOCITY_TIME_CONSTANT_S = 0.4


@dataclass
class _RegionState:
    """The last box of a track, at `last_seen_s`, and its velocity in pixels per second."""

    box_xyxy: np.ndarray
    last_seen_s: float
    expiry_s: float
    is_at_edge: bool
    velocity_xy: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def predict_box(self, time_s: float) -> np.ndarray:
        return self.box_xyxy + np.tile(self.velocity_xy, 2) * (time_s - self.last_seen_s)


class ForegroundLinker:
    """Splits each foreground mask into people and numbers them consistently, by overlap with extrapolated boxes."""

    def __init__(self) -> None:
        self._states: dict[int, _RegionState] = {}
        self._track_numbers = count(1)

    def link_people(self, foreground: np.ndarray, time_s: float) -> dict[int, PersonMask]:
        """Return the people in the bool mask `foreground` by track number, omitting those who touch each other."""
        from scipy.optimize import linear_sum_assignment

        self._states = {number: state for number, state in self._states.items() if time_s <= state.expiry_s}
        people = _split_people(foreground)
        boxes = np.array([_widen_box(person) for person in people]).reshape(-1, 4)
        numbers, states = list(self._states), list(self._states.values())
        predicted_boxes = np.array([state.predict_box(time_s) for state in states]).reshape(-1, 4)
        intersections = _compute_areas(_intersect_boxes(predicted_boxes[:, None], boxes[None]))
        predicted_areas = _compute_areas(predicted_boxes)[:, None]
        ious = intersections / (predicted_areas + _compute_areas(boxes) - intersections)
        pairs = zip(*linear_sum_assignment(ious, maximize=True), strict=True)
        row_by_column = {column: row for row, column in pairs if ious[row, column] >= _MIN_MATCH_IOU}

        merged_columns = set()
        for row in set(range(len(states))) - set(row_by_column.values()):
            state = states[row]
            height_ratios = np.ptp(state.box_xyxy[1::2]) / np.ptp(boxes[:, 1::2], axis=1)
            is_covering = intersections[row] > _MIN_MERGED_COVERAGE * predicted_areas[row]
            columns = np.flatnonzero(is_covering & (height_ratios > _MIN_MERGED_HEIGHT_RATIO)).tolist()
            merged_columns.update(columns)
            for merged in [states[row_by_column.get(column, row)] for column in columns] + [state] * bool(columns):
                merged.expiry_s = min(time_s + TRACK_TIMEOUT_S, merged.last_seen_s + _MAX_MERGED_S)
            if state.is_at_edge and not columns:  # whoever enters there next may be someone else
                del self._states[numbers[row]]

        people_by_number = {}
        for column, person in enumerate(people):
            if column not in merged_columns:
                number = numbers[row_by_column[column]] if column in row_by_column else next(self._track_numbers)
                self._update_state(number, boxes[column], time_s, is_touching_edge(person, foreground.shape))
                people_by_number[number] = person
        return people_by_number

    def _update_state(self, number: int, box_xyxy: np.ndarray, time_s: float, is_at_edge: bool) -> None:
        state = _RegionState(box_xyxy, time_s, time_s + TRACK_TIMEOUT_S, is_at_edge)
        if previous := self._states.get(number):
            elapsed_s = time_s - previous.last_seen_s
            error_xy = (box_xyxy - previous.predict_box(time_s)).reshape(2, 2).mean(axis=0)
            state.velocity_xy = previous.velocity_xy + error_xy / (elapsed_s + _VELOCITY_TIME_CONSTANT_S)
        self._states[number] = state


def is_touching_edge(person: PersonMask, image_shape: tuple[int, ...]) -> bool:
    left, top, right, bottom = person.box
    return min(left, top, image_shape[1] - right, image_shape[0] - bottom) < 1


def _split_people(foreground: np.ndarray) -> list[PersonMask]:
    """Return the people in `foreground`, largest first, each with their detached body parts."""
    remaining = foreground.astype(np.uint8)
    people: list[PersonMask] = []
    while len(people) < _MAX_PEOPLE and (person := extract_person_mask(remaining)):
        left, top, right, bottom = person.box
        remaining[top:bottom, left:right][person.mask > 0] = 0
        people.append(person)
    return [person for person in people if len(person.mask) >= _MIN_HEIGHT_PX]


def _widen_box(person: PersonMask) -> np.ndarray:
    left, top, right, bottom = person.box
    margin = max(0, _MIN_WIDTH_HEIGHTS * (bottom - top) - (right - left)) / 2
    return np.array([left - margin, top, right + margin, bottom])


def _intersect_boxes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    top_left: np.ndarray = np.maximum(first, second)[..., :2]
    bottom_right: np.ndarray = np.minimum(first, second)[..., 2:]
    return np.concatenate([top_left, bottom_right], -1)


def _compute_areas(boxes_xyxy: np.ndarray) -> np.ndarray:
    return (boxes_xyxy[..., 2:] - boxes_xyxy[..., :2]).clip(0).prod(axis=-1)
