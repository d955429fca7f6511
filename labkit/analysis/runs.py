"""Price one run with several models and price lists, or compare the costs of several runs."""

from collections.abc import Iterable, Sequence

import pandas as pd

from labkit.analysis.spend.totals import group_keys
from labkit.billing import bill, load_snapshot
from labkit.billing.bills import Calls, billed_of
from labkit.billing.snapshots import Snapshot, SnapshotLike
from labkit.billing.totals import calls_in, left_out
from labkit.traffic import turns_of
from labkit.traffic.derived import remembered
from labkit.traffic.threads.table import thread_calls


def price_grid(
    turns: Calls, models: Iterable[str | None], *, snapshots: Iterable[SnapshotLike] = ()
) -> pd.DataFrame:
    """What the same calls would cost with each of several models and price lists.

    `turns` is traffic or a turns table. `models` are names, where None keeps the models that ran.
    `snapshots` are as for `bill`, by default all the bundled ones. Token counts are not rescaled.

    The result has a row for each `model` and `snapshot`, with `usd` and the number of `unpriced`
    calls. A model that a snapshot lacks has no `usd`, even if a similar name is listed.
    """
    lists = tuple(map(load_snapshot, snapshots)) or tuple(load_snapshot().others())
    return remembered(turns, _grid, tuple(models), lists, keep=pd.DataFrame).copy()


def _grid(calls: Calls, models: Sequence[str | None], lists: Sequence[Snapshot]) -> pd.DataFrame:
    rows, turns = [], turns_of(calls)
    for prices in lists:
        for model in models:
            billed = bill(turns, snapshot=prices, as_model=model, on=prices.date)
            usd, unpriced = billed["usd"].sum(min_count=1), left_out(billed)
            usd = None if model and billed["price_loose"].any() else usd
            rows.append((model or "as it ran", str(prices.date), usd, unpriced.sum()))
    return pd.DataFrame(rows, columns=["model", "snapshot", "usd", "unpriced"]).astype(
        {"usd": float}
    )


def compare_runs(billed: Calls) -> pd.DataFrame:
    """A row for each session or file of a bill, most expensive first, with what shaped its cost.

    `billed` is the table from `bill`, or traffic. In the result:

    turns: the session's calls. `unpriced` counts those that `usd` leaves out.
    last_prompt: the tokens in its last call's prompt.
    resent: how many times each part of the history was sent, on average.
    overestimate: how many times higher the cost would be with no cache.
    """
    turns = thread_calls(billed_of(billed)).turns
    prompt = turns["input"].astype(float).where(turns["turn"].notna())
    counted, streamed = turns["reasoning"].astype(float), turns["thinking_time"]
    rows = turns[["time", "input", "usd", "usd_output", "usd_no_cache"]].assign(
        calls=calls_in(turns),
        unpriced=left_out(turns),
        prompt=prompt,
        largest=prompt.where(prompt.groupby(turns["conversation"]).rank("first", False) == 1),
        thought=((counted > 0) | (streamed > 0)).astype("boolean"),
    )
    # A source that never counts reasoning apart cannot show that there was none.
    rows["thought"] = rows["thought"].where(counted.notna() | streamed.notna())
    runs = rows.sort_values("time", kind="stable").groupby(group_keys(turns, "session"))
    summed = runs[["input", "prompt", "largest", "usd", "usd_output", "usd_no_cache"]]
    table = runs.agg(
        turns=("calls", "sum"), thinking=("thought", "max"), unpriced=("unpriced", "sum")
    )
    table = table.join(summed.sum(min_count=1).astype(float))
    table["resent"] = table.pop("prompt") / table.pop("largest").replace(0, float("nan"))
    table.insert(4, "last_prompt", runs["prompt"].last())
    table["overestimate"] = table["usd_no_cache"] / table["usd"]
    table["output_share"] = table["usd_output"] / table["usd"]
    return table.sort_values("usd", ascending=False, kind="stable")
