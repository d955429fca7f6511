"""Fields that many formats share. A value that is there but unusable raises ValueError."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from labkit.assemblers.finish import FINISHES
from labkit.assemblers.unknown_fields import KnownFields
from labkit.assemblers.usage import as_count, check_total, total
from labkit.readers.dates import parse_time
from labkit.records import Finish, Usage
from labkit.records.jsontext import Json, dig, objects, string

EPOCH, _MILLISECOND = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)
_FINISHES: dict[str, Finish] = {
    word.lower().replace("_", ""): finish
    for protocol, words in FINISHES.items()
    if protocol != "interactions"  # its `incomplete` means a token limit, unlike a log's
    for word, finish in words.items()
} | {"aborted": "incomplete"}


def value_at(record: Any, *paths: str) -> Any:
    """The value at the first of the paths that is filled, or None.

    A path is a key, or the keys of nested objects joined by dots.
    """
    if isinstance(record, dict):
        for path in paths:
            if value := record.get(path) or ("." in path and dig(record, *path.split("."))):
                return value
    return None


def text_at(record: Any, *paths: str) -> str | None:
    return string(value_at(record, *paths))


def objects_at(record: Any, *paths: str) -> list[Json]:
    return objects(value_at(record, *paths))


def time_at(record: Any, *paths: str) -> datetime | None:
    return moment(value_at(record, *paths))


def tokens(record: Any, *paths: str) -> int | None:
    """The count at the first of the paths that has one, which may be zero."""
    for path in paths if isinstance(record, dict) else ():
        value = record[path] if path in record else dig(record, *path.split("."))
        if value is not None:
            if (count := as_count(value)) is None:
                raise ValueError(f"`{path}` is {str(value)[:40]!r}, which is not a count")
            return count
    return None


class UsageFields(KnownFields):
    """The keys of a format's usage object.

    Each keyword names a count of `Usage`, and gives the paths that may hold it, the preferred one
    first. `used` lists the other keys that the reader looks at.
    """

    def __init__(self, used: str = "", ignored: str = "", **counts: str) -> None:
        super().__init__(" ".join([used, *counts.values()]), ignored)
        self.counts = {name: paths.split() for name, paths in counts.items()}

    def usage(self, raw: Any, *, among_others: bool = False) -> Usage:
        """The counts, with the unknown ones as `unread`.

        Where they stand `among_others` of a record, only a name such as `tokens` marks a count.
        """
        counts: Json = {name: tokens(raw, *paths) for name, paths in self.counts.items()}
        usage = Usage(**counts)
        usage.add_unread(*(self.strays(raw) if among_others else self.unread(raw)))
        return usage


def amount(value: Any, per: float = 1) -> float | None:
    """Dollars or seconds. Writers put -1 for "unknown"."""
    number = -1.0 if value in (None, "") else float(value) / per
    return number if 0 <= number < 1e9 else None


def moment(value: Any) -> datetime | None:
    if type(value) in (int, float) and 10**12 < value < 10**13:  # milliseconds, as agents write
        return EPOCH + value * _MILLISECOND
    return parse_time(value) if value else None


def elapsed(start: datetime | None, end: datetime | None) -> float | None:
    return (end - start).total_seconds() if start and end and start <= end else None


@lru_cache(maxsize=256)
def finish_of(word: str | None) -> Finish:
    """A finish reason from any protocol, in any spelling: tool_use, toolUse, tool-calls."""
    return _FINISHES.get((word or "").lower().replace("_", "").replace("-", ""), "unknown")


def separate_cached(usage: Usage, stated: int | None = None) -> Usage:
    """Take the cached tokens out of an input count, unless the sizes show them to be outside.

    `stated` is the writer's own total, which also shows reasoning that is outside the output.
    Counts that no reading brings to that total are put in doubt.
    """
    prompt, read, write = usage.input_uncached, usage.cache_read or 0, usage.cache_write or 0
    if prompt is None:
        check_total(usage, stated)
        return usage
    gap, reasoning = (stated or 0) - prompt - (usage.output or 0), usage.reasoning or 0
    if not gap and read + write <= prompt and reasoning <= (usage.output or 0):  # the usual case
        usage.input_uncached = prompt - read - write
        return usage
    outside = next((n for n in (read + write, write, read) if n and gap in (n, n + reasoning)), 0)
    if reasoning and (gap == outside + reasoning or reasoning > (usage.output or 0)):
        usage.output = total(usage.output, reasoning)
    usage.input_uncached = prompt - next(
        inside for inside in (read + write - outside, read, 0) if inside <= prompt
    )
    check_total(usage, stated)
    return usage
