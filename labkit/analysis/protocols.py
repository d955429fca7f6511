"""One call as each protocol would write it: its tools' places and its input counts."""

import re
from typing import Any

import pandas as pd

from labkit.assemblers import assemble
from labkit.converters.conversation import (
    Conversation,
    Message,
    Node,
    TextPart,
    Tool,
    ToolResult,
    ToolUse,
)
from labkit.converters.replies import write_reply
from labkit.converters.requests import FORMATS, convert, read_request
from labkit.records import Call
from labkit.records.jsontext import dig

_TYPES: dict[type, str] = {str: "string", dict: "object", list: "array"}
_INPUT_FIELDS = {
    "chat": ("prompt_tokens", "prompt_tokens_details.cached_tokens"),
    "responses": ("input_tokens", "input_tokens_details.cached_tokens"),
    "anthropic": ("input_tokens", "cache_read_input_tokens"),
    "gemini": ("promptTokenCount", "cachedContentTokenCount"),
}


def tool_positions(call: Call) -> pd.DataFrame:
    """Show where each protocol keeps the nine parts of a tool conversation, as `path (type)`.

    `call` is a recorded call that has its request. The table has a row for each part and a column
    for each protocol. The request is converted and read back, so every path is one in a real body.
    """
    table, source = {}, call.protocol or ""
    for protocol in FORMATS:
        body = convert(call.request or b"", from_protocol=source, to_protocol=protocol).body
        table[protocol] = {
            position: f"{path} ({_TYPES.get(type(_at(body, path)), 'other')})" if path else None
            for position, path in _paths(read_request(body, protocol)).items()
        }
    return pd.DataFrame(table, dtype="str").rename_axis("position")


def _paths(conversation: Conversation) -> dict[str, str | None]:
    """Where the first of each part stands. For a part that is absent, the path is empty."""

    def first(kind: type[Node], within: Node = conversation) -> Node:
        return next(iter(within.nodes(kind)), Node())

    messages = [m for m in conversation.nodes(Message) if m.role in ("system", "developer")]
    system = first(TextPart, Message(parts=conversation.system + messages))
    tool, use, result = first(Tool).paths, first(ToolUse).paths, first(ToolResult)
    return {
        "system prompt": system.path("text"),
        "tool name": tool.get("name"),
        "tool schema": tool.get("schema") or tool.get("openapi"),
        "call id": use.get("id"),
        "called name": use.get("name"),
        "arguments": use.get("raw_arguments") or use.get("arguments"),
        "result carrier": result.source,
        "result link": result.paths.get("id") or result.paths.get("name"),
        "result body": result.paths.get("response") or first(TextPart, result).path("text"),
    }


def _at(value: Any, path: str) -> Any:
    for key, index in re.findall(r"([^.[\]]+)|\[(\d+)\]", path):
        value = value[int(index)] if index else dig(value, key)
    return value


def input_counts(call: Call) -> pd.DataFrame:
    """Show the usage fields in which each protocol would report the prompt of `call`.

    The table has a row for each protocol, with its fields for input and for cache reads, their
    values, and the size of the whole prompt.
    """
    rows = {}
    for protocol, (field, cached) in _INPUT_FIELDS.items():
        usage = assemble(write_reply(call.reply, protocol=protocol), protocol).usage  # type: ignore[arg-type]
        if usage and usage.input is not None:
            rows[protocol] = (
                field,
                _at(usage.raw, field),
                cached,
                _at(usage.raw, cached),
                usage.input,
            )
    names = ["input_field", "input", "cache_field", "cached", "whole_prompt"]
    return pd.DataFrame(rows.values(), pd.Index(list(rows), name="protocol"), names)
