"""Detectors that read a request, alone or against earlier calls, of which no body is kept."""

import re
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from labkit.analysis.quirks.detector import Detector, Evidence, Seen, Turn
from labkit.readers.blocks import Item, items_of, read_item
from labkit.readers.tokens import estimate_tokens
from labkit.records.guard import quoted
from labkit.records.jsontext import Json, dig, objects
from labkit.traffic.threads.prompts import stable_system_hash

LONGEST_CYCLE = 4
# Polling, or rolling a die, repeats a call for good reason while the results differ.
ROUNDS, ROUNDS_WITH_NO_NEWS = 5, 3
SHORTEST_ANSWER = 40  # characters: "Done." can rightly be said many times
WORTH_CACHING, MISTRAL_BLOCK = 256, 64  # tokens
REUSE_WITHIN = timedelta(seconds=1)


def prompt_text(request: Json, *sections: str) -> str:
    """The text that a model is sure to read: no schemas, attachments or replayed reasoning."""
    return text_of(item for item in items_of(request) if item.section in sections)


def text_of(items: Iterable[Item]) -> str:
    blocks = (block for item in items for block in read_item(item))
    said = (block for block in blocks if block.kind not in ("reasoning", "tools"))
    return "\n".join(block.text for block in said if not (block.kind == "assistant" and block.name))


def messages_of(request: Json) -> list[Item]:
    return [item for item in items_of(request) if item.section == "messages"]


def _part_types(request: Json) -> list[Any]:
    messages = objects(request.get("messages"))
    return [part.get("type") for message in messages for part in objects(message.get("content"))]


def wrong_endpoint(seen: Seen) -> Evidence | None:
    path, request, types = seen.path, seen.request, _part_types(seen.request)
    messages, tools = objects(request.get("messages")), objects(request.get("tools"))
    is_chat = any(m.get("role") in ("system", "tool") for m in messages) or any(
        "function" in tool for tool in tools
    )
    is_messages = (
        "system" in request
        or "tool_result" in types
        or any("input_schema" in tool for tool in tools)
    )
    if "/api/anthropic" in path and (
        path.endswith("/completions") or (is_chat and not is_messages)
    ):
        return Evidence("a Chat request went to /api/anthropic", expects_refusal=True)
    if "/paas/v4" in path and (path.endswith("/messages") or (is_messages and not is_chat)):
        return Evidence("a Messages request went to /paas/v4", expects_refusal=True)
    return None


def beta_feature(seen: Seen) -> Evidence | None:
    if any(message.get("prefix") for message in objects(seen.request.get("messages"))):
        return Evidence("a message sets `prefix`, and the path is not under /beta")
    if any(dig(tool, "function", "strict") for tool in objects(seen.request.get("tools"))):
        return Evidence("a tool sets `strict`, and the path is not under /beta")
    return None


def image_part(seen: Seen) -> Evidence | None:
    images = _part_types(seen.request).count("image_url")
    text = f"{images} image_url part(s) for a text model"
    return Evidence(text, expects_refusal=True) if images else None


def live_search(seen: Seen) -> Evidence | None:
    asked = seen.request.get("search_parameters") is not None
    return Evidence("the request sets the deprecated `search_parameters`") if asked else None


DETECTORS: dict[str, Detector] = {
    "glm-base-urls": wrong_endpoint,
    "deepseek-base-url": beta_feature,
    "deepseek-string-content": image_part,
    "xai-live-search-cost": live_search,
}


