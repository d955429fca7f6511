"""What each call adds to the prompt of the call before it, and how large each addition can be."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from labkit.analysis.context.content import Content, Flags, Floats, Ints, ratio, sum_by
from labkit.analysis.context.rates import Texts, fit, sorts_of

_CLEARLY_BETTER = 3  # in the fit's misfit: about one turn that only this rule explains


@dataclass
class Entries:
    """A line for each piece that joins a prompt, in order. A call's first is its unseen piece."""

    row: Ints
    piece: Ints
    # Four sizes for each: what a count measured, then the least, likeliest and most that it can be.
    sizes: Floats
    forgotten: Floats  # by row: the tokens of earlier reasoning that the vendor drops here


def entries_of(
    content: Content, pieces: pd.DataFrame, order: Ints, growth: Floats, models: Ints
) -> Entries:
    """`order` has each row after its parent, and `growth` is over the parent's prompt."""
    row, piece = _lines(content, pieces)
    calls, kind = len(growth), pieces["kind"]
    measured = pieces["tokens"].to_numpy()[piece]
    unmeasured = np.isnan(measured) & (kind != "unseen").to_numpy()[piece]
    measured = np.nan_to_num(measured)
    thought = (kind == "reasoning").to_numpy()[piece]

    def holds(name: str) -> Flags:
        return sum_by(row, (kind == name).to_numpy()[piece], calls) > 0

    # A log's first prompt hides most of itself, unless it shows the tools and the system prompt.
    hides_head = (content.parent < 0) & ~content.recorded & ~(holds("system") & holds("tools"))
    telling = ~hides_head & ~content.compacted
    telling[list(content.edited)] = False
    left = np.where(telling, growth - sum_by(row, measured, calls), np.nan)
    fresh, asked = sum_by(row, measured * thought, calls), holds("user")
    held = _reasoning_held(content, order, fresh, asked)
    never = np.zeros(calls, bool)
    # What a vendor may do with reasoning: when it drops the last reply's, and what else goes then.
    rules = [(never, 0 * held), (asked, held * asked), (~never, 0 * held)]

    sizes, forgotten = np.tile(measured, (4, 1)), np.zeros(calls)
    sorts, size, media = (
        sorts_of(pieces),
        pieces["size"].to_numpy(),
        pieces["media"].to_numpy(float),
    )
    for lines in pd.Series(row).groupby(models[row]).indices.values():
        rows, texts_at = np.unique(row[lines]), lines[unmeasured[lines]]
        ids = piece[texts_at]
        texts = Texts(np.searchsorted(rows, row[texts_at]), sorts[ids], size[ids], media[ids])
        fits = [
            fit(texts, left[rows] + fresh[rows] * drops[rows] + older[rows], sorts.max() + 1)
            for drops, older in (rules if fresh[rows].any() else rules[:1])
        ]
        best = int(
            np.argmin([each.misfit + _CLEARLY_BETTER * (n > 0) for n, each in enumerate(fits)])
        )
        sizes[1:, texts_at] = fits[best].sizes(texts)
        drops, older = rules[best]
        sizes[:, lines[thought[lines] & drops[row[lines]]]] = 0
        forgotten[rows] = older[rows]
    sizes[3] = np.where(hides_head[row], sizes[2], sizes[3])
    return Entries(row, piece, sizes, forgotten)


def share_out(totals: Floats, groups: Ints, sizes: Floats) -> Floats:
    """Give each group's total to its lines, filling each of the four sizes before the next.

    A total beyond the most that the lines can be leaves them at their likeliest size. The rest
    goes to the group's first line, its unseen piece.
    """
    sums = [sum_by(groups, level, len(totals)) for level in sizes]
    beyond = totals > sums[3]
    placed = np.where(beyond, sums[2], totals)
    tokens = sizes[0] * ratio(placed, sums[0]).clip(0, 1)[groups]
    for level in (1, 2, 3):
        filled = ratio(placed - sums[level - 1], sums[level] - sums[level - 1]).clip(0, 1)
        tokens += (sizes[level] - sizes[level - 1]) * filled[groups]
    tokens[np.searchsorted(groups, np.flatnonzero(beyond))] += (totals - placed)[beyond]
    return tokens


def _lines(content: Content, pieces: pd.DataFrame) -> tuple[Ints, Ints]:
    """For each call: its unseen piece, the reply before it, then what else entered."""
    own = pd.DataFrame({"row": pieces["row"], "piece": pieces.index})
    unseen, produced = pieces["kind"] == "unseen", pieces["produced"]
    followers = np.flatnonzero((content.parent >= 0) & ~content.recorded & ~content.compacted)
    replies = pd.DataFrame({"row": followers, "parent": content.parent[followers]}).merge(
        own[produced].rename(columns={"row": "parent"})
    )
    pairs = [(row, piece) for row, ids in content.echoed.items() for piece in ids]
    echoes = pd.DataFrame(pairs, columns=["row", "piece"], dtype=np.intp)
    lines = pd.concat([own[unseen], replies[["row", "piece"]], echoes, own[~unseen & ~produced]])
    lines = lines.sort_values("row", kind="stable")
    return lines["row"].to_numpy(np.intp), lines["piece"].to_numpy(np.intp)


def _reasoning_held(content: Content, order: Ints, fresh: Floats, asked: Flags) -> Floats:
    """The reasoning in the parent's prompt, if the vendor drops it at each user message."""
    held = [0.0] * len(order)
    if fresh.any():
        parent, added = content.parent.tolist(), fresh.tolist()
        cleared = (asked | content.compacted).tolist()
        for row in order[content.parent[order] >= 0].tolist():
            before = parent[row]
            held[row] = 0 if cleared[before] else held[before] + added[before]
    return np.array(held)
