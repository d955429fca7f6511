"""Calls that made several passes (Anthropic's `iterations`), each at its own model's rates."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from labkit.billing.basis import Gap
from labkit.billing.charges import PARTS, Charges
from labkit.billing.columns import Array, is_used, numbers
from labkit.billing.quantities import TOKENS
from labkit.billing.quotes import RATED_BY
from labkit.records import LabkitError, Pass


def passes_of(turns: pd.DataFrame) -> pd.DataFrame | None:
    """A turns table with a row for each such pass, indexed by the position of its call."""
    found = list(_listed(turns)) if is_used(turns, "passes") else []
    if not found:
        return None
    own = pd.DataFrame(found).set_index("row")
    calls = turns.iloc[own.index].set_axis(own.index)
    passes = calls.filter([*RATED_BY, "time"]).assign(**own.drop(columns="model"))
    passes["model"] = own["model"].astype(object).where(own["model"].notna(), calls.get("model"))
    # A what-if that edits a call's counts leaves its passes stale, and the counts then stand.
    summed = own[list(TOKENS)].astype(float).groupby("row").transform("sum").to_numpy()
    stated = np.column_stack([np.fmax(numbers(calls, name), 0) for name in TOKENS])
    return passes[(summed == stated).all(axis=1)]


def _listed(turns: pd.DataFrame) -> Iterator[dict[str, Any]]:
    rows = np.flatnonzero(turns["passes"].notna())
    texts = turns["passes"].iloc[rows].astype("str")
    several = texts.str.contains(r'(?s)"kind".*"kind"').to_numpy(bool)
    for row, text in zip(rows[several], texts[several], strict=True):
        try:
            passes = msgspec.json.decode(text, type=list[Pass])
        except ValueError as error:
            place = turns.index[row]
            raise LabkitError(f"the column passes is broken at {place!r}: {error}") from None
        fell_back = any(each.kind == "fallback_message" for each in passes)
        for each in passes:
            counts = {name: getattr(each.usage, name) for name in (*TOKENS, "cache_write_1h")}
            # In a chain of fallbacks, an attempt with no output was a refusal.
            attempt = fell_back and each.kind in ("message", "fallback_message")
            finish = "refusal" if attempt else None
            yield {"row": row, "model": each.model, "finish": finish} | counts


def add_passes(calls: Charges, rows: pd.Index, passes: Charges, loose: Array) -> None:
    """Replace the token charges of the calls at `rows` with the sum of their passes'."""
    money, each = calls.money, pd.DataFrame(passes.money, index=rows)
    each = each[~np.isnan(money["usd"][rows])]  # an unpriced call stays unpriced
    sums = each.groupby("row").sum(min_count=1)
    summed = sums.index.to_numpy(np.intp)
    fees = np.fmax(money["usd_tools"][summed], 0)
    for part in PARTS:
        money[part][summed] = sums[part]
    money["usd"][summed] = sums[list(PARTS)].sum(axis=1) + fees
    money["usd_no_cache"][summed] = sums["usd_no_cache"] + fees
    money["usd_estimated"][summed] = sums["usd_estimated"].add(
        money["usd_estimated"][summed], fill_value=0
    )
    calls.loose_pass[rows[loose]] = True
    short = np.isin(np.arange(len(money["usd"])), each.index[each["usd"].isna()])
    calls.gaps.append(Gap("no price for a pass", "more", short))
