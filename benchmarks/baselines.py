"""Timing baselines: lower bounds and naive implementations. Each `time_` function returns seconds."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, wraps
from itertools import islice
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from benchmarks.measure import measure_seconds
from gaitprint import find_walks
from gaitprint.utils.parallel import get_cpu_count

_SILHOUETTE_HEIGHT_PX = 64
_SEGMENTER_FRAME_RANGE = (60, 62)
_TEACHER_INPUT_PX = 1024
_TEACHER_FRAME_SIZE = (768, 432)  # gives the subject a height that the models' box filter accepts


def _make_cached_timer(workload: Callable[[Path], Any]) -> Callable[[Path], float]:
    """Wrap `workload` so that it returns its run time in seconds, measured once per path."""
    return cache(wraps(workload)(lambda path: measure_seconds(partial(workload, path))))


@_make_cached_timer
def time_video_decoding(clip: Path) -> None:
    with av.open(clip) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


@_make_cached_timer
def time_transcoding(clip: Path) -> None:
    with av.open(clip) as source, av.open(os.devnull, "w", format="matroska") as target:
        (input_stream,) = source.streams.video
        decoder = input_stream.codec_context
        decoder.thread_type = "AUTO"
        output_stream = target.add_stream("libx264", 25, {"preset": "veryfast", "crf": "21"})
        encoder = output_stream.codec_context
        encoder.width, encoder.height = decoder.width, decoder.height
        for frame in source.decode(input_stream):
            frame.pict_type = av.video.frame.PictureType.NONE
            target.mux(output_stream.encode(frame))
        target.mux(output_stream.encode())


@_make_cached_timer
def time_mog2_loop(clip: Path) -> None:
    capture = cv2.VideoCapture(str(clip))
    subtractor = cv2.createBackgroundSubtractorMOG2()
    while (frame := capture.read()[1]) is not None:
        foreground = cv2.morphologyEx(subtractor.apply(frame), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        cv2.connectedComponentsWithStats(foreground)


def time_segmenter_and_bytetrack(clip: Path) -> float:
    """Return the seconds to detect, track and segment in every frame of `clip`, from the faster of two frames."""
    import supervision
    from trackers import ByteTrackTracker

    from gaitprint.training.segmentation.pseudo_labels import _TeacherModels

    models, tracker, durations_s = _TeacherModels(), ByteTrackTracker(), []
    width, height = _TEACHER_FRAME_SIZE
    with av.open(clip) as container:
        frame_count = container.streams.video[0].frames
        for frame in islice(container.decode(video=0), *_SEGMENTER_FRAME_RANGE):
            start_s = time.perf_counter()
            image = frame.to_ndarray(format="rgb24", width=width, height=height)
            image = np.pad(image, ((0, _TEACHER_INPUT_PX - height), (0, _TEACHER_INPUT_PX - width), (0, 0)))
            boxes = models.detect_people(image)
            if not len(boxes):
                raise RuntimeError(f"DETR found no person in {clip}, so SAM would not be timed")
            tracker.update(supervision.Detections(boxes, confidence=np.ones(len(boxes))))
            models.segment_boxes(image, boxes)
            durations_s.append(time.perf_counter() - start_s)
    return min(durations_s) * frame_count


@_make_cached_timer
def time_silhouette_averaging(walk_path: Path) -> None:
    """Load the walks in `walk_path` and compute the mean silhouette of each, as the simplest method would."""
    for walk in find_walks(walk_path):
        walk.silhouettes.mean(axis=0, dtype=np.float32)


def _process_images_in_parallel(process_image: Callable[[Path], Any], root: Path) -> None:
    def process_directory(directory: Path) -> list[Any]:
        return [process_image(path) for path in directory.glob("*.png")]

    with ThreadPoolExecutor(get_cpu_count()) as executor:  # threads suffice, because OpenCV releases the GIL
        for _ in executor.map(process_directory, _list_image_directories(root)):
            pass


@cache
def _list_image_directories(root: Path) -> list[Path]:
    return sorted({path.parent for path in root.rglob("*.png")})


@_make_cached_timer
def time_image_decoding(root: Path) -> None:
    _process_images_in_parallel(lambda path: cv2.imread(str(path), cv2.IMREAD_GRAYSCALE).shape, root)


@_make_cached_timer
def time_naive_extraction(root: Path) -> None:
    """Read, crop and resize every PNG mask under `root`."""

    def extract_silhouette(path: Path) -> np.ndarray | None:
        mask = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        x, y, width, height = cv2.boundingRect(mask)
        if not height:
            return None
        output_width = max(1, width * _SILHOUETTE_HEIGHT_PX // height)
        return cv2.resize(mask[y : y + height, x : x + width], (output_width, _SILHOUETTE_HEIGHT_PX))

    _process_images_in_parallel(extract_silhouette, root)


def time_matrix_vector_product(row_count: int, column_count: int) -> float:
    matrix = np.ones((row_count, column_count), np.float32)
    return measure_seconds(partial(np.dot, matrix, matrix[0].copy()))
