"""Codex rollouts. A call is a usage record or, in older ones, a step in the running total."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from operator import add, sub
from typing import Any

import msgspec
from msgspec import UNSET, Struct, field

from labkit.assemblers.unknown_fields import KnownFields
from labkit.readers.agents.codex_items import History, Tools
from labkit.readers.agents.lines import Count, Counts, Line, Lines
from labkit.readers.agents.transcript import SUBAGENT, Transcript
from labkit.readers.fields import separate_cached, text_at, value_at
from labkit.readers.file import File, Json
from labkit.readers.logged import add_caveat, logged_reply, parts_of, repo_of, set_times
from labkit.records import Call, Part, Usage
from labkit.records.call import UNLOGGED, ToolRun
from labkit.records.jsontext import dig, string

_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "token_usage_record")
_TOOL_CALLS = ("function_call", "custom_tool_call", "local_shell_call")
_TURN_EDGES = ("task_started", "task_complete", "turn_aborted")
_NO_NEW_TEXT = ("token_count", "agent_message", "agent_reasoning", "patch_apply_end")
_PARENT = "source.subagent.thread_spawn.parent_thread_id"
_RECENT_TOTALS = 8  # running totals that may alternate in one file
_COUNTS = "{input,cached_input,cache_write_input,output,reasoning_output,total}_tokens"
_USAGE = KnownFields(_COUNTS)
KNOWN = KnownFields(
    used="payload.{usage,info.last_token_usage,info.total_token_usage,turn_token_usage,"
    "thread_token_usage}." + _COUNTS,
    ignored="payload.{content,output,arguments,action,tools,item,state,result,changes}* "
    "payload.{invocation,replacement_history,latest_token_usage_record,truncation_policy}* "
    "payload.{dynamic_tools,final_output_json_schema,encrypted_content,summary,message}* "
    "payload.{last_agent_message,stdout,stderr,aggregated_output,formatted_output,name,phase}* "
    "payload.{,thread_settings.}{permission_profile,file_system_sandbox_policy}{,.*} "
    "payload.{input,input.*,rate_limits.credits.balance} metadata.fallback_token_limit_override",
)
Numbers = list[int]  # input, of it cached and written, output, and of it reasoning


class TokenUsage(Counts, gc=False):
    """Codex's counts, in which the input includes what was cached."""

    known = _USAGE
    input_tokens: Count = None
    cached_input_tokens: Count = None
    cache_write_input_tokens: Count = None
    output_tokens: Count = None
    reasoning_output_tokens: Count = None
    total_tokens: Count = None

    def numbers(self) -> Numbers:
        return [
            self.input_tokens or 0,
            self.cached_input_tokens or 0,
            self.cache_write_input_tokens or 0,
            self.output_tokens or 0,
            self.reasoning_output_tokens or 0,
        ]

    def usage(self, raw: Json | None = None) -> Usage:
        """`raw` is the same object, where it may hold other keys."""
        usage = Usage(
            input_uncached=self.input_tokens,
            cache_read=self.cached_input_tokens or 0,
            cache_write=self.cache_write_input_tokens,
            output=self.output_tokens,
            reasoning=self.reasoning_output_tokens or 0,
        )
        if raw:
            usage.add_unread(*_USAGE.unread(raw))
        return separate_cached(usage, self.total_tokens)


class _Info(Struct, gc=False):
    total_token_usage: TokenUsage | None = None
    last_token_usage: TokenUsage | None = None
    model: str | None = None


class _Window(Struct, gc=False):
    window_minutes: Any = None
    used_percent: Any = None


class _Reading(Struct, gc=False):
    at: datetime | None
    window_minutes: Any
    used_percent: Any


class _Limits(Struct, gc=False):
    primary: _Window | None = None
    secondary: _Window | None = None


class _Payload(Struct, gc=False):
    type: str | None = None
    role: str | None = None
    name: str | None = None  # of a tool
    info: _Info | None = None
    rate_limits: _Limits | None = None
    # Of a usage record.
    usage: TokenUsage | None = None
    thread_token_usage: TokenUsage | None = None
    response_id: str | None = None
    thread_id: str | None = None
    model: str | None = None
    # Of a turn's context.
    cwd: Any = None
    service_tier: Any = UNSET


class _Line(Line, gc=False):
    ordinal: int | None = None
    payload: _Payload | None = None


_LINES = Lines(_Line, KNOWN, own_types=_TYPES)
_NONE = TokenUsage()


