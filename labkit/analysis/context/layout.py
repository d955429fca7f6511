"""Lay every prompt out as pieces whose sizes add up to its measured count, and price them.

Most calls only append to the prompt before them. A chain of such calls is a run, and one list of
spans describes all its prompts. A call that forks, compacts or edits the history starts a new run.
A prompt's first tokens are cache reads, then writes, then the rest.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from labkit.analysis.context.content import Content, Floats, Ints, ratio, sum_by
from labkit.analysis.context.sizes import entries_of, share_out
from labkit.traffic.threads.table import lineage

# In the order in which they stand in a prompt, each count with its part of the bill.
ZONES = {"cache_read": "usd_cache_read", "cache_write": "usd_cache_write"}
ZONES["input_uncached"] = "usd_input"
_SLIGHT = 0.05  # how far the size of what left a prompt may be from our estimate of it
_ALIKE = 0.15  # how far a loss may be from an earlier unexplained gain that it undoes


class Layout(NamedTuple):
    """Spans stand end to end, run after run. A call's prompt is the start of its run's spans."""

    piece: Ints  # by span
    tokens: Floats  # by span
    first: Ints  # by row: the first span of its prompt
    last: Ints  # by row: one past the last


class Prompt(NamedTuple):
    piece: Ints
    tokens: Floats

    def only(self, keep: np.ndarray) -> "Prompt":
        return Prompt(self.piece[keep], self.tokens[keep])

    def scaled_to(self, total: float) -> "Prompt":
        return Prompt(self.piece, self.tokens * total / (self.tokens.sum() or 1))

    def then(self, more: "Prompt") -> "Prompt":
        return Prompt(np.append(self.piece, more.piece), np.append(self.tokens, more.tokens))


_EMPTY = Prompt(np.zeros(0, np.intp), np.zeros(0))


def lay_out(content: Content, zones: Floats, models: Ints) -> Layout:
    """`zones` are the `zone_sizes` of the calls, and `models` a code for each call's model."""
    parent, order, total = content.parent, content.order, zones.sum(axis=0)
    growth = total - np.where(parent >= 0, total[parent], 0)
    entries = entries_of(content, growth, models)
    growth += entries.forgotten
    changed = content.compacted | (entries.forgotten > 0) | (growth < 0)
    changed[[*content.edited, *content.dropped]] = True
    appends = np.flatnonzero((parent >= 0) & ~changed)
    heirs = appends[np.unique(parent[appends], return_index=True)[1]]  # the others are forks
    run = lineage(np.where(np.isin(np.arange(len(parent)), heirs), parent, -1))[0]  # its first row

    # Entries in the order of their runs, so that a prompt is its run's base and one slice of them.
    rows = np.lexsort((np.argsort(order), run))
    lengths = np.bincount(entries.row, minlength=len(run))
    place = np.argsort(rows)
    end = np.cumsum(lengths[rows])[place]
    start = end - lengths
    moved = np.argsort(start[entries.row], kind="stable")
    piece, sizes = entries.piece[moved], entries.sizes[:, moved]
    tokens = share_out(growth.clip(0), entries.row, entries.sizes)[moved]

    bases: dict[int, Prompt] = {}
    history = _History(content, total, zones[0], models, entries.forgotten)
    for row in order[(run[order] == order) & (parent[order] >= 0)].tolist():
        before, own = parent[row], slice(start[row], end[row])
        since = slice(start[run[before]], end[before])
        old = bases.get(run[before], _EMPTY).then(Prompt(piece[since], tokens[since]))
        new = Prompt(piece[own], tokens[own])
        base = history.rebuilt(row, old.only(old.tokens > 0), new, sizes[:, own])
        bases[row], tokens[own] = base.only(base.tokens > 0), 0

    base_lengths = np.zeros(len(run), np.intp)
    base_lengths[list(bases)] = [len(base.piece) for base in bases.values()]
    shift = np.cumsum(base_lengths[rows])[place]
    places = np.repeat(start[list(bases)], base_lengths[list(bases)])
    added = [np.concatenate(parts) for parts in zip(_EMPTY, *bases.values(), strict=True)]
    return Layout(
        np.insert(piece, places, added[0]),
        np.insert(tokens, places, added[1]),
        (start + shift - base_lengths)[run],
        end + shift,
    )


