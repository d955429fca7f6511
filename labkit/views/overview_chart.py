"""The overview's chart of cost over time."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from labkit.records.words import decimals_for, dollars
from labkit.views import page
from labkit.views.charts import COLOURS, chart, label

# The length of a bar, by the most days that the chart may span, with its code and its label.
_STEPS = [
    (1, "hour", "h", "%H:%M"),
    (92, "day", "D", "%d %b"),
    (300, "week", "W", "%d %b"),
    (float("inf"), "month", "M", "%b\n%Y"),
]
_TICKS, _MONTHS = 5, 12  # few enough labels for a phone
_SERIES = 5  # agents or models that get a colour of their own


def cost_chart(billed: pd.DataFrame) -> Axes | None:
    """Bars for each day, or for longer or shorter steps, stacked by agent or else by model."""
    paid = billed[billed["time"].notna() & (billed["usd"] > 0)]
    if paid.empty:
        return None
    times = paid["time"].dt.tz_convert(page.current.zone).dt.tz_localize(None)
    days = (times.max() - times.min()) / pd.Timedelta(days=1)
    _, step, code, tick_format = next(each for each in _STEPS if days < each[0])
    by = "format" if paid["format"].nunique() > 1 else "model"
    keys = paid[by].fillna("unknown")
    largest = paid["usd"].groupby(keys).sum().nlargest(_SERIES).index
    keys = keys.where(keys.isin(largest), "others")
    usd = paid["usd"].groupby([times.dt.to_period(code), keys]).sum().unstack(fill_value=0)

    axes = chart(f"Cost by {step}", height=2.6)
    axes.figure.set_figwidth(6.8)  # type: ignore[union-attr]
    starts, lengths = usd.index.start_time, usd.index.end_time - usd.index.start_time
    below = 0
    for key in usd.sum().sort_values(ascending=False).index:
        name = label(page.current.name(key, by), 28)
        axes.bar(starts, usd[key], 0.85 * lengths, below, color=COLOURS[key], label=name)
        below = below + usd[key]
    if len(usd) < 4:  # or one bar would fill the chart
        axes.set_xlim(starts[0] - 2 * lengths[0], starts[-1] + 2 * lengths[0])
    ticks = pd.period_range(usd.index[0], usd.index[-1]).start_time
    if step == "month" and len(ticks) <= _MONTHS:  # each is named, and its year only once
        names = ticks.strftime(tick_format).where(~ticks.year.duplicated(), ticks.strftime("%b"))
    else:
        ticks = ticks[:: len(ticks) // _TICKS + 1]
        names = ticks.strftime(tick_format).str.removeprefix("0")
    axes.set_xticks(ticks, names)
    tallest = usd.sum(axis=1).max()
    places = 0 if tallest >= 20 else decimals_for(tallest)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))  # $2.50 would read "$2"
    axes.yaxis.set_major_formatter(f"${{x:,.{places}f}}")
    axes.set_ylim(0, 1.06 * tallest)
    axes.legend()
    if undated := billed.loc[billed["time"].isna(), "usd"].sum():
        axes.set_xlabel(f"Not shown: {dollars(undated)} of calls with no date", size=8)
    return axes
