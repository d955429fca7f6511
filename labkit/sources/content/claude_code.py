"""The text in Claude Code's logs. Calls are known by their message ids, as in the turns table."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from labkit.records.block import Block, BlockKind
from labkit.sources.content.transcript import Step, Transcript
from labkit.sources.file import File
from labkit.wire.jsontext import dumps

_MEDIA = ("image", "document")
# How text starts that the program wrote in the user's name.
_INJECTED = ("<system-reminder>", "<local-command-", "<command-", "<task-notification>", "<ide_")


class _Block(Struct, gc=False):
    type: str = "text"
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Raw = Raw(b"{}")
    tool_use_id: str | None = None
    content: Any = None


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: str | list[_Block] | None = None


class _Head(Struct, rename="camel", gc=False):
    """A request's shape, or an attachment, which may be a snapshot of the prompt's head."""

    type: str | None = None
    system: Any = None
    system_prompt: Any = None
    tools: Any = None
    filename: Any = None
    path: Any = None


class _Line(Struct, rename="camel", gc=False):
    type: str | None = None
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    parent_tool_use_id: str | None = msgspec.field(default=None, name="parent_tool_use_id")
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    message: _Message | str | None = None
    attachment: _Head | None = None
    shape: _Head | None = None
    rendered: list[_Block] | None = None


_LINE = msgspec.json.Decoder(_Line)


def read(file: File) -> dict[str, Step]:
    transcript = Transcript()
    agent: object = False
    for line in file.records(_LINE):
        if line.type == "api-request-blob":  # a second copy of a message
            continue
        if line.uuid or line.message:  # other lines belong to the agent that is speaking
            agent = line.agent_id or line.parent_tool_use_id or bool(line.is_sidechain)
        if transcript.move_to(line.uuid, line.parent_uuid, agent):
            _add(transcript, line)
    return transcript.steps


def _add(transcript: Transcript, line: _Line) -> None:
    message = line.message
    if isinstance(message, _Message):
        content = message.content or []
        blocks = [_Block(text=content)] if isinstance(content, str) else content
        if line.type == "user":
            kind: BlockKind = "injected" if line.is_meta else "user"
            transcript.enter(_said(blocks, "summary" if line.is_compact_summary else kind))
        elif line.type == "assistant" and message.id and message.model != "<synthetic>":
            transcript.reply(message.id, map(_answered, blocks))
    elif line.subtype == "compact_boundary":
        transcript.compact()
    elif head := line.shape or line.attachment:
        if line.shape or head.type == "prompt_snapshot":
            transcript.define(_system(head.system or head.system_prompt), _tools(head.tools))
        elif line.rendered:
            text = "".join(_text(block.content) for block in line.rendered)
            place = head.filename or head.path
            transcript.enter([Block("injected", text, head.type)], place and str(place))


def _said(blocks: list[_Block], kind: BlockKind) -> Iterator[Block]:
    for block in blocks:
        if block.type == "tool_result":
            parts = block.content if isinstance(block.content, list) else ()
            media = sum(isinstance(part, dict) and part.get("type") in _MEDIA for part in parts)
            yield Block("tool_result", _text(block.content), None, block.tool_use_id, media)
        else:
            text = block.text or ""
            injected = kind == "user" and text.startswith(_INJECTED)
            yield Block("injected" if injected else kind, text, media=int(block.type in _MEDIA))


def _answered(block: _Block) -> Block:
    if block.type.endswith("thinking"):
        return Block("reasoning", block.thinking or "")
    if block.name:
        return Block("assistant", str(block.input, "utf-8", "replace"), block.name, block.id)
    return Block("assistant", block.text or "")


def _system(parts: Any) -> list[Block]:
    return [Block("system", text)] if (text := _text(parts)) else []


def _tools(listed: Any) -> list[Block]:
    """A deferred tool costs nothing until it is loaded."""
    tools = [tool.get("schema", tool) for tool in listed or () if isinstance(tool, dict)]
    sent = [tool for tool in tools if isinstance(tool, dict) and not tool.get("defer_loading")]
    return [Block("tools", dumps(tool), str(tool.get("name"))) for tool in sent]


def _text(content: Any) -> str:
    """Of a string, or of a list of strings and text blocks."""
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list) else ()
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "".join(text for text in texts if isinstance(text, str))
