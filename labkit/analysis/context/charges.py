"""Price a layout's spans: a prompt's first tokens are cache reads, then writes, then the rest."""

import numpy as np
import pandas as pd

from labkit.analysis.context.content import Floats, sum_by
from labkit.analysis.context.layout import Layout

# In the order in which they stand in a prompt, each count with its part of the bill.
ZONES = {"cache_read": "usd_cache_read", "cache_write": "usd_cache_write"}
ZONES["input_uncached"] = "usd_input"


def known(table: pd.DataFrame, column: str) -> Floats:
    return np.nan_to_num(table[column].to_numpy(float, na_value=np.nan)).clip(0)


def carrying_costs(layout: Layout, billed: pd.DataFrame, pieces: int) -> Floats:
    """What each piece cost in all the prompts that held it."""
    edges, bounds = _places(layout, billed)
    dollars = np.array([known(billed, part) for part in ZONES.values()])
    lengths = np.diff(bounds, axis=0)
    rates = np.divide(dollars, lengths, out=np.zeros_like(dollars), where=lengths > 0)
    # Along the spans, a token's price rises where a call's zone starts and falls where it ends.
    at = np.concatenate([[0], bounds[:-1].ravel(), bounds[1:].ravel()])
    by_place = np.argsort(at, kind="stable")
    at, price = at[by_place], np.cumsum(np.concatenate([[0], *rates, *-rates])[by_place])
    paid_up_to = np.append(0, np.cumsum(price[:-1].clip(0) * np.diff(at)))
    return sum_by(layout.piece, np.diff(np.interp(edges, at, paid_up_to)), pieces)


def tokens_held(layout: Layout, billed: pd.DataFrame, shares: Floats) -> pd.DataFrame:
    """For each call, how many of its three input counts are made of these shares of the pieces."""
    edges, bounds = _places(layout, billed)
    held_up_to = np.append(0, np.cumsum(layout.tokens * shares[layout.piece]))
    held = np.diff(np.interp(bounds, edges, held_up_to), axis=0)
    return pd.DataFrame(dict(zip(ZONES, held, strict=True)), index=billed.index)


def _places(layout: Layout, billed: pd.DataFrame) -> tuple[Floats, Floats]:
    """Where each span starts and ends, and the four bounds of each call's zones, in tokens."""
    edges = np.append(0, np.cumsum(layout.tokens))
    counts = [known(billed, count) for count in ZONES]
    return edges, np.cumsum([edges[layout.first], *counts], axis=0)
