"""The HTTP server, which serves a gallery on the loopback interface."""

import secrets
import socket
from collections.abc import Callable

import uvicorn

from gaitprint.errors import InputError
from gaitprint.gallery.gallery import Gallery
from gaitprint.utils.advice import enable_web_advice
from gaitprint.utils.files import StrPath
from gaitprint.utils.signals import handle_stop_signals
from gaitprint.web.api import create_app

_TOKEN_BYTES = 24
_SHUTDOWN_TIMEOUT_S = 3


def serve_gallery(
    path: StrPath, port: int, max_upload_bytes: int, max_queue_bytes: int, on_listening: Callable[[str], None]
) -> None:
    """Serve the gallery at `path` until interrupted.

    `on_listening` is called with the page's URL, including the token, once `port` is bound.
    """
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"port {port}", "cannot be bound and may be in use", "choose another with --port") from error
    with listener, Gallery.open(path, create=True) as gallery:
        enable_web_advice()
        bound_port = listener.getsockname()[1]
        token = secrets.token_urlsafe(_TOKEN_BYTES)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # otherwise each response is delayed by 40 ms
        app = create_app(gallery, token, bound_port, max_upload_bytes, max_queue_bytes)
        gallery.get_index()  # preload the index, so that the first request does not wait for it
        on_listening(f"http://127.0.0.1:{bound_port}/?token={token}")
        # The access log is disabled because URLs contain the token and subject IDs.
        config = uvicorn.Config(
            app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S
        )
        server = uvicorn.Server(config)
        with handle_stop_signals(server.handle_exit):  # Uvicorn does not handle SIGHUP, which would skip the cleanup
            server.run([listener])
