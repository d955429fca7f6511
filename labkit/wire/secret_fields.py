"""Find credentials in a request's body by its structure, outside the conversation's own content."""

import re
from collections.abc import Iterator
from typing import Any

from labkit.records.block import MESSAGE_KEYS, SYSTEM_KEYS
from labkit.wire.jsontext import loads

# Gateways invent their own names for keys, so what a client sends is kept only when it is known.
is_plain_header = re.compile(
    r"accept(-\w+)?|content-(type|length|encoding)|transfer-encoding|connection|host|user-agent|"
    r"x-stainless-[-\w]+|(anthropic|openai)-(beta|version)|x-goog-api-client|amz-sdk-[-\w]+|"
    r"idempotency-key|traceparent|[-\w]*(request|conv|conversation)[-_]id",
    re.IGNORECASE,
).fullmatch
_SECRET = re.compile(
    r"auth(?!or(?!iz))|key|token|secret|cookie|passw|passphrase|credential|sig(?!n)|signature|jwt"
    r"|assertion|bearer|connection.?string"
).search
_HARMLESS = re.compile(
    r"rate-?limit|tokens|token-count|tokenizer|keyword|(prompt_?cache|idempotency)_?key"
    r"|(stop|eos|bos)_token|token_(ids|limit|budget)"
).search
# The conversation, and schemas, whose properties may have any name.
_CONTENT = {*SYSTEM_KEYS, *MESSAGE_KEYS, "prediction", "documents"}
_SCHEMAS = {"input_schema", "inputSchema", "json_schema", "schema", "description", "grammar"}
_SCHEMAS |= {"functionDeclarations", "function_declarations", "function", "functions", "format"}
_SCHEMAS |= {"responseSchema", "response_schema", "responseJsonSchema", "input_examples", "filters"}
_TOOL_LISTS = ("additional_tools", "tool_search_output")  # items of `input` that declare tools
_KINDS = {"type", "kind", "scheme", "method"}  # beside a secret, these say what sort it is
_URL = re.compile(r"\w+://", re.ASCII).match


def is_secret(name: str) -> bool:
    return bool(_SECRET(name.lower())) and not _HARMLESS(name.lower())


def credentials_in(value: Any) -> Iterator[tuple[str, bool]]:
    """Each text that may be a credential, and whether it is a URL, of which only parts are."""
    pending = [(value, "", False)]
    while pending:
        value, name, hidden = pending.pop()
        if isinstance(value, str):
            if _URL(value) and not hidden:
                yield value, True
            elif hidden and name not in _KINDS:
                yield value, False
            elif value.startswith("{"):  # settings written as JSON inside a text
                pending.append((loads(value), name, hidden))
        elif isinstance(value, list):
            pending += [(item, name, hidden) for item in value]
        elif isinstance(value, dict):
            of_headers = "header" in name.lower() or name.lower() in (
                "env",
                "environment_variables",
            )
            for key, inner in value.items():
                if key in _CONTENT and not (hidden or of_headers):
                    pending += [(item, key, False) for item in _tool_lists(inner)]
                elif hidden or of_headers or not _is_schema(key, inner):
                    secret = is_secret(key) or (of_headers and not is_plain_header(key))
                    pending.append((inner, key, hidden or secret))


def _is_schema(key: str, value: Any) -> bool:
    """Azure's data sources have `parameters` too, which are settings."""
    typed = isinstance(value, dict) and value.keys() & {"properties", "$ref", "anyOf", "$defs"}
    return key in _SCHEMAS or bool(typed and "parameters" in key)


def _tool_lists(content: Any) -> list[Any]:
    items = content if isinstance(content, list) else []
    return [i.get("tools") for i in items if isinstance(i, dict) and i.get("type") in _TOOL_LISTS]
