"""OpenTelemetry traces as OTLP JSON. Nested spans repeat a call's usage: the innermost counts."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import Any, get_args

from msgspec import convert

from labkit.assemblers.errors import RETRYABLE, classify
from labkit.assemblers.usage import total
from labkit.readers import genai_names, otlp_events
from labkit.readers.fields import (
    EPOCH,
    amount,
    elapsed,
    finish_of,
    objects_at,
    separate_cached,
    text_at,
    tokens,
)
from labkit.readers.file import File, Json, Refusal
from labkit.readers.logged import tool_call
from labkit.readers.logs.cells import flattened
from labkit.readers.nesting import Span, counted_once, lineages
from labkit.readers.otlp_json import Entry, attributes, entries, member, unix_time, unwrapped
from labkit.records import Call, Error, Finish, Origin, Reply, Usage
from labkit.records.call import ToolRun
from labkit.records.jsontext import dig, loads, objects, string
from labkit.records.usage import COUNT_FIELDS, MONEY_FIELDS

_PROVIDERS = {word: name for name, words in genai_names.PROVIDERS.items() for word in words.split()}
_is_json = re.compile(r"\s*[{\[]").match
_names_a_count = re.compile(
    r"[Tt]oken|[.\"]usage(?!_?[Pp]erc)|usage_(details|object)|e_?[Tt]ier"
).search
_STATUS = re.compile(r"(?:^|code: )([45]\d\d)\b")


class _Span(Span, kw_only=True):
    facts: Json  # the attributes that genai_names.NAMES lists, under our names
    unread: list[str]  # the other attributes that hold a count
    in_json: Json  # the other counts, by their paths, in attributes that hold JSON as a string
    tool: ToolRun | None = None


def matches(record: Json) -> bool:
    keys = "resourceSpans", "batches", "resourceLogs", "resourceMetrics"
    return isinstance(member(unwrapped(record), *keys), list)


def read(file: File) -> Iterator[Call]:
    """A parent is written after its children, often lines later, so the file is read first."""
    events: list[Call] = []

    def spans_in(document: Json) -> Iterator[_Span]:
        logs = entries(document, "Logs", "logRecords")
        events.extend(file.each(partial(otlp_events.calls_in, file), logs))
        return file.each(_span, entries(document, "Spans", "spans"))

    lineage = lineages(list(file.each(spans_in, file.records())))
    _fix_uncached_inputs(lineage)
    _note_counts_in_json(lineage)
    counted = counted_once(file, lineage)
    latest: dict[tuple[str, str | None], Call] = {}
    calls = []
    for span in sorted(lineage, key=lambda span: span.facts["start"]):
        agent = _inherited("agent", lineage[span])
        if call := counted.get(span):
            call.agent, call.project = agent, _inherited("project", lineage[span])
            call.session = _inherited("session", lineage[span]) or span.trace or None
            call.user = _inherited("user", lineage[span])
            if "last_event" in span.facts:  # the span is only the end of its call
                call.model, call.duration = _inherited("outer_model", lineage[span]), None
            calls.append(call)
            latest[span.trace, agent] = call
        elif span.tool and (caller := latest.get((span.trace, agent))):
            caller.tool_runs += (span.tool,)
    yield from calls
    yield from events
    repeaters = {outer for span in counted for outer in lineage[span]}
    file.line = None
    file.report_unread(key for s in lineage if s not in repeaters for key in s.unread)
    if b"resourceMetrics" in file.head and not (calls or events):
        raise Refusal("it holds metrics, which are sums; export the log events or the spans")


def _fix_uncached_inputs(spans: Iterable[_Span]) -> None:
    """Find the writers whose input count leaves out cached tokens, and read all their spans so.

    The sign is any span whose input is smaller than its cache reads.
    """
    unsure: dict[object, list[tuple[Usage, int]]] = defaultdict(list)
    for span in spans:
        if span.call and (usage := span.call.reply.usage) and "labkit.origin" not in span.facts:
            prompt = tokens(span.facts, "input")
            if prompt and not span.facts.keys() & {"total", "uncached"}:
                unsure[span.writer, span.call.provider, span.call.model].append((usage, prompt))
    for counts in unsure.values():
        if any(prompt < (usage.cache_read or 0) for usage, prompt in counts):
            for usage, prompt in counts:
                usage.input_uncached = prompt


def _note_counts_in_json(spans: Collection[_Span]) -> None:
    """Report unknown counts in JSON attributes, unless they repeat a count that was read."""
    read: set[int | None] = set()
    for span in spans:
        if span.call and (usage := span.call.reply.usage):
            read |= {getattr(usage, name) for name in COUNT_FIELDS}
            for prompt in (usage.input, usage.input_uncached):
                read |= {prompt, total(prompt, usage.output)}
            read.add((usage.output or 0) - (usage.reasoning or 0))
    for span in spans:
        unread = genai_names.KNOWN.strays({k: n for k, n in span.in_json.items() if n not in read})
        span.unread += unread
        if span.call:
            span.call.reply.add_unread(unread)


def _span(entry: Entry) -> Iterator[_Span]:
    raw, resource, scope = entry
    given, shared = attributes(raw), genai_names.facts_in(resource)
    if (version := tokens(shared, "version") or 0) > genai_names.VERSION:
        raise Refusal(f"span format {version} is newer than this labkit reads; upgrade labkit")
    if (name := str(raw.get("name"))).startswith("claude_code.") or "claude_code" in (scope or ""):
        given = _in_genai_names(given, given.get("span.type") or name.partition(".")[2])
    shared = {} if "version" in shared else shared  # labkit is no project
    texts = {key: text for key, text in given.items() if isinstance(text, str) and _is_json(text)}
    in_json = {
        path: value
        for key, text in texts.items()
        if _names_a_count(f"{key} {text}")
        for path, value in flattened(_decoded(text), key)
        if (type(value) is int and _names_a_count(path)) or (value and path in genai_names.MEANINGS)
    }
    facts = shared | genai_names.facts_in(in_json | given)
    if "codex.usage.total_tokens" in given:
        facts["last_event"] = True
    for edge in ("start", "end"):
        facts[edge] = unix_time(raw, f"{edge}Time") or EPOCH
    if dig(raw, "status", "code") in (2, "STATUS_CODE_ERROR"):
        facts.setdefault("error", text_at(raw, "status.message") or "error")
    span = _Span(
        trace=text_at(raw, "traceId", "trace_id") or "",
        id=text_at(raw, "spanId", "span_id") or str(facts),
        parent=text_at(raw, "parentSpanId", "parent_span_id"),
        role=genai_names.ROLES.get(str(facts.get("operation")).lower()),
        writer=(scope, *(key for key in genai_names.NAMES["input"] if key in given)),
        facts=facts,
        unread=genai_names.KNOWN.strays(
            given
            | dict.fromkeys(texts)
            | {"events": list(map(attributes, objects_at(raw, "events")))}
        ),
        in_json=in_json,
    )
    if span.role == "tool":
        name, failed = text_at(facts, "tool") or "unknown", "error" in facts
        span.tool = ToolRun(name, text_at(facts, "tool_id"), facts["start"], facts["end"], failed)
    elif "labkit.origin" in facts:
        span.call = _exported_call(span)
    elif span.role != "other" and "labkit.span" not in given:  # ours only repeat their attempts
        span.call = _call(span)
    if call := span.call:
        call.reply.add_unread(span.unread)
        call.started = facts["start"] if facts["start"] > EPOCH else None
        call.duration = elapsed(facts["start"], facts["end"]) or None
    yield span


def _decoded(text: str) -> Any:
    """An attribute's JSON. LiteLLM writes its usage as Python prints it."""
    return loads(text) or loads(text.replace("'", '"').replace(": None", ": null"))


