"""Multi-sample fusion: selection of the earlier walks of a track to aggregate with a new walk."""

from collections import OrderedDict, deque

from gaitprint.methods.matcher import FeatureSet, MatcherConfig
from gaitprint.scoring.backend import ScoreBackend
from gaitprint.scoring.error_rates import MAX_FAR
from gaitprint.scoring.search_index import verify_probes

_MAX_WALKS_PER_TRACK = 8
_MAX_TRACKS = 64
_MAX_SAME_TRACK_FMR = 0.1
"""A higher estimated FMR against the track's earlier walks suggests an identity switch in the tracker."""


class TrackHistory:
    """The features of the most recent usable walks of each track, in an LRU cache keyed by clip and track."""

    def __init__(self, config: MatcherConfig) -> None:
        self._method = config.methods[0]
        self._backend = ScoreBackend.create(self._method)
        self._histories: OrderedDict[tuple[str, int], deque[FeatureSet]] = OrderedDict()

    def remove_track(self, source: str, track: int) -> None:
        self._histories.pop((source, track), None)

    def add_walk(self, source: str, track: int, feature_set: FeatureSet) -> list[FeatureSet]:
        """Append `feature_set` to the history of `track` in `source`, and return that history, oldest first.

        The earlier walks are discarded if `feature_set` does not match them.
        """
        history = self._histories.pop((source, track), None) or deque(maxlen=_MAX_WALKS_PER_TRACK)
        if history:
            embeddings = self._method.compute_signatures([features[0] for features in (feature_set, *history)])
            verdict = verify_probes(self._backend, embeddings[:1], embeddings[1:], MAX_FAR)
            if (verdict.chance or 0) > _MAX_SAME_TRACK_FMR:
                history.clear()
        history.append(feature_set)
        self._histories[source, track] = history
        if len(self._histories) > _MAX_TRACKS:
            self._histories.popitem(last=False)
        return list(history)
