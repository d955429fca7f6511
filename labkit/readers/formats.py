"""Tell a file's format from its content, and read it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import ModuleType

import msgspec

from labkit.assemblers import interpret
from labkit.readers import agents, archives, body, cassettes, har, otlp, recording
from labkit.readers.agents import opencode
from labkit.readers.file import NO_CALL, UNREAD, File, Json, Problem, Refusal
from labkit.readers.held import read_once
from labkit.readers.http import counted_calls, decompress
from labkit.readers.logs import (
    batches,
    claude_tap,
    exports,
    langfuse,
    litellm,
    usage_pages,
    workbooks,
)
from labkit.readers.logs.cells import Cells
from labkit.records import Call
from labkit.records.credentials import without_credentials

# Each has `matches(record)` and `read(file)`. The first that matches a record reads the file.
READERS: dict[str, ModuleType] = {
    "har": har,
    "cassette": cassettes,
    **agents.READERS,
    "otlp": otlp,
    "batch": batches,
    "claude-tap": claude_tap,
    "usage-page": usage_pages,
    "litellm": litellm,
    "langfuse": langfuse,
    "body": body,
}
_LOGS = [name for name in READERS if name != "body"]  # an agent's line may look like a body
_AGENTS = ("claude-code", "codex", "pi", "gemini-cli")
_CAPTURES = ("har", "cassette", "recording", "claude-tap", "batch")  # may hold other traffic only
_ANSWER = re.compile(rb'"(role|type)": ?"(assistant|gemini)"')
_RAW = msgspec.json.Decoder(msgspec.Raw)
_FOREIGN = {
    rb"\xff\xfe|\xfe\xff": "it is UTF-16; save it as UTF-8",
    rb"\xd0\xcf\x11\xe0": "it is an old or encrypted workbook; save it as .xlsx or CSV",
    rb"BZh\d|\xfd7zXZ": "of the compressed formats only gzip, zstd and zip are read; unpack it",
    rb"(?s).{257}ustar": "it is a tar archive; unpack it",
}


def read(file: File, columns: dict[str, str] | None = None) -> Iterator[Call]:
    """The file's calls, in order. Raises Refusal when it is in no known format."""
    name, calls = _choose(file, columns)
    other_logs: list[Problem] = []

    def is_own(record: Json) -> bool:
        """An agent's reader passes over lines that it does not know, which may be another log's."""
        if other_logs or READERS[name].matches(record):
            return True
        if other := _format_of(record, _LOGS):
            reason = f"{other} records start here, among {name} ones; give each its own file"
            other_logs.append((file.line, reason))
        return False

    if name in _AGENTS:
        file.is_own = is_own
    call = None
    for call in calls:
        call.format = call.format or name
        yield call
    if call is None and not file.problems and _holds_data(file, name):
        file.problems.append((None, NO_CALL if name in _CAPTURES else f"as {name}, {NO_CALL}"))
    if other_logs:
        file.problems[:] = [p for p in file.problems if not p[1].startswith(UNREAD)] + other_logs


def _format_of(record: Json, names: Iterable[str]) -> str | None:
    if recording.matches(record):
        return "recording"
    return next((name for name in names if READERS[name].matches(record)), None)


def _holds_data(file: File, name: str) -> bool:
    """An empty list, a bare header and a session that was closed before any answer hold none."""
    if name in agents.READERS:
        return bool(_ANSWER.search(file.head)) and b"<synthetic>" not in file.head
    if name == "usage-page":
        return bool(re.search(rb'"results":\s*\[\s*\{', file.head))
    is_table = file.head.lstrip()[:1] not in b"{["
    if file.pages:  # other pages may hold the calls
        return False
    return bool(name) and (file.line is not None or name in _CAPTURES or not is_table)


def _choose(file: File, columns: dict[str, str] | None) -> tuple[str, Iterator[Call]]:
    if len(file.head) < 2**16 and file.head.strip() in (b"", b"[]"):
        return "", iter(())
    for magic, advice in _FOREIGN.items():
        if re.match(magic, file.head):
            raise Refusal(advice)
    if file.head.startswith(archives.MAGIC):
        return "table", workbooks.read(file, columns)
    if file.head.startswith(opencode.MAGIC):
        file.known = opencode.KNOWN
        return "opencode", opencode.read(file)
    if cassettes.is_yaml(file.head):
        return "cassette", read_once(file, cassettes.read)
    if body.is_stream(file.head):
        return "body", body.read(file)
    if file.head.lstrip()[:1] not in b"{[":  # a table, or JSON after a status line
        with suppress(Refusal):
            return "table", exports.read(file, columns)
    is_json = re.search(rb'(?m)^\s*[\[{]\s*(["{\[\]}]|$)', file.head[:4096])
    for record in file.sample() if is_json else ():
        if (name := _format_of(record, READERS)) == "recording":
            return name, read_once(file, _recorded)
        if name:
            file.known = getattr(READERS[name], "KNOWN", None)
            reader = READERS[name].read
            return name, read_once(file, reader) if name in _CAPTURES else reader(file)
        if read_rows := exports.layout(record, columns):
            return "table", read_rows(file, map(Cells, file.records()))
    return "table", exports.read(file, columns)


def _recorded(file: File) -> Iterator[Call]:
    def calls(line: msgspec.Raw) -> list[Call]:
        call = recording.decode(bytes(line))
        packed = "content-encoding" in call.request_headers
        decompress(call)
        call = without_credentials(call) if packed else call  # the recorder could not look inside
        return [call] if interpret(call) or call.kind != "generation" else []

    return counted_calls(file, file.each(calls, file.records(_RAW)))
