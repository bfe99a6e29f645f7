"""The job queue, which stores uploads, processes them in worker threads and deletes them when they expire."""

import math
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from gaitprint.errors import GaitprintError
from gaitprint.gallery.gallery import Gallery
from gaitprint.preprocessing.options import Reading
from gaitprint.reports.overlay import render_labels
from gaitprint.utils.parallel import get_cpu_count
from gaitprint.utils.subject_ids import normalize_subject_id
from gaitprint.web.clip_analysis import ClipAnalysis, analyze_clip
from gaitprint.web.error_messages import capture_error_message
from gaitprint.web.job_types import ClipJob, Job, RecognitionJob
from gaitprint.web.results import build_clip_result, build_walk_labels
from gaitprint.web.review import ClipReview
from gaitprint.web.schemas import ClipResult, ClipState, JobState
from gaitprint.web.upload_directory import open_upload_directory

MAX_CLIPS = 500
MAX_PENDING_RECOGNITIONS = 8
_MAX_RECOGNITION_RESULTS = 32
_RECOGNITION_TTL_S = 600
_CLIP_TTL_S = 2 * 3600
_EXPIRY_CHECK_INTERVAL_S = 1
_JOB_ID_BYTES = 12
_CPUS_PER_JOB = 2  # processing one clip saturates two cores


class QueueFullError(GaitprintError):
    """Raised when an upload would exceed a limit of the queue."""


class _StaleRevisionError(Exception):
    """Raised when a name may have changed during rendering."""


