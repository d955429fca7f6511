"""What all assemblers share: reading events, and keeping a reply's parts, usage and ending."""

from typing import Any, ClassVar

from msgspec import Struct

from labkit.assemblers.errors import classify, failure
from labkit.assemblers.finish import neutral_finish
from labkit.assemblers.framing import COMMENT, DONE, STRAY, Event, Framer
from labkit.assemblers.parts import Kind, Log, LoggedPieces, PartBuffer
from labkit.assemblers.usage import as_count, merge_usage, read_usage
from labkit.assemblers.usage_fields import EVENT_KEYS, METRICS, USAGE_KEYS
from labkit.records import Error, Finish, Note, Protocol, Reply, Usage
from labkit.records.jsontext import Json, loads, mend, string

# The exceptions that mean that a field of an event had an unexpected type.
MISSHAPEN = (AttributeError, TypeError, LookupError, ValueError, RecursionError)
_NOT_DATA = {COMMENT, STRAY, b"error"}


def joined_text(parts: Any, key: str = "text") -> str:
    """The text of a list of parts, which may be absent."""
    return "".join(part.get(key) or "" for part in parts or ())


class ExactEvent(Struct, forbid_unknown_fields=True, gc=False):
    """The base of the types that `fast_path` decodes. An event with any other field fails."""


