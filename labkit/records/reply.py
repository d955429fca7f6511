"""What a model answered, in one form for every protocol."""

from collections.abc import Collection, Iterator
from typing import Any, Literal

from msgspec import Struct

from labkit.records.card import card
from labkit.records.usage import Usage

_TOKENS = {
    "input_uncached": "uncached input",
    "cache_read": "read from the cache",
    "cache_write": "written to the cache",
    "output": "output",
    "reasoning": "of it reasoning",
}
Finish = Literal[
    "stop",
    "tool_calls",
    "length",
    "content_filter",
    "refusal",
    "context_overflow",
    "pause",
    "error",
    "incomplete",
    "unknown",
]


class Text(Struct, tag=True, repr_omit_defaults=True):
    text: str
    signature: str | None = None  # Gemini signs text parts too


class Reasoning(Struct, tag=True, repr_omit_defaults=True):
    text: str
    signature: str | None = None  # a signature or encrypted content, valid only at its origin
    id: str | None = None
    redacted: bool = False  # Anthropic's redacted_thinking; `signature` holds its data


class ToolCall(Struct, tag=True, repr_omit_defaults=True):
    """A tool that the model asks the client to run, as in `reply.tool_calls`.

    `raw_arguments` is the text that the model wrote. `arguments` is its value, or None unless it
    is valid JSON. Do not run a call that is not `complete`. `name` is the tool, and `id` is what
    its result must quote. A `custom` tool takes free text, which need not be JSON.
    """

    name: str
    raw_arguments: str
    arguments: Any
    id: str | None = None
    signature: str | None = None
    complete: bool = True  # False when the stream ended inside this call: do not run it
    custom: bool = False  # OpenAI's custom tool: `raw_arguments` is free text, and need not parse
    namespace: str | None = None  # the group that OpenAI's Responses declares the tool in

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        rows = [("Arguments", self.raw_arguments), ("Id", self.id)]
        if not self.complete:
            rows.append(("Problem", "The reply ended inside this call, so do not run it."))
        elif self.arguments is None and not self.custom:
            rows.append(("Problem", "The arguments are not valid JSON."))
        return card(f"Tool call: {self.name}", rows)


class Opaque(Struct, tag=True):
    """Output with no neutral form, such as a server tool's call or an image, as it was sent."""

    kind: str
    value: Any


Part = Text | Reasoning | ToolCall | Opaque


class Error(Struct, repr_omit_defaults=True):
    """Why a call failed, as `call.reply.error`.

    `kind` is the same for every provider, such as "overloaded". `retryable` says whether a retry
    may help, and `retry_after` is the seconds that the provider asked to wait. `message` and
    `code` are the provider's own.
    """

    kind: str  # a class from docs/errors.md
    retryable: bool
    message: str = ""
    retry_after: float | None = None
    code: str | None = None


class Note(Struct):
    """Something odd that the assembler met, with the frame that shows it."""

    kind: str
    detail: str
    frame: int | None = None


class Reply(Struct, gc=False, kw_only=True, repr_omit_defaults=True):
    """What a model answered, in the same form for every protocol.

    `text`, `reasoning` and `tool_calls` give its content, and `parts` has all of that in order.
    `usage` has its token counts, `finish` says why it ended, and `error` is set if it failed.
    `raw_finish` is the provider's own word for the ending, and `refusal` is the text of a refusal.
    `notes` lists what was odd about the response, and `unknown` the events that nothing reads.
    """

    model: str | None = None
    id: str | None = None
    created: float | None = None  # the server's clock, in seconds since the epoch
    parts: tuple[Part, ...] = ()  # in the order they were generated
    refusal: str | None = None
    finish: Finish = "unknown"
    raw_finish: str | None = None
    usage: Usage | None = None
    error: Error | None = None
    streamed: bool = False
    notes: tuple[Note, ...] = ()
    unknown: tuple[Any, ...] = ()  # events that no rule handles or ignores, kept whole
    diagnostics: dict[str, Any] = {}  # the vendor's cache-miss report

    @property
    def text(self) -> str:
        """The visible text, without reasoning."""
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def reasoning(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Reasoning))

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    def add_unread(self, keys: Collection[str]) -> None:
        """Name counts that no rule knows, even in a reply that has no other usage."""
        if keys:
            self.usage = self.usage or Usage()
            self.usage.add_unread(*keys)

    def _facts(self) -> Iterator[tuple[str, object]]:
        counts = ((words, getattr(self.usage, name, None)) for name, words in _TOKENS.items())
        yield "Model", self.model
        yield "Tokens", ", ".join(f"{n:,} {words}" for words, n in counts if n is not None)
        if self.finish != "unknown" or self.raw_finish:
            raw = f" ({self.raw_finish})" if self.raw_finish not in (None, self.finish) else ""
            yield "How it ended", self.finish + raw
        yield "Error", self.error and f"{self.error.kind}: {self.error.message}"
        yield from ((f"Note: {note.kind}", note.detail) for note in self.notes)

    def _words(self) -> Iterator[tuple[str, object]]:
        yield "Reply: refusal", self.refusal
        yield "Reply: reasoning", self.reasoning
        yield "Reply: assistant", self.text
        yield from (("Reply: tool", f"{c.name}\n{c.raw_arguments}") for c in self.tool_calls)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return card("Reply", [*self._facts(), *self._words()])


class Delta(Struct):
    """The output that one frame added to one part of the reply."""

    kind: Literal["text", "reasoning", "tool", "refusal", "other"]
    part: int  # parts are numbered from 0 in the order they opened
    text: str  # for a tool call, a fragment of its arguments; "" when only the name came
    name: str | None = None  # the tool's name
    completes: bool = False  # with this fragment the call's arguments are known to be whole


class Frame(Struct):
    """One event of a stream: an SSE event or comment, a JSON line or a binary message.

    index: its place in the stream.
    at: the seconds from the request's start until all of it had arrived, if that was recorded.
    event: the event's name, "comment", or "" when it has none.
    data: its bytes.
    deltas: the output that it added, each with a `kind` and a `text`. There is none in a frame
        that holds only a role, an id, usage or a signature, or that keeps the connection alive.
    """

    index: int
    at: float | None
    event: str
    data: bytes
    deltas: tuple[Delta, ...] = ()
