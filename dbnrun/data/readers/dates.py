"""Parsing dates and times in common formats."""

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache

from dbnrun.io.text import DAY_SECONDS, is_number

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_DAY = re.compile(
    rf"(\d{{1,4}})([-/.])(\d\d?)\2(\d{{4}}|\d\d?)(?!\d)"
    rf"|(?:(\d\d?)[-. ]+({_MONTH})|({_MONTH})[. ]+(\d\d?))[-., ]+(\d{{4}}|\d\d)(?!\d)",
    re.ASCII,
)
_CLOCK = re.compile(
    r"(\d{1,6}):([0-5]\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|([+-])(\d\d):?(\d\d)?)?",
    re.ASCII,
)
_DAY_COUNT = re.compile(r"(-?\d{1,6}) days?,? \+?(.*)", re.ASCII)
_COMPACT_DATE = re.compile(r"(\d{4})(\d\d)(\d\d)(?:\.0)?", re.ASCII)
_EPOCH = date(1970, 1, 1)


def parse_time(text: str) -> float | None:
    """Return a duration in seconds, or the seconds from midnight, in UTC if a zone is named."""
    if match := _DAY_COUNT.fullmatch(text):
        seconds = parse_time(match[2])
        return None if seconds is None else int(match[1]) * DAY_SECONDS + seconds
    if not (parsed := _CLOCK.fullmatch(text.lower())):
        return None
    hour, minute, second, meridiem, sign, zone_hours, zone_minutes = parsed.groups()
    hours = int(hour) % 12 + 12 * (meridiem == "pm") if meridiem else int(hour)
    zone = (60 * int(zone_hours or 0) + int(zone_minutes or 0)) * (-1 if sign == "-" else 1)
    return 60 * (60 * hours + int(minute) - zone) + float(second or 0)


def parse_date(text: str, day_first: bool) -> float | None:
    """Return the seconds since 1970. `day_first` applies only to forms such as 01/02/2024."""
    text = f"{text}-01" if re.fullmatch(r"(19|20)\d\d-[01]\d", text) else text.lower()
    if match := _COMPACT_DATE.fullmatch(text):
        text = "-".join(match.groups())
    if not (parsed := _DAY.match(text)):
        return None
    first_field, _, second_field, third_field, day, month, month_first, day_second, year = (
        parsed.groups()
    )
    if year:
        month, day = _MONTHS.index((month or month_first)[:3]) + 1, day or day_second
    elif len(first_field) == 4:
        year, month, day = first_field, second_field, third_field
    elif day_first:
        day, month, year = first_field, second_field, third_field
    else:
        month, day, year = first_field, second_field, third_field
    time_text = text[parsed.end() :].lstrip("t, ")
    seconds = parse_time(time_text) if time_text else 0.0
    century = 0 if len(year) == 4 else 2000 if int(year) < 40 else 1900
    if seconds is not None and len(year) > 1:
        with suppress(ValueError):
            days = (date(century + int(year), int(month), int(day)) - _EPOCH).days
            return DAY_SECONDS * days + seconds
    return None


@lru_cache(4096)  # the head of a wide table repeats a few values many times
def is_value(text: str) -> bool:
    """Return True if `text` is a number, a date or a time, and so not a column name."""
    if is_number(text):
        return True
    results = (parse_time(text), parse_date(text, True), parse_date(text, False))
    return any(result is not None for result in results)
