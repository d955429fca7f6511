"""When each call and each tool ran. The spans and the longest turns both start from this."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from labkit.analysis.work.owners import ends_of, runs_table, work_of
from labkit.assemblers.errors import TRANSIENT
from labkit.records import Call
from labkit.records.call import ToolRun
from labkit.traffic import Traffic
from labkit.traffic.threads.attempts import LONGEST_PAUSE
from labkit.traffic.threads.table import Calls, Place, by_row, thread_calls

LOGGED_BACKOFF = 65  # seconds; most retries come within a minute, and a person's call later


class Timeline(NamedTuple):
    calls: pd.DataFrame  # the threaded turns table, with `request` and `end`
    tools: pd.DataFrame  # the timed tool runs, with their call's `row`, `inferred` and `waits`


def attempts_of(traffic: Calls) -> pd.DataFrame:
    """The threaded turns table, with each call's `end` and the `request` that its retries share.

    A log holds no request to compare, so there a retry is a call that soon follows a failure.
    Where the log shows that nobody asked anything in between, it may follow after a longer wait.
    """
    threads = thread_calls(traffic)
    calls = threads.turns.assign(request=threads.table["request"], end=ends_of)
    asked = work_of(traffic).turns["asked_at"] if isinstance(traffic, Traffic) else None
    is_logged = calls["request"].notna() & calls["session"].notna() & ~calls["has_request"]
    logged = calls[["session", "agent", "time", "end", "error", "request"]]
    logged = logged.assign(asked=asked)[is_logged]
    logged = logged.sort_values(["session", "agent", "time"], kind="stable")
    before = logged.groupby(["session", "agent"], dropna=False)[["error", "end", "asked"]].shift()
    pause = (logged["time"] - before["end"]).dt.total_seconds()
    is_soon = pause.between(-1, LOGGED_BACKOFF)
    same_task = (logged["asked"] == before["asked"]) & pause.between(-1, LONGEST_PAUSE)
    is_retry = before["error"].isin(TRANSIENT) & same_task.where(logged["asked"].notna(), is_soon)
    calls.loc[logged.index, "request"] = logged["request"].mask(is_retry).ffill()
    return calls


def timeline(traffic: Iterable[Call] | pd.DataFrame) -> Timeline:
    """Where a source has no tool times, the gap before the next call stands in for them."""
    traffic = traffic if isinstance(traffic, Traffic | pd.DataFrame) else list(traffic)
    calls = attempts_of(traffic)
    runs = work_of(traffic).runs if isinstance(traffic, Traffic) else _own_runs(traffic, calls)
    timed = runs[runs["ended"] >= runs["started"]]

    in_order = calls[["time", "conversation"]].sort_values("time", kind="stable")
    following = in_order.groupby("conversation")["time"].shift(-1)
    gaps = pd.DataFrame({"started": calls["end"], "ended": following, "row": calls.index})
    # After a tool that never answered, the next call is a person's next request.
    stopped = runs[runs["outcome"].isin(["unanswered", "interrupted"])]
    untimed = (calls["tool_calls"] > 0) & ~calls.index.isin(pd.concat([timed, stopped])["row"])
    gaps = gaps[untimed & (gaps["started"] < gaps["ended"])]
    named = runs.sort_values("limit").drop_duplicates("row").set_index("row")
    gaps = gaps.join(named[["name", "detail", "limit", "outcome"]])

    tools = pd.concat([timed.assign(inferred=False), gaps.assign(inferred=True)], ignore_index=True)
    seconds = (tools["ended"] - tools["started"]).dt.total_seconds()
    waits = (tools["limit"] <= seconds) | (tools["outcome"] == "denied")
    return Timeline(calls, tools.assign(waits=waits))


def _own_runs(traffic: list[Call] | pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    """The tool runs that calls in memory carry. A table has none."""
    found: dict[Place, list[tuple[ToolRun, ...]]] = defaultdict(list)
    for call in traffic if isinstance(traffic, list) else []:
        found[call.source, call.exchange].append(call.tool_runs)
    runs = runs_table(by_row(calls, found))
    return runs.assign(outcome=runs["outcome"].mask(runs["failed"].astype(bool), "failed"))
