"""What failures and retries cost in real traffic."""

from collections.abc import Iterable
from typing import TypeAlias

import pandas as pd

from labkit.billing import bill
from labkit.billing.snapshots import SnapshotLike
from labkit.records import Call, LabkitError
from labkit.threads.table import thread_calls
from labkit.traffic import turns_of

Turns: TypeAlias = pd.DataFrame | Iterable[Call]


def _table(turns: Turns) -> pd.DataFrame:
    return turns_of(turns).reset_index(drop=True)


def retried_requests(turns: Turns) -> pd.DataFrame:
    """A row for each request that took several attempts, those with the most first.

    `usd_billed_twice` is what its earlier attempts cost, estimates included, where the table has
    been through `bill`. It is missing if any of them may have been charged and has no price.
    """
    threads, keys = thread_calls(turns), ["request"]
    table = threads.turns.assign(request=threads.table["request"]).dropna(subset=keys)
    table = table[table.duplicated(keys, keep=False)]
    table = table.sort_values(["time", "exchange"], kind="stable")
    last = ~table.duplicated(keys, keep="last")
    usd = pd.Series(float("nan"), table.index)
    if "usd" in table:
        usd = table["usd"].fillna(table["usd_estimated"]).mask(table["price_basis"] == "failed", 0)
    ended = table["time"] + pd.to_timedelta(table["duration"], unit="s", errors="coerce")
    table = table.assign(usd=usd.mask(last, 0), ended=ended, failed=last & table["error"].notna())
    groups = table.groupby(keys, sort=False)
    requests = groups.agg(
        source=("source", "first"),
        attempt_group=("attempt_group", "first"),
        exchange=("exchange", "first"),
        attempts=("exchange", "size"),
        first_error=("error", "first"),
        failed=("failed", "any"),
    )
    span = groups["ended"].last(skipna=False) - groups["time"].first()
    requests["seconds"] = span.dt.total_seconds()
    requests["waited"] = (requests["seconds"] - groups["duration"].sum(skipna=False)).clip(lower=0)
    requests["usd_billed_twice"] = groups["usd"].sum(skipna=False)
    return requests.reset_index(drop=True).sort_values("attempts", ascending=False, kind="stable")


def rerun_or_prefill(
    turns: Turns, *, snapshot: SnapshotLike = None, as_model: str | None = None, growth: float = 2.0
) -> pd.DataFrame:
    """The cost of finishing each answer that the token limit cut, in each of two ways.

    The whole answer is taken to be `growth` times what was generated. A rerun buys all of it. A
    prefill sends the visible part back as input and buys the rest, with any reasoning again.
    """
    if not 1 < growth < 1e6:
        raise LabkitError(f"growth is the whole answer over the cut one, above 1; not {growth}")
    table = _table(turns)
    cut = table[table["finish"].isin(["length"]) & (table["output"].astype(float) > 0)]
    counts = cut.reindex(columns=["input_uncached", "cache_read", "cache_write", "reasoning"])
    fresh, read, written, reasoning = (counts[name].astype(float) for name in counts)
    output = cut["output"].astype(float)
    visible, whole = (output - reasoning.fillna(0)).clip(lower=0), (output * growth).round()
    # Either way, the second request reads what the first one wrote to the cache.
    again = cut.assign(cache_read=read.add(written, fill_value=0), cache_write=0.0)
    ways = {
        "usd_cut": cut,
        "usd_rerun": again.assign(output=whole),
        "usd_prefill": again.assign(input_uncached=fresh + visible, output=whole - visible),
    }
    usd = {k: bill(rows, snapshot=snapshot, as_model=as_model)["usd"] for k, rows in ways.items()}
    result = cut.filter(["source", "exchange", "model", "output"]).assign(**usd)
    return result.assign(usd_saved=result["usd_rerun"] - result["usd_prefill"])
