"""Time zones and clock times. A `zone` of None is the system's local time zone."""

import re
from datetime import UTC, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from gaitprint.errors import UsageError

_DAYS_AGO = {"today": 0, "yesterday": 1}
_AGE_PATTERN = re.compile(r"(\d{1,5})([mhd])")
_AGE_UNITS = {"m": "minutes", "h": "hours", "d": "days"}


def load_time_zone(name: str | None) -> tzinfo | None:
    """Return the IANA time zone `name`, or None if `name` is None."""
    try:
        return None if name is None else ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise UsageError("--timezone", f"'{name}' is unknown", "pass an IANA name, such as Europe/Berlin") from error


def convert_to_datetime(timestamp: float, zone: tzinfo | None = None) -> datetime:
    """Return the POSIX `timestamp`, rounded to milliseconds, as an aware time in `zone`."""
    return datetime.fromtimestamp(round(timestamp, 3), UTC).astimezone(zone)


def parse_clock_time(value: datetime | str, zone: tzinfo | None = None) -> datetime:
    """Return `value` as an aware time. A time without a UTC offset is in `zone`.

    Args:
        value: a datetime, ISO 8601 text, 'today' or 'yesterday' (their midnight), or an age such as '30m', '2h', '7d'.
    """
    if isinstance(value, str):
        if age := _AGE_PATTERN.fullmatch(value):
            return datetime.now(UTC) - timedelta(**{_AGE_UNITS[age[2]]: int(age[1])})
        if value in _DAYS_AGO:
            value = datetime.combine(datetime.now(zone).date() - timedelta(_DAYS_AGO[value]), time())
    try:
        parsed = datetime.fromisoformat(value) if isinstance(value, str) else value
        return parsed if parsed.tzinfo else parsed.replace(tzinfo=zone).astimezone(zone)
    except (ValueError, OverflowError) as error:
        remedy = "pass ISO 8601, such as 2026-03-28 or 2026-03-28T07:00, or today, yesterday, 30m, 2h or 7d"
        raise UsageError(str(value), "is not a valid time", remedy) from error
