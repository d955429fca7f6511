"""Traffic as pieces of content, each with its size and its place in every prompt."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from labkit.analysis.context.content import Flags, Floats, Ints, gather
from labkit.analysis.context.layout import Layout, carried, known, lay_out, zone_sizes
from labkit.analysis.context.sizes import blank, with_replies_sized
from labkit.records.usage import UNCOUNTED, whole_input
from labkit.traffic import Traffic
from labkit.traffic.derived import remembered
from labkit.traffic.table import models_of
from labkit.traffic.threads.table import THREADED, Calls, thread_calls

START = "the agent's starting prompt"
SEARCHED = "web searches that the provider ran"


@dataclass(frozen=True, repr=False)
class Profile:
    turns: pd.DataFrame  # threaded
    pieces: pd.DataFrame  # as in `Content`, with `tokens`, `share` of its reply, `turns_carried`
    layout: Layout
    counted: Flags  # by row: one generation call with a prompt of known size
    previous: Ints  # the row of the call that each continues, or -1
    parent: Ints  # the same among the counted rows
    order: Ints  # each row after its parent
    compacted: Flags
    aside: Flags
    opening: Floats  # by row: its prompt's size, or the first one's if the period cuts that off


def profile_of(traffic: Calls) -> Profile:
    """A `Traffic` is profiled only once. No price is needed."""
    if not isinstance(traffic, Traffic):
        return _profile(traffic)
    kept = remembered(traffic, _without_the_turns, keep=Profile)
    return replace(kept, turns=traffic.turns().assign(**kept.turns))


def _without_the_turns(traffic: Traffic) -> Profile:
    """The cache has the turns table already, so only the columns that threading adds are kept."""
    profile = _profile(traffic)
    return replace(profile, turns=profile.turns[THREADED])


def what_came_before(profile: Profile, rows: pd.Index) -> dict[int, str]:
    """For each of these calls, what its source shows just before it that could void a cache."""
    pieces = profile.pieces[profile.pieces["row"].isin(rows) & ~profile.pieces["produced"]]
    loads = pieces["name"].isin(["ToolSearch", "tool_search", "deferred_tools_delta"])
    found = dict.fromkeys(pieces.loc[pieces["kind"] == "user", "row"], "a new user message")
    found |= dict.fromkeys(pieces.loc[loads | (pieces["kind"] == "tools"), "row"], "tools loaded")
    return found | dict.fromkeys(rows[profile.compacted[rows]], "a compaction")


def _profile(traffic: Calls) -> Profile:
    threads = thread_calls(traffic)
    turns = threads.turns
    zones, single = zone_sizes(turns), turns["turn"].notna().to_numpy()
    content = gather(traffic, threads, counted=single & zones.any(axis=0))

    output, reasoning = known(turns, "output"), known(turns, "reasoning")
    placeholder = turns["caveats"].str.contains(UNCOUNTED, na=False).to_numpy(bool)
    pieces = with_replies_sized(content.pieces, output * single, reasoning * single, placeholder)
    unseen = blank(turns.index, "unseen", produced=False)
    unseen = unseen.assign(share=0.0, name=pd.Series(START, unseen.index[content.starts], "str"))
    unseen.loc[known(turns, "web_searches") > 0, "name"] = SEARCHED
    pieces = content.pieces = pd.concat([pieces, unseen], ignore_index=True)
    layout = lay_out(content, zones, pd.factorize(models_of(turns))[0])

    # A piece's size is its count where its reply measured it, or else what it took on entering.
    entered = np.zeros(len(pieces))
    spans = np.flatnonzero(layout.tokens > 0)[::-1]
    entered[layout.piece[spans]] = layout.tokens[spans]
    row = pieces["row"]
    unsent = (pieces["share"] * output[row]).where(entered == 0, entered)
    pieces["tokens"] = pieces["tokens"].fillna(unsent)
    pieces["turns_carried"] = carried(layout, np.ones(len(turns)), len(pieces)).round().astype(int)
    has_summary = turns.index.isin(row[(pieces["kind"] == "summary") & ~pieces["produced"]])
    aside = threads.table["aside"].to_numpy()
    compacted = (content.compacted | has_summary) & (content.parent >= 0) & ~aside
    return Profile(
        turns,
        pieces,
        layout,
        content.counted,
        content.previous,
        content.parent,
        content.order,
        compacted,
        aside,
        np.where(content.starts, zones.sum(axis=0), _openings(traffic, turns)),
    )


def _openings(traffic: Calls, turns: pd.DataFrame) -> Floats:
    """The first call that a period keeps of a session may carry a long history already."""
    size = whole_input(turns).fillna(0)
    if isinstance(traffic, Traffic) and traffic.period.since:
        every, keys = traffic._combined().turns, ["source", "session", "agent", "model"]
        firsts = every[keys].assign(size=whole_input(every)).query("size > 0").drop_duplicates(keys)
        first = turns[keys].merge(firsts, how="left")["size"]
        size = size.clip(upper=first.where(~turns.duplicated(keys)))
    return size.to_numpy(float)
