"""Any table of usage (CSV, DataFrame or sheet), through a mapping from our fields to columns."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import time
from functools import partial
from typing import Any

from labkit.assemblers.unknown_fields import KnownFields
from labkit.assemblers.usage import check_total, total
from labkit.readers.delimited import Grid, NoHeader, NoHeaderInReach, Table, column_name
from labkit.readers.fields import separate_cached
from labkit.readers.file import NOT_TRAFFIC, OWN_OUTPUT, File, Json, Refusal
from labkit.readers.logged import logged
from labkit.readers.logs import langfuse, litellm
from labkit.readers.logs.cells import Cells, has
from labkit.readers.logs.overlaps import Overlaps
from labkit.readers.logs.totals import rows_checked
from labkit.records import Call, LabkitError, Usage
from labkit.records.resources import bundled, read_toml

Columns = Mapping[str, str]
RowReader = Callable[[File, Iterable[Cells]], Iterator[Call]]
VENDORS = read_toml(bundled("data", "usage-exports.toml"))
PRESETS = VENDORS["exports"]
MANY = "many"  # as the column for `requests`: each row sums an unknown number of calls

_COUNTS = (
    "input_uncached cache_read cache_write cache_write_1h cache_write_12h output reasoning "
    "input_audio input_image cache_read_audio cache_read_image output_audio output_image "
    "web_searches"
)
_LABELS = ("provider", "session", "project", "call_id", "user", "repo", "branch")
FIELDS = ["model", "time", *_LABELS, "finish", "tier", "speed", "region", "input", *_COUNTS.split()]
FIELDS += ["requests", "usd_reported", "duration", "ttft"]
# Our own table of calls holds its bill.
_REPEATED = (
    "usd usd_{input,cache_read,cache_write,output,tools,requests,fees} "
    "usd_{estimated,charged,own_estimate}"
)
_OWN = {"model", "input_uncached", "output"}  # a table with these needs no mapping
_LONG_WINDOW = re.compile(r"\W*?(?:>\s*(\d+)k|([1-9]\d*)k\W+\d)", re.IGNORECASE)


def read(file: File, columns: Columns | None = None) -> Iterator[Call]:
    """The calls of a CSV file."""
    return read_table(file, partial(Table, file.text_lines), columns)


def read_frame(file: File, frame: Any, columns: Columns | None) -> Iterator[Call]:
    """The same for a DataFrame. Its header counts as line 1."""
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    cells = frame.astype(object).where(frame.notna(), None)

    def lines() -> Iterator[Any]:
        yield list(frame.columns)
        yield from cells.itertuples(index=False, name=None)

    return read_table(file, partial(Grid, lines), columns)


def read_table(file: File, find: Callable[..., Table], columns: Columns | None) -> Iterator[Call]:
    try:
        table = find(partial(layout, columns=columns))
    except NoHeader as error:
        cause = _why_unreadable(find, columns)
        if cause == NOT_TRAFFIC and isinstance(error, NoHeaderInReach):
            cause += f"; as a table, it has {error}"
        raise Refusal(cause) from None
    except LabkitError as error:
        raise Refusal(error) from None
    read_rows = layout(table.header, columns)
    assert read_rows
    return read_rows(file, rows_checked(file, table))


def checked(columns: Columns) -> dict[str, str]:
    """A user's mapping, with the columns spelt as a header's are."""
    if unknown := sorted(set(columns) - set(FIELDS)):
        raise LabkitError(f"`columns` maps {unknown[0]!r}; the fields are {', '.join(FIELDS)}")
    if {"input", "input_uncached"} <= set(columns):
        raise LabkitError("map `input` (cached tokens included) or `input_uncached`, not both")
    if not set(columns) & {"input", "input_uncached", "output"}:
        raise LabkitError("`columns` must map `input`, `input_uncached` or `output`")
    return {field: column_name(title) for field, title in columns.items()}


def layout(names: Collection[str], columns: Columns | None) -> RowReader | None:
    """How to read rows with these columns: by the user's mapping, a preset or our own names."""
    wanted = _wanted(columns)
    if columns and has(names, wanted):
        return partial(mapped, columns, None)
    if wanted and 2 * sum(has(names, [name]) for name in wanted) >= len(wanted):
        return None  # the mapping is meant for this table, and has a mistake
    if len(names) < 2:  # as most lines of a file that is no table have
        return None
    if litellm.has_columns(names):
        return litellm.read_rows
    if langfuse.has_columns(names):
        return langfuse.read_rows
    for vendor, preset in PRESETS.items():
        marks = [preset[field].split() for field in preset["known_by"].split()]
        if all(any(has([*names, MANY], [name]) for name in mark) for mark in marks):
            return partial(mapped, preset, vendor)
    if has(names, _OWN) and not has(names, ["calls"]):
        own = {field: field for field in FIELDS if field != "input" and has(names, [field])}
        return partial(mapped, own, None)
    return None


def _wanted(columns: Columns | None) -> set[str]:
    """The columns that a user's mapping needs."""
    return set(columns.values()) - {MANY} if columns else set()


