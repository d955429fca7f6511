"""Qwen Code sessions. Telemetry tells of every call, and the main loop's answers repeat theirs."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import Struct, field

from labkit.assemblers.unknown_fields import KnownFields
from labkit.assemblers.usage import read_usage
from labkit.assemblers.usage_fields import under
from labkit.readers.agents.lines import Line, Lines
from labkit.readers.agents.transcript import SUBAGENT, Request, Transcript
from labkit.readers.blocks import as_injected, blocks_of_message, content_of
from labkit.readers.fields import amount
from labkit.readers.file import File, Json
from labkit.readers.logged import (
    add_caveat,
    bracket,
    logged,
    parts_of,
    repo_of,
    tool_call,
    unknown_message,
)
from labkit.readers.tools import outcome_of_response
from labkit.records import Call, Part, ToolCall, Usage
from labkit.records.block import Block
from labkit.records.call import ToolRun
from labkit.records.jsontext import dig, objects, string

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
    used="usageMetadata.* " + under("systemPayload.uiEvent", " ".join(_EVENT_COUNTS.values())),
    ignored="message.parts* toolCallResult* "
    + under("systemPayload", "info* compressedHistory* snapshot* uiEvent.function_args*"),
)


class _Line(Line, gc=False):
    """The lines that hold counts are small or few, and are read whole."""

    usageMetadata: Json | None = None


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
    told: list[Call] = []  # by telemetry, since the last answer
    speaking: dict[str | None, Call] = {}  # each agent's last call
    prompted: datetime | None = None
    tools: dict[str | None, ToolRun] = {}
    unsent: list[object] = []  # the lines since the last answer, which no summary holds
    alike: Counter[str] = field(default_factory=Counter)

    def add(self, line: _Line) -> None:
        if line.type == "tool_result":
            self.file.report_unread(line.usage_in("toolCallResult", _SUBAGENTS_SUM))
        if (
            self.file.counts_only
            and line.type in ("user", "tool_result")
            and not line.usageMetadata
        ):
            self.prompted = line.timestamp
        else:
            self._add_whole(line.whole(), line.timestamp)

    def _add_whole(self, line: Json, time: datetime | None) -> None:
        event, parts = (
            dig(line, "systemPayload", "uiEvent") or {},
            objects(dig(line, "message", "parts")),
        )
        agent, happened = _agent_of(line, event), str(event.get("event.name"))
        if happened.endswith(".api_response"):
            self._told(line, event, agent, time)
        elif happened.endswith(".tool_call"):
            self._ran(event, agent, time)
        elif line.get("usageMetadata"):
            usage = read_usage("gemini", line["usageMetadata"])
            call = next((c for c in reversed(self.told) if _same(c.reply.usage, usage)), None)
            if call is None:
                call = self._call(line, line.get("model"), usage, agent)
                call.agent_type = agent and (string(line.get("agentName")) or SUBAGENT)
                bracket(call, self.prompted, time)
            call.reply.usage, self.told, self.speaking[agent] = usage, [], call
        if line.get("usageMetadata") or (line.get("type") == "assistant" and agent):
            self._extend(agent, [piece for part in parts for piece in _pieces(part)], time)
        for part in parts:
            if run := self.tools.pop(dig(part, "functionResponse", "id"), None):
                _finish(run, part["functionResponse"], line.get("toolCallResult") or {}, time)
        self.prompted = time if parts else self.prompted
        if self.transcript:
            self._tell(self.transcript, line, agent, time)
        if line.get("provenance") == "real_user" and parts and line.get("type") != "user":
            raise ValueError(unknown_message(line.get("type")))

    def _told(self, line: Json, event: Json, agent: str | None, ended: datetime | None) -> None:
        counts = {name: event[key] for name, key in _EVENT_COUNTS.items() if key in event}
        call = self._call(line, event.get("model"), read_usage("gemini", counts), agent)
        call.reply.id = string(event.get("response_id"))
        call.agent_type = agent and (string(event.get("subagent_name")) or SUBAGENT)
        call.first_token = amount(event.get("ttft_ms"), 1000)
        call.duration = amount(event.get("duration_ms"), 1000)
        call.started = ended and ended - timedelta(seconds=call.duration or 0)
        if agent:
            self.speaking[agent] = call
        self.told.append(call)

    def _call(self, line: Json, model: object, usage: Usage | None, agent: str | None) -> Call:
        project, name = string(line.get("cwd")), string(line.get("uuid"))
        if agent and usage:  # its own log repeats the call, and the two share only the counts
            self.alike[name := f"{agent}:{usage.input}:{usage.output}"] += 1
            name += f":{self.alike[name]}"
        call = logged(
            model,
            usage,
            call_id=name and f"qwen:{name}",
            session=string(line.get("sessionId")),
            agent=agent,
            project=project,
            repo=repo_of(project),
            branch=string(line.get("gitBranch")),
        )
        self.calls.append(call)
        return call

    def _extend(self, agent: str | None, parts: list[Part], time: datetime | None) -> None:
        if call := self.speaking.get(agent):
            runs = [ToolRun(p.name, p.id, time) for p in parts if isinstance(p, ToolCall)]
            call.reply.parts += tuple(parts)
            call.tool_runs += tuple(runs)
            self.tools.update((run.id, run) for run in runs)

    def _ran(self, event: Json, agent: str | None, time: datetime | None) -> None:
        """Telemetry is all that the parent's log holds of a subagent's tools."""
        id = string(event.get("call_id"))
        if agent and id not in self.tools:
            asked = tool_call(event.get("function_name"), event.get("function_args"), id)
            self._extend(agent, [asked], time)
        if run := self.tools.get(id):
            _finish(run, {}, event, time)

    def _tell(
        self, transcript: Transcript, line: Json, agent: str | None, time: datetime | None
    ) -> None:
        own, transcript.measure.time = string(line.get("agentId")), time
        if not transcript.move_to(string(line.get("uuid")), string(line.get("parentUuid")), own):
            return
        self.unsent.append(line.get("uuid"))
        if agent != own:  # a subagent's telemetry
            transcript.move_to(agent=agent)
            if not transcript.line.request:
                transcript.start(Request(), time)
        is_answer = line.get("usageMetadata") or line.get("type") == "assistant" or agent != own
        if is_answer and agent in self.speaking:
            transcript.reply(self.speaking[agent])
            self.unsent = [] if agent == own else self.unsent
        elif history := objects(dig(line, "systemPayload", "compressedHistory")):
            for call in self.told[-1:]:
                transcript.aside(call)
            summary = Block("summary", content_of(history[0])[0])
            rest = (block for message in history[1:] for block in blocks_of_message(message))
            transcript.compact([summary, *map(as_injected, rest)], self.unsent)
        elif message := line.get("message"):
            blocks = blocks_of_message(message)
            is_typed = line.get("type") == "user" and line.get("provenance") in (None, "real_user")
            transcript.add_message(blocks if is_typed else list(map(as_injected, blocks)), time)


def _agent_of(line: Json, event: Json) -> str | None:
    """A subagent's prompts have ids such as SESSION#AGENT#ROUND."""
    named = line.get("agentId") or event.get("subagent_id")
    prompt = str(event.get("prompt_id")).split("#")
    return string(named or (len(prompt) == 3 and prompt[1]) or event.get("subagent_name"))


def _finish(run: ToolRun, answer: Json, facts: Json, time: datetime | None) -> None:
    """Telemetry comes first, with the times, and then the result."""
    outcome = outcome_of_response(run.name, facts.get("status"), dig(answer, "response"))
    kind = facts.get("errorType") or facts.get("error_type")
    if kind == "execution_denied" or facts.get("decision") == "reject" or run.outcome == "denied":
        outcome = "denied"
    took = facts.get("durationMs", facts.get("duration_ms"))
    run.end(run.ended or time, outcome, amount(took, 1000))


def _same(one: Usage | None, other: Usage | None) -> bool:
    return bool(one and other and (one.input, one.output) == (other.input, other.output))


def _pieces(part: Json) -> Iterator[Part]:
    if asked := part.get("functionCall"):
        yield tool_call(asked.get("name"), asked.get("args"), asked.get("id"))
    else:
        yield from parts_of([part])
