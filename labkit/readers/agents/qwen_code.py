"""Qwen Code sessions. Telemetry tells of every call, and the main loop's answers repeat theirs."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct, field

from labkit.assemblers.unknown_fields import KnownFields
from labkit.assemblers.usage import read_usage
from labkit.readers.agents.lines import Count, Line, Lines
from labkit.readers.agents.transcript import SUBAGENT, Request, Transcript
from labkit.readers.blocks import as_injected, blocks_of_message, content_of
from labkit.readers.fields import amount, objects_at, text_at, value_at
from labkit.readers.file import File, Json
from labkit.readers.logged import (
    add_caveat,
    logged,
    logged_reply,
    parts_of,
    repo_of,
    set_times,
    tool_call,
    unknown_message,
)
from labkit.readers.tools import outcome_of_response
from labkit.records import Call, Usage
from labkit.records.block import Block
from labkit.records.call import ToolRun
from labkit.records.jsontext import dig, string

_EVENT_COUNTS = {
    "promptTokenCount": "input_token_count",
    "candidatesTokenCount": "output_token_count",
    "cachedContentTokenCount": "cached_content_token_count",
    "thoughtsTokenCount": "thoughts_token_count",
    "toolUsePromptTokenCount": "tool_token_count",
    "totalTokenCount": "total_token_count",
}
_SUBAGENTS_SUM = "toolCallResult.resultDisplay.executionSummary"  # it repeats their telemetry
KNOWN = KnownFields(
    used="usageMetadata.* systemPayload.uiEvent."
    "{input,output,cached_content,thoughts,tool,total}_token_count",
    ignored="message.parts* toolCallResult* "
    "systemPayload.{info,compressedHistory,snapshot,uiEvent.function_args,uiEvent.response_text}*",
)


class _Event(Struct, gc=False):
    """A telemetry event. Here and in a line, a label of the wrong type must not cost the counts."""

    name: str = field(default="", name="event.name")
    model: Any = None
    response_id: Any = None
    prompt_id: Any = None
    subagent_id: str | None = None
    subagent_name: Any = None
    call_id: str | None = None
    ttft_ms: Any = None
    duration_ms: Any = None
    error_message: Any = None
    error: Any = None  # the same, in older versions
    error_type: Any = None
    input_token_count: Count = None
    output_token_count: Count = None
    cached_content_token_count: Count = None
    thoughts_token_count: Count = None
    tool_token_count: Count = None
    total_token_count: Count = None

    @property
    def is_failure(self) -> bool:
        return self.name.endswith(".api_error") and "Abort" not in str(self.error_type)


class _Payload(Struct, gc=False):
    uiEvent: _Event | None = None


class _Function(Struct, gc=False):
    id: str | None = None


class _Part(Struct, gc=False):
    functionCall: _Function | None = None


class _Message(Struct, gc=False):
    parts: list[_Part] | None = None


class _Line(Line, gc=False):
    uuid: str | None = None
    sessionId: Any = None
    cwd: Any = None
    gitBranch: Any = None
    agentId: str | None = None
    agentName: Any = None
    provenance: Any = None
    model: Any = None
    usageMetadata: Json | None = None
    message: _Message | None = None
    systemPayload: _Payload | None = None


_LINES = Lines(_Line, KNOWN)


def matches(record: Json) -> bool:
    parts = isinstance(dig(record, "message", "parts"), list)
    return "parentUuid" in record and (parts or "systemPayload" in record)


def read(file: File, transcript: Transcript | None = None) -> Iterator[Call]:
    session = _Session(file, transcript)
    _LINES.read(file, session.add, check=not transcript)
    add_caveat(session.calls, "side_calls_unlogged")
    yield from session.calls


class _Session(Struct):
    file: File
    transcript: Transcript | None
    calls: list[Call] = []
    in_telemetry: list[Call] = []  # since the last answer
    last_call: dict[str | None, Call] = {}  # by agent
    prompted: datetime | None = None
    tool_ids: set[str | None] = set()  # of the tool calls that are counted
    tools: dict[str | None, ToolRun] = {}
    unsent: list[object] = []  # the lines since the last answer, which no summary holds
    same_counts: Counter[str] = field(default_factory=Counter)

    def add(self, line: _Line) -> None:
        event = (line.systemPayload and line.systemPayload.uiEvent) or _Event()
        parts, agent = (line.message and line.message.parts) or [], _agent_of(line, event)
        if line.type == "tool_result":
            self.file.report_unread(line.usage_in("toolCallResult", _SUBAGENTS_SUM))
        if event.name.endswith(".api_response") or event.is_failure:
            self._add_telemetry(line, event, agent)
        elif line.usageMetadata:
            self._add_answer(line, agent)
        # The call whose reply this line shows. Of a subagent's tools its parent has only telemetry.
        call, tool_ids = None, [part.functionCall.id for part in parts if part.functionCall]
        if line.usageMetadata or (line.type == "assistant" and agent):
            call = self.last_call.get(agent)
        elif agent and event.name.endswith(".tool_call") and event.call_id not in self.tool_ids:
            call, tool_ids = self.last_call.get(agent), [event.call_id]
        if call:
            call.tool_call_count = (call.tool_call_count or 0) + len(tool_ids)
            self.tool_ids.update(tool_ids)
        if not self.file.counts_only:
            self._add_text(line.whole(), event, call, line.timestamp)
        if self.transcript:
            self._transcribe(self.transcript, line, agent, has_failed=event.is_failure)
        self.prompted = line.timestamp if parts else self.prompted
        if line.provenance == "real_user" and parts and line.type != "user":
            raise ValueError(unknown_message(line.type))

    def _add_telemetry(self, line: _Line, event: _Event, agent: str | None) -> None:
        counts = {name: getattr(event, key) for name, key in _EVENT_COUNTS.items()}
        stated = {name: count for name, count in counts.items() if count is not None}
        call = self._call(line, event.model, read_usage("gemini", stated), agent)
        if event.is_failure:
            error = event.error_message or event.error or "unknown"
            call.reply = logged_reply(call.model, None, error=error)
        call.reply.id = string(event.response_id) or None
        call.agent_type = agent and (string(event.subagent_name) or SUBAGENT)
        call.first_token = amount(event.ttft_ms, 1000)
        call.duration = amount(event.duration_ms, 1000)
        call.started = line.timestamp and line.timestamp - timedelta(seconds=call.duration or 0)
        if agent or event.is_failure:
            self.last_call[agent] = call
        if not event.is_failure:
            self.in_telemetry.append(call)

    def _add_answer(self, line: _Line, agent: str | None) -> None:
        usage = read_usage("gemini", line.usageMetadata)
        call = next((c for c in reversed(self.in_telemetry) if _same(c.reply.usage, usage)), None)
        if call is None:
            call = self._call(line, line.model, usage, agent)
            call.agent_type = agent and (string(line.agentName) or SUBAGENT)
            set_times(call, self.prompted, line.timestamp)
        call.reply.usage, self.in_telemetry, self.last_call[agent] = usage, [], call

    def _call(self, line: _Line, model: object, usage: Usage | None, agent: str | None) -> Call:
        name, project = line.uuid or None, string(line.cwd)
        if agent and usage:  # its own log repeats the call, and the two share only the counts
            self.same_counts[name := f"{agent}:{usage.input}:{usage.output}"] += 1
            name += f":{self.same_counts[name]}"
        call = logged(
            model,
            usage,
            call_id=name and f"qwen:{name}",
            session=string(line.sessionId),
            agent=agent,
            project=project,
            repo=repo_of(project),
            branch=string(line.gitBranch),
        )
        self.calls.append(call)
        return call

    def _add_text(
        self, line: Json, event: _Event, call: Call | None, time: datetime | None
    ) -> None:
        """Add to the reply of `call`, and end the tool runs that the line tells of."""
        parts, facts = objects_at(line, "message.parts"), dig(line, "systemPayload", "uiEvent")
        if is_run := event.name.endswith(".tool_call"):
            parts = [{"functionCall": facts}]
        for part in parts:
            if call and (asked := part.get("functionCall")):
                tool = tool_call(asked)
                self.tools[tool.id] = ToolRun(tool.name, tool.id, time)
                call.reply.parts += (tool,)
                call.tool_runs += (self.tools[tool.id],)
            elif (result := part.get("functionResponse")) and result.get("id") in self.tools:
                _finish(
                    self.tools.pop(result.get("id")), result, line.get("toolCallResult") or {}, time
                )
            elif call:
                call.reply.parts += tuple(parts_of([part]))
        if is_run and (run := self._run_of(event, facts)):
            _finish(run, {"response": {"error": facts.get("error")}}, facts, time)

    def _run_of(self, event: _Event, facts: Json) -> ToolRun | None:
        """Older versions name no tool call, so it is the last answer's next one of that tool."""
        if event.call_id in self.tools or None not in self.last_call:
            return self.tools.get(event.call_id)
        waiting = (run for run in self.last_call[None].tool_runs if not run.ended)
        return next((run for run in waiting if run.name == facts.get("function_name")), None)

    def _transcribe(
        self, transcript: Transcript, line: _Line, agent: str | None, *, has_failed: bool
    ) -> None:
        whole, own = line.whole(), line.agentId or None
        if not transcript.move_to(line.uuid, text_at(whole, "parentUuid"), own, line.timestamp):
            return
        self.unsent.append(line.uuid)
        if agent != own:  # a subagent's telemetry
            transcript.move_to(agent=agent, time=line.timestamp)
            if not transcript.line.request:
                transcript.start(Request())
        is_answer = line.usageMetadata or line.type == "assistant" or agent != own or has_failed
        if is_answer and agent in self.last_call:
            transcript.reply(self.last_call[agent])
            self.unsent = [] if agent == own else self.unsent
        elif history := objects_at(whole, "systemPayload.compressedHistory"):
            for call in self.in_telemetry[-1:]:
                transcript.aside(call)
            summary = Block("summary", content_of(history[0])[0])
            rest = (block for message in history[1:] for block in blocks_of_message(message))
            transcript.compact([summary, *map(as_injected, rest)], self.unsent)
        elif message := whole.get("message"):
            blocks = blocks_of_message(message)
            is_typed = line.type == "user" and line.provenance in (None, "real_user")
            transcript.add_message(blocks if is_typed else list(map(as_injected, blocks)))


def _agent_of(line: _Line, event: _Event) -> str | None:
    """A subagent's prompts have ids such as SESSION#AGENT#ROUND."""
    prompt = str(event.prompt_id).split("#")
    in_prompt = prompt[1] if len(prompt) == 3 else None
    return string(line.agentId or event.subagent_id or in_prompt or event.subagent_name)


def _finish(run: ToolRun, answer: Json, facts: Json, time: datetime | None) -> None:
    """Telemetry comes first, with the times, and then the result."""
    outcome = outcome_of_response(run.name, facts.get("status"), dig(answer, "response"))
    kind = value_at(facts, "errorType", "error_type")
    if kind == "execution_denied" or facts.get("decision") == "reject" or run.outcome == "denied":
        outcome = "denied"
    took = facts.get("durationMs", facts.get("duration_ms"))
    run.end(run.ended or time, outcome, amount(took, 1000))


def _same(one: Usage | None, other: Usage | None) -> bool:
    return bool(one and other and (one.input, one.output) == (other.input, other.output))
