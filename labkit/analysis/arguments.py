"""Tool arguments and structured answers against their schemas, and what clients make of them."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from typing import Any

import jiter
import pandas as pd

from labkit.converters.conversation import Conversation, Tool
from labkit.converters.requests import read_request
from labkit.converters.requests.normalise import full_name, normalise_schemas
from labkit.converters.requests.schemas import from_openapi
from labkit.readers.file import MISSHAPEN
from labkit.records import Call, LabkitError
from labkit.records.block import MESSAGE_KEYS, SYSTEM_KEYS
from labkit.records.guard import own, quoted
from labkit.records.jsontext import UNDECODABLE, Json, dig, dumps, objects, parse_arguments, string
from labkit.records.masking import mask_secrets
from labkit.traffic import calls_of

_COLUMNS = [
    "source",
    "exchange",
    "kind",
    "tool",
    "strict",
    "verdict",
    "detail",
    "arguments",
    "schema",
]
_EXCUSES = {
    "length": "token limit",
    "incomplete": "cut stream",
    "refusal": "refusal",
    "content_filter": "refusal",
}
# The keys under which a request, a list of tools or one tool keeps the next level down.
_WRAPPERS = """tools functions toolConfig functionDeclarations function_declarations function
    toolSpec parameters parametersJsonSchema parameters_json_schema input_schema inputSchema json
    response_format json_schema schema""".split()  # noqa: SIM905
_KEYWORDS = {"type", "properties", "required", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}


def check_arguments(traffic: Iterable[Call]) -> pd.DataFrame:
    """Check each tool call's arguments, and each structured answer, against its schema.

    `traffic` is what `labkit.load` returns, or a list of calls. There is a row for each, with its
    `tool`, `arguments` and `schema`, a `verdict` such as "valid", "breaks schema" or "not JSON",
    and a `detail` that says what is wrong. Agents' logs leave the schemas out, which gives "no
    schema".
    """
    rows = []
    offered: dict[object, dict[str, Tool]] = {}  # by reply, for a request that goes on from one
    for call in calls_of(traffic):
        asked = _conversation(call)
        tools = {tool.name: tool for tool in asked.nodes(Tool)}
        tools = offered.get(string(dig(call.request_json, "previous_response_id")), {}) | tools
        if call.protocol == "responses" and call.reply.id:
            offered[call.reply.id] = tools
        for *check, detail, text, schema in _checks(call, asked, tools):
            shown = mask_secrets(text)
            rows.append((call.source, call.exchange, *check, own(detail), shown, schema))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _checks(call: Call, asked: Conversation, tools: dict[str, Tool]) -> Iterator[tuple[Any, ...]]:
    reply = call.reply
    excuse = _EXCUSES.get(reply.finish)
    for use in reply.tool_calls:
        offered = tools.get(full_name(use.namespace, use.name))
        text = use.raw_arguments
        if use.custom:
            verdict = "free text" if use.complete else excuse or "cut stream"
            yield "tool call", use.name, False, verdict, "", text, None
            continue
        tool = offered or Tool()
        verdict, detail = _verdict("{}" if use.arguments == {} else text, tool.schema, excuse)
        if verdict != excuse and tools and not offered and not _hides_tools(call):
            verdict, detail = "unknown tool", "the request offers no tool of this name"
        yield "tool call", use.name, bool(tool.strict), verdict, detail, text, tool.schema
    if reply.tool_calls:
        return
    if call.body and reply.raw_finish in ("tool_calls", "tool_use"):
        detail = "the reply ends as a tool call, but holds none"
        yield "tool call", None, False, "dropped", detail, "", None
    schema = asked.answer_schema
    answered = reply.finish != "error" and (reply.text or excuse)
    if answered and (schema or asked.answer in ("json_object", "json_schema")):
        verdict, detail = _verdict(reply.text, schema or {}, excuse)
        yield "answer", None, bool(asked.answer_strict), verdict, detail, reply.text, schema


def _conversation(call: Call) -> Conversation:
    """Ollama's requests have the shape of Chat's, and of Bedrock's only the tools are needed."""
    if call.protocol == "bedrock":
        listed = objects(dig(call.request_json, "toolConfig", "tools"))
        specs = objects([each.get("toolSpec") for each in listed])
        return Conversation(
            tools=[Tool(str(s.get("name")), schema=dig(s, "inputSchema", "json")) for s in specs]
        )
    request = dict(call.request_json or {})
    for key in request.keys() & {*MESSAGE_KEYS, *SYSTEM_KEYS}:  # of these, only added tools matter
        request[key] = [item for item in objects(request[key]) if "tools" in item]
    with suppress(LabkitError, RecursionError):
        return _read(dumps(request), "chat" if call.protocol == "ollama" else call.protocol)
    return Conversation()


