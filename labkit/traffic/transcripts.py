"""What the agents' logs show beyond counts, joined to the rows of the turns table."""

from collections.abc import Iterable
from copy import copy
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from labkit.readers import agents
from labkit.readers.agents.transcript import Columns, Transcript
from labkit.traffic.derived import map_contained, remembered
from labkit.traffic.encoding import with_tuples
from labkit.traffic.loading import Traffic
from labkit.traffic.period import Period

_NO_LOGS = list(map(pd.DataFrame, Transcript().tables(None)))
_NO_LOGS[0]["source"] = []


class Logged:
    """What the logs show of each call, beyond its counts.

    `steps` is by row: the fields of Step and Request, `format`, `source`, and `parent`, which is a
    row or -1.
    """

    def __init__(self, tables: list[pd.DataFrame], call_ids: pd.Series) -> None:
        steps, self._pieces, self._runs = tables
        ids = call_ids.reset_index(drop=True).dropna().drop_duplicates()
        rows, known = np.append(ids.index, -1), pd.Index(ids)
        row, parent = (rows[known.get_indexer(steps[name])] for name in ("call_id", "after"))
        # If several files hold a call, use the first that shows any of its prompt.
        fullest = steps["call_id"].iloc[np.argsort(steps["entered"] == 0, kind="stable")]
        self._used = (row >= 0) & ~fullest.duplicated().sort_index().to_numpy()
        self._steps = steps.assign(parent=parent).set_axis(row)
        self.steps = self._steps[self._used].astype({"compacted": bool, "aside": bool})

    @cached_property
    def pieces(self) -> pd.DataFrame:
        """The fields of Piece, with `row` and `produced`."""
        entered, whole = (self._steps[name].to_numpy(np.intp) for name in ("entered", "pieces"))
        lengths = np.column_stack([entered, whole - entered]).ravel()
        produced = np.tile([False, True], len(whole)).repeat(lengths)
        return self._by_row(self._pieces.assign(produced=produced), "pieces")

    @cached_property
    def runs(self) -> pd.DataFrame:
        """The fields of ToolRun, with `row`."""
        return self._by_row(self._runs, "runs")

    def _by_row(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        lengths = self._steps[name].to_numpy(np.intp)
        return table.assign(row=self._steps.index.repeat(lengths))[self._used.repeat(lengths)]


def logged(traffic: object, turns: pd.DataFrame) -> Logged:
    """Rows are positions in `turns`. Only a `Traffic` has logs to read."""
    if not isinstance(traffic, Traffic):
        return Logged(_NO_LOGS, turns["call_id"])
    whole = copy(traffic)
    whole.period = Period()  # the logs are the same whatever the dates
    return Logged(remembered(whole, _read, keep=list[pd.DataFrame]), turns["call_id"])


def _read(traffic: Traffic) -> list[pd.DataFrame]:
    kind = tuple[Columns, Columns, Columns]
    return stacked(map_contained(traffic, agents.transcribe, agents.TRANSCRIBED, keep=kind))


def stacked(files: Iterable[tuple[str, tuple[Columns, Columns, Columns]]]) -> list[pd.DataFrame]:
    """The steps, pieces and tool runs of all these sources. Each step names its `source`."""
    found = [
        (steps | {"source": [source] * len(steps["call_id"])}, *rest)
        for source, (steps, *rest) in files
    ]
    return [
        pd.DataFrame(
            {name: with_tuples([*chain(*(t[name] for t in tables))]) for name in tables[0]}
        )
        for tables in zip(*found, strict=True)
    ] or _NO_LOGS
