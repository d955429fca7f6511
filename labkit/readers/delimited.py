"""Tables as people save them: any separator, title rows, decimal commas and many date spellings."""

import csv
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from datetime import datetime
from decimal import Decimal
from functools import cache, cached_property
from itertools import chain, islice, tee
from numbers import Real
from typing import Any

from labkit.readers.dates import day_and_month, first_in_date, parse_time
from labkit.records import LabkitError

Row = dict[str, Any]  # text, or a workbook's or a DataFrame's own numbers, flags and times
TITLE_ROWS = 200  # above the header
_SEPARATORS = ",;\t|"
MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "nat", "none", "null", "<na>"}
_DECORATION = re.compile(r"[\s$'\u2019]|usd", re.IGNORECASE)
# By decimal mark. The other mark may only group thousands.
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?=\{mark}?\d)(\d*|[1-9]\d?\d?(\{group}\d\d)*(\{group}\d\d\d)+)"
        rf"(\{mark}\d*)?([eE][-+]?\d\d?)?"
    ).fullmatch
    for mark, group in (".,", ",.")
}
says_total = re.compile(
    r"(grand |sub)?(totals?|sum|totale|summe|gesamt(ergebnis)?|totaal|total général) ?:?",
    re.IGNORECASE,
).fullmatch


def column_name(title: object) -> str:
    """`Input Tokens`, `inputTokens` and ` input_tokens` are all `input_tokens`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(title)).lower()
    return re.sub(r"[^\w.]+", "_", words).strip("_")


class Table:
    """CSV. Rows are read as they are needed, so `lines` must give the text afresh at each call.

    The header is the first row whose `column_name`s satisfy `is_header`. Every fault is a
    LabkitError with the cause alone: the caller knows the file and the line.
    """

    def __init__(
        self, lines: Callable[[], Iterable[Any]], is_header: Callable[[list[str]], object]
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), 2**28))  # a cell may hold a prompt
        self._lines, self.separator = lines, ","
        self._shown = cache(self._evidence)
        self.totals: dict[int, Row] = {}  # the rows of totals that `rows` has passed over, by line
        self.missing = MISSING  # the texts that stand for an empty cell
        self.part = 0  # how often `rows` has met the header again, in exports that were joined
        self._skip = 0
        for self._skip, line in enumerate(islice(lines(), TITLE_ROWS + 1), 1):
            for separator, titles in self._splits(line):
                self.separator, self.titles = separator, titles
                self.header = ["" if title is None else column_name(title) for title in titles]
                if is_header(self.header):
                    if twice := [n for n, k in Counter(self.header).items() if n and k > 1]:
                        raise LabkitError(f"the header names the column `{min(twice)}` twice")
                    return
        cause = "no header with the expected columns"
        if self._skip > TITLE_ROWS:
            raise NoHeaderInReach(f"{cause} within the limit of {TITLE_ROWS} rows")
        raise NoHeader(cause)

    def _splits(self, line: Any) -> Iterator[tuple[str, Sequence[Any]]]:
        """The ways to cut a line into cells, the likeliest first."""
        present = sorted(filter(line.count, _SEPARATORS), key=line.count, reverse=True)
        for separator in present or ",":
            yield separator, next(_reader([line[:65536].strip("\r\n")], separator))

    def _body(self) -> Iterator[tuple[int, Sequence[Any]]]:
        """Each row below the header, with its first line. A stray quote ends with its line."""
        lines, again = tee(islice(self._lines(), self._skip, None))
        reader, line = _reader(lines, self.separator), self._skip + 1
        try:
            for cells in reader:
                own = list(islice(again, self._skip + reader.line_num - line + 1))
                if len(own) > 1 and self._has_open_quote(own, cells):
                    for number, text in enumerate(own, line):
                        yield number, self._cells(text)
                else:
                    yield line, cells
                line += len(own)
        except csv.Error as error:
            raise LabkitError(f"line {line}: {error}") from None

    def _has_open_quote(self, lines: list[str], cells: list[str]) -> bool:
        """Whether one row's lines are quoted wrongly, and are better read as rows of their own."""
        with suppress(csv.Error):
            list(_reader(lines, self.separator, strict=True))
            return False
        widths = [len(self._cells(line)) for line in lines if line.strip()]
        fitting = widths.count(self._width)
        return 2 * fitting > len(widths) or (fitting > 0 and len(cells) < self._width)

    def _cells(self, line: str) -> list[str]:
        return next(_reader([line], self.separator), [])

    @cached_property
    def _width(self) -> int:
        return max(n for n, name in enumerate(self.header, 1) if name)

    def rows(self, bad: Callable[[int, str], None] | None = None) -> Iterator[tuple[int, Row]]:
        """Each row's line and filled cells, but for rows of totals. A ragged one goes to `bad`."""
        above: list[str] = []
        for line, cells in self._body():
            texts = ["" if cell is None else str(cell).strip() for cell in cells]
            if not any(texts):
                continue
            if self._is_header(texts):
                self.part += 1
                continue
            whole = len(texts) >= self._width and not any(texts[len(self.header) :])
            row = {
                name: text if isinstance(cell, str) else cell
                for name, cell, text in zip(self.header, cells, texts, strict=False)
                if text.lower() not in self.missing
            }
            if says_total(next(filter(None, texts))) or any(map(_is_subtotal, texts, above)):
                self.totals[line] = row if whole else {}
            elif whole:
                above = texts
                yield line, row
            else:
                reason = f"{len(texts)} cells, but the header has {self._width}"
                if re.search("[\r\n]", "".join(map(str, cells))):
                    reason += "; a quote may be left open"
                if bad is None:
                    raise LabkitError(f"line {line}: {reason}")
                bad(line, reason)

    def _is_header(self, cells: list[str]) -> bool:
        if self.header[0].partition("_")[0] not in cells[0].lower():  # quicker than the full test
            return False
        return all(column_name(a) == b for a, b in zip(cells, self.header, strict=False))

    def number(self, row: Row, column: str, *, whole: bool = False) -> Decimal | None:
        """The cell's value. For 1,234 the rest of the column, then of the file, sets the mark."""
        if column not in row:
            return None
        text = str(cell := row[column])
        if text.isdecimal() and len(text) < 20:  # the usual case
            return Decimal(text)
        quoted = repr(text[:40])
        readings = _readings(cell) if isinstance(cell, str) else _exact(cell)
        if not readings:
            raise LabkitError(f"`{column}` is {quoted}, which is not a number")
        if whole:
            readings = {mark: value for mark, value in readings.items() if value == int(value)}
            if not readings:
                raise LabkitError(f"`{column}` is {quoted}, not a whole number")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if whole and self.separator != "," and self._shown(_count_style, column) == {"whole"}:
            return max(readings.values())
        marks = self._shown(_decimal_mark, column) or self._shown(_decimal_mark, None)
        if not marks and self.separator == "," and ("," if whole else ".") in row[column]:
            marks = {"."}
        if not marks and whole and self.separator != ",":
            return max(readings.values())  # nobody writes a count with three decimals
        if len(marks) != 1:
            either = " or ".join(map(str, readings.values()))
            raise LabkitError(f"`{column}` is {row[column]!r}: {either}? Save it without grouping")
        return readings[min(marks)]

    def time(self, row: Row, column: str) -> datetime | None:
        """The cell in UTC. For 01/02/2026 the rest of the column shows which is the day."""
        if column not in row:
            return None
        unclear = day_and_month(str(row[column]))
        first = self._shown(first_in_date, column) if unclear else set()
        return parse_time(row[column], first=min(first) if len(first) == 1 else None)

    def _evidence(self, clue: Callable[[str], str | None], column: str | None) -> set[str]:
        """What the cells of one column, or of all, reveal about how the file was written."""
        other = copy(self)  # which keeps `part` as it is for the rows that are being read
        body = (row for _, row in other.rows(lambda line, reason: None))
        rows = chain(body, self.totals.values())
        cells = (cell for row in rows for name, cell in row.items() if column in (name, None))
        return {found for cell in cells if isinstance(cell, str) and (found := clue(cell))}


