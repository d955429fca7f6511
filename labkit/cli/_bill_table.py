"""The table that `labkit bill` prints for a person."""

from os.path import commonprefix
from pathlib import PurePath

import pandas as pd

from labkit.analysis.spend.totals import PERIODS
from labkit.billing.columns import equals
from labkit.billing.totals import summarise
from labkit.cli._terminal import print_table, with_totals
from labkit.records.usage import INPUTS
from labkit.records.words import rounded
from labkit.traffic.period import local_times

_ROWS, _PERIODS = 12, 31  # shown by default
_LABELS = {"prompt": "Input", "hit_rate": "Cached", "output": "Output"}
_LABELS |= {"usd_plan": "On subscription"}
_OPTIONAL = ["usd_plan", "output", "share", "hit_rate", "prompt", "calls"]


def print_groups(billed: pd.DataFrame, keys: list[pd.Series], top: int | None, tz: str) -> None:
    """The most expensive groups, or the latest periods, with the rest summed."""
    keys = [key for key in keys if key.name != "agent" or key.notna().any()]
    keys = [_readable(key, billed, tz) for key in keys]
    names = [str(key.name) for key in keys]
    sums = summarise(billed, keys)
    rows = sums[["calls", "cache_read", "output", "usd"]].astype(float)
    rows["prompt"] = sums[INPUTS].astype(float).sum(axis=1, min_count=1)
    on_plan = equals(billed, "subscription", True)
    if on_plan.any() and not on_plan.all():
        rows["usd_plan"] = billed["usd"].where(on_plan).groupby(keys).sum(min_count=1)
    rows = rows.sort_values(["usd", "calls"], ascending=False).reset_index()
    if periods := [name for name in names if name in PERIODS]:
        rows = rows.sort_values(periods, kind="stable")
        latest = rows[periods[0]].unique()[-(top or _PERIODS) :]  # so that no period is cut in two
        shown = rows.index[rows[periods[0]].isin(latest)]
    else:
        shown = rows.index[: top or _ROWS]
    rows = with_totals(rows, shown, names, earlier=bool(periods))
    rows["hit_rate"] = rows["cache_read"] / rows["prompt"]
    rows["share"] = rows["usd"] / rows["usd"].iloc[-1]
    columns = [*names, "calls", "prompt", "hit_rate", "output", "usd", "share", "usd_plan"]
    print_table(
        rows[[name for name in columns if name in rows]],
        formats={"prompt": rounded, "output": rounded},
        labels=_LABELS,
        optional=_OPTIONAL,
        total=True,
    )


def _readable(key: pd.Series, billed: pd.DataFrame, tz: str) -> pd.Series:
    """Each call's group as a person would name it. Groups that differ keep different names."""
    if key.name == "day":
        key = key.dt.strftime(PERIODS["day"])
    elif key.name in ("source", "project"):
        key = key.map(_without_shared_folders(key.dropna().unique()))
    elif key.name == "session":
        calls = billed[["repo"]].assign(time=local_times(billed, tz), id=key)
        first = calls.groupby("id").agg({"repo": "first", "time": "min"})
        ids = pd.Series(_without_shared_folders(first.index))
        names = first["repo"].fillna("") + first["time"].dt.strftime(" %Y-%m-%d ").fillna(" ")
        short = names + ids.str[:13]
        key = key.map(short.mask(short.duplicated(keep=False), names + ids).str.strip())
    return key.astype("str").fillna("main agent" if key.name == "agent" else "unknown")


def _without_shared_folders(paths: pd.Index) -> dict[str, str]:
    parts = {path: PurePath(path).parts for path in paths}
    shared = len(commonprefix([each[:-1] for each in parts.values()]))
    return {path: str(PurePath(*each[shared:])) for path, each in parts.items()}
