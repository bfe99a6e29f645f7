"""Identification of probe walks: multi-sample fusion, the decision, and recommendations after a rejection."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.errors import UsageError
from gaitprint.gallery.binary_index import BinaryIndex
from gaitprint.gallery.store import NotEnrolledError, StoredWalk
from gaitprint.methods.classifiers import Descriptors
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.quality import Quality, assess
from gaitprint.scoring.recommendations import recommend_for_probe
from gaitprint.scoring.results import Candidate, IdentificationResult, Match
from gaitprint.scoring.search_index import SearchIndex
from gaitprint.scoring.track_fusion import TrackHistory
from gaitprint.utils.steps import Steps, call_in_steps

if TYPE_CHECKING:
    from gaitprint.gallery.gallery import Gallery

AnyIndex = SearchIndex | BinaryIndex
QualityLookup = Callable[[str, int], Sequence[Quality]]
"""Maps (subject_id, walk_count) to the qualities of that subject's most recent enrolled walks."""
EMPTY_GALLERY_REASON = "nobody is enrolled"
_RECOMMENDATION_WALK_COUNT = 6
"""Number of the top candidate's most recent walks that a recommendation is based on."""
_MAX_BOX_OFFSET_HEIGHTS = 0.02
"""Skipping frames moves a box by about a pixel, because each crop is placed from the previous mask."""


@dataclass(frozen=True)
class SearchOptions:
    """The `top`, `far` and `closed` arguments of `Gallery.identify`."""

    max_candidates: int
    target_fpir: float
    is_closed_set: bool

    def __post_init__(self) -> None:
        if self.max_candidates < 1:
            raise UsageError("top", f"must be at least 1, got {self.max_candidates}", "request one or more candidates")


class WalkIdentifier:
    """Identifies the walks of one stream in order, each together with the earlier walks of its track."""

    def __init__(self, gallery: Gallery, options: SearchOptions, read_options: Reading) -> None:
        self._gallery = gallery
        self._options = options
        self._read_options = read_options
        # Keyed by method fingerprints, because the gallery's method can change during a stream.
        self._histories: dict[tuple[str, ...], TrackHistory] = {}

    def identify_walk(self, walk: Walk, follows_switch: bool) -> Steps[Match]:
        """Search the current gallery for `walk`. If `follows_switch`, its track's earlier walks are not pooled."""
        self._gallery.validate_probe(walk, self._gallery.matcher_config)
        quality, options = assess(walk), self._options
        descriptors_by_fingerprint: dict[str, Descriptors] = {}
        # The gallery can change between two steps, so it is read again after the last.
        while True:
            yield
            if (index := self._gallery.get_index()) is None:
                return build_empty_gallery_match(walk)
            methods = [
                method for method in index.config.methods if method.fingerprint not in descriptors_by_fingerprint
            ]
            if not methods:
                break
            descriptors_by_fingerprint[methods[0].fingerprint] = yield from call_in_steps(methods[0].describe, walk)

        fingerprints = tuple(method.fingerprint for method in index.config.methods)
        if fingerprints not in self._histories:
            self._histories[fingerprints] = TrackHistory(index.config)
        history = self._histories[fingerprints]
        if follows_switch:
            history.remove_track(walk.source, walk.track)
        feature_set = tuple(descriptors_by_fingerprint[fingerprint] for fingerprint in fingerprints)
        result = index.identify([feature_set], options.max_candidates, options.target_fpir)
        feature_sets = history.add_walk(walk.source, walk.track, feature_set) if quality.usable else [feature_set]
        if len(feature_sets) > 1:
            fused_result = index.identify(feature_sets, options.max_candidates, options.target_fpir)
            # After an unnoticed identity switch, the earlier walks alone would decide the name.
            if fused_result.candidates[0].name == result.candidates[0].name:
                result = fused_result
            else:
                feature_sets = [feature_set]
        warn_if_enrolled(self._gallery, walk, self._read_options, result.candidates[0])
        get_qualities = self._gallery.get_recent_qualities
        return build_match(walk, quality, result, len(feature_sets), quality.faults, get_qualities, options)


