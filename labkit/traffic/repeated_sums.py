"""Drop the rows of a log that only repeat or sum calls from another loaded file.

A reader marks a row that may do so with the caveat `may_repeat_others`. Examples are a subagent's
usage in its parent's log, and two attempts that a log keeps as one call. The row is counted unless
those calls are loaded too.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from labkit.readers import agents
from labkit.readers.agents.transcript import COMPACTION
from labkit.traffic import table
from labkit.traffic.deduplicate import SUMS_BY_KEY, name_and_date

_WITHIN = pd.Timedelta(hours=1)
_COUNTS = ["prompt", "output"]


def without_repeated_sums(rows: pa.Table, labels: list[str]) -> pa.Table:
    """Drop such rows. Recorded attempts take the `labels`, such as the session, of their sum."""
    is_summary = table.is_among(rows["agent_type"], COMPACTION)
    rows = _settled(rows, "compactions_unlogged", is_summary)
    rows = _settled(rows, "subagents_unlogged", rows["agent"].is_valid().to_numpy() & ~is_summary)
    marked = table.is_like(rows["caveats"], "may_repeat_others")
    if not marked.any():
        return rows
    calls = table.picked(rows, ["time", *_COUNTS]).assign(source=table.codes(rows["source"]))
    calls = calls.reset_index(names="place").dropna(subset=["time", "output"]).sort_values("time")
    sums, others = calls[marked[calls["place"]]], calls[~marked[calls["place"]]]
    # A row may repeat one call, two attempts in a row, or a file's calls from its start.
    tries = others[~table.is_among(rows["format"], *agents.READERS)[others["place"]]]
    pairs = tries.assign(**tries[_COUNTS].rolling(2).sum(), first=tries["place"].shift())
    so_far = others.assign(**others.groupby("source")[_COUNTS].cumsum())
    others, pairs, so_far = (
        each[each["prompt"].isin(sums["prompt"])] for each in (others, pairs, so_far)
    )
    for each in (sums, others):  # only one call can have a response id
        each["response_id"] = rows["response_id"].take(each["place"].to_numpy()).to_pandas().array
    candidates = pd.concat([others, pairs, so_far])
    found = sums.merge(candidates, on=[*_COUNTS, "response_id"], suffixes=("", "_last"))
    is_near = (found["time_last"] - found["time"]).abs() < _WITHIN
    found = found[is_near & (found["source"] != found["source_last"])]
    attempts = found.dropna(subset="first")
    given = rows.select(labels).take(attempts["place"].to_numpy()).to_pylist()
    changes = {
        int(place): row
        for name in ("first", "place_last")
        for place, row in zip(attempts[name], given, strict=True)
    }
    return table.without(table.updated(rows, changes), found["place"])


def with_doubts_from_exports(rows: pa.Table) -> pa.Table:
    """Mark the rows that a vendor's sums for their day and model may hold already.

    Those are single calls, unless they exceed the sums, and sums that equal another export's.
    Nothing names the account in either, so they may also be someone else's.
    """
    is_export = table.is_like(rows["format"], SUMS_BY_KEY)
    if not is_export.any() or len(rows["source"].unique()) < 2:
        return rows
    names = ["source", "time", "provider", "model", "prompt", "requests", "subscription"]
    calls = table.picked(rows, names)
    is_sum = (is_export & (calls["requests"] != 1)).groupby(calls["source"]).transform("any")
    calls = calls.assign(
        day=calls["time"].dt.floor("D"),
        model=calls["model"].map(lambda model: name_and_date(model)[0], na_action="ignore"),
        export=calls["source"].where(is_sum, ""),
    )
    # An export with no provider is an application's own, and holds no other program's calls.
    sellers = calls.loc[is_sum, "provider"].dropna().unique()
    is_sold = calls["provider"].isin(sellers) | (calls["provider"].isna() & ~is_sum)
    calls = calls[is_sold & calls["subscription"].ne(True) & (calls["prompt"] > 0)]
    days = calls.groupby(["day", "model", "export"], as_index=False)["prompt"].sum()
    sums = days[days["export"] != ""]
    single = days[days["export"] == ""].merge(
        sums.groupby(["day", "model"], as_index=False).agg(summed=("prompt", "sum"))
    )
    equal = sums[sums.duplicated(["day", "model", "prompt"])]
    doubted = pd.concat([single[single["prompt"] <= single["summed"]], equal])
    places = calls.reset_index().merge(doubted[["day", "model", "export"]])["index"]
    return table.with_caveat(rows, places, "maybe_a_copy")


def _settled(rows: pa.Table, caveat: str, logged: np.ndarray) -> pa.Table:
    """Take a caveat about missing calls off the sessions that have some of the rows `logged`."""
    if not (logged.any() and table.is_like(rows["caveats"], caveat).any()):
        return rows
    found = pc.is_in(rows["session"], rows["session"].filter(logged).unique())
    rest = pc.replace_substring_regex(rows["caveats"], f"{caveat}, |(, )?{caveat}", "")
    rest = pc.if_else(pc.equal(rest, ""), None, rest)
    return table.with_column(rows, "caveats", pc.if_else(found, rest, rows["caveats"]))
