"""Rasterization of Unicode text labels using system fonts."""

import logging
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

type BgrColor = tuple[int, int, int]

# Text of at least this length is shortened to a prefix and a suffix around an ellipsis.
_TRUNCATION_LENGTH = 40
_PREFIX_LENGTH, _SUFFIX_LENGTH = 30, 6
# Label height and baseline position, as multiples of the font size.
_LABEL_HEIGHT_EM, _BASELINE_EM = 1.45, 1.07
_NON_REGULAR_STYLES = ("bold", "italic", "light", "thin", "black")


@lru_cache(maxsize=256)
def render_label(text: str, background_color: BgrColor, font_size_px: int) -> np.ndarray:
    """Render `text` in white on `background_color`; return a uint8 BGR image of shape (height, width, 3)."""
    if len(text) >= _TRUNCATION_LENGTH:
        text = f"{text[:_PREFIX_LENGTH]}...{text[-_SUFFIX_LENGTH:]}"
    font = (
        ImageFont.load_default(font_size_px) if text.isascii() else ImageFont.truetype(_select_font(text), font_size_px)
    )
    width = round(font.getlength(text)) + font_size_px
    image = Image.new("RGB", (width, round(_LABEL_HEIGHT_EM * font_size_px)), background_color)
    origin = font_size_px // 2, round(_BASELINE_EM * font_size_px)
    ImageDraw.Draw(image).text(origin, text, "white", font, anchor="ls")
    return np.asarray(image)


def _select_font(text: str) -> str:
    """Return the path of the first font that has every glyph of `text`, or else the font with the fewest missing."""
    from matplotlib import font_manager

    system_font_paths = sorted(font_manager.findSystemFonts(), key=_make_font_sort_key)
    best_path, min_missing_count = "", len(text) + 1
    for font_path in (font_manager.findfont("DejaVu Sans"), *system_font_paths):
        missing_count = _count_missing_glyphs(font_path, text)
        if missing_count < min_missing_count:
            best_path, min_missing_count = str(font_path), missing_count
        if not missing_count:
            return best_path
    logging.getLogger("gaitprint").warning(
        "no installed font has glyphs for all characters of a label (%d missing); install Noto Sans for its script",
        min_missing_count,
    )
    return best_path


def _count_missing_glyphs(font_path: str, text: str) -> int:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(font_path)
    except RuntimeError, OSError:
        return len(text)
    return sum(not font.get_char_index(ord(character)) for character in text)


def _make_font_sort_key(font_path: str) -> tuple[bool, bool, str]:
    """Return a sort key for `font_path` that orders sans-serif fonts first and, within each class, regular styles."""
    filename = Path(font_path).name.lower()
    return "sans" not in filename, any(style in filename for style in _NON_REGULAR_STYLES), filename
