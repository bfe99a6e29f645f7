"""Routes that identify, enroll or verify a clip in one request, without keeping the upload."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request, Response

from gaitprint.errors import GaitprintError
from gaitprint.gallery.enrollment_checks import EnrollmentConflictError
from gaitprint.gallery.gallery import Gallery
from gaitprint.gallery.sample_selection import MultipleSubjectsError, find_subject_walks
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.quality import assess
from gaitprint.reports.matches import explain_match, render_mean_silhouette
from gaitprint.reports.overlay import render_matches
from gaitprint.reports.serialization import serialize_match, serialize_walk
from gaitprint.scoring.error_rates import DEFAULT_FAR, MAX_FAR
from gaitprint.utils.subject_ids import normalize_subject_id
from gaitprint.web.job_types import RecognitionJob
from gaitprint.web.jobs import JobQueue
from gaitprint.web.media_responses import describe_media_route
from gaitprint.web.schemas import Answer, FoundWalk, JobState
from gaitprint.web.uploads import (
    UPLOAD_OPENAPI_BODY,
    FilenameQuery,
    ForceQuery,
    ReadOptionsQuery,
    SubjectIdQuery,
    receive_upload,
)

_DEFAULT_CANDIDATE_COUNT = 5
_MAX_CANDIDATE_COUNT = 100
_MAX_WALK_CHOICES = 60
_READ_PROGRESS_FRACTION = 0.6  # the part of the progress range used for reading, when a job also renders
_UPLOAD_ROUTE_OPTIONS: dict[str, Any] = {"responses": {202: {"model": JobState}}, "openapi_extra": UPLOAD_OPENAPI_BODY}

WaitQuery = Annotated[bool, Query(description="If false, respond with 202 immediately; then poll the job.")]
FarQuery = Annotated[float, Query(gt=0, le=MAX_FAR, description="Target FPIR for identify, or target FMR for verify.")]
WalkNumberQuery = Annotated[int | None, Query(ge=1, description="The walk to use if the clip has several subjects.")]


@contextmanager
def _record_recoverable_errors(state: JobState) -> Iterator[None]:
    """Record in `state` the errors that the client can resolve with `insist` or `walk`, and raise them again."""
    try:
        yield
    except EnrollmentConflictError as error:
        state.doubt = True
        raise GaitprintError(error.source, error.fault, "set insist=true to override") from error
    except MultipleSubjectsError as error:
        state.choices = [
            FoundWalk(**serialize_walk(walk, assess(walk)), portrait=render_mean_silhouette(walk))
            for walk in error.walks[:_MAX_WALK_CHOICES]
        ]
        raise GaitprintError(error.source, error.fault, "set `walk` to one of `choices`") from error


def add_routes(app: FastAPI, gallery: Gallery, queue: JobQueue) -> None:
    async def submit_job(
        request: Request,
        response: Response,
        filename: str,
        wait: bool,
        task: Callable[[RecognitionJob], None],
        subject_id: str | None = None,
    ) -> JobState:
        """Save the body of `request`, schedule `task` and set the status of `response`. Await `task` if `wait`."""
        job = queue.reserve_recognition(filename, subject_id and normalize_subject_id(subject_id))
        await receive_upload(request, queue, job)
        future = queue.submit_recognition(job, task)
        if wait:
            await asyncio.shield(asyncio.wrap_future(future))
            response.status_code = 422 if job.state.detail else 200
        else:
            response.status_code = 202
        return job.state

    def make_job_options(job: RecognitionJob, read_options: Reading, progress_scale: float = 1.0) -> Reading:
        """Return `read_options` set to record warnings in `job`, and its progress multiplied by `progress_scale`."""
        return replace(
            read_options,
            name=job.filename,
            note=lambda source, message: job.state.notes.append(f"{source}: {message}"),
            progress=lambda fraction: queue.report_progress(job, progress_scale * fraction),
        )

    def make_render_options(job: RecognitionJob, read_options: Reading) -> Reading:
        """Return `read_options` set to report the progress of `job` from `_READ_PROGRESS_FRACTION` to 1."""
        scale = 1 - _READ_PROGRESS_FRACTION
        return replace(read_options, progress=lambda fraction: queue.report_progress(job, 1 - scale * (1 - fraction)))

    def require_job(job_id: str) -> RecognitionJob:
        if job := queue.get_job(job_id, RecognitionJob):
            return job
        raise HTTPException(404, "job_id was not found; results expire after 10 minutes or when any subject is deleted")

    @app.post("/api/identify", name="identify", **_UPLOAD_ROUTE_OPTIONS)
    async def identify_clip(
        request: Request,
        response: Response,
        read_options: ReadOptionsQuery,
        filename: FilenameQuery = "clip",
        top: Annotated[int, Query(ge=1, le=_MAX_CANDIDATE_COUNT)] = _DEFAULT_CANDIDATE_COUNT,
        far: FarQuery = DEFAULT_FAR,
        explain: bool = False,
        render: bool = False,
        closed: Annotated[bool, Query(description="Closed-set search: always accept the top candidate.")] = False,
        one_person: Annotated[bool, Query(description="Treat all walks as one subject's, and fuse them.")] = False,
        wait: WaitQuery = True,
    ) -> JobState:
        """Identify each walk of the clip in the request body."""

        def run_identification(job: RecognitionJob) -> None:
            # Retry if a subject is renamed or deleted meanwhile, so that no result holds a stale subject ID.
            while True:
                initial_change_count = queue.subject_change_count
                job.state.notes = []
                job_options = make_job_options(job, read_options, _READ_PROGRESS_FRACTION if render else 1)
                matches = gallery.identify(
                    job.upload_path,
                    top=top,
                    far=far,
                    reading=job_options,
                    closed=closed,
                    one_person=one_person,
                    provisional=render,
                )
                results = [
                    Answer(**serialize_match(match), **(explain_match(gallery, match) if explain else {}))
                    for match in matches
                ]
                has_video = render and bool(matches) and matches[0].walk.from_video
                if has_video:
                    render_matches(job.upload_path, matches, job.video_path, make_render_options(job, read_options))
                with queue.subject_lock:
                    if queue.subject_change_count == initial_change_count:
                        job.state.matches = results
                        job.state.video = has_video
                        return

        return await submit_job(request, response, filename, wait, run_identification)

    @app.post("/api/enroll", name="enroll", **_UPLOAD_ROUTE_OPTIONS)
    async def enroll_clip(
        request: Request,
        response: Response,
        name: SubjectIdQuery,
        read_options: ReadOptionsQuery,
        filename: FilenameQuery = "clip",
        walk: WalkNumberQuery = None,
        insist: ForceQuery = False,
        wait: WaitQuery = True,
    ) -> JobState:
        """Enroll the clip in the request body as the subject `name`."""

        def run_enrollment(job: RecognitionJob) -> None:
            with _record_recoverable_errors(job.state):
                job_options = gallery.resolve_read_options(make_job_options(job, read_options))
                walks = find_subject_walks(job.upload_path, job_options, walk, insist)
                with queue.subject_lock:
                    job.state.enrolment = gallery.enroll_walks(
                        job.require_subject_id(), walks, reading=job_options, insist=insist, user_selected=False
                    )

        return await submit_job(request, response, filename, wait, run_enrollment, name)

    @app.post("/api/verify", name="verify", **_UPLOAD_ROUTE_OPTIONS)
    async def verify_clip(
        request: Request,
        response: Response,
        name: SubjectIdQuery,
        read_options: ReadOptionsQuery,
        filename: FilenameQuery = "clip",
        far: FarQuery = DEFAULT_FAR,
        walk: WalkNumberQuery = None,
        wait: WaitQuery = True,
    ) -> JobState:
        """Verify the clip in the request body against the enrolled subject `name`."""

        def run_verification(job: RecognitionJob) -> None:
            with _record_recoverable_errors(job.state):
                job.state.verdict = gallery.verify(
                    job.require_subject_id(),
                    job.upload_path,
                    far=far,
                    walk=walk,
                    reading=make_job_options(job, read_options),
                )

        return await submit_job(request, response, filename, wait, run_verification, name)

    @app.get("/api/jobs/{job_id}", name="job_state")
    async def get_job_state(job_id: str) -> JobState:
        """Return the progress or result of the job `job_id`."""
        return require_job(job_id).state

    @app.get("/api/jobs/{job_id}/video", name="job_video", **describe_media_route("video/mp4"))
    def get_job_video(job_id: str) -> Response:
        """Return the annotated video of the job `job_id`, which must be an identification with `render`."""
        try:
            return Response(require_job(job_id).video_path.read_bytes(), media_type="video/mp4")
        except FileNotFoundError:
            raise HTTPException(404, "the job has no annotated video; identify a video with render=true") from None

    @app.delete("/api/jobs/{job_id}", name="discard", status_code=204)
    async def delete_job(job_id: str) -> None:
        """Delete the job `job_id` and its result, and cancel it if it has not finished."""
        queue.remove_job(require_job(job_id))
