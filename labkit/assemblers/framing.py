"""Cut a response's bytes into events, however they were split into chunks.

Everything here works on bytes: only CR and LF end a line, never U+2028, which JSON may hold.
"""

import base64
import re
import struct
from codecs import BOM_UTF8
from typing import Any

from labkit.records.jsontext import dig, loads

Event = tuple[bytes, bytes]  # name, data
COMMENT, STRAY, DONE = b"comment", b"stray", b"[DONE]"


class _Buffered:
    """A framing. `feed` returns the events that a chunk completes, and `close` any that is left."""

    def __init__(self) -> None:
        self._pending = bytearray()  # what has come since the last whole event


class ServerSentEvents(_Buffered):
    """Server-sent events, including the malformed ones that some servers send."""

    _after_cr = False

    def feed(self, chunk: bytes) -> list[Event]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if self._pending:
            if b"\n\n" not in self._pending[-1:] + chunk:
                self._pending += chunk
                return []
            chunk = bytes(self._pending) + chunk
        *blocks, rest = chunk.split(b"\n\n")
        self._pending = bytearray(rest)
        events: list[Event] = []
        last_head, name = b"", b""
        for block in blocks:  # fast path: one data line, under the same event name as the last
            head, _, data = block.partition(b"data: ")
            if head != last_head and (named := _NAME_LINE(head)):
                last_head, name = head, named[1] or b""
            if head == last_head and data and _LF not in data:
                events.append((name, data))
            else:
                events += _events_of_block(block)
        return events

    def close(self) -> list[Event]:
        """Saved files often lack the last blank line. The assembler rejects an unfinished event."""
        return _events_of_block(bytes(self._pending))


_NAME_LINE = re.compile(rb"(?:event: ([^\n]*)\n)?").fullmatch
_LF = ord("\n")  # found several times faster than b"\n"


def _events_of_block(block: bytes) -> list[Event]:
    """The events in the lines between two blank lines, however irregular those are."""
    if block.lstrip().startswith(b"{") and loads(block):
        return [(b"", block.strip())]  # Gemini ends a failing stream with bare JSON
    events: list[Event] = []
    name, data = b"", list[bytes]()
    for line in block.split(b"\n"):
        key, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if key in (b"data", b"event") and len(data) == 1 and _is_whole(data[0]):
            events.append((name, data.pop()))  # the blank line between two events was lost
            name = b""
        match key:
            case b"data":
                data.append(value)
            case b"event":
                name = value
            case b"error":  # older llama.cpp
                events.append((key, value))
            case b"id" | b"retry":
                pass
            case _ if line.strip():
                events.append((STRAY, line) if key else (COMMENT, value))
    if any(data):
        events.append((name, b"\n".join(data)))
    return events


def _is_whole(data: bytes) -> bool:
    return data == DONE or isinstance(loads(data), dict)


class JsonLines(_Buffered):
    """One event a line or, when the first line is not whole, one document."""

    _by_line: bool | None = None  # None until the first line has come

    def feed(self, chunk: bytes) -> list[Event]:
        self._pending += chunk
        if self._by_line is False or b"\n" not in chunk:
            return []
        *lines, rest = bytes(self._pending).split(b"\n")
        self._by_line = self._by_line or _is_whole(lines[0])
        if not self._by_line:
            return []
        self._pending = bytearray(rest)
        return _unnamed(lines)

    def close(self) -> list[Event]:
        rest = bytes(self._pending).strip()
        lines = [] if _is_whole(rest) else rest.splitlines()
        if any(line.startswith(b"{") and _is_whole(line) for line in lines):
            return _unnamed(lines)  # a damaged line costs no other
        return _unnamed([rest])


def _unnamed(documents: list[bytes]) -> list[Event]:
    return [(b"", data) for data in map(bytes.strip, documents) if data]


class JsonArray(_Buffered):
    """Gemini's stream without `alt=sse`: one array whose elements arrive over time."""

    _TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|["{}]', re.DOTALL)
    _scanned = _depth = 0

    def feed(self, chunk: bytes) -> list[Event]:
        self._pending += chunk
        elements = []
        while token := self._TOKEN.search(self._pending, self._scanned):
            text = token[0]
            if text == b'"':  # the string has not ended yet
                break
            self._scanned = token.end()
            if text == b"{":
                self._depth += 1
            elif text == b"}" and self._depth:
                self._depth -= 1
                if not self._depth:
                    elements.append(bytes(self._pending[self._pending.index(b"{") : self._scanned]))
                    del self._pending[: self._scanned]
                    self._scanned = 0
        return _unnamed(elements)

    def close(self) -> list[Event]:
        return _unnamed([bytes(self._pending).strip(b"[], \t\r\n")])


class AwsEventStream(_Buffered):
    """Bedrock's binary messages. Checksums go unchecked, since cassette filters break them."""

    _NAME = re.compile(rb":(?:event-type|exception-type|error-code)\x07(..)", re.DOTALL)

    def feed(self, chunk: bytes) -> list[Event]:
        self._pending += chunk
        events: list[Event] = []
        while len(self._pending) >= 16:
            total, headers = struct.unpack_from(">II", self._pending)
            if not headers + 16 <= total <= len(self._pending):
                break
            events.append(self._event(bytes(self._pending[12 : total - 4]), headers))
            del self._pending[:total]
        return events

    def _event(self, message: bytes, headers: int) -> Event:
        found = self._NAME.search(message, 0, headers)
        name = message[found.end() : found.end() + int.from_bytes(found[1])] if found else b""
        payload = message[headers:]
        if name == b"chunk":  # /invoke-with-response-stream wraps another protocol's event
            try:
                return b"", base64.b64decode(dig(loads(payload), "bytes"))
            except (TypeError, ValueError):
                pass
        return name, payload

    def close(self) -> list[Event]:
        return [(STRAY, bytes(self._pending))] if self._pending else []


_BY_FIRST_BYTE = {b"{": JsonLines, b"[": JsonArray, b"\0": AwsEventStream, b"\1": AwsEventStream}


class Framer:
    """Picks the framing from the first bytes, since content types are often wrong or absent."""

    _head = b""
    _framing: Any = None

    @property
    def is_json(self) -> bool:
        """Whether the body is bare JSON, which may be a whole response and no stream at all."""
        return isinstance(self._framing, JsonLines | JsonArray)

    def feed(self, chunk: bytes) -> list[Event]:
        if not self._framing:
            self._head += chunk
            chunk = self._head.removeprefix(BOM_UTF8)
            if BOM_UTF8.startswith(self._head) or chunk.isspace():
                return []
            self._framing = _BY_FIRST_BYTE.get(chunk.lstrip()[:1], ServerSentEvents)()
            if self.is_json:
                chunk = chunk.lstrip()
        return self._framing.feed(chunk) if chunk else []

    def close(self) -> list[Event]:
        return self._framing.close() if self._framing else []


def split_events(body: bytes) -> list[Event]:
    """All the events of a whole body, whatever its framing."""
    framer = Framer()
    return framer.feed(body) + framer.close()
