"""Share each call's output count among the pieces of its reply."""

import numpy as np
import pandas as pd

from labkit.analysis.context.content import Flags, Floats, ratio, sum_by

FRAMING = 5  # tokens around a block, before anything is fitted


def with_replies_sized(
    pieces: pd.DataFrame, output: Floats, reasoning: Floats, placeholder: Flags
) -> pd.DataFrame:
    """Adds `share` of the reply, and `tokens` where a count measures the piece.

    Output that the source counts and does not show gets a piece with no text.
    """
    calls = len(output)
    shown, thought = _sizes(pieces, calls)
    hidden = {
        "reasoning": (reasoning > 0) & (thought == 0),
        "assistant": (output > reasoning) & (shown == 0) & ((thought == 0) | (reasoning > 0)),
    }
    blanks = (blank(np.flatnonzero(rows), kind, produced=True) for kind, rows in hidden.items())
    pieces = pd.concat([pieces, *blanks], ignore_index=True)
    shown, thought = _sizes(pieces, calls)

    # Without a count of its own, reasoning is what the visible reply leaves unexplained.
    plain = (thought == 0) & (shown > FRAMING) & (output > 0) & ~placeholder
    rate = float(np.median(output[plain] / shown[plain])) if plain.any() else 1.0
    by_text = ratio(thought, shown + thought)
    unexplained = np.where(placeholder, 0, 1 - ratio(rate * shown, output))
    thinking = np.where(reasoning > 0, ratio(reasoning, output), np.maximum(by_text, unexplained))
    thinking = np.where(shown == 0, 1, np.minimum(thinking, 1)) * (thought > 0)

    row, size = pieces["row"].to_numpy(), pieces["size"].to_numpy() + FRAMING
    per_size = np.where(
        pieces["kind"] == "reasoning",
        ratio(thinking, thought)[row],
        ratio(1 - thinking, shown)[row],
    )
    share = per_size * size * pieces["produced"].to_numpy()
    measured = pieces["produced"].to_numpy() & ~placeholder[row] & (output[row] > 0)
    return pieces.assign(share=share, tokens=np.where(measured, share * output[row], np.nan))


def blank(rows: np.ndarray, kind: str, *, produced: bool) -> pd.DataFrame:
    """A piece with no text for each of these calls."""
    fields = {"kind": kind, "size": 0.0, "media": 0, "digest": 0, "produced": produced}
    return pd.DataFrame({"row": rows} | fields)


def _sizes(pieces: pd.DataFrame, calls: int) -> tuple[Floats, Floats]:
    """The guessed size of each reply's visible part, and of its reasoning."""
    row, thinks = pieces["row"].to_numpy(), (pieces["kind"] == "reasoning").to_numpy()
    size = (pieces["size"].to_numpy() + FRAMING) * pieces["produced"].to_numpy()
    return sum_by(row, size * ~thinks, calls), sum_by(row, size * thinks, calls)
