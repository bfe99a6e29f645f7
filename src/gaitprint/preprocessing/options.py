"""Options for reading clips."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from gaitprint.core.walk import DEFAULT_FPS, validate_fps
from gaitprint.errors import UsageError
from gaitprint.utils.advice import select_advice
from gaitprint.utils.files import StrPath
from gaitprint.utils.onnx_model import SYNTHETIC, validate_device

_MIN_SPEED, _MAX_SPEED = 1 / 32, 32


def log_warning(source: str, message: str) -> None:
    """Log `message`, prefixed with `source`, as a warning of the `gaitprint` logger."""
    logging.getLogger("gaitprint").warning("%s: %s", source, message)


@dataclass(frozen=True)
class Reading:
    """Options for reading clips.

    Attributes:
        fps: the frame rate of input without timestamps. None uses the dataset's rate, or 25.
        segmenter: an ONNX person segmenter that replaces the bundled segmentation networks, or 'synthetic' for the
            one trained on no real person, which requires a static camera.
        flow_size: the side length in pixels of the optical flow stored with walks from video; see `Method.flow_size`.
        note: callback `(source, message)` for warnings, such as decoding errors or the reason that no walk was found.
        progress: callback that receives the fraction of the current video that has been read.
        name: the clip's name in walks and messages. Defaults to its path.
        speed: the ratio of playback duration to real duration, such as 4 for 4x slow motion. Output times are real.
        rotate: the clockwise rotation applied to each frame, in degrees.
        tracks: external bounding boxes for the clip: a MOT file, a table with a header, or a YOLO label directory.
        masks: a directory of external masks with one image per frame, of track numbers or of foreground.
        encoding: the text encoding of manifests that are not UTF-8, UTF-16 or Windows-1252.
        device: the inference device, 'cpu' or 'cuda'.
        video_stream: the 1-based number of the video stream to read, in a file with several. None reads the largest.
    """

    fps: float | None = None
    segmenter: StrPath | bytes | None = None
    flow_size: int = 0
    note: Callable[[str, str], None] = log_warning
    progress: Callable[[float], None] | None = None
    name: str | None = None
    speed: float = 1.0
    rotate: int = 0
    tracks: StrPath | None = None
    masks: StrPath | None = None
    encoding: str | None = None
    device: str = "cpu"
    video_stream: int | None = None

    def __post_init__(self) -> None:
        validate_fps(DEFAULT_FPS if self.fps is None else self.fps)
        if not _MIN_SPEED <= self.speed <= _MAX_SPEED:
            cause = f"must be in [{_MIN_SPEED:g}, {_MAX_SPEED}], got {self.speed:g}"
            raise UsageError(
                select_advice(command_line="--speed", web="speed"), cause, "pass the slow-motion factor, such as 4"
            )
        validate_device(self.device)
        if self.rotate not in (0, 90, 180, 270):
            cause = f"must be 0, 90, 180 or 270, got {self.rotate}"
            raise UsageError(
                select_advice(command_line="--rotate", web="rotate"), cause, "pass the clockwise rotation in degrees"
            )
        if self.video_stream is not None and self.video_stream < 1:
            raise UsageError("--video-stream", f"must be at least 1, got {self.video_stream}", "count streams from 1")

    def match_method(self, flow_size: int, model: StrPath | None) -> Reading:
        """Return these options with a method's `flow_size`. A `model` of 'synthetic' is the default segmenter too."""
        segmenter = SYNTHETIC if model == SYNTHETIC and self.segmenter is None else self.segmenter
        return replace(self, flow_size=flow_size, segmenter=segmenter)

    @property
    def effective_fps(self) -> float:
        """Frames per second of real time, `fps` * `speed`, for input without timestamps."""
        return (self.fps or DEFAULT_FPS) * self.speed
