"""The turns that took longest, whatever took the time, each with a sentence that says why."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from labkit.analysis.timing.metrics import METRICS, timed_turns
from labkit.analysis.timing.slow import UNCACHED_SHARE, in_words, slow_turns
from labkit.analysis.timing.timeline import timeline
from labkit.analysis.work.owners import TIME, sessions_of
from labkit.billing.bills import Calls
from labkit.records import guard
from labkit.records.card import printable
from labkit.records.words import count, duration, percent
from labkit.traffic.derived import remembered

_SUBAGENT = re.compile(r"(?i)(?:.*__)?(?:task|(?:sub|wait_|invoke_|delegate_to_)?agents?)")
# What a subagent was asked: all of a plain detail, or one field of arguments that may be cut short.
_BRIEF = re.compile(r'(?:^(?!\{)|"(?:task|description|prompt)": ?")((?:\\.|[^"])+)')
_USUALLY_ASK = ("run_shell_command", "edit")  # for approval, in Gemini CLI and Qwen Code
_KEPT = 10  # turns that are worked out at least, so that the pages of a report share them
_SLOWEST = 20  # tokens a second; reasoning explains a wait that it could fill at this pace
_PARTS = ["retry_seconds", "model_seconds", "tool_seconds"]
_COLUMNS = ["source", "exchange", "time", "format", "project", "model", "seconds", *_PARTS]
_ENDINGS = {"failed": ", which failed", "interrupted": ", until it was interrupted"}


def longest_turns(traffic: Calls, *, top: int = 10) -> pd.DataFrame:
    """List the `top` turns that took longest, longest first, and say why each did.

    A turn is one request to the model, with its retries and the tools that it then ran. `traffic`
    is what `labkit.load` returns, a list of calls or a turns table, which has no tool times.

    A row names the turn's last call by `source` and `exchange`. `seconds` is the sum of
    `retry_seconds`, `model_seconds` and `tool_seconds`. `cause` is a word or two for what took the
    most, and `why` is a sentence. Time spent waiting for a person is left out where the source
    shows it.
    """
    traffic = list(traffic) if isinstance(traffic, Iterator) else traffic
    longest = remembered(traffic, _worst, max(top, _KEPT), keep=pd.DataFrame)
    slow = slow_turns(traffic).drop_duplicates(["source", "exchange"])
    longest = longest.nlargest(top, "seconds")
    longest = longest.merge(slow[["source", "exchange", "excess", "cause", "why"]], how="left")
    reasons = pd.DataFrame(map(_reason, longest.itertuples()), columns=["cause", "why"])
    return longest[_COLUMNS].join(reasons)


def longest_wait(traffic: Calls) -> pd.DataFrame:
    """The turn that waited longest for a person, as one row, or none if no wait is known."""
    worst = remembered(traffic, _worst, _KEPT, keep=pd.DataFrame)
    waits = worst.query("person_seconds >= 1").nlargest(1, "person_seconds")
    return waits[["source", "exchange"]].assign(seconds=waits["person_seconds"])


def _worst(traffic: Calls, top: int) -> pd.DataFrame:
    """The last calls of the `top` longest turns, and of the one that waited longest for a person.

    Each has its turn's seconds and its slowest tool.
    """
    calls, tools = timeline(traffic)
    attempts = calls.sort_values("time", kind="stable").groupby("request")
    calls = calls.assign(
        attempts=attempts["request"].transform("size"),
        first_error=attempts["error"].transform("first"),
        retry_seconds=(calls["time"] - attempts["time"].transform("min")).dt.total_seconds(),
    )
    turns = timed_turns(calls.drop(attempts.head(-1).index))
    # Tools overlap each other and their call, so each is given only the time that it adds.
    tools = tools.sort_values("ended", kind="stable")
    busy = tools.assign(ended=tools.groupby("row")["ended"].shift()).join(calls["end"], on="row")
    began = busy[["started", "ended", "end"]].max(axis=1).astype(TIME)
    tools["added"] = (tools["ended"] - began).dt.total_seconds().clip(lower=0)
    own = tools[~tools["waits"]].sort_values("added", kind="stable")
    slowest = own.drop_duplicates("row", keep="last").set_index("row")
    turns = turns.join(slowest[["name", "detail", "outcome", "inferred", "added"]]).assign(
        model_seconds=turns[METRICS].max(axis=1),  # a call that was cut short has only its wait
        tool_seconds=own.groupby("row")["added"].sum().reindex(turns.index),
        person_seconds=tools[tools["waits"]].groupby("row")["added"].sum().reindex(turns.index),
    )
    turns[_PARTS] = turns[_PARTS].astype(float).fillna(0)
    turns["seconds"] = turns[_PARTS].sum(axis=1)
    rows = turns["seconds"].nlargest(top).index.union(turns["person_seconds"].nlargest(1).index)
    turns = turns.loc[rows]
    refusing = calls.loc[tools.loc[tools["outcome"] == "denied", "row"], "source"]
    turns["asks_approval"] = turns["source"].isin(refusing.unique())
    return turns.assign(delegated=_delegated(turns, calls)).reset_index(drop=True)


def _delegated(turns: pd.DataFrame, calls: pd.DataFrame) -> list[int]:
    """For each turn, the calls that the subagents of its session made while its tools ran."""
    sessions, counts = sessions_of(calls), []
    for row, end, seconds in turns[["end", "tool_seconds"]].itertuples():
        meanwhile = (calls["time"] - end).dt.total_seconds().between(0, seconds)
        own = calls["agent"].notna() & (sessions == sessions[row])
        counts.append(calls["requests"][own & meanwhile].sum())
    return counts


def _reason(turn: Any) -> tuple[str, str]:
    """The cause of the largest part of a turn's time, and a sentence about it."""
    if turn.retry_seconds > max(turn.model_seconds, turn.tool_seconds):
        cause = "retries"
        why = f"It spent {duration(turn.retry_seconds)} on "
        why += f"{count(turn.attempts - 1, 'failed attempt')} and on waiting to retry"
        why += "." if pd.isna(turn.first_error) else f", after {in_words(turn.first_error)}."
    elif turn.tool_seconds > turn.model_seconds:
        cause, why = _tool_reason(turn)
    elif pd.notna(turn.cause) and turn.excess >= turn.model_seconds / 3:
        return turn.cause, turn.why
    else:
        cause, why = _model_reason(turn)
    if pd.notna(turn.error):
        why += f" The call ended with {in_words(turn.error)}."
    return cause, why


