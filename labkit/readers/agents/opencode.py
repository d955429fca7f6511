"""OpenCode's exports and its store. Session, message and step all hold tokens: one level counts."""

import re
import sqlite3
from bisect import insort
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta
from operator import itemgetter
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from labkit.assemblers.unknown_fields import KnownFields, hidden_usage
from labkit.assemblers.usage import check_total, total
from labkit.readers.agents.transcript import SUBAGENT, Request, Transcript
from labkit.readers.blocks import content_of, kind_of_user_text
from labkit.readers.fields import (
    UsageFields,
    objects_at,
    text_at,
    time_at,
    tokens,
    value_at,
)
from labkit.readers.file import File, Json, Refusal
from labkit.readers.logged import add_caveat, logged, parts_of, repo_of, set_times
from labkit.readers.tools import CLEARED, outcome_of
from labkit.records import Call, Usage
from labkit.records.block import Block
from labkit.records.call import ToolRun
from labkit.records.jsontext import dig, loads

MAGIC = b"SQLite format 3\0"
_BY_THE_USER = "The following tool was executed by the user"  # a command typed after `!`
_OF_A_REPLY = ("text", "reasoning", "tool")  # types of part
_WHEN = itemgetter(0)
_SLOW_START, _SLOW_CHARACTER = timedelta(seconds=3), timedelta(milliseconds=50)
_REASONING_APART = [1, 3, 16]  # from this version on, `output` leaves it out
# `cost` is OpenCode's own estimate, from its own price list.
KNOWN = KnownFields(
    used="{info,messages[],messages[].info,messages[].parts[]}.tokens.*",
    ignored="{info,messages[],messages[].info,messages[].parts[]}."
    "{cost,content*,state*,metadata*,summary*,error*,structured*,format*}",
)
_USAGE = UsageFields(
    used="total",
    input_uncached="input",
    cache_read="cache.read",
    cache_write="cache.write",
    output="output",
    reasoning="reasoning",
)


def matches(record: Json) -> bool:
    return isinstance(record.get("info"), dict) and isinstance(record.get("messages"), list)


def read(file: File, transcript: Transcript | None = None) -> Iterator[Call]:
    exports = _stored(file) if file.head.startswith(MAGIC) else file.records()
    return file.each(lambda export: _session(file, export, transcript), exports)


def _session(file: File, export: Json, transcript: Transcript | None) -> Iterator[Call]:
    session, messages = export["info"], list(enumerate(export["messages"]))
    file.report_unread(f"session.tokens.{key}" for key in _USAGE.unread(session.get("tokens")))
    history = transcript and _History(transcript)
    if transcript:
        transcript.measure.opencode = True
        transcript.begin(agent=session.get("parentID") and session.get("id"))
    model: Json = {}

    def add(numbered: tuple[int, Json]) -> list[Call]:
        place, message = numbered
        message = _nested(message, model)
        info, parts = message["info"], objects_at(message, "parts")
        calls = list(_calls_in(file, session, place, info, parts))
        for part in parts:
            if part.get("tool") == "task" and dig(part, "state", "status") == "completed":
                add_caveat(calls, "subagents_unlogged")
            # A subagent has a session of its own, and the others only repeat text that they read.
            if part.get("tool") not in ("task", "read", "bash"):
                metadata = dig(part, "state", "metadata")
                file.report_unread(hidden_usage(metadata, "state.metadata", costs=True))
        if history:
            history.add(info, parts, calls)
        return calls

    return file.entries(add, messages)


