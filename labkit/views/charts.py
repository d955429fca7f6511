"""The frame that every chart shares. It changes none of matplotlib's defaults."""

import base64
import html
import io
import os
import re
import textwrap
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import (
    FixedLocator,
    LogFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    ScalarFormatter,
)

from labkit.records.labels import catalogue, column_label, value_label
from labkit.records.masking import mask_secrets
from labkit.views import page
from labkit.views.settings import IN_REPORT


class _Colours(dict[str, str]):
    """Colours by name ("blue") and by meaning ("cache_read", "failed"), as data/labels.toml has
    them. Any other key, such as a model or a person, has one colour throughout a report.

    pandas takes it whole: `frame.plot.bar(color=views.COLOURS)`.
    """

    def __missing__(self, name: str) -> str:
        ranks, series = page.current.names.ranks, catalogue()["series"]["colours"]
        return series[ranks.setdefault(name, len(ranks)) % len(series)]


_LISTED = catalogue()["colours"]
COLOURS = _Colours({name: _LISTED.get(colour, colour) for name, colour in _LISTED.items()})
_STYLE = Path(__file__).with_name("templates") / "chart.mplstyle"
_CJK = ("Noto Sans CJK JP", "Noto Sans CJK SC", "PingFang SC", "Hiragino Sans", "Microsoft YaHei")
_WIDE, _NARROW = 9, 4.2  # inches; a report shows the narrow form on a phone
_LETTERS = 13  # of a label, in an inch
_MONEY = re.compile(r"dollars|usd|cost|\$", re.IGNORECASE)


@cache
def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(family for family in _CJK if family in installed)]


def _style() -> Any:
    """In force only while a chart of ours is made or saved."""
    return mpl.rc_context({"font.family": _fonts()}, _STYLE)


