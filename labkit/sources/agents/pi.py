"""Pi sessions. Entries form a tree, and the calls on abandoned branches were billed too."""

from collections.abc import Iterator

from labkit.balance import Known
from labkit.records import Call, Usage
from labkit.records.call import ToolRun
from labkit.sources.fields import moment, tokens
from labkit.sources.file import File, Json
from labkit.sources.logged import bracket, logged, parts_of, repo_of
from labkit.wire.jsontext import dig, string

KNOWN = Known(
    "usage.* message.usage.*",
    "message.content* message.details* details* data* tokensBefore message.tokensBefore",
)
# `cost` is Pi's own estimate, from its own price list.
_USAGE = Known("input output cacheRead cacheWrite cacheWrite1h reasoning", "totalTokens cost.*")
_PLANS = ("openai-codex", "github-copilot", "google-gemini-cli", "google-antigravity")


def matches(record: Json) -> bool:
    if record.get("type") == "session":
        return "id" in record and "cwd" in record
    return record.get("type") == "message" and dig(record, "message", "stopReason") is not None


def read(file: File) -> Iterator[Call]:
    header: Json = {}
    latest: Json = {}  # the last answer, whose model also writes a compaction
    tools: dict[str | None, ToolRun] = {}

    def add(entry: Json) -> Iterator[Call]:
        message = entry.get("message") if entry.get("type") == "message" else {}
        if run := tools.pop(dig(message, "toolCallId"), None):
            run.ended = moment(entry.get("timestamp"))
            run.failed = bool(dig(message, "isError"))
        if entry.get("type") == "session":
            header.update(entry)
        elif message and message.get("role") == "assistant":
            latest.update(provider=message.get("provider"), model=message.get("model"))
            call = call_of(entry, message, header)
            tools.update((run.id, run) for run in call.tool_runs)
            yield call
        elif dig(entry, "message", "usage"):  # model work inside a tool
            call = call_of(entry, latest | entry["message"] | {"content": None}, header)
            call.agent = call.agent_type = string(dig(message, "toolName")) or "tool"
            call.requests = None
            yield call
        if entry.get("usage"):
            yield call_of(entry, latest | entry, header)

    yield from list(file.each(add, file.records()))


def call_of(entry: Json, message: Json, header: Json) -> Call:
    counts, provider = message.get("usage"), string(message.get("provider"))
    usage = Usage(
        input_uncached=tokens(counts, "input"),
        cache_read=tokens(counts, "cacheRead"),
        cache_write=tokens(counts, "cacheWrite"),
        cache_write_1h=tokens(counts, "cacheWrite1h"),
        output=tokens(counts, "output"),
        reasoning=tokens(counts, "reasoning"),
    )
    usage.add_unread(*_USAGE.unread(counts))
    reason, written = message.get("stopReason"), moment(entry.get("timestamp"))
    call = logged(
        message.get("responseModel") or message.get("model"),
        usage,
        reason,
        reason == "error" and (message.get("errorMessage") or reason),
        provider=provider,
        # A fork copies entries with their ids and times. The ids alone are too short to be unique.
        call_id=written and f"pi:{entry.get('id')}:{written.timestamp()}:{usage.input}",
        session=string(header.get("id")),
        project=string(header.get("cwd")),
        repo=repo_of(string(header.get("cwd"))),
        subscription=provider in _PLANS or None,
    )
    call.reply.id = string(message.get("responseId"))
    call.reply.parts = tuple(parts_of(message.get("content")))
    call.tool_runs = tuple(ToolRun(tool.name, tool.id, written) for tool in call.reply.tool_calls)
    bracket(call, moment(message.get("timestamp")), written)
    return call
