"""HTTP archives, as browsers, mitmproxy and Polly.JS write them."""

from collections.abc import Iterator

from labkit.readers.fields import amount, objects_at, time_at, value_at
from labkit.readers.file import File, Json
from labkit.readers.http import bytes_of, captured, counted_calls, if_billable, socket_calls
from labkit.records import Call, Origin
from labkit.records.jsontext import dig, loads, objects, string


def matches(record: Json) -> bool:
    return isinstance(dig(record, "log", "entries"), list)


def read(file: File) -> Iterator[Call]:
    def archive(record: Json) -> Iterator[Call]:
        made_up = dig(record, "log", "creator", "name") == "constructed"
        origin: Origin = "constructed" if made_up else "recorded"
        return file.entries(lambda entry: _calls(entry, origin), record["log"]["entries"])

    return counted_calls(file, file.each(archive, file.records()))


def _calls(entry: Json, origin: Origin) -> Iterator[Call]:
    request, response = entry["request"], entry.get("response") or {}
    status = int(response.get("status") or 0)
    duration = amount(entry.get("time"), 1000) or None
    receiving = amount(dig(entry, "timings", "receive"), 1000)
    call = captured(
        request,
        response,
        _body,
        origin=origin,
        url=string(request["url"]),
        status=status if status > 0 else None,
        started=time_at(entry, "startedDateTime"),
        # Polly.JS books the whole call as waiting, which says nothing about the first byte.
        first_byte=max(0.0, duration - receiving) if duration and receiving else None,
        duration=duration,
        ended=None if status > 0 else "connect_failed",
    )
    if messages := objects_at(entry, "_webSocketMessages"):
        return socket_calls(call, _events(messages, "send"), _events(messages, "receive"))
    return if_billable(call)


def _events(messages: list[Json], direction: str) -> list[Json]:
    return objects([loads(str(m.get("data"))) for m in messages if m.get("type") == direction])


def _body(message: Json) -> bytes | None:
    """None when the tool left the body out."""
    content = value_at(message, "postData", "content") or {}
    text = content.get("text") or None
    encoded = content.get("encoding") == "base64"
    if text and (encoded or content.get("_isBinary")) and text.startswith('["'):
        decode = (lambda piece: bytes_of(piece, encoded=True)) if encoded else bytes.fromhex
        return b"".join(decode(piece) or b"" for piece in loads(text))  # Polly.JS stores chunks
    return bytes_of(text, encoded=encoded)
