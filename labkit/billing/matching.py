"""Find a model's entry in a price list, and say whether the name matched exactly or loosely."""

import re
from collections import defaultdict
from functools import cache
from itertools import product
from typing import NamedTuple

import msgspec

from labkit.billing.prices import Entry, Price, Rule, fits, is_regex, matches
from labkit.records import LabkitError
from labkit.records.model_names import family_first, split_date
from labkit.records.resources import bundled, read_toml

MAX_NAME = 300
# A version, and not a size such as 8b.
_VERSION = re.compile(r"(?<![\d.])(\d{1,2})(?:[.-](\d{1,2}))?(?![\da-z]|\.\d)")
_COMPACT_DATE = re.compile(r"-(20\d\d)(\d\d)(\d\d)(?=[-:]|$)")
# What plans and gateways append for a reasoning effort, or for a model that runs in their cloud.
_SETTINGS = re.compile(r"(?:[-:](?:thinking|minimal|low|medium|x?high|cloud))+$")
_ROUTE = re.compile(r"(-v\d(:\d)?|:free|:batch)?")
_SELLS_FREE_VARIANTS = "openrouter"
_VARIANT = re.compile(r"free$|distill|:(?!cloud)")


class Vendor(msgspec.Struct, forbid_unknown_fields=True):
    """What prices/vendors.toml says of one provider. That file explains the fields."""

    aliases: tuple[str, ...] = ()
    makes: tuple[str, ...] = ()
    open: tuple[str, ...] = ()
    resells: tuple[str, ...] = ()
    router: bool = False


VENDORS = msgspec.convert(read_toml(bundled("prices", "vendors.toml")), dict[str, Vendor])
# The providers that sell others' models as `maker/model`, through hosts of their choosing.
ROUTERS = [name for name, vendor in VENDORS.items() if vendor.router]
SELF_HOSTING = read_toml(bundled("prices", "self-hosted.toml"))


@cache
def provider_id(name: str) -> str:
    """The catalogue's id for a provider, which may go by other names."""
    return next((key for key, vendor in VENDORS.items() if matches(vendor.aliases, name)), name)


def sellers_at(provider: str) -> list[str]:
    """The provider, and then those whose prices serve when it lists none of its own."""
    return [provider, *VENDORS.get(provider, Vendor()).resells]


class Match(NamedTuple):
    """The result of looking a model up. `entry` is None if the price list does not have it."""

    provider: str  # who served the call, as the catalogue names it; "" if unknown
    model: str
    entry: Entry | None = None
    loose: bool = False  # the entry's name only resembles the model's
    guessed: bool = False  # the source named no provider, so it comes from the model's name

    @property
    def prices(self) -> tuple[Price, ...]:
        return self.entry.prices if self.entry else ()

    @property
    def listed(self) -> tuple[str | None, list[Price]]:
        """What the catalogue says of the model: the entry's name and its standard prices."""
        standard = [price for price in self.prices if not price.tier]
        return self.entry.id if self.entry else None, standard


