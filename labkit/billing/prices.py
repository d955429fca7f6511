"""The records of a price list: a model's `Entry`, its `Price`s, and the `Rule`s that change them.

docs/prices.md specifies every field.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from datetime import UTC, date, datetime
from functools import cache
from itertools import product, starmap
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from labkit.records import LabkitError

DAY = 86_400
# Dollars per million tokens. A rate that is not listed falls back on the first that is.
TOKEN_RATES: dict[str, tuple[str, ...]] = {
    "input": (),
    "input_audio": ("input",),
    "input_image": ("input",),
    "input_video": ("input",),
    "cache_read": ("input",),
    "cache_read_audio": ("cache_read", "input_audio", "input"),
    "cache_read_image": ("cache_read", "input_image", "input"),
    "cache_read_video": ("cache_read", "input_video", "input"),
    "cache_write": ("input",),
    "cache_write_1h": ("cache_write", "input"),
    "cache_write_12h": ("cache_write", "input"),
    "output": (),
    "output_audio": ("output",),
    "output_image": ("output",),
    "output_reasoning": ("output",),
}
# Dollars per thousand uses.
TOOLS = ("web_searches", "x_searches", "file_searches", "attachment_searches", "code_executions")
FEES = (*TOOLS, "preview_searches", "grounded_prompts", "requests")
RATES = (*TOKEN_RATES, *FEES)
FALLBACKS = TOKEN_RATES | {"preview_searches": ("web_searches",)}

Amount = Annotated[float, Meta(ge=0, le=1e7)]
Rates = dict[str, Amount]
Name = Annotated[str, Meta(min_length=1)]
Names = tuple[Name, ...]
Tokens = Annotated[int, Meta(gt=0)]
Hours = Annotated[str, Meta(pattern=r"^([01]\d|2[0-3]):[0-5]\d-([01]\d|2[0-4]):[0-5]\d$")]
MAX_BYTES = 64 << 20


class Price(Struct, kw_only=True, omit_defaults=True, gc=False):
    """Rates, and the conditions under which they are in force. All times are UTC."""

    tier: Names = ()
    since: str | None = None
    until: str | None = None  # a date includes its whole day
    hours: tuple[Hours, ...] = ()
    weekdays: tuple[Annotated[int, Meta(ge=1, le=7)], ...] = ()  # Monday is 1
    dates: tuple[date, ...] = ()
    above: Annotated[int, Meta(ge=0, le=10**12)] | None = None  # prompt tokens
    rates: Rates = {}

    def check(self) -> None:
        _check_names(self.rates)
        start, end = self.period()
        if start >= end:
            raise ValueError("`until` is before `since`")

    def period(self) -> tuple[float, float]:
        start = _seconds(self.since) if self.since else -np.inf
        end = _seconds(self.until) + DAY * (len(self.until) <= 10) if self.until else np.inf
        return start, end

    def covers_tier(self, tier: str) -> bool:
        return not self.tier or (tier or "standard") in self.tier

    def varies(self) -> bool:
        """Whether it depends on a call's time or size."""
        timed = self.since or self.until or self.hours or self.weekdays or self.dates
        return bool(timed) or self.above is not None

    def holds(self, day: Any, clock: Any, size: Any) -> Any:
        """Whether the price is in force, for one call or for arrays of calls.

        `day` picks dated rates and `clock` peak hours, both in seconds since the epoch. `size` is
        the prompt's tokens.
        """
        start, end = self.period()
        held = (start <= day) & (day < end)
        if self.above is not None:
            held = held & (size > self.above)
        if self.hours:
            windows = map(window, self.hours)
            held = held & (sum((clock - opens) % DAY < length for opens, length in windows) > 0)
        if self.weekdays:
            weekday = (clock // DAY + 3) % 7 + 1  # the epoch was a Thursday
            held = held & np.isin(weekday, self.weekdays)
        if self.dates:
            held = held & np.isin(clock // DAY, [_seconds(str(d)) // DAY for d in self.dates])
        return held


class Entry(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One model at one provider. With no prices it is known but unpriced."""

    provider: Name
    id: Name
    match: Names = ()  # names, `*` at either end, or /regex/; the id if left out
    context_window: Tokens | None = None
    prices: tuple[Price, ...] = ()

    def check(self) -> None:
        """Raise ValueError for what the types allow but is wrong. Our own snapshots skip this."""
        for price in self.prices:
            price.check()
        for pattern in filter(is_regex, self.match):
            try:
                re.compile(pattern[1:-1])
            except re.error as error:
                raise ValueError(f"the pattern {pattern} is broken: {error}") from None


class Rule(Price, kw_only=True, forbid_unknown_fields=True):
    """A correction, or a line of an overlay: which calls it covers and what it changes."""

    id: str = ""
    why: str = ""
    source: str = ""
    checked: date | None = None

    snapshots: Names = ("*",)
    provider: Names = ("*",)
    model: Names = ("*",)
    region: Names = ()  # matched against the call's region and its host
    refused: bool = False  # only calls that were refused before any output
    default: bool = False  # only where the catalogue is silent

    like: Name | None = None
    unpriced: bool = False
    threshold: Tokens | None = None
    context_window: Tokens | None = None
    off_peak: bool = False
    times_input: Rates = {}
    multiply: Amount | Rates | None = None
    discount: Annotated[float, Meta(ge=-1000, le=100)] | None = None  # percent

    def __post_init__(self) -> None:
        self.check()
        _check_names(self.times_input)
        _check_names(self.multiply if isinstance(self.multiply, dict) else {})
        scales = self.multiply is not None or self.discount is not None or self.times_input
        lookup = self.like or self.unpriced or self.threshold or self.context_window
        if not (self.rates or scales or lookup or self.off_peak):
            raise ValueError("it changes nothing: give it rates or a discount")
        if self.rates and not self.default and self.model == self.provider == ("*",):
            raise ValueError("rates need a model or a provider")
        if lookup and (self.varies() or self.tier or self.region):
            raise ValueError(
                "`like`, `unpriced`, `threshold` and `context_window` cannot depend on the call"
            )

    def names(self) -> list[tuple[str, str]]:
        return [(provider, model) for provider in self.provider for model in self.model]


def is_regex(pattern: str) -> bool:
    return len(pattern) > 2 and pattern[0] == pattern[-1] == "/"


@cache
def window(hours: str) -> tuple[int, int]:
    """The second of the day at which a window such as 22:00-04:00 opens, and its length."""
    opens, closes = (int(end[:2]) * 3600 + int(end[3:]) * 60 for end in hours.split("-"))
    return opens, (closes - opens) % DAY or DAY


@cache
def _seconds(moment: str) -> int:
    try:
        parsed = datetime.fromisoformat(moment)
    except ValueError:
        raise ValueError(f"{moment!r} is not a date such as 2026-09-26") from None
    return int(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp())


def _check_names(rates: Rates) -> None:
    if unknown := [name for name in rates if name not in RATES]:
        raise ValueError(f"unknown rate {unknown[0]!r}; the rates are {', '.join(RATES)}")


def matches(patterns: Iterable[str], *names: str) -> bool:
    """Whether a pattern, in which `*` stands for any text, matches a name."""
    return any(starmap(fits, product(patterns, names)))


def fits(pattern: str, name: str) -> bool:
    """Match one pattern. `fnmatch` would compile hundreds of regexes in every command."""
    if "*" not in pattern:
        return name == pattern
    first, *middle, last = pattern.split("*")
    if not name.startswith(first):
        return False
    rest = name.removeprefix(first)
    for piece in filter(None, middle):
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return rest.endswith(last)


def read_bytes(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise LabkitError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise LabkitError(f"{path}: a price file may hold at most {MAX_BYTES >> 20} MiB")
    return content.removeprefix(BOM_UTF8)


def check_version(version: Any) -> None:
    if version != 1:
        raise ValueError(f"format version {version!r:.20} is not 1; upgrade labkit")
