"""Bare response bodies: a stream, one event a line, JSON or Bedrock's binary events."""

import re
from collections.abc import Iterator
from itertools import islice

from labkit.assemblers import assemble
from labkit.assemblers.exchange import protocol_of_body, protocol_of_event
from labkit.assemblers.framing import Framer
from labkit.readers.file import File, Json
from labkit.readers.http import bytes_of, headers_of, if_billable
from labkit.readers.logs import batches
from labkit.records import Call, Protocol
from labkit.records.jsontext import loads

# Prose that quotes a stream is not one, so the file must open as a stream does.
_STREAM = re.compile(rb"\s*(?:(?:data|event|id|retry|error)?:|HTTP/[\d.]+ \d\d\d)|\0")
_CURL_HEADERS = re.compile(rb"\s*HTTP/[\d.]+ (\d\d\d).*\n((?:[-\w]+:.*\n)*)\r?\n")
_LAST_EVENT = re.compile(
    rb'^(?:data: ?\[DONE\]|(?:data: ?)?\{"type": ?"(?:message_stop|response\.completed)").*\n',
    re.MULTILINE,
)
_BESIDE_AN_ERROR = {"type", "request_id", "user_id"}


def is_stream(head: bytes) -> bool:
    return bool(_STREAM.match(head))


def matches(record: Json) -> bool:
    """A batch's line and a line of Qwen Code's hold parts of a reply too, but are not one."""
    held = batches.matches(record) or "parentUuid" in record
    return bool(protocol_of_event(record) or _protocol_of_error(record)) and not held


def _protocol_of_error(event: object) -> Protocol | None:
    match event:
        case {"error": {"message": _} as error, **others} if others.keys() <= _BESIDE_AN_ERROR:
            return "anthropic" if "type" in others else "gemini" if "status" in error else "chat"
    return None


def read(file: File) -> Iterator[Call]:
    body, status, headers = file.read(), None, {}
    while found := _CURL_HEADERS.match(body):  # curl -i, which also prints a proxy's answer
        pairs = re.findall(rb"([-\w]+):\s*(.*\S)", found[2])
        body, status, headers = body[found.end() :], int(found[1]), headers_of(dict(pairs))
    framer = Framer()
    opening = framer.feed(body[: 2**16]) + framer.close()
    errors = filter(None, (_protocol_of_error(loads(data)) for _, data in opening))
    protocol = protocol_of_body(body) or next(errors, None)
    if protocol is None:
        file.report("no event in it belongs to a protocol that labkit knows")
        return
    pieces = _whole_replies(file, protocol) if framer.is_json else None
    for piece in pieces or _streams(body, protocol):
        call = Call(status=status, headers=dict(headers), body=piece)
        call.protocol = protocol_of_body(piece) or protocol
        yield from if_billable(call)


def _whole_replies(file: File, protocol: Protocol) -> Iterator[bytes] | None:
    """The replies of a program that saved one a line, or None for the events of one stream."""
    first_two = [bytes_of(record) or b"" for record in islice(file.sample(), 2)]
    replies = [assemble(piece, protocol_of_body(piece) or protocol) for piece in first_two]
    # A lone reply is read by its line too if other records are damaged, so that they are reported.
    has_lines = file.documents is None and b"\n{" in file.head.strip()
    if len(replies) < (1 if has_lines else 2) or any(reply.streamed for reply in replies):
        return None
    if protocol == "gemini" and replies[1:] and replies[0].id == replies[1].id:
        return None  # older Gemini streams put a finish reason on every chunk
    return (bytes_of(record) or b"" for record in file.records())


def _streams(body: bytes, protocol: Protocol) -> Iterator[bytes]:
    """Streams that were appended to one file. What trails a stream's end stays with it."""
    start, ends = 0, [found.end() for found in _LAST_EVENT.finditer(body)]
    for end, following in zip(ends, [*ends[1:], len(body)], strict=False):
        if assemble(body[end:following], protocol).parts:
            yield body[start:end]
            start = end
    yield body[start:]
