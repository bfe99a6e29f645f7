"""Detection of a clip's type, and opening it as saved walks, a silhouette track or a frame source."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from gaitprint.core.silhouettes import MaskBinarizer, extract_person_mask
from gaitprint.core.track import Track
from gaitprint.core.walk import Walk, build_track_from_masks, validate_masks
from gaitprint.errors import InputError
from gaitprint.media.discovery import filter_silhouette_files, find_clips
from gaitprint.media.frames import WORKING_PIXELS, Frame, convert_array_to_frame
from gaitprint.media.images import ImageSequence, extract_mask_channel, is_mask_sequence, iterate_image_frames
from gaitprint.media.pickles import read_pickle
from gaitprint.media.walk_file import WALK_SUFFIX, read_walks
from gaitprint.preprocessing.options import Reading
from gaitprint.utils.files import StrPath

Clip = StrPath | Walk | np.ndarray | BinaryIO | ImageSequence | Iterable[np.ndarray | Frame]
"""A video file or stream, a directory of frames, an OpenGait pickle, a saved walk, a mask array, or frames."""

_PICKLE_SUFFIXES = (".pkl", ".pickle")
_MASK_SAMPLE_COUNT = 9
"""About this many frames of a uint8 array are sampled to distinguish masks from grayscale video."""


@dataclass(frozen=True)
class FrameSource:
    """A stream of frames in which people have yet to be detected.

    Attributes:
        decoding_warnings: grows as `frames` is consumed.
        get_skip_warnings: returns warnings about the files skipped so far.
        count_frames: returns the number of frames in the clip, or None for a stream. It may decode the whole clip.
        is_video: whether `frames` come from a decoder, so that another thread may read them ahead.
    """

    frames: Generator[Frame]
    decoding_warnings: list[str] = field(default_factory=list)
    get_skip_warnings: Callable[[], list[str]] = list
    count_frames: Callable[[], int | None] = lambda: None
    is_video: bool = False


def get_clip_name(clip: Clip) -> str:
    """Return the name of `clip` in walks and messages: its path or source, or else "array", "-" or "frames"."""
    if isinstance(clip, str | os.PathLike):
        return os.fspath(clip)
    if isinstance(clip, Walk | ImageSequence):
        return clip.source
    if isinstance(clip, np.ndarray):
        return "array"
    return "-" if hasattr(clip, "read") else "frames"


def iter_clips(clips: Clip | Iterable[Clip]) -> Iterator[Clip]:
    """Yield each clip in `clips`, expanding directories of clips. An iterable of frames counts as one clip."""
    if isinstance(clips, str | os.PathLike | Walk | np.ndarray | ImageSequence) or hasattr(clips, "read"):
        yield from expand_clip_directory(cast(Clip, clips))
        return
    iterator = iter(clips)
    head = list(islice(iterator, 1))
    items: Any = clips if isinstance(clips, list | tuple) else chain(head, iterator)
    if head and _is_frame(head[0]):
        yield items
    else:
        yield from chain.from_iterable(map(expand_clip_directory, items))


def _is_frame(item: object) -> bool:
    """Return whether `item` is a `Frame`, or a grayscale or channels-last array. No mask stack is 3 or 4 px wide."""
    return isinstance(item, Frame) or (isinstance(item, np.ndarray) and item.shape[2:] in {(), (3,), (4,)})


def expand_clip_directory(clip: Clip) -> list[Clip]:
    """Return the clips in `clip` if it is a directory of clips, and `[clip]` otherwise."""
    if isinstance(clip, str | os.PathLike) and os.path.isdir(clip):  # noqa: PTH112 - Path("").is_dir() is True
        return [*find_clips(Path(clip))] or [clip]
    return [clip]


def open_clip(clip: Clip, source: str, read_options: Reading) -> list[Walk] | Track | FrameSource:
    """Open `clip` as saved walks, as a track of one person's silhouettes, or as frames, according to its content."""
    if isinstance(clip, Walk):
        return [clip]
    if isinstance(clip, str | os.PathLike):
        return _open_path(clip, source, read_options)
    if isinstance(clip, ImageSequence):
        return _open_images(clip, read_options)
    if hasattr(clip, "read"):
        return open_video(cast(BinaryIO, clip), source, read_options)
    if isinstance(clip, np.ndarray | list | tuple) and len(clip) and np.ndim(clip[0]) in (1, 2):
        masks = validate_masks(clip, source)
        sample_step = max(1, len(masks) // _MASK_SAMPLE_COUNT)
        if masks.dtype != np.uint8 or is_mask_sequence(list(masks[::sample_step])):
            return _open_masks(masks, source, read_options)
    fps = read_options.effective_fps
    frames = (
        frame if isinstance(frame, Frame) else convert_array_to_frame(frame, index / fps, source)
        for index, frame in enumerate(cast(Iterable[np.ndarray | Frame], clip))
    )
    frame_count = len(clip) if isinstance(clip, Sized) else None
    return FrameSource(_rotate_frames(frames, read_options.rotate), count_frames=lambda: frame_count)


def open_video(
    clip: Path | BinaryIO,
    source: str,
    read_options: Reading,
    max_pixels: int = WORKING_PIXELS,
    skip_static_segments: bool = False,
    skip_until_s: float = 0.0,
) -> FrameSource:
    """Open the video file or stream `clip`, downscaling its frames to at most `max_pixels` pixels. See `read_video`."""
    # PyAV is slow to import, and silhouettes do not need it.
    from gaitprint.media.video_reader import count_video_frames, read_video

    def count_frames() -> int | None:
        is_file = isinstance(clip, Path) and clip.is_file()
        return count_video_frames(cast(Path, clip), source, read_options.video_stream) if is_file else None

    decoding_warnings: list[str] = []
    frames = read_video(
        clip,
        source,
        read_options.fps,
        on_warning=decoding_warnings.append,
        on_progress=read_options.progress,
        max_pixels=max_pixels,
        speed=read_options.speed,
        skip_static_segments=skip_static_segments,
        stream_number=read_options.video_stream,
        skip_until_s=skip_until_s,
    )
    rotated_frames = _rotate_frames(frames, read_options.rotate)
    return FrameSource(rotated_frames, decoding_warnings, count_frames=count_frames, is_video=True)


def read_pixel_size(path: Path, read_options: Reading) -> tuple[float, float]:
    """Return `Frame.pixel_size_xy` of the clip at `path`, which is (1, 1) unless it is an anamorphic video."""
    if path.is_dir() or path.suffix.lower() in (WALK_SUFFIX, *_PICKLE_SUFFIXES):
        return 1.0, 1.0
    with closing(open_video(path, str(path), replace(read_options, progress=None)).frames) as frames:
        return next(frames).pixel_size_xy


def open_image_sequence(images: ImageSequence, read_options: Reading) -> FrameSource:
    """Open `images` as video frames, without testing whether they are masks."""

    def get_skip_warnings() -> list[str]:
        warnings = _format_ignored_file_warnings(images)
        if images.unreadable_names:
            warnings.append(f"{len(images.unreadable_names)} unreadable frame(s) left out")
        return warnings

    frames = iterate_image_frames(images, read_options.effective_fps)
    return FrameSource(_rotate_frames(frames, read_options.rotate), [], get_skip_warnings, lambda: len(images.names))


def _open_path(clip: StrPath, source: str, read_options: Reading) -> list[Walk] | Track | FrameSource:
    if not os.fspath(clip):
        raise InputError("''", "is an empty path", "pass a video file or a directory of frames")
    path = Path(clip)
    if path.is_dir():
        # OpenGait stores each walk's pickle in a separate directory.
        pickle_names = filter_silhouette_files([file.name for file in path.glob("[!.]*.pkl")])
        if len(pickle_names) != 1:
            return _open_images(ImageSequence.from_directory(path, source), read_options)
        path /= pickle_names[0]
    if path.suffix.lower() == WALK_SUFFIX:
        return read_walks(path, source)[0]
    if path.suffix.lower() in _PICKLE_SUFFIXES:
        return _open_masks(validate_masks(read_pickle(path, source), source), source, read_options)
    return open_video(path, source, read_options, skip_static_segments=not (read_options.tracks or read_options.masks))


def _open_masks(masks: np.ndarray, source: str, read_options: Reading) -> Track:
    rotated_masks = np.rot90(masks, -read_options.rotate // 90, (1, 2))
    return build_track_from_masks(rotated_masks, read_options.effective_fps, source)


def _open_images(images: ImageSequence, read_options: Reading) -> Track | FrameSource:
    """Open `images` as a silhouette track if a sample of them are masks, and as video frames otherwise."""
    samples = [extract_mask_channel(image) for image in images.sample_images()]
    if not is_mask_sequence(samples):
        return open_image_sequence(images, read_options)
    binarizer = MaskBinarizer.from_images(samples)
    quarter_turns = -read_options.rotate // 90
    channels = (np.rot90(extract_mask_channel(image), quarter_turns) if image else None for image in images)
    person_masks = (
        None if channel is None else extract_person_mask(binarizer.binarize_image(channel)) for channel in channels
    )
    # Masks that are cropped to the person differ in size between frames.
    has_fixed_size = len({sample.shape for sample in samples}) == 1
    shape = np.rot90(samples[0], quarter_turns).shape if has_fixed_size else (0, 0)
    track = Track.from_person_masks(person_masks, shape, read_options.effective_fps)
    return replace(track, warnings=(*track.warnings, *_format_ignored_file_warnings(images)))


def _format_ignored_file_warnings(images: ImageSequence) -> list[str]:
    # This text is stored in `.walk` files and galleries, as `Walk.warnings`.
    count = images.ignored_file_count
    return [f"{count} file(s) that are not pictures left out"] if count else []


def _rotate_frames(frames: Iterable[Frame], degrees: int) -> Generator[Frame]:
    for frame in frames:
        yield frame.rotate_clockwise(degrees)