class _History(Struct):
    """Tells a transcript of one session. A tool's result stands inside its call's own part."""

    transcript: Transcript
    pruned: list[tuple[datetime, Block]] = []  # when each result was cleared
    tail: list[object] = []  # the messages that the next summary leaves

    def add(self, info: Json, parts: list[Json], calls: list[Call]) -> None:
        transcript, time = self.transcript, time_at(info, "time.created")
        transcript.move_to(text_at(info, "id"), agent=transcript.agent, time=time)
        while self.pruned and time and self.pruned[0][0] <= time:
            transcript.rewrite(self.pruned.pop(0)[1])
        tools = {part.get("callID"): part for part in parts if part.get("type") == "tool"}
        for call in calls:
            transcript.reply(call)
            transcript.enter(self._result(tools[r.id]) for r in call.tool_runs if r.id in tools)
            if info.get("summary") is True or info.get("type") == "compaction":
                transcript.set_aside(call)
            if info.get("summary") is True:
                transcript.compact([Block("summary", call.reply.text)], self.tail)
        match info:
            case {"summary": str(summary)} if summary:
                transcript.compact([Block("summary", summary + (text_at(info, "recent") or ""))])
            case {"role": "user"}:
                self._user(parts or [info])
            case {"role": "system" | "synthetic" | "shell"}:
                transcript.enter([Block("injected", str(value_at(info, "text", "output") or ""))])
            case {"role": "idle"} | {"error": dict()}:
                transcript.rest()

    def _user(self, parts: list[Json]) -> None:
        if compaction := next((part for part in parts if part.get("type") == "compaction"), None):
            self.tail = self.transcript.lines_from(compaction.get("tail_start_id"))
            if not compaction.get("auto"):
                self.transcript.start(Request(asked="/compact"))
            return
        if any(part.get("text") == _BY_THE_USER for part in parts):
            self.transcript.line.request = None  # no model answers it, though the log says so
        blocks = []
        for part in parts:
            text = text_at(part, "text", "prompt") or ""
            kind = "injected" if part.get("synthetic") else kind_of_user_text(text)
            media = int(str(part.get("mime")).startswith("image/"))
            if (text or media) and not part.get("ignored"):
                blocks.append(Block(kind, text, media=media))
        self.transcript.add_message(blocks)

    def _result(self, part: Json) -> Block:
        text = content_of(value_at(part, "state.output", "state.content", "state.error"))[0]
        media = len(objects_at(part, "state.attachments"))
        result = Block("tool_result", text, text_at(part, "tool"), part.get("callID"), media)
        if cleared := time_at(part, "state.time.compacted", "time.pruned"):
            insort(self.pruned, (cleared, replace(result, text=CLEARED, media=0)), key=_WHEN)
        return result


def _nested(message: Json, model: Json) -> Json:
    """A flat message of version 2, in the shape of version 1. A compaction names no model."""
    if "info" in message:
        return message
    model.update(message.get("model") or {})
    parts = objects_at(message, "content")
    info = {"modelID": dig(model, "id"), "providerID": dig(model, "providerID")}
    info["role"] = "assistant" if message.get("tokens") else message.get("type")
    named = [{"tool": part.get("name"), "callID": part.get("id")} | part for part in parts]
    return {"info": message | info, "parts": named}


def _calls_in(
    file: File, session: Json, place: int, info: Json, parts: list[Json]
) -> Iterator[Call]:
    """In older versions one message held many steps, and its own tokens were the last step's."""
    if info.get("role") != "assistant":
        return
    ends = [n for n, part in enumerate(parts) if part.get("type") == "step-finish"]
    steps = [(parts[a:b], parts[b]) for a, b in zip([0, *ends], ends, strict=False)]
    unread = [key for level in (info, *parts) for key in _USAGE.unread(level.get("tokens"))]
    if len(steps) < 2:
        steps = [(parts, (steps[0][1] if steps else {}) | info)]
    created, parent = time_at(info, "time.created"), text_at(session, "parentID")
    project = text_at(session, "directory", "location.directory") or text_at(info, "path.root")
    for number, (own, step) in enumerate(steps):
        usage = _usage(step.get("tokens"), session.get("version"))
        usage.add_unread(*unread)
        usage.add_caveat("side_calls_unlogged")
        if info.get("type") == "compaction":  # version 2 sums its two tries at a summary
            usage.add_caveat("may_repeat_others")
        aborted = dig(step, "error", "name") == "MessageAbortedError"
        error = None if aborted else value_at(step, "error.data", "error")
        call = logged(
            info.get("modelID"),
            usage,
            "aborted" if aborted else value_at(step, "finish", "reason"),
            error and {"code": dig(error, "statusCode"), "message": dig(error, "message")},
            provider=text_at(info, "providerID"),
            session=parent or text_at(session, "id"),
            agent=parent and text_at(session, "id"),
            agent_type=parent and (text_at(session, "agent") or text_at(info, "agent") or SUBAGENT),
            project=project,
            repo=repo_of(project),
            tool_runs=tuple(_runs_in(own)),
        )
        # A fork gives its copies new ids, but keeps their order and times.
        stamp = created.timestamp() if created else info.get("id")
        call.call_id = f"opencode:{place}.{number}:{stamp}:{usage.input}:{usage.output}"
        if not (call.reply.usage or call.reply.raw_finish or error):  # it is still being written
            call.call_id += ":uncounted"
        call.tool_call_count = len(call.tool_runs)
        if not file.counts_only:
            call.reply.parts = tuple(parts_of([p for p in own if p.get("type") in _OF_A_REPLY]))
        # A message is completed only after its tools have run.
        last_tool = max((run.started for run in call.tool_runs if run.started), default=None)
        ended = time_at(info, "time.streamed") or last_tool or time_at(info, "time.completed")
        set_times(call, created, ended if len(steps) == 1 else None)
        yield call


