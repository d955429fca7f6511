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


def arrange(conversation: Conversation, dialect: Dialect) -> None:
    common.arrange_for_openai(conversation)
    common.limit_stop_sequences(conversation, 4)
    if not conversation.store:
        conversation.drop("metadata", reason="Chat takes metadata only with store")
    for node in conversation.walk():  # Chat itself has neither of these, but some providers do
        if dialect.cache_markers not in ("keep", "place"):
            node.drop("cache")
        if not dialect.signed_calls:
            node.drop("signature")
    items: list[Node] = [Message(role="system", parts=conversation.system)]
    for message in conversation.nodes(Message):
        common.move_media_out_of_results(message)
        items += common.take_results(message)
        _merge_reasoning(message)
        items.append(message)
    conversation.system = []
    conversation.messages = [item for item in items if not isinstance(item, Message) or item.parts]


def _merge_reasoning(message: Message) -> None:
    """Chat has one piece of reasoning in a message, then its text, then its calls."""
    called = False
    for part in message.parts:
        called = called or isinstance(part, ToolUse)
        if called and not isinstance(part, ToolUse):
            part.report("order", "Chat puts a message's text before its calls")
    if thoughts := [part.text for part in message.parts if isinstance(part, Thought)]:
        others = [part for part in message.parts if not isinstance(part, Thought)]
        message.parts = [Thought(text="\n\n".join(thoughts)), *others]
