"""Contact sheets: numbered thumbnails of the walks in a clip, for selecting a walk visually."""

from pathlib import Path

import cv2
import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.reports.html import encode_png
from gaitprint.reports.text_rendering import render_label
from gaitprint.reports.walks import tile_images, write_png
from gaitprint.utils.formatting import format_time_span

_WALKS_PER_SHEET = 120
_COLUMN_COUNT = 10
_THUMBNAIL_WIDTH_PX = 128
_TILE_MARGIN_PX = 4
_TITLE_HEIGHT_PX, _TITLE_FONT_SIZE_PX = 24, 16
_CAPTION_HEIGHT_PX, _CAPTION_FONT_SIZE_PX = 18, 12
_USABLE_COLOR, _UNUSABLE_COLOR, _CAPTION_COLOR = (196, 95, 31), (30, 38, 179), (70, 60, 50)  # BGR


class ContactSheetWriter:
    """Writes `{path_prefix}-walks.png`, then `-walks-2.png` and so on for each further `_WALKS_PER_SHEET` walks."""

    def __init__(self, path_prefix: Path, overwrite: bool = False) -> None:
        self._path_prefix = path_prefix
        self._overwrite = overwrite
        self._tiles: list[np.ndarray] = []
        self._written_paths: list[Path] = []

    def add_walk(self, walk: Walk, is_usable: bool) -> None:
        self._tiles.append(_render_tile(walk, is_usable))
        if len(self._tiles) == _WALKS_PER_SHEET:
            self.flush()

    def flush(self) -> list[Path]:
        """Write the buffered tiles as one sheet, and return the paths of all sheets written so far."""
        if self._tiles:
            page_suffix = f"-{len(self._written_paths) + 1}" if self._written_paths else ""
            path = self._path_prefix.with_name(f"{self._path_prefix.name}-walks{page_suffix}.png")
            # `tile_images` pads with zeros; inverting before and after makes the padding white.
            sheet = 255 - tile_images(255 - np.array(self._tiles), _COLUMN_COUNT)
            self._written_paths.append(path)
            write_png(path, encode_png(sheet), self._overwrite)
            self._tiles = []
        return self._written_paths


def _render_tile(walk: Walk, is_usable: bool) -> np.ndarray:
    tile = cv2.imdecode(np.frombuffer(walk.picture(), np.uint8), cv2.IMREAD_COLOR)
    tile = np.pad(tile, ((_TITLE_HEIGHT_PX, _CAPTION_HEIGHT_PX), (0, 0), (0, 0)), constant_values=255)
    title_text = f"walk {walk.number}" if is_usable else f"walk {walk.number}, poor"
    title_color = _USABLE_COLOR if is_usable else _UNUSABLE_COLOR
    title = render_label(title_text, title_color, _TITLE_FONT_SIZE_PX)[:, :_THUMBNAIL_WIDTH_PX]
    caption_text = format_time_span(walk.start_s, walk.end_s)
    caption = render_label(caption_text, _CAPTION_COLOR, _CAPTION_FONT_SIZE_PX)[:, :_THUMBNAIL_WIDTH_PX]
    tile[: len(title), : title.shape[1]] = title
    tile[-len(caption) :, : caption.shape[1]] = caption
    margin = _TILE_MARGIN_PX, _TILE_MARGIN_PX
    return np.pad(tile, (margin, margin, (0, 0)), constant_values=255)
