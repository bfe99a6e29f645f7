"""Reading of one camera's files, in any order and across restarts, with the result of one uninterrupted pass."""

import hashlib
import math
import os
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from gaitprint.errors import InputError
from gaitprint.gallery.recordings import Recording
from gaitprint.media.frames import Frame
from gaitprint.monitoring.session import WatchSession
from gaitprint.preprocessing.sources import open_video

if TYPE_CHECKING:
    from gaitprint.monitoring.camera_stream import CameraStream

_JOIN_TOLERANCE_S = 1.5
"""Recordings are consecutive if they meet within this: a second for the rounding of their names, and a margin."""
_CONTEXT_S = 15
"""The logged footage that is read again around new footage: a gap within a visit, and the walk beyond it."""
_MAX_CONTINUATION_DELAY_S = 20
"""How long a stream waits for its next recording. Frigate delivers one every 10 s, up to 5 s late."""
_MAX_LIVE_AGE_S = 60
_MAX_ARCHIVE_DELAY_S = 3
"""The same limit for recordings that ended more than `_MAX_LIVE_AGE_S` ago."""
_DIGEST_WINDOW_BYTES = 1 << 16
_DIGEST_PART_BYTES = 8


def compute_file_digest(path: Path) -> bytes:
    """Return a hash of the head of the file at `path`, followed by a hash of its size and its tail."""
    with path.open("rb") as file:
        head = file.read(_DIGEST_WINDOW_BYTES)
        size_bytes = file.seek(0, os.SEEK_END)
        file.seek(max(0, size_bytes - _DIGEST_WINDOW_BYTES))
        tail = str(size_bytes).encode() + file.read(_DIGEST_WINDOW_BYTES)
    return b"".join(hashlib.sha256(part).digest()[:_DIGEST_PART_BYTES] for part in (head, tail))


