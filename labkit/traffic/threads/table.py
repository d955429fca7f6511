"""The one table of conversations, turns and attempts, with a row for each row of the turns table.

conversation  From 1, in the table's order.
turn          From 1 in each conversation. The attempts of a request share it, and a request that
              was never answered has the turn that it tried to take.
previous      The row of the call that it continues: the last attempt of the turn before.
aside         It reads the conversation for a job of its own, such as writing a summary. It has the
              turn of `previous`, and no call continues it.
opens_like    For a first turn, the row of an earlier call whose request began the same way.
request       From 1; shared by a request and its retries.
attempt       From 0 in each request.

All are missing for a row that is not one generation call, such as an embedding or a day's sum.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from labkit.records import Call
from labkit.records.usage import INPUTS, hit_rate, whole_input
from labkit.traffic import Traffic, calls_of, transcripts, turns_of
from labkit.traffic.derived import remembered
from labkit.traffic.loading import recorded_calls
from labkit.traffic.table import models_of
from labkit.traffic.threads.attempts import Retries
from labkit.traffic.threads.by_counts import previous_by_counts
from labkit.traffic.threads.by_requests import Linker
from labkit.traffic.threads.prompts import Prompt, PromptReader

T = TypeVar("T")
Place = tuple[str, int]  # a call's source and exchange
_SPEAKER = ["session", "agent"]
_NO_STEPS = pd.DataFrame({"parent": [], "aside": []}, np.zeros(0, int)).astype(int)
THREADED = ["conversation", "turn", "input", "hit_rate"]  # what threading adds to a turns table


@dataclass(frozen=True, eq=False, repr=False)
class Threads:
    """Calls threaded into conversations, from `labkit.thread_calls`.

    `turns` is the turns table with each call's `conversation`, its `turn` in that, its whole
    `input` and the `hit_rate` of the cache. `table` has a row for each of those, which names the
    `previous` call that it continues and the `request` that it shares with its retries.
    """

    turns: pd.DataFrame  # the turns table, with conversation, turn, input and hit_rate
    table: pd.DataFrame  # conversation, turn, previous, opens_like, request, attempt, aside
    prompts: dict[int, Prompt]  # by row, where a request could be read
    diagnostics: dict[int, dict[str, Any]]  # by row: the vendor's own report on its cache

    def __repr__(self) -> str:
        calls, conversations = self.table["turn"].count(), self.table["conversation"].nunique()
        return f"<Threads: {calls:,} calls in {conversations:,} conversations>"


Calls: TypeAlias = Iterable[Call] | pd.DataFrame | Threads


class _Read(NamedTuple):
    """What threading takes from a call and cannot find in its row."""

    prompt: Prompt | None
    diagnostics: dict[str, Any] | None
    started: bool  # the client's clock dates it, so it can be put in order


_Reads = dict[Place, list[_Read]]


def thread_calls(traffic: Calls, *, turns: pd.DataFrame | None = None) -> Threads:
    """Work out which calls form a conversation, and which are retries of one request.

    traffic: what `labkit.load` returns, a list of calls or a turns table.
    turns: its turns table, or the part of it that you want threaded.

    It goes by a log's own links, then by what the requests share, and last by token counts. The
    result's `turns` is the turns table with `conversation`, `turn`, `input` and `hit_rate`. Its
    `table` has a row for each of those rows, with `previous` (the row that it continues),
    `request` and `attempt` (for retries), and `aside` (a background call, such as a summary).
    """
    if isinstance(traffic, Threads):
        return traffic
    if isinstance(traffic, pd.DataFrame):
        return _thread(traffic, {})
    if turns is not None:
        return _thread(turns, _reads_of(traffic), traffic if isinstance(traffic, Traffic) else None)
    if isinstance(traffic, Traffic):
        threads = remembered(traffic, _threaded)
        # Copies, so that a caller who adds a column changes nobody else's table.
        return replace(
            threads, turns=threads.turns.copy(deep=False), table=threads.table.copy(deep=False)
        )
    reads: _Reads = {}
    return _thread(turns_of(_reading(traffic, reads)), reads)


def by_row(turns: pd.DataFrame, found: dict[Place, list[T]]) -> dict[int, T]:
    """What was found for each call, by its position in `turns`. Calls may share a place."""
    if not found:
        return {}
    waiting = {place: iter(values) for place, values in found.items()}
    rows = np.flatnonzero(turns["kind"] == "generation").tolist()
    places = zip(*(turns[name].iloc[rows].tolist() for name in ("source", "exchange")), strict=True)
    values = (next(waiting.get(place, iter(())), None) for place in places)
    return {row: value for row, value in zip(rows, values, strict=True) if value is not None}


def prompt_sizes(turns: pd.DataFrame) -> pd.Series:
    """Each call's whole input, counted or else estimated."""
    return whole_input(turns).fillna(turns["input_estimate"].astype(float))


