"""claude-tap and claude-trace: a request and its response on each line, or in a bundle."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from labkit.assemblers.unknown_fields import KnownFields
from labkit.readers.fields import (
    amount,
    elapsed,
    objects_at,
    text_at,
    time_at,
    tokens,
    value_at,
)
from labkit.readers.file import MAX_RECORD, MIB, File, Json, Refusal
from labkit.readers.http import bytes_of, captured, counted_calls, if_billable, socket_calls
from labkit.records import Call
from labkit.records.jsontext import dig, dumps, objects

# The default export holds each long part of a body once, and refers to it by its hash.
_BUNDLE, _PACKED = "__claude_tap_compact_trace__", "__claude_tap_compact_record__"
_REFERENCE = "__claude_tap_blob_ref__"
_RECORD = KnownFields(
    used="response.body.* response.body[]* response.sse_events[]* response.ws_events[]*",
    ignored="request.* response.headers.*",
)


def matches(record: Json) -> bool:
    where = value_at(record, "request.path", "request.url")
    return _BUNDLE in record or (isinstance(where, str) and "response" in record)


def read(file: File) -> Iterator[Call]:
    def calls(record: Json) -> Iterator[Call]:
        if _BUNDLE not in record:
            return _calls(record)
        if (version := dig(record, _BUNDLE, "version")) != 1:
            raise Refusal(f"only version 1 of claude-tap's export is read, not {version!r:.20}")
        blobs = {key: dig(blob, "payload") for key, blob in (record.get("blobs") or {}).items()}
        sizes = {key: len(dumps(payload)) for key, payload in blobs.items()}
        return file.entries(lambda each: _calls(_unpacked(each, blobs, sizes)), record["records"])

    return counted_calls(file, file.each(calls, file.records()))


def _unpacked(packed: Json, blobs: Json, sizes: dict[str, int]) -> Json:
    """A record of a bundle. A reference stands for a field of a body, or for an item of one."""
    size = 0

    def resolved(value: Any) -> Any:
        nonlocal size
        if (key := dig(value, _REFERENCE, "hash")) is None:
            return value
        if key not in blobs:
            raise ValueError(f"the export lacks the part {key}")
        if (size := size + sizes[key]) > MAX_RECORD:
            raise ValueError(f"a record expands past the limit of {MAX_RECORD // MIB} MiB")
        return blobs[key]

    if _PACKED not in packed:
        return packed
    record: Json = packed["record"]
    for body in objects([dig(record, side, "body") for side in ("request", "response")]):
        for name, value in body.items():
            body[name] = list(map(resolved, value)) if isinstance(value, list) else resolved(value)
    return record


def _calls(record: Json) -> Iterator[Call]:
    request, response = record["request"], record.get("response") or {}
    base = (text_at(record, "upstream_base_url") or "").rstrip("/")
    call = captured(
        request,
        response,
        _body,
        origin="logged",
        url=text_at(request, "url") or base + request["path"],
        status=tokens(response, "status", "status_code"),
        started=time_at(request, "timestamp"),
        duration=amount(record.get("duration_ms"), 1000),
        ended=None if response else "connect_failed",
    )
    call.first_byte = elapsed(call.started, time_at(response, "timestamp"))
    if written := time_at(record, "timestamp"):  # claude-tap writes a record when it is over
        call.started = written - timedelta(seconds=call.duration or 0)
    if received := objects_at(response, "ws_events"):
        sent = objects(request.get("ws_events") or [request.get("body")])
        found = socket_calls(call, sent, received)
    else:
        call.method = None if call.method == "WEBSOCKET" else call.method
        found = if_billable(call)
    stamp = text_at(record, "request_id", "id", "logged_at")
    for number, each in enumerate(found):
        each.call_id = stamp and f"tap:{stamp}:{written or call.started}:{number}:{each.reply.id}"
        each.reply.streamed |= dig(each.request_json, "stream") is True
        each.subscription = each.host == "chatgpt.com" or None
        if not number:
            each.reply.add_unread(_RECORD.strays(record))
        yield each


def _body(message: Json) -> bytes | None:
    """A stream is kept as its parsed events."""
    stream = ""
    for event in objects_at(message, "sse_events"):
        name, data = event.get("event"), event.get("data")
        if name and name != "message":
            stream += f"event: {name}\n"
        stream += f"data: {data if isinstance(data, str) else dumps(data)}\n\n"
    return bytes_of(stream or message.get("body_raw") or message.get("body"))
