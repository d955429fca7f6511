"""A what-if as data, and what it makes of each turn before any cache is consulted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from labkit.analysis.cache.traffic import CacheTraffic, rules_table
from labkit.records import LabkitError

PING_AT = 0.9  # of the lifetime


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    """The options of `simulate_cache`, which describes them."""

    model: str | None = None
    switch_to: str | None = None
    switch_at: int = 2
    tokens: float = 1.0
    idle: float = 0
    idle_at: int | None = None
    timestamp: bool = False
    rebuild_at: int | None = None
    volatile_last: bool = False
    lifetime: str | None = None
    pings: float = 0
    markers: bool | None = None
    caching: bool = True
    batch: bool = False

    def __post_init__(self) -> None:
        if any(n is not None and n < 1 for n in (self.switch_at, self.idle_at, self.rebuild_at)):
            raise LabkitError("turns are numbered from 1")
        if not (self.idle >= 0 and self.pings >= 0 and self.tokens > 0):
            raise LabkitError("`idle` and `pings` cannot be negative, and `tokens` must exceed 0")
        if self.lifetime not in (None, "5m", "30m", "1h", "12h"):
            raise LabkitError(f"`lifetime` is 5m, 30m, 1h or 12h, not {self.lifetime!r}")


def plan(cached: CacheTraffic, what: WhatIf) -> pd.DataFrame:
    """Each turn's rules, size and clock under the what-if. It holds no reported cache count."""
    facts, turns = cached.facts, cached.turns
    model = pd.Series(what.model or facts["model"], facts.index, "str")
    model = model.mask(facts["turn"] >= what.switch_at, what.switch_to or model)
    moved = model != facts["model"]
    table = rules_table(facts["provider"].mask(moved), model)
    table = table.assign(moved=moved, new_rules=table["name"] != facts["name"])
    table["scale"] = (table["tokeniser"] / facts["tokeniser"] * what.tokens).where(moved, 1)
    table["input"] = (facts["input"] * table["scale"]).round()

    chosen = table["rules"].map(lambda rules: rules.lifetimes.get(what.lifetime)).astype(float)
    recorded = facts["lifetime"].mask(table["new_rules"], table["lifetime"])
    table["lifetime"] = chosen.fillna(recorded)
    # Traffic from a vendor that needs no markers would get them on moving to one that does.
    needs = facts["automatic"] & ~table["automatic"]
    table["add_markers"] = needs if what.markers is None else what.markers

    waits = facts["turn"] - 1 if what.idle_at is None else facts["turn"] >= max(2, what.idle_at)
    clock = facts["at"].groupby(turns["source"]).ffill().fillna(0)
    table["at"] = clock + waits * what.idle * 60
    table["idle"] = table["at"] - table["at"].to_numpy()[facts["parent"]]

    # Nobody knows that a turn is the last, so a main agent pings in vain after it.
    following = table["idle"][facts["continues"]].groupby(facts["parent"]).min()
    pause = following.reindex(table.index, fill_value=np.inf).clip(0, what.pings * 60)
    chatting = facts["continues"] | table.index.isin(following.index)
    pinging = chatting & turns["agent"].isna() & np.isfinite(table["lifetime"]) & what.caching
    table["pings"] = (pause // (PING_AT * table["lifetime"])).where(pinging, 0)
    table["extension"] = (table["pings"] * PING_AT * table["lifetime"]).where(pinging, 0)
    return table
