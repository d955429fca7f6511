"""What a client could know at each frame of a stream, and what it would get wrong."""

import json
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from labkit.assemblers import frames
from labkit.records import Call, Frame, Reply
from labkit.records.jsontext import parse_arguments
from labkit.traffic import calls_of


class Fragment(NamedTuple):
    """A piece of one tool call's arguments."""

    frame: Frame
    call: int
    text: str
    is_free_text: bool  # a custom tool takes its text as it is


Outcome = tuple[int, Frame | None, str]  # the calls obtained; where and why it failed


def argument_strategies(call: Call) -> pd.DataFrame:
    """Try three ways of reading tool arguments on one streamed `call`, and find where each fails.

    There is a row for each `strategy`, with the tool calls that it parsed, the frame and the second
    at which it failed, and `why`.
    """
    custom = {use.name for use in call.reply.tool_calls if use.custom}
    fragments = [
        Fragment(frame, delta.part, delta.text, delta.name in custom)
        for frame in frames(call)
        for delta in frame.deltas
        if delta.kind == "tool" and delta.text
    ]
    strategies = {
        "one shared buffer": _shared_buffer,
        "parse on every fragment": _every_fragment,
        "one buffer per call": _buffer_per_call,
    }
    rows = []
    for name, strategy in strategies.items() if fragments else ():
        obtained, frame, why = strategy(fragments)
        rows.append((name, obtained, frame and frame.index, frame and frame.at, why))
    columns = ["strategy", "calls_parsed", "fails_at_frame", "fails_at_s", "why"]
    return pd.DataFrame(rows, columns=columns).astype(
        {"fails_at_frame": "Int64", "fails_at_s": float}
    )


def strategy_survival(calls: Iterable[Call]) -> pd.DataFrame:
    """Count how many streams each way of reading tool arguments gets right.

    `calls` is a list of calls, of which those that stream tool arguments are counted. There is a
    row for each `strategy` of `argument_strategies`.
    """
    outcomes = pd.concat([argument_strategies(call) for call in (Call(), *calls)])
    right = outcomes["fails_at_frame"].isna().groupby(outcomes["strategy"], sort=False)
    return right.agg(streams="size", streams_right="sum", share_right="mean").reset_index()


def _shared_buffer(fragments: list[Fragment]) -> Outcome:
    for fragment in fragments:
        if fragment.call != fragments[0].call:
            return 0, fragment.frame, "a second call's text lands in the first call's buffer"
    obtained, frame, _ = _buffer_per_call(fragments)
    why = "works, because there is only one call" if obtained else "the arguments are not JSON"
    return obtained, frame, why


def _every_fragment(fragments: list[Fragment]) -> Outcome:
    obtained, pieces = 0, Counter(fragment.call for fragment in fragments)
    for frame, call, text, is_free_text in fragments:
        if is_free_text and pieces[call] > 1:
            return obtained, frame, "this fragment is only a part of the tool's text"
        if is_free_text or isinstance(parse_arguments(text), dict):
            obtained += 1
        elif text.strip():
            return obtained, frame, "this fragment is not a whole JSON object"
    return obtained, None, "works, because each call came in one piece"


def _buffer_per_call(fragments: list[Fragment]) -> Outcome:
    buffers = defaultdict[int, list[Fragment]](list)
    for fragment in fragments:
        buffers[fragment.call].append(fragment)
    obtained, failed_at = 0, None
    for buffer in buffers.values():
        text = "".join(fragment.text for fragment in buffer)
        if buffer[0].is_free_text or parse_arguments(text) is not None:
            obtained += 1
        else:
            failed_at = buffer[-1].frame
    why = "a call ends without being JSON; the others are kept" if failed_at else "works"
    return obtained, failed_at, why


def tool_head_starts(calls: Iterable[Call]) -> pd.DataFrame:
    """Find how long before the end of its stream each tool could have been started.

    `calls` is the traffic or a list of calls. There is a row for each streamed tool call, with when
    its arguments were complete, and `seconds_sooner` and `frames_sooner` than the stream's end.
    """
    rows = []
    for call in calls_of(calls):
        stream = list(frames(call)) if call.reply.streamed else []
        for frame, delta in ((f, d) for f in stream for d in f.deltas if d.completes):
            end = stream[-1]
            seconds = None if end.at is None or frame.at is None else end.at - frame.at
            place = call.source, call.exchange, call.origin, delta.name
            rows.append((*place, frame.index, frame.at, end.index - frame.index, seconds))
    columns = "source exchange origin tool ready_at_frame ready_at_s frames_sooner seconds_sooner"
    table = pd.DataFrame(rows, columns=columns.split())
    return table.astype({"ready_at_s": float, "seconds_sooner": float})


def stream_twins(calls: Iterable[Call]) -> pd.DataFrame:
    """Compare each streamed reply with the unstreamed reply to the same request.

    `calls` is the traffic or a list of calls. There is a row for each request that was sent both
    ways, which says whether the text, reasoning, tool calls and finish are the same. Ids may
    differ.
    """
    answered = [call for call in calls_of(calls) if call.request and not call.reply.error]
    streamed = [call for call in answered if call.reply.streamed]
    whole = [call for call in answered if not call.reply.streamed]
    rows = []
    if streamed and whole:  # otherwise no request has to be parsed
        twins = {_request_key(call): call.reply for call in reversed(whole) if call.request_json}
        for call in streamed:
            if twin := twins.get(_request_key(call)):
                same = map(operator.eq, _compared(call.reply), _compared(twin))
                rows.append((call.source, call.exchange, len(call.reply.tool_calls), *same))
    verdicts = ["same_text", "same_reasoning", "same_tool_calls", "same_finish"]
    table = pd.DataFrame(rows, columns=["source", "exchange", "tool_calls", *verdicts])
    return table.assign(identical=table[verdicts].all(axis=1))


def _request_key(call: Call) -> str:
    asked = {k: v for k, v in (call.request_json or {}).items() if not k.startswith("stream")}
    return json.dumps([call.protocol, call.provider, call.model, asked], sort_keys=True)


def _compared(reply: Reply) -> list[object]:
    tool_calls = [(call.name, call.raw_arguments) for call in reply.tool_calls]
    return [reply.text, reply.reasoning, tool_calls, reply.finish]
