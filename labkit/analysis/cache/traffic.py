"""Threaded calls with what the cache analyses need of each. `facts` has these columns:

usable          It is one answered call with a prompt of known size.
has_request     Its request was read, so `requests` has it.
measured        The source says how much of it came from the cache.
reports_writes  The source counts its cache writes apart.
caches          Some call to its model in its file read or wrote the cache.
looped          The server ran a tool loop of its own, whose prompts are summed in the counts.
input, read, write, output    Its counts, with 0 for none.
provider, model, turn         As in the turns table.
at         Seconds since the first call.
parent     The row of the call whose cache entry it should read, or -1.
continues  That call is its conversation's last turn, and does not merely open as it does.
aside      As in the threads' table.
idle       Seconds since that call.
lifetime   Seconds for which its entry lives.
diagnosis, missed             The vendor's own reason for a miss, and the tokens missed.
rules      Its vendor's `Rules`, whose fields in RULES are columns too.
"""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from labkit.analysis.cache.counts import LONG_WRITES
from labkit.analysis.cache.differences import (
    SETTING,
    Difference,
    Sections,
    first_difference,
    in_order,
    setting,
)
from labkit.analysis.cache.rules import Rules, rules_for
from labkit.assemblers.usage import count
from labkit.records.jsontext import dig, string
from labkit.traffic.derived import remembered
from labkit.traffic.table import models_of
from labkit.traffic.threads.prompts import Blocks, Prompt, stable_system_hash
from labkit.traffic.threads.table import (
    Calls,
    Threads,
    lineage,
    prompt_sizes,
    reports_cache,
    thread_calls,
    was_answered,
)

RULES = ["name", "automatic", "breakpoints", "minimum", "granularity", "slack", "lifetime"]
RULES += ["tokeniser"]


@dataclass(eq=False)
class CachedRequest:
    row: int
    rules: Rules
    prompt: Prompt
    sections: Sections  # each opens with the settings that are part of the cache's key
    parent: "CachedRequest | None" = None  # the earlier call whose entry it should read
    continues: bool = False  # False when it only shares an opening with its parent
    volatile: bool = False  # its system prompt is its parent's but for a time or an id
    change: Difference | None = None  # from its parent; None if it only adds messages

    @cached_property
    def blocks(self) -> Blocks:
        return in_order(self.sections, self.rules)

    @cached_property
    def marks(self) -> list[int]:
        """How many blocks each of its breakpoints covers."""
        return [n for n, block in enumerate(self.blocks, 1) if block.marker is not None]

    @property
    def ttl(self) -> str:
        """The lifetime that the request as a whole asks for."""
        asked = dig(self.prompt.settings, "prompt_cache_options", "ttl")
        return string(asked) or string(self.prompt.settings.get("prompt_cache_retention")) or ""

    @property
    def explicit_only(self) -> bool:
        """Whether it turns off the vendor's automatic breakpoint."""
        return bool(dig(self.prompt.settings, "prompt_cache_options", "mode") == "explicit")

    def follow(self, parent: "CachedRequest", *, continues: bool) -> None:
        self.parent, self.continues = parent, continues
        if self.prompt.model != parent.prompt.model:
            models = parent.prompt.model, self.prompt.model
            self.change = Difference("model", self.rules.order[0], 0, "model", *models)
        else:
            self.change = first_difference(parent.sections, self.sections, self.rules)
        if not continues and self.change and self.change.cause == "system":
            self.volatile = stable_system_hash(self.prompt) == stable_system_hash(parent.prompt)


def cached_request(row: int, prompt: Prompt, rules: Rules) -> CachedRequest:
    messages = prompt.messages
    if marker := prompt.settings.get("cache_control"):  # at the top, it marks the last block
        messages = (*messages[:-1], messages[-1]._replace(marker=string(dig(marker, "ttl")) or ""))
    system = tuple(b for b in prompt.system if not re.fullmatch(rules.ignores, b.block.text))
    sections: Sections = {"tools": prompt.tools, "system": system, "messages": messages}
    for section, paths in rules.settings.items():
        values = (setting(path, dig(prompt.settings, *path.split("."))) for path in paths)
        sections[section] = (*values, *sections[section])
    return CachedRequest(row, rules, prompt, sections)


