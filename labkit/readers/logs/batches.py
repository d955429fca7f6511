"""Batch results from OpenAI, Anthropic, Gemini, Vertex and Bedrock. A line's id is its label."""

from collections.abc import Iterator

from labkit.assemblers.errors import classify, failure
from labkit.assemblers.exchange import protocol_of_event
from labkit.assemblers.unknown_fields import KnownFields
from labkit.readers.fields import time_at, tokens, value_at
from labkit.readers.file import File, Json
from labkit.readers.http import bytes_of, if_billable
from labkit.records import Call, Reply
from labkit.records.jsontext import dig, string

_UNSENT = {
    "canceled": "cancelled",
    "batch_cancelled": "cancelled",
    "expired": "timeout",
    "batch_expired": "timeout",
}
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
    match record:
        case {"modelInput": _}:
            return "bedrock"
        case (
            {"instance": _, "predictions": _}
            | {"request": _, "processed_time": _}
            | {"request": {"anthropic_version": _}}
            | {"request": {"contents": _}, "status": _}
        ):
            return "vertex"
    inner = value_at(record, "response", "request", "error")
    telling = {"candidates", "usageMetadata", "promptFeedback", "embedding", "contents", "code"}
    return (
        "google" if "key" in record and isinstance(inner, dict) and telling & inner.keys() else None
    )


def read(file: File) -> Iterator[Call]:
    return file.each(_calls, file.records())


def _calls(record: Json) -> Iterator[Call]:
    outcomes = {"response", "result", "modelOutput", "predictions", "error", "status"}
    if not record.keys() & outcomes and record.keys() & {"body", "params", "request", "modelInput"}:
        return  # a line of a file of requests
    provider, label = _cloud(record), value_at(record, "custom_id", "key", "recordId")
    call = Call(origin="logged", provider=provider, label=label and string(str(label)))
    error = value_at(record, "result.error", "error.errorMessage", "error", "status")
    if provider:
        call.request = bytes_of(value_at(record, "request", "modelInput"))
        call.started = time_at(record, "processed_time")
        body = value_at(record, "response", "modelOutput")
        if record.get("predictions"):
            body = {"predictions": record["predictions"]}
    elif record.get("result"):
        call.provider, call.protocol = "anthropic", "anthropic"
        body = record["result"].get("message")
    else:
        body = dig(record, "response", "body")
        call.status = tokens(record, "response.status_code")
        # Other vendors use OpenAI's envelope too, under ids of their own.
        call.provider = "openai" if str(record.get("id")).startswith("batch_req") else None
        call.protocol = "chat" if dig(body, "error") and "output" not in body else None
    name = string(record.get("id") or value_at(body, "id", "responseId"))
    call.call_id, call.body = name and f"batch:{name}:{call.label}", bytes_of(body)
    if not body:
        outcome = value_at(record, "result.type", "error.code")
        if not ((kind := _UNSENT.get(outcome)) or error or call.status):
            raise ValueError("the line has neither a response nor an error")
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