def matches(record: Json) -> bool:
    return record.get("type") in _TYPES and isinstance(record.get("payload"), dict)


def read(file: File, transcript: Transcript | None = None) -> Iterator[Call]:
    rollout = _Rollout(file, History(transcript) if transcript else None)
    _LINES.read(file, rollout.add, check=not transcript)
    rollout.end_turn()
    if rollout.compacted and not rollout.has_records:
        add_caveat(rollout.calls, "compactions_unlogged")
    for call in rollout.calls:
        call.tool_runs = call.tool_runs and rollout.tools.of(call)
        yield call


class _Answer(Struct):
    """What the model has said since the last count."""

    asked: datetime | None = None
    answered: datetime | None = None
    is_begun: bool = False
    tool_calls: int = 0
    searches: int = 0
    starts_subagent: bool = False
    parts: list[Part] = []
    runs: list[ToolRun] = []


class _Rollout(Struct):
    file: File
    history: History | None
    calls: list[Call] = []
    meta: Json = {}
    opened: Json = {}  # the first header since the last count
    context: _Payload | None = None  # of the turn
    labels: Json | None = None  # what those three give each call
    tier: str | None = None
    next_model: str | None = None  # chosen since the last turn's context
    problems_before: int = 0  # how many the file had when that was chosen
    family: str | None = None  # the session that this one was forked from, or itself
    total: Numbers = field(default_factory=_NONE.numbers)
    resets: int = 0
    recent_totals: list[Numbers] = []  # the latest value of each
    recorded: list[tuple[Numbers, Call]] = []  # since the running total last moved
    subscription: bool | None = None
    prompted: datetime | None = None
    answer: _Answer = field(default_factory=_Answer)
    tools: Tools = field(default_factory=Tools)
    # The answers with no count, by the total before.
    uncounted: Counter[str] = field(default_factory=Counter)
    early: Call | None = None  # its count came first: early versions wrote the answer after it
    compacted: bool = False
    has_records: bool = False  # only a record has a compaction's counts

    def add(self, line: _Line) -> None:
        kind, payload, time = line.type, line.payload or _Payload(), line.timestamp
        event = payload.type
        is_repeat = kind == "event_msg" and event in _NO_NEW_TEXT
        whole = {} if self.file.counts_only or is_repeat else line.whole("payload") or {}
        if event == "turn_aborted":  # an early count's answer may still follow
            self.tools.abort(time)
        elif self.early and (kind != "response_item" or payload.role not in (None, "assistant")):
            self._end_early_call()
        if event in _TURN_EDGES and not self.early:
            self.end_turn()
        if self.history and whole:
            self.history.add(kind, whole, time)
        if kind == "response_item":
            own_from = self.meta.get("subagent_history_start_ordinal") or 0
            if (line.ordinal or own_from) >= own_from:  # else copied from the parent
                self._add_item(line, payload, whole)
        elif event == "token_count":
            self._add_count(line, payload)
        elif kind == "token_usage_record":
            self._add_record(line, payload)
        elif kind == "session_meta":  # a fork goes on to replay its ancestors', the oldest last
            meta = line.whole("payload") or {}
            self.meta, self.opened, self.labels = self.meta or meta, self.opened or meta, None
            self.family = text_at(meta, "forked_from_id", _PARENT, "id")
        elif kind == "turn_context":
            self._add_context(payload)
        elif kind == "compacted":
            self.compacted, self.answer = True, _Answer()
        elif event == "thread_settings_applied":
            settings = line.whole("payload", "thread_settings")
            self.tier = text_at(settings, "service_tier")
            self.next_model = text_at(settings, "model")
            self.problems_before = len(self.file.problems)
        elif event in ("item_completed", "exec_command_end", "mcp_tool_call_end"):
            self._add_tool_event(line, whole)
        else:
            _check_unread(kind, payload)

    def _add_context(self, context: _Payload) -> None:
        if not self.context or context.cwd != self.context.cwd:
            self.labels = None
        if context.service_tier is not UNSET:
            self.tier = string(context.service_tier)
        self.context, self.next_model = context, None

    def _add_tool_event(self, line: _Line, event: Json) -> None:
        """`event` is the payload with its text, where that is wanted."""
        self.file.report_unread(line.usage_in("payload"))
        if event:
            self.tools.show(event, line.timestamp)

    def end_turn(self) -> None:
        """Codex writes a count only after the call's tools return, so a turn may end without one.

        An answer that stands before any turn of this log was copied from another.
        """
        self._end_early_call()
        if self.answer.is_begun and self.context:
            call = self._call(None, None, None)
            self.uncounted[name := _call_id(f"{self.family}:{self.resets}", self.total)] += 1
            call.call_id = f"{name}:{self.uncounted[name]}:uncounted"
            self._transcribe(call)
        self.answer = _Answer()

    def _end_early_call(self) -> None:
        if call := self.early:
            self.early = None
            self._give_answer(call, call.started)
            self._transcribe(call)

    def _transcribe(self, call: Call) -> None:
        if self.history:
            self.history.counted(call)

    def _add_item(self, line: _Line, payload: _Payload, item: Json | None) -> None:
        """`item` is the payload with its text, where that is wanted."""
        kind, answer, time = payload.type or "", self.answer, line.timestamp
        # The answer to an early count is written only after its tools have run.
        answered = self.early.started if self.early else time
        if kind in _TOOL_CALLS:
            answer.tool_calls += 1
            answer.starts_subagent |= payload.name == "spawn_agent"
            if item:
                part, run = self.tools.start(item, answered)
                answer.parts.append(part)
                answer.runs.append(run)
        elif kind == "reasoning" or payload.role == "assistant":
            if item:
                answer.parts += parts_of(value_at(item, "summary", "content"))
        else:
            if item:
                self.tools.finish(item, time)
            if kind.endswith(("message", "_output")):
                self.prompted = time
            elif kind == "web_search_call":  # opening a page that it found has no fee
                answer.searches += line.whole("payload", "action", "type") in (None, "search")
            return
        if not answer.is_begun:
            answer.asked, answer.is_begun = self.prompted, True
        answer.answered = answered

    def _add_record(self, line: _Line, record: _Payload) -> None:
        if not record.usage:
            raise ValueError("`usage` is missing")
        self.has_records = True
        if self.opened and record.thread_id == self.opened.get("id"):
            self.meta, self.labels = self.opened, None  # files may have been joined
        usage = record.usage.usage(dig(line.checked, "payload", "usage"))
        call, counts = self._call(usage, record.model, line.timestamp), record.usage.numbers()
        so_far, call.reply.id = (record.thread_token_usage or _NONE).numbers(), record.response_id
        call.call_id = _call_id(call.reply.id or line.timestamp, so_far, counts)
        self.recorded.append((counts, call))
        self._transcribe(call)

    def _add_count(self, line: _Line, payload: _Payload) -> None:
        limits = payload.rate_limits or _Limits()
        self.subscription = bool(limits.primary) or self.subscription
        if payload.info:
            self._add_total(line, payload.info)
        if self.calls and (readings := _readings(limits, line.timestamp)):
            self.calls[-1].limits, self.calls[-1].subscription = readings, self.subscription

    def _add_total(self, line: _Line, info: _Info) -> None:
        running, last, time = info.total_token_usage, info.last_token_usage, line.timestamp
        own = (last or _NONE).numbers()
        if self.opened and running and running.numbers() == own:  # files may have been joined
            self.meta, self.labels, self.total, self.resets = self.opened, None, [0] * 5, 0
            self.recent_totals = []
        headless = not (self.meta or any(self.total))
        first, self.opened = bool(self.opened) or headless, {}
        total = running.numbers() if running else list(map(add, self.total, own))
        if total == self.total or (any(total) and total in self.recent_totals):
            return
        fell = total[0] < self.total[0] or total[3] < self.total[3]
        before = self._total_before(total, own) or (None if fell else self.total)
        grown = total if before is None else _less(total, before)
        step = own if last else grown
        others = [each for each in self.recent_totals[-_RECENT_TOTALS:] if each is not before]
        self.recent_totals = [*others, total]
        self.total, self.resets = total, self.resets + fell
        name = _call_id(f"{self.family or time}:{self.resets}", total, step)
        recorded, self.recorded, is_inferred = self.recorded, [], False
        if recorded and recorded[-1][0] == step:
            recorded[-1][1].call_id = name  # the id that a replay without the record gives it
        elif (step[0] or step[3]) and not recorded:
            is_early = not (self.answer.is_begun or self.answer.searches)
            raw = dig(
                line.checked, "payload", "info", "last_token_usage" if last else "total_token_usage"
            )
            call = self._call((last or _from_numbers(step)).usage(raw), info.model, time)
            call.call_id, recorded, is_inferred = name, [(step, call)], not last
            if is_early:
                self.early = call
            else:
                self._transcribe(call)
        for counts, call in recorded:
            grown = _less(grown, counts)
            if call.reply.usage and (before is None or is_inferred):
                call.reply.usage.add_caveat("total_went_back" if before is None else "inferred")
        if headless and (earlier := grown[0] + grown[3]):
            self.file.report(f"the log starts midway; {earlier:,} earlier tokens are not in it")
        if (grown[0] or grown[3]) and before and not first:  # a fork starts at its parent's total
            (usage := _from_numbers(grown).usage()).add_caveat("inferred")
            rest = self._call(usage, info.model, time)
            rest.kind, rest.requests, rest.call_id = UNLOGGED, None, f"{name}:rest"

    def _total_before(self, total: Numbers, last: Numbers) -> Numbers | None:
        """The running total to which the last call adds up to this one."""
        prompt, output = max(0, total[0] - last[0]), max(0, total[3] - last[3])
        for each in reversed(self.recent_totals):
            if each[0] == prompt and each[3] == output:
                return each
        return None if prompt or output else [0] * 5

    def _call(self, usage: Usage | None, model: str | None, time: datetime | None) -> Call:
        context = self.context or _Payload()
        self.labels = self.labels or _labels(self.meta, string(context.cwd))
        if usage:
            usage.tier = self.tier
        if len(self.file.problems) > self.problems_before:  # this turn's context may be damaged
            model = model or self.next_model
        reply = logged_reply(model or context.model or None, usage)
        call = Call(origin="logged", model=reply.model, reply=reply, **self.labels)
        call.subscription = self.subscription
        self._give_answer(call, time)
        self.calls.append(call)
        return call

    def _give_answer(self, call: Call, time: datetime | None) -> None:
        """What the model has said since the last call is this one's. `time` is its count's."""
        answer, self.answer, reply = self.answer, _Answer(), call.reply
        if reply.usage:
            reply.usage.web_searches = answer.searches or None
            if answer.starts_subagent:
                reply.usage.add_caveat("subagents_unlogged")
        call.tool_call_count = answer.tool_calls
        reply.parts, call.tool_runs = tuple(answer.parts), tuple(answer.runs)
        set_times(call, answer.asked, answer.answered if answer.is_begun else time)


