"""The `serve` command."""

from typing import Annotated

from typer import Exit, Option, Typer

from gaitprint.cli import options
from gaitprint.cli.output import print_text
from gaitprint.errors import make_missing_extra_error

commands = Typer()

_BYTES_PER_MB = 1 << 20


@commands.command("serve")
def run_server(
    gallery_path: options.GalleryPath,
    port: Annotated[
        int, Option("--port", metavar="N", min=0, max=65535, help="TCP port; 0 selects a free one.")
    ] = 8765,
    max_upload_mb: Annotated[
        int, Option("--max-upload-mb", metavar="N", min=1, help="Maximum size of an uploaded clip, in MiB.")
    ] = 500,
    max_queue_mb: Annotated[
        int, Option("--max-queue-mb", metavar="N", min=1, help="Maximum total size of the stored uploads, in MiB.")
    ] = 10_000,
) -> None:
    """Serve a web interface and HTTP API for a gallery, on localhost only."""
    try:
        from gaitprint.web.server import serve_gallery
    except ModuleNotFoundError as error:
        raise make_missing_extra_error("serve", "web") from error
    max_upload_bytes, max_queue_bytes = max_upload_mb * _BYTES_PER_MB, max_queue_mb * _BYTES_PER_MB
    try:
        serve_gallery(gallery_path, port, max_upload_bytes, max_queue_bytes, lambda url: print_text(f"Open {url}"))
    except KeyboardInterrupt:
        raise Exit from None
