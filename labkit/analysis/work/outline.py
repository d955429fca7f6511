"""A task as a person reads it: its calls in order, each with its messages and their results.

The terminal, Markdown and the notebooks all show this. It is made from the public tables alone, so
it is redacted when they are.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from labkit.analysis.spend.totals import keys_of
from labkit.analysis.work.owners import in_order
from labkit.readers.texts import with_any_spacing
from labkit.readers.tools import LONGEST_DETAIL
from labkit.records.call import UNLOGGED
from labkit.records.card import printable
from labkit.records.jsontext import dumps, loads
from labkit.records.labels import value_label
from labkit.records.usage import UNCOUNTED
from labkit.records.words import count, dollars, duration, percent, project_name, rounded

_PLACE = ["source", "exchange"]
_DETAIL = 110  # characters of a file's name or a command, beside its tool
_LARGE = 1000  # tokens; the cost of such a message is explained by how often it was sent
COSTS_EXPLAINED = "A message's cost includes its share of every later call that sent it again."
_PARTS = {
    "user": "the request",
    "system": "the system prompt",
    "tools": "a tool's definition",
    "assistant": "its reply",
    "reasoning": "its reasoning",
    "tool_call": "its tool call",
    "tool_result": "its result",
}
_FOLDERS = re.compile(r"(?<!\S)(?:\w:)?[\w.~-]*(?:[/\\][\w.-]+){2,}((?:[/\\][\w.-]+){2})")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\r(?=\n)")


@dataclass(eq=False)  # two tool calls may look alike
class Message:
    kind: str  # as in `labkit.messages`, or "tool_call"
    speaker: str  # in our words
    subject: str  # recorded: the tool, and its file or command
    text: str
    note: str  # in our words: its outcome, size and cost
    outcome: str | None = None
    most_expensive: bool = False


@dataclass
class Step:
    """One call to the model."""

    call: Any  # its row of `labkit.task_calls`, with None for what is missing
    sent: list[Message] = field(default_factory=list)  # what was new in its prompt
    reply: list[Message] = field(default_factory=list)  # each tool call is followed by its result
    marks: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        if self.call.kind == UNLOGGED:
            return "Usage that the log gives only as a sum"
        if not self.call.agent:
            return f"Call {self.call.exchange}"
        kind = self.call.agent_type
        named = f" ({opening(kind, 40)})" if kind and kind != "subagent" else ""
        return f"Subagent{named}, call {self.call.exchange}"

    @property
    def gist(self) -> str:
        """The tools that it called, each with its files or commands, or else its reply's start."""
        details: dict[str, list[str]] = defaultdict(list)
        for tool_call in (each for each in self.reply if each.kind == "tool_call"):
            name, _, detail = short_paths(tool_call.subject).partition(": ")
            details[name] += [detail] if detail and not detail.startswith("{") else []
        tools = [f"{name}: {', '.join(each)}" if each else name for name, each in details.items()]
        said = [each.text for each in self.reply if each.kind == "assistant"]
        if said and not any(details.values()):  # a tool's name alone says less than its words
            tools = []
        return opening("; ".join(tools or said), 140) or "No reply in the log"

    @property
    def facts(self) -> list[str]:
        call, facts = self.call, []
        if call.error:
            facts.append(f"failed: {value_label('error', call.error).lower()}")
        if call.duration:
            facts.append(duration(call.duration))
        if call.input:
            cached = f" ({percent(call.hit_rate)} cached)" if call.hit_rate is not None else ""
            facts.append(f"{rounded(call.input)} tokens in{cached}")
        if call.output and not re.search(UNCOUNTED, call.caveats or ""):
            reasoning = f" ({rounded(call.reasoning)} reasoning)" if call.reasoning else ""
            facts.append(f"{rounded(call.output)} out{reasoning}")
        return [*facts, cost_of(call.usd)]


def records(table: pd.DataFrame) -> Iterator[Any]:
    """A table's rows, with None for what is missing."""
    cells = table.to_numpy(object, na_value=None)
    return pd.DataFrame(cells, table.index, table.columns, dtype=object).itertuples()


def cost_of(usd: float | None) -> str:
    return "cost unknown" if usd is None else dollars(usd)


