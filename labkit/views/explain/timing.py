"""Sentences about slow turns."""

import pandas as pd

import labkit
from labkit.analysis.spend.notes import agents_of
from labkit.analysis.timing.longest import longest_wait
from labkit.analysis.timing.slow import MIN_PEERS, comparable
from labkit.records.guard import guarded
from labkit.records.words import duration
from labkit.traffic import Traffic
from labkit.views import page


def slowest_turn(traffic: Traffic | pd.DataFrame) -> page.Words:
    """Which turn took longest and why. Give it the traffic, since a table has no tool times."""
    longest = labkit.longest_turns(traffic, top=1)
    if longest.empty:
        return "The slowest turn is unknown, because this source does not time its calls.", {}
    turn = longest.iloc[0]
    agents = agents_of(longest)
    place = f"call {turn.exchange} by {agents[0]}" if agents else page.call_name(turn)
    if agents and pd.notna(turn.project):
        place += f" in the project {page.name(turn.project, 'project')}"
    if pd.notna(turn.time):
        start = turn.time.tz_convert(page.current.zone)
        place += f", on {page.days(start, start)} at {start:%H:%M}"
    words = "The slowest turn took **{took}**: {place}. {why:own}"
    return words, {"took": duration(turn.seconds), "place": place, "why": turn.why}


def slow(found: pd.DataFrame, turns: Traffic | pd.DataFrame) -> None:
    """Show which turn was slowest and why, and how many calls were slower than similar ones.

    `found` is the table of `labkit.slow_turns`. `turns` is the traffic, or its turns table, in
    which case the time of tools is not known.
    """
    words, values = slowest_turn(turns)
    table = labkit.turns_of(turns)
    if len(found):
        words += " Across the whole source, the model itself was much slower than usual on "
        words += "{n:#call}, which added {lost} in all."
    elif comparable(table):
        words += " The model itself was never much slower than usual."
    elif values:
        words += f" With under {MIN_PEERS} timed calls to a model, its usual time is unknown."
    if 0 < (timed := table["duration"].count()) < 0.9 * len(table):
        words += f" Only {timed:,} of the {len(table):,} calls were timed."
    for wait in guarded(longest_wait)(turns).itertuples():
        words += " Where the source shows a wait for a person, that time is left out. "
        words += "The longest such wait was {waited}."
        values["waited"] = duration(wait.seconds)
    page.answer(words, n=len(found), lost=duration(found["excess"].sum()), **values)
    page.headline(slow_turns=len(found), median_ttft=table["ttft"].median())
