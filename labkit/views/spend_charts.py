"""The charts about spending that pandas cannot draw in a few lines."""

import json

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, DateFormatter

from labkit.analysis.spend import SpendChange
from labkit.analysis.spend.notes import agents_of
from labkit.analysis.spend.totals import group_keys
from labkit.records.labels import value_label
from labkit.records.words import decimals_for, dollars, listing
from labkit.views import page
from labkit.views.charts import COLOURS, chart, label
from labkit.views.explain.bills import period_names
from labkit.views.page import formatted

_TIME_SLOTS = 2000  # across a chart, so that each is under half a pixel wide


def bridge_chart(change: SpendChange) -> Axes | None:
    """What changed the cost: from the earlier bill to the later one, a step for each cause.

    `change` comes from `labkit.spend_change`. The result is None if a period cost nothing.
    """
    if not (change.usd_before > 0 and change.usd_after > 0):
        return None
    steps = change.causes["usd"].round(9)
    lengths = [change.usd_before, *steps, change.usd_after]
    starts = [0, *(change.usd_before + steps.cumsum() - steps), 0]
    before, after = period_names(change)
    names = [before, *(value_label("cause", cause) for cause in steps.index), after]
    meanings = ["before", *("worse" if step > 0 else "better" for step in steps), "after"]
    colours = [COLOURS[meaning] for meaning in meanings]
    axes = chart("What changed the cost", x="Dollars", grid="x")
    bars = axes.barh(range(len(names)), lengths, 0.7, starts, color=colours, tick_label=names)
    places = decimals_for(max(lengths))
    for bar, usd, meaning in zip(bars, lengths, meanings, strict=True):
        text = ("+" if meaning == "worse" else "") + dollars(usd, places=places)
        axes.text(bar.get_bbox().xmax, bar.get_center()[1], f" {text}", va="center")
    axes.set_xlim(0, 1.25 * max(bar.get_bbox().xmax for bar in bars))
    axes.invert_yaxis()
    return axes


def limit_chart(turns: pd.DataFrame) -> Axes | None:
    """The readings of a plan's limits that the logs hold, and each message that one was reached.

    `turns` is a turns table or a bill. It returns the chart, or None if there are no readings.
    """
    held = turns.dropna(subset="limits").assign(who=lambda rows: group_keys(rows, "user"))
    rows = [
        reading | {"who": who}
        for who, text in zip(held["who"], held["limits"], strict=True)
        for reading in json.loads(text)
    ]
    readings = pd.DataFrame(
        rows, columns=["at", "who", "window_minutes", "used_percent", "message"]
    )
    at = pd.to_datetime(readings["at"], utc=True, format="ISO8601", errors="coerce")
    readings = readings.assign(at=at.dt.tz_convert(page.current.zone).dt.tz_localize(None))
    for column in ("window_minutes", "used_percent"):
        readings[column] = pd.to_numeric(readings[column], errors="coerce")
    readings = readings.dropna(subset="at").sort_values("at", kind="stable")
    how = "Codex logs its readings under a subscription, and Claude Code logs a limit's message."
    if not page.needs(readings, "limit readings", to_show="the use of a plan's limits", how=how):
        return None
    axes = chart("Use of the subscription", x=f"Time ({page.current.zone})", y="Limit used (%)")
    used, reached = readings.dropna(subset="used_percent"), readings.dropna(subset="message")
    for (who, minutes), own in used.groupby(["who", "window_minutes"], dropna=False):
        if len(own) > _TIME_SLOTS:  # equal readings in one slot would only be drawn on one spot
            slot = pd.cut(own["at"], _TIME_SLOTS, labels=False, duplicates="drop")
            own = own.assign(slot=slot).drop_duplicates(["slot", "used_percent"])
        whose = "" if who == "unknown" else f" {label(page.name(who, 'user'), 20)}:"
        window = f"{whose} {_limit_name(minutes).capitalize()}"
        axes.plot(own["at"], own["used_percent"], "o", ms=3, label=window, clip_on=False)
    if len(reached):
        axes.vlines(reached["at"], 0, 100, COLOURS["failed"], label="Limit reached")
    axes.set_ylim(0, 105)
    axes.xaxis.set_major_locator(AutoDateLocator(minticks=2, maxticks=5))
    axes.xaxis.set_major_formatter(DateFormatter("%d %b\n%H:%M"))
    axes.legend()
    said = "A limit was reached {messages:#time}." if len(reached) else "No limit was reached."
    values = {"messages": len(reached), "agent": listing(agents_of(held)) or "the agent"}
    for peak in used.nlargest(1, "used_percent").itertuples():
        said = "At its peak, {agent} had used {top:.0f}% of its subscription's {limit}. " + said
        values |= {"top": peak.used_percent, "limit": _limit_name(peak.window_minutes)}
    page.say(said, **values)
    return axes


def _limit_name(minutes: float) -> str:
    if pd.isna(minutes):
        return "limit"
    return "weekly limit" if minutes == 7 * 24 * 60 else f"{formatted(minutes / 60)}-hour limit"
