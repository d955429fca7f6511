"""The calls that a replay server holds, and which of them answers a request."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from labkit.assemblers import interpret
from labkit.converters.replies import convert_call
from labkit.readers.blocks import blocks_of
from labkit.records import Call, LabkitError, Protocol
from labkit.records.call import FOR_ANOTHER, REPLAYED
from labkit.transport.faults import Framing, framing_of

MAX_HELD = 2 * 2**30  # bytes of responses


class Wanted(NamedTuple):
    """What a request asks for, in the form in which requests are compared."""

    protocol: Protocol
    framing: Framing
    digest: bytes  # of the model and the request's JSON, whatever its spacing and key order
    traits: tuple[int, ...]  # what it shares with its other turns, the most telling first
    words: frozenset[str]  # of its first user message


def wanted_by(sent: Call) -> Wanted:
    """What the request of a call asks for, whatever its response was."""
    call = Call(method=sent.method, url=sent.url, request=sent.request)
    if not interpret(call) or call.protocol is None:
        raise LabkitError("replay serves only generation calls, such as POST /v1/chat/completions")
    path, _, query = (call.url or "").lower().partition("?")
    framing: Framing = "whole"
    if path.endswith("-stream"):
        framing = "aws"
    elif path.endswith("streamgeneratecontent"):
        framing = "sse" if "alt=sse" in query else "array"
    elif (call.request_json or {}).get("stream", call.protocol == "ollama"):
        framing = "lines" if call.protocol == "ollama" else "sse"
    asked = call.model, call.request_json
    try:
        text = msgspec.json.encode(asked, order="sorted")
    except ValueError:  # half a surrogate pair
        text = json.dumps(asked, sort_keys=True).encode()
    return Wanted(call.protocol, framing, hashlib.sha256(text).digest(), *_traits(call))


def _traits(call: Call) -> tuple[tuple[int, ...], frozenset[str]]:
    """Keys by which to find similar requests, from exact to loose, and the opening's words.

    Prompts hold dates and ids that differ between runs, so an exact match often fails.
    """
    names, system, opening = [], "", ""
    for block in blocks_of(call.request_json):
        if block.kind == "tools":
            names.append(block.name or "")
        elif block.kind == "system":
            system = system or block.text[:200]
        elif block.kind == "user":
            opening = block.text
            break  # the history after the opening is not read
    tools = frozenset(names)
    traits = [(call.model, tools, opening), (call.model, tools, system), (call.model, tools), tools]
    return tuple(map(hash, [*traits, bool(tools)])), frozenset(opening.lower().split())


@dataclass(eq=False)
class Held:
    """A call without its request, and what is needed of that to find it again."""

    call: Call
    traits: tuple[int, ...] = ()
    words: frozenset[str] = frozenset()
    served: int = 0  # the turn at which it last went out whole


class Answers:
    """The call with the same request answers, or else the next of its conversation or its kind."""

    def __init__(self, calls: Iterable[Call], *, strict: bool) -> None:
        self._strict = strict
        self._same: dict[Wanted, list[Held]] = defaultdict(list)
        # Calls of one protocol and framing can answer each other's requests.
        self._kinds: dict[tuple[Protocol, Framing], list[Held]] = defaultdict(list)
        self._logged: list[Held] = []  # with no bytes to replay, only a reply to write
        size = 0
        for call in calls:
            size += len(call.body or b"")
            if size > MAX_HELD:
                raise LabkitError(f"replay holds at most {MAX_HELD:,} bytes; give it fewer files")
            self._add(call)
        if not self._kinds and not self._logged:
            raise LabkitError("there are no calls to replay")

    def __str__(self) -> str:
        counts = [f"{len(v):,} {p} ({framing})" for (p, framing), v in sorted(self._kinds.items())]
        if self._logged:
            counts.append(f"{len(self._logged):,} logged")
        return ", ".join(counts)

    def __contains__(self, wanted: Wanted) -> bool:
        """Whether this very request was recorded."""
        return wanted in self._same

    def _add(self, call: Call) -> None:
        if call.protocol is None or (call.body is None and not call.ended):
            self._logged.append(Held(call))
            return
        held, framing = Held(replace(call, request=None)), framing_of(call)
        if call.request:
            with suppress(LabkitError):
                wanted = wanted_by(call)
                held.traits, held.words = wanted.traits, wanted.words
                self._same[wanted].append(held)
                if call.reply.error:  # it is plain JSON even when a stream was asked for
                    framing = wanted.framing
        self._kinds[call.protocol, framing].append(held)

    def find(self, wanted: Wanted) -> tuple[Held, Call]:
        """The call that is next in line for a request, and the response to send for it."""
        if wanted in self:
            held = _next_of(self._same[wanted])
            return held, held.call
        if self._strict:
            raise LabkitError("no recorded request equals this one, and the replay is strict")
        fitting = self._kinds.get((wanted.protocol, wanted.framing))
        if not (calls := fitting or self._in_other_framing(wanted) or self._logged):
            raise LabkitError(
                f"no {wanted.protocol} ({wanted.framing}) call to replay among {self}"
            )
        held = _next_of(_most_alike(calls, wanted))
        call = held.call if fitting else _written(held.call, wanted)
        return held, replace(call, headers=call.headers | {REPLAYED: FOR_ANOTHER})

    def _in_other_framing(self, wanted: Wanted) -> list[Held]:
        """A streamed reply can be served whole, and a whole one as a stream."""
        calls = self._kinds.get(
            (wanted.protocol, "sse" if wanted.framing == "whole" else "whole"), []
        )
        return [held for held in calls if held.call.body and held.call.status in (None, 200)]


def _next_of(calls: list[Held]) -> Held:
    """The call after the one that was served last. After the end, the first comes round again."""
    last = max(reversed(calls), key=lambda held: held.served)
    return calls[(calls.index(last) + 1) % len(calls)]


def _most_alike(calls: list[Held], wanted: Wanted) -> list[Held]:
    """The calls of the conversation that opens most as the request's does."""
    for trait in wanted.traits:
        if alike := [held for held in calls if trait in held.traits]:
            openings = {held.words for held in alike}
            shared = {w: len(w & wanted.words) / (len(w | wanted.words) or 1) for w in openings}
            most = max(shared.values())
            return [held for held in alike if shared[held.words] == most]
    return calls


def _written(call: Call, wanted: Wanted) -> Call:
    """A response written from a call's reply, in the protocol and framing that are wanted."""
    if wanted.framing not in ("whole", "sse"):
        raise LabkitError(f"a reply cannot be written with {wanted.framing} framing")
    reply = call.reply
    if reply.finish == "unknown":
        reply = replace(reply, finish="tool_calls" if reply.tool_calls else "stop", raw_finish=None)
    call = replace(call, reply=reply)
    return convert_call(call, to_protocol=wanted.protocol, stream=wanted.framing == "sse")
