"""Read each protocol's usage object into a `Usage`, whose counts mean the same for all."""

import re
from collections.abc import Callable
from typing import Any

from labkit.assemblers.usage_fields import OPENAI_COUNTS, USAGE_KEYS
from labkit.records import COUNTS, Pass, Protocol, Usage
from labkit.records.jsontext import Json, dig, objects, string

MAX_COUNT = 10**15
_TOTALS = ("total_tokens", "totalTokenCount", "totalTokens")


def read_usage(protocol: Protocol, raw: Any) -> Usage | None:
    """Read a usage object. The result is None if it is absent or holds no count.

    Its `unread` names the counts that labkit does not know, and a stated total that is more than
    the known counts add up to.
    """
    if not isinstance(raw, dict):
        return None
    usage = _READERS[protocol](raw)
    usage.add_unread(*USAGE_KEYS[protocol].unread(raw))
    for key in raw.keys() & _TOTALS:
        check_total(usage, as_count(raw[key]), key)
    if usage.input is None and usage.output is None and not usage.unread:
        return None
    usage.raw = raw
    return usage


def check_total(usage: Usage, stated: int | None, key: str = "total") -> None:
    """Flag the counts if they add up to less or more than the total stated with them."""
    prompt, uncached, output = usage.input or 0, usage.input_uncached or 0, usage.output or 0
    # A total may leave out cached tokens that are too many to be inside the input count.
    without_cache = stated == uncached + output and prompt > 2 * uncached
    if stated and stated > prompt + output:
        usage.add_unread(key)
    elif stated and stated < prompt + output and not without_cache:
        usage.add_caveat("over_total")


def count(raw: Any, *paths: str) -> int | None:
    """The first of the dotted paths that holds a token count."""
    for path in paths:
        if (found := as_count(dig(raw, *path.split(".")))) is not None:
            return found
    return None


def as_count(value: Any) -> int | None:
    """A number or a string of digits as a count. None for anything else, or one out of range."""
    if type(value) in (int, float):
        return int(value) if 0 <= value < MAX_COUNT else None
    return int(value) if isinstance(value, str) and re.fullmatch("[0-9]{1,15}", value) else None


def total(*counts: int | None) -> int | None:
    """The sum of the counts that were reported, or None when none was."""
    known = [value for value in counts if value is not None]
    return sum(known) if known else None


def _uncached(prompt: int | None, cached: int | None) -> int | None:
    return prompt and max(0, prompt - (cached or 0))


def _openai(raw: Json) -> Usage:
    found: dict[str, Any] = {}
    _collect_counts(raw, "", found)
    prompt, stated = found.pop("prompt", None), found.pop("stated", None)
    usage = Usage(**found, tier=string(raw.get("service_tier")))
    if size := string(raw.get("search_context_size")):  # it sets Perplexity's fee for a request
        usage.tier = f"search_{size.lower()}"
    output, reasoning, read = usage.output, usage.reasoning, usage.cache_read or 0
    cached = read + (usage.cache_write or 0)
    # Providers disagree on whether the prompt includes cached tokens, and the output reasoning.
    # What the stated total has beyond the prompt and the output tells which.
    gap = 0 if stated is None or prompt is None or output is None else stated - prompt - output
    cache_is_extra = (
        bool(cached) and gap in (cached, cached + (reasoning or 0)) and gap != reasoning
    )
    if prompt is not None and not cache_is_extra and read <= prompt:
        # Where the reads and writes do not both fit, the same tokens were reported as both.
        prompt -= cached if cached <= prompt else read
    gap -= cached if cache_is_extra else 0
    if gap > 0 and reasoning in (gap, None):
        usage.output, usage.reasoning = total(output, gap), gap
    usage.input_uncached = prompt
    usage.usd_reported, usage.usd_upstream = _costs(raw)
    return usage


def _collect_counts(raw: Json, head: str, found: dict[str, int]) -> None:
    """Add each of OPENAI_COUNTS in `raw` to `found`. Of two names for one, the larger wins."""
    for key, value in raw.items():
        if isinstance(value, dict):
            if head.count(".") < 2:
                _collect_counts(value, f"{head}{key}.", found)
        elif (name := OPENAI_COUNTS.get(f"{head}{key}")) and (n := as_count(value)) is not None:
            found[name] = max(n, found.get(name, 0))


def _costs(raw: Json) -> tuple[float | None, float | None]:
    """The charge that a gateway states, and what the user's own key paid the provider behind it."""

    def money(*values: Any) -> float | None:
        return next((float(v) for v in values if type(v) in (int, float) and 0 <= v < 1e12), None)

    ticks = count(raw, "cost_in_usd_ticks")
    reported = money(raw.get("cost"), dig(raw, "cost", "total_cost"), raw.get("estimated_cost"))
    upstream = dig(raw, "cost_details", "upstream_inference_cost") if raw.get("is_byok") else None
    return reported if ticks is None else ticks / 1e10, money(upstream)