class Index:
    """A snapshot's entries, and the ways to look a model up among them."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        self._by_provider: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            self._by_provider[entry.provider].append(entry)
        self._names_at = cache(self._list_names)

    def _list_names(self, seller: str) -> list[tuple[Entry, set[str], list[str]]]:
        """A seller's entries, each with its exact names and its patterns."""
        return [
            (e, {*e.match, e.id.lower()}, [n for n in e.match if "*" in n or is_regex(n)])
            for e in self._by_provider.get(seller, ())
        ]

    def older_sibling(self, match: Match) -> Entry | None:
        """For a model that no entry names: the newest one of its family that is older than it."""
        family, version = _family(match.model)
        if match.entry and not (match.loose and _family(match.entry.id)[1] < version):
            return None
        older = [
            (own[1], entry)
            for seller in sellers_at(match.provider)
            for entry, _, _ in self._names_at(seller)
            if entry.prices and (own := _family(entry.id))[0] == family and own[1] < version
        ]
        return max(older, key=lambda pair: (pair[0], -len(pair[1].id)))[1] if older else None

    def provider_at(self, host: str) -> str:
        """The provider that a host such as api.avian.io is named for, or ""."""
        name = provider_id(host.rpartition(".")[0].rpartition(".")[2])
        return name if name in self._by_provider else ""

    def find(self, provider: str, model: str) -> Match:
        """Look a model up. Both names are in lower case, and an empty provider is guessed."""
        if provider:
            return self._find_at(provider_id(provider), model)
        prefix, _, rest = model.partition("/")
        if rest and model.endswith(":free"):  # its maker would charge for it
            return self._find_at(_SELLS_FREE_VARIANTS, model)._replace(guessed=True)
        names = model, model.rpartition("/")[2]  # a path says more than its last part
        makers = [key for name in names for key, v in VENDORS.items() if matches(v.makes, name)]
        tries = [(provider_id(prefix), rest), *product(ROUTERS, [model])] if rest else []
        tries += [(maker, model) for maker in makers]
        found = (match for pair in tries if (match := self._find_at(*pair)).entry)
        return next(found, Match(makers[0] if makers else "", model))._replace(guessed=True)

    def at_maker(self, match: Match) -> Match | None:
        """The model's entry at its maker, for a provider that lists no price for it.

        A loose match is not accepted if the provider has a price list of its own, or if the name is
        that of a free or distilled variant.
        """
        name = match.model.rpartition("/")[2]
        makers = (key for key, v in VENDORS.items() if matches(v.makes + v.open, name))
        if (maker := next(makers, match.provider)) == match.provider:
            return None
        found = self._find_at(maker, match.model)
        if match.provider in self._by_provider or _VARIANT.search(name):
            return found if found.prices and not found.loose else None
        return found

    def check(self, corrections: tuple[Rule, ...], overlay: tuple[Rule, ...]) -> None:
        """Refuse a user's rule that names nothing: a misspelt discount would go unnoticed."""
        known = [(entry.provider, entry.id.lower()) for entry in self.entries]
        adding = [r for r in corrections + overlay if (r.rates or r.like) and not r.default]
        known += [(provider_id(p), model) for rule in adding for p, model in rule.names()]
        for rule in overlay:
            if rule.like and not self.find("", rule.like.lower()).entry:
                raise LabkitError(f"{rule.id}: the snapshot has no model {rule.like!r}")
            for provider, model in [] if rule.rates or rule.like else rule.names():
                if self.find(provider.strip("*"), model).entry:
                    continue
                sellers = sellers_at(provider_id(provider))
                models = [m for p, m in known if p == "*" or matches(sellers, p)]
                if not matches([model], *models) and not matches(models, model):
                    raise LabkitError(f"{rule.id}: no price matches {provider}/{model}")

    def _find_at(self, provider: str, model: str) -> Match:
        """Try each spelling of the name at one provider. An exact match wins over a loose one."""
        last = model.rpartition("/")[2]  # after `models/`, a gateway's prefix or an ARN
        spellings = [model, _COMPACT_DATE.sub(r"-\1-\2-\3", model), last, family_first(last)]
        names = [*spellings, _undated(model), _undated(last)] if 0 < len(model) <= MAX_NAME else []
        loose = []
        for name, seller in product(dict.fromkeys(names), sellers_at(provider)):
            for entry, exact, wild in self._names_at(seller):
                fitting = wild and [pattern for pattern in wild if _fits(pattern, name)]
                if name in exact or not all(_loose(pattern, name) for pattern in fitting):
                    return Match(provider, model, entry, name not in spellings)
                if fitting:
                    loose.append(Match(provider, model, entry, True))
                    break
        if not loose and (bare := _SETTINGS.sub("", model[:MAX_NAME])) != model[:MAX_NAME]:
            found = (self._find_at(provider, name).entry for name in (bare, f"{bare}-preview"))
            loose = [Match(provider, model, entry, True) for entry in found if entry]
        return loose[0] if loose else Match(provider, model)


@cache
def is_self_hosted(provider: str, host: str, model: str) -> bool:
    """Whether a call ran on the user's own machine. The names are in lower case."""
    signs = SELF_HOSTING
    if matches(signs["cloud"], provider, host, model):
        return False
    hinted = matches(signs["hints"], provider, host, model) and not matches(signs["closed"], model)
    return hinted or matches(signs["servers"], provider)


def _family(name: str) -> tuple[str, tuple[int, ...]]:
    """A name without its version, and the version: gpt-5.5-mini is gpt-#-mini and (5, 5)."""
    name = _undated(family_first(name[:MAX_NAME].lower().rpartition("/")[2])).replace(
        "-preview", ""
    )
    if found := _VERSION.search(name):
        return _VERSION.sub("#", name, count=1), tuple(int(n or 0) for n in found.groups())
    return name, ()


def billed_name(answered: str, requested: str) -> str:
    """The model that answered, unless the request names it with a route that sets the price.

    A cloud answers `m` to `global.maker.m-v1:0`, and a router `m` to `m:batch`.
    """
    if not answered:
        return requested
    region, found, variant = requested.rpartition(answered)
    is_routed = found and region[-1:] in ("", ".") and _ROUTE.fullmatch(variant)
    return requested if is_routed else answered


def _undated(name: str) -> str:
    return split_date(name)[0]


def _fits(pattern: str, name: str) -> bool:
    return bool(re.search(pattern[1:-1], name)) if is_regex(pattern) else fits(pattern, name)


def _loose(pattern: str, name: str) -> bool:
    """Whether a wildcard stood for more than a date or a revision."""
    if is_regex(pattern):
        return not pattern.endswith("$/") and f"{re.escape(_undated(name))})" not in pattern
    return _undated(pattern.strip("*-@")) != _undated(name.rpartition("/")[2])
