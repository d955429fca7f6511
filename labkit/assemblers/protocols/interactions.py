"""Gemini's Interactions API: a list of steps or, in its first version, of outputs."""

from itertools import takewhile
from typing import Any

from labkit.assemblers.protocols.base import Assembler, joined_text
from labkit.records import Finish
from labkit.records.jsontext import Json, dig, objects, string

RUNNING = {"in_progress", "queued"}
ENDS = {"interaction.completed", "interaction.complete", "interaction.cancelled"}
INPUT_STEPS = {"user_input", "system_input", "function_result"}
IGNORED = {"text_annotation", "text_annotation_delta", "image_annotation_delta"}


class Interactions(Assembler):
    protocol = "interactions"

    def handle(self, event: Json, name: str) -> None:
        kind, index = event.get("event_type") or name, event.get("index")
        self.add_usage(event.get("usage") or dig(event, "metadata", "total_usage"))
        match kind:
            case "step.delta" | "content.delta":
                self._content(index, {"type": "text"} | event["delta"])
            case "step.start" | "content.start":
                self._content(index, event.get("step") or event["content"])
            case "step.stop" | "content.stop":
                self.stop(index)
            case "error":
                self.failure = event
            case _ if kind.startswith("interaction."):
                if kind in ("interaction.start", "interaction.created"):
                    self.begin(dig(event, "interaction", "id"))
                self._interaction(event.get("interaction") or event, ends=kind in ENDS)
            case "" if "status" in event:
                self.whole = True
                self._interaction(event, ends=True)
            case _:
                self.keep_unknown(event, kind)

    def _interaction(self, interaction: Json, *, ends: bool) -> None:
        self.identify({"model": interaction.get("agent")})
        self.identify(interaction)
        self.add_usage(interaction.get("usage"))
        if errors := objects(interaction.get("errors")):
            self.failure = {"error": errors[0]}
        status = string(interaction.get("status"))
        if not ends and status in (None, *RUNNING):
            return
        self.raw_finish, self.ended = status or "completed", True
        if not self.buffers:
            steps = objects(interaction.get("steps") or interaction.get("outputs"))
            # A stored interaction lists its history too. The reply follows the last input.
            output = list(takewhile(lambda step: step.get("type") not in INPUT_STEPS, steps[::-1]))
            for index, step in enumerate(reversed(output)):
                self._content(index, step)
                self.stop(index)

    def _content(self, index: Any, content: Json) -> None:
        """A step, a piece of one or a delta."""
        match content["type"]:
            case "model_output":
                for piece in content.get("content") or ():
                    self._content(index, {"type": "text"} | piece)
                if content.get("error"):
                    self.failure = {"error": content["error"]}
            case "text":
                self.get("text", ("text", index)).add(content.get("text"))
            case "thought":
                summary = joined_text(content.get("summary"))
                self.open("reasoning", index).add(summary, signature=content.get("signature"))
            case "thought_summary" | "thought_signature":
                summary = dig(content, "content", "text")
                self.get("reasoning", index).add(summary, signature=content.get("signature"))
            case "arguments_delta":
                self.get("tool", index).add(content.get("arguments"))
            case "function_call":
                buffer = self.get("tool", index)
                buffer.add(
                    name=content.get("name"),
                    id=content.get("id"),
                    signature=content.get("signature"),
                )
                buffer.value = content.get("arguments")
            case kind if kind not in IGNORED and kind not in INPUT_STEPS:
                self._other(index, str(kind), content)

    def _other(self, index: Any, kind: str, content: Json) -> None:
        """A delta fills in the step that it belongs to, but each piece of media stands alone."""
        buffer = self.by_key.get((kind, index))
        if buffer and "data" not in buffer.value:
            buffer.value |= content
        else:
            self.open("other", (kind, index), name=kind, value=dict(content))

    def finish(self) -> Finish:
        wants_user = self.raw_finish == "requires_action" and not self.of_kind("tool")
        return "pause" if wants_user else super().finish()
