"""How a call shows itself in Jupyter: its cost and times, what was new in its prompt, its reply."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from labkit.analysis.work.messages import pieces_by_task, with_text
from labkit.analysis.work.outline import message_of, records
from labkit.analysis.work.tables import task_calls
from labkit.records import Call
from labkit.records.card import card
from labkit.records.guard import guarded
from labkit.records.labels import value_label
from labkit.records.words import count, dollars, duration
from labkit.traffic.threads.table import Calls, thread_calls

_MESSAGES = 6  # of those that were new, the last
_TIMES = {"ttfb": "to the headers", "ttft": "to the first token", "duration": "in all"}
Fields = Iterator[tuple[str, object]]


def card_of(call: Call, name: str, **prices: Any) -> dict[str, str]:
    """A call's display, as a MIME bundle. `name` is what the page calls its file or session."""
    billed, sent, reply = _tables(call, **prices)
    fields = [field for row in records(billed) for field in _facts(row)]
    fields += call.reply._facts()
    if len(sent) > _MESSAGES:
        fields.append(
            ("New in the prompt", f"{count(len(sent), 'message')}, of which the last are:")
        )
    fields += _messages(sent.tail(_MESSAGES), "New in the prompt")
    # A log's calls are read without their words, which only its messages have.
    fields += call.reply._words() if call.body or reply.empty else _messages(reply, "Reply")
    return card(f"Call {call.exchange} of {name}" if name else "Call", fields)


@guarded
def _tables(call: Call, **prices: Any) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The call's row of the bill, then its messages. One that is in no traffic is read alone."""

    def own_row(traffic: Calls) -> pd.DataFrame:
        calls = task_calls(traffic, **prices)
        return calls[(calls["source"] == call.source) & (calls["exchange"] == call.exchange)][:1]

    traffic = vars(call).get("_traffic")
    if traffic is None or (billed := own_row(traffic)).empty:
        billed = own_row(traffic := thread_calls([call]))
    pieces = pieces_by_task(traffic, **prices)
    said = with_text(traffic, pieces[pieces["row"].isin(billed.index)]).dropna(subset="text")
    return billed, said[~said["produced"]], said[said["produced"]]


def _facts(call: Any) -> Fields:
    """The cost, times and origin of a call, from its row of `task_calls`."""
    yield (
        "Cost",
        "unknown" if call.usd is None else f"{dollars(call.usd)}, priced as {call.priced_as}",
    )
    times = ((getattr(call, name), words) for name, words in _TIMES.items())
    yield (
        "Time",
        ", ".join(f"{duration(took)} {words}" for took, words in times if took is not None),
    )
    yield "Started", call.time and f"{call.time:%Y-%m-%d %H:%M:%S} UTC"
    yield "Task", call.task
    yield "Read from", value_label("format", call.format or "")
    yield "Origin", call.origin
    yield "Protocol", value_label("protocol", call.protocol or "")
    yield "Provider", call.provider
    yield "HTTP status", call.status


def _messages(said: pd.DataFrame, part: str) -> Fields:
    for message in map(message_of, records(said)):
        text = "\n".join(filter(None, [message.subject, message.text]))
        yield f"{part}: {message.speaker.lower()}", text
