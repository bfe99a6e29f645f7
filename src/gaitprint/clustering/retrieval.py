"""The `find` function: retrieval of a query subject's walks from other clips."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gaitprint.clustering.agglomerative import cluster_walks, create_backend
from gaitprint.clustering.constraints import group_by_track
from gaitprint.clustering.extraction import ErrorHandler, extract_summaries, get_clip_key
from gaitprint.clustering.summaries import WalkSummary
from gaitprint.core.intervals import has_time_overlap
from gaitprint.errors import InputError, UsageError
from gaitprint.gallery.sample_selection import find_subject_walks
from gaitprint.methods import load_method
from gaitprint.methods.base import Method
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.sources import Clip, get_clip_name, iter_clips
from gaitprint.scoring.backend import MIN_CALIBRATION_SUBJECTS
from gaitprint.scoring.error_rates import (
    DEFAULT_FAR,
    MAX_POSSIBLE_MATCH_FPIR,
    estimate_fpir,
    floor_chance,
    validate_far,
)
from gaitprint.utils.files import StrPath
from gaitprint.utils.formatting import format_walk_list
from gaitprint.utils.html import render_figures
from gaitprint.utils.linalg import l2_normalize
from gaitprint.utils.parallel import Workers


@dataclass(frozen=True)
class Found:
    """The comparison of one candidate `walk` with the query subject.

    Attributes:
        score: z-score relative to the impostor distribution.
        chance: estimated FPIR: the probability that one of the searched subjects scores as high if all are impostors.
        likeness: cosine similarity to the nearest query walk.
        same: whether `walk` is accepted as the query subject's.
    """

    walk: WalkSummary
    score: float
    chance: float
    likeness: float
    same: bool

    @property
    def answer(self) -> str:
        """The decision as text: 'yes', 'possibly' or 'no'."""
        if self.same:
            return "yes"
        return "possibly" if self.chance <= MAX_POSSIBLE_MATCH_FPIR else "no"

    def _repr_html_(self) -> str:
        return render_figures(f"{self.walk.source}, same subject: {self.answer}", [self.walk.get_captioned_image()])


def find(
    clip: Clip,
    among: Clip | Iterable[Clip],
    *,
    walk: int | None = None,
    far: float = DEFAULT_FAR,
    model: StrPath | None = None,
    reading: Reading | None = None,
    workers: Workers | None = None,
    on_error: ErrorHandler | None = None,
    insist: bool = False,
) -> list[Found]:
    """Rank the walks of `among` against the subject of `clip`, best match first, excluding the query walks.

    Args:
        walk: 1-based number of the query walk in `clip`; required if `clip` contains several subjects.
        far: target FPIR, the accepted probability of reporting an impostor as the same subject.
        model: the model file to use instead of the bundled one.
        insist: treat the walks of `clip` as one subject's even if their clothing differs.
    """
    validate_far(far, 1)
    read_options = reading or Reading()
    method = load_method(None, model, read_options.device)
    read_options = read_options.match_method(method.flow_size, model)
    search_clips = list(iter_clips(among))
    if isinstance(clip, str | os.PathLike) and walk and get_clip_key(clip) in map(get_clip_key, search_clips):
        # The query clip is also searched, so one extraction serves both purposes.
        walks = extract_summaries(
            [clip, *search_clips], method, replace(read_options, name=None), workers, on_error=on_error
        )
        source = get_clip_name(clip)
        clip_walks = [summary for summary in walks if summary.source == source]
        return rank_walks([_select_query_walk(clip_walks, walk, source, method)], walks, method, far)
    query_walks = find_subject_walks(clip, read_options, walk, insist)
    queries = [WalkSummary.from_walk(query_walk, method) for query_walk in query_walks]
    walks = extract_summaries(search_clips, method, replace(read_options, name=None), workers, on_error=on_error)
    return rank_walks(queries, walks, method, far)


def _select_query_walk(walks: Sequence[WalkSummary], walk_number: int, source: str, method: Method) -> WalkSummary:
    """Return the walk whose `number` is `walk_number`; raise `InputError` if it does not exist or is unusable."""
    walk = next((walk for walk in walks if walk.number == walk_number), None)
    if walk is None:
        cause = f"has no walk {walk_number} (its walks: {format_walk_list(walks) or 'none'})"
        raise InputError(source, cause, "list its walks with: gaitprint inspect")
    usable_walks = find_subject_walks(walk.load(), Reading())
    return WalkSummary.from_walk(usable_walks[0], method)


def rank_walks(
    queries: Sequence[WalkSummary], walks: Sequence[WalkSummary], method: Method, target_fpir: float
) -> list[Found]:
    """Compare `walks` with `queries` at `target_fpir`, and return the results with the best match first.

    The walks of one track are fused and share a score. A walk that overlaps a query in time gets an FPIR of 1.
    """
    query_digests = {walk.digest for walk in queries}
    query_copies = [walk for walk in walks if walk.digest in query_digests]
    candidates = [walk for walk in walks if walk.digest not in query_digests]
    if not candidates:
        return []
    embeddings, query_embeddings = _stack_embeddings(candidates), _stack_embeddings(queries)
    similarities = l2_normalize(embeddings) @ l2_normalize(query_embeddings).T
    max_similarities = similarities.max(axis=1).tolist()
    if (backend := create_backend(candidates, method)) is None:
        remedy = f"search clips of {MIN_CALIBRATION_SUBJECTS} or more subjects, or use a model written by train"
        raise UsageError(method.name, "has no impostor statistics", remedy)
    subject_count = len(cluster_walks(candidates, backend, use_appearance=False))
    tracks = group_by_track(candidates)
    z_scores = np.empty(len(candidates))
    comparisons = backend.compare([embeddings[indices] for indices in tracks], [query_embeddings])
    z_scores[np.concatenate(tracks)] = np.repeat(comparisons.z_scores[:, 0], list(map(len, tracks)))
    query_tracks = {(walk.recording, walk.track) for walk in query_copies}
    results = []
    for walk, z_score, similarity in zip(candidates, z_scores.tolist(), max_similarities, strict=True):
        is_simultaneous = any(
            walk.recording == query.recording and has_time_overlap(walk, query) for query in query_copies
        )
        fpir = 1.0 if is_simultaneous else estimate_fpir(z_score, subject_count)
        is_match = walk.quality.usable and (fpir <= target_fpir or (walk.recording, walk.track) in query_tracks)
        results.append(Found(walk, z_score, floor_chance(fpir, target_fpir), similarity, is_match))
    return sorted(results, key=lambda result: (not result.same, result.chance, -result.score, -result.likeness))


def _stack_embeddings(walks: Sequence[WalkSummary]) -> np.ndarray:
    return np.array([walk.embedding for walk in walks])
