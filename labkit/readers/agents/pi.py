"""Pi sessions. Entries form a tree, and the calls on abandoned branches were billed too."""

import re
from collections.abc import Iterator
from itertools import filterfalse
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from labkit.assemblers.unknown_fields import KnownFields, hidden_usage, may_hold_usage
from labkit.assemblers.usage import check_total
from labkit.readers.agents.lines import Count, Counts, Line, Lines
from labkit.readers.agents.transcript import SUBAGENT, Request, Transcript
from labkit.readers.blocks import content_of
from labkit.readers.fields import amount, moment, objects_at, text_at, value_at
from labkit.readers.file import File, Json, strict_json
from labkit.readers.logged import (
    add_caveat,
    logged_reply,
    parts_of,
    repo_of,
    set_times,
    unknown_message,
)
from labkit.readers.tools import outcome_of
from labkit.records import Call, Usage
from labkit.records.block import Block
from labkit.records.call import ToolRun
from labkit.records.jsontext import dig, loads, string

# Extensions keep what they like under `details` and `data`, which are searched for usage.
KNOWN = KnownFields(
    "usage.* message.usage.*",
    "message.content* message.details* details* data* tokensBefore message.tokensBefore "
    "summary* content* message.api*",
)
# `cost` is Pi's own estimate, from its own price list. The others repeat or break down a count.
_USAGE = KnownFields(
    "input output cacheRead cacheWrite cacheWrite1h reasoning totalTokens",
    "cost cost.* turns contextTokens cacheWrite5m reasoningTokens",
)
_encode = msgspec.json.encode  # it writes a float as `str` does, in a quarter of the time
_is_total = re.compile("(?i)total|^(usage|cost|tokens)").search
# These repeat the text that a tool read or printed, which may be another log.
_is_output = re.compile(r"\.(truncation\.content|displayContent)").search


class _Counts(Counts, gc=False):
    known = _USAGE
    input: Count = None
    output: Count = None
    cacheRead: Count = None
    cacheWrite: Count = None
    cacheWrite1h: Count = None
    reasoning: Count = None
    totalTokens: Count = None
    turns: Count = None  # how many calls a subagent's sum holds


class _Content(Struct, gc=False):
    type: str = "text"
    text: Any = None
    thinking: Any = None
    id: Any = None
    name: Any = None
    arguments: Any = None


class _Message(Struct, gc=False):
    role: str | None = None
    content: str | list[_Content] | None = None
    timestamp: Any = None
    provider: str | None = None
    model: str | None = None
    responseModel: str | None = None
    responseId: str | None = None
    stopReason: str | None = None
    errorMessage: Any = None
    usage: _Counts | None = None
    toolCallId: str | None = None
    toolName: str | None = None
    isError: Any = None
    durationMs: Any = None
    details: Raw = Raw()


class _Entry(Line, gc=False):
    id: str | None = None
    parentId: str | None = None
    message: _Message | None = None
    usage: Json | None = None


_LINES = Lines(_Entry, KNOWN)


def matches(record: Json) -> bool:
    if record.get("type") == "session":
        return "id" in record and "cwd" in record
    return record.get("type") == "message" and dig(record, "message", "stopReason") is not None


def read(file: File, transcript: Transcript | None = None) -> Iterator[Call]:
    session = _Session(file, transcript)
    _LINES.read(file, session.add, check=not transcript)
    if session.lacks_a_summary:
        add_caveat(session.calls, "compactions_unlogged")
    yield from session.calls


