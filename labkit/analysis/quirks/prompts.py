"""Reading a request in any protocol, and the checks that need its URL or that no dialect has."""

from collections.abc import Iterable
from typing import Any

from labkit.analysis.quirks.detector import Detector, Evidence, Seen
from labkit.wire.blocks import Item, items_of, read_item
from labkit.wire.jsontext import dig, objects


def prompt_text(request: dict[str, Any], *sections: str) -> str:
    """The text that a model is sure to read: no schemas, attachments or replayed reasoning."""
    wanted = sections or ("system", "messages")
    return text_of(item for item in items_of(request) if item.section in wanted)


def text_of(items: Iterable[Item]) -> str:
    blocks = (block for item in items for block in read_item(item))
    said = (block for block in blocks if block.kind not in ("reasoning", "tools"))
    return "\n".join(block.text for block in said if not (block.kind == "assistant" and block.name))


def messages_of(request: dict[str, Any]) -> list[Item]:
    return [item for item in items_of(request) if item.section == "messages"]


def _part_types(request: dict[str, Any]) -> list[Any]:
    messages = objects(request.get("messages"))
    return [part.get("type") for message in messages for part in objects(message.get("content"))]


def wrong_endpoint(seen: Seen) -> Evidence | None:
    path, request, types = seen.path, seen.request, _part_types(seen.request)
    messages, tools = objects(request.get("messages")), objects(request.get("tools"))
    is_chat = any(m.get("role") in ("system", "tool") for m in messages) or any(
        "function" in tool for tool in tools
    )
    is_messages = (
        "system" in request
        or "tool_result" in types
        or any("input_schema" in tool for tool in tools)
    )
    if "/api/anthropic" in path and (
        path.endswith("/completions") or (is_chat and not is_messages)
    ):
        return Evidence("a Chat request went to /api/anthropic", expects_refusal=True)
    if "/paas/v4" in path and (path.endswith("/messages") or (is_messages and not is_chat)):
        return Evidence("a Messages request went to /paas/v4", expects_refusal=True)
    return None


def beta_feature(seen: Seen) -> Evidence | None:
    if any(message.get("prefix") for message in objects(seen.request.get("messages"))):
        return Evidence("a message sets `prefix`, and the path is not under /beta")
    if any(dig(tool, "function", "strict") for tool in objects(seen.request.get("tools"))):
        return Evidence("a tool sets `strict`, and the path is not under /beta")
    return None


def image_part(seen: Seen) -> Evidence | None:
    images = _part_types(seen.request).count("image_url")
    text = f"{images} image_url part(s) for a text model"
    return Evidence(text, expects_refusal=True) if images else None


def live_search(seen: Seen) -> Evidence | None:
    asked = seen.request.get("search_parameters") is not None
    return Evidence("the request sets the deprecated `search_parameters`") if asked else None


DETECTORS: dict[str, Detector] = {
    "glm-base-urls": wrong_endpoint,
    "deepseek-base-url": beta_feature,
    "deepseek-string-content": image_part,
    "xai-live-search-cost": live_search,
}
