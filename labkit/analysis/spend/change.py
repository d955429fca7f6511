"""The change in a bill between two periods, split into causes that add up to it.

It starts from the earlier period's average call, and changes one thing at a time to match the later
period: the number of calls, the models, the prompt size and so on. Each cause gets the dollars that
its step adds, and the last step reaches the real bill.
"""

from typing import NamedTuple

import pandas as pd

from labkit.analysis.spend.totals import group_keys, spend_by
from labkit.billing.bills import Calls, billed_of
from labkit.billing.columns import equals
from labkit.billing.quantities import PARTS
from labkit.billing.totals import calls_in, left_out
from labkit.records.card import card
from labkit.records.labels import value_label
from labkit.records.usage import INPUTS, hit_rate
from labkit.records.words import dollars, percent
from labkit.traffic.period import utc_times

DOLLARS, TOKENS = list(PARTS), list(PARTS.values())
CAUSES = ["call count", "model mix", "prompt size", "cache hits", "output", "rates", "tool fees"]
_DROP = 0.3  # a smaller fall in the share of input from the cache is not worth naming
_SHARED = 0.1  # of the cost, in projects that both periods have, for them to be comparable
_OTHER_PROJECTS = "Those periods cover different projects, so they do not show a trend."
_ENOUGH = 50  # calls on each side of such a fall


class SpendChange(NamedTuple):
    """Why a bill changed between two periods, from `spend_change`.

    `usd_before` and `usd_after` are the two bills; one is NaN if none of its calls has a price.
    `causes` has a row for each cause, with the `usd` that it added and a `measure` of it `before`
    and `after`. `groups` splits the same dollars by session, or by whatever `by` named. `unpriced`
    counts the calls that are in neither bill.
    """

    usd_before: float
    usd_after: float
    causes: pd.DataFrame
    groups: pd.DataFrame
    unpriced: int

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        steps = {"before": self.usd_before, **self.causes["usd"], "after": self.usd_after}
        fields = [(value_label("cause", name), dollars(usd)) for name, usd in steps.items()]
        return card(main_cause(self), fields)


class CacheDrop(NamedTuple):
    format: str  # of the agent or source whose input stopped coming from the cache
    day: str
    before: float  # the share of its input that came from the cache
    after: float


def main_cause(change: SpendChange) -> str:
    """A sentence such as "The cost rose 31%, mainly because there were more calls"."""
    if not (change.usd_before > 0 and change.usd_after > 0):
        return "The two periods cannot be compared, since one has no priced call."
    if doubts := change.causes.attrs.get("doubts"):
        return str(doubts)
    growth = change.usd_after / change.usd_before - 1
    if abs(growth) < 0.005:
        return "The cost hardly changed."
    verb, steps = "rose" if growth > 0 else "fell", change.causes["usd"] * growth
    if "no price" in steps:  # more calls that all lack a price raise one and lower the other
        pair = steps[["call count", "no price"]]
        steps[pair.index] = pair.clip(upper=pair.sum()) if pair.min() < 0 else pair
    because = value_label(f"bill_{verb}", str(steps.idxmax()))
    return f"The cost {verb} {percent(abs(growth))}, mainly because {because}."


def cache_drop(billed: pd.DataFrame, tz: str) -> CacheDrop | None:
    """The day from which one agent's input came much less from the cache, if there is one."""
    found = []
    for format, days in spend_by(billed, ["format", "day"], tz=tz).dropna().groupby("format"):
        sums = days[["prompt", "calls"]].assign(read=days["prompt"] * days["hit_rate"])
        earlier = sums.cumsum().shift()
        later = sums.sum() - earlier
        before, after = (each["read"] / each["prompt"] for each in (earlier, later))
        # Score each day as the change point, by the variance that a split there would explain.
        fit = earlier["prompt"] * later["prompt"] / sums["prompt"].sum() * (before - after) ** 2
        clear = (before - after > _DROP) & (earlier["calls"].clip(upper=later["calls"]) >= _ENOUGH)
        if clear.any():
            at = fit[clear].idxmax()
            drop = CacheDrop(str(format), f"{at[1].day} {at[1]:%b %Y}", before[at], after[at])
            found.append((fit[at], drop))
    return max(found)[1] if found else None


