"""Decode a recording only once, in a process that goes through it several times.

Each request of a conversation repeats the one before it. The held calls share one decoded copy of
each message, so they take little more memory than the file. Code that changed a message or a reply
in place would change it for all, so only labkit's own commands turn this on.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import chain
from typing import Any

from msgspec import Struct, json, structs

from labkit.readers.file import File, Problem
from labkit.records import Call
from labkit.records.jsontext import UNDECODABLE

MAX_BYTES = 128 * 2**20  # of requests and responses in all; the rest is decoded each time


class _Held(Struct):
    files: dict[object, tuple[list[Call], list[Problem]]] = {}  # by their path and state
    size: int = 0


_current: ContextVar[_Held | None] = ContextVar("held", default=None)


@contextmanager
def holding_recordings() -> Iterator[None]:
    """In this block, a recording that was read to its end stays in memory until it changes."""
    token = _current.set(_Held())
    try:
        yield
    finally:
        _current.reset(token)


def read_once(file: File, read: Callable[[File], Iterator[Call]]) -> Iterator[Call]:
    """`read(file)`, or what it gave the first time if recordings are being held."""
    held = _current.get()
    if not (held and file.path.is_file()):  # a member of an archive has no state of its own
        yield from read(file)
        return
    status = file.path.stat()
    state = file.path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if state in held.files:
        kept, file.problems[:] = held.files[state]
        yield from map(_copied, kept)
        return
    calls, kept, size, seen = read(file), [], 0, dict[int, Any]()
    for call in calls:
        size += len(call.request or b"") + len(call.body or b"")
        if held.size + max(size, status.st_size) > MAX_BYTES:  # the file may be compressed
            yield from chain([call], calls)
            return
        _share_entries(call, seen)
        kept.append(call)
        yield _copied(call)
    held.files[state] = kept, list(file.problems)
    held.size += size


def _share_entries(call: Call, seen: dict[int, Any]) -> None:
    """Replace each message or tool of a request by an equal one that was `seen` before."""
    for entries in (call.request_json or {}).values():
        if isinstance(entries, list):
            with suppress(*UNDECODABLE):  # half a surrogate pair cannot be encoded
                hashes = map(hash, map(json.encode, entries))
                entries[:] = list(map(seen.setdefault, hashes, entries))


def _copied(call: Call) -> Call:
    """Each reader gets a call of its own, since it fills in the source and the provider."""
    own = structs.replace(call)
    vars(own)["request_json"] = call.request_json and dict(call.request_json)
    return own
