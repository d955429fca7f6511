"""Any table of usage, through a mapping from labkit's fields to its columns."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from labkit.delimited import Grid, NoHeader, Table, column_name
from labkit.records import Call, LabkitError, Usage
from labkit.sources.fields import disjoint
from labkit.sources.file import NOT_TRAFFIC, File, Refusal
from labkit.sources.logged import logged
from labkit.sources.logs import langfuse, litellm
from labkit.sources.logs.cells import Cells, has
from labkit.wire.usage import total

Columns = Mapping[str, str]
RowReader = Callable[[File, Iterable[Cells]], Iterator[Call]]
MANY = "many"  # as the column for `requests`: each row sums an unknown number of calls
_COUNTS = "input_uncached cache_read cache_write cache_write_1h cache_write_12h output reasoning"
_COUNTS += " input_audio input_image cache_read_audio cache_read_image output_audio output_image"
_COUNTS += " web_searches"
_WORDS = "model provider time session project call_id finish tier speed region"
FIELDS = [*_WORDS.split(), "input", *_COUNTS.split(), "requests", "usd_reported"]
FIELDS += ["duration", "ttft"]
# A preset is known by its `model` and `output` columns. Later names are fallbacks, and the keys
# that are not in FIELDS are for what only a vendor's export holds.
PRESETS: dict[str, Columns] = {
    "openai": {
        "model": "model",
        "output": "output_tokens",
        "requests": "num_model_requests",
        "time": "start_time_iso start_time",
        "project": "project_id",
        "input": "input_tokens",
        "cache_read": "input_cached_tokens",
        "cache_write": "input_cache_write_tokens",
        "cache_write_12h": "input_cache_write_12h_tokens",
        "uncached_audio": "input_audio_tokens",
        "uncached_image": "input_image_tokens",
        "cache_read_audio": "input_cached_audio_tokens",
        "cache_read_image": "input_cached_image_tokens",
        "output_audio": "output_audio_tokens",
        "output_image": "output_image_tokens",
        "tier": "service_tier",
        "batch": "batch",
        "group": "user_id api_key_id",
    },
    "anthropic": {
        "model": "model_version",
        "output": "usage_output_tokens",
        "requests": MANY,
        "time": "usage_date_utc",
        "project": "workspace",
        "input_uncached": "usage_input_tokens_no_cache",
        "cache_read": "usage_input_tokens_cache_read",
        "cache_write_5m": "usage_input_tokens_cache_write_5m",
        "cache_write_1h": "usage_input_tokens_cache_write_1h",
        "web_searches": "web_search_count",
        "tier": "usage_type",
        "region": "inference_geo",
        "speed": "speed",
        "window": "context_window",
        "group": "api_key context_window",
    },
    "openrouter": {
        "model": "model_permaslug",
        "output": "tokens_completion",
        "time": "created_at",
        "call_id": "generation_id",
        "project": "app_name",
        "input": "tokens_prompt",
        "cache_read": "tokens_cached",
        "reasoning": "tokens_reasoning",
        "finish": "finish_reason_normalized finish_reason_raw",
        "usd_reported": "cost_total",
        "usd_upstream": "byok_usage_inference",
        "duration_ms": "generation_time_ms",
        "ttft_ms": "time_to_first_token_ms",
    },
}
_OWN = {"model", "input_uncached", "output"}  # a table with these needs no mapping
_LONG_WINDOW = re.compile(r"\W*?(?:>\s*(\d+)k|([1-9]\d*)k\W+\d)", re.IGNORECASE)


def read(file: File, columns: Columns | None = None) -> tuple[str, Iterator[Call]]:
    """The name of a CSV file's layout, and its calls."""
    return _read(file, partial(Table, file.text_lines), columns)


def read_frame(file: File, frame: Any, columns: Columns | None) -> tuple[str, Iterator[Call]]:
    """The same for a DataFrame. Its header counts as line 1."""
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    cells = frame.astype(object).where(frame.notna(), None)

    def lines() -> Iterator[Any]:
        yield list(frame.columns)
        yield from cells.itertuples(index=False, name=None)

    return _read(file, partial(Grid, lines), columns)


def _read(
    file: File, find: Callable[..., Table], columns: Columns | None
) -> tuple[str, Iterator[Call]]:
    def rows(table: Table) -> Iterator[Cells]:
        try:
            for line, row in table.rows(lambda *problem: file.problems.append(problem)):
                file.line = line
                yield Cells(row, table)
        except LabkitError as error:
            raise Refusal(error) from None

    try:
        table = find(partial(layout, columns=columns))
    except NoHeader:
        raise Refusal(_why_not(find, columns)) from None
    except LabkitError as error:
        raise Refusal(error) from None
    found = layout(table.header, columns)
    assert found
    return found[0], found[1](file, rows(table))


