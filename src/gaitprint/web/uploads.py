"""Query parameters and upload handling that the routes share."""

import asyncio
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query, Request
from starlette.requests import ClientDisconnect

from gaitprint.preprocessing.options import Reading
from gaitprint.utils.limits import MAX_NAME_LENGTH
from gaitprint.web.job_types import Job
from gaitprint.web.jobs import JobQueue
from gaitprint.web.schemas import ReadOptions

_MAX_FILENAME_LENGTH = 255
_UPLOAD_IDLE_TIMEOUT_S = 30

# Subject IDs are query parameters, because URL path normalization would alter '/' and '..'.
SubjectIdQuery = Annotated[str, Query(min_length=1, max_length=MAX_NAME_LENGTH)]
FilenameQuery = Annotated[
    str,
    Query(
        max_length=_MAX_FILENAME_LENGTH,
        description="The clip's name in results. The suffix .pkl or .walk selects that format instead of video.",
    ),
]
ForceQuery = Annotated[
    bool, Query(description="Proceed even if the walks appear to be of several subjects or the name is a likely typo.")
]
UPLOAD_OPENAPI_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


def build_read_options(options: Annotated[ReadOptions, Depends()]) -> Reading:
    """Return `options` as a `Reading`, or raise `UsageError` if a value is out of range."""
    return Reading(speed=options.speed, rotate=options.rotate)


ReadOptionsQuery = Annotated[Reading, Depends(build_read_options)]


async def receive_upload(request: Request, queue: JobQueue, job: Job) -> None:
    """Stream the body of `request` to `job.upload_path`. On any failure, release the reservation of `job`."""
    try:
        await _save_request_body(request, queue, job)
    except BaseException:
        queue.abort_upload(job)
        raise


async def _save_request_body(request: Request, queue: JobQueue, job: Job) -> None:
    chunks = request.stream()
    content_length = int(request.headers.get("content-length", 0))  # absent from a chunked request
    try:
        job.upload_path.parent.mkdir()
        with job.upload_path.open("wb") as file:
            while (chunk := await asyncio.wait_for(anext(chunks, None), _UPLOAD_IDLE_TIMEOUT_S)) is not None:
                queue.reserve_space(job, max(content_length, file.tell() + len(chunk)))
                file.write(chunk)
    except ClientDisconnect, TimeoutError:
        detail = f"the upload is incomplete: the client disconnected or sent no data for {_UPLOAD_IDLE_TIMEOUT_S} s"
        raise HTTPException(400, detail) from None
    except OSError as error:
        raise HTTPException(503, f"the upload could not be written to disk ({error.strerror})") from None
