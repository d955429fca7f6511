"""The prices of one model, and which of them apply to a call.

A `Listing` holds a model's list prices with the corrections and the user's rules that name it.
Given a `Situation` (a date, a tier, a region and a prompt size), it gives a `Quote` of the rates.
"""

import dataclasses
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from labkit.billing.matching import Match, is_self_hosted, provider_id
from labkit.billing.prices import FALLBACKS, Price, Rates, Rule, matches
from labkit.billing.snapshots import Snapshot
from labkit.records import LabkitError

When = str | date | None
_LONG_WINDOW = 2**20  # tokens; for a model whose window is not listed, or is sold extended


class Situation(NamedTuple):
    """Everything about a call, apart from its model, that its rates depend on."""

    day: int  # seconds since the epoch: the moment whose price list is used
    clock: int  # the call's own time, for peak hours
    size: float = 0  # prompt tokens
    tier: str = ""
    places: tuple[str, ...] = ()  # its region and its host
    refused: bool = False


class Quote(NamedTuple):
    """The rates that apply to one model in one situation."""

    listing: "Listing"
    rates: Rates  # only those that are listed; empty when the model is unpriced
    rules: list[str]  # the ids of the corrections and overlay rules that had a say
    has_tier: bool  # False when a tier was asked for and standard rates had to do


@dataclass(frozen=True)
class Listing:
    """One model's prices under a snapshot, with the rules that name it."""

    match: Match
    prices: tuple[Price, ...]
    corrections: tuple[Rule, ...]
    overlay: tuple[Rule, ...]
    from_older_model: bool = False  # the model is not listed, so an older one's prices are used
    at_maker: bool = False  # the provider lists no price, and these are the maker's

    @property
    def name(self) -> str:
        entry = self.match.entry
        parts = (entry.provider, entry.id) if entry else (self.match.provider, self.match.model)
        return "/".join(filter(None, parts))

    @property
    def steps(self) -> tuple[Price, ...]:
        """The list prices, then the corrections, then the user's rules, in the order they apply."""
        return self.prices + self.corrections + self.overlay

    @property
    def window(self) -> int | None:
        """The context window in tokens. The last rule that gives one overrides the catalogue."""
        for rule in reversed(self.corrections + self.overlay):
            if rule.context_window:
                return rule.context_window
        return self.match.entry.context_window if self.match.entry else None

    @property
    def long_above(self) -> float:
        """The size of prompt above which other rates apply."""
        return min((step.above for step in self.steps if step.above), default=np.inf)

    @property
    def longest_prompt(self) -> float:
        """The context window plus 5%, since catalogues round 1,047,576 down to a million."""
        window = self.window or _LONG_WINDOW
        return 1.05 * (max(window, _LONG_WINDOW) if window == self.long_above else window)

    def quote(self, at: Situation, upto: float = np.inf) -> Quote:
        """The rates after applying each step whose conditions hold, or only the first `upto`."""
        held = [(n, step) for n, step in enumerate(self.steps) if _applies(step, at)]
        if any(isinstance(step, Rule) and step.off_peak for _, step in held):
            held = [(n, step) for n, step in held if not step.hours]
        rates: Rates = {}
        short: Rates = {}  # the standard rates of a short prompt
        rise: Rates = {}  # the factors by which those of this prompt are higher
        rules: list[str] = []
        priced_conditions: set[str] = set()
        for n, step in held:
            if n >= upto:
                break
            if not isinstance(step, Rule) and step.tier:
                rates = _with_tier_rates(rates, step, rise)
            elif not isinstance(step, Rule):
                rates, short = dict(step.rates), short if step.above else step.rates
                rise = {name: rates[name] / short[name] for name in rates if short.get(name)}
            elif step.default and priced_conditions & _conditions_of(step):
                continue
            else:
                own = n >= len(self.prices) + len(self.corrections)
                given = self._scaled_own_rates(step, n, at, rates) if own else step.rates
                before, rates = rates, _apply(step, given, rates)
                if rates != before or step.like or step.off_peak:
                    rules.append(step.id)
            priced_conditions |= _conditions_of(step)
        if rates.keys() == {"requests"}:  # a flat price for each call
            rates = rates | {"input": 0, "output": 0}
        if rates.keys().isdisjoint(("input", "output")):
            rates = {}
        return Quote(self, rates, rules, not at.tier or "tier" in priced_conditions)

    def standard_rates(self, when: When) -> Rates:
        """The rates of a short prompt in the standard tier."""
        day = seconds(when)
        return self.quote(Situation(day, day)).rates

    def _scaled_own_rates(self, rule: Rule, n: int, at: Situation, rates: Rates) -> Rates:
        """The rates of the user's rule at step `n`, scaled as the list prices are for this call.

        A user gives a standard rate. If a batch halves the list price, it halves that rate too.
        """
        plain = at._replace(
            size=at.size if rule.above is not None else 0,
            tier=at.tier if rule.tier else "",
            places=at.places if rule.region else (),
            refused=rule.refused,
        )
        if plain == at or not rule.rates:
            return rule.rates
        here, usual = with_fallbacks(rates), with_fallbacks(self.quote(plain, n).rates)
        return {k: v * here[k] / usual[k] if usual.get(k) else v for k, v in rule.rates.items()}


