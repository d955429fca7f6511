"""The turns table as Parquet. docs/turns.md specifies the format."""

from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from labkit.sources.file import File, Refusal
from labkit.traffic.table import SCHEMA, frame

VERSION = 1
ROW_GROUP = 50_000
Located = tuple[str, int | None, str]  # a problem's source, line and reason


class _Header(msgspec.Struct):
    version: int
    problems: list[Located] = []


def write(rows: pa.Table, problems: list[Located], path: Path, scratch: Path) -> None:
    """The file appears whole or not at all: it is written at `scratch`, then renamed."""
    for_pandas = pa.Table.from_pandas(frame(rows[:0]), SCHEMA, preserve_index=False).schema.metadata
    header = {b"labkit": msgspec.json.encode(_Header(VERSION, problems))}
    rows = rows.replace_schema_metadata(for_pandas | header)
    pq.write_table(rows, scratch, row_group_size=ROW_GROUP, compression="zstd")
    scratch.replace(path)


def read(file: File) -> tuple[pa.Table, list[Located]]:
    """A table of ours and the problems stored with it. Columns that we lack are ignored."""
    with file.path.open("rb") as raw:
        source = file.path if raw.read(4) == b"PAR1" else pa.BufferReader(file.read())
    try:
        stored = pq.ParquetFile(source)
        text = (stored.schema_arrow.metadata or {}).get(b"labkit", b'{"version": 1}')
        if (version := msgspec.json.decode(text)["version"]) > VERSION:
            raise Refusal(f"turns format {version} is newer than this labkit reads; upgrade labkit")
        if not is_turns(stored.schema_arrow.names):
            raise Refusal("it is not a turns table; load it as a DataFrame, with `columns`")
        table = conform(stored.read([name for name in SCHEMA.names if name in stored.schema.names]))
        return table, msgspec.json.decode(text, type=_Header).problems
    except (pa.ArrowException, ValueError, LookupError, TypeError) as error:
        raise Refusal(f"the Parquet file is damaged: {error}") from None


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
    return pa.table(columns, schema=SCHEMA)
