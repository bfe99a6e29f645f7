"""Rendering of self-contained HTML pages, and PNG encoding of the images and plots that they embed."""

import io
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from gaitprint.media.overwrite_policy import PNG_TEXT_CHUNK
from gaitprint.utils.files import StrPath, write_bytes_atomically
from gaitprint.utils.formatting import format_clock_time
from gaitprint.utils.html import encode_data_url

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PLOT_DPI = 130
_PNG_HEADER_BYTES = 33  # the magic number and the IHDR chunk


def write_page(path: StrPath, template_name: str, **context: Any) -> None:
    write_bytes_atomically(path, render_page(template_name, **context).encode(errors="replace"))


def render_page(template_name: str, **context: Any) -> str:
    """Render the Jinja template `template_name`, from `reports/templates` or `web/templates`, with `context`."""
    import jinja2

    template_directories = [Path(__file__).parents[1] / package / "templates" for package in ("reports", "web")]
    loader = jinja2.FileSystemLoader(template_directories)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"data_url": encode_data_url, "clock": format_clock_time}
    return environment.get_template(template_name).render(context)


def encode_png(image: np.ndarray) -> bytes:
    """Encode a grayscale or BGR `image` as PNG, clipping its values to [0, 255]."""
    return _insert_png_signature(cv2.imencode(".png", np.clip(image, 0, 255).astype(np.uint8))[1].tobytes())


def _insert_png_signature(png: bytes) -> bytes:
    """Return `png` with `PNG_TEXT_CHUNK` after its header, which marks it as replaceable by a later output."""
    data_length = len(PNG_TEXT_CHUNK.removeprefix(b"tEXt"))
    chunk = data_length.to_bytes(4) + PNG_TEXT_CHUNK + zlib.crc32(PNG_TEXT_CHUNK).to_bytes(4)
    return png[:_PNG_HEADER_BYTES] + chunk + png[_PNG_HEADER_BYTES:]


def create_plot(width_inches: float = 4.6, height_inches: float = 3.2) -> tuple[Figure, Axes]:
    """Create a figure with one set of axes. This avoids pyplot, which has global state and probes for a display."""
    from matplotlib.figure import Figure

    figure = Figure((width_inches, height_inches), dpi=_PLOT_DPI, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def encode_figure_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return _insert_png_signature(buffer.getvalue())
