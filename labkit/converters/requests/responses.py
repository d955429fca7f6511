"""Adjust a conversation to what OpenAI Responses accepts."""

from labkit.converters.conversation import (
    Conversation,
    Media,
    Message,
    Node,
    Tool,
    ToolUse,
)
from labkit.converters.providers import Dialect
from labkit.converters.requests import common

MIN_OUTPUT_TOKENS = 16


def arrange(conversation: Conversation, dialect: Dialect) -> None:
    common.arrange_for_openai(conversation)
    if conversation.max_tokens and conversation.max_tokens < MIN_OUTPUT_TOKENS:
        conversation.max_tokens = MIN_OUTPUT_TOKENS
        conversation.report("setting", "raised to the target's minimum of 16", "max_tokens")
    for tool in conversation.nodes(Tool):
        tool.strict = bool(tool.strict)  # left out, it can mean strict
        tool.schema = tool.schema or {"type": "object", "properties": {}}
    for media in conversation.nodes(Media):
        media.detail = media.detail or ("auto" if media.kind == "image" else None)
    items: list[Node] = []
    system = conversation.system
    if len(system) > 1 or any(getattr(part, "breakpoint", None) for part in system):
        items.append(Message(role="system", parts=system))
        conversation.system = []
    for message in conversation.nodes(Message):
        if message.role == "assistant":
            # Its text can be given only as a bare string, unless it has an id from the server.
            for part in message.parts:
                part.drop("breakpoint")
                items.append(
                    part if isinstance(part, ToolUse) else Message(role="assistant", parts=[part])
                )
        else:
            items += common.take_results(message)
            items += [message] if message.parts else []
    conversation.messages = items
