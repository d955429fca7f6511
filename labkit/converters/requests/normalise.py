"""Give one form to each value that the protocols write in different ways."""

import re

from labkit.converters.conversation import (
    Conversation,
    Foreign,
    Media,
    Node,
    TextPart,
    Thought,
    Tool,
    ToolResult,
    Toolset,
    ToolUse,
)
from labkit.converters.requests.gemini import unwrap
from labkit.converters.requests.losses import Losses
from labkit.converters.requests.schemas import from_openapi
from labkit.records.jsontext import dumps, parse_arguments

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w=.-]+)*?;base64,")
_PUBLIC_URL = re.compile(r"https?://(?!generativelanguage\.googleapis\.com/)", re.IGNORECASE)
_SYNONYMS = {"image/jpg": "image/jpeg", "audio/mp3": "audio/mpeg", "audio/x-wav": "audio/wav"}


def normalise(conversation: Conversation, losses: Losses) -> None:
    for node in list(conversation.walk()):
        for path, key, value in node.source.leftovers:
            if isinstance(node, Toolset) and value is not None:
                losses.add(path, "server_tool", "only the first vendor runs this tool")
            else:
                losses.left_out(path, key, value)
        if isinstance(node, Media):
            _media(node)
        elif isinstance(node, ToolUse):
            _arguments(node, losses)
        elif isinstance(node, Thought):
            node.text += "".join(part.text for part in node.parts if isinstance(part, TextPart))
        elif isinstance(node, ToolResult) and node.response is not None:
            text, failed = unwrap(node.response)
            node.parts.insert(0, TextPart(text=text))
            node.source.paths["is_error"] = node.source.paths.pop("response")
            node.response, node.is_error = None, failed or None
    _tools(conversation, losses)
    _answer(conversation, losses)
    conversation.stop = (
        [conversation.stop] if isinstance(conversation.stop, str) else conversation.stop or None
    )
    if conversation.thinking == "disabled" or conversation.budget == 0:
        if conversation.effort != "none":
            losses.drop(conversation, "effort", reason="thinking is off")
        conversation.thinking, conversation.effort, conversation.budget = None, "none", None
    elif conversation.budget is not None:
        conversation.thinking, conversation.budget = (
            "enabled",
            conversation.budget if conversation.budget > 0 else None,
        )


def _media(media: Media) -> None:
    """Leave a file with either a public `url`, or `mime`, `data` and `data_url`, or neither."""
    location, media.url, media.data_url = media.url or media.data_url or "", None, None
    if inline := _DATA_URL.match(location):
        media.mime, media.data = inline[1].lower(), location[inline.end() :]
    elif _PUBLIC_URL.match(location):
        media.url = location
    elif media.kind == "document" and location.startswith("JVBERi"):  # "%PDF" in base64
        media.mime, media.data = "application/pdf", location
    if media.mime:
        media.mime = _SYNONYMS.get(media.mime, media.mime)
        media.kind = "document" if media.mime == "application/pdf" else "other"
        if (family := media.mime.partition("/")[0]) in ("image", "audio"):
            media.kind = "image" if family == "image" else "audio"
    if media.data:
        media.data = media.data.replace("-", "+").replace("_", "/")  # Gemini's SDK is URL-safe
        media.data_url = f"data:{media.mime};base64,{media.data}"
    for name in ("url", "data_url", "mime", "data"):  # a shape holds them all, or none
        media.source.paths.pop(name, None)


def _arguments(use: ToolUse, losses: Losses) -> None:
    if use.raw_arguments is None and not isinstance(use.arguments, dict | None):
        use.raw_arguments = (
            use.arguments if isinstance(use.arguments, str) else dumps(use.arguments)
        )
    if use.raw_arguments and use.raw_arguments.strip():
        # Parsed twice, since 1e999 is JSON but becomes an infinity, which is not.
        use.arguments = parse_arguments(dumps(parse_arguments(use.raw_arguments)))
    elif not isinstance(use.arguments, dict):
        use.raw_arguments, use.arguments = None, {}
    if not isinstance(use.arguments, dict):
        path = use.path("raw_arguments", "arguments")
        losses.add(path, "invalid_arguments", "the arguments are not a JSON object")


def _json_schema(node: Node, schema: str, openapi: str, losses: Losses) -> None:
    if getattr(node, schema) is None and (given := getattr(node, openapi)) is not None:
        if from_openapi(given):
            losses.add(node.path(openapi), "schema", "JSON Schema has no propertyOrdering")
        node.source.paths[schema] = node.source.paths.pop(openapi)
        setattr(node, schema, given)


def _tools(conversation: Conversation, losses: Losses) -> None:
    for node in Toolset(tools=conversation.tools).nodes(Foreign):
        losses.add(node.source.path, "server_tool", "only function tools can be converted")
    conversation.tools = tools = conversation.nodes(Tool)
    for tool in tools:
        _json_schema(tool, "schema", "openapi", losses)
        if conversation.choice == "validated":
            tool.strict, tool.source.paths["strict"] = True, conversation.path("choice")
    if conversation.choice == "validated":
        conversation.choice = "auto"
    if (
        conversation.choice == "required"
        and conversation.allowed
        and len(conversation.allowed) == 1
    ):
        conversation.source.paths["forced"] = conversation.path("allowed")
        conversation.choice, conversation.forced, conversation.allowed = (
            None,
            conversation.allowed[0],
            None,
        )
    if conversation.forced not in [None, *(tool.name for tool in tools)]:
        losses.drop(conversation, "forced", reason="it names no function tool")
    if not tools:
        losses.drop(
            conversation,
            "choice",
            "parallel",
            reason="the target rejects it without function tools",
        )


def _answer(conversation: Conversation, losses: Losses) -> None:
    _json_schema(conversation, "answer_schema", "answer_openapi", losses)
    if conversation.answer_schema is not None:
        if not conversation.answer_name and conversation.answer_strict is None:
            conversation.answer_strict = (
                True  # only OpenAI names a schema, and only it may not enforce one
            )
        conversation.answer = "json_schema"
    else:
        losses.drop(conversation, "answer_name", "answer_description", "answer_strict")
        if conversation.answer == "json_schema":
            losses.drop(conversation, "answer", reason="it names no schema")
