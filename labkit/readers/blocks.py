"""A request in any protocol as the blocks that the model reads, in the order that it reads them."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Literal

from msgspec import Struct, structs

from labkit.readers.fields import objects_at, text_at, value_at
from labkit.records.block import MESSAGE_KEYS, SYSTEM_KEYS, TOOL_KEYS, Block, BlockKind
from labkit.records.jsontext import Json, dig, dumps
from labkit.records.reply import Opaque, Reply, Text, ToolCall
from labkit.records.resources import bundled, read_toml

Section = Literal["tools", "system", "messages"]

_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")
_PART_KEYS = (*_THOUGHT_KEYS, "content", "parts", "tool_calls", "function_call", "images")
_TOOL_GROUP_KEYS = ("tools", "functionDeclarations", "function_declarations")
_CALL_KEYS = ("function", "functionCall", "function_call", "toolUse")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
_MARKER_KEYS = ("cache_control", "prompt_cache_breakpoint", "cachePoint")
# The user's own JSON, in which key order and a key named like a marker are part of the prompt.
OWN_JSON_KEYS = {"input_schema", "inputSchema", "parameters", "input", "args", "response", "json"}
_THOUGHT_TYPES = ("reasoning", "thinking", "redacted_thinking", "thought")
_READABLE = (dict, list, str)

PROMPT_PARTS = read_toml(bundled("data", "prompt-parts.toml"))
_UNREAD_KEYS, _MEDIA = set(PROMPT_PARTS["unread_keys"]), set(PROMPT_PARTS["media"])
_OPENINGS = {
    kind: re.compile(rf"\s*({'|'.join(each)})") for kind, each in PROMPT_PARTS["openings"].items()
}


class Item(Struct, gc=False):
    """One entry of a request's tools, system prompt or messages, not yet read."""

    section: Section
    path: str
    value: Any


def blocks_of(request: Any) -> Iterator[Block]:
    """The tools, the system prompt, then the messages of a request's JSON, each read when needed.

    A tool call is an `assistant` block with a `name`.
    """
    blocks = chain.from_iterable(map(read_item, items_of(request)))
    return (block for block in blocks if block.value is not None)


def items_of(request: Any) -> Iterator[Item]:
    """The entries of a request, for a caller that needs only some, or reads each only once."""
    wrapped = "request." if dig(request, "request", "contents") else ""  # Google's Code Assist

    def entries(section: Section, keys: tuple[str, ...]) -> Iterator[Item]:
        for path, value in _entries(request, [wrapped + key for key in keys]):
            yield Item(section, path, value)

    tools, system = list(entries("tools", TOOL_KEYS)), list(entries("system", SYSTEM_KEYS))
    messages = entries("messages", MESSAGE_KEYS)
    for item in messages:  # they may open with more tools, or with the system prompt
        match item.value:
            case {"type": "additional_tools"}:
                tools.append(structs.replace(item, section="tools"))
            case {"role": "system" | "developer"}:
                system.append(structs.replace(item, section="system"))
            case _:
                return chain(tools, system, [item], messages)
    return chain(tools, system)


def read_item(item: Item) -> list[Block]:
    """The blocks of one entry. Bedrock's marker between two entries is a block with no `value`."""
    section, path, value = structs.astuple(item)
    if section == "tools" or dig(value, "type") == "additional_tools":
        return list(_tools(path, value))
    speaker = "system" if section == "system" else _speaker(value)
    is_message = isinstance(value, dict) and (
        "role" in value or "parts" in value or value.get("type") in ("user_input", "model_output")
    )
    if not is_message:
        return [_part(speaker, path, value)] if isinstance(value, dict | str) else []
    blocks: list[Block] = []
    for key, part in _entries(value, _PART_KEYS):
        if dig(part, "cachePoint") and blocks:
            blocks[-1] = structs.replace(blocks[-1], marker=_marker(part))
        elif not (key in _THOUGHT_KEYS and blocks and blocks[-1].text == part):  # under two keys
            blocks.append(_message_part(speaker, f"{path}.{key}", key, part, value))
    blocks = blocks or [_part(speaker, path, value)]
    if blocks[-1].marker is None and (marker := _marker(value, nested=False)) is not None:
        blocks[-1] = structs.replace(blocks[-1], marker=marker)
    return blocks


def blocks_of_message(message: Any) -> list[Block]:
    return read_item(Item("messages", "", message))


def blocks_of_reply(reply: Reply) -> list[Block]:
    """A reply as the next request would hold it."""
    blocks = []
    for part in reply.parts:
        if isinstance(part, ToolCall):
            name = qualified(part.namespace, part.name)
            blocks.append(Block("assistant", part.raw_arguments, name, part.id))
        elif not isinstance(part, Opaque):
            blocks.append(Block("assistant" if isinstance(part, Text) else "reasoning", part.text))
    return blocks


def kind_of_user_text(text: str) -> BlockKind:
    """Whether the user wrote this, or an agent added it as a summary, reminder or memory file."""
    if _OPENINGS["summary"].match(text):
        return "summary"
    return "injected" if _OPENINGS["injected"].match(text) else "user"


def as_injected(block: Block) -> Block:
    """For a block in the user's role that its log shows to be the agent's own."""
    return structs.replace(block, kind="injected") if block.kind == "user" else block


def canonical(value: Any) -> Any:
    """One spelling of what the model reads: no markers or nulls, and plain text as a string."""
    if isinstance(value, list):
        parts = [canonical(part) for part in value]
        wrapped = len(parts) == 1 and isinstance(parts[0], str) and isinstance(value[0], dict)
        return parts[0] if wrapped else parts
    if not isinstance(value, dict):
        return value
    kept = {
        key: inner if key in OWN_JSON_KEYS else canonical(inner)
        for key, inner in sorted(value.items())
        if key not in _MARKER_KEYS and inner not in (None, [])
    }
    return kept["text"] if kept.keys() - {"type"} == {"text"} else kept


