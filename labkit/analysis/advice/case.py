"""The traffic and prices that advice is worked out for, and one priced change."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from labkit.analysis.cache.breaks import priced_breaks
from labkit.analysis.cache.traffic import CacheTraffic
from labkit.billing import bill
from labkit.billing.snapshots import SnapshotLike
from labkit.threads.table import Calls


class Saving(NamedTuple):
    lever: str  # a table in data/advice.toml
    usd: float
    rows: pd.Index  # the calls that it concerns
    words: dict[str, Any]  # for the lever's sentences


@dataclass
class Case:
    traffic: Calls
    cached: CacheTraffic
    snapshot: SnapshotLike
    as_model: str | None

    @property
    def turns(self) -> pd.DataFrame:
        return self.cached.turns

    @cached_property
    def billed(self) -> pd.DataFrame:
        return bill(self.turns, snapshot=self.snapshot, as_model=self.as_model)

    @property
    def paid(self) -> pd.Series:
        return self.billed["usd"]

    @cached_property
    def breaks(self) -> pd.DataFrame:
        return priced_breaks(self.cached, self.snapshot, self.as_model)

    def usd(self, turns: pd.DataFrame) -> pd.Series:
        return bill(turns, snapshot=self.snapshot, as_model=self.as_model)["usd"]

    def saving(self, lever: str, usd: pd.Series, **words: Any) -> Saving:
        """From what some calls would have cost. One with no price on either side saves nothing."""
        saved = (self.paid.loc[usd.index] - usd).dropna()
        return Saving(lever, float(saved.sum()), saved.index[saved.abs() > 1e-12], words)