def checked(columns: Columns) -> dict[str, str]:
    """A user's mapping, with the columns spelt as a header's are."""
    if unknown := sorted(set(columns) - set(FIELDS)):
        raise LabkitError(f"`columns` maps {unknown[0]!r}; the fields are {', '.join(FIELDS)}")
    if {"input", "input_uncached"} <= set(columns):
        raise LabkitError("map `input` (cached tokens included) or `input_uncached`, not both")
    if not set(columns) & {"input", "input_uncached", "output"}:
        raise LabkitError("`columns` must map `input`, `input_uncached` or `output`")
    return {field: column_name(title) for field, title in columns.items()}


def layout(names: Collection[str], columns: Columns | None) -> tuple[str, RowReader] | None:
    """How to read rows with these columns: by the user's mapping, a preset or our own names."""
    wanted = _wanted(columns)
    if columns and has(names, wanted):
        return "table", partial(_mapped, columns, None)
    if wanted and 2 * sum(has(names, [name]) for name in wanted) >= len(wanted):
        return None  # the mapping is meant for this table, and has a mistake
    for module in (litellm, langfuse):
        if module.has_columns(names):
            return module.__name__.rpartition(".")[2], module.read_rows
    for vendor, preset in PRESETS.items():
        if has([*names, MANY], (preset[k] for k in ("model", "output", "requests") if k in preset)):
            return f"{vendor}-export", partial(_mapped, preset, vendor)
    if has(names, _OWN) and not has(names, ["calls"]):
        own = {field: field for field in FIELDS if field != "input" and has(names, [field])}
        return "table", partial(_mapped, own, None)
    return None


def _wanted(columns: Columns | None) -> set[str]:
    """The columns that a user's mapping needs."""
    return set(columns.values()) - {MANY} if columns else set()


def _why_not(find: Callable[..., Table], columns: Columns | None) -> str:
    """Name what is wrong with a table that looks like one of usage."""
    wanted = _wanted(columns)

    def telling(names: list[str]) -> bool:
        short = len(names) > 1 and all(len(name) < 40 for name in names)
        usual = any(name in wanted or name.endswith(("tokens", "_type")) for name in names)
        return short and (usual or len(_OWN & set(names)) == 2)

    with suppress(LabkitError):
        header = find(telling).header
        if wanted:
            return f"the table has no column `{min(wanted - set(header))}`"
        if {"token_type", "cost_usd"} <= set(header):
            return "it is a cost export, which holds no token counts; use the usage export"
        if len(missing := _OWN - set(header)) == 1 and "input_uncached" in header:
            return f"the table has no column `{min(missing)}`"
        if any("model" in name for name in header):
            return "no preset fits the table's columns; map them with `columns` or --column"
    return NOT_TRAFFIC


def _mapped(
    columns: Columns, vendor: str | None, file: File, rows: Iterable[Cells]
) -> Iterator[Call]:
    seen: Counter[str] = Counter()

    def calls(row: Cells) -> Iterator[Call]:
        call = _call(row, lambda field: columns.get(field, ""))
        call.provider = call.provider or vendor
        if vendor and "group" in columns:  # exports overlap, and the later one has the full day
            usage = call.reply.usage or Usage()
            key = [vendor, call.started, call.model, call.project, usage.tier, usage.speed]
            key += [usage.region, *map(row.text, columns["group"].split())]
            digest = hashlib.sha256(str(key).encode()).hexdigest()[:24]
            seen[digest] += 1
            call.call_id = f"{digest}:{seen[digest]}"
        if call.reply.usage or (call.model and call.requests):  # else a day with no traffic
            yield call

    return file.each(calls, rows)


def _call(row: Cells, column: Callable[[str], str]) -> Call:
    def count(field: str) -> int | None:
        return row.count(column(field))

    def text(field: str) -> str | None:
        return row.text(column(field))

    def seconds(field: str) -> float | None:
        return row.amount(column(field)) or row.amount(column(f"{field}_ms"), 1000)

    usage = Usage(**{field: count(field) for field in _COUNTS.split()})  # type: ignore[arg-type]
    if usage.cache_write is None:
        usage.cache_write = total(count("cache_write_5m"), usage.cache_write_1h)
    for medium in ("audio", "image") if column("uncached_audio") else ():
        shares = count(f"uncached_{medium}"), count(f"cache_read_{medium}")
        setattr(usage, f"input_{medium}", total(*shares))
    if column("input"):
        usage.input_uncached = count("input")
        disjoint(usage)
    usage.tier, usage.speed, usage.region = (
        (word := text(field)) and word.lower() for field in ("tier", "speed", "region")
    )
    usage.tier = "batch" if row.flag(column("batch")) else usage.tier
    usage.usd_reported = row.amount(column("usd_reported"))
    usage.usd_upstream = row.amount(column("usd_upstream")) or None
    if long := _LONG_WINDOW.match(text("window") or ""):
        usage.prompts_above = 1000 * int(long[1] or long[2])
    return logged(
        text("model"),
        usage,
        text("finish"),
        **{field: text(field) for field in ("provider", "session", "project", "call_id")},
        requests=count("requests") if column("requests") else 1,
        started=row.time(column("time")),
        duration=seconds("duration"),
        first_token=seconds("ttft"),
    )
