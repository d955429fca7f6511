"""A request in one form for the four main protocols."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from labkit.converters.losses import KIND_OF, Kind, Loss, left_out
from labkit.records.jsontext import Json

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Node(Struct, kw_only=True, eq=False, repr_omit_defaults=True):
    """A piece of a request. It remembers where it was read, so that a loss can name the place."""

    source: str = ""  # its path in the request; empty for the request itself, and for an added node
    paths: dict[str, str] = {}  # of each field that was read
    leftovers: list[tuple[str, str, Any]] = []  # the path, key and value of what no field holds
    losses: list[Loss] = []  # one list, which all the nodes of a request share

    def path(self, *fields: str) -> str:
        """Where the first of these fields that was read stood, or else where the node did."""
        return next((self.paths[name] for name in fields if name in self.paths), self.source)

    def report(self, kind: Kind, reason: str, *fields: str, value: str = "") -> None:
        """Report a loss in this node, at the first of `fields` that was read."""
        self.losses.append(Loss(self.path(*fields), reason, kind, value))

    def drop(self, *fields: str, reason: str = "") -> None:
        """Clear these fields, and report those that were set."""
        for name in fields:
            value = getattr(self, name, None)
            if value is not None:
                setattr(self, name, None)
                if reason:
                    self.report(KIND_OF.get(name, "setting"), reason, name)
                else:
                    self.losses += left_out(self.path(name), name, value)

    def walk(self) -> Iterator["Node"]:
        """This node and all those below it."""
        yield self
        for name in ("system", "tools", "messages", "parts"):
            for child in getattr(self, name, ()):
                yield from child.walk()

    def nodes(self, kind: type["Node"]) -> list[Any]:
        return [node for node in self.walk() if isinstance(node, kind)]


class Foreign(Node):
    """Something with no neutral form, such as a server tool. Only its own protocol can hold it."""


class Cacheable(Node, kw_only=True):
    cache: Json | None = None  # Anthropic's cache_control
    breakpoint: Json | None = None  # OpenAI's prompt_cache_breakpoint


class TextPart(Cacheable):
    text: str = ""


class Thought(Node):
    text: str = ""
    parts: list[Node] = []  # where the text comes in pieces


class Media(Cacheable):
    kind: Literal["image", "document", "audio", "other"] = "other"
    url: str | None = None
    mime: str | None = None
    data: str | None = None  # base64
    data_url: str | None = None
    filename: str | None = None
    detail: Literal["auto", "low", "high", "original"] | None = None


class ToolUse(Cacheable):
    """A tool call. Some protocols hold its arguments as text, others as an object."""

    name: str = ""
    id: str | None = None
    raw_arguments: str | None = None
    arguments: Any = None
    signature: str | None = None  # Gemini's, which its Chat endpoint also takes
    namespace: str | None = None
    custom: bool = False  # `arguments` is free text


class ToolResult(Cacheable):
    id: str | None = None
    name: str | None = None
    parts: list[Node] = []
    response: Json | None = None  # Gemini's object, in place of parts
    is_error: bool | None = None


class Tool(Cacheable):
    name: str = ""
    description: str | None = None
    schema: Json | None = None
    openapi: Json | None = None  # Gemini's older schema language
    strict: bool | None = None
    custom: bool = False  # it takes free text


class Toolset(Node):
    """An entry of Gemini's `tools`. Its other keys are tools that the server runs."""

    tools: list[Node] = []


class Namespace(Node):
    """A group of tools in Responses. Tools that are added among the messages have no `name`."""

    name: str | None = None
    tools: list[Node] = []


class Message(Node):
    role: Literal["system", "developer", "user", "assistant"] = "user"
    parts: list[Node] = []


class Conversation(Node):
    """A request in a form that belongs to no protocol: its messages, tools and settings.

    `labkit.convert` reads a request into this form, and writes it out again for the target.
    """

    model: str | None = None
    system: list[Node] = []
    messages: list[Node] = []  # Chat and Responses also list bare parts
    tools: list[Node] = []
    choice: Literal["auto", "none", "required", "validated"] | None = None
    forced: str | None = None  # the one tool that must be called
    allowed: list[str] | None = None  # Gemini's way to say that
    parallel: bool | None = None

    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=1)] | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    n: int | None = None
    stop: str | list[str] | None = None
    stream: bool | None = None

    thinking: Literal["enabled", "adaptive", "disabled"] | None = None
    effort: Effort | None = None
    budget: int | None = None

    answer: Literal["text", "json_object", "json_schema"] | None = None
    answer_name: str | None = None
    answer_description: str | None = None
    answer_schema: Json | None = None
    answer_openapi: Json | None = None
    answer_strict: bool | None = None
    verbosity: Literal["low", "medium", "high"] | None = None

    user: str | None = None
    safety_identifier: str | None = None
    metadata: dict[str, str] | None = None
    store: bool | None = None
    service_tier: Literal["auto", "default", "flex", "scale", "priority", "fast"] | None = None
    cache: Json | None = None
    cache_key: str | None = None
    cache_retention: Literal["in_memory", "24h"] | None = None
    cache_mode: Literal["implicit", "explicit"] | None = None
    cache_ttl: Literal["30m"] | None = None