def spend_change(before: Calls, after: Calls, *, by: str = "session") -> SpendChange:
    """Why the bill `after` is larger or smaller than the bill `before`, as a `SpendChange`.

    Both are tables from `bill`, such as the two from `periods`. `by` is the column whose groups
    the change is also split by.

    Calls with no price count in "call count", at the earlier average. The cause "no price" then
    takes them out again, so that they never look like a saving.
    """
    before, after = billed_of(before), billed_of(after)
    old, new = _totals(before, by), _totals(after, by)
    # With nothing to compare with, the later calls are their own baseline: all is call count.
    base, latest = (t.groupby(level="model").sum() for t in (new if old.empty else old, new))
    rates = _rates(base, latest)
    average = base["usd"].sum() / (base["calls"].sum() or 1)
    # The earlier period's own steps sum to zero. Taking them off leaves an unchanged session at
    # zero, however far it is from the average.
    groups = _steps(new, _expected_calls(base, latest), rates, average).sub(
        _steps(old, _expected_calls(base, base), rates, average), fill_value=0
    )
    measures = _measures(old, new)
    if not (old["fees"].any() or new["fees"].any()):
        groups = groups.drop(columns="tool fees")
    unpriced = [left_out(t).groupby(group_keys(t, by)).sum() for t in (before, after)]
    counts = [int(each.sum()) for each in unpriced]
    if any(counts):
        hidden = unpriced[1].sub(unpriced[0], fill_value=0) * average
        groups = groups.reindex(groups.index.union(hidden.index), fill_value=0.0)
        groups["no price"] = 0 - hidden.reindex(groups.index, fill_value=0)
        groups["call count"] -= groups["no price"]
        measures.loc["call count", ["before", "after"]] += counts
        measures.loc["no price"] = ["calls with no price", *counts]
    causes = pd.DataFrame({"usd": groups.sum()}).rename_axis("cause").join(measures)
    causes.attrs["periods"] = [_ends(before), _ends(after)]
    causes.attrs["doubts"] = _doubts(before, after)
    causes.attrs["comparable"] = causes.attrs["doubts"] != _OTHER_PROJECTS
    was, now = _bills(old, unpriced[0], groups.index), _bills(new, unpriced[1], groups.index)
    change = now.fillna(0) - was.fillna(0)  # in the priced calls, which the causes add up to
    sums = pd.DataFrame({"usd_before": was, "usd_after": now, "usd_change": change})
    groups = sums.join(groups).sort_values("usd_change", key=abs, ascending=False, kind="stable")
    usd_before = old["usd"].sum(min_count=int(counts[0] > 0))
    usd_after = new["usd"].sum(min_count=int(counts[1] > 0))
    return SpendChange(usd_before, usd_after, causes, groups.rename_axis(by), sum(counts))


def _doubts(before: pd.DataFrame, after: pd.DataFrame) -> str:
    """Why it would mislead to give the change as a percentage with a cause, or else ""."""
    both = before, after
    old, new = (t["usd"].groupby(group_keys(t, "project")).sum() for t in both)
    shared = old.filter(new.index).sum() + new.filter(old.index).sum()
    if shared < _SHARED * (old.sum() + new.sum()):
        return _OTHER_PROJECTS
    old_plan, new_plan = (t.loc[equals(t, "subscription", True), "usd"].sum() for t in both)
    change = new.sum() - old.sum()
    if change and (new_plan - old_plan) / change > 0.5:
        return "A subscription covers most of the difference."
    return ""


def _ends(billed: pd.DataFrame) -> list[str]:
    """A period's first and last day, or else the times of its first and last call."""
    times = utc_times(billed)
    return billed.attrs.get("days") or [str(times.min()), str(times.max())]


def _bills(totals: pd.DataFrame, unpriced: pd.Series, groups: pd.Index) -> pd.Series:
    """Each group's dollars: zero if it made no call, and missing if none of its calls is priced."""
    usd = totals["usd"].groupby(level=0).sum().reindex(groups)
    return usd.mask(usd.isna() & (unpriced.reindex(groups, fill_value=0) == 0), 0)


