"""Record the calls of this process, by hooking the transports of httpx and httpx2."""

import hashlib
import importlib
import multiprocessing
import os
import sys
import threading
from asyncio import CancelledError
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from time import perf_counter
from typing import Any

from labkit.assemblers.exchange import protocol_of_path
from labkit.converters.providers import provider_for
from labkit.records import Call
from labkit.records.private import StrPath
from labkit.transport.capture import Capture, InFlight
from labkit.transport.serving import log, most_held

FORWARDED = "labkit_forwarded"  # marks a request of our own proxies, which record it themselves
_ADVICE = "Only clients built on httpx are seen. For any other, use `labkit record -- COMMAND`."

_lock = threading.RLock()
_hooks = ExitStack()
_open: list["_Block"] = []  # oldest first
_entered = ContextVar[tuple["_Block", ...]]("labkit_blocks", default=())


@contextmanager
def record(
    path: StrPath, *, label: str | None = None, session: str | None = None
) -> Iterator[None]:
    """Record the calls to models that this process makes inside a `with` block.

        with labkit.record("run.jsonl", label="summaries"):
            client.chat.completions.create(...)

    It works with the clients that you already have, if they are built on httpx or httpx2, as the
    OpenAI, Anthropic and Google SDKs are. What they send and receive does not change. Calls from
    other threads are recorded too, and it warns if the block made no call.

    Args:
        path: The recording to append to. Keys are masked in it, and only you can read it.
        label: A label for every call, which `labkit bill --by label` groups by.
        session: A name for the run that the calls belong to. By default it is that of the block
            around this one, or else each run of your program is one session of the file.
    """
    block = _Block(path, label=label)
    with _lock:
        if not _open:
            _hook("httpx")
            with suppress(ImportError):
                _hook("httpx2")
            if "aiohttp" in sys.modules:
                _warn_of_aiohttp()
        # A thread inherits no context, so its block is taken to be inside the main thread's.
        around = [other for other in _open if other.in_main_thread and not block.in_main_thread]
        around = _own_blocks() or around
        block.named = session or (around[-1].named if around else None)
        block.session = block.named or _session_of_this_run(block.file)
        _entered.set((*around, block))
        _open.append(block)
    try:
        yield
    finally:
        with _lock:
            _open.remove(block)
            if not _open:
                _hooks.close()
        for flight in list(block.unfinished):  # streams that were abandoned
            block.finish(flight)
        for outer in _own_blocks():
            outer.model_calls += block.model_calls  # it may have left them all to this block
    block.warn_if_empty(_ADVICE, stacklevel=3)


def _session_of_this_run(file: Path) -> str:
    """A name that a program's blocks share, and that differs in its next run or its other files."""
    # Python makes this value anew for each program, and hands it on to the workers of its pools.
    program = multiprocessing.current_process().authkey
    return f"{file.stem}-{hashlib.sha256(program + os.fsencode(file)).hexdigest()[:8]}"


class _Block(Capture):
    """One `with record(...)`."""

    only_models = True
    named: str | None  # the session, if this block or one around it was given one

    def __init__(self, path: StrPath, **names: Any) -> None:
        super().__init__(path, **names)
        self.file = self.recorder.path.resolve()
        self.unfinished: set[InFlight] = set()
        self.in_main_thread = threading.current_thread() is threading.main_thread()

    def finish(self, flight: InFlight) -> None:
        with suppress(KeyError):  # it is stored already
            self.unfinished.remove(flight)
            flight.call.session, flight.call.label = self.session, self.label
            self.store(flight)


def _own_blocks() -> list[_Block]:
    return [block for block in _entered.get() if block in _open]


class _Upload:
    """Stands in for a request's body that can be read only once, and keeps what is sent of it."""

    def __init__(self, request: Any) -> None:
        self._stream, self._room = request.stream, most_held(str(request.url))
        self._sent = bytearray()

    def __iter__(self) -> Iterator[bytes]:
        return map(self._keep, self._stream)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            yield self._keep(chunk)

    def _keep(self, chunk: bytes) -> bytes:
        if len(self._sent) <= self._room:
            self._sent += chunk
        return chunk

    def content(self) -> bytes | None:
        """What was sent, unless it is too large to record."""
        return bytes(self._sent) if len(self._sent) <= self._room else None


class _Watched(InFlight):
    """One request, which stands in for the stream of its response."""

    def __init__(self, request: Any) -> None:
        url, headers = str(request.url), dict(request.headers)
        call = Call(
            method=request.method, url=url, request_headers=headers, provider=provider_for(url)
        )
        super().__init__(call, perf_counter())
        blocks = [] if FORWARDED in request.extensions else _own_blocks() or _open
        # Of nested blocks on one file, the innermost gives the label.
        self._blocks = {block.file: block for block in blocks}.values()
        for block in self._blocks:
            block.unfinished.add(self)

    def watch(self, response: Any) -> Any:
        if self._blocks:
            self.answered(response)
            self._stream, response.stream = response.stream, self
        return response

    def __iter__(self) -> Iterator[bytes]:
        with self.noting_errors():
            yield from map(self.received, self._stream)
        self.call.ended = "complete"

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self.noting_errors():
            async for chunk in self._stream:
                yield self.received(chunk)
        self.call.ended = "complete"

    def close(self) -> None:
        self._finish()
        self._stream.close()

    async def aclose(self) -> None:
        self._finish()
        await self._stream.aclose()

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except (Exception, CancelledError, KeyboardInterrupt) as error:
            self.failed(error)
            self._finish()
            raise

    def _finish(self) -> None:
        for block in self._blocks:
            block.finish(self)


def _hook(library: str) -> None:
    httpx = importlib.import_module(library)
    streams = httpx.SyncByteStream, httpx.AsyncByteStream  # each library takes only its own
    watching, uploading = (type("Stream", (ours, *streams), {}) for ours in (_Watched, _Upload))

    @contextmanager
    def sending(request: Any) -> Iterator[_Watched]:
        with (watched := watching(request)).noting_errors():
            if isinstance(stream := request.stream, httpx.ByteStream):
                watched.call.request = b"".join(stream)
                yield watched
            else:  # a generator, a file or a form
                request.stream = upload = uploading(request)
                try:
                    yield watched
                finally:
                    request.stream, watched.call.request = stream, upload.content()

    def handle(transport: Any, request: Any) -> Any:
        with sending(request) as watched:
            return watched.watch(send(transport, request))

    async def handle_async(transport: Any, request: Any) -> Any:
        with sending(request) as watched:
            return watched.watch(await send_async(transport, request))

    send = _replace(httpx.HTTPTransport, "handle_request", handle)
    send_async = _replace(httpx.AsyncHTTPTransport, "handle_async_request", handle_async)


def _warn_of_aiohttp() -> None:
    """Some SDKs send their async calls through aiohttp where it is installed, and say nothing."""

    def request(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        if protocol_of_path(str(str_or_url)):
            log.warning("labkit: a call through aiohttp was not recorded. %s", _ADVICE)
        return send(session, method, str_or_url, **options)

    send = _replace(sys.modules["aiohttp"].ClientSession, "_request", request)


def _replace(owner: type, name: str, hook: Callable[..., Any]) -> Any:
    """Put `hook` in a method's place until the last block ends, and return the method."""
    _hooks.callback(setattr, owner, name, method := getattr(owner, name))
    setattr(owner, name, hook)
    return method
