"""The rates of every row. They are worked out once for each distinct situation, then spread."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from labkit.billing import columns
from labkit.billing.columns import Array
from labkit.billing.listings import Listing, Quote, Situation, When, listing_for, seconds
from labkit.billing.matching import billed_name
from labkit.billing.quantities import Quantities
from labkit.billing.snapshots import Snapshot

# The text columns that a row's rates depend on. Its time and its prompt's size count too.
RATED_BY = ("provider", "model", "requested_model", "protocol", "host", "tier", "speed", "region")
_STANDARD = {"standard", "default", "auto", "scale", "on_demand", "unspecified", "standard_only"}


@dataclass(frozen=True)
class RowQuotes:
    """A listing and a quote for each distinct situation, and the situation of each row."""

    listings: list[Listing]
    quotes: list[Quote]
    situation: Array

    def spread(self, flags: Iterable[object]) -> Array:
        """From a flag for each situation to a flag for each row."""
        return np.array(list(map(bool, flags)), bool)[self.situation]

    def unpriced(self) -> Array:
        return self.spread(not quote.rates for quote in self.quotes)

    def stood_in(self) -> Array:
        """The model has no price, and these are the rates of the nearest of its family."""
        return self.spread(each and each.stands_in for each in self._priced())

    def loose(self) -> Array:
        return self.spread(each and each.match.loose for each in self._priced())

    def guessed(self) -> Array:
        return self.spread(each and each.match.guessed for each in self._priced())

    def names(self) -> Any:
        names = [each.name if each else None for each in self._priced()]
        return columns.text(names, self.situation)

    def rules(self) -> Any:
        return columns.text(["; ".join(q.rules) or None for q in self.quotes], self.situation)

    def _priced(self) -> list[Listing | None]:
        pairs = zip(self.listings, self.quotes, strict=True)
        return [listing if quote.rates else None for listing, quote in pairs]


def quotes_of(
    turns: pd.DataFrame, used: Quantities, snapshot: Snapshot, as_model: str | None, on: When
) -> RowQuotes:
    clock = columns.clocks(turns, seconds(on or snapshot.date))
    day = np.full(len(turns), seconds(on)) if on else clock
    found = RowQuotes([], [], np.zeros(len(turns), np.intp))
    for words, rows in columns.groups(turns, RATED_BY):
        listing, tier = _listing(words, snapshot, as_model), _tier(words)
        # Rows of one group differ only in which of the dated, hourly or long-prompt steps hold.
        conditions = [used.refused[rows]]
        if steps := [s for s in listing.steps if s.varies() and s.covers_tier(tier)]:
            days, clocks, sizes = day[rows], clock[rows], used.prompt_size[rows]
            conditions += [step.holds(days, clocks, sizes) for step in steps]
        within, samples = columns.distinct(conditions, len(rows))
        found.situation[rows] = within + len(found.quotes)
        for row in rows[samples]:
            at = Situation(
                day=int(day[row]),
                clock=int(clock[row]),
                size=float(used.prompt_size[row]),
                tier=tier,
                places=(words["region"], words["host"]),
                refused=used.refused[row],
            )
            found.listings.append(listing)
            found.quotes.append(listing.quote(at))
    return found


def _tier(words: dict[str, str]) -> str:
    if words["speed"] == "fast" and words["tier"] != "batch":
        return "fast"
    return "" if words["tier"] in _STANDARD else words["tier"]


def _listing(words: dict[str, str], snapshot: Snapshot, as_model: str | None) -> Listing:
    if as_model:
        return listing_for(snapshot, "", as_model.strip().lower())
    provider = words["provider"]
    if not provider:
        # Ollama's open models share their names with paid ones, so no vendor is guessed for them.
        local = words["protocol"] == "ollama"
        provider = "ollama" if local else snapshot.index.provider_at(words["host"])
    return listing_for(snapshot, provider, billed_name(words["model"], words["requested_model"]))
