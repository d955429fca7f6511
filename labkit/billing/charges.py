"""The arithmetic: each quantity times its rate, summed into the parts of a bill."""

from dataclasses import dataclass

import numpy as np

from labkit.billing.basis import Gap
from labkit.billing.columns import Array
from labkit.billing.listings import filled
from labkit.billing.prices import TOKEN_RATES
from labkit.billing.quantities import TOKENS, Quantities
from labkit.billing.quotes import RowQuotes

# The parts of `usd` that tokens make, each with its count. `usd_tools` holds the fees.
PARTS = {f"usd_{rate}": count for count, rate in TOKENS.items()}
_FREE_UNLESS_LISTED = {"requests": 0.0, "grounded_prompts": 0.0}


@dataclass(frozen=True)
class Charges:
    money: dict[str, Array]  # the bill's columns of dollars
    gaps: list[Gap]  # the rates that some rows need and the snapshot lacks
    loose_pass: Array  # the model of one of the call's passes matched only loosely


def charges_of(used: Quantities, quotes: RowQuotes) -> Charges:
    rates = [_FREE_UNLESS_LISTED | filled(quote.rates) for quote in quotes.quotes]
    rows = len(quotes.situation)

    def cost(quantity: Array, rate: str) -> Array | float:
        listed = np.array([each.get(rate, 0) for each in rates], float)
        per_unit = listed / (1e6 if rate in TOKEN_RATES else 1e3)
        return quantity * per_unit[quotes.situation] if listed.any() else 0.0

    money = {name: np.zeros(rows) for name in ("usd", *PARTS, "usd_tools", "usd_no_cache")}
    lacking: dict[str, Array] = {}
    for rate, quantity in used.by_rate.items():
        money[_part(rate)] += cost(quantity, rate)
        if rate.startswith("cache"):
            money["usd_no_cache"] += cost(quantity, _uncached(rate))
        unlisted = [q.rates and rate not in r for q, r in zip(quotes.quotes, rates, strict=True)]
        if any(unlisted):
            lacking[rate] = quotes.spread(unlisted) & (quantity > 0)
    apart_from_cache = money["usd_input"] + money["usd_output"] + money["usd_tools"]
    money["usd"] = apart_from_cache + money["usd_cache_read"] + money["usd_cache_write"]
    money["usd_no_cache"] += apart_from_cache

    unseen = cost(used.unseen_output, "output") if used.unseen_output.any() else 0.0
    estimate = _estimate(money["usd"], unseen, used, quotes)
    _blank_what_is_unknown(money, lacking, used, quotes)
    gaps = [Gap(f"no rate for {rate}", "more", needed) for rate, needed in lacking.items()]
    no_tier = quotes.spread(quote.rates and not quote.has_tier for quote in quotes.quotes)
    gaps.append(Gap("no rate for its tier", "more", no_tier))
    return Charges(money | {"usd_estimated": estimate}, gaps, np.zeros(rows, bool))


def _part(rate: str) -> str:
    """`cache_write_1h` is charged to `usd_cache_write`, and any fee to `usd_tools`."""
    return next((f"usd_{main}" for main in TOKENS.values() if rate.startswith(main)), "usd_tools")


def _uncached(rate: str) -> str:
    """The rate that cached tokens would have had with no cache."""
    of_medium = rate.replace("cache_read_", "input_")
    return of_medium if of_medium.startswith("input_") else "input"


def _estimate(cost: Array, unseen: Array | float, used: Quantities, quotes: RowQuotes) -> Array:
    """The dollars that rest on a guess. They are never part of `usd`, and add to it."""
    estimate = np.where(used.unseen_output > 0, unseen, np.nan)
    wholly = np.flatnonzero(used.from_text | (quotes.stood_in() & ~used.no_usage))
    estimate[wholly] = cost[wholly] + np.nan_to_num(estimate[wholly])
    estimate[quotes.unpriced() | used.failed] = np.nan
    return estimate


def _blank_what_is_unknown(
    money: dict[str, Array], lacking: dict[str, Array], used: Quantities, quotes: RowQuotes
) -> None:
    """A part with no rate or no count is missing, not zero. So is all of a row with no price."""
    for rate, needed in lacking.items():
        part = money[_part(rate)]
        part[needed & (part == 0)] = np.nan
    for rate, unknown in used.unknown.items():
        money[_part(rate)][unknown] = np.nan
    left_out = np.flatnonzero(quotes.unpriced() | quotes.stood_in() | used.no_usage)
    for dollars in money.values():
        dollars[left_out] = np.nan
