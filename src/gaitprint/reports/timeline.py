"""Output of the visit log: JSON records, a CSV table, an HTML timeline by day, and a picture of a visit."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, fields
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import groupby
from pathlib import Path
from typing import Any

from gaitprint.gallery.visits import LoggedVisit, VisitClip
from gaitprint.media.overwrite_policy import define_csv_type
from gaitprint.preprocessing.options import Reading
from gaitprint.reports.html import write_page
from gaitprint.utils.csv_export import encode_csv
from gaitprint.utils.files import StrPath, write_bytes_atomically

_COLUMNS = [field.name for field in fields(LoggedVisit)]
VISIT_LOG_TABLE = define_csv_type("a table written by gaitprint visits", _COLUMNS)
_TICK_HOURS = range(0, 24, 3)
_PICTURE_SIZE = (128, 192)  # width, height
_PICTURE_HEIGHT_RATIO = 1.2  # relative to the person's height


@dataclass(frozen=True)
class _Day:
    """The `visits` that start on `date` in `zone`. A day with a daylight-saving change is not 24 hours long."""

    date: date
    zone: tzinfo | None
    visits: list[LoggedVisit]

    def compute_percent(self, moment: datetime) -> float:
        """Return the position of `moment` on the day's time axis, from 0 to 100."""
        start, end = (datetime.combine(self.date + timedelta(days), time(), self.zone).timestamp() for days in (0, 1))
        return round(100 * min((moment.timestamp() - start) / (end - start), 1), 3)

    @property
    def ticks(self) -> list[tuple[int, float]]:
        """Pairs of an hour and its position on the time axis."""
        return [
            (hour, self.compute_percent(datetime.combine(self.date, time(hour), self.zone))) for hour in _TICK_HOURS
        ]


def serialize_visit(visit: LoggedVisit, zone: tzinfo | None = None) -> dict[str, Any]:
    """Return the fields of `visit`, with ISO 8601 times in `zone`, or in the local time zone if it is None."""
    return vars(visit) | {
        key: getattr(visit, key).astimezone(zone).isoformat(timespec="milliseconds")
        for key in ("start_time", "end_time")
    }


def write_visit_table(path: StrPath, visits: Iterable[LoggedVisit], zone: tzinfo | None) -> None:
    write_bytes_atomically(
        path, encode_csv([_COLUMNS, *([*serialize_visit(visit, zone).values()] for visit in visits)])
    )


def write_timeline(path: StrPath, visits: Sequence[LoggedVisit], zone: tzinfo | None, subtitle: str = "") -> None:
    """Write `visits`, which are in time order, as a page with totals per person and a timeline per day."""
    visits_by_date = groupby(visits, lambda visit: visit.start_time.astimezone(zone).date())
    write_page(
        path,
        "timeline.html",
        subtitle=subtitle,
        visits=visits,
        days=[_Day(day_date, zone, list(day_visits)) for day_date, day_visits in visits_by_date],
        zone=zone,
        group_by_name=_group_by_name,
        build_segment=_build_playback_segment,
    )


def render_visit_picture(clips: Sequence[VisitClip]) -> bytes | None:
    """Return a JPEG crop of the person in the middle of the longest of `clips`, or None if there is no such frame."""
    import cv2

    from gaitprint.preprocessing.sources import open_video

    if not clips:
        return None
    clip = max(clips, key=lambda clip: len(clip.route))
    time_s, *box_xyxy = clip.route[len(clip.route) // 2]
    with closing(open_video(clip.path, str(clip.path), Reading(), skip_until_s=time_s).frames) as frames:
        frame = next((frame for frame in frames if frame.time_s >= time_s), None)
    if frame is None:
        return None
    left, top, right, bottom = (side / frame.downscale_factor for side in box_xyxy)
    height = max(_PICTURE_HEIGHT_RATIO * (bottom - top), 2)
    size = round(height * _PICTURE_SIZE[0] / _PICTURE_SIZE[1]), round(height)
    crop = cv2.getRectSubPix(frame.image, size, ((left + right) / 2, (top + bottom) / 2))
    return cv2.imencode(".jpg", cv2.resize(crop, _PICTURE_SIZE, interpolation=cv2.INTER_AREA))[1].tobytes()


def _group_by_name(visits: Iterable[LoggedVisit]) -> list[tuple[str | None, list[LoggedVisit]]]:
    """Return each name with its visits, sorted by name. The visits without a name come last, under None."""
    visits_by_name = defaultdict(list)
    for visit in visits:
        visits_by_name[visit.name].append(visit)
    return sorted(visits_by_name.items(), key=lambda item: (item[0] is None, (item[0] or "").casefold()))


def _build_playback_segment(visit: LoggedVisit) -> dict[str, Any] | None:
    """Return the `segment` argument of `playSegment` in player.js for `visit`, or None for standard input."""
    path = Path(visit.source)
    if not path.is_absolute():
        return None
    return {"video": path.as_uri(), "start": visit.start_s, "end": round(visit.start_s + visit.duration_s, 3)}
