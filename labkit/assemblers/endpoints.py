"""Read the usage of paid calls that have no assembler, such as embeddings and images."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from labkit.assemblers.usage import count, read_usage, total
from labkit.assemblers.usage_fields import EVENT_KEYS, METRICS, USAGE_KEYS
from labkit.records import Reply, Usage
from labkit.records.jsontext import Json, dig, objects, string
from labkit.records.resources import bundled, read_toml

FREE, BY_MODEL, UNKNOWN = "free", "by model", "unknown"
API = read_toml(bundled("data", "api-paths.toml"))


def look_up_path(table: str, path: str) -> Any:
    """The value of the first ending that a path has, in one table of data/api-paths.toml."""
    return next((value for end, value in API[table].items() if re.search(f"({end})$", path)), None)


def kind_of_model(model: str | None) -> str:
    """The kind of call that a model's name implies. A text model gives "other"."""
    name = (model or "").lower()
    return next(
        (kind for word, kind in API["model_kinds"].items() if re.search(word, name)), "other"
    )


def _cohere(raw: Json) -> Usage | None:
    """Cohere charges for `billed_units`, which leave out the tokens that it adds itself."""
    if "billed_units" not in raw:
        return None
    usage = Usage(
        input_uncached=count(raw, "billed_units.input_tokens"),
        output=count(raw, "billed_units.output_tokens"),
        raw=raw,
    )
    usage.add_unread(*USAGE_KEYS["cohere"].unread(raw))
    return usage


def _openai(raw: Json) -> Usage | None:
    """Embeddings and rerankers may state only a total, all of which is input."""
    only_total = "total_tokens" in raw and not raw.keys() & {"prompt_tokens", "input_tokens"}
    if only_total and not raw.get("completion_tokens") and not raw.get("output_tokens"):
        raw = raw | {"prompt_tokens": raw["total_tokens"]}
    return read_usage("chat", raw)


def _gemini(raw: Json) -> Usage | None:
    """A stored cache states only a total."""
    return read_usage("gemini", {"promptTokenCount": raw.get("totalTokenCount")} | raw)


def _counts_beside_output(event: Json) -> Usage | None:
    """Titan, Llama, Ollama and Vertex's embeddings put their counts beside the output."""
    embedded = (
        count(row, "embeddings.statistics.token_count") for row in objects(event.get("predictions"))
    )
    written = (count(row, "tokenCount") for row in objects(event.get("results")))
    prompt = total(
        count(event, "inputTextTokenCount", "prompt_token_count", "prompt_eval_count"), *embedded
    )
    output = total(count(event, "generation_token_count", "totalOutputTextTokenCount"), *written)
    return None if prompt is output is None else Usage(input_uncached=prompt, output=output)


# Where an event's usage object stands, and how it is read. The first that gives a count is used.
USAGE_PATHS: list[tuple[str, Callable[[Json], Usage | None]]] = [
    (METRICS, partial(read_usage, "bedrock")),
    ("usage delta.usage meta response.meta", _cohere),
    ("usage result.usage response.usage", _openai),
    ("usageMetadata", _gemini),
]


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
        unread += EVENT_KEYS["usage_only"].strays(event)
    reply.add_unread(unread)
    if reply.usage:
        reply.finish = "stop"
        _add_implied_counts(reply.usage, kind)
    return reply


def unread_counts_in(events: list[Json]) -> Reply:
    """For an unknown endpoint: a reply that only reports the counts found in it, if any."""
    reply = Reply()
    reply.add_unread(
        [path for event in events for path in EVENT_KEYS["unknown_endpoint"].strays(event)]
    )
    return reply


def _usage_in(event: Json) -> Usage | None:
    for paths, read in USAGE_PATHS:
        for path in paths.split():
            raw = dig(event, *path.split("."))
            if isinstance(raw, dict) and (usage := read(raw)):
                return usage
    return _counts_beside_output(event)


def _add_implied_counts(usage: Usage, kind: str) -> None:
    """Add what the kind of call implies, such as that an embedding has no output tokens."""
    if kind in ("embedding", "rerank", "cache") and usage.input is not None:
        usage.output = usage.output or 0
    if kind == "image" and usage.output_image is None:
        usage.output_image = usage.output
    if kind == "cache":
        usage.add_caveat("unlisted_fee")  # storage, by the hour
