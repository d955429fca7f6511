"""Gemini CLI sessions: one object with `messages`, or a header and then a message a line."""

from collections.abc import Iterator
from datetime import datetime

from labkit.balance import Known
from labkit.records import Call, Reasoning, Usage
from labkit.records.call import ToolRun
from labkit.sources.fields import moment, tokens
from labkit.sources.file import File, Json
from labkit.sources.logged import bracket, logged, parts_of, tool_call
from labkit.wire.jsontext import dig, objects, string
from labkit.wire.known import under
from labkit.wire.usage import total

_MESSAGES = ". messages[] $set.messages[]"
KNOWN = Known(
    under(_MESSAGES, "tokens.*"), under(_MESSAGES, "content* toolCalls* thoughts*") + "$patch*"
)
_USAGE = Known("input cached tool output thoughts", "total")
_UNIQUE = 32  # characters of an id that no other session has, unless it imported the message


def matches(record: Json) -> bool:
    header = "sessionId" in record and record.keys() & {"projectHash", "startTime", "messages"}
    return bool(header) or (record.get("type") == "gemini" and "tokens" in record)


def read(file: File) -> Iterator[Call]:
    """A message is written again when it changes. One that was rewound was billed all the same."""
    header: Json = {}
    calls: dict[object, Call] = {}
    asked: dict[object, datetime | None] = {}
    latest: datetime | None = None

    def add(message: Json) -> None:
        nonlocal latest
        key = header.get("sessionId"), message.get("id") or len(asked)
        time, start = moment(message.get("timestamp")), asked.setdefault(key, latest)
        if message.get("tokens"):
            calls[key] = call = call_of(message, header, time)
            bracket(call, start, time)
            time = max((run.ended for run in call.tool_runs if run.ended), default=time)
        latest = time or latest

    def record(line: Json) -> Iterator[Call] | None:
        if "sessionId" in line:
            header.update(line, messages=None)
        if messages := line.get("messages") or dig(line, "$set", "messages"):
            return file.entries(add, messages)
        return add(line) if "type" in line else None  # type: ignore[func-returns-value]

    yield from file.each(record, file.records())
    yield from calls.values()


def call_of(message: Json, header: Json, time: datetime | None) -> Call:
    names = ("input", "cached", "tool", "output", "thoughts")
    prompt, cached, tool, output, thoughts = (tokens(message["tokens"], name) for name in names)
    usage = Usage(
        input_uncached=total(prompt and max(0, prompt - (cached or 0)), tool),
        cache_read=cached,
        output=total(output, thoughts),
        reasoning=thoughts,
    )
    usage.add_unread(*_USAGE.unread(message["tokens"]))
    usage.add_caveat("side_calls_unlogged")
    session, name = string(header.get("sessionId")), string(message.get("id"))
    tools = objects(message.get("toolCalls"))
    call = logged(
        message.get("model"),
        usage,
        provider="google",
        call_id=name and f"gemini:{session if len(name) < _UNIQUE else ''}:{name}",
        session=session,
        project=(string(header.get("projectHash")) or "")[:12] or None,
    )
    parts = [tool_call(tool.get("name"), tool.get("args"), tool.get("id")) for tool in tools]
    call.tool_runs = tuple(
        ToolRun(p.name, p.id, time, moment(tool.get("timestamp")), tool.get("status") == "error")
        for p, tool in zip(parts, tools, strict=True)
    )
    ideas = (string(thought.get("description")) for thought in objects(message.get("thoughts")))
    reasoning = [Reasoning(text) for text in ideas if text]
    call.reply.parts = (*reasoning, *parts_of(message.get("content")), *parts)
    return call
