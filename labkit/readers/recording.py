"""Our own recording format: one JSON object a call. docs/recording-format.md specifies it."""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from labkit.readers.fields import moment
from labkit.records import Call, LabkitError, Origin, Protocol
from labkit.records.call import Ending
from labkit.records.jsontext import UNDECODABLE, dig, loads

VERSION = 1
_Seconds = Annotated[float, Meta(ge=0)]


class _Line(Struct, kw_only=True, omit_defaults=True):
    labkit_recording: Annotated[int, Meta(ge=1, le=VERSION)]
    started: datetime | None = None
    origin: Origin
    label: str | None = None
    session: str | None = None
    attempt_group: str | None = None
    protocol: Protocol | None = None
    provider: str | None = None
    provider_hash: str | None = None
    method: str | None = None
    url: str | None = None
    request_headers: dict[str, str] = {}
    request: str | None = None
    request_base64: bytes | None = None  # msgspec writes and reads bytes as base64
    status: int | None = None
    headers: dict[str, str] = {}
    body: str | None = None
    body_base64: bytes | None = None
    first_byte: _Seconds | None = None
    chunks: tuple[tuple[Annotated[int, Meta(ge=0)], _Seconds], ...] = ()
    duration: _Seconds | None = None
    ended: Ending | None = None


_DECODER = msgspec.json.Decoder(_Line)
_BODIES = ("request", "body")
_COPIED = [name for name in _Line.__struct_fields__ if name in Call.__struct_fields__]


def matches(first_line: dict[str, Any]) -> bool:
    return "labkit_recording" in first_line


def encode(call: Call) -> bytes:
    """One line, with its newline. It removes nothing: `Recorder` takes the credentials out."""
    line = {name: getattr(call, name) for name in _COPIED}
    for name in _BODIES:
        if (data := line.pop(name)) is not None:
            try:
                line[name] = data.decode()
            except UnicodeDecodeError:
                line[f"{name}_base64"] = data
    line["started"] = moment(call.started)
    line["chunks"] = tuple((length, round(at, 6)) for length, at in call.chunks)
    for name in ("first_byte", "duration"):
        line[name] = line[name] and round(line[name], 6)
    return msgspec.json.encode(_Line(labkit_recording=VERSION, **line)) + b"\n"


def decode(line: bytes) -> Call:
    """The call on one line, not yet interpreted. A line that is unusable raises LabkitError."""
    try:
        stored = _DECODER.decode(line)
    except UNDECODABLE as error:
        version = dig(loads(line), "labkit_recording")
        if isinstance(version, int) and version > VERSION:
            problem = f"recording format {version} is newer than this labkit reads ({VERSION})"
            raise LabkitError(f"{problem}; upgrade labkit") from None
        raise LabkitError(f"not a whole recorded call: {error}") from None
    fields = {name: getattr(stored, name) for name in _COPIED}
    fields["request"] = _bytes(stored.request, stored.request_base64)
    fields["body"] = _bytes(stored.body, stored.body_base64)
    if sum(length for length, _ in stored.chunks) != len(fields["body"] or b""):
        fields["chunks"] = ()  # the body was edited, so the times no longer belong to its bytes
    for name in ("request_headers", "headers"):
        fields[name] = {key.lower(): value for key, value in fields[name].items()}
    fields["started"] = moment(stored.started)
    return Call(format="recording", **fields)


def _bytes(text: str | None, binary: bytes | None) -> bytes | None:
    return text.encode() if binary is None and text is not None else binary
