"""Token counts in one vocabulary. A count that was not reported is None, never zero."""

from typing import Any

from msgspec import Struct, field

INPUTS = ["input_uncached", "cache_read", "cache_write"]  # together, the whole prompt
COUNTS = (*INPUTS, "output", "reasoning")


class Usage(Struct, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    """The three input counts are disjoint, and `output` includes `reasoning`."""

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
    caveats: str | None = None  # keys of CAVEATS, joined by ", "
    passes: tuple["Pass", ...] = ()  # when present, the counts above are their sum
    raw: dict[str, Any] = field(default_factory=dict)  # the usage object as the server sent it

    @property
    def input(self) -> int | None:
        """The whole prompt, cached or not."""
        parts = (self.input_uncached, self.cache_read, self.cache_write)
        return None if parts == (None, None, None) else sum(part or 0 for part in parts)

    def add_unread(self, *keys: str) -> None:
        self.unread = _joined(self.unread, keys)

    def add_caveat(self, *keys: str) -> None:
        self.caveats = _joined(self.caveats, keys)


def _joined(held: str | None, keys: tuple[str, ...]) -> str | None:
    if not keys:
        return held
    return ", ".join(dict.fromkeys([*(held.split(", ") if held else ()), *keys]))


class Pass(Struct, omit_defaults=True):
    """One of Anthropic's `iterations`."""

    kind: str  # message, compaction, advisor_message or fallback_message
    model: str | None  # None: the model that answered
    usage: Usage
