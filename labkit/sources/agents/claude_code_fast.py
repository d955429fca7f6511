"""The turns columns of a clean Claude Code session, with no `Call` built on the way.

These logs run to gigabytes, and this is some ten times quicker than `claude_code`, which it must
agree with. It gives up on a file with anything odd in it, and that reader then says what and where.
"""

from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from labkit.sources.agents.claude_code import SYNTHETIC, provider_of
from labkit.sources.fields import finish_of
from labkit.sources.file import MIB, File
from labkit.sources.logged import LONGEST_CALL

_Count = Annotated[int, Meta(ge=0, lt=10**15)]
_OTHER_LOGS = {None, "session_meta", "event_msg", "session", "message", "gemini"}
_Word = Annotated[str, Meta(min_length=1)] | None


class _Details(Struct, gc=False):
    ephemeral_1h_input_tokens: _Count | None = None
    web_search_requests: _Count | None = None
    thinking_tokens: _Count | None = None


class _Counts(Struct, gc=False):
    input_tokens: _Count
    output_tokens: _Count
    cache_read_input_tokens: _Count | None = None
    cache_creation_input_tokens: _Count | None = None


class _Usage(_Counts, gc=False):
    cache_creation: _Details | None = None
    server_tool_use: _Details | None = None
    output_tokens_details: _Details | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: list[_Counts] | None = None
    cost: None = None  # a gateway's own figure is left to the full reader


class _Block(Struct, gc=False):
    type: str | None = None


class _Message(Struct, gc=False):
    id: _Word = None
    model: _Word = None
    stop_reason: _Word = None
    usage: _Usage | None = None
    content: list[_Block] | str | None = None


class _Line(Struct, rename="camel", gc=False):
    type: str | None = None
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    session_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    cwd: str | None = None
    message: _Message | None = None


class _Answer(Struct, gc=False):
    line: Any  # its first
    agent: str | None
    asked: Any
    answered: Any
    usage: Any
    reason: str | None = None
    tools: int = 0


_decode = msgspec.json.Decoder(_Line).decode_lines
_finish = lru_cache(maxsize=64)(finish_of)
_counts = attrgetter(*_Counts.__struct_fields__)


def columns(file: File) -> dict[str, list[Any]] | None:
    """None for a file that needs the full reader."""
    try:
        return _columns(*_answers(file))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def _answers(file: File) -> tuple[list[_Answer], str | None]:
    answers: dict[str | None, _Answer] = {}
    latest: dict[str | None, datetime | None] = {}
    project = None
    with file.open(2**13) as stream:
        while chunk := stream.read(MIB):
            for line in _decode(chunk + stream.readline(16 * MIB)):
                message, kind = line.message, line.type
                if message is None or (kind != "assistant" and kind != "user"):
                    if kind in _OTHER_LOGS:
                        raise ValueError("another log was joined to this one")
                    continue
                project = project or line.cwd
                agent = line.agent_id or ("subagent" if line.is_sidechain else None)
                if kind == "assistant" and message.model != SYNTHETIC:
                    usage, answer = message.usage, answers.get(message.id)
                    if answer is None:
                        answer = answers[message.id] = _Answer(
                            line, agent, latest.get(agent), None, usage
                        )
                    elif usage != answer.usage:
                        answer.usage = _grown(answer.usage, usage)
                    answer.answered = line.timestamp
                    answer.reason = message.stop_reason or answer.reason
                    for block in message.content or ():
                        answer.tools += block.type == "tool_use"  # type: ignore[union-attr]
                latest[agent] = line.timestamp
    if None in answers:
        raise ValueError("a message has no id")
    return list(answers.values()), project


def _grown(old: Any, new: Any) -> _Usage:
    """As a rule only the output count differs between a call's lines, and it only grows."""
    same_input = (
        old.input_tokens == new.input_tokens
        and old.cache_read_input_tokens == new.cache_read_input_tokens
        and old.cache_creation_input_tokens == new.cache_creation_input_tokens
        and old.cache_creation == new.cache_creation
        and (not old.iterations or old.iterations == new.iterations)
    )
    details = old.server_tool_use or old.output_tokens_details
    if not same_input or new.output_tokens < old.output_tokens or (details and _fell(old, new)):
        raise ValueError("the counts need merging one by one")
    return new


def _fell(old: _Usage, new: _Usage) -> bool:
    return any((count(old) or 0) > (count(new) or 0) for count in (_searches, _thinking))


def _searches(usage: _Usage) -> int | None:
    return usage.server_tool_use.web_search_requests if usage.server_tool_use else None


def _thinking(usage: _Usage) -> int | None:
    return usage.output_tokens_details.thinking_tokens if usage.output_tokens_details else None


def _columns(answers: list[_Answer], project: str | None) -> dict[str, list[Any]]:
    usages, messages = [a.usage for a in answers], [a.line.message for a in answers]
    for usage in usages:
        passes, unsummed = usage.iterations, usage.cache_creation_input_tokens is None
        if not (usage.input_tokens or usage.output_tokens) or (unsummed and usage.cache_creation):
            raise ValueError("a count is missing")
        if passes and (len(passes) > 1 or _counts(passes[0]) != _counts(usage)):
            raise ValueError("a call made several passes")
    spans = [(a.answered - (a.asked or a.answered)).total_seconds() for a in answers]
    durations = [span if 0 < span <= LONGEST_CALL else None for span in spans]
    models = [message.model for message in messages]
    starts = (a.asked if timed else a.answered for a, timed in zip(answers, durations, strict=True))
    return {
        "call_id": [message.id for message in messages],
        "model": models,
        "requested_model": models,
        "provider": [provider_of(message.id[:9], message.model) for message in messages],
        "session": [a.line.session_id for a in answers],
        "agent": [a.agent for a in answers],
        "time": [round(start.timestamp() * 1e6) for start in starts],
        "duration": durations,
        "finish": [_finish(a.reason) for a in answers],
        "raw_finish": [a.reason for a in answers],
        "tool_calls": [a.tools for a in answers],
        "input_uncached": [u.input_tokens for u in usages],
        "cache_read": [u.cache_read_input_tokens for u in usages],
        "cache_write": [u.cache_creation_input_tokens for u in usages],
        "cache_write_1h": [
            u.cache_creation and u.cache_creation.ephemeral_1h_input_tokens for u in usages
        ],
        "output": [u.output_tokens for u in usages],
        "reasoning": [u.output_tokens_details and _thinking(u) for u in usages],
        "web_searches": [u.server_tool_use and _searches(u) for u in usages],
        "tier": [u.service_tier or None for u in usages],
        "speed": [u.speed or None for u in usages],
        "region": [u.inference_geo or None for u in usages],
        "project": [project],
        "origin": ["logged"],
        "format": ["claude-code"],
        "requests": [1],
    }