def was_answered(turns: pd.DataFrame) -> pd.Series:
    """Whether the model read each prompt. A reply that broke off after its counts came did."""
    refused = turns["status"].astype(float) >= 400
    return ~refused & (turns["error"].isna() | turns[INPUTS].notna().any(axis=1))


def reports_cache(turns: pd.DataFrame) -> pd.Series:
    """Whether any call to this row's model in its file read or wrote the cache."""
    cached = turns[["cache_read", "cache_write"]].astype(float).sum(axis=1) > 0
    return cached.groupby([turns["source"], models_of(turns)]).transform("any").astype(bool)


def _threaded(traffic: Traffic) -> Threads:
    turns = traffic.turns()
    if (turns["has_request"] | turns["has_body"]).any():
        return _thread(turns, _reads_of(traffic), traffic)
    table = remembered(traffic, _table_of_logs, keep=pd.DataFrame)
    return Threads(_with_numbers(turns, table), table, {}, {})


def _table_of_logs(traffic: Traffic) -> pd.DataFrame:
    return _thread(traffic.turns(), {}, traffic).table


def _reads_of(calls: Iterable[Call]) -> _Reads:
    reads: _Reads = {}
    if isinstance(calls, Traffic):  # a log adds nothing here, and would be parsed again
        calls = recorded_calls(calls)
    deque(_reading(calls, reads), maxlen=0)  # only to fill `reads`
    return reads


def _reading(calls: Iterable[Call], reads: _Reads) -> Iterator[Call]:
    reader = PromptReader()
    for call in calls_of(calls):
        if call.kind == "generation":
            read = _Read(reader.read(call), call.reply.diagnostics, call.started is not None)
            reads.setdefault((call.source, call.exchange), []).append(read)
        yield call


def _thread(turns: pd.DataFrame, found: _Reads, traffic: Traffic | None = None) -> Threads:
    turns = turns.reset_index(drop=True)
    reads = by_row(turns, found)
    calls = _in_order(turns, reads)
    request = _first_attempts(calls)
    # A request stands in the place of its first attempt, and its last attempt speaks for it.
    last_attempt = calls.index.to_series().groupby(request, sort=False).last()
    requests = calls.loc[last_attempt]
    prompts = {row: read.prompt for row, read in reads.items() if read.prompt}
    steps = transcripts.logged(traffic, turns).steps if traffic else _NO_STEPS
    steps = steps[steps.index.isin(requests.index)]
    previous, opens_like, aside = _parents(requests, prompts, steps, len(turns))
    # A fork into another session or agent builds on its parent's prompt, but is a new conversation.
    speaker = np.full(len(turns), np.nan)
    speaker[steps.index] = requests.loc[steps.index].groupby(_SPEAKER, dropna=False).ngroup()
    forks = (np.abs(speaker - speaker[previous]) > 0) & ~aside
    first, depth = lineage(np.where(forks, -1, previous))
    depth -= aside & (depth > 0)

    request = request.sort_index()
    last = last_attempt.loc[request].to_numpy()
    columns = {
        "conversation": pd.factorize(first[last])[0] + 1,
        "turn": depth[last] + 1,
        "previous": previous[last],
        "opens_like": opens_like[last],
        "request": pd.factorize(request)[0] + 1,
        "attempt": calls.groupby(request).cumcount().sort_index().to_numpy(),
    }
    table = pd.DataFrame(columns, request.index, dtype="Int64")
    table = table.where(table >= 0).reindex(turns.index).assign(aside=False)
    table.loc[request.index, "aside"] = aside[last]
    diagnostics = {row: read.diagnostics for row, read in reads.items() if read.diagnostics}
    return Threads(_with_numbers(turns, table), table, prompts, diagnostics)


