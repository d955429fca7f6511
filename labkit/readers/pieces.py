"""A measured block of a prompt: what it is, what it is about and roughly how large it is."""

import re
from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any
from zlib import crc32

from msgspec import Struct

from labkit.readers.tokens import PER_LETTER, weight
from labkit.readers.tools import SCRIPTS, describe, detail_of, server_of
from labkit.records.block import Block
from labkit.records.call import ToolRun
from labkit.records.jsontext import mend
from labkit.records.masking import mask_columns

_AROUND_A_CALL = 14  # tokens of the markup in which a model writes a tool call
_ATTACHMENT = "[image or file]"
_AGENTS_FILE = re.compile(r"# AGENTS\.md instructions for ([^\r\n]+)")  # as Codex sends it
_TAG = re.compile(r"\s*<([\w -]{1,40})>")


class Piece(Struct, gc=False):
    kind: str
    name: str | None
    detail: str | None
    size: float  # tokens, as guessed from the text alone
    media: int
    digest: int  # equal for equal text
    key: int  # equal for equal text of the same tool call
    tool_id: str | None  # shared by a tool call and its result; the tool's name if they have no id
    server: str | None  # the MCP server of its tool
    text: str | None = None  # only when the words were asked for
    time: datetime | None = None  # likewise: when the log wrote it
    folder: str | None = None  # where its command ran, if the call says


def columns_of(records: Sequence[Struct], kind: type[Struct] = Piece) -> dict[str, list[Any]]:
    """A list for each field, with any key that stands in a tool's name masked."""
    columns = {name: list(map(attrgetter(name), records)) for name in kind.__struct_fields__}
    return mask_columns(columns, ("name", "server", "detail"), "tool_id")


class Measurer(Struct):
    """Measures the blocks of one history, so that a tool's result is named after its call.

    With `text` a piece has its words and time in place of its size, detail and server.
    """

    text: bool = False
    time: datetime | None = None  # of the line being read
    opencode: bool = False  # whose MCP tools have no prefix
    _runs: dict[str | None, ToolRun] = {}

    def __call__(
        self, block: Block, detail: str | None = None, runs: Sequence[ToolRun] = ()
    ) -> Piece:
        """A tool call that is among a log's `runs` gives that one its detail and server."""
        kind, name, server, folder = block.kind, block.name, None, None
        data, tool = block.text.encode(errors="replace"), block.call_id or name
        digest = len(data) << 32 | crc32(data)
        key = digest ^ crc32(tool.encode(errors="replace")) if tool else digest
        if self.text:
            text = "\n".join(filter(None, [mend(block.text), *[_ATTACHMENT] * block.media]))
            return Piece(kind, name, None, 0, block.media, digest, key, tool, None, text, self.time)
        size = weight(data)
        if kind == "assistant" and name:
            size += _AROUND_A_CALL + len(name) * PER_LETTER
            logged = [run for run in runs if run.id == block.call_id]
            run = self._runs[tool] = logged[0] if logged else ToolRun(name)
            # A script's run may have been named for what it ran, and so be described already.
            if not run.detail and (run.name == name or name not in SCRIPTS):
                describe(run, block.text, opencode=self.opencode)
            name = "apply_patch" if detail else run.name
            detail, server, folder = detail or run.detail, run.server, run.folder
        elif kind == "tool_result" and tool in self._runs:
            run = self._runs[tool]
            name, detail, server, folder = run.name, run.detail, run.server, run.folder
        elif kind == "tools":
            detail = server = server_of(name or "", opencode=self.opencode)
        elif kind == "injected" and not name and (tag := _TAG.match(block.text)):
            name = tag[1]
        elif kind == "injected" and (instructions := _AGENTS_FILE.match(block.text)):
            detail = detail_of(f"{instructions[1]}/AGENTS.md")
        return Piece(
            kind, name, detail, size, block.media, digest, key, tool, server, folder=folder
        )
