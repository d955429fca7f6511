"""OpenTelemetry log events of Claude Code and Codex, as a collector writes them in OTLP JSON."""

from collections.abc import Iterator
from datetime import timedelta

from labkit.balance import Known
from labkit.records import Call, Usage
from labkit.sources.fields import amount, disjoint, moment, tokens
from labkit.sources.file import File, Json
from labkit.sources.logged import logged
from labkit.sources.otlp_json import attributes, either, time_at
from labkit.wire.jsontext import dig, string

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
    "api_request": Known(" ".join(_CLAUDE_CODE.values()) + " cost_usd cost_usd_micros"),
    "sse_event": Known(" ".join(_CODEX.values()), "tool_token_count"),
}
_OTHER_KEYS = Known("", "pre_tokens post_tokens *token_limit")


def calls_in(file: File, document: Json) -> Iterator[Call]:
    for batch in either(document, "resourceLogs", "resource_logs") or ():
        shared = attributes(batch.get("resource") or {})
        scopes = either(batch, "scopeLogs", "scope_logs") or ()
        events = [(e, shared) for s in scopes for e in either(s, "logRecords", "log_records") or ()]
        yield from file.each(lambda pair: _calls(file, *pair), events)


def _calls(file: File, event: Json, shared: Json) -> Iterator[Call]:
    facts = shared | attributes(event)
    name = facts.get("event.name") or event.get("eventName") or dig(event, "body", "stringValue")
    name = str(name).rpartition(".")[2]
    keys = _CODEX if name == "sse_event" else _CLAUDE_CODE
    if name not in _CALL_KEYS or facts.keys().isdisjoint(keys.values()):
        file.report_unread(_OTHER_KEYS.strays(facts))
        return
    usage = Usage(**{ours: tokens(facts, key) for ours, key in keys.items()})  # type: ignore[arg-type]
    usage.add_unread(*_CALL_KEYS[name].strays(facts))
    usage.usd_reported, usage.speed = amount(facts.get("cost_usd")), string(facts.get("speed"))
    usage.tier = string(facts.get("service_tier"))
    if usage.speed == "normal":
        usage.speed = "standard"
    if usage.cache_write and facts.get("cache_ttl") == "1h":
        usage.cache_write_1h = usage.cache_write
    ended = time_at(event, "time") or moment(facts.get("event.timestamp"))
    ended, seconds = ended or time_at(event, "observedTime"), amount(facts.get("duration_ms"), 1000)
    session = string(facts.get("session.id") or facts.get("conversation.id"))
    yield logged(
        facts.get("model"),
        disjoint(usage) if keys is _CODEX else usage,
        format="otlp-events",
        call_id=ended and f"event:{session}:{ended.timestamp()}:{usage.input}:{usage.output}",
        session=session,
        user=string(facts.get("user.email") or facts.get("user.id") or facts.get("enduser.id")),
        repo=string(facts.get("vcs.repository.name")),
        branch=string(facts.get("vcs.ref.head.name")),
        subscription=str(facts.get("auth_mode")).lower() == "chatgpt" or None,
        started=ended and ended - timedelta(seconds=seconds or 0),
        duration=seconds,
    )
