"""Dates and times as people and spreadsheets write them."""

import re
from datetime import UTC, datetime, timedelta

from labkit.records import LabkitError

day_and_month = re.compile(
    r"(?:[^\W\d]+[.,]* )?(?:\d\d?:[\d:]+(?: ?[AaPp][Mm])?,? )?"  # a weekday or a time may lead
    r"(\d\d?)([-/. ]) ?(\d\d?)\2 ?\d\d"
).match
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


def first_in_date(text: str) -> str | None:
    """Whether the "day" or the "month" comes first, if a number above 12 shows it."""
    if not (found := day_and_month(text)):
        return None
    if int(found[1]) > 12:
        return "day"
    return "month" if int(found[3]) > 12 else None


def _first_by_weekday(text: str) -> str | None:
    """In "Mon 11/02/2026" only one of the two readings is a Monday."""
    from dateutil import parser

    if not (text[:3].isalpha() and (found := day_and_month(text))):
        return None
    if (weekday := parser.parserinfo().weekday(text[:3])) is None:
        return None
    date = text[found.start(1) :]
    fitting = [
        first
        for first in ("day", "month")
        if parser.parse(date, dayfirst=first == "day", ignoretz=True).weekday() == weekday
    ]
    return fitting[0] if len(fitting) == 1 else None


def parse_time(value: object, *, first: str | None = None) -> datetime:
    """A time in UTC, which is also assumed when it has no zone. `first` is "day" or "month"."""
    try:
        if not isinstance(value, datetime):
            value = _parse(str(value).strip()[:100], first)
        return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)
    except (ValueError, ArithmeticError, OSError) as error:
        hint = error if isinstance(error, LabkitError) else "is not a date or a time"
        raise LabkitError(f"{str(value)[:40]!r} {hint}") from None


def _parse(text: str, first: str | None) -> datetime:
    if re.fullmatch(r"(\d{5}|\d{9,10}|\d{13}|\d{15,19})([.,]\d+)?", text):
        number = float(text.replace(",", "."))
        if number < 1e5:
            return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86400))
        while number > 1e11:  # milliseconds, microseconds or nanoseconds since 1970
            number /= 1000
        return datetime.fromtimestamp(number, UTC)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        from dateutil import parser

    first = first_in_date(text) or first or _first_by_weekday(text)
    if (found := day_and_month(text)) and not first and int(found[1]) != int(found[3]):
        if found[2] != ".":
            raise LabkitError("could be day first or month first; write it as YYYY-MM-DD")
        first = "day"
    text = re.sub(r"(?:GMT|UTC)(?=[-+]\d)", "", text)  # dateutil reads GMT+2 as POSIX does, west
    one, other = (
        parser.parse(text, default=default, dayfirst=first == "day", tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
    )
    if one != other:
        raise LabkitError("is not a whole date")
    return one


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise LabkitError(
            f"has the zone {name}, which is ambiguous; write an offset such as +01:00"
        )
    return offset
