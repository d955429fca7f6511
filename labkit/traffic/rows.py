"""A call as one row of the turns table, and a row as a call. Nothing here needs pandas."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from labkit.assemblers.errors import RETRYABLE
from labkit.assemblers.usage import count
from labkit.readers.blocks import canonical, items_of
from labkit.readers.tokens import estimate_prompt, estimate_tokens
from labkit.records import Call, Error, Opaque, Pass, Reply, Usage
from labkit.records.call import REPLAYED
from labkit.records.masking import mask_columns
from labkit.traffic.timings import Timings, timings

Row = Sequence[Any]
# A column that holds nothing may be left out, and one value may stand for all of its rows.
Columns = dict[str, list[Any]]
USAGE = Usage.__struct_fields__[:-2]  # without `passes` and `raw`
TIMES = Timings.__struct_fields__
_FROM_CALL = (
    "source exchange origin format protocol provider call_id session project agent label "
    "attempt_group status requests subscription kind agent_type user repo branch limits"
)
_CALL = _FROM_CALL.split()
_NAMED = (
    "session project agent agent_type user repo branch label attempt_group provider host backend "
    "model requested_model tier speed region raw_finish unread passes"
)
NAMED = _NAMED.split()  # a program may have put its key in any of these
_DERIVED = (
    "host model requested_model time finish raw_finish error streamed attempt tool_calls "
    "response_id backend request_hash opening_hash"
)
_SIZES = "output_chars input_estimate output_estimate has_request has_body"
NAMES = [*_CALL, *_DERIVED.split(), *USAGE, "passes", *_SIZES.split(), *TIMES]

_of_call = itemgetter(*map(Call.__struct_fields__.index, _CALL))  # faster than by name
_NO_USAGE = Usage()
_NO_TEXT = None, None, False, False


def row_of(call: Call) -> Row:
    """The values of the columns in NAMES."""
    reply, time = call.reply, call.started or _created(call.reply)
    usage = reply.usage or _NO_USAGE
    if REPLAYED in call.headers:
        usage = replace(usage)
        usage.add_caveat("replayed")
    return [
        *_of_call(astuple(call)),
        call.url and call.host,
        reply.model or call.model,
        call.model,
        time and round(time.timestamp() * 1e6),  # a number is quicker to pass between processes
        reply.finish,
        reply.raw_finish,
        reply.error and reply.error.kind,
        reply.streamed if call.body or reply.streamed else None,
        count(call.request_headers, "x-stainless-retry-count") if call.request_headers else None,
        call.tool_call_count or (len(reply.tool_calls) if reply.parts else 0),
        reply.id,
        call.url and call.backend,
        *(_hashes(call) if call.request else (None, None)),
        *astuple(usage)[:-2],
        msgspec.json.encode(usage.passes).decode() if usage.passes else None,
        *(_sizes(call, usage) if call.body or call.request else (call.output_chars, *_NO_TEXT)),
        *astuple(timings(call)),
    ]


def columns_of(rows: Iterable[Row]) -> Columns:
    """`exchange` stays whole, and gives the number of rows."""
    cells: list[Any] = []
    for row in rows:
        cells += row  # slicing one list is several times as fast as `zip(*rows)`
    columns = {}
    for place, name in enumerate(NAMES if cells else ()):
        values = cells[place :: len(NAMES)]
        if name == "exchange" or values[0] != values[-1] or values.count(values[0]) < len(values):
            columns[name] = values
        elif values[0] is not None:
            columns[name] = values[:1]
    return mask_columns(columns, NAMED, "call_id")


def _created(reply: Reply) -> datetime | None:
    """The server's clock, unless that is a placeholder or not in seconds."""
    if reply.created and 1e9 < reply.created < 1e10:
        return datetime.fromtimestamp(reply.created, UTC)
    return None


def _hashes(call: Call) -> tuple[str, str | None]:
    """Of the request and of its first message, so that a table shows retries and conversations."""
    first = next((i for i in items_of(call.request_json) if i.section == "messages"), None)
    opening = None
    with suppress(RecursionError):
        opening = _digest(ascii(canonical(first.value)).encode()) if first else None
    return _digest(call.request or b""), opening


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _sizes(call: Call, usage: Usage) -> Row:
    """A call that failed before any output was not billed, so nothing is estimated for it."""
    reply = call.reply
    calls = (part.name + part.raw_arguments for part in reply.tool_calls)
    output = "".join([reply.reasoning, reply.text, reply.refusal or "", *calls])
    measurable = call.body and not any(isinstance(part, Opaque) for part in reply.parts)
    billed = bool(output) or reply.finish != "error"
    return (
        len(output) if measurable else None,
        estimate_prompt(call.request_json) if billed and usage.input is None else None,
        estimate_tokens(output) if billed and call.body and usage.output is None else None,
        bool(call.request),
        bool(call.body),
    )


def call_of(row: Mapping[str, Any]) -> Call:
    """A call with usage and times but no text. Missing values in `row` are None."""
    error = row["error"]
    reply = Reply(
        model=row["model"],
        id=row["response_id"],
        finish=row["finish"] or "unknown",
        raw_finish=row["raw_finish"],
        usage=usage_of(row),
        error=Error(error, RETRYABLE.get(error, False)) if error else None,
        streamed=bool(row["streamed"]),
    )
    return Call(
        **{name: row[name] for name in _CALL},
        model=row["requested_model"],
        reply=reply,
        url=row["host"] and f"//{row['backend'] or row['host']}",
        started=row["time"],
        first_byte=row["ttfb"],
        first_token=row["ttft"],
        duration=row["duration"],
        tool_call_count=row["tool_calls"],
        output_chars=row["output_chars"],
    )


def usage_of(row: Mapping[str, Any]) -> Usage | None:
    usage = Usage(**{name: row[name] for name in USAGE})
    if row["passes"]:
        usage.passes = msgspec.json.decode(row["passes"], type=tuple[Pass, ...])
    return None if usage == _NO_USAGE else usage
