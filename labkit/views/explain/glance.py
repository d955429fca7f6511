"""The overview's first screen: the total, what to change, what was slow and what failed."""

from datetime import date, timedelta
from typing import Any

import pandas as pd

import labkit
from labkit.analysis.advice.items import advice_items, no_saving
from labkit.analysis.context.summary import context_summary
from labkit.analysis.spend import SpendChange
from labkit.analysis.spend.change import main_cause
from labkit.analysis.spend.notes import unseen_failures
from labkit.analysis.spend.statement import failures_in_words, statement_of
from labkit.analysis.work.outline import request_of
from labkit.billing import bill_total
from labkit.billing.totals import calls_in
from labkit.traffic import Traffic
from labkit.views import charts, page, tables
from labkit.views.explain.bills import period_names, show_notes
from labkit.views.explain.timing import slowest_turn
from labkit.views.overview_chart import cost_chart
from labkit.views.text import macros

_DAY = timedelta(days=1)


def overview(
    billed: pd.DataFrame,
    *,
    problems: pd.DataFrame,
    pieces: pd.DataFrame,
    slow: pd.DataFrame,
    quirks: pd.DataFrame,
    savings: pd.DataFrame,
    tasks: pd.DataFrame | None = None,
    tool_runs: pd.DataFrame | None = None,
    cache_breaks: pd.DataFrame | None = None,
    traffic: Traffic | None = None,
    all_dates: Traffic | None = None,
) -> None:
    """Show the first screen of a report. Each line links to its evidence.

    `billed`, `pieces`, `slow`, `quirks`, `savings`, `tasks`, `tool_runs` and `cache_breaks` are the
    tables of `bill`, `context_costs`, `slow_turns`, `quirk_summary` and the functions of those
    names, and `problems` is the traffic's. With the `traffic` itself, the slowest turn may be one
    that a tool made slow. With `all_dates`, the same traffic before its dates were narrowed, the
    total is compared with that of the period before.
    """
    total, settings = bill_total(billed), page.current.settings
    page.headline(
        usd=total.usd,
        calls=total.calls,
        cache_hit=total.cache_hit,
        slow_turns=len(slow),
        unpriced=total.unpriced,
    )
    if page.current.lack:
        return
    undated = traffic.undated if traffic else 0
    statement = statement_of(billed, problems=problems, undated=undated, **settings.prices)
    times = billed["time"].dropna()
    since = traffic and all_dates and traffic.period.since
    change = _change(billed, traffic, all_dates) if len(times) else None
    total_box = macros("overview").total(
        statement.headline,
        dates=page.days(times.min(), times.max()) if len(times) else "",
        change=change,
        cause=change and main_cause(change),
        periods=change and period_names(change),
        is_chosen_period=since,
    )
    page.emit(total_box, labkit="answer")
    if axes := cost_chart(billed):
        charts.show(axes)
    show_notes(statement.notes)
    template, values = slowest_turn(traffic or billed)
    has_text = pieces.loc[pieces["kind"] != "unseen", "usd"].any()
    task = None if tasks is None else _first(tasks.dropna(subset="asked"), "usd")
    cards = macros("overview").cards(
        advice=advice_items(savings),
        no_saving=no_saving(billed),
        slowest=page.sentence(template, values)[0],
        is_timed=bool(values),
        failures=failures_in_words(billed),
        unseen=unseen_failures(billed),
        errors=[page.name(error, "error") for error in billed["error"].value_counts().index],
        quirks=quirks.loc[quirks["severity"] != "info", "quirk"].nunique(),
        largest=has_text and context_summary(pieces),
        usd_lost=cache_breaks is not None and cache_breaks["usd_lost"].sum(),
        task=task,
        request=task and not settings.redact and request_of(task),
        tool=None if tool_runs is None else _most_failing(tool_runs),
    )
    page.emit(cards)


def _first(table: pd.DataFrame, column: str) -> Any:
    """The row with the largest value in a column, if any is above zero."""
    return next(table[table[column] > 0].nlargest(1, column).itertuples(), None)


def _most_failing(runs: pd.DataFrame) -> Any:
    failed = runs["outcome"].isin(["failed"]).groupby(runs["name"])
    return _first(failed.agg(failed="sum", runs="size"), "failed")


def _change(
    billed: pd.DataFrame, traffic: Traffic | None, all_dates: Traffic | None
) -> SpendChange | None:
    """The chosen dates against the period before, or else the latest days against those before."""
    settings, latest = page.current.settings, billed["time"].max()
    if traffic and all_dates and (first := traffic.period.since):
        last = traffic.period.until or latest.tz_convert(page.current.zone).date()
        before = _start_of_period_before(first, last), first - _DAY
        whole = labkit.bill(all_dates, **settings.prices)
        periods = labkit.periods(whole, before=before, after=(first, last), tz=settings.tz)
    elif latest - billed["time"].min() > _DAY:
        periods = labkit.periods(billed, tz=settings.tz)
    else:
        return None
    is_priced = all(period["usd"].sum() > 0 for period in periods)
    change = labkit.spend_change(*periods) if is_priced else None
    return change if change and change.causes.attrs["comparable"] else None


def _start_of_period_before(first: date, last: date) -> date:
    """Before a calendar month comes a calendar month, and otherwise as many days."""
    if first.day == 1 and last + _DAY == (first + 31 * _DAY).replace(day=1):
        return (first - _DAY).replace(day=1)
    return first - (last - first + _DAY)


def failures(billed: pd.DataFrame) -> None:
    """Show how many of the calls in `billed` ended in each error, and when."""
    failed = billed.assign(calls=calls_in(billed)).dropna(subset="error")
    errors = failed.groupby(["error", "format"], dropna=False).agg(
        calls=("calls", "sum"), first=("time", "min"), last=("time", "max")
    )
    errors = errors.sort_values("calls", ascending=False, kind="stable")
    tables.table(errors, rows=4, empty="No failed call was found.")


def first_step(billed: pd.DataFrame, *, slow: pd.DataFrame, savings: pd.DataFrame) -> None:
    """Show the first thing to do about `billed`, from the tables of `savings` and `slow_turns`."""
    items = advice_items(savings)
    step = items[0].change if items else no_saving(billed)
    page.answer("**{step}** {n:#call} took much longer than usual.", step=step, n=len(slow))
