"""The replay server: recorded calls at their recorded pace, with faults on demand."""

import asyncio
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from time import perf_counter
from typing import Any

from labkit.assemblers.compression import decompressed
from labkit.records import Call, LabkitError
from labkit.records.call import REPLAYED, Headers
from labkit.records.credentials import for_recording
from labkit.records.guard import revealed
from labkit.records.private import StrPath
from labkit.traffic import load
from labkit.transport.faults import (
    IN_BODY,
    OTHERS,
    Fault,
    breaking_point,
    error_event,
    framing_of,
    read_faults,
    refusal,
)
from labkit.transport.replay_choice import Answers, wanted_by
from labkit.transport.serving import Exchange, Refusal, Server, log

_KEEPALIVE = {"sse": b": keep-alive\n\n", "aws": b""}  # JSON takes white space between its values
_KEEPALIVE_EVERY = 0.1  # seconds
_CONTENT_TYPES = {
    "sse": "text/event-stream",
    "lines": "application/x-ndjson",
    "aws": "application/vnd.amazon.eventstream",
}
# A recording may come from anyone, so its cookies, redirects and framing headers are never sent.
_SAFE_NAME = re.compile(
    r"retry-after(-ms)?|x-should-retry|x-amzn-errortype|x-labkit-replay|"
    r"openai-(model|version|processing-ms)|"
    r"[a-z-]*(rate-?limit|request-?id)[a-z0-9_-]*"
).fullmatch
_SAFE_VALUE = re.compile(r"[!-~]([ -~]{0,500}[!-~])?").fullmatch


