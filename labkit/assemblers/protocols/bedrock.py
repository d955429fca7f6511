"""Bedrock Converse, and Nova's own format, which has the same shape."""

from typing import Any

from labkit.assemblers.protocols.base import Assembler
from labkit.assemblers.usage_fields import METRICS
from labkit.records.jsontext import Json, dig, string

IGNORED = {METRICS, "citation"}


class Bedrock(Assembler):
    protocol = "bedrock"

    def handle(self, event: Json, name: str) -> None:
        if name:  # the binary framing names the event; as JSON, its name is the key
            self._event(name, event)
        elif "output" in event or "stopReason" in event:
            self.whole = True
            self._event("metadata", event)
            self._event("messageStop", event)
            for index, block in enumerate(dig(event, "output", "message", "content") or ()):
                self._content(index, block)
            self.end_calls()
        elif isinstance(event.get("message") or event.get("Message"), str) or event.get("error"):
            self.failure = event
        else:
            for kind, payload in event.items():
                self._event(kind, payload)

    def _event(self, kind: str, event: Json) -> None:
        index = event.get("contentBlockIndex")
        match kind:
            case "messageStart":
                self.begin()
            case "contentBlockStart" | "contentBlockDelta":
                self._content(index, event.get("start") or event.get("delta") or {})
            case "contentBlockStop":
                self.stop(index)
            case "messageStop":
                self.raw_finish, self.ended = string(event.get("stopReason")), True
                self.end_calls()
            case "metadata":
                self.add_usage(event.get("usage"))
                if dig(event, "trace", "guardrail"):
                    self.caveats.add("unlisted_fee")
                model = dig(event, "trace", "promptRouter", "invokedModelId")
                self.identify({"model": model, "service_tier": dig(event, "serviceTier", "type")})
            case _ if kind.endswith("Exception"):
                self.failure = event | {"code": kind}
            case _ if kind not in IGNORED:
                self.keep_unknown({kind: event}, kind)

    def _content(self, index: Any, block: Json) -> None:
        """A whole block, the start of one and a delta all have the same keys."""
        for kind, value in block.items():
            match kind:
                case "text":
                    self.get("text", ("text", index)).add(value)
                case "citationsContent":
                    for cited in value.get("content") or ():
                        self._content(index, {"text": cited.get("text")})
                case "reasoningContent":
                    buffer = self.get("reasoning", ("reasoning", index))
                    thought = value.get("reasoningText", value)
                    buffer.redacted |= "redactedContent" in thought
                    signature = thought.get("signature") or thought.get("redactedContent")
                    buffer.add(thought.get("text"), signature=signature)
                case "toolUse" if value.get("type") != "server_tool_use":
                    if name := string(value.get("name")):
                        self.open("tool", index).add(name=name, id=value.get("toolUseId"))
                    self.get("tool", index).add(value.get("input"))
                case _ if kind not in IGNORED and index not in self.by_key:
                    self.open("other", index, name=kind, value=block)
