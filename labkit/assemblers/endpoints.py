"""Read the usage of paid calls that have no assembler, such as embeddings and images."""

import re
from typing import Any

from labkit.assemblers.errors import failure
from labkit.assemblers.finish import FINISHES
from labkit.assemblers.usage import count, read_usage, sum_of, total
from labkit.assemblers.usage_fields import EVENT_KEYS
from labkit.records import Reply, Usage
from labkit.records.jsontext import Json, dig, string
from labkit.records.resources import bundled, read_toml

FREE, BY_MODEL, UNKNOWN = "free", "by model", "unknown"
_REASONS = ("finish_reason", "delta.finish_reason", "stop_reason")
API = read_toml(bundled("data", "api-paths.toml"))


def look_up_path(table: str, path: str) -> Any:
    """The value of the first ending that a path has, in one table of data/api-paths.toml."""
    return next((value for end, value in API[table].items() if re.search(f"({end})$", path)), None)


def kind_of_model(model: str | None) -> str:
    """The kind of call that a model's name implies. A text model gives "other"."""
    return look_up_path("model_kinds", (model or "").lower()) or "other"


def reply_in(events: list[Json], kind: str, stated: Usage | None = None) -> Reply:
    """A reply with the model, id and usage in a response's events. The last usage wins.

    `stated` is the usage in the headers, for a body that has none.
    """
    reply, unread = Reply(usage=stated, streamed=len(events) > 1), []
    for event in events:
        if kind == "assistant" and event.get("object") != "thread.run":
            continue  # its steps repeat parts of the run's usage
        holder = event["response"] if isinstance(event.get("response"), dict) else event
        reply.model = string(holder.get("model")) or reply.model
        reply.id = reply.id or string(holder.get("id"))
        reply.usage = _usage_in(event) or reply.usage
        reasons = (string(dig(event, *path.split("."))) for path in _REASONS)
        reply.raw_finish = next(filter(None, reasons), reply.raw_finish)
        unread += EVENT_KEYS["usage_only"].strays(event)
    reply.add_unread(unread)
    if reply.usage:
        reply.finish = "stop"
        _add_implied_counts(reply.usage, kind)
    if reply.raw_finish:
        reply.finish = FINISHES["other"].get(reply.raw_finish, "unknown")
    if reply.finish == "error":
        reply.error = failure("server", f"the model stopped with {reply.raw_finish}")
    return reply


def unread_counts_in(events: list[Json]) -> Reply:
    """For an unknown endpoint: a reply that only reports the counts found in it, if any."""
    reply = Reply()
    for event in events:
        reply.add_unread(EVENT_KEYS["unknown_endpoint"].strays(event))
    return reply


def _usage_in(event: Json) -> Usage | None:
    for protocol, paths in API["usage_objects"].items():
        for path in paths:
            raw = dig(event, *path.split("."))
            if not isinstance(raw, dict) or (protocol == "cohere" and "billed_units" not in raw):
                continue
            if usage := read_usage(protocol, _total_as_input(raw)):
                return usage
    # Titan, Llama, Ollama and Vertex's embeddings put their counts beside the output.
    prompt = total(
        count(event, "inputTextTokenCount", "prompt_token_count", "prompt_eval_count"),
        sum_of(event.get("predictions"), "embeddings.statistics.token_count"),
    )
    output = total(
        count(event, "generation_token_count", "totalOutputTextTokenCount"),
        sum_of(event.get("results"), "tokenCount"),
    )
    return None if prompt is output is None else Usage(input_uncached=prompt, output=output)


def _total_as_input(raw: Json) -> Json:
    """Embeddings, rerankers and stored caches may state only a total, all of which is input."""
    if "totalTokenCount" in raw:
        return {"promptTokenCount": raw["totalTokenCount"]} | raw
    has_output = raw.get("completion_tokens") or raw.get("output_tokens")
    if "total_tokens" in raw and "input_tokens" not in raw and not has_output:
        return {"prompt_tokens": raw["total_tokens"]} | raw
    return raw


def _add_implied_counts(usage: Usage, kind: str) -> None:
    """Add what the kind of call implies, such as that an embedding has no output tokens."""
    if kind in ("embedding", "rerank", "cache") and usage.input is not None:
        usage.output = usage.output or 0
    if kind == "image" and usage.output_image is None:
        usage.output_image = usage.output
    if kind == "cache":
        usage.add_caveat("unlisted_fee")  # storage, by the hour
