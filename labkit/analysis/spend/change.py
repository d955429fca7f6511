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
from labkit.records.usage import INPUTS, hit_rate, whole_input
from labkit.records.words import dollars, percent
from labkit.traffic.period import utc_times

DOLLARS, TOKENS = list(PARTS), list(PARTS.values())
_DROP = 0.3  # a smaller fall in the share of input from the cache is not worth naming
_SHARED = 0.1  # of the cost, in projects that both periods have, for them to be comparable
_OTHER_PROJECTS = "Those periods cover different projects, so they do not show a trend."
_LIKE_LENGTH = 0.12  # by which two periods' lengths may differ, as February's and March's do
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
    old, new = _Period(billed_of(before), by), _Period(billed_of(after), by)
    # With nothing to compare with, the later calls are their own baseline: all is call count.
    base = new.models if old.models.empty else old.models
    rates = _rates(base, new.models)
    average = base["usd"].sum() / (base["calls"].sum() or 1)
    # The earlier period's own steps sum to zero. Taking them off leaves an unchanged session at
    # zero, however far it is from the average.
    steps = _steps(new, base, rates, average).sub(_steps(old, base, rates, average), fill_value=0)
    if not (old.models["fees"].any() or new.models["fees"].any()):
        steps = steps.drop(columns="tool fees")
    if unpriced := int(old.unpriced.sum() + new.unpriced.sum()):
        unbilled = new.unpriced.sub(old.unpriced, fill_value=0) * average
        steps = steps.reindex(unbilled.index, fill_value=0.0).assign(**{"no price": 0 - unbilled})
        steps["call count"] += unbilled

    causes = steps.sum().to_frame("usd").rename_axis("cause").join(_measures(old, new))
    doubts = _doubts(old.billed, new.billed)
    causes.attrs = {"periods": [old.ends, new.ends], "doubts": doubts}
    causes.attrs["comparable"] = doubts != _OTHER_PROJECTS
    was, now = (each.groups.reindex(steps.index, fill_value=0) for each in (old, new))
    change = now.fillna(0) - was.fillna(0)  # in the priced calls, which the causes add up to
    groups = pd.DataFrame({"usd_before": was, "usd_after": now, "usd_change": change}).join(steps)
    groups = groups.sort_values("usd_change", key=abs, ascending=False, kind="stable")
    return SpendChange(old.usd, new.usd, causes, groups.rename_axis(by), unpriced)


class _Period:
    """One of the two bills, summed in the ways that the comparison needs."""

    def __init__(self, billed: pd.DataFrame, by: str) -> None:
        self.billed, times = billed, utc_times(billed)
        # Its first and last day, or else the times of its first and last call.
        self.ends = billed.attrs.get("days") or [str(times.min()), str(times.max())]
        group, model = group_keys(billed, by).rename("group"), group_keys(billed, "priced_as")
        rows = billed[[*TOKENS, *DOLLARS, "usd"]].assign(fees=billed["usd_tools"]).astype(float)
        rows["calls"] = calls_in(billed).clip(lower=1)
        # The priced calls' counts and dollars, by group and model, and by model alone.
        self.totals = (
            rows.set_index([group, model]).dropna(subset="usd").groupby(level=[0, 1]).sum()
        )
        self.models = self.totals.groupby("priced_as").sum()
        self.unpriced = left_out(billed).groupby(group).sum()
        # Dollars are unknown where calls have no price and no other call has one.
        usd = billed["usd"].groupby(group).sum(min_count=1)
        self.groups = usd.mask(usd.isna() & (self.unpriced == 0), 0)
        self.usd = usd.sum(min_count=int(self.unpriced.any()))


