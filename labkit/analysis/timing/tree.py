"""Calls as a tree of spans: run, turn, attempt, wait, generation, backoff and tool."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import pandas as pd

from labkit.analysis.timing.timeline import timeline
from labkit.analysis.work.outline import records
from labkit.billing.bills import Calls

SECOND = 10**9
PARTS = ["wait", "generation", "attempt", "retries", "tool"]
_COLUMNS = [
    "run",
    "turn",
    "kind",
    "id",
    "parent",
    "start",
    "offset",
    "seconds",
    "source",
    "exchange",
    "origin",
    "model",
    "error",
    "tool",
    "inferred",
]


@dataclass
class Span:
    kind: str
    start: int  # nanoseconds since the epoch; 0 for a call with no time
    end: int
    row: Any  # of the turns table, with None for what is missing; for a turn, its last attempt's
    children: list["Span"] = field(default_factory=list)
    tool: Any = None  # of a tool's span, its row of the timeline
    tools: list["Span"] = field(default_factory=list)  # those that followed an attempt

    @property
    def tool_error(self) -> str | None:
        return None if self.tool.inferred or self.tool.outcome in (None, "ok") else "failed"


def spans(traffic: Calls, *, source: str | None = None) -> pd.DataFrame:
    """Lay the traffic out in time, as a table with a row for each span, parents first.

    `traffic` is what `labkit.load` returns, a list of calls or a turns table. A `run` is one
    conversation, and holds a `turn` for each request. A turn holds each `attempt` (split into
    `wait` and `generation` where the first token's time is known), the `backoff` between attempts,
    each `tool`, and a `person` span where a tool waited for an answer or an approval. `offset` and
    `seconds` place a span in its run. Calls with no start time are left out.

    `source` keeps only the calls of one file, as the tables name it.
    """
    rows: list[tuple[Any, ...]] = []

    def add(span: Span, parent: int | None, name: str, turn: int | None, zero: int) -> None:
        call, number = span.row, len(rows)
        seconds = (span.end - span.start) / SECOND
        unknown = span.kind == "attempt" and call.duration is None
        error = span.tool_error if span.tool else call.error
        rows.append(
            (
                name,
                turn,
                span.kind,
                number,
                parent,
                span.start,
                (span.start - zero) / SECOND,
                None if unknown else seconds,
                call.source,
                call.exchange,
                call.origin,
                call.model or call.requested_model,
                error if span.kind != "run" else None,
                span.tool and span.tool.name,
                bool(span.tool and span.tool.inferred),
            )
        )
        for place, child in enumerate(span.children, 1):
            add(child, number, name, turn or child.row.turn or place, zero)

    for name, run in runs(traffic, source):
        if run.start:
            add(run, None, name, None, run.start)
    table = pd.DataFrame(rows, columns=_COLUMNS)
    table = table.astype({"turn": "Int64", "parent": "Int64", "offset": float, "seconds": float})
    return table.assign(start=pd.to_datetime(table["start"], utc=True))


def slow_spans(
    table: pd.DataFrame, *, factor: float = 2.0, min_excess: float = 1.0
) -> pd.DataFrame:
    """List the turns of a `spans` table that took much longer than their model's median.

    A turn is listed when it took `factor` times the median and `min_excess` seconds more, without
    the time that it waited for a person. Its `seconds` are split into `wait`, `generation`,
    `attempt` (where the first token's time is not known), `retries` and `tool`. `span` names the
    part that grew the most. The longest turn comes first.
    """
    turns = table[table["kind"] == "turn"].set_index("id")
    waited = table[table["kind"] == "person"].groupby("parent")["seconds"].max()
    turns["seconds"] -= waited.reindex(turns.index, fill_value=0)
    attempts = table[table["kind"] == "attempt"].drop_duplicates("parent", keep="last")
    last = attempts.set_index("parent").reindex(turns.index)
    parts = pd.DataFrame({"retries": last["offset"] - turns["offset"]})
    for kind in ("wait", "generation"):
        parts[kind] = last["id"].map(table[table["kind"] == kind].set_index("parent")["seconds"])
    parts["attempt"] = last["seconds"].where(parts["wait"].isna())
    parts["tool"] = turns["seconds"] - parts.sum(axis=1)
    turns = turns.assign(**parts.fillna(0).clip(lower=0).round(9)).query("seconds > 0")
    times = ["seconds", *PARTS]
    usual = turns.groupby(["origin", "model"], dropna=False)[times].transform("median")
    extra = turns[times] - usual
    slow = (turns["seconds"] >= factor * usual["seconds"]) & (extra["seconds"] >= min_excess)
    found = turns[["run", "turn", "source", "exchange", *times]]
    found = found.assign(usual=usual["seconds"], span=extra[PARTS].idxmax(axis=1))[slow]
    return found.sort_values("seconds", ascending=False, kind="stable", ignore_index=True)


def runs(traffic: Calls, source: str | None = None) -> Iterator[tuple[str, Span]]:
    """Each run's name and tree. A run is a conversation; a session's other calls make one more."""
    by_run = defaultdict(list)
    for attempt in _attempts(traffic, source):
        by_run[attempt.row.conversation or _name(attempt.row), bool(attempt.start)].append(attempt)
    names: Counter[str] = Counter()
    for attempts in by_run.values():
        by_request = defaultdict(list)
        for attempt in sorted(attempts, key=attrgetter("start")):
            by_request[attempt.row.request or -attempt.row.Index].append(attempt)
        turns = list(map(_turn, by_request.values()))
        tree = Span("run", turns[0].start, max(turn.end for turn in turns), turns[0].row, turns)
        name = _name(tree.row)
        names[name] += 1
        yield name if names[name] == 1 else f"{name}, run {names[name]}", tree


def _name(row: Any) -> str:
    name = str(row.session or row.source)
    return f"{name} ({row.agent})" if row.agent else name


def _attempts(traffic: Calls, source: str | None) -> Iterator[Span]:
    """A span for each call, which carries the spans of the tools that it ran."""
    calls, tools = timeline(traffic)
    if source:
        calls = calls[calls["source"] == source]
    by_call = defaultdict(list)
    for tool in records(tools[tools["row"].isin(calls.index)]):
        by_call[tool.row].append(tool)
    for row in records(calls):
        start = _nanoseconds(row.time)
        end = start + round((row.duration or 0) * SECOND)
        span = Span("attempt", start, end, row)
        if row.ttft is not None and row.duration is not None:
            first = min(start + round(row.ttft * SECOND), end)
            span.children = [Span("wait", start, first, row), Span("generation", first, end, row)]
        for tool in by_call[row.Index]:
            if 0 < (began := _nanoseconds(tool.started)) <= (ended := _nanoseconds(tool.ended)):
                kind = "person" if tool.waits else "tool"
                span.tools.append(Span(kind, began, ended, row, tool=tool))
        yield span


def _nanoseconds(time: Any) -> int:
    """0 for no time, and for one outside the years that nanoseconds since 1970 can express."""
    return pd.Timestamp(time).value if time and 1970 <= time.year < 2262 else 0


def _turn(attempts: list[Span]) -> Span:
    children: list[Span] = []
    for attempt in attempts:
        if children and children[-1].end < attempt.start:
            children.append(Span("backoff", children[-1].end, attempt.start, children[-1].row))
        children.append(attempt)
    children += [tool for attempt in attempts for tool in attempt.tools]
    start, end = min(span.start for span in children), max(span.end for span in children)
    return Span("turn", start, end, attempts[-1].row, children)
