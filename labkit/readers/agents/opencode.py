"""OpenCode's exports and its store. Session, message and step all hold tokens: one level counts."""

import re
import sqlite3
from bisect import insort
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from typing import Any

from msgspec import Struct

from labkit.assemblers.unknown_fields import KnownFields, hidden_usage
from labkit.assemblers.usage import check_total, total
from labkit.assemblers.usage_fields import under
from labkit.readers.agents.transcript import SUBAGENT, Request, Transcript
from labkit.readers.blocks import content_of, kind_of_user_text
from labkit.readers.fields import moment, tokens
from labkit.readers.file import File, Json, Refusal
from labkit.readers.logged import bracket, logged, parts_of, repo_of, tool_call
from labkit.readers.tools import CLEARED, outcome_of
from labkit.records import Call, Part, Usage
from labkit.records.block import Block
from labkit.records.call import ToolRun
from labkit.records.jsontext import dig, loads, objects, string

MAGIC = b"SQLite format 3\0"
_BY_THE_USER = "The following tool was executed by the user"  # a command typed after `!`
_WHEN = itemgetter(0)
_REASONING_APART = [1, 3, 16]  # from this version on, `output` leaves it out
_HOLDERS = "info messages[] messages[].info messages[].parts[]"
# `cost` is OpenCode's own estimate, from its own price list.
KNOWN = KnownFields(
    under(_HOLDERS, "tokens.*"),
    under(_HOLDERS, "cost content* state* metadata* summary* error* structured* format*"),
)
_USAGE = KnownFields("input output reasoning cache.read cache.write total")


def matches(record: Json) -> bool:
    return isinstance(record.get("info"), dict) and isinstance(record.get("messages"), list)


def read(file: File, transcript: Transcript | None = None) -> Iterator[Call]:
    exports = _stored(file) if file.head.startswith(MAGIC) else file.records()
    return file.each(lambda export: _session(file, export, transcript), exports)


def _session(file: File, export: Json, transcript: Transcript | None) -> Iterator[Call]:
    session, messages = export["info"], list(enumerate(export["messages"]))
    file.audit({"session": {"tokens": dict.fromkeys(_USAGE.unread(session.get("tokens")), 1)}})
    history = transcript and _History(transcript)
    if transcript:
        transcript.measure.opencode = True
        transcript.begin(agent=session.get("parentID") and session.get("id"))
    model: Json = {}

    def add(numbered: tuple[int, Json]) -> list[Call]:
        message = _nested(numbered[1], model)
        calls = list(_calls_in(session, numbered[0], message))
        for part in objects(message.get("parts")):
            # A subagent has a session of its own, and the others only repeat text that they read.
            if part.get("tool") not in ("task", "read", "bash"):
                file.report_unread(hidden_usage(dig(part, "state", "metadata"), "state.metadata"))
        if history:
            history.add(message["info"], objects(message.get("parts")), calls)
        return calls

    return file.entries(add, messages)


