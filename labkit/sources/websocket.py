"""Calls over a WebSocket, one connection for many: Responses, Realtime and Gemini Live."""

from collections.abc import Iterator
from urllib.parse import parse_qs

from msgspec.structs import replace

from labkit.records import Call
from labkit.sources.fields import elapsed, moment
from labkit.sources.file import Json
from labkit.sources.http import bytes_of, paid
from labkit.wire.jsontext import dig, string

_TERMINAL = ("response.completed", "response.failed", "response.incomplete", "error")
_TRANSCRIBED = "conversation.item.input_audio_transcription.completed"


def socket_calls(connection: Call, sent: list[Json], received: list[Json]) -> Iterator[Call]:
    """One call for each response, with its events as a body of one event a line."""
    connection = replace(connection, method=None, request=None)
    url = (connection.url or "").lower()
    if "/realtime" in url or "bidigeneratecontent" in url:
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
            start = moment(dig(events[-1], "response", "created_at"))
            call.started, call.first_byte = start or call.started, None
            call.duration = elapsed(start, moment(dig(events[-1], "response", "completed_at")))
        yield from paid(call)
    yield from paid(replace(connection, method="GET", body=_lines(others)))


def _realtime(connection: Call, sent: list[Json], received: list[Json]) -> Iterator[Call]:
    """A row for each event that states a usage. The session's settings name the models."""
    query = parse_qs((connection.url or "").partition("?")[2])
    model = next(iter(query.get("model") or query.get("deployment") or ()), None)
    transcriber, others = None, []
    for event in [*sent[:1], *received]:
        session = event.get("session") or event.get("setup")
        model = string(dig(session, "model")) or model
        settings = dig(session, "audio", "input", "transcription")
        settings = settings or dig(session, "input_audio_transcription")
        transcriber = string(dig(settings, "model")) or transcriber
        if event.get("type") == _TRANSCRIBED:
            kind, name = "audio", transcriber
        elif event.get("type") == "response.done" or event.get("usageMetadata"):
            kind, name = "realtime", model
        else:
            others += [] if session else [event]
            continue
        call = replace(connection, kind=kind, model=name, body=bytes_of(event))
        call.first_byte = call.duration = None
        call.model = name and name.rpartition("models/")[2]
        yield from paid(call)
    yield from paid(replace(connection, method="GET", body=_lines(others)))


def _lines(events: list[Json]) -> bytes:
    return b"".join((bytes_of(event) or b"") + b"\n" for event in events)
