"""The camera and the start time that a recorder encodes in the path of a video file."""

import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gaitprint.errors import UsageError
from gaitprint.gallery.recordings import FileState

if TYPE_CHECKING:
    from gaitprint.media.video_probe import VideoInfo

_FRIGATE_PATTERN = re.compile(r"/(\d{4}-\d\d)(?P<separator>[-/])(\d\d)/(\d\d)/(?P<camera>[^/]+)/(\d\d)\.(\d\d)\.\w+$")
"""The time is UTC, except in the older layout, which has a directory per month."""
_DATE_REGEX = r"(?<!\d)(?P<year>(?:19|20)\d\d)[-_./]?(?P<month>0[1-9]|1[0-2])[-_./]?(?P<day>[0-2]\d|3[01])"
_SPLIT_TIME_PATTERN = re.compile(
    rf"""^.*{_DATE_REGEX} (?:/.*)? /[^/]*? (?<!\d)(?P<hour>[0-2]\d)
    (?P<separator>[-.:]) (?P<minute>[0-5]\d) (?P=separator) (?P<second>[0-5]\d)(?!\d) [^/]*$""",
    re.VERBOSE,
)
"""A date in a directory's name and a time of day in the file's name, with other text between them."""
_TIME_PATTERN = re.compile(
    _DATE_REGEX
    + r"""(?:[-_./\ T]{0,3}|\ at\ ) (?P<hour>[0-2]\d) [-_.:/h]? (?P<minute>[0-5]\d) [-_.:m]? (?P<second>[0-5]\d)
    (?:\.(?P<fraction>\d{1,6})(?!\d))? (?P<offset>Z(?![a-z])|(?!-00)[-+][01]\d:?(?:00|30|45)(?!\d))?
    (?:[\ _]?(?P<half>[AP]M)\b)?""",
    re.VERBOSE,
)
_CHANNEL_PATTERN = re.compile(r"(?<![a-z])(?:ch|channel|cam|camera)[-_ ]?\d{1,3}(?!\d)", re.IGNORECASE)
_NUMBERED_PREFIX_PATTERN = re.compile(r"(?P<name>.+)_\d\d(?=_$)|\d{1,2}(?=-\d+-$)")
"""The camera before a time: a device's name and channel, or Motion's camera number, which an event number follows."""
_DAHUA_CHANNEL_PATTERN = re.compile(r"(?<![^/])(?=\d{3}/dav/)")
_WORD_PATTERN = re.compile(r"[^\W_]+")
_GENERIC_WORDS = {
    "clip", "dav", "dsc", "event", "export", "img", "main", "motion", "mov", "mp4", "out", "output", "pxl", "rec",
    "record", "recording", "recordings", "seg", "segment", "vid", "video", "videos",
}  # fmt: skip
"""Words in paths that name no camera."""
_MAX_EVIDENCE_ERROR_S = 600
"""A file's metadata resolves a repeated hour if it is this close to one of the two candidate times."""
_SAMPLE_TIME = datetime(2026, 3, 28, 16, 59, 55, tzinfo=UTC)


class StartTime(NamedTuple):
    """A POSIX `timestamp`. See `Recording.is_time_estimated` for `is_estimated`."""

    timestamp: float
    is_estimated: bool


