"""Adjustments that more than one target protocol needs."""

from labkit.converters.conversation import (
    Conversation,
    Media,
    Message,
    Node,
    Tool,
    ToolResult,
    ToolUse,
)
from labkit.converters.dialects.thinking import effort_for
from labkit.converters.requests.schemas import is_strict
from labkit.records.jsontext import dumps

_NOT_STRICT = "not enforced: OpenAI's strict mode needs closed objects with every property required"


def arrange_for_openai(conversation: Conversation) -> None:
    """What Chat and Responses have in common."""
    if conversation.thinking and not conversation.effort:
        conversation.effort = effort_for(conversation.budget) if conversation.budget else "medium"
        reason = f"the target takes only an effort, and gets {conversation.effort}"
        conversation.report("effort", reason, "budget", "thinking")
    elif conversation.budget:
        conversation.report("effort", "the target takes only an effort", "budget")
    conversation.thinking = conversation.budget = None
    if conversation.answer == "json_schema":
        conversation.answer_name = conversation.answer_name or "answer"
        if conversation.answer_strict and not is_strict(conversation.answer_schema):
            conversation.answer_strict = False
            conversation.report("schema", _NOT_STRICT, "answer_schema")
    for tool in conversation.nodes(Tool):
        if tool.strict and not is_strict(tool.schema):
            tool.strict = False
            tool.report("schema", _NOT_STRICT, "strict")
    for use in conversation.nodes(ToolUse):
        use.raw_arguments = use.raw_arguments or dumps(use.arguments)
        use.arguments = None
    for media in conversation.nodes(Media):
        if media.kind == "document" and media.data:
            media.filename = media.filename or "document.pdf"


def arguments_as_objects(conversation: Conversation) -> None:
    for use in conversation.nodes(ToolUse):
        if not isinstance(use.arguments, dict):
            use.arguments = {"INVALID_JSON": use.raw_arguments}
        elif use.raw_arguments not in (None, dumps(use.arguments)):
            reason = "the arguments become an object, so their spacing is not kept"
            use.report("argument_spacing", reason, "raw_arguments")
        use.raw_arguments = None


def move_media_out_of_results(message: Message) -> None:
    """Move files out of a message's tool results, to follow them."""
    results = message.nodes(ToolResult)
    files = [media for result in results for media in result.nodes(Media)]
    for result in results:
        result.parts = [part for part in result.parts if not isinstance(part, Media)]
    for media in files:
        media.report("order", "a result holds only text, so this follows it")
    message.parts[len(results) : len(results)] = files


def take_results(message: Message) -> list[Node]:
    """Remove a message's tool results, which OpenAI lists as items of their own."""
    results = message.nodes(ToolResult)
    message.parts = [part for part in message.parts if not isinstance(part, ToolResult)]
    return results


def limit_stop_sequences(conversation: Conversation, most: int) -> None:
    if conversation.stop and len(conversation.stop) > most:
        conversation.stop = conversation.stop[:most]
        conversation.report("setting", f"the target takes only {most} sequences", "stop")
