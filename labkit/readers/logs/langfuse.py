"""Langfuse observations: a trace download, a page of its API, or a table export."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from labkit.assemblers.unknown_fields import KnownFields
from labkit.assemblers.usage import count, total
from labkit.readers import genai_names
from labkit.readers.fields import UsageFields, elapsed, separate_cached, text_at, tokens
from labkit.readers.file import File, Json
from labkit.readers.logged import logged
from labkit.readers.logs.cells import Cells, has
from labkit.readers.nesting import Span, counted_once, lineages, start_of
from labkit.readers.pages import Page, numbered_page
from labkit.records import Call, Usage
from labkit.records.jsontext import dig, objects

_TOTALS = "total total_tokens totalTokens total_token_count"
# Each integration has its own keys.
_USAGE = UsageFields(
    used=_TOTALS,
    ignored="*_prediction_tokens input_ephemeral_5m_input_tokens input_text* output_text* "
    "*_cost *Cost",
    input_uncached="input input_tokens prompt_tokens promptTokens prompt_token_count",
    cache_read="input_cache_read input_cached_tokens cache_read_input_tokens cached_tokens "
    "input_cache_read_tokens prompt_details.cache_read cached_content_token_count",
    cache_write="input_cache_creation cache_creation_input_tokens input_cache_write "
    "input_cache_write_tokens prompt_details.cache_write",
    output="output output_tokens completion_tokens completionTokens candidates_token_count",
    reasoning="output_reasoning output_reasoning_tokens completion_details.reasoning "
    "reasoning_tokens thoughts_token_count",
    input_audio="input_audio input_audio_tokens prompt_details.audio",
    output_audio="output_audio output_audio_tokens completion_details.audio",
    input_image="input_image",
    input_video="input_video",
    output_image="output_image",
    cache_write_1h="input_ephemeral_1h_input_tokens",
)
# Under a key that starts as Langfuse's own do, these counts are apart from `input` and `output`.
_APART = [
    [key for key in _USAGE.counts[name] if key.startswith(("input_", "output_", "cache_"))]
    for name in ("cache_read", "cache_write", "reasoning", "input_audio", "output_audio")
]
_TIERED = re.compile(r"(input|output)_(priority|flex)(_\w+)?")  # LangChain's keys for a tier
_MODALITY = re.compile(r"(input|output)_modality_(\d)")  # Vertex numbers them
_MEDIA = {"2": "image", "3": "video", "4": "audio"}
# Content, the usage under older names, and Langfuse's own estimate of the cost.
_IGNORED = KnownFields(
    "",
    "{prompt,completion,total}{Tokens,_tokens} {input,output}{.,[]}* metadata* modelParameters* "
    "model_parameters* usage* *cost* *Cost* *price *Price provided* *_usage *Usage",
)
# The trace or page around the observations. Its totals repeat theirs.
_HOLDER = KnownFields(
    "observations[]* data[]* trace.*",
    "{prompt,completion,total}Tokens totalCost input* output* metadata* scores* usage.*",
)
_JUST_ABOVE = 1.25
_ROLES = {"AGENT": "agent", "CHAIN": "agent", "SPAN": "agent", "TOOL": "tool"}


def has_columns(names: Collection[str]) -> bool:
    return has(names, ["trace_id", "type", "start_time"])


def matches(record: Json) -> bool:
    if record.get("data") == [] and isinstance(meta := record.get("meta"), dict):
        return len(record) == 2 and ("totalPages" in meta or meta.keys() <= {"cursor", "comment"})
    return any(has_columns(row) for row in _rows(record)[:1]) or (
        "trace" in record and record.get("observations") == []
    )


def _rows(record: Json) -> list[Json]:
    trace = record.get("trace") or record
    listed = record.get("observations") or dig(trace, "observations") or record.get("data")
    session = {"sessionId": dig(trace, "sessionId")}
    return [session | row for row in objects(listed)] or [record]


def read(file: File) -> Iterator[Call]:
    def rows() -> Iterator[Cells]:
        for record in file.records():
            if (found := _rows(record))[0] is not record:
                trace = record.get("trace")
                file.report_unread(_HOLDER.strays(record) + _HOLDER.strays(trace))
            if "data" in record:
                file.pages += file.each(_place, objects([record.get("meta")]))
            yield from map(Cells, found)

    return read_rows(file, rows())


def _place(meta: Json) -> Iterator[Page]:
    """The first version of the API numbers its pages, and the second has a cursor."""
    if "totalPages" in meta:
        yield numbered_page("langfuse", meta["page"], meta.get("limit"), meta["totalPages"])
    else:
        yield Page("langfuse", bool(meta.get("cursor")))


def read_rows(file: File, rows: Iterable[Cells]) -> Iterator[Call]:
    spans = list(file.each(lambda row: [_span(file, row)], rows))
    _flag_inputs_with_cached(spans)
    calls = counted_once(file, lineages(spans)).values()
    yield from sorted(calls, key=start_of)


def _flag_inputs_with_cached(spans: list[Span]) -> None:
    """Put a caveat on input counts that may include the cached tokens, which would count twice.

    Langfuse's total cannot show this, since it adds up whatever it is given. The sign is a writer
    whose input is never below a cached count, and is sometimes just above it.
    """
    cached: dict[object, list[tuple[float, Usage]]] = defaultdict(list)
    for span in spans:
        usage = span.call and span.call.reply.usage
        if span.call and usage and usage.input_uncached == count(usage.raw, "input"):
            for name in ("cache_read", "cache_write"):
                if (part := getattr(usage, name) or 0) >= genai_names.LEAST_CACHED:
                    ratio = (usage.input_uncached or 0) / part
                    cached[span.writer, span.call.model, name].append((ratio, usage))
    for found in cached.values():
        if 1 < min(ratio for ratio, _ in found) <= _JUST_ABOVE:
            for _, usage in found:
                usage.add_caveat("maybe_cached")


def _span(file: File, row: Cells) -> Span:
    kind = (row.text("type") or "").strip().upper()
    metadata = row.decoded("metadata")
    span = Span(
        trace=row.text("trace_id") or "",
        id=row.text("id") or str(row.row),
        parent=row.text("parent_observation_id"),
        role=_ROLES.get(kind),
        writer=text_at(metadata, "scope.name"),
        name=row.text("name"),
    )
    if kind in ("GENERATION", "EMBEDDING"):
        span.call = _call(row, dig(metadata, "attributes"), kind=kind.lower())
    elif span.role != "agent":
        file.report_unread(KnownFields("").strays({"usage": row.object("usage_details")}))
    elif any(row.object("usage_details").values()):
        span.call = _call(row, dig(metadata, "attributes"), requests=None)
    return span


def _call(row: Cells, facts: Any, **fields: Any) -> Call:
    trace, name, start = row.text("trace_id"), row.text("id"), row.time("start_time")
    return logged(
        row.text("model provided_model_name"),
        _usage(row, facts if isinstance(facts, dict) else {}),
        error=row.text("level") == "ERROR" and (row.text("status_message") or "error"),
        format="langfuse",
        provider=text_at(facts, "gen_ai.provider.name", "gen_ai.system", "llm.provider"),
        call_id=name and f"langfuse:{trace}:{name}",
        session=row.text("session_id") or trace,
        project=row.text("project_id"),
        user=row.text("user_id"),
        started=start,
        first_token=elapsed(start, row.time("completion_start_time")),
        duration=elapsed(start, row.time("end_time")),
        **fields,
    )


def _usage(row: Cells, facts: Json) -> Usage:
    details = row.object("usage_details") or row.object("usage")
    details = details or {
        "input": row.count("prompt_tokens input_usage"),
        "output": row.count("completion_tokens output_usage"),
        "total": row.count("total_tokens total_usage"),
    }
    details, tier = _in_plain_keys(details)
    usage, stated = _USAGE.usage(details), tokens(details, *_TOTALS.split())
    usage.tier, usage.raw = tier, details
    usage.assume_tier(dig(row.decoded("model_parameters"), "service_tier"))
    usage.add_unread(*row.unread(_IGNORED))
    if (row.text("unit") or details.get("unit") or "TOKENS") != "TOKENS":
        usage.add_unread("unit")
    if row.value("provided_usage_details") in ({}, "{}"):
        usage.add_caveat("tokenised")
    if usage.output == 0 and usage.input and row.value("completion_start_time"):
        usage.add_caveat("placeholder_output")
    if stated is None and "input" in details:
        apart = (tokens(details, *keys) for keys in _APART)
        stated = total(usage.input_uncached, usage.output, *apart)
    audio = (usage.input_audio or 0) + (usage.output_audio or 0)
    if audio and stated and stated >= (usage.input_uncached or 0) + (usage.output or 0) + audio:
        usage.input_uncached = total(usage.input_uncached, usage.input_audio)
        usage.output = total(usage.output, usage.output_audio)
    separate_cached(usage, stated)
    # Where the span's own counts add up, they show whether Langfuse added the reasoning again.
    own = genai_names.facts_in(facts)
    prompt, output = count(own, "input"), count(own, "output")
    if usage.reasoning and prompt and output and count(own, "total") == prompt + output:
        usage.output = max(output, usage.reasoning)
    return usage


def _in_plain_keys(details: Json) -> tuple[Json, str | None]:
    """The counts without the tiers and numbered modalities in their keys, and the tier."""
    plain, tier = dict(details), None
    for key in details:
        if tiered := _TIERED.fullmatch(key):
            tier, value = tiered[2], plain.pop(key)
            if tiered[3]:
                plain[tiered[1] + tiered[3]] = value
            elif not details.get(tiered[1]):  # else it is only the rest of that count
                plain[tiered[1]] = value
        elif by_mode := _MODALITY.fullmatch(key):
            side, value = by_mode[1], plain.pop(key)
            if not details.get(side):
                plain[side] = total(plain.get(side), tokens({key: value}, key))
            if by_mode[2] in _MEDIA:
                plain[f"{side}_{_MEDIA[by_mode[2]]}"] = value
    return plain, tier
