"""The turns table as Parquet. docs/turns.md specifies the format."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from labkit.readers.file import MAX_RECORD, File, Refusal
from labkit.records.masking import mask_columns, mask_each
from labkit.records.private import open_private
from labkit.traffic.rows import NAMED
from labkit.traffic.scan import Located
from labkit.traffic.table import SCHEMA, frame, is_among, picked, stack, with_caveat, with_column

VERSION = 1
ROW_GROUP = 50_000
EXPORTS = "^table$|-export$"  # the formats whose rows may sum a period


class _Header(msgspec.Struct):
    version: int
    problems: list[Located] = []
    marks_days: bool = False  # with the caveat `whole_day`, which earlier releases did not know


def write(rows: pa.Table, problems: list[Located], path: Path, scratch: Path) -> None:
    """The file is private, and appears whole or not at all: `scratch` is written, then renamed."""
    for_pandas = pa.Table.from_pandas(frame(rows[:0]), SCHEMA, preserve_index=False).schema.metadata
    header = {b"labkit": msgspec.json.encode(_Header(VERSION, problems, marks_days=True))}
    rows = rows.replace_schema_metadata(for_pandas | header)
    with open_private(scratch) as file:
        pq.write_table(rows, file, row_group_size=ROW_GROUP, compression="zstd")
    scratch.replace(path)


def batches(
    file: File, problems: list[Located], columns: list[str] = SCHEMA.names
) -> Iterator[pa.Table]:
    """A stored table, a part at a time. The problems stored with it are added to `problems`."""
    with file.open() as stream:
        source = file.path if file.is_plain else pa.BufferReader(stream.read(MAX_RECORD))
    try:
        stored = pq.ParquetFile(source)
        text = (stored.schema_arrow.metadata or {}).get(b"labkit", b'{"version": 1}')
        if (version := msgspec.json.decode(text)["version"]) > VERSION:
            raise Refusal(f"turns format {version} is newer than this labkit reads; upgrade labkit")
        if not is_turns(stored.schema_arrow.names):
            raise Refusal("it is not a turns table; load it as a DataFrame, with `columns`")
        header = msgspec.json.decode(text, type=_Header)
        problems += header.problems
        names = [name for name in columns if name in stored.schema.names]
        for group in range(stored.num_row_groups):
            rows = conform(stored.read_row_group(group, names))
            # Tables of earlier releases lack this caveat, which the reader now gives.
            cursors = is_among(rows["format"], "cursor-export").nonzero()[0]
            rows = with_caveat(rows, cursors, "fee_in_charge")
            yield rows if header.marks_days else _with_days_marked(rows)
    except (pa.ArrowException, ValueError, LookupError, TypeError) as error:
        raise Refusal(f"the Parquet file is damaged: {error}") from None


def _with_days_marked(rows: pa.Table) -> pa.Table:
    """An export whose times are all midnights is one of days."""
    found = picked(rows, ["source", "format", "time"]).dropna()
    daily = (found["time"] == found["time"].dt.floor("D")).groupby(found["source"]).transform("all")
    return with_caveat(
        rows, found.index[daily & found["format"].str.contains(EXPORTS)], "whole_day"
    )


def is_ours(path: Path) -> bool:
    try:
        return is_turns(pq.read_schema(path).names)
    except (pa.ArrowException, OSError):
        return False


def is_turns(names: list[str]) -> bool:
    return {"source", "exchange", "origin", "input_uncached", "has_body"} <= set(names)


def conform(table: pa.Table) -> pa.Table:
    """The table with exactly our columns and types."""
    table.validate(full=True)
    columns = [
        table[name].cast(kind) if name in table.column_names else pa.nulls(len(table), kind)
        for name, kind in zip(SCHEMA.names, SCHEMA.types, strict=True)
    ]
    rows = stack([pa.table(columns, schema=SCHEMA)])
    names = [name for column in NAMED for name in rows[column].unique().to_pylist()]
    if mask_each(names) != names:  # an earlier release, or the user, stored an API key
        rows = stack([mask_columns(rows.to_pydict(), NAMED, "call_id")])
    if "kind" in table.column_names:
        return rows
    # Tables without that column hold the session in a Gemini CLI id, which an import changes.
    ids = pc.replace_substring_regex(rows["call_id"], r"^gemini:[^:]*:(.{32,})$", r"gemini::\1")
    return with_column(rows, "call_id", ids)
