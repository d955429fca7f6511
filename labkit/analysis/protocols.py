"""One call as each protocol would write it: its tools' places and its input counts."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from labkit.assemblers import assemble
from labkit.converters.conversation import Message, Node, TextPart, Tool, ToolResult, ToolUse
from labkit.converters.replies import write_reply
from labkit.converters.requests import FORMATS, convert, read_request
from labkit.records import Call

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
    columns = {}
    for protocol in FORMATS:
        source = call.protocol or ""
        body = convert(call.request or b"", from_protocol=source, to_protocol=protocol).body
        columns[protocol] = {
            position: path and f"{path} ({_TYPES.get(type(_at(body, path)), 'other')})"
            for position, path in _paths(read_request(body, protocol)).items()
        }
    return pd.DataFrame(columns, dtype="str").rename_axis("position")


def _paths(conversation: Any) -> dict[str, str | None]:
    def first(kind: type[Node], within: Iterable[Node] = (conversation,)) -> Any:
        return next((node for top in within for node in top.nodes(kind)), None)

    def path(node: Node | None, *fields: str) -> str | None:
        paths = node.paths if node else {}
        return next((paths[field] for field in fields if field in paths), None)

    orders = [m for m in conversation.messages if isinstance(m, Message) and m.role != "user"]
    system = first(TextPart, [*conversation.system, *(m for m in orders if m.role != "assistant")])
    tool, use, result = first(Tool), first(ToolUse), first(ToolResult)
    body = result and first(TextPart, [result])
    return {
        "system prompt": system and system.path("text"),
        "tool name": path(tool, "name"),
        "tool schema": path(tool, "schema", "openapi"),
        "call id": path(use, "id"),
        "called name": path(use, "name"),
        "arguments": path(use, "raw_arguments", "arguments"),
        "result carrier": result and result.source,
        "result link": path(result, "id", "name"),
        "result body": path(result, "response") or (body and body.path("text")),
    }


def _at(value: Any, path: str) -> Any:
    for key, index in re.findall(r"([^.[\]]+)|\[(\d+)\]", path):
        if isinstance(value, dict | list):
            value = value[int(index)] if index else dict(value).get(key)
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