class JobQueue:
    """A bounded queue of recognition jobs and clip jobs on one gallery.

    `subject_lock` is held while a subject is renamed or deleted, and while a job uses a subject ID.
    `subject_change_count` counts those renames and deletions. An upload is refused if the files of all jobs would
    exceed `max_stored_bytes`.
    """

    def __init__(self, gallery: Gallery, max_stored_bytes: int) -> None:
        self.subject_lock = threading.RLock()
        self.subject_change_count = 0
        self._gallery = gallery
        self._max_stored_bytes = max_stored_bytes
        self._exit_stack = ExitStack()
        self.upload_directory = self._exit_stack.enter_context(open_upload_directory())
        # Guards the two collections below. It may be acquired while `subject_lock` is held, but not the reverse.
        self._jobs_lock = threading.RLock()
        self._jobs: dict[str, Job] = {}
        self._pending_recognitions: set[RecognitionJob] = set()
        # Separate executors, so that a blocking API request never waits behind up to MAX_CLIPS queued clips.
        worker_count = max(1, get_cpu_count() // _CPUS_PER_JOB)
        self._recognition_executor = ThreadPoolExecutor(worker_count)
        self._clip_executor = ThreadPoolExecutor(worker_count)
        self._render_executor = ThreadPoolExecutor(1)
        self._closed = threading.Event()
        threading.Thread(target=self._run_expiry_loop, daemon=True).start()

    def reserve_recognition(self, filename: str, subject_id: str | None) -> RecognitionJob:
        """Return a new job for `submit_recognition` or `abort_upload`, or raise `QueueFullError`."""
        with self._jobs_lock:
            if len(self._pending_recognitions) >= MAX_PENDING_RECOGNITIONS:
                cause = f"is at its limit of {MAX_PENDING_RECOGNITIONS} pending jobs"
                raise QueueFullError("the queue", cause, "retry later")
            job_id, upload_path = self._allocate_upload(filename)
            job = RecognitionJob(JobState(id=job_id), upload_path, filename, subject_id=subject_id)
            self._jobs[job_id] = job
            self._pending_recognitions.add(job)
            return job

    def reserve_clip(self, filename: str) -> ClipJob:
        """Return a new job for `submit_clip` or `abort_upload`, or raise `QueueFullError`."""
        with self._jobs_lock:
            if len(self._list_jobs(ClipJob)) >= MAX_CLIPS:
                raise QueueFullError("the queue", f"is at its limit of {MAX_CLIPS} clips", "dismiss some first")
            job_id, upload_path = self._allocate_upload(filename)
            state = ClipState(id=job_id, filename=filename, title=self._make_unique_title(filename))
            job = ClipJob(state, upload_path, filename)
            self._jobs[job_id] = job
            return job

    def reserve_space(self, job: Job, byte_count: int) -> None:
        """Raise the reservation of `job` to at least `byte_count`, or raise `QueueFullError`."""
        if byte_count <= job.upload_bytes:
            return
        with self._jobs_lock:
            stored_bytes = sum(other.get_stored_bytes() for other in self._jobs.values() if other is not job)
            if stored_bytes + byte_count > self._max_stored_bytes:
                cause = f"would exceed its limit of {self._max_stored_bytes >> 20:,} MB"
                raise QueueFullError("the queue", cause, "dismiss some clips first")
            job.upload_bytes = byte_count

    def abort_upload(self, job: Job) -> None:
        """Release the reservation of `job`, which must not have been submitted."""
        with self._jobs_lock:
            self.remove_job(job)
            self._pending_recognitions.discard(job)

    def submit_recognition(self, job: RecognitionJob, task: Callable[[RecognitionJob], None]) -> Future[None]:
        """Schedule `task(job)`, and return a future that completes when `job` has finished or failed."""
        return self._recognition_executor.submit(self._run_job, job, partial(task, job), _RECOGNITION_TTL_S)

    def submit_clip(self, job: ClipJob, read_options: Reading) -> None:
        """Schedule the analysis of the upload of `job` with `read_options`. It replaces any previous analysis."""
        job.state.speed, job.state.rotate = read_options.speed, read_options.rotate
        job.state.state, job.state.progress, job.state.detail = "waiting", 0.0, None
        job.is_uploaded, job.expires_s = True, math.inf
        self._clip_executor.submit(self._run_job, job, partial(self._analyze_clip, job, read_options), _CLIP_TTL_S)

    def get_job[JobT: Job](self, job_id: str, job_type: type[JobT]) -> JobT | None:
        """Return the job with `job_id`, or None if there is none of `job_type`."""
        job = self._jobs.get(job_id)
        return job if isinstance(job, job_type) else None

    def report_progress(self, job: Job, fraction: float) -> None:
        """Set the progress of `job` to `fraction`, or raise `GaitprintError` if it was canceled."""
        self._raise_if_canceled(job)
        job.state.progress = fraction

    def remove_job(self, job: Job) -> None:
        """Delete `job` and its files. If it is running, it stops at its next frame."""
        with self._jobs_lock:
            self._jobs.pop(job.state.id, None)
            _delete_job_directory(job)

    def list_clip_states(self) -> list[ClipState]:
        """Return the state of each fully uploaded clip, oldest first, with the revision of its result."""
        self.delete_stale_videos()
        gallery_revision = self._gallery.get_revision()
        jobs = [job for job in self._list_jobs(ClipJob) if job.is_uploaded]
        return [job.state.model_copy(update={"revision": job.get_result_revision(gallery_revision)}) for job in jobs]

    def get_clip_result(self, analysis: ClipAnalysis) -> ClipResult:
        with self.subject_lock:
            return build_clip_result(analysis, self._gallery)

    @contextmanager
    def edit_review(self, analysis: ClipAnalysis) -> Iterator[ClipReview]:
        """Yield the review of `analysis` for exclusive use, and then delete the videos whose names are outdated."""
        with self.subject_lock:
            yield analysis.review
        self.delete_stale_videos()

    def request_video(self, job: ClipJob) -> None:
        """Schedule the annotated video of `job`, unless it is up to date or already being rendered."""
        self.delete_stale_videos()
        if job.state.video == "none":
            job.state.video = "making"
            job.state.video_progress = 0.0
            job.state.detail = None
            self._render_executor.submit(self._run_render, job)

    def delete_stale_videos(self) -> None:
        """Delete the clip videos that were rendered with names that may have changed since."""
        gallery_revision = self._gallery.get_revision()
        for job in self._list_jobs(ClipJob):
            if job.state.video == "ready" and job.video_revision != job.get_label_revision(gallery_revision):
                job.state.video = "none"
                job.video_path.unlink(missing_ok=True)

    def rename_subject(self, old_id: str, new_id: str, join: bool, force: bool) -> None:
        """Rename the subject `old_id` to `new_id`, in the gallery and in all jobs."""
        with self.subject_lock:
            self._gallery.rename(old_id, new_id, join=join, insist=force)
            self._replace_subject_id(normalize_subject_id(old_id), normalize_subject_id(new_id))
        self.delete_stale_videos()

    def delete_subject(self, subject_id: str) -> None:
        """Delete `subject_id` from the gallery, with the clips that name that subject and all recognition results."""
        normalized_id = normalize_subject_id(subject_id)
        with self.subject_lock:
            matching_clips = [job for job in self._list_jobs(ClipJob) if _has_subject(job, normalized_id)]
            self._gallery.forget(subject_id)
            self._replace_subject_id(normalized_id, None)
            # Any result may hold the subject's ID or silhouettes.
            recognitions = [job for job in self._list_jobs(RecognitionJob) if job.has_result]
            for job in (*recognitions, *matching_clips):
                self.remove_job(job)
            self.delete_stale_videos()

    def close(self) -> None:
        """Cancel all jobs, wait for the worker threads and delete the upload directory."""
        self._closed.set()
        for executor in (self._clip_executor, self._render_executor, self._recognition_executor):
            executor.shutdown(cancel_futures=True)
        with self._jobs_lock:
            self._jobs.clear()
        self._exit_stack.close()

    def _allocate_upload(self, filename: str) -> tuple[str, Path]:
        """Return a new job ID and the path at which to store the upload named `filename`."""
        job_id = secrets.token_hex(_JOB_ID_BYTES)
        return job_id, self.upload_directory / job_id / _get_storage_filename(filename)

    def _list_jobs[JobT: Job](self, job_type: type[JobT]) -> list[JobT]:
        with self._jobs_lock:
            return [job for job in self._jobs.values() if isinstance(job, job_type)]

    def _make_unique_title(self, filename: str) -> str:
        used_titles = {job.state.title for job in self._list_jobs(ClipJob)}
        titles = (filename if number == 1 else f"{filename} ({number})" for number in count(1))
        return next(title for title in titles if title not in used_titles)

    def _raise_if_canceled(self, job: Job) -> None:
        if self._closed.is_set():
            raise GaitprintError(job.filename, "was canceled because the server is shutting down", "resubmit the clip")
        if job.state.id not in self._jobs:
            raise GaitprintError(job.filename, "was canceled", "resubmit the clip")

    def _replace_subject_id(self, old_id: str, new_id: str | None) -> None:
        """Replace `old_id` in pending jobs and clip reviews with `new_id`, which is None for a deleted subject."""
        self.subject_change_count += 1
        with self._jobs_lock:
            for job in self._pending_recognitions:
                if job.subject_id == old_id:
                    job.subject_id = new_id
        for clip in self._list_jobs(ClipJob):
            if clip.analysis:
                clip.analysis.review.replace_subject_id(old_id, new_id)

    def _run_job(self, job: Job, task: Callable[[], None], ttl_s: float) -> None:
        """Run `task`, record its outcome in `job.state` and set `job` to expire `ttl_s` seconds later."""

        def run_unless_canceled() -> None:
            self._raise_if_canceled(job)
            task()

        job.state.state = "running"
        job.state.detail = capture_error_message(run_unless_canceled, job.filename)
        with self._jobs_lock:
            job.expires_s = time.monotonic() + ttl_s
            if job.state.detail or job.state.id not in self._jobs:
                _delete_job_directory(job)
            if isinstance(job, RecognitionJob):
                job.upload_path.unlink(missing_ok=True)
                job.upload_bytes = 0
                self._pending_recognitions.discard(job)
                self._evict_oldest_results()
            # Set last, so that a client that sees a final state also sees the cleanup.
            job.state.progress = 1.0
            job.state.state = "failed" if job.state.detail else "done"

    def _evict_oldest_results(self) -> None:
        finished_jobs = [job for job in self._list_jobs(RecognitionJob) if job.is_finished]
        finished_jobs.sort(key=lambda job: job.expires_s)
        for job in finished_jobs[:-_MAX_RECOGNITION_RESULTS]:
            self.remove_job(job)

    def _analyze_clip(self, job: ClipJob, read_options: Reading) -> None:
        read_options = replace(read_options, name=job.filename, progress=partial(self.report_progress, job))
        job.analysis = analyze_clip(job.upload_path, self._gallery, read_options)
        job.analysis_count += 1

    def _run_render(self, job: ClipJob) -> None:
        job.state.detail = capture_error_message(partial(self._render_video, job), job.filename)
        job.state.video = "none" if job.state.detail else "ready"
        if job.state.id not in self._jobs:
            _delete_job_directory(job)

    def _render_video(self, job: ClipJob) -> None:
        """Write the annotated video of `job`, and restart whenever a name may have changed during rendering."""

        def report_video_progress(fraction: float) -> None:
            self._raise_if_canceled(job)
            if job.video_revision != job.get_label_revision(self._gallery.get_revision()):
                raise _StaleRevisionError
            job.state.video_progress = fraction

        while True:
            with suppress(_StaleRevisionError):
                job.video_revision = job.get_label_revision(self._gallery.get_revision())
                report_video_progress(0.0)
                analysis = job.analysis
                assert analysis is not None
                with self.subject_lock:
                    grouping = analysis.review.identify_groups()
                read_options = replace(analysis.display_options, progress=report_video_progress)
                render_labels(job.upload_path, build_walk_labels(grouping), job.video_path, read_options)
                report_video_progress(1.0)
                return

    def _run_expiry_loop(self) -> None:
        while not self._closed.wait(_EXPIRY_CHECK_INTERVAL_S):
            for job in self._list_jobs(Job):
                if job.expires_s < time.monotonic():
                    self.remove_job(job)


def _has_subject(job: ClipJob, subject_id: str) -> bool:
    """Return whether a walk of `job` is enrolled or identified as `subject_id`. A near match does not count."""
    with suppress(GaitprintError):  # a clip that cannot be compared with the gallery must not block a deletion
        groups = job.analysis.review.identify_groups() if job.analysis else ()
        return any(group.name == subject_id for group in groups)
    return False


def _get_storage_filename(filename: str) -> str:
    """Return the name under which to store an upload. Only a .pkl or .walk suffix is taken from `filename`."""
    return "clip" + next((suffix for suffix in (".pkl", ".walk") if filename.lower().endswith(suffix)), ".video")


def _delete_job_directory(job: Job) -> None:
    shutil.rmtree(job.upload_path.parent, ignore_errors=True)
    job.upload_bytes = 0
