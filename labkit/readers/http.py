"""What every capture of HTTP shares: the steps from its exchanges and WebSockets to calls."""

import base64
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import parse_qs

from msgspec.structs import replace

from labkit.assemblers import interpret
from labkit.assemblers.compression import decompressed
from labkit.assemblers.endpoints import UNKNOWN
from labkit.assemblers.exchange import POLL, path_of
from labkit.readers.fields import elapsed, text_at, time_at, value_at
from labkit.readers.file import MIB, File, Json
from labkit.records import Call
from labkit.records.card import printable
from labkit.records.credentials import without_credentials
from labkit.records.jsontext import dig, dumps, mend

_TERMINAL = ("response.completed", "response.failed", "response.incomplete", "error")
_TRANSCRIBED = "conversation.item.input_audio_transcription.completed"
_REAL_ID = 24  # characters; a mock gives every reply one shorter id
MAX_HELD = 256 * MIB  # of calls that wait behind one whose result has not come yet
MAX_ENDPOINTS = 20  # unknown ones that are named for one file


def if_billable(call: Call) -> Iterator[Call]:
    """The call, decompressed and without credentials. Nothing for a free one, such as a listing."""
    if call.status is not None and not 100 <= call.status < 1000:
        raise ValueError(f"{call.status} is not an HTTP status")
    decompress(call)
    call.url = call.url and mend(call.url)
    if call.started is None:
        with suppress(ValueError):  # cassette filters put words in place of dates
            call.started = time_at(call.headers, "date")
    call = without_credentials(call)
    if interpret(call) or call.kind != "generation":
        yield call


def captured(
    request: Json, response: Json, body_of: Callable[[Json], bytes | None], **fields: Any
) -> Call:
    """A call from the objects in which a tool has captured its request and its response."""
    return Call(
        method=text_at(request, "method"),
        request_headers=headers_of(value_at(request, "headers", "header")),
        request=body_of(request),
        headers=headers_of(value_at(response, "headers", "header")),
        body=body_of(response),
        **fields,
    )


def headers_of(value: Any) -> dict[str, str]:
    """From a list of names and values, or from a mapping to one value or to several."""
    if isinstance(value, list):
        value = {pair["name"]: pair.get("value") for pair in value}
    return {
        mend(_text(name)).lower(): mend(", ".join(map(_text, v if isinstance(v, list) else [v])))
        for name, v in (value or {}).items()
    }


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def bytes_of(value: Any, *, encoded: bool = False) -> bytes | None:
    """A body that was stored as bytes, as text, as base64 (`encoded`) or as parsed JSON."""
    if value is None or isinstance(value, bytes):
        return value
    if encoded:
        return base64.b64decode(value)
    try:
        text = value if isinstance(value, str) else dumps(value)
        return text.encode()
    except UnicodeError:
        return mend(text).encode()


def decompress(call: Call) -> None:
    """Take the content encoding off both bodies, and its name out of the headers."""
    encoding = call.request_headers.pop("content-encoding", "")
    call.request = call.request and decompressed(call.request, encoding)
    packed, encoding = call.body, call.headers.pop("content-encoding", "")
    call.body = packed and decompressed(packed, encoding)
    if call.body != packed:
        call.chunks = ()  # their lengths were those of the packed bytes


def socket_calls(connection: Call, sent: list[Json], received: list[Json]) -> Iterator[Call]:
    """One call for each response, with its events as a body of one event a line."""
    connection = replace(connection, method=None, request=None)
    if re.search("(?i)/realtime|bidigeneratecontent", connection.url or ""):
        yield from _realtime(connection, sent, received)
        return
    responses: list[list[Json]] = []
    others = []
    for event in received:
        kind = str(event.get("type"))
        is_open = responses and responses[-1][-1].get("type") not in _TERMINAL
        if is_open:
            responses[-1].append(event)
        elif kind.startswith("response.") or kind == "error":
            responses.append([event])
        else:
            others.append(event)
    requests = [event for event in sent if event.get("type") == "response.create"]
    for index, events in enumerate(responses):
        request = bytes_of(requests[index]) if len(requests) == len(responses) else None
        call = replace(connection, protocol="responses", request=request, body=_lines(events))
        if len(responses) > 1:  # the connection's times are not those of any one call
            start = time_at(events[-1], "response.created_at")
            call.started, call.first_byte = start or call.started, None
            call.duration = elapsed(start, time_at(events[-1], "response.completed_at"))
        yield from if_billable(call)
    yield from if_billable(replace(connection, method="GET", body=_lines(others)))


