"""The changes that would have lowered the bill, largest first, and what they save together."""

from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from labkit.analysis.advice.case import AgentCalls, Proposal
from labkit.analysis.advice.catalogue import catalogue
from labkit.analysis.advice.items import AMOUNTS, cash_and_plan
from labkit.analysis.advice.levers import candidates
from labkit.analysis.cache.traffic import cache_traffic
from labkit.analysis.context.profile import profile_of
from labkit.billing import bill
from labkit.billing.snapshots import Snapshot, SnapshotLike, load_snapshot
from labkit.records import guard
from labkit.records.words import count, dollars, listing
from labkit.traffic import Traffic
from labkit.traffic.derived import remembered
from labkit.traffic.period import Period, local_times, zone
from labkit.traffic.threads.table import Calls
from labkit.traffic.transcripts import logged

ENOUGH_DAYS = 7  # for a month's figure, so that the period holds a weekend
COLUMNS = ["change", "usd_saved", "why", "assumes", "who", "how", "lever", "setting", "value"]
COLUMNS += ["tried_on", "usd_together", "usd_a_month", "usd_by_person", *AMOUNTS]
_ALTERNATIVE = "This is an alternative to a larger change, so their savings do not add up."


def savings(
    traffic: Calls, *, snapshot: SnapshotLike = None, as_model: str | None = None
) -> pd.DataFrame:
    """List the changes that would have lowered the bill, largest first.

    traffic: what `labkit.load` returns, a list of calls or a turns table.
    snapshot: the prices to use, as a date or a file. The default is the newest.
    as_model: price every call as this model. No change of model is then advised.

    Each row has the `change`, `why` the traffic calls for it, what it `assumes`, `who` can make
    it and `how`. `usd_saved` is its net saving at list prices, of which `usd_saved_cash` is money
    and `usd_saved_plan` is use that a subscription covers. The real saving in money should lie
    between `usd_low_cash` and `usd_high_cash`, and the low end is 0 where the figure is only a
    ceiling. `usd_low_plan` and `usd_high_plan` are the same for the subscription's part.

    Each change is priced alone, so the rows do not add up. The last row, whose `lever` is
    "together", prices them all as one run in `usd_together`.
    """
    period = traffic.period if isinstance(traffic, Traffic) else Period()
    if period.until and period.until > datetime.now(zone(period.tz)).date():
        period = period._replace(until=None)  # days that are yet to come would slow the pace
    # Names in the sentences are aliases for as long as a redactor is at work.
    key = load_snapshot(snapshot), as_model, period, guard.redactor
    return remembered(traffic, _savings, *key, keep=None if guard.redactor else pd.DataFrame).copy()


def _savings(
    traffic: Calls, snapshot: Snapshot, as_model: str | None, period: Period, _redactor: object
) -> pd.DataFrame:
    cached = cache_traffic(traffic)
    billed = bill(cached.turns, snapshot=snapshot, as_model=as_model)
    agents = _agents(traffic, billed)
    rows, alone, together = [], [], pd.Series(0.0, billed.index)
    for agent in agents[billed["usd"] > 0].unique():
        profile = profile_of(traffic if isinstance(traffic, Traffic) else cached.threads)
        case = AgentCalls(agent, agents == agent, cached, profile, billed, snapshot, as_model)
        changes = list(candidates(case))
        chosen = _compatible(case, changes)
        # A change that may save nothing must not hide one that is sure to.
        sure = _compatible(case, [c for c in changes if catalogue().levers[c.lever].range[0]])
        rows += [_row(change, case) for change in chosen]
        for row in (_row(change, case) for change in sure if change not in chosen):
            rows.append(row | {"why": f"{row['why']} {_ALTERNATIVE}"})
        alone += [case.saved(change).rename(change.lever) for change in chosen]
        together += case.saved(*chosen)
    rows.sort(key=lambda row: -row["usd_saved"])
    if rows:
        rows += _closing(pd.concat(alone, axis=1), together, billed, period)
    table = pd.DataFrame(rows, columns=COLUMNS)
    return table.astype(
        dict.fromkeys(["usd_saved", "usd_together", "usd_a_month", *AMOUNTS], float)
    )


def _agents(traffic: Calls, turns: pd.DataFrame) -> pd.Series:
    """The agent that made each call. A recording is an agent's if its log has those calls too."""
    agents = turns["format"].map(catalogue().agents).astype("str")
    if isinstance(traffic, Traffic) and agents.hasnans:
        agents = agents.fillna(logged(traffic, turns).steps["format"].map(catalogue().agents))
    return agents.fillna(agents.groupby(turns["source"]).transform("first")).fillna("")


def _compatible(case: AgentCalls, changes: list[Proposal]) -> list[Proposal]:
    """The changes that are worth making, in their own order. Of two that conflict, the larger."""
    found = {change: case.saved(change).sum() for change in changes}
    chosen, decided = [], set[str]()
    for change in sorted(found, key=lambda change: -found[change]):
        lever = catalogue().levers[change.lever]
        if found[change] > lever.least * case.billed["usd"].sum() and not lever.decides & decided:
            chosen.append(change)
            decided |= lever.decides
    return [change for change in found if change in chosen]


