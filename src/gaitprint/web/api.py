"""The FastAPI application: middleware, exception handlers and routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from gaitprint import __version__
from gaitprint.errors import GaitprintError, GalleryError
from gaitprint.gallery.enrollment_checks import EnrollmentConflictError
from gaitprint.gallery.gallery import Gallery, NameTakenError
from gaitprint.gallery.store import NotEnrolledError
from gaitprint.web.error_messages import format_public_error
from gaitprint.web.jobs import JobQueue, QueueFullError
from gaitprint.web.review import StaleStepError
from gaitprint.web.routes import clips, page, people, recognition, visits
from gaitprint.web.schemas import Problem
from gaitprint.web.security import SecurityMiddleware

_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status_code: {"model": Problem} for status_code in (400, 401, 403, 404, 409, 413, 422, 429, 503)
}
_STATUS_BY_ERROR_TYPE = {NotEnrolledError: 404, NameTakenError: 409, StaleStepError: 409, GalleryError: 503}
_RETRY_AFTER_S = 2


def create_app(gallery: Gallery, token: str, port: int, max_upload_bytes: int, max_queue_bytes: int) -> FastAPI:
    """Return an application for `gallery` that accepts only requests to the loopback `port` that carry `token`."""
    queue = JobQueue(gallery, max(max_queue_bytes, max_upload_bytes))

    @asynccontextmanager
    async def close_queue_on_shutdown(_: FastAPI) -> AsyncIterator[None]:
        yield
        queue.close()

    # FastAPI's documentation pages load scripts from a CDN, so only the schema is served.
    app = FastAPI(
        title="gaitprint",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        lifespan=close_queue_on_shutdown,
        responses=_ERROR_RESPONSES,
        dependencies=[Depends(HTTPBearer(auto_error=False))],
    )
    app.add_middleware(SecurityMiddleware, token=token, port=port, max_upload_bytes=max_upload_bytes)

    @app.exception_handler(GaitprintError)
    def handle_library_error(_: Request, error: GaitprintError) -> JSONResponse:
        if isinstance(error, EnrollmentConflictError):
            return JSONResponse({"detail": f"{error.source}: {error.fault}", "doubt": True}, 422)
        if isinstance(error, QueueFullError):
            detail = f"{error.source} {error.fault}; {error.remedy}"
            return JSONResponse({"detail": detail}, 429, {"retry-after": str(_RETRY_AFTER_S)})
        status_codes = (code for error_type, code in _STATUS_BY_ERROR_TYPE.items() if isinstance(error, error_type))
        return JSONResponse({"detail": format_public_error(error, "the request")}, next(status_codes, 422))

    @app.exception_handler(RequestValidationError)
    def handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        messages = (f"{failure['loc'][-1]}: {failure['msg']}" for failure in error.errors())
        return JSONResponse({"detail": "; ".join(messages)}, 422)

    page.add_routes(app, token, max_upload_bytes)
    people.add_routes(app, gallery, queue)
    clips.add_routes(app, queue)
    recognition.add_routes(app, gallery, queue)
    visits.add_routes(app, gallery, queue)
    return app