def _in_genai_names(given: Json, kind: str) -> Json:
    """Claude Code's own attributes. Its input count leaves out the cached tokens."""
    flat = {genai_names.CLAUDE_CODE.get(key, key): value for key, value in given.items()}
    flat.pop("result_tokens", None)  # a tool's size
    if "session.id" in flat:
        flat.pop("gen_ai.conversation.id", None)  # in a subagent's spans it is the subagent's id
    if "input_tokens" in given:
        flat["gen_ai.usage.cache_write_tokens"] = 0  # the last synonym: it leaves out no writes
    if str(flat.get("success")).lower() == "false":
        flat.setdefault("error.type", str(flat.get("status_code") or "error"))
    operation = {"llm_request": "chat", "tool": "execute_tool"}.get(kind)
    return {"gen_ai.operation.name": operation} | flat


def _call(span: _Span) -> Call | None:
    facts = span.facts
    usage = Usage(**{name: tokens(facts, name) for name in genai_names.COUNTS})  # type: ignore[arg-type]
    usage.input_uncached, usage.tier = tokens(facts, "input"), text_at(facts, "tier")
    if (uncached := tokens(facts, "uncached")) is not None:
        usage.input_uncached = total(uncached, usage.cache_read, usage.cache_write)
    counted = usage.input is not None or usage.output is not None
    is_opening = "counted_later" in facts and "error" not in facts and facts["start"] < facts["end"]
    if not counted and (span.role != "inference" or is_opening):
        return None
    usage.usd_reported = amount(facts.get("cost")) or None
    usage.assume_tier(facts.get("asked_tier"))
    usage.speed = "fast" if facts.get("speed") == "fast" else None
    if usage.cache_write and facts.get("cache_ttl") == "1h":
        usage.cache_write_1h = usage.cache_write
    kind = span.role if span.role in ("embedding", "rerank") else "generation"
    cacheable = kind == "generation" and (usage.input or 0) >= genai_names.LEAST_CACHED
    if cacheable and usage.cache_read is None and usage.cache_write is None:
        usage.add_caveat("no_cached_count")
    answer = next(iter(objects(loads(text_at(facts, "messages") or ""))), {})
    reason = string(facts.get("finish", answer.get("finish_reason")))
    error = _error(facts.get("error"))
    if usage.output == 0 and finish_of(reason) in ("stop", "tool_calls"):
        usage.add_caveat("placeholder_output")
    first_token = amount(facts.get("ttft")) or amount(facts.get("ttft_ms"), 1000) or None
    reply = Reply(
        model=text_at(facts, "model"),
        id=text_at(facts, "response_id"),
        parts=tuple(
            tool_call(part)
            for part in objects_at(answer, "parts")
            if part.get("type") == "tool_call"
        ),
        finish="error" if error else finish_of(reason and reason.strip("[]\"' ")),
        raw_finish=reason,
        usage=separate_cached(usage, tokens(facts, "total")) if counted else None,
        error=error,
        streamed=facts.get("streamed") is True or first_token is not None,
    )
    provider = re.sub(r"\.(chat|responses|messages)$", "", text_at(facts, "provider") or "")
    host = text_at(facts, "host")
    return Call(
        origin="logged",
        kind=kind,
        reply=reply,
        provider=_PROVIDERS.get(provider.lower(), provider or None),
        model=text_at(facts, "requested_model"),
        url=host if not host or "//" in host else f"//{host}",
        first_token=first_token,
        call_id=f"{span.trace}:{reply.id or span.id}" if span.trace else None,
        requests=None if span.role == "agent" else 1,
    )


