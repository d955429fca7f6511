"""A reply as Anthropic Messages sends it."""

from collections.abc import Iterator

from labkit.converters.replies.common import (
    Event,
    TimedPart,
    call_id,
    error_body,
    finish_word,
    without_nulls,
)
from labkit.records import Reasoning, Reply, Text, ToolCall, Usage
from labkit.records.jsontext import Json

_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "tool_use": ("input_json_delta", "partial_json"),
}


def _usage(usage: Usage | None) -> Json:
    usage = usage or Usage()
    hour, written = usage.cache_write_1h, usage.cache_write or 0
    lifetimes = hour and {
        "ephemeral_1h_input_tokens": hour,
        "ephemeral_5m_input_tokens": written - hour,
    }
    return without_nulls(
        input_tokens=usage.input_uncached,
        cache_read_input_tokens=usage.cache_read,
        cache_creation_input_tokens=usage.cache_write,
        cache_creation=lifetimes or None,
        output_tokens=usage.output,
        output_tokens_details=without_nulls(thinking_tokens=usage.reasoning),
    )


def _block(part: Text | Reasoning | ToolCall, index: int) -> Json:
    if isinstance(part, ToolCall):
        valid = isinstance(part.arguments, dict)
        given = part.arguments if valid else {"INVALID_JSON": part.raw_arguments}
        return {"type": "tool_use", "id": call_id(part, index), "name": part.name, "input": given}
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.redacted:
        return {"type": "redacted_thinking", "data": part.signature or ""}
    return {"type": "thinking", "thinking": part.text, "signature": part.signature or ""}


def whole_body(reply: Reply, parts: list[TimedPart]) -> Json:
    return {
        "id": reply.id or "msg_converted",
        "type": "message",
        "role": "assistant",
        "model": reply.model or "",
        "content": [_block(part, index) for index, (part, _) in enumerate(parts)],
        "stop_reason": finish_word(reply, "anthropic"),
        "stop_sequence": None,
        "usage": _usage(reply.usage),
    }


def events(reply: Reply, parts: list[TimedPart]) -> Iterator[Event]:
    final = whole_body(reply, parts)
    reason = final["stop_reason"]
    yield {"type": "message_start", "message": final | {"content": [], "stop_reason": None}}, None
    for index, (part, fragments) in enumerate(parts):
        block = final["content"][index]
        empty: Json = {"text": "", "thinking": "", "signature": "", "input": {}}
        opening = {key: empty.get(key, value) for key, value in block.items()}
        yield (
            {"type": "content_block_start", "index": index, "content_block": opening},
            fragments[0][1],
        )
        delta = {"type": "content_block_delta", "index": index}
        if block["type"] in _DELTAS:
            kind, key = _DELTAS[block["type"]]
            for text, at in fragments:
                yield delta | {"delta": {"type": kind, key: text}}, at
        if signature := block.get("signature"):
            yield delta | {"delta": {"type": "signature_delta", "signature": signature}}, None
        if reason or not isinstance(part, ToolCall) or part.complete:
            yield {"type": "content_block_stop", "index": index}, None
    if reason:
        ending = {"stop_reason": reason, "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": final["usage"]}, None
        yield {"type": "message_stop"}, None
    elif reply.finish == "error":
        yield error_body(reply, "anthropic")[1], None