class _Session(Struct):
    file: File
    transcript: Transcript | None
    calls: list[Call] = []
    session: str | None = None
    project: str | None = None
    # The last answer, whose model also writes a compaction.
    latest: _Message = field(default_factory=_Message)
    tools: dict[str | None, ToolRun] = {}
    lacks_a_summary: bool = False  # older versions log no counts for the call that wrote it
    entries: int = 0

    def add(self, entry: _Entry) -> None:
        # The first version has no ids, and names an entry by its place in the file.
        line, self.entries = entry.id or self.entries, self.entries + 1
        if self.transcript and not self.transcript.move_to(
            line, entry.parentId, time=entry.timestamp
        ):
            return
        if entry.type != "message" or not (message := entry.message):
            self._add_other(entry, entry.whole())
            return
        self._add_message(entry, message, entry.checked and entry.checked.get("message"))
        if message.role == "assistant":
            self.latest = message
        elif message.usage:  # model work inside a tool, which covers any in its details
            self._add_sum(entry, entry.whole("message"), message.toolName or "tool")
        elif message.details and may_hold_usage(details := bytes(message.details)):
            self._add_hidden(entry, loads(details), "message.details", message.toolCallId)
        if entry.usage:
            self._add_sum(entry, entry.whole(), None)

    def _add_message(
        self, entry: _Entry, message: _Message, whole: Json | None, agent: str | None = None
    ) -> None:
        """`whole` is the same message, where it may hold more than the struct does."""
        transcript, time, blocks = self.transcript, entry.timestamp, message.content or []
        if isinstance(blocks, str):
            blocks = [_Content(text=blocks)]
        if message.role == "assistant":
            call = self._call(entry, message, whole and whole.get("usage"), agent)
            tools = [block for block in blocks if block.type == "toolCall"]
            call.tool_call_count = len(tools)
            if self.file.counts_only:
                return
            call.tool_runs = tuple(ToolRun(string(t.name) or "", string(t.id), time) for t in tools)
            self.tools.update((run.id, run) for run in call.tool_runs)
            if message.stopReason in ("aborted", "error"):  # Pi then runs none of its tools
                for run in call.tool_runs:
                    run.end(None, "interrupted")
            if transcript:
                transcript.reply(call, filter(None, map(_reply_block, blocks)))
            else:
                call.reply.parts = tuple(parts_of(dig(whole, "content")))
        elif not self.file.counts_only:
            text = "\n".join(block.text for block in blocks if isinstance(block.text, str))
            if ran := self.tools.pop(message.toolCallId, None):
                outcome = outcome_of(ran.name, text, error=bool(message.isError))
                ran.end(time, outcome, amount(message.durationMs, 1000))
            media = sum(block.type == "image" for block in blocks)
            if transcript and message.role == "toolResult":
                result = Block("tool_result", text, message.toolName, message.toolCallId, media)
                transcript.enter([result])
            elif transcript and message.role == "user":
                transcript.add_message([Block("user", text, media=media)])
            elif transcript:
                _transcribe_other(transcript, whole or entry.whole("message"))

    def _add_other(self, entry: _Entry, whole: Json) -> None:
        if entry.type == "session":
            self.session, self.project = entry.id, text_at(whole, "cwd")
        transcript = self.transcript
        if entry.usage:
            call = self._add_sum(entry, whole, None)
            call.requests = 1
            if transcript:
                transcript.aside(call)
        else:
            is_summary = entry.type in ("compaction", "branch_summary")
            self.lacks_a_summary |= is_summary and not whole.get("fromHook")
            for key in sorted(whole.keys() & ("details", "data")):
                self._add_hidden(entry, whole[key], key, None)
        if transcript:
            summary = [Block("summary", text)] if (text := text_at(whole, "summary")) else []
            if entry.type == "compaction":
                first = value_at(whole, "firstKeptEntryId", "firstKeptEntryIndex")
                transcript.compact(summary, transcript.lines_from(first))
            elif entry.type == "custom_message":
                _transcribe_other(transcript, whole)
            else:
                transcript.enter(summary)
        message = entry.message  # one without Pi's own keys is of a log that was joined to this
        if message and (message.role == "user" or message.stopReason or message.toolCallId):
            raise ValueError(unknown_message(entry.type))

    def _add_hidden(self, entry: _Entry, data: Any, path: str, cause: str | None) -> None:
        """Bill the subagents that an extension's data tells of, and report any other usage."""
        subagents = _subagents(data)
        for number, subagent in enumerate(subagents):
            agent, start = f"{cause or entry.id}:{number}", len(self.calls)
            messages = objects_at(subagent, "messages")
            if _account_for(messages, subagent):
                self._add_subagent(messages, agent, cause)
            else:
                call = self._add_sum(entry, subagent, agent)
                run = subagent.get("sessionFile") or f"{agent}:{call.started}"
                call.call_id = f"pi:{run}:{subagent['usage'].get('output')}"
            for call in self.calls[start:]:
                call.agent_type = text_at(subagent, "agent") or SUBAGENT
            add_caveat(self.calls[start:], "may_repeat_others")
            for each in messages:  # it may have had subagents of its own
                if details := each.get("details"):
                    self._add_hidden(entry, details, path, text_at(each, "toolCallId"))
            subagent.clear()  # so that it is not reported below
        if subagents and isinstance(data, dict):  # its totals only repeat theirs
            data = {key: value for key, value in data.items() if not _is_total(key)}
        self.file.report_unread(filterfalse(_is_output, hidden_usage(data, path, costs=True)))

    def _add_subagent(self, messages: list[Json], agent: str, cause: str | None) -> None:
        if transcript := self.transcript:
            transcript.move_to(agent=agent, time=transcript.measure.time)
            transcript.start(Request(cause=cause))
        for whole in messages:
            message = _decoded(whole)
            entry = _Entry(timestamp=moment(message.timestamp), id=message.responseId or agent)
            if transcript:
                transcript.measure.time = entry.timestamp
            self._add_message(entry, message, whole, agent)

    def _add_sum(self, entry: _Entry, whole: Json, agent: str | None) -> Call:
        """Counts that stand on no answer. Their model is the last answer's unless they name one."""
        message = _decoded({key: whole.get(key) for key in ("provider", "model", "usage")})
        if not message.model or message.model == self.latest.model:
            message.model = self.latest.model
            message.provider = message.provider or self.latest.provider
        elif not message.provider and "/" in message.model:
            message.provider, _, message.model = message.model.partition("/")
        call = self._call(entry, message, whole["usage"], agent)
        call.agent_type, call.requests = agent, (message.usage or _Counts()).turns
        return call

    def _call(self, entry: _Entry, message: _Message, raw: Json | None, agent: str | None) -> Call:
        counts, reason, written = message.usage or _Counts(), message.stopReason, entry.timestamp
        usage = Usage(
            input_uncached=counts.input,
            cache_read=counts.cacheRead,
            cache_write=counts.cacheWrite,
            cache_write_1h=counts.cacheWrite1h,
            output=counts.output,
            reasoning=counts.reasoning,
        )
        if raw:
            usage.add_unread(*_USAGE.unread(raw))
        prompt = usage.input
        if counts.totalTokens != (prompt or 0) + (counts.output or 0):
            check_total(usage, counts.totalTokens, "totalTokens")
        model = message.responseModel or message.model or None
        error = reason == "error" and (message.errorMessage or reason)
        call = Call(
            origin="logged",
            model=model,
            reply=logged_reply(model, usage, reason or None, error),
            provider=message.provider or None,
            session=self.session,
            agent=agent,
            project=self.project,
            repo=repo_of(self.project),
        )
        if written:
            # A fork copies entries with their ids and times. An id alone is too short to be unique.
            call.call_id = f"pi:{entry.id}:{_encode(written.timestamp()).decode()}:{prompt}"
        call.reply.id = message.responseId or None
        set_times(call, moment(message.timestamp), written)
        self.calls.append(call)
        return call


