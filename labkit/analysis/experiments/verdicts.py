"""Two sets of runs, metric by metric, with an interval and a verdict."""

from math import ceil
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from labkit.analysis.experiments.runs import Side, sides_of
from labkit.billing.snapshots import SnapshotLike
from labkit.threads.table import Calls

FALSE_ALARMS = 0.03  # the chance of any verdict when nothing changed, shared among the metrics
FEWEST_RUNS = 3
NEGLIGIBLE = 0.01  # a change by a smaller share gets no verdict, however sure it is
POWER = 0.8  # with which `runs_needed` would catch the change seen


class Metric(NamedTuple):
    more_is_better: bool
    by_ratio: bool  # times differ by factors, so their logarithms are compared


METRICS = {
    "usd": Metric(more_is_better=False, by_ratio=False),
    "cache_hit": Metric(more_is_better=True, by_ratio=False),
    "ttft": Metric(more_is_better=False, by_ratio=True),
    "duration": Metric(more_is_better=False, by_ratio=True),
    "output_rate": Metric(more_is_better=True, by_ratio=True),
    "failures": Metric(more_is_better=False, by_ratio=False),
}
_TAIL = 1 - FALSE_ALARMS / len(METRICS) / 2
_FIGURES = ["before", "after", "change", "low", "high"]
_COLUMNS = [*_FIGURES, "verdict", "runs_before", "runs_after", "runs_needed", "note"]


def compare(
    before: Calls, after: Calls, *, snapshot: SnapshotLike = None, as_model: str | None = None
) -> pd.DataFrame:
    """A row a metric: a run's value `before` and `after`, and whether the `change` is noise.

    `change` is after less before, and lies from `low` to `high`. A run is a session or a file.
    """
    return verdicts(*sides_of(before, after, snapshot, as_model))


def verdicts(before: Side, after: Side) -> pd.DataFrame:
    rows = {}
    for name, metric in METRICS.items():
        old, new = (side.runs[name].dropna().to_numpy(float) for side in (before, after))
        floor = _least_variance(before, after) if name == "failures" else 0
        notes = dict.fromkeys(filter(None, (side.notes.get(name) for side in (before, after))))
        rows[name] = _judged(old, new, metric, floor) | {"note": "; ".join(notes) or None}
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="metric"), _COLUMNS)
    return table.astype(dict.fromkeys(_FIGURES, float) | {"runs_needed": "Int64", "note": "str"})


def _judged(old: np.ndarray, new: np.ndarray, metric: Metric, floor: float) -> dict[str, object]:
    """Welch's interval. `floor` is the least variance that a run can have."""
    sides = [np.log(side[side > 0]) if metric.by_ratio else side for side in (old, new)]
    counts = np.array([len(side) for side in sides])
    means = [side.mean() if len(side) else np.nan for side in sides]
    before, after = np.exp(means) if metric.by_ratio else means
    row = {"before": before, "after": after, "change": after - before}
    row |= {"runs_before": counts[0], "runs_after": counts[1]}
    if counts.min() < FEWEST_RUNS:
        return row | {"verdict": "too few runs"}

    variances = np.array([max(side.var(ddof=1), floor) for side in sides])
    errors, difference, margin = variances / counts, means[1] - means[0], 0.0
    if (errors**2).any():
        freedom = errors.sum() ** 2 / (errors**2 / (counts - 1)).sum()
        margin = special.stdtrit(freedom, _TAIL) * np.sqrt(errors.sum())
    bounds = np.array([difference - margin, difference + margin])
    row["low"], row["high"] = before * np.expm1(bounds.clip(max=50)) if metric.by_ratio else bounds
    if abs(after - before) <= NEGLIGIBLE * abs(before):
        return row | {"verdict": "unclear"}
    if abs(difference) > margin:
        return row | {"verdict": "better" if (difference > 0) == metric.more_is_better else "worse"}
    sure, caught = special.ndtri([_TAIL, POWER])
    needed = (sure + caught) ** 2 * variances.sum() / difference**2 + sure**2 / 4
    return row | {"verdict": "unclear", "runs_needed": max(ceil(needed), counts.min() + 1)}


def _least_variance(before: Side, after: Side) -> float:
    """A few runs may fail equally often by chance, so each varies at least as a coin would."""
    runs = pd.concat([before.runs, after.runs])
    rate = runs["failures"].mean()
    return float(rate * (1 - rate) / runs["calls"].mean()) if len(runs) else 0
