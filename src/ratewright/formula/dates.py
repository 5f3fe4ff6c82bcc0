"""Parsing dates, times and time zones in a formula or in the labels of a column."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from ratewright.core.errors import FormulaError

EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)

# Not calendar.month_name, which depends on the locale.
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_TIME = re.compile(
    r"(?:^|[\s,t]+)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?)\s*(?P<meridiem>[ap]m)?"
    r"\s*(?P<offset>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?$"
)


def parse_time(text: str) -> time | None:
    """Parse a time of day such as "9:30" or "9:30:15 pm +02:00". Return None if `text` is not one."""
    if not (match := _TIME.match(text.strip().lower())):
        return None
    hour = int(match["hour"])
    if match["meridiem"]:
        hour = hour % 12 + 12 * (match["meridiem"] == "pm")
    offset = "Z" if (match["offset"] or "").isalpha() else match["offset"] or ""
    try:
        return time.fromisoformat(f"{hour:02}{match['rest']}{offset}")
    except ValueError:
        return None


def parse_datetime(text: str) -> datetime | None:
    """Parse a date with an optional time. Return None if `text` is not a date, or could be two dates."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        text = text.strip().lower()
    time_match = _TIME.search(text)
    time_of_day = parse_time(time_match[0]) if time_match else time()
    date_text = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b", "", text[: time_match.start()] if time_match else text)
    fields = re.findall(r"\d+|[^-/.,\s\d]+", date_text)
    if time_of_day is None or len(fields) != 3:
        return None
    candidates = set()
    for year, month, day in _list_field_orders(*fields):
        with suppress(ValueError, OverflowError):
            candidates.add(datetime(int(year), _parse_month(month), int(day)))
    return datetime.combine(candidates.pop(), time_of_day) if len(candidates) == 1 else None


def _list_field_orders(first: str, second: str, third: str) -> list[tuple[str, str, str]]:
    """Return each possible (year, month, day). The year must have four digits."""
    if len(first) == 4 and first.isdigit():
        return [(first, second, third)]
    return [(third, second, first), (third, first, second)] if len(third) == 4 else []


def _parse_month(text: str) -> int:
    """Parse a month's number, its English name, or a prefix of three or more letters."""
    numbers = [index for index, name in enumerate(_MONTHS, 1) if len(text) >= 3 and name.startswith(text)]
    return numbers[0] if numbers else int(text)


def parse_time_zone(name: str) -> tzinfo:
    """Parse an IANA name such as "Europe/Paris", or a fixed offset such as "+02:00"."""
    try:
        if name.startswith(("+", "-")):
            return time.fromisoformat(f"00:00{name}").tzinfo or UTC
        return ZoneInfo(name)
    except (ValueError, LookupError, OSError) as error:
        raise FormulaError(f'tz = {name!r} is not a time zone. Use a name such as "Europe/Paris".') from error


def count_microseconds(value: datetime, time_zone: tzinfo | None) -> float:
    """Return the microseconds since 1970: in UTC given a `time_zone`, and otherwise in wall-clock time.

    A `value` with no offset is a wall-clock time in `time_zone`.
    """
    elapsed = value.replace(tzinfo=None) - EPOCH
    if time_zone is not None:
        elapsed -= (value.tzinfo or time_zone).utcoffset(value) or timedelta()
    return elapsed / MICROSECOND
