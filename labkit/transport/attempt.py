"""One HTTP request: its bytes, when they came, and how it ended."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from email.utils import formatdate

import httpx

from labkit.records import Call, Frame, LabkitError
from labkit.transport.recorder import MAX_BODY, plain_headers
from labkit.wire import Stream, interpret
from labkit.wire.errors import retry_after
from labkit.wire.jsontext import dig, loads

_KEEP_ALIVES = ("comment", "stray", "ping", "keepalive", "keep-alive", "heartbeat")


@dataclass(frozen=True, kw_only=True)
class Timeouts:
    """Seconds, for each attempt. `math.inf` turns one off."""

    connect: float = 10.0
    idle: float = 120.0  # of a streamed call, with no frame but keep-alives
    total: float = 300.0  # from connecting to the last byte

    def __post_init__(self) -> None:
        if not all(seconds > 0 for seconds in astuple(self)):
            raise LabkitError(f"every timeout must be above 0: {self}")


async def attempt(
    http: httpx.AsyncClient,
    call: Call,
    timeouts: Timeouts,
    streamed: bool,
    deliver: Callable[[Frame], None],
    time_connecting: bool = True,
) -> None:
    """Send `call` and fill in the rest of it, even when it fails or is cancelled."""
    assert call.protocol and call.url
    request = httpx.Request("POST", call.url, headers=call.request_headers, content=call.request)
    stream, body, chunks = Stream(call.protocol), bytearray(), []
    idle = timeouts.idle if streamed else math.inf
    cause = ""
    call.started, start = datetime.now(UTC), time.perf_counter()

    async def restart_the_clock(event: str, _: object) -> None:
        nonlocal start
        if event.endswith(".send_request_body.started"):
            call.started, start = datetime.now(UTC), time.perf_counter()

    trace = None if time_connecting else restart_the_clock
    request.extensions = {"timeout": {"connect": timeouts.connect}, "trace": trace}
    try:
        async with asyncio.timeout(timeouts.total), asyncio.timeout(idle) as silence:
            response = await http.send(request, stream=True)
            call.first_byte, call.status = time.perf_counter() - start, response.status_code
            call.headers = plain_headers(dict(response.headers))
            try:
                async for chunk in response.aiter_bytes():
                    at = time.perf_counter() - start
                    body += chunk
                    chunks.append((len(chunk), at))
                    frames = stream.feed(chunk, at) if response.is_success else []
                    if not all(map(_is_keep_alive, frames)) and not silence.expired():
                        silence.reschedule(asyncio.get_running_loop().time() + idle)
                    for frame in frames:
                        deliver(frame)
                    if len(body) > MAX_BODY:
                        raise OverflowError
            finally:
                await response.aclose()
        call.ended = "complete"
    except TimeoutError:
        call.ended = "timeout"
        cause = f"idle for {idle:g} s" if silence.expired() else f"over {timeouts.total:g} s in all"
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        call.ended, cause = "connect_failed", str(error) or type(error).__name__
    except httpx.DecodingError:
        call.ended = "complete"  # what did decode is judged like any other damaged body
    except httpx.TransportError as error:
        call.ended, cause = "server_disconnect", type(error).__name__
    except OverflowError:
        cause = f"the body is over {MAX_BODY >> 20} MiB"
    finally:
        call.ended = call.ended or "client_disconnect"
        call.duration = time.perf_counter() - start
        call.body, call.chunks = bytes(body), tuple(chunks)
        _conclude(call, cause)
    if call.ended == "complete":
        for frame in stream.close():
            deliver(frame)


def _is_keep_alive(frame: Frame) -> bool:
    kind = frame.event or frame.deltas or dig(loads(frame.data), "type")
    return kind in _KEEP_ALIVES


def _conclude(call: Call, cause: str) -> None:
    """Read the reply as a loaded recording would be, and add what only a live client knows."""
    interpret(call)
    if error := call.reply.error:
        error.message += f": {cause}" if cause else ""
        if error.retry_after is None:  # a date, from a server that does not state its own clock
            error.retry_after = retry_after({"date": formatdate(usegmt=True)} | call.headers)
