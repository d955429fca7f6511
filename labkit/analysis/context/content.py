"""What the sources show of each call's prompt and reply, as tables. Rows count from 0."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]


@dataclass
class Content:
    # The fields of Piece, with `row`, the call at which it first appears, and `produced`, which is
    # true of that call's reply and false of its prompt. A piece's id is its position.
    pieces: pd.DataFrame
    parent: Ints  # the row whose prompt each row's builds on, or -1
    recorded: Flags  # its request shows the whole prompt, so only `echoed` replies are in it
    compacted: Flags  # a summary took the place of its parent's history
    echoed: dict[int, list[int]]  # for a recorded row, what it holds of its parent's reply
    edited: dict[int, list[int]]  # the whole prompt of a recorded row that does not only append


def sum_by(groups: Ints, values: Floats, count: int) -> Floats:
    return np.bincount(groups, values, count).astype(float, copy=False)


def ratio(top: Floats, bottom: Floats) -> Floats:
    """Zero where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)