class Assembler:
    """Builds a `Reply` from a response's events, which `feed` takes as they arrive.

    Each protocol's subclass defines `handle`, which reads one decoded event or one whole body. It
    adds output with `open` and `get`, counts with `add_usage`, and sets `raw_finish` and
    `ended` at the end. An event that it cannot read is kept and reported, and costs no other.
    """

    protocol: ClassVar[Protocol]

    def __init__(self) -> None:
        self.log: Log | None = None  # if set, it gets each piece of output as it is added
        self.framer = Framer()
        self.buffers: list[PartBuffer] = []
        self.by_key: dict[Any, PartBuffer] = {}  # by the protocol's own index or id
        self.model: str | None = None
        self.id: str | None = None
        self.created: int | None = None
        self.tier: str | None = None
        self.raw_finish: str | None = None
        self.raw_usage: Json = {}
        self.metrics: Any = None  # Bedrock's own counts, on a stream in the model's protocol
        self.unread: list[str] = []  # counts that no rule knows, from any event
        self.caveats: set[str] = set()
        self.begun = False  # the opening event has come
        self.diagnostics: Json = {}
        self.failure: Any = None  # the event that reported an error
        self.ended = False  # the terminal event has come
        self.closed_at: int | None = None  # the frame of `[DONE]`
        self.whole = False  # the body was one document, not a stream
        self.frame = -1  # the number of the event being read
        self.decoded = 0  # how many events went to `handle`
        self.notes: dict[str, Note] = {}
        self.unknown: list[Any] = []

    def handle(self, event: Json, name: str) -> None:
        raise NotImplementedError

    def fast_path(self, data: bytes) -> bool:
        """Try to read an event that only extends an open part, at twice the speed of `handle`.

        If this returns False or raises, the event goes to `handle`.
        """
        return False

    def feed(self, events: list[Event]) -> None:
        fast_path, first = self.fast_path, self.frame + 1
        for index, (name, data) in enumerate(events, first):
            try:
                if name not in _NOT_DATA and fast_path(data):
                    continue
            except MISSHAPEN:
                pass
            self.frame = index
            self._read(name, data)
        self.frame = first + len(events) - 1

    def _read(self, name: bytes, data: bytes) -> None:
        event = None if name in (COMMENT, STRAY) else loads(data)
        if not isinstance(event, dict):
            self._not_an_event(name, data)
            return
        self.decoded += 1
        self.metrics = event.get(METRICS) or self.metrics
        self.unread += EVENT_KEYS[self.protocol].strays(event)
        if event.get("error") or event.get("type") == "error" or name == b"error":
            self.failure = event
        try:
            self.handle(event, name.decode(errors="replace"))
        except MISSHAPEN:
            self.keep_unknown(event, "an event of an unexpected shape")

    def _not_an_event(self, name: bytes, data: bytes) -> None:
        text = data[:200].decode(errors="replace")
        if name == COMMENT:
            self.note("comment", text)
        elif data.strip() == DONE:
            self.closed_at = self.frame
            self.end_calls()
        elif name == b"error":
            self.failure = text
        elif name not in (b"ping", b"done", b"keepalive"):
            self.note("stray-line" if name == STRAY else "bad-frame", text)

    def note(self, kind: str, detail: str) -> None:
        """Remember the first frame that shows each kind of oddity."""
        if kind not in self.notes:
            self.notes[kind] = Note(kind, mend(detail), self.frame)

    def keep_unknown(self, event: Any, what: Any) -> None:
        """Keep and report an event that the assembler does not understand."""
        if event is not self.failure:
            self.unknown.append(event)
            self.note("unknown-event", str(what or "an event with no type")[:200])

    def open(self, kind: Kind, key: Any = None, **fields: Any) -> PartBuffer:
        """Start a new part, which later events find by `key`."""
        buffer = self.by_key[key] = PartBuffer(kind, [], **fields)
        if self.log is not None:
            buffer.pieces = LoggedPieces(buffer, self.log)
        self.buffers.append(buffer)
        if kind in ("tool", "other"):
            buffer.add("")  # `Stream` sees the part begin
        return buffer

    def get(self, kind: Kind, key: Any) -> PartBuffer:
        """The part with this key, which is started if there is none."""
        return self.by_key.get(key) or self.open(kind, key)

    def stop(self, key: Any) -> None:
        """End a part. If no fragment of a tool call came, its opening arguments were whole."""
        if buffer := self.by_key.get(key):
            buffer.done = True
            if buffer.kind == "tool" and not any(buffer.pieces):
                buffer.add(buffer.value)

    def identify(self, fields: Json) -> None:
        """Note what an event says about the whole reply. A missing value changes nothing."""
        self.model = string(fields.get("model")) or self.model
        self.id = string(fields.get("id")) or self.id
        self.created = as_count(fields.get("created") or fields.get("created_at")) or self.created
        self.tier = string(fields.get("service_tier")) or self.tier

    def begin(self, id: Any = None) -> None:
        """Note the opening event. A gateway that falls back to another model sends a second one."""
        if self.begun and (self.buffers or string(id) != self.id):
            self.restart("the opening event came again")
        self.begun = True

    def restart(self, detail: str) -> None:
        """Note that another reply began in this stream. Only its usage counts from here on."""
        self.note("restarted", detail)
        self.caveats.add("restarted")
        self.raw_usage = {}

    def add_usage(self, raw: Any) -> None:
        if isinstance(raw, dict):
            self.unread += USAGE_KEYS[self.protocol].unread(raw)
            self.raw_usage, went_back = merge_usage(self.protocol, self.raw_usage, raw)
            if went_back:
                self.caveats.add("total_went_back")

    def of_kind(self, kind: Kind) -> list[PartBuffer]:
        return [buffer for buffer in self.buffers if buffer.kind == kind]

    def text_of(self, kind: Kind) -> str:
        return "".join(buffer.text for buffer in self.of_kind(kind))

    def end_calls(self) -> None:
        for buffer in self.buffers:
            buffer.done = True

    def usage(self) -> Usage | None:
        usage = read_usage(self.protocol, self.raw_usage) or read_usage("bedrock", self.metrics)
        if not (usage or self.unread):
            return None
        usage = usage or Usage()
        usage.tier = self.tier or usage.tier
        usage.add_unread(*self.unread, *USAGE_KEYS["bedrock"].unread(self.metrics))
        usage.add_caveat(*sorted(self.caveats))
        self.complete_usage(usage)
        return usage

    def complete_usage(self, usage: Usage) -> None:
        """Add the counts that this protocol gives outside its usage object."""

    def ended_without_reason(self) -> bool:
        return self.raw_finish == ""

    def finish(self) -> Finish:
        return neutral_finish(self.protocol, self.raw_finish)

    def reply(self) -> Reply:
        """The reply so far. Until the terminal event it is `incomplete`."""
        stated = self.finish()
        cut = self.buffers[-1:] if stated in ("length", "context_overflow") else []
        is_one_document = self.framer.is_json and self.frame == 0 and (self.ended or self.failure)
        reply = Reply(
            model=self.model,
            id=self.id,
            created=self.created,
            parts=tuple(
                buffer.part(buffer in cut)
                for buffer in self.buffers
                if buffer.kind != "refusal" and (buffer.kind != "text" or buffer.has_content)
            ),
            refusal=self.text_of("refusal") or None,
            raw_finish=self.raw_finish,
            usage=self.usage(),
            streamed=not (self.whole or is_one_document),
            notes=tuple(self.notes.values()),
            unknown=tuple(self.unknown),
            diagnostics=self.diagnostics,
        )
        reply.finish, reply.error = self._outcome(stated, reply)
        understood = self.decoded > len(self.unknown) or reply.parts or self.failure or self.ended
        if not understood and (self.framer.is_json or "stray-line" in self.notes or self.unknown):
            reply.finish, reply.streamed = "error", False
            reply.error = failure("billed_decode", f"the body is no {self.protocol} response")
        return reply

    def _outcome(self, finish: Finish, reply: Reply) -> tuple[Finish, Error | None]:
        """The finish reason once the rest of the reply is weighed, and the error if it failed."""
        if self.failure is not None:
            return "error", classify(None, self.failure)
        if not (self.ended or self.whole):
            message = "the stream ended before its terminal event"
            return "incomplete", Error("truncated", not reply.parts, message)
        if finish == "error":
            return finish, failure("server", f"the model stopped with {self.raw_finish}")
        if finish == "tool_calls" and not (reply.tool_calls or self.of_kind("other")):
            return "error", failure("server", "the finish reason names tool calls, but none came")
        if reply.refusal and finish == "stop":
            return "refusal", None
        if reply.tool_calls and (finish == "stop" or self.ended_without_reason()):
            return "tool_calls", None
        return finish, None
