"""Read each protocol's usage object into a `Usage`, whose counts mean the same for all."""

import re
from typing import Any

from labkit.assemblers.usage_fields import COUNT_PATHS, USAGE_KEYS
from labkit.records import COUNTS, Pass, Usage
from labkit.records.jsontext import Json, dig, objects, string

MAX_COUNT = 10**15
_TOTALS = ("total_tokens", "totalTokenCount", "totalTokens")
# Google's lists of counts by modality, under each name that they have.
_MODALITY_LISTS = {
    "input": ("promptTokensDetails", "promptTokenDetails", "input_tokens_by_modality"),
    "cache_read": ("cacheTokensDetails", "cached_tokens_by_modality"),
    "output": ("candidatesTokensDetails", "responseTokensDetails", "output_tokens_by_modality"),
}


def read_usage(protocol: str, raw: Any) -> Usage | None:
    """Read a usage object. The result is None if it is absent or holds no count.

    Its `unread` names the counts that labkit does not know, and a stated total that is more than
    the known counts add up to.
    """
    if not isinstance(raw, dict):
        return None
    usage = _stated_counts(protocol, raw)
    match protocol:
        case "chat" | "responses":
            _complete_openai(usage, raw)
        case "anthropic":
            _complete_anthropic(usage, raw)
        case "gemini" | "interactions" | "ollama":
            _complete_google(usage, raw)
        case "bedrock":
            hour = [row for row in objects(raw.get("cacheDetails")) if row.get("ttl") == "1h"]
            usage.cache_write_1h = sum_of(hour, "inputTokens")
    usage.add_unread(*USAGE_KEYS[protocol].unread(raw))
    for key in raw.keys() & _TOTALS:
        check_total(usage, as_count(raw[key]), key)
    if usage.input is None and usage.output is None and not usage.unread:
        return None
    usage.raw = raw
    return usage


def merge_usage(protocol: str, earlier: Json, later: Json) -> tuple[Json, bool]:
    """Join two of a stream's running counts, and say whether output or cache reads went missing.

    Each field that is not null overwrites the one before. A count that falls to zero is only a
    placeholder, unless its tokens moved to another count. The prompt may shrink, since its first
    count can be an estimate.
    """
    given = {key: value for key, value in later.items() if value is not None}
    merged = earlier | given
    if not any(type(n) is type(earlier.get(k)) is int and n < earlier[k] for k, n in given.items()):
        return merged, False
    before = read_usage(protocol, earlier) or Usage()
    after = read_usage(protocol, merged) or Usage()
    cached = (before.input or 0) - (before.input_uncached or 0)
    lost_prompt = before.input and not after.input_uncached and (after.input or 0) <= cached
    if lost_prompt or (before.output and not after.output):
        nonzero = {k: n for k, n in given.items() if n and not (k in earlier and type(n) is dict)}
        merged = earlier | nonzero
        after = read_usage(protocol, merged) or after
    lost_cache = (after.input or 0) == (after.input_uncached or 0) < (before.cache_read or 0)
    return merged, lost_cache or (after.output or 0) < (before.output or 0)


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


def sum_of(rows: Any, path: str) -> int | None:
    """The total of the count at one path in each of a list's objects."""
    return total(*(count(row, path) for row in objects(rows)))


def _stated_counts(protocol: str, raw: Json) -> Usage:
    """The counts as the protocol states them. Of two names for one count, the larger wins."""
    names, counts = COUNT_PATHS[protocol], Json()
    pending = [("", raw)]
    for head, holder in pending:  # grows as it is read
        for key, value in holder.items():
            if isinstance(value, dict) and head.count(".") < 2:
                pending.append((f"{head}{key}.", value))
            elif (name := names.get(f"{head}{key}")) and (n := as_count(value)) is not None:
                counts[name] = max(n, counts.get(name, 0))
    return Usage(**counts)