def _row(change: Proposal, case: AgentCalls) -> dict[str, Any]:
    lever, setting, saved = catalogue().levers[change.lever], change.setting, case.saved(change)
    calls = (saved.abs() > 1e-12).sum() if change.rows is None else len(change.rows)
    words = change.words | {"calls": count(calls, "call")}
    value = setting.value.format(**words)

    def addressed(template: str) -> str:
        sentence = template.format(**words, name=setting.name, value=value)
        return f"In {case.agent}, {sentence[0].lower()}{sentence[1:]}" if case.agent else sentence

    return {
        "change": addressed(lever.change),
        "usd_saved": saved.sum(),
        "why": lever.why.format(**words),
        "assumes": lever.assumes.format(**words),
        "who": f"The user of {case.agent}" if case.agent else "Whoever builds the requests",
        "how": addressed(setting.how),
        "lever": change.lever,
        "setting": setting.name or None,
        "value": value or None,
        "tried_on": setting.tried or None,
    } | _amounts(saved, case.billed, pd.DataFrame({change.lever: saved}))


def _amounts(saved: pd.Series, billed: pd.DataFrame, alone: pd.DataFrame) -> dict[str, float]:
    """The values of AMOUNTS. Cash and plan usage each follow from their own calls.

    `saved` is each call's saving, and `alone` has a column of what each lever saves by itself.
    """
    on_plan, amounts = billed["subscription"].fillna(False), []
    for calls in (~on_plan, on_plan):
        usd, weights = saved[calls].sum(), alone[calls].sum().abs()
        weights = weights[weights > 1e-9]
        if weights.empty:
            amounts += [0, 0, 0]
            continue
        lows, highs = zip(*(catalogue().levers[name].range for name in weights.index), strict=True)
        # Where a change removes most of a cost, the error is a share of what it leaves.
        cost = billed["usd"][calls & (saved.abs() > 1e-12)].sum()
        error = (np.average(highs, weights=weights) - 1) * min(usd, cost - usd)
        # One change whose figure is only a ceiling makes the sum a ceiling.
        amounts += [usd, usd * min(lows), min(usd + error, cost)]
    return dict(zip(AMOUNTS, amounts, strict=True))


def _closing(
    alone: pd.DataFrame, saved: pd.Series, billed: pd.DataFrame, period: Period
) -> list[dict[str, Any]]:
    """The row for all the changes together, unless it would only repeat a single change."""
    row: dict[str, Any] = {"usd_together": saved.sum(), **_amounts(saved, billed, alone)}
    said = []
    if len(alone.columns) > 1:
        total = cash_and_plan(_one_figure(row, "cash"), _one_figure(row, "plan"))
        said.append("The savings overlap, so they do not add up.")
        said.append(f"Together, the changes would have saved {total}.")
    if (days := _days(billed, period)) >= ENOUGH_DAYS:
        dated = saved.where(billed["time"].notna(), 0)
        row["usd_a_month"] = dated.sum() * 30 / days
        month = pd.Series(_amounts(dated, billed, alone)) * 30 / days
        cash, plan = _one_figure(month, "cash"), _one_figure(month, "plan")
        if not said or days not in range(28, 32):  # else it would repeat the figure
            total = f"{cash} in money" if cash and plan else cash_and_plan(cash, plan)
            said.append(f"At the pace of these {days:,} days, you would save {total} each month.")
    people = saved.groupby(billed["user"]).sum().sort_values(ascending=False)
    people = people.rename(lambda person: guard.named(person, "user"))
    if len(people) > 1:
        row["usd_by_person"] = people.to_dict()
        shares = listing([f"{name} {dollars(usd)}" for name, usd in people.items()], 5)
        said.append(f"By person, the estimate is {shares}.")
    if not said:
        return []
    lever = catalogue().levers["together"]
    row |= {"change": lever.change, "why": " ".join(said), "assumes": lever.assumes}
    return [row | {"who": "Those named above", "how": lever.builder, "lever": "together"}]


def _one_figure(amounts: Any, part: str) -> str:
    """The saving in "cash" or in "plan" usage without its range, or "" if there is none."""
    if amounts[f"usd_low_{part}"] > 0:
        return f"about {dollars(amounts[f'usd_saved_{part}'])}"
    most = amounts[f"usd_high_{part}"]
    return f"up to {dollars(most)}" if most > 1e-9 else ""


def _days(billed: pd.DataFrame, period: Period) -> int:
    """The length of the period that was asked for. An open end is the first or last call's day."""
    days = local_times(billed, period.tz).dropna()
    if days.empty:
        return 0
    return ((period.until or days.max().date()) - (period.since or days.min().date())).days + 1
