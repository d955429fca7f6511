"""Claude Code sessions. Each content block has its own line, which repeats the call's usage."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import msgspec
from msgspec import Raw

from labkit.records import COUNTS, Call, ToolCall, Usage
from labkit.records.call import ToolRun
from labkit.sources.agents import claude_lines as lines
from labkit.sources.agents.claude_lines import KNOWN as KNOWN
from labkit.sources.fields import finish_of, moment, tokens
from labkit.sources.file import File, Json, strict_json
from labkit.sources.logged import bracket, logged, parts_of, repo_of
from labkit.wire.jsontext import dig, objects, string
from labkit.wire.usage import read_usage

_OWN_TYPES = ["file-history-snapshot", "queue-operation", "custom-title", "last-prompt"]
_OWN_TYPES += ["cost-state", "api-request-route"]
_TASK_NOTICES = ("task_progress", "task_notification")  # they repeat a subagent's usage
_COUNTED = "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"


def matches(record: Json) -> bool:
    kind = record.get("type")
    if kind == "assistant" and dig(record, "message", "usage"):
        return True
    if kind in ("result", "system") and {"session_id", "subtype"} <= record.keys():
        return True  # the output of `claude -p`
    if kind is None:
        return "agentType" in record and "message" not in record  # a subagent's description
    return kind in _OWN_TYPES or bool(record.keys() & {"leafUuid", "parentUuid"})


def read(file: File) -> Iterator[Call]:
    session = _Session(file)
    yield from file.each(session.add, file.records())
    yield from session.calls()


@dataclass
class _Answer:
    call: Call
    asked: datetime | None
    answered: datetime | None
    size: int = 0
    replied_to: bool = False  # a line of the user or of a tool has come since


class _Session:
    def __init__(self, file: File) -> None:
        self.file = file
        self.project: str | None = None
        self.answers: list[_Answer] = []
        self.by_id: dict[str, _Answer] = {}
        self.by_line: dict[tuple[str, object], _Answer] = {}
        self.latest: dict[str | None, datetime | None] = {}  # each agent's last line
        self.speaking: dict[str | None, _Answer] = {}  # each agent's last answer
        self.tools: dict[str | None, ToolRun] = {}
        self.totals = lines.Totals()

    def add(self, line: Json) -> None:
        kind, message = line.get("type"), line.get("message")
        if kind in lines.TOTAL_LINES:
            times = [time for time in self.latest.values() if time]
            model = self.answers[-1].call.model if self.answers else None
            self.totals.add(line, model, max(times, default=None))
        elif kind != "assistant":  # these keys are read only on the lines that are known
            self.file.audit({"unknown_line": [dig(message, "usage"), line.get("modelUsage")]})
        if kind != "result" and "usage" in line and line.get("subtype") not in _TASK_NOTICES:
            self.file.audit({"line": {"usage": line["usage"]}})
        if not isinstance(message, dict) or kind not in ("user", "assistant"):
            return
        self.project = self.project or string(line.get("cwd"))
        agent = string(line.get("agentId") or line.get("parent_tool_use_id"))
        agent = agent or ("subagent" if line.get("isSidechain") else None)
        time = moment(line.get("timestamp"))
        if kind == "user":
            self._results(message, time)
            if agent in self.speaking:
                self.speaking[agent].replied_to = True
        elif message.get("model") != lines.SYNTHETIC:
            self._answer(line, message, agent, time)
        elif self.answers:
            last = self.answers[-1].call
            last.limits = lines.with_limit(last.limits, _content(message), time)
        self.latest[agent] = time

    def _answer(self, line: Json, message: Json, agent: str | None, time: datetime | None) -> None:
        id, uuid = string(message.get("id")), string(line.get("uuid"))
        name = id or string(line.get("requestId")) or uuid or ""
        usage, reason = _usage(message.get("usage")), string(message.get("stop_reason"))
        repeated = self.by_line.get((name, uuid)) if uuid else None
        answer = repeated or self.by_id.get(name)
        if not name or answer is None or (not repeated and _is_another(answer, usage)):
            call = logged(message.get("model"), usage, call_id=name or None, agent=agent)
            call.reply.id, call.provider = id, lines.provider_of((id or "")[:9], call.model)
            call.session = string(line.get("sessionId") or line.get("session_id"))
            call.branch = string(line.get("gitBranch"))
            answer = self.by_id[name] = _Answer(call, self.latest.get(agent), time)
            self.answers.append(answer)
        reply = answer.call.reply
        if usage and reason:
            reply.usage = _final(reply.usage, usage)
        elif not reply.raw_finish:
            reply.usage = _largest(reply.usage, usage)
        if usage and usage.unread and reply.usage:
            reply.usage.add_unread(*usage.unread.split(", "))
        if reason:
            reply.finish, reply.raw_finish = finish_of(reason), reason
        parts = list(parts_of(message.get("content")))
        if repeated and all(part in reply.parts for part in parts):
            return
        self.by_line[name, uuid] = self.speaking[agent] = answer
        answer.answered = time
        answer.size += lines.measure(_content(message))[1]
        for part in parts:
            if isinstance(part, ToolCall):
                self.tools[part.id] = ToolRun(part.name, part.id, time)
                answer.call.tool_runs += (self.tools[part.id],)
            reply.parts += (part,)

    def _results(self, message: Json, time: datetime | None) -> None:
        for block in objects(message.get("content")):
            if run := self.tools.pop(block.get("tool_use_id"), None):
                run.ended, run.failed = time, bool(block.get("is_error"))

    def calls(self) -> Iterator[Call]:
        agent_type = lines.agent_type(self.file)
        uses = Counter(answer.call.call_id for answer in self.answers)
        for place, answer in enumerate(self.answers):
            call, usage = answer.call, answer.call.reply.usage
            call.project, call.repo = self.project, repo_of(self.project)
            call.agent_type = agent_type
            bracket(call, answer.asked, answer.answered)
            if call.call_id and uses[call.call_id] > 1:  # a relay gives every reply one id
                call.call_id += f":{answer.answered or (call.session, place)}"
            if usage and lines.is_placeholder(usage.output, answer.size, call.reply.raw_finish):
                usage.add_caveat("placeholder_output")
                call.output_chars = answer.size
            yield call
        yield from self.totals.calls(self.project)


def _content(message: Json) -> Raw:
    return msgspec.Raw(strict_json(message.get("content")))


def _is_another(answer: _Answer, usage: Usage | None) -> bool:
    """Whether a line is of a new call, though it has the id of an earlier one."""
    reply = answer.call.reply
    if answer.replied_to and reply.raw_finish not in (None, "tool_use"):
        return True
    other_prompt = bool(usage and reply.usage and usage.input != reply.usage.input)
    return other_prompt and answer.replied_to


def _usage(raw: Json | None) -> Usage | None:
    for name in _COUNTED if raw else ():
        tokens(raw, name)  # raises for what is not a count
    usage = read_usage("anthropic", raw)
    if usage and len(usage.passes) == 1:
        usage.passes = ()  # it only repeats the counts
    return usage if usage and (usage.input or usage.output or usage.unread) else None


def _final(old: Usage | None, new: Usage) -> Usage | None:
    """The line with a stop reason has the last word on the input: an early one may overstate it."""
    if not (old and new.input):
        return _largest(old, new)
    new.output = max(old.output or 0, new.output or 0) if old.output else new.output
    new.add_unread(*(old.unread.split(", ") if old.unread else ()))
    return new


def _largest(old: Usage | None, new: Usage | None) -> Usage | None:
    """Early lines hold partial counts."""
    if not (old and new):
        return old or new
    for name in (*COUNTS, "cache_write_1h", "web_searches"):
        if (getattr(old, name) or 0) > (getattr(new, name) or 0):
            setattr(new, name, getattr(old, name))
    new.add_unread(*(old.unread.split(", ") if old.unread else ()))
    return new
