"""The jobs of the queue: an upload with its processing state."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gaitprint.errors import GaitprintError
from gaitprint.gallery.database import Revision
from gaitprint.web.clip_analysis import ClipAnalysis
from gaitprint.web.schemas import ClipState, JobState


@dataclass(eq=False)
class Job:
    """An upload and its processing state.

    `filename` is the client's name for the upload. `expires_s` is a `time.monotonic` value, which is infinite until
    the job finishes. `upload_bytes` is the disk space that is reserved for the upload.
    """

    state: JobState | ClipState
    upload_path: Path
    filename: str
    expires_s: float = math.inf
    upload_bytes: int = 0

    @property
    def video_path(self) -> Path:
        return self.upload_path.with_name("annotated.mp4")

    def get_stored_bytes(self) -> int:
        """Return the size of the upload and the annotated video."""
        with suppress(FileNotFoundError):
            return self.upload_bytes + self.video_path.stat().st_size
        return self.upload_bytes

    @property
    def is_finished(self) -> bool:
        return self.expires_s < math.inf


@dataclass(eq=False)
class RecognitionJob(Job):
    """An identify, enroll or verify request, whose upload is deleted when it finishes.

    `subject_id` is the subject to enroll or verify. It becomes None if that subject is deleted.
    """

    state: JobState
    subject_id: str | None = None

    def require_subject_id(self) -> str:
        """Return `subject_id`, or raise `GaitprintError` if the subject was deleted after the job was submitted."""
        if self.subject_id is None:
            cause = "the subject in `name` was deleted while the job was pending"
            raise GaitprintError(self.filename, cause, "resubmit the clip if it is still needed")
        return self.subject_id

    @property
    def has_result(self) -> bool:
        return bool(self.is_finished or self.state.matches or self.state.enrolment)


@dataclass(eq=False)
class ClipJob(Job):
    """A clip that keeps its upload and walks, so that they can be identified again whenever the gallery changes.

    Attributes:
        analysis_count: the number of times that the clip has been read, each of which replaced `analysis`.
        video_revision: the value of `get_label_revision` that the annotated video was rendered from.
    """

    state: ClipState
    is_uploaded: bool = False
    analysis: ClipAnalysis | None = None
    analysis_count: int = 0
    video_revision: str = ""

    def get_label_revision(self, gallery_revision: Revision) -> str:
        """Return a value that changes whenever the name of a walk may have changed."""
        edit_count = self.analysis.review.label_edit_count if self.analysis else 0
        return "-".join(map(str, (*gallery_revision, self.analysis_count, edit_count)))

    def get_result_revision(self, gallery_revision: Revision) -> str:
        """Return a value that changes whenever any part of the clip's result may have changed."""
        return f"{self.get_label_revision(gallery_revision)}-{self.analysis.review.edit_count if self.analysis else 0}"
