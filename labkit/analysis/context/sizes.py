"""How many tokens each piece takes: from a reply's count, or from the growth of the prompts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from labkit.analysis.context.content import Content, Flags, Floats, Ints, ratio, sum_by
from labkit.readers.tokens import PER_ATTACHMENT

WIDEST, NARROWEST = 2.5, 1.3  # how many times its fitted size a piece may turn out to be
_MEDIA_SPAN = 100  # an icon or a long document
_TOOLS_APART = 50  # rarer tools share a rate
_MOST_TURNS = 10_000  # more would not sharpen the rates
_ENOUGH_TURNS = 8  # before a rate's own spread is trusted
_PULL = 0.05  # towards the model's overall rate, against 1 for a turn
_NOISE = 0.05  # a miss well beyond this share of a turn's growth is not the rates' fault
_SMALL = 50  # tokens that mean nothing beside a turn's growth
FRAMING = 5  # tokens around a block, before anything is fitted
_CLEARLY_BETTER = 3  # in the fit's misfit: about one turn that only this rule explains


@dataclass
class Entries:
    """A line for each piece that joins a prompt, in order. A call's first is its unseen piece."""

    row: Ints
    piece: Ints
    # Four sizes for each: what a count measured, then the least, likeliest and most that it can be.
    sizes: Floats
    forgotten: Floats  # by row: the tokens of earlier reasoning that the vendor drops here


def entries_of(content: Content, growth: Floats, models: Ints) -> Entries:
    """`growth` is over the parent's prompt."""
    row, piece = _lines(content, growth)
    calls, pieces = len(growth), content.pieces

    def of_kind(kind: str) -> Flags:
        return np.asarray(pieces["kind"] == kind)[piece]

    def holds(kind: str) -> Flags:
        return np.bincount(row, of_kind(kind), calls) > 0

    measured, thought = pieces["tokens"].to_numpy()[piece], of_kind("reasoning")
    unmeasured = np.isnan(measured) & ~of_kind("unseen")
    measured = np.nan_to_num(measured)

    # A log's first prompt hides most of itself, unless it shows the tools and the system prompt.
    hides_head = (content.parent < 0) & ~content.recorded & ~(holds("system") & holds("tools"))
    telling = ~hides_head & ~content.compacted
    telling[[*content.edited, *content.dropped]] = False
    left = np.where(telling, growth - sum_by(row, measured, calls), np.nan)
    fresh, asked = sum_by(row, measured * thought, calls), holds("user")
    held = _reasoning_held(content, fresh, asked)
    never = np.zeros(calls, bool)
    # What a vendor may do with reasoning: when it drops the last reply's, and what else goes then.
    rules = [(never, 0 * held), (asked, held * asked), (~never, 0 * held)]

    sizes, forgotten = np.tile(measured, (4, 1)), np.zeros(calls)
    sorts = sorts_of(pieces)
    size, media = pieces[["size", "media"]].to_numpy(float).T
    for lines in pd.Series(row).groupby(models[row]).indices.values():
        rows, texts_at = np.unique(row[lines]), lines[unmeasured[lines]]
        ids = piece[texts_at]
        texts = Texts(np.searchsorted(rows, row[texts_at]), sorts[ids], size[ids], media[ids])
        fits = [
            fit(texts, left[rows] + fresh[rows] * drops[rows] + older[rows], sorts.max() + 1)
            for drops, older in (rules if fresh[rows].any() else rules[:1])
        ]
        best = np.argmin([each.misfit + _CLEARLY_BETTER * (n > 0) for n, each in enumerate(fits)])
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


