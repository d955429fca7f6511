"""The changes that would have lowered the bill, largest first."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from labkit.analysis.cache.breaks import cache_breaks
from labkit.analysis.cache.counts import priced
from labkit.analysis.cache.simulator import simulate_cache
from labkit.analysis.cache.traffic import CacheTraffic, cache_traffic
from labkit.billing.snapshots import SnapshotLike
from labkit.threads.table import Calls

WORTHWHILE = 0.001  # of the bill
# Changes that a simulation prices. Those of one group mend the same loss, so only the best stays.
REMEDIES: list[tuple[str, dict[str, Any], str]] = [
    (
        "system",
        {"volatile_last": True},
        "Move the part of the system prompt that changes to the end of the request.",
    ),
    ("pauses", {"lifetime": "1h"}, "Ask for the 1-hour cache lifetime."),
    ("pauses", {"lifetime": "12h"}, "Ask for the 12-hour cache lifetime."),
    ("pauses", {"pings": 15}, "In a pause, keep the cache warm with tiny requests for 15 minutes."),
    ("pauses", {"pings": 60}, "In a pause, keep the cache warm with tiny requests for an hour."),
    ("hour", {"lifetime": "5m"}, "Use the default 5-minute cache lifetime instead of 1 hour."),
    ("markers", {"markers": True}, "Put cache markers on the system prompt and the last message."),
    ("markers", {"caching": False}, "Turn prompt caching off."),
]
REASONS = {
    "system": "The system prompt changed in {calls}, so all that follows it was paid for again.",
    "pauses": "The cache expired before {calls}. The saving is net of what the change costs.",
    "hour": "Writing for an hour, in {calls}, cost more than the few long pauses gave back.",
    "markers": "Across {calls}, the markers as sent cost more than this choice would.",
    "tools": "The tool list changed in {calls}, so the cached prompt was paid for again.",
    "settings": "A setting such as thinking or tool choice changed in {calls}, voiding the cache.",
    "messages": "Earlier messages changed in {calls}, so all that follows was paid for again.",
    "model": "The model changed in {calls}, and a new model starts with an empty cache. "
    "This counts the lost cache only, not the difference in price.",
    "unexplained": "The cache was missed in {calls} with no pause or visible change to explain it. "
    "This is the most that a fix can save, since the vendor may have evicted some entries.",
    "batch": "Nothing in the traffic waited on {calls} with no history, which were not streamed.",
}
# Changes that save what their breaks lost.
HABITS = {
    "tools": "Send the same tools, in the same order, for a whole conversation.",
    "settings": "Keep request settings the same for a whole conversation.",
    "messages": "Only add to a conversation's history; do not edit earlier messages.",
    "model": "Choose the model when a conversation starts, and stay on it.",
    "unexplained": "Find what keeps changing early in the prompt: record a session and diff it.",
}
Saving = tuple[str, str, float, int]  # group, change, dollars, calls


def savings(
    traffic: Calls | CacheTraffic, *, snapshot: SnapshotLike = None, as_model: str | None = None
) -> pd.DataFrame:
    """Feasible changes with `usd_saved` and `why`. Each is priced alone, so they do not add up."""
    cached = cache_traffic(traffic)
    prices: dict[str, Any] = {"snapshot": snapshot, "as_model": as_model}
    paid = priced(cached.turns, **prices)["usd"]
    breaks = cache_breaks(cached, **prices)
    found = [
        *_remedies(cached, breaks, paid, prices),
        *_habits(cached, breaks),
        *_batch(cached, paid, prices),
    ]
    best = {saving[0]: saving for saving in sorted(found, key=lambda saving: saving[2])}
    rows = [
        (change, usd, REASONS[group].format(calls=f"{calls:,} call{'s' * (calls != 1)}"))
        for group, change, usd, calls in best.values()
        if usd > WORTHWHILE * paid.sum()
    ]
    table = pd.DataFrame(rows, columns=["change", "usd_saved", "why"]).astype({"usd_saved": float})
    return table.sort_values("usd_saved", ascending=False, ignore_index=True)


def _remedies(
    cached: CacheTraffic, breaks: pd.DataFrame, paid: pd.Series, prices: dict[str, Any]
) -> Iterator[Saving]:
    facts, causes = cached.facts, breaks["cause"].value_counts()
    hourly = cached.turns["cache_write_1h"].fillna(0) > 0
    marking = facts["usable"] & ~facts["automatic"]
    poorly = facts["read"][marking].sum() < 0.7 * facts["input"][marking].sum()
    calls = {"system": causes.get("system", 0), "pauses": causes.get("expired", 0)}
    calls |= {"hour": hourly.sum(), "markers": marking.sum() * poorly}
    simulate = partial(simulate_cache, cached, **prices)
    base = simulate()["usd"] if any(calls.values()) else paid
    for group, what_if, change in REMEDIES:
        if calls[group]:
            rows = marking if group == "markers" else facts["usable"]
            usd = simulate(**what_if)["usd"][rows]
            # Neither the simulator's own error nor a hit that it failed to predict is a saving.
            saved = (base[rows] - usd).clip(upper=(paid[rows] - usd).clip(lower=0)).sum()
            yield group, change, saved, int(calls[group])


def _habits(cached: CacheTraffic, breaks: pd.DataFrame) -> Iterator[Saving]:
    facts = cached.facts.loc[breaks.index]
    then = cached.facts.iloc[facts["parent"]].set_axis(facts.index)
    # An expired entry was gone anyway, and a history that was cut is cheaper from then on.
    cut = (breaks["cause"] == "messages") & (facts["input"] < then["input"])
    avoidable = breaks[~(facts["idle"] > then["lifetime"]) & ~cut]
    for cause, change in HABITS.items():
        lost = avoidable.loc[avoidable["cause"] == cause, "usd_lost"]
        yield cause, change, lost.sum(), len(lost)


def _batch(cached: CacheTraffic, paid: pd.Series, prices: dict[str, Any]) -> Iterator[Saving]:
    """Only calls whose requests show that they stand alone can wait for a batch."""
    turns = cached.turns
    alone = {row for row, request in cached.requests.items() if not request.prompt.has_history}
    alone -= set(cached.facts.loc[cached.facts["continues"], "parent"])
    rows = turns.loc[sorted(alone)].query(
        "tool_calls.fillna(0) == 0 and not streamed.fillna(False)"
    )
    rows = rows[~rows["tier"].isin(["batch", "flex"])]
    saved = paid[rows.index] - priced(rows.assign(tier="batch", speed=None), **prices)["usd"]
    if (calls := int((saved > 0).sum())) > 1:
        change = "Send one-off calls through the batch API, if their answers can wait for hours."
        yield "batch", change, saved[saved > 0].sum(), calls
