"""Codex rollouts. A call is a step in the session's running total of tokens."""

from collections.abc import Iterator
from datetime import datetime

from labkit.records import Call, Part, Usage
from labkit.records.call import ToolRun
from labkit.sources.fields import disjoint, moment, tokens
from labkit.sources.file import File, Json
from labkit.sources.logged import bracket, logged, parts_of, tool_call
from labkit.wire.jsontext import dig, string

_TYPES = ("session_meta", "turn_context", "response_item", "event_msg")
_COUNTS = "input cached_input cache_write_input output reasoning_output"
_TOOL_CALLS = ("function_call", "custom_tool_call", "local_shell_call")


def matches(record: Json) -> bool:
    return record.get("type") in _TYPES and isinstance(record.get("payload"), dict)


def read(file: File) -> Iterator[Call]:
    # A tool's result comes after the count of the call that asked for it, so calls are held back.
    yield from list(file.each(_Rollout().add, file.records()))


class _Rollout:
    def __init__(self) -> None:
        self.meta: Json = {}
        self.opened: Json = {}  # the first header since the last count
        self.context: Json = {}
        self.family: str | None = None  # the session that this one was forked from, or itself
        self.total, self.resets = [0] * 5, 0
        self.subscription: bool | None = None
        self.prompted: datetime | None = None
        self.times: list[datetime | None] = []  # of the answer in progress: asked, answered
        self.parts: list[Part] = []
        self.runs: list[ToolRun] = []
        self.tools: dict[str | None, ToolRun] = {}

    def add(self, line: Json) -> list[Call] | None:
        kind, payload = line.get("type"), line.get("payload") or {}
        if kind == "session_meta":  # a fork goes on to replay its ancestors', the oldest last
            self.meta, self.opened = self.meta or payload, self.opened or payload
            spawner = dig(payload, "source", "subagent", "thread_spawn", "parent_thread_id")
            self.family = string(payload.get("forked_from_id") or spawner or payload.get("id"))
        elif kind == "turn_context":
            self.context = payload
        elif kind == "response_item":
            self._item(payload, moment(line.get("timestamp")))
        elif kind == "event_msg" and payload.get("type") == "token_count":
            self.subscription = bool(dig(payload, "rate_limits", "primary")) or self.subscription
            if payload.get("info"):
                return self._count(payload["info"], moment(line.get("timestamp")))
        return None

    def _item(self, item: Json, time: datetime | None) -> None:
        kind = str(item.get("type"))
        if kind in _TOOL_CALLS:
            arguments = item.get("arguments") or item.get("action") or {"input": item.get("input")}
            part = tool_call(item.get("name", "shell"), arguments, item.get("call_id"))
            self.tools[part.id] = ToolRun(part.name, part.id, time)
            self.parts.append(part)
            self.runs.append(self.tools[part.id])
        elif kind == "reasoning" or item.get("role") == "assistant":
            self.parts += parts_of(item.get("summary") or item.get("content"))
        else:
            if run := self.tools.pop(item.get("call_id"), None):
                run.ended = time
            if kind == "message" or kind.endswith("_output"):
                self.prompted = time
            return
        self.times = [self.times[0] if self.times else self.prompted, time]

    def _count(self, info: Json, time: datetime | None) -> list[Call]:
        running, last = info.get("total_token_usage"), info.get("last_token_usage")
        if self.opened and running == last:  # a first call: files may have been joined
            self.meta, self.total, self.resets = self.opened, [0] * 5, 0
        self.opened = {}
        total = _counts(running) if running else list(map(int.__add__, self.total, _counts(last)))
        if total == self.total:
            return []
        fell = total[0] < self.total[0] or total[3] < self.total[3]
        step = total if fell else [max(0, a - b) for a, b in zip(total, self.total, strict=True)]
        prompt, read, write, output, reasoning = step = _counts(last) if last else step
        self.total, self.resets = total, self.resets + fell
        if not (prompt or output):
            return []
        usage = Usage(input_uncached=prompt, cache_read=read, output=output, reasoning=reasoning)
        usage.cache_write, usage.tier = write or None, string(self.context.get("service_tier"))
        spawned = dig(self.meta, "source", "subagent")
        call = logged(
            info.get("model") or self.context.get("model"),
            disjoint(usage),
            provider=string(self.meta.get("model_provider")) or "openai",
            call_id=f"codex:{self.family or time}:{self.resets}:{total}:{step}".replace(" ", ""),
            session=string(dig(spawned, "thread_spawn", "parent_thread_id") or self.meta.get("id")),
            agent=string(self.meta.get("id")) if spawned else None,
            project=string(self.meta.get("cwd") or self.context.get("cwd")),
            subscription=self.subscription,
            tool_runs=tuple(self.runs),
        )
        call.reply.parts = tuple(self.parts)
        bracket(call, *(self.times or (None, time)))
        self.parts, self.runs, self.times = [], [], []
        return [call]


def _counts(usage: Json | None) -> list[int]:
    return [tokens(usage, f"{name}_tokens") or 0 for name in _COUNTS.split()]
