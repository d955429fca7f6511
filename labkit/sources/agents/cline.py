"""A task of Cline or of Roo Code: `ui_messages.json`, whose counts are JSON inside a text."""

from collections.abc import Iterator

from labkit.balance import Known
from labkit.records import Call, Usage
from labkit.records.call import UNLOGGED
from labkit.sources.fields import amount, disjoint, moment, tokens
from labkit.sources.file import File, Json
from labkit.sources.logged import logged
from labkit.wire.jsontext import dig, loads, string

KNOWN = Known("contextCondense.cost", "contextCondense.*Tokens contextTruncation*")
_USAGE = Known("tokensIn tokensOut cacheWrites cacheReads cost", "retryStatus*")
_SUMS = ("deleted_api_reqs", "subagent_usage")  # of calls that have no message of their own


def matches(record: Json) -> bool:
    return "ts" in record and record.get("type") in ("say", "ask") and record["type"] in record


def read(file: File) -> Iterator[Call]:
    task = file.path.parent.name or None

    def calls(message: Json) -> Iterator[Call]:
        said, text = message.get("say"), string(message.get("text")) or ""
        counts = loads(text) if text.startswith("{") else None
        if said in ("api_req_started", "api_req_finished", *_SUMS):
            if not isinstance(counts, dict):
                raise ValueError(f"the text of `{said}` is not a JSON object")
            usage = _usage(counts)
        elif charge := amount(dig(message, "contextCondense", "cost")):
            usage = Usage(usd_reported=charge, unread="contextCondense.cost")
        else:
            return
        call = logged(
            dig(message, "modelInfo", "modelId"),
            usage,
            provider=string(dig(message, "modelInfo", "providerId")),
            call_id=f"cline:{message['ts']}:{usage.input}",
            session=task,
            started=moment(message["ts"]),
        )
        if said in _SUMS:
            call.kind, call.requests = UNLOGGED, None
        if call.reply.usage:
            yield call

    return file.each(calls, file.records())


def _usage(counts: Json) -> Usage:
    usage = Usage(
        input_uncached=tokens(counts, "tokensIn"),
        cache_read=tokens(counts, "cacheReads"),
        cache_write=tokens(counts, "cacheWrites"),
        output=tokens(counts, "tokensOut"),
        usd_reported=amount(counts.get("cost")) or None,
    )
    usage.add_unread(*_USAGE.unread(counts))
    # Roo, which names the protocol, counts cached tokens inside the input, but did not always.
    return disjoint(usage) if "apiProtocol" in counts else usage
