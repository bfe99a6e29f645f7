"""Checks that reject a probably mistaken enrollment: a mistyped subject ID, or walks of several subjects."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gaitprint.core.walk import Walk
from gaitprint.errors import InputError, UsageError
from gaitprint.gallery.sample_selection import has_overlapping_walks, make_multiple_subjects_error
from gaitprint.media.discovery import CLIP_FILE_PATTERN
from gaitprint.methods.base import Method
from gaitprint.methods.matcher import FeatureSet, MatcherConfig
from gaitprint.scoring.identity_consistency import ClipEmbeddings, cluster_clips_by_subject
from gaitprint.utils.advice import select_advice
from gaitprint.utils.csv_export import unescape_formula
from gaitprint.utils.formatting import format_walk_list

ClipSamples = Sequence[tuple[Walk, FeatureSet]]
"""The walks of one clip, each with its features."""
_MAX_LISTED_CLUSTERS = 4
_MAX_LISTED_CLIPS = 3


class EnrollmentConflictError(InputError):
    """An enrollment failed a consistency check. `insist=True` skips these checks."""


def check_not_clip_path(subject_id: str) -> None:
    """Raise `UsageError` if `subject_id` is a clip filename or an existing path, as when the name is omitted."""
    is_path = ("/" in subject_id or "\\" in subject_id) and Path(subject_id).exists()
    if CLIP_FILE_PATTERN.fullmatch(Path(subject_id).name) or is_path:
        remedy = "pass the subject's name before the clips, or add --insist"
        remedy = select_advice(command_line=remedy, web="enter the person's name")
        raise UsageError(subject_id, "expected a subject name, got a clip path", remedy)


class SubjectIdRegistry:
    """A set of enrolled subject IDs that detects near-duplicates caused by typing errors."""

    def __init__(self, subject_ids: Iterable[str]) -> None:
        self._subject_ids = set(subject_ids)
        self._ids_by_canonical_form = {_canonicalize_id(subject_id): subject_id for subject_id in self._subject_ids}

    def add_id(self, subject_id: str) -> None:
        self._subject_ids.add(subject_id)
        self._ids_by_canonical_form[_canonicalize_id(subject_id)] = subject_id

    def check_id(self, subject_id: str) -> None:
        """Raise `EnrollmentConflictError` if `subject_id` differs from an existing ID with the same canonical form."""
        if subject_id in self._subject_ids:
            return
        if existing_id := self._ids_by_canonical_form.get(_canonicalize_id(subject_id)):
            cause = f"differs from the enrolled {existing_id} only in case or whitespace, or by an escape"
            remedy = f"use {existing_id} for the same subject, or add --insist for a new subject"
            raise EnrollmentConflictError(subject_id, cause, remedy)


def _canonicalize_id(subject_id: str) -> str:
    """Return `subject_id` without case, repeated whitespace, format characters or a spreadsheet's escape."""
    visible_id = "".join(char for char in unescape_formula(subject_id) if unicodedata.category(char) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", visible_id).casefold().split())


def check_no_overlap(subject_id: str, clips: Iterable[Sequence[Walk]]) -> None:
    """Raise `EnrollmentConflictError` if two walks of any one of `clips` overlap in time."""
    for walks in filter(has_overlapping_walks, clips):
        cause = f"walks of {walks[0].source} overlap in time, so they belong to two subjects: {format_walk_list(walks)}"
        raise EnrollmentConflictError(subject_id, cause, "use a separate name for each subject, or add --insist")


def check_single_subject(
    subject_id: str,
    clips: Sequence[ClipSamples],
    enrolled_walks: Sequence[Walk],
    config: MatcherConfig,
    method: Method,
    user_selected: bool,
) -> None:
    """Raise an `InputError` if clips with the same capture conditions clearly belong to different subjects.

    Args:
        clips: the clips to enroll, with features extracted by `config`.
        enrolled_walks: a sample of the walks already enrolled as `subject_id`.
        method: the method that compares them.
        user_selected: whether the user selected each clip's walks; if so, walks within a clip are not compared.
    """
    enrolled_by_source: dict[str, list[Walk]] = {}
    for walk in enrolled_walks:
        enrolled_by_source.setdefault(walk.source, []).append(walk)
    enrolled_digests = {walk.digest for walk in enrolled_walks}
    new_clips = [samples for samples in clips if any(walk.digest not in enrolled_digests for walk, _ in samples)]
    if not new_clips or sum(map(len, new_clips)) + len(enrolled_walks) < 2:
        return
    fingerprints = [configured.fingerprint for configured in config.methods]

    def embed_clip(walks: Sequence[Walk], feature_sets: Sequence[FeatureSet] = ()) -> ClipEmbeddings:
        if feature_sets and method.fingerprint in fingerprints:
            method_index = fingerprints.index(method.fingerprint)
            return ClipEmbeddings(walks, method.compute_embeddings([item[method_index] for item in feature_sets]))
        return ClipEmbeddings(walks, method.encode(walks))

    embedded_clips = [embed_clip(*zip(*samples, strict=True)) for samples in new_clips]
    if not user_selected:
        for clip in embedded_clips:
            track_sets = _group_comparable_tracks(clip)
            if any(len(cluster_clips_by_subject(tracks, method)) > 1 for tracks in track_sets):
                source = clip.walks[0].source
                raise make_multiple_subjects_error(source, "tracks with different gaits", clip.walks, can_force=True)

    embedded_clips += map(embed_clip, enrolled_by_source.values())
    clusters = cluster_clips_by_subject(embedded_clips, method)
    # Conflicts that were forced earlier are accepted: only a cluster that consists of new clips is a new conflict.
    new_clip_count = len(new_clips)
    if len(clusters) > 1 and any(max(cluster) < new_clip_count for cluster in clusters):
        listing = " vs. ".join(
            _format_cluster(cluster, embedded_clips, new_clip_count) for cluster in clusters[:_MAX_LISTED_CLUSTERS]
        )
        cause = f"clips with the same capture conditions appear to show {len(clusters)} different subjects: {listing}"
        remedy = "use a separate name or directory for each subject, or add --insist"
        raise EnrollmentConflictError(subject_id, cause, remedy)


def _group_comparable_tracks(clip: ClipEmbeddings) -> Iterator[list[ClipEmbeddings]]:
    """Yield each set of two or more tracks of `clip` that share a walking direction.

    In video, one subject's walks in opposite directions differ too much to be compared. For silhouette input, the
    direction is ignored and each walk counts as a track.
    """
    tracks_by_direction: dict[bool, dict[int, list[int]]] = {}
    for index, walk in enumerate(clip.walks):
        direction, track_id = (walk.mirrored, walk.track) if walk.from_video else (False, index)
        tracks_by_direction.setdefault(direction, {}).setdefault(track_id, []).append(index)
    for tracks in tracks_by_direction.values():
        if len(tracks) > 1:
            yield [
                ClipEmbeddings([clip.walks[index] for index in indices], clip.embeddings[indices])
                for indices in tracks.values()
            ]


def _format_cluster(clip_indices: list[int], clips: Sequence[ClipEmbeddings], new_clip_count: int) -> str:
    """Format the sources at `clip_indices`, marking indices from `new_clip_count` on as already enrolled."""
    labels = [
        clips[index].walks[0].source + (" (enrolled)" if index >= new_clip_count else "")
        for index in sorted(clip_indices)[:_MAX_LISTED_CLIPS]
    ]
    if len(clip_indices) > _MAX_LISTED_CLIPS:
        labels.append("...")
    return f"[{', '.join(labels)}]"
