"""Tasks, their calls and their tool runs, with dollars. docs/tasks.md describes the columns."""

import re

import numpy as np
import pandas as pd

from labkit.analysis.context.costs import priced_pieces
from labkit.analysis.work.owners import Work, bare_ids, ends_of, in_order, work_of
from labkit.billing import bill
from labkit.billing.snapshots import Snapshot, SnapshotLike, load_snapshot
from labkit.billing.totals import summarise
from labkit.records import COUNTS
from labkit.traffic.derived import remembered
from labkit.traffic.threads.table import Calls, thread_calls

_PLACE = ["source", "exchange"]
_FROM_FIRST_CALL = ["session", "project", "asked", "conversation", "turn"]
_OF_A_CALL = [*_FROM_FIRST_CALL, "task", "time", "asked_at", "duration", "reasoning"]
_OF_A_TASK = (
    "session time asked calls tool_runs failed_runs seconds model_seconds tool_seconds wait "
    f"{' '.join(COUNTS)} usd unpriced conversation turn project asked_before unknown_runs"
)
# A request that means nothing alone: one word in any language, or a short go-ahead.
_GO_AHEAD = re.compile(
    r"(?![/!])(\S{1,10}|(y(es|eah|ep|up)?|no|ok(ay)?|sure|alright|good|great|thanks"
    r"|sounds good|lgtm|(please |let'?s )?(continue|proceed|resume|go( on| ahead)?|keep going"
    r"|do (it|that|both|so)|try again|fix (it|that|them)))\b.{0,30})",
    re.IGNORECASE,
)
_OF_A_RUN = "task id name server detail time seconds outcome waits tokens usd"


def task_calls(
    traffic: Calls, *, snapshot: SnapshotLike = None, as_model: str | None = None
) -> pd.DataFrame:
    """The table of `labkit.bill`, with the `task`, `conversation` and `turn` of each call.

    It takes the same arguments as `labkit.tasks`, and joins to that table on `task`.
    """
    turns = work_of(traffic).turns.drop(columns=["asked", "asked_at"])
    return bill(turns, snapshot=snapshot, as_model=as_model)


def tasks(
    traffic: Calls, *, snapshot: SnapshotLike = None, as_model: str | None = None
) -> pd.DataFrame:
    """A row for each thing that a person asked for, with its calls, tool runs, time and cost.

    traffic: what `labkit.load` returns, for agents' logs or recordings.
    snapshot, as_model: the prices, as for `labkit.bill`.

    `task` numbers them from 1 by time, and `labkit.messages(traffic, task=N)` opens one. `asked` is
    the start of the request. If that is only "yes" or "continue", `asked_before` is the request
    that it goes on with. Calls that nobody asked for, such as titles, get a row with no `asked`, so
    that `usd` sums to the bill. docs/tasks.md lists all the columns.
    """
    return remembered(traffic, _tasks, load_snapshot(snapshot), as_model, keep=pd.DataFrame).copy()


def _tasks(traffic: Calls, prices: Snapshot, as_model: str | None) -> pd.DataFrame:
    work = work_of(traffic)
    calls = bill(work.turns, snapshot=prices, as_model=as_model)
    sums = summarise(calls, [calls["task"]])
    calls = calls[_OF_A_CALL].assign(end=ends_of(calls)).loc[in_order(calls)]
    by_task = calls.groupby("task")
    sums["reasoning"] = by_task["reasoning"].sum(min_count=1)
    table = by_task[_FROM_FIRST_CALL].first()
    table["time"] = calls["asked_at"].fillna(calls["time"]).groupby(calls["task"]).min()
    took = (by_task["end"].max() - table["time"]).dt.total_seconds()
    # A lone call with no duration may be dated by its start, which says nothing of the task's end.
    timed = ((took > 0) & (by_task.size() > 1)) | (by_task["duration"].count() > 0)
    table["seconds"] = took.clip(0).where(table["asked"].notna() & timed)
    table["model_seconds"] = _covered(calls, calls["duration"].astype(float))
    asked = table[table["asked"].notna()]
    scope = asked["session"].fillna(asked["conversation"].astype("str"))
    table = table.join([sums, _tools_by_task(work)]).assign(
        wait=_waits(asked["time"].groupby(scope).shift(-1), calls),
        asked_before=_asked_before(asked["asked"], scope),
    )
    return table[_OF_A_TASK.split()].reset_index()


def tool_runs(
    traffic: Calls, *, snapshot: SnapshotLike = None, as_model: str | None = None
) -> pd.DataFrame:
    """A row for each use of a tool: how it ended, how long it took and what its result cost.

    It takes the same arguments as `labkit.tasks`. `name` is the tool and `detail` its file or
    command. `outcome` is ok, failed, denied, interrupted or unanswered, and is missing where the
    source does not show it. `usd` is what the result cost in all the prompts that held it.
    """
    if not hasattr(traffic, "turns"):  # calls that may be read only once
        traffic = thread_calls(traffic)
    prices = load_snapshot(snapshot)
    return remembered(traffic, _priced_runs, prices, as_model, keep=pd.DataFrame).copy()


