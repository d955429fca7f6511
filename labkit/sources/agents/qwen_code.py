"""Qwen Code sessions. Telemetry tells of every call, and the main loop's answers repeat theirs."""

from collections.abc import Iterator
from datetime import timedelta

from labkit.balance import Known
from labkit.records import Call, Part, Usage
from labkit.records.call import ToolRun
from labkit.sources.fields import amount, moment
from labkit.sources.file import File, Json
from labkit.sources.logged import bracket, logged, parts_of, repo_of, tool_call
from labkit.wire.jsontext import dig, objects, string
from labkit.wire.known import under
from labkit.wire.usage import read_usage

_EVENT_COUNTS = {
    "promptTokenCount": "input_token_count",
    "candidatesTokenCount": "output_token_count",
    "cachedContentTokenCount": "cached_content_token_count",
    "thoughtsTokenCount": "thoughts_token_count",
    "toolUsePromptTokenCount": "tool_token_count",
    "totalTokenCount": "total_token_count",
}
KNOWN = Known(
    used="usageMetadata.* " + under("systemPayload.uiEvent", " ".join(_EVENT_COUNTS.values())),
    ignored="message.parts* toolCallResult* "
    + under("systemPayload", "info* compressedHistory* snapshot* uiEvent.function_args*"),
)


def matches(record: Json) -> bool:
    parts = isinstance(dig(record, "message", "parts"), list)
    return "parentUuid" in record and (parts or "systemPayload" in record)


def read(file: File) -> Iterator[Call]:
    yield from list(file.each(Session().add, file.records()))


class Session:
    def __init__(self) -> None:
        self.told: list[Call] = []  # by telemetry, since the last answer
        self.answered: Call | None = None  # the main loop's last call
        self.previous: Json = {}
        self.tools: dict[str | None, ToolRun] = {}

    def add(self, line: Json) -> list[Call]:
        event, time = dig(line, "systemPayload", "uiEvent") or {}, moment(line.get("timestamp"))
        parts, calls = objects(dig(line, "message", "parts")), []
        if str(event.get("event.name")).endswith(".api_response"):
            calls = [_told(line, event)]
            self.told += calls
        elif line.get("usageMetadata"):
            usage = read_usage("gemini", line["usageMetadata"])
            call = next((c for c in reversed(self.told) if _same(c.reply.usage, usage)), None)
            if call is None:
                calls = [call := _call(line, line.get("model"), usage)]
                bracket(call, moment(self.previous.get("timestamp")), time)
            call.reply.usage, self.told, self.answered = usage, [], call
            call.reply.parts = tuple(piece for part in parts for piece in _pieces(part))
            call.tool_runs = tuple(ToolRun(t.name, t.id, time) for t in call.reply.tool_calls)
            self.tools.update((run.id, run) for run in call.tool_runs)
        for part in parts:
            if run := self.tools.pop(dig(part, "functionResponse", "id"), None):
                run.ended, run.failed = time, dig(line, "toolCallResult", "status") == "error"
        self.previous = line if parts else self.previous
        return calls


def _same(one: Usage | None, other: Usage | None) -> bool:
    return bool(one and other and (one.input, one.output) == (other.input, other.output))


def _told(line: Json, event: Json) -> Call:
    counts = {name: event[key] for name, key in _EVENT_COUNTS.items() if key in event}
    call = _call(line, event.get("model"), read_usage("gemini", counts))
    call.reply.id, call.agent = string(event.get("response_id")), string(event.get("subagent_name"))
    call.agent_type, call.first_token = call.agent, amount(event.get("ttft_ms"), 1000)
    call.duration, ended = amount(event.get("duration_ms"), 1000), moment(line.get("timestamp"))
    call.started = ended and ended - timedelta(seconds=call.duration or 0)
    return call


def _call(line: Json, model: object, usage: Usage | None) -> Call:
    project, name = string(line.get("cwd")), string(line.get("uuid"))
    return logged(
        model,
        usage,
        call_id=name and f"qwen:{name}",
        session=string(line.get("sessionId")),
        project=project,
        repo=repo_of(project),
        branch=string(line.get("gitBranch")),
    )


def _pieces(part: Json) -> Iterator[Part]:
    if asked := part.get("functionCall"):
        yield tool_call(asked.get("name"), asked.get("args"), asked.get("id"))
    else:
        yield from parts_of([part])
