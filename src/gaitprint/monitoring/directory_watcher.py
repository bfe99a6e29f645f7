"""The polling loop over a recorder's directory: which files are complete, and which camera each belongs to."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from gaitprint.errors import InputError, UsageError
from gaitprint.gallery.recordings import FileState, Recording
from gaitprint.monitoring.camera_reader import CameraReader, compute_file_digest
from gaitprint.monitoring.layouts import RecorderLayout
from gaitprint.monitoring.scanner import DirectoryScanner
from gaitprint.monitoring.session import WatchSession

if TYPE_CHECKING:
    from gaitprint.media.video_probe import VideoInfo

_POLL_INTERVAL_S = 1.0
_MIN_SETTLE_S = 2.0
_MAX_SETTLE_S = 20.0
"""A file that is not finalized is complete once it has not changed for this long, or `_MIN_SETTLE_S` if it has a
successor or the pass cannot wait. One that changes after that is read again, which updates its visits."""
_MAINTENANCE_INTERVAL_S = 3600
_MISSING_FILE_RETENTION_S = 30 * 86400
"""The age at which a deleted file without a visit is forgotten."""
_CAMERA_LOOKUP_FILES = 5


@dataclass
class _PendingFile:
    """An unread `file` that has been in this state since the monotonic time `changed_s`."""

    file: FileState
    camera: str
    changed_s: float
    is_growing: bool
    is_probed: bool = False
    info: VideoInfo | None = None


class DirectoryWatcher:
    """Logs the visits in the recordings under `directory`, which it never modifies."""

    def __init__(self, session: WatchSession, directory: str) -> None:
        options = session.options
        self._session = session
        self._root = os.path.realpath(directory)
        self._warn = options.read_options.note
        self._layout = RecorderLayout(self._root, options.time_format, options.zone, partial(self._warn, directory))
        self._scanner = DirectoryScanner(self._root, self._warn)
        self._pending_files: dict[str, _PendingFile] = {}
        self._readers: dict[str, CameraReader] = {}
        self._cameras_by_label: dict[str, str | None] = {}
        self._is_first_scan = True
        self._was_empty = False
        self._next_maintenance_s = time.monotonic() + _MAINTENANCE_INTERVAL_S

    def read_backlog(self, on_progress: Callable[[float], None] = lambda fraction: None) -> None:
        """Read the files that are complete now. `on_progress` receives the fraction of their bytes that is read."""
        session, camera = self._session, self._session.options.camera
        for known_camera in [camera] if camera else session.recordings.list_cameras(self._root):
            session.lock_camera(known_camera)
        if not camera:
            session.acquire_lock(f"directory {self._root}")
        session.maintain_gallery()
        self._poll_directory(on_progress)
        self._was_empty = not any(self._scanner.iter_paths())
        if self._was_empty:
            self._warn(self._root, "contains no video files yet")
        if not session.options.is_single_pass:
            return
        if self._pending_files:
            time.sleep(_MIN_SETTLE_S)
            self._poll_directory(on_progress)
        for path in self._pending_files:
            self._warn(f"{self._root}/{path}", "is still being written, and is left for the next run")
        for reader in self._readers.values():
            reader.finish_stream()
        session.save_checkpoint()

    def follow_directory(self) -> NoReturn:
        """Read each new file once it is complete, until the process is stopped."""
        while True:
            time.sleep(_POLL_INTERVAL_S)
            self.poll_once()

    def poll_once(self) -> None:
        self._poll_directory(lambda fraction: None)
        for reader in self._readers.values():
            reader.finish_idle_stream()
        self._session.save_checkpoint()
        if time.monotonic() >= self._next_maintenance_s:
            self._next_maintenance_s = time.monotonic() + _MAINTENANCE_INTERVAL_S
            self._session.maintain_gallery()
            if paths := list(self._scanner.iter_paths()):
                before_time = time.time() - _MISSING_FILE_RETENTION_S
                self._session.retry_write(
                    lambda: self._session.recordings.delete_unused(self._root, paths, before_time)
                )

    def _poll_directory(self, on_progress: Callable[[float], None]) -> None:
        self._update_pending_files()
        newest_mtimes = {pending.camera: pending.file.mtime_ns for pending in self._sort_pending_files()}
        recordings = []
        for pending in self._sort_pending_files():
            if self._is_complete(pending, has_successor=pending.file.mtime_ns < newest_mtimes[pending.camera]):
                del self._pending_files[pending.file.path]
                start_time = self._layout.get_start_time(pending.file, partial(self._probe_file, pending))
                recordings.append(Recording(pending.camera, self._root, pending.file, b"", *start_time))
        self._is_first_scan = False
        recordings.sort(key=lambda recording: (recording.start_time, recording.file.path), reverse=True)
        total_bytes = max(1, sum(recording.file.size_bytes for recording in recordings))
        read_bytes = 0

        def report_progress(fraction: float) -> None:
            on_progress((read_bytes + fraction * recording.file.size_bytes) / total_bytes)

        while recordings and self._scanner.check_root():
            recording = recordings.pop()
            self._read_recording(recording, report_progress)
            read_bytes += recording.file.size_bytes
        if recordings and self._session.options.is_single_pass:
            raise InputError(self._root, f"has {len(recordings)} unread file(s)", "mount it, and run watch again")

    def _sort_pending_files(self) -> list[_PendingFile]:
        return sorted(self._pending_files.values(), key=lambda pending: (pending.file.mtime_ns, pending.file.path))

    def _update_pending_files(self) -> None:
        changed_files = self._scanner.scan_changes()
        for path, pending in list(self._pending_files.items()):
            try:
                if (file := self._scanner.refresh_file(path)) != pending.file:
                    changed_files.append(file)
            except OSError as error:
                del self._pending_files[path]
                is_renamed = any(_is_renamed(pending.file, file) for file in changed_files)
                if not is_renamed and self._scanner.check_root():
                    self._report_os_error(path, error)
        for file in self._session.recordings.filter_unread_files(self._root, changed_files):
            if camera := self._get_camera(file.path):
                self._session.lock_camera(camera)
                # A modification time shows a file's age only at the start, because a server's clock may differ.
                age_s = max(0, time.time() - file.mtime_ns / 1e9) if self._is_first_scan else 0
                is_growing = file.path in self._pending_files
                self._pending_files[file.path] = _PendingFile(file, camera, time.monotonic() - age_s, is_growing)

    def _is_complete(self, pending: _PendingFile, has_successor: bool) -> bool:
        unchanged_s = time.monotonic() - pending.changed_s
        if unchanged_s >= (_MIN_SETTLE_S if self._session.options.is_single_pass else _MAX_SETTLE_S):
            return True
        is_settled = unchanged_s >= _MIN_SETTLE_S
        info = self._probe_file(pending) if is_settled or not pending.is_growing else None
        return info is not None and (info.is_finalized or (is_settled and has_successor))

    def _probe_file(self, pending: _PendingFile) -> VideoInfo | None:
        from gaitprint.media.video_probe import probe_video

        if not pending.is_probed:
            pending.is_probed = True
            with suppress(InputError):
                stream_number = self._session.options.read_options.video_stream
                pending.info = probe_video(Path(self._root, pending.file.path), stream_number)
        return pending.info

    def _read_recording(self, recording: Recording, on_progress: Callable[[float], None]) -> None:
        try:
            recording.digest = compute_file_digest(recording.path)
        except OSError as error:
            self._report_os_error(recording.file.path, error)
            return
        if recording.camera not in self._readers:
            self._readers[recording.camera] = CameraReader(self._session)
        self._readers[recording.camera].read_recording(recording, on_progress)

    def _report_os_error(self, path: str, error: OSError) -> None:
        if isinstance(error, FileNotFoundError):
            cause, remedy = "was deleted before it was read", "its visits are missing from the log"
        else:
            cause, remedy = f"cannot be read ({error.strerror})", "correct this and restart watch"
        self._session.on_error(InputError(f"{self._root}/{path}", cause, remedy))

    def _get_camera(self, path: str) -> str | None:
        """Return the camera of the file at `path`, or None if `--camera` excludes it."""
        label = self._layout.get_camera_label(path)
        if label not in self._cameras_by_label:
            if requested := self._session.options.camera:
                self._cameras_by_label[label] = requested if self._is_selected(path, label, requested) else None
                if self._cameras_by_label[label] is None and not self._is_first_scan:
                    self._warn(f"{self._root}/{path}", f"is from a new camera, which --camera {requested} excludes")
            else:
                self._cameras_by_label[label] = label or self._choose_default_camera()
        return self._cameras_by_label[label]

    def _is_selected(self, path: str, label: str, requested: str) -> bool:
        """Return whether `--camera requested` selects or renames the camera `label`, which `path` belongs to."""
        labels = set(map(self._layout.get_camera_label, self._scanner.iter_paths()))
        # Frigate's first segment after an empty start need not be from the requested camera.
        if requested in labels or (self._was_empty and self._layout.is_frigate_path(path)):
            return label == requested
        if len(labels) > 1 and self._is_first_scan:
            cause = f"'{requested}' is none of the cameras in {self._root}: {', '.join(sorted(labels - {''}))}"
            raise UsageError("--camera", cause, "pass one of them, or omit it to watch all")
        return len(labels) == 1

    def _choose_default_camera(self) -> str:
        """Return the camera under which the unlabeled files were read, here or elsewhere, or the directory's name."""
        paths = (path for path in sorted(self._scanner.iter_paths()) if not self._layout.get_camera_label(path))
        for path in islice(paths, _CAMERA_LOOKUP_FILES):
            for stored in self._session.recordings.find_by_path(path):
                if replace(stored, directory=self._root).is_available():
                    return stored.camera
        return Path(self._root).name.encode(errors="replace").decode() or "camera"


def _is_renamed(old: FileState, new: FileState) -> bool:
    """Return whether `new` is `old` under its final name: it is unchanged, or the temporary name contains its stem."""
    is_unchanged = (old.size_bytes, old.mtime_ns) == (new.size_bytes, new.mtime_ns)
    return is_unchanged or Path(new.path).stem in Path(old.path).name
