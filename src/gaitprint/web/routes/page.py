"""Routes for the HTML page and its scripts."""

import base64
import hashlib
import json
from importlib.resources import files

from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import HTMLResponse

from gaitprint.reports.html import render_page
from gaitprint.web.jobs import MAX_CLIPS


def add_routes(app: FastAPI, token: str, max_upload_bytes: int) -> None:
    script_files = [
        *files("gaitprint.web").joinpath("scripts").iterdir(),
        files("gaitprint.reports") / "templates/player.js",
    ]
    scripts = {file.name: file.read_bytes() for file in script_files}
    script_urls = {name.removesuffix(".js"): f"/scripts/{name}?token={token}" for name in scripts}
    # Modules import each other by bare specifiers, which the import map resolves to URLs that include the token.
    import_map = json.dumps({"imports": script_urls})
    digest = base64.b64encode(hashlib.sha256(import_map.encode()).digest()).decode()
    content_security_policy = (
        f"default-src 'none'; script-src 'self' 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data: blob:; media-src 'self' blob: mediastream:; connect-src 'self'; "
        "form-action 'none'; frame-ancestors 'none'"
    )
    html = render_page(
        "app.html", scripts=script_urls, import_map=import_map, max_clips=MAX_CLIPS, max_upload_bytes=max_upload_bytes
    )

    @app.get("/", include_in_schema=False)
    async def get_page() -> HTMLResponse:
        return HTMLResponse(html, headers={"content-security-policy": content_security_policy})

    @app.get("/scripts/{name}", include_in_schema=False)
    async def get_script(name: str) -> Response:
        if name not in scripts:
            raise HTTPException(404, f"script {name!r} was not found")
        return Response(scripts[name], media_type="text/javascript")
