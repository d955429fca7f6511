"""The OpenTelemetry log events of Claude Code and Codex."""

from collections.abc import Iterator
from datetime import timedelta

from labkit.assemblers.unknown_fields import KnownFields
from labkit.readers.fields import (
    UsageFields,
    amount,
    separate_cached,
    text_at,
    time_at,
    tokens,
    value_at,
)
from labkit.readers.file import File
from labkit.readers.logged import logged
from labkit.readers.otlp_json import Entry, attributes, unix_time
from labkit.records import Call, Usage

# By the name of the event that tells of a call: Claude Code's, and Codex's.
_USAGE = {
    "api_request": UsageFields(
        used="cost_usd cost_usd_micros cache_creation_5m_tokens",
        input_uncached="input_tokens",
        cache_read="cache_read_tokens",
        cache_write="cache_creation_tokens",
        cache_write_1h="cache_creation_1h_tokens",
        output="output_tokens",
    ),
    "sse_event": UsageFields(
        used="tool_token_count",  # this is the call's total
        input_uncached="input_token_count",
        cache_read="cached_token_count",
        cache_write="cache_write_token_count",
        output="output_token_count",
        reasoning="reasoning_token_count",
    ),
}
_OTHER_KEYS = KnownFields("", "pre_tokens post_tokens")
_REPEATS = ("subagent_completed", "api_response_body")  # their counts are in other events too


def calls_in(file: File, entry: Entry) -> Iterator[Call]:
    event, facts = entry.raw, entry.resource | attributes(entry.raw)
    name = facts.get("event.name") or value_at(event, "eventName", "body.stringValue")
    program, _, name = str(name).rpartition(".")
    if name in _REPEATS:
        return
    usage = _USAGE[name].usage(facts, among_others=True) if name in _USAGE else Usage()
    error = None
    if name == "api_error" and program in ("", "claude_code"):
        error = {"code": facts.get("status_code"), "message": facts.get("error")}
    elif usage.input is None and usage.output is None:
        file.report_unread(_OTHER_KEYS.strays(facts))
        return
    usage.usd_reported, usage.speed = amount(facts.get("cost_usd")), text_at(facts, "speed")
    usage.tier = text_at(facts, "service_tier")
    if usage.speed == "normal":
        usage.speed = "standard"
    if usage.cache_write_1h is None and facts.get("cache_ttl") == "1h":
        usage.cache_write_1h = usage.cache_write
    ended = unix_time(event, "time") or time_at(facts, "event.timestamp")
    ended = ended or unix_time(event, "observedTime")
    seconds = amount(facts.get("duration_ms"), 1000)
    session = text_at(facts, "session.id", "conversation.id")
    yield logged(
        facts.get("model"),
        separate_cached(usage, tokens(facts, "tool_token_count")) if name == "sse_event" else usage,
        error=error,
        format="otlp-events",
        call_id=ended and f"event:{session}:{ended.timestamp()}:{usage.input}:{usage.output}",
        session=session,
        user=text_at(facts, "user.email", "user.id", "enduser.id"),
        repo=text_at(facts, "vcs.repository.name"),
        branch=text_at(facts, "vcs.ref.head.name"),
        subscription=str(facts.get("auth_mode")).lower() == "chatgpt" or None,
        started=ended and ended - timedelta(seconds=seconds or 0),
        duration=seconds,
        first_token=amount(facts.get("ttft_ms"), 1000),
        agent=text_at(facts, "agent_id"),
    )
