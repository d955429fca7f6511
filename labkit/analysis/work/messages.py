"""The conversation as a table: the profiler's pieces, joined to their words."""

from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from labkit.analysis.context.costs import COLUMNS, priced_pieces
from labkit.analysis.spend.totals import keys_of
from labkit.analysis.work.owners import (
    TIME,
    Work,
    bare_ids,
    ends_of,
    in_order,
    sessions_of,
    work_of,
)
from labkit.billing.snapshots import SnapshotLike
from labkit.readers import agents
from labkit.readers.pieces import Measurer
from labkit.readers.texts import matching, texts_in
from labkit.records import LabkitError
from labkit.records.block import Block
from labkit.records.masking import mask_secrets
from labkit.traffic import Traffic
from labkit.traffic.derived import map_contained, remembered
from labkit.traffic.threads.prompts import Prompt
from labkit.traffic.threads.table import Calls, thread_calls

_TEXT = {"row": np.intp, "digest": np.int64, "media": int, "text": "str", "time": TIME}
_FEW_CALLS = 10_000  # the ids of more would take longer to send to each worker than they save
_SAME_TEXT = ["row", "digest", "media"]
# Where one tool call ran several commands, the first of these that any of them has is its outcome.
_OUTCOMES = ["failed", "denied", "interrupted", "unanswered", None, "ok"]


def messages(
    traffic: Calls,
    *,
    task: int | None = None,
    session: str | None = None,
    contains: str | None = None,
    top: int | None = None,
    snapshot: SnapshotLike = None,
    as_model: str | None = None,
) -> pd.DataFrame:
    """The conversation as a table, in order: a row for each message, tool call and tool result.

    traffic: what `labkit.load` returns, for agents' logs or recordings.
    task: only this task, by its number in `labkit.tasks`. Its subagents' messages are included.
    session: only this session, by its id or the start of it.
    contains: only the messages that contain this text, in upper or lower case.
    top: with `contains`, only this many of the first matches get their text, which is faster.
    snapshot, as_model: the prices, as for `labkit.bill`.

    The columns are `task`, `session`, `time`, `text`, a tool's `outcome`, and those of
    `labkit.context_costs`. A message appears once, however often it was sent again, and `usd` is
    what it cost in all those calls. With no filter `usd` sums to the bill, because what the source
    counts and does not show is a row with no text. Keys are masked, and an image is only named.
    """
    if not isinstance(traffic, Traffic):  # calls that may be read only once
        traffic = thread_calls(traffic)
    work = work_of(traffic)
    pieces = pieces_by_task(traffic, snapshot, as_model)
    if task is not None:
        if task not in (numbers := work.turns["task"].unique()):
            raise LabkitError(f"there is no task {task!r}; this source has {len(numbers):,}")
        pieces = pieces[pieces["task"] == task]
    if session is not None:
        pieces = pieces[_in_session(work.turns, session)[pieces["row"]]]
    return with_text(traffic, pieces, contains or "", top if contains else None).drop(
        columns="produced"
    )


def with_text(
    traffic: Calls, pieces: pd.DataFrame, contains: str = "", top: int | None = None
) -> pd.DataFrame:
    """These pieces as messages, with `produced` for a reply. Only their files are opened."""
    work = work_of(traffic)
    texts = _texts(traffic, work, pieces, contains, whole=not top)
    table = pieces.merge(texts, "inner" if contains else "left", _SAME_TEXT)
    is_empty = table["digest"] + table["media"] == 0
    table.loc[is_empty & (table["kind"] == "tool_result"), "text"] = ""
    table = table[table["counted"] | table["text"].notna()]

    table = table.join(remembered(traffic, _order_of_calls), "row")
    # A piece with no text has the time of the first that came with it.
    beside = table.groupby(["row", "produced"])["time"].transform("min")
    # A recording dates only its calls, so a prompt has its call's start and a reply has its end.
    call_time = table["started"].mask(table["produced"], table["ended"])
    table = table.assign(
        time=table["time"].fillna(beside).fillna(call_time),
        outcome=_outcomes(table, work),
        detail=table["detail"].map(cache(mask_secrets), na_action="ignore").astype("str"),
        after_thought=table["produced"] & (table["text"].notna() | (table["kind"] != "reasoning")),
        seen=table["kind"] != "unseen",
    )
    # Within a call, what the source hides comes first.
    order = ["session_rank", "rank", "produced", "after_thought", "seen"]
    columns = ["task", "session", "time", *COLUMNS, "outcome", "text", "produced"]
    table = table.sort_values(order, ignore_index=True)
    if top:
        first = table[_SAME_TEXT].head(top)
        texts = first.merge(_texts(traffic, work, first, ""), "left")
        table["text"] = texts["text"]
    return table[columns]


