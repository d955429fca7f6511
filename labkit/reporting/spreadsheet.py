"""CSV that is safe to open in a spreadsheet."""

import re
from functools import lru_cache
from typing import Any

from labkit.records.card import printable

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")


def to_csv(frame: Any) -> str:
    """A DataFrame as CSV. Text that a spreadsheet would run as a formula gets a leading `'`."""
    cells = frame.rename(columns=_as_text)
    for name in cells.select_dtypes(exclude=["number", "bool", "boolean", "datetimetz"]):
        cells[name] = cells[name].map(_as_text)
    return cells.to_csv(index=False, lineterminator="\n", float_format="%.12g")


def _as_text(value: object) -> object:
    return _harmless(value) if isinstance(value, str) else value


@lru_cache(maxsize=4096)  # most cells repeat a name, and looking for keys in one is slow
def _harmless(value: str) -> str:
    # Where the list separator is a semicolon or a tab, a new cell starts after one.
    text = re.sub(r"([;\t]\s*\"*)(?=[=+\-@])", r"\1'", printable(value, 32_000))
    return f"'{text}" if _FORMULA.match(text) else text
