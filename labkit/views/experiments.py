"""The chart of a comparison."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from labkit.views.charts import COLOURS, chart

_COLOURS = {"better": "green", "worse": "red"}


def change_chart(table: pd.DataFrame) -> Axes | None:
    """Each change of `labkit.compare` with its interval, as a share of the value before."""
    table = table[(table["before"] > 0) & table["change"].notna()]
    if table.empty:
        return None
    shares = table[["change", "low", "high"]].div(table["before"], axis=0)
    height = 1.6 + 0.36 * len(table)
    axes = chart("What changed", x="Change, with its interval", y="Metric", height=height, grid="x")
    for place, (metric, share) in enumerate(shares.iterrows()):
        colour = COLOURS[_COLOURS.get(table.loc[metric, "verdict"], "grey")]
        axes.plot([share["low"], share["high"]], [place, place], color=colour, lw=2)
        axes.plot(share["change"], place, "o", color=colour)
    axes.axvline(0, color="black", lw=0.8)
    axes.set_yticks(range(len(table)), table.index + ": " + table["verdict"])
    axes.set_ylim(len(table) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return axes
