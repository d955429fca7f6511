"""The provider by quirk matrix."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from labkit.analysis.quirks import quirk_catalogue
from labkit.views.charts import chart, finished, label

_PROVIDERS, _QUIRKS = 14, 30


def matrix_chart(matrix: pd.DataFrame, origin: str = "") -> Axes | None:
    """`labkit.quirk_matrix` for the busiest providers, with the count of calls in each cell."""
    if matrix.empty:
        return None
    counts = matrix.iloc[:_QUIRKS, :_PROVIDERS]
    title, height = "Calls that show each quirk", 2 + 0.26 * len(counts)
    axes = chart(title, x="Provider", y="Quirk", height=height, grid="")
    shade = np.log1p(counts.to_numpy(float))
    axes.imshow(shade, cmap="Blues", aspect="auto", vmin=0, vmax=2 * shade.max() or 1)
    for (row, column), count in np.ndenumerate(counts.to_numpy()):
        axes.text(column, row, f"{count:,}" if count else "·", ha="center", va="center")
    slant = {"rotation": 35, "ha": "right"} if counts.shape[1] > 6 else {}
    axes.set_xticks(range(counts.shape[1]), [label(name, 18) for name in counts], **slant)  # type: ignore[arg-type]
    titles = quirk_catalogue()["title"].str.replace("`", "")
    axes.set_yticks(range(len(counts)), [label(titles.get(q, q), 70) for q in counts.index])
    return finished(axes, origin)
