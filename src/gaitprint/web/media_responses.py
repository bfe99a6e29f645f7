"""Responses whose body is an image or a video that is produced on request and not stored."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastapi import Response

from gaitprint.preprocessing.options import Reading
from gaitprint.reports.excerpts import ExcerptPart, write_excerpt


def describe_media_route(media_type: str) -> dict[str, Any]:
    """Return the route options that declare a response body of `media_type` in the OpenAPI schema."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


def build_excerpt_response(parts: Sequence[ExcerptPart], read_options: Reading, scratch_directory: Path) -> Response:
    """Encode `parts` in a temporary directory under `scratch_directory`, and return the video."""
    with tempfile.TemporaryDirectory(dir=scratch_directory) as directory:
        path = Path(directory, "excerpt.mp4")
        write_excerpt(path, parts, read_options)
        return Response(path.read_bytes(), media_type="video/mp4")
