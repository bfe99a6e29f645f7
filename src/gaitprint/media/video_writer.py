"""Video encoding to browser-compatible H.264 in MP4."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction

import av
import cv2

from gaitprint.media.frames import Frame
from gaitprint.utils.files import StrPath, open_atomic_write

_DEFAULT_PRESET = "veryfast"
_TIME_BASE = Fraction(1, 90_000)
_MAX_RATE_DENOMINATOR = 1001  # represents NTSC rates such as 30000/1001


def write_video(
    path: StrPath, frames: Iterable[Frame], fps: float = 25, comment: str = "", preset: str = _DEFAULT_PRESET
) -> None:
    """Encode `frames` to `path`. See `open_video_writer` for the other arguments."""
    with open_video_writer(path, fps, comment, preset) as write_frame:
        for frame in frames:
            write_frame(frame)


@contextmanager
def open_video_writer(
    path: StrPath, fps: float, comment: str, preset: str = _DEFAULT_PRESET
) -> Iterator[Callable[[Frame], None]]:
    """Yield a function that encodes one frame to `path`, cropped to an even width and height.

    Args:
        fps: the nominal frame rate only; each frame is timestamped with its `time_s`.
        comment: the comment tag of the container; omitted if empty.
        preset: the speed preset of x264.
    """
    with (
        open_atomic_write(path) as temp_path,
        av.open(str(temp_path.absolute()), "w", format="mp4", container_options={"movflags": "faststart"}) as container,
    ):
        if comment:
            container.metadata["comment"] = comment
        rate = Fraction(fps).limit_denominator(_MAX_RATE_DENOMINATOR)
        stream = container.add_stream("libx264", rate=rate, options={"preset": preset, "crf": "21"})
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.thread_type = "AUTO"
        encoder.time_base = _TIME_BASE

        def write_frame(frame: Frame) -> None:
            if not encoder.is_open:
                encoder.height, encoder.width = (side // 2 * 2 for side in frame.image.shape[:2])
            planes = cv2.cvtColor(frame.image[: encoder.height, : encoder.width], cv2.COLOR_BGR2YUV_I420)
            video_frame = av.VideoFrame.from_numpy_buffer(planes, format="yuv420p")
            video_frame.pts, video_frame.time_base = round(frame.time_s / _TIME_BASE), _TIME_BASE
            container.mux(stream.encode(video_frame))

        yield write_frame
        container.mux(stream.encode())
