"""LiteLLM's spend log and its standard logging payload, as JSON or CSV."""

import re
from collections.abc import Collection, Iterable, Iterator

from labkit.records import Call, Usage
from labkit.sources.fields import disjoint, elapsed
from labkit.sources.file import File, Json
from labkit.sources.logged import logged
from labkit.sources.logs.cells import Cells, has
from labkit.wire.jsontext import dig, objects, string
from labkit.wire.usage import read_usage

_NOT_GENERATION = re.compile("embed|image|speech|transcri|moderat|rerank|file|batch|mcp", re.I)


def has_columns(names: Collection[str]) -> bool:
    marks = ("call_type", "spend", "response_cost")
    return any(has(names, ["model", "prompt_tokens", "start_time", mark]) for mark in marks)


def matches(record: Json) -> bool:
    return any(has_columns(row) for row in _rows(record)[:1])


def read(file: File) -> Iterator[Call]:
    return read_rows(file, (Cells(row) for record in file.records() for row in _rows(record)))


def _rows(record: Json) -> list[Json]:
    return objects(record.get("data")) or [record]


def read_rows(file: File, rows: Iterable[Cells]) -> Iterator[Call]:
    return file.each(_calls, rows)


def _calls(row: Cells) -> Iterator[Call]:
    """A hit in LiteLLM's own cache never reached a provider."""
    unsent = row.flag("cache_hit") or not row.text("model request_id id")
    if unsent or _NOT_GENERATION.search(row.text("call_type") or ""):
        return
    metadata, provider = row.object("metadata"), row.text("custom_llm_provider")
    usage = read_usage("chat", metadata.get("usage_object")) or disjoint(
        Usage(
            input_uncached=row.count("prompt_tokens"),
            cache_read=row.count("cache_read_input_tokens"),
            cache_write=row.count("cache_creation_input_tokens"),
            output=row.count("completion_tokens"),
        ),
        row.count("total_tokens"),
    )
    usage.usd_reported = row.amount("spend response_cost")
    start, name = row.time("start_time"), row.text("request_id id")
    details = metadata.get("error_information") or row.value("error_information")
    error = {"code": dig(details, "error_code"), "message": dig(details, "error_message")}
    call = logged(
        (row.text("model") or "").removeprefix(f"{provider}/"),
        usage,
        error=row.text("status") == "failure" and error,
        provider=provider,
        call_id=name and f"litellm:{name}",
        session=row.text("session_id trace_id"),
        project=row.text("team_id") or string(metadata.get("user_api_key_team_alias")),
        started=start,
        duration=elapsed(start, row.time("end_time")),
    )
    first = elapsed(start, row.time("completion_start_time"))  # the end, unless it was streamed
    call.first_token = first if first != call.duration else None
    yield call
