"""The entry point that extracts walks from any type of clip."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from gaitprint.core.track import Track
from gaitprint.core.walk import NoWalkError, Walk
from gaitprint.errors import UsageError
from gaitprint.media.mask_directory import MaskDirectory
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.sequences.builder import RejectedTrack, TrackEvents, WalkBuilder
from gaitprint.preprocessing.sources import Clip, FrameSource, expand_clip_directory, get_clip_name, open_clip
from gaitprint.utils.advice import select_advice
from gaitprint.utils.parallel import get_thread_count

if TYPE_CHECKING:
    from gaitprint.preprocessing.walk_finder import WalkFinder

type FinderFactory = Callable[[str, Reading], WalkFinder]
"""Creates the finder of a video from its source name and the read options."""

FINDER_VERSION = 5
"""Increment this when the same clip would produce different walks; it invalidates the output of `extract`."""
NO_WALK_PREFIX = "no walk found: "
_MAX_DEFERRED_REJECTIONS = 20


def find_walks(clip: Clip, reading: Reading | None = None, *, fps: float | None = None) -> Iterator[Walk]:
    """Yield the walks in `clip`, or in each clip of a directory, as they end. Video is streamed, not loaded whole.

    A clip without a walk yields nothing, and the reason is passed to `reading.note`.

    Args:
        fps: shorthand for `Reading(fps=...)`.

    Raises:
        InputError: `clip` cannot be read.
    """
    read_options = reading or Reading()
    if fps is not None:
        read_options = replace(read_options, fps=fps)
    for single_clip in expand_clip_directory(clip):
        for events in iter_track_events(single_clip, read_options, create_walk_finder):
            yield from events.walks


def iter_track_events(clip: Clip, read_options: Reading, create_finder: FinderFactory) -> Iterator[TrackEvents]:
    """Yield the events of a single `clip`, one per video frame. If it has no walk, pass the reason to `note`."""
    rejected_tracks: list[RejectedTrack] = []
    try:
        yield from _read_clip(clip, read_options, create_finder, rejected_tracks)
    except NoWalkError as error:
        for message in (format_no_walk_warning(error), *map(str, rejected_tracks)):
            read_options.note(error.source, message)


def format_no_walk_warning(error: NoWalkError) -> str:
    return f"{NO_WALK_PREFIX}{error.fault}; {error.remedy}"


def find_walks_or_raise(clip: Clip, read_options: Reading) -> Iterator[Walk]:
    """Yield the walks of a single `clip`, and raise `NoWalkError` if it has none."""
    for events in _read_clip(clip, read_options, create_walk_finder, []):
        yield from events.walks


def import_video_modules() -> None:
    """Import the modules that are otherwise imported when the first video is opened."""
    import_module("gaitprint.media.video_reader")
    import_module("gaitprint.preprocessing.walk_finder")


def create_walk_finder(source: str, read_options: Reading, min_fps: float | None = None) -> WalkFinder:
    from gaitprint.preprocessing.walk_finder import WalkFinder

    return WalkFinder(
        source,
        fps=read_options.effective_fps,
        segmenter=read_options.segmenter,
        flow_size=read_options.flow_size,
        tracks=read_options.tracks,
        masks=read_options.masks,
        device=read_options.device,
        min_fps=min_fps,
    )


def _read_clip(
    clip: Clip, read_options: Reading, create_finder: FinderFactory, rejected_tracks: list[RejectedTrack]
) -> Iterator[TrackEvents]:
    """Yield the events of a single `clip`.

    Raises:
        NoWalkError: `clip` contains no walk. The rejected tracks not yet reported are left in `rejected_tracks`.
    """
    source = read_options.name or get_clip_name(clip)
    content = open_clip(clip, source, read_options)
    if isinstance(content, FrameSource):
        yield from _read_frames(content, source, read_options, create_finder(source, read_options), rejected_tracks)
    elif read_options.tracks or read_options.masks:
        raise UsageError(source, "is not a video, so --tracks and --masks do not apply", "omit these options")
    elif isinstance(content, Track):
        yield from (TrackEvents([walk]) for walk in WalkBuilder(source).finalize_track(content))
    elif content:
        yield TrackEvents(content)
    else:
        remedy = select_advice(
            command_line="run gaitprint inspect on the original clip", web="upload the original clip"
        )
        raise NoWalkError(source, "the file was saved with no walks", remedy)


def _read_frames(
    frame_source: FrameSource,
    source: str,
    read_options: Reading,
    finder: WalkFinder,
    rejected_tracks: list[RejectedTrack],
) -> Iterator[TrackEvents]:
    if read_options.masks and (frame_count := frame_source.count_frames()):
        MaskDirectory(read_options.masks).validate_frame_count(frame_count)

    def iter_events() -> Generator[tuple[TrackEvents, list[str]]]:
        """Yield the events with the decoding warnings known by then, however far ahead the other stages are."""
        is_pipelined = frame_source.is_video and get_thread_count() > 1
        initial_warnings = None
        with closing(finder.process_stream(frame_source.frames, is_pipelined)) as stream:
            for events in stream:
                if initial_warnings is None:
                    initial_warnings = frame_source.decoding_warnings.copy()
                yield events, initial_warnings
        yield finder.finish_stream(), frame_source.decoding_warnings

    has_walk = False
    try:
        for events, decoding_warnings in iter_events():
            if events.walks:
                has_walk = True
                warnings = (*decoding_warnings, *frame_source.get_skip_warnings())
                events.walks = [replace(walk, warnings=(*walk.warnings, *warnings)) for walk in events.walks]
            yield events
            rejected_tracks += events.rejected_tracks
            # Defer these warnings until the first walk, so that "no walk found" precedes them if there is none.
            if has_walk or len(rejected_tracks) > _MAX_DEFERRED_REJECTIONS:
                while rejected_tracks:
                    read_options.note(source, str(rejected_tracks.pop(0)))
    finally:
        for message in frame_source.decoding_warnings:
            read_options.note(source, message)
    if not has_walk:
        reason = finder.reason
        raise NoWalkError(source, reason.cause, reason.remedy)
