"""The `group` function and its results: walks clustered by subject and split into visits."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mode

from gaitprint.clustering.agglomerative import cluster_walks, create_backend
from gaitprint.clustering.extraction import ErrorHandler, extract_summaries
from gaitprint.clustering.identification import Exclusions, identify_walks
from gaitprint.clustering.summaries import WalkSummary
from gaitprint.gallery.gallery import Gallery
from gaitprint.methods import load_method
from gaitprint.methods.base import Method
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.sources import Clip
from gaitprint.scoring.backend import ScoreBackend
from gaitprint.scoring.error_rates import DEFAULT_FAR, validate_far
from gaitprint.scoring.results import Match
from gaitprint.utils.files import StrPath
from gaitprint.utils.html import render_figures
from gaitprint.utils.parallel import Workers

MAX_VISIT_GAP_S = 5.0
"""A longer gap between two walks of a subject starts a new visit, unless the subject was tracked throughout."""
_MAX_DISPLAYED_WALKS = 12
_MAX_DISPLAYED_GROUPS = 50


@dataclass(frozen=True)
class Visit:
    """Consecutive `walks` of one subject in one recording."""

    walks: tuple[WalkSummary, ...]

    @property
    def source(self) -> str:
        return self.walks[0].source

    @property
    def start_s(self) -> float:
        return self.walks[0].start_s

    @property
    def end_s(self) -> float:
        return max(walk.end_s for walk in self.walks)


@dataclass(frozen=True)
class Group:
    """A cluster of usable `walks` attributed to one subject, ordered by clip and start time.

    Attributes:
        number: 1-based, in order of first appearance.
        matches: the gallery match of each walk. Walks linked by track or by gait share one fused match.
        split_from: for an unidentified group, the subject with whose walks it had been clustered, as by clothing.
        backend: the score back end with which `walks` were clustered.
    """

    number: int
    walks: tuple[WalkSummary, ...]
    matches: Mapping[WalkSummary, Match] = field(default_factory=dict, repr=False)
    split_from: str | None = field(default=None, repr=False)
    backend: ScoreBackend | None = field(default=None, repr=False, compare=False)

    @property
    def match(self) -> Match | None:
        """The one of `matches` with the lowest estimated FPIR, or None if no gallery was searched."""
        return min(self.matches.values(), key=lambda match: 1 if match.chance is None else match.chance, default=None)

    @property
    def name(self) -> str | None:
        """The subject as whom every one of `walks` is enrolled or identified."""
        return self.matches[self.walks[0]].name if self.matches else None

    @property
    def title(self) -> str:
        return f"Person {self.number}" + (f": {self.name or 'unknown'}" if self.matches else "")

    def get_gait_linked_walks(self) -> set[WalkSummary]:
        """Return the `walks` of an identified grouping that do not owe their membership to appearance alone.

        These are all walks of a named group. Otherwise they are the walks of the near match, or of the largest search.
        """
        if self.name:
            return set(self.walks)
        match_ids = {walk: id(match) for walk, match in self.matches.items()}
        main_match_id = id(self.match) if self.match and self.match.possibly else mode(match_ids.values())
        return {walk for walk, match_id in match_ids.items() if match_id == main_match_id}

    def split_by_gait(self) -> list[list[WalkSummary]]:
        """Recluster `walks` without appearance features, and return the subclusters in descending order of size."""
        if not any(walk.colours for walk in self.walks):
            return [list(self.walks)]
        clusters = cluster_walks(self.walks, self.backend, use_appearance=False)
        clusters.sort(key=len, reverse=True)
        return [[self.walks[index] for index in sorted(indices)] for indices in clusters]

    @property
    def visits(self) -> list[Visit]:
        walks_by_visit = [[self.walks[0]]]
        for walk in self.walks[1:]:
            if not is_same_visit(walks_by_visit[-1][-1], walk):
                walks_by_visit.append([])
            walks_by_visit[-1].append(walk)
        return [Visit(tuple(walks)) for walks in walks_by_visit]

    def _repr_html_(self) -> str:
        title = f"{self.title}, {len(self.walks)} walk(s)"
        return render_figures(title, (walk.get_captioned_image() for walk in self.walks[:_MAX_DISPLAYED_WALKS]))


@dataclass(frozen=True)
class Grouping:
    """A sequence of `Group` objects. `walks` lists all detected walks, including the unusable ones in no group."""

    groups: tuple[Group, ...]
    walks: tuple[WalkSummary, ...] = field(repr=False)

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, index: int) -> Group:
        return self.groups[index]

    def __iter__(self) -> Iterator[Group]:
        return iter(self.groups)

    @property
    def unusable(self) -> list[WalkSummary]:
        return [walk for walk in self.walks if not walk.quality.usable]

    def identify_groups(
        self, gallery: Gallery, far: float = DEFAULT_FAR, exclusions: Exclusions | None = None
    ) -> Grouping:
        """Search `gallery` at the target FPIR `far`, and return a copy whose groups are rebuilt from the names."""
        gait_clusters = (walks for cluster in self for walks in cluster.split_by_gait())
        matches = identify_walks(gait_clusters, gallery, far, exclusions or {})
        return replace(self, groups=_regroup_by_name(self.groups, matches))

    def _repr_html_(self) -> str:
        return "".join(cluster._repr_html_() for cluster in self.groups[:_MAX_DISPLAYED_GROUPS])


def group(
    clips: Clip | Iterable[Clip],
    gallery: Gallery | None = None,
    *,
    far: float = DEFAULT_FAR,
    model: StrPath | None = None,
    reading: Reading | None = None,
    workers: Workers | None = None,
    cache: StrPath | None = None,
    prune_cache: bool = False,
    on_error: ErrorHandler | None = None,
) -> Grouping:
    """Cluster the walks in `clips` by subject.

    Args:
        gallery: if set, the walks are identified against it at the target FPIR `far`, and regrouped by name.
        model: the model to cluster with. The default is that of `gallery`, or else the bundled one.
        cache: directory for per-file results, which lets a later call resume. It contains images of faces.
        prune_cache: whether to delete the results in `cache` that belong to other files or settings.
        on_error: called with each failed clip's error, after which processing continues. If None, the error is raised.
    """
    validate_far(far, len(gallery.people()) if gallery else 0)
    read_options = gallery.resolve_read_options(reading) if gallery else reading or Reading()
    cache_directory = None if cache is None else Path(cache)
    method = gallery.network_method if gallery and not model else load_method(None, model, read_options.device)
    read_options = read_options.match_method(read_options.flow_size or method.flow_size, model)
    walks = extract_summaries(clips, method, read_options, workers, cache_directory, on_error, prune_cache)
    grouping = cluster_summaries(walks, method)
    return grouping.identify_groups(gallery, far) if gallery else grouping


def is_same_visit(previous: WalkSummary, walk: WalkSummary) -> bool:
    """Return whether `walk` continues the visit of `previous`, given that they are one subject's consecutive walks."""
    has_left = walk.track != previous.track and walk.start_s - previous.end_s > MAX_VISIT_GAP_S
    return walk.recording == previous.recording and not has_left


