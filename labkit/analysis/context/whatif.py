"""A run as it would have been with less in its prompts, priced by `bill`."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from msgspec import Struct

from labkit.analysis.cache.counts import LONG_WRITES, extra_calls, recount, replaced
from labkit.analysis.context.content import Floats, ratio
from labkit.analysis.context.layout import ZONES, known, tokens_held, zone_sizes
from labkit.analysis.context.profile import Profile, profile_of
from labkit.billing.bills import bill, usd_of
from labkit.billing.snapshots import SnapshotLike
from labkit.records import LabkitError
from labkit.traffic.threads.table import Calls

SUMMARY = 4000  # tokens, where the traffic shows no summary of its own


class Compaction(Struct, frozen=True, forbid_unknown_fields=True):
    """How a program summarises its history. The conversation's first prompt always stays."""

    keeps_last: bool = True  # what has just entered stays, and is not summarised
    keeps: int = 0  # so do the turns before it, while all of them fit in this many tokens
    resends: bool = False  # the summary's call sends the last turn that it covers uncached
    abridges: int = 0  # if set, the summary's call is a new prompt, with this much of each turn


def simulate_context(
    traffic: Calls,
    *,
    snapshot: SnapshotLike = None,
    as_model: str | None = None,
    cap: Mapping[str, int] | None = None,
    drop: Collection[str] = (),
    compact_at: int | None = None,
) -> pd.DataFrame:
    """Price the same calls with smaller prompts.

    traffic: what `labkit.load` returns, a list of calls or a turns table.
    snapshot, as_model: the prices, as in `bill`.
    cap: the most tokens that each result of a tool may have, as in {"Read": 2000}.
    drop: tools, or MCP servers, whose definitions are not sent.
    compact_at: a conversation is summarised when its prompt would have more tokens than this.

    It returns a bill, a row a call. `usd` includes `usd_summary`, the cost of writing a summary
    before that call. With no option, it is the real bill.
    """
    if min([*(cap or {}).values(), 1 if compact_at is None else compact_at]) < 1:
        raise LabkitError("`cap` and `compact_at` are numbers of tokens, from 1")
    profile = profile_of(traffic)
    drop = [drop] if isinstance(drop, str) else list(drop)
    turns = trimmed(profile, profile.turns, _shares(profile.pieces, cap or {}, drop))
    extra = turns.iloc[:0]
    if compact_at:
        turns, extra = restarted(profile, turns, Compaction(), compact_at=compact_at)
    billed = bill(turns, snapshot=snapshot, as_model=as_model)
    summaries = usd_of(extra, snapshot, as_model).reindex(billed.index, fill_value=0)
    return billed.assign(usd=billed["usd"] + summaries, usd_summary=summaries)


def _shares(pieces: pd.DataFrame, cap: Mapping[str, int], drop: list[str]) -> Floats:
    """How much of each piece goes: what lies over a cap, and all of a dropped definition."""
    results, defines = pieces["kind"] == "tool_result", pieces["kind"] == "tools"
    names = pieces[["name", "detail"]]
    absent = set(cap) - set(names["name"][results]) | set(drop) - set(names[defines].values.flat)
    if absent:
        raise LabkitError(f"the traffic shows no tool named {min(absent)!r} to cap or drop")
    over = 1 - pieces["name"].map(cap).astype(float).where(results) / pieces["tokens"]
    return np.where(defines & names.isin(drop).any(axis=1), 1, over.fillna(0).clip(lower=0))


def trimmed(profile: Profile, turns: pd.DataFrame, shares: Floats) -> pd.DataFrame:
    """The turns without these shares of the pieces."""
    if not shares.any():
        return turns
    return _with_inputs(turns, zone_sizes(turns) - tokens_held(profile.layout, turns, shares))


def restarted(
    profile: Profile,
    turns: pd.DataFrame,
    style: Compaction,
    *,
    compact_at: float = np.inf,
    clear: Collection[int] = (),
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The turns when history is summarised at a size or cleared at some rows, and the calls that
    write the summaries.
    """
    read, write, uncached = zone_sizes(turns)
    prompt, summary = read + write + uncached, summary_size(profile)
    # A real compaction of a larger prompt is forestalled, and its turn grows as the one before.
    forestalled = profile.compacted & (prompt[profile.parent] > compact_at)
    size, parent = prompt.tolist(), profile.parent.tolist()
    first = np.minimum(prompt, profile.opening).tolist()
    removed, age = [0.0] * len(size), [0] * len(size)
    again, old, held = np.zeros(len(size), bool), np.zeros(len(size)), np.zeros(len(size))
    for row in profile.order[profile.parent[profile.order] >= 0].tolist():
        before = parent[row]
        first[row], age[row], removed[row] = first[before], age[before] + 1, removed[before]
        if forestalled[row]:
            growth = max(0, size[before] - size[parent[before]]) * (parent[before] >= 0)
            removed[row] += size[row] - size[before] - growth
        elif size[row] < size[before]:  # no less is left than the real history kept
            removed[row] = max(0, removed[row] + size[row] - size[before])
        elif row in clear or (size[row] - removed[row] > compact_at and not profile.aside[row]):
            cut = before if style.keeps_last else row  # the last prompt that goes
            while parent[cut] >= 0 and size[row] - style.keeps <= size[parent[cut]] < size[cut]:
                cut = parent[cut]
            goes = size[cut] - first[row] - summary * (row not in clear)
            if goes > removed[row]:
                # A summary's call reads the old prompt as far as the cache still held it.
                cached = min(read[row], read[cut if style.resends else row])
                old[row], held[row] = size[cut] - removed[row], cached - removed[row]
                if style.abridges:
                    old[row], held[row] = min(old[row], style.abridges * age[row]), 0
                removed[row], age[row], again[row] = goes, 0, True

    left, head = prompt - removed, np.minimum(read, first)
    new_read = np.where(again, head, np.maximum(read - removed, head) * (read > 0))
    new_read = np.where(forestalled, left[profile.parent], new_read).clip(0, left)
    new_write = np.where(write > 0, (left - new_read - uncached).clip(0), 0)
    changed = _with_inputs(turns, np.array([new_read, new_write, left - new_read - new_write]))
    # The source's own calls for a summary also show the reasoning that the next prompt lacks.
    own = profile.aside & np.isin(profile.parent, profile.parent[profile.compacted])
    output = round(np.median(known(turns, "output")[own])) if own.any() else summary
    needless = own & np.isin(profile.parent, profile.parent[forestalled])
    rows = again & ~turns.index.isin(clear)
    old, held = old[rows], held.clip(0, old)[rows]
    calls = extra_calls(turns[rows], cache_read=held, input_uncached=old - held, output=output)
    return replaced(changed, extra_calls(turns[needless])), calls


def summary_size(profile: Profile) -> int:
    sizes = profile.pieces.loc[profile.pieces["kind"] == "summary", "tokens"]
    return round(sizes.median()) if len(sizes) else SUMMARY


def _with_inputs(turns: pd.DataFrame, zones: Floats) -> pd.DataFrame:
    """With these `zone_sizes`. A row that keeps its counts stays exactly as it is."""
    zones, old = zones.clip(0), zone_sizes(turns)
    differs = (np.abs(zones - old) >= 0.5).any(axis=0)
    new = pd.DataFrame(zones.T, turns.index, list(ZONES))
    new = new.join(turns[[*LONG_WRITES]].astype(float).mul(ratio(zones[1], old[1]), axis=0))
    new = new.where(turns[new.columns].notna() | (new > 0))
    return recount(turns, **new).assign(passes=turns["passes"].mask(differs))
