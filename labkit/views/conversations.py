"""A task's conversation in a notebook: calls that fold, a menu of tasks and a search's matches."""

from collections.abc import Iterator, Mapping, ValuesView
from functools import partial
from typing import Any

import pandas as pd

from labkit.analysis.work import outline as outlines
from labkit.records import LabkitError
from labkit.records.words import count, decimals_for, dollars, duration
from labkit.views import page, tables
from labkit.views.controls import is_live
from labkit.views.text import TEMPLATES

# Characters of one message, and of all of a task's. A report is sent to others, and stays small.
_LIVE, _SAVED = (20_000, 4_000_000), (1500, 400_000)
_MATCHES, _TEXT_LINES = 200, 20


def task_menu(tasks: pd.DataFrame, *, first: int | None = None) -> Mapping[str, Any]:
    """The rows of `labkit.tasks` by title, for `choose`: task `first`, then the most expensive."""
    if first is not None and not tasks["task"].eq(first).any():
        raise LabkitError(f"there is no task {first!r}; this source has {len(tasks):,}")
    tasks = tasks.assign(chosen=tasks["task"].eq(first), is_asked=tasks["asked"].notna())
    tasks = tasks.sort_values(["chosen", "is_asked", "usd", "calls"], ascending=False)
    return _TaskMenu(tasks)


class _TaskMenu(Mapping[str, Any]):
    """Writes a title only when it is needed, since a month of logs has thousands of tasks."""

    def __init__(self, tasks: pd.DataFrame) -> None:
        self._tasks = {str(task.task): task for task in outlines.records(tasks)}

    def __iter__(self) -> Iterator[str]:
        for task in self._tasks.values():
            request = outlines.opening(outlines.request_of(task), 70)
            yield f"{task.task} ({outlines.cost_of(task.usd)}): {request}"

    def __getitem__(self, title: str) -> Any:
        return self._tasks[str(title).partition(" ")[0]]  # an empty menu is asked for None

    def __len__(self) -> int:
        return len(self._tasks)

    def __repr__(self) -> str:
        return f"<Menu of {count(len(self), 'task')}>"

    def values(self) -> ValuesView[Any]:
        return self._tasks.values()


def task_table(tasks: pd.DataFrame) -> None:
    """Show rows of `labkit.tasks`. A request such as "continue" comes with the one before it."""
    shown = outlines.task_list(tasks, page.current.zone)
    tables.table(shown, rows=10, labels={"seconds": "Time"}, seconds="seconds", task="d")


def conversation(
    task: Any,
    messages: pd.DataFrame,
    calls: pd.DataFrame,
    breaks: pd.DataFrame | None = None,
    *,
    outline: bool = False,
) -> None:
    """Show one task call by call, and mark its slowest call and its most expensive message.

    task: a value of `task_menu`.
    messages: `labkit.messages` for that task.
    calls: `labkit.task_calls`.
    breaks: `labkit.cache_breaks`, to mark the calls at which the cache broke.
    outline: show only a folded list of the calls, with a line for each.
    """
    if page.current.lack:
        return
    steps = outlines.steps_of(task.task, messages, calls, breaks)
    usual = calls.loc[calls["task"] == task.task, "usd"].median()
    summary, request = outlines.summary_of(task, page.current.zone), outlines.request_of(task)
    each, whole = _LIVE if is_live() else _SAVED
    markup = TEMPLATES.get_template("conversation.html").render(
        task=task,
        request=outlines.opening(request, 160),
        summary=summary,
        steps=steps,
        outline=outline,
        longest=max(200, min(each, whole // max(1, messages["text"].count()))),
        dollars=partial(dollars, places=decimals_for(usual)),
        duration=duration,
        costs_explained=outlines.COSTS_EXPLAINED,
    )
    lines = [f"Task {task.task}: {request}", summary]
    lines += [
        f"{step.title}: {'; '.join([step.gist, *step.marks])}"
        for number, step in enumerate(steps)
        if number < _TEXT_LINES or step.marks
    ]
    page.emit(markup, "\n".join(outlines.opening(line, 400) for line in lines))


def matches(found: pd.DataFrame, search: str) -> None:
    """List what `labkit.messages(traffic, contains=search)` found, with each match's task."""
    if len(found):
        words = "Found in {n:#message}, in {tasks:#task}. To read one, choose its task in the menu."
        page.say(words, n=len(found), tasks=found["task"].nunique())
    shown = outlines.excerpts(found.head(_MATCHES), search, 140)
    columns = ["task", "time", "speaker", "text", "usd"]
    labels, empty = {"usd": "Message's cost"}, "No message contains that text."
    tables.table(shown[columns], rows=8, labels=labels, task="d", empty=empty)
