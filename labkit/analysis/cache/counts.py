"""The same calls with other cache counts."""

import pandas as pd

from labkit.records.usage import INPUTS

LONG_WRITES = {"cache_write_1h": 3600, "cache_write_12h": 43200}  # lifetimes with their own rate


def recount(turns: pd.DataFrame, **counts: pd.Series) -> pd.DataFrame:
    """Replace counts, and drop the passes that they were the sum of."""
    whole = {name: values.astype(float).round().astype("Int64") for name, values in counts.items()}
    return turns.assign(**whole, passes=None)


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
