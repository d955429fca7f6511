"""Batch results from OpenAI, Anthropic, Gemini, Vertex and Bedrock. A line's id is its label."""

from collections.abc import Iterator
from typing import Any

from labkit.assemblers.errors import classify, failure
from labkit.assemblers.exchange import protocol_of_event
from labkit.assemblers.unknown_fields import KnownFields
from labkit.readers.fields import time_at, tokens, value_at
from labkit.readers.file import File, Json
from labkit.readers.http import bytes_of, if_billable
from labkit.records import Call, Reply
from labkit.records.jsontext import dig, string

_UNSENT = {"canceled": "cancelled", "batch_cancelled": "cancelled"}
_UNSENT |= {"expired": "timeout", "batch_expired": "timeout"}
_VECTORS = {"embedding", "embeddings", "embeddingsByType", "predictions"}
_LINE = KnownFields("response.body.* result.message.*", "error.* result.error.*")
_CLOUD_LINE = KnownFields(
    "response.* modelOutput.* predictions[]*", "request.* modelInput.* instance.* error.* status.*"
)


def matches(record: Json) -> bool:
    if "custom_id" in record:
        return bool(record.keys() & {"response", "result", "body", "params", "request"})
    return _cloud(record) is not None


def _cloud(record: Json) -> str | None:
    """The provider, for a line that has the response itself and no envelope around it."""
    keys = record.keys()
    if "modelInput" in keys:
        return "bedrock"
    if {"instance", "predictions"} <= keys or {"request", "processed_time"} <= keys:
        return "vertex"
    if dig(record, "request", "anthropic_version") or (
        "status" in keys and dig(record, "request", "contents")
    ):
        return "vertex"
    inner = value_at(record, "response", "request", "error")
    telling = {"candidates", "usageMetadata", "promptFeedback", "embedding", "contents", "code"}
    if "key" in keys and isinstance(inner, dict) and telling & inner.keys():
        return "google"
    return None


def read(file: File) -> Iterator[Call]:
    return file.each(_calls, file.records())


def _calls(record: Json) -> Iterator[Call]:
    outcomes = {"response", "result", "modelOutput", "predictions", "error", "status"}
    if not record.keys() & outcomes and record.keys() & {"body", "params", "request", "modelInput"}:
        return  # a line of a file of requests
    provider = _cloud(record)
    label = value_at(record, "custom_id", "key", "recordId")
    call = Call(origin="logged", label=None if label is None else string(str(label)))
    body, error, outcome = _bare(record, call) if provider else _enveloped(record, call)
    call.provider = provider or call.provider
    name = string(record.get("id") or value_at(body, "id", "responseId"))
    call.call_id, call.body = name and f"batch:{name}:{call.label}", bytes_of(body)
    if not body:
        if not error and outcome not in _UNSENT and not call.status:
            raise ValueError("the line has neither a response nor an error")
        kind = _UNSENT.get(outcome)
        cause = failure(kind, f"the batch was {outcome}") if kind else classify(None, error)
        call.reply = Reply(finish="error", error=cause)
        yield call
        return
    if not (call.protocol or protocol_of_event(body)):
        embeds = body.keys() & _VECTORS or body.get("object") == "list"
        call.kind = "embedding" if embeds else "other"
    for each in if_billable(call):
        each.reply.add_unread((_CLOUD_LINE if provider else _LINE).strays(record))
        if each.reply.usage:
            each.reply.usage.tier = "batch"
        yield each


def _enveloped(record: Json, call: Call) -> tuple[Any, Any, Any]:
    """The response, the error and the outcome's name, in OpenAI's or Anthropic's envelope."""
    if result := record.get("result"):
        call.provider, call.protocol = "anthropic", "anthropic"
        return result.get("message"), result.get("error"), result["type"]
    body, error = dig(record, "response", "body"), record.get("error")
    call.status = tokens(record, "response.status_code")
    # Other vendors use this envelope too, under ids of their own.
    call.provider = "openai" if str(record.get("id")).startswith("batch_req") else None
    call.protocol = "chat" if dig(body, "error") and "output" not in body else None
    return body, error or record.get("status"), dig(error, "code")


def _bare(record: Json, call: Call) -> tuple[Any, Any, Any]:
    call.request = bytes_of(value_at(record, "request", "modelInput"))
    call.started = time_at(record, "processed_time")
    body = value_at(record, "response", "modelOutput")
    if record.get("predictions"):
        body = {"predictions": record["predictions"]}
    error = value_at(record, "error", "status")
    return body, dig(error, "errorMessage") or error, None
