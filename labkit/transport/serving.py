"""What the proxy and the replay server share: a loopback HTTP server on a thread of its own."""

import asyncio
import errno
import json
import logging
import math
import re
import socket
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from http.client import responses
from typing import Any, Self

from tornado.httpserver import HTTPServer
from tornado.httputil import (
    HTTPHeaders,
    HTTPMessageDelegate,
    HTTPServerConnectionDelegate,
    ResponseStartLine,
)
from tornado.iostream import IOStream, StreamClosedError
from tornado.netutil import bind_sockets

from labkit.assemblers.exchange import protocol_of_path
from labkit.records import Call, LabkitError
from labkit.records.call import Headers
from labkit.records.signals import stop_signals

MAX_REQUEST = 256 * 2**20  # bytes of a request for a reply
MAX_UPLOAD = 32 * 2**20  # of any other request; a larger one is passed on as it arrives
MAX_BUFFER = 4 * MAX_REQUEST
LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
OUT_OF_FILES = "out of file descriptors; raise the limit with `ulimit -n`, or send fewer at once"
log = logging.getLogger("labkit")


def most_held(url: str) -> int:
    """The size of the largest request to `url` that is held in memory, and so can be recorded."""
    return MAX_REQUEST if protocol_of_path(url) else MAX_UPLOAD


class Refusal(Exception):
    """Raised with a status and a message, to answer a request with an error of our own."""


