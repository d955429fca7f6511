"""One request and its response, as they were on the wire or as a log told them."""

import json
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property
from importlib import import_module
from typing import Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct, field

from labkit.records.jsontext import Json
from labkit.records.reply import Reply

Protocol = Literal["chat", "responses", "anthropic", "gemini", "ollama", "bedrock", "interactions"]
Origin = Literal["recorded", "logged", "converted", "constructed"]
Ending = Literal["complete", "timeout", "client_disconnect", "server_disconnect", "connect_failed"]

Headers = dict[str, str]
Chunks = tuple[tuple[int, float], ...]  # each read's length, and its seconds from the start

UNLOGGED = "unlogged"  # the kind of a row for tokens that a source's total shows and no call holds
STATED_TOTAL = "total"  # the kind of such a total itself, which no table keeps
# The header by which `labkit replay` marks a reply, and its value on one for another request.
REPLAYED, FOR_ANOTHER = "x-labkit-replay", "other-request"


class LabkitError(ValueError):
    """Input that labkit cannot use. The message names the place and the cause."""


class ToolRun(Struct):
    """A tool that the client ran after a call, where a log gives its times."""

    name: str
    id: str | None = None
    started: datetime | None = None
    ended: datetime | None = None
    failed: bool = False  # it did not succeed, for whatever reason
    outcome: str | None = None  # ok, failed, denied, interrupted or unanswered
    server: str | None = None  # its MCP server
    detail: str | None = None  # its file, command or URL
    size: int = 0  # of its result, where several runs share one tool call
    limit: float | None = None  # seconds; a run that took longer was waiting for a person
    folder: str | None = None  # where its command ran, if the call says

    def end(self, time: datetime | None, outcome: str | None, took: float | None = None) -> None:
        self.ended, self.outcome, self.failed = time, outcome, outcome not in (None, "ok")
        if time and took is not None:
            self.started = time - timedelta(seconds=took)


class Call(Struct, kw_only=True, dict=True):
    """One request to a model and its response.

    Iterating over `labkit.load(...)` gives calls, and `traffic.call(source, exchange)` gives the
    one that a table's row names. `reply` is the answer in one form for every protocol, with its
    `usage`. A recorded call also has the bytes of its `request` and `body`, its headers, and the
    arrival time of each of its `chunks`. In Jupyter a call shows its cost, its times, what was new
    in its prompt and its reply.

    source, exchange: its file, and its number in that file.
    origin: "recorded", "logged", "converted" or "constructed". `format` is the kind of file.
    model: the model that was asked for. `reply.model` is the one that answered.
    method, url, status: those of its HTTP exchange. `ended` says how the connection ended.
    started: a time in UTC. `first_byte`, `first_token` and `duration` are seconds from then.
    session, project, repo, branch, user: whose work it was, where a log says so. `agent` is a
        subagent's id, and `agent_type` its kind.
    requests: how many calls it sums, as a row of an export may. It is None if that is unknown.
    subscription: True if a flat-rate plan paid for it.
    tool_runs: the tools that the client then ran, with their times and outcomes.
    """

    source: str = ""
    exchange: int = 0
    origin: Origin = "recorded"
    format: str = ""  # the reader that produced it: recording, har, vcrpy, claude-code...
    kind: str = "generation"  # other kinds, such as "embedding", have usage alone
    protocol: Protocol | None = None
    provider: str | None = None  # None when neither a host nor the user names one
    model: str | None = None  # the model asked for; reply.model is the one that answered
    reply: Reply = field(default_factory=Reply)

    method: str | None = None
    url: str | None = None
    request_headers: Headers = {}  # names in lower case
    request: bytes | None = None
    status: int | None = None
    headers: Headers = {}  # names in lower case
    body: bytes | None = None  # without any content encoding

    started: datetime | None = None  # UTC
    first_byte: float | None = None  # seconds from `started` to the response's headers
    first_token: float | None = None  # seconds from `started`, where a log states it
    chunks: Chunks = ()  # (length, seconds from `started`) of each read
    duration: float | None = None
    ended: Ending | None = None
    attempt_group: str | None = None  # shared by the attempts of one request
    provider_hash: str | None = None  # of the provider row in force when it was recorded
    # A scenario's name for this step. On a stated total: the format that it sums, if not its own.
    label: str | None = None

    call_id: str | None = None  # logs only: calls that share one are merged
    session: str | None = None
    project: str | None = None
    agent: str | None = None  # a subagent within the session
    agent_type: str | None = None  # what kind of subagent, such as Explore
    user: str | None = None
    repo: str | None = None  # the repository's name, the same for all its worktrees
    branch: str | None = None
    # A JSON list of the plan's limits as read after this call, each with some of `at`,
    # `window_minutes`, `used_percent` and `message`.
    limits: str | None = None
    requests: int | None = 1  # how many calls the row sums; None for "several, count unknown"
    subscription: bool | None = None  # True when a log shows a flat-rate plan
    tool_runs: tuple[ToolRun, ...] = ()
    # What is known of a reply whose parts are not at hand, as in a stored table.
    tool_call_count: int | None = None
    output_chars: int | None = None

    @cached_property
    def request_json(self) -> Json | None:
        """The request body, if it is a JSON object."""
        for decode in (msgspec.json.decode, json.loads):  # the faster, then the more lenient
            with suppress(ValueError, RecursionError):
                value = decode(self.request or b"")
                return value if isinstance(value, dict) else None
        return None

    @property
    def host(self) -> str | None:
        try:
            return urlsplit(self.url).hostname if self.url else None
        except ValueError:
            return None

    @property
    def backend(self) -> str | None:
        """The host, with its port where the URL names one."""
        return self.host and urlsplit(self.url or "").netloc.rpartition("@")[2].lower()

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        # Its cost and its new messages are known only above this layer, and only a display asks.
        return import_module("labkit.analysis.work.call_card").card_of(self, self.source)