def _usage(counts: Json | None, version: object) -> Usage:
    usage, stated = _USAGE.usage(counts), tokens(counts, "total")
    number = [int(digits) for digits in re.findall(r"\d+", str(version))[:3]]
    gap = (stated or 0) - (usage.input or 0) - (usage.output or 0)
    by_version = not any(number) or number >= _REASONING_APART
    apart = gap > 0 if gap in (0, usage.reasoning) else by_version
    if apart or (usage.reasoning or 0) > (usage.output or 0):
        usage.output = total(usage.output, usage.reasoning)
    check_total(usage, stated)
    return usage


def _runs_in(parts: list[Json]) -> Iterator[ToolRun]:
    """Many versions restart a command's clock whenever it prints, which would lengthen the call.

    So a command is taken to start no later than a slow model would have finished writing it.
    """
    written = None  # when the model had finished the part before
    for part in parts:
        if part.get("type") != "tool":
            written = time_at(part, "time.end") or written
            continue
        run = _run(part)
        if run.name == "bash" and written and run.started:
            writing = _SLOW_START + len(str(dig(part, "state", "input"))) * _SLOW_CHARACTER
            run.started = min(run.started, written + writing)
        written = run.started or written
        yield run


def _run(part: Json) -> ToolRun:
    """A nonzero exit and a timeout count as completed here."""
    name, times = text_at(part, "tool") or "", value_at(part, "state.time", "time")
    outcome = None
    match state := part.get("state"):
        case {"error": {"type": "permission.rejected"}}:
            outcome = "denied"
        case {"status": "error"}:
            outcome = outcome_of(name, str(value_at(state, "error.message", "error")), error=True)
        case {"output": str(output)} if "User aborted the command" in output[-200:]:
            outcome = "interrupted"
        case {"output": str(output)} if "command after exceeding timeout" in output[-400:]:
            outcome = "failed" if name == "bash" else "ok"
        case {"status": "completed"}:
            outcome = "failed" if dig(state, "metadata", "exit") else "ok"
    run = ToolRun(name, text_at(part, "callID"), time_at(times, "start", "ran", "created"))
    run.end(time_at(times, "end", "completed"), outcome)
    return run


def _stored(file: File) -> Iterator[Json]:
    """The store is read in place. Tables that may hold keys are never opened."""
    if not file.is_plain:
        raise Refusal("a database is read in place; unpack it")
    try:
        with closing(_connect(file.path)) as store:
            store.row_factory = sqlite3.Row
            store.execute("BEGIN")  # one view of a store that is in use
            tables = {row["name"] for row in store.execute("SELECT name FROM sqlite_master")}
            listing = [name for name in ("session", "session_v2") if name in tables]
            if not listing or not tables & {"message", "session_message"}:
                raise Refusal("it is a database, but not OpenCode's")
            sessions: dict[str, Json] = {}  # an upgraded store may list one in both tables
            for table in listing:
                for row in store.execute(f"SELECT * FROM {table} ORDER BY id").fetchall():
                    sessions[row["id"]] = dict(row) | sessions.get(row["id"], {}) | {table: True}
            for session in sessions.values():
                file.audit(export := _export(store, tables, session))
                yield export
    except sqlite3.Error as error:
        raise Refusal(f"the database cannot be read: {error}") from None


def _connect(path: Path) -> sqlite3.Connection:
    """With no write-ahead log beside it nobody is writing, and SQLite need not create one."""
    path = path.resolve()
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    return sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True, timeout=10)


def _export(store: sqlite3.Connection, tables: set[str], session: Json) -> Json:
    """A session in the shape that `opencode export` prints."""

    def rows(table: str, order: str) -> list[sqlite3.Row]:
        query = f"SELECT * FROM {table} WHERE session_id = ? ORDER BY {order}"
        return store.execute(query, [session["id"]]).fetchall() if table in tables else []

    parts = defaultdict(list)
    for row in rows("part", "id"):
        parts[row["message_id"]].append(loads(row["data"]))
    messages = [
        {"info": _data(row), "parts": parts[row["id"]]}
        for row in rows("message", "time_created, id")
    ]
    if not messages or "session_v2" in session:  # after an upgrade, what it has added since
        until = max((_written(message["info"]) for message in messages), default=-1)
        flat = [
            (_data(row) or {}) | {"type": row["type"]} for row in rows("session_message", "seq")
        ]
        messages += [message for message in flat if _written(message) > until]
    info = {name: session.get(name) for name in ("id", "directory", "version", "agent")}
    return {"info": info | {"parentID": session.get("parent_id")}, "messages": messages}


def _data(row: sqlite3.Row) -> Json | None:
    data = loads(row["data"])
    return {"id": row["id"]} | data if isinstance(data, dict) else None


def _written(message: Any) -> float:
    time = value_at(message, "time.completed", "time.created")
    return time if isinstance(time, int | float) else 0
