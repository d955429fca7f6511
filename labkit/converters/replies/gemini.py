"""A reply as Gemini sends it."""

from collections.abc import Iterator

from labkit.assemblers.usage import total
from labkit.converters.replies.common import (
    Event,
    TimedPart,
    error_body,
    finish_word,
    without_nulls,
)
from labkit.records import Reasoning, Reply, ToolCall, Usage
from labkit.records.jsontext import Json


def _usage(usage: Usage | None) -> Json:
    usage = usage or Usage()
    return without_nulls(
        promptTokenCount=usage.input,
        cachedContentTokenCount=usage.cache_read,
        candidatesTokenCount=usage.output and max(0, usage.output - (usage.reasoning or 0)),
        thoughtsTokenCount=usage.reasoning,
        totalTokenCount=total(usage.input, usage.output),
    )


def _parts(parts: list[TimedPart], *, cut: bool) -> Iterator[tuple[Json, float | None]]:
    """A call arrives whole or not at all, and a signed part is never split."""
    for part, fragments in parts:
        signed, end = without_nulls(thoughtSignature=part.signature), fragments[-1][1]
        if not isinstance(part, ToolCall):
            thought = {"thought": True} if isinstance(part, Reasoning) else {}
            for text, at in fragments if cut and not signed else [(part.text, end)]:
                yield {"text": text, **thought, **signed}, at
        elif isinstance(part.arguments, dict):
            call = without_nulls(id=part.id, name=part.name) | {"args": part.arguments}
            yield {"functionCall": call, **signed}, end


def _chunk(reply: Reply, parts: list[Json], *, last: bool) -> Json:
    finish = finish_word(reply, "gemini") if last else None
    broken = any(not isinstance(call.arguments, dict) for call in reply.tool_calls)
    finish = "MALFORMED_FUNCTION_CALL" if broken and finish == "STOP" else finish
    content = {"role": "model", "parts": parts}
    return without_nulls(
        candidates=[without_nulls(index=0, content=content, finishReason=finish)],
        usageMetadata=_usage(reply.usage) if last else None,
        modelVersion=reply.model,
        responseId=reply.id,
    )


def whole_body(reply: Reply, parts: list[TimedPart]) -> Json:
    return _chunk(reply, [part for part, _ in _parts(parts, cut=False)], last=True)


def events(reply: Reply, parts: list[TimedPart]) -> Iterator[Event]:
    for part, at in _parts(parts, cut=True):
        yield _chunk(reply, [part], last=False), at
    yield _chunk(reply, [{"text": ""}], last=True), None
    if reply.finish == "error":
        yield error_body(reply, "gemini")[1], None
