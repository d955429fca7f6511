"""The table of `compare` in sentences, for the terminal and the notebook alike."""

from collections.abc import Callable, Iterator

import pandas as pd

from labkit.analysis.experiments.runs import WHEN
from labkit.analysis.experiments.verdicts import FEWEST_RUNS, NEGLIGIBLE
from labkit.records.labels import value_label
from labkit.records.words import count, dollars, duration, listing, percent

FORMS: dict[str, Callable[[float], str]] = {
    "usd": dollars,
    "cache_hit": "{:.1%}".format,
    "ttft": duration,
    "duration": duration,
    "output_rate": "{:,.1f} tokens/s".format,
    "failures": "{:.1%}".format,
}
SHARES = ("cache_hit", "failures")


def _named(metric: str) -> str:
    return f"the {value_label('metric', metric).lower()}"


def in_words(table: pd.DataFrame, metric: str) -> str:
    """One row of the table as a clause: how much the metric changed, and mainly why."""
    row = table.loc[metric]
    before, after = FORMS[metric](row["before"]), FORMS[metric](row["after"])
    if abs(row["change"]) <= 1e-9 * row["before"]:
        return f"{_named(metric)} stayed at {before}"
    way = "rose" if row["change"] > 0 else "fell"
    said = f"{_named(metric)} {way}"
    if row["before"] and metric not in SHARES:
        said += f" {percent(abs(row['change']) / row['before'])},"
    said += f" from {before} to {after}"
    if pd.isna(cause := row.get("cause")):
        return said
    reason = value_label(way, cause)
    if reason == cause:  # a kind of error or of cache break
        more = (way == "rose") == (metric == "failures")
        reason = f"there were {'more' if more else 'fewer'} {cause.replace('_', ' ')}"
    return f"{said}, mainly because {reason}"


def summary(table: pd.DataFrame, *sides: pd.DataFrame) -> list[str]:
    """The answer, then what it rests on."""
    return [*findings(table), *basis(table, *sides)]


def findings(table: pd.DataFrame) -> list[str]:
    """What got worse, what got better, and what is not clear."""
    known = table[table["change"].notna() & ((table["before"] > 0) | (table["after"] > 0))]
    verdicts = known["verdict"]
    said = [
        f"{verdict.capitalize()}: {in_words(table, metric)}."
        for verdict in ("worse", "better")
        for metric in known.index[verdicts == verdict]
    ]
    nearest = table["runs_needed"].dropna().nsmallest(1)
    for metric, runs in nearest.items():
        said.append(f"It may be only noise that {in_words(table.drop(columns='cause'), metric)}.")
        said.append(f"About {runs:,} runs on each side would settle that.")
    if unclear := list(map(_named, known.index[verdicts == "unclear"].drop(nearest.index))):
        said.append(f"There is no clear change in {listing(unclear, len(unclear))}.")
    if len(few := known[verdicts == "too few runs"]):
        moved = few.index[few["change"].abs() > NEGLIGIBLE * few["before"]]
        said += [f"T{in_words(table, metric)[1:]}." for metric in moved]
        needs = f"To tell a change from noise, labkit needs {FEWEST_RUNS} runs on each side"
        if len(few) < len(known):  # there are enough runs, but they lack these figures
            needs += f" that report {listing(list(map(_named, few.index)), len(few))}"
        said.append(f"{needs}.")
    return said


def basis(table: pd.DataFrame, *sides: pd.DataFrame, name: Callable[[str], str] = str) -> list[str]:
    """What was compared, and the notes. `sides` are the turns of the first side, or of both."""
    runs = [f"{count(table[f'runs_{when}'].max(), 'run')} {when}" for when in WHEN]
    for n, turns in enumerate(sides):
        runs[n] += f" ({_described(turns, name)})"
    return [f"This compares {runs[0]} with {runs[1]}.", *table["note"].dropna().unique()]


def _described(turns: pd.DataFrame, name: Callable[[str], str]) -> str:
    """Some calls by their files and dates: "3 files, 2026-12-01 to 2026-12-04"."""
    days = turns["time"].agg(["min", "max"]).dropna().map("{:%Y-%m-%d}".format).unique()
    files = turns["source"].unique()
    where = name(files[0]) if len(files) == 1 else count(len(files), "file")
    return f"{where}, {' to '.join(days) or 'undated'}"


def breaches(table: pd.DataFrame, limits: dict[str, float]) -> Iterator[str]:
    """A clause for each metric that is worse, or is not known to be within its limit."""
    for metric, row in table.iterrows():
        most = limits.get(metric)
        if most is not None and pd.isna(row["change"]):
            why = "one side does not report it" if pd.isna(row["note"]) else row["note"]
            yield f"{_named(metric)} is unknown, so its limit cannot be checked: {why.rstrip('.')}"
        elif most is not None and row["after"] > row["before"] * (1 + most) + 1e-12:
            yield f"{in_words(table, metric)}. The limit is a rise of {100 * most:g}%"
        elif row["verdict"] == "worse":
            yield in_words(table, metric)
