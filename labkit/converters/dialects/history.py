"""Rules about a request's messages. Each is named for the field of `Dialect` that sets it."""

import re
from collections.abc import Collection, Iterator

from labkit.converters.dialects.editing import Field, Request
from labkit.converters.dialects.thinking import is_thinking
from labkit.converters.identifiers import fresh_id
from labkit.records.jsontext import Json, objects, string

PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"  # for another vendor's calls
MAX_BREAKPOINTS = 4
_NINE_ALPHANUMERIC = re.compile("[A-Za-z0-9]{9}")
_SYSTEM_ROLES = ("system", "developer")


def _with_role(messages: Field, *roles: str) -> list[Field]:
    return [message for message in messages if message.value.get("role") in roles]


def _remove_thinking_chunks(content: Field) -> str:
    """Remove Mistral's thinking chunks from a message's content, and return their text."""
    chunks = [chunk for chunk in content if chunk.get("type") == "thinking"]
    if not chunks:
        return ""
    rest = [chunk.value for chunk in content if chunk.get("type") != "thinking"]
    content.set(rest or "", "the provider takes no thinking chunks")
    return "".join(_text_of(chunk["thinking"]) for chunk in chunks)


def _text_of(parts: Field) -> str:
    return "".join(string(part.get("text")) or "" for part in parts)


def reasoning_field(request: Request, name: str) -> None:
    """Move earlier reasoning to the field in which this provider expects it."""
    for message in _with_role(request["messages"], "assistant"):
        if name != "chunks" and (text := _remove_thinking_chunks(message["content"])):
            message.value.setdefault(name, text)
        for key in ("reasoning_content", "reasoning"):
            if key != name and (field := message[key]):
                if name == "chunks" or message.get(name):
                    field.remove_unused("the provider takes back only its own form of reasoning")
                else:
                    message[name].set(field.value)
                    field.remove(f"the provider calls it {name}", rejected=False, lossy=False)


def reasoning_replay(request: Request, behaviour: str) -> None:
    """Remove earlier reasoning, or add it where the model demands it back."""
    name, thinks = request.dialect.reasoning_field or "reasoning_content", is_thinking(request)
    for message in _with_role(request["messages"], "assistant"):
        needed = request.get("tools") if behaviour == "with_tools" else message.get("tool_calls")
        if behaviour == "strip":
            _remove_thinking_chunks(message["content"])
            for key in ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks"):
                message[key].remove_unused("the provider takes no reasoning back")
        elif needed and thinks and not message[name]:
            message[name].set(
                _text_of(message["reasoning_details"]) or " ",
                "the model needs its reasoning back; what is missing becomes one space",
            )


def tool_id(request: Request, _: str) -> None:
    """Give tool calls ids of nine letters and digits, as Mistral demands."""
    fields = []
    for message in request["messages"]:
        fields += [call["id"] for call in message["tool_calls"]] + [message["tool_call_id"]]
    taken = {str(field.value) for field in fields}
    renamed: dict[str, str] = {}
    for field in filter(None, fields):
        id = str(field.value)
        if not _NINE_ALPHANUMERIC.fullmatch(id):
            renamed[id] = renamed.get(id) or fresh_id(id, taken)
            taken.add(renamed[id])
            field.set(renamed[id], "the provider takes only ids of nine letters and digits")


def signed_calls(request: Request, _: bool) -> None:
    """Add the signature that Gemini checks on each step's first call since the user last spoke."""
    for message in reversed([*request["contents"], *request["messages"]]):
        parts = list(message["parts"])
        answers = any(part["functionResponse"] for part in parts)
        if message.value.get("role", "user") == "user" and not answers:
            return
        # On Gemini's own endpoint, and on the one that it has for Chat.
        signatures = [part["thoughtSignature"] for part in parts if part["functionCall"]]
        signatures += [
            call["extra_content.google.thought_signature"] for call in message["tool_calls"]
        ]
        if signatures and not signatures[0]:
            signatures[0].set(
                PLACEHOLDER_SIGNATURE, "the call has no signature, so it gets Google's placeholder"
            )