class Exchange(HTTPMessageDelegate):
    """One request, and the means to answer it piece by piece.

    A request is read whole into `body`, unless it is `too_large`. Then `upload` gives its pieces.
    """

    def __init__(self, connection: Any, answer: Callable[["Exchange"], asyncio.Task[None]]) -> None:
        self.connection, self._answer = connection, answer
        self.body, self.too_large = b"", False
        self._pieces, self._wanted = asyncio.Queue[bytes](), asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._unsent = math.inf  # of a body whose length was announced
        self._last: Callable[[], Awaitable[None]] | None = None

    def headers_received(self, start_line: Any, headers: HTTPHeaders) -> None:
        self.method: str = start_line.method
        self.target: str = start_line.path
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.is_websocket = self.headers.get("upgrade", "").lower() == "websocket"
        self.protocol = protocol_of_path(self.target)
        self._room = most_held(self.target)

    async def data_received(self, chunk: bytes) -> None:
        self._pieces.put_nowait(chunk)
        self._room -= len(chunk)
        self.too_large = self._room < 0
        if self.too_large and not self._begin().done():
            self._wanted.clear()
            await self._wanted.wait()  # the client sends no faster than the upstream reads

    def finish(self) -> None:
        if not self.too_large:
            self.body = b"".join(self._pieces.get_nowait() for _ in range(self._pieces.qsize()))
        self._pieces.put_nowait(b"")
        self._begin()

    def on_connection_close(self) -> None:
        _cancel(self._task)

    def _begin(self) -> asyncio.Task[None]:
        if not self._task:
            self.arrived = time.perf_counter()
            self.connection.stream.set_nodelay(True)
            self.connection.set_close_callback(self.on_connection_close)
            self._task = self._answer(self)
            self._task.add_done_callback(lambda _: self._wanted.set())
        return self._task

    def as_call(self, url: object) -> Call:
        """The request as a call to `url` that has no response yet."""
        body = None if self.too_large else self.body
        return Call(method=self.method, url=str(url), request_headers=self.headers, request=body)

    async def upload(self) -> AsyncIterator[bytes]:
        """What is still unread of a request that is `too_large`."""
        while piece := await self._pieces.get():
            yield piece
            if self._pieces.empty():
                self._wanted.set()
        self._pieces.put_nowait(b"")

    async def start(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        head = HTTPHeaders()
        for name, value in headers:
            head.add(name, value)
        bodiless = self.method == "HEAD" or status in (204, 304)
        self._unsent = 0 if bodiless else float(head.get("content-length", "inf"))
        line = ResponseStartLine("HTTP/1.1", status, responses.get(status, "Unknown"))
        await self._write(lambda: self.connection.write_headers(line, head))

    async def send(self, chunk: bytes) -> None:
        if chunk:
            self._unsent -= len(chunk)
            await self._write(lambda: self.connection.write(chunk))

    async def _write(self, write: Callable[[], Awaitable[None]]) -> None:
        """The write that completes a response waits for `end`, so a call can be stored first."""
        if self._unsent > 0:
            await write()
        else:
            self._last = write

    def end(self) -> None:
        if self._last:
            self._last()
        self.connection.finish()

    def cut(self) -> None:
        self.connection.close()

    async def respond(self, status: int, headers: Headers, body: bytes) -> None:
        """Send a whole response at once."""
        await self.start(status, [*headers.items(), ("content-length", str(len(body)))])
        if self.method != "HEAD":
            await self.send(body)
        self.end()

    async def refuse(self, status: int, message: str) -> None:
        """Answer with an error of our own, in a shape that the vendors' SDKs all display."""
        self._wanted.set()
        async for _ in self.upload():  # a client that is still sending would miss the answer
            pass
        error = {"type": "labkit_error", "code": status, "message": f"labkit: {message}"}
        body = json.dumps({"type": "error", "error": error}).encode()
        await self.respond(status, {"content-type": "application/json"}, body)


class Server(HTTPServerConnectionDelegate):
    """Runs `answer` for each request, and cancels it as soon as its client goes away.

    `answer` may raise a `Refusal`, before it has begun the response.
    """

    def __init__(self, port: int) -> None:
        self.port = port
        self._tasks: set[asyncio.Task[None]] = set()
        self._said: set[str] = set()

    async def answer(self, exchange: Exchange) -> None:
        raise NotImplementedError

    async def closed(self) -> None:
        """Called on the server's loop after its last request."""

    def say_once(self, problem: str) -> None:
        if problem not in self._said:  # clients retry
            self._said.add(problem)
            log.error("labkit: %s", problem)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        try:
            [listener] = bind_sockets(self.port, "127.0.0.1", backlog=1024)
        except (OSError, OverflowError) as error:
            raise LabkitError(f"cannot listen on port {self.port}: {error}") from None
        self.port = listener.getsockname()[1]
        self._stop: Future[None] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(listener)], daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set_result(None)
        self._thread.join()

    def run(self, ready: Callable[[], object]) -> None:
        """Serve until told to stop, and call `ready` once `url` answers. Main thread only."""
        received: list[int] = []
        with stop_signals(received.append), self:
            ready()
            while not received:
                time.sleep(0.1)

    async def _serve(self, listener: socket.socket) -> None:
        self.http = HTTPServer(self, max_body_size=2**62)
        with listener:
            self._spawn(self._accept(listener))
            await asyncio.wrap_future(self._stop)
            for task in self._tasks:
                _cancel(task)
            await self.http.close_all_connections()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.closed()

    async def _accept(self, listener: socket.socket) -> None:
        """Out of file descriptors, it says so and waits. Clients stay in the queue meanwhile."""
        while True:
            try:
                connection, address = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                if is_out_of_files(error):
                    self.say_once(OUT_OF_FILES)
                await asyncio.sleep(0.05)
            else:
                self.http.handle_stream(IOStream(connection, max_buffer_size=MAX_BUFFER), address)

    def start_request(self, server_conn: object, request_conn: Any) -> Exchange:
        return Exchange(request_conn, lambda exchange: self._spawn(self._guarded(exchange)))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _guarded(self, exchange: Exchange) -> None:
        if exchange.connection.stream.closed():
            return
        try:
            try:
                if self.is_from_a_web_page(exchange):
                    raise Refusal(403, "only programs on this machine may use this server")
                if exchange.too_large and exchange.protocol:
                    raise Refusal(413, f"a request may hold at most {MAX_REQUEST:,} bytes")
                await self.answer(exchange)
            except Refusal as refusal:
                await exchange.refuse(*refusal.args)
        except StreamClosedError:
            pass
        except Exception as error:
            # Only the type: the text of an HTTP library's error can quote a header with a key.
            log.error("labkit: a request failed inside labkit: %s", type(error).__name__)
            exchange.cut()

    def is_from_a_web_page(self, exchange: Exchange) -> bool:
        """Whether Host, Origin or Sec-Fetch-Site shows that a web page sent the request."""
        headers = exchange.headers
        if not LOOPBACK.fullmatch(headers.get("host", "localhost")):
            return True
        if "origin" not in headers:
            return headers.get("sec-fetch-site") == "cross-site"
        scheme, _, host = headers["origin"].lower().partition("://")
        # A desktop application has a scheme of its own, such as app://.
        return scheme in ("http", "https", "null") and not LOOPBACK.fullmatch(host)


def _cancel(task: asyncio.Task[None] | None) -> None:
    """A second cancellation would interrupt the task as it cleans up after the first."""
    if task and not task.cancelling():
        task.cancel()


def is_out_of_files(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE)
