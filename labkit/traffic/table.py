"""The turns table: its types, and how it is built from rows."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from itertools import chain, islice
from operator import iadd
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from labkit.records import COUNTS, INPUTS, Call
from labkit.records.usage import COUNT_FIELDS, MONEY_FIELDS, with_keys
from labkit.traffic.rows import NAMES, TIMES, Columns, columns_of, row_of

_LEADING = ["source", "exchange", "time", "provider", "model", "finish", *COUNTS]
_INTEGERS = (
    "exchange status requests attempt tool_calls output_chars input_estimate output_estimate"
)
_TYPES = {
    "time": pa.timestamp("us", "UTC"),
    **dict.fromkeys([*_INTEGERS.split(), *COUNT_FIELDS], pa.int64()),
    **dict.fromkeys([*MONEY_FIELDS, *TIMES], pa.float64()),
    **dict.fromkeys(["subscription", "streamed", "has_request", "has_body"], pa.bool_()),
}
SCHEMA = pa.schema(
    (name, _TYPES.get(name, pa.large_string())) for name in dict.fromkeys(_LEADING + NAMES)
)
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
_NEVER_MISSING = {"exchange": 0, "has_request": False, "has_body": False, "kind": "generation"}
_PLAIN = ["exchange", "has_request", "has_body"]  # never missing, so they have numpy's types
_BATCH = 20_000  # rows held as Python objects at a time
_NOTHING = [None]


def from_calls(calls: Iterable[Call]) -> pa.Table:
    """A table with a row for each call."""
    rows = map(row_of, calls)
    return stack(iter(lambda: columns_of(islice(rows, _BATCH)), {}))


def stack(pieces: Iterable[pa.Table | Columns]) -> pa.Table:
    """The pieces one after another, as one table.

    Columns are converted in batches, since a table for each small file would be slow.
    """
    tables: list[pa.Table] = []
    held: list[Columns] = []
    sizes: list[int] = []
    size = 0
    for piece in chain(pieces, [SCHEMA.empty_table()]):
        is_table = isinstance(piece, pa.Table)
        if held and (is_table or size >= _BATCH):
            tables.append(pa.table([_array(field, held, sizes) for field in SCHEMA], schema=SCHEMA))
            held, sizes, size = [], [], 0
        if is_table:
            tables.append(piece)
        elif piece:
            held.append(piece)
            sizes.append(len(piece["exchange"]))
            size += sizes[-1]
    rows = pa.concat_tables(tables)
    for name, default in _NEVER_MISSING.items():
        if rows[name].null_count:
            rows = with_column(rows, name, rows[name].fill_null(default))
    return rows


def _array(field: pa.Field, pieces: list[Columns], sizes: list[int]) -> pa.Array:
    lists = [piece.get(field.name, _NOTHING) for piece in pieces]
    if len(lists[0]) == 1 and lists.count(lists[0]) == len(lists):
        return _constant(lists[0][0], field.type, sum(sizes))
    array = pa.array(reduce(iadd, lists, []), field.type)
    if len(array) == sum(sizes):
        return array
    lengths = np.array(list(map(len, lists)))
    return array.take(np.arange(len(array)).repeat((sizes // lengths).repeat(lengths)))


def _constant(value: Any, kind: pa.DataType, length: int) -> pa.Array:
    """Most columns of a log hold one value or none, and such columns share their memory."""
    if _BATCH <= length <= 2 * _BATCH:
        return _repeated(value, kind)[:length]
    return pa.repeat(pa.scalar(value, kind), length)


@lru_cache(maxsize=64)
def _repeated(value: Any, kind: pa.DataType) -> pa.Array:
    return pa.repeat(pa.scalar(value, kind), 2 * _BATCH)


def kept(rows: pa.Table, stays: np.ndarray) -> pa.Table:
    """`rows.filter(stays)`, with no copy of an empty column, or of a large table's long runs."""
    if stays.all():
        return rows
    runs = np.flatnonzero(np.diff(stays, prepend=False, append=False)).reshape(-1, 2)
    if len(rows) >= 10 * _BATCH and 0 < len(runs) < len(rows) / 100:
        return pa.concat_tables([rows[start:end] for start, end in runs.tolist()])
    mask, count = pa.array(stays, pa.bool_()), stays.sum()
    columns = [each.filter(mask) if each.null_count < len(each) else each[:count] for each in rows]
    return pa.table(columns, schema=rows.schema)


