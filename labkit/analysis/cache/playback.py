"""A what-if as data, and the cache under it: requests go in, and reads and writes come out."""

from dataclasses import dataclass, replace
from itertools import accumulate, chain
from os.path import commonprefix
from typing import Any

import numpy as np
import pandas as pd

from labkit.analysis.cache.counts import LONG_WRITES
from labkit.analysis.cache.differences import in_order
from labkit.analysis.cache.traffic import (
    CachedRequest,
    CacheTraffic,
    earliest_in_reach,
    parents_of,
    rules_table,
)
from labkit.readers.tokens import estimate_tokens
from labkit.records import LabkitError
from labkit.records.block import Block
from labkit.records.call import UNLOGGED
from labkit.traffic.threads.prompts import Blocks, HashedBlock, block_keys, prefix_hashes, tokens_in

PING_AT = 0.9  # of the lifetime
_COUNTS = ["read", "write", *LONG_WRITES, "held"]


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    """The options of `simulate_cache`, which describes them."""

    model: str | None = None
    switch_to: str | None = None
    switch_at: int = 2
    tokens: float = 1.0
    idle: float = 0
    idle_at: int | None = None
    timestamp: bool = False
    rebuild_at: int | None = None
    volatile_last: bool = False
    lifetime: str | None = None
    pings: float = 0
    markers: bool | None = None
    caching: bool = True
    batch: bool = False

    @property
    def changes_hits(self) -> bool:
        """Whether its cost depends on simulating the cache, and not on prices alone."""
        return replace(self, caching=True, batch=False) != WhatIf()

    def __post_init__(self) -> None:
        if any(n is not None and n < 1 for n in (self.switch_at, self.idle_at, self.rebuild_at)):
            raise LabkitError("turns are numbered from 1")
        if not (self.idle >= 0 and self.pings >= 0 and self.tokens > 0):
            raise LabkitError("`idle` and `pings` cannot be negative, and `tokens` must exceed 0")
        if self.lifetime not in (None, "5m", "30m", "1h", "12h"):
            raise LabkitError(f"`lifetime` is 5m, 30m, 1h or 12h, not {self.lifetime!r}")