class RecorderLayout:
    """Interprets paths relative to `directory`, which is absolute.

    Args:
        time_format: a `strptime` pattern for the path, or None to detect the layout.
        zone: the time zone of names without a UTC offset; None is the local one.
        on_warning: receives each distinct message once.
    """

    def __init__(
        self, directory: str, time_format: str | None, zone: tzinfo | None, on_warning: Callable[[str], None]
    ) -> None:
        self._prefix = Path(directory).as_posix().rstrip("/") + "/"
        self._time_format = time_format
        self._zone = zone
        self._warn_once = lru_cache(on_warning)
        self._last_repeated_times: dict[str, datetime] = {}

    def is_frigate_path(self, path: str) -> bool:
        return bool(_FRIGATE_PATTERN.search(self._prefix + path))

    def get_camera_label(self, path: str) -> str:
        """Return the camera that `path` names, or an empty string."""
        if frigate := _FRIGATE_PATTERN.search(self._prefix + path):
            return frigate["camera"]
        if self._time_format:  # the directories that the pattern does not cover
            return _extract_label("/".join(path.split("/")[: -1 - self._time_format.count("/")]))
        directory, filename = posixpath.split(_DAHUA_CHANNEL_PATTERN.sub("ch", path))
        if channel := _CHANNEL_PATTERN.search(filename):
            prefix = channel[0]
        else:
            time_match = _TIME_PATTERN.search(filename)
            prefix = filename[: time_match.start()] if time_match else ""
            numbered = _NUMBERED_PREFIX_PATTERN.match(prefix)
            if numbered and (numbered["name"] or "").lower() not in _GENERIC_WORDS:
                return posixpath.join(_extract_label(directory), numbered[0].encode(errors="replace").decode())
        return _extract_label(f"{directory}/{prefix}")

    def get_start_time(self, file: FileState, probe_file: Callable[[], VideoInfo | None]) -> StartTime:
        """Return the start time of `file`. Call this in order of modification time.

        Args:
            probe_file: returns the file's metadata, or None if it is unreadable. It is called only if necessary.
        """
        named_time = self._parse_time(file.path)
        if named_time is None:
            info = probe_file()
            if info and self._time_format:
                self._warn_once("some paths do not match --time-format, so their start times come from file metadata")
            elif info and info.creation_time is None:
                self._warn_once(
                    "some files have no time in their name or container, so their start time is the modification "
                    "time less the duration; pass --time-format if the name has a time"
                )
            return StartTime(_estimate_start_time(file, info), is_estimated=True)
        zoned_time = named_time.replace(tzinfo=named_time.tzinfo or self._zone)
        first, second = (zoned_time.replace(fold=fold).timestamp() for fold in (0, 1))
        if first > second:
            self._warn_once(
                f"some names have a time that daylight saving skipped on {named_time:%Y-%m-%d}, which is read at the "
                "earlier UTC offset; check the recorder's clock and --timezone"
            )
        if first >= second:
            return StartTime(first, is_estimated=first != second)
        evidence = _estimate_start_time(file, probe_file())
        for timestamp in (first, second):
            if abs(timestamp - evidence) <= _MAX_EVIDENCE_ERROR_S:
                return StartTime(timestamp, is_estimated=False)
        return StartTime((first, second)[self._infer_fold(file.path, named_time)], is_estimated=True)

    def _infer_fold(self, path: str, named_time: datetime) -> int:
        """Return 1 for a time in the second pass of a repeated hour: after the camera's names have gone backward."""
        label = self.get_camera_label(path)
        previous = self._last_repeated_times.get(label)
        is_same_night = previous is not None and abs(named_time - previous) < timedelta(days=1)
        fold = int(previous is not None and is_same_night and (previous.fold or named_time < previous))
        self._last_repeated_times[label] = named_time.replace(fold=fold)
        return fold

    def _parse_time(self, path: str) -> datetime | None:
        """Return the time in `path`, which is naive unless the layout implies a UTC offset."""
        if self._time_format:
            suffix = "/".join(path.split("/")[-1 - self._time_format.count("/") :])
            for text in (suffix, posixpath.splitext(suffix)[0]):
                with suppress(ValueError):
                    return datetime.strptime(text, self._time_format)
            return None
        with suppress(ValueError):  # such as 30 February
            if frigate := _FRIGATE_PATTERN.search(self._prefix + path):
                named_time = datetime.fromisoformat(frigate.expand(r"\1-\3T\4:\6:\7"))
                return named_time.replace(tzinfo=UTC if frigate["separator"] == "-" else None)
            # A time that lies wholly in a directory's name is that of an export, not of each file in it.
            matches = chain(*map(_TIME_PATTERN.finditer, (posixpath.basename(path), self._prefix + path)))
            if match := next((match for match in matches if "/" not in match.string[match.end() :]), None):
                hour = int(match["hour"]) % 12 + 12 * (match["half"] == "PM") if match["half"] else int(match["hour"])
                clock = f"{hour:02}:{match['minute']}:{match['second']}.{match['fraction'] or 0}{match['offset'] or ''}"
                return datetime.fromisoformat(f"{match['year']}-{match['month']}-{match['day']}T{clock}")
            if match := _SPLIT_TIME_PATTERN.search(self._prefix + path):
                return datetime.fromisoformat(match.expand(r"\g<year>\g<month>\g<day>T\g<hour>\g<minute>\g<second>"))
        return None


@lru_cache(maxsize=1024)
def _extract_label(text: str) -> str:
    """Return the components of the path `text` without the dates, counters and generic words."""
    components = []
    for component in text.split("/"):
        if channel := _CHANNEL_PATTERN.search(component):
            components.append(channel[0])
        elif words := [
            word
            for word in _WORD_PATTERN.finditer(component)
            if not word[0].isdigit() and word[0].lower() not in _GENERIC_WORDS
        ]:
            number = re.match(r"[-_ ]\d(?!\d)", component[words[-1].end() :])  # as in "door-2"
            components.append(component[words[0].start() : words[-1].end()] + (number[0] if number else ""))
    return "/".join(dict.fromkeys(components)).encode(errors="replace").decode()


def _estimate_start_time(file: FileState, info: VideoInfo | None) -> float:
    if info and info.creation_time is not None:
        return info.creation_time
    return file.mtime_ns / 1e9 - (info.duration_s if info else 0)


def validate_time_format(time_format: str | None) -> None:
    """Raise `UsageError` if `time_format` is invalid, or does not determine a date and an hour."""
    if time_format is None:
        return
    remedy = "pass a strptime pattern for the relative path, such as %d.%m.%Y/%H%M%S.mp4"
    if not re.search("%[YyFGcx]", time_format):
        raise UsageError("--time-format", f"'{time_format}' has no year", remedy)
    try:
        parsed = datetime.strptime(_SAMPLE_TIME.strftime(time_format), time_format)
    except (ValueError, re.PatternError) as error:
        raise UsageError("--time-format", f"'{time_format}' is invalid", remedy) from error
    if (parsed.date(), parsed.hour) != (_SAMPLE_TIME.date(), _SAMPLE_TIME.hour):
        raise UsageError("--time-format", f"'{time_format}' does not determine a date and an hour", remedy)
