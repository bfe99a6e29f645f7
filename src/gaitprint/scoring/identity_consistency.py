"""Detection of clips of different subjects among those enrolled under one subject ID."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.features.body_parts import BODY_PART_ROWS, CHEST, HEAD, SHINS, compute_soft_iou
from gaitprint.features.resampling import resample_walk
from gaitprint.methods import DEFAULT_METHOD
from gaitprint.methods.base import Method
from gaitprint.scoring.backend import ScoreBackend
from gaitprint.scoring.model_prior import ModelPrior
from gaitprint.scoring.part_similarity import compute_extremity_excesses
from gaitprint.scoring.pretrained import load_impostor_model, load_weights
from gaitprint.utils.linalg import compute_intra_similarities, l2_normalize

_MIN_MATED_SIMILARITY = 0.26
"""The cosine similarity of mated stridenet embeddings from one view is nearly always higher, even with a coat."""
_MIN_MATED_Z_BY_VIEW_DIFFERENCE = (0.2, 0.3), (1.95, 1.2)
"""Mated clips nearly always score higher if their clothing and direction are the same."""
_MAX_NON_MATED_SIMILARITY = 0.54
"""A low z-score at a higher similarity indicates a camera that raises all similarities, and is no evidence."""
_MIN_MATED_EXTREMITY_OVERLAP = 0.735
"""The mean overlap of head and shins, which clothing changes least, at a similarity of `_REFERENCE_SIMILARITY`."""
_REFERENCE_SIMILARITY = 0.35
_OVERLAP_PER_SIMILARITY = 0.25
_MAX_MATED_SIMILARITY_DROP = 0.42
"""A pair of clips is non-mated only if its similarity is this far below the similarity of the walks within a clip."""
_MARGIN_SCALE = 10
"""Puts the margins on one scale: a difference of 0.1 in similarity or overlap counts as a z-score of 1."""
_OUTLIER_TOLERANCE_RAMP = (1, 16), (0, 0.6)
"""Maps a number of pairs to a tolerance on their mean margin, since many clips of one subject include outliers."""
# Signs of a coat, with which mated clips have low z-scores.
_MIN_COAT_EXTREMITY_EXCESS = 0.2
_MIN_UNCHANGED_OVERLAP = 0.8
_HOOD_OVERLAP_TOLERANCE = 0.04
_MIN_COAT_CHEST_OVERLAP_DEFICIT = 0.2
_MIN_COAT_LOG_AREA_DIFFERENCE = 0.05
_MIN_LONG_COAT_LOG_AREA_DIFFERENCE = 0.25
# Differences in `_measure_capture_conditions`.
_MAX_COMPARABLE_VIEW_DIFFERENCE = 0.3
_MAX_COMPARABLE_LOG_HEIGHT_DIFFERENCE = 0.3
_TRUNK_ROWS = slice(14, 44)


@dataclass(frozen=True, eq=False)
class ClipEmbeddings:
    """The `walks` of one clip and their `embeddings`, shape (walk_count, feature_count)."""

    walks: Sequence[Walk]
    embeddings: np.ndarray

    @cached_property
    def mean_silhouette(self) -> np.ndarray:
        return np.mean([resample_walk(walk).mean(axis=0) for walk in self.walks], axis=0)

    @cached_property
    def capture_conditions(self) -> np.ndarray:
        return np.mean([_measure_capture_conditions(walk) for walk in self.walks], axis=0)


def cluster_clips_by_subject(clips: Sequence[ClipEmbeddings], method: Method) -> list[list[int]]:
    """Return the indices of `clips` in clusters of clearly different subjects; one cluster if there is no evidence."""
    if len(clips) < 2 or method.name != DEFAULT_METHOD:  # the thresholds apply only to stridenet's embeddings
        return [list(range(len(clips)))]
    conditions = np.array([clip.capture_conditions for clip in clips]).T
    view_differences, height_differences, direction_differences, input_differences = map(
        _compute_differences, conditions
    )
    is_comparable = (
        (view_differences < _MAX_COMPARABLE_VIEW_DIFFERENCE)
        & (height_differences < _MAX_COMPARABLE_LOG_HEIGHT_DIFFERENCE)
        & (input_differences == 0)
    )
    min_z_scores = np.interp(view_differences, *_MIN_MATED_Z_BY_VIEW_DIFFERENCE)
    min_z_scores[direction_differences == 1] = -np.inf  # in video, mated walks in opposite directions score low
    margins = _compute_mated_margins(clips, method, min_z_scores)
    clusters = [[index] for index in range(len(clips))]
    # Average linkage over the comparable pairs. Clusters without such a pair have a linkage of 0, so they are merged.
    margin_sums, pair_counts = margins * is_comparable, is_comparable.astype(float)
    while len(clusters) > 1:
        linkages = np.where(pair_counts > 0, margin_sums / np.maximum(pair_counts, 1), 0.0)
        linkages += np.interp(pair_counts, *_OUTLIER_TOLERANCE_RAMP)
        np.fill_diagonal(linkages, -np.inf)
        target, source = sorted(np.unravel_index(linkages.argmax(), linkages.shape))
        if linkages[target, source] < 0:
            break
        clusters[target] += clusters.pop(source)
        margin_sums = _merge_matrix_entries(margin_sums, target, source)
        pair_counts = _merge_matrix_entries(pair_counts, target, source)
    return clusters


def _merge_matrix_entries(matrix: np.ndarray, target: int, source: int) -> np.ndarray:
    """Add row and column `source` of `matrix` to `target` in place, and return a copy without `source`."""
    matrix[target] += matrix[source]
    matrix[:, target] += matrix[:, source]
    return np.delete(np.delete(matrix, source, axis=0), source, axis=1)


def _compute_mated_margins(clips: Sequence[ClipEmbeddings], method: Method, min_z_scores: np.ndarray) -> np.ndarray:
    """Return a margin for each pair of `clips`, which is negative if the pair shows different subjects."""
    embeddings = [clip.embeddings for clip in clips]
    means = np.array([l2_normalize(rows).mean(axis=0) for rows in embeddings])
    similarities = l2_normalize(means) @ l2_normalize(means).T
    silhouettes = np.array([clip.mean_silhouette for clip in clips])
    overlaps = (_compute_part_overlaps(silhouettes, HEAD) + _compute_part_overlaps(silhouettes, SHINS)) / 2
    has_matching_extremities = compute_extremity_excesses(means, means) > _MIN_COAT_EXTREMITY_EXCESS
    has_coat = _detect_trunk_changes(silhouettes) & has_matching_extremities
    min_overlaps = _MIN_MATED_EXTREMITY_OVERLAP - _OVERLAP_PER_SIMILARITY * (similarities - _REFERENCE_SIMILARITY)
    min_overlaps -= _HOOD_OVERLAP_TOLERANCE * has_coat
    margins = _MARGIN_SCALE * np.minimum(similarities - _MIN_MATED_SIMILARITY, overlaps - min_overlaps)

    # A Gaussian prior, like a location margin, gives mated pairs low z-scores too.
    if impostor_model := load_impostor_model(method):
        prior = ModelPrior(impostor_model.add_margins(-impostor_model.location_margin, scale_margin=0))
        backend = ScoreBackend(prior, load_weights(method), enrolled={}, unlabeled=np.empty((0, 0)))
        samples = backend.pool_samples(embeddings)
        z_scores = backend.compare_pooled(samples, samples, has_camera_margin=False).z_scores
        z_margins = np.maximum(z_scores - min_z_scores, _MARGIN_SCALE * (similarities - _MAX_NON_MATED_SIMILARITY))
        margins = np.where(has_coat, margins, np.minimum(margins, z_margins))

    walk_counts = np.array(list(map(len, embeddings)))
    intra_similarities = np.where(walk_counts > 1, compute_intra_similarities(means, walk_counts), 1)
    drops = np.minimum.outer(intra_similarities, intra_similarities) - means @ means.T
    return np.maximum(margins, _MARGIN_SCALE * (_MAX_MATED_SIMILARITY_DROP - drops))


def _detect_trunk_changes(silhouettes: np.ndarray) -> np.ndarray:
    """Return, for each pair of the mean `silhouettes`, whether their trunks differ more than their extremities."""
    head, chest, shins = (_compute_part_overlaps(silhouettes, part) for part in (HEAD, CHEST, SHINS))
    has_same_shins = (shins > _MIN_UNCHANGED_OVERLAP) & (chest < shins)
    has_same_head = (head > _MIN_UNCHANGED_OVERLAP) & (chest < shins - _MIN_COAT_CHEST_OVERLAP_DEFICIT)
    # A long, hooded coat changes the extremities too.
    area_differences = _compute_differences(np.log1p(silhouettes[:, _TRUNK_ROWS].sum(axis=(1, 2))))
    has_larger_trunk = area_differences > np.maximum(_MIN_LONG_COAT_LOG_AREA_DIFFERENCE, 1 - (head + shins) / 2)
    return (has_same_shins | has_same_head) & (area_differences > _MIN_COAT_LOG_AREA_DIFFERENCE) | has_larger_trunk


def _compute_part_overlaps(silhouettes: np.ndarray, part: str) -> np.ndarray:
    masks = silhouettes[:, BODY_PART_ROWS[part]]
    return compute_soft_iou(masks[:, None], masks)


def _compute_differences(values: np.ndarray) -> np.ndarray:
    return np.abs(np.subtract.outer(values, values))


def _measure_capture_conditions(walk: Walk) -> tuple[float, float, bool, bool]:
    """Return the view, the log height in pixels, whether `walk` goes right in a video, and `walk.from_video`.

    The view is the log horizontal standard deviation of the shins, which is smallest in a frontal view.
    """
    shin_profile = walk.silhouettes[:, BODY_PART_ROWS[SHINS]].sum(axis=(0, 1)) + 1e-3
    shin_std = np.sqrt(np.cov(np.arange(len(shin_profile)), aweights=shin_profile, bias=True))
    is_rightward = walk.mirrored and walk.from_video
    return float(np.log(shin_std)), float(np.log(walk.height_px or 1)), is_rightward, walk.from_video
