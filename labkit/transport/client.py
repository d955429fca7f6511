"""The reference transport: it sends, times, classifies, retries and records.

Requests run on an event loop in a thread of the client's own. So a deadline can interrupt a read,
a slow consumer cannot bend the arrival times, and the same plain calls work inside Jupyter.
"""

import asyncio
import math
import random
import threading
import uuid
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from email.utils import formatdate
from functools import partial
from queue import SimpleQueue
from time import perf_counter
from typing import Any, Self

import httpx
from msgspec.structs import replace

from labkit.assemblers import Stream
from labkit.assemblers.compression import MAX_BODY
from labkit.assemblers.errors import retry_after
from labkit.converters.providers import provider_for, provider_name
from labkit.records import Call, Frame, LabkitError, Protocol, Reply
from labkit.records.credentials import without_credentials
from labkit.records.guard import revealed
from labkit.records.jsontext import Json, dig, loads
from labkit.records.private import StrPath
from labkit.transport.capture import InFlight
from labkit.transport.limits import Limits, preflight
from labkit.transport.recorder import Recorder, plain_headers
from labkit.transport.requests import (
    checked_url,
    default_protocol,
    is_loopback,
    unsent_call,
)
from labkit.transport.retry import DEFAULT_RETRY, Failure, RetryPolicy, decide

_KEEP_ALIVES = ("comment", "stray", "ping", "keepalive", "keep-alive", "heartbeat")


@dataclass(frozen=True, kw_only=True)
class Timeouts:
    """How long a `Client` waits in each attempt, in seconds. `math.inf` turns a timeout off.

    Args:
        connect: For the connection to be made.
        idle: Between the events of a streamed reply. Keep-alive comments do not count as events.
        total: From connecting to the last byte.
    """

    connect: float = 10.0
    idle: float = 120.0
    total: float = 300.0

    def __post_init__(self) -> None:
        if not all(seconds > 0 for seconds in astuple(self)):
            raise LabkitError(f"every timeout must be above 0: {self}")