def opening(text: str, limit: int) -> str:
    """The start of a text, on one line."""
    return printable(" ".join(text[: 10 * limit].split()), limit)


def request_of(task: Any) -> str:
    """What a row of `labkit.tasks` asked for, with the request before one such as "continue"."""
    if pd.isna(task.asked):
        return "Calls with no request in the log"
    asked = opening(task.asked, LONGEST_DETAIL - 1)  # which marks one that was cut
    if pd.isna(task.asked_before):
        return asked
    return f"{asked} [previous request: {task.asked_before}]"


def short_paths(text: str) -> str:
    """Of each deep path in a text, only the file and its folder."""
    return _FOLDERS.sub(r"…\1", text)


def task_list(tasks: pd.DataFrame, zone: str) -> pd.DataFrame:
    """Rows of `labkit.tasks` as a person scans them."""
    table = tasks.assign(
        day=keys_of(tasks, "day", zone),
        project=tasks["project"].map(project_name, na_action="ignore"),
        asked=[opening(request_of(task), 180) for task in tasks.itertuples()],
    )
    columns = ["task", "day", "project", "asked", "calls", "seconds", "usd"]
    return table[columns].dropna(axis=1, how="all")


def summary_of(task: Any, zone: str) -> str:
    """One row of `labkit.tasks`, from `records`, as a sentence or two."""
    text = count(task.calls, "call")
    if task.usd is None:
        text += " of unknown cost"
    else:
        text = f"{dollars(task.usd)} for {text}"
        if task.unpriced:
            text += f" ({task.unpriced:,} with no price)"
    if task.seconds:
        text += f" in {duration(task.seconds)}"
    if task.time:
        text += f", on {task.time.tz_convert(zone):%Y-%m-%d at %H:%M} ({zone})"
    if task.project:
        text += f", in the project {project_name(task.project)}"
    tools = outcomes_in_words(task.tool_runs, task.failed_runs or 0, task.unknown_runs)
    return f"{text}. {tools}".strip()


def outcomes_in_words(runs: int, failed: int, unknown: int) -> str:
    """How many tool runs failed. An outcome that is unknown never counts as a success."""
    if not runs:
        return ""
    if not unknown:
        return f"Of {count(runs, 'tool run')}, {f'{failed:,}' if failed else 'none'} failed."
    hidden = f"log does not show how {unknown:,}"
    if not failed:
        return f"The {hidden} of {count(runs, 'tool run')} ended."
    return f"Of {count(runs, 'tool run')}, {failed:,} failed, and the {hidden} ended."


def steps_of(
    task: int, messages: pd.DataFrame, calls: pd.DataFrame, breaks: pd.DataFrame | None = None
) -> list[Step]:
    """One task, from the tables of `messages`, `task_calls` and `cache_breaks`."""
    calls = calls[calls["task"] == task]
    steps = {
        (call.source, call.exchange): Step(call) for call in records(calls.loc[in_order(calls)])
    }
    _fill(steps, messages[(messages["task"] == task) & messages["text"].notna()])
    timed = [step for step in steps.values() if step.call.duration]
    if len(timed) > 1:
        max(timed, key=lambda step: step.call.duration).marks.append("slowest call")
    if breaks is not None:
        for place in steps.keys() & set(breaks[_PLACE].itertuples(index=False, name=None)):
            steps[place].marks.append("the cache broke")
    _mark_higher_rates(steps.values())
    # Subagents work side by side, so each one's calls are read together, from where it starts.
    groups: dict[object, list[Step]] = {}
    for place, step in steps.items():
        subagent = step.call.agent, step.call.conversation  # older logs give all of them one name
        groups.setdefault(subagent if step.call.agent else place, []).append(step)
    return [step for group in groups.values() for step in group]


def _mark_higher_rates(steps: Iterable[Step]) -> None:
    """Mark where a model's price per token jumps, since every later call then costs more."""
    rates: dict[object, float] = {}
    for step in steps:
        call = step.call
        if call.output and call.usd_output:
            rate, model = call.usd_output / call.output, (call.agent, call.priced_as)
            if rate > 1.2 * rates.get(model, rate):
                step.marks.append("the price per token rises here, as it does for long prompts")
            rates[model] = rate


