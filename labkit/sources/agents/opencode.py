"""The output of `opencode export`. Session, message and step all hold tokens: one level counts."""

import re
from collections.abc import Iterator

from labkit.records import Call, Part, Usage
from labkit.records.call import ToolRun
from labkit.sources.fields import moment, tokens
from labkit.sources.file import File, Json
from labkit.sources.logged import bracket, logged, parts_of, tool_call
from labkit.wire.jsontext import dig, objects, string
from labkit.wire.usage import total

_REASONING_APART = [1, 3, 16]  # from this version on, `output` leaves it out


def matches(record: Json) -> bool:
    return isinstance(record.get("info"), dict) and isinstance(record.get("messages"), list)


def read(file: File) -> Iterator[Call]:
    def export(record: Json) -> Iterator[Call]:
        messages = list(enumerate(record["messages"]))
        return file.entries(lambda pair: _calls(record["info"], *pair), messages)

    return file.each(export, file.records())


def _calls(session: Json, place: int, message: Json) -> Iterator[Call]:
    """In older versions one message held many steps, and its own tokens were the last step's."""
    info, parts = message["info"], objects(message.get("parts"))
    if info.get("role") != "assistant":
        return
    ends = [n for n, part in enumerate(parts) if part.get("type") == "step-finish"]
    steps = [(parts[a:b], parts[b]) for a, b in zip([0, *ends], ends, strict=False)]
    if len(steps) < 2:
        steps = [(parts, (steps[0][1] if steps else {}) | info)]
    created, parent = moment(dig(info, "time", "created")), string(session.get("parentID"))
    for number, (own, step) in enumerate(steps):
        usage = _usage(step.get("tokens"), session.get("version"))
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
            project=string(session.get("directory") or dig(info, "path", "root")),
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