def _complete_openai(usage: Usage, raw: Json) -> None:
    prompt, output, reasoning = usage.input_uncached, usage.output, usage.reasoning
    read, stated = usage.cache_read or 0, count(raw, "total_tokens")
    cached = read + (usage.cache_write or 0)
    # Providers disagree on whether the prompt includes cached tokens, and the output reasoning.
    # What the stated total has beyond the prompt and the output tells which.
    gap = 0 if stated is None or prompt is None or output is None else stated - prompt - output
    if gap in (cached, cached + (reasoning or 0)) and gap != reasoning:
        gap -= cached
    elif prompt is not None and read <= prompt:
        # Where the reads and writes do not both fit, the same tokens were reported as both.
        usage.input_uncached = prompt - (cached if cached <= prompt else read)
    if gap > 0 and "prompt_audio_seconds" in raw:
        usage.input_audio = usage.input_audio or gap
    if gap > 0 and gap == usage.input_audio:  # Mistral's prompt leaves out its audio
        usage.input_uncached = total(usage.input_uncached, gap)
    elif gap > 0 and reasoning in (gap, None):
        usage.output, usage.reasoning = total(output, gap), gap
    size = string(raw.get("search_context_size"))  # it sets Perplexity's fee for a request
    usage.tier = f"search_{size.lower()}" if size else string(raw.get("service_tier"))
    _read_charges(usage, raw)


def _read_charges(usage: Usage, raw: Json) -> None:
    """The charge that a gateway states, and what the user's own key paid the provider behind it."""

    def dollars(*paths: str) -> float | None:
        values = (dig(raw, *path.split(".")) for path in paths)
        return next((float(v) for v in values if type(v) in (int, float) and 0 <= v < 1e12), None)

    usage.usd_reported = dollars("cost", "cost.total_cost", "estimated_cost")
    if (ticks := count(raw, "cost_in_usd_ticks")) is not None:
        usage.usd_reported = ticks / 1e10
    if raw.get("is_byok"):
        usage.usd_upstream = dollars("cost_details.upstream_inference_cost")


def _complete_anthropic(usage: Usage, raw: Json) -> None:
    _add_up_cache_writes(usage, raw)
    for item in objects(raw.get("iterations")):
        counts = _stated_counts("anthropic", item)
        _add_up_cache_writes(counts, item)
        if counts.input is not None:
            kind = string(item.get("type")) or "message"
            usage.passes += (Pass(kind, string(item.get("model")), counts),)
    # The top-level counts leave out compaction, advisors and failed attempts.
    for name in (*COUNTS, "cache_write_1h") if usage.passes else ():
        if (summed := total(*(getattr(each.usage, name) for each in usage.passes))) is not None:
            setattr(usage, name, summed)
    usage.web_searches = count(raw, "server_tool_use.web_search_requests")
    usage.tier, usage.speed = string(raw.get("service_tier")), string(raw.get("speed"))
    usage.region = string(raw.get("inference_geo"))
    _read_charges(usage, raw)


def _add_up_cache_writes(usage: Usage, raw: Json) -> None:
    """Some gateways give the writes of each lifetime, and no total."""
    if not usage.cache_write:
        short = count(raw, "cache_creation.ephemeral_5m_input_tokens")
        usage.cache_write = total(usage.cache_write, usage.cache_write_1h, short)


def _complete_google(usage: Usage, raw: Json) -> None:
    """The prompt includes cache reads, as Ollama's does, but not the results of Google's tools."""
    prompt = usage.input_uncached
    tools = count(raw, "toolUsePromptTokenCount", "total_tool_use_tokens")
    usage.input_uncached = total(prompt and max(0, prompt - (usage.cache_read or 0)), tools)
    # The output leaves out the thoughts, unless the stated total shows otherwise.
    if usage.output is None or count(raw, "totalTokenCount") != total(prompt, tools, usage.output):
        usage.output = total(usage.output, usage.reasoning)
    tier = string(raw.get("serviceTier")) or string(raw.get("trafficType")) or ""
    usage.tier = tier.lower().removeprefix("on_demand_").replace("on_demand", "standard") or None
    for side, keys in _MODALITY_LISTS.items():
        for row in objects(next(filter(None, map(raw.get, keys)), None)):
            name = f"{side}_{str(row.get('modality')).lower()}"
            tokens = count(row, "tokenCount", "tokens")
            if hasattr(usage, name) and name.endswith(("audio", "image", "video")):
                setattr(usage, name, total(getattr(usage, name), tokens))
            elif name == "output_video" and tokens:
                usage.add_unread("output video tokens")
    for row in objects(raw.get("grounding_tool_count")):
        if row.get("type") == "google_search":
            usage.web_searches = total(usage.web_searches, count(row, "count"))
        elif count(row, "count"):
            usage.add_unread("grounding_tool_count[].count")
