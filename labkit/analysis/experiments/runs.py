"""Each side of a comparison as a table, with a row for each run."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import pandas as pd

from labkit.analysis.cache.fit import misfit
from labkit.analysis.cache.traffic import cache_traffic
from labkit.analysis.experiments.replayed import has_caveat, predicted
from labkit.analysis.spend import spend_change
from labkit.analysis.spend.totals import keys_of
from labkit.analysis.timing.metrics import timed_turns
from labkit.billing import bill
from labkit.billing.snapshots import SnapshotLike
from labkit.records.usage import INPUTS, hit_rate
from labkit.records.words import count
from labkit.traffic import Traffic
from labkit.traffic.threads.table import Calls, Threads, thread_calls

TIMES = ["ttft", "duration", "output_rate"]
WHEN = ("before", "after")
UNTIMED = "A replay says nothing about speed, so times are not compared."
_PREDICTED = (
    "One side ran against a replay, so the cost of both sides is predicted from their requests, "
    "starting with an empty cache."
)
_UNKNOWN = (
    "labkit cannot tell the cost, because the recorded replies no longer fit the requests: a tool "
    "is gone, the reasoning effort or the attachments have changed, or a side has no requests. "
    "Record the run again."
)
_NO_COUNTS = "One side reports no cache counts, so all its input is priced as uncached."


@dataclass(frozen=True, repr=False)
class Side:
    """One of the two sets of runs."""

    threads: Threads  # with predicted counts, if either side ran against a replay
    billed: pd.DataFrame
    runs: pd.DataFrame  # with a column for each metric, and `calls`
    notes: dict[str, str]  # by metric
    calls: Calls
    prices: dict[str, Any]  # the options of `bill`


def sides_of(
    before: Calls, after: Calls, snapshot: SnapshotLike, as_model: str | None
) -> tuple[Side, Side]:
    given = [list(side) if isinstance(side, Iterator) else side for side in apart(before, after)]
    both, prices = list(map(thread_calls, given)), {"snapshot": snapshot, "as_model": as_model}
    live = [side for side in both if not has_caveat(side.turns, "replayed").any()]
    notes, doubt = {}, None
    if len(live) < 2:
        notes = dict.fromkeys(TIMES, UNTIMED)
        if all(side.prompts for side in both):
            both = predicted(*both)
            doubt = misfit(cache_traffic(live[0]), snapshot, as_model) if live else None
            notes |= dict.fromkeys(["usd", "cache_hit"], doubt or _how_predicted(*both))
    old, new = (_side(*each, dict(notes), prices) for each in zip(WHEN, given, both, strict=True))
    if new.notes.get("usd") == _UNKNOWN:  # how it would have been predicted is then of no use
        old.notes.pop("usd", None)
    for side, other in ((old, new), (new, old)):
        if doubt:
            side.runs[["usd", "cache_hit"]] = float("nan")
        elif side.runs["cache_hit"].isna().all() and other.runs["cache_hit"].notna().any():
            side.notes.setdefault("usd", _NO_COUNTS)
    return old, new


def apart(before: Calls, after: Calls) -> tuple[Calls, Calls]:
    """The two sides with no call in both. What they share belongs to the narrower one."""
    if not (isinstance(before, Traffic) and isinstance(after, Traffic)):
        return before, after
    old, new = ({path.resolve() for path in side.files} for side in (before, after))
    if new - old:
        return before, _without(after, old) if old & new else after
    if after.period.since and not before.period.bounded:
        return before.between(until=after.period.since - timedelta(1), tz=after.period.tz), after
    return _without(before, new) if new and old - new else before, after


def _without(traffic: Traffic, files: set[Path]) -> Traffic:
    jobs = [job for job in traffic._jobs if Path(job.path).resolve() not in files]
    return Traffic(jobs, traffic._tables, warn=False).between(**traffic.period._asdict())


def _how_predicted(before: Threads, after: Threads) -> str:
    openings = after.turns.loc[after.turns["turn"] == 1, "opening_hash"]
    if new := (~openings.isin(before.turns["opening_hash"])).sum():
        borrowed = f"{count(new, 'new conversation')} got the replies of the most similar one."
        return f"{_PREDICTED} {borrowed}"
    return _PREDICTED


def run_of(billed: pd.DataFrame) -> pd.Series:
    """The run that each call belongs to: its session, or else its file."""
    return keys_of(billed, "session").fillna("")


def _side(
    when: str, calls: Calls, threads: Threads, notes: dict[str, str], prices: dict[str, Any]
) -> Side:
    billed = bill(threads.turns, **prices)
    borrowed = has_caveat(billed, "replayed_for_another")
    marked = billed.assign(
        run=run_of(billed),
        failed=billed["error"].notna(),
        replayed=has_caveat(billed, "replayed"),
        unpriced=billed["usd"].isna() & (billed["price_basis"] != "failed"),
        unknown=borrowed & (billed["input"].isna() | ("usd" not in notes)),
    )
    by_run = marked.groupby("run")
    unpriced, unknown = by_run["unpriced"].any(), by_run["unknown"].any()
    if unknown.any():
        notes["usd"] = _UNKNOWN
    elif unpriced.any():
        notes["usd"] = (
            f"The cost {when} leaves out {count(unpriced.sum(), 'run')} in which a call has no "
            "price or no token counts."
        )
    elif (billed["price_basis"] == "partial").any():
        notes.setdefault("usd", "Some calls are priced only in part, so the cost may be higher.")
    timed = timed_turns(marked[~marked["failed"] & ~by_run["replayed"].transform("any")])
    runs = timed.groupby("run")[[*TIMES, "uncached", "output", "itl"]].median()
    runs = runs.reindex(unknown.index).assign(
        usd=by_run["usd"].sum().mask(unpriced | unknown),
        cache_hit=hit_rate(by_run[INPUTS].sum(min_count=1)).mask(unknown),
        failures=by_run["failed"].mean(),
        calls=by_run.size(),
    )
    return Side(threads, billed, runs, notes, calls, prices)


def cost_causes(old: Side, new: Side) -> pd.DataFrame:
    """The change in the cost of one run, by cause, over the runs whose cost is known.

    `spend_change` compares sums, so the part that is due only to the number of runs is taken out.
    """
    before, after = (side.runs["usd"].dropna().index for side in (old, new))
    change = spend_change(
        old.billed[run_of(old.billed).isin(before)], new.billed[run_of(new.billed).isin(after)]
    )
    usd = change.causes["usd"].copy()
    usd["call count"] -= change.usd_before * (len(after) / max(1, len(before)) - 1)
    usd = usd[(usd.abs() > 1e-12) & (not before.empty and not after.empty)] / max(1, len(after))
    return usd.sort_values(key=abs, ascending=False).reset_index()
