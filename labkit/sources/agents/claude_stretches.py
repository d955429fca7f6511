"""Cut a large Claude Code log between turns, so that several processes can read it."""

from contextlib import suppress
from typing import BinaryIO

from labkit.records import COUNTS
from labkit.sources.agents.claude_code_fast import LONGEST_LINE, Stretch, read_stretch
from labkit.sources.agents.claude_strict import decode_lines
from labkit.sources.file import MISSHAPEN, File

_OF_A_COPY = (*COUNTS, "cache_write_1h", "web_searches", "limits")


def between(file: File, start: int, end: int) -> Stretch | None:
    """A plain file from the turn after one offset to that after another. None if it is odd."""
    with suppress(*MISSHAPEN, OSError), file.path.open("rb") as stream:
        start, end = _turn_after(stream, start) if start else 0, _turn_after(stream, end)
        stream.seek(start)
        return read_stretch(stream, end - start)
    return None


def _turn_after(stream: BinaryIO, offset: int) -> int:
    """Where the user's line starts that comes just before the next new answer, or the file ends."""
    stream.seek(offset)
    stream.readline(LONGEST_LINE)
    answering, asked = None, None
    while text := stream.readline(LONGEST_LINE):
        for line in decode_lines(text):
            if line.type == "user":
                asked = stream.tell() - len(text)
            elif line.type == "assistant" and line.message:
                if answering and asked and line.message.id != answering:
                    return asked
                answering, asked = line.message.id, None
    return stream.tell()


def fit_together(stretches: list[Stretch]) -> bool:
    """Whether no answer needs a line of an earlier stretch. It may be a copy of one there."""
    agents: set[str | None] = set()
    seen: dict[str, object] = {}
    for each in stretches:
        if agents & each.unasked or (agents and each.opens_with_a_notice):
            return False
        agents |= each.latest.keys()
        facts = zip(each.lines, *(each.columns[name] for name in _OF_A_COPY), strict=True)
        for id, own in zip(each.columns["call_id"], facts, strict=True):
            if (first := seen.setdefault(id, own)) is not own and (first != own or None in own[0]):
                return False
    return True
