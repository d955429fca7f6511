"""Requests as hashed blocks, which are quick to compare.

Each request of a conversation repeats the one before it, so only what is new in it is read, and
what it repeats is held once.
"""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from hashlib import blake2b
from itertools import accumulate, chain, groupby, islice
from operator import attrgetter, is_
from typing import Any, NamedTuple

from msgspec import json, structs

from labkit.readers import blocks
from labkit.readers.fields import text_at
from labkit.readers.tokens import PER_ATTACHMENT, estimate_tokens
from labkit.records import Call
from labkit.records.block import MESSAGE_KEYS, SYSTEM_KEYS, TOOL_KEYS, Block, unwrapped
from labkit.records.jsontext import loads
from labkit.records.reply import Opaque

FRAMING = 4  # tokens that a chat template puts round a block
_BATCH = 16  # entries of a request that are recognised at once
_CONTENT_KEYS = {*TOOL_KEYS, *SYSTEM_KEYS, *MESSAGE_KEYS}
_VOLATILE = re.compile(
    r"\b(?:\d{4}-\d\d-\d\d(?:[T ][\d:.]+)?|\d\d?:\d\d(?::[\d.]+)?|\d{10,}(?:\.\d+)?"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
)


class HashedBlock(NamedTuple):
    key: int  # equal for blocks that the model reads alike, and the same in every process
    tokens: int  # an estimate
    block: Block
    path: str = ""
    marker: str | None = None
    attached: int = 0  # a rough size of its attachments, which is only good for comparing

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
    reply_excerpt: str  # a piece of the reply, which the next turn should repeat
    reply: tuple[Block, ...]
    sealed: bool = False  # the reply is a summary that only the vendor can read
    compacted: bool = False  # its summary was written for this call

    @property
    def calls_tools(self) -> bool:
        return any(block.name for block in self.reply)

    @property
    def has_history(self) -> bool:
        """Whether earlier replies are part of it."""
        return bool(self.previous_reply) or any(block.is_reply for block in self.messages)

    @property
    def previous_reply(self) -> str | None:
        """The id of the reply that it goes on from, whose history the server holds."""
        return text_at(self.settings, "previous_response_id", "previous_interaction_id")

    @property
    def stored_as(self) -> str | None:
        """The id of the conversation in which the server keeps its history."""
        return text_at(self.settings, "conversation.id", "conversation")


class PromptReader:
    """Reads many calls, and each message only once however many of them send it."""

    def __init__(self) -> None:
        self._entries: dict[int, list[HashedBlock]] = {}  # by their content
        self._batches: dict[int, list[HashedBlock]] = {}  # by their content and their place
        self._latest: dict[Hashable, tuple[list[Any], int]] = {}  # by place: entries and their key

    def read(self, call: Call) -> Prompt | None:
        """None for a call with no messages to read, which is then threaded by its counts."""
        request = call.request_json or loads(call.request or b"")
        try:
            sections = self._sections(request)
        except RecursionError:
            return None
        if not sections["messages"]:
            return None
        settings = {k: v for k, v in unwrapped(request).items() if k not in _CONTENT_KEYS}
        reply = call.reply
        reply_excerpt = next((tool.id for tool in reply.tool_calls if tool.id), reply.text[:40])
        tools, system, messages = map(tuple, sections.values())
        model, said = reply.model or call.model or "", tuple(blocks.blocks_of_reply(reply))
        sealed = any(isinstance(p, Opaque) and p.kind == "compaction" for p in reply.parts)
        return Prompt(
            tools, system, messages, settings, model, reply.id, reply_excerpt, said, sealed
        )

    def _sections(self, request: Any) -> dict[str, list[HashedBlock]]:
        sections: dict[str, list[HashedBlock]] = {"tools": [], "system": [], "messages": []}
        for name, entries in groupby(blocks.items_of(request), attrgetter("section")):
            section = sections[name]
            while batch := list(islice(entries, _BATCH)):
                for hashed in self._read_batch(batch):
                    if hashed.block.value is not None:
                        section.append(hashed)
                    elif section:  # only a breakpoint, which belongs to the block before it
                        section[-1] = section[-1]._replace(marker=hashed.marker)
        return sections

    def _read_batch(self, batch: list[blocks.Item]) -> list[HashedBlock]:
        """Held recordings share the objects that they repeat, which then need no fingerprint."""
        place = batch[0].section, batch[0].path, batch[-1].path
        values = [item.value for item in batch]
        latest, key = self._latest.get(place, ((), 0))
        if len(latest) != len(values) or not all(map(is_, latest, values)):
            key = _fingerprint(batch)
            self._latest[place] = values, key
        if key not in self._batches:
            self._batches[key] = list(chain.from_iterable(map(self._read, batch)))
        return self._batches[key]

    def _read(self, item: blocks.Item) -> list[HashedBlock]:
        """An entry that is new in its place may have been read in another."""
        anywhere = structs.replace(item, path="")
        if (content := _fingerprint(anywhere)) not in self._entries:
            self._entries[content] = list(map(_hashed, blocks.read_item(anywhere)))
        return [each._replace(path=item.path + each.path) for each in self._entries[content]]


def _fingerprint(value: Any) -> int:
    """A quick hash of some JSON, which holds only within this process."""
    try:
        return hash(json.encode(value))
    except ValueError:  # half a surrogate pair
        return hash(repr(value))


def _hashed(block: Block) -> HashedBlock:
    whole, attached = repr((block.kind, block.value)).encode(), 0
    key = int.from_bytes(blake2b(whole, digest_size=7).digest())
    tokens = estimate_tokens(block.text) + PER_ATTACHMENT * block.media
    if block.kind != "tools":
        tokens += FRAMING + estimate_tokens(block.name or "")
    if block.media:  # its bytes are large, and the key already tells them apart
        block = structs.replace(block, value=f"{block.text}[{block.media} attached]")
        is_inline = b"base64" in whole or b"'data'" in whole  # a link's length says nothing
        attached = len(whole) if is_inline else PER_ATTACHMENT * block.media
        attached //= 10 if b"'detail': 'low'" in whole else 1
    return HashedBlock(key, tokens, block, block.path, block.marker, attached)


def block_keys(blocks: Iterable[HashedBlock]) -> tuple[int, ...]:
    return tuple(map(attrgetter("key"), blocks))


def tokens_in(blocks: Iterable[HashedBlock]) -> int:
    return sum(map(attrgetter("tokens"), blocks))


def prefix_hashes(seed: Hashable, blocks: Iterable[HashedBlock]) -> list[int]:
    """A hash of each prefix of the blocks, from the first block to all of them."""
    return list(accumulate(block_keys(blocks), lambda *pair: hash(pair), initial=hash(seed)))[1:]


def stable_system_hash(prompt: Prompt) -> int:
    """A hash of the system prompt that ignores dates, clock times and unique ids."""
    return hash(tuple(_VOLATILE.sub("", each.block.text) for each in prompt.system))
