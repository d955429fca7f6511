"""Why two figures differ: two snapshots, two bills, or a bill and the provider's own."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from labkit.billing.basis import agrees, is_own_estimate, rounding, stated_charges
from labkit.billing.bills import Calls, billed_of
from labkit.billing.columns import numbers
from labkit.billing.listings import Listing, Situation, listing_for, seconds
from labkit.billing.matching import ROUTERS
from labkit.billing.prices import DAY, RATES, window
from labkit.billing.quantities import PARTS
from labkit.billing.snapshots import SnapshotLike, load_snapshot
from labkit.records import LabkitError

_MONDAY = 4 * DAY


def diff_snapshots(before: SnapshotLike, after: SnapshotLike) -> pd.DataFrame:
    """The rates that differ between two snapshots, each as in force on its own date.

    `before` and `after` are dates, files or lists, as for `load_snapshot`. The result has a row
    for each `provider`, `model`, `case` (standard, a tier, peak hours or long prompts) and `rate`,
    with its dollars `before` and `after`. NaN is a rate that one side does not list.
    """
    pair = load_snapshot(before), load_snapshot(after)
    days = [seconds(snapshot.date) for snapshot in pair]
    names = {(entry.provider, entry.id.lower()) for s in pair for entry in s.index.entries}
    names |= {
        (p.strip("*"), m) for s in pair for r in s.overlay for p, m in r.names() if "*" not in m
    }
    rows = []
    for provider, model in sorted(names):
        listings = [listing_for(snapshot, provider, model) for snapshot in pair]
        for case, at in dict(case for each in listings for case in _cases(each)).items():
            old, new = (
                each.quote(at._replace(day=d)).rates for each, d in zip(listings, days, strict=True)
            )
            rows += [
                (provider, model, case, rate, old.get(rate), new.get(rate))
                for rate in RATES
                if f"{old.get(rate, -1):.9g}" != f"{new.get(rate, -1):.9g}"
            ]
            if not (old and new):
                break  # the standard rates are enough to show a model that came or went
    table = pd.DataFrame(rows, columns=["provider", "model", "case", "rate", "before", "after"])
    return table.astype({"before": float, "after": float})


def _cases(listing: Listing) -> Iterator[tuple[str, Situation]]:
    """A name and a sample situation for each of a model's prices: standard, batch, peak hours..."""
    yield "standard", Situation(0, _MONDAY)
    for step in listing.prices + listing.overlay:
        words = [*step.tier[:1], *step.hours[:1]]
        if step.above:
            words.append(f"above {step.above:,}")
        clock = _MONDAY + (window(step.hours[0])[0] if step.hours else 0)
        if words:
            size, tier = (step.above or 0) + 1, "".join(step.tier[:1])
            yield ", ".join(words), Situation(0, clock, size, tier)


def compare_bills(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """The change between two bills of the same turns, by model and part, largest first.

    `before` and `after` are tables from `bill`, made with other prices or another model.
    Rates are the dollars paid per million tokens. `usd_change` adds up to the difference over the
    calls that both bills price. Calls that only one prices come last, with no `usd_change` and no
    name on the other side.
    """
    if not before.index.equals(after.index):
        raise LabkitError("the two bills must be of the same turns")
    sides = {"before": billed_of(before), "after": billed_of(after)}
    names = {f"model_{k}": b["priced_as"].where(b["usd"].notna()).array for k, b in sides.items()}
    tables = []
    for part, count in (PARTS | {"usd_tools": ""}).items():  # fees have no tokens
        figures = {
            f"{what}_{side}": numbers(billed, column)
            for side, billed in sides.items()
            for what, column in (("tokens", count), ("usd", part))
        }
        sums = pd.DataFrame(names | figures).groupby(list(names), dropna=False).sum(min_count=1)
        tables.append(sums.reset_index().assign(part=part.removeprefix("usd_")))
    table = pd.concat(tables, ignore_index=True)
    for side in sides:
        table[f"rate_{side}"] = 1e6 * table[f"usd_{side}"] / table[f"tokens_{side}"]
    change = table["usd_after"].fillna(0) - table["usd_before"].fillna(0)
    table["usd_change"] = change.where(table[list(names)].notna().all(axis=1))
    table = table[change.abs() > 1e-12].rename(columns={"tokens_after": "tokens"})
    shown = [*names, "part", "tokens", "rate_before", "rate_after", "usd_change"]
    return table.sort_values(
        "usd_change", key=abs, ascending=False, kind="stable", ignore_index=True
    )[shown]


def reconcile(billed: Calls) -> pd.DataFrame:
    """Check a bill against the costs that its source states.

    `billed` is the table from `bill`, or traffic. The result has the calls that state a cost, with
    `usd_charged`, whether `usd` `agrees` within 1%, and if not, the likely reason in `why`. An
    agent's own figure is in `usd_own_estimate` instead. A call with no price does not agree.
    """
    table = billed_of(billed)
    rows = table[~np.isnan(stated_charges(table))]
    usd, charged = numbers(rows, "usd"), stated_charges(rows)
    agreed = agrees(usd, charged, rounding(rows))
    own = is_own_estimate(rows)
    causes = {  # the first that holds is given
        "": agreed,
        "labkit could not price it": np.isnan(usd),
        "the source's figure is the agent's own estimate, from other prices": own,
        "nothing was charged": charged == 0,
        "the bill lacks a rate or a count": rows["price_basis"] == "partial",
        "a router's rates vary with the host that it chose, and over time": (
            rows["priced_as"].str.split("/").str[0].isin(ROUTERS)
        ),
        "the fees differ": (usd > charged) & (usd - charged <= rows["usd_tools"]),
        "the provider is a guess, and may resell at other rates": rows["provider_guessed"],
        "the model matched loosely": rows["price_loose"],
    }
    why = np.select(list(causes.values()), list(causes), "other rates or fees were applied")
    return rows.assign(usd_charged=np.where(own, np.nan, charged), agrees=agreed, why=why)
