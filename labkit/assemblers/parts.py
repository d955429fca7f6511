"""The parts of a reply while they are still arriving: its text, reasoning and tool calls."""

from typing import Any, Literal

from msgspec import Struct

from labkit.records import Opaque, Part, Reasoning, Text, ToolCall
from labkit.records.jsontext import dumps, mend, parse_arguments, string

Kind = Literal["text", "reasoning", "tool", "refusal", "other"]


class PartBuffer(Struct, eq=False):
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
    value: Any = None  # the block of kind "other" as it was sent, or a call's opening arguments

    @property
    def text(self) -> str:
        return mend("".join(self.pieces))

    @property
    def has_content(self) -> bool:
        return self.kind in ("tool", "other") or any(self.pieces) or bool(self.signature)

    @property
    def parses(self) -> bool:
        """Whether a call's arguments so far are JSON, or are empty."""
        return parse_arguments(self.text or "{}") is not None

    def add(self, piece: Any = None, **labels: Any) -> None:
        """Append text, or arguments that came as an object.

        Each of `labels`, such as `name` or `signature`, is set if it is a non-empty string.
        """
        if piece is not None:
            self.pieces.append(piece if isinstance(piece, str) else dumps(piece))
        for label, value in labels.items():
            if text := string(value):
                setattr(self, label, text)

    def part(self, cut: bool) -> Part:
        """The finished part. `cut` says that the output limit ended the reply inside it."""
        text = self.text
        match self.kind:
            case "text":
                return Text(text, self.signature)
            case "reasoning":
                return Reasoning(text, self.signature, self.id, self.redacted)
            case "other":
                return Opaque(self.name, self.value)
        ended = self.done and not cut
        takes_nothing = ended and not self.custom and not text.strip()
        arguments = {} if takes_nothing else parse_arguments(text)
        return ToolCall(
            self.name,
            text,
            arguments,
            self.id,
            self.signature,
            complete=ended or isinstance(arguments, dict),
            custom=self.custom,
            namespace=self.namespace,
        )


Log = list[tuple[PartBuffer, str]]


class LoggedPieces(list[str]):
    """A part's pieces, each of which is also written to a log from which `Stream` reads."""

    def __init__(self, buffer: PartBuffer, log: Log) -> None:
        self.buffer, self.log = buffer, log

    def append(self, piece: str) -> None:
        super().append(piece)
        self.log.append((self.buffer, piece))
