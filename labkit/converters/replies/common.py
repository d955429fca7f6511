"""What the reply writers share: parts in timed fragments, finish reasons and error bodies."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from labkit.assemblers.errors import ERRORS
from labkit.assemblers.finish import FINISHES
from labkit.records import Error, Finish, Frame, Opaque, Protocol, Reasoning, Reply, Text, ToolCall
from labkit.records.jsontext import Json

Fragment = tuple[str, float | None]  # text, and when it arrived
TimedPart = tuple[Text | Reasoning | ToolCall, list[Fragment]]
Event = tuple[Json | str, float | None]  # None: at the same time as the event before
FRAGMENT_LENGTH = 16  # characters, where there is no source stream to follow
_NEAREST: dict[Finish, Finish] = {
    "tool_calls": "stop",
    "context_overflow": "length",
    "pause": "length",
    "refusal": "content_filter",
    "content_filter": "refusal",
}


def timed_parts(reply: Reply, frames: Iterable[Frame]) -> list[TimedPart]:
    """Each part in the fragments in which `frames` delivered it, or else in even ones.

    Opaque parts are left out, since no other protocol can hold them.
    """
    streamed = defaultdict[int, list[Fragment]](list)
    for frame in frames:
        for delta in frame.deltas:
            if delta.kind != "other":
                streamed[delta.part].append((delta.text, frame.at))
    by_text = defaultdict[str, list[list[Fragment]]](list)
    for fragments in streamed.values():
        by_text["".join(text for text, _ in fragments)].append(fragments)
    found = []
    for part in reply.parts:
        if not isinstance(part, Opaque):
            text = part.raw_arguments if isinstance(part, ToolCall) else part.text
            found.append((part, by_text[text].pop(0) if by_text[text] else _even_fragments(text)))
    return found


def _even_fragments(text: str) -> list[Fragment]:
    starts = range(0, len(text) or 1, FRAGMENT_LENGTH)
    return [(text[start : start + FRAGMENT_LENGTH], None) for start in starts]


def call_id(call: ToolCall, index: int) -> str:
    return call.id or f"call_{index}"


def finish_word(reply: Reply, protocol: Protocol) -> str | None:
    """The protocol's word for how the reply ended, or its nearest. None if it did not end."""
    if reply.finish in ("incomplete", "error"):
        return None
    for finish in (reply.finish, _NEAREST.get(reply.finish)):
        for word, meaning in FINISHES[protocol].items():
            if meaning == finish:
                return word
    return "unknown"


def error_body(reply: Reply, protocol: Protocol) -> tuple[int, Json]:
    """The status and the body with which this protocol would report the reply's error."""
    error = reply.error or Error("server", True)
    written = ERRORS["written"].get(error.kind, ERRORS["written"]["server"])
    status, message, code = written["status"], error.message, written["openai"]
    if protocol == "anthropic":
        return status, {"type": "error", "error": {"type": written[protocol], "message": message}}
    if protocol == "gemini":
        return status, {"error": {"code": status, "message": message, "status": written[protocol]}}
    return status, {"error": {"message": message, "type": code, "param": None, "code": code}}


def without_nulls(**fields: Any) -> Json:
    """The fields that have a value: a count that was not reported is not written."""
    return {key: value for key, value in fields.items() if value is not None and value != {}}
