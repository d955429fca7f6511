"""The answers of the notebooks about messages, tasks and tools."""

from typing import Any

import pandas as pd

from labkit.analysis.context.summary import context_summary, totals_by
from labkit.analysis.work import outline
from labkit.analysis.work.tables import has_outcome
from labkit.views import page


def context(pieces: pd.DataFrame) -> None:
    """Say what `labkit.context_costs` found: the largest costs, and the most expensive file."""
    usd = pieces["usd"].sum(min_count=1)
    unseen = pieces.loc[pieces["kind"] == "unseen", "usd"]
    files = totals_by(pieces, ["file"]).dropna(subset="file").query("usd > 0")
    words = "{largest:own}"
    if usd > 0:
        words = "These calls cost **{usd:usd}**. " + words
    if len(files):
        words += " The most expensive file was **{file.file}**: its text cost {file.usd:usd}."
    files["file"] = files["file"].head(1).map(outline.short_paths)
    file = next(files.itertuples(), None)
    page.answer(words, usd=usd, largest=context_summary(pieces), file=file)
    page.headline(usd=usd, usd_unseen=unseen.sum(min_count=1), unpriced=page.current.unpriced)


def most_expensive_task(tasks: pd.DataFrame) -> None:
    """Name the most expensive row of `labkit.tasks` that a person asked for."""
    words, values = _most_expensive(tasks)
    page.answer(words, **values)


def tasks(tasks: pd.DataFrame, runs: pd.DataFrame) -> None:
    """Say what `labkit.tasks` and `labkit.tool_runs` found: cost, time and the tool that fails."""
    asked = tasks.dropna(subset="asked")
    words, values = _most_expensive(tasks)
    values["median"] = asked["usd"].median()
    if len(asked) > 1 and asked["usd"].count():
        words = "Half of the tasks cost under **{median:usd}**. " + words

    times = asked[["model_seconds", "tool_seconds"]].astype(float).sum()
    own = runs[runs["task"].isin(asked["task"]) & ~runs["waits"] & runs["outcome"].ne("denied")]
    by_tool = own.groupby("name")["seconds"].sum()
    spent = []
    if times["model_seconds"]:
        spent.append("the model was answering for **{model_seconds:seconds}**")
    if times["tool_seconds"] and len(by_tool):
        spent.append("tools ran for **{tool_seconds:seconds}** ({slow_tool} took the most)")
        values["slow_tool"] = by_tool.idxmax()
    if spent:
        words += f" Over all tasks, {' and '.join(spent)}."

    failures = runs.loc[runs["outcome"] == "failed", "name"].value_counts()
    unknown = (~has_outcome(runs)).sum()
    if len(failures):
        words += " **{tool}** failed most often: {failed:,} of its {tried:#run}."
        values |= {"tool": failures.index[0], "failed": failures.iloc[0]}
        values["tried"] = (runs["name"] == failures.index[0]).sum()
    if unknown:
        words += " The log does not show how {unknown:,} of the {runs:#tool run} ended."
    elif len(runs) and not len(failures):
        words += " No tool failed."
    page.answer(words, **values, **times, unknown=unknown, runs=len(runs))
    usd, unpriced = tasks["usd"].sum(min_count=1), tasks["unpriced"].sum()
    page.headline(tasks=len(asked), usd=usd, unpriced=unpriced, usd_median=values["median"])


def _most_expensive(tasks: pd.DataFrame) -> tuple[str, dict[str, Any]]:
    ranked = tasks.dropna(subset="asked") if tasks["asked"].count() else tasks
    ranked = ranked.sort_values(["usd", "calls"], ascending=False, kind="stable")
    task = next(outline.records(ranked), None)
    if task is None:
        return "There are no tasks.", {}
    words = "The most expensive task, number {task.task}, cost **{task.usd:usd}** of {total:usd}"
    if task.usd is None:
        words = "No task has a price. The longest, number {task.task}, took {task.calls:#call}"
    words += "."
    if task.asked and not page.current.settings.redact:
        words += " Its request was “{request}”."
    request = outline.opening(outline.request_of(task), 160).rstrip(".")
    return words, {"task": task, "total": tasks["usd"].sum(), "request": request}
