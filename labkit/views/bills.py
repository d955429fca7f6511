"""The billed turns that every notebook starts from, and charts of a bill."""

import numpy as np
import pandas as pd

from labkit.billing import assume_cache_writes, bill, bill_total
from labkit.billing.input_warnings import doubts
from labkit.billing.snapshots import SnapshotLike, load_snapshot
from labkit.views import privacy
from labkit.views.charts import COLOURS, chart, label, show
from labkit.views.lab import Lab
from labkit.views.page import formatted, say

STAND_IN = "claude-sonnet-5"
_AGENTS = ["claude-code", "codex", "gemini-cli", "opencode", "pi"]
_BARS = 60  # with more turns than this, a bar is the mean of several
_PARTS = {
    "usd_input": ("uncached input", "blue"),
    "usd_cache_read": ("cache reads", "sky"),
    "usd_cache_write": ("cache writes", "orange"),
    "usd_output": ("output", "green"),
    "usd_tools": ("tool fees", "pink"),
}


def priced(lab: Lab, snapshot: SnapshotLike = None, as_model: str | None = None) -> pd.DataFrame:
    """The lab's turns with their bill. It says what it assumed and what it left out.

    `attrs["as_model"]` holds the model that the calls were priced as, or None for their own.
    """
    snapshot = load_snapshot(snapshot)
    billed = bill(lab.turns, snapshot=snapshot, as_model=as_model)
    local = (billed["origin"] == "recorded") & (billed["price_basis"] == "no_price")
    if lab.is_default and not as_model and local.any():
        as_model = STAND_IN
        say(
            "The bundled calls ran on a local model, which has no price, so their counts are "
            "priced as **{model}**, a stand-in.",
            model=as_model,
        )
    elif as_model and len(billed):
        say(
            "The recorded counts are priced as **{model}**. That is an estimate: tokenisers count "
            "the same text differently, and vendors cache differently.",
            model=as_model,
        )
    if as_model:
        billed = bill(_with_writes(lab), snapshot=snapshot, as_model=as_model)
    billed.attrs["as_model"] = as_model
    _say_coverage(billed, as_model)
    for doubt in doubts(billed, snapshot):
        say("{doubt}", doubt=privacy.private(doubt))
    return billed


def _with_writes(lab: Lab) -> pd.DataFrame:
    local = lab.is_default | lab.turns["provider"].isin(["llama.cpp"])
    assumed = assume_cache_writes(lab.turns)
    moved = local & (assumed["input_uncached"] < lab.turns["input_uncached"]).fillna(False)
    if not moved.any():
        return lab.turns
    say(
        "llama.cpp reports cache hits but no cache writes. It stores every prompt, so the new "
        "prompt tokens of {n:#call} are billed as writes.",
        n=moved.sum(),
    )
    names = ("input_uncached", "cache_write")
    return lab.turns.assign(**{n: assumed[n].where(moved, lab.turns[n]) for n in names})


def _say_coverage(billed: pd.DataFrame, as_model: str | None) -> None:
    if billed.empty:
        return
    total = bill_total(billed)
    say(
        "Prices are those of snapshot `{snapshot}`, and cover {t.priced:,} of {t.calls:#call}. "
        "Estimated: {t.estimated:#call}"
        + (
            ", {t.usd_estimated:usd} more, {t.estimated_share:.1%} of the cost"
            * bool(total.estimated)
        )
        + ". Unpriced: {t.unpriced:#call}"
        + (", {t.unpriced_share:.1%}" * bool(total.unpriced))
        + (". Priced only in part: {t.partial:#call}" * bool(total.partial))
        + (". Failed, so not charged: {t.failed:#call}" * bool(total.failed))
        + ".",
        snapshot=billed["price_snapshot"].iloc[0],
        t=total,
    )
    unpriced = billed.loc[billed["price_basis"] == "no_price", "model"].dropna().value_counts()
    names = [as_model] if as_model else list(unpriced[unpriced > 0].index)
    if names and (billed["price_basis"] == "no_price").any():
        say(
            "No price is known for {names}{more}. To price a model, set `snapshot` to an overlay "
            "file with its rates, or set `as_model` to a listed one.",
            names=", ".join(names[:3]),
            more=f" and {len(names) - 3:,} more" if len(names) > 3 else "",
        )
    if billed["subscription"].any():
        say("Calls made under a subscription are shown at their API list-price equivalent.")
    elif billed["format"].isin(_AGENTS).any():
        say(
            "These are API list prices. The logs do not name the plan: under a subscription, read "
            "them as the API list-price equivalent, not as what was paid."
        )


def parts_chart(billed: pd.DataFrame, title: str, origin: str) -> None:
    """Each turn's cost, stacked by part, under a mark for what it would cost with no cache."""
    money = billed.sort_values("time", kind="stable")[[*_PARTS, "usd_no_cache"]].astype(float)
    size = -(-len(money) // _BARS)
    money = money.groupby(np.arange(len(money)) // size * size + 1).mean().fillna(0)
    axes = chart(title, x="Turn" + f" (means of {size:,})" * (size > 1), y="Dollars")
    bottom = money["usd_input"] * 0
    for column, (name, colour) in _PARTS.items():
        if money[column].any():
            axes.bar(
                money.index, money[column], 0.75 * size, bottom, label=name, fc=COLOURS[colour]
            )
            bottom = bottom + money[column]
    ends = money.index - 0.375 * size, money.index + 0.375 * size
    axes.hlines(money["usd_no_cache"], *ends, color="black", label="with no cache")
    axes.set_ylim(0, 1.08 * max(bottom.max(), money["usd_no_cache"].max()) or 1)
    show(axes, origin)


def price_chart(grid: pd.DataFrame, origin: str) -> None:
    """`labkit.price_grid`: a group of bars for each model, a bar for each snapshot."""
    models, dates = grid["model"].unique(), grid["snapshot"].unique()
    height = 1.4 + 0.17 * len(grid)
    axes = chart("The same counts at other prices", x="Dollars", y="Model", height=height, grid="x")
    for place, date in enumerate(dates):
        usd = grid[grid["snapshot"] == date].set_index("model")["usd"].reindex(models)
        rows = np.arange(len(models)) + (place - (len(dates) - 1) / 2) * 0.85 / len(dates)
        bars = axes.barh(rows, usd.fillna(0), 0.8 / len(dates), label=date)
        texts = [formatted(value, "usd") if value >= 0 else "not listed" for value in usd]
        axes.bar_label(bars, texts, padding=3, fontsize=8)
    axes.set_yticks(range(len(models)), [label(model) for model in models])
    axes.set_ylim(len(models) - 0.5, -0.5)
    axes.margins(x=0.14)
    show(axes, origin)


def group_chart(groups: pd.DataFrame, origin: str) -> None:
    """The dollars of the first ten rows of `labkit.spend_by`."""
    by, usd = groups.index.name, groups["usd"].dropna().head(10)
    if usd.empty:
        return
    height = 1.4 + 0.3 * len(usd)
    axes = chart(f"The bill by {by}", x="Dollars", y=by.capitalize(), height=height, grid="x")
    bars = axes.barh(range(len(usd)), usd, 0.65)
    axes.bar_label(bars, [formatted(value, "usd") for value in usd], padding=3)
    names = (privacy.name(key, by) if by in privacy.NAME_COLUMNS else key for key in usd.index)
    axes.set_yticks(range(len(usd)), [label(name) for name in names])
    axes.set_ylim(len(usd) - 0.4, -0.6)
    axes.margins(x=0.12)
    show(axes, origin)
