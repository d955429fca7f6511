"""Ollama's native /api/chat and /api/generate."""

from labkit.assemblers.protocols.base import Assembler
from labkit.records.jsontext import Json, string


class Ollama(Assembler):
    protocol = "ollama"

    def handle(self, event: Json, name: str) -> None:
        if self.ended and "done" in event:
            self.restart("more lines arrived after the last")
        self.identify(event)
        if "done" not in event:
            self.keep_unknown(event, "a line with no done field")
        message = event.get("message") or event
        if thinking := message.get("thinking"):
            self.get("reasoning", "reasoning").add(thinking)
        if text := message.get("content") or message.get("response"):
            self.get("text", "text").add(text)
        for call in message.get("tool_calls") or ():
            tool, arguments = call["function"].get("name"), call["function"].get("arguments")
            self.open("tool", done=True).add(arguments, name=tool, id=call.get("id"))
        self.add_usage({k: v for k, v in event.items() if k.endswith(("_count", "_duration"))})
        if event.get("done"):
            self.ended, self.whole = True, self.decoded == 1
            self.raw_finish = string(event.get("done_reason"))
