"""A reply as Responses sends it."""

from collections.abc import Iterator

from labkit.assemblers.protocols.responses import CALLS
from labkit.converters.replies.chat import openai_usage
from labkit.converters.replies.common import (
    Event,
    Fragment,
    TimedPart,
    call_id,
    error_body,
    finish_word,
    without_nulls,
)
from labkit.records import Reasoning, Reply, Text, ToolCall
from labkit.records.jsontext import Json

# For each kind of part inside an item: the prefix of its text's events, the prefix of its own
# events, and the item's list that holds it.
_INNER = {
    "output_text": ("output_text", "content_part", "content"),
    "refusal": ("refusal", "content_part", "content"),
    "summary_text": ("reasoning_summary_text", "reasoning_summary_part", "summary"),
}


def _item(part: Text | Reasoning | ToolCall, index: int) -> Json:
    if isinstance(part, ToolCall):
        kind, prefix = ("custom_tool_call", "ctc") if part.custom else ("function_call", "fc")
        return without_nulls(
            type=kind,
            id=f"{prefix}_{index}",
            status="completed" if part.complete else "incomplete",
            call_id=call_id(part, index),
            name=part.name,
            namespace=part.namespace,
        ) | {CALLS[kind]: part.raw_arguments}
    if isinstance(part, Reasoning):
        summary = [{"type": "summary_text", "text": part.text}] if part.text else []
        names = without_nulls(id=part.id or f"rs_{index}", encrypted_content=part.signature)
        return {"type": "reasoning", "summary": summary, **names}
    return _message({"type": "output_text", "text": part.text, "annotations": []}, index)


def _message(content: Json, index: int) -> Json:
    return {
        "type": "message",
        "id": f"msg_{index}",
        "role": "assistant",
        "status": "completed",
        "content": [content],
    }


def _items(reply: Reply, parts: list[TimedPart]) -> list[tuple[Json, list[Fragment]]]:
    items = [(_item(part, n), fragments) for n, (part, fragments) in enumerate(parts)]
    if reply.refusal:
        refusal = _message({"type": "refusal", "refusal": reply.refusal}, len(items))
        items.append((refusal, [(reply.refusal, None)]))
    return items


def whole_body(reply: Reply, parts: list[TimedPart]) -> Json:
    refused = reply.finish == "refusal" and reply.refusal
    word = "completed" if refused else finish_word(reply, "responses")
    cut = word not in ("completed", None)
    status, error = word or "in_progress", None
    if cut:
        status = "incomplete"
    elif reply.finish == "error":
        status, error = "failed", error_body(reply, "responses")[1]["error"]
    return {
        "id": reply.id or "resp_converted",
        "object": "response",
        "created_at": int(reply.created or 0),
        "model": reply.model or "",
        "status": status,
        "error": error,
        "incomplete_details": {"reason": word} if cut else None,
        "output": [item for item, _ in _items(reply, parts)],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": openai_usage(reply.usage, "input", "output"),
    }


def events(reply: Reply, parts: list[TimedPart]) -> Iterator[Event]:
    for number, (kind, fields, at) in enumerate(_events(reply, parts)):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}, at


def _events(reply: Reply, parts: list[TimedPart]) -> Iterator[tuple[str, Json, float | None]]:
    final = whole_body(reply, parts)
    blank: Json = {
        "status": "in_progress",
        "output": [],
        "error": None,
        "incomplete_details": None,
        "usage": None,
    }
    yield "created", {"response": final | blank}, None
    for index, (item, fragments) in enumerate(_items(reply, parts)):
        empty = {
            "arguments": "",
            "input": "",
            "content": [],
            "summary": [],
            "status": "in_progress",
        }
        opening = {key: empty.get(key, value) for key, value in item.items()}
        yield "output_item.added", {"output_index": index, "item": opening}, fragments[0][1]
        where = {"output_index": index, "item_id": item["id"]}
        if key := CALLS.get(item["type"]):
            kind, final_text = f"{item['type']}_{key}", {key: item[key]}
            for text, at in fragments:
                yield f"{kind}.delta", where | {"delta": text}, at
            if key == "input":
                yield f"{kind}.done", where | final_text, None
            elif item["status"] == "completed":
                yield f"{kind}.done", where | {"name": item["name"]} | final_text, None
        for inner in item.get("content") or item.get("summary") or ():
            text_event, part_event, list_key = _INNER[inner["type"]]
            key = "refusal" if text_event == "refusal" else "text"
            where |= {f"{list_key}_index": 0}
            logprobs: Json = {"logprobs": []} if text_event == "output_text" else {}
            yield f"{part_event}.added", where | {"part": inner | {key: ""}}, None
            for text, at in fragments:
                yield f"{text_event}.delta", where | logprobs | {"delta": text}, at
            yield f"{text_event}.done", where | logprobs | {key: inner[key]}, None
            yield f"{part_event}.done", where | {"part": inner}, None
        yield "output_item.done", {"output_index": index, "item": item}, None
    if final["status"] != "in_progress":
        yield final["status"], {"response": final}, None
