"""The JSON encoding of OpenTelemetry's protocol, which spans and log events share."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from labkit.sources.file import Json

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def either(record: Json, *keys: str) -> Any:
    """Protobuf's JSON has two spellings of each key, and Tempo has older names."""
    record = record["trace"] if isinstance(record.get("trace"), dict) else record
    return next((record[key] for key in keys if record.get(key) is not None), None)


def attributes(holder: Json) -> Json:
    return {item["key"]: _value(item.get("value")) for item in holder.get("attributes") or ()}


def _value(wrapped: Json | None) -> Any:
    """An attribute's value; the first, if it is a list."""
    if wrapped and "kvlistValue" in wrapped:
        return attributes({"attributes": wrapped["kvlistValue"].get("values")})
    value = next(iter((wrapped or {}).values()), None)
    return _value(next(iter(value.get("values") or ()), None)) if isinstance(value, dict) else value


def time_at(holder: Json, name: str) -> datetime | None:
    """The time in a field such as `startTimeUnixNano`, given as "startTime"."""
    snake = re.sub("(?=[A-Z])", "_", name).lower()
    nanoseconds = int(either(holder, f"{name}UnixNano", f"{snake}_unix_nano") or 0)
    return EPOCH + timedelta(microseconds=nanoseconds // 1000) if nanoseconds else None