def late_system(request: Request, protocols: Collection[str]) -> None:
    """Move each system message that does not open the conversation to the system prompt."""
    protocol = request.protocol
    messages, prompt = request["messages"], request["system"]
    if protocol == "responses":
        messages, prompt = request["input"], request["instructions"]
    elif protocol == "chat":
        prompt = Field(None, request)  # Chat has no field for it
    late = _with_role(messages, *_SYSTEM_ROLES)
    opens_with_one = late and late[0].key == 0
    if opens_with_one and protocol != "anthropic" and not prompt.value:
        prompt = late.pop(0)["content"]
    late = [message for message in late if "tools" not in message.value]
    if protocol not in protocols or not late:
        return
    parts = _text_parts(prompt.value)
    for message in late:
        parts += _text_parts(message.get("content"))
        message.note("the model takes no later system message, so it joins the system prompt")
    for message in reversed(late):
        message.remove()
    text = "\n\n".join(string(part.get("text")) or "" for part in parts)
    if protocol == "chat" and prompt.parent is request:
        messages.value.insert(0, {"role": "system", "content": text})
    else:
        prompt.set(parts if protocol == "anthropic" else text)


def _text_parts(content: object) -> list[Json]:
    return [{"type": "text", "text": content}] if string(content) else objects(content)


def developer_role(request: Request, role: str) -> None:
    for message in _with_role(request["messages"], "developer"):
        message["role"].set(role, f"the provider calls it {role}", rejected=False, lossy=False)


def message_names(request: Request, behaviour: str) -> None:
    role = behaviour.removesuffix("_only")
    for message in request["messages"]:
        if message.get("role") != role:
            message["name"].remove(f"only a {role} message takes a name")


def prefill(request: Request, behaviour: str) -> None:
    """Mark a last assistant message as a prefill, or follow it if the model takes none."""
    for last in list(request["messages"])[-1:]:
        # Only text is a prefill: a paused turn of server tools is sent back as it came.
        is_text = all(part.get("type") == "text" for part in last["content"])
        if last.get("role") != "assistant" or last.get("tool_calls") or not is_text:
            return
        if behaviour == "rejected":
            request.get("messages").append({"role": "user", "content": "Continue."})
            last.note("the model takes no prefill, so a user message now follows it")
        elif request.protocol == "chat" and not last.get(behaviour):
            last[behaviour].set(True, "added, since the last message is a prefill", lossy=False)


def cache_markers(request: Request, behaviour: str) -> None:
    """Remove, limit or add cache breakpoints."""
    blocks = list(_cacheable_blocks(request))
    breakpoints = [field for block in blocks if (field := block["cache_control"])]
    if behaviour == "strip":
        breakpoints += [block["prompt_cache_breakpoint"] for block in blocks]
    if behaviour in ("strip", "breakpoints"):
        for field in breakpoints:
            field.remove_unused("the provider needs no cache breakpoints")
    elif breakpoints:
        for field in breakpoints[:-MAX_BREAKPOINTS]:
            field.remove("a request has at most four cache breakpoints")
    elif behaviour == "place" and request.protocol != "responses":
        _add_breakpoints(request)


def _cacheable_blocks(request: Request) -> Iterator[Field]:
    """Everything that can carry a cache breakpoint, in the order of the cached prefix."""
    yield from request["tools"]
    yield from request["system"]
    for message in (*request["messages"], *request["input"]):
        for block in message["content"]:
            yield from block["content"]
            yield block
        yield message
    yield request


def _add_breakpoints(request: Request) -> None:
    """Add a breakpoint at the end of the tools, the system prompt and the conversation."""
    messages = list(request["messages"])
    opening = [message for message in messages[:1] if message.get("role") in _SYSTEM_ROLES]
    contents = [message["content"] for message in opening + messages[len(opening) :][-1:]]
    for section in (request["tools"], request["system"], *contents):
        if string(section.value):
            section.set(_text_parts(section.value))
        for last in list(section)[-1:]:
            if "thinking" not in str(last.get("type")) and not last.get("defer_loading"):
                last["cache_control"].set(
                    {"type": "ephemeral"},
                    "added, since the provider caches only up to a breakpoint",
                    rejected=False,
                    lossy=False,
                )
