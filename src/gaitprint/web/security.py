"""Middleware that validates the Host header, Origin header, token and body size of every request."""

import secrets

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gaitprint.reports.html import render_page

_SECURITY_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
]
# POST bodies are uploads, which stream to disk. All other bodies are buffered in memory.
_MAX_BUFFERED_BODY_BYTES = 1 << 20


class SecurityMiddleware:
    """Reject requests that lack `token`, are not same-origin on the loopback `port`, or exceed `max_upload_bytes`.

    The Host check prevents DNS rebinding. The token is not a cookie, because browsers share cookies between ports.
    """

    def __init__(self, app: ASGIApp, token: str, port: int, max_upload_bytes: int) -> None:
        self._app = app
        self._token = token.encode()
        self._max_upload_bytes = max_upload_bytes
        self._allowed_hosts = {f"{host}:{port}".removesuffix(":80") for host in ("127.0.0.1", "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        max_bytes = self._max_upload_bytes if scope["method"] == "POST" else _MAX_BUFFERED_BODY_BYTES
        content_length = int(request.headers.get("content-length", 0))
        received_bytes = 0

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_SECURITY_HEADERS]
            await send(message)

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if max(received_bytes, content_length) > max_bytes:
                detail = f"the request body exceeds the limit of {max_bytes >> 20} MB; upload a shorter clip"
                raise HTTPException(413, detail)
            return message

        handler = self._build_rejection(request) or self._app
        return await handler(scope, receive_within_limit, send_with_headers)

    def _build_rejection(self, request: HTTPConnection) -> Response | None:
        """Return a 403 or 401 response if `request` fails the host, origin or token check, and otherwise None."""
        host = request.headers.get("host", "").lower()
        expected_origin = f"http://{host}"
        if host not in self._allowed_hosts or request.headers.get("origin", expected_origin) != expected_origin:
            return JSONResponse({"detail": "the Host and Origin headers must match the server's loopback address"}, 403)
        scheme, _, bearer_token = request.headers.get("authorization", "").partition(" ")
        token = bearer_token if scheme.lower() == "bearer" else request.query_params.get("token", "")
        if secrets.compare_digest(token.encode(errors="replace"), self._token):
            return None
        challenge = {"www-authenticate": "Bearer"}
        if request.url.path == "/" and "text/html" in request.headers.get("accept", ""):
            return HTMLResponse(render_page("invalid-token.html"), 401, challenge)
        detail = "the token is missing or invalid; open the URL that gaitprint serve printed"
        return JSONResponse({"detail": detail}, 401, challenge)
