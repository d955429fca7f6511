"""CSV as people save it: any separator, title rows, decimal commas and many date spellings."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

from labkit.records import LabkitError

Row = dict[str, str]
TITLE_ROWS = 50  # lines searched for the header
_SEPARATORS = ",;\t|"
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "nat", "none", "null", "<na>"}
_DECORATION = re.compile(r"[\s$'\u2019]|usd", re.IGNORECASE)
# By decimal mark. The other mark may only group thousands.
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?=\{mark}?\d)(\d*|[1-9]\d?\d?(\{group}\d\d)*(\{group}\d\d\d)+)"
        rf"(\{mark}\d*)?([eE][-+]?\d\d?)?"
    ).fullmatch
    for mark, group in (".,", ",.")
}
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?\d\d").match
_is_filler = re.compile(r"((grand |sub)?(totals?|sum):?)?", re.IGNORECASE).fullmatch
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


def column_name(title: object) -> str:
    """`Input Tokens`, `inputTokens` and ` input_tokens` are all `input_tokens`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(title)).lower()
    return re.sub(r"[^\w.]+", "_", words).strip("_")


class Table:
    """Rows are read as they are needed, so `lines` must give the text afresh at each call.

    The header is the first row whose `column_name`s satisfy `is_header`. Every fault is a
    LabkitError with the cause alone: the caller knows the file and the line.
    """

    def __init__(
        self, lines: Callable[[], Iterable[str]], is_header: Callable[[list[str]], object]
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), 2**28))  # a cell may hold a prompt
        self._lines = lines
        self._evidence: dict[tuple[str, str | None], set[str]] = {}
        for self._skip, line in enumerate(islice(lines(), TITLE_ROWS), 1):
            for self.separator in sorted(_SEPARATORS, key=line.count, reverse=True):
                self.header = list(
                    map(column_name, next(self._reader([line[:65536].strip("\r\n")])))
                )
                if is_header(self.header):
                    if twice := {n for n in self.header if n and self.header.count(n) > 1}:
                        raise LabkitError(f"the header names the column `{min(twice)}` twice")
                    return
        raise NoHeader(f"no header row with the expected columns in the first {TITLE_ROWS} lines")

    def _reader(self, lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True)

    def rows(self, bad: Callable[[int, str], None] | None = None) -> Iterator[tuple[int, Row]]:
        """Each row's line and filled cells, but for rows of totals. A ragged one goes to `bad`."""
        reader = self._reader(islice(self._lines(), self._skip, None))
        width, end = max(n for n, name in enumerate(self.header, 1) if name), self._skip
        above: list[str] = []
        try:
            for cells in reader:
                line, end = end + 1, self._skip + reader.line_num
                cells = [cell.strip() for cell in cells]
                if _is_filler(next(filter(None, cells), "")) or self._is_header(cells):
                    continue
                if any(map(_is_subtotal, cells, above)):
                    continue
                above = cells
                if len(cells) >= width and not any(cells[len(self.header) :]):
                    pairs = zip(self.header, cells, strict=False)
                    yield line, {name: cell for name, cell in pairs if cell.lower() not in _MISSING}
                    continue
                reason = f"{len(cells)} cells, but the header has {width}"
                if end > line:
                    reason += f"; an open quote runs on to line {end}"
                if bad is None:
                    raise LabkitError(f"line {line}: {reason}")
                bad(line, reason)
        except csv.Error as error:
            raise LabkitError(f"line {end + 1}: {error}") from None

    def _is_header(self, cells: list[str]) -> bool:
        """Exports that were joined repeat it."""
        return all(column_name(a) == b for a, b in zip(cells, self.header, strict=False))

    def number(self, row: Row, column: str, *, whole: bool = False) -> Decimal | None:
        """The cell's value. For 1,234 the rest of the column, then of the file, sets the mark."""
        if column not in row:
            return None
        readings = _readings(row[column])
        if not readings:
            raise LabkitError(f"`{column}` is {row[column][:40]!r}, which is not a number")
        if whole:
            readings = {mark: value for mark, value in readings.items() if value == int(value)}
            if not readings:
                raise LabkitError(f"`{column}` is {row[column][:40]!r}, not a whole number")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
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
        first = self._shown(_first_in_date, column) if _DAY_AND_MONTH(row[column]) else set()
        return parse_time(row[column], first=min(first) if len(first) == 1 else None)

    def _shown(self, clue: Callable[[str], str | None], column: str | None) -> set[str]:
        """What the cells of one column, or of all, reveal about how the file was written."""
        key = clue.__name__, column
        if key not in self._evidence:
            rows = (row for _, row in self.rows(lambda line, reason: None))
            cells = (cell for row in rows for name, cell in row.items() if column in (name, None))
            self._evidence[key] = {found for cell in cells if (found := clue(cell))}
        return self._evidence[key]


class NoHeader(LabkitError):
    """The text is not the table that was looked for."""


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


def _decimal_mark(text: str) -> str | None:
    readings = _readings(text)
    return min(readings) if len(readings) == 1 else None


def _first_in_date(text: str) -> str | None:
    if not (found := _DAY_AND_MONTH(text)):
        return None
    if int(found[1]) > 12 or found[2] == ".":
        return "day"
    return "month" if int(found[3]) > 12 else None


def parse_time(value: object, *, first: str | None = None) -> datetime:
    """A time in UTC, which is also assumed when it has no zone. `first` is "day" or "month"."""
    try:
        if not isinstance(value, datetime):
            value = _parse(str(value).strip()[:100], first)
        return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)
    except (ValueError, ArithmeticError, OSError) as error:
        hint = error if isinstance(error, LabkitError) else "is not a date or a time"
        raise LabkitError(f"{str(value)[:40]!r} {hint}") from None


def _parse(text: str, first: str | None) -> datetime:
    if re.fullmatch(r"(\d{5}|\d{9,13}|\d{15,19})([.,]\d+)?", text):
        number = float(text.replace(",", "."))
        if number < 1e5:
            return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86400))
        while number > 1e11:  # milliseconds, microseconds or nanoseconds since 1970
            number /= 1000
        return datetime.fromtimestamp(number, UTC)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        from dateutil import parser

    first = _first_in_date(text) or first
    if (found := _DAY_AND_MONTH(text)) and not first and int(found[1]) != int(found[3]):
        raise LabkitError("could be day first or month first; write it as YYYY-MM-DD")
    text = re.sub(r"(?:GMT|UTC)(?=[-+]\d)", "", text)  # dateutil reads GMT+2 as POSIX does, west
    one, other = (
        parser.parse(text, default=default, dayfirst=first == "day", tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
    )
    if one != other:
        raise LabkitError("is not a whole date")
    return one


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise LabkitError(
            f"has the zone {name}, which is ambiguous; write an offset such as +01:00"
        )
    return offset
