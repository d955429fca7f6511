"""A range of calendar days in a time zone. Nothing here needs pandas."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from labkit.records import LabkitError

Day = str | date | None


class Period(NamedTuple):
    """The days from `since` to `until`, both included. None leaves an end open."""

    since: date | None = None
    until: date | None = None
    tz: str = "UTC"

    @classmethod
    def of(cls, since: Day = None, until: Day = None, tz: str | None = None) -> "Period":
        period = cls(_day(since), _day(until), tz or "UTC")
        zone(period.tz)
        if period.since and period.until and period.since > period.until:
            raise LabkitError(f"the period from {since} to {until} ends before it starts")
        return period

    @property
    def bounded(self) -> bool:
        return bool(self.since or self.until)

    @property
    def start(self) -> datetime:
        """The first instant inside the period."""
        if self.since in (None, date.min):
            return datetime.min.replace(tzinfo=UTC)
        return datetime.combine(self.since, time(), zone(self.tz)).astimezone(UTC)

    @property
    def end(self) -> datetime:
        """The first instant after the period."""
        if self.until in (None, date.max):
            return datetime.max.replace(tzinfo=UTC)
        after = self.until + timedelta(days=1)
        return datetime.combine(after, time(), zone(self.tz)).astimezone(UTC)

    def holds(self, moment: datetime | None) -> bool:
        """A call with no time is in no bounded period."""
        return not self.bounded or (moment is not None and self.start <= moment < self.end)

    def narrowed(self, since: Day, until: Day, tz: str | None) -> "Period":
        """The days that this period shares with another."""
        other = Period.of(since, until, tz or self.tz)
        if self.bounded and other.tz != self.tz:
            raise LabkitError(f"this traffic is already cut to days in {self.tz}, not {other.tz}")
        first = max(filter(None, [self.since, other.since]), default=None)
        last = min(filter(None, [self.until, other.until]), default=None)
        return Period(first, last, other.tz)


def zone(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise LabkitError(f"{name!r} is not a time zone; write it as Europe/Berlin") from None


def _day(value: Day) -> date | None:
    """Only ISO dates, since 03/04 is March to some and April to others."""
    if value is None or isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise LabkitError(f"{value!r} is not a date; write it as 2026-11-30") from None
