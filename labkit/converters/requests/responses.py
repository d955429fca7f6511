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
from labkit.converters.requests.losses import Losses

MIN_OUTPUT_TOKENS = 16


def arrange(conversation: Conversation, losses: Losses, dialect: Dialect) -> None:
    common.arrange_for_openai(conversation, losses)
    if conversation.max_tokens and conversation.max_tokens < MIN_OUTPUT_TOKENS:
        conversation.max_tokens = MIN_OUTPUT_TOKENS
        losses.add(
            conversation.path("max_tokens"), "setting", "raised to the target's minimum of 16"
        )
    for tool in conversation.nodes(Tool):
        tool.strict = bool(tool.strict)  # left out, it can mean strict
        tool.schema = tool.schema or {"type": "object", "properties": {}}
    for media in conversation.nodes(Media):
        media.detail = media.detail or ("auto" if media.kind == "image" else None)
    items: list[Node] = []
    if len(conversation.system) > 1 or any(
        getattr(part, "breakpoint", None) for part in conversation.system
    ):
        items, conversation.system = [Message(role="system", parts=conversation.system)], []
    for message in conversation.nodes(Message):
        if message.role == "assistant":
            # Its text can be given only as a bare string, unless it has an id from the server.
            for part in message.parts:
                losses.drop(part, "breakpoint")
                items.append(
                    part if isinstance(part, ToolUse) else Message(role="assistant", parts=[part])
                )
        else:
            items += common.take_results(message)
            items += [message] if message.parts else []
    conversation.messages = items
