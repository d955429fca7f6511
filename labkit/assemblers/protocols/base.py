"""What all assemblers share: the parts of a reply in progress, its usage and its ending."""

from collections import Counter
from typing import Any, ClassVar, Literal

from msgspec import Struct

from labkit.assemblers.errors import classify, failure
from labkit.assemblers.finish import neutral_finish
from labkit.assemblers.framing import COMMENT, DONE, STRAY, Event
from labkit.assemblers.usage import as_count, read_usage
from labkit.assemblers.usage_fields import EVENT_KEYS, METRICS, USAGE_KEYS
from labkit.records import (
    Error,
    Finish,
    Note,
    Opaque,
    Part,
    Protocol,
    Reasoning,
    Reply,
    Text,
    ToolCall,
    Usage,
)
from labkit.records.jsontext import Json, dumps, loads, mend, parse_arguments, string

Kind = Literal["text", "reasoning", "tool", "refusal", "other"]
# The exceptions that mean that a field of an event had an unexpected type.
MISSHAPEN = (AttributeError, TypeError, LookupError, ValueError, RecursionError)
_NOT_DATA = {COMMENT, STRAY, b"error"}


class ExactShape(Struct, forbid_unknown_fields=True, gc=False):
    """The base of the types that `fast_path` decodes. An event with any other field fails."""


class PartDraft(Struct, eq=False):
    """A part of the reply that is still arriving. Its pieces are joined and parsed once."""

    kind: Kind
    pieces: list[str]
    name: str = ""
    id: str | None = None
    signature: str | None = None
    redacted: bool = False
    custom: bool = False
    namespace: str | None = None
    done: bool = False
    value: Any = None  # for kind "other": the block as it was sent

    @property
    def text(self) -> str:
        return mend("".join(self.pieces))

    def add(self, piece: Any) -> None:
        """Append text, or arguments that came as an object."""
        if piece is not None:
            self.pieces.append(piece if isinstance(piece, str) else dumps(piece))

    def update(self, **fields: Any) -> None:
        """Set each field whose new value is a non-empty string, and keep the others as they are."""
        for name, value in fields.items():
            if text := string(value):
                setattr(self, name, text)

    def part(self, cut: bool) -> Part:
        """The finished part. `cut` says that the output limit ended the reply inside it."""
        text = self.text
        if self.kind == "text":
            return Text(text, self.signature)
        if self.kind == "reasoning":
            return Reasoning(text, self.signature, self.id, self.redacted)
        if self.kind != "tool":
            return Opaque(self.name, self.value)
        ended = self.done and not cut
        takes_nothing = ended and not self.custom and not text.strip()
        arguments = {} if takes_nothing else parse_arguments(text)
        return ToolCall(
            mend(self.name),
            text,
            arguments,
            self.id,
            self.signature,
            complete=ended or isinstance(arguments, dict),
            custom=self.custom,
            namespace=self.namespace,
        )


Log = list[tuple[PartDraft, str]]


class _LoggedPieces(list[str]):
    """A part's buffer that also writes each new piece to a log, from which `Stream` reads."""

    def __init__(self, draft: PartDraft, log: Log) -> None:
        self.draft, self.log = draft, log

    def append(self, piece: str) -> None:
        super().append(piece)
        self.log.append((self.draft, piece))


