"""OTLP's JSON encoding, which spans and log events share."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from labkit.converters.identifiers import key_in
from labkit.readers.fields import EPOCH, text_at
from labkit.readers.file import Json


class Entry(NamedTuple):
    """A span or a log event."""

    raw: Json
    resource: Json  # the attributes of the program that wrote it
    scope: str | None  # the instrumentation that wrote it


def member(record: Json, *keys: str) -> Any:
    """The value under the first of the keys, in either of the spellings that protobuf allows."""
    for key in keys:
        if (value := record.get(key_in(record, key))) is not None:
            return value
    return None


def unwrapped(document: Json) -> Json:
    """Tempo keeps the batches under `trace`."""
    return document["trace"] if isinstance(document.get("trace"), dict) else document


def entries(document: Json, signal: str, listed_as: str) -> Iterator[Entry]:
    """The entries of one `signal`, "Spans" or "Logs". Tempo has older names for their holders."""
    for batch in member(unwrapped(document), f"resource{signal}", "batches") or ():
        resource = attributes(batch.get("resource") or {})
        for scope in member(batch, f"scope{signal}", f"instrumentationLibrary{signal}") or ():
            name = text_at(scope, "scope.name", "instrumentationLibrary.name")
            for raw in member(scope, listed_as) or ():
                yield Entry(raw, resource, name)


def attributes(holder: Json, listed_as: str = "attributes") -> Json:
    return {item["key"]: _value(item.get("value") or {}) for item in holder.get(listed_as) or ()}


def _value(wrapped: Json) -> Any:
    """An attribute's value; the first, if it is a list."""
    if "kvlistValue" in wrapped:
        return attributes(wrapped["kvlistValue"], "values")
    value = next(iter(wrapped.values()), None)
    return _value((value.get("values") or [{}])[0]) if isinstance(value, dict) else value


def unix_time(holder: Json, name: str) -> datetime | None:
    """The time in a field such as `startTimeUnixNano`, given as "startTime"."""
    nanoseconds = int(member(holder, f"{name}UnixNano") or 0)
    return EPOCH + timedelta(microseconds=nanoseconds // 1000) if nanoseconds else None
