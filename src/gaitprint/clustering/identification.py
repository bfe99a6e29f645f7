"""Identification of clustered walks. Only track and gait carry a name from one walk to another, never appearance."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from gaitprint.clustering.constraints import find_cannot_link_pairs, group_by_track
from gaitprint.clustering.summaries import WalkSummary
from gaitprint.gallery.gallery import Gallery
from gaitprint.gallery.identification import SearchOptions, build_empty_gallery_match, build_match
from gaitprint.methods import DEFAULT_METHOD
from gaitprint.methods.matcher import FeatureSet
from gaitprint.scoring.results import Match

type Exclusions = Mapping[WalkSummary, Collection[str]]
"""For each walk, the subject IDs that the user has ruled out."""

_MAX_FUSED_WALKS = 12
_MAX_CANDIDATES = 3


@dataclass(frozen=True, eq=False)
class _Decision:
    """The `match` of `walks`. If `is_enrolled`, its name comes from their enrollment instead of from the search."""

    walks: Sequence[WalkSummary]
    match: Match
    is_enrolled: bool = False


def identify_walks(
    gait_clusters: Iterable[Sequence[WalkSummary]], gallery: Gallery, target_fpir: float, exclusions: Exclusions
) -> dict[WalkSummary, Match]:
    """Return the match of each walk in `gait_clusters`. Walks that were fused in one search share one `Match` object.

    An enrolled walk has the name under which it is enrolled, and is never fused with walks that are not.
    """
    decisions = []
    for walks in gait_clusters:
        searcher = _ClusterSearcher(gallery, target_fpir)
        partitions: dict[tuple[str | None, frozenset[str]], list[WalkSummary]] = {}
        for walk in walks:
            stored_walk = gallery.find_walk_by_digest(walk.digest)
            key = (stored_walk.name, frozenset()) if stored_walk else (None, frozenset(exclusions.get(walk, ())))
            partitions.setdefault(key, []).append(walk)
        for (subject_id, excluded_ids), partition in partitions.items():
            if subject_id:
                match = replace(searcher.search_fused(partition), name=subject_id, reason=None, advice=None)
                decisions.append(_Decision(partition, match, is_enrolled=True))
            else:
                decisions += [_apply_exclusions(item, excluded_ids) for item in searcher.search_tracks(partition)]
    return {walk: decision.match for decision in _reject_simultaneous_matches(decisions) for walk in decision.walks}


class _ClusterSearcher:
    """Searches `gallery` with subsets of one cluster, and extracts the features of each walk only once."""

    def __init__(self, gallery: Gallery, target_fpir: float) -> None:
        self._gallery = gallery
        self._index = gallery.get_index()
        self._options = SearchOptions(_MAX_CANDIDATES, target_fpir, is_closed_set=False)
        self._get_features = cache(self._extract_features)

    def search_tracks(self, walks: Sequence[WalkSummary]) -> list[_Decision]:
        """Return one decision for all `walks`, or one per track if their tracks match different subjects."""
        tracks = [[walks[index] for index in indices] for indices in group_by_track(walks)]
        if self._index and len(tracks) > 1:
            decisions = [_Decision(track, self.search_fused(track)) for track in tracks]
            if len({decision.match.name for decision in decisions} - {None}) > 1:
                return decisions
        return [_Decision(walks, self.search_fused(walks))]

    def search_fused(self, walks: Sequence[WalkSummary]) -> Match:
        """Search with the fused features of the `_MAX_FUSED_WALKS` longest distinct `walks`."""
        unique_walks = {walk.digest: walk for walk in walks}.values()
        probes = sorted(unique_walks, key=lambda walk: -walk.frames)[:_MAX_FUSED_WALKS]
        longest_walk = probes[0].load()
        if self._index is None:
            return build_empty_gallery_match(longest_walk)
        self._gallery.validate_probe(longest_walk, self._index.config)
        options, get_qualities = self._options, self._gallery.get_recent_qualities
        feature_sets = [self._get_features(probe) for probe in probes]
        result = self._index.identify(feature_sets, options.max_candidates, options.target_fpir)
        return build_match(longest_walk, probes[0].quality, result, len(probes), (), get_qualities, options)

    def _extract_features(self, walk: WalkSummary) -> FeatureSet:
        assert self._index is not None
        config = self._index.config
        # The only descriptor of stridenet is its embedding.
        is_reusable = [(method.name, method.fingerprint) for method in config.methods] == [
            (DEFAULT_METHOD, walk.fingerprint)
        ]
        return (walk.embedding[None],) if is_reusable else config.extract_features(walk.load())


def _apply_exclusions(decision: _Decision, excluded_ids: Collection[str]) -> _Decision:
    subject_id = decision.match.name or decision.match.possibly
    return _reject_match(decision, f"{subject_id} was ruled out") if subject_id in excluded_ids else decision


def _reject_simultaneous_matches(decisions: Sequence[_Decision]) -> list[_Decision]:
    """Return `decisions` without the names that would put one subject in two tracks at the same time.

    Enrolled walks keep their name. Of the others, the match with the lowest estimated FPIR keeps it.
    """
    resolved_decisions = []
    accepted_walks: dict[tuple[str, int], list[WalkSummary]] = {}  # by subject ID and recording
    for decision in sorted(decisions, key=lambda decision: (not decision.is_enrolled, decision.match.chance or 0)):
        if subject_id := decision.match.name:
            recordings = {walk.recording for walk in decision.walks}
            other_walks = [walk for recording in recordings for walk in accepted_walks.get((subject_id, recording), ())]
            if not decision.is_enrolled and find_simultaneous_walks(decision.walks, other_walks):
                decision = _reject_match(decision, f"{subject_id} is another person who is in view at the same time")
            else:
                for walk in decision.walks:
                    accepted_walks.setdefault((subject_id, walk.recording), []).append(walk)
        resolved_decisions.append(decision)
    return resolved_decisions


def find_simultaneous_walks(
    walks: Sequence[WalkSummary], other_walks: Sequence[WalkSummary]
) -> tuple[WalkSummary, WalkSummary] | None:
    """Return one of `walks` and another walk of either sequence whose tracks are in view at the same time, or None."""
    all_walks = [*walks, *other_walks]
    for pair in find_cannot_link_pairs(all_walks, group_by_track(all_walks)):
        if min(pair) < len(walks):
            return all_walks[min(pair)], all_walks[max(pair)]
    return None


def _reject_match(decision: _Decision, reason: str) -> _Decision:
    """Return `decision` as unknown. Without `chance`, its top candidate is not reported as `possibly` either."""
    return replace(decision, match=replace(decision.match, name=None, chance=None, reason=reason, advice=None))