def _doubts(before: pd.DataFrame, after: pd.DataFrame) -> str:
    """Why it would mislead to give the change as a percentage with a cause, or else ""."""
    both = before, after
    old, new = (t["usd"].groupby(group_keys(t, "project")).sum() for t in both)
    shared = old.filter(new.index).sum() + new.filter(old.index).sum()
    if shared < _SHARED * (old.sum() + new.sum()):
        return _OTHER_PROJECTS
    if all("days" in each.attrs for each in both):
        old_days, new_days = (pd.date_range(*each.attrs["days"]) for each in both)
        if len(old_days.intersection(new_days)):
            return "Those periods overlap, so they do not show a trend."
        if abs(len(new_days) - len(old_days)) > _LIKE_LENGTH * len(old_days):
            return "Those periods differ in length, so they do not show a trend."
    old_plan, new_plan = (t.loc[equals(t, "subscription", True), "usd"].sum() for t in both)
    change = new.sum() - old.sum()
    if change and (new_plan - old_plan) / change > 0.5:
        return "A subscription covers most of the difference."
    return ""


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
    was, now = _shares(base).align(_shares(latest), fill_value=0)
    kept = was.clip(upper=now)
    shapes = base[[*TOKENS, "fees"]].div(base["calls"], axis=0).reindex(was.index, fill_value=0)
    moved = shapes.mul(was - kept, axis=0).sum() / ((was - kept).sum() or 1)
    gained = pd.DataFrame({kind: (now - kept) * size for kind, size in moved.items()})
    return (shapes.mul(kept, axis=0) + gained).div(now, axis=0)


def _steps(
    period: _Period, base: pd.DataFrame, rates: pd.DataFrame, average: float
) -> pd.DataFrame:
    """The dollars that each cause adds for each group, from nothing up to its real bill."""
    real = period.totals
    usual = _expected_calls(base, period.models).reindex(real.index, level=1)
    usual, rates = usual.mul(real["calls"], axis=0), rates.reindex(real.index, level=1)
    usual_usd, real_usd = usual[TOKENS] * rates, real[TOKENS] * rates
    usual_prompt, real_prompt = usual_usd[INPUTS].sum(axis=1), real_usd[INPUTS].sum(axis=1)
    resized = (usual_prompt * whole_input(real) / whole_input(usual)).fillna(real_prompt)
    steps = {
        "call count": real["calls"] * average,
        "model mix": usual_usd.sum(axis=1) + usual["fees"] - real["calls"] * average,
        "prompt size": resized - usual_prompt,
        "cache hits": real_prompt - resized,
        "output": real_usd["output"] - usual_usd["output"],
        "rates": real["usd"] - real["fees"] - real_usd.sum(axis=1),
        "tool fees": real["fees"] - usual["fees"],
    }
    return pd.DataFrame(steps).groupby(level=0).sum()


def _measures(old: _Period, new: _Period) -> pd.DataFrame:
    """A figure for each cause in each period, for a reader to check the split against."""
    was, now = _shares(old.models), _shares(new.models)
    gains = now.sub(was, fill_value=0)
    riser = gains.idxmax() if len(gains) else "any model"
    sums = pd.DataFrame({"before": old.models.sum(), "after": new.models.sum()}).T
    calls, unpriced = sums["calls"], [old.unpriced.sum(), new.unpriced.sum()]
    measures = {
        "call count": ("calls", *calls + unpriced),
        "model mix": (f"% of calls to {riser}", 100 * was.get(riser, 0), 100 * now.get(riser, 0)),
        "prompt size": ("prompt tokens a call", *whole_input(sums) / calls),
        "cache hits": ("% of prompt from cache", *100 * hit_rate(sums)),
        "output": ("output tokens a call", *sums["output"] / calls),
        "tool fees": ("$ of fees per 1,000 calls", *1000 * sums["fees"] / calls),
        "no price": ("calls with no price", *unpriced),
    }
    return pd.DataFrame(measures.values(), list(measures), ["measure", "before", "after"])


def _shares(models: pd.DataFrame) -> pd.Series:
    return models["calls"] / models["calls"].sum()
