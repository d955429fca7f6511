"""One agent's part of the traffic, and the price of a change to it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from labkit.analysis.advice.catalogue import Setting, catalogue
from labkit.analysis.cache.breaks import find_breaks
from labkit.analysis.cache.counts import replaced, with_hits
from labkit.analysis.cache.playback import WhatIf
from labkit.analysis.cache.simulator import simulated
from labkit.analysis.cache.traffic import CacheTraffic
from labkit.analysis.context.profile import Profile
from labkit.analysis.context.whatif import trimmed
from labkit.billing.bills import usd_of
from labkit.billing.snapshots import Snapshot


@dataclass(frozen=True, eq=False)
class Proposal:
    """What a setting does to a run. The last four fields take effect in this order."""

    lever: str
    setting: Setting
    words: dict[str, Any] = field(default_factory=dict)  # for its sentences
    rows: pd.Index | None = None  # the calls that call for it, or else those whose cost it changes
    what_if: dict[str, Any] = field(default_factory=dict)  # options of `simulate_cache`
    hits: pd.Series | None = None  # by row: tokens that the cache would have held
    cut: pd.Series | None = None  # by piece: the share that is not sent
    edit: Callable[[pd.DataFrame], pd.DataFrame] | None = None


@dataclass
class AgentCalls:
    """One program's part in some traffic."""

    agent: str  # its name, or "" for a program whose builder reads the advice
    mine: pd.Series  # by row
    cached: CacheTraffic
    profile: Profile
    billed: pd.DataFrame
    snapshot: Snapshot
    as_model: str | None

    def __post_init__(self) -> None:
        self.saved = cache(self._saved)

    @cached_property
    def breaks(self) -> pd.DataFrame:
        found = self.cached.once(find_breaks)
        return found[self.mine[found.index]]

    def simulate(self, **what_if: Any) -> pd.DataFrame:
        return simulated(self.cached, WhatIf(**what_if), self.snapshot, self.as_model, guess=True)

    @cached_property
    def baseline(self) -> pd.DataFrame:
        """With no what-if. It differs from the bill where a server reports no cache counts."""
        return self.simulate() if self.cached.requests else self.billed

    def settings(self, lever: str) -> list[Setting]:
        if not self.agent and (how := catalogue().levers[lever].builder):
            return [Setting(how)]
        names = (self.agent, "*") if self.agent else ("",)
        return [s for s in catalogue().settings if s.agent in names and lever in s.levers]

    def _saved(self, *changes: Proposal) -> pd.Series:
        """By row, what one run with all these changes saves. An unpriced call saves nothing.

        In a changed run, a call is charged `times` times to the `row` that it stands for.
        """
        run = before = self.billed
        if what_if := {key: value for c in changes for key, value in c.what_if.items()}:
            before, run = self.baseline, self.simulate(**what_if)
        run = run.assign(row=run.index, times=1.0)
        cut = np.zeros(len(self.profile.pieces))
        for change in changes:
            if change.hits is not None:
                run = replaced(run, with_hits(run.loc[change.hits.index], change.hits))
            if change.cut is not None:
                cut[change.cut.index] = change.cut
        run = trimmed(self.profile, run, cut)
        for change in changes:
            run = change.edit(run) if change.edit else run
        run = run[self.mine.to_numpy()[run["row"]]]
        usd = usd_of(run, self.snapshot, self.as_model) * run["times"]
        after = usd.groupby(run["row"]).sum(skipna=False)
        return (before["usd"] - after).where(self.mine & self.billed["usd"].notna()).fillna(0)
