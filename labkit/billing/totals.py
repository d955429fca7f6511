"""Add up a bill. Every total, of all calls or of a group, is a sum of the rows of `tallies`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from labkit.billing.basis import UNPRICED
from labkit.billing.bills import Calls, billed_of
from labkit.billing.columns import equals, numbered, numbers
from labkit.billing.quantities import TOKENS
from labkit.records.card import card
from labkit.records.usage import hit_rate
from labkit.records.words import dollars, percent

# Each count of calls in a total, and the values of `price_basis` that it covers.
_CALLS = {
    "priced": ("measured", "partial", "upper_bound", "doubtful"),
    "partial": ("partial",),
    "upper_bound": ("upper_bound",),
    "doubtful": ("doubtful",),
    "estimated": ("estimated",),
    "unpriced": UNPRICED,
    "failed": ("failed",),
}


@dataclass(frozen=True)
class BillTotal:
    """The sums of a bill, from `bill_total`. A figure that no call supports is NaN.

    `usd` is the total at list prices, and `calls` is `priced` + `unpriced` + `failed`. `partial`,
    `upper_bound` and `doubtful` count the priced calls that may have cost more, less, or either.
    `usd_estimated` is a guess at what `usd` leaves out. `usd_charged` is what the sources say was
    charged, to be set beside `usd_where_charged`. `cache_hit` is the share of input from the cache.

    `usd_certain` is the part of `usd` that is in no doubt, and `usd_own_estimate` is what agents
    reckon by their own price lists. `estimated` counts the unpriced calls that have a guess.
    `estimated_share` is the guess's share of the dollars, and `unpriced_share` the share of the
    calls that are left out.
    """

    usd: float  # from reported counts at listed rates
    usd_estimated: float  # what rests on a guess; not part of `usd`
    calls: int  # a row that sums several requests counts as that many
    priced: int  # calls in `usd`
    partial: int  # those of them that may have cost more
    estimated: int  # those of the unpriced calls that have an estimate
    unpriced: int  # calls that did not fail and are not in `usd`: no price, or no usage
    failed: int  # refused or never answered, so not charged
    estimated_share: float  # of the dollars
    unpriced_share: float  # of the calls that did not fail
    cache_hit: float  # cache reads as a share of all input tokens
    upper_bound: int  # priced calls that may have cost less
    doubtful: int  # priced calls that may have cost more or less
    usd_certain: float  # the part of `usd` from `measured` rows
    usd_charged: float  # what the sources say was charged, for the calls that state it
    usd_where_charged: float  # our `usd` for those same calls
    usd_own_estimate: float  # what agents reckon by their own price lists

    def __str__(self) -> str:
        return self._repr_mimebundle_()["text/plain"]

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        fields = {
            "Calls in this figure": f"{self.priced:,} of {self.calls:,}",
            "Not included, with no price or no token counts": self.unpriced,
            "Estimate for what is not included": self.usd_estimated and dollars(self.usd_estimated),
            "Failed before any reply": self.failed,
            "Input read from the cache": percent(self.cache_hit),
        }
        title = "The cost is unknown" if np.isnan(self.usd) else dollars(self.usd)
        return card(title, [(name, value) for name, value in fields.items() if value])


def failed_calls(billed: pd.DataFrame) -> pd.Series:
    """Which rows failed: the call was refused or never answered, so nothing was charged.

    A reply that breaks off with an error once it has begun is charged for, and is not among them.
    """
    return billed["price_basis"] == "failed"


def calls_in(turns: pd.DataFrame) -> pd.Series:
    """How many calls each row stands for; one where its source does not say."""
    return pd.Series(numbers(turns, "requests"), turns.index).fillna(1).astype(int)


def left_out(billed: pd.DataFrame) -> pd.Series:
    """How many of each row's calls a total leaves out, since they have no cost but did not fail."""
    return calls_in(billed).where(billed["usd"].isna() & ~failed_calls(billed), 0)


def tallies(billed: pd.DataFrame) -> pd.DataFrame:
    """What each row adds to a total. Sum it with `min_count=1`, so that unknown stays unknown."""
    calls = calls_in(billed).to_numpy()
    basis, names = numbered(billed, "price_basis")
    usd, charged = numbers(billed, "usd"), numbers(billed, "usd_charged")
    unsure = equals(billed, "price_loose", True) | equals(billed, "provider_guessed", True)
    figures = {
        "calls": calls,
        **{name: calls * np.isin(names, bases)[basis] for name, bases in _CALLS.items()},
        "unsure": calls * unsure,
        "subscription": calls * equals(billed, "subscription", True),
        **{name: numbers(billed, name) for name in TOKENS},
        "usd": usd,
        "usd_estimated": numbers(billed, "usd_estimated"),
        "usd_certain": np.where(equals(billed, "price_basis", "measured"), usd, np.nan),
        "usd_charged": charged,
        "usd_own_estimate": numbers(billed, "usd_own_estimate"),
        "usd_where_charged": np.where(np.isnan(charged), np.nan, usd),
    }
    return pd.DataFrame(figures, billed.index, copy=False)


def bill_total(billed: Calls) -> BillTotal:
    """Add up a bill, or any selection of its rows, and count the calls that the sum leaves out.

    `billed` is the table from `bill`, or traffic, which is billed at the default prices first.
    The result is a `BillTotal`, whose `usd` is the total.
    """
    sums = tallies(billed_of(billed)).sum(min_count=1)
    known = sums.fillna(0)
    calls = known[["calls", *_CALLS]].astype(int).to_dict()
    usd = sums.filter(like="usd").fillna(known[["usd_estimated", "usd_certain"]]).to_dict()
    estimate, unpriced = usd["usd_estimated"], calls["unpriced"]
    return BillTotal(
        **calls,
        **usd,
        estimated_share=estimate and estimate / float(known["usd"] + estimate),
        unpriced_share=unpriced / (calls["calls"] - calls["failed"]) if unpriced else 0.0,
        cache_hit=hit_rate(sums.to_frame().T).item(),
    )


def summarise(billed: pd.DataFrame, keys: Sequence[pd.Series]) -> pd.DataFrame:
    """The tallies of each group, in the order of the keys. A missing key is a group too."""
    sums = tallies(billed).groupby(list(keys), dropna=False).sum(min_count=1)
    return sums.astype(dict.fromkeys(TOKENS, "Int64"))
