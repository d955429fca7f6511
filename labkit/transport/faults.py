"""Ways for a replayed call to fail, each in the shape that the protocol's vendor would send."""

import math
import re
import struct
import time
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterable
from email.utils import formatdate
from http.client import responses
from string import Template
from typing import Literal, NamedTuple

from labkit.assemblers import assemble
from labkit.assemblers.framing import Framer
from labkit.records import Call, LabkitError, Protocol
from labkit.records.resources import bundled, read_toml

Framing = Literal["whole", "sse", "lines", "array", "aws"]
_FRAMINGS: dict[bytes, Framing] = {b"{": "lines", b"[": "array", b"\0": "aws"}

# Any status from 400 to 599 is a refusal too.
REFUSALS = (
    "429",
    "429-ms",
    "429-fraction",
    "429-date",
    "429-body",
    "429-bare",
    "quota",
    "no-retry",
)
IN_BODY = ("stall", "keepalive", "cut", "truncate", "error")
OTHERS = ("ok", "hang", "reset", "garbage")
NAMES = OTHERS + REFUSALS + IN_BODY
_SPELLING = re.compile(
    rf"({'|'.join(NAMES)}|[45]\d\d)"
    r"(?:@(0|1|0?\.\d+|1\.0+))?"  # the share
    r"(?::([1-9]\d{0,4}))?"  # how many times
)

_SHAPES = read_toml(bundled("data", "faults.toml"))


class Fault(NamedTuple):
    name: str = "ok"
    share: float = 0.5  # of the events, which go out before a fault inside the body


def read_faults(words: str | Iterable[str]) -> list[Fault]:
    """One fault for each request to come, from words such as `429-ms:2,ok,cut@0.25`."""
    faults = []
    text = words if isinstance(words, str) else ",".join(map(str, words))
    for word in text.lower().replace(",", " ").split():
        if not (found := _SPELLING.fullmatch(word)):
            advice = f"write NAME[@SHARE][:TIMES]; NAME is a status or {', '.join(NAMES)}"
            raise LabkitError(f"unknown fault {word!r}: {advice}")
        name, share, times = found.groups()
        faults += [Fault(name, float(share or 0.5))] * int(times or 1)
    return faults


def refusal(name: str, protocol: str, wait: float) -> tuple[int, dict[str, str], bytes]:
    """The status, headers and body of one of REFUSALS. `wait` is what a 429 asks for."""
    if name == "quota":
        status = {"ollama": 402, "bedrock": 400}.get(protocol, 429)
        message = "You exceeded your current quota"
    else:
        status = 500 if name == "no-retry" else int(name[:3])
        message = responses.get(status, "Overloaded")
    values = _SHAPES["names"].get(str(status)) or _SHAPES["names"]["400" if status < 500 else "500"]
    now = time.time()
    values = values | {
        "message": f"{message} (a fault from labkit replay)",
        "status": status,
        "wait": f"{wait:g}",
        "seconds": math.ceil(wait),
        "milliseconds": round(wait * 1000),
        "fraction": f"{wait:.3f}",
        "date": formatdate(now + math.ceil(wait), usegmt=True),
    }
    headers = {"content-type": "application/json", "date": formatdate(now, usegmt=True)}
    for header, text in _SHAPES["headers"].get(name, {}).items():
        headers[header] = Template(text).substitute(values)
    if protocol == "bedrock":
        exception = "ServiceQuotaExceeded" if name == "quota" else values["aws"]
        headers["x-amzn-errortype"] = f"{exception}Exception"
    bodies = _SHAPES["bodies"].get(
        protocol.replace("responses", "chat"), _SHAPES["bodies"]["other"]
    )
    body = bodies.get(name) or bodies.get(str(status), bodies["other"])
    return status, headers, Template(body).substitute(values).encode()


def error_event(protocol: Protocol | None, framing: Framing, *, first: bool) -> bytes:
    """A server's error inside a 200. `first` says that nothing of the body went before it."""
    data = refusal("529" if protocol == "anthropic" else "500", str(protocol), 0)[2]
    if framing == "aws":
        return _aws_exception(data)
    if framing == "sse" and protocol == "responses":
        data = data[:-1] + b', "type": "error"}'
    if framing == "array":
        return (b"[" if first else b",") + data + b"]"
    if framing == "sse" and protocol != "gemini":  # which ends a failing stream with bare JSON
        return (b"" if protocol == "chat" else b"event: error\n") + b"data: " + data + b"\n\n"
    return data + b"\n"


def _aws_exception(payload: bytes) -> bytes:
    # Each header is its name's length, its name, 7 for a text, the text's length and the text.
    headers = (
        b"\x0f:exception-type\x07\x00\x17internalServerException"
        b"\x0d:content-type\x07\x00\x10application/json"
        b"\x0d:message-type\x07\x00\x09exception"
    )
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def framing_of(call: Call) -> Framing:
    """How a response's body is cut into events, by its first byte."""
    first = (call.body or b"")[:1024].removeprefix(BOM_UTF8).lstrip()[:1]
    if call.reply.streamed or (first == b"[" and call.protocol == "gemini"):
        return _FRAMINGS.get(first, "sse")
    return "whole"


def breaking_point(call: Call, fault: Fault) -> int:
    """Where a fault falls: after its share of a stream's events, but before the finish reason."""
    assert call.protocol
    body, framing = call.body or b"", framing_of(call)
    if framing == "whole":
        if fault.name in ("error", "keepalive"):  # neither can stand inside a JSON document
            return 0
        return max(0, min(int(len(body) * fault.share), len(body.rstrip()) - 1))
    ends = [0, *_event_ends(body, framing)]
    place = int((len(ends) - 1) * fault.share)
    while place and assemble(body[: ends[place]], call.protocol).finish != "incomplete":
        place -= 1
    return ends[place]


def _event_ends(body: bytes, framing: Framing) -> Iterable[int]:
    end = 0
    if framing == "aws":
        while 16 <= (length := int.from_bytes(body[end : end + 4])) <= len(body) - end:
            end += length
            yield end
        return
    framer = Framer()
    for piece in re.split(rb"(?<=})", body) if framing == "array" else body.splitlines(True):
        end += len(piece)
        if framer.feed(piece):
            yield end