def warn_if_enrolled(gallery: Gallery, walk: Walk, read_options: Reading, candidate: Candidate | None = None) -> None:
    """Warn of a self-match if `walk` is enrolled in `gallery`.

    Args:
        candidate: the top candidate, if `walk` may have been read with frames skipped. That changes its digest, so its
            trajectory is compared with that of the candidate's walk.
    """
    enrolled: StoredWalk | Candidate | None = gallery.find_walk_by_digest(walk.digest)
    if not enrolled and candidate and walk.from_video:
        with suppress(NotEnrolledError):  # another process may have removed the walk
            enrolled = candidate if _has_same_trajectory(walk, gallery.load_walk(candidate.walk_id)) else None
    if enrolled:
        message = f"walk {walk.number} is itself enrolled as {enrolled.name}, so the result is a self-match"
        read_options.note(walk.source, message)


def _has_same_trajectory(first: Walk, second: Walk) -> bool:
    """Return whether most frames of `first` have a frame in `second` with the same time and nearly the same box."""
    if first.boxes_xyxy is None or second.boxes_xyxy is None:
        return False
    _, first_indices, second_indices = np.intersect1d(first.times_s, second.times_s, return_indices=True)
    offsets_px: np.ndarray = first.boxes_xyxy[first_indices] - second.boxes_xyxy[second_indices]
    max_offsets_px = np.abs(offsets_px).max(axis=1)
    is_same_box = max_offsets_px < _MAX_BOX_OFFSET_HEIGHTS * (first.height_px or 0)
    return bool(np.count_nonzero(is_same_box) > first.frames / 2)


def identify_single_subject(
    walks: Sequence[Walk], index: AnyIndex | None, get_qualities: QualityLookup, options: SearchOptions
) -> Iterator[Match]:
    """Fuse the usable `walks` (all of them if none is usable) into one search, and yield its result for each walk."""
    if index is None or not walks:
        yield from map(build_empty_gallery_match, walks)
        return
    qualities = [assess(walk) for walk in walks]
    usable_walks = [walk for walk, quality in zip(walks, qualities, strict=True) if quality.usable]
    unique_walks = {walk.digest: walk for walk in usable_walks or walks}.values()
    feature_sets = [index.config.extract_features(walk) for walk in unique_walks]
    result = index.identify(feature_sets, options.max_candidates, options.target_fpir)
    for walk, quality in zip(walks, qualities, strict=True):
        quality_failures = () if usable_walks else quality.faults
        yield build_match(walk, quality, result, len(feature_sets), quality_failures, get_qualities, options)


def build_match(
    walk: Walk,
    quality: Quality,
    result: IdentificationResult,
    sample_count: int,
    quality_failures: Sequence[str],
    get_qualities: QualityLookup,
    options: SearchOptions,
) -> Match:
    """Build the `Match` of `walk` from the search `result` of `sample_count` fused walks.

    In open-set identification, the first of `quality_failures` takes precedence as the rejection reason.
    """
    top_candidate = result.candidates[0]
    rejection_reason = None if options.is_closed_set else next(iter(quality_failures), result.rejection_reason)
    recommendation = None
    # The reasons for a quality failure or a missing calibration already include a remedy.
    if rejection_reason and not quality_failures and result.estimated_fpir is not None:
        enrolled_qualities = get_qualities(top_candidate.name, _RECOMMENDATION_WALK_COUNT)
        recommendation = recommend_for_probe(quality, enrolled_qualities, top_candidate.name)
    return Match(
        walk=walk,
        name=None if rejection_reason else top_candidate.name,
        score=top_candidate.score,
        candidates=result.candidates,
        quality=quality,
        likeness=result.similarity,
        threshold=result.threshold,
        reason=rejection_reason,
        chance=result.estimated_fpir,
        advice=recommendation,
        pooled=sample_count,
    )


def build_empty_gallery_match(walk: Walk) -> Match:
    return Match(walk, None, None, (), assess(walk), reason=EMPTY_GALLERY_REASON, advice="enroll a subject first")