def _why_unreadable(find: Callable[..., Table], columns: Columns | None) -> str:
    """Why a table could not be read, as a hint if it looks like a table of usage."""
    wanted = _wanted(columns)

    def telling(names: list[str]) -> bool:
        short = len(names) > 1 and all(len(name) < 40 for name in names)
        usual = any(name in wanted or name.endswith(("tokens", "_type")) for name in names)
        return short and (usual or len(_OWN & set(names)) == 2 or {"calls", "usd"} <= set(names))

    with suppress(LabkitError):
        header = find(telling).header
        if wanted:
            return f"the table has no column `{min(wanted - set(header))}`"
        if {"calls", "usd"} <= set(header):
            return OWN_OUTPUT
        if {"token_type", "cost_usd"} <= set(header):
            return "it is a cost export, which holds no token counts; use the usage export"
        if len(missing := _OWN - set(header)) == 1 and "input_uncached" in header:
            return f"the table has no column `{min(missing)}`"
        if any("model" in name for name in header):
            return "no preset fits the table's columns; map them with `columns` or --column"
        if sum(name.endswith("tokens") for name in header) > 1:
            return "the table has token counts but no column for the model"
    return NOT_TRAFFIC


def mapped(
    columns: Columns, vendor: str | None, file: File, rows: Iterable[Cells]
) -> Iterator[Call]:
    """The calls of a table's rows, given each field's column. `vendor` names a preset's export."""
    overlaps = Overlaps()
    named = {"total": "total_tokens", **columns}
    ignored = KnownFields("", columns.get("ignored", "" if vendor else _REPEATED))

    def calls(row: Cells) -> Iterator[Call]:
        group = [row.text(name) for name in columns.get("group", "").split()]
        group += filter(None, map(row.text, columns.get("split", "").split()))
        row.columns = named
        call = _call(row, named)
        call.format = f"{vendor}-export" if vendor else "table"
        call.provider = call.provider or columns.get("seller")
        call.reply.id = row.text("response_id") if "response_id" in columns else None
        if "object" in columns and ".embeddings." in (row.text("object") or ""):
            call.kind = "embedding"
        if "group" in columns:  # exports overlap, and the later one has the full day
            usage = call.reply.usage or Usage()
            key = [vendor, call.started, call.model, call.project, usage.tier, usage.speed]
            key += [usage.region, *group]
            call.call_id = hashlib.sha256(str(key).encode()).hexdigest()[:24]
        if call.reply.usage:
            call.reply.usage.add_unread(*row.unread(ignored))
        else:
            file.report_unread(row.unread(ignored))
        if call.reply.usage or (call.model and call.requests):  # else a day with no traffic
            yield from overlaps.numbered(call, row) if "group" in columns else [call]

    yield from file.each(calls, rows)
    yield from overlaps.held_back()


def _usage(row: Cells, columns: Columns) -> Usage:
    counts: Json = {field: row.count(field) for field in _COUNTS.split() if field in columns}
    usage = Usage(**counts)
    by_lifetime = total(row.count("cache_write_usual"), usage.cache_write_1h, usage.cache_write_12h)
    if usage.cache_write is None:
        usage.cache_write = by_lifetime
    elif (by_lifetime or 0) > usage.cache_write:
        usage.add_caveat("over_total")
    for medium in ("audio", "image") if "uncached_audio" in columns else ():
        shares = row.count(f"uncached_{medium}"), row.count(f"cache_read_{medium}")
        setattr(usage, f"input_{medium}", total(*shares))
    if "input" in columns:
        usage.input_uncached = row.count("input")
        separate_cached(usage, row.count("total"))
    else:
        check_total(usage, row.count("total"), columns["total"])
    usage.tier, usage.speed, usage.region = (
        (word := row.text(field)) and word.lower() for field in ("tier", "speed", "region")
    )
    usage.tier = "batch" if row.flag("batch") else usage.tier
    usage.usd_reported = row.amount("usd_reported")
    with suppress(ValueError):
        usage.usd_reported = row.amount("usd_or_word") or usage.usd_reported
    if "usd_or_word" in columns:
        usage.add_caveat("fee_in_charge")
    usage.usd_upstream = row.amount("usd_upstream") or None
    if long := _LONG_WINDOW.match(row.text("window") or ""):
        usage.prompts_above = 1000 * int(long[1] or long[2])
    if row.text("discount") not in (None, "soonest"):
        usage.add_caveat("unlisted_discount")
    if "may_omit_cached" in columns and usage.cache_read is None:
        usage.add_caveat("no_cached_count")
    return usage


def _call(row: Cells, columns: Columns) -> Call:
    def seconds(field: str) -> float | None:
        return row.amount(field) or row.amount(f"{field}_ms", 1000)

    usage = _usage(row, columns)
    start, end = row.time("time"), row.time("end")
    requests = row.count("requests") if "requests" in columns else 1
    bare_date = ":" not in str(row.text("time"))
    sums_days = requests != 1 or bare_date
    if start and start.time() == time() and ((end - start).days if end else sums_days):
        usage.add_caveat("whole_day")
    model, plan = row.text("model"), (row.text("plan") or "").lower()
    if model and (row.text("variant") or "").lower() == "free":
        model = model.removesuffix(":free") + ":free"
    if "not charged" in plan or "no charge" in plan:
        return logged(model, None, error=plan, started=start)
    return logged(
        model,
        usage,
        row.text("finish"),
        **{field: row.text(field) for field in _LABELS if field in columns},
        subscription=plan.startswith("included") or None,
        requests=requests,
        started=start,
        duration=seconds("duration"),
        first_token=seconds("ttft"),
    )
