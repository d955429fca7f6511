"""Claude Code sessions. Each content block has its own line, which repeats the call's usage."""

from collections.abc import Iterator
from datetime import datetime

import msgspec
from msgspec import Raw, Struct

from labkit.records import COUNTS, Call, ToolCall, Usage
from labkit.records.call import ToolRun
from labkit.sources.fields import finish_of, moment, tokens
from labkit.sources.file import File, Json
from labkit.sources.logged import bracket, logged, parts_of
from labkit.wire.jsontext import dig, loads, objects, string
from labkit.wire.usage import read_usage

SYNTHETIC = "<synthetic>"  # the model of the client's own words, such as an error notice
_OWN_TYPES = ("file-history-snapshot", "queue-operation", "custom-title", "last-prompt")
_CLOUDS = {"msg_bdrk_": "bedrock", "msg_vrtx_": "google"}
_COUNTED = "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    usage: Json | None = None
    content: Raw = Raw(b"null")


class _Line(Struct, rename="camel", gc=False):
    """Only what is named here is decoded, which skips most of a line's bytes."""

    type: str | None = None
    timestamp: str | float | None = None
    session_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    cwd: str | None = None
    request_id: object = None
    uuid: object = None
    message: _Message | str | None = None


_LINE = msgspec.json.Decoder(_Line)


def matches(record: Json) -> bool:
    kind = record.get("type")
    if kind == "assistant" and dig(record, "message", "usage"):
        return True
    return kind in _OWN_TYPES or bool(kind and record.keys() & {"leafUuid", "parentUuid"})


def read(file: File) -> Iterator[Call]:
    session = _Session()
    yield from file.each(session.add, file.records(_LINE))
    yield from session.calls()


class _Session:
    def __init__(self) -> None:
        self.project: str | None = None
        self.found: dict[object, Call] = {}
        self.times: dict[object, list[datetime | None]] = {}  # when each was asked and answered
        self.latest: dict[str | None, datetime | None] = {}  # each agent's last line
        self.tools: dict[str | None, ToolRun] = {}

    def add(self, line: _Line) -> None:
        message = line.message
        if not isinstance(message, _Message) or line.type not in ("user", "assistant"):
            return
        self.project = self.project or line.cwd
        agent = line.agent_id or ("subagent" if line.is_sidechain else None)
        time = moment(line.timestamp)
        if line.type == "user":
            self._results(message, time)
        elif message.model != SYNTHETIC:
            self._answer(line, message, agent, time)
        self.latest[agent] = time

    def _answer(
        self, line: _Line, message: _Message, agent: str | None, time: datetime | None
    ) -> None:
        name = message.id or string(line.request_id) or string(line.uuid)
        key = name or len(self.found)
        if (call := self.found.get(key)) is None:
            call = logged(message.model, _usage(message.usage), call_id=name, agent=agent)
            call.provider = provider_of((message.id or "")[:9], message.model)
            call.session = line.session_id
            self.found[key], self.times[key] = call, [self.latest.get(agent), time]
        elif message.usage != (call.reply.usage and call.reply.usage.raw):
            call.reply.usage = _largest(call.reply.usage, _usage(message.usage))
        reply, self.times[key][1] = call.reply, time
        if message.stop_reason:
            reply.finish, reply.raw_finish = finish_of(message.stop_reason), message.stop_reason
        for part in parts_of(loads(bytes(message.content))):
            if isinstance(part, ToolCall):
                self.tools[part.id] = ToolRun(part.name, part.id, time)
                call.tool_runs += (self.tools[part.id],)
            reply.parts += (part,)

    def _results(self, message: _Message, time: datetime | None) -> None:
        for block in objects(loads(bytes(message.content))) if self.tools else ():
            if run := self.tools.pop(block.get("tool_use_id"), None):
                run.ended, run.failed = time, bool(block.get("is_error"))

    def calls(self) -> Iterator[Call]:
        for key, call in self.found.items():
            call.project = self.project
            bracket(call, *self.times[key])
            yield call


def _usage(raw: Json | None) -> Usage | None:
    for name in _COUNTED if raw else ():
        tokens(raw, name)  # raises for what is not a count
    usage = read_usage("anthropic", raw)
    if usage and len(usage.passes) == 1:
        usage.passes = ()  # it only repeats the counts
    return usage


def _largest(old: Usage | None, new: Usage | None) -> Usage | None:
    """Early lines hold partial counts."""
    if not (old and new):
        return old or new
    for name in (*COUNTS, "cache_write_1h", "web_searches"):
        if (getattr(old, name) or 0) > (getattr(new, name) or 0):
            setattr(new, name, getattr(old, name))
    return new


def provider_of(id_prefix: str, model: str | None) -> str | None:
    """None for another vendor's model, which came through a gateway."""
    return _CLOUDS.get(id_prefix, "anthropic" if model and model[:6] == "claude" else None)
