"""Run notebooks over a grid of parameters, and collect their headline figures."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from math import prod
from os.path import commonprefix
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from msgspec import to_builtins

from labkit.records import LabkitError
from labkit.records.labels import column_label
from labkit.records.resources import read_toml
from labkit.records.words import listing
from labkit.reporting import folder, inputs, notebooks, site
from labkit.reporting.kernels import started
from labkit.reporting.lookup import find
from labkit.reporting.spreadsheet import to_csv
from labkit.reporting.workspace import seen_from
from labkit.views import charts, page, tables
from labkit.views.text import macros

MAX_RUNS = 1000
MAX_BARS = 60
_TIE = 1e-6  # costs that differ by a smaller share differ only by rounding
_CALLS = ["source", "columns", "since", "until", "tz"]  # the parameters that pick a run's calls


class Grid(NamedTuple):
    paths: list[Path]  # the notebooks
    points: list[dict[str, Any]]  # the parameters of each run
    chart: str  # the figure to draw


def read_grid(path: Path) -> Grid:
    """Apart from `notebooks` and `chart`, every key is a parameter, and a list gives its values."""
    axes = {}
    for key, given in to_builtins(read_toml(path)).items():  # which writes dates as text
        if given == []:
            raise LabkitError(f"{path}: {key} is an empty list")
        values = given if isinstance(given, list) else [given]
        # TOML has no null, so "" stands for it.
        axes[key] = [None if each == "" else seen_from(path.parent, key, each) for each in values]
    paths = find(map(str, axes.pop("notebooks", ["05-bills"])))
    chart = str(axes.pop("chart", ["usd"])[0])
    notebooks.check_parameters(paths, axes)
    if (runs := len(paths) * prod(map(len, axes.values()))) > MAX_RUNS:
        raise LabkitError(f"{path}: the grid has {runs:,} runs; the limit is {MAX_RUNS:,}")
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    return Grid(paths, points, chart)


def write_sweep(grid: Grid, out: Path, *, redact: bool) -> pd.DataFrame:
    """Write index.html, results.csv, run.json and every run's notebook. Returns the results."""
    redact = redact or any(point.get("redact") for point in grid.points)
    notebooks.check_parameters(grid.paths, (), redact=redact)
    points = [point | {"redact": True} if redact else point for point in grid.points]
    jobs = [(path, point) for point in points for path in grid.paths]
    settings = _settings([point for _, point in jobs], redact=redact)
    names = [f"run-{n:03}-{path.name}" for n, (path, _) in enumerate(jobs, 1)]
    folder.check(out, ["index.html", "results.csv", "run.json", *names])
    records: dict[str, Any] = dict.fromkeys(names)
    with started(len(jobs)) as kernels:
        for name, (_, point) in zip(names, jobs, strict=True):
            with suppress(LabkitError, OSError):  # the notebook meets the same fault, and fails
                records[name] = inputs.record(point, inputs.read(point))
        runs = notebooks.run_all(jobs, kernels)
    results = pd.DataFrame(
        {"run": n, "notebook": run.name, **setting, **run.figures}
        for n, (run, setting) in enumerate(zip(runs, settings, strict=True), 1)
    ).assign(error=[run.error for run in runs])
    files = {name: run.text() for name, run in zip(names, runs, strict=True)}
    files["run.json"] = json.dumps(records, indent=1, default=str)
    files["results.csv"] = to_csv(results)
    files["index.html"] = site.render("labkit sweep", [_summary(results, settings, grid.chart)])
    folder.write(out, files)
    return results


def _settings(points: Sequence[Mapping[str, Any]], *, redact: bool) -> list[dict[str, str]]:
    """Each run's parameters as short text; those that redaction hides are numbered."""
    aliases: dict[tuple[str, str], str] = {}

    def text(name: str, value: Any) -> str:
        if notebooks.shown({name: value}, redact=redact)[name] != value:
            number = sum(key[0] == name for key in aliases) + 1
            return aliases.setdefault((name, str(value)), f"{name} {number}")
        values = value if isinstance(value, list) else [value]
        return " + ".join("default" if v is None else str(v) for v in values)

    return [{k: text(k, v) for k, v in point.items() if k != "redact"} for point in points]


