"""Charts of single calls: where their time went, their retries and their quirks."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from labkit.analysis.quirks import quirk_catalogue
from labkit.analysis.timing.timeline import attempts_of
from labkit.traffic.threads.table import Calls
from labkit.views import page
from labkit.views.charts import COLOURS, chart, label

_SPANS = {  # each kind's label and colour
    "attempt": ("The model", "model"),
    "wait": ("Wait for the first token", "wait"),
    "generation": ("The model writing", "generation"),
    "failed": ("Failed attempt", "failed"),
    "backoff": ("Wait to retry", "backoff"),
    "tool": ("Tool or subagent", "tool"),
    "person": ("Wait for a person (shortened)", "person"),
    "inferred": ("Gap until the next call (tools)", "silver"),
}
_ROWS = 30  # turns in a waterfall
_SLANTED = 14  # providers; the names of more stand upright


def waterfall(spans: pd.DataFrame, run: str, *, around: int = 1) -> Axes:
    """Draw one conversation as a row of bars for each turn, and return the chart's axes.

    `spans` is the table of `labkit.spans`, and `run` is a value of its `run` column. Of a long
    conversation, it draws the 30 turns nearest to the turn numbered `around`.
    """
    spans = spans[(spans["run"] == run) & spans["turn"].notna()].fillna({"seconds": 0})
    # Turn numbers repeat after a rewind, so rows are counted. A turn's spans follow it.
    spans = spans.assign(row=(spans["kind"] == "turn").cumsum())
    turns = spans[spans["kind"] == "turn"].set_index("row")
    middle = turns["seconds"].where(turns["turn"] == around, -1).idxmax()
    first = max(1, min(middle - _ROWS // 2, len(turns) - _ROWS + 1))
    turns = turns.loc[first : first + _ROWS - 1]
    spans = spans[spans["row"].isin(turns.index) & ~spans["id"].isin(spans["parent"])]
    # Hours with nobody at the keyboard would squeeze every bar to a hairline, so a wait for a
    # person is shortened, and the tools that it held up are left out.
    waits = spans["kind"] == "person"
    spans.loc[waits, "seconds"] = spans["seconds"].clip(upper=turns["seconds"].median())
    spans = spans[(spans["kind"] != "tool") | ~spans["row"].isin(spans.loc[waits, "row"])]
    ends = (spans["offset"] + spans["seconds"]).groupby(spans["row"]).max()
    idle = turns["offset"] - ends.cummax().shift()
    cut = idle.where(idle > (ends - turns["offset"]).sum() / 10, 0).cumsum()
    left = spans["offset"] - spans["row"].map(cut) - turns["offset"].min()
    x = "Seconds, with long idle times cut out" if cut.any() else "Seconds"
    title = f"Where the time went in {label(page.current.name(run, 'run'), 60)}"
    axes = chart(title, x=x, y="Call", height=max(2.6, 1.4 + 0.2 * len(turns)), grid="x")
    kinds = spans["kind"].mask(spans["inferred"] & (spans["kind"] == "tool"), "inferred")
    kinds = kinds.mask(
        spans["error"].notna() & kinds.isin(["attempt", "wait", "generation"]), "failed"
    )
    for kind, (name, colour) in _SPANS.items():
        if len(bars := spans[kinds == kind]):
            starts, fill = left[bars.index], COLOURS[colour]
            axes.barh(
                bars["row"], bars["seconds"], 0.7, starts, label=name, fc=fill, ec=fill, lw=0.3
            )
    axes.set_yticks(turns.index, [f"#{number}" for number in turns["exchange"]])
    axes.legend()
    axes.set(ylim=(turns.index.max() + 0.6, first - 0.6), xlim=(0, None))
    return axes


def attempts_chart(turns: Calls, requests: pd.DataFrame) -> Axes | None:
    """Draw when each attempt of the most retried requests ran, and return the chart's axes.

    `turns` is the traffic or its turns table, and `requests` is from `labkit.retried_requests`. The
    chart has its first twelve timed rows. With none, the result is None.
    """
    requests = requests.dropna(subset="seconds").head(12)
    if requests.empty:
        return None
    if isinstance(turns, pd.DataFrame):  # only these requests' sessions need to be threaded
        sessions = turns["session"].fillna(turns["source"])
        turns = turns[sessions.isin(sessions[turns["source"].isin(requests["source"])].unique())]
    attempts = attempts_of(turns)[["source", "exchange", "request", "time", "duration", "error"]]
    axes = chart(
        "Attempts of the most retried requests",
        x="Seconds from the first attempt",
        y="Request",
        height=1.7 + 0.28 * len(requests),
        grid="x",
    )
    names = []
    for row, request in enumerate(requests.itertuples()):
        first = (attempts["source"] == request.source) & (attempts["exchange"] == request.exchange)
        own = attempts[attempts["request"].isin(attempts.loc[first, "request"])]
        starts = (own["time"] - own["time"].min()).dt.total_seconds()
        axes.plot([0, request.seconds], [row, row], ":", color=COLOURS["grey"], zorder=0)
        for start, length, error in zip(starts, own["duration"], own["error"], strict=True):
            name, colour = ("Answered", "green") if pd.isna(error) else ("Failed", "failed")
            fill = COLOURS[colour]
            axes.barh(row, length, 0.6, start, color=fill, ec=fill, lw=2, label=name)
        names.append(label(page.title(request)))
    axes.set_yticks(range(len(names)), names)
    axes.use_sticky_edges = False
    axes.invert_yaxis()
    return axes


def matrix_chart(matrix: pd.DataFrame) -> Axes | None:
    """Draw the `matrix` of `labkit.quirk_matrix` as a grid of counts, and return its axes.

    Every provider and every quirk is drawn. With no finding, the result is None.
    """
    if matrix.empty:
        return None
    title, height = "Calls that show each quirk", 2.4 + 0.26 * len(matrix)
    axes = chart(title, x="Provider", y="Quirk", height=height, grid="")
    size, turn = (6.5, 90) if matrix.shape[1] > _SLANTED else (9.5, 0)
    shade = np.log1p(matrix.to_numpy(float))
    axes.imshow(shade, cmap="Blues", aspect="auto", vmin=0, vmax=2 * shade.max() or 1)
    for (row, column), count in np.ndenumerate(matrix.to_numpy()):
        text = f"{count:,}" if count else "·"
        axes.text(column, row, text, ha="center", va="center", size=size, rotation=turn)
    names = [label(name, 18) for name in matrix]
    axes.set_xticks(range(len(names)), names, rotation=turn or 35, ha="center" if turn else "right")
    titles = quirk_catalogue()["title"].str.replace("`", "")
    axes.set_yticks(range(len(matrix)), [label(titles.get(q, q), 70) for q in matrix.index])
    return axes
