"""Threaded calls with what the cache analyses need of each. `facts` has these columns:

usable     It is one answered call with a prompt of known size.
seen       Its request was read, so `requests` has it.
measured   The source says how much of it came from the cache.
itemised   The source counts its cache writes apart.
caches     Some call to its model in its file read or wrote the cache.
input, read, write, output    Its counts, with 0 for none.
provider, model, turn         As in the turns table.
at         Seconds since the first call.
parent     The row of the call whose cache entry it should read, or -1.
continues  That call is its conversation's last turn, and does not merely open as it does.
idle       Seconds since that call.
lifetime   Seconds for which its entry lives.
diagnosis, missed             The vendor's own reason for a miss, and the tokens missed.
rules      Its vendor's `Rules`, whose fields in RULES are columns too.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from labkit.analysis.cache.counts import LONG_WRITES
from labkit.analysis.cache.requests import CachedRequest, cached_request
from labkit.analysis.cache.rules import rules_for
from labkit.threads.table import (
    Calls,
    Threads,
    models_of,
    prompt_sizes,
    reports_cache,
    thread_calls,
    was_answered,
)
from labkit.wire.jsontext import dig, string
from labkit.wire.usage import count

RULES = ["name", "automatic", "breakpoints", "minimum", "granularity", "slack", "lifetime"]
RULES += ["tokeniser"]


@dataclass(repr=False)
class CacheTraffic:
    turns: pd.DataFrame
    facts: pd.DataFrame
    requests: dict[int, CachedRequest]  # by row


def cache_traffic(traffic: "Calls | CacheTraffic") -> CacheTraffic:
    if isinstance(traffic, CacheTraffic):
        return traffic
    threads = thread_calls(traffic)
    turns, table = threads.turns, threads.table
    facts = _counts(threads).join(rules_table(turns["provider"], models_of(turns)))
    parent = table["previous"].fillna(table["opens_like"]).fillna(-1).to_numpy(int)
    facts["parent"], facts["continues"] = parent, table["previous"].notna()
    facts["idle"] = (facts["at"] - facts["at"].to_numpy()[parent]).where(parent >= 0)
    reports = {row: _report(told) for row, told in threads.diagnostics.items()}
    facts = facts.join(pd.DataFrame(reports.values(), list(reports), ["diagnosis", "missed"]))

    rules, continues = facts["rules"].tolist(), facts["continues"].tolist()
    answered = was_answered(turns).tolist()
    requests = {
        row: cached_request(row, prompt, rules[row])
        for row, prompt in threads.prompts.items()
        if answered[row]
    }
    for row, request in requests.items():
        if parent[row] in requests:
            request.follow(requests[parent[row]], continues=continues[row])
    facts["seen"] = facts.index.isin(list(requests))
    facts["lifetime"] = _lifetimes(threads, facts, requests)
    return CacheTraffic(turns, facts, requests)


def rules_table(providers: pd.Series, models: pd.Series) -> pd.DataFrame:
    """The rules of each row, looked up once for each provider and model."""
    pairs = pd.DataFrame({"provider": providers.astype("str").fillna(""), "model": models})
    table = pairs.drop_duplicates()
    found = [rules_for(provider, model) for provider, model in table.itertuples(index=False)]
    values = {key: np.array([getattr(rules, key) for rules in found]) for key in RULES}
    table = table.assign(**values, rules=pd.Series(found, table.index, object))
    return pairs.merge(table, how="left").astype({"automatic": bool})


def _counts(threads: Threads) -> pd.DataFrame:
    turns, size = threads.turns, prompt_sizes(threads.turns).fillna(0)
    caches = reports_cache(turns)
    facts = {
        "read": turns["cache_read"].astype(float).fillna(0),
        "write": turns["cache_write"].astype(float).fillna(0),
        "output": turns["output"].astype(float).fillna(0),
        "input": size,
        "turn": threads.table["turn"].fillna(1).astype(int),
        "usable": threads.table["turn"].notna() & was_answered(turns) & (size > 0),
        "itemised": turns["cache_write"].notna(),
        "caches": caches,
        "measured": turns["cache_read"].notna() | (caches & turns["input"].notna()),
        "at": (turns["time"] - turns["time"].min()).dt.total_seconds(),
    }
    return pd.DataFrame(facts)


def _report(diagnostics: dict[str, Any]) -> tuple[str | None, int | None]:
    reason = dig(diagnostics, "cache_miss_reason", "type") or diagnostics.get("reason")
    paths = ("cache_miss_reason.cache_missed_input_tokens", "cache_missed_tokens")
    return string(reason), count(diagnostics, *paths)


def _lifetimes(
    threads: Threads, facts: pd.DataFrame, requests: dict[int, CachedRequest]
) -> pd.Series:
    """What the request asks for, or else what the conversation's last write shows."""
    shown = facts["lifetime"].where(facts["write"] > 0).astype(float)
    for column, seconds in LONG_WRITES.items():
        longer = threads.turns[column].astype(float)
        shown = shown.mask((longer > 0) & (longer >= facts["write"]), seconds)
    lifetime = shown.to_numpy(copy=True)
    for row, request in requests.items():
        ttl = next((b.marker for b in reversed(request.blocks) if b.marker is not None), "")
        lifetime[row] = request.rules.lifetimes.get(ttl or request.ttl, lifetime[row])
    conversations = threads.table["conversation"].fillna(0)
    return pd.Series(lifetime).groupby(conversations).ffill().fillna(facts["lifetime"])