@dataclass
class _History:
    """Works out the whole prompt of a call that does more than append."""

    content: Content
    total: Floats
    read: Floats
    model: Ints
    forgotten: Floats

    def __post_init__(self) -> None:
        kind = self.content.pieces["kind"]
        self.row, self.key = self.content.pieces[["row", "key"]].to_numpy().T
        self.is_reasoning, self.is_summary, self.is_unseen = (
            (kind == name).to_numpy() for name in ("reasoning", "summary", "unseen")
        )
        hidden_head = self.is_unseen & (self.content.parent[self.row] < 0)
        self.is_head = kind.isin(["system", "tools"]).to_numpy() | hidden_head

    def rebuilt(self, row: int, old: Prompt, new: Prompt, sizes: Floats) -> Prompt:
        total = self.total[row]
        if row in self.content.edited:
            return self._edited(row, old, new, sizes)
        if self.content.compacted[row]:
            return self._compacted(row, old, new, sizes)
        if row in self.content.dropped:
            stays = ~np.isin(self.key[old.piece], self.content.dropped[row])
            return _filled(old.only(stays), new, sizes, total)
        if self.forgotten[row]:
            old = old.only(~self.is_reasoning[old.piece])
        if abs(old.tokens.sum() + new.tokens.sum() - total) < 1e-3:
            return old.then(new)
        if old.tokens.sum() > total:
            old = self._survivors(row, old, sizes[2].sum())
        return _filled(old, new, sizes, total)

    def _compacted(self, row: int, old: Prompt, new: Prompt, sizes: Floats) -> Prompt:
        """The head, the summary, what the log says was kept, then what else entered."""
        wanted, stays = Counter(self.content.kept.get(row, ())), self.is_head[old.piece]
        wanted.subtract(self.key[self.content.echoed.get(row, [])].tolist())
        for n in reversed(np.flatnonzero(np.isin(self.key[old.piece], list(wanted)))):
            stays[n] |= wanted[key := self.key[old.piece[n]]] > 0  # of equal texts, the latest
            wanted[key] -= 1
        prompt = _filled(old.only(stays), new, sizes, self.total[row])
        return prompt.only(
            np.lexsort((~self.is_summary[prompt.piece], ~self.is_head[prompt.piece]))
        )

    def _edited(self, row: int, old: Prompt, new: Prompt, sizes: Floats) -> Prompt:
        """The request shows which pieces stayed, and where."""
        wanted = np.array(self.content.edited[row], np.intp)
        stays = np.isin(old.piece, wanted) | (self.is_head & self.is_unseen)[old.piece]
        prompt = _filled(old.only(stays), new, sizes, self.total[row])
        place = pd.Index(wanted).get_indexer(prompt.piece).astype(float)
        place[prompt.piece == new.piece[0]] = len(wanted)  # what this call hides comes last
        return prompt.only(np.argsort(place, kind="stable"))

    def _survivors(self, row: int, old: Prompt, entering: float) -> Prompt:
        """What is left of a prompt that shrank, though the source shows nothing leaving it."""
        before, room = self.content.parent[row], self.total[row] - entering
        passing = self.is_unseen[old.piece] & (self.row[old.piece] == before)  # server-side work
        thoughts = self.is_reasoning[old.piece]
        for gone in (passing, thoughts, passing | thoughts):
            if (
                abs(old.tokens[~gone].sum() - room)
                <= entering / 2 + _SLIGHT * old.tokens[gone].sum()
            ):
                return old.only(~gone)
        same_text = self.content.recorded[row] or self.model[row] != self.model[before]
        if same_text:
            return old.scaled_to(max(room, self.total[row] / 2))
        # The head is sure to be there, and so is whatever the cache found.
        sure = self.is_head[old.piece] | (np.cumsum(old.tokens) <= self.read[row])
        # Hidden text, such as an extension's tools, can leave as silently as it came.
        loss = old.tokens.sum() - room
        misses = np.where(self.is_unseen[old.piece] & ~sure, np.abs(old.tokens - loss), np.inf)
        if misses.min() <= _ALIKE * loss:
            return old.only(np.arange(len(misses)) != misses.argmin())
        left = room - old.tokens[sure].sum()
        if left <= 0:
            return old.only(sure)
        # Nothing shows which of the other pieces lost the difference, so they share it.
        return Prompt(old.piece, old.tokens * np.where(sure, 1, left / old.tokens[~sure].sum()))


def _filled(kept: Prompt, new: Prompt, sizes: Floats, total: float) -> Prompt:
    """The kept pieces and then the new ones, with `total` tokens in all."""
    room = total - kept.tokens.sum()
    if room < sizes[1].sum():  # too small for both, so both give way
        return kept.then(Prompt(new.piece, sizes[2])).scaled_to(total)
    tokens = share_out(np.array([room]), np.zeros(len(new.piece), np.intp), sizes)
    return kept.then(Prompt(new.piece, tokens))


def carried(layout: Layout, rows: Floats, pieces: int) -> Floats:
    """For each piece, the sum of `rows` over the calls whose prompts hold it."""
    spans = len(layout.piece) + 1
    steps = sum_by(layout.first, rows, spans) - sum_by(layout.last, rows, spans)
    return sum_by(layout.piece, np.cumsum(steps)[:-1] * (layout.tokens > 0), pieces)


def known(table: pd.DataFrame, column: str) -> Floats:
    return table[column].to_numpy(float, na_value=0).clip(0)


def zone_sizes(turns: pd.DataFrame) -> Floats:
    """An array of the calls' counts for each of ZONES."""
    return np.array([known(turns, count) for count in ZONES])


def carrying_costs(layout: Layout, billed: pd.DataFrame, pieces: int) -> Floats:
    """What each piece cost in all the prompts that held it."""
    edges, bounds = _places(layout, billed)
    dollars = np.array([known(billed, part) for part in ZONES.values()])
    rates = ratio(dollars, np.diff(bounds, axis=0))
    # Along the spans, a token's price rises where a call's zone starts and falls where it ends.
    at = np.concatenate([[0], bounds[:-1].ravel(), bounds[1:].ravel()])
    by_place = np.argsort(at, kind="stable")
    at, price = at[by_place], np.cumsum(np.concatenate([[0], *rates, *-rates])[by_place])
    paid_up_to = np.append(0, np.cumsum(price[:-1].clip(0) * np.diff(at)))
    return sum_by(layout.piece, np.diff(np.interp(edges, at, paid_up_to)), pieces)


def tokens_held(layout: Layout, billed: pd.DataFrame, shares: Floats) -> Floats:
    """How much of the calls' `zone_sizes` is made of these shares of the pieces."""
    edges, bounds = _places(layout, billed)
    held_up_to = np.append(0, np.cumsum(layout.tokens * shares[layout.piece]))
    return np.diff(np.interp(bounds, edges, held_up_to), axis=0)


def _places(layout: Layout, billed: pd.DataFrame) -> tuple[Floats, Floats]:
    """Where each span starts and ends, and the four bounds of each call's zones, in tokens."""
    edges = np.append(0, np.cumsum(layout.tokens))
    return edges, np.cumsum([edges[layout.first], *zone_sizes(billed)], axis=0)