def listing_for(snapshot: Snapshot, provider: str, model: str, host: str = "") -> Listing:
    """The prices and rules of a model at a provider. The names are in lower case, or empty."""
    key = provider, model, bool(provider or host) and not is_self_hosted(provider, host, model)
    if key not in snapshot.listings:
        snapshot.listings[key] = _listing(snapshot, *key)
    return snapshot.listings[key]


def _listing(snapshot: Snapshot, provider: str, model: str, is_sold: bool) -> Listing:
    """`is_sold` says that the call is known to have gone to a provider, and not a local server."""
    index = snapshot.index
    called = match = index.find(provider, model)

    def rules_for(rules: tuple[Rule, ...], *found: Match) -> tuple[Rule, ...]:
        providers = {m.provider for m in found}
        names = {model, *(m.model for m in found), *(m.entry.id.lower() for m in found if m.entry)}
        return tuple(
            rule
            for rule in rules
            if matches(map(provider_id, rule.provider), *providers)
            and matches(rule.model, *names)
            and snapshot.is_corrected_by(rule, found[-1])
        )

    prices, overlay = match.prices, rules_for(snapshot.overlay, called)
    rules = rules_for(snapshot.corrections, called) + overlay
    if not any(r.like or r.unpriced or r.rates.keys() & {"input", "output"} for r in rules):
        if is_sold and not prices and (made := index.at_maker(match)):
            # The maker's corrections hold, but the user's own prices are those of the provider.
            list_prices = dataclasses.replace(snapshot, overlay=())
            listed = _listing(list_prices, made.provider, model, is_sold=False)
            if listed.standard_rates(snapshot.date):
                return dataclasses.replace(listed, overlay=overlay, at_maker=True)
        if older := index.older_sibling(match):
            nearest = _listing(snapshot, match.provider, older.id.lower(), is_sold)
            return dataclasses.replace(nearest, from_older_model=True)
    for rule in rules:
        if rule.like:
            match = index.find("", rule.like.lower())._replace(guessed=called.guessed)
            prices = match.prices
        if rule.unpriced:
            prices = ()
        if rule.threshold:
            prices = tuple(replace(p, above=rule.threshold) if p.above else p for p in prices)
    if any({"input", "output"} <= r.rates.keys() and matches(r.model, model) for r in overlay):
        match = match._replace(loose=False)  # the user has priced this very name
    return Listing(match, prices, rules_for(snapshot.corrections, called, match), overlay)


def _applies(step: Price, at: Situation) -> bool:
    if isinstance(step, Rule):
        elsewhere = step.region and not matches(step.region, *at.places)
        if elsewhere or (step.refused and not at.refused):
            return False
    return step.covers_tier(at.tier) and bool(step.holds(at.day, at.clock, at.size))


def _conditions_of(step: Price) -> set[str]:
    return {name for name in ("tier", "above", "region") if getattr(step, name, None)}


def _with_tier_rates(rates: Rates, step: Price, rise: Rates) -> Rates:
    """A tier's rates over the standard ones. Longer cache lifetimes follow its write rate.

    If it lists none for a long prompt, its rates `rise` as the standard ones do.
    """
    tier = step.rates
    if not step.above:
        tier = {name: rate * rise.get(name, 1) for name, rate in tier.items()}
    ratio = tier.get("cache_write", 0) / (rates.get("cache_write") or 1)
    longer = {k: v * ratio for k, v in rates.items() if ratio and k.startswith("cache_write_")}
    return rates | longer | tier


def _apply(rule: Rule, given: Rates, rates: Rates) -> Rates:
    """`rates` after one rule: its own rates (`given`), then its multipliers, then its discount."""
    if "input" in rates:
        given = given | {name: rates["input"] * k for name, k in rule.times_input.items()}
    rates = given | rates if rule.default else rates | given
    if rule.multiply is not None:
        factors = rule.multiply
        if not isinstance(factors, dict):
            factors = dict.fromkeys(("input", "cache", "output"), factors)
        for family, factor in factors.items():
            rates = {k: v * factor if k.startswith(family) else v for k, v in rates.items()}
    if rule.discount is not None:
        rates = {name: rate * (100 - rule.discount) / 100 for name, rate in rates.items()}
    return rates


def with_fallbacks(rates: Rates) -> Rates:
    """The listed rates plus their defaults. For example, cache reads default to the input rate."""
    implied = {
        name: rates[other]
        for name, others in FALLBACKS.items()
        for other in reversed(others)
        if other in rates
    }
    return implied | rates


def seconds(when: When) -> int:
    """A date or a time as seconds since the epoch."""
    try:
        return int(pd.to_datetime(when, utc=True, format="ISO8601").timestamp())
    except ValueError:
        raise LabkitError(f"{when!r} is not a date such as 2026-09-26") from None