class Replay(Server):
    """A server on this machine that answers with recorded calls, and fails when told to.

        with labkit.Replay("run.jsonl", speed=10, faults="429:2") as server:
            client = OpenAI(base_url=server.url + "/v1", api_key="none")

    Args:
        sources: Recordings or logs, as paths or as loaded calls.
        speed: How many times faster than they were recorded the replies are sent.
        faults: What happens to each request in turn, such as `"503 cut ok"`. Later ones succeed.
        repeat: Whether the faults start again after the last one.
        retry_after: The wait that a 429 asks for, in seconds.
        stall: How long a `hang` or a `stall` lasts, in seconds. By default, until `resume()`.
        max_concurrent: Requests beyond this many at once get a 429.
        port: The port to listen on. By default, any that is free.
        strict: Whether a request that equals no recorded one gets a 404, and not the nearest call.

    Attributes:
        url: The address to give to the client.
        requests: How many requests were answered.
        refused: How many had no call to answer them.
    """

    def __init__(
        self,
        *sources: StrPath | Iterable[Call],
        speed: float = 1.0,
        faults: str | Iterable[str] = (),
        repeat: bool = False,
        retry_after: float = 1.0,
        stall: float = math.inf,
        max_concurrent: int | None = None,
        port: int = 0,
        strict: bool = False,
    ) -> None:
        super().__init__(port)
        if not (speed > 0 and stall >= 0 and 0 <= retry_after < 1e9):
            raise LabkitError("speed must be above 0; stall and retry_after are seconds, from 0")
        script = read_faults(faults)
        self._faults = itertools.cycle(script) if repeat else iter(script)
        self._speed, self._retry_after, self._stall = speed, retry_after, stall
        self._cap = math.inf if max_concurrent is None else max_concurrent
        self._in_flight = self.requests = self.refused = 0
        self._turns, self._resumed = itertools.count(1), False
        self.answers = Answers(_calls(revealed(sources)), strict=strict)

    def resume(self) -> None:
        """End every stall, present and future, so that a test need not guess at times."""
        self._resumed = True

    async def answer(self, exchange: Exchange) -> None:
        if exchange.is_websocket:
            raise Refusal(426, "WebSockets are not served; use HTTP")
        sent = exchange.as_call(exchange.target)
        try:
            sent.request = decompressed(exchange.body, exchange.headers.get("content-encoding", ""))
            wanted = wanted_by(sent)
        except ValueError as error:
            raise Refusal(404, str(error)) from None
        if wanted not in self.answers:  # in a recording, its keys are masked
            wanted = wanted_by(for_recording(sent))
        try:
            held, call = self.answers.find(wanted)
        except LabkitError as error:
            self.refused += 1
            raise Refusal(404, str(error)) from None
        self.requests += 1
        fault = Fault("429-bare") if self._in_flight >= self._cap else next(self._faults, Fault())
        if fault.name not in IN_BODY + OTHERS:
            return await exchange.respond(*refusal(fault.name, wanted.protocol, self._retry_after))
        if fault.name == "garbage":
            return await exchange.respond(200, {"content-type": "application/json"}, b"<html>")
        # A call stays next in line until it goes out whole, so that a retry gets the same one.
        if fault.name == "ok":
            held.served = next(self._turns)
        self._in_flight += 1
        try:
            await self._play(exchange, call, fault)
        finally:
            self._in_flight -= 1
        if fault.name in ("hang", "stall", "keepalive"):
            held.served = next(self._turns)

    async def _play(self, exchange: Exchange, call: Call, fault: Fault) -> None:
        was_cut = call.ended not in (None, "complete") and call.reply.error
        if fault.name == "reset":
            return exchange.cut()
        if fault.name == "hang":
            await self._pause(exchange)
        if call.status or call.body or not was_cut:  # or else the request got no response
            await self._until(exchange, call.first_byte)
            await exchange.start(_status(call), _headers(call).items())
            await self._send_body(exchange, call, fault)
        if was_cut:
            await self._until(exchange, call.duration)
        if was_cut or fault.name == "cut":
            exchange.cut()
        else:
            exchange.end()

    async def _send_body(self, exchange: Exchange, call: Call, fault: Fault) -> None:
        body, chunks, framing = call.body or b"", call.chunks, framing_of(call)
        if sum(length for length, _ in chunks) != len(body):
            chunks = ((len(body), call.duration or 0.0),)

        async def send(start: int, stop: int) -> None:
            """Each byte goes when the chunk that held it arrived."""
            end = 0
            for length, at in chunks:
                end += length
                if piece := body[max(start, end - length) : min(stop, end)]:
                    await self._until(exchange, at)
                    await exchange.send(piece)

        point = breaking_point(call, fault) if fault.name in IN_BODY else len(body)
        await send(0, point)
        if fault.name == "error":
            await exchange.send(error_event(call.protocol, framing, first=not point))
        elif fault.name in ("stall", "keepalive"):
            filler = _KEEPALIVE.get(framing, b" ") if fault.name == "keepalive" else b""
            await self._pause(exchange, filler)
            await send(point, len(body))

    async def _until(self, exchange: Exchange, at: float | None) -> None:
        """Times count from the request's arrival, so small delays do not add up."""
        if at and (wait := exchange.arrived + at / self._speed - perf_counter()) > 0:
            await asyncio.sleep(wait)

    async def _pause(self, exchange: Exchange, filler: bytes = b"") -> None:
        began = perf_counter()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._stall):
                while not self._resumed:
                    await exchange.send(filler)
                    await asyncio.sleep(_KEEPALIVE_EVERY)
        exchange.arrived += perf_counter() - began  # what follows keeps its recorded gaps


def _calls(sources: Iterable[Any]) -> Iterator[Call]:
    """Paths are loaded together, so that a call which two files hold is replayed once."""
    if paths := [source for source in sources if isinstance(source, str | os.PathLike)]:
        yield from (traffic := load(*paths, warn=False))
        for problem in traffic.problems.head(10).itertuples():
            log.warning("%s, line %s: %s", problem.source, problem.line, problem.reason)
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            yield from source


def _status(call: Call) -> int:
    """The recorded status, unless it is one that could not carry a body."""
    status = call.status or 200
    return status if 200 <= status <= 599 and status not in (204, 304) else 502


def _headers(call: Call) -> Headers:
    headers = {k: v for k, v in call.headers.items() if _SAFE_NAME(k) and _SAFE_VALUE(v)}
    headers["content-type"] = _CONTENT_TYPES.get(framing_of(call), "application/json")
    wait = call.reply.error and call.reply.error.retry_after
    if wait is not None and ":" in headers.get("retry-after", ""):
        headers["retry-after"] = f"{wait:.0f}"  # the date has passed, so send the wait it meant
    return {REPLAYED: "same-request", "x-content-type-options": "nosniff"} | headers
