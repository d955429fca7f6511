"""A reply as Chat Completions sends it."""

from collections.abc import Iterator

from labkit.converters.replies.common import (
    Event,
    TimedPart,
    call_id,
    error_body,
    finish_word,
    without_nulls,
)
from labkit.records import Reasoning, Reply, ToolCall, Usage
from labkit.records.jsontext import Json


def openai_usage(usage: Usage | None, prompt: str, output: str) -> Json | None:
    """Chat and Responses count alike, under different names."""
    if usage is None:
        return None
    total = None if usage.input is None or usage.output is None else usage.input + usage.output
    counts = {
        f"{prompt}_tokens": usage.input,
        f"{output}_tokens": usage.output,
        "total_tokens": total,
        f"{prompt}_tokens_details": without_nulls(
            cached_tokens=usage.cache_read, cache_write_tokens=usage.cache_write
        ),
        f"{output}_tokens_details": without_nulls(reasoning_tokens=usage.reasoning),
    }
    return without_nulls(**counts)


def _envelope(reply: Reply, kind: str) -> Json:
    return {
        "object": kind,
        "created": int(reply.created or 0),
        "id": reply.id or "chatcmpl-converted",
        "model": reply.model or "",
    }


def _finish(reply: Reply) -> str | None:
    return "stop" if reply.finish == "refusal" and reply.refusal else finish_word(reply, "chat")


def _call(call: ToolCall, index: int, arguments: str) -> Json:
    signed = {"google": {"thought_signature": call.signature}} if call.signature else None
    function = {"name": call.name, "arguments": arguments}
    return without_nulls(
        id=call_id(call, index), type="function", function=function, extra_content=signed
    )


def whole_body(reply: Reply, parts: list[TimedPart]) -> Json:
    calls = [_call(call, n, call.raw_arguments) for n, call in enumerate(reply.tool_calls)]
    message = {"role": "assistant", "content": reply.text or None, "refusal": reply.refusal}
    message |= without_nulls(reasoning_content=reply.reasoning or None, tool_calls=calls or None)
    choice = {"index": 0, "message": message, "finish_reason": _finish(reply)}
    usage = openai_usage(reply.usage, "prompt", "completion")
    return _envelope(reply, "chat.completion") | without_nulls(choices=[choice], usage=usage)


def events(reply: Reply, parts: list[TimedPart]) -> Iterator[Event]:
    envelope = _envelope(reply, "chat.completion.chunk")

    def chunk(finish: str | None = None, **delta: object) -> Json:
        return envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk(role="assistant"), None
    index = -1
    for part, fragments in parts:
        if isinstance(part, ToolCall):
            index += 1
            yield chunk(tool_calls=[{"index": index, **_call(part, index, "")}]), fragments[0][1]
        for text, at in fragments:
            if not text:
                continue
            if isinstance(part, ToolCall):
                yield chunk(tool_calls=[{"index": index, "function": {"arguments": text}}]), at
            elif isinstance(part, Reasoning):
                yield chunk(reasoning_content=text), at
            else:
                yield chunk(content=text), at
    if reply.refusal:
        yield chunk(refusal=reply.refusal), None
    if finish := _finish(reply):
        yield chunk(finish), None
    if usage := openai_usage(reply.usage, "prompt", "completion"):
        yield envelope | {"choices": [], "usage": usage}, None
    if reply.finish != "incomplete":
        yield ("[DONE]" if finish else error_body(reply, "chat")[1]), None