class LiveCall:
    """A request in flight. Iterate for its frames; leaving its `with` block hangs up."""

    def __init__(self, loop: asyncio.AbstractEventLoop, *, watched: bool) -> None:
        self.attempts: list[Call] = []
        self._loop, self._watched = loop, watched
        self._delivered = False  # whether the caller may have seen some of the output
        self._frames: SimpleQueue[Frame | None] = SimpleQueue()
        self._done = threading.Event()

    def __iter__(self) -> Iterator[Frame]:
        yield from iter(self._frames.get, None)
        self._frames.put(None)  # so that iterating again ends too
        self.wait()

    def wait(self) -> Call:
        """The last attempt, once the request is over."""
        self._done.wait()
        if not self._task.cancelled():
            self._task.result()  # raises what went wrong in labkit, such as a full disk
        if not self.attempts:
            raise LabkitError("the request was cancelled before it was sent")
        return self.attempts[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._done.is_set():
            self._loop.call_soon_threadsafe(lambda: self._task.cancel())  # it may not exist yet
            self._done.wait()

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.create_task(work)
        self._task.add_done_callback(self._finish)

    def _deliver(self, frames: list[Frame]) -> None:
        if self._watched:
            for frame in frames:
                self._delivered |= bool(frame.deltas)
                self._frames.put(frame)

    def _finish(self, _: object) -> None:
        self._done.set()
        self._frames.put(None)


class _Throttle:
    """Holds one model's attempts to its concurrency cap and minimum interval."""

    def __init__(self, limits: Limits) -> None:
        self._slots = asyncio.Semaphore(limits.concurrency or 2**31)
        self._turn = asyncio.Lock()
        self._interval, self._last = limits.interval, -math.inf

    @asynccontextmanager
    async def passed(self) -> AsyncIterator[None]:
        async with self._slots:
            async with self._turn:
                if (early := self._last + self._interval - perf_counter()) > 0:
                    await asyncio.sleep(early)
                self._last = perf_counter()
            yield


class Client:
    """Send requests to one server, and get each back as a `Call` with its timings.

        with labkit.Client("http://127.0.0.1:8080/v1") as client:
            call = client.send({"model": "m", "messages": [{"role": "user", "content": "Hi"}]})

    A failure comes back in `call.reply.error`, and is not raised. Threads may share a client.

    Args:
        url: The server's base URL.
        key: The API key. It is sent, and never stored.
        provider: Who serves `url`, if its host does not say.
        protocol: "chat", "responses", "anthropic", "gemini", "ollama" or "bedrock". By default,
            the one that the URL suggests, or else "chat".
        headers: More headers for every request.
        record: A recording to append every attempt to.
        session: A name for the run that the calls belong to.
        policy: The `RetryPolicy` that says which failures are tried again, and when.
        timeouts: The `Timeouts` of each attempt.
        limits: `Limits` for every model, or a dict of them by model.
        http2: Whether to use HTTP/2 where the server offers it.
        retry_on_http1: Whether each retry goes on a new HTTP/1.1 connection.
        time_connecting: Whether a call's times include making the connection.
    """

    def __init__(
        self,
        url: str,
        *,
        key: str | None = None,
        provider: str | None = None,
        protocol: Protocol | None = None,
        headers: Mapping[str, str] | None = None,
        record: StrPath | None = None,
        session: str | None = None,
        policy: RetryPolicy = DEFAULT_RETRY,
        timeouts: Timeouts | None = None,
        limits: Limits | Mapping[str, Limits] | None = None,
        http2: bool = True,
        retry_on_http1: bool = False,
        time_connecting: bool = True,
    ) -> None:
        checked_url(url)
        self._url, self._key = url, key and key.strip()
        self._headers = {name.lower(): value.strip() for name, value in (headers or {}).items()}
        for value in (self._key or "", *self._headers, *self._headers.values()):
            if not (value.isascii() and value.isprintable()):
                raise LabkitError("the key or a header holds a line break or a non-ASCII character")
        self.protocol = protocol or default_protocol(url)
        self.provider = provider_name(provider) if provider else provider_for(url)
        self._session, self._policy, self._timeouts = session, policy, timeouts or Timeouts()
        self._limits = limits or Limits()
        self._time_connecting = time_connecting
        self._throttles: dict[str | None, _Throttle] = {}  # by model
        self._recorder = Recorder(record) if record else None

        connect = partial(httpx.AsyncClient, trust_env=not is_loopback(url))
        self._http = connect(http2=http2, limits=httpx.Limits(max_connections=None))
        # With nothing kept alive, each retry opens a connection of its own.
        fresh = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._retry_http = connect(limits=fresh) if retry_on_http1 else self._http
        self._lock = threading.Lock()  # no request starts while the client closes
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def send(
        self,
        body: Mapping[str, Any],
        *,
        protocol: Protocol | None = None,
        label: str | None = None,
        check: bool = True,
    ) -> Call:
        """Send a request, wait for the whole reply, and return the last attempt.

        `body` is the request's JSON, with its `model`. `protocol` replaces the client's, and
        `label` is stored with the call. `check=False` skips the checks that `Limits` describes.
        """
        with self._start(dict(revealed(body)), protocol, label, check, watched=False) as live:
            return live.wait()

    def stream(
        self,
        body: Mapping[str, Any],
        *,
        protocol: Protocol | None = None,
        label: str | None = None,
        check: bool = True,
    ) -> LiveCall:
        """Start a streamed request. The arguments are those of `send`.

        Iterate over the result for each `Frame` as it arrives, or `wait()` for the `Call`.
        """
        return self._start({**revealed(body), "stream": True}, protocol, label, check, watched=True)

    def close(self) -> None:
        """Hang up on any request in flight, and release the connections and the thread."""
        with self._lock:
            if not self._loop.is_closed():
                asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join()
                self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(
        self,
        body: Json,
        protocol: Protocol | None,
        label: str | None,
        check: bool,
        watched: bool,
    ) -> LiveCall:
        limits, refusal = self._limits_of(body.get("model")), None
        if check:
            body, refusal = preflight(body, self.provider, limits, self._timeouts.total)
        call = unsent_call(self._url, protocol or self.protocol, body, self._key)
        call.request_headers |= self._headers
        call.provider, call.label, call.session = self.provider, label, self._session
        call.attempt_group = uuid.uuid4().hex[:16]
        if refusal:
            call.reply = Reply(finish="error", error=refusal)
        live = LiveCall(self._loop, watched=watched)
        with self._lock:
            if self._loop.is_closed():
                raise LabkitError("the client is closed")
            work = self._run(call, live, streamed=bool(body.get("stream")))
            self._loop.call_soon_threadsafe(live._begin, work)
        return live

    async def _run(self, unsent: Call, live: LiveCall, *, streamed: bool) -> None:
        """Make attempts until one succeeds, or the policy gives up."""
        if unsent.reply.error:
            return live.attempts.append(without_credentials(unsent))
        throttle = self._throttles.setdefault(
            unsent.model, _Throttle(self._limits_of(unsent.model))
        )
        failures: list[Failure] = []
        while True:
            http = self._retry_http if failures else self._http
            async with throttle.passed():
                await self._attempt(http, replace(unsent), live, streamed)
            if (call := live.attempts[-1]).reply.error is None:
                return None
            failures.append(Failure.of(call, delivered=live._delivered))
            if (wait := decide(self._policy, failures, random.random())) is None:
                return None
            await asyncio.sleep(wait)

    async def _attempt(
        self, http: httpx.AsyncClient, call: Call, live: LiveCall, streamed: bool
    ) -> None:
        """Send `call` once, and keep it even when it fails or is cancelled."""
        assert call.protocol and call.url
        request = httpx.Request(
            "POST", call.url, headers=call.request_headers, content=call.request
        )
        timeouts, stream, cause = self._timeouts, Stream(call.protocol), ""
        idle = timeouts.idle if streamed else math.inf
        flight = InFlight(call, perf_counter())

        async def restart_the_clock(event: str, _: object) -> None:
            if event.endswith(".send_request_body.started"):
                call.started, flight.began = datetime.now(UTC), perf_counter()

        trace = None if self._time_connecting else restart_the_clock
        request.extensions = {"timeout": {"connect": timeouts.connect}, "trace": trace}
        try:
            async with (
                asyncio.timeout(timeouts.total),
                asyncio.timeout(idle) as silence,
                aclosing(await http.send(request, stream=True)) as response,
            ):
                flight.answered(response)
                call.headers = plain_headers(call.headers)
                async for chunk in response.aiter_bytes():
                    flight.received(chunk)
                    frames = stream.feed(chunk, flight.chunks[-1][1]) if response.is_success else []
                    if not all(map(_is_keep_alive, frames)) and not silence.expired():
                        silence.reschedule(self._loop.time() + idle)
                    live._deliver(frames)
                    if len(flight.body) > MAX_BODY:
                        cause = f"the body is over {MAX_BODY >> 20} MiB"
                        return
            call.ended = "complete"
        except TimeoutError:
            call.ended, cause = "timeout", f"over {timeouts.total:g} s in all"
            if silence.expired():
                cause = f"idle for {idle:g} s"
        except httpx.DecodingError:
            call.ended = "complete"  # what did decode is judged like any other damaged body
        except httpx.TransportError as error:
            flight.failed(error)
            cause = type(error).__name__  # once connected, its text may quote a header
            if call.ended == "connect_failed":
                cause = str(error) or cause
        finally:
            live.attempts.append(self._kept(flight.finished(), cause))
        if call.ended == "complete":
            live._deliver(stream.close())

    def _kept(self, call: Call, cause: str) -> Call:
        """Add what only a live client knows to a call, record it, and return a safe copy."""
        if error := call.reply.error:
            error.message += f": {cause}" if cause else ""
            if error.retry_after is None:  # a date, from a server that does not state its own clock
                error.retry_after = retry_after({"date": formatdate(usegmt=True)} | call.headers)
        if self._recorder:
            self._recorder.write(call)
        return without_credentials(call)

    def _limits_of(self, model: Any) -> Limits:
        if isinstance(self._limits, Limits):
            return self._limits
        return self._limits.get(str(model)) or Limits()

    async def _shut_down(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._http.aclose()
        await self._retry_http.aclose()
        await self._loop.shutdown_asyncgens()


def _is_keep_alive(frame: Frame) -> bool:
    kind = frame.event or frame.deltas or dig(loads(frame.data), "type")
    return kind in _KEEP_ALIVES