def turn_loop(seen: Seen) -> Evidence | None:
    reply = seen.reply
    if not reply.parts or reply.error or not all(call.raw_arguments for call in reply.tool_calls):
        return None  # where a log leaves the arguments out, every call to a tool looks the same
    calls = tuple(f"{call.name}({call.raw_arguments})" for call in reply.tool_calls)
    messages, recent = messages_of(seen.request), seen.memory.turns[seen.conversation]
    # The size grows when a prompt holds the last reply, and not when a request is only sent again.
    size = len(messages) or seen.usage.input or 0
    if recent and size <= recent[-1].size:
        recent.clear()  # a retry or a rerun: the model has not seen its last answer
    last_message = text_of(messages[-1:])
    recent.append(
        Turn(hash(calls or reply.text), hash(last_message) if last_message else -size, size)
    )
    del recent[: -LONGEST_CYCLE * ROUNDS]
    if not calls and len(reply.text) < SHORTEST_ANSWER:
        return None
    period = _period([turn.reply for turn in recent], ROUNDS) or _period(
        [(turn.reply, turn.last_message) for turn in recent], ROUNDS_WITH_NO_NEWS
    )
    if not period:
        return None
    what = "the same reply" if period == 1 else f"a cycle of {period} replies"
    text = f"{what} keeps coming; this one is {quoted(', '.join(calls) or reply.text)}"
    return Evidence(text, seen.finish_frame())


def _period(items: list[Any], rounds: int) -> int | None:
    """The length of the shortest cycle that the list ends with `rounds` times over."""
    lengths = range(1, min(LONGEST_CYCLE, len(items) // rounds) + 1)
    return next((n for n in lengths if items[-n * rounds :] == items[-n:] * rounds), None)


def volatile_prefix(seen: Seen) -> Evidence | None:
    sent = seen.missed
    if not (sent and sent.parent and (change := sent.change) and change.cause == "system"):
        return None
    goes_on = sent.continues and sent.prompt.has_history and not sent.prompt.compacted
    worth_caching = (seen.usage.input or 0) >= WORTH_CACHING
    if not (
        (goes_on and worth_caching)
        or stable_system_hash(sent.prompt) == stable_system_hash(sent.parent.prompt)
    ):
        return None
    # Whole words only, since part of a key would no longer be recognised and masked.
    was, new = (re.sub(r"^…\S*|\S*…$", "…", text or "") for text in (change.before, change.after))
    difference = quoted(f"{was!r} became {new!r}")
    return Evidence(f"the system prompt changed at {change.where}: {difference}")


def no_cache_key(seen: Seen) -> Evidence | None:
    if not seen.request or seen.request.get("prompt_cache_key"):
        return None
    opening = prompt_text(seen.request, "system")
    if estimate_tokens(opening) < MISTRAL_BLOCK:
        opening += text_of(messages_of(seen.request)[:1])
    # Calls with the same key could share a cache, whether or not they are of one conversation.
    call = seen.call
    key = call.source, call.session, call.agent, call.host, call.model, hash(opening)
    earlier = seen.memory.openings.get(key)
    seen.memory.openings[key] = call.exchange
    usage = seen.usage
    if earlier is None or (usage.input or 0) < 2 * MISTRAL_BLOCK:
        return None
    hits = f"; {usage.cache_read:,} tokens were cached" if usage.cache_read is not None else ""
    return Evidence(f"it begins as call {earlier} did and has no prompt_cache_key{hits}")


def dropped_after_stream(seen: Seen) -> Evidence | None:
    call = seen.call
    if call.started is None or call.ended is None:
        return None
    kept_open = seen.reply.streamed and call.request_headers.get("connection") != "close"
    end = call.started + timedelta(seconds=call.duration or 0) if kept_open else None
    before = seen.memory.stream_ends.get((call.source, call.host))
    seen.memory.stream_ends[call.source, call.host] = end
    dropped = call.ended == "server_disconnect" and not call.status
    if dropped and before and abs(call.started - before) < REUSE_WITHIN:
        return Evidence("disconnected with no status, within a second of a stream's end")
    return None


ACROSS_CALLS: dict[str, Detector] = {
    "turn-loop": turn_loop,
    "cache-prefix-volatile": volatile_prefix,
    "mistral-prompt-cache-key": no_cache_key,
    "connection-reuse-drop": dropped_after_stream,
}