class CameraReader:
    """Keeps the stream of one camera open from one recording to the next."""

    def __init__(self, session: WatchSession) -> None:
        self._session = session
        self._stream: CameraStream | None = None
        self._last_recording: Recording | None = None
        self._end_time = 0.0
        self._idle_deadline_s = math.inf

    def read_recording(self, found: Recording, on_progress: Callable[[float], None]) -> None:
        """Log the visits in the part of `found` that has not been read, under this or any earlier name."""
        if self._last_recording and self._last_recording.file.path == found.file.path:
            self.finish_stream()  # the file has grown, and its row must be current
            self._session.save_checkpoint()
        recording = self._reconcile_recording(found)
        if recording.is_complete:
            self._session.mark_unsaved(recording)
            return
        read_options = replace(self._session.read_options, progress=on_progress)
        frame_source = open_video(recording.path, str(recording.path), read_options, skip_static_segments=True)
        with closing(frame_source.frames) as frames:
            try:
                first_frame = next(frames)
            except InputError as error:
                self._session.on_error(error)
                self._session.mark_unsaved(replace(recording, digest=b"", is_complete=True))
                return
            self._append_frames(recording, chain([first_frame], frames))
        for warning in frame_source.decoding_warnings:
            read_options.note(str(recording.path), warning)
            recording.digest = b""  # any later change to the file makes it new
        if frame_source.decoding_warnings and not recording.is_available():  # the disk was unmounted meanwhile
            recording.file = recording.file._replace(mtime_ns=0)

    def finish_stream(self) -> None:
        """Read the logged footage that follows the stream, if any, and log the visits that are still open."""
        if not (self._stream and self._last_recording):
            return
        recording, end_time = self._last_recording, self._end_time
        while end_time < self._end_time + _CONTEXT_S and (successor := self._find_successor(recording, end_time)):
            self._read_context(self._stream, successor, end_s=self._end_time + _CONTEXT_S - successor.start_time)
            recording, end_time = successor, successor.end_time
        self._stream.finish()
        self._last_recording, self._idle_deadline_s = None, math.inf

    def finish_idle_stream(self) -> None:
        if time.monotonic() >= self._idle_deadline_s:
            self.finish_stream()

    def _append_frames(self, recording: Recording, frames: Iterable[Frame]) -> None:
        """Continue the stream with `frames`, or start a new one with the logged footage before `recording`."""
        stream = self._stream = self._stream or self._session.create_stream()
        start_s = 0.0
        if not self._last_recording or not _is_successor(recording, self._last_recording, self._end_time):
            self.finish_stream()
            self._session.save_checkpoint()
            start_s = recording.logged_s - _CONTEXT_S
            for predecessor in self._find_predecessors(recording, recording.start_time + start_s):
                self._read_context(stream, predecessor, recording.start_time + start_s - predecessor.start_time)
        self._last_recording = recording
        self._end_time = recording.start_time + stream.read_frames(recording, frames, start_s)
        is_live = abs(time.time() - self._end_time) < _MAX_LIVE_AGE_S
        self._idle_deadline_s = time.monotonic() + (_MAX_CONTINUATION_DELAY_S if is_live else _MAX_ARCHIVE_DELAY_S)

    def _read_context(
        self, stream: CameraStream, recording: Recording, start_s: float = 0, end_s: float = math.inf
    ) -> None:
        frames = open_video(
            recording.path, str(recording.path), self._session.read_options, skip_until_s=start_s
        ).frames
        with suppress(InputError), closing(frames):  # any damage was reported when the file was new
            stream.read_frames(
                recording, takewhile(lambda frame: frame.time_s < end_s, frames), start_s, is_context=True
            )

    def _find_predecessors(self, recording: Recording, start_time: float) -> list[Recording]:
        """Return the logged recordings that lead up to `recording` from `start_time`, in time order."""
        predecessors: list[Recording] = []
        while recording.start_time > start_time:
            previous = self._session.recordings.find_previous(recording)
            if not (previous and _is_successor(recording, previous, previous.end_time) and _is_context(previous)):
                break
            predecessors.insert(0, recording := previous)
        return predecessors

    def _find_successor(self, recording: Recording, end_time: float) -> Recording | None:
        candidates = self._session.recordings.find_by_start_time(recording.camera, end_time, _JOIN_TOLERANCE_S)
        successors = (other for other in candidates if _is_successor(other, recording, end_time))
        return next(filter(_is_context, successors), None)

    def _reconcile_recording(self, found: Recording) -> Recording:
        """Return the stored recording that `found` is a later state of, updated to that state, or else `found`."""
        table = self._session.recordings
        for stored in table.find_by_path(found.file.path):
            is_same_directory = stored.directory == found.directory
            if not is_same_directory and stored.camera != found.camera:
                continue
            is_same_time = abs(stored.start_time - found.start_time) <= _JOIN_TOLERANCE_S
            if stored.digest == found.digest and (is_same_time or found.is_time_estimated):  # moved or interrupted
                return replace(stored, directory=found.directory, file=found.file)
            has_grown = found.is_time_estimated and stored.digest.startswith(found.digest[:_DIGEST_PART_BYTES])
            if (is_same_time or has_grown) and (is_same_directory or stored.file.size_bytes == found.file.size_bytes):
                return replace(found, camera=stored.camera, start_time=stored.start_time, id=stored.id)
        for stored in table.find_by_start_time(found.camera, found.start_time, _JOIN_TOLERANCE_S):
            if stored.digest == found.digest and (stored.directory != found.directory or not stored.is_available()):
                return replace(stored, directory=found.directory, file=found.file)  # renamed
        return found


def _is_successor(recording: Recording, previous: Recording, previous_end_time: float) -> bool:
    is_adjacent = abs(recording.start_time - previous_end_time) <= _JOIN_TOLERANCE_S
    return is_adjacent and recording.start_time > previous.start_time


def _is_context(recording: Recording) -> bool:
    return recording.is_complete and recording.logged_s > 0 and recording.is_available()
