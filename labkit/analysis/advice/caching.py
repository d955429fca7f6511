"""Savings from using the cache better, with the same content."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from labkit.analysis.advice.case import Case, Saving
from labkit.analysis.cache.simulator import simulate_cache

# Each lever with the calls that call for it, and the what-if that prices it.
SIMULATED: list[tuple[str, str, dict[str, Any]]] = [
    ("volatile_last", "system", {"volatile_last": True}),
    ("hour", "expired", {"lifetime": "1h"}),
    ("half_day", "expired", {"lifetime": "12h"}),
    ("pings", "expired", {"pings": 15}),
    ("pings", "expired", {"pings": 60}),
    ("five_minutes", "hourly", {"lifetime": "5m"}),
    ("markers", "poorly_marked", {"markers": True}),
    ("no_cache", "poorly_marked", {"caching": False}),
]
HABITS = ("tools", "settings", "messages", "unexplained")  # they save what their breaks lost


def savings(case: Case) -> Iterator[Saving]:
    yield from _simulated(case)
    yield from _habits(case)
    yield from _batch(case)


def _simulated(case: Case) -> Iterator[Saving]:
    facts, causes, paid = case.cached.facts, case.breaks["cause"], case.paid
    marking = facts["usable"] & ~facts["automatic"]
    poorly = facts["read"][marking].sum() < 0.7 * facts["input"][marking].sum()
    concerned = {cause: causes.index[causes == cause] for cause in ("system", "expired")}
    concerned["hourly"] = facts.index[case.turns["cache_write_1h"].fillna(0) > 0]
    concerned["poorly_marked"] = facts.index[marking & poorly]
    if not any(map(len, concerned.values())):
        return
    simulate = partial(simulate_cache, case.cached, snapshot=case.snapshot, as_model=case.as_model)
    base = simulate()["usd"]
    for lever, need, what_if in SIMULATED:
        if len(concerned[need]):
            rows = marking if need == "poorly_marked" else facts["usable"]
            usd = simulate(**what_if)["usd"][rows]
            # Neither the simulator's own error nor a hit that it failed to predict is a saving.
            saved = (base[rows] - usd).clip(upper=(paid[rows] - usd).clip(lower=0)).sum()
            yield Saving(lever, saved, concerned[need], what_if)


def _habits(case: Case) -> Iterator[Saving]:
    breaks = case.breaks
    facts = case.cached.facts.loc[breaks.index]
    then = case.cached.facts.iloc[facts["parent"]].set_axis(facts.index)
    # An expired entry was gone anyway, and a history that was cut is cheaper from then on.
    cut = (breaks["cause"] == "messages") & (facts["input"] < then["input"])
    avoidable = breaks[~(facts["idle"] > then["lifetime"]) & ~cut]
    for cause in HABITS:
        lost = avoidable.loc[avoidable["cause"] == cause, "usd_lost"]
        yield Saving(cause, lost.sum(), lost.index, {})


def _batch(case: Case) -> Iterator[Saving]:
    """Only calls whose requests show that they stand alone can wait for a batch."""
    facts, requests = case.cached.facts, case.cached.requests
    alone = {row for row, request in requests.items() if not request.prompt.has_history}
    rows = case.turns.loc[sorted(alone - set(facts.loc[facts["continues"], "parent"]))]
    waited_on = (rows["tool_calls"].fillna(0) > 0) | rows["streamed"].fillna(False)
    rows = rows[~waited_on & ~rows["tier"].isin(["batch", "flex"])]
    saving = case.saving("batch", case.usd(rows.assign(tier="batch", speed=None)))
    if len(saving.rows) > 1:
        yield saving
