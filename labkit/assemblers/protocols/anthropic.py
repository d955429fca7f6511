"""Anthropic Messages."""

from typing import Any, Literal

from msgspec import field, json

from labkit.assemblers.parts import Kind
from labkit.assemblers.protocols.base import Assembler, ExactEvent
from labkit.assemblers.usage import count
from labkit.records.jsontext import Json, dig, parse_arguments, string

DELTAS: dict[str, tuple[Kind, str]] = {
    "text_delta": ("text", "text"),
    "input_json_delta": ("tool", "partial_json"),
    "thinking_delta": ("reasoning", "thinking"),
    "compaction_delta": ("other", "content"),
}
_PROMPT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
IGNORED = {"ping", "citations_delta", "vertex_event"}


class _Text(ExactEvent, tag="text_delta"):
    text: str


class _Arguments(ExactEvent, tag="input_json_delta"):
    text: str = field(name="partial_json")


class _Thinking(ExactEvent, tag="thinking_delta"):
    text: str = field(name="thinking")


class _PlainDelta(ExactEvent):
    type: Literal["content_block_delta"]
    index: int
    delta: _Text | _Arguments | _Thinking


_decode_plain = json.Decoder(_PlainDelta).decode


class Anthropic(Assembler):
    protocol = "anthropic"

    def fast_path(self, data: bytes) -> bool:
        event = _decode_plain(data)
        self.by_key[event.index].pieces.append(event.delta.text)
        return True

    def handle(self, event: Json, name: str) -> None:
        match event.get("type") or name:
            case "content_block_delta":
                self._delta(event, event["delta"])
            case "content_block_start":
                self._block(event.get("index"), event["content_block"])
            case "content_block_stop":
                self.stop(event.get("index"))
            case "message_start":
                self.begin(event["message"].get("id"))
                self._message(event["message"])
            case "message_delta":
                self._stop_and_usage(event | (event.get("delta") or {}))
            case "message_stop":
                self.ended = self.raw_finish is not None
            case kind if kind == "message" or (not kind and "content" in event):
                self.whole = True
                self._message(event)
            case kind if kind not in IGNORED:
                self.keep_unknown(event, kind)

    def _delta(self, event: Json, delta: Json) -> None:
        kind, index = delta["type"], event.get("index")
        if kind in DELTAS:
            part_kind, key = DELTAS[kind]
            self.get(part_kind, index).add(delta[key])
        elif kind == "signature_delta":
            buffer = self.get("reasoning", index)
            buffer.add(signature=(buffer.signature or "") + delta["signature"])
        elif kind not in IGNORED:
            self.keep_unknown(event, kind)

    def _message(self, message: Json) -> None:
        self.identify(message)
        self._stop_and_usage(message)
        for index, block in enumerate(message.get("content") or ()):
            self._block(index, block)
            self.stop(index)

    def _stop_and_usage(self, fields: Json) -> None:
        self.raw_finish = string(fields.get("stop_reason")) or self.raw_finish
        opening = self._prompt_counts()
        self.add_usage(fields.get("usage"))
        new, *cached = self._prompt_counts()
        if 0 < sum(cached) <= new == sum(opening):  # a gateway gave the whole prompt as new
            self.caveats.add("maybe_cached")
        self.diagnostics |= fields.get("diagnostics") or {}

    def _prompt_counts(self) -> list[int]:
        return [count(self.raw_usage, key) or 0 for key in _PROMPT]

    def _block(self, index: Any, block: Json) -> None:
        match block["type"]:
            case "text":
                self.open("text", index).add(block.get("text"))
            case "thinking":
                self.open("reasoning", index).add(
                    block.get("thinking"), signature=block.get("signature")
                )
            case "redacted_thinking":
                self.open("reasoning", index, redacted=True).add(signature=block.get("data"))
            case "tool_use":
                # In a stream, an empty input is only a placeholder for the fragments.
                opening = block.get("input") if self.whole else block.get("input") or None
                self.open("tool", index, value=opening).add(
                    name=block.get("name"), id=block.get("id")
                )
            case kind:
                self.open("other", index, name=str(kind), value=block)
                if kind == "fallback":
                    self.model = string(dig(block, "to", "model")) or self.model

    def stop(self, key: Any) -> None:
        """The deltas of a server tool's block go into the block itself."""
        super().stop(key)
        buffer = self.by_key.get(key)
        if buffer and buffer.kind == "other" and buffer.value and (text := buffer.text):
            if "input" in buffer.value:
                buffer.value["input"] = parse_arguments(text)
            else:
                buffer.value["content"] = text
