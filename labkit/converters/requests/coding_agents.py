"""Rewrite what only one vendor's coding agent sends, before a request goes to another target."""

from typing import Any

from labkit.converters.requests.losses import Losses
from labkit.records.jsontext import Json, dumps, objects

_DEFAULT_NAMESPACE = "functions"
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
BILLING_HEADER = "x-anthropic-billing-header:"


def tools_as_functions(body: Json, losses: Losses) -> None:
    """Turn Responses' added, namespaced and custom tools into plain functions, in place."""
    listed = body.get("tools")
    tools = list(listed) if isinstance(listed, list) else []
    for n, tool in enumerate(tools[:]):
        if found := _as_functions(tool, f"tools[{n}]", losses):
            tools[n] = found[0]  # so that the other tools keep their paths
            tools += found[1:]
    items = body.get("input")
    for n, item in enumerate(items if isinstance(items, list) else ()):
        kind = item.get("type") if isinstance(item, dict) else None
        if kind == "additional_tools":
            for m, tool in enumerate(objects(item.pop("tools", None))):
                tools += _as_functions(tool, f"input[{n}].tools[{m}]", losses)
            item.update(type="message", role="developer", content=[])
        elif kind == "custom_tool_call":
            item.update(type="function_call", arguments=dumps({"input": item.pop("input", "")}))
        elif kind == "custom_tool_call_output":
            item["type"] = "function_call_output"
        if kind in ("custom_tool_call", "function_call") and "namespace" in item:
            item["name"] = full_name(item.pop("namespace"), item.get("name"))
    choice = body.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") == "custom":
        choice["type"] = "function"
    if tools:
        body["tools"] = tools


def _as_functions(tool: Any, path: str, losses: Losses) -> list[Any]:
    kind = tool.get("type") if isinstance(tool, dict) else None
    if kind == "namespace":
        losses.add(path, "field", "the target has no namespaces, so each tool's name holds it")
        inner = enumerate(objects(tool.get("tools")))
        found = [f for n, each in inner for f in _as_functions(each, f"{path}.tools[{n}]", losses)]
        return [each | {"name": full_name(tool.get("name"), each.get("name"))} for each in found]
    if kind == "custom":
        reason = "it is now a function of one string, `input`, whose format nothing enforces"
        losses.add(path, "schema", reason)
        kept = {key: tool[key] for key in ("name", "description") if key in tool}
        return [kept | {"type": "function", "parameters": _FREE_TEXT}]
    return [tool]


def full_name(namespace: object, name: object) -> object:
    return name if namespace in (None, _DEFAULT_NAMESPACE) else f"{namespace}__{name}"


def without_billing_line(body: Json, losses: Losses) -> None:
    """Remove Claude Code's billing line, which varies by request and so would break a cache."""
    system = body.get("system")
    holder, key, path = body, "system", "system"
    if isinstance(system, list) and system and isinstance(system[0], dict):
        holder, key, path = system[0], "text", "system[0]"
    text = holder.get(key)
    if isinstance(text, str) and text.startswith(BILLING_HEADER):
        holder[key] = text.partition("\n")[2]
        losses.add(
            path, "cache", "Claude Code's billing line is removed, since it would break the cache"
        )
