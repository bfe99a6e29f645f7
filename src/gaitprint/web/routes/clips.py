"""Routes for queued clips, which keep their upload and results until they are deleted or expire."""

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse

from gaitprint.clustering.summaries import WalkSummary
from gaitprint.gallery.store import Enrolment
from gaitprint.preprocessing.sequences.builder import RejectedTrack
from gaitprint.reports.excerpts import ExcerptPart
from gaitprint.web.clip_analysis import ClipAnalysis
from gaitprint.web.job_types import ClipJob
from gaitprint.web.jobs import JobQueue
from gaitprint.web.media_responses import build_excerpt_response, describe_media_route
from gaitprint.web.schemas import ClipResult, ClipState, ExcludedName, NamedWalks, ReadOptions, WalkSelection
from gaitprint.web.uploads import (
    UPLOAD_OPENAPI_BODY,
    FilenameQuery,
    ReadOptionsQuery,
    build_read_options,
    receive_upload,
)


def add_routes(app: FastAPI, queue: JobQueue) -> None:
    def require_clip(clip_id: str) -> ClipJob:
        if job := queue.get_job(clip_id, ClipJob):
            return job
        raise HTTPException(404, "clip_id was not found; the clip was deleted or has expired")

    def require_processed_clip(clip_id: str) -> ClipJob:
        job = require_clip(clip_id)
        if job.state.state != "done":
            raise HTTPException(409, job.state.detail or f"the clip's state must be done, got {job.state.state}")
        return job

    def require_analysis(clip_id: str) -> ClipAnalysis:
        analysis = require_processed_clip(clip_id).analysis
        assert analysis is not None
        return analysis

    def build_clip_excerpt(clip_id: str, target: WalkSummary | RejectedTrack | None) -> Response:
        if target is None:
            raise HTTPException(404, "number was not found in the result of the clip")
        part = ExcerptPart(require_clip(clip_id).upload_path, target.start_s, target.end_s, target.route)
        return build_excerpt_response([part], require_analysis(clip_id).display_options, queue.upload_directory)

    @app.post("/api/clips", name="add", status_code=202, openapi_extra=UPLOAD_OPENAPI_BODY)
    async def upload_clip(
        request: Request, read_options: ReadOptionsQuery, filename: FilenameQuery = "clip"
    ) -> ClipState:
        """Add the clip in the request body to the queue."""
        job = queue.reserve_clip(filename)
        await receive_upload(request, queue, job)
        queue.submit_clip(job, read_options)
        return job.state

    @app.get("/api/clips", name="listing")
    def list_clips() -> list[ClipState]:
        """Return the state of every queued clip, oldest first."""
        return queue.list_clip_states()

    @app.get("/api/clips/{clip_id}", name="result")
    def get_clip_result(clip_id: str) -> ClipResult:
        """Return the subjects in the clip `clip_id`, identified against the current gallery."""
        return queue.get_clip_result(require_analysis(clip_id))

    @app.delete("/api/clips/{clip_id}", name="dismiss", status_code=204)
    def delete_clip(clip_id: str) -> None:
        """Cancel the processing of the clip `clip_id`, and delete its upload, result and video."""
        queue.remove_job(require_clip(clip_id))

    @app.put("/api/clips/{clip_id}/options", status_code=202)
    async def reanalyze_clip(clip_id: str, options: ReadOptions) -> ClipState:
        """Read the clip `clip_id` again with another `speed` or `rotate`. Walks enrolled from it stay enrolled."""
        job = require_processed_clip(clip_id)
        queue.submit_clip(job, build_read_options(options))
        return job.state

    @app.put("/api/clips/{clip_id}/name", name="name")
    def enroll_clip_walks(clip_id: str, body: NamedWalks) -> Enrolment:
        """Enroll the `walks` of the clip `clip_id` as the subject `name`."""
        with queue.edit_review(require_analysis(clip_id)) as review:
            return review.enroll_walks(body.name, body.walks, allow_move=body.move, force=body.insist)

    @app.put("/api/clips/{clip_id}/exclusion", status_code=204)
    def exclude_subject(clip_id: str, body: ExcludedName) -> None:
        """Rule out the subject `name` for the `walks` of the clip `clip_id`, and remove them from that subject."""
        with queue.edit_review(require_analysis(clip_id)) as review:
            review.exclude_subject(body.name, body.walks)

    @app.put("/api/clips/{clip_id}/selection", status_code=204)
    def select_walks(clip_id: str, body: WalkSelection) -> None:
        """Check or uncheck the `walks` of the clip `clip_id` on the page."""
        with queue.edit_review(require_analysis(clip_id)) as review:
            review.select_walks(body.walks, body.selected)

    @app.delete("/api/clips/{clip_id}/steps/{step_id}", status_code=204)
    def undo_step(clip_id: str, step_id: int) -> None:
        """Undo the step `step_id`, which must be the `undo` of the result of the clip `clip_id`."""
        with queue.edit_review(require_analysis(clip_id)) as review:
            review.undo_step(step_id)

    @app.get("/api/clips/{clip_id}/walks/{number}/video", **describe_media_route("video/mp4"))
    def get_walk_video(clip_id: str, number: int) -> Response:
        """Return walk `number` of the clip `clip_id` as H.264, with a box around the person."""
        return build_clip_excerpt(clip_id, {walk.number: walk for walk in require_analysis(clip_id).walks}.get(number))

    @app.get("/api/clips/{clip_id}/tracks/{number}/video", **describe_media_route("video/mp4"))
    def get_track_video(clip_id: str, number: int) -> Response:
        """Return the first minute of entry `number` of `tracks_without_walk` as H.264, with a box around the person."""
        return build_clip_excerpt(clip_id, dict(enumerate(require_analysis(clip_id).rejected_tracks, 1)).get(number))

    @app.get("/api/clips/{clip_id}/original", name="original", response_class=FileResponse)
    def get_original_clip(clip_id: str) -> FileResponse:
        """Return the unmodified upload of the clip `clip_id`."""
        return FileResponse(require_processed_clip(clip_id).upload_path, media_type="application/octet-stream")

    @app.put("/api/clips/{clip_id}/video", name="ask_for_video", status_code=202)
    def request_clip_video(clip_id: str) -> ClipState:
        """Start rendering a video of the clip `clip_id`, annotated with contours and subject names."""
        job = require_processed_clip(clip_id)
        queue.request_video(job)
        return job.state

    @app.get("/api/clips/{clip_id}/video", name="video", response_class=FileResponse)
    def get_clip_video(clip_id: str) -> FileResponse:
        """Return the annotated video of the clip `clip_id`. The video is deleted when the gallery changes."""
        queue.delete_stale_videos()
        job = require_processed_clip(clip_id)
        if job.state.video != "ready":
            raise HTTPException(404, "the clip has no annotated video; request one with PUT on this path")
        return FileResponse(job.video_path, media_type="video/mp4")
