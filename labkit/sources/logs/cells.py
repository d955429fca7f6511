"""One flat record, whether it is a row of a CSV file or a JSON object."""

from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Any

from labkit.delimited import Table, column_name
from labkit.sources.fields import amount, moment, tokens
from labkit.sources.file import Json
from labkit.wire.jsontext import loads, string


def has(columns: Iterable[str], wanted: Iterable[str]) -> bool:
    return set(map(_letters, wanted)) <= set(map(_letters, columns))


@lru_cache(maxsize=4096)
def _letters(title: str) -> str:
    """`startTime` is `start_time`, and a database or a change of case makes it `starttime`."""
    return column_name(title).replace("_", "")


class Cells:
    """Each method takes column names, with spaces between them, and reads the first one filled."""

    def __init__(self, row: Json, table: Table | None = None) -> None:
        self.row, self.table = row, table
        self._filled = {_letters(key): key for key, value in row.items() if value not in (None, "")}

    def _first(self, names: str) -> str:
        return next(filter(None, map(self._filled.get, map(_letters, names.split()))), "\0")

    def value(self, names: str) -> Any:
        return self.row.get(self._first(names))

    def text(self, names: str) -> str | None:
        value = self.value(names)
        return None if value is None or isinstance(value, dict | list) else string(str(value))

    def flag(self, names: str) -> bool:
        return (self.text(names) or "").lower() in ("true", "t", "yes", "1", "1.0")

    def count(self, names: str) -> int | None:
        name = self._first(names)
        value = self.row.get(name)
        if self.table and value is not None:
            value = int(self.table.number(self.row, name, whole=True) or 0)
        label = name.replace(".", " ")  # for the message, and not a path
        return tokens({label: value}, label)

    def amount(self, names: str, per: float = 1) -> float | None:
        name = self._first(names)
        return amount(self.table.number(self.row, name) if self.table else self.row.get(name), per)

    def time(self, names: str) -> datetime | None:
        name = self._first(names)
        return self.table.time(self.row, name) if self.table else moment(self.row.get(name))

    def object(self, names: str) -> Json:
        """A nested object, which a table holds as JSON text."""
        name = self._first(names)
        value: Any = self.row.get(name, {})
        value = loads(value) if isinstance(value, str) else value
        if not isinstance(value, dict):
            raise ValueError(f"`{name}` is not a JSON object")
        return value
