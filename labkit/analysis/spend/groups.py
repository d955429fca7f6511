"""The groups of a bill: what each row belongs to, and the order in which groups are shown."""

import pandas as pd

from labkit.records import LabkitError
from labkit.traffic.period import zone

PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}  # a week is ISO 8601's
_STAND_INS = {"session": "source", "model": "requested_model"}


def local_times(turns: pd.DataFrame, tz: str | None) -> pd.Series:
    """Each call's time in a zone, by default UTC. A time with no zone is UTC."""
    times = turns["time"] if "time" in turns else pd.Series(pd.NaT, turns.index)
    try:
        utc = pd.to_datetime(times, utc=True, format="ISO8601", cache=False)
    except (TypeError, ValueError):
        raise LabkitError("the column time must hold datetimes or ISO 8601 text") from None
    return utc.dt.tz_convert(zone(tz or "UTC"))


def keys_of(billed: pd.DataFrame, by: str, tz: str | None = None) -> pd.Series:
    """Each row's day, week, month or value of a column; missing where the source lacks it.

    A file with no session ids is one session.
    """
    if by in PERIODS:
        return _periods_of(billed, by, tz).rename(by)
    if by not in billed:
        raise LabkitError(f"there is no column {by!r} to group by")
    keys = billed[by].astype("str")
    if _STAND_INS.get(by) in billed:
        keys = keys.fillna(billed[_STAND_INS[by]].astype("str"))
    return keys


def _periods_of(billed: pd.DataFrame, by: str, tz: str | None) -> pd.Series:
    """A day is its date at midnight UTC, since some zones' days have no midnight of their own."""
    days = local_times(billed, tz).dt.tz_localize(None).dt.floor("D").dt.tz_localize("UTC")
    if by == "day":
        return days
    names = {day: day.strftime(PERIODS[by]) for day in days.dropna().unique()}
    return days.map(names).astype("str")


def in_order(sums: pd.DataFrame) -> pd.DataFrame:
    """Groups by their first key, then their second: times in order, all else dearest first."""
    table, names = sums.reset_index(), list(sums.index.names)
    ranks = []
    for depth, name in enumerate(names, 1):
        if name not in PERIODS:
            ranks.append(-table.groupby(names[:depth], dropna=False)["usd"].transform("sum"))
        ranks.append(table[name])
    order = pd.concat(ranks, axis=1, ignore_index=True).sort_values(list(range(len(ranks))))
    return sums.iloc[order.index]