def without(rows: pa.Table, places: Any) -> pa.Table:
    """The table without the rows at these positions."""
    stays = np.ones(len(rows), bool)
    stays[places] = False
    return kept(rows, stays)


def with_column(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return rows.set_column(SCHEMA.get_field_index(name), name, values)


def frame(rows: pa.Table) -> pd.DataFrame:
    """The rows as a DataFrame. Counts are Int64, so that one that is unknown stays missing."""
    turns = rows.to_pandas(types_mapper=_NULLABLE.get)
    return turns.assign(**{name: rows[name].to_numpy() for name in _PLAIN})


def generations(turns: pd.DataFrame) -> pd.DataFrame:
    """The rows of generation calls, without embeddings, images and the other kinds."""
    return turns[turns["kind"].fillna("generation") == "generation"] if "kind" in turns else turns


def models_of(turns: pd.DataFrame) -> pd.Series:
    """The model that answered, or else the one asked for, or else ""."""
    return turns["model"].astype("str").fillna(turns["requested_model"].astype("str")).fillna("")


def picked(rows: pa.Table, names: list[str], wanted: Any = None) -> pd.DataFrame:
    """Some columns of the `wanted` rows, by their places. `prompt` is the sum of the inputs."""
    part = rows.select([name for name in names if name != "prompt"])
    if "prompt" in names:
        part = part.append_column("prompt", [sum(rows[n].fill_null(0).to_numpy() for n in INPUTS)])
    if wanted is None:
        return part.to_pandas()
    return part.filter(wanted).to_pandas().set_axis(np.flatnonzero(wanted))


def is_among(column: pa.ChunkedArray, *values: str) -> np.ndarray:
    return np.asarray(pc.is_in(column, pa.array(values)).to_numpy())


def is_like(column: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Which values hold a match of a regular expression. Each distinct one is searched once."""
    values = column.unique()
    matching = values.filter(pc.match_substring_regex(values, pattern))
    return np.asarray(pc.is_in(column, matching).to_numpy())


def codes(column: pa.ChunkedArray) -> np.ndarray:
    """A number from 1 for each distinct value, and 0 where there is none."""
    indices = pa.chunked_array([c.indices for c in column.dictionary_encode().chunks], pa.int32())
    return np.asarray(indices.fill_null(-1).to_numpy() + 1)


def updated(rows: pa.Table, changes: dict[int, dict[str, Any]]) -> pa.Table:
    """The table with other values in some cells, given by row and then by column."""
    for name in {name for change in changes.values() for name in change}:
        places = sorted(place for place, change in changes.items() if name in change)
        mask, old = np.zeros(len(rows), bool), rows[name].combine_chunks()
        mask[places] = True
        new = pa.array([changes[place][name] for place in places], old.type)
        rows = with_column(rows, name, pc.replace_with_mask(old, mask, new))
    return rows


def with_caveat(rows: pa.Table, places: Iterable[int], caveat: str) -> pa.Table:
    held = rows["caveats"]
    return updated(rows, {at: {"caveats": with_keys(held[at].as_py(), (caveat,))} for at in places})


def records(rows: pa.Table) -> Iterator[dict[str, Any]]:
    """Each row in plain Python values, with None for what is missing."""
    for batch in rows.to_batches(_BATCH):
        yield from batch.to_pylist()


def problem_frame(problems: Iterable[tuple[str, int | None, str]]) -> pd.DataFrame:
    table = pd.DataFrame(list(problems), columns=["source", "line", "reason"])
    return table.astype({"source": "str", "line": "Int64", "reason": "str"})
