"""What the logs of agents share: content blocks, and times that bracket a call."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any

from labkit.assemblers.errors import classify, failure
from labkit.readers.fields import elapsed, finish_of, text_at, value_at
from labkit.records import Call, Error, Part, Reasoning, Reply, Text, ToolCall, Usage
from labkit.records.jsontext import Json, dumps, loads, objects, parse_arguments, string

LONGEST_CALL = 3600  # seconds; a longer silence before an answer is a resumed session
_TOOL_BLOCKS = ("tool_use", "toolCall", "tool")
_STATUS_AND_BODY = re.compile(r"(?:[\w ]*[Ee]rror[\w ]*:? \(?)?([45]\d\d)\b[\s):-]*(.*)", re.DOTALL)
_NO_ANSWER = re.compile(
    r"(?i)connection error|request ?timed? ?out|fetch failed|terminated($| \(cause)"
    r"|.{0,80}\bE(?-i:CONN)"
)
_REMOTE = re.compile(r"(?:(?:https?|ssh|git)://[^/]*/|[\w.@-]{2,}:(?!//))(?P<path>[^?#]*)")
HOME = re.compile(r"^(\w:)?/((var/|mnt/\w/)?(home|Users)/[^/]+|root)(?=/)")
_WORKTREES = [  # each gives the checkout, or only its name where the tool keeps them elsewhere
    re.compile(r".*?/\.codex/worktrees/[0-9a-f-]{4,}/([^/]+)"),
    re.compile(r"~/\.(?:[\w-]+[/-])?worktrees/([^/]+)"),
    re.compile(r".*?/\.(?!claude/)[\w-]+[/-]worktrees/([^/]+)/[^/]+$"),
    re.compile(r"(.*?)(?:/\.[\w-]+/|/?\.)worktrees/"),
]


def logged(
    model: Any, usage: Usage | None, reason: Any = None, error: Any = None, **fields: Any
) -> Call:
    """A call that a log tells of. `error` is the provider's error as the log kept it."""
    reply = logged_reply(string(model), usage, string(reason), error)
    return Call(origin="logged", model=reply.model, reply=reply, **fields)


def logged_reply(
    model: str | None, usage: Usage | None, reason: str | None = None, error: Any = None
) -> Reply:
    if usage and not (usage.output or usage.input or usage.unread or usage.usd_reported):
        usage = None  # writers put zeros where the provider reported nothing
    reply = Reply(model=model, usage=usage, finish=finish_of(reason), raw_finish=reason)
    if error:
        reply.finish, reply.error = "error", _classified(error)
    return reply


def _classified(error: Any) -> Error:
    """The SDKs write an error as its status and then its body, such as `429 {"error": ...}`."""
    if isinstance(error, str) and (found := _STATUS_AND_BODY.match(error)):
        return classify(int(found[1]), loads(found[2]) or found[2])
    if isinstance(error, str) and _NO_ANSWER.match(error):
        return failure("network", error[:4000])
    return classify(None, (isinstance(error, str) and loads(error)) or error)


def add_caveat(calls: Iterable[Call], caveat: str) -> None:
    """Give the caveat to those of the calls that have counts."""
    for call in calls:
        if call.reply.usage:
            call.reply.usage.add_caveat(caveat)


def unknown_message(kind: object) -> str:
    return f"a message stands on a line of the unknown type {kind!r}, and is not read"


def set_times(call: Call, asked: datetime | None, answered: datetime | None) -> None:
    """Time a call by the line that prompted it and the last line of its answer."""
    seconds = elapsed(asked, answered)
    if seconds and seconds <= LONGEST_CALL:
        call.started, call.duration = asked, seconds
    else:
        call.started, call.duration = answered or asked, None


@lru_cache(maxsize=256)
def repo_of(place: str | None) -> str | None:
    """A remote's owner and name, or the name of a folder's checkout. See `traffic.repos`."""
    if remote := _REMOTE.match(place or ""):
        return remote["path"].strip("/").removesuffix(".git") or None
    return checkout_of(place or "").rpartition("/")[2].removesuffix(".git") or None


def checkout_of(folder: str) -> str:
    """The main checkout of a folder or a worktree, with anybody's home folder as `~`."""
    folder = HOME.sub("~", folder.replace("\\", "/").rstrip("/"))
    return next((found[1] for layout in _WORKTREES if (found := layout.match(folder))), folder)


def tool_call(block: Json) -> ToolCall:
    """A tool call from an object with its name, arguments and id, under any log's keys."""
    given = value_at(block, "input", "arguments", "args", "function_args", "action", "state.input")
    raw = given if isinstance(given, str) else dumps(given or {})
    name = text_at(block, "name", "tool", "function_name") or ""
    return ToolCall(name, raw, parse_arguments(raw), text_at(block, "call_id", "callID", "id"))


def parts_of(content: Any) -> Iterator[Part]:
    """The text, reasoning and tool calls in a string or in a list of content blocks."""
    for block in [{"text": content}] if isinstance(content, str) else objects(content):
        if (kind := block.get("type")) in _TOOL_BLOCKS:
            yield tool_call(block)
        elif text := text_at(block, "thinking", "text"):
            thought = kind in ("thinking", "reasoning", "summary_text") or block.get("thought")
            yield Reasoning(text) if thought else Text(text)
