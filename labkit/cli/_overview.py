"""The lines around a command's tables: which calls, their one total, and what that leaves out."""

import pandas as pd

from labkit.analysis.spend.notes import agents_of
from labkit.analysis.spend.statement import Statement
from labkit.billing.totals import calls_in
from labkit.cli._terminal import echo, say
from labkit.records.words import count, listing
from labkit.traffic.period import Period, local_times

_NOTES_SHOWN = 4


def days_covered(period: Period, turns: pd.DataFrame) -> Period:
    """An end that the user left open becomes the day of the first or the last call."""
    times = local_times(turns, period.tz).dropna()
    if times.empty:
        return period
    first, last = times.min().date(), times.max().date()
    return period._replace(since=period.since or first, until=period.until or last)


def print_total(statement: Statement, period: Period, billed: pd.DataFrame) -> None:
    if billed.empty:
        say(f"No calls were found. The dates that were searched: {period.in_words()}.")
        return
    days, callers = days_covered(period, billed), agents_of(billed)
    calls = count(calls_in(billed).sum(), "call")
    if callers:
        if billed["format"].nunique(dropna=False) > len(callers):
            callers.append("other programs")
        calls += f" by {listing(callers, most=6)}"
    say(f"{days.in_words()}: {calls}" if days.bounded else calls)
    say(statement.headline, bold=True)


def print_notes(statement: Statement, *, everything: bool, err: bool = False) -> None:
    """The notes that matter most, unless `everything` is asked for."""
    notes = statement.notes
    if not everything:
        notes = [note for note in notes if not note.minor][:_NOTES_SHOWN]
    if statement.notes and not err:
        echo()
    for note in notes:
        say(str(note), lead="- ", err=err)
    if hidden := len(statement.notes) - len(notes):
        say(f"Add --notes to see {count(hidden, 'smaller note')} on this total.", err=err)
