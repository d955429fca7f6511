"""Check the calls of a session against the total that its log states."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from labkit.readers import agents
from labkit.records import INPUTS
from labkit.records.call import STATED_TOTAL, UNLOGGED
from labkit.traffic import table
from labkit.traffic.deduplicate import without_repeats

_TOKENS = [*INPUTS, "output"]
_SUMMED = [*_TOKENS, "cache_write_1h", "reasoning", "web_searches"]
# What each caveat becomes once a session's total has made up for it.
_SETTLED = {"placeholder_output": "output_in_remainder", "compactions_unlogged": None}


def with_latest_totals(rows: pa.Table) -> pa.Table:
    """The rows to keep, when a stored table has unattributed usage and a log has its total too.

    The stored row is dropped, so that it is worked out again. If the log has since been cut back to
    an earlier total, that total is dropped instead.
    """
    is_sum = ~_is_call(rows)
    if not is_sum.any():
        return rows
    sums = _frame(rows, is_sum)
    totals = sums[sums["kind"] == STATED_TOTAL].sort_values(
        ["call_id", "time"], na_position="first"
    )
    unattributed = sums[(sums["kind"] == UNLOGGED) & sums["call_id"].isin(totals["call_id"])]
    is_later = ~_in_time(unattributed, totals.groupby("session")["time"].max())
    is_cut_back = totals["session"].isin(unattributed.loc[is_later, "session"])
    # Totals are numbered by their restarts, so one has a lower number in a log that was cut.
    renumbered = totals.duplicated(["session", "model", "time", *_SUMMED], keep="last")
    outdated = unattributed.index[~is_later].union(totals.index[is_cut_back | renumbered])
    return table.without(rows, outdated)


def evidence(everything: pa.Table, kept: np.ndarray) -> pa.Table:
    """What a later run needs to work out unattributed usage again, once the logs are gone.

    That is the totals, and those calls of their sessions that were dropped as copies.
    """
    rows = everything.select(table.SCHEMA.names)
    totals = with_latest_totals(rows)
    totals = totals.filter(table.is_among(totals["kind"], STATED_TOTAL))
    others = table.without(rows, kept)
    others = others.filter(_is_call(others) & _is_summed(others))
    others = others.filter(pc.is_in(others["session"], totals["session"]))
    return table.stack([without_repeats(totals), others])


def with_unattributed_usage(rows: pa.Table, everything: pa.Table) -> pa.Table:
    """If a session's stated total exceeds its logged calls, add a row for the difference.

    `rows` has each call once. `everything` still has the copies that forks made, since a fork's
    total may include them. The totals themselves are dropped.
    """
    is_total = table.is_among(rows["kind"], STATED_TOTAL)
    if not is_total.any():
        return rows
    totals = _frame(rows, is_total).sort_values("call_id")
    until = totals.groupby("session", dropna=False)["time"].max()
    calls = _counted(rows, everything, until)
    sums = calls.groupby(["session", "model"])[_SUMMED].sum()
    logged: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for (session, model), counts in zip(sums.index, _counts(sums), strict=True):
        logged[session][model] = counts
    beside = _recorded_alone(rows, everything, until)
    stated: dict[str, list[Any]] = defaultdict(list)
    for total in totals.itertuples():  # a DataFrame for each session would be slow
        stated[total.session].append(total)
    changes: dict[int, dict[str, object]] = {}
    for session in sorted(stated):
        changes |= _unattributed(stated[session], logged[session], beside[session])
    stays = ~is_total
    stays[list(changes)] = True
    rows = table.updated(rows, changes | _settled(rows, until))
    over = rows["call_id"].to_pandas().isin(_over_totals(everything, calls, totals))
    return table.kept(table.with_caveat(rows, over.index[over], "over_total"), stays)


def _over_totals(everything: pa.Table, calls: pd.DataFrame, totals: pd.DataFrame) -> pd.Series:
    """The ids of the calls in sessions whose calls add up to more than their stated total.

    Calls that a fork copied from its parent are left out, since its total may not include them.
    """

    def exceeding(calls: pd.DataFrame) -> pd.DataFrame:
        ours, stated = (each.groupby("session")[_TOKENS].sum() for each in (calls, totals))
        excess = ours - stated
        over = (excess[INPUTS].sum(axis=1) > 0) | (excess["output"] > 0)
        return calls[calls["session"].isin(excess.index[over])]

    if (calls := exceeding(calls)).empty:
        return calls["call_id"]
    sessions = _frame(everything).groupby("call_id")["session"].nunique()
    calls = exceeding(calls[calls["call_id"].map(sessions) == 1])
    # A resumed session, or a fork without its parent, states exactly the sum of its last calls.
    key = ["session", "model"]
    last = calls.sort_values("time", ascending=False)
    tails = last[key].join(last.groupby(key)[_TOKENS].cumsum()).merge(totals)
    repeating = calls.loc[calls.duplicated(key + _TOKENS), "session"]
    return calls.loc[~calls["session"].isin(set(tails["session"]) - set(repeating)), "call_id"]


def _frame(rows: pa.Table, wanted: Any = None) -> pd.DataFrame:
    names = ["session", "call_id", "model", "time", "source", "kind", "unread", "caveats", *_SUMMED]
    frame = table.picked(rows, names, wanted)
    return frame.fillna(dict.fromkeys(_SUMMED, 0) | {"session": "", "model": ""})


def _is_call(rows: pa.Table) -> np.ndarray:
    return ~table.is_among(rows["kind"], STATED_TOTAL, UNLOGGED)


def _is_summed(rows: pa.Table) -> np.ndarray:
    """Whether each row is of a format that one of the totals sums: its own, or else its `label`."""
    totals = rows.select(["label", "format"]).filter(table.is_among(rows["kind"], STATED_TOTAL))
    summed = pc.coalesce(totals["label"], totals["format"])
    return np.asarray(pc.is_in(rows["format"], summed).to_numpy())


def _in_time(calls: pd.DataFrame, until: pd.Series) -> pd.Series:
    """Whether a call is of a session with a total, and was made before that was written."""
    limit = until.reindex(calls["session"]).set_axis(calls.index)
    return calls["session"].isin(until.index) & ~(calls["time"] > limit)


def _counted(rows: pa.Table, everything: pa.Table, until: pd.Series) -> pd.DataFrame:
    """The calls that the totals sum, each once for its session, with their fullest counts."""
    is_logged = _is_call(everything) & _is_summed(everything)
    # Another source, such as a recording, may have a richer copy. pandas' `isin` is slow on text.
    has_id = pc.is_in(rows["call_id"], everything["call_id"].filter(is_logged), skip_nulls=True)
    richer = _frame(rows, ~_is_summed(rows) & has_id.to_numpy())
    calls = pd.concat([richer, _frame(everything, is_logged)], ignore_index=True)
    calls = calls[_in_time(calls, until)].sort_values("output", ascending=False, kind="stable")
    return calls[calls["call_id"].isna() | ~calls.duplicated(["session", "call_id", *INPUTS])]


def _recorded_alone(
    rows: pa.Table, everything: pa.Table, until: pd.Series
) -> dict[str, list[np.ndarray]]:
    """For each session, the calls that only another source of it holds, such as compactions.

    Sessions that share a recording share these, and each call is taken off one total only.
    """
    is_other = _is_call(rows) & ~_is_summed(rows)
    others = _frame(rows, is_other)
    ids = everything["call_id"].filter(table.is_among(everything["format"], *agents.READERS))
    in_a_log = pc.is_in(rows["call_id"].filter(is_other), ids, skip_nulls=True)
    alone = others[~in_a_log.to_numpy()]
    by_source: dict[str, list[np.ndarray]] = defaultdict(list)
    for source, counts in zip(alone["source"], _counts(alone), strict=True):
        by_source[source].append(counts)
    known = others["session"].isin(until.index) & (others["session"] != "")
    pairs = others.loc[known, ["source", "session"]].drop_duplicates().sort_values("source")
    found: dict[str, list[np.ndarray]] = defaultdict(list)
    for source, session in pairs.itertuples(index=False):
        found[session] += by_source[source]
    return found


def _counts(calls: pd.DataFrame) -> np.ndarray:
    """A row of counts for each call, which `_unattributed` uses up."""
    return np.array(calls[_SUMMED], np.int64)


def _unattributed(
    totals: list[Any], by_model: dict[str, np.ndarray], recorded: list[np.ndarray]
) -> dict[int, dict[str, object]]:
    """What is left of each of a session's totals once its calls are subtracted, by row position.

    If no total names a call's model, the call is subtracted from the first total with room.
    """
    models = {total.model for total in totals}
    zeros = np.zeros(len(_SUMMED), np.int64)
    spare = sum((n for model, n in by_model.items() if model not in models), zeros)
    found = {}
    for total in totals:
        whole = np.array([getattr(total, name) for name in _SUMMED], np.int64)
        rest = whole.copy()
        for counts in (by_model.get(total.model, zeros), spare):
            taken = np.minimum(rest, counts)
            rest -= taken
            counts -= taken
        for counts in recorded:
            if (counts[:4] <= rest[:4]).all():
                rest -= np.minimum(rest, counts)
                counts[:] = 0
        if rest[:4].any() or rest[-1] or isinstance(total.unread, str):
            row: dict[str, object] = dict(zip(_SUMMED, map(int, rest), strict=True))
            row |= {"kind": UNLOGGED, "label": None}
            found[total.Index] = row if (rest == whole).all() else row | {"usd_reported": None}
    return found


def _settled(rows: pa.Table, until: pd.Series) -> dict[int, dict[str, object]]:
    """New caveats for calls whose missing output or compactions the unattributed usage holds."""
    marked = table.is_among(rows["caveats"], *_SETTLED)
    calls = _frame(rows, marked)
    caveats = calls.loc[_in_time(calls, until), "caveats"]
    return {place: {"caveats": _SETTLED[caveat]} for place, caveat in caveats.items()}