class Assembler:
    """Builds a `Reply` from a response's events, which `feed` takes as they arrive.

    Each protocol's subclass defines `handle`, which reads one decoded event or one whole body. It
    adds output with `open`, `get` and `extend`, counts with `add_usage`, and sets `raw_finish` and
    `ended` at the end. An event that it cannot read is kept and reported, and costs no other.
    """

    protocol: ClassVar[Protocol]

    def __init__(self, log: Log | None = None) -> None:
        self.log = log  # if given, it gets each piece of output as it is added
        self.drafts: list[PartDraft] = []
        self.by_key: dict[Any, PartDraft] = {}  # by the protocol's own index or id
        self.model: str | None = None
        self.id: str | None = None
        self.created: int | None = None
        self.tier: str | None = None
        self.raw_finish: str | None = None
        self.raw_usage: Json = {}
        self.metrics: Any = None  # Bedrock's own counts, on a stream in the model's protocol
        self.unread = Counter[str]()  # counts that no rule knows, from any event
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

    def handle(self, event: Json, name: bytes) -> None:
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
        self.unread.update(EVENT_KEYS[self.protocol].strays(event))
        try:
            self.handle(event, name)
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
        self.unknown.append(event)
        self.note("unknown-event", str(what)[:200])

    def open(self, kind: Kind, key: Any = None, **fields: Any) -> PartDraft:
        """Start a new part, which later events find by `key`."""
        draft = self.by_key[key] = PartDraft(kind, [], **fields)
        if self.log is not None:
            draft.pieces = _LoggedPieces(draft, self.log)
        self.drafts.append(draft)
        if kind in ("tool", "other"):
            draft.pieces.append("")  # `Stream` sees the part begin
        return draft

    def get(self, kind: Kind, key: Any) -> PartDraft:
        """The part with this key, which is started if there is none."""
        return self.by_key.get(key) or self.open(kind, key)

    def extend(self, kind: Kind, text: Any) -> PartDraft:
        """Add text to the last part if it is of this kind and unsigned, or else to a new one."""
        last = self.drafts[-1] if self.drafts else None
        draft = last if last and last.kind == kind and not last.signature else self.open(kind)
        draft.add(text)
        return draft

    def identify(self, model: Any, id: Any = None, created: Any = None, tier: Any = None) -> None:
        """Note what an event says about the whole reply. A missing value changes nothing."""
        self.tier = string(tier) or self.tier
        self.model, self.id = string(model) or self.model, string(id) or self.id
        self.created = as_count(created) or self.created

    def begin(self, id: Any = None) -> None:
        """Note the opening event. A gateway that falls back to another model sends a second one."""
        if self.begun and (self.drafts or string(id) != self.id):
            self.restart("the opening event came again")
        self.begun = True

    def restart(self, detail: str) -> None:
        """Note that another reply began in this stream. Only its usage counts from here on."""
        self.note("restarted", detail)
        self.caveats.add("restarted")
        self.raw_usage = {}

    def add_usage(self, raw: Any) -> None:
        """Usage is cumulative: each field that is not null overwrites the one before."""
        if not isinstance(raw, dict):
            return
        self.unread.update(USAGE_KEYS[self.protocol].unread(raw))
        previous = self.raw_usage
        given = {key: value for key, value in raw.items() if value is not None}
        self.raw_usage = previous | given
        if any(
            type(n) is type(previous.get(k)) is int and n < previous[k] for k, n in given.items()
        ):
            self._check_decrease(previous, given)

    def _check_decrease(self, previous: Json, given: Json) -> None:
        """Handle a count that is lower than in the event before.

        A zero is a placeholder and is ignored, unless its tokens moved to another count. The prompt
        may shrink, since its first count can be an estimate. Less output, or a lost cache read,
        gets a caveat.
        """
        before = read_usage(self.protocol, previous) or Usage()
        after = read_usage(self.protocol, self.raw_usage) or Usage()
        cached = (before.input or 0) - (before.input_uncached or 0)
        lost_prompt = before.input and not after.input_uncached and (after.input or 0) <= cached
        if lost_prompt or (before.output and not after.output):
            counts = {
                k: n for k, n in given.items() if n and not (k in previous and type(n) is dict)
            }
            self.raw_usage = previous | counts
            after = read_usage(self.protocol, self.raw_usage) or after
        lost_cache = (after.input or 0) == (after.input_uncached or 0) < (before.cache_read or 0)
        if lost_cache or (after.output or 0) < (before.output or 0):
            self.caveats.add("total_went_back")

    def calls(self) -> list[PartDraft]:
        return [draft for draft in self.drafts if draft.kind == "tool"]

    def end_calls(self) -> None:
        for draft in self.drafts:
            draft.done = True

    def usage(self) -> Usage | None:
        usage = read_usage(self.protocol, self.raw_usage)
        metered = read_usage("bedrock", self.metrics)
        usage = usage or metered or (Usage() if self.unread else None)
        if usage:
            usage.tier = self.tier or usage.tier
            usage.add_unread(*self.unread, *USAGE_KEYS["bedrock"].unread(self.metrics))
            usage.add_caveat(*sorted(self.caveats))
        return usage

    def ended_without_reason(self) -> bool:
        return self.raw_finish == ""

    def finish(self) -> Finish:
        return neutral_finish(self.protocol, self.raw_finish)

    def reply(self) -> Reply:
        """The reply so far. Until the terminal event it is `incomplete`."""
        stated = self.finish()
        cut = self.drafts[-1] if self.drafts and stated in ("length", "context_overflow") else None
        parts = tuple(
            draft.part(draft is cut)
            for draft in self.drafts
            if draft.kind != "refusal" and (draft.kind != "text" or draft.text or draft.signature)
        )
        refusal = "".join(draft.text for draft in self.drafts if draft.kind == "refusal") or None
        finish, error = self._outcome(stated, parts, refusal)
        return Reply(
            model=self.model,
            id=self.id,
            created=self.created,
            parts=parts,
            refusal=refusal,
            finish=finish,
            raw_finish=self.raw_finish,
            usage=self.usage(),
            error=error,
            streamed=not self.whole,
            notes=tuple(self.notes.values()),
            unknown=tuple(self.unknown),
            diagnostics=self.diagnostics,
        )

    def _outcome(
        self, finish: Finish, parts: tuple[Part, ...], refusal: str | None
    ) -> tuple[Finish, Error | None]:
        """The finish reason once the rest of the reply is weighed, and the error if it failed."""
        calls = [part for part in parts if isinstance(part, ToolCall)]
        if self.failure is not None:
            return "error", classify(None, self.failure)
        if not (self.ended or self.whole):
            message = "the stream ended before its terminal event"
            return "incomplete", Error("truncated", not parts, message)
        if finish == "error":
            return finish, failure("server", f"the model stopped with {self.raw_finish}")
        if finish == "tool_calls" and not calls and not any(isinstance(p, Opaque) for p in parts):
            return "error", failure("server", "the finish reason names tool calls, but none came")
        if refusal and finish == "stop":
            return "refusal", None
        if calls and (finish == "stop" or self.ended_without_reason()):
            return "tool_calls", None
        return finish, None
