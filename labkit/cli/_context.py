"""What `labkit context` prints: what the tokens were spent on, and what to change."""

from typing import Any

import click
import pandas as pd

import labkit
from labkit.analysis.advice.items import advice_items, how_to_read, no_saving, together_sentence
from labkit.analysis.context.summary import context_summary, totals_by
from labkit.analysis.spend.statement import statement_of
from labkit.cli._overview import print_notes, print_total
from labkit.cli._terminal import echo_problems, echo_table, print_table, redacting, say, with_totals
from labkit.records.words import count, rounded
from labkit.traffic import Traffic

# How many rows fit on one screen.
_ROWS, _KINDS, _TOOLS_AND_FILES, _CHANGES = 20, 4, 3, 3
_LABELS = {"kind": "Content", "file": "File", "tokens": "Tokens", "pieces": "Messages"}


def print_context(
    traffic: Traffic,
    by: list[str],
    style: str,
    top: int | None,
    all_notes: bool,
    prices: dict[str, Any],
) -> None:
    pieces, billed = labkit.context_costs(traffic, **prices), labkit.bill(traffic, **prices)
    statement = statement_of(billed, problems=traffic.problems, undated=traffic.undated, **prices)
    if style != "table":
        echo_table(totals_by(pieces, by or ["kind", "name"]), style)
        for sentence in (statement.headline, context_summary(pieces)):
            say(sentence, err=True)
    else:
        print_total(statement, traffic.period, billed)
        if by:
            _print(_groups(pieces, by, top or _ROWS), _LABELS, total=True)
        elif len(pieces):
            _print_overview(pieces, top)
            if not redacting():
                _print_advice(labkit.savings(traffic, **prices), billed, top)
    print_notes(statement, everything=all_notes, err=style != "table")
    echo_problems(traffic.problems)


def _groups(pieces: pd.DataFrame, by: list[str], top: int) -> pd.DataFrame:
    rows = totals_by(pieces, by)
    rows = rows.fillna({"tool": "(no tool)", "file": "(no file)", "agent_type": "main agent"})
    return with_totals(rows, rows.index[:top], by)


def _print_overview(pieces: pd.DataFrame, top: int | None) -> None:
    """The cost by kind, tool and file. Sizes are shown only if nothing has a cost."""
    sizes = ["pieces", "tokens"] if pieces["usd"].any() else []
    _print(_groups(pieces, ["kind"], top or _KINDS).drop(columns=sizes), _LABELS, total=True)
    for key in ("tool", "file"):
        rows = totals_by(pieces, [key]).dropna(subset=key).drop(columns=sizes)
        _print(rows.head(top or _TOOLS_AND_FILES), _LABELS | {key: f"Most expensive {key}s"})


def _print(rows: pd.DataFrame, labels: dict[str, str], *, total: bool = False) -> None:
    if len(rows):
        click.echo()
        optional = ["pieces", "tokens", "share"]
        print_table(
            rows, formats={"tokens": rounded}, labels=labels, optional=optional, total=total
        )


def _print_advice(savings: pd.DataFrame, billed: pd.DataFrame, top: int | None) -> None:
    click.echo()
    if not (items := advice_items(savings)):
        say(no_saving(billed))
        return
    say("What to change", bold=True)
    changes, switches = top or _CHANGES, top or 1
    shown = items if len(items) == changes + 1 else items[:changes]  # one more is worth its lines
    for number, item in enumerate(shown, 1):
        say(f"{item.change} That would have saved {item.saving}.", lead=f"{number}. ")
        say(item.why, lead="   ")
        for step in item.steps[:switches]:
            say(step, lead="   - " if len(item.steps) > 1 else "   ")
        if len(item.steps) > switches:
            say(f"Add --top {max(len(item.steps), len(items))} to see them all.", lead="   ")
    closing = together_sentence(savings)
    if more := len(items) - len(shown):
        closing = f"Add --top {len(items)} to see {count(more, 'more change')}."
    click.echo()
    say(f"{how_to_read(shown)} {closing}")