def earliest_in_reach(blocks: Blocks, mark: int, rules: Rules) -> int:
    """The first block at whose end a breakpoint on `blocks[mark]` can still find an entry."""
    positions = 0
    for n in range(mark, 0, -1) if rules.lookback else ():
        one, other = blocks[n - 1].block, blocks[n].block
        grouped = one.call_id and other.call_id and one.kind == other.kind
        if other.name != SETTING and not (grouped and rules.groups_tool_blocks):
            positions += 1
        if positions == rules.lookback:
            return n
    return 0


@dataclass(repr=False)
class CacheTraffic:
    threads: Threads
    turns: pd.DataFrame
    facts: pd.DataFrame
    requests: dict[int, CachedRequest]  # by row

    def __post_init__(self) -> None:
        # `once(make)` is `make(self)`, which many what-ifs need, worked out only the first time.
        self.once = cache(lambda make: make(self))


def cache_traffic(traffic: Calls) -> CacheTraffic:
    return remembered(traffic, _prepared)


def _prepared(traffic: Calls) -> CacheTraffic:
    threads = thread_calls(traffic)
    turns, table = threads.turns, threads.table
    size = prompt_sizes(turns).fillna(0)
    caches, answered = reports_cache(turns), was_answered(turns)
    parent = table["previous"].fillna(table["opens_like"]).fillna(-1).astype(int)
    is_sent = turns.index.isin(threads.prompts)
    # A call with neither counts nor a request, such as an aborted one, shows nothing of the cache.
    is_blank = (size == 0).to_numpy(bool) & ~is_sent
    stand_in = lineage(np.where(is_blank, parent, -1))[0]
    parent = parent.mask(parent >= 0, stand_in[parent])
    facts = rules_table(turns["provider"], models_of(turns)).assign(
        usable=table["turn"].notna() & answered & (size > 0),
        has_request=answered & is_sent,
        measured=turns["cache_read"].notna() | (caches & turns["input"].notna()),
        reports_writes=turns["cache_write"].notna(),
        caches=caches,
        looped=(turns["passes"].astype("str").str.count('"usage"') > 1)  # one pass is a plain call
        | (turns["web_searches"].astype(float) > 0),
        input=size,
        turn=table["turn"].fillna(1).astype(int),
        at=(turns["time"] - turns["time"].min()).dt.total_seconds(),
        parent=parent,
        continues=table["previous"].notna(),
        aside=table["aside"],
    )
    counts = turns[["cache_read", "cache_write", "output"]]
    facts[["read", "write", "output"]] = counts.astype(float).fillna(0)
    facts["idle"] = (facts["at"] - parents_of(facts, facts["at"])).where(parent >= 0)
    reports = {row: _report(told) for row, told in threads.diagnostics.items()}
    facts = facts.join(pd.DataFrame(reports.values(), list(reports), ["diagnosis", "missed"]))

    sent = facts[facts["has_request"]]
    requests = {
        row: cached_request(row, threads.prompts[row], rules)
        for row, rules in sent["rules"].items()
    }
    for call in sent[sent["parent"].isin(requests)].itertuples():
        requests[call.Index].follow(requests[call.parent], continues=call.continues)
    facts["lifetime"] = _lifetimes(threads, facts, requests)
    return CacheTraffic(threads, turns, facts, requests)


def parents_of(facts: pd.DataFrame, table: Any) -> Any:
    """For each row of `facts`, its parent's row of `table`, or its value if that is a column."""
    return table.iloc[facts["parent"]].set_axis(facts.index)


def rules_table(providers: pd.Series, models: pd.Series) -> pd.DataFrame:
    """The rules of each row, looked up once for each provider and model."""
    pairs = pd.DataFrame({"provider": providers.astype("str").fillna(""), "model": models})
    table = pairs.drop_duplicates()
    found = [rules_for(provider, model) for provider, model in table.itertuples(index=False)]
    values = {key: np.array([getattr(rules, key) for rules in found]) for key in RULES}
    table = table.assign(**values, rules=pd.Series(found, table.index, object))
    return pairs.merge(table, how="left").astype({"automatic": bool})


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