def plan(cached: CacheTraffic, what: WhatIf) -> pd.DataFrame:
    """The traffic's `facts`, with each turn's rules, size and clock under the what-if."""
    facts, turns = cached.facts, cached.turns
    model = pd.Series(what.model or facts["model"], facts.index, "str")
    model = model.mask(facts["turn"] >= what.switch_at, what.switch_to or model)
    model = model.where(turns["kind"].isin(["generation", UNLOGGED]), facts["model"])
    moved = model != facts["model"]
    new_rules = rules_table(facts["provider"].mask(moved), model) if moved.any() else {}
    table = facts.assign(**new_rules, moved=moved)
    table["new_rules"] = table["name"] != facts["name"]
    table["scale"] = (table["tokeniser"] / facts["tokeniser"] * what.tokens).where(moved, 1)
    counts = ["input", "read", "write", "output"]
    table[counts] = facts[counts].mul(table["scale"], axis=0)
    table["input"] = table["input"].round()

    table["lifetime"] = facts["lifetime"].mask(table["new_rules"], table["lifetime"])
    if what.lifetime:
        chosen = table["rules"].map(lambda rules: rules.lifetimes.get(what.lifetime))
        table["lifetime"] = chosen.astype(float).fillna(table["lifetime"])
    # Traffic from a vendor that needs no breakpoints would get them on moving to one that does.
    needs = facts["automatic"] & ~table["automatic"]
    table["without_breakpoints"] = ~table["automatic"] & (what.markers is False)
    table["adds_breakpoints"] = needs if what.markers is None else what.markers

    waits = facts["turn"] - 1 if what.idle_at is None else facts["turn"] >= max(2, what.idle_at)
    waits = waits * what.idle * 60
    clock = facts["at"].groupby(turns["source"]).ffill().fillna(0)
    table["at"] = clock + waits
    table["idle"] = table["at"] - parents_of(facts, table["at"])

    # Nobody knows that a turn is the last, so a main agent pings in vain after it.
    following = table["idle"][facts["continues"]].groupby(facts["parent"]).min()
    pause = following.reindex(table.index, fill_value=np.inf).clip(0, what.pings * 60)
    chatting = facts["continues"] | table.index.isin(following.index)
    pinging = chatting & turns["agent"].isna() & np.isfinite(table["lifetime"]) & what.caching
    interval = PING_AT * table["lifetime"]
    table["pings"] = (pause // interval).where(pinging, 0)
    table["extension"] = (table["pings"] * interval).where(pinging, 0)

    life = parents_of(facts, table["lifetime"] + table["extension"])
    table["alive"] = ~(table["idle"] > life) | (facts["parent"] < 0)
    later, shorter = waits > parents_of(facts, waits), life < parents_of(facts, facts["lifetime"])
    table["lapsed"] = ~table["alive"] & (later | shorter)  # through the what-if
    if what.lifetime:
        # A first turn finds the starting prompt that an earlier conversation left in the cache.
        gap = _seconds_since_a_like_call(cached)
        outlasted = (gap > table["lifetime"]) & (gap <= facts["lifetime"])
        table["lapsed"] |= outlasted & (facts["parent"] < 0)
    return table


def _seconds_since_a_like_call(cached: CacheTraffic) -> pd.Series:
    """Since the same person's last call to that model, by the same kind of agent."""
    calls = cached.facts[["at", "model"]].join(cached.turns[["user", "agent_type"]])
    alike = calls.sort_values("at").groupby(["model", "user", "agent_type"], dropna=False)
    return alike["at"].diff().sort_index()


@dataclass(slots=True)
class StoredPrefix:
    tokens: float
    ready: float  # when the response that wrote it began
    expires: float = 0
    answer: float = 0  # output tokens kept after it


class Cache:
    """A vendor's prompt cache, as the simulator keeps it."""

    def __init__(self) -> None:
        self.entries: dict[int, StoredPrefix] = {}  # by the hash of their prefix
        self.following: dict[int, tuple[int, HashedBlock]] = {}  # the entry that last extended one

    def holds(self, key: int, now: float, waited: bool) -> bool:
        entry = self.entries.get(key)
        return entry is not None and entry.expires >= now and (waited or entry.ready <= now)


def baseline(cached: CacheTraffic) -> pd.DataFrame:
    """The playback with no what-if, which every what-if is measured against."""
    return played_back(cached, plan(cached, WhatIf()), WhatIf())


def played_back(cached: CacheTraffic, plan: pd.DataFrame, what: WhatIf) -> pd.DataFrame:
    """Predict the counts of the turns that have a request, from their prompts' total sizes.

    What a call reports that it read was in the cache, even if no call here put it there.
    """
    switched = plan["moved"] & (plan["model"] != what.model)
    steps = plan.assign(
        found=plan["read"].mask(plan["lapsed"] | switched, 0),
        scope=cached.turns["session"].fillna(cached.turns["source"]),
        ttfb=cached.turns["ttfb"].fillna(0),
    )[plan["has_request"] & plan["usable"]]
    cache, counts = Cache(), {}
    frozen = _frozen_systems(cached) if what.volatile_last else {}
    for step in steps.sort_values("at", kind="stable").itertuples():
        request = cached.requests[step.Index]
        system, tail = frozen.get(request, (request.sections["system"], 0))
        blocks = _blocks_sent(request, system, step, what)
        size = max(0, step.input - tail * step.scale)
        counts[step.Index] = _serve(cache, request, blocks, size, step, what)
    return pd.DataFrame(counts.values(), list(counts), _COUNTS, float).sort_index()


def _frozen_systems(cached: CacheTraffic) -> dict[CachedRequest, tuple[Blocks, int]]:
    """Each call's system prompt as it first was, and the tokens that then follow the prefix."""
    frozen: dict[CachedRequest, tuple[Blocks, int]] = {}
    for request in cached.requests.values():
        parent, change = request.parent, request.change
        if parent is None:
            continue
        system, tail = frozen.get(parent, (parent.sections["system"], 0))
        own = request.sections["system"]
        if block_keys(own) == block_keys(parent.sections["system"]):
            frozen[request] = system, tail
        elif change and change.cause == "system" and (request.continues or request.volatile):
            frozen[request] = system, max(tail, change.size)
    return frozen


def _new_text(which: object) -> HashedBlock:
    return HashedBlock(hash(("new", which)), 0, Block("system", ""))


def _blocks_sent(request: CachedRequest, system: Blocks, step: Any, what: WhatIf) -> Blocks:
    """The request's blocks in the order of the cache's prefix, as the what-if changes them."""
    if what.timestamp:
        system = (_new_text(request.row), *system)
    if what.rebuild_at and step.turn >= what.rebuild_at:
        system = (_new_text("rebuilt"), *system)
    blocks = list(in_order(request.sections | {"system": system}, step.rules))
    if what.markers is False:
        blocks = [block._replace(marker=None) for block in blocks]
    elif step.adds_breakpoints:
        # On the last block, and on the last one that other conversations share.
        ends = [len(blocks) - len(request.sections["messages"]) - 1, len(blocks) - 1]
        for end in (end for end in ends if end >= 0):
            blocks[end] = blocks[end]._replace(marker=blocks[end].marker or "")
    return tuple(blocks)


def _breakpoints(
    request: CachedRequest, blocks: Blocks, step: Any, what: WhatIf
) -> dict[int, float]:
    """Where this request leaves entries, and their lifetimes."""
    rules, last = step.rules, len(blocks) - 1
    if not rules.breakpoints:
        return dict.fromkeys(range(len(blocks)), step.lifetime)
    marks = {n: block.marker for n, block in enumerate(blocks) if block.marker is not None}
    if rules.automatic and (not request.explicit_only or what.markers is not None):
        marks.setdefault(last, "")
    offered, kept = rules.lifetimes, sorted(marks)[-rules.breakpoints :]
    asked = {
        n: what.lifetime if what.lifetime in offered else marks[n] or request.ttl for n in kept
    }
    return {n: offered.get(ttl or "", rules.lifetime) for n, ttl in asked.items()}


def _serve(
    cache: Cache,
    request: CachedRequest,
    blocks: Blocks,
    size: float,
    step: Any,
    what: WhatIf,
) -> list[float]:
    rules, scope = step.rules, (step.scope, step.model)
    keys = prefix_hashes(scope, blocks)
    points = _breakpoints(request, blocks, step, what)
    searched = reversed(points) if rules.breakpoints else [len(blocks) - 1]
    reach = (range(p, earliest_in_reach(blocks, p, rules) - 1, -1) for p in searched)
    live = (n for n in chain.from_iterable(reach) if cache.holds(keys[n], step.at, step.continues))
    hit, entries = next(live, -1), cache.entries
    read = min(size, entries[keys[hit]].tokens) if hit >= 0 else 0

    # The total is known, and what was not read is spread over the remaining blocks by length.
    unread = blocks[hit + 1 :]
    weights = list(accumulate(block.tokens for block in unread))
    rate = (size - read) / weights[-1] if weights and weights[-1] else 0
    ends = {n: read + weights[n - hit - 1] * rate for n in points if n > hit}
    if rules.breakpoints:
        ends = {n: tokens for n, tokens in ends.items() if tokens >= rules.minimum}
    elif unread:  # such a cache also matches the start of the next block
        before = [hash(scope), *keys]
        key, last = cache.following.get(before[hit + 1], (0, unread[0]))
        if cache.holds(key, step.at, step.continues):
            shared = commonprefix([last.block.text, unread[0].block.text])
            read += estimate_tokens(shared) * rate
        if hit >= 0 and unread[0].is_reply:
            read += min(entries[keys[hit]].answer, _as_generated(unread) * rate)
        cache.following.update(zip(before, zip(keys, blocks, strict=True), strict=False))

    entries.update(
        (keys[n], StoredPrefix(tokens, step.at + step.ttfb)) for n, tokens in ends.items()
    )
    for n, lifetime in ({hit: step.lifetime} | points).items():
        if n >= 0 and (n in ends or n <= hit) and (entry := entries.get(keys[n])):
            entry.expires = max(entry.expires, step.at + lifetime + step.extension)
    found = _still_found(request, blocks, points, step)
    if rules.breakpoints:
        read = max(read, found)
        held = max([read, *ends.values()])
        lasting = ([t for n, t in ends.items() if points[n] == s] for s in LONG_WRITES.values())
        return [read, held - read, *(max([read, *tokens]) - read for tokens in lasting), held]

    entries[keys[-1]].answer = step.output * rules.keeps_output
    read, held = (tokens * (tokens >= rules.minimum) for tokens in (min(read, size), size))
    return [max(read // rules.granularity * rules.granularity, found), 0, 0, 0, max(held, found)]


def _still_found(
    request: CachedRequest, blocks: Blocks, points: dict[int, float], step: Any
) -> float:
    """The part of a call's reported read that lies ahead of anything that the what-if changed."""
    sent = request.blocks
    same = len(commonprefix([block_keys(sent), block_keys(blocks)]))
    if same == len(sent) and not step.without_breakpoints:
        return 0 if step.moved and step.found < step.rules.minimum else step.found
    end = max((n + 1 for n in points if n < same), default=0)
    ahead = step.input * tokens_in(sent[:end]) / tokens_in(sent)
    return float(min(step.found, ahead)) if ahead >= step.rules.minimum else 0


def _as_generated(blocks: Blocks) -> int:
    """The weight of a reply of plain text. A template writes calls and reasoning in its own way."""
    reply = [each for each in blocks if each.is_reply]
    plain = all(each.block.kind == "assistant" and not each.block.name for each in reply)
    return tokens_in(reply) if plain else 0
