"""Decode Claude Code's lines into structs, and notice any count that the structs do not hold.

A strict decoder refuses a line with a key that it has not met. Such a line is then checked as
every reader checks its records, and its harmless keys are added to the decoder.
"""

from datetime import datetime
from types import GenericAlias
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from labkit.balance import is_named_as_count
from labkit.sources.agents.claude_lines import CONTENT, KNOWN, TOTAL_LINES
from labkit.wire.usage import read_usage

MAX_KEYS = 200  # that the decoder learns
_Count = Annotated[int, Meta(ge=0, lt=10**15)]
_Word = Annotated[str, Meta(min_length=1)] | None
_Scalar = str | float | bool | None


class _Details(Struct, gc=False):
    ephemeral_5m_input_tokens: _Count | None = None
    ephemeral_1h_input_tokens: _Count | None = None
    web_search_requests: _Count | None = None
    web_fetch_requests: _Count | None = None
    thinking_tokens: _Count | None = None


class Counts(Struct, gc=False):
    input_tokens: _Count
    output_tokens: _Count
    cache_read_input_tokens: _Count | None = None
    cache_creation_input_tokens: _Count | None = None


class _Pass(Counts, gc=False):
    type: str | None = None
    model: str | None = None
    cache_creation: _Details | None = None


class Usage(Counts, gc=False):
    cache_creation: _Details | None = None
    server_tool_use: _Details | None = None
    output_tokens_details: _Details | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: list[_Pass] | None = None
    cost: None = None  # a gateway's own figure is left to the full reader


class _Message(Struct, gc=False):
    id: _Word = None
    model: _Word = None
    stop_reason: _Word = None
    usage: Usage | None = None
    content: Raw = Raw(b"null")
    context_management: Raw = Raw()
    diagnostics: Raw = Raw()


class Line(Struct, gc=False):
    type: str | None = None
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    uuid: str | None = None
    sessionId: str | None = None
    agentId: _Word = None
    isSidechain: bool | None = None
    gitBranch: str | None = None
    cwd: str | None = None
    message: _Message | None = None
    modelUsage: Any = None
    usage: None = None
    session_id: None = None  # the output of `claude -p` is left to the full reader


_lenient = msgspec.json.Decoder(Line).decode


class _Decoder:
    def __init__(self) -> None:
        self.keys: dict[type, dict[str, Any]] = {Usage: {}, _Message: {}, Line: {}}
        self.keys[Line] = dict.fromkeys(CONTENT.split(), Raw) | {"totalCostUSD": _Scalar}
        self.strict = self._built()

    def lines(self, chunk: bytes) -> list[Line]:
        """Raises ValueError for a line that the full reader must report."""
        try:
            return self.strict.decode_lines(chunk)
        except msgspec.ValidationError:
            return [self._line(line) for line in chunk.split(b"\n") if line.strip()]

    def _line(self, line: bytes) -> Line:
        try:
            return self.strict.decode(line)
        except msgspec.ValidationError:
            record, decoded = msgspec.json.decode(line), _lenient(line)
        message = record.get("message") or {}
        usage = read_usage("anthropic", message.get("usage"))
        is_total = record.get("type") in TOTAL_LINES
        if KNOWN.strays(record) or (usage and usage.unread) or ("usage" in record and is_total):
            raise ValueError("the line holds an unknown count")
        if any([self._learn(Line, record), self._learn(_Message, message)]) | self._learn(
            Usage, message.get("usage") or {}
        ):
            self.strict = self._built()
        return decoded

    def _learn(self, kind: Any, record: dict[str, Any]) -> bool:
        """In a usage object any number may be a count; elsewhere only one that is so named."""
        known, size = self.keys[kind], len(self.keys[kind])
        for key in record.keys() - known.keys() - set(kind.__struct_fields__):
            if len(known) < MAX_KEYS and not isinstance(record[key], dict | list):
                suspect = kind is Usage or is_named_as_count(key)
                known[key] = bool | None if suspect else _Scalar
        return len(known) > size

    def _built(self) -> msgspec.json.Decoder[Any]:
        details = _closed(_Details, {}) | None
        passes = GenericAlias(list, _closed(_Pass, {}, cache_creation=details)) | None
        inner = dict.fromkeys(
            ["cache_creation", "server_tool_use", "output_tokens_details"], details
        )
        usage = _closed(Usage, self.keys[Usage], iterations=passes, **inner)
        message = _closed(_Message, self.keys[_Message], usage=usage | None)
        return msgspec.json.Decoder(_closed(Line, self.keys[Line], message=message | None))


def _closed(base: type, keys: dict[str, Any], **types: Any) -> Any:
    """A struct like `base` that also takes `keys`, and refuses any other."""
    fields = [(name, kind, None) for name, kind in types.items()]
    fields += [(f"_{n}", kind, None) for n, kind in enumerate(keys.values())]
    names = {f"_{n}": key for n, key in enumerate(keys)}
    return msgspec.defstruct(
        base.__name__, fields, bases=(base,), rename=names, forbid_unknown_fields=True, gc=False
    )


decode_lines = _Decoder().lines
