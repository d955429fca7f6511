"""One flat record, whether it is a row of a CSV file or a JSON object."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any

from labkit.assemblers.unknown_fields import KnownFields
from labkit.readers.delimited import Table, column_name
from labkit.readers.fields import amount, moment, tokens
from labkit.readers.file import Json
from labkit.records.jsontext import loads, string

UNSAVED = "a formula with no stored value"
# Spreadsheets save a flag in their own language.
_YES = "true t yes y 1 1.0 wahr vrai verdadero verdadeiro vero waar sant sand tosi prawda истина"
_NO = "false f no n 0 0.0 none falsch faux falso onwaar falskt falsk usann epätosi fałsz ложь"
_FLAGS = dict.fromkeys(_YES.split(), True) | dict.fromkeys([*_NO.split(), ""], False)


def has(columns: Iterable[str], wanted: Iterable[str]) -> bool:
    """Whether all the `wanted` columns are present, in any case and with any separators."""
    return set(map(_letters, wanted)) <= set(map(_letters, columns))


def flattened(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value inside some JSON, with its dotted path."""
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from flattened(inner, f"{path}.{key}" if path else str(key))


@lru_cache(maxsize=4096)
def _letters(title: str) -> str:
    """`startTime` is `start_time`, and a database or a change of case makes it `starttime`."""
    return column_name(title).replace("_", "")


@lru_cache(maxsize=4096)
def _letters_of_each(names: str) -> list[str]:
    return list(map(_letters, names.split()))


class Cells:
    """Each method takes column names, with spaces between them, and reads the first one filled."""

    def __init__(self, row: Json, table: Table | None = None) -> None:
        self.row, self.table = row, table
        self._filled = {_letters(key): key for key, value in row.items() if value not in (None, "")}
        self.columns: Mapping[str, str] | None = None  # if set, methods take its keys instead
        self._asked: set[str] = set()
        self.counted: dict[str, int] = {}  # each count that was read, by its column

    def unread(self, known: KnownFields) -> list[str]:
        """The columns with a count or a charge that nobody has asked for, and `known` lacks."""
        rest = {key: self.row[key] for name, key in self._filled.items() if name not in self._asked}
        if self.table:  # it holds a nested object as text, and may group digits with anything
            rest = {key: _parsed(cell) for key, cell in rest.items()}
        return known.strays(rest)

    def _first(self, names: str) -> str | None:
        if self.columns is not None:
            if names not in self.columns:
                return None
            names = self.columns[names]
        self._asked.update(wanted := _letters_of_each(names))
        for letters in wanted:
            if name := self._filled.get(letters):
                if self.row[name] == UNSAVED:
                    raise ValueError(f"`{name}` is {UNSAVED}; open the workbook and save it")
                return name
        return None

    def value(self, names: str) -> Any:
        return (name := self._first(names)) and self.row[name]

    def decoded(self, names: str) -> Any:
        """The value, parsed if it is text: a table holds a nested object as JSON."""
        value = self.value(names)
        return loads(value) if isinstance(value, str) else value

    def text(self, names: str) -> str | None:
        value = self.value(names)
        return None if value is None or isinstance(value, dict | list) else string(str(value))

    def flag(self, names: str) -> bool:
        if (word := (self.text(names) or "").lower()) not in _FLAGS:
            raise ValueError(f"`{self._first(names)}` is {word[:40]!r}, which is not true or false")
        return _FLAGS[word]

    def count(self, names: str) -> int | None:
        if not (name := self._first(names)):
            return None
        value = self.row[name]
        if self.table:
            value = int(self.table.number(self.row, name, whole=True) or 0)
        if (found := tokens({name: value}, name)) is not None:
            self.counted[name] = found
        return found

    def amount(self, names: str, per: float = 1) -> float | None:
        if not (name := self._first(names)):
            return None
        return amount(self.table.number(self.row, name) if self.table else self.row[name], per)

    def time(self, names: str) -> datetime | None:
        if not (name := self._first(names)):
            return None
        return self.table.time(self.row, name) if self.table else moment(self.row[name])

    def object(self, names: str) -> Json:
        """A nested object, which is empty if the cell is."""
        name = self._first(names)
        value = self.decoded(names) if name else {}
        if not isinstance(value, dict):
            raise ValueError(f"`{name}` is not a JSON object")
        return value


def _parsed(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return loads(cell) if cell.startswith("{") else re.sub(r"[\s.,'’€£$]", "", cell[:40])