def _lines(content: Content, growth: Floats) -> tuple[Ints, Ints]:
    """For each call: its unseen piece, the reply before it, then what else entered."""
    own = content.pieces[["row"]].reset_index(names="piece")
    unseen, produced = content.pieces["kind"] == "unseen", content.pieces["produced"]

    def of_parents(calls: Flags, pieces: pd.Series) -> pd.DataFrame:
        rows = np.flatnonzero(calls & (content.parent >= 0))
        parents = pd.DataFrame({"row": rows, "parent": content.parent[rows]})
        return parents.merge(own[pieces].rename(columns={"row": "parent"}))

    replies = of_parents(~content.recorded & ~content.compacted, produced)
    # Some models count the reasoning behind a signature, and their prompts grow by all of a reply.
    output = sum_by(own["row"], content.pieces["tokens"].fillna(0), len(growth))
    has_room = growth >= output[content.parent]
    thoughts = of_parents(
        content.signed & has_room, produced & (content.pieces["kind"] == "reasoning")
    )
    pairs = [(row, piece) for row, ids in content.echoed.items() for piece in ids]
    echoes = pd.DataFrame(pairs, columns=["row", "piece"], dtype=np.intp)
    held = of_parents(content.resumed, produced)
    echoes = pd.concat([held, thoughts, echoes]).drop_duplicates(["row", "piece"])
    shown = pd.concat([replies, echoes, own[~unseen & ~produced]])
    lines = pd.concat([own[unseen], shown[content.counted[shown["row"]]]])
    lines = lines.sort_values("row", kind="stable")
    return lines["row"].to_numpy(np.intp), lines["piece"].to_numpy(np.intp)


def _reasoning_held(content: Content, fresh: Floats, asked: Flags) -> Floats:
    """The reasoning in the parent's prompt, if the vendor drops it at each user message."""
    order, held = content.order, [0.0] * len(fresh)
    if fresh.any():
        parent, added = content.parent.tolist(), fresh.tolist()
        cleared = (asked | content.compacted).tolist()
        for row in order[content.parent[order] >= 0].tolist():
            before = parent[row]
            held[row] = 0 if cleared[before] else held[before] + added[before]
    return np.array(held)


class Texts(NamedTuple):
    """Pieces that no count measures alone."""

    turn: Ints  # where each entered, as an index of `growth`
    sort: Ints
    size: Floats
    media: Floats


class Rates(NamedTuple):
    text: Floats  # by sort, as a multiple of the guess from the text
    leeway: Floats  # by sort
    framing: float
    media: float
    misfit: float  # smaller is better, for the same turns

    def sizes(self, texts: Texts) -> tuple[Floats, Floats, Floats]:
        """The least, the likeliest and the most tokens of each piece."""
        text = texts.size * self.text[texts.sort] + self.framing
        media, leeway = texts.media * self.media, self.leeway[texts.sort]
        return text / leeway, text + media, text * leeway + media * _MEDIA_SPAN + _SMALL


def sorts_of(pieces: pd.DataFrame) -> Ints:
    """A code for each kind of piece, with tool calls apart and each common tool's results apart."""
    kinds, names = pd.factorize(pieces["kind"])
    tools = pieces["name"].where(pieces["kind"] == "tool_result")
    common = pd.Index(tools.value_counts().index[:_TOOLS_APART]).get_indexer(tools)
    is_call = (pieces["kind"] == "assistant") & pieces["name"].notna()
    return np.where(common >= 0, len(names) + 1 + common, np.where(is_call, len(names), kinds))


