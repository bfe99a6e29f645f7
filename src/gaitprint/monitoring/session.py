"""The state that the cameras of one `watch` share: options, locks, and writes to the gallery."""

import hashlib
import os
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

from filelock import FileLock, Timeout

from gaitprint.errors import GaitprintError, GalleryError, UsageError
from gaitprint.gallery.gallery import Gallery
from gaitprint.gallery.recordings import STDIN_PATH, FileState, Recording
from gaitprint.gallery.visit_writer import VisitDraft, VisitWriter
from gaitprint.gallery.visits import LoggedVisit
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.sources import open_video
from gaitprint.scoring.error_rates import DEFAULT_FAR, validate_far

if TYPE_CHECKING:
    from gaitprint.monitoring.camera_stream import CameraStream

_DEFAULT_RETENTION_DAYS = 14
_MAX_RETENTION_DAYS = 36500
_DAY_S = 86400
_CHECKPOINT_INTERVAL_S = 1.0
_RETRY_INTERVAL_S = 2.0
_STDIN_CAMERA = "stdin"
_LOCK_DIGEST_LENGTH = 12


@dataclass(frozen=True)
class WatchOptions:
    """The options of `gaitprint watch`.

    Attributes:
        retention_days: None keeps new silhouettes for 14 days, and leaves the expiry of earlier ones unchanged.
        is_single_pass: whether to stop at the end of the backlog, and on a failed write.
    """

    target_fpir: float = DEFAULT_FAR
    camera: str | None = None
    time_format: str | None = None
    zone: tzinfo | None = None
    retention_days: float | None = None
    is_single_pass: bool = False
    read_options: Reading = field(default_factory=Reading)

    def __post_init__(self) -> None:
        if not 0 <= (self.retention_days or 0) <= _MAX_RETENTION_DAYS:
            cause = f"must be in [0, {_MAX_RETENTION_DAYS}], got {self.retention_days:g}"
            raise UsageError("--retention-days", cause, "pass 0 to keep no silhouettes")
        if self.camera is not None and not (self.camera.strip() and self.camera.isprintable()):
            raise UsageError("--camera", f"{self.camera!a} is not a valid name", "pass printable text")


class WatchSession:
    """A context manager that holds the locks on the watched cameras, and passes each logged visit to `on_visit`.

    Args:
        on_error: receives the errors that watching continues after.
    """

    def __init__(
        self,
        gallery: Gallery,
        options: WatchOptions,
        on_visit: Callable[[LoggedVisit], None],
        on_error: Callable[[GaitprintError], None],
    ) -> None:
        validate_far(options.target_fpir, len(gallery.list_subject_ids()))
        self.options = options
        self.read_options = gallery.resolve_read_options(options.read_options)
        self.recordings = gallery.recordings
        self.on_error = on_error
        self._gallery = gallery
        self._on_visit = on_visit
        retention_days = _DEFAULT_RETENTION_DAYS if options.retention_days is None else options.retention_days
        self._writer = VisitWriter(gallery, options.target_fpir, retention_days * _DAY_S)
        self._locks = ExitStack()
        self._locked_cameras: set[str] = set()
        self._unsaved_recordings: set[Recording] = set()
        self._last_checkpoint_s = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._locks.close()

    def lock_camera(self, camera: str) -> None:
        """Reserve `camera` for this session. Raise `GalleryError` if another `watch` has it."""
        if camera not in self._locked_cameras:
            self.acquire_lock(f"camera {camera}")
            self._locked_cameras.add(camera)
            if self.options.retention_days is not None:
                self.retry_write(lambda: self._writer.limit_retention(camera))

    def acquire_lock(self, resource: str) -> None:
        """Lock the description `resource` until the session or the process ends, through a file beside the gallery."""
        gallery_path = Path(self._gallery.path).resolve()
        digest = hashlib.sha256(os.fsencode(resource)).hexdigest()[:_LOCK_DIGEST_LENGTH]
        lock = FileLock(gallery_path.with_name(f".{gallery_path.name}.{digest}.lock"), blocking=False)
        try:
            self._locks.enter_context(lock)
        except Timeout as error:
            remedy = "stop that process, or name a different camera with --camera"
            raise GalleryError(self._gallery.path, f"another process is already watching {resource}", remedy) from error

    def create_stream(self) -> CameraStream:
        # The tracker and the clustering are slow to import, and a pass without new files needs neither.
        # SciPy clusters the cohort. Its 25 MB would otherwise be added hours later, with the first batch of walks.
        import scipy.cluster.hierarchy  # noqa: F401

        from gaitprint.monitoring.camera_stream import CameraStream

        # The recognizer would warn of a self-match whenever the footage of a confirmed visit is read again.
        read_options = replace(self.read_options, note=lambda source, message: None)
        return CameraStream(
            self._gallery,
            self.options.target_fpir,
            read_options,
            self._write_visit,
            self._report_visits,
            self.mark_unsaved,
        )

    def mark_unsaved(self, recording: Recording) -> None:
        """Include `recording` in the next checkpoint, and write the checkpoint if it is due."""
        self._unsaved_recordings.add(recording)
        if time.monotonic() >= self._last_checkpoint_s + _CHECKPOINT_INTERVAL_S:
            self.save_checkpoint()

    def save_checkpoint(self) -> None:
        if self._unsaved_recordings:
            self.retry_write(lambda: self.recordings.save_recordings(self._unsaved_recordings))
            self._unsaved_recordings.clear()
        self._last_checkpoint_s = time.monotonic()

    def maintain_gallery(self) -> None:
        """Erase the expired silhouettes, as any write does, and complete an interrupted re-identification."""
        self.retry_write(self._gallery.visit_identifier.extend_cohort)
        self.retry_write(self._gallery.reidentify_visits)

    def retry_write[T](self, write: Callable[[], T]) -> T:
        """Call `write` until it succeeds, as when disk space is freed, and report only its first failure."""
        is_reported = False
        while True:
            try:
                return write()
            except GalleryError as error:
                if self.options.is_single_pass:
                    raise
                if not is_reported:
                    self.on_error(GalleryError(error.source, error.fault, f"{error.remedy}; watch keeps retrying"))
                is_reported = True
            time.sleep(_RETRY_INTERVAL_S)

    def read_live_stream(self, video: BinaryIO) -> None:
        """Log the visits in the pipe `video` until it ends. Its first frame is taken to show the present."""
        camera = self.options.camera or _STDIN_CAMERA
        self.lock_camera(camera)
        self.maintain_gallery()
        stream = self.create_stream()
        frame_source = open_video(video, STDIN_PATH, self.read_options)
        with closing(frame_source.frames) as frames:
            first_frame = next(frames)
            file = FileState(STDIN_PATH, size_bytes=0, mtime_ns=0)
            recording = Recording(camera, "", file, b"", time.time() - first_frame.time_s, is_time_estimated=True)
            stream.read_frames(recording, chain([first_frame], frames))
        stream.finish()
        for warning in frame_source.decoding_warnings:
            self.read_options.note(STDIN_PATH, warning)

    def _write_visit(self, draft: VisitDraft, excluded_ids: Collection[int]) -> int:
        return self.retry_write(lambda: self._writer.write_visit(draft, excluded_ids)).visit_id

    def _report_visits(self) -> None:
        for visit in self._writer.take_changed_visits():
            self._on_visit(visit)
