"""Clothing color comparison between the walks of one recording. Walk files and galleries never store the colors."""

from collections.abc import Mapping, Sequence

import numpy as np

from gaitprint.core.walk import Walk

_MAX_SAME_APPEARANCE_DISTANCE = 14.0  # gray levels
_TOLERANCE_DECAY_EXPONENT = 0.25  # a median over more walks has less noise, so its tolerance is lower
_MIN_DISTANCE_TOLERANCE = 9.0  # gray levels
_MAX_SAME_TRACK_DISTANCE = 26.0  # gray levels; the front and back of one person differ by up to 24
_NOISE_FLOOR = 20.0  # gray levels; darker colors are dominated by noise
_CHROMA_WEIGHT = 3.0  # illumination affects chroma less than brightness
_BRIGHTNESS_WEIGHT = 0.7
_BRIGHTNESS_OFFSET = 5  # gray levels; keeps the illumination ratio finite for black
_MAX_ILLUMINATION_RATIO = 1.33
_MAX_TRACK_ILLUMINATION_RATIO = 2.0  # within one track, a person may turn from a light source
_MAX_REFERENCES = 20
"""Segments per appearance ID, and walks per segment. The limit keeps the cost per walk constant in long recordings."""


def compute_appearance_distance(
    first: np.ndarray, second: np.ndarray, max_illumination_ratio: float = _MAX_ILLUMINATION_RATIO
) -> np.ndarray:
    """Return the larger of the upper-body and lower-body color distances between `first` and `second`.

    Both are mean BGR colors of shape (..., 2, 3). Illumination is compensated up to `max_illumination_ratio`.
    """
    first_brightness = first.mean(axis=(-2, -1), keepdims=True) + _BRIGHTNESS_OFFSET
    second_brightness = second.mean(axis=(-2, -1), keepdims=True) + _BRIGHTNESS_OFFSET
    gain = np.sqrt((first_brightness / second_brightness).clip(1 / max_illumination_ratio, max_illumination_ratio))
    difference = first / gain - second * gain
    brightness_difference = difference.mean(axis=-1, keepdims=True)
    chroma_distance = np.linalg.norm(difference - brightness_difference, axis=-1)
    return (_BRIGHTNESS_WEIGHT * np.abs(brightness_difference[..., 0]) + chroma_distance).max(axis=-1)


def compute_appearance_features(colors: np.ndarray) -> np.ndarray:
    """Map BGR `colors`, shape (walk_count, 4, 3), to features for Euclidean comparison, shape (walk_count, 16)."""
    log_colors = np.log(colors + _NOISE_FLOOR)
    brightness = log_colors.mean(axis=2, keepdims=True)
    chroma = _CHROMA_WEIGHT * (log_colors - brightness)
    return np.concatenate([brightness, chroma], axis=2).reshape(len(colors), -1)


def assign_appearance_ids(walks: Sequence[Walk]) -> list[int]:
    """Return an appearance ID for each of the `walks` of one clip. IDs differ where clothing colors clearly differ.

    The walks of a track are compared with other tracks as a set, because a person who turns shows sides that differ in
    color and illumination. A walk without `colors`, such as one loaded from a walk file, keeps its `appearance_id`.
    """
    colors = {
        index: walk.colors.reshape(2, -1, 3).mean(axis=1) for index, walk in enumerate(walks) if walk.colors is not None
    }
    appearance_ids = [walk.appearance_id for walk in walks]
    references_by_id: list[list[np.ndarray]] = []
    for segment in sorted(_split_tracks(walks, colors), key=len, reverse=True):
        segment_colors = np.array([colors[index] for index in segment[-_MAX_REFERENCES:]])
        max_distance = max(
            _MAX_SAME_APPEARANCE_DISTANCE / len(segment) ** _TOLERANCE_DECAY_EXPONENT, _MIN_DISTANCE_TOLERANCE
        )
        matching_ids = (
            candidate_id
            for candidate_id, references in enumerate(references_by_id)
            if _compute_segment_distance(segment_colors, np.array(references)) <= max_distance
        )
        appearance_id = next(matching_ids, len(references_by_id))
        if appearance_id == len(references_by_id):
            references_by_id.append([segment_colors])
        elif len(segment_colors) == len(references_by_id[appearance_id][0]):  # a shorter segment shows fewer sides
            # Appends until the list is full, then overwrites the last entry.
            references_by_id[appearance_id][_MAX_REFERENCES - 1 :] = [segment_colors]
        for index in segment:
            appearance_ids[index] = appearance_id
    return appearance_ids


def _split_tracks(walks: Sequence[Walk], colors: Mapping[int, np.ndarray]) -> list[list[int]]:
    """Group the indices of `colors` by the track of `walks`, and split each track at an apparent identity switch."""
    segments: list[list[int]] = []
    segment_by_track: dict[int, list[int]] = {}
    for index, walk_colors in colors.items():
        segment = segment_by_track.get(walks[index].track, [])
        earlier_colors = np.reshape([colors[earlier] for earlier in segment[-_MAX_REFERENCES:]], (-1, 2, 3))
        distances = compute_appearance_distance(earlier_colors, walk_colors, _MAX_TRACK_ILLUMINATION_RATIO)
        if distances.min(initial=np.inf) > _MAX_SAME_TRACK_DISTANCE:
            segment = segment_by_track[walks[index].track] = []
            segments.append(segment)
        segment.append(index)
    return segments


def _compute_segment_distance(colors: np.ndarray, references: np.ndarray) -> float:
    """Return the largest distance from the segment `colors`, shape (walk_count, 2, 3), to any of `references`.

    The distance to one reference segment is the median distance from a walk to that segment's nearest walk.
    """
    distances = compute_appearance_distance(colors[:, None, None], references)
    return float(np.median(distances.min(axis=2), axis=0).max())
