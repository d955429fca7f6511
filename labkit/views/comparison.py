"""The chart of a comparison between two sets of runs."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from labkit.analysis.experiments.sentences import SHARES
from labkit.records.labels import value_label
from labkit.views.charts import COLOURS, chart

_VERDICTS = {"better": "green", "worse": "red"}


def change_chart(table: pd.DataFrame) -> Axes | None:
    """Draw each change in a `table` from `labkit.compare`, with the range that noise allows.

    A change is a share of the value before. A metric that is itself a share, and so may start at
    zero, changes by percentage points. It returns the axes, or None if nothing can be compared.
    """
    base = table["before"].mask(table.index.isin(SHARES), 1)
    shares = table[["change", "low", "high"]].div(base.where(base > 0), axis=0)
    shares = shares.dropna(subset="change")
    if shares.empty:
        return None
    x = "Change, and its likely range"
    axes, names = chart("What changed", x=x, height=1.6 + 0.36 * len(shares), grid="x"), []
    for place, (metric, change, low, high) in enumerate(shares.itertuples()):
        verdict, unit = table.at[metric, "verdict"], " (points)" if metric in SHARES else ""
        colour = COLOURS[_VERDICTS.get(verdict, "grey")]
        axes.plot([low, high], [place, place], color=colour, lw=2)
        axes.plot(change, place, "o", color=colour)
        names.append(f"{value_label('metric', metric)}{unit}: {verdict}")
    axes.axvline(0, color="black", lw=0.8, zorder=1)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return axes