def _anthropic(raw: Json) -> Usage:
    usage = _anthropic_counts(raw)
    usage.passes = tuple(
        Pass(string(item.get("type")) or "message", string(item.get("model")), counts)
        for item in objects(raw.get("iterations"))
        if (counts := _anthropic_counts(item)).input is not None
    )
    if usage.passes:  # the top-level counts leave out compaction, advisors and failed attempts
        for name in (*COUNTS, "cache_write_1h"):
            summed = total(*(getattr(each.usage, name) for each in usage.passes))
            setattr(usage, name, getattr(usage, name) if summed is None else summed)
    usage.web_searches = count(raw, "server_tool_use.web_search_requests")
    usage.tier, usage.speed = string(raw.get("service_tier")), string(raw.get("speed"))
    usage.region = string(raw.get("inference_geo"))
    usage.usd_reported, usage.usd_upstream = _costs(raw)
    return usage


def _anthropic_counts(raw: Json) -> Usage:
    hour = count(raw, "cache_creation.ephemeral_1h_input_tokens")
    by_lifetime = total(hour, count(raw, "cache_creation.ephemeral_5m_input_tokens"))
    written = count(raw, "cache_creation_input_tokens")
    return Usage(
        input_uncached=count(raw, "input_tokens"),
        cache_read=count(raw, "cache_read_input_tokens"),
        cache_write=written or total(written, by_lifetime),
        cache_write_1h=hour,
        output=count(raw, "output_tokens"),
        reasoning=count(raw, "output_tokens_details.thinking_tokens"),
    )


def _gemini(raw: Json) -> Usage:
    prompt, tools = count(raw, "promptTokenCount"), count(raw, "toolUsePromptTokenCount")
    read, thoughts = count(raw, "cachedContentTokenCount"), count(raw, "thoughtsTokenCount")
    output = count(raw, "candidatesTokenCount", "responseTokenCount")
    includes_thoughts = (
        count(raw, "totalTokenCount") == total(prompt, tools, output) and output is not None
    )
    tier = string(raw.get("serviceTier")) or string(raw.get("trafficType")) or ""
    written = raw.get("candidatesTokensDetails") or raw.get("responseTokensDetails")
    sent = raw.get("promptTokensDetails") or raw.get("promptTokenDetails")
    return Usage(
        input_uncached=total(_uncached(prompt, read), tools),
        cache_read=read,
        output=output if includes_thoughts else total(output, thoughts),
        reasoning=thoughts,
        **_media_counts(sent, raw.get("cacheTokensDetails"), written),
        tier=tier.lower().removeprefix("on_demand_").replace("on_demand", "standard") or None,
    )


def _media_counts(sent: Any, cached: Any, written: Any) -> Json:
    """The audio, image and video tokens in Google's three lists of counts by modality."""
    shares: Json = {}
    for side, rows in (("input", sent), ("cache_read", cached), ("output", written)):
        for row in objects(rows):
            name = f"{side}_{str(row.get('modality')).lower()}"
            tokens = count(row, "tokenCount", "tokens")
            if name in Usage.__struct_fields__ and name.endswith(("audio", "image", "video")):
                shares[name] = total(shares.get(name), tokens)
            elif name == "output_video" and tokens:
                shares["unread"] = "output video tokens"
    return shares


def _interactions(raw: Json) -> Usage:
    prompt, read = count(raw, "total_input_tokens"), count(raw, "total_cached_tokens")
    thoughts = count(raw, "total_thought_tokens", "total_reasoning_tokens")
    usage = Usage(
        input_uncached=total(_uncached(prompt, read), count(raw, "total_tool_use_tokens")),
        cache_read=read,
        output=total(count(raw, "total_output_tokens"), thoughts),
        reasoning=thoughts,
        **_media_counts(
            *(raw.get(f"{side}_tokens_by_modality") for side in ("input", "cached", "output"))
        ),
    )
    for row in objects(raw.get("grounding_tool_count")):
        if row.get("type") == "google_search":
            usage.web_searches = total(usage.web_searches, count(row, "count"))
        elif count(row, "count"):
            usage.add_unread("grounding_tool_count[].count")
    return usage


def _ollama(raw: Json) -> Usage:
    prompt, read = count(raw, "prompt_eval_count"), count(raw, "prompt_eval_cached_count")
    return Usage(
        input_uncached=_uncached(prompt, read), cache_read=read, output=count(raw, "eval_count")
    )


def _bedrock(raw: Json) -> Usage:
    hour = [row for row in objects(raw.get("cacheDetails")) if row.get("ttl") == "1h"]
    return Usage(
        input_uncached=count(raw, "inputTokens", "inputTokenCount"),
        cache_read=count(raw, "cacheReadInputTokens", "cacheReadInputTokenCount"),
        cache_write=count(raw, "cacheWriteInputTokens", "cacheWriteInputTokenCount"),
        cache_write_1h=total(*(count(row, "inputTokens") for row in hour)),
        output=count(raw, "outputTokens", "outputTokenCount"),
    )


_READERS: dict[Protocol, Callable[[Json], Usage]] = {
    "chat": _openai,
    "responses": _openai,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "interactions": _interactions,
    "ollama": _ollama,
    "bedrock": _bedrock,
}