def fit(texts: Texts, growth: Floats, sorts: int) -> Rates:
    """Rates that explain the turns whose growth is not NaN. A few odd turns do not move them."""
    turns = np.unique(texts.turn[~np.isnan(growth[texts.turn])])
    turns = turns[:: len(turns) // _MOST_TURNS + 1]
    if not len(turns):
        return Rates(np.ones(sorts), np.full(sorts, WIDEST), FRAMING, PER_ATTACHMENT, 0)
    guesses = _guesses(texts, turns, sorts)
    whole = guesses.sum(axis=1)
    # With few turns the overall rate stays near the guess, since one turn may hide anything.
    overall = float(np.clip(np.median([*(growth[turns] / whole), 1]), 1 / WIDEST, WIDEST))
    scale = whole * overall + _SMALL
    guesses, measured = guesses / scale[:, None], growth[turns] / scale
    rates = np.full(sorts + 2, overall)
    for noise in np.geomspace(1, _NOISE, 6):  # ever less weight for the turns that fit worst
        weighted = guesses.T / (1 + ((guesses @ rates - measured) / noise) ** 2)
        left = weighted @ guesses + _PULL * np.eye(len(rates))
        rates = np.linalg.solve(left, weighted @ measured + _PULL * overall).clip(0.1)
    misses = guesses @ rates - measured
    spread = np.exp(np.clip(7 * np.median(np.abs(misses)), np.log(NARROWEST), np.log(WIDEST)))
    leeway = np.where((guesses[:, :sorts] > 0.1).sum(axis=0) >= _ENOUGH_TURNS, spread, WIDEST)
    misfit = float(np.log1p((misses / _NOISE) ** 2).sum())
    return Rates(rates[:sorts], leeway, rates[-2] * FRAMING, rates[-1] * PER_ATTACHMENT, misfit)


def _guesses(texts: Texts, turns: Ints, sorts: int) -> Floats:
    """A row a turn: the guessed tokens of each sort, then of framing, then of media."""
    at = np.searchsorted(turns, texts.turn).clip(max=len(turns) - 1)
    used = turns[at] == texts.turn
    guesses = np.zeros((len(turns), sorts + 2))
    at = at[used]
    np.add.at(guesses, (at, texts.sort[used]), texts.size[used])
    np.add.at(guesses, (at, -2), FRAMING)
    np.add.at(guesses, (at, -1), texts.media[used] * PER_ATTACHMENT)
    return guesses


def with_replies_sized(
    pieces: pd.DataFrame, output: Floats, reasoning: Floats, placeholder: Flags
) -> pd.DataFrame:
    """Adds `share` of the reply, and `tokens` where a count measures the piece.

    Output that the source counts and does not show gets a piece with no text.
    """
    calls = len(output)
    shown, thought = _sizes(pieces, calls)
    hidden = {
        "reasoning": (reasoning > 0) & (thought == 0),
        "assistant": (output > reasoning) & (shown == 0) & ((thought == 0) | (reasoning > 0)),
    }
    blanks = (blank(np.flatnonzero(rows), kind, produced=True) for kind, rows in hidden.items())
    pieces = pd.concat([pieces, *blanks], ignore_index=True)
    shown, thought = _sizes(pieces, calls)

    # Without a count of its own, reasoning is what the visible reply leaves unexplained.
    plain = (thought == 0) & (shown > FRAMING) & (output > 0) & ~placeholder
    rate = float(np.median(output[plain] / shown[plain])) if plain.any() else 1.0
    by_text = ratio(thought, shown + thought)
    unexplained = np.where(placeholder, 0, 1 - ratio(rate * shown, output))
    thinking = np.where(reasoning > 0, ratio(reasoning, output), np.maximum(by_text, unexplained))
    thinking = np.where(shown == 0, 1, np.minimum(thinking, 1)) * (thought > 0)

    row, produced = pieces["row"], pieces["produced"]
    per_size = np.where(
        pieces["kind"] == "reasoning",
        ratio(thinking, thought)[row],
        ratio(1 - thinking, shown)[row],
    )
    share = per_size * (pieces["size"] + FRAMING) * produced
    measured = produced & (~placeholder & (output > 0))[row]
    return pieces.assign(share=share, tokens=(share * output[row]).where(measured))


def blank(rows: Ints, kind: str, *, produced: bool) -> pd.DataFrame:
    """A piece with no text for each of these calls."""
    fields = {"kind": kind, "size": 0.0, "media": 0, "digest": 0, "key": 0, "produced": produced}
    return pd.DataFrame({"row": rows} | fields)


def _sizes(pieces: pd.DataFrame, calls: int) -> tuple[Floats, Floats]:
    """The guessed size of each reply's visible part, and of its reasoning."""
    row, thinks = pieces["row"], pieces["kind"] == "reasoning"
    size = (pieces["size"] + FRAMING) * pieces["produced"]
    return sum_by(row, size * ~thinks, calls), sum_by(row, size * thinks, calls)
