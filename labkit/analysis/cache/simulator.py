"""A recorded run as it would have been under a what-if, priced by `bill`."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from labkit.analysis.cache.breaks import find_breaks
from labkit.analysis.cache.counts import (
    LONG_WRITES,
    extra_calls,
    recount,
    replaced,
    rescaled,
    with_cache_counts,
)
from labkit.analysis.cache.fit import misfit
from labkit.analysis.cache.playback import WhatIf, baseline, plan, played_back
from labkit.analysis.cache.traffic import CacheTraffic, cache_traffic, parents_of
from labkit.billing import bill
from labkit.billing.bills import usd_of
from labkit.billing.snapshots import Snapshot, SnapshotLike, load_snapshot
from labkit.billing.totals import bill_total, calls_in, left_out
from labkit.records.usage import INPUTS, hit_rate
from labkit.records.words import count
from labkit.traffic.cache import is_frozen
from labkit.traffic.derived import remembered
from labkit.traffic.table import models_of
from labkit.traffic.threads.table import Calls

# How far the counts of two vendors may differ for the same text.
_TOKENISERS = {"usd_low": 0.85, "usd": 1, "usd_high": 1.15}


def simulate_cache(
    traffic: Calls,
    *,
    snapshot: SnapshotLike = None,
    as_model: str | None = None,
    model: str | None = None,
    switch_to: str | None = None,
    switch_at: int = 2,
    tokens: float = 1.0,
    idle: float = 0,
    idle_at: int | None = None,
    timestamp: bool = False,
    rebuild_at: int | None = None,
    volatile_last: bool = False,
    lifetime: str | None = None,
    pings: float = 0,
    markers: bool | None = None,
    caching: bool = True,
    batch: bool = False,
) -> pd.DataFrame:
    """Predict each call's cache counts and cost under a what-if. With none, the run as it was.

    traffic: what `labkit.load` returns, a list of calls or a turns table.
    snapshot, as_model: the prices, as in `bill`.
    model: the whole run moves to this model and its vendor's cache rules.
    switch_to, switch_at: each conversation goes on with that model from that turn.
    tokens: multiplies the counts of the calls that move, to allow for another tokeniser.
    idle, idle_at: minutes of pause added before that turn, or before every turn.
    timestamp: the system prompt opens with the time of each call.
    rebuild_at: the top of the system prompt changes once, at this turn.
    volatile_last: what changed in the system prompt goes after the last cache breakpoint.
    lifetime: how long the cache keeps a prompt, such as "1h", wherever the vendor offers it.
    pings: minutes for which tiny requests keep each prompt in the cache.
    markers: True places cache breakpoints well, and False removes them.
    caching, batch: False turns the cache off; True takes batch prices.

    It returns a bill, a row a call. Cache counts that a local server, or a call with breakpoints,
    does not report are predicted too. If the simulator cannot reproduce the recorded bill, it
    warns, `usd` is missing and `price_gap` says why.
    """
    given = locals()
    what = WhatIf(**{field.name: given[field.name] for field in fields(WhatIf)})
    cached = cache_traffic(traffic)
    run = simulated(cached, what, snapshot, as_model, guess=True)
    if what.changes_hits and (doubt := misfit(cached, snapshot, as_model)):
        warnings.warn(doubt, stacklevel=2)
        return run.assign(usd=np.nan, price_gap=doubt)
    return run


def cache_what_ifs(
    traffic: Calls,
    changes: Mapping[str, Mapping[str, Any]],
    *,
    snapshot: SnapshotLike = None,
    as_model: str | None = None,
    only_applicable: bool = False,
) -> pd.DataFrame:
    """Set the real bill beside the bill under each of several what-ifs.

    traffic: what `labkit.load` returns, a list of calls or a turns table.
    changes: a name for each what-if, with its options of `simulate_cache`, such as
        {"an hour": {"lifetime": "1h"}}.
    snapshot, as_model: the prices, as in `bill`.
    only_applicable: leave out what has no effect or no price, or is not open to these calls.

    It returns a row for "as it ran" and one for each what-if, with `usd` and its `change` as a
    share. `unpriced` counts the calls that no row includes, and `as_billed` those that the what-if
    cannot price, which keep their real cost. `note` says when token counts were rescaled for
    another model, or why labkit cannot tell the cost.
    """
    what_ifs = tuple((name, WhatIf(**options)) for name, options in changes.items())
    key = what_ifs, load_snapshot(snapshot), as_model, only_applicable
    # Only a report's are kept on disk. A notebook's sliders would push out the larger entries.
    return remembered(traffic, _compared, *key, keep=pd.DataFrame if is_frozen() else None).copy()


def _compared(
    traffic: Calls,
    what_ifs: Iterable[tuple[str, WhatIf]],
    snapshot: Snapshot,
    as_model: str | None,
    only_applicable: bool,
) -> pd.DataFrame:
    cached = cache_traffic(traffic)
    billed = bill(cached.turns, snapshot=snapshot, as_model=as_model)
    paid, usd = billed["usd"], billed["usd"].sum(min_count=1)
    doubt = misfit(cached, snapshot, as_model)
    rows: dict[str, tuple[float, int, str | None]] = {"as it ran": (usd, 0, None)}
    for name, what in what_ifs:
        run = simulated(cached, what, snapshot, as_model)
        no_rate = run["price_gap"].str.contains("its tier", na=False) & what.batch
        lost = paid.notna() & (run["usd"].isna() | no_rate)
        cost = paid.mask(paid.notna() & ~lost, run["usd"]).sum(min_count=1)
        moved = paid.notna() & (models_of(run) != cached.facts["model"])
        unknown = doubt if what.changes_hits else None
        if unknown or (moved.any() and lost[moved].all()):
            cost = np.nan
        matters = unknown or abs(cost - usd) > 1e-9
        if not only_applicable or (matters and _is_allowed(cached, what, run)):
            rows[name] = cost, calls_in(billed)[lost].sum(), unknown or _rescaling(cached, run)
    table = pd.DataFrame(
        rows.values(), pd.Index(rows, name="what_if"), ["usd", "as_billed", "note"]
    )
    table = table.assign(change=table["usd"] / usd - 1, unpriced=left_out(billed).sum())
    return table[["usd", "change", "unpriced", "as_billed", "note"]]


def _rescaling(cached: CacheTraffic, run: pd.DataFrame) -> str | None:
    """A sentence on how much a move to another model changed the token counts, if it did."""
    was, now = cached.turns["input"], run["input"]
    changed = (was != now).fillna(False)
    if not changed.any():
        return None
    scale = now[changed].sum() / was[changed].sum()
    return (
        f"The token counts of {count(changed.sum(), 'call')} were rescaled by {scale - 1:+.0%}, "
        "because the other model splits the same text into a different number of tokens."
    )


def _is_allowed(cached: CacheTraffic, what: WhatIf, run: pd.DataFrame) -> bool:
    """A turn that waits on the last one cannot be batched."""
    offered = (what.lifetime in rules.lifetimes for rules in cached.facts["rules"])
    return (
        (not what.lifetime or any(offered))
        and (run["pings"].any() or not what.pings)
        and not (what.batch and cached.facts["continues"].any())
    )


def _counts(cached: CacheTraffic, steps: pd.DataFrame, what: WhatIf) -> pd.DataFrame:
    """The reported counts, moved by the difference between two playbacks: with and without `what`.

    So the playback's own error cancels. The `guessed` calls, and those that move to other rules,
    have no reported counts to start from, and take the playback's.
    """
    counts = _without_requests(cached, steps, what)
    if not cached.requests:
        return counts
    new = played_back(cached, steps, what) if what.changes_hits else cached.once(baseline)
    played = steps.loc[new.index]
    old = cached.once(baseline).mul(played["scale"], axis=0)

    def moved(*parts: str) -> pd.Series:
        reported, was, now = (table[list(parts)].sum(axis=1) for table in (played, old, new))
        return (reported + now - was).where(now >= was, reported.clip(upper=now))

    read = moved("read")
    write = (moved("read", "write") - read).clip(0, played["input"] - read)
    same = (new == old).all(axis=1)
    own = counts.loc[new.index]
    real = new.assign(read=read, write=write)
    for name in LONG_WRITES:
        share = (new[name] / new["write"]).mask(same).fillna(own[name] / own["write"])
        real[name] = write * share.fillna(0)
    counts.update(real.mask(played["new_rules"] | played["guessed"], new, axis=0))
    return counts


def simulated(
    cached: CacheTraffic,
    what: WhatIf,
    snapshot: SnapshotLike,
    as_model: str | None,
    *,
    guess: bool = False,
) -> pd.DataFrame:
    """The bill under a what-if. With `guess`, unreported cache counts are predicted too."""
    steps, facts = plan(cached, what), cached.facts
    predictable = (facts["name"] == "local") | ~facts["automatic"]
    steps["guessed"] = ~facts["measured"] & predictable & guess
    counts = (_counts(cached, steps, what) * what.caching).round()
    turns, known = cached.turns, cached.turns["input"].notna()
    reports_writes = (steps["breakpoints"] > 0) | steps["moved"] | (counts["write"] > 0)
    counted = counts.assign(write=counts["write"].where(reports_writes)).where(known, axis=0)
    new = with_cache_counts(recount(turns, input=steps["input"].where(known)), counted)
    if not what.caching:
        new["cache_read"] = new["cache_read"].mask(known)
    outputs = turns[["output", "reasoning"]].astype(float).mul(steps["scale"], axis=0)
    # A bill uses a call's passes for as long as they add up to its counts.
    turns = recount(new, **outputs).assign(passes=turns["passes"].mask(steps["moved"]))
    turns["hit_rate"] = hit_rate(turns).fillna(0).where(known)
    if what.model or what.switch_to:
        turns["model"] = steps["model"]
        turns["provider"] = turns["provider"].mask(steps["moved"])
    if what.batch:
        turns = turns.assign(tier="batch", speed=None)

    def price(table: pd.DataFrame) -> pd.DataFrame:
        billed = bill(table, snapshot=snapshot, as_model=as_model)
        # A move lies in the future, so it gets the rates of the snapshot's date.
        today = load_snapshot(snapshot).date
        for model, rows in table[steps["moved"][table.index]].groupby("model"):
            billed = replaced(billed, bill(rows, snapshot=snapshot, as_model=model, on=today))
        return billed

    billed = price(turns)
    if not what.caching and turns["passes"].notna().any():  # each pass has its own model's rates
        as_ran = price(turns.assign(**cached.turns[[*INPUTS, *LONG_WRITES]]))
        billed["usd"] = billed["usd"].mask(turns["passes"].notna(), as_ran["usd_no_cache"])
    pings = steps["pings"].where(known & (counts["held"] > 0), 0).astype(int)
    billed = billed.assign(pings=pings, usd_pings=0.0)
    if pings.any():
        each = price(extra_calls(turns[pings > 0], cache_read=counts["held"], output=1))["usd"]
        billed.loc[each.index, "usd_pings"] = each * pings[each.index]
    return billed.assign(usd=billed["usd"] + billed["usd_pings"])


def move_vendor(traffic: Calls, model: str, *, snapshot: SnapshotLike = None) -> pd.DataFrame:
    """Price the same calls on another model, under its vendor's cache rules.

    traffic: what `labkit.load` returns, a list of calls or a turns table.
    model: the model to move to.
    snapshot: the prices to use, as a date or a file. The default is the newest.

    It returns two rows, with and without cache breakpoints (`markers`). Each has the `hit_rate`
    and `usd`, and `usd_low` and `usd_high` for 15% fewer and more tokens. `note` says when token
    counts were rescaled for the model, or why labkit cannot tell the cost.
    """
    cached, rows = cache_traffic(traffic), []
    doubt, today = misfit(cached, snapshot, None), load_snapshot(snapshot).date
    for markers in (True, False):
        run = simulated(cached, WhatIf(model=model, markers=markers), snapshot, None, guess=True)
        moved = run[models_of(run) != cached.facts["model"]]
        row = {"model": model, "markers": markers, "hit_rate": bill_total(run).cache_hit}
        for name, scale in _TOKENISERS.items():
            usd = usd_of(rescaled(moved, scale), snapshot, model, today).combine_first(run["usd"])
            row[name] = np.nan if doubt else usd.sum(min_count=1)
        rows.append(row | {"note": doubt or _rescaling(cached, run)})
    return pd.DataFrame(rows)


def _without_requests(cached: CacheTraffic, steps: pd.DataFrame, what: WhatIf) -> pd.DataFrame:
    """Predict the calls that have no request: keep their reported counts, but for the what-if."""
    facts = cached.facts
    follows = facts["continues"] & ~facts["has_request"]
    then, was = (parents_of(facts, each[["model", "input", "minimum"]]) for each in (steps, facts))
    found = cached.once(find_breaks)[["cause", "tokens_lost"]].reindex(facts.index)
    alive = steps["alive"]

    revived = follows & alive & (found["cause"] == "expired")
    read = (facts["read"] + found["tokens_lost"].where(revived, 0)) * steps["scale"]
    stored = (facts["read"] + facts["write"]) * steps["scale"]
    # Where caching starts or changes hands, a prompt that grew is taken to extend the last one.
    fresh = facts["usable"] & (steps["new_rules"] | (steps["adds_breakpoints"] & ~facts["caches"]))
    grew = follows & (facts["input"] >= was["input"]) & (steps["model"] == then["model"])
    grew &= found["cause"].isna() | found["cause"].isin(["expired", "below_minimum"])
    read = read.mask(fresh & grew, (then["input"] * (then["input"] >= then["minimum"])) * alive)
    read = read.mask(fresh, read // steps["granularity"] * steps["granularity"])
    stored = stored.mask(fresh, steps["input"])

    switched = (steps["model"] != then["model"]) & (facts["model"] == was["model"])
    cold = steps["lapsed"] | (follows & (switched | (facts["turn"] == what.rebuild_at)))
    too_short = (steps["moved"] | fresh) & (steps["input"] < steps["minimum"])
    off = steps["without_breakpoints"] | too_short
    read = read.mask(cold | off | what.timestamp, 0)
    writes = (steps["breakpoints"] > 0) | (~steps["moved"] & (facts["write"] > 0))
    counts = pd.DataFrame({"read": read, "write": (stored - read).clip(lower=0) * (writes & ~off)})

    new_lifetime = steps["new_rules"] | (steps["lifetime"] != facts["lifetime"])
    for name, seconds in LONG_WRITES.items():
        share = (cached.turns[name].astype(float) / facts["write"]).fillna(0).clip(upper=1)
        whole = new_lifetime | (facts["write"] == 0)
        counts[name] = counts["write"] * share.mask(whole, (steps["lifetime"] == seconds) * 1.0)
    counts["held"] = (read + counts["write"]).where(writes, steps["input"]).mask(off, 0)
    return counts
