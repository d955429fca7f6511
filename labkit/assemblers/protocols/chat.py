"""OpenAI Chat Completions and its many dialects."""

from typing import Any, Literal

from msgspec import json

from labkit.assemblers.finish import neutral_finish
from labkit.assemblers.parts import PartBuffer
from labkit.assemblers.protocols.base import Assembler, ExactEvent, joined_text
from labkit.assemblers.usage import count, read_usage
from labkit.records import Usage
from labkit.records.jsontext import Json, dig, parse_arguments, string

REASONING = ("reasoning_content", "reasoning", "reasoning_text")
OPAQUE = ("audio", "images", "executed_tools")  # output that is kept as it was sent
# The fields of a message that are read, and then those that are ignored on purpose.
_KNOWN = {
    *REASONING, *OPAQUE, "reasoning_details", "content", "tool_calls", "function_call", "refusal",
    "provider_metadata", "role", "index", "name", "annotations", "channel", "token_id", "prefix",
    "extra_content", "thought_signature", "provider_specific_fields", "thinking_blocks",
}  # fmt: skip


class _Arguments(ExactEvent):
    arguments: str


class _Fragment(ExactEvent):
    index: int
    function: _Arguments


class _Delta(ExactEvent):
    role: str | None = None
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: tuple[_Fragment] | None = None


class _Choice(ExactEvent):
    delta: _Delta
    index: Literal[0] = 0
    finish_reason: None = None
    native_finish_reason: None = None
    logprobs: None = None


class _PlainChunk(ExactEvent):
    """A chunk with output and nothing else. Any other fails to decode and goes to `handle`."""

    choices: tuple[_Choice]
    model: str | None = None
    usage: None = None
    id: str | None = None
    object: str | None = None
    created: int | None = None
    provider: str | None = None
    service_tier: str | None = None
    system_fingerprint: str | None = None
    obfuscation: str | None = None


_decode_plain = json.Decoder(_PlainChunk).decode


def _is_opening_chunk(event: Json) -> bool:
    """Whether a chunk holds only a role. A new id proves nothing: some servers vary it."""
    choice = (event.get("choices") or [{}])[0]
    filled = [key for key, value in (choice.get("delta") or {}).items() if value]
    return filled == ["role"] and not (choice.get("finish_reason") or event.get("usage"))