def _entries(holder: Any, keys: Iterable[str]) -> Iterator[tuple[str, Any]]:
    for key in keys:
        value = value_at(holder, key)
        if isinstance(value, list):
            for n, entry in enumerate(value):
                if isinstance(entry, _READABLE):
                    yield f"{key}[{n}]", entry
        elif value:
            yield key, value


def _speaker(message: Any) -> BlockKind:
    match message:
        case {"role": "assistant" | "model"} | {"type": "model_output"}:
            return "assistant"
        case {"role": "tool" | "function"}:
            return "tool_result"
        case {"role": "system" | "developer"}:
            return "injected"
    return "user"


def _tools(path: str, tool: Any, namespace: str | None = None) -> Iterator[Block]:
    if dig(tool, "defer_loading"):  # it stays out of the prompt until the model asks for it
        return
    if dig(tool, "cachePoint"):
        yield Block("tools", "", path=path, marker=_marker(tool))
    elif members := list(_entries(tool, _TOOL_GROUP_KEYS)):
        for key, member in members:
            yield from _tools(f"{path}.{key}", member, text_at(tool, "name"))
    else:
        spec = value_at(tool, "function", "toolSpec", "custom") or tool
        name = qualified(namespace, text_at(spec, "name") or text_at(tool, "type"))
        value = canonical(tool)
        yield Block("tools", dumps(value), name, path=path, marker=_marker(tool), value=value)


def qualified(namespace: str | None, name: str | None) -> str | None:
    """An MCP server's tool is mcp__server__tool, whether or not a namespace holds it."""
    if name and namespace and namespace.startswith("mcp__"):
        return f"{namespace.rstrip('_')}__{name}"
    return name


def _message_part(speaker: BlockKind, path: str, key: str, part: Any, message: Json) -> Block:
    """Chat says what a part is by the key that holds it, or by the role of its message."""
    if key in _THOUGHT_KEYS:
        return _part("reasoning", path, part)
    if key.startswith("images"):
        return Block(speaker, "", media=1, path=path, value=part)
    if key == "function_call":
        return _part(speaker, path, {"function": part})
    block = _part(speaker, path, part)
    if speaker != "tool_result" or block.name:
        return block
    name = text_at(message, "name", "tool_name")
    return structs.replace(block, name=name, call_id=text_at(message, "tool_call_id"))


def _part(speaker: BlockKind, path: str, part: Any) -> Block:
    if dig(part, "cachePoint"):
        return Block(speaker, "", path=path, marker=_marker(part))
    value, type = canonical(part), str(dig(part, "type"))
    if isinstance(value, str) and isinstance(part, dict):
        path += ".text"
    found: Json = {"path": path, "marker": _marker(part), "value": value}
    call, result = _object_at(value, _CALL_KEYS), _object_at(value, _RESULT_KEYS)
    if call or type.endswith(("_call", "tool_use")):
        call = call or (value if isinstance(value, dict) else {})
        name = qualified(text_at(call, "namespace"), text_at(call, "name") or type)
        arguments = value_at(call, "arguments", "input", "args", "action") or {}
        text = arguments if isinstance(arguments, str) else dumps(arguments)
        return Block("assistant", text, name, _call_id(call) or _call_id(value), **found)
    if result or type.endswith(("_output", "tool_result", "function_result")):
        result = result or value
        text, media = content_of(result)
        name = text_at(result, "name")
        return Block("tool_result", text, name, _call_id(result), media, **found)
    text, media = content_of(value) if type != "redacted_thinking" else ("", 0)
    if type in _THOUGHT_TYPES or value_at(part, "thought", "reasoningContent"):
        speaker = "reasoning"
    elif type == "compaction":
        speaker = "summary"
    elif type == "agent_message":  # from one of Codex's agents to another
        speaker = "injected"
    elif speaker in ("user", "system") and (added := kind_of_user_text(text)) != "user":
        speaker = added
    return Block(speaker, text, media=media, **found)


def _object_at(holder: Any, keys: tuple[str, ...]) -> Any:
    value = value_at(holder, *keys)
    return value if isinstance(value, dict) else None


def _call_id(holder: Any) -> str | None:
    return text_at(holder, "call_id", "tool_use_id", "toolUseId", "id")


def content_of(value: Any) -> tuple[str, int]:
    """The text in a part, and the number of its attachments."""
    texts, media, pending = [], 0, [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, list):
            pending += reversed(value)
        elif isinstance(value, dict) and _is_media(value):
            media += 1
        elif isinstance(value, dict):
            pending += [
                _own_text(inner) if key in OWN_JSON_KEYS else inner
                for key, inner in reversed(value.items())
                if key not in _UNREAD_KEYS
            ]
    return "\n".join(texts), media


def _own_text(value: Any) -> str:
    """A tool's JSON result. Gemini wraps plain text in an object with one key."""
    if isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
    return value if isinstance(value, str) else dumps(value)


def _is_media(part: Json) -> bool:
    if dig(part, "source", "type") in ("text", "content"):  # a document given as text
        return False
    return str(part.get("type")) in _MEDIA or not _MEDIA.isdisjoint(part)


def _marker(part: Any, *, nested: bool = True) -> str | None:
    inner = objects_at(part, "content", "output") if nested else []
    marks = (dig(holder, key) for holder in (part, *inner) for key in _MARKER_KEYS)
    return next((text_at(mark, "ttl") or "" for mark in marks if mark), None)
