"""What every capture of HTTP shares: headers, bodies and the step from an exchange to a call."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from labkit.records import Call
from labkit.sources.fields import moment
from labkit.wire import interpret
from labkit.wire.compression import decompressed
from labkit.wire.credentials import without_credentials
from labkit.wire.jsontext import dumps, mend


def paid(call: Call) -> Iterator[Call]:
    """The call, decompressed and without credentials, unless it is something free."""
    if call.status is not None and not 100 <= call.status < 1000:
        raise ValueError(f"{call.status} is not an HTTP status")
    decompress(call)
    call.url = call.url and mend(call.url)
    if call.started is None:
        with suppress(ValueError):  # cassette filters put words in place of dates
            call.started = moment(call.headers.get("date"))
    call = without_credentials(call)
    if interpret(call) or call.kind != "generation":
        yield call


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
