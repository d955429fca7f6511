"""The output of `opencode export`. Session, message and step all hold tokens: one level counts."""

import re
from collections.abc import Iterator

from labkit.balance import Known
from labkit.records import Call, Part, Usage
from labkit.records.call import ToolRun
from labkit.sources.fields import moment, tokens
from labkit.sources.file import File, Json
from labkit.sources.logged import bracket, logged, parts_of, repo_of, tool_call
from labkit.wire.jsontext import dig, objects, string
from labkit.wire.known import under
from labkit.wire.usage import total

_REASONING_APART = [1, 3, 16]  # from this version on, `output` leaves it out
_HOLDERS = "info messages[] messages[].info messages[].parts[]"
# `cost` is OpenCode's own estimate, from its own price list.
KNOWN = Known(
    under(_HOLDERS, "tokens.*"),
    under(_HOLDERS, "cost content* state* metadata* summary* error* structured* format*"),
)
_USAGE = Known("input output reasoning cache.read cache.write total")


def matches(record: Json) -> bool:
    return isinstance(record.get("info"), dict) and isinstance(record.get("messages"), list)


def read(file: File) -> Iterator[Call]:
    return file.each(lambda export: calls_of(file, export), file.records())


def calls_of(file: File, export: Json) -> Iterator[Call]:
    session, messages = export["info"], list(enumerate(export["messages"]))
    file.audit({"session": {"tokens": dict.fromkeys(_USAGE.unread(session.get("tokens")), 1)}})
    return file.entries(lambda pair: calls_in(session, *pair), messages)


def nested(message: Json) -> Json:
    """A flat message of version 2, in the shape of version 1."""
    if "info" in message:
        return message
    model, parts = message.get("model"), objects(message.get("content"))
    info = {"modelID": dig(model, "id"), "providerID": dig(model, "providerID")}
    info["role"] = "assistant" if message.get("tokens") else message.get("type")
    named = [{"tool": part.get("name"), "callID": part.get("id")} | part for part in parts]
    return {"info": message | info, "parts": named}


def calls_in(session: Json, place: int, message: Json) -> Iterator[Call]:
    """In older versions one message held many steps, and its own tokens were the last step's."""
    message = nested(message)
    info, parts = message["info"], objects(message.get("parts"))
    if info.get("role") != "assistant":
        return
    ends = [n for n, part in enumerate(parts) if part.get("type") == "step-finish"]
    steps = [(parts[a:b], parts[b]) for a, b in zip([0, *ends], ends, strict=False)]
    unread = [key for level in (info, *parts) for key in _USAGE.unread(level.get("tokens"))]
    if len(steps) < 2:
        steps = [(parts, (steps[0][1] if steps else {}) | info)]
    created, parent = moment(dig(info, "time", "created")), string(session.get("parentID"))
    folder = session.get("directory") or dig(session, "location", "directory")
    project = string(folder or dig(info, "path", "root"))
    for number, (own, step) in enumerate(steps):
        usage = _usage(step.get("tokens"), session.get("version"))
        usage.add_unread(*unread)
        usage.add_caveat("side_calls_unlogged")
        aborted = dig(step, "error", "name") == "MessageAbortedError"
        error = None if aborted else dig(step, "error", "data") or step.get("error")
        call = logged(
            info.get("modelID"),
            usage,
            "aborted" if aborted else step.get("finish") or step.get("reason"),
            error and {"code": dig(error, "statusCode"), "message": dig(error, "message")},
            provider=string(info.get("providerID")),
            session=parent or string(session.get("id")),
            agent=parent and string(session.get("id")),
            agent_type=parent and string(session.get("agent") or info.get("agent")),
            project=project,
            repo=repo_of(project),
            tool_runs=tuple(_run(part) for part in own if part.get("type") == "tool"),
        )
        # A fork gives its copies new ids, but keeps their order and times.
        stamp = created.timestamp() if created else info.get("id")
        call.call_id = f"opencode:{place}.{number}:{stamp}:{usage.input}:{usage.output}"
        call.reply.parts = tuple(piece for part in own for piece in _parts(part))
        # A message is completed only after its tools have run.
        tools = [run.started for run in call.tool_runs if run.started]
        ended = max(tools) if tools else moment(dig(info, "time", "completed"))
        bracket(call, created, ended if len(steps) == 1 else None)
        yield call


def _usage(counts: Json | None, version: object) -> Usage:
    usage = Usage(
        input_uncached=tokens(counts, "input"),
        cache_read=tokens(counts, "cache.read"),
        cache_write=tokens(counts, "cache.write"),
        output=tokens(counts, "output"),
        reasoning=tokens(counts, "reasoning"),
    )
    number = [int(digits) for digits in re.findall(r"\d+", str(version))[:3]]
    gap = (tokens(counts, "total") or 0) - (usage.input or 0) - (usage.output or 0)
    by_version = not any(number) or number >= _REASONING_APART
    apart = gap > 0 if gap in (0, usage.reasoning) else by_version
    if apart or (usage.reasoning or 0) > (usage.output or 0):
        usage.output = total(usage.output, usage.reasoning)
    return usage


def _parts(part: Json) -> Iterator[Part]:
    if part.get("type") == "tool":
        yield tool_call(part.get("tool"), dig(part, "state", "input"), part.get("callID"))
    elif part.get("type") in ("text", "reasoning"):
        yield from parts_of([part])


def _run(part: Json) -> ToolRun:
    start, end = (moment(dig(part, "state", "time", edge)) for edge in ("start", "end"))
    failed = dig(part, "state", "status") == "error"
    return ToolRun(string(part.get("tool")) or "", string(part.get("callID")), start, end, failed)
