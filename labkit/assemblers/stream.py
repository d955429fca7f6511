"""Bytes to a `Reply`: all at once, or chunk by chunk with what each frame added."""

from collections.abc import Iterator

from labkit.assemblers.framing import Event
from labkit.assemblers.parts import Log, PartBuffer
from labkit.assemblers.protocols import ASSEMBLERS
from labkit.assemblers.protocols.base import Assembler
from labkit.records import Call, Delta, Frame, LabkitError, Protocol, Reply
from labkit.records.jsontext import mend


def assemble(body: bytes, protocol: Protocol) -> Reply:
    """The reply in a whole response body, streamed or not. Bad bytes give a reply that says so.

    `protocol` is "chat", "responses", "anthropic", "gemini", "interactions", "ollama" or "bedrock".
    The result is a `Reply`, with its text, tool calls, finish reason and usage.
    """
    assembler = _assembler_for(protocol)
    assembler.feed(assembler.framer.feed(body.encode() if isinstance(body, str) else body))
    assembler.feed(assembler.framer.close())
    return assembler.reply()


def _assembler_for(protocol: Protocol) -> Assembler:
    if protocol not in ASSEMBLERS:
        raise LabkitError(f"unknown protocol {protocol!r}; use one of {', '.join(ASSEMBLERS)}")
    return ASSEMBLERS[protocol]()


class Stream:
    """Assemble a streamed response as it arrives, in a `protocol` such as "chat" or "anthropic".

    Give each chunk of bytes to `feed`, which returns the frames that it completes, and call `close`
    at the end. `reply()` is the `Reply` so far, and in the end equals that of `assemble`.
    """

    def __init__(self, protocol: Protocol) -> None:
        self._assembler = _assembler_for(protocol)
        self._log: Log = []
        self._assembler.log = self._log
        self._numbers: dict[PartBuffer, int] = {}  # in the order in which they began
        self._open_calls: list[PartBuffer] = []  # whose arguments are not yet known to be whole
        self._at: float | None = None

    def feed(self, chunk: bytes, at: float | None = None) -> list[Frame]:
        """The frames that this chunk completes; `at` is when it arrived."""
        self._at = at
        return [self._frame(event) for event in self._assembler.framer.feed(chunk)]

    def close(self) -> list[Frame]:
        """The last frame, when the body ended without closing it. Call it once."""
        return [self._frame(event) for event in self._assembler.framer.close()]

    def reply(self) -> Reply:
        """The reply so far."""
        return self._assembler.reply()

    def _frame(self, event: Event) -> Frame:
        assembler = self._assembler
        had_output = bool(self._numbers)
        assembler.feed([event])
        if had_output and assembler.ended and assembler.protocol == "responses":
            self._log.clear()  # the terminal event repeats what was streamed
        deltas = self._deltas()
        name = event[0].decode(errors="replace")
        return Frame(assembler.frame, self._at, name, event[1], deltas)

    def _deltas(self) -> tuple[Delta, ...]:
        """What the last event added to each part, and which tool calls it completed."""
        added: dict[PartBuffer, Delta] = {}
        for part, piece in self._log:
            is_new = part not in self._numbers
            if is_new:
                if part not in reversed(self._assembler.buffers):
                    continue  # the assembler has already discarded it
                self._numbers[part] = len(self._numbers)
                if part.kind == "tool":
                    self._open_calls.append(part)
            if piece or (is_new and part.kind in ("tool", "other")):
                added.setdefault(part, self._empty_delta(part)).text += mend(piece)
        self._log.clear()
        for call in self._open_calls.copy():
            closes = call in added and added[call].text.rstrip().endswith("}")
            if call.done or (closes and not call.custom):
                is_whole = call.custom or call.parses
                if is_whole:
                    added.setdefault(call, self._empty_delta(call)).completes = True
                if is_whole or call.done:
                    self._open_calls.remove(call)
        return tuple(added.values())

    def _empty_delta(self, part: PartBuffer) -> Delta:
        return Delta(part.kind, self._numbers[part], "", part.name or None)


def frames(call: Call) -> Iterator[Frame]:
    """The frames of a call's response, with their arrival times where it has them.

    `call` is one call of `load(...)`. Each `Frame` is one event of its stream, with the text or
    arguments that it added. A call with no response body has none.
    """
    if not call.body or call.protocol is None:
        return
    stream, start = Stream(call.protocol), 0
    for length, at in call.chunks:
        yield from stream.feed(call.body[start : start + length], at)
        start += length
    if start < len(call.body):
        yield from stream.feed(call.body[start:])
    yield from stream.close()
