"""Times as people write them: in an argument, and inside a query. One with no zone is UTC."""

import contextlib
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta

from contextengine.core.records import now

Period = tuple[datetime, datetime]

_DAY = timedelta(days=1)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name: number for number, full in enumerate(_MONTHS.split(), 1) for name in (full, full[:3])}
_MONTH_NUMBERS["sept"] = 9
_MONTH = rf"(?P<month>{'|'.join(_MONTH_NUMBERS)})\b\.?"
_DAY_NUMBER = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)\b"
# The most exact first: what one has matched is not offered to the next.
_CALENDAR = tuple(
    re.compile(pattern, re.I)
    for pattern in (
        r"(?<!\d)(?P<year>\d{4})[-/年](?P<month>\d\d?)(?:[-/月](?P<day>\d\d?))?(?!\d)",
        rf"\b{_DAY_NUMBER} (?:of )?{_MONTH}(?:,? ?{_YEAR})?",
        rf"\b{_MONTH} {_DAY_NUMBER}(?:,? ?{_YEAR})?",
        rf"\b{_MONTH},? (?:of )?{_YEAR}",
        rf"\b(?:in|of|during|last|this|since|early|late|mid)[ -]{_MONTH}",  # alone, "may" and "march" are verbs
        rf"(?<![\w#-]){_YEAR}",
    )
)
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800, "month": 2_592_000}
_SECONDS["year"] = 31_536_000
_UNITS = {**_SECONDS, **{name[0]: _SECONDS[name] for name in _SECONDS if name != "month"}, "sec": 1, "min": 60}
_DURATION = re.compile(rf"(?:in )?(\d{{1,8}}(?:\.\d+)?) ?(?:({'|'.join(_UNITS)})s?)?", re.I)
_RELATIVE = re.compile(
    r"\b(?:(today|yesterday)|(?:last|past|this) (?:(\d{1,2}) )?(day|week|month|year)s?"
    r"|(\d{1,2}) (day|week|month|year)s? ago)\b",
    re.I,
)
_EARLIEST, _LATEST = datetime(1, 1, 2, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)


def parse_time(given: str | date, *, end_of_day: bool = False) -> datetime:
    """ISO 8601, or Unix seconds. A date alone is its start, or its end if it closes a range."""
    text = given.isoformat() if isinstance(given, date) else str(given).strip()
    with contextlib.suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d{9,10}(\.\d+)?", text):
            return datetime.fromtimestamp(float(text), UTC)
        moment = datetime.fromisoformat(text.upper())
        moment = min(max(moment if moment.tzinfo else moment.replace(tzinfo=UTC), _EARLIEST), _LATEST).astimezone(UTC)
        return moment + (_DAY - timedelta.resolution) if end_of_day and len(text) <= len("2000-01-01") else moment
    raise ValueError("write a time in ISO 8601, such as 2026-03-01 or 2026-03-01T14:30:00Z")


def parse_expiry(given: str | datetime | timedelta) -> datetime:
    """A time, or how long from now."""
    try:
        if isinstance(given, timedelta):
            return now() + given
        if isinstance(given, str) and (duration := _DURATION.fullmatch(given.strip())):
            return now() + timedelta(seconds=float(duration[1]) * _UNITS[(duration[2] or "s").lower()])
        return parse_time(given)
    except (ValueError, OverflowError):
        raise ValueError("write a time in ISO 8601, such as 2026-03-01, or a duration such as 12h or 30d") from None


def periods(query: str, years: range) -> list[Period]:
    """The stretches of time that a query names. A date with no year stands for that date in each of `years`."""
    found = [_relative(match) for match in _RELATIVE.finditer(query)]
    for pattern in _CALENDAR:
        for match in pattern.finditer(query):
            found += _on_calendar(match.groupdict(), years)
        query = pattern.sub(" ", query)
    return found


def _on_calendar(parts: dict[str, str | None], years: range) -> Iterator[Period]:
    month, day = parts.get("month"), parts.get("day")
    for year in [int(named)] if (named := parts.get("year")) else years:
        with contextlib.suppress(ValueError, OverflowError):  # no such day
            number = _MONTH_NUMBERS.get(month.lower()) or int(month) if month else 1
            start = datetime(year, number, int(day or 1), tzinfo=UTC)
            if day:
                yield start, start + _DAY
            else:
                yield start, (start + 31 * _DAY).replace(day=1) if month else start.replace(year=year + 1)


def _relative(match: re.Match[str]) -> Period:
    day, count, unit, count_ago, unit_ago = (part and part.lower() for part in match.groups())
    present = now()
    if day:
        midnight = present.replace(hour=0, minute=0, second=0, microsecond=0)
        start = midnight - _DAY if day == "yesterday" else midnight
        return start, start + _DAY
    length = timedelta(seconds=_SECONDS[unit or unit_ago])
    if unit:
        # "Last week" may mean the past seven days, or the calendar week before this one.
        return present - length * int(count or (2 if match[0].lower().startswith("last") else 1)), present
    return present - length * (int(count_ago) + 0.5), present - length * (int(count_ago) - 0.5)