class Grid(Table):
    """A sheet or a DataFrame: each line is a row of cells already, with None for an empty one."""

    def _splits(self, line: Any) -> Iterator[tuple[str, Sequence[Any]]]:
        yield ",", line

    def _body(self) -> Iterator[tuple[int, Sequence[Any]]]:
        for line, cells in islice(enumerate(self._lines(), 1), self._skip, None):
            yield line, [*cells, *[None] * (len(self.header) - len(cells))]


class NoHeader(LabkitError):
    """The text is not the table that was looked for."""


class NoHeaderInReach(NoHeader):
    """The search stopped at the limit, so a header may lie further down."""


def _reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _is_subtotal(cell: str, above: str) -> bool:
    """A spreadsheet heads the sum of a group of rows with the group's name and "Total"."""
    return cell[-6:].lower() == " total" and cell[:-6].lower() == above.lower()


def _readings(text: str) -> dict[str, Decimal]:
    """The value under each decimal mark that fits the text."""
    text = _DECORATION.sub("", text) if len(text) < 60 else ""
    return {
        mark: Decimal(text.replace(group, "").replace(mark, "."))
        for mark, group in (".,", ",.")
        if _NUMBER[mark](text)
    }


def _exact(cell: object) -> dict[str, Decimal]:
    """The one reading of a cell that holds a number and not text."""
    if isinstance(cell, bool) or not isinstance(cell, Real | Decimal) or not math.isfinite(cell):
        return {}
    return {".": Decimal(str(cell))}


def _decimal_mark(text: str) -> str | None:
    readings = _readings(text)
    return min(readings) if len(readings) == 1 else None


def _count_style(text: str) -> str | None:
    """How a count is written: "whole" for 500 or 95.250, "decimal" for 9.0, and None for 120.000.

    A zero shows nothing, since programs fill empty cells with a plain one.
    """
    counts = {value for value in _readings(text).values() if value and value == int(value)}
    if len(counts) != 1:
        return None
    return "decimal" if counts.pop().as_tuple().exponent else "whole"
