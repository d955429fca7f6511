"""Cache writes that a local server makes but does not report."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from labkit.billing.columns import Array, equals, numbers
from labkit.records import Call
from labkit.traffic import turns_of


def assume_cache_writes(turns: Iterable[Call] | pd.DataFrame) -> pd.DataFrame:
    """Count new prompt tokens as cache writes in the calls that report no writes.

    llama.cpp stores every prompt but reports only its hits. A vendor that charges for storing
    would bill the new tokens as writes, so this is the fair way to price such a run as its model.
    A call that reports no reads either shows no sign of a cache, and stays as it is.
    """
    table = turns_of(turns)
    cached = ~np.isnan(numbers(table, "input_uncached") + numbers(table, "cache_read"))
    silent = cached & np.isnan(numbers(table, "cache_write"))
    return _as_writes(table, silent | unreported_writes(table))


def unreported_writes(turns: pd.DataFrame) -> Array:
    """The calls whose new prompt tokens `bill(assume_writes=True)` counts as writes."""
    stores_every_prompt = equals(turns, "provider", "llama.cpp")
    reports_hits = ~np.isnan(numbers(turns, "cache_read"))
    reports_writes = numbers(turns, "cache_write") > 0
    has_new_tokens = numbers(turns, "input_uncached") > 0
    return np.logical_and(stores_every_prompt & reports_hits, has_new_tokens & ~reports_writes)


def with_local_writes(turns: pd.DataFrame) -> pd.DataFrame:
    rows = unreported_writes(turns)
    return _as_writes(turns, rows) if rows.any() else turns


def _as_writes(turns: pd.DataFrame, rows: Array) -> pd.DataFrame:
    new, written = numbers(turns, "input_uncached"), numbers(turns, "cache_write")
    return turns.assign(
        input_uncached=pd.array(np.where(rows, 0, new), "Int64"),
        cache_write=pd.array(np.where(rows, new, written), "Int64"),
    )
