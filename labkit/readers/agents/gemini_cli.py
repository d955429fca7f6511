"""Gemini CLI sessions: one object with `messages`, or a header and then a message a line."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from labkit.assemblers.unknown_fields import KnownFields
from labkit.assemblers.usage import check_total, total
from labkit.readers.agents.lines import Line, Lines
from labkit.readers.agents.transcript import STOPS, SUBAGENT, Transcript
from labkit.readers.blocks import blocks_of_message, content_of
from labkit.readers.fields import UsageFields, objects_at, text_at, time_at, tokens, value_at
from labkit.readers.file import File, Json, strict_json
from labkit.readers.logged import logged, parts_of, set_times, tool_call, unknown_message
from labkit.readers.tools import outcome_of_response
from labkit.records import Call, Part, Reasoning
from labkit.records.block import Block
from labkit.records.call import ToolRun
from labkit.records.jsontext import dig, objects, string

KNOWN = KnownFields(
    "{,messages[].,$set.messages[].}tokens.*",
    "{,messages[].,$set.messages[].}{content,toolCalls,thoughts}* $patch*",
)
_USAGE = UsageFields(
    "tool total", input_uncached="input", cache_read="cached", output="output", reasoning="thoughts"
)
_SPEAKERS = ("user", "gemini")
_NOTICES = ("info", "warning")
_TYPES = (*_SPEAKERS, *_NOTICES, "error")
_ENDED = ("success", "error", "cancelled")
_SERVER = re.compile(r"\((.+) MCP Server\)$")
# One answer's tools are logged together. Later ones are those of answers that had no text.
_TOGETHER = timedelta(seconds=2)
_UNIQUE = 32  # characters of an id that no other session has, unless it imported the message


class _Tool(Struct, gc=False):
    status: str | None = None
    timestamp: str | float | None = None
    agentId: str | None = None  # of the subagent that it started


class _Line(Line, gc=False):
    """All that a bill needs of a person's message, and of an answer whose tools have ended."""

    id: str | None = None
    model: str | None = None
    tokens: Json | None = None
    toolCalls: list[_Tool] | None = None

    def without_text(self) -> Json | None:
        tools = self.toolCalls or ()
        if self.type in _SPEAKERS and all(tool.status in _ENDED for tool in tools):
            return asdict(self) | {"toolCalls": list(map(asdict, tools))}
        return None


_LINES = Lines(_Line, KNOWN)


def matches(record: Json) -> bool:
    if dig(record, "$set", "lastUpdated"):  # every other line is one
        return True
    messages = objects_at(record, "messages") or [record]
    answers = (each.get("type") == "gemini" and "tokens" in each for each in messages)
    return {"sessionId", "projectHash"} <= record.keys() or any(answers)


def read(file: File, transcript: Transcript | None = None) -> Iterator[Call]:
    """A message is written again when it changes. One that was rewound was billed all the same."""
    session = _Session(file, keeps_text=transcript is not None)
    _LINES.read(file, session.add, check=not transcript)
    if transcript:
        history = _History(
            transcript, session.calls, session.header.get("kind") == "subagent" or None
        )
        yield from file.each(history.add, session.entries.items())
        history.flush()
    yield from session.calls.values()


class _Session(Struct):
    file: File
    keeps_text: bool
    header: Json = {}
    calls: dict[object, Call] = {}
    asked: dict[object, datetime | None] = {}
    latest: datetime | None = None
    entries: dict[object, Json] = {}  # each message's last copy, and changes to them

    def add(self, typed: _Line) -> None:
        if typed.toolCalls:
            self._check_tools(typed)
        line = (self.file.counts_only and typed.without_text()) or typed.whole()
        if "sessionId" in line:
            self.header.update(line, messages=None)
        if "type" in line and "messages" not in line:
            self._add_message(line)
            return
        for message in objects_at(line, "messages", "$set.messages", "$patch.updates"):
            if tools := message.get("toolCalls"):
                self._check_tools(Line(source=strict_json({"toolCalls": tools})))
        if messages := value_at(line, "messages", "$set.messages"):
            self._add_history(messages)
        elif self.keeps_text and (line.keys() & {"$patch", "$rewindTo"}):
            self.entries[len(self.entries)] = line

    def _check_tools(self, line: Line) -> None:
        """Report usage in tools' data. Their arguments are only what the model wrote."""
        self.file.report_unread(line.usage_in("toolCalls", "toolCalls[].args"))

    def _add_history(self, messages: Any) -> None:
        """The whole history, which may repeat, change or leave out earlier messages."""
        earlier = dict(self.entries)
        list(self.file.entries(self._add_message, messages))
        if earlier:
            change = {"keepIds": [dig(each, "id") for each in messages], "updates": messages}
            self.entries |= earlier | {len(self.entries): {"$patch": change}}

    def _add_message(self, message: Json) -> None:
        key = self.header.get("sessionId"), message.get("id") or len(self.asked)
        time, start = time_at(message, "timestamp"), self.asked.setdefault(key, self.latest)
        # An answer that called tools was paid for, even if the log ends before its counts.
        is_uncounted = message.get("toolCalls") and message.get("model") and key not in self.calls
        if message.get("tokens") or is_uncounted:
            self.calls[key] = call = _call(message, self.header, time)
            if not self.file.counts_only:
                call.reply.parts = tuple(_reply_parts(message))
            if self.header.get("kind") == "subagent":  # in a folder named for its parent
                folder = self.file.path.parent.name
                call.agent, call.agent_type = call.session, SUBAGENT
                call.session = call.session if folder == "chats" else string(folder)
            # An answer with no text may be written only when its person cancels its tool.
            is_late = any(run.outcome in STOPS and run.ended == time for run in call.tool_runs)
            set_times(call, None if is_late else start, time)
            time = max((run.ended for run in call.tool_runs if run.ended), default=time)
        elif message.get("content") and message.get("type") not in _TYPES:
            raise ValueError(unknown_message(message.get("type")))
        if message.get("type") not in _NOTICES:  # a notice may stand just before its answer
            self.latest = time or self.latest
        if self.keeps_text:
            self.entries[key] = message


