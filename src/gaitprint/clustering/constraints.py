"""Clustering cues other than gait: must-link tracks, cannot-link time overlap, and appearance similarity."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gaitprint.clustering.summaries import WalkSummary
from gaitprint.core.appearance import compute_appearance_features
from gaitprint.core.intervals import has_time_overlap

# Euclidean distances between appearance features that give the full bonus, no bonus, and the full penalty.
_MATCH_DISTANCE = 0.6
_NEUTRAL_DISTANCE = 1.2
_MISMATCH_DISTANCE = 1.8
_IMPOSTOR_DISTANCE_QUANTILE = 0.25
"""An appearance distance gives no bonus if this fraction of simultaneously visible pairs is at least as close."""
_DEFAULT_BONUS_Z = 0.6
_MAX_BONUS_Z = 3.0
_MISMATCH_PENALTY_Z = 1.5
_MIN_MATED_PAIRS = 8
_MAX_SAMPLED_PAIRS = 60
# Median gait z-scores between the walks of one track that give the maximum and the default bonus.
_WEAK_GAIT_SCORE = 1.5
_STRONG_GAIT_SCORE = 4.0
_NO_RECORDING = -1
_COLORS_SHAPE = (4, 3)


class _TrackInterval(NamedTuple):
    recording: int
    start_s: float
    end_s: float
    first_walk_index: int


def group_by_track(walks: Sequence[WalkSummary]) -> list[list[int]]:
    """Return the indices into `walks` of each track."""
    tracks: dict[tuple[int, int], list[int]] = {}
    for index, walk in enumerate(walks):
        tracks.setdefault((walk.recording, walk.track), []).append(index)
    return list(tracks.values())


def find_cannot_link_pairs(walks: Sequence[WalkSummary], tracks: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    """Return a pair of indices into `walks` for every two `tracks` that overlap in time within a recording."""
    intervals = [
        _TrackInterval(
            recording=walks[indices[0]].recording,
            start_s=min(walks[index].start_s for index in indices),
            end_s=max(walks[index].end_s for index in indices),
            first_walk_index=indices[0],
        )
        for indices in tracks
    ]
    pairs: list[tuple[int, int]] = []
    active: list[_TrackInterval] = []
    for interval in sorted(intervals):
        active = [
            other for other in active if other.recording == interval.recording and has_time_overlap(other, interval)
        ]
        pairs += [(other.first_walk_index, interval.first_walk_index) for other in active]
        active.append(interval)
    return pairs


class AppearanceModel:
    """Converts appearance distances to z-score bonuses, with parameters estimated per recording.

    The bonus is largest where gait scores are low even within a track, as in small or jerky video. It is zero where
    simultaneously visible subjects have similar clothing, such as uniforms.

    Args:
        compute_pair_z_scores: maps two arrays of indices into `walks` to the gait z-score of each pair.
    """

    def __init__(
        self, walks: Sequence[WalkSummary], compute_pair_z_scores: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> None:
        self.recording_ids = np.array([_NO_RECORDING if walk.colours is None else walk.recording for walk in walks])
        colors = np.array([walk.colours or np.zeros(_COLORS_SHAPE) for walk in walks], np.float32)
        self.features = compute_appearance_features(colors)
        slot_count = self.recording_ids.max() + 2  # the last slot is indexed by _NO_RECORDING
        self._max_bonuses = np.full(slot_count, _DEFAULT_BONUS_Z)
        self._neutral_distances = np.full(slot_count, _NEUTRAL_DISTANCE)

        tracks = group_by_track(walks)
        mated_pairs = [pair for indices in tracks for pair in pairwise(indices)]
        for recording_id, (first, second) in self._sample_pairs_by_recording(mated_pairs, _MIN_MATED_PAIRS):
            median_score = np.median(compute_pair_z_scores(first, second))
            self._max_bonuses[recording_id] = np.interp(
                median_score, (_WEAK_GAIT_SCORE, _STRONG_GAIT_SCORE), (_MAX_BONUS_Z, _DEFAULT_BONUS_Z)
            )

        impostor_pairs = find_cannot_link_pairs(walks, tracks)
        for recording_id, (first, second) in self._sample_pairs_by_recording(impostor_pairs, min_count=1):
            distances = np.linalg.norm(self.features[first] - self.features[second], axis=1)
            impostor_distance = np.quantile(distances, _IMPOSTOR_DISTANCE_QUANTILE)
            self._neutral_distances[recording_id] = min(_NEUTRAL_DISTANCE, impostor_distance)

    def compute_bonuses(self, distances: np.ndarray, recording_ids: np.ndarray) -> np.ndarray:
        """Return a z-score bonus (negative for a mismatch) for each of `distances`, one row per `recording_ids`."""
        neutral_distances = self._neutral_distances[recording_ids, None]
        match_weights = ((neutral_distances - distances) / (_NEUTRAL_DISTANCE - _MATCH_DISTANCE)).clip(0, 1)
        mismatch_weights = np.interp(distances, (_NEUTRAL_DISTANCE, _MISMATCH_DISTANCE), (0, 1))
        return match_weights * self._max_bonuses[recording_ids, None] - mismatch_weights * _MISMATCH_PENALTY_Z

    def _sample_pairs_by_recording(self, pairs: list[tuple[int, int]], min_count: int) -> list[tuple[int, np.ndarray]]:
        """Return each recording ID that has at least `min_count` of `pairs`, with a subsample of shape (2, count)."""
        pairs_by_recording: dict[int, list[tuple[int, int]]] = {}
        for pair in pairs:
            pairs_by_recording.setdefault(int(self.recording_ids[pair[0]]), []).append(pair)
        samples = []
        for recording_id, recording_pairs in pairs_by_recording.items():
            if recording_id >= 0 and len(recording_pairs) >= min_count:
                step = 1 + len(recording_pairs) // _MAX_SAMPLED_PAIRS
                samples.append((recording_id, np.array(recording_pairs[::step]).T))
        return samples
