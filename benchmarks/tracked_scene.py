"""Synthetic frames with exact boxes and masks, which are much cheaper to draw than rendered video."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from gaitprint import Detections
from gaitprint.synthetic.video import draw_corridor


@dataclass(frozen=True, eq=False)
class Sprite:
    """One person in one frame: a square uint8 `mask` whose top left corner is at (`left`, `top`), inside the frame."""

    track_id: int
    mask: np.ndarray
    left: int
    top: int
    color: tuple[int, int, int] = (60, 60, 60)


class TrackedScene:
    """A static corridor of `size`, (width, height)."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._background = draw_corridor(*size)

    def draw_frame(self, sprites: Iterable[Sprite]) -> tuple[np.ndarray, Detections]:
        """Return the BGR frame that shows `sprites`, and their detections."""
        sprites = list(sprites)
        frame = self._background.copy()
        boxes_xyxy = np.empty((len(sprites), 4))
        masks = np.zeros((len(sprites), *frame.shape[:2]), bool)
        for index, sprite in enumerate(sprites):
            region = np.s_[sprite.top : sprite.top + len(sprite.mask), sprite.left : sprite.left + len(sprite.mask)]
            masks[index][region] = sprite.mask
            frame[region][masks[index][region]] = sprite.color
            left, top, width, height = cv2.boundingRect(sprite.mask)
            boxes_xyxy[index] = np.add((left, top, left + width, top + height), (sprite.left, sprite.top) * 2)
        return frame, Detections(boxes_xyxy, np.array([sprite.track_id for sprite in sprites], int), masks)