@lru_cache(maxsize=16)  # a conversation sends the same tools with every request
def _read(text: str, protocol: str) -> Conversation:
    conversation = read_request(text, protocol)
    normalise_schemas(conversation)
    return conversation


def _hides_tools(call: Call) -> bool:
    """Whether the request has tools with no neutral form, or leaves them on the server."""
    request = call.request_json or {}
    kinds = {str(tool.get("type", "function")) for tool in objects(request.get("tools"))}
    items = objects(request.get("input"))
    searches = any("tool_search" in str(item.get("type")) for item in items)
    return bool(kinds - {"function"}) or "previous_response_id" in request or searches


def _verdict(text: str, schema: Json | None, excuse: str | None = None) -> tuple[str, str]:
    """A verdict and its detail. `excuse` is the reason, if any, why the text may be unfinished."""
    try:
        value = json.loads(text, parse_constant=int)
    except UNDECODABLE as error:
        return excuse or "not JSON", str(error)
    if schema is None:
        return "no schema", ""
    # jsonschema takes over a second to import, and logs hold no schemas.
    from labkit.analysis.schemas import BAD_SCHEMA, TIME_LIMIT, worst_fault

    try:
        fault = worst_fault(value, schema)
    except TimeoutError:
        return "no schema", f"the schema takes over {TIME_LIMIT:g} s to apply"
    except (*BAD_SCHEMA, *MISSHAPEN) as error:
        return "no schema", f"the schema cannot be applied: {type(error).__name__}"
    if fault is None:
        return "valid", ""
    allowed = fault.validator_value if fault.validator == "enum" else ()
    only_case = str(fault.instance).lower() in (str(word).lower() for word in allowed)
    detail = quoted(mask_secrets(f"{fault.json_path}: {fault.message}"))
    return "enum case" if only_case else "breaks schema", detail


def _schemas_in(pasted: Any) -> list[Any]:
    """The schemas of the tools in whatever was pasted, however deeply it wraps them."""
    if isinstance(pasted, list):
        return [schema for each in pasted for schema in _schemas_in(each)]
    if not isinstance(pasted, dict):
        return []
    for key in _WRAPPERS:
        if isinstance(pasted.get(key), dict | list) and "properties" not in pasted:
            return _schemas_in(pasted[key])
    if pasted.keys().isdisjoint(_KEYWORDS) or "name" in pasted:
        return []  # no schema, or a tool without one: every value would pass
    if str(pasted.get("type")).isupper():  # Gemini's own dialect of schemas
        from_openapi(pasted := deepcopy(pasted))
    return [pasted]


def client_behaviours(text: str, *, schema: Json | list[Json] | None = None) -> pd.DataFrame:
    """Show what five kinds of client would do with one tool call's argument `text`.

    `schema` is the JSON Schema of the arguments, a tool's definition in any protocol, a list of
    tools, or a whole request. Among several tools, the text is valid if it suits any. There is a
    row for each client: whether the tool runs, the `arguments` that it gets, their `verdict`, and
    who is told.
    """
    schemas = _schemas_in(schema) or [None]
    parses, repaired = parse_arguments(text) is not None, None
    with suppress(ValueError):
        repaired = dumps(jiter.from_json(text.encode(), partial_mode="trailing-strings"))
    choices = {  # for text that does not parse
        "raise": (None, "the program stops with an exception"),
        "silently use {}": ("{}", "nobody is told"),
        "drop the call": (None, "nobody is told, and the turn looks finished"),
        "repair partial JSON": (repaired, "nobody is told" if repaired else "it is beyond repair"),
        "return the error to the model": (None, "the model can try again, for one more turn"),
    }
    rows = []
    for client, choice in choices.items():
        given, result = (text, "the text parses, so the tool runs") if parses else choice
        # The text names no tool, so among several it is valid if it suits any.
        verdicts = [_verdict(given, each)[0] for each in schemas] if given else []
        verdict = "valid" if "valid" in verdicts else next(iter(verdicts), None)
        rows.append((client, given is not None, given, verdict, result))
    return pd.DataFrame(rows, columns=["client", "tool_runs", "arguments", "verdict", "result"])
