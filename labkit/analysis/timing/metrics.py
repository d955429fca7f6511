"""Latency across many calls: percentiles, gaps between chunks, and the cost of uncached input."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from labkit.billing.bills import Calls
from labkit.records import Call, LabkitError
from labkit.records.usage import UNCOUNTED, whole_input
from labkit.traffic import calls_of, turns_of
from labkit.traffic.table import generations
from labkit.traffic.timings import output_frames

METRICS = ["ttfb", "ttft", "first_text", "first_tool_call", "duration", "max_gap"]
_OPTIONAL = ["last_token", "first_tokens", "thinking_time", "reasoning", "backend", "caveats"]
_SHOWN = [*METRICS, "itl", "output_rate"]
# Turns are compared only with turns that agree in these, so constructed times stay apart.
ALIKE = ["origin", "host", "backend", "model"]


def timed_turns(traffic: Calls) -> pd.DataFrame:
    """The single calls that have a time to show, with their `prompt` and its `uncached` part."""
    turns = generations(turns_of(traffic))
    turns = turns.reindex(columns=turns.columns.union(_OPTIONAL, False)).astype({"caveats": "str"})
    turns = turns[turns[METRICS].notna().any(axis=1) & turns["requests"].eq(1).fillna(False)]
    # A placeholder is no count of the output, and says nothing of a turn's pace.
    uncounted = turns["caveats"].str.contains(UNCOUNTED, na=False)
    output = turns["output"].astype(float).mask(uncounted)
    flowing = turns["last_token"].fillna(turns["duration"]) - turns["ttft"]
    # Reasoning is often hidden or summed up, so where it is counted, the rest gives the pace.
    reasoning = turns["reasoning"].astype(float).fillna(0)
    flowing -= turns["thinking_time"].astype(float).fillna(0).where(reasoning > 0, 0)
    # The tokens of the first chunk were made before it arrived.
    head = turns["first_tokens"].astype(float).where(reasoning == 0).fillna(1).clip(lower=1)
    shown = output - reasoning
    itl = (flowing / (shown - head)).where(
        (shown > head) & (flowing > 1e-9) & turns["error"].isna()
    )
    return turns.astype(dict.fromkeys(METRICS, float)).assign(
        output=output,
        head=head,
        itl=itl,
        output_rate=1 / itl,
        model=turns["model"].astype("str").fillna(turns["requested_model"].astype("str")),
        uncached=turns[["input_uncached", "cache_write"]].astype(float).sum(axis=1, min_count=1),
        prompt=whole_input(turns),
    )


def latency(traffic: Calls, *, by: str | Sequence[str] | None = None) -> pd.DataFrame:
    """Give the median, 90th and 99th percentile and maximum of each timing metric.

    `traffic` is what `labkit.load` returns, a list of calls or a turns table. `by` names columns
    to group by, such as "backend" or "label". There is a row for each metric, with the number of
    `calls` that have it. `itl` is the seconds between tokens after the first chunk, `output_rate`
    is its inverse, `max_gap` is the longest silence, and the others are seconds from the request.
    """
    turns = timed_turns(traffic)
    keys = [by] if isinstance(by, str) else list(by or ())
    if missing := [key for key in keys if key not in turns]:
        raise LabkitError(f"there is no column {missing[0]!r} to group by")
    if not keys or turns.empty:
        return _percentiles(turns)
    return turns.groupby(keys, dropna=False)[_SHOWN].apply(_percentiles)


def _percentiles(turns: pd.DataFrame) -> pd.DataFrame:
    times = turns[_SHOWN]
    points = {"median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1}
    table = {"calls": times.count()} | {name: times.quantile(q) for name, q in points.items()}
    return pd.DataFrame(table).rename_axis("metric")


def chunk_gaps(calls: Iterable[Call]) -> pd.Series:
    """Give the seconds between each chunk of output and the next, in recorded streams.

    `calls` is what `labkit.load` returns, or a list of calls. The series has a value for each gap,
    indexed by its call's `source` and `exchange`.
    """
    rows = [
        (call.source, call.exchange, gap)
        for call in calls_of(calls)
        for gap in np.diff(list(dict(output_frames(call))))
    ]
    table = pd.DataFrame(rows, columns=["source", "exchange", "gap"])
    return table.set_index(["source", "exchange"])["gap"].astype(float)


def prefill(traffic: Calls) -> pd.DataFrame:
    """Estimate how much uncached input delays the first token, for each model and server.

    `traffic` is what `labkit.load` returns, a list of calls or a turns table. `base` is the seconds
    to the first token with everything cached, and `per_1000` is what 1,000 uncached tokens add. A
    model needs four streamed calls with prompts of different sizes to get a row.
    """
    turns = timed_turns(traffic).dropna(subset=["ttft", "uncached"])
    rows = []
    for key, group in turns.groupby(ALIKE, dropna=False, observed=True):
        if line := resistant_line(group["uncached"], group["ttft"]):
            rows.append((*key, len(group), line[0], 1000 * line[1]))
    table = pd.DataFrame(rows, columns=[*ALIKE, "calls", "base", "per_1000"])
    return table.sort_values("calls", ascending=False, kind="stable", ignore_index=True)


def resistant_line(x: pd.Series, y: pd.Series) -> tuple[float, float] | None:
    """Intercept and slope by repeated medians, which a few very slow turns do not move.

    Only pairs of points well apart give a slope; None when there are too few.
    """
    order = np.argsort(x.to_numpy(), kind="stable")[:: 1 + len(x) // 500]
    xs, ys = x.to_numpy()[order], y.to_numpy()[order]
    apart = np.maximum.outer(xs, xs) > 1.5 * np.minimum.outer(xs, xs) + 10
    if len(xs) < 4 or not apart.any():
        return None
    slopes = np.subtract.outer(ys, ys) / np.where(apart, np.subtract.outer(xs, xs), np.nan)
    slope = max(0.0, float(np.median(np.nanmedian(slopes[apart.any(axis=1)], axis=1))))
    return max(0.0, float(np.median(ys - slope * xs))), slope
