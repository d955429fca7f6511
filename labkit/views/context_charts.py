"""The flame graph of what a bill paid for."""

import re

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from labkit.records.labels import value_label
from labkit.records.words import decimals_for, dollars
from labkit.views.charts import COLOURS, chart, label

_LEVELS = [("kind", 0, 0.38), ("name", 0.38, 0.27), ("detail", 0.65, 0.35)]  # with left and width
_LABELLED = 0.022  # the least share of the bill for a box with a label
_FONT = FontProperties(family="DejaVu Sans", size=8.5)
_WIDE, _NARROW = 550, 220  # points for the labels of one row, on a page and on a phone


def flame_chart(pieces: pd.DataFrame) -> Axes | None:
    """Draw boxes whose height is their cost: by kind of text, then by tool, then by file.

    pieces: the table of `labkit.context_costs`. If none has a price, nothing is drawn.
    """
    total = pieces["usd"].sum()
    if not total > 0:
        return None
    axes = chart("What the bill paid for", y="Dollars", height=6.4, grid="")
    least = _LABELLED * total

    def box(depth: int, top: float, usd: float, colour: str, words: str, short: str) -> None:
        """It reaches the right edge, and its parts are drawn over it in a deeper shade."""
        _, left, width = _LEVELS[depth]
        axes.bar(left, usd, 1 - left, top, align="edge", color=colour, alpha=0.25, ec="white")
        if usd > least:
            # Only a kind's box is its whole cost: a tool or a file may have several boxes.
            cost = "" if depth else f"  {dollars(usd, places=decimals_for(total))}"
            text, short = _fitted(words, cost, width * _WIDE), _fitted(short, "", width * _NARROW)
            axes.text(left + 0.008, top + usd / 2, text, va="center", size=8.5, gid=short)

    def draw(rows: pd.DataFrame, depth: int, top: float) -> None:
        """The parts that are large enough to name, and one box for all the others."""
        column = _LEVELS[depth][0]
        sums = rows.groupby(column)["usd"].sum().sort_values(ascending=False, kind="stable")
        large = sums[sums > least]
        for key, usd in large.items():
            own = rows[rows[column] == key]
            box(depth, top, usd, COLOURS[own["kind"].iloc[0]], *_names(column, key))
            if depth + 1 < len(_LEVELS):
                draw(own, depth + 1, top)
            top += usd
        if len(large):
            rest = rows["usd"].sum() - large.sum()
            colour = COLOURS[rows["kind"].iloc[0] if depth else "others"]
            box(depth, top, rest, colour, "All the rest", "Rest")

    pieces = pieces.assign(detail=pieces["file"].fillna(pieces["detail"]))
    is_reply = (pieces["kind"] == "assistant") & pieces["name"].isna()
    pieces = pieces.assign(name=pieces["name"].mask(is_reply, "Written replies"))
    levels = [column for column, _, _ in _LEVELS]
    draw(pieces.groupby(levels, dropna=False, as_index=False)["usd"].sum(), 0, 0)
    axes.set(xlim=(0, 1), ylim=(total, -0.02 * total))
    axes.set_axis_off()
    return axes


def _names(column: str, key: str) -> tuple[str, str]:
    """A box's label on a page, and on a phone. A path is told by its end."""
    if column == "kind":
        return value_label("kind", key), value_label("kind_in_brief", key)
    words = value_label(column, re.sub(r"^\S*[/\\](?=[^/\\\s]+[/\\][^/\\\s]+$)", "…/", key))
    return words, words.rpartition("/")[2] or words


def _fitted(words: str, ending: str, points: float) -> str:
    """As much of the words as fits in a box of this width, before `ending`."""
    for limit in range(min(len(words), round(points / 4)) + 1, 2, -2):
        text = label(words, limit) + ending
        if text_to_path.get_text_width_height_descent(text, _FONT, False)[0] <= points:
            return text
    return label(words, 2) + ending