def cluster_summaries(walks: Sequence[WalkSummary], method: Method | None = None) -> Grouping:
    """Cluster the usable `walks`, embedded by `method`, and number the groups in order of first appearance."""
    usable_walks = [walk for walk in walks if walk.quality.usable]
    usable_walks.sort(key=_get_walk_order)
    backend = create_backend(usable_walks, method or load_method())
    clusters = sorted(map(sorted, cluster_walks(usable_walks, backend)))
    groups = tuple(
        Group(number, tuple(usable_walks[index] for index in indices), backend=backend)
        for number, indices in enumerate(clusters, 1)
    )
    return Grouping(groups, tuple(walks))


def _regroup_by_name(clusters: Sequence[Group], matches: Mapping[WalkSummary, Match]) -> tuple[Group, ...]:
    """Return one group per name in `matches`, and one for the unidentified walks of each of `clusters`."""
    walks_by_key: dict[str | int, list[WalkSummary]] = {}  # by name, or else by cluster number
    dominant_names: dict[str | int, str | None] = {}
    for cluster in clusters:
        names = [matches[walk].name for walk in cluster.walks]
        dominant_names[cluster.number] = mode(filter(None, names)) if any(names) else None
        for walk, name in zip(cluster.walks, names, strict=True):
            walks_by_key.setdefault(name or cluster.number, []).append(walk)
    for walks in walks_by_key.values():
        walks.sort(key=_get_walk_order)
    sorted_keys = sorted(walks_by_key, key=lambda key: _get_walk_order(walks_by_key[key][0]))
    return tuple(
        Group(
            number,
            tuple(walks_by_key[key]),
            {walk: matches[walk] for walk in walks_by_key[key]},
            dominant_names.get(key),
            clusters[0].backend,
        )
        for number, key in enumerate(sorted_keys, 1)
    )


def _get_walk_order(walk: WalkSummary) -> tuple[int, float]:
    return walk.recording, walk.start_s
