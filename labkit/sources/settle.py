"""What only the whole of a capture shows: polls of earlier calls, and unknown endpoints."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator

from labkit.records import Call
from labkit.records.card import printable
from labkit.sources.file import MIB, File
from labkit.wire.endpoints import UNKNOWN
from labkit.wire.exchange import POLL, path_of

MAX_HELD = 256 * MIB  # of calls that wait behind one whose result has not come yet
MAX_ENDPOINTS = 20  # unknown ones that are named for one file


def settled(file: File, calls: Iterable[Call]) -> Iterator[Call]:
    """The calls in order, each counted once. Counts from unknown endpoints become problems."""
    return _with_results(_from_known_endpoints(file, calls))


def _from_known_endpoints(file: File, calls: Iterable[Call]) -> Iterator[Call]:
    responses = Counter[str]()
    first: dict[str, tuple[int | None, str]] = {}
    for call in calls:
        if call.kind != UNKNOWN:
            yield call
            continue
        keys = (call.reply.usage and call.reply.usage.unread) or ""
        kind = keys if keys in first or len(first) < MAX_ENDPOINTS else next(reversed(first))
        responses[kind] += 1
        first.setdefault(kind, (file.line, f"{call.backend or ''}{path_of(call)}"))
    for keys, (line, endpoint) in first.items():
        more = f" (and {responses[keys] - 1:,} more responses)" if responses[keys] > 1 else ""
        where = f"{printable(endpoint, 100)}{more}"
        reason = f"counts from an unknown endpoint are not billed: {where}: {printable(keys, 200)}"
        file.problems.append((line, reason))


def _with_results(calls: Iterable[Call]) -> Iterator[Call]:
    """A background call gets the reply of the first poll that states its usage."""
    held, size = deque[Call](), 0
    waiting: dict[str | None, Call] = {}
    counted: set[str | None] = set()
    for call in calls:
        id, usage = call.reply.id, call.reply.usage
        if call.kind == POLL and (usage is None or id in counted):
            continue
        if usage and id:
            counted.add(id)
        if call.kind == POLL and (begun := waiting.pop(id, None)):
            begun.reply, begun.duration, begun.chunks = call.reply, None, ()
        else:
            held.append(call)
            size += _size(call)
            if id and usage is None and _runs_on(call):
                waiting[id] = call
        while held and (size > MAX_HELD or waiting.get(held[0].reply.id) is not held[0]):
            size -= _size(held[0])
            if waiting.get(held[0].reply.id) is held[0]:
                del waiting[held[0].reply.id]
            yield held.popleft()
    yield from held


def _runs_on(call: Call) -> bool:
    """Whether the server goes on working after this response."""
    unfinished = call.reply.finish == "incomplete"
    return call.kind == "assistant" or (
        unfinished and call.protocol in ("responses", "interactions")
    )


def _size(call: Call) -> int:
    return len(call.request or b"") + len(call.body or b"") + 1000
