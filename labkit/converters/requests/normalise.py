"""Give one form to each value that the protocols write in different ways."""

import re

from labkit.converters.conversation import (
    Conversation,
    Foreign,
    Media,
    Namespace,
    Node,
    TextPart,
    Thought,
    Tool,
    ToolResult,
    Toolset,
    ToolUse,
)
from labkit.converters.losses import Loss, left_out
from labkit.converters.requests.gemini import unwrap
from labkit.converters.requests.schemas import from_openapi
from labkit.records.jsontext import Json, dumps, parse_arguments

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w=.-]+)*?;base64,")
_PUBLIC_URL = re.compile(r"https?://(?!generativelanguage\.googleapis\.com/)", re.IGNORECASE)
_SYNONYMS = {"image/jpg": "image/jpeg", "audio/mp3": "audio/mpeg", "audio/x-wav": "audio/wav"}
_MEDIA_KINDS: Json = {"application/pdf": "document", "image": "image", "audio": "audio"}


def normalise(conversation: Conversation) -> None:
    for node in conversation.nodes(Node):
        for path, key, value in node.leftovers:
            if isinstance(node, Toolset) and value is not None:
                node.losses.append(
                    Loss(path, "only the first vendor runs this tool", "server_tool")
                )
            else:
                node.losses += left_out(path, key, value)
        if isinstance(node, Media):
            _media(node)
        elif isinstance(node, ToolUse):
            _tool_call(node)
        elif isinstance(node, Thought):
            node.text += "".join(part.text for part in node.nodes(TextPart))
        elif isinstance(node, ToolResult) and node.response is not None:
            text, failed = unwrap(node.response)
            node.paths["is_error"] = path = node.paths.pop("response")
            node.parts.insert(0, TextPart(text, source=path, losses=node.losses))
            node.is_error = failed or None
    normalise_schemas(conversation)
    _tool_choice(conversation)
    _answer(conversation)
    stop = conversation.stop
    conversation.stop = [stop] if isinstance(stop, str) else stop or None
    if conversation.thinking == "disabled" or conversation.budget == 0:
        if conversation.effort != "none":
            conversation.drop("effort", reason="thinking is off")
        conversation.effort = "none"
        conversation.thinking = conversation.budget = None
    elif conversation.budget:
        conversation.thinking = "enabled"
        if conversation.budget < 0:  # the model decides
            conversation.budget = None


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
        family = media.mime.partition("/")[0]
        media.kind = _MEDIA_KINDS.get(media.mime) or _MEDIA_KINDS.get(family, "other")
    if media.data:
        media.data = media.data.replace("-", "+").replace("_", "/")  # Gemini's SDK is URL-safe
        media.data_url = f"data:{media.mime};base64,{media.data}"
    for name in ("url", "data_url", "mime", "data"):  # a template holds them all, or none
        media.paths.pop(name, None)


def full_name(namespace: str | None, name: str) -> str:
    """A tool's name where there are no namespaces.

    `functions` is the default one, and a tool that was loaded by itself is in one of its own name.
    """
    return name if namespace in (None, "functions", name) else f"{namespace}__{name}"


def _tool_call(use: ToolUse) -> None:
    use.name, use.namespace = full_name(use.namespace, use.name), None
    if use.custom:
        use.arguments = {"input": use.arguments or ""}
    if not isinstance(use.arguments, dict | None):
        use.raw_arguments = (
            use.arguments if isinstance(use.arguments, str) else dumps(use.arguments)
        )
    if use.raw_arguments and use.raw_arguments.strip():
        # Parsed twice, since 1e999 is JSON but becomes an infinity, which is not.
        use.arguments = parse_arguments(dumps(parse_arguments(use.raw_arguments)))
    elif not isinstance(use.arguments, dict):
        use.raw_arguments, use.arguments = None, {}
    if not isinstance(use.arguments, dict):
        reason = "the arguments are not a JSON object"
        use.report("invalid_arguments", reason, "raw_arguments", "arguments")


def normalise_schemas(conversation: Conversation) -> None:
    """Make the tools one list of plain functions, and every schema a JSON Schema."""
    added = [item for item in conversation.messages if isinstance(item, Namespace)]
    conversation.messages = [item for item in conversation.messages if item not in added]
    offered = Toolset(conversation.tools + added)
    conversation.tools = offered.nodes(Tool)
    for node in offered.walk():
        if isinstance(node, Foreign):
            node.report("server_tool", "only function tools can be converted")
        elif isinstance(node, Namespace) and node.name:
            node.report("field", "the target has no namespaces, so each tool's name holds it")
            for tool in node.nodes(Tool):
                tool.name = full_name(node.name, tool.name)
        elif isinstance(node, Tool) and node.custom:
            properties = {"input": {"type": "string"}}
            node.schema = {"type": "object", "properties": properties, "required": ["input"]}
            reason = "it is now a function of one string, `input`, whose format nothing enforces"
            node.report("schema", reason)
        elif isinstance(node, Tool):
            _from_openapi(node, "schema", "openapi")
    _from_openapi(conversation, "answer_schema", "answer_openapi")


def _from_openapi(node: Node, schema_field: str, openapi_field: str) -> None:
    schema = getattr(node, openapi_field)
    if schema is not None and getattr(node, schema_field) is None:
        if from_openapi(schema):
            node.report("schema", "JSON Schema has no propertyOrdering", openapi_field)
        node.paths[schema_field] = node.paths.pop(openapi_field)
        setattr(node, schema_field, schema)


def _tool_choice(conversation: Conversation) -> None:
    tools, allowed = conversation.nodes(Tool), conversation.allowed or []
    if conversation.choice == "validated":
        conversation.choice = "auto"
        for tool in tools:
            tool.strict, tool.paths["strict"] = True, conversation.path("choice")
    elif conversation.choice == "required" and len(allowed) == 1:
        conversation.forced, conversation.paths["forced"] = allowed[0], conversation.path("allowed")
        conversation.choice = conversation.allowed = None
    if all(tool.name != conversation.forced for tool in tools):
        conversation.drop("forced", reason="it names no function tool")
    if not tools:
        reason = "the target rejects it without function tools"
        conversation.drop("choice", "parallel", reason=reason)


def _answer(conversation: Conversation) -> None:
    if conversation.answer_schema is not None:
        conversation.answer = "json_schema"
        # Only OpenAI names a schema, and only it may leave one unenforced.
        if not conversation.answer_name and conversation.answer_strict is None:
            conversation.answer_strict = True
    else:
        conversation.drop("answer_name", "answer_description", "answer_strict")
        if conversation.answer == "json_schema":
            conversation.drop("answer", reason="it names no schema")