def _in_order(turns: pd.DataFrame, reads: dict[int, _Read]) -> pd.DataFrame:
    """The single generation calls, by time. One with no time stays behind its neighbour."""
    names = ["source", "session", "agent", "host", "attempt_group", "request_hash", "opening_hash"]
    calls = turns.reindex(columns=names).astype("str")
    size = prompt_sizes(turns)
    calls = calls.assign(
        scope=calls["session"].fillna(calls["source"]),
        in_session=calls["session"].notna(),
        model=models_of(turns),
        asked=turns["requested_model"].astype("str"),
        size=size.where(size > 0),
        answered=was_answered(turns),
        failed=turns["error"].notna(),
        number=turns["attempt"].astype(float),
        start=(turns["time"] - turns["time"].min()).dt.total_seconds(),
    )
    calls["end"] = calls["start"] + turns["duration"].astype(float).fillna(0)
    calls = calls[(turns["kind"] == "generation") & (turns["requests"].astype(float) == 1)]
    # The server's clock may have dated a cassette's calls on different days.
    undated = [row for row, read in reads.items() if read.prompt and not read.started]
    clock = calls["start"].mask(calls.index.isin(undated)).groupby(calls["scope"]).ffill()
    return calls.loc[clock.sort_values(kind="stable", na_position="first").index]


def _first_attempts(calls: pd.DataFrame) -> pd.Series:
    """For each call, the row of its request's first attempt."""
    first = calls.index.to_series()
    grouped = calls[calls["attempt_group"].notna()]
    keys = [grouped["source"], grouped["attempt_group"]]
    first[grouped.index] = first[grouped.index].groupby(keys).transform("first")

    known = calls["request_hash"].notna() | calls["number"].notna()
    others = calls[calls["attempt_group"].isna() & known]
    body = others.groupby(["scope", "host", "asked", "request_hash"], dropna=False).ngroup()
    troubled = (others["failed"] | (others["number"] > 0)).groupby(body).transform("any")
    others = others.assign(body=body)[troubled.astype(bool)]
    retries: dict[str, Retries[int]] = defaultdict(Retries)
    found = []
    for call in others.astype(object).where(others.notna(), None).itertuples():
        request = retries[call.scope].retried(call.body, call.number, call.start)
        found.append(request := call.Index if request is None else request)
        retries[call.scope].ended(request, call.body, call.number, call.end, failed=call.failed)
    first[others.index] = np.array(found, int)
    return first


def _parents(
    requests: pd.DataFrame, prompts: dict[int, Prompt], steps: pd.DataFrame, rows: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`previous`, `opens_like` and `aside` by row: from counts, then requests, then logs' links."""
    previous, opens_like, aside = np.full(rows, -1), np.full(rows, -1), np.zeros(rows, bool)
    is_read, is_logged = requests.index.isin(prompts), requests.index.isin(steps.index)
    # Each name once, since `isin` goes through the strings that it is given in Python.
    by_counts = ~is_read & requests["scope"].isin(requests["scope"][~is_read & ~is_logged].unique())
    if by_counts.any():
        previous[requests.index[by_counts]] = previous_by_counts(requests[by_counts])

    # A log gives a session only to those of a recording's calls that it holds too.
    joined = requests["source"].isin(requests["source"][is_read & is_logged].unique())
    read = requests.assign(scope=requests["scope"].mask(joined, requests["source"]))[is_read]
    linkers: dict[str, Linker] = defaultdict(Linker)
    links = [
        linkers[scope].add(row, prompts[row], answered=answered)
        for row, scope, answered in read[["scope", "answered"]].itertuples()
    ]
    for link in links:  # only now, since a later call can change an earlier one's link
        prompts[link.row], aside[link.row] = link.prompt, link.aside
        if link.earlier:
            (previous if link.continues else opens_like)[link.row] = link.earlier.row

    parents = steps["parent"].where(steps["parent"].isin(requests.index), -1)
    parents = parents[(parents >= 0) | ~steps.index.isin(read.index)]
    previous[parents.index], opens_like[parents.index] = parents, -1
    aside[steps.index[steps["aside"].astype(bool)]] = True
    first = lineage(previous)[0]
    previous[first[previous[first] >= 0]] = -1  # ids in logs could form a loop
    working = lineage(np.where(aside, previous, -1))[0]
    return np.where(previous >= 0, working[previous], -1), opens_like, aside


def lineage(previous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row at which each row's line of calls starts, and how many calls back that is."""
    first = np.where(previous >= 0, previous, np.arange(len(previous)))
    depth = (previous >= 0).astype(int)
    for _ in range(len(previous).bit_length()):  # each pass doubles how far back a row has looked
        first, depth = first[first], depth + depth[first]
    return first, depth


def _with_numbers(turns: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    whole = whole_input(turns)
    # Some servers leave the count out when it is zero, which their other replies give away.
    rate = hit_rate(turns).fillna((0 / whole).where(reports_cache(turns)))
    numbers = table[["conversation", "turn"]]
    return turns.assign(**numbers, input=whole.astype("Int64"), hit_rate=rate)
