"""Assign each call to the task that it was made for, and find the tools that it ran.

A task starts with a person's request. Agents' logs show their requests and tool runs, and
recorded.py finds those in recordings. `_origins` then links every call to the first of its task.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from labkit.analysis.spend.totals import keys_of
from labkit.analysis.work.recorded import Recorded
from labkit.readers.agents.transcript import Request
from labkit.readers.file import File
from labkit.readers.pieces import columns_of
from labkit.readers.tools import describe
from labkit.records import Call
from labkit.records.call import ToolRun
from labkit.traffic import Traffic, transcripts
from labkit.traffic.derived import map_contained, remembered
from labkit.traffic.files import Job
from labkit.traffic.scan import read_calls
from labkit.traffic.threads.table import THREADED, Calls, lineage, thread_calls

TIME = "datetime64[us, UTC]"
_AFTERMATH = pd.Timedelta(minutes=1)  # in which an agent's last answer may still start a subagent
_REQUEST = {"key": "str", "time": TIME, "asked": "str", "cause": "str"}
_RUN = dict.fromkeys(["name", "id", "outcome", "server", "detail"], "str")
_RUN |= {"started": TIME, "ended": TIME, "size": "float", "limit": "float", "row": "int"}


class Work(NamedTuple):
    turns: pd.DataFrame  # threaded, with `task`, and its `asked` and `asked_at`
    runs: pd.DataFrame  # the fields of ToolRun, with `row`
    logs: pd.DataFrame  # by row: the `source` and `call_id` under which a log shows the call's text


def work_of(traffic: Calls) -> Work:
    """Each call's task, and the tool runs. It needs no prices, and a `Traffic`'s is cached."""
    if isinstance(traffic, Traffic):
        turns = traffic.turns().reset_index(drop=True)
    else:
        traffic = thread_calls(traffic)
        turns = traffic.turns
    work = remembered(traffic, _work, keep=Work)  # which holds only the columns that it adds
    return work._replace(turns=turns.assign(**work.turns))


def in_order(turns: pd.DataFrame) -> np.ndarray:
    """The row labels in order of time. A row with no time follows the row above it."""
    return np.asarray(turns["time"].ffill().sort_values(kind="stable", na_position="first").index)


def ends_of(calls: pd.DataFrame) -> pd.Series:
    """When each call ended. One with no duration ends as it starts."""
    took = pd.to_timedelta(calls["duration"].astype(float).fillna(0), unit="s", errors="coerce")
    return (calls["time"] + took.dt.as_unit("us")).astype(TIME)


def bare_ids(tool_ids: pd.Series) -> pd.Series:
    """Gemini CLI logs a tool call's id with the tool's name before it, and sends it without."""
    return tool_ids.str.replace(".*__", "", regex=True)


def _work(traffic: Calls) -> Work:
    threads = thread_calls(traffic)
    turns, order = threads.turns, in_order(threads.turns)
    logs = transcripts.logged(traffic, turns)
    steps = logs.steps[logs.steps["key"].notna()]  # `claude -p` does not print its request
    recorded = Recorded(threads, order.tolist(), threads.prompts.keys() - set(steps.index))

    ran = {row: held for row, held in recorded.runs.items() if row not in logs.steps.index}
    if isinstance(traffic, Traffic):
        ran |= _runs_of_the_rest(traffic, turns.drop([*logs.steps.index, *ran]))
    runs = _stacked([logs.runs, runs_table(ran)], _RUN).reset_index(drop=True)

    opened = columns_of(list(recorded.requests.values()), Request)
    calls = _stacked([steps, pd.DataFrame(opened, list(recorded.requests))], _REQUEST)
    calls = calls.reindex(turns.index).fillna({"time": turns["time"]})
    follows = pd.Series(steps["parent"].to_dict() | recorded.follows, turns.index, float)
    calls = calls.assign(scope=sessions_of(turns), follows=follows.fillna(-1), agent=turns["agent"])
    turns = _numbered(turns, calls, _origins(calls.loc[order], turns, runs))
    places = logs.steps[["source", "call_id"]].astype("str")
    return Work(turns, runs, places.drop(list(threads.prompts), errors="ignore"))


def runs_table(by_row: Mapping[int, Sequence[ToolRun]]) -> pd.DataFrame:
    """Some tool runs as a table, each with the `row` of its call."""
    table = pd.DataFrame(columns_of([run for runs in by_row.values() for run in runs], ToolRun))
    table["row"] = [row for row, runs in by_row.items() for _ in runs]
    return table.astype(_RUN)


def _stacked(tables: list[pd.DataFrame], types: dict[str, str]) -> pd.DataFrame:
    return pd.concat([table[[*types]].astype(types) for table in tables])


def _runs_of_the_rest(traffic: Traffic, rest: pd.DataFrame) -> dict[int, list[ToolRun]]:
    """The tool runs of calls with no prompt and no log, from their replies or their traces."""
    rest = rest[(rest["tool_calls"] > 0).fillna(False) | (rest["format"] == "otlp")]
    files = dict(map_contained(traffic, _runs_by_exchange, set(rest["format"])))
    places = rest[["source", "exchange"]].itertuples()
    return {row: files.get(source, {}).get(exchange, []) for row, source, exchange in places}


def _runs_by_exchange(file: File, format: str) -> dict[int, list[ToolRun]]:
    calls = read_calls(Job(str(file.path), named=False), file)
    return {call.exchange: _runs_in(call) for call in calls}


def _runs_in(call: Call) -> list[ToolRun]:
    runs = list(call.tool_runs) or [ToolRun(part.name, part.id) for part in call.reply.tool_calls]
    arguments = {part.id: part.raw_arguments for part in call.reply.tool_calls}
    for run in runs:
        describe(run, arguments.get(run.id, ""))
        run.outcome = run.outcome or ("failed" if run.failed else "ok" if run.ended else None)
    return runs


def sessions_of(turns: pd.DataFrame) -> pd.Series:
    """Each call's session, or else its source. A subagent may name another as its session."""
    scopes = keys_of(turns, "session").fillna("")
    above = scopes.groupby(turns["agent"]).first()
    for _ in range(8):  # levels of subagents
        if not (nested := scopes.isin(above.index)).any():
            break
        scopes[nested] = scopes[nested].map(above)
    return scopes


