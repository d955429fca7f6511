"""Adjust a conversation to what Chat Completions accepts."""

from labkit.converters.conversation import (
    Conversation,
    Message,
    Node,
    Thought,
    ToolUse,
)
from labkit.converters.providers import Dialect
from labkit.converters.requests import common
from labkit.converters.requests.losses import Losses


def arrange(conversation: Conversation, losses: Losses, dialect: Dialect) -> None:
    common.arrange_for_openai(conversation, losses)
    common.limit_stop_sequences(conversation, 4, losses)
    if not conversation.store:
        losses.drop(conversation, "metadata", reason="Chat takes metadata only with store")
    # Chat itself has no cache markers or signatures, but some providers do.
    extensions = [] if dialect.cache_markers in ("keep", "place") else ["cache"]
    extensions += [] if dialect.signed_calls else ["signature"]
    for node in conversation.walk():
        losses.drop(node, *extensions)
    items: list[Node] = [Message(role="system", parts=conversation.system)]
    for message in conversation.nodes(Message):
        common.move_media_out_of_results(message, losses)
        items += common.take_results(message)
        _merge_reasoning(message, losses)
        items.append(message)
    conversation.system = []
    conversation.messages = [item for item in items if not isinstance(item, Message) or item.parts]


def _merge_reasoning(message: Message, losses: Losses) -> None:
    """Chat has one piece of reasoning in a message, then its text, then its calls."""
    called = False
    for part in message.parts:
        called = called or isinstance(part, ToolUse)
        if called and not isinstance(part, ToolUse):
            losses.add(part.source.path, "order", "Chat puts a message's text before its calls")
    if thoughts := [part.text for part in message.parts if isinstance(part, Thought)]:
        others = [part for part in message.parts if not isinstance(part, Thought)]
        message.parts = [Thought(text="\n\n".join(thoughts)), *others]
