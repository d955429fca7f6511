"""LiteLLM's spend log and its standard logging payload, as JSON or CSV."""

import re
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from labkit.assemblers import assemble
from labkit.assemblers.unknown_fields import KnownFields
from labkit.assemblers.usage import check_total, count, read_usage
from labkit.readers.fields import elapsed, objects_at, separate_cached, text_at, value_at
from labkit.readers.file import File, Json, strict_json
from labkit.readers.logged import logged
from labkit.readers.logs.cells import Cells, has
from labkit.readers.pages import numbered_page
from labkit.records import Call, Usage
from labkit.records.jsontext import dig

_KINDS = {  # by a word in `call_type`
    "embed": "embedding",
    "rerank": "rerank",
    "image": "image",
    "speech": "audio",
    "transcri": "audio",
    "batch": "batch",
    "moderat": "other",
    "file": "other",
    "mcp": "other",
}
# Content, parts of the charge, copies of the usage, and what is known of the model and of the key.
_IGNORED = KnownFields(
    "usage_object*",
    "messages* response* proxy_server_request* model_parameters* error_information* "
    "cost_breakdown* saved_cache_cost hidden_params* model_map_information* "
    "additional_usage_values* batch_* user_api_key* requester_* spend_logs_metadata* headers* "
    "request_tags* guardrail_information*",
)
_MADE_UP = re.compile(r"chatcmpl-[0-9a-f]{8}-")  # an id of LiteLLM's own making


def has_columns(names: Collection[str]) -> bool:
    marks = ("call_type", "spend", "response_cost")
    return any(has(names, ["model", "prompt_tokens", "start_time", mark]) for mark in marks)


def matches(record: Json) -> bool:
    if record.get("data") == []:
        return record.keys() >= {"total", "page", "page_size", "total_pages"}
    return any(has_columns(row) for row in _rows(record)[:1])


def read(file: File) -> Iterator[Call]:
    def rows(record: Json) -> Iterator[Cells]:
        yield from map(Cells, _rows(record))
        if (pages := record.get("total_pages")) is not None:
            # Past a limit the server stops counting, so its last page is then not the last.
            pages += bool(record.get("total_is_capped"))
            file.pages.append(
                numbered_page("litellm", record["page"], record.get("page_size"), pages)
            )

    return read_rows(file, file.each(rows, file.records()))


def _rows(record: Json) -> list[Json]:
    return objects_at(record, "data") or [record]


def read_rows(file: File, rows: Iterable[Cells]) -> Iterator[Call]:
    """LiteLLM has logged a bridged call twice, once under each type of call."""
    latest: dict[object, tuple[datetime, str | None]] = {}

    def calls(row: Cells) -> Iterator[Call]:
        called = row.text("call_type")
        for call in _calls(file, row):
            if (usage := call.reply.usage) and call.started:
                key = call.model, usage.input, usage.output
                time, other = latest.get(key, (call.started, called))
                if other != called and abs((call.started - time).total_seconds()) <= 1:
                    usage.add_caveat("repeated")
                latest[key] = call.started, called
            yield call

    return file.each(calls, rows)


def _calls(file: File, row: Cells) -> Iterator[Call]:
    """A hit in LiteLLM's own cache never reached a provider."""
    if row.flag("cache_hit"):
        return
    if not row.text("model request_id id"):
        file.report_unread(row.unread(_IGNORED))
        return
    called = (row.text("call_type") or "").lower()
    kind = next((kind for word, kind in _KINDS.items() if word in called), "generation")
    metadata, provider = row.object("metadata"), row.text("custom_llm_provider")
    stated = row.count("total_tokens")
    columns = Usage(
        input_uncached=row.count("prompt_tokens"),
        cache_read=row.count("cache_read_input_tokens"),
        cache_write=row.count("cache_creation_input_tokens"),
        output=row.count("completion_tokens"),
    )
    if usage := read_usage("chat", metadata.get("usage_object")):
        check_total(usage, None if "total_tokens" in usage.raw else stated)
    else:
        usage = separate_cached(columns, stated)
    breakdown = metadata.get("cost_breakdown") or row.object("cost_breakdown")
    usage.tier = "batch" if kind == "batch" else text_at(breakdown, "service_tier") or usage.tier
    usage.usd_reported = row.amount("spend response_cost")
    start, name = row.time("start_time"), row.text("request_id id")
    details = metadata.get("error_information") or row.value("error_information")
    error = {"code": dig(details, "error_code"), "message": dig(details, "error_message")}
    call = logged(
        (row.text("model") or "").removeprefix(f"{provider}/"),
        usage,
        error=row.text("status") == "failure" and error,
        format="litellm",
        provider=provider,
        call_id=name and f"litellm:{name}",
        session=row.text("session_id trace_id"),
        project=row.text("team_id") or text_at(metadata, "user_api_key_team_alias"),
        user=row.text("end_user user") or text_at(metadata, "user_api_key_user_email"),
        kind=kind,
        requests=count(metadata, "batch_successful_requests") if kind == "batch" else 1,
        started=start,
        duration=elapsed(start, row.time("end_time")),
    )
    first = elapsed(start, row.time("completion_start_time"))  # the end, unless it was streamed
    call.first_token = first if first != call.duration else None
    _add_reply(call, row.decoded("response"))
    if name and not _MADE_UP.match(name):
        call.reply.id = name
    usage.add_unread(*row.unread(_IGNORED), *_IGNORED.strays(metadata))
    if usage.unread:
        call.reply.usage = usage
    if call.reply.usage or kind == "generation":
        yield call


def _add_reply(call: Call, response: Any) -> None:
    """A payload holds the response, in the shape of Chat Completions or of Responses."""
    if call.reply.error is None and value_at(response, "choices", "output"):
        reply = assemble(strict_json(response), "chat" if response.get("choices") else "responses")
        call.reply = replace(
            call.reply, parts=reply.parts, finish=reply.finish, raw_finish=reply.raw_finish
        )