def _check_unread(kind: str | None, payload: _Payload) -> None:
    """Refuse a line that would change the bill, if its type were known."""
    if payload.usage or (payload.info and payload.info.last_token_usage):
        raise ValueError(f"a line of the unknown type {kind!r} holds counts that are not billed")
    if payload.model and payload.cwd and not payload.type:
        raise ValueError(f"a turn's context stands on a line of the unknown type {kind!r}")


def _labels(meta: Json, folder: str | None) -> Json:
    spawned = dig(meta, "source", "subagent")
    project = text_at(meta, "cwd") or folder
    role = text_at(meta, "source.subagent.thread_spawn.agent_role", "agent_role")
    role = role or string(spawned) or text_at(spawned, "other")
    return {
        "provider": text_at(meta, "model_provider") or "openai",
        "session": text_at(meta, _PARENT, "id"),
        "agent": text_at(meta, "id") if spawned else None,
        "agent_type": role or (SUBAGENT if spawned else None),
        "project": project,
        "repo": repo_of(text_at(meta, "git.repository_url") or project),
        "branch": text_at(meta, "git.branch"),
    }


def _call_id(name: object, *counts: Numbers) -> str:
    lists = b":".join(map(msgspec.json.encode, counts)).decode()
    return f"codex:{name}:{lists}".replace(" ", "")


def _from_numbers(numbers: Numbers) -> TokenUsage:
    prompt, cached, written, *output = numbers
    return TokenUsage(prompt, cached, written or None, *output)


def _less(counts: Numbers, others: Numbers) -> Numbers:
    if counts == others:
        return [0] * 5
    left = list(map(sub, counts, others))
    return left if min(left) >= 0 else [max(count, 0) for count in left]


def _readings(limits: _Limits, time: datetime | None) -> str | None:
    readings = []
    for window in (limits.primary, limits.secondary):
        if window:
            readings.append(_Reading(time, window.window_minutes, window.used_percent))
    return msgspec.json.encode(readings).decode() if readings else None
