"""Join what requests and logs show of each call to the rows of the turns table."""

from collections.abc import Iterable
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from labkit.analysis.context.content import Content, Flags, Ints
from labkit.analysis.context.requests import Requests
from labkit.sources import content as logs
from labkit.sources.content.pieces import columns_of
from labkit.threads.table import Threads
from labkit.traffic import Traffic

_read: WeakKeyDictionary[Traffic, tuple[pd.DataFrame, pd.DataFrame]] = WeakKeyDictionary()


def gather(traffic: object, threads: Threads, counted: Flags) -> tuple[Content, Ints]:
    """The content of the `counted` rows, and an order in which each row follows its parent."""
    parent = threads.table["previous"].fillna(-1).to_numpy(np.intp, copy=True)
    recorded = np.isin(np.arange(len(parent)), list(threads.prompts)) & counted
    compacted = np.zeros(len(parent), bool)
    logged = pd.DataFrame(columns_of([]) | {"row": [], "produced": []})
    if isinstance(traffic, Traffic):
        steps, logged = _logged(traffic, threads.turns, counted & ~recorded)
        parent[steps.index] = steps["parent"]
        compacted[steps.index] = steps["compacted"]
    order = _parents_first(parent)
    for row in order[(parent[order] >= 0) & ~counted[parent[order]]]:
        parent[row] = parent[parent[row]]
    parent[~counted | (recorded & ~recorded[parent])] = -1

    requests = Requests()
    for row in order[recorded[order]].tolist():
        requests.add(row, int(parent[row]), threads.prompts[row])
    own = pd.DataFrame(columns_of(requests.pieces))
    own = own.assign(row=requests.rows, produced=requests.produced)
    pieces = pd.concat([own, logged], ignore_index=True).astype(_TYPES)
    compacted &= parent >= 0
    return Content(pieces, parent, recorded, compacted, requests.echoed, requests.edited), order


_TYPES = {"kind": "str", "name": "str", "detail": "str", "size": float, "media": int}
_TYPES |= {"digest": np.int64, "row": np.intp, "produced": bool}


def _logged(traffic: Traffic, turns: pd.DataFrame, wanted: Flags) -> tuple[pd.DataFrame, ...]:
    """The logs' steps by row, and their pieces. Of a call that several files hold, the first."""
    if traffic not in _read:
        files = [found for _, found in traffic.map_files(logs.read, formats=logs.FORMATS)]
        _read[traffic] = (
            pd.DataFrame(_joined([file.steps for file in files], logs.STEP_FIELDS)),
            pd.DataFrame(_joined([file.pieces for file in files], logs.PIECE_FIELDS)),
        )
    steps, pieces = _read[traffic]
    ids = turns["call_id"].dropna().drop_duplicates()
    rows = np.append(ids.index, -1)
    row, parent = (rows[pd.Index(ids).get_indexer(steps[name])] for name in ("call_id", "after"))
    used = (row >= 0) & wanted[row] & ~steps["call_id"].duplicated().to_numpy()
    lengths = steps["pieces"].to_numpy(np.intp)
    pieces = pieces.assign(row=row.repeat(lengths))[used.repeat(lengths)]
    steps = steps.assign(parent=parent)
    return steps.set_axis(row)[used].astype({"compacted": bool}), pieces


def _joined(tables: list[dict[str, list[object]]], names: Iterable[str]) -> dict[str, list[object]]:
    return {name: list(chain.from_iterable(table[name] for table in tables)) for name in names}


def _parents_first(parent: Ints) -> Ints:
    """Ids in a log could form a loop, which is cut."""
    parents, seen = parent.tolist(), [False] * len(parent)
    order: list[int] = []
    for row in range(len(parents)):
        line = []
        while row >= 0 and not seen[row]:
            seen[row] = True
            line.append(row)
            row = parents[row]
        if row in line:
            parent[line[-1]] = -1
        order += reversed(line)
    return np.array(order, np.intp)
