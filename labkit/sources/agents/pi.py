"""Pi sessions. Entries form a tree, and the calls on abandoned branches were billed too."""

from collections.abc import Iterator

from labkit.records import Call, Usage
from labkit.records.call import ToolRun
from labkit.sources.fields import moment, tokens
from labkit.sources.file import File, Json
from labkit.sources.logged import bracket, logged, parts_of
from labkit.wire.jsontext import dig, string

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
        if entry.get("type") == "session":
            header.update(entry)
        elif run := tools.pop(message.get("toolCallId"), None):  # type: ignore[union-attr]
            run.ended = moment(entry.get("timestamp"))
            run.failed = bool(dig(message, "isError"))
        elif message and message.get("role") == "assistant":
            latest.update(provider=message.get("provider"), model=message.get("model"))
            call = _call(entry, message, header)
            tools.update((run.id, run) for run in call.tool_runs)
            yield call
        elif entry.get("usage"):
            yield _call(entry, latest | entry, header)

    yield from list(file.each(add, file.records()))


def _call(entry: Json, message: Json, header: Json) -> Call:
    counts, provider = message.get("usage"), string(message.get("provider"))
    usage = Usage(
        input_uncached=tokens(counts, "input"),
        cache_read=tokens(counts, "cacheRead"),
        cache_write=tokens(counts, "cacheWrite"),
        cache_write_1h=tokens(counts, "cacheWrite1h"),
        output=tokens(counts, "output"),
        reasoning=tokens(counts, "reasoning"),
    )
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
        subscription=provider in _PLANS or None,
    )
    call.reply.parts = tuple(parts_of(message.get("content")))
    call.tool_runs = tuple(ToolRun(tool.name, tool.id, written) for tool in call.reply.tool_calls)
    bracket(call, moment(message.get("timestamp")), written)
    return call
