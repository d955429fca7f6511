"""Fit how many tokens each sort of text takes, from the growth of one model's prompts."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from labkit.analysis.context.content import Floats, Ints
from labkit.analysis.context.replies import FRAMING
from labkit.tokens import PER_ATTACHMENT

WIDEST, NARROWEST = 2.5, 1.3  # how many times its fitted size a piece may turn out to be
_MEDIA_SPAN = 100  # an icon or a long document
_TOOLS_APART = 50  # rarer tools share a rate
_MOST_TURNS = 10_000  # more would not sharpen the rates
_ENOUGH_TURNS = 8  # before a rate's own spread is trusted
_PULL = 0.05  # towards the model's overall rate, against 1 for a turn
_NOISE = 0.05  # a miss well beyond this share of a turn's growth is not the rates' fault
_SMALL = 50  # tokens that mean nothing beside a turn's growth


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
    np.add.at(guesses, (at[used], texts.sort[used]), texts.size[used])
    np.add.at(guesses[:, -2], at[used], FRAMING)
    np.add.at(guesses[:, -1], at[used], texts.media[used] * PER_ATTACHMENT)
    return guesses