def _tool_reason(turn: Any) -> tuple[str, str]:
    took = duration(turn.tool_seconds)
    if pd.isna(turn.name):
        return "tool", f"The model asked for a tool, and the next call came {took} later."
    if _SUBAGENT.fullmatch(turn.name) or (turn.name == "wait" and turn.delegated):
        why = f"It spent {took} waiting for a subagent"
        if turn.delegated:
            why += f", and subagents made {count(turn.delegated, 'call')} in that time."
        else:
            why += ", whose own calls are not in the log."
        if brief := pd.notna(turn.detail) and _BRIEF.search(turn.detail):
            why += f" The subagent was started with “{_one_line(brief[1], 'item')}”"
        return "subagent", why
    tool = f"`{_one_line(turn.name, 'tool')}`"
    if pd.notna(turn.detail) and not turn.detail.startswith("{"):
        tool += f" (`{_one_line(turn.detail, 'item')}`)"
    if turn.inferred:
        return "tool", f"The model asked for the tool {tool}, and the next call came {took} later."
    what = (
        "the tool" if turn.added > 0.9 * turn.tool_seconds else "several tools, the longest being"
    )
    why = f"It spent {took} running {what} {tool}{_ENDINGS.get(turn.outcome, '')}."
    if turn.asks_approval or turn.name in _USUALLY_ASK:
        why += " That includes any wait for approval, which the log does not time."
    return "tool", why


def _one_line(recorded: str, kind: str) -> str:
    """A recorded name or command as one short line, with no backtick to end a span of code."""
    return printable(" ".join(guard.named(recorded, kind).replace("`", "'").split()), 70)


def _model_reason(turn: Any) -> tuple[str, str]:
    """For a call that is not slow beside similar ones, what its own figures show."""
    half = turn.model_seconds / 2
    # The headers of an answer that is not streamed come only when all of it is written.
    wait = turn.ttfb if pd.isna(turn.ttft) else turn.ttft
    if wait >= half and (pd.isna(turn.streamed) or turn.streamed):
        why = f"It waited {duration(wait)} for the answer to begin"
        is_hidden = pd.notna(turn.reasoning) and not turn.thinking_time > 0
        if is_hidden and turn.reasoning >= _SLOWEST * wait:
            why += f", while the model reasoned for {count(turn.reasoning, 'token')}."
            return "thinking", why
        if turn.uncached >= max(1000, UNCACHED_SHARE * turn.prompt):
            why += f", with {turn.uncached:,.0f} prompt tokens that were not cached"
        return "wait", why + "."
    if turn.max_gap >= half:
        return "stall", f"The stream went silent for {duration(turn.max_gap)} after it had begun."
    if not turn.output > max(1, turn.model_seconds):  # under a token a second
        return "unexplained", "Nothing in the log or recording shows why."
    why = f"The model spent {duration(turn.model_seconds)} writing {count(turn.output, 'token')}"
    why += f", at {turn.output / max(turn.model_seconds, 0.001):,.0f} a second"
    if pd.notna(turn.reasoning) and turn.reasoning >= turn.output / 2:
        return "thinking", f"{why}; {percent(turn.reasoning / turn.output)} of them were reasoning."
    if turn.thinking_time >= half:
        return "thinking", f"{why}; {duration(turn.thinking_time)} of that went on reasoning."
    if turn.finish == "length":
        why += ", until the output limit cut it off"
    return "long answer", why + "."