def _error(word: Any) -> Error | None:
    """One of our classes, a status, an exception such as RateLimitError, or a message."""
    if word is None:
        return None
    if word in RETRYABLE:
        return Error(word, RETRYABLE[word])
    code = re.sub("(?<=[a-z])(?=[A-Z])", "_", str(word).rpartition(".")[2])
    status = _STATUS.search(str(word))
    return classify(int(status[1]) if status else None, {"type": code, "message": str(word)})


def _exported_call(span: _Span) -> Call:
    """An attempt span of our own export, which holds the call's row of the turns table."""
    row: Json = {name: span.facts.get(f"labkit.{name}") for name in genai_names.EXACT}
    row |= {name: tokens(row, name) for name in COUNT_FIELDS}
    row |= {name: amount(row[name]) for name in MONEY_FIELDS}
    usage = convert(row | {"passes": loads(row["passes"] or "[]")}, Usage)
    reply = Reply(
        model=text_at(row, "model"),
        id=text_at(row, "response_id"),
        finish=row["finish"] if row["finish"] in get_args(Finish) else "unknown",
        usage=None if usage == Usage() else usage,
        error=_error(row["error"]),
        streamed=row["streamed"] is True,
    )
    return Call(
        kind=text_at(row, "kind") or "generation",
        origin=convert(row["origin"], Origin),
        reply=reply,
        provider=text_at(row, "provider"),
        model=text_at(row, "requested_model"),
        url=row["host"] and f"//{row['host']}",
        status=tokens(row, "status"),
        first_byte=amount(row["ttfb"]),
        first_token=amount(row["ttft"]),
        call_id=text_at(row, "call_id") or f"{span.trace}:{span.id}",
        attempt_group=f"{span.trace}:{span.parent}",
        requests=tokens(row, "requests"),
        subscription=convert(row["subscription"], bool | None),
    )


def _inherited(name: str, lineage: list[_Span]) -> str | None:
    return next((value for span in lineage if (value := string(span.facts.get(name)))), None)
