"""OTLP's JSON encoding, and in it the log events of Claude Code and Codex."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from labkit.assemblers.unknown_fields import KnownFields
from labkit.readers.fields import amount, disjoint, text_at, time_at, tokens, value_at
from labkit.readers.file import File, Json
from labkit.readers.logged import logged
from labkit.records import Call, Usage

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CLAUDE_CODE = {
    "input_uncached": "input_tokens",
    "cache_read": "cache_read_tokens",
    "cache_write": "cache_creation_tokens",
    "output": "output_tokens",
}
_CODEX = {
    "input_uncached": "input_token_count",
    "cache_read": "cached_token_count",
    "cache_write": "cache_write_token_count",
    "output": "output_token_count",
    "reasoning": "reasoning_token_count",
}
# Codex writes the call's total as `tool_token_count`.
_CALL_KEYS = {
    "api_request": KnownFields(" ".join(_CLAUDE_CODE.values()) + " cost_usd cost_usd_micros"),
    "sse_event": KnownFields(" ".join(_CODEX.values()) + " tool_token_count"),
}
_OTHER_KEYS = KnownFields("", "pre_tokens post_tokens")


def either(record: Json, *keys: str) -> Any:
    """Protobuf's JSON has two spellings of each key, and Tempo has older names."""
    record = record["trace"] if isinstance(record.get("trace"), dict) else record
    return next((record[key] for key in keys if record.get(key) is not None), None)


def attributes(holder: Json) -> Json:
    return {item["key"]: _value(item.get("value")) for item in holder.get("attributes") or ()}


def _value(wrapped: Json | None) -> Any:
    """An attribute's value; the first, if it is a list."""
    if wrapped and "kvlistValue" in wrapped:
        return attributes({"attributes": wrapped["kvlistValue"].get("values")})
    value = next(iter((wrapped or {}).values()), None)
    return _value(next(iter(value.get("values") or ()), None)) if isinstance(value, dict) else value


def unix_time(holder: Json, name: str) -> datetime | None:
    """The time in a field such as `startTimeUnixNano`, given as "startTime"."""
    snake = re.sub("(?=[A-Z])", "_", name).lower()
    nanoseconds = int(either(holder, f"{name}UnixNano", f"{snake}_unix_nano") or 0)
    return EPOCH + timedelta(microseconds=nanoseconds // 1000) if nanoseconds else None


def calls_in(file: File, document: Json) -> Iterator[Call]:
    for batch in either(document, "resourceLogs", "resource_logs") or ():
        shared = attributes(batch.get("resource") or {})
        scopes = either(batch, "scopeLogs", "scope_logs") or ()
        events = [(e, shared) for s in scopes for e in either(s, "logRecords", "log_records") or ()]
        yield from file.each(lambda pair: _calls(file, *pair), events)


def _calls(file: File, event: Json, shared: Json) -> Iterator[Call]:
    facts = shared | attributes(event)
    name = facts.get("event.name") or value_at(event, "eventName", "body.stringValue")
    name = str(name).rpartition(".")[2]
    keys = _CODEX if name == "sse_event" else _CLAUDE_CODE
    if name not in _CALL_KEYS or facts.keys().isdisjoint(keys.values()):
        file.report_unread(_OTHER_KEYS.strays(facts))
        return
    usage = Usage(**{ours: tokens(facts, key) for ours, key in keys.items()})  # type: ignore[arg-type]
    usage.add_unread(*_CALL_KEYS[name].strays(facts))
    usage.usd_reported, usage.speed = amount(facts.get("cost_usd")), text_at(facts, "speed")
    usage.tier = text_at(facts, "service_tier")
    if usage.speed == "normal":
        usage.speed = "standard"
    if usage.cache_write and facts.get("cache_ttl") == "1h":
        usage.cache_write_1h = usage.cache_write
    ended = unix_time(event, "time") or time_at(facts, "event.timestamp")
    ended, seconds = (
        ended or unix_time(event, "observedTime"),
        amount(facts.get("duration_ms"), 1000),
    )
    session = text_at(facts, "session.id", "conversation.id")
    yield logged(
        facts.get("model"),
        disjoint(usage, tokens(facts, "tool_token_count")) if keys is _CODEX else usage,
        format="otlp-events",
        call_id=ended and f"event:{session}:{ended.timestamp()}:{usage.input}:{usage.output}",
        session=session,
        user=text_at(facts, "user.email", "user.id", "enduser.id"),
        repo=text_at(facts, "vcs.repository.name"),
        branch=text_at(facts, "vcs.ref.head.name"),
        subscription=str(facts.get("auth_mode")).lower() == "chatgpt" or None,
        started=ended and ended - timedelta(seconds=seconds or 0),
        duration=seconds,
    )
