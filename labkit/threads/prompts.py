"""Requests held for comparison. Content that a conversation sends again is held only once."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import structs

from labkit.records import Call
from labkit.records.block import MESSAGE_KEYS, SYSTEM_KEYS, TOOL_KEYS, Block
from labkit.tokens import PER_ATTACHMENT, estimate_tokens
from labkit.wire import blocks
from labkit.wire.jsontext import loads

FRAMING = 4  # tokens that a chat template puts round a block
_CONTENT_KEYS = {*TOOL_KEYS, *SYSTEM_KEYS, *MESSAGE_KEYS}


class HashedBlock(NamedTuple):
    key: int  # equal for blocks that the model reads alike
    tokens: int  # an estimate
    block: Block
    path: str = ""
    marker: str | None = None

    @property
    def is_reply(self) -> bool:
        return self.block.kind in ("assistant", "reasoning")


Blocks = tuple[HashedBlock, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Prompt:
    tools: Blocks
    system: Blocks
    messages: Blocks
    settings: dict[str, Any]  # the rest of the request
    model: str
    reply_id: str | None
    echo: str  # a piece of the reply, which the next turn should repeat
    reply: tuple[Block, ...]

    @property
    def has_history(self) -> bool:
        """Whether earlier replies are part of it."""
        held_by_server = bool(self.settings.get("previous_response_id"))
        return held_by_server or any(block.is_reply for block in self.messages)


class PromptReader:
    def __init__(self) -> None:
        self._by_content: dict[int, list[HashedBlock]] = {}
        self._by_place: dict[tuple[int, str], list[HashedBlock]] = {}
        self._settings: dict[int, dict[str, Any]] = {}

    def read(self, call: Call) -> Prompt | None:
        """None for a call with no messages to read, which is then threaded by its counts."""
        request = loads(call.request or b"")
        try:
            sections = self._sections(request)
            if not sections["messages"]:
                return None
            settings = {key: value for key, value in request.items() if key not in _CONTENT_KEYS}
            settings = self._settings.setdefault(hash(repr(settings)), settings)
        except RecursionError:
            return None
        reply = call.reply
        echo = next((tool.id for tool in reply.tool_calls if tool.id), reply.text[:40])
        tools, system, messages = map(tuple, sections.values())
        model, said = reply.model or call.model or "", tuple(blocks.blocks_of_reply(reply))
        return Prompt(tools, system, messages, settings, model, reply.id, echo, said)

    def _sections(self, request: Any) -> dict[str, list[HashedBlock]]:
        sections: dict[str, list[HashedBlock]] = {"tools": [], "system": [], "messages": []}
        for item in blocks.items_of(request):
            section = sections[item.section]
            for hashed in self._item(item):
                if hashed.block.value is not None:
                    section.append(hashed)
                elif section:  # only a marker, which belongs to the block before it
                    section[-1] = section[-1]._replace(marker=hashed.marker)
        return sections

    def _item(self, item: blocks.Item) -> list[HashedBlock]:
        content = hash((item.section, repr(item.value)))
        if content not in self._by_content:
            self._by_content[content] = list(map(_hashed, blocks.read_item(item._replace(path=""))))
        if (place := (content, item.path)) not in self._by_place:
            found = self._by_content[content]
            self._by_place[place] = [each._replace(path=item.path + each.path) for each in found]
        return self._by_place[place]


def _hashed(block: Block) -> HashedBlock:
    key = hash((block.kind, repr(block.value)))
    tokens = estimate_tokens(block.text) + PER_ATTACHMENT * block.media
    if block.kind != "tools":
        tokens += FRAMING + estimate_tokens(block.name or "")
    if block.media:  # its bytes are large, and the key already tells them apart
        block = structs.replace(block, value=f"{block.text}[{block.media} attached]")
    return HashedBlock(key, tokens, block, block.path, block.marker)
