"""Detectors for token counts: missing, counted twice, left out or too small for the prompt."""

import re

from labkit.analysis.quirks.detector import Detector, Evidence, Seen
from labkit.analysis.quirks.requests import prompt_text
from labkit.assemblers.usage import count
from labkit.readers.tokens import estimate_tokens
from labkit.records.guard import quoted
from labkit.records.jsontext import dig

_USAGE = rb'(_tokens|Tokens|TokenCount|eval_count)"\s*:\s*"?\d'
_REASONING = ("completion_tokens_details.reasoning_tokens", "reasoning_tokens")
_THOUGHT = re.compile(r"(?s)<think>.*?(?:</think>|\Z)")  # which chat templates leave out
_GEMINI_PARTS = (
    "promptTokenCount",
    "toolUsePromptTokenCount",
    "candidatesTokenCount",
    "thoughtsTokenCount",
)


def _in_usage(seen: Seen, text: str) -> Evidence:
    return Evidence(text, seen.frame_with(_USAGE, last=True))


def _surplus(seen: Seen) -> tuple[int, str]:
    """How far the stated total is above its documented parts, and that sum in words."""
    if seen.call.protocol == "gemini":
        stated = seen.stated("totalTokenCount")
        names = [name for name in _GEMINI_PARTS if seen.stated(name)]
    else:
        stated = seen.stated("total_tokens")
        names = ["prompt_tokens", "completion_tokens"]
        if seen.stated("prompt_tokens") is None:
            names = ["input_tokens", "output_tokens"]
    parts = {name: value for name in names if (value := seen.stated(name)) is not None}
    if not stated or len(parts) < len(names):
        return 0, ""
    words = " + ".join(f"{name} {value:,}" for name, value in parts.items())
    return stated - sum(parts.values()), f"the total is {stated:,}, against {words}"


def mismatch(seen: Seen) -> Evidence | None:
    surplus, words = _surplus(seen)
    return _in_usage(seen, words) if surplus else None


def additive_reasoning(seen: Seen) -> Evidence | None:
    surplus, words = _surplus(seen)
    if surplus > 0 and surplus == seen.stated(*_REASONING):
        return _in_usage(seen, f"{words}; reasoning_tokens is the other {surplus:,}")
    return None


def hidden_thoughts(seen: Seen) -> Evidence | None:
    surplus, words = _surplus(seen)
    # The usage reader has already ruled out cached tokens as the cause of the surplus.
    if surplus > 0 and seen.usage.reasoning == surplus and not seen.stated(*_REASONING):
        return _in_usage(seen, f"{words}; no field holds the other {surplus:,}")
    return None


def thoughts_inside(seen: Seen) -> Evidence | None:
    surplus, words = _surplus(seen)
    if surplus < 0 and -surplus == seen.stated("thoughtsTokenCount"):
        return _in_usage(seen, words)
    return None


def cache_fields(seen: Seen) -> Evidence | None:
    hit, miss = (seen.stated(f"prompt_cache_{word}_tokens") for word in ("hit", "miss"))
    prompt = seen.stated("prompt_tokens")
    if hit is not None and miss is not None and prompt is not None and hit + miss != prompt:
        text = f"{hit:,} hits and {miss:,} misses do not make the {prompt:,} prompt tokens"
    elif hit and seen.stated("prompt_tokens_details.cached_tokens"):
        text = f"the {hit:,} of prompt_cache_hit_tokens are in cached_tokens too"
    else:
        return None
    return _in_usage(seen, text)


def input_excludes_cache(seen: Seen) -> Evidence | None:
    usage = seen.usage
    if usage.input_uncached is not None and (usage.cache_read or usage.cache_write):
        text = f"input_tokens is {usage.input_uncached:,} for a prompt of {usage.input:,}"
        return Evidence(text, seen.frame_with(rb'"cache_\w+_input_tokens"\s*:\s*[1-9]'))
    return None


def search_cost(seen: Seen) -> Evidence | None:
    sources, ticks = seen.stated("num_sources_used"), seen.stated("cost_in_usd_ticks")
    if ticks and (sources or seen.usage.web_searches or seen.usage.x_searches):
        text = f"the server states ${ticks / 1e10:.4f} for this call, searches included"
        return _in_usage(seen, text)
    if sources:
        return _in_usage(seen, f"num_sources_used is {sources:,}, with no stated cost")
    return None


def usage_missing(seen: Seen) -> Evidence | None:
    reply, usage = seen.reply, seen.reply.usage
    if reply.error and reply.error.kind == "billed_decode":
        return Evidence(quoted(reply.error.message), seen.last_frame())
    if reply.error or reply.finish == "incomplete" or not seen.succeeded:
        return None
    if usage is None and (reply.parts or reply.finish != "content_filter"):  # not a blocked prompt
        return Evidence("the response has no token counts", seen.last_frame())
    if usage and not (usage.input or usage.output) and reply.parts:
        return _in_usage(seen, "the token counts are zero, yet there is output")
    return None


def usage_not_requested(seen: Seen) -> Evidence | None:
    reply = seen.reply
    if reply.usage or reply.error or not reply.streamed:
        return None
    if dig(seen.request, "stream_options", "include_usage"):
        return None
    why = "the request does not set" if seen.request else "the request, not recorded, may lack"
    return Evidence(f"no chunk has usage, and {why} include_usage", seen.last_frame())


def truncated_prompt(seen: Seen) -> Evidence | None:
    """Estimates are too rough to accuse a server, so this goes by what a prompt cannot be under."""
    request, counted = seen.request, seen.usage.input
    if not counted or request.get("context_management") or request.get("truncation") == "auto":
        return None
    if counted == count(request, "options.num_ctx"):
        text = f"the {counted:,} input tokens counted are exactly the window, num_ctx"
        return _in_usage(seen, text)
    at_a_window = counted >= 256 and counted.bit_count() == 1
    if not at_a_window and counted * 5 > len(seen.call.request or b""):
        return None  # as in nearly every call, so the words need no counting
    words = _THOUGHT.sub("", prompt_text(request, "system", "messages")).split()
    fewest = max(len(words), estimate_tokens("".join(words)) // 4)
    if counted < (fewest if at_a_window else 0.75 * fewest - 50):
        text = f"{counted:,} input tokens were counted for a prompt of at least {fewest:,}"
        return _in_usage(seen, text)
    return None


DETECTORS: dict[str, Detector] = {
    "usage-mismatch": mismatch,
    "xai-additive-reasoning": additive_reasoning,
    "gemini-compat-hidden-thoughts": hidden_thoughts,
    "gemini-thoughts-tokens": thoughts_inside,
    "deepseek-cache-fields": cache_fields,
    "input-tokens-meaning": input_excludes_cache,
    "xai-live-search-cost": search_cost,
    "usage-missing": usage_missing,
    "stream-usage-opt-in": usage_not_requested,
    "silent-truncation": truncated_prompt,
}
