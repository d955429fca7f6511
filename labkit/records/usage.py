"""Token counts in one vocabulary. A count that was not reported is None, never zero."""

from functools import lru_cache
from typing import Any

from msgspec import Struct, structs

from labkit.records.card import card

INPUTS = ["input_uncached", "cache_read", "cache_write"]  # together, the whole prompt
COUNTS = (*INPUTS, "output", "reasoning")
UNCOUNTED = "placeholder_output|output_in_remainder"  # caveats of calls with no output count


class Usage(Struct, gc=False, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    """The tokens that one call used, as `call.reply.usage`.

    `input_uncached`, `cache_read` and `cache_write` do not overlap, and `input` is their sum.
    `output` includes `reasoning`. A count that the provider did not report is None, never zero.

    cache_write_1h, cache_write_12h: the parts of `cache_write` that have those lifetimes.
    input_audio, cache_read_image, output_image and the like: each medium's part of that count.
    web_searches, code_executions and the like: how often the server ran its own tools.
    tier, speed, region: how the call was served, in the provider's words. They change the price.
    usd_reported: what the source says it cost. `usd_upstream` is the provider's own charge, where
        a router used your key.
    unread: the names of counts that labkit does not know, and so does not price.
    caveats: what the source is known to leave out, as codes that the bill's notes explain.
    passes: the model's runs within the call, if it made several. The counts are their sum.
    raw: the usage object as the server sent it, where that is kept.
    """

    input_uncached: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    output: int | None = None
    reasoning: int | None = None

    # Shares of cache_write; the rest has the vendor's default lifetime.
    cache_write_1h: int | None = None
    cache_write_12h: int | None = None
    # Shares of the whole input (cached or not), of cache_read and of output.
    input_audio: int | None = None
    input_image: int | None = None
    input_video: int | None = None
    cache_read_audio: int | None = None
    cache_read_image: int | None = None
    cache_read_video: int | None = None
    output_audio: int | None = None
    output_image: int | None = None
    # Uses of tools that the server ran.
    web_searches: int | None = None
    preview_searches: int | None = None  # the share of web_searches by OpenAI's preview tool
    x_searches: int | None = None
    attachment_searches: int | None = None
    file_searches: int | None = None
    code_executions: int | None = None
    prompts_above: int | None = None  # in a sum of many calls, a length that every prompt exceeds

    tier: str | None = None  # the vendor's word in lower case: standard, batch, flex, priority...
    speed: str | None = None  # Anthropic's `speed`
    region: str | None = None  # Anthropic's `inference_geo`
    usd_reported: float | None = None
    usd_upstream: float | None = None  # with your own key at a router: the provider's charge
    unread: str | None = None  # keys, joined by ", ", whose nonzero counts no reader knows
    caveats: str | None = None  # keys of data/caveats.toml, joined by ", "
    passes: tuple["Pass", ...] = ()  # when present, the counts above are their sum
    raw: dict[str, Any] = {}  # the usage object as the server sent it

    @property
    def input(self) -> int | None:
        """The whole prompt, cached or not."""
        if self.input_uncached is self.cache_read is self.cache_write is None:
            return None
        return (self.input_uncached or 0) + (self.cache_read or 0) + (self.cache_write or 0)

    def add_unread(self, *keys: str) -> None:
        self.unread = with_keys(self.unread, keys)

    def add_caveat(self, *keys: str) -> None:
        self.caveats = with_keys(self.caveats, keys)

    def assume_tier(self, asked: object) -> None:
        """Take the request's tier, where the reply names none."""
        if not self.tier and asked in ("flex", "priority"):
            self.tier = str(asked)
            if asked == "priority":
                self.add_caveat("tier_asked")

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from labkit.records.labels import column_label, value_label  # they import this package

        rows = []
        for name, value in structs.asdict(self).items():
            if value is not None and name not in ("passes", "raw"):
                label = column_label(name if name in COUNTS else value_label("rate", name))
                rows.append((label, f"{value:,}" if name in COUNT_FIELDS else value))
        return card("Usage", rows)


# The fields of Usage that are columns of the turns table, by their type.
WORD_FIELDS = ("tier", "speed", "region", "unread", "caveats")
MONEY_FIELDS = ("usd_reported", "usd_upstream")
COUNT_FIELDS = [
    name
    for name in Usage.__struct_fields__
    if name not in (*WORD_FIELDS, *MONEY_FIELDS, "passes", "raw")
]


@lru_cache(maxsize=256)  # a log gives all its calls the same caveat
def with_keys(held: str | None, keys: tuple[str, ...]) -> str | None:
    """A list of keys that is held as text, joined by ", ", with more keys added once each."""
    if not keys:
        return held
    return ", ".join(dict.fromkeys([*(held.split(", ") if held else ()), *keys]))


class Pass(Struct, omit_defaults=True):
    """One of Anthropic's `iterations`."""

    kind: str  # message, compaction, advisor_message or fallback_message
    model: str | None  # None: the model that answered
    usage: Usage


def whole_input(counts: Any) -> Any:
    """Cached and uncached input together, for each row of a table. It is NaN if none is known."""
    return counts[INPUTS].astype(float).sum(axis=1, min_count=1)


def hit_rate(counts: Any) -> Any:
    """Cache reads as a share of all input, for each row of a table of calls or of their sums."""
    return counts["cache_read"].astype(float) / whole_input(counts)
