"""What a detector is given, and what it gives back."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from labkit.analysis.cache.traffic import CachedRequest
from labkit.assemblers.framing import Event, split_events
from labkit.assemblers.usage import count
from labkit.records import Call, Reply, Usage
from labkit.records.jsontext import Json

_ERROR = rb'^(error|\w+Exception) |"error"\s*:\s*["{]|"(type|object)"\s*:\s*"(response\.)?error"'


class Evidence(NamedTuple):
    text: str  # what is recorded in it has gone through `guard.quoted`, since `redact` keeps it
    frame: int | None = None
    expects_refusal: bool = False  # from the request alone: the server should turn it down


class Turn(NamedTuple):
    """What is kept of a reply, to find a loop across turns."""

    reply: int  # a hash of it
    last_message: int  # a hash of the message before it; unique where that is unknown
    size: int


class Memory:
    """What some detectors keep from earlier calls. It holds no body."""

    def __init__(self) -> None:
        self.turns: dict[Hashable, list[Turn]] = defaultdict(list)  # by conversation
        self.openings: dict[Hashable, int] = {}  # the last call whose prompt began this way
        self.stream_ends: dict[Hashable, datetime | None] = {}  # by connection


@dataclass
class Seen:
    """A call, with the parts of it that several detectors read."""

    call: Call
    reply: Reply
    path: str  # of the URL; "" when there is none
    conversation: Hashable
    missed: CachedRequest | None  # its request, if it lost a cache hit
    memory: Memory

    @property
    def request(self) -> Json:
        return self.call.request_json or {}

    @property
    def usage(self) -> Usage:
        """The token counts, which are all None if the reply has none."""
        return self.reply.usage or Usage()

    def stated(self, *paths: str) -> int | None:
        """A count as the server wrote it, from the first of these paths of its usage object."""
        return count(self.usage.raw, *paths)

    @property
    def succeeded(self) -> bool:
        """Whether the status is a success, or unknown for a body that is a reply."""
        if self.call.status:
            return self.call.status < 300
        return self.reply.streamed or not self.reply.error or self.reply.raw_finish is not None

    @property
    def output_limit(self) -> int | None:
        return count(
            self.request,
            "max_completion_tokens",
            "max_tokens",
            "max_output_tokens",
            "options.num_predict",
            "generationConfig.maxOutputTokens",
            "inferenceConfig.maxTokens",
        )

    @cached_property
    def events(self) -> list[Event]:
        """The frames, numbered as `labkit.frames` numbers them but without assembling again."""
        return split_events(self.call.body or b"")

    def frame_with(self, pattern: bytes, *, last: bool = False) -> int | None:
        """The first or last frame whose "<name> <data>" holds the pattern."""
        search, places = re.compile(pattern).search, range(len(self.events))
        order = reversed(places) if last else places
        return next((n for n in order if search(b" ".join(self.events[n]))), None)

    def last_frame(self) -> int | None:
        return len(self.events) - 1 if self.events else None

    def error_frame(self) -> int | None:
        return self.frame_with(_ERROR, last=True)

    def finish_frame(self) -> int | None:
        word = re.escape((self.reply.raw_finish or "").encode(errors="replace"))
        found = self.frame_with(rb'(eason|status)"\s*:\s*("%b"|%b\b)' % (word, word), last=True)
        return self.last_frame() if found is None else found


Detector = Callable[[Seen], Evidence | None]
