"""What both readers of Claude Code's logs need to know of its lines."""

import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw, Struct

from labkit.balance import Known
from labkit.records import INPUTS, Call, Usage
from labkit.records.call import STATED_TOTAL
from labkit.sources.fields import amount, tokens
from labkit.sources.file import File, Json, Refusal
from labkit.sources.logged import logged, parts_of, repo_of
from labkit.wire.jsontext import dig, loads, string
from labkit.wire.usage import read_usage

SYNTHETIC = "<synthetic>"  # the model of the client's own words, such as an error notice
TOTAL_LINES = ("cost-state", "result")
# Text of the conversation and of tools. A subagent's usage in a tool's result is a repeat.
CONTENT = "toolUseResult tool_use_result attachment rendered snapshot shape params data content"
CONTENT += " structured_output permission_denials cacheControl toolUseResultMeta hookInfos"
KNOWN = Known(
    used="usage.* message.usage.* modelUsage* model_usage_since_last_result* "
    "totalCostUSD total_cost_usd",
    ignored=" ".join(f"{key} {key}.* {key}[]*" for key in CONTENT.split())
    + " message.content* message.context_management* message.diagnostics* event.* rate_limit_info*"
    " compactMetadata* compact_metadata* microcompactMetadata* thinkingMetadata* subagent_stats*"
    " estimated_tokens estimated_tokens_delta",
)
_MODEL_COUNTS = {
    "input_uncached": "inputTokens",
    "cache_read": "cacheReadInputTokens",
    "cache_write": "cacheCreationInputTokens",
    "cache_write_1h": "cacheCreationEphemeral1hInputTokens",
    "output": "outputTokens",
    "reasoning": "thinkingTokens",
    "web_searches": "webSearchRequests",
}
_MODEL_USAGE = Known(
    " ".join(_MODEL_COUNTS.values()) + " costUSD",
    "cacheCreationEphemeral5mInputTokens contextWindow maxOutputTokens",
)
_CLOUDS = {"msg_bdrk_": "bedrock", "msg_vrtx_": "google"}
_LIMIT = re.compile(r"limit reached|(hit|reached) your .{0,30}limit", re.IGNORECASE)
_MOST_BYTES_A_TOKEN = 10  # prose has about four


class _Block(Struct, gc=False):
    type: str | None = None
    text: Raw = Raw()
    thinking: Raw = Raw()
    input: Raw = Raw()


_blocks = msgspec.json.Decoder(list[_Block] | str | None).decode


def measure(content: Raw) -> tuple[int, int]:
    """How many tools an assistant's line calls, and the size of what it shows."""
    blocks = _blocks(content)
    if not isinstance(blocks, list):
        return 0, len(blocks or "")
    tools = size = 0
    for block in blocks:
        tools += block.type == "tool_use"
        size += len(block.text) + len(block.thinking) + len(block.input)
    return tools, size


def is_placeholder(output: int | None, size: int, reason: str | None) -> bool:
    """Whether a call's count is that of its first event: too small for the text, and not final."""
    return not reason and output is not None and size > _MOST_BYTES_A_TOKEN * (output + 1)


def provider_of(id_prefix: str, model: str | None) -> str | None:
    """None for another vendor's model, which came through a gateway."""
    return _CLOUDS.get(id_prefix, "anthropic" if model and model[:6] == "claude" else None)


def agent_type(file: File) -> str | None:
    """A subagent's type, from the small file beside its log."""
    if file.path.name.startswith("agent-"):
        beside = file.path.with_name(file.path.name.partition(".")[0] + ".meta.json")
        with suppress(OSError, Refusal):
            return string(dig(loads(File(beside).head), "agentType"))
    return None


def with_limit(limits: str | None, content: Raw, time: datetime | None) -> str | None:
    """A call's `limits`, with the client's notice after it if that tells of a plan's limit."""
    text = " ".join(getattr(part, "text", "") for part in parts_of(loads(bytes(content))))
    if not _LIMIT.search(text):
        return limits
    reading = {"at": time and time.isoformat(), "message": text[:200]}
    return json.dumps([*json.loads(limits or "[]")[-20:], reading])


class Totals:
    """A session's running totals by model. They include its subagents and its compactions."""

    def __init__(self) -> None:
        self._latest: dict[str, Call] = {}
        self._restarts: dict[str, int] = {}

    def add(self, line: Json, model: str | None, time: datetime | None) -> None:
        session = string(line.get("sessionId") or line.get("session_id"))
        by_model = line.get("modelUsage") or {}
        for name, counts in by_model.items():
            usage = Usage(**{ours: tokens(counts, key) for ours, key in _MODEL_COUNTS.items()})  # type: ignore[arg-type]
            usage.usd_reported = amount(counts.get("costUSD"))
            usage.add_unread(*_MODEL_USAGE.unread(counts))
            name = string(counts.get("canonicalModel")) or name.removesuffix("[1m]")
            self._keep(session, name, usage, time, by_model)
        whole = read_usage("anthropic", line.get("usage"))
        if whole and (not by_model or whole.unread):
            counted = Usage(unread=whole.unread) if by_model else whole
            counted.usd_reported = None if by_model else amount(line.get("total_cost_usd"))
            self._keep(session, None if by_model else model, counted, time, line)

    def _keep(
        self, session: str | None, model: str | None, usage: Usage, time: datetime | None, at: Any
    ) -> None:
        """`at` is the line's own object: two entries of one line are summed."""
        name = f"total:{session}:{model}"
        restarts = self._restarts.setdefault(name, 0)
        if (before := self._latest.get(f"{name}:{restarts}")) and (old := before.reply.usage):
            same_line = old.raw is at
            fell = any((getattr(usage, n) or 0) < (getattr(old, n) or 0) for n in INPUTS)
            restarts = self._restarts[name] = restarts + (fell or same_line)
        usage.raw, usage.passes = at, ()
        call = logged(model, usage, kind=STATED_TOTAL, session=session, started=time, requests=None)
        call.call_id, call.provider = f"{name}:{restarts}", provider_of("", model)
        call.format = "claude-code"
        self._latest[call.call_id] = call

    def calls(self, project: str | None) -> list[Call]:
        for call in self._latest.values():
            call.project, call.repo = project, repo_of(project)
        return [call for call in self._latest.values() if call.reply.usage]
