"""Calls with other token counts, from which a what-if is priced."""

from typing import Any

import pandas as pd

from labkit.records.usage import INPUTS

LONG_WRITES = {"cache_write_1h": 3600, "cache_write_12h": 43200}  # lifetimes with their own rate


def recount(turns: pd.DataFrame, **counts: pd.Series) -> pd.DataFrame:
    """Replace counts, and drop the passes that they were the sum of."""
    whole = {name: values.astype(float).round().astype("Int64") for name, values in counts.items()}
    return turns.assign(**whole, passes=None)


def with_cache_counts(turns: pd.DataFrame, counts: pd.DataFrame) -> pd.DataFrame:
    """The same prompts, with the cache reads and writes of a playback."""
    return recount(
        turns,
        input_uncached=(turns["input"] - counts[["read", "write"]].sum(axis=1)).clip(lower=0),
        cache_read=counts["read"],
        cache_write=counts["write"],
        **counts[list(LONG_WRITES)],
    )


def rescaled(turns: pd.DataFrame, scale: "float | pd.Series") -> pd.DataFrame:
    """The same calls as a tokeniser counts them that finds `scale` times as many tokens."""
    counts = turns[[*INPUTS, *LONG_WRITES, "output", "reasoning"]].astype(float)
    return recount(turns, **counts.mul(scale, axis=0))


def extra_calls(turns: pd.DataFrame, **counts: Any) -> pd.DataFrame:
    """For each turn, another call to its model, with these counts and no others."""
    others = turns.select_dtypes("Int64").columns.difference(["status", "requests"])
    blank = turns.assign(**dict.fromkeys(others, pd.Series(0, turns.index, "Int64")))
    return recount(blank, **pd.DataFrame(counts, turns.index))


def with_hits(turns: pd.DataFrame, tokens: pd.Series) -> pd.DataFrame:
    """Read `tokens` more from the cache, and write, then send uncached, as many fewer."""
    uncached, read, write = (turns[name].astype(float) for name in INPUTS)
    unwritten = tokens.clip(upper=write.fillna(0))
    left = 1 - (unwritten / write).fillna(0)
    return recount(
        turns,
        input_uncached=(uncached - tokens + unwritten).clip(lower=0),
        cache_read=read.fillna(0) + tokens,
        cache_write=write - unwritten,
        **{name: turns[name].astype(float) * left for name in LONG_WRITES},
    )


def replaced(run: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """`run` with these rows in place of those with the same labels."""
    return pd.concat([run.drop(rows.index), rows]).sort_index() if len(rows) else run