def _realtime(connection: Call, sent: list[Json], received: list[Json]) -> Iterator[Call]:
    """A row for each event that states a usage. The session's settings name the models."""
    query = parse_qs((connection.url or "").partition("?")[2])
    model = next(iter(value_at(query, "model", "deployment") or ()), None)
    transcriber, others = None, []
    for event in [*sent[:1], *received]:
        session = value_at(event, "session", "setup")
        model = text_at(session, "model") or model
        settings = dig(session, "audio", "input", "transcription")
        settings = settings or dig(session, "input_audio_transcription")
        transcriber = text_at(settings, "model") or transcriber
        if event.get("type") == _TRANSCRIBED:
            kind, name = "audio", transcriber
        elif event.get("type") == "response.done" or event.get("usageMetadata"):
            kind, name = "realtime", model
        else:
            if not session:
                others.append(event)
            continue
        name = name and name.rpartition("models/")[2]
        call = replace(connection, kind=kind, model=name, body=bytes_of(event))
        call.first_byte = call.duration = None
        yield from if_billable(call)
    yield from if_billable(replace(connection, method="GET", body=_lines(others)))


def _lines(events: list[Json]) -> bytes:
    return b"".join((bytes_of(event) or b"") + b"\n" for event in events)


def counted_calls(file: File, calls: Iterable[Call]) -> Iterator[Call]:
    """The calls in order, each counted once. Counts from unknown endpoints become problems."""
    return _with_results(_from_known_endpoints(file, calls))


def _from_known_endpoints(file: File, calls: Iterable[Call]) -> Iterator[Call]:
    responses = Counter[str]()
    first: dict[str, tuple[int | None, str]] = {}
    for call in calls:
        if call.kind != UNKNOWN:
            yield call
            continue
        keys = (call.reply.usage and call.reply.usage.unread) or ""
        kind = keys if keys in first or len(first) < MAX_ENDPOINTS else next(reversed(first))
        responses[kind] += 1
        first.setdefault(kind, (file.line, f"{call.backend or ''}{path_of(call)}"))
    for keys, (line, endpoint) in first.items():
        more = f" (and {responses[keys] - 1:,} more responses)" if responses[keys] > 1 else ""
        where = f"{printable(endpoint, 100)}{more}"
        reason = f"counts from an unknown endpoint are not billed: {where}: {printable(keys, 200)}"
        file.problems.append((line, reason))


def _with_results(calls: Iterable[Call]) -> Iterator[Call]:
    """A background call gets the reply of the first poll that states its usage."""
    held, size = deque[Call](), 0
    waiting: dict[str | None, Call] = {}
    counted: dict[str | None, datetime | None] = {}  # with the time at which it began
    for call in calls:
        id, usage = call.reply.id, call.reply.usage
        if call.kind == POLL and (usage is None or id in counted):
            continue
        if usage and id:
            is_real = len(id) >= _REAL_ID and call.origin != "converted"
            if is_real and call.started and counted.get(id) == call.started:
                usage.add_caveat("repeated")  # as when captures that overlap are joined
            counted[id] = call.started
        if call.kind == POLL and (begun := waiting.pop(id, None)):
            begun.reply, begun.duration, begun.chunks = call.reply, None, ()
        else:
            held.append(call)
            size += _size(call)
            if id and usage is None and _runs_on(call):
                waiting[id] = call
        while held and (size > MAX_HELD or waiting.get(held[0].reply.id) is not held[0]):
            first = held.popleft()
            size -= _size(first)
            if waiting.get(first.reply.id) is first:
                del waiting[first.reply.id]
            yield first
    yield from held


def _runs_on(call: Call) -> bool:
    """Whether the server goes on working after this response."""
    unfinished = call.reply.finish == "incomplete"
    return call.kind == "assistant" or (
        unfinished and call.protocol in ("responses", "interactions")
    )


def _size(call: Call) -> int:
    return len(call.request or b"") + len(call.body or b"") + 1000
