"""What `labkit show` prints, for a terminal or as Markdown. Recorded text stays text in both."""

import re
import sys
from functools import partial
from typing import Any

import click
import jinja2
import pandas as pd

import labkit
from labkit.analysis.spend.statement import left_out_in_words, statement_of
from labkit.analysis.spend.totals import keys_of
from labkit.analysis.work import outline
from labkit.cli._overview import print_total
from labkit.cli._terminal import one_line, print_table, say, terminal_width
from labkit.records.card import printable
from labkit.records.words import count, duration
from labkit.traffic import Traffic

_PROSE, _OUTPUT = (40, 2000), (4, 160)  # the lines that are shown, and the characters of each
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("labkit.cli"), trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.filters["style"] = click.style
_TEMPLATES.filters["escaped"] = partial(re.sub, r"[\\`*_<>\[\]&~#@]", r"\\\g<0>")


def print_tasks(
    tasks: pd.DataFrame, traffic: Traffic, prices: dict[str, Any], top: int, style: str
) -> None:
    billed = labkit.bill(traffic, **prices)
    print_total(statement_of(billed, as_model=prices["as_model"]), traffic.period, billed)
    if tasks.empty:
        return
    _print_list(outline.task_list(tasks.head(top), traffic.period.tz or "UTC"), style)
    if len(tasks) > top:
        say(f"These are the {top:,} most expensive of {len(tasks):,} tasks. `--top` shows more.")
    if missing := left_out_in_words(billed):
        say(f"Not included: {missing}. `labkit bill` says why.")
    say(f"To read one, add `--task {tasks['task'].iloc[0]}` to this command.")


def print_matches(found: pd.DataFrame, search: str, zone: str | None, top: int, style: str) -> None:
    if found.empty:
        say("No message contains that text.")
        return
    say(f"{count(len(found), 'match', 'matches')} in {count(found['task'].nunique(), 'task')}")
    shown = outline.excerpts(found.head(top), search, 56)
    shown["day"] = keys_of(shown, "day", zone)
    _print_list(shown[["task", "day", "speaker", "text", "usd"]], style, usd="Message's cost")
    if len(found) > top:
        say(f"These are the first {top:,}. For all of them, add `--top {len(found)}`.")
    say(f"To read one, replace `--search` with `--task {found['task'].iloc[0]}`.")


def _print_list(table: pd.DataFrame, style: str, **labels: str) -> None:
    """In Markdown it is a block of code, which no row can close, since each opens with a number."""
    before, after = ("\n```", "```\n") if style == "markdown" else ("", "")
    if "day" in table:
        table = table.assign(day=table["day"].dt.strftime("%Y-%m-%d"))
    click.echo(before)
    print_table(
        table,
        formats={"seconds": duration, "task": str},
        labels={"seconds": "Time", **labels},
        optional=["seconds", "calls"],
    )
    click.echo(after)


def print_conversation(
    said: pd.DataFrame,
    chosen: int | None,
    traffic: Traffic,
    prices: dict[str, Any],
    style: str,
    *,
    full: bool,
) -> None:
    calls, tasks = labkit.task_calls(traffic, **prices), labkit.tasks(traffic, **prices)
    template = _TEMPLATES.get_template(f"conversation.{'md' if style == 'markdown' else 'txt'}")
    for task in outline.records(tasks[tasks["task"].isin({chosen, *said["task"]})]):
        text = template.render(
            task=task,
            request=outline.opening(outline.request_of(task), 240),
            summary=one_line(outline.summary_of(task, traffic.period.tz or "UTC")),
            steps=outline.steps_of(task.task, said, calls),
            shown=partial(_shown, full=full),
            fence=_fence,
            is_terminal=sys.stdout.isatty(),
            width=max(40, terminal_width()),
        )
        click.echo(text)
    if said["text"].isna().all():
        say("This source keeps no text of these calls.")
    elif said["usd"].any():
        say(outline.COSTS_EXPLAINED)


def _shown(message: outline.Message, *, full: bool) -> str:
    """A message's text, or its first lines and how many were left out."""
    if full:
        return printable(message.text, len(message.text))
    if message.kind in ("tool_call", "tools"):
        return ""
    most, width = _PROSE if message.kind in ("user", "assistant") else _OUTPUT
    lines = message.text.split("\n")
    if len(lines) > most + 1:
        lines[most:] = [f"… {len(lines) - most:,} more lines"]
    return "\n".join(printable(line, width) for line in lines)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