def _priced_runs(traffic: Calls, prices: Snapshot, as_model: str | None) -> pd.DataFrame:
    runs = _runs(work_of(traffic))
    pieces = priced_pieces(traffic, prices, as_model)
    runs = runs.join(_charges(runs, pieces[pieces["counted"] & (pieces["kind"] == "tool_result")]))
    runs = runs.sort_values(["time", "row"], kind="stable", ignore_index=True)
    return runs[[*_OF_A_RUN.split(), *_PLACE, "conversation", "turn"]]


def has_outcome(runs: pd.DataFrame) -> pd.Series:
    """Whether the source shows how each tool run ended."""
    return runs["outcome"].fillna("unanswered") != "unanswered"


def _runs(work: Work) -> pd.DataFrame:
    """A run that its source does not date is placed at the end of the call that asked for it."""
    calls = work.turns[["task", *_PLACE, "conversation", "turn"]].assign(time=ends_of(work.turns))
    runs = work.runs.join(calls, on="row")
    seconds = (runs["ended"] - runs["started"]).dt.total_seconds()
    return runs.assign(
        time=runs["started"].fillna(runs["time"]),
        seconds=seconds.where(seconds >= 0),
        waits=runs["limit"] <= seconds.fillna(0),
    )


def _tools_by_task(work: Work) -> pd.DataFrame:
    """Each task's tool runs and their time. Some sources count a call's tools, and list none."""
    runs, turns = _runs(work), work.turns
    unshown = turns["tool_calls"].fillna(0).mask(turns.index.isin(runs["row"]), 0)
    count = unshown.groupby(turns["task"]).sum().add(runs["task"].value_counts(), fill_value=0)
    ended = runs[runs["outcome"].notna()]
    failed = (ended["outcome"] == "failed").groupby(ended["task"]).sum()
    # Waiting for an answer, or for a permission that was denied, is not the tool's time.
    own = runs["seconds"] * ~(runs["waits"] | (runs["outcome"] == "denied"))
    table = pd.DataFrame({"failed_runs": failed, "tool_seconds": _covered(runs, own)})
    table = table.reindex(count.index).astype(float).mask(count == 0, 0, axis=0)
    unknown = count.sub(runs.loc[has_outcome(runs), "task"].value_counts(), fill_value=0)
    table = table.assign(tool_runs=count, unknown_runs=unknown)
    return table.astype({"tool_runs": int, "unknown_runs": int, "failed_runs": "Int64"})


def _covered(rows: pd.DataFrame, seconds: pd.Series) -> pd.Series:
    """For each task, the seconds in which at least one of its rows was under way."""
    start = (rows["time"] - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    spans = rows[["task"]].assign(start=start, end=start + seconds)
    spans = spans.dropna().sort_values(["task", "start"])
    reached = spans.groupby("task")["end"].cummax()
    new = reached - np.fmax(spans["start"], reached.groupby(spans["task"]).shift())
    return new.groupby(spans["task"]).sum().round(3)


def _asked_before(asked: pd.Series, scope: pd.Series) -> pd.Series:
    """For a request such as "continue", the last one in its session that says what to do."""
    is_short = asked.map(_GO_AHEAD.fullmatch).notna()
    telling = asked.mask(is_short).groupby(scope).ffill()
    return telling.fillna(asked.groupby(scope).shift()).where(is_short)


def _waits(following: pd.Series, calls: pd.DataFrame) -> pd.Series:
    """The seconds until the next request, from the task's last call that started before it."""
    until = following.reindex(calls["task"]).set_axis(calls.index)
    ended = calls["end"].where(calls["time"] < until).groupby(calls["task"]).max()
    return (following - ended).dt.total_seconds().clip(0)


def _charges(runs: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """What each run's result cost. The commands of one tool call share its result by size."""
    sums = results.groupby([results["asked_by"], bare_ids(results["tool_id"])])[["tokens", "usd"]]
    sums = sums.sum(min_count=1)
    ids = bare_ids(runs["id"])
    has_id = pd.MultiIndex.from_arrays([runs["row"], ids]).isin(sums.index)
    tool_call = [runs["row"], ids.where(has_id, bare_ids(runs["name"]))]  # a result may have no id
    size = runs["size"] + 1
    share = size / size.groupby(tool_call).transform("sum")
    charged = sums.reindex(pd.MultiIndex.from_arrays(tool_call))
    return charged.set_axis(runs.index).mul(share, axis=0)
