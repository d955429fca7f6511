"""Bedrock Converse, and Nova's own format, which has the same shape."""

from typing import Any

from labkit.assemblers.protocols.base import Assembler
from labkit.assemblers.usage_fields import METRICS
from labkit.records.jsontext import Json, dig, string

IGNORED = {METRICS, "citation"}


class Bedrock(Assembler):
    protocol = "bedrock"

    def handle(self, event: Json, name: bytes) -> None:
        if name:  # the binary framing names the event; as JSON, its name is the key
            self._event(name.decode(), event)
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
        if kind in ("contentBlockStart", "contentBlockDelta"):
            self._content(index, event.get("start") or event.get("delta") or {})
        elif kind == "messageStart":
            self.begin(self.id)
        elif kind == "contentBlockStop":
            if index in self.by_key:
                self.by_key[index].done = True
        elif kind == "messageStop":
            self.raw_finish, self.ended = string(event.get("stopReason")), True
            self.end_calls()
        elif kind == "metadata":
            self.add_usage(event.get("usage"))
            if dig(event, "trace", "guardrail"):
                self.caveats.add("unlisted_fee")
            self.tier = string(dig(event, "serviceTier", "type"))
            self.identify(dig(event, "trace", "promptRouter", "invokedModelId"))
        elif kind.endswith("Exception"):
            self.failure = event | {"code": kind}
        elif kind not in IGNORED:
            self.keep_unknown({kind: event}, kind)

    def _content(self, index: Any, block: Json) -> None:
        """A whole block, the start of one and a delta all have the same keys."""
        for kind, value in block.items():
            if kind == "text":
                self.get("text", ("text", index)).add(value)
            elif kind == "citationsContent":
                for cited in value.get("content") or ():
                    self.get("text", ("text", index)).add(cited.get("text"))
            elif kind == "reasoningContent":
                draft = self.get("reasoning", ("reasoning", index))
                value = value.get("reasoningText", value)
                draft.add(value.get("text"))
                draft.redacted = draft.redacted or "redactedContent" in value
                draft.update(signature=value.get("signature") or value.get("redactedContent"))
            elif kind == "toolUse" and value.get("type") != "server_tool_use":
                if name := string(value.get("name")):
                    self.open("tool", index, name=name, id=string(value.get("toolUseId")))
                self.get("tool", index).add(value.get("input"))
            elif kind not in IGNORED and index not in self.by_key:
                self.open("other", index, name=kind, value=block)