def _fill(steps: dict[tuple[str, int], Step], messages: pd.DataFrame) -> None:
    """A result is sent with the next call, but is read under the tool call that asked for it."""
    step = next(iter(steps.values()))
    asking: dict[tuple[int, str], tuple[Step, Message]] = {}
    costs = messages["usd"].fillna(0)
    most = costs.argmax() if costs.any() else None
    for number, row in enumerate(records(messages)):
        step = owner = steps.get((row.source, row.exchange), step)
        message = message_of(row, briefed=bool(step.call.agent))
        if row.kind == "tool_result" and (row.conversation, row.tool_id) in asking:
            owner, tool_call = asking[row.conversation, row.tool_id]
            owner.reply.insert(owner.reply.index(tool_call) + 1, message)
            message.subject = ""
        elif row.kind in ("assistant", "reasoning"):
            step.reply.append(message)
            if row.tool_id:
                asking[row.conversation, row.tool_id] = step, message
        elif (row.source, row.exchange) not in steps:  # a last result, sent with the next task
            step.reply.append(message)
        else:  # replies that come before it were already history when the source began
            step.sent += [*step.reply, message]
            step.reply, asking = [], {k: v for k, v in asking.items() if v[0] is not step}
        if number == most:
            message.most_expensive = True
            owner.marks.append(_expense_in_words(row, message))


def _expense_in_words(row: Any, message: Message) -> str:
    """What the most expensive message cost, which may be far more than its own call did."""
    is_reply = row.kind in ("assistant", "reasoning")
    what = _PARTS.get(message.kind, "the new text in its prompt")
    words = f"{what} is the most expensive message: {dollars(row.usd)}"
    # The first prompt that holds a reply already sends it again.
    resends = row.turns_carried if is_reply else row.turns_carried - 1
    if resends > 0:
        words += f" in all, counting {count(resends, 'later call')} that sent it again"
    return words


def message_of(row: Any, *, briefed: bool = False) -> Message:
    """A row of `labkit.messages`. A subagent is `briefed` by another agent, and not by a person."""
    kind, text, notes = row.kind, _COLOUR_CODE.sub("", row.text), []
    if kind == "assistant" and row.name:
        kind, text = "tool_call", _arguments(text, row.detail)
        notes.append(value_label("outcome", row.outcome or "unknown").lower())
    if row.tokens and row.tokens >= 1:
        notes.append(count(round(row.tokens), "token"))
        if row.tokens >= _LARGE and row.turns_carried > 1:
            notes.append(f"sent {row.turns_carried:,} times in the session")
    if row.usd:
        notes.append(dollars(row.usd))
    speaker = value_label("speaker", "brief" if kind == "user" and briefed else kind)
    subject = opening(
        ": ".join(filter(None, [row.name, row.detail and opening(row.detail, _DETAIL)])), 300
    )
    return Message(kind, speaker, subject, text.strip("\n"), ", ".join(notes), row.outcome)


def _arguments(text: str, detail: str | None) -> str:
    """A tool call's JSON with its line breaks restored, less what its subject already says."""
    arguments = loads(text)
    if not isinstance(arguments, dict):
        # A patch that a script holds in a string is read line by line.
        return re.sub(r"(?<!\\)\\n", "\n", text) if "\\n@@" in text or "Patch\\n" in text else text
    return "\n".join(
        f"{name}: {value if isinstance(value, str) else dumps(value)}"
        for name, value in arguments.items()
        if value != (detail and opening(detail, _DETAIL))
    )


def excerpts(found: pd.DataFrame, words: str, width: int) -> pd.DataFrame:
    """The messages that a search found, each with its `speaker` and cut to where the words are."""
    speakers, texts = [], []
    for row in records(found):
        if row.name and row.kind in ("assistant", "tool_result"):
            speakers.append(f"{row.name} {'call' if row.kind == 'assistant' else 'result'}")
        else:
            speakers.append(value_label("speaker", row.kind))
        match = re.search(with_any_spacing(words), row.text, re.IGNORECASE)
        start = 0
        if match and match.end() > width * 2 // 3:
            start = max(0, match.start() - width // 4)
        texts.append(("…" if start else "") + opening(row.text[start:], width))
    return found.assign(speaker=speakers, text=texts)
