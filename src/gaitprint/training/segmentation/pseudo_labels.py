"""Instance masks for unlabeled photographs: DETR detects the people, and SAM 2 segments each box."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched

import cv2
import numpy as np
import torch

from gaitprint.errors import TrainingError

DETECTION_MODEL = "facebook/detr-resnet-50"
SEGMENTATION_MODEL = "facebook/sam2.1-hiera-tiny"
_MOSAIC_SIZE_PX = 1024
"""The teacher models take as long for a small image as for this size, so photographs are tiled into mosaics."""
_ROWS_PER_MOSAIC = 4
_TILE_HEIGHT_PX = _MOSAIC_SIZE_PX // _ROWS_PER_MOSAIC
_DETECTION_INPUT_PX = 672
_MIN_BOX_SCORE = 0.85
_MIN_MASK_SCORE = 0.8
_MIN_BOX_HEIGHT_PX = 0.3 * _TILE_HEIGHT_PX
_MAX_BOX_HEIGHT_PX = 1.1 * _TILE_HEIGHT_PX
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)

type _Tile = tuple[int, int, int]
"""An image's index, and its left and right x coordinates in a mosaic."""


def generate_pseudo_labels(images: Sequence[np.ndarray], on_progress: Callable[[int, int], None]) -> list[np.ndarray]:
    """Return a uint8 instance label map for each BGR image in `images`. Background and low-confidence people are 0."""
    teachers = _TeacherModels()
    label_maps = [np.zeros(image.shape[:2], np.uint8) for image in images]
    for rows in batched(_pack_rows(images), _ROWS_PER_MOSAIC, strict=False):
        mosaic = np.zeros((_MOSAIC_SIZE_PX, _MOSAIC_SIZE_PX, 3), np.uint8)
        tiles = [
            (image_index, left, row_index * _TILE_HEIGHT_PX, right)
            for row_index, row in enumerate(rows)
            for image_index, left, right in row
        ]
        for image_index, left, top, right in tiles:
            tile = cv2.resize(images[image_index], (right - left, _TILE_HEIGHT_PX), interpolation=cv2.INTER_CUBIC)
            mosaic[top : top + _TILE_HEIGHT_PX, left:right] = tile[..., ::-1]
        boxes = teachers.detect_people(mosaic)
        logits, scores = teachers.segment_boxes(mosaic, boxes)
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        for image_index, left, top, right in tiles:
            bottom = top + _TILE_HEIGHT_PX
            label_map = label_maps[image_index]
            is_in_tile = ((centers > (left, top)) & (centers < (right, bottom))).all(axis=1)
            box_indices = np.flatnonzero(is_in_tile & (scores > _MIN_MASK_SCORE))
            # Sort by the bottom edge, so that the nearest person is drawn last.
            for label, box_index in enumerate(box_indices[np.argsort(boxes[box_indices, 3])], 1):
                tile_logits = cv2.resize(logits[box_index], (_MOSAIC_SIZE_PX, _MOSAIC_SIZE_PX))[top:bottom, left:right]
                label_map[cv2.resize(tile_logits, label_map.shape[::-1], interpolation=cv2.INTER_AREA) > 0] = label
        on_progress(tiles[-1][0] + 1, len(images))
    return label_maps


def _pack_rows(images: Sequence[np.ndarray]) -> Iterator[list[_Tile]]:
    """Yield rows of tiles that fit the mosaic width, with `images` scaled to `_TILE_HEIGHT_PX`."""
    row: list[_Tile] = []
    left = 0
    for index, image in enumerate(images):
        width = min(_MOSAIC_SIZE_PX, image.shape[1] * _TILE_HEIGHT_PX // image.shape[0])
        if left + width > _MOSAIC_SIZE_PX:
            yield row
            row, left = [], 0
        row.append((index, left, left + width))
        left += width
    if row:
        yield row


class _TeacherModels:
    def __init__(self) -> None:
        from transformers import DetrForObjectDetection, Sam2Model

        try:
            self._detr = DetrForObjectDetection.from_pretrained(DETECTION_MODEL).eval()
            self._sam = Sam2Model.from_pretrained(SEGMENTATION_MODEL).eval()
        except OSError as error:
            remedy = "check the connection to huggingface.co, or remove unmasked.zip from --photos"
            raise TrainingError(f"{DETECTION_MODEL} or {SEGMENTATION_MODEL}", "cannot be downloaded", remedy) from error

    def detect_people(self, mosaic: np.ndarray) -> np.ndarray:
        """Return the person boxes in the RGB `mosaic`, shape (boxes, 4), as (left, top, right, bottom) in pixels."""
        resized = cv2.resize(mosaic, (_DETECTION_INPUT_PX, _DETECTION_INPUT_PX), interpolation=cv2.INTER_AREA)
        with torch.inference_mode(), _create_cpu_autocast():
            outputs = self._detr(_normalize_image(resized))
        scores = outputs.logits[0].float().softmax(dim=1)[:, self._detr.config.label2id["person"]].numpy()
        centers, sizes = np.split(outputs.pred_boxes[0].float().numpy() * _MOSAIC_SIZE_PX, 2, axis=1)
        has_valid_height = (sizes[:, 1] > _MIN_BOX_HEIGHT_PX) & (sizes[:, 1] < _MAX_BOX_HEIGHT_PX)
        return np.hstack([centers - sizes / 2, centers + sizes / 2])[has_valid_height & (scores > _MIN_BOX_SCORE)]

    def segment_boxes(self, mosaic: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each of `boxes`, mask logits over `mosaic` at quarter resolution and the predicted IoU."""
        if not len(boxes):
            return np.empty(0), np.empty(0)
        input_boxes = torch.from_numpy(boxes)[None]
        with torch.inference_mode(), _create_cpu_autocast():
            outputs = self._sam(_normalize_image(mosaic), input_boxes=input_boxes, multimask_output=False)
        return outputs.pred_masks[0, :, 0].float().numpy(), outputs.iou_scores[0, :, 0].float().numpy()


def _create_cpu_autocast() -> torch.autocast:
    return torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported())


def _normalize_image(image: np.ndarray) -> torch.Tensor:
    """Return the RGB `image` as a (1, 3, height, width) tensor, standardized with the ImageNet statistics."""
    pixels = (image / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
    return torch.from_numpy(pixels).float().permute(2, 0, 1)[None]
