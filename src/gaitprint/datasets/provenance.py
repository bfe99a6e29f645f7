"""Training provenance in model metadata, which detects overlap with test subjects without storing personal names."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from gaitprint.datasets.entries import Dataset

_TAG_CHARS = 10
_MAX_TAGS_PER_SUBJECT = 20

SubjectDigests = Iterable[tuple[str, str]]
"""The subject ID and the `Walk.digest` of each walk."""


def build_provenance(
    dataset: Dataset, subject_digests: SubjectDigests, base_metadata: Mapping[str, Any]
) -> dict[str, list[str]]:
    """Return the metadata keys `subjects` (a public dataset's IDs) and `walk_tags` (otherwise, truncated walk digests).

    Args:
        base_metadata: the metadata of the model that is being fine-tuned, whose provenance is inherited.
    """
    subject_ids = _get_stored_subject_ids(base_metadata, dataset)
    tags = set(base_metadata.get("walk_tags", ()))
    walk_counts: Counter[str] = Counter()
    for subject_id, digest in subject_digests:
        walk_counts[subject_id] += 1
        if dataset.has_anonymous_subject_ids:
            subject_ids.add(subject_id)
        elif walk_counts[subject_id] <= _MAX_TAGS_PER_SUBJECT:
            tags.add(digest[:_TAG_CHARS])
    return {"subjects": sorted(subject_ids), "walk_tags": sorted(tags)}


def find_training_subjects(metadata: Mapping[str, Any], dataset: Dataset, subject_digests: SubjectDigests) -> set[str]:
    """Return the subject IDs in `subject_digests` on which the model with `metadata` was trained."""
    stored_ids = _get_stored_subject_ids(metadata, dataset)
    tags = set(metadata.get("walk_tags", ()))
    return {
        subject_id for subject_id, digest in subject_digests if subject_id in stored_ids or digest[:_TAG_CHARS] in tags
    }


def _get_stored_subject_ids(metadata: Mapping[str, Any], dataset: Dataset) -> set[str]:
    """Return the subject IDs in `metadata`, or an empty set if they refer to a layout other than that of `dataset`."""
    return set(metadata.get("subjects", ())) if metadata.get("layout") == dataset.layout else set()