class _Chart(Figure):
    """Saving it, as showing it does, adds its legend and the line that names its data."""

    title = origin = grid = ""
    captions = ("", "")  # the page's when the chart was made, without its prices and with them
    shown_in: object = ()

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _style(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self._finish(round(self.get_figwidth() * _LETTERS))
            # With a layout engine, even an idle one, matplotlib would draw everything twice.
            if engine := self.get_layout_engine():
                engine.execute(self)
            self.set_layout_engine(None)
            try:
                super().savefig(*arguments, **options)
            finally:
                self.set_layout_engine(engine)

    def _finish(self, letters: int) -> None:
        is_money = any(_MONEY.search(each.get_xlabel() + each.get_ylabel()) for each in self.axes)
        caption = label(self.origin or self.captions[is_money], 400)
        left: dict[str, Any] = {"x": 0.01, "ha": "left"}
        self.suptitle(textwrap.fill(self.title, letters * 3 // 4), **left)
        if caption:
            self.supxlabel(textwrap.fill(caption, letters * 5 // 4), c="#666666", **left)
        for axes in self.axes:
            for letter in self.grid:
                axes.grid(axis=letter)  # type: ignore[arg-type]
            for axis in (axes.xaxis, axes.yaxis):
                if isinstance(axis.get_major_formatter(), LogFormatter):  # which writes TeX
                    axis.set_major_locator(LogLocator(subs=(1, 3)))
                    axis.set_major_formatter("{x:,.10g}")
                    axis.set_minor_formatter(NullFormatter())
                _relabel(axis)
            if isinstance(ticks := axes.xaxis.get_major_locator(), FixedLocator):
                ticks.set_params(nbins=letters // 4)  # pandas labels every bar
        _legend_above(self.axes[0], letters)
        for text in self.findobj(Text):  # pandas makes its own, in which `$` would start TeX
            text.set(parse_math=False, fontfamily=_fonts(), text=mask_secrets(text.get_text()))


def _relabel(axis: Axis) -> None:
    """pandas names an axis after its column, and its ticks after that column's values."""
    column = axis.get_label_text()
    if not isinstance(axis.get_major_formatter(), ScalarFormatter):
        texts = [tick.get_text() for tick in axis.get_ticklabels()]
        if (shown := [mask_secrets(value_label(column, text)) for text in texts]) != texts:
            axis.set_ticks(axis.get_ticklocs(), shown)
    elif max(axis.get_view_interval()) >= 10_000:
        axis.set_major_formatter("{x:,.0f}")
    axis.set_label_text(column_label(column))


def _legend_above(axes: Axes, letters: int) -> None:
    """For several series, unless the analyst has placed a legend."""
    old = axes.get_legend()
    if old and old.get_gid() != "above" and getattr(old, "_loc", 0) != 0:
        return
    # pandas titles a legend with the column whose values the series are, if they are not columns.
    column = old.get_title().get_text() if old else ""
    handles = {}
    for handle, name in zip(*axes.get_legend_handles_labels(), strict=True):
        handles[value_label(column, name) if column else column_label(name)] = handle
    if len(handles) > 1 or (old and handles):
        widths = [len(name) + 6 for name in handles]
        if not isinstance(axes.yaxis.get_major_formatter(), ScalarFormatter):
            letters -= max((len(tick.get_text()) for tick in axes.get_yticklabels()), default=0)
        columns = len(widths) if sum(widths) < letters * 0.9 else letters * 7 // 8 // max(widths)
        place: dict[str, Any] = {
            "loc": "lower left",
            "bbox_to_anchor": (0, 1),
            "ncols": max(1, columns),
        }
        legend = axes.legend(handles.values(), handles.keys(), title=column, **place)
        legend.get_title().set_visible(False)
        legend.set_gid("above")


def chart(title: str, *, x: str = "", y: str = "", height: float = 3.4, grid: str = "y") -> Axes:
    """Axes to draw on, as in `table.plot(ax=views.chart("Title"), ylabel="Dollars")`.

    `x` and `y` name the axes, `height` is in inches, and `grid` is "x", "y", "xy" or "". Column
    names in the legend and on the axes become their labels when the chart is shown or saved. A
    line below names the page's source and, if an axis is about dollars or cost, its prices.
    """
    with _style():
        figure = _Chart(figsize=(_WIDE, height), dpi=100, layout="constrained")
        FigureCanvasAgg(figure)  # its one renderer measures each text once
        axes = figure.subplots()
        axes.set(xlabel=x, ylabel=y)
    figure.title, figure.grid = label(title, 95), grid
    if page.current.example_in is page.destination():
        figure.origin = "An example on other bundled data."
    elif source := page.current.source:
        figure.captions = f"Source: {source}.", f"Source: {source}. {page.current.prices}"
    for axis, text in ((axes.xaxis, x), (axes.yaxis, y)):
        if text.lower().startswith(("turn", "call", "frame")):
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return axes


def label(value: object, limit: int = 40) -> str:
    """`value` as a label for a chart: one line of at most `limit` characters, with keys masked.

    A long name loses its middle, and what no font here can draw becomes `?`.
    """
    paths = [
        font_manager.findfont(font_manager.FontProperties(family=[family])) for family in _fonts()
    ]
    fonts = [font_manager.get_font(path) for path in paths]
    text = " ".join(page.shortened(value, limit).split())
    text = "".join(c if any(f.get_char_index(ord(c)) for f in fonts) else "?" for c in text)
    return f" {text}" if text.startswith("_") else text  # which a legend would leave out


def _encoded(figure: Any, kind: str = "png") -> str:
    buffer = io.BytesIO()
    unsigned = {"Software": None} if kind == "png" else {"Date": None, "Creator": None}
    figure.savefig(buffer, format=kind, metadata=unsigned)
    content = buffer.getvalue()
    if kind == "svg":  # its text is drawn with the reader's fonts
        content = content.replace(b"'DejaVu Sans'", b"'DejaVu Sans', system-ui, sans-serif")
    return base64.b64encode(content).decode()


def other_forms(figure: Any) -> dict[str, str]:
    """For a report's page: a chart that was just saved, as SVG, and laid out again for a phone."""
    figure.set_layout_engine(None)  # its layout is known
    wide = _encoded(figure, "svg")
    figure.set_layout_engine("constrained")
    return {"svg": wide, "narrow": _for_a_phone(figure)}


def _for_a_phone(figure: Any) -> str:
    """The same chart with its text at the same size, in less than half the width."""
    axes, size = figure.axes[0], figure.get_size_inches().copy()
    whole, texts = axes.yaxis.get_major_formatter(), {t: t.get_text() for t in axes.texts}
    if any(len(tick.get_text()) > 22 for tick in axes.get_yticklabels()):
        axes.yaxis.set_major_formatter(lambda *tick: textwrap.fill(label(whole(*tick), 44), 24))
    for text, words in texts.items():
        text.set_text(text.get_gid() or words)  # a text's id is its short form
    # The title, the legend and the source all take more lines there.
    figure.set_size_inches(_NARROW, size[1] + 0.9 + 0.12 * len(axes.get_legend_handles_labels()[1]))
    narrow = _encoded(figure, "svg")
    figure.set_size_inches(size)
    axes.yaxis.set_major_formatter(whole)
    for text, words in texts.items():
        text.set_text(words)
    return narrow


def show(axes: Axes, origin: str = "") -> None:
    """Show the chart of `axes` now, as when it is not the last value of its cell.

    `origin` is the line below it that says where its numbers came from; by default, the page's.
    """
    figure: Any = axes.get_figure(root=True)
    figure.origin, figure.shown_in = origin or getattr(figure, "origin", ""), page.destination()
    png, title = _encoded(figure), getattr(figure, "title", "")
    metadata: dict[str, Any] = {"image/png": {"alt": title}}
    if IN_REPORT in os.environ:
        metadata |= other_forms(figure)
    markup = (
        f'<img style="max-width:100%" alt="{html.escape(title)}" src="data:image/png;base64,{png}">'
    )
    page.emit(markup, f"Chart: {title}", png, **metadata)