def _decoded(message: Json) -> _Message:
    return msgspec.json.decode(strict_json(message), type=_Message, strict=False)


def _subagents(data: Any) -> list[Json]:
    """The objects that have usage in Pi's own names, or messages that do.

    A total gives way to the parts that make it up, since they name their models, and is taken out.
    """
    parts = []
    if isinstance(data, list):
        for inner in data:
            parts += _subagents(inner)
    elif isinstance(data, dict):
        for key, inner in data.items():
            if key != "messages" and isinstance(inner, (dict, list)):
                parts += _subagents(inner)
        if "messages" in data:
            if any(map(_output, [data, *objects_at(data, "messages")])):
                return [data]
        elif _output(data):
            if not _account_for(parts, data):
                return [data]
            del data["usage"]
            for part in parts:
                part.setdefault("agent", data.get("agent"))
    return parts


def _account_for(parts: list[Json], total: Json) -> bool:
    return sum(map(_output, parts)) >= (_output(total) or 1)


def _output(holder: Json) -> Any:
    return dig(holder, "usage", "output") or 0


def _reply_block(block: _Content) -> Block | None:
    if block.type == "toolCall":
        arguments = strict_json(block.arguments or {}).decode()
        return Block("assistant", arguments, string(block.name), string(block.id))
    if text := string(block.thinking or block.text):
        return Block("reasoning" if block.type == "thinking" else "assistant", text)
    return None


def _transcribe_other(transcript: Transcript, message: Json) -> None:
    """The system prompt, or what Pi or an extension adds to the history."""
    text, media = content_of(value_at(message, "content", "output"))
    if message.get("role") == "system":
        text += content_of(message.get("sections"))[0]
        transcript.define(text, objects_at(message, "toolsAdded"))
    elif not message.get("excludeFromContext"):
        transcript.enter([Block("injected", text, media=media)])
