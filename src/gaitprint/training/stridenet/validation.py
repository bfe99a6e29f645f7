"""The rank-1 validation metric of stridenet's training."""

from collections.abc import Sequence

import numpy as np

from gaitprint.datasets.entries import Entry


def compute_validation_rank1(scores: np.ndarray, entries: Sequence[Entry]) -> float:
    """Return the cross-view rank-1 accuracy in percent of `scores`, shape (walk_count, walk_count), for `entries`.

    Only probes with a mate in the gallery count. If no view has mates of other views' walks and impostors, the
    protocol is leave-one-out.
    """
    subject_ids, conditions, views = np.array([(entry.name, entry.condition, entry.view) for entry in entries]).T
    is_mated = subject_ids[:, None] == subject_ids
    is_cross_view = views[:, None] != views
    # Synchronized cameras record one walk from several views under the same condition label.
    is_synchronized = (conditions[:, None] == conditions) & is_cross_view

    def match_probes(is_comparable: np.ndarray, is_gallery: np.ndarray) -> np.ndarray:
        """Return whether the best `is_comparable` gallery walk is a mate, for each probe that has one."""
        is_candidate, is_mate = is_comparable[:, is_gallery], is_mated[:, is_gallery]
        is_independent = is_candidate & ~is_synchronized[:, is_gallery]
        # If all mates share the probe's condition, as when conditions are empty, the label does not identify a walk.
        is_candidate = np.where((is_independent & is_mate).any(axis=1, keepdims=True), is_independent, is_candidate)
        best_indices = np.where(is_candidate, scores[:, is_gallery], -np.inf).argmax(axis=1)
        return is_mate[np.arange(len(scores)), best_indices][(is_candidate & is_mate).any(axis=1)]

    gallery_views = [view for view in np.unique(views) if len(set(subject_ids[views == view])) > 1]
    hits = [hit for view in gallery_views for hit in match_probes(is_cross_view, views == view)]
    if not hits:
        hits = list(match_probes(~np.eye(len(scores), dtype=bool), np.ones(len(scores), bool)))
    return float(100 * np.mean(hits))