def _origins(calls: pd.DataFrame, turns: pd.DataFrame, runs: pd.DataFrame) -> np.ndarray:
    """For each row, the first call of the request of a person that led to it, or -1."""
    row, scope = calls.index.to_series(), calls["scope"] + " "
    first = row.groupby(scope + calls["key"]).first()
    started = calls.loc[first]
    cause = started["cause"].dropna()
    causing = runs[runs["id"].isin(cause)]
    by_id = causing["row"].groupby(causing["id"]).first()  # a fork has the runs of another session
    names = causing["row"].map(scope).astype("str") + causing["id"]
    by_name = causing["row"].groupby(names).first()

    # Each row points to one that it shares a task with. A later rule is more reliable, and wins.
    points = calls["follows"].sort_index()
    for found in (
        _spawners(calls, turns),
        cause.map(by_id),
        (scope + cause).map(by_name.combine_first(first)),
        (scope + calls["key"]).drop(started.index).map(first),
    ):
        points.update(found)
    asked = started.index[started["asked"].notna()]
    points[asked] = -1
    origins = lineage(points.to_numpy(int))[0]
    return np.where(np.isin(origins, asked), origins, -1)


def _spawners(calls: pd.DataFrame, turns: pd.DataFrame) -> pd.Series:
    """For each call of a subagent, the main agent's last call before the subagent started.

    One that starts long after the agent has stopped, as when a session is opened again, has none.
    """
    dated = calls[["scope", "time"]].assign(row=calls.index).dropna()
    is_main = calls["agent"].isna()
    main = dated[(is_main & calls["key"].notna())[dated.index]].assign(time=turns["time"]).dropna()
    briefed = dated[~is_main[dated.index]]
    pairs = pd.merge_asof(briefed.sort_values("time"), main.sort_values("time"), "time", by="scope")
    stopped = ends_of(turns[turns["tool_calls"].fillna(0) == 0]).reindex(pairs["row_y"])
    is_late = pairs["time"] - stopped.array > _AFTERMATH
    return pairs[~is_late].set_index("row_x")["row_y"]


def _numbered(turns: pd.DataFrame, calls: pd.DataFrame, origin: np.ndarray) -> pd.DataFrame:
    """Tasks count from 1 by time. The calls of a session that nobody asked for share a number."""
    request = calls[["asked", "time"]].reindex(origin).set_axis(turns.index)
    session = pd.factorize(turns["session"], use_na_sentinel=False)[0]
    group = pd.Series(np.where(origin >= 0, origin, -1 - session), turns.index)
    starts = request["time"].fillna(turns["time"]).groupby(group, sort=False).min()
    ranks = starts.rank(method="first", na_option="bottom").astype(int)
    threaded = turns[THREADED]
    return threaded.assign(task=group.map(ranks), asked=request["asked"], asked_at=request["time"])
