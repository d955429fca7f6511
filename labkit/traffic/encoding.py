"""Tables and arrays as plain data for the cache. Unlike a pickle, it cannot run code when read."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa


def encode(value: object) -> object:
    """A DataFrame, an Arrow table or an array, as values that MessagePack can hold."""
    if isinstance(value, pd.DataFrame):
        objects = value.columns[value.dtypes == "object"]  # Arrow would change their values' types
        typed = value.drop(columns=objects)
        needs_index = typed.columns.empty and len(typed) > 0  # nothing else gives the length
        table = pa.Table.from_pandas(typed, preserve_index=needs_index or None, nthreads=1)
        return encode(table), value[objects].to_dict("list"), list(value.columns)
    if isinstance(value, np.ndarray):
        return encode(pa.table([value], ["values"])), value.dtype.str
    if not isinstance(value, pa.Table):
        raise TypeError(f"the cache cannot hold a {type(value).__name__}")
    # Most columns of a log are empty, and need no more than their place in the schema.
    filled = value.select([n for n, column in enumerate(value) if column.null_count < len(value)])
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_stream(sink, filled.schema, options=options) as writer:
        writer.write_table(filled)
    return memoryview(sink.getvalue()), memoryview(value.schema.serialize()), len(value)


def decode(kind: Any, value: Any) -> Any:
    """The value of type `kind` that `encode` was given."""
    if kind is pd.DataFrame:
        typed, objects, names = value
        frame = decode(pa.Table, typed).to_pandas()
        for name, values in objects.items():
            frame[name] = pd.Series(with_tuples(values), frame.index, object)
        return frame[names]
    if kind is not pa.Table:
        return np.array(decode(pa.Table, value[0])["values"].to_numpy(), value[1])
    filled = pa.ipc.open_stream(value[0]).read_all()
    schema, held = pa.ipc.read_schema(pa.py_buffer(value[1])), filled.column_names
    empty = {each: pa.nulls(value[2], each) for each in set(schema.types)}  # shared by columns
    columns = [filled[f.name] if f.name in held else empty[f.type] for f in schema]
    return pa.table(columns, schema=schema)


def with_tuples(values: list[Any]) -> list[Any]:
    """MessagePack reads a tuple as a list. No cell of our tables holds a list."""
    if list not in map(type, values):
        return values
    return [tuple(each) if isinstance(each, list) else each for each in values]
