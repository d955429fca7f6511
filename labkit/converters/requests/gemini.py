"""Adjust a conversation to what Gemini generateContent accepts."""

import mimetypes

from labkit.converters.conversation import Conversation, Media, Message, Tool, ToolResult, Toolset
from labkit.converters.providers import Dialect
from labkit.converters.requests import common
from labkit.records.jsontext import Json, dumps, parse_arguments


def unwrap(response: Json) -> tuple[str, bool]:
    """A function response as text, and whether it reports an error."""
    for key in ("output", "error"):
        if response.keys() == {key} and isinstance(response[key], str):
            return response[key], key == "error"
    return dumps(response), response.keys() == {"error"} and bool(response["error"])


def _wrap(text: str, is_error: bool) -> Json:
    """Text that is already an object stays one, where it would be read back as the same text."""
    parsed = parse_arguments(text)
    if isinstance(parsed, dict) and unwrap(parsed) == (text, is_error):
        return parsed
    return {"error" if is_error else "output": text}


def arrange(conversation: Conversation, dialect: Dialect) -> None:
    common.arguments_as_objects(conversation)
    common.limit_stop_sequences(conversation, 5)
    conversation.drop("model", reason="Gemini names the model in the URL")
    if conversation.stream:
        conversation.drop("stream", reason="Gemini streams from another URL")
    if conversation.seed is not None and not -(2**31) <= conversation.seed < 2**31:
        conversation.drop("seed", reason="Gemini's seed has 32 bits")
    for message in conversation.nodes(Message):
        common.move_media_out_of_results(message)
    for result in conversation.nodes(ToolResult):
        for part in result.parts:
            part.drop("cache", "breakpoint")
        text = "\n".join(part.text for part in result.parts)
        result.response = _wrap(text, bool(result.is_error))
        result.parts, result.is_error = [], None
    for media in conversation.nodes(Media):
        if not media.mime:
            usual = "image/jpeg" if media.kind == "image" else "application/pdf"
            media.mime = mimetypes.guess_type(media.url.partition("?")[0])[0] or usual
            media.report("added", "Gemini needs a media type, so one was guessed")
    if conversation.answer == "json_schema":
        conversation.answer, conversation.answer_strict = "json_object", None
    _thinking(conversation)
    _tools(conversation)


def _thinking(conversation: Conversation) -> None:
    if conversation.effort == "none":
        conversation.budget, conversation.effort = 0, None
    elif conversation.budget:
        conversation.drop("effort", reason="Gemini takes a budget or a level, not both")
    elif conversation.effort in ("xhigh", "max"):
        conversation.effort = "high"
        conversation.report("effort", "the highest level that every model takes is high", "effort")
    elif conversation.thinking and not conversation.effort:
        conversation.budget = -1  # the model decides
    conversation.thinking = None


def _tools(conversation: Conversation) -> None:
    """Strictness is a calling mode here, and a forced call is always checked."""
    tools = conversation.nodes(Tool)
    if conversation.forced:
        conversation.choice, conversation.allowed = "required", [conversation.forced]
        conversation.forced = None
    elif conversation.choice in (None, "auto") and any(tool.strict for tool in tools):
        conversation.choice = "validated"
    for tool in tools:
        tool.strict = None
    conversation.tools = [Toolset(tools=tools)] if tools else []
