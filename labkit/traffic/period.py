"""Which day a call belongs to, and a range of such days. pandas is imported late."""

from __future__ import annotations

import re
from calendar import monthrange
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

from labkit.records import LabkitError

if TYPE_CHECKING:
    import pandas as pd

Day = str | date | None


class Period(NamedTuple):
    """The days from `since` to `until`, both included. None leaves an end open."""

    since: date | None = None
    until: date | None = None
    tz: str = "UTC"

    @classmethod
    def of(cls, since: Day = None, until: Day = None, tz: str | None = None) -> Period:
        """The period from the first day of `since` to the last day of `until`.

        Each is a date, a month (2026-07), `today`, `yesterday`, or `7d`, which is the first of the
        last seven days. The clock is read here and never again, so a period does not move.
        """
        tz = tz or "UTC"
        today = datetime.now(zone(tz)).date()
        period = cls(_day(since, today), _day(until, today, last=True), tz)
        if period.since and period.until and period.since > period.until:
            raise LabkitError(f"the period from {since} to {until} ends before it starts")
        return period

    @property
    def bounded(self) -> bool:
        return bool(self.since or self.until)

    def in_words(self) -> str:
        """The dates for a reader, such as "2026-07-01 to 2026-07-15 (UTC)"."""
        since, until, tz = self
        if since and until:
            if since == until:
                return f"{since} ({tz})"
            if since.day == 1 and until == _end_of_month(since):
                return f"{since:%B %Y} ({since} to {until}, {tz})"
            return f"{since} to {until} ({tz})"
        if since:
            return f"from {since} ({tz})"
        return f"until {until} ({tz})" if until else "all dates"

    def rows(self, turns: pd.DataFrame) -> pd.DataFrame:
        """The rows of these days. A call with no time is in no bounded period."""
        if not self.bounded:
            return turns
        days = local_times(turns, self.tz).dt.floor("D")
        return turns[days.between(str(self.since or date.min), str(self.until or date.max))]

    def narrowed(self, since: Day, until: Day, tz: str | None) -> Period:
        """The days that this period shares with another."""
        other = Period.of(since, until, tz or self.tz)
        if self.bounded and other.tz != self.tz:
            raise LabkitError(f"this traffic is already cut to days in {self.tz}, not {other.tz}")
        first = max(filter(None, [self.since, other.since]), default=None)
        last = min(filter(None, [self.until, other.until]), default=None)
        return Period(first, last, other.tz)


def utc_times(turns: pd.DataFrame) -> pd.Series:
    """The `time` column in UTC, which is assumed where it has no zone. The column may be absent."""
    import pandas as pd

    times = turns["time"] if "time" in turns else pd.Series(pd.NaT, turns.index)
    try:
        return pd.to_datetime(times, utc=True, format="ISO8601", cache=False)
    except (TypeError, ValueError):
        raise LabkitError("the column time must hold datetimes or ISO 8601 text") from None


def local_times(turns: pd.DataFrame, tz: str | None) -> pd.Series:
    """Each call's local time in a zone, by default UTC.

    A row that sums a UTC day keeps its date in every zone.
    """
    utc = utc_times(turns)
    local = utc.dt.tz_convert(zone(tz or "UTC")).dt.tz_localize(None)
    if tz in (None, "UTC") or "caveats" not in turns:
        return local
    whole_day = turns["caveats"].astype("str").str.contains("whole_day", regex=False)
    return local.mask(whole_day, utc.dt.tz_localize(None))


def zone(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise LabkitError(f"{name!r} is not a time zone; write it as Europe/Berlin") from None


def _day(value: Day, today: date, *, last: bool = False) -> date | None:
    """The day that `value` names: for a month, its first day or its `last`.

    Dates must be in ISO order, since 03/04 is March to some and April to others.
    """
    if value is None or isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    text = str(value).strip().lower()
    text = {"today": "1d", "yesterday": "2d"}.get(text, text)
    try:
        if re.fullmatch(r"[1-9]\d*d", text):
            return today - timedelta(int(text[:-1]) - 1)
        if re.fullmatch(r"\d{4}-\d\d", text):
            first = date.fromisoformat(f"{text}-01")
            return _end_of_month(first) if last else first
        return date.fromisoformat(text.upper())
    except (ValueError, OverflowError):
        raise LabkitError(
            f"{value!r} is not a date; write it as 2026-11-30, 2026-11, today, yesterday or 7d"
        ) from None


def _end_of_month(day: date) -> date:
    return day.replace(day=monthrange(day.year, day.month)[1])
