"""Whether the simulator reproduces the recorded bill, without which no prediction is trusted."""

from dataclasses import replace

import pandas as pd

from labkit.analysis.cache.counts import with_cache_counts
from labkit.analysis.cache.playback import baseline
from labkit.analysis.cache.traffic import CacheTraffic, parents_of
from labkit.billing.bills import usd_of
from labkit.billing.snapshots import SnapshotLike
from labkit.records.words import dollars

# Shares of the recorded bill. Misses that the simulator invents hide the cost of a real one, so
# they get less room than hits that it invents, which only overstate that cost.
TOO_HIGH, TOO_LOW = 0.15, 0.33


def misfit(
    cached: CacheTraffic,
    snapshot: SnapshotLike,
    as_model: str | None,
    rows: pd.Series | bool = True,
) -> str | None:
    """A sentence that says so, if the simulated bill of these `rows` is far from the real one."""
    if not cached.requests:  # a what-if then edits the reported counts, and simulates nothing
        return None
    counts, turns = cached.once(_unaided), cached.turns
    paid = usd_of(turns, snapshot, as_model).where(pd.Series(rows, turns.index))
    errors = usd_of(with_cache_counts(turns.loc[counts.index], counts), snapshot, as_model) - paid
    if -TOO_LOW * paid.sum() <= errors.sum() <= TOO_HIGH * paid.sum():
        return None
    return (
        "labkit cannot tell what a change would cost, because its simulation of the prompt cache "
        f"does not fit these calls. It predicts {dollars(paid.sum() + errors.sum())} for them "
        f"unchanged, but they cost {dollars(paid.sum())}. The server may have missed its cache by "
        "chance, so try a new recording."
    )


def _unaided(cached: CacheTraffic) -> pd.DataFrame:
    """The playback without the reported cache reads, for the calls that can check it."""
    facts = cached.facts
    parent = parents_of(facts, facts)
    # What no earlier call can have left in the cache came from an earlier run, and is granted.
    warm = (facts["parent"] < 0) | (facts["read"] > parent["input"] + parent["output"])
    counts = baseline(replace(cached, facts=facts.assign(read=facts["read"].where(warm, 0))))
    # A server that never used its cache is taken to have none, and its own tool loop is hidden.
    checks = facts["caches"] & ~facts["looped"]
    return counts[checks[counts.index]]
