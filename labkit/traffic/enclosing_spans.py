"""Drop the spans that only repeat the calls inside them, where those are in another file.

A reader does this within one file, by each span's parent. An exporter that writes a file for each
batch, or an API's pages, can part the two. Rows name no parent, so times and counts must tell.
"""

from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import pandas as pd
import pyarrow as pa

from labkit.traffic import table
from labkit.traffic.deduplicate import name_and_date

_CLOCK = 0.05  # seconds by which a call may seem to outlast the span around it
_COMPARED = ["call_id", "response_id", "model", "time", "duration", "prompt", "output", "requests"]


def without_enclosing_spans(rows: pa.Table) -> pa.Table:
    """A span goes if it equals the calls inside it or one of them, and is doubted if it may."""
    is_span = table.is_among(rows["format"], "otlp", "langfuse")
    if len(rows["file"].filter(is_span).unique()) < 2:
        return rows
    spans = _in_split_traces(table.picked(rows, [*_COMPARED, "file"], is_span))
    calls = [span for span in spans if pd.notna(span.requests)]  # the others are agents' sums
    with_ids = [span for span in calls if pd.notna(span.response_id)]
    without_ids = [span for span in spans if pd.isna(span.response_id)]
    repeats, doubted = set[int](), []
    for outer in sorted(without_ids, key=attrgetter("duration")):  # an inner repeat goes first
        # Calls that ran side by side may have equal counts, so it must differ in kind from them.
        others = calls if pd.isna(outer.requests) else with_ids
        inside = [span for span in _inside(outer, others) if span.Index not in repeats]
        elsewhere = [(span.prompt, span.output) for span in inside if span.file != outer.file]
        if not elsewhere:
            if any(_may_repeat(outer, s) for s in _inside(outer, spans) if s.Index not in repeats):
                doubted.append(outer.Index)
            continue
        prompt, output = sum(span.prompt for span in inside), sum(span.output for span in inside)
        if (outer.prompt, outer.output) in [(prompt, output), *elsewhere] and prompt:
            repeats.add(outer.Index)
        elif pd.isna(outer.requests) or outer.output == output > 0:
            doubted.append(outer.Index)
    return table.without(table.with_caveat(rows, doubted, "maybe_a_parent"), list(repeats))


def _may_repeat(outer: Any, inner: Any) -> bool:
    same_counts = (outer.prompt, outer.output) == (inner.prompt, inner.output)
    return bool(same_counts and inner.file != outer.file and inner.duration < outer.duration)


def _inside(outer: Any, spans: list[Any]) -> Iterator[Any]:
    """Those of the spans that ran while `outer` did, and have its model if it names one."""
    first, last = (
        bisect_left(spans, (outer.trace, time), key=attrgetter("trace", "start"))
        for time in (outer.start - _CLOCK, outer.end)
    )
    for span in spans[first:last]:
        fits = not outer.model or name_and_date(outer.model)[0] == name_and_date(span.model)[0]
        if fits and span.end <= outer.end + _CLOCK:
            yield span


def _in_split_traces(spans: pd.DataFrame) -> list[Any]:
    """The timed spans of the traces that lie in several files, in order within each trace."""
    spans = spans.dropna(subset=["call_id", "time", "duration"]).fillna({"output": 0, "model": ""})
    spans["trace"] = spans["call_id"].str.replace(":[^:]*$", "", regex=True)
    spans["start"] = (spans["time"] - spans["time"].min()).dt.total_seconds()
    spans["end"] = spans["start"] + spans["duration"]
    spans = spans[spans.groupby("trace")["file"].transform("nunique") > 1]
    return list(spans.sort_values(["trace", "start", "call_id"]).itertuples())
