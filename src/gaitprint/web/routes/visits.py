"""Routes that list, play, correct and delete the visits that `gaitprint watch` has logged."""

from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Response

from gaitprint.gallery.gallery import Gallery
from gaitprint.gallery.visit_log import VisitOrder
from gaitprint.gallery.visits import LoggedVisit, VisitClip
from gaitprint.preprocessing.options import Reading
from gaitprint.reports.excerpts import ExcerptPart
from gaitprint.reports.timeline import render_visit_picture, serialize_visit
from gaitprint.utils.limits import MAX_NAME_LENGTH
from gaitprint.web.jobs import JobQueue
from gaitprint.web.media_responses import build_excerpt_response, describe_media_route
from gaitprint.web.schemas import Visit, VisitDetails, VisitName

_DEFAULT_PAGE_SIZE = 100
_MAX_PAGE_SIZE = 1000
_MAX_OFFSET = 1 << 40

TextFilterQuery = Annotated[str | None, Query(min_length=1, max_length=MAX_NAME_LENGTH)]
TimeQuery = Annotated[str | None, Query(description="ISO 8601, today, yesterday, or an age such as 2h or 7d.")]


def _serialize_visit(visit: LoggedVisit) -> dict[str, Any]:
    """Serialize `visit`, replacing the bytes of its path that are not valid UTF-8."""
    return serialize_visit(visit) | {"source": visit.source.encode(errors="replace").decode()}


def add_routes(app: FastAPI, gallery: Gallery, queue: JobQueue) -> None:
    def require_clips(visit_id: int) -> list[VisitClip]:
        if clips := gallery.get_visit_clips(visit_id):
            return clips
        raise HTTPException(404, "the recording of this visit was moved, replaced or deleted, or was a live stream")

    @app.get("/api/visits")
    def list_visits(
        name: TextFilterQuery = None,
        unknown: Annotated[bool, Query(description="Only the visits that have no name.")] = False,
        confirmed: bool | None = None,
        camera: TextFilterQuery = None,
        since: TimeQuery = None,
        until: TimeQuery = None,
        order: Annotated[VisitOrder, Query(description="`chance` puts the best matches first.")] = "time",
        limit: Annotated[int, Query(ge=1, le=_MAX_PAGE_SIZE)] = _DEFAULT_PAGE_SIZE,
        offset: Annotated[int, Query(ge=0, le=_MAX_OFFSET)] = 0,
    ) -> list[Visit]:
        """Return the visits that start in [`since`, `until`) and pass the other filters."""
        visits = gallery.list_visits(
            name,
            since,
            until,
            camera=camera,
            unknown=unknown,
            confirmed=confirmed,
            order=order,
            limit=limit,
            offset=offset,
        )
        return [Visit(**_serialize_visit(visit)) for visit in visits]

    @app.get("/api/visits/{visit_id}")
    def get_visit(visit_id: int) -> VisitDetails:
        """Return the visit `visit_id`."""
        retained_walk_count = len(gallery.load_visit_walks(visit_id))
        return VisitDetails(**_serialize_visit(gallery.get_visit(visit_id)), retained_walk_count=retained_walk_count)

    @app.put("/api/visits/{visit_id}/name")
    def confirm_visit(visit_id: int, body: VisitName) -> Visit:
        """Confirm or correct the `name` of the visit `visit_id`, or clear it with null."""
        with queue.subject_lock:
            visit = gallery.confirm_visit(visit_id, body.name, enroll=body.enroll, insist=body.insist)
        return Visit(**_serialize_visit(visit))

    @app.delete("/api/visits/{visit_id}/name")
    def unconfirm_visit(visit_id: int) -> Visit:
        """Undo the confirmation of the visit `visit_id`: remove the walks that it enrolled, and identify it again."""
        with queue.subject_lock:
            return Visit(**_serialize_visit(gallery.unconfirm_visit(visit_id)))

    @app.delete("/api/visits/{visit_id}", status_code=204)
    def delete_visit(visit_id: int) -> None:
        """Erase the visit `visit_id` and its retained walks. Its enrolled walks and its recording remain."""
        gallery.delete_visits([gallery.get_visit(visit_id).visit_id])

    @app.get("/api/visits/{visit_id}/picture", **describe_media_route("image/jpeg"))
    def get_visit_picture(visit_id: int) -> Response:
        """Return a crop of the person, decoded from the recording."""
        if picture := render_visit_picture(require_clips(visit_id)):
            return Response(picture, media_type="image/jpeg")
        raise HTTPException(404, "the recording ends before this visit")

    @app.get("/api/visits/{visit_id}/video", **describe_media_route("video/mp4"))
    def get_visit_video(visit_id: int) -> Response:
        """Return the first minute of the visit `visit_id`, cut from its recordings, with a box around the person."""
        parts = [ExcerptPart(clip.path, clip.start_s, clip.end_s, clip.route) for clip in require_clips(visit_id)]
        return build_excerpt_response(parts, Reading(), queue.upload_directory)
