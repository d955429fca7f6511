"""Read a turns table's columns as arrays, whatever their types and whichever are missing."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from labkit.records import LabkitError
from labkit.traffic.period import utc_times

Array = NDArray[Any]


def numbers(turns: pd.DataFrame, name: str) -> Array:
    """A column of counts as floats, with NaN for what is unknown."""
    if name not in turns:
        return np.full(len(turns), np.nan)
    try:
        column = turns[name] if turns[name].dtype.kind in "iuf" else pd.to_numeric(turns[name])
        values = column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise LabkitError(f"the column {name} must hold numbers: {error}") from None
    if (values < 0).any():
        raise LabkitError(f"the column {name} is negative at {turns.index[values < 0][0]!r}")
    return values


def is_used(turns: pd.DataFrame, name: str) -> bool:
    """Whether the table has this column, with a value in at least one row."""
    return name in turns and not turns[name].array.isna().all()


def equals(turns: pd.DataFrame, name: str, *values: object) -> Array:
    """Which rows have one of these values in the column. For a few values, `isin` is slower."""
    found = np.zeros(len(turns), bool)
    if name in turns:
        for value in values:
            found |= (turns[name] == value).to_numpy(bool, na_value=False)
    return found


def contains(turns: pd.DataFrame, name: str, text: str) -> Array:
    codes, texts = numbered(turns, name)
    return np.array([text in each for each in texts], bool)[codes]


def clocks(turns: pd.DataFrame, otherwise: int) -> Array:
    """Each call's time in seconds since the epoch, or `otherwise` where it has none."""
    times = utc_times(turns).dt.as_unit("s").array
    return np.where(times.isna(), otherwise, times.asi8)


def groups(turns: pd.DataFrame, names: Sequence[str]) -> Iterator[tuple[dict[str, str], Array]]:
    """Each combination of these text columns, in lower case, with the positions of its rows."""
    factors = {name: numbered(turns, name) for name in names}
    varying = [codes for codes, texts in factors.values() if len(texts) > 1]
    group, samples = distinct(varying, len(turns))
    # numpy sorts 16-bit integers in linear time.
    order = np.argsort(group.astype(np.min_scalar_type(len(samples))), kind="stable")
    for row, rows in zip(samples, np.split(order, np.bincount(group).cumsum()), strict=False):
        yield {name: texts[codes[row]].lower() for name, (codes, texts) in factors.items()}, rows


def numbered(turns: pd.DataFrame, name: str) -> tuple[Array, list[str]]:
    """A text column as a code for each row and the text of each code. Missing text is empty."""
    if not is_used(turns, name):
        return np.zeros(len(turns), np.intp), [""]
    column = pa.table({"text": turns[name].astype("str")})[0]
    coded = column.dictionary_encode("encode").combine_chunks()
    texts = [(value or "").strip() for value in coded.dictionary.to_pylist()]
    return coded.indices.to_numpy(), texts


def distinct(columns: Sequence[Array], length: int) -> tuple[Array, Array]:
    """Group the rows of some columns of small integers.

    Returns each row's group number, and for each group the position of one of its rows.
    """
    key = np.zeros(length, np.int64)
    for column in columns:
        if key.max(initial=0) >= 2**31:  # numbering the groups is slow, so it waits until it must
            key = pd.factorize(key)[0]
        key = key * (int(column.max(initial=0)) + 1) + column
    key = pd.factorize(key)[0]
    samples = np.zeros(key.max(initial=-1) + 1, np.intp)
    samples[key] = np.arange(length)
    return key, samples


def text(values: Sequence[str | None], codes: Array) -> Any:
    """The string column `values[codes]`, built without a Python object for each row."""
    return pd.array(pa.array(values, pa.large_string()).take(codes), dtype="str")
