"""Read a turns table's columns as arrays, whatever their types and whichever are missing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from labkit.records import LabkitError

Array = NDArray[Any]
_BLOCK = 2**15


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
    return name in turns and not turns[name].isna().all()


def equals(turns: pd.DataFrame, name: str, value: object) -> Array:
    if name not in turns:
        return np.zeros(len(turns), bool)
    return (turns[name] == value).to_numpy(bool, na_value=False)


def has_word(turns: pd.DataFrame, name: str, word: str) -> Array:
    """The rows whose list in this column, joined by ", ", holds `word`."""
    if not is_used(turns, name):
        return np.zeros(len(turns), bool)
    codes, texts = numbered(turns[name])
    return np.array([word in text.split(", ") for text in texts], bool)[codes]


def clocks(turns: pd.DataFrame, otherwise: int) -> Array:
    """Each call's time in seconds since the epoch. A time with no zone is UTC."""
    if not is_used(turns, "time"):
        return np.full(len(turns), otherwise)
    try:
        times = pd.to_datetime(turns["time"].array, utc=True, format="ISO8601", cache=False)
    except (TypeError, ValueError):
        raise LabkitError("the column time must hold datetimes or ISO 8601 text") from None
    per_second = np.timedelta64(1, "s") // np.timedelta64(1, times.unit)
    return np.where(times.isna(), otherwise, times.asi8 // per_second)


def groups(turns: pd.DataFrame, names: Sequence[str]) -> list[tuple[dict[str, str], Array]]:
    """Each combination of these text columns, in lower case, with the positions of its rows."""
    factors: dict[str, tuple[Array, list[str]]] = {}
    for name in (name for name in names if is_used(turns, name)):
        # The model asked for is often the one that answered, and comparing is quicker than hashing.
        twins = (factors[other] for other in factors if _same(turns[name], turns[other]))
        factors[name] = next(twins, None) or numbered(turns[name])
    codes, samples = distinct([codes for codes, _ in factors.values()], len(turns))
    # numpy sorts 16-bit integers in linear time.
    order = np.argsort(codes.astype(np.min_scalar_type(len(samples))), kind="stable")
    words = [dict.fromkeys(names, "") for _ in samples]
    for name, (column, texts) in factors.items():
        for group, code in zip(words, column[samples], strict=True):
            group[name] = texts[code].lower()
    return list(zip(words, np.split(order, np.cumsum(np.bincount(codes))), strict=False))


def numbered(column: pd.Series) -> tuple[Array, list[str]]:
    """The distinct texts of a column, with "" for a missing one, and each row's place in them."""
    coded = pa.table({"text": column.astype("str")})[0].dictionary_encode("encode").combine_chunks()
    texts = [(value or "").strip() for value in coded.dictionary.to_pylist()]
    return coded.indices.to_numpy(), texts


def _same(one: pd.Series, other: pd.Series) -> bool:
    return bool(one.head(100).equals(other.head(100)) and one.equals(other))


def distinct(columns: Sequence[Array], length: int) -> tuple[Array, Array]:
    """Number the distinct rows of small whole numbers; also give one position of each."""
    key, span = np.zeros(length, np.int64), 1
    for column in columns:
        width = int(column.max(initial=0)) + 1
        if span * width >= 2**62:
            key, span = pd.factorize(key)[0], length
        key *= width
        key += column
        span *= width
    if span > length:
        key, span = pd.factorize(key)[0], length
    samples = np.full(span, -1)
    samples[key] = np.arange(length)
    used = samples >= 0
    return key if used.all() else (np.cumsum(used) - 1)[key], samples[used]


def text(values: Sequence[str | None], codes: Array) -> Any:
    """A column of strings, from the few that occur and each row's choice among them."""
    few = pa.array(values, pa.large_string())
    if len(codes) > _BLOCK and codes.min() == codes.max():  # then one block serves for all
        blocks = [few.take(codes[:_BLOCK])] * (len(codes) // _BLOCK + 1)
        return pd.array(pa.chunked_array(blocks)[: len(codes)], dtype="str")
    return pd.array(few.take(codes), dtype="str")