class _History(Struct):
    """Tells a transcript of one session. A tool's result stands inside its call's own part."""

    transcript: Transcript
    pruned: list[tuple[datetime, Block]] = []  # when each result was cleared
    tail: list[object] = []  # the messages that the next summary leaves

    def add(self, info: Json, parts: list[Json], calls: list[Call]) -> None:
        transcript, time = self.transcript, moment(dig(info, "time", "created"))
        transcript.move_to(string(info.get("id")), agent=transcript.agent)
        transcript.measure.time = time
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
        if summary := string(info.get("summary")):
            transcript.compact([Block("summary", summary + (string(info.get("recent")) or ""))])
        elif info.get("role") == "user":
            self._user(parts or [info], time)
        elif info.get("role") in ("system", "synthetic", "shell"):
            transcript.enter([Block("injected", str(info.get("text") or info.get("output")))])
        elif info.get("role") == "idle" or info.get("error"):
            transcript.rest()

    def _user(self, parts: list[Json], time: datetime | None) -> None:
        if compaction := next((part for part in parts if part.get("type") == "compaction"), None):
            self.tail = self.transcript.lines_from(compaction.get("tail_start_id"))
            if not compaction.get("auto"):
                self.transcript.start(Request(asked="/compact"), time)
            return
        if any(part.get("text") == _BY_THE_USER for part in parts):
            self.transcript.line.request = None  # no model answers it, though the log says so
        blocks = []
        for part in parts:
            text = string(part.get("text") or part.get("prompt")) or ""
            kind = "injected" if part.get("synthetic") else kind_of_user_text(text)
            media = int(str(part.get("mime")).startswith("image/"))
            if (text or media) and not part.get("ignored"):
                blocks.append(Block(kind, text, media=media))
        self.transcript.add_message(blocks, time)

    def _result(self, part: Json) -> Block:
        state, name, id = part.get("state") or {}, string(part.get("tool")), part.get("callID")
        if cleared := moment(dig(state, "time", "compacted") or dig(part, "time", "pruned")):
            insort(self.pruned, (cleared, Block("tool_result", CLEARED, name, id)), key=_WHEN)
        text = content_of(state.get("output") or state.get("content") or state.get("error"))[0]
        return Block("tool_result", text, name, id, len(objects(state.get("attachments"))))


def _nested(message: Json, model: Json) -> Json:
    """A flat message of version 2, in the shape of version 1. A compaction names no model."""
    if "info" in message:
        return message
    model.update(message.get("model") or {})
    parts = objects(message.get("content"))
    info = {"modelID": dig(model, "id"), "providerID": dig(model, "providerID")}
    info["role"] = "assistant" if message.get("tokens") else message.get("type")
    named = [{"tool": part.get("name"), "callID": part.get("id")} | part for part in parts]
    return {"info": message | info, "parts": named}


def _calls_in(session: Json, place: int, message: Json) -> Iterator[Call]:
    """In older versions one message held many steps, and its own tokens were the last step's."""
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
        if info.get("type") == "compaction":  # version 2 sums its two tries at a summary
            usage.add_caveat("may_repeat_others")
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
            agent_type=parent and (string(session.get("agent") or info.get("agent")) or SUBAGENT),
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
        ended = moment(dig(info, "time", "streamed")) or ended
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
    check_total(usage, tokens(counts, "total"))
    return usage


def _parts(part: Json) -> Iterator[Part]:
    if part.get("type") == "tool":
        yield tool_call(part.get("tool"), dig(part, "state", "input"), part.get("callID"))
    elif part.get("type") in ("text", "reasoning"):
        yield from parts_of([part])


def _run(part: Json) -> ToolRun:
    """A nonzero exit counts as completed here."""
    state = part.get("state") or {}
    times = state.get("time") or part.get("time") or {}
    run = ToolRun(string(part.get("tool")) or "", string(part.get("callID")))
    run.started = moment(times.get("start") or times.get("ran") or times.get("created"))
    error, outcome = state.get("error"), None
    if dig(error, "type") == "permission.rejected":
        outcome = "denied"
    elif state.get("status") == "error":
        outcome = outcome_of(run.name, str(dig(error, "message") or error), error=True)
    elif "User aborted the command" in str(state.get("output"))[-200:]:
        outcome = "interrupted"
    elif state.get("status") == "completed":
        outcome = "failed" if dig(state, "metadata", "exit") else "ok"
    run.end(moment(times.get("end") or times.get("completed")), outcome)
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
    counts = {name: session.get(f"tokens_{name}") for name in ("input", "output", "reasoning")}
    cache = {name: session.get(f"tokens_cache_{name}") for name in ("read", "write")}
    info = {name: session.get(name) for name in ("id", "directory", "version", "agent")}
    info |= {"parentID": session.get("parent_id"), "tokens": counts | {"cache": cache}}
    return {"info": info, "messages": messages}


def _data(row: sqlite3.Row) -> Json | None:
    data = loads(row["data"])
    return {"id": row["id"]} | data if isinstance(data, dict) else None


def _written(message: Any) -> float:
    times = (dig(message, "time", edge) for edge in ("completed", "created"))
    return next((time for time in times if isinstance(time, int | float)), 0)
