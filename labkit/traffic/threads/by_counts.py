"""Which call each call follows where no request can be read, from the sizes of the prompts.

Most calls follow the one just before them. That cuts each agent's calls into stretches, and only
the first call of each stretch needs a closer look.
"""

from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
import pandas as pd

# A prompt over the one before it, from least to most, for a call to follow straight on.
IN_A_SESSION = (0.7, 1.5)
ON_ANOTHER_MODEL = (0.7, 2.0)
SAME_FIRST_MESSAGE = (0.9, inf)
WITH_NO_OTHER_EVIDENCE = (1.0, 1.5)
LOOK_BACK = 6  # stretches
LONGEST_ASIDE = 30  # calls, after which a conversation is no longer expected to resume


@dataclass(slots=True)
class _Stretch:
    # Two calls, each with its `label`, `thread`, `model` and `size`, and its place as `Index`.
    first: Any
    last: Any
    continued: bool = False


def previous_by_counts(calls: pd.DataFrame) -> pd.Series:
    """The label of the call that each continues, or -1.

    `calls` are in order of time, with `scope`, `agent`, `opening_hash`, `in_session`, `model`,
    `size` and `answered`.
    """
    thread = calls.groupby(["scope", "agent", "opening_hash"], dropna=False, sort=False).ngroup()
    answered = calls[calls["answered"]].assign(thread=thread).sort_values("thread", kind="stable")
    # A call with no counts is taken to be as large as its neighbour.
    sizes = answered.groupby("thread")["size"].ffill().groupby(answered["thread"]).bfill()
    answered = answered.assign(size=sizes, model=pd.factorize(answered["model"])[0])
    answered = answered.reset_index(names="label")
    follows = _follows_straight_on(answered)
    previous = answered["label"].shift().where(follows, -1).to_numpy(copy=True)
    stretches = _stretches(answered, follows)
    for choose in (_resumed, _cut_short):
        for n, stretch in enumerate(stretches):
            recent = stretches[max(0, n - LOOK_BACK) : n]
            open_ones = [earlier for earlier in recent if _is_open(earlier, stretch.first)]
            is_unlinked = previous[stretch.first.Index] < 0
            if is_unlinked and open_ones and (earlier := choose(stretch, open_ones)):
                previous[stretch.first.Index], earlier.continued = earlier.last.label, True
    # A failed call has no size, and nothing follows it. It tried to go on from the last answer.
    last_answer = calls.index.to_series().where(calls["answered"]).groupby(thread).ffill()
    by_label = pd.Series(previous, answered["label"]).reindex(calls.index)
    return by_label.fillna(last_answer).fillna(-1).astype(int)


def _follows_straight_on(calls: pd.DataFrame) -> np.ndarray:
    before = calls[["thread", "model", "size"]].shift()
    growth = calls["size"] / before["size"]
    opened = calls["opening_hash"].notna()
    in_session = calls["in_session"] & ~opened
    same_model = calls["model"] == before["model"]
    fits = (
        (opened & growth.between(*SAME_FIRST_MESSAGE))
        | (in_session & same_model & growth.between(*IN_A_SESSION))
        | (in_session & ~same_model & growth.between(*ON_ANOTHER_MODEL))
        | growth.between(*WITH_NO_OTHER_EVIDENCE)
        | growth.isna()
    )
    return (fits & (calls["thread"] == before["thread"])).to_numpy()


def _stretches(calls: pd.DataFrame, follows: np.ndarray) -> list[_Stretch]:
    """Only in sessions, which vouch that calls of very different sizes belong together."""
    wanted = calls["in_session"] & calls["opening_hash"].isna()
    ends = ~follows, np.roll(~follows, -1)  # a stretch ends where the next one starts
    firsts, lasts = (calls.loc[wanted & end, ["label", "thread", "model", "size"]] for end in ends)
    return list(map(_Stretch, firsts.itertuples(), lasts.itertuples()))


def _is_open(earlier: _Stretch, call: Any) -> bool:
    same = earlier.last.thread == call.thread and earlier.last.model == call.model
    return same and not earlier.continued


def _resumed(stretch: _Stretch, open_ones: list[_Stretch]) -> _Stretch | None:
    """After a background call or a large tool result, a prompt extends the largest that fits."""
    fitting = [
        earlier
        for earlier in open_ones
        if SAME_FIRST_MESSAGE[0] * earlier.last.size <= stretch.first.size
        and stretch.first.Index - earlier.last.Index <= LONGEST_ASIDE
    ]
    return max(fitting, key=lambda earlier: earlier.last.size, default=None)


def _cut_short(stretch: _Stretch, open_ones: list[_Stretch]) -> _Stretch | None:
    """A conversation that never resumes was compacted, unless one tiny call is all that follows."""
    earlier = open_ones[-1]
    alone = stretch.first.Index == stretch.last.Index and not stretch.continued
    return None if alone and stretch.first.size < earlier.first.size / 2 else earlier
