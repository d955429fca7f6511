"""Charts of the prompt cache, turn by turn."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from labkit.views.charts import COLOURS, chart, finished, label

_NAMED = 8  # breaks whose cause is written beside them


def cache_chart(
    conversations: Mapping[str, pd.DataFrame],
    breaks: pd.DataFrame,
    title: str = "Cache hits",
    origin: str = "",
) -> Axes:
    """A line of hit rates for each table of threaded turns, with the `breaks` in it marked."""
    axes = chart(title, x="Turn", y="Prompt tokens read from cache")
    for width, (name, turns) in zip((3.5, 2, 1.5, 1), conversations.items(), strict=False):
        turns = turns.dropna(subset="turn").astype({"turn": int, "hit_rate": float})
        turns = turns.sort_values("turn")
        marker = "o" if len(turns) < 60 else ""
        style = {"lw": width if marker else 1.2, "ms": width + 3, "label": f" {label(name, 30)}"}
        axes.plot(turns["turn"], turns["hit_rate"], marker=marker, **style)  # type: ignore[arg-type]
        broken = turns.merge(breaks[["source", "exchange", "cause"]]).fillna({"hit_rate": 0})
        if len(broken):
            red = COLOURS["red"]
            axes.plot(broken["turn"], broken["hit_rate"], "X", ms=11, c=red, label="cache break")
        for row in broken.itertuples() if len(broken) <= _NAMED else ():
            place = row.turn, row.hit_rate
            axes.annotate(row.cause, place, (9, -3), textcoords="offset points", color=red)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(-0.05, 1.05)
    return finished(axes, origin)