def _summary(results: pd.DataFrame, settings: list[dict[str, str]], figure: str) -> site.Page:
    with page.captured() as outputs:
        figures = results.drop(columns="run").select_dtypes("number").dropna(axis=1, how="all")
        if figure in figures:
            names = _run_names(results, ["notebook", *settings[0]])
            _say_cheapest(results, names)
            axes = _bars(results, names, figure)
            outputs[-1].metadata.update(charts.other_forms(axes.figure))
        else:
            hint = "No run gave the figure {figure}. Set `chart` to a column of numbers."
            page.say(hint, figure=figure)
        shown = results.rename(columns={"source": "traffic"}).dropna(axis=1, how="all")
        tables.table(shown, rows=MAX_RUNS)
    markup = macros("notebook").sweep(len(results), results["error"].count(), outputs)
    return site.Page("sweep", "Results", markup)


def _run_names(results: pd.DataFrame, parameters: list[str]) -> pd.Series:
    """Each run's number and the settings that vary, without the folders that they all share."""
    parts = []
    for values in (results[name] for name in parameters if results[name].nunique() > 1):
        shared = commonprefix(list(values)).rfind(os.sep) + 1
        parts.append(values.str[shared:])
    settings = [", ".join(row) for row in zip(*parts, strict=True)] or [""] * len(results)
    return results["run"].astype(str) + ": " + settings


def _say_cheapest(results: pd.DataFrame, names: pd.Series) -> None:
    """A run that leaves more of the same calls unpriced than another is not cheaper for that."""
    runs = results[results["error"].isna()].reindex(columns=[*_CALLS, "usd", "unpriced"])
    runs = runs.dropna(subset="usd").fillna({"unpriced": 0})
    if runs.empty:
        return
    fewest = runs.groupby(_CALLS, dropna=False)["unpriced"].transform("min")
    ranked = runs[runs["unpriced"] == fewest]
    best = ranked[ranked["usd"] <= ranked["usd"].min() * (1 + _TIE)]
    template = "The cheapest is run **{names}**, at **{usd:usd}**."
    if len(best) > 1:
        template = "{n:#run} tie for the lowest cost, **{usd:usd}**: {names}."
    if unpriced := best["unpriced"].max():
        template += " That leaves out {unpriced:#call} with no price, so another may be cheaper."
    if left := len(results) - len(ranked):
        template += " Not ranked: {left:#run} that failed, or priced fewer of the same calls."
    winners = listing(list(names[best.index]), most=6)
    page.answer(
        template, n=len(best), names=winners, usd=best["usd"].min(), unpriced=unpriced, left=left
    )


def _bars(results: pd.DataFrame, names: pd.Series, figure: str) -> Axes:
    head, money = results.head(MAX_BARS), figure.startswith("usd")
    axes = charts.chart(
        f"{column_label(figure)} in each run",
        x="Dollars" if money else figure,
        y="Sweep run",
        height=1.4 + 0.28 * len(head),
        grid="x",
    )
    bars = axes.barh(range(len(head)), head[figure].astype(float).fillna(0))
    texts = head[figure].map(lambda value: page.formatted(value, "usd" if money else ""))
    if money and "unpriced" in head:
        texts += head["unpriced"].map(lambda n: f" + {n:,.0f} unpriced" if n > 0 else "")
    axes.bar_label(bars, texts.mask(head["error"].notna(), "failed"), padding=3)
    axes.set_yticks(range(len(head)), [charts.label(text, 64) for text in names[head.index]])
    axes.set_ylim(len(head) - 0.4, -0.6)
    axes.margins(x=0.3)
    is_cut = len(results) > MAX_BARS
    charts.show(axes, f"The first {len(head)} of {len(results)} runs." if is_cut else "")
    return axes