def _totals(billed: pd.DataFrame, by: str) -> pd.DataFrame:
    """The priced calls' counts and dollars, by group and model."""
    keys = [group_keys(billed, by).rename("group"), group_keys(billed, "priced_as").rename("model")]
    rows = billed[[*TOKENS, *DOLLARS, "usd_tools", "usd"]].astype(float)
    rows = rows.assign(calls=calls_in(billed).clip(lower=1)).rename(columns={"usd_tools": "fees"})
    return rows.set_index(keys).dropna(subset="usd").groupby(level=["group", "model"]).sum()


def _rates(base: pd.DataFrame, latest: pd.DataFrame) -> pd.DataFrame:
    """Each model's price for a token of each kind: in the earlier period, or else in the later."""
    earlier, later = (
        t[DOLLARS].set_axis(TOKENS, axis=1) / t[TOKENS].where(t[TOKENS] > 0) for t in (base, latest)
    )
    rates = earlier.combine_first(later)
    # A model that never reads or writes a cache would bill those tokens as plain input.
    plain = rates[["input_uncached", "cache_write", "cache_read"]].bfill(axis=1).iloc[:, 0]
    return rates.fillna(dict.fromkeys(INPUTS, plain)).fillna(0)


def _expected_calls(base: pd.DataFrame, latest: pd.DataFrame) -> pd.DataFrame:
    """Each later model's average call, if nothing had changed but the choice of model.

    A model that gains a share of the calls is assumed to take them over, at the same size, from the
    models that lose it.
    """
    was, now = (t["calls"] / t["calls"].sum() for t in (base, latest))
    was, now = was.align(now, fill_value=0)
    kept = was.clip(upper=now)
    shapes = base[[*TOKENS, "fees"]].div(base["calls"], axis=0).reindex(was.index, fill_value=0)
    moved = shapes.mul(was - kept, axis=0).sum() / ((was - kept).sum() or 1)
    gained = pd.DataFrame({kind: (now - kept) * size for kind, size in moved.items()})
    return (shapes.mul(kept, axis=0) + gained).div(now, axis=0)


def _steps(
    totals: pd.DataFrame, expected: pd.DataFrame, rates: pd.DataFrame, average: float
) -> pd.DataFrame:
    """The dollars that each cause adds for each group, from nothing up to its real bill."""
    models = totals.index.get_level_values("model")
    rates = rates.reindex(models).set_axis(totals.index)
    usual = expected.reindex(models).set_axis(totals.index).mul(totals["calls"], axis=0)
    as_usual, as_is = usual[TOKENS] * rates, totals[TOKENS] * rates
    usual_prompt, real_prompt = as_usual[INPUTS].sum(axis=1), as_is[INPUTS].sum(axis=1)
    growth = totals[INPUTS].sum(axis=1) / usual[INPUTS].sum(axis=1)
    resized = (usual_prompt * growth).fillna(real_prompt)
    levels = [
        totals["calls"] * average,
        usual_prompt + as_usual["output"] + usual["fees"],
        resized + as_usual["output"] + usual["fees"],
        real_prompt + as_usual["output"] + usual["fees"],
        real_prompt + as_is["output"] + usual["fees"],
        totals["usd"] - totals["fees"] + usual["fees"],
        totals["usd"],
    ]
    steps = {c: b - a for c, a, b in zip(CAUSES, [0, *levels], levels, strict=False)}
    return pd.DataFrame(steps).groupby(level="group").sum()


def _measures(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """A figure for each cause in each period, for a reader to check the split against."""
    calls = [t["calls"].groupby(level="model").sum() for t in (old, new)]
    shares = [100 * each / each.sum() for each in calls]
    gains = shares[1].sub(shares[0], fill_value=0)
    riser = gains.idxmax() if len(gains) else "any model"
    columns = {}
    for period, totals, share in zip(("before", "after"), (old, new), shares, strict=True):
        sums = totals.sum()
        count, prompt = sums["calls"] or float("nan"), sums[INPUTS].sum() or float("nan")
        columns[period] = {
            "calls": sums["calls"],
            f"% of calls to {riser}": share.get(riser, 0),
            "prompt tokens a call": prompt / count,
            "% of prompt from cache": 100 * hit_rate(sums.to_frame().T).item(),
            "output tokens a call": sums["output"] / count,
            None: None,  # no one figure stands for all the rates
            "$ of fees per 1,000 calls": 1000 * sums["fees"] / count,
        }
    return pd.DataFrame(columns, dtype=float).reset_index(names="measure").set_axis(CAUSES)
