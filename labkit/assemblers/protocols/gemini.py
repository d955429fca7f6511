"""Gemini generateContent, on the Gemini API and on Vertex."""

import re
from typing import Any

from labkit.assemblers.parts import Kind
from labkit.assemblers.protocols.base import Assembler
from labkit.records import Finish, Usage
from labkit.records.jsontext import Json, dig, string

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\[['"](.*?)['"]\]""")
_PAID_GROUNDING = ("googleMapsWidgetContextToken", "retrievalQueries", "imageSearchQueries")
_VALUES = ("stringValue", "numberValue", "boolValue")


class Gemini(Assembler):
    protocol = "gemini"
    blocked = False
    searches = 0

    def handle(self, event: Json, name: str) -> None:
        event = event.get("response", event)  # Code Assist wraps each chunk
        id = string(event.get("responseId"))
        if self.id and id not in (None, self.id):
            self.restart("a chunk of another response arrived")
        self.identify({"model": event.get("modelVersion"), "id": id})
        self.add_usage(event.get("usageMetadata"))
        if event.get("error"):
            self.failure = event
        elif reason := dig(event, "promptFeedback", "blockReason"):
            self.raw_finish, self.blocked, self.ended = string(str(reason)), True, True
        elif not event.keys() & {"candidates", "usageMetadata", "promptFeedback"}:
            self.keep_unknown(event, "a chunk with no candidates")
        if (candidates := event.get("candidates")) and not candidates[0].get("index"):
            self._candidate(candidates[0])

    def _candidate(self, candidate: Json) -> None:
        for part in dig(candidate, "content", "parts") or ():
            self._part(part)
        if grounding := candidate.get("groundingMetadata"):
            self._grounding(grounding)
        if reason := candidate.get("finishReason"):
            self.raw_finish, self.ended = string(str(reason)), True

    def _grounding(self, grounding: Json) -> None:
        queries = grounding.get("webSearchQueries") or ()
        self.searches = len(set(filter(None, queries))) or self.searches
        used_maps = any("maps" in chunk for chunk in grounding.get("groundingChunks") or ())
        if used_maps or any(map(grounding.get, _PAID_GROUNDING)):
            self.caveats.add("unlisted_fee")

    def _part(self, part: Json) -> None:
        signature = string(part.get("thoughtSignature"))
        kind: Kind = "reasoning" if part.get("thought") else "text"
        keys = [key for key in part if key not in ("thought", "thoughtSignature")]
        if isinstance(call := part.get("functionCall"), dict):
            self._call(call, signature)
        elif keys and "text" not in keys:
            self.open("other", name=keys[0], value=part)
        elif signature:  # a signed part is never merged with its neighbours
            self.open(kind, signature=signature).add(part.get("text"))
        elif part.get("text"):
            last = self.buffers[-1] if self.buffers else None
            if not last or last.kind != kind or last.signature:
                last = self.open(kind)
            last.add(part["text"])

    def _call(self, call: Json, signature: str | None) -> None:
        """Vertex may send the arguments in pieces. An open call ends when the next one is named."""
        buffer = self.by_key.get("call")
        if not buffer or buffer.done or call.get("name"):
            self.stop("call")
            buffer = self.open("tool", "call", value={})
        buffer.add(name=call.get("name"), id=call.get("id"), signature=signature)
        buffer.value |= call.get("args") or {}
        pieces = call.get("partialArgs") or ()
        for piece in pieces:
            _set_partial_argument(buffer.value, piece)
        if not any(each.get("willContinue") for each in (call, *pieces)):
            self.stop("call")

    def finish(self) -> Finish:
        return "content_filter" if self.blocked else super().finish()

    def complete_usage(self, usage: Usage) -> None:
        usage.web_searches = self.searches or None


def _set_partial_argument(arguments: Any, piece: Json) -> None:
    """Write one of Vertex's `partialArgs` at its JSON path. Strings arrive in fragments."""
    steps = [int(n) if n else key or quoted for key, n, quoted in _STEP.findall(piece["jsonPath"])]
    value = next((piece[key] for key in _VALUES if key in piece), None)
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if isinstance(arguments, list) and step == len(arguments):
            arguments.append(None)
        previous = arguments[step] if isinstance(arguments, list) else arguments.get(step)
        if following is None:
            continues = isinstance(previous, str) and value is not None
            arguments[step] = previous + value if continues else value
        elif previous is None:
            arguments[step] = [] if isinstance(following, int) else {}
        arguments = arguments[step]