class _History(Struct):
    """A compaction's messages look like any others, until the change that comes after them."""

    transcript: Transcript
    calls: dict[object, Call]
    agent: bool | None
    pending: list[Json] = []  # since the last answer or change
    places: dict[object, int | None] = {}  # the step before each message in the history

    def add(self, keyed: tuple[object, Json]) -> None:
        key, entry = keyed
        if call := self.calls.get(key):
            self.flush()
            self._move_to(entry)
            self.transcript.reply(call)
            self.transcript.enter(_results(entry))
        elif "type" in entry:
            self.pending.append(entry)
        elif "$patch" in entry:
            self._apply_patch(entry["$patch"])
        else:
            self.flush()
            if entry["$rewindTo"] in self.places:
                self.transcript.rewind(self.places[entry["$rewindTo"]])
                self.transcript.rest()

    def flush(self) -> None:
        messages, self.pending = self.pending, []
        for message in messages:
            self._move_to(message)
            if message["type"] == "user":
                self.transcript.add_message(_blocks(message))
            elif message["type"] == "gemini":
                self.transcript.enter(_blocks(message))
            elif message["type"] == "error" or "cancelled" in str(message.get("content")):
                self.transcript.rest()

    def _move_to(self, message: Json) -> None:
        time = time_at(message, "timestamp")
        self.transcript.move_to(text_at(message, "id"), agent=self.agent, time=time)
        self.places[message.get("id")] = self.transcript.line.step

    def _apply_patch(self, change: Json) -> None:
        """A compaction writes its summary, a reply that no call made, and copies of what stays."""
        removed = set(change.get("removeIds") or ())
        removed |= self.places.keys() - change.get("keepIds", self.places)
        replies = (n for n, message in enumerate(self.pending) if message["type"] == "gemini")
        start = next(replies, 0) - 1 if removed else -1
        written = self.pending[start:] if start >= 0 else []
        del self.pending[len(self.pending) - len(written) :]
        self.flush()
        self.places = {id: place for id, place in self.places.items() if id not in removed}
        if written:
            summary = Block("summary", content_of(written[0].get("content"))[0])
            copies = [block for message in written[1:] for block in _blocks(message)]
            self.transcript.compact([summary, *copies], self.places)
        for update in objects_at(change, "updates"):
            for block in _results(update) + _blocks({"type": "user"} | update):
                if block.kind == "tool_result":
                    self.transcript.rewrite(block)


def _blocks(message: Json) -> list[Block]:
    role = "user" if message["type"] == "user" else "model"
    parts = message.get("content")
    return blocks_of_message({"role": role, "parts": parts}) if parts else []


def _results(message: Json) -> list[Block]:
    parts = [part for tool in objects_at(message, "toolCalls") for part in _parts(tool)]
    return _blocks({"type": "user", "content": parts})


def _parts(tool: Json) -> list[Json]:
    result = tool.get("result")
    return [result] if isinstance(result, dict) else objects(result)


def _run(tool: Json, started: datetime | None) -> ToolRun:
    """Until a run ends, its `timestamp` is its start. A nonzero exit counts as a success here."""
    run = ToolRun(text_at(tool, "name") or "", text_at(tool, "id"), started)
    if server := _SERVER.search(str(tool.get("displayName"))):
        run.server = string(server[1])
    if (status := tool.get("status")) in _ENDED or _parts(tool):
        answer = dig(next(iter(_parts(tool)), None), "functionResponse", "response")
        ended = time_at(tool, "timestamp")
        ended = max(ended, started) if ended and started else ended
        run.end(ended, outcome_of_response(run.name, status, answer))
    return run


def _reply_parts(message: Json) -> Iterator[Part]:
    for thought in objects_at(message, "thoughts"):
        if text := text_at(thought, "description"):
            yield Reasoning(text)
    yield from parts_of(message.get("content"))
    yield from map(tool_call, objects_at(message, "toolCalls"))


def _call(message: Json, header: Json, time: datetime | None) -> Call:
    counts = message.get("tokens")
    usage = _USAGE.usage(counts)
    uncached = usage.input_uncached and max(0, usage.input_uncached - (usage.cache_read or 0))
    usage.input_uncached = total(uncached, tokens(counts, "tool"))
    usage.output = total(usage.output, usage.reasoning)
    check_total(usage, tokens(counts, "total"))
    usage.add_caveat("side_calls_unlogged")
    session, name = text_at(header, "sessionId"), text_at(message, "id")
    tools = objects_at(message, "toolCalls")
    if any(tool.get("agentId") for tool in tools):
        usage.add_caveat("subagents_unlogged")
    runs = tuple(_run(tool, time) for tool in tools)
    ends = [run.ended for run in runs if run.ended]
    if ends and max(ends) - min(ends) > _TOGETHER:
        usage.add_caveat("later_calls_unlogged")
    call = logged(
        message.get("model"),
        usage,
        provider="google",
        call_id=name and f"gemini:{session if len(name) < _UNIQUE else ''}:{name}",
        session=session,
        project=(text_at(header, "projectHash") or "")[:12] or None,
    )
    call.tool_runs, call.tool_call_count = runs, len(runs)
    return call
