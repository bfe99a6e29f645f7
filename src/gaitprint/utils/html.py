"""HTML fragments with inline images, for the notebook representations of walks, matches and groups."""

import base64
from collections.abc import Iterable
from html import escape


def encode_data_url(image: bytes) -> str:
    """Return the PNG or JPEG `image` as a base64 data URL."""
    subtype = "png" if image.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{subtype};base64,{base64.b64encode(image).decode()}"


def render_figures(title: str, figures: Iterable[tuple[bytes, str]]) -> str:
    """Render `title` above a row of `figures`, each an (encoded image, caption) pair."""
    row = "".join(
        f'<figure style="margin: 0"><img src="{encode_data_url(image)}" height="144" alt="The walker">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
        for image, caption in figures
    )
    return f'<b>{escape(title)}</b><div style="display: flex; flex-wrap: wrap; gap: 8px">{row}</div>'
