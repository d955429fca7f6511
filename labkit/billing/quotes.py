"""Choose the rates of each call, or look up those of one model.

A million calls share a few dozen situations, so each is quoted once, and `RowQuotes` maps the rows
to them.
"""

import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from labkit.billing import columns
from labkit.billing.columns import Array
from labkit.billing.listings import (
    Listing,
    Quote,
    Situation,
    When,
    listing_for,
    seconds,
    with_fallbacks,
)
from labkit.billing.matching import MAX_NAME, Match, billed_name, is_self_hosted
from labkit.billing.prices import FALLBACKS, RATES, TOKEN_RATES, Rates
from labkit.billing.quantities import TOKENS, Quantities
from labkit.billing.snapshots import Snapshot, SnapshotLike, load_snapshot
from labkit.records.card import card
from labkit.records.labels import value_label
from labkit.records.words import dollars

# The text columns that a row's rates depend on. Its time and its prompt's size count too.
RATED_BY = ("provider", "model", "requested_model", "protocol", "host", "tier", "speed", "region")
_STANDARD_TIERS = {
    "standard",
    "default",
    "auto",
    "scale",
    "on_demand",
    "unspecified",
    "standard_only",
}


class ModelPrice(NamedTuple):
    """A model's standard price, from `price_of`.

    `rates` holds dollars per million tokens (`input`, `cache_read`, `cache_write`, `output` and
    others) and per thousand uses of a tool. `priced_as` is the entry of the price list, and `loose`
    says that its name only resembles the one that was asked for.
    """

    priced_as: str
    provider: str
    rates: Rates
    context_window: int | None
    loose: bool

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return card(self.priced_as, self.in_words())

    def in_words(self) -> list[tuple[str, str]]:
        """A label and a value for each rate that says something new, and for the window."""
        shown = []
        for rate, usd in sorted(self.rates.items(), key=lambda item: RATES.index(item[0])):
            if rate in TOKENS.values() or usd != self.rates.get(FALLBACKS.get(rate, ("",))[0]):
                unit = "1M tokens" if rate in TOKEN_RATES else "1,000"
                amount = re.sub(r"(?<=\.\d\d)(\d*?)0+$", r"\1", dollars(usd, places=6))
                shown.append((value_label("rate", rate), f"{amount} per {unit}"))
        if self.context_window:
            shown.append(("Context window", f"{self.context_window:,} tokens"))
        return shown


def price_of(
    model: str, *, provider: str | None = None, snapshot: SnapshotLike = None, on: When = None
) -> ModelPrice | None:
    """A model's standard rates for a short prompt and its context window, as a `ModelPrice`.

    `provider` is who serves it, by default its maker. `snapshot` is as for `bill`, and `on` is the
    date whose rates are wanted, by default the snapshot's. The result is None if it has no price.
    """
    loaded = load_snapshot(snapshot)
    listing = listing_for(loaded, (provider or "").lower(), model.lower())
    rates, match = listing.standard_rates(on or loaded.date), listing.match
    if not rates or listing.from_older_model:
        return None
    return ModelPrice(
        listing.name, match.provider, with_fallbacks(rates), listing.window, match.loose
    )


def nearest_models(model: str, snapshot: SnapshotLike = None) -> list[str]:
    """Up to three names that are like this one, and that `price_of` finds."""
    loaded = load_snapshot(snapshot)
    names = sorted({entry.id.lower() for entry in loaded.index.entries})
    close = get_close_matches(model.lower()[:MAX_NAME], names, n=20, cutoff=0.5)
    return [name for name in close if price_of(name, snapshot=loaded)][:3]


class RowQuotes:
    """A quote for each distinct situation, and the situation of each row."""

    def __init__(self, quotes: list[Quote], situation: Array) -> None:
        self.quotes, self.situation = quotes, situation
        self.unpriced = self.each(lambda quote: not quote.rates)
        # The model has no price, and these are the rates of the nearest of its family.
        self.from_older_model = self.priced(lambda quote: quote.listing.from_older_model)

    def each(self, value: Callable[[Quote], Any], kind: type = bool) -> Array:
        """The `value` of each row's quote."""
        return np.array(list(map(value, self.quotes)), kind)[self.situation]

    def priced(self, test: Callable[[Quote], bool]) -> Array:
        """Which rows have rates, and a quote that passes the test."""
        return self.each(test) & ~self.unpriced

    def text(self, value: Callable[[Quote], str | None]) -> Any:
        """A column of text with the `value` of each row's quote."""
        return columns.text(list(map(value, self.quotes)), self.situation)


def quotes_of(
    turns: pd.DataFrame, used: Quantities, snapshot: Snapshot, as_model: str | None, on: When
) -> RowQuotes:
    """The rates of every row. `as_model` and `on` replace each call's own model and date."""
    clock = columns.clocks(turns, seconds(on or snapshot.date))
    day = np.full(len(turns), seconds(on)) if on else clock
    quotes: list[Quote] = []
    situation = np.zeros(len(turns), np.intp)
    for words, rows in columns.groups(turns, RATED_BY):
        listing = _listing_of_rows(words, snapshot, as_model)
        tier = _tier(words, listing.match)
        # Rows of one group differ only in which of the dated, hourly or long-prompt steps hold.
        steps = [step for step in listing.steps if step.varies() and step.covers_tier(tier)]
        held = [step.holds(day[rows], clock[rows], used.prompt_size[rows]) for step in steps]
        within, samples = columns.distinct([used.refused[rows], *held], len(rows))
        situation[rows] = within + len(quotes)
        for row in rows[samples]:
            size, places = used.prompt_size[row], (words["region"], words["host"])
            at = Situation(day[row], clock[row], size, tier, places, used.refused[row])
            quotes.append(listing.quote(at))
    return RowQuotes(quotes, situation)


def _tier(words: dict[str, str], match: Match) -> str:
    """The service tier to price, or "" for standard. Gateways may add "-fast" to the model."""
    fast = words["speed"] == "fast" or (match.loose and match.model.endswith("-fast"))
    if fast and words["tier"] != "batch":
        return "fast"
    return "" if words["tier"] in _STANDARD_TIERS else words["tier"]


def _listing_of_rows(words: dict[str, str], snapshot: Snapshot, as_model: str | None) -> Listing:
    if as_model:
        return listing_for(snapshot, "", as_model.strip().lower())
    provider = words["provider"]
    if not provider:
        # A local server's models share their names with paid ones, so no vendor is guessed.
        local = is_self_hosted(words["protocol"], "", "")
        provider = words["protocol"] if local else snapshot.index.provider_at(words["host"])
    model = billed_name(words["model"], words["requested_model"])
    return listing_for(snapshot, provider, model, words["host"])
