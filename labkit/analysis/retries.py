"""What retries cost in the traffic, and what finishing a cut answer would."""

import pandas as pd

from labkit.analysis.timing.timeline import attempts_of
from labkit.billing import bill
from labkit.billing.bills import Calls
from labkit.billing.snapshots import SnapshotLike
from labkit.records import LabkitError
from labkit.traffic import turns_of


def retried_requests(turns: Calls) -> pd.DataFrame:
    """List the requests that took several attempts, those with the most first.

    `turns` is the traffic, its turns table or its bill. A row names the first attempt, and has the
    number of `attempts`, the `first_error`, whether the last attempt `failed` too, the `seconds` in
    all and those `waited` between attempts. Given a bill, `usd_billed_twice` is what the earlier
    attempts cost; it is missing if one of them may have been charged and has no price.
    """
    table = attempts_of(turns)
    table = table[table["request"].notna() & table.duplicated("request", keep=False)]
    table = table.sort_values(["time", "exchange"], kind="stable")
    last = ~table.duplicated("request", keep="last")
    usd = pd.Series(float("nan"), table.index)
    if "usd" in table:
        usd = table["usd"].fillna(table["usd_estimated"]).mask(table["price_basis"] == "failed", 0)
    ended = table["time"] + pd.to_timedelta(table["duration"], unit="s", errors="coerce")
    table = table.assign(usd=usd.mask(last, 0), ended=ended, failed=last & table["error"].notna())
    groups = table.groupby("request", sort=False)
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
    turns: Calls,
    *,
    snapshot: SnapshotLike = None,
    as_model: str | None = None,
    growth: float = 2.0,
) -> pd.DataFrame:
    """Price two ways to finish each answer that the output limit cut off.

    `turns` is the traffic or its turns table, and `snapshot` and `as_model` are as in `bill`. The
    whole answer is taken to be `growth` times as long as the cut one. A rerun (`usd_rerun`) pays
    for all of it again. A prefill (`usd_prefill`) sends the visible part back as input and pays for
    the rest, and for any reasoning again.
    """
    if not 1 < growth < 1e6:
        raise LabkitError(f"growth is the whole answer over the cut one, above 1; not {growth}")
    table = turns_of(turns).reset_index(drop=True)
    cut = table[table["finish"].isin(["length"]) & (table["output"].astype(float) > 0)]
    names = ["input_uncached", "cache_read", "cache_write", "reasoning", "output"]
    counts = cut.reindex(columns=names).astype(float)
    fresh, read, written, reasoning, output = (counts[name] for name in names)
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
