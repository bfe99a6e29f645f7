"""Explanations of identification results, for the HTML report and the web interface."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.features.body_parts import compute_body_part_overlap
from gaitprint.gallery.gallery import Gallery
from gaitprint.gallery.store import NotEnrolledError
from gaitprint.methods.classifiers import LINEAR_CLASSIFIERS, fit_cosine_scorer
from gaitprint.methods.matcher import MatcherConfig
from gaitprint.reports.html import write_page
from gaitprint.reports.images import encode_image_url, encode_template_url, render_difference
from gaitprint.reports.method_templates import compute_mean_silhouette, get_template_view
from gaitprint.reports.similarity_scale import SimilarityScale
from gaitprint.scoring.error_rates import DEFAULT_FAR
from gaitprint.scoring.results import Candidate, Match
from gaitprint.utils.files import StrPath

_MAX_DISPLAYED_CANDIDATES = 3
_RANKING_BY_METHOD = {
    "sarkar": "the overlap of the silhouettes",
    "hmm": "the likelihood under each subject's model",
    "sdl": "the prediction error of each subject's model",
}


def render_mean_silhouette(walk: Walk) -> str:
    """Return the mean silhouette of `walk` as a PNG data URL, dark on white."""
    return encode_template_url(compute_mean_silhouette(walk))


def explain_match(gallery: Gallery, match: Match) -> dict[str, Any]:
    """Return the mean silhouettes of `match.walk` and its top candidates, with difference images and part overlaps."""
    probe_silhouette = compute_mean_silhouette(match.walk)
    comparisons = []
    for candidate, walk in _load_candidate_walks(gallery, match):
        candidate_silhouette = compute_mean_silhouette(walk)
        comparisons.append({
            "name": candidate.name,
            "score": candidate.score,
            "parts": compute_body_part_overlap(probe_silhouette, candidate_silhouette),
            "portrait": encode_template_url(candidate_silhouette),
            "difference": encode_image_url(render_difference(probe_silhouette, candidate_silhouette)),
        })  # fmt: skip
    return {"portrait": encode_template_url(probe_silhouette), "comparisons": comparisons}


def write_match_report(
    path: StrPath,
    gallery: Gallery,
    matches: Sequence[Match],
    warnings: Sequence[str] = (),
    errors: Sequence[str] = (),
    is_closed_set: bool = False,
) -> None:
    """Write a self-contained HTML report of `matches` to `path`. It contains templates but no video frames."""
    index = gallery.get_index()
    impostor_similarities = index.compute_impostor_similarities() if index else np.empty(0)
    config = gallery.matcher_config
    write_page(
        path,
        "matches.html",
        sections=[_build_section(gallery, match, impostor_similarities) for match in matches],
        template_views=list(dict.fromkeys(map(get_template_view, config.methods))),
        warnings=warnings,
        errors=errors,
        is_closed_set=is_closed_set,
        method_name=config.name,
        subject_count=len(gallery.people()),
        ranking_description=_describe_ranking(config),
    )


def _load_candidate_walks(gallery: Gallery, match: Match) -> list[tuple[Candidate, Walk]]:
    """Return the displayed candidates of `match`, each with their highest-scoring enrolled walk."""
    candidate_walks = []
    for candidate in match.candidates[:_MAX_DISPLAYED_CANDIDATES]:
        with suppress(NotEnrolledError):  # The walk was deleted after `match` was computed.
            candidate_walks.append((candidate, gallery.load_walk(candidate.walk_id)))
    return candidate_walks


def _build_section(gallery: Gallery, match: Match, impostor_similarities: np.ndarray) -> dict[str, Any]:
    """Return the template context for `match`: its candidates, their scale, and a row of images per method."""
    candidate_walks = _load_candidate_walks(gallery, match)
    candidates = [
        {"name": candidate.name, "similarity": _compute_similarity(gallery, match, candidate)}
        for candidate, _ in candidate_walks
    ]
    scale = None
    if candidates and match.threshold is not None:
        similarities: list[Any] = [match.threshold, *(candidate["similarity"] for candidate in candidates)]
        marked = [similarity for similarity in similarities if similarity is not None]
        scale = SimilarityScale.from_similarities(marked, impostor_similarities)
    methods_by_view = {get_template_view(method): method for method in gallery.matcher_config.methods}
    image_rows = []
    for view, method in methods_by_view.items():
        probe = view.compute_image(method, match.walk)
        templates = [view.compute_image(method, walk) for _, walk in candidate_walks]
        image_rows.append({
            "title": view.title,
            "probe_url": encode_template_url(probe),
            "candidate_urls": [
                (encode_template_url(template), encode_image_url(render_difference(probe, template)))
                for template in templates
            ],
        })  # fmt: skip
    return {"match": match, "candidates": candidates, "scale": scale, "image_rows": image_rows}


def _compute_similarity(gallery: Gallery, match: Match, candidate: Candidate) -> float | None:
    """Return the cosine similarity of `match` to `candidate`, which is on the scale of `match.threshold`.

    It is None for a runner-up of a classifier on fused walks, because `match` retains only one of those walks.
    """
    if candidate is match.candidates[0]:
        return match.likeness
    if match.score == match.likeness:
        return candidate.score
    index = gallery.get_index()
    if match.pooled > 1 or index is None:
        return None
    return index.verify(candidate.name, [index.config.extract_features(match.walk)], DEFAULT_FAR).score


def _describe_ranking(config: MatcherConfig) -> str | None:
    """Return the quantity by which `config` ranks candidates, or None if it is the cosine similarity."""
    if len(config.methods) > 1:
        return "the weighted mean of the methods' standardized scores"
    method, classifier_name = config.methods[0], config.classifiers[0]
    if method.name in ("flow-cnn", "flow-cnn-paper", "pfm-cuboid", "rsm"):
        return "the fraction of votes that each receives"
    if method.classifiers[classifier_name] is fit_cosine_scorer:
        return None
    if classifier_name in LINEAR_CLASSIFIERS:
        return "a classifier's confidence among the enrolled subjects"
    return _RANKING_BY_METHOD.get(
        method.name, f"the distance between templates, under the classifier {classifier_name}"
    )
