"""Multiply each call's quantities by its rates. This is all of a bill's arithmetic."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from labkit.billing.basis import Gap
from labkit.billing.columns import Array, is_used
from labkit.billing.listings import When, with_fallbacks
from labkit.billing.prices import TOKEN_RATES
from labkit.billing.quantities import PARTS, TOKENS, Quantities
from labkit.billing.quotes import RATED_BY, RowQuotes, quotes_of
from labkit.billing.snapshots import Snapshot
from labkit.records import LabkitError, Pass
from labkit.records.jsontext import Json

_FREE_UNLESS_LISTED = {"requests": 0.0, "grounded_prompts": 0.0}


class Charges(NamedTuple):
    """What each row costs, before it is checked against the costs that its source states."""

    used: Quantities
    quotes: RowQuotes
    money: dict[str, Array]  # the bill's columns of dollars
    gaps: list[Gap]  # the rates that some rows need and the snapshot lacks
    loose: Array  # the model of the call, or of one of its passes, matched only loosely


def charges_of(turns: pd.DataFrame, snapshot: Snapshot, as_model: str | None, on: When) -> Charges:
    """Price each row. `as_model` and `on` replace each call's own model and date."""
    used = Quantities(turns)
    quotes = quotes_of(turns, used, snapshot, as_model, on)
    loose = quotes.priced(lambda quote: quote.listing.match.loose)
    charges = Charges(used, quotes, *_multiply(used, quotes), loose)
    if (passes := _passes_of(turns)) is not None:
        _add_passes(charges, passes.index, charges_of(passes, snapshot, as_model, on))
    return charges


def _multiply(used: Quantities, quotes: RowQuotes) -> tuple[dict[str, Array], list[Gap]]:
    """The columns of dollars, and a gap for each rate that some rows need and do not have."""
    rates = [_FREE_UNLESS_LISTED | with_fallbacks(quote.rates) for quote in quotes.quotes]

    def cost(quantity: Array, rate: str) -> Array:
        listed = np.array([each.get(rate, 0) for each in rates], float)
        per_unit = listed / (1e6 if rate in TOKEN_RATES else 1e3)
        return quantity * per_unit[quotes.situation]

    names = ("usd", *PARTS, "usd_tools", "usd_no_cache")
    money = {name: np.zeros(len(quotes.situation)) for name in names}
    for rate, quantity in used.by_rate.items():
        money[_part(rate)] += cost(quantity, rate)
        if rate.startswith("cache"):
            money["usd_no_cache"] += cost(quantity, _uncached(rate))
    apart_from_cache = money["usd_input"] + money["usd_output"] + money["usd_tools"]
    money["usd"] = apart_from_cache + money["usd_cache_read"] + money["usd_cache_write"]
    money["usd_no_cache"] += apart_from_cache

    # Guessed dollars are kept apart from `usd`. They are for a call that has text but no counts,
    # for a model that is priced as an older one, and for output that a count missed.
    all_guessed = used.from_text | (quotes.from_older_model & ~used.no_usage)
    guess = np.where(all_guessed, money["usd"], 0) + cost(used.uncounted_output, "output")
    has_guess = (all_guessed | (used.uncounted_output > 0)) & ~(quotes.unpriced | used.failed)

    # A part with no rate or no count is missing, not zero. So is all of a row with no price.
    gaps = []
    for rate, quantity in used.by_rate.items():
        if (unlisted := np.array([rate not in each for each in rates])).any():
            needed = unlisted[quotes.situation] & ~quotes.unpriced & (quantity > 0)
            gaps.append(Gap(f"no rate for {rate}", "more", needed))
            part = money[_part(rate)]
            part[needed & (part == 0)] = np.nan
    gaps.append(Gap("no rate for its tier", "more", quotes.priced(lambda q: not q.has_tier)))
    for rate in ("input", "output"):
        money[_part(rate)][used.unknown[rate]] = np.nan
    left_out = np.flatnonzero(quotes.unpriced | quotes.from_older_model | used.no_usage)
    for dollars in money.values():
        dollars[left_out] = np.nan
    return money | {"usd_estimated": np.where(has_guess, guess, np.nan)}, gaps


def _part(rate: str) -> str:
    """`cache_write_1h` is charged to `usd_cache_write`, and any fee to `usd_tools`."""
    return next((f"usd_{main}" for main in TOKENS.values() if rate.startswith(main)), "usd_tools")


def _uncached(rate: str) -> str:
    """The rate that cached tokens would have had with no cache."""
    media_rate = rate.replace("cache_read_", "input_")
    return media_rate if media_rate.startswith("input_") else "input"


def _passes_of(turns: pd.DataFrame) -> pd.DataFrame | None:
    """A row for each pass of the calls that made several, indexed by the call's position.

    A pass is one run of a model within a call, such as a compaction, an advisor or a fallback. Each
    may use another model, so each is priced by itself.
    """
    if not is_used(turns, "passes"):
        return None
    rows = np.flatnonzero(turns["passes"].astype("str").str.contains(r'(?s)"kind".*"kind"'))
    calls = turns.filter([*RATED_BY, *TOKENS, "time", "passes"]).iloc[rows]
    calls = calls.fillna(dict.fromkeys(TOKENS, 0)).assign(row=rows)
    found: list[Json] = []
    for place, call in zip(calls.index, calls.to_dict("records"), strict=True):
        try:
            found += _pass_rows(call, msgspec.json.decode(call["passes"], type=list[Pass]))
        except ValueError as error:
            raise LabkitError(f"the column passes is broken at {place!r}: {error}") from None
    return pd.DataFrame(found).set_index("row") if found else None


def _pass_rows(call: Json, passes: list[Pass]) -> Iterator[Json]:
    for name in TOKENS:
        if sum(getattr(each.usage, name) or 0 for each in passes) != call.get(name, 0):
            return  # a what-if has edited the call's counts, which then stand
    fell_back = any(each.kind == "fallback_message" for each in passes)
    for each in passes:
        counts = {name: getattr(each.usage, name) for name in (*TOKENS, "cache_write_1h")}
        # In a chain of fallbacks, an attempt with no output was a refusal.
        attempt = fell_back and each.kind in ("message", "fallback_message")
        own = {"model": each.model or call.get("model"), "finish": "refusal" if attempt else None}
        yield call | counts | own | {"passes": None}


def _add_passes(calls: Charges, rows: pd.Index, passes: Charges) -> None:
    """Replace the token charges of the calls at `rows` with the sum of their passes'."""
    money, each = calls.money, pd.DataFrame(passes.money, index=rows)
    each = each[~np.isnan(money["usd"][rows])]  # an unpriced call stays unpriced
    sums = each.groupby("row").sum(min_count=1)
    summed = sums.index.to_numpy(np.intp)
    fees = np.fmax(money["usd_tools"][summed], 0)
    for part in PARTS:
        money[part][summed] = sums[part]
    money["usd"][summed] = sums[list(PARTS)].sum(axis=1) + fees
    money["usd_no_cache"][summed] = sums["usd_no_cache"] + fees
    money["usd_estimated"][summed] = sums["usd_estimated"].add(
        money["usd_estimated"][summed], fill_value=0
    )
    calls.loose[rows[passes.loose]] = True
    short = np.isin(np.arange(len(money["usd"])), each.index[each["usd"].isna()])
    calls.gaps.append(Gap("no price for a pass", "more", short))