def _order_of_calls(traffic: Calls) -> pd.DataFrame:
    """Each call's place in time, and that of its session's first call."""
    turns = work_of(traffic).turns
    rank = pd.Series(np.argsort(in_order(turns)))
    return turns[["session"]].assign(
        rank=rank,
        session_rank=rank.groupby(sessions_of(turns)).transform("min"),
        started=turns["time"],
        ended=ends_of(turns),
    )


def pieces_by_task(
    traffic: Calls, snapshot: SnapshotLike = None, as_model: str | None = None
) -> pd.DataFrame:
    """The priced pieces with their `task`. A tool's result belongs to the task that ran it."""
    pieces = priced_pieces(traffic, snapshot, as_model)
    return pieces.assign(task=work_of(traffic).turns["task"].to_numpy()[pieces["asked_by"]])


def _in_session(turns: pd.DataFrame, session: str) -> np.ndarray:
    """The calls of a session, with those of subagents that have sessions of their own."""
    own = keys_of(turns, "session")
    names = [name for name in own.dropna().unique() if name.startswith(session)]
    if session in names:
        names = [session]
    if len(names) != 1:
        raise LabkitError(f"{len(names) or 'no'} sessions have an id that starts with {session!r}")
    return np.asarray(own.isin(names) | sessions_of(turns).isin(names))


def _texts(
    traffic: Calls, work: Work, pieces: pd.DataFrame, contains: str, *, whole: bool = True
) -> pd.DataFrame:
    found = []
    if (work.turns["has_request"] | work.turns["has_body"]).iloc[pieces["row"]].any():
        prompts = thread_calls(traffic).prompts
        found = _recorded_texts(pieces[pieces["row"].isin(list(prompts))], prompts, contains)
    if isinstance(traffic, Traffic):
        wanted = work.logs[work.logs.index.isin(pieces["row"])]
        row_of = dict(zip(wanted["call_id"].tolist(), wanted.index.tolist(), strict=True))
        call_ids = set(row_of) if len(row_of) <= _FEW_CALLS else None
        read = partial(texts_in, call_ids=call_ids, contains=contains, whole=whole)
        sources = set(wanted["source"].unique())
        for _, texts in map_contained(traffic, read, agents.TRANSCRIBED, sources=sources):
            found += [(row_of[call_id], *rest) for call_id, *rest in texts if call_id in row_of]
    return pd.DataFrame(found, columns=[*_TEXT]).astype(_TEXT).drop_duplicates(_SAME_TEXT)


def _recorded_texts(pieces: pd.DataFrame, prompts: dict[int, Prompt], contains: str) -> list[Any]:
    """Requests share the blocks that they repeat, so each is measured and searched only once."""
    blocks: dict[int, Block] = {}
    for prompt in map(prompts.__getitem__, pieces["row"].unique()):
        sent = (each.block for each in (*prompt.tools, *prompt.system, *prompt.messages))
        blocks.update((id(block), block) for block in (*sent, *prompt.reply))
    measured = map(Measurer(text=True), blocks.values())
    texts = {(piece.digest, piece.media): matching(piece.text, contains) for piece in measured}
    return [
        (row, digest, media, text, None)
        for row, digest, media in pieces[_SAME_TEXT].itertuples(index=False)
        if (text := texts.get((digest, media)))
    ]


def _outcomes(pieces: pd.DataFrame, work: Work) -> pd.Series:
    """How each tool call ended, on its own row and on its result's."""
    runs = work.runs[work.runs["row"].isin(pieces["asked_by"])]
    runs = runs.sort_values("outcome", key=pd.Index(_OUTCOMES, "str").get_indexer)
    ids = runs["id"], bare_ids(runs["id"]), runs["name"]  # some protocols send no id
    by_id = pd.concat([runs.assign(id=each) for each in ids])
    outcomes = by_id.dropna(subset="id").drop_duplicates(["row", "id"]).set_index(["row", "id"])
    found = outcomes["outcome"].reindex(pd.MultiIndex.from_frame(pieces[["asked_by", "tool_id"]]))
    return found.set_axis(pieces.index).where(pieces["kind"] != "tools")