class Chat(Assembler):
    protocol = "chat"
    last_call: PartBuffer | None = None
    usage_frame: int | None = None  # the first that counted output
    upstream: Any = None  # a gateway's copy of the usage that Gemini sent it

    def fast_path(self, data: bytes) -> bool:
        chunk = _decode_plain(data)
        delta = chunk.choices[0].delta
        text, thought, calls = delta.content, delta.reasoning_content, delta.tool_calls
        if chunk.model != self.model or self.whole:
            return False
        if text and not (thought or calls):
            self.by_key["text"].pieces.append(text)
        elif thought and not (text or calls):
            self.by_key["reasoning"].pieces.append(thought)
        elif calls and not (text or thought):
            self.by_key[calls[0].index].pieces.append(calls[0].function.arguments)
        else:
            return False
        return True

    def handle(self, event: Json, name: str) -> None:
        has_new_id = self.id and string(event.get("id")) not in (None, self.id)
        if self.closed_at is not None and event.get("choices") and "restarted" not in self.notes:
            self.restart("more choices arrived after [DONE]")
        elif has_new_id and _is_opening_chunk(event):
            self.restart("the opening chunk of another reply arrived")
        self.identify(event)
        self._usage_and_errors(event, name)
        for choice in event.get("choices") or ():
            if choice.get("index"):
                self.note("other-choices", "the reply holds only the first of several choices")
            else:
                message = self._message(event, choice)
                self._reasoning(message)
                self._content(message)
                for call in message.get("tool_calls") or ():
                    self._tool_call(call)
                self._finish(choice)

    def _usage_and_errors(self, event: Json, name: str) -> None:
        usage = event.get("usage") or dig(event, "x_groq", "usage")
        self.add_usage(usage)
        if not self.usage_frame and count(usage, "completion_tokens"):
            self.usage_frame = self.frame
        if event.get("object") == "error":
            self.failure = event
        elif error := dig(event, "x_groq", "error"):
            self.failure = {"error": error}
        elif not usage and "choices" not in event and event.get("type") != "ping":
            self.keep_unknown(event, name or "a chunk with no choices")

    def _message(self, event: Json, choice: Json) -> Json:
        """In a whole body `message` wins; Perplexity streams a running copy beside each delta."""
        first = self.decoded == 1 and "chunk" not in str(event.get("object"))
        if choice.get("message") is not None and first:
            self.whole = True
            return choice["message"]
        if "text" in choice and not choice.get("delta"):  # the older Completions endpoint
            return {"content": choice["text"]}
        return choice.get("delta") or {}

    def _finish(self, choice: Json) -> None:
        if choice.get("error"):
            self.failure = choice
        self.add_usage(choice.get("usage"))  # Moonshot
        reason = choice.get("finish_reason")
        native = string(choice.get("native_finish_reason"))
        if reason == "tool_calls" and neutral_finish("chat", native) == "length":
            reason = native  # OpenRouter says tool_calls even if the output limit cut one off
        if reason:
            self.raw_finish, self.ended = string(str(reason)), True
            self.end_calls()
        elif reason == "" and self.raw_finish is None:
            self.raw_finish = ""  # on every chunk from some servers, so it ends nothing by itself

    def end_calls(self) -> None:
        super().end_calls()
        for buffer in self.of_kind("tool"):
            self._drop_resent_arguments(buffer)
        self.ended = self.ended or self.ended_without_reason()

    def ended_without_reason(self) -> bool:
        """Whether a stream with no finish reason is complete all the same.

        It is if the first output count came just before `[DONE]` and every tool call parses.
        Spoken output ends by saying when it expires.
        """
        if self.raw_finish is not None:
            return self.raw_finish == ""
        if self.buffers and dig(self.buffers[-1].value, "expires_at"):
            return True
        counted_last = self.usage_frame is not None and self.usage_frame + 1 == self.closed_at
        return counted_last and all(call.parses for call in self.of_kind("tool"))

    def _drop_resent_arguments(self, call: PartBuffer) -> None:
        """Some servers send all the arguments so far in each delta, or again in the last."""
        pieces = [piece for piece in call.pieces if piece]
        if call.custom or len(pieces) < 2 or not pieces[-1].startswith(pieces[0]):
            return
        *earlier, last = pieces
        repeats = "".join(earlier) == last or all(last.startswith(piece) for piece in earlier)
        if repeats and not call.parses and parse_arguments(last) is not None:
            self.note("arguments-resent", f"a delta repeated the arguments of {call.name}")
            call.pieces[:] = [last]

    def _reasoning(self, delta: Json) -> None:
        text = next((delta[key] for key in REASONING if delta.get(key)), None)
        if text:
            self.get("reasoning", "reasoning").add(text)
        for detail in delta.get("reasoning_details") or ():
            self.get("reasoning", "reasoning").add(
                None if text else detail.get("text") or detail.get("summary"),
                signature=detail.get("signature") or detail.get("data"),
            )

    def _content(self, delta: Json) -> None:
        content = delta.get("content")
        if isinstance(content, list):
            self.note("content-chunks", "content is a list")
            for chunk in content:
                self._chunk(chunk)
        elif content:
            self.get("text", "text").add(content)
        if delta.get("refusal"):
            self.get("refusal", "refusal").add(delta["refusal"])
        if _is_filled(delta.get("function_call")):
            self._tool_call({"index": "function_call", "function": delta["function_call"]})
        for served in (delta.get("provider_metadata") or {}).values():
            self.upstream = dig(served, "usageMetadata") or self.upstream
        for key, value in delta.items():
            if value and key in OPAQUE:
                self.open("other", name=key, value=value)
            elif value and key not in _KNOWN:
                self.keep_unknown({key: value}, f"message field {key}")

    def _chunk(self, chunk: Json) -> None:
        match chunk["type"]:
            case "text" | "output_text":
                self.get("text", "text").add(chunk.get("text"))
            case "thinking":
                inner = chunk.get("thinking")
                text = inner if isinstance(inner, str) else joined_text(inner)
                self.get("reasoning", "reasoning").add(text, signature=chunk.get("signature"))
            case kind:
                self.open("other", name=str(kind), value=chunk)

    def _tool_call(self, call: Json) -> None:
        custom = call.get("custom")
        if call.get("function") and not _is_filled(custom):
            custom = None
        function = custom or call.get("function") or {}
        index, fragment = call.get("index"), function.get("input" if custom else "arguments")
        id, name = string(call.get("id")), string(function.get("name"))
        buffer = None if self.whole else self._call_to_continue(index, id, name, fragment)
        if buffer is None:
            buffer = self.open("tool", index, done=self.whole, custom=bool(custom))
        elif name and fragment == buffer.text and parse_arguments(fragment) is not None:
            self.note("tool-call-repeated", f"the whole call to {name} came twice")
            return
        self.last_call = self.by_key[index, id] = buffer
        buffer.id = buffer.id or id
        if name and name != buffer.name:
            buffer.name += name
        buffer.add(fragment, signature=dig(call, "extra_content", "google", "thought_signature"))

    def _call_to_continue(
        self, index: Any, id: str | None, name: str | None, fragment: Any
    ) -> PartBuffer | None:
        """The call that this delta belongs to, or None when it opens one."""
        if index is None:
            self.note("tool-index-missing", "a tool call delta has no index")
        buffer = self.last_call if index is None else self.by_key.get(index)
        if id and (index, id) in self.by_key:
            return self.by_key[index, id]
        if buffer is None:  # a fresh index with nothing to open a call continues the last one
            return None if id or name else self.last_call
        finished = bool(name or id) and parse_arguments(buffer.text) is not None
        if id and buffer.id:
            opens = bool(name) or finished or not fragment
        else:
            opens = finished and bool(name) and (bool(fragment) or name != buffer.name)
        if opens and index is not None:
            self.note("tool-index-reused", f"a second call arrived on index {index}")
        return None if opens else buffer

    def complete_usage(self, usage: Usage) -> None:
        served = read_usage("gemini", self.upstream)
        if served and count(self.upstream, "totalTokenCount") and usage.input == served.input:
            usage.output = served.output  # the gateway's own total leaves the thoughts out


def _is_filled(value: Any) -> bool:
    """Some servers send every field, with an object of empty strings for one that is unused."""
    return any(value.values()) if isinstance(value, dict) else bool(value)
