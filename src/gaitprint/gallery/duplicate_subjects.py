"""Detection of a new subject ID whose walks match an enrolled subject."""

from collections.abc import Callable

import numpy as np

from gaitprint.gallery.database import Revision
from gaitprint.gallery.enrollment_checks import EnrollmentConflictError
from gaitprint.gallery.identification import AnyIndex
from gaitprint.scoring.search_index import verify_probes
from gaitprint.utils.linalg import average_unit_vectors

_MAX_DUPLICATE_FPIR = 0.001
"""Below the default of identification, because a bulk enrollment makes one search per subject."""
_MAX_UNINDEXED_FRACTION = 0.25
"""The index is rebuilt when the gallery has grown by this fraction, so that all rebuilds take linear time."""


class DuplicateSubjectDetector:
    """Searches a gallery for each new subject, without rebuilding its index after every enrollment."""

    def __init__(self, get_index: Callable[[], AnyIndex | None], get_revision: Callable[[], Revision]) -> None:
        self._get_index = get_index
        self._get_revision = get_revision
        self._index: AnyIndex | None = None
        self._revision: Revision | None = None
        self._unindexed_subjects: list[tuple[str, np.ndarray]] = []
        self._unindexed_means: list[np.ndarray] = []

    def check_subject(self, subject_id: str, embeddings: np.ndarray) -> None:
        """Raise `EnrollmentConflictError` if the `embeddings` of the new `subject_id` match an enrolled subject."""
        if enrolled_id := self.find_match(embeddings):
            cause = f"is a new name, but its walks match the enrolled {enrolled_id}"
            remedy = f"use {enrolled_id} for the same subject, or add --insist for a new subject"
            raise EnrollmentConflictError(subject_id, cause, remedy)

    def record_subject(self, subject_id: str, embeddings: np.ndarray) -> None:
        """Record that `subject_id`, which passed the last `check_subject`, has been enrolled with `embeddings`."""
        self._unindexed_subjects.append((subject_id, embeddings))
        self._unindexed_means.append(average_unit_vectors([embeddings])[0])
        self._revision = self._get_revision()

    def find_match(self, embeddings: np.ndarray) -> str | None:
        """Return the ID of the enrolled subject that matches `embeddings`, the walks of one subject, or None."""
        max_unindexed_count = _MAX_UNINDEXED_FRACTION * self._index.subject_count if self._index else 0
        if self._revision != self._get_revision() or len(self._unindexed_subjects) > max_unindexed_count:
            self._index, self._unindexed_subjects, self._unindexed_means = self._get_index(), [], []
        if self._index is None or not self._index.config.methods[0].encodes_signatures:
            return None
        result = self._index.identify_embeddings(embeddings, 1, _MAX_DUPLICATE_FPIR)
        # An ambiguous match is a duplicate too, so the result's own decision is not used.
        if result.estimated_fpir is not None and result.estimated_fpir <= _MAX_DUPLICATE_FPIR:
            return result.candidates[0].name
        if not self._unindexed_subjects:
            return None
        similarities = np.array(self._unindexed_means) @ average_unit_vectors([embeddings])[0]
        subject_id, references = self._unindexed_subjects[similarities.argmax()]
        target_fmr = _MAX_DUPLICATE_FPIR / self._index.subject_count
        return subject_id if verify_probes(self._index.backend, embeddings, references, target_fmr).same else None
