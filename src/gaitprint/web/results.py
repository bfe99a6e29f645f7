"""Conversion of a clip's groups and their gallery matches to API responses and video labels."""

from typing import Any

from gaitprint.clustering.groups import Group, Grouping
from gaitprint.clustering.summaries import WalkSummary
from gaitprint.gallery.gallery import Gallery
from gaitprint.preprocessing.sequences.builder import RejectedTrack
from gaitprint.reports.overlay import WalkLabel
from gaitprint.reports.serialization import serialize_walk
from gaitprint.utils.html import encode_data_url
from gaitprint.web.clip_analysis import ClipAnalysis
from gaitprint.web.review import ClipReview
from gaitprint.web.schemas import ClipResult, ShownWalk, TrackWithoutWalk, Walker


def build_clip_result(analysis: ClipAnalysis, gallery: Gallery) -> ClipResult:
    review = analysis.review
    grouping = review.identify_groups()
    track_warnings = set(map(str, analysis.rejected_tracks))
    return ClipResult(
        people=[_build_group_result(group, review, gallery) for group in grouping],
        unusable=[ShownWalk(**_serialize_summary(walk)) for walk in grouping.unusable],
        tracks_without_walk=[_build_track_result(*entry) for entry in enumerate(analysis.rejected_tracks, 1)],
        notes=analysis.warnings,
        warnings=[warning for warning in analysis.warnings if warning not in track_warnings],
        shows=sorted(group.name for group in grouping if group.name),
        undo=review.get_last_step(),
    )


def build_walk_labels(grouping: Grouping) -> list[WalkLabel]:
    """Return a video label for each walk of the identified `grouping`: a name, 'possibly NAME' or 'unknown'."""
    return [
        WalkLabel(walk.load(), match.answer, is_identified=bool(match.name))
        for group in grouping
        for walk, match in group.matches.items()
    ]


def _build_group_result(group: Group, review: ClipReview, gallery: Gallery) -> Walker:
    match = group.match
    assert match is not None
    gait_linked_walks = group.get_gait_linked_walks()
    # Once a group has enrolled walks, the next name is a correction, which must not apply to other walks by default.
    default_selection = set() if review.has_enrolled_walk(group) else gait_linked_walks
    walks = []
    for summary in group.walks:
        stored_walk = gallery.find_walk_by_digest(summary.digest)
        is_selected = review.get_selection(summary)
        walk = ShownWalk(
            **_serialize_summary(summary),
            name=group.name,
            possibly=group.matches[summary].possibly,
            sure=summary in gait_linked_walks,
            selected=summary in default_selection if is_selected is None else is_selected,
            enrolled_as=stored_walk.name if stored_walk else None,
            enrolled_id=stored_walk.id if stored_walk else None,
        )
        walks.append(walk)
    return Walker(
        number=group.number,
        name=group.name,
        possibly=match.possibly,
        split_from=group.split_from,
        reason=match.reason,
        advice=match.advice,
        chance=match.chance,
        candidates=list(match.candidates),
        walks=walks,
    )


def _build_track_result(number: int, track: RejectedTrack) -> TrackWithoutWalk:
    return TrackWithoutWalk(
        number=number,
        start_s=track.start_s,
        end_s=track.end_s,
        reason=track.cause,
        picture=encode_data_url(track.crop) if track.crop else None,
        route=track.route,
    )


def _serialize_summary(walk: WalkSummary) -> dict[str, Any]:
    return serialize_walk(walk, walk.quality) | {"picture": encode_data_url(walk.picture), "route": walk.route}
