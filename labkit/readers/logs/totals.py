"""The rows of totals in a table of usage: they are no calls, and they check the other rows."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from labkit.readers.delimited import Row, Table, says_total
from labkit.readers.file import File, Refusal
from labkit.readers.logs.cells import Cells
from labkit.records import LabkitError


def rows_checked(file: File, table: Table) -> Iterator[Cells]:
    """The table's rows without its totals. The caller reads each row's counts before the next."""
    sums: Counter[str] = Counter()
    before_group: Counter[str] = Counter()  # the sums at the last row of totals
    above = Cells({})
    try:
        for line, row in table.rows(lambda *problem: file.problems.append(problem)):
            if _looks_like_a_total(table, row, above) and (
                _has_sums(table, row, sums) or _has_sums(table, row, sums - before_group)
            ):
                table.totals[line], before_group = row, sums.copy()
                continue
            file.line, above = line, Cells(row, table)
            yield above
            sums.update(above.counted)
        _check_total(file, table, sums)
    except LabkitError as error:
        raise Refusal(error) from None


def _looks_like_a_total(table: Table, row: Row, above: Cells) -> bool:
    """Any cell may say "Total". A spreadsheet's own sum of several rows has nothing but numbers."""
    if any(says_total(cell) for cell in row.values() if isinstance(cell, str)):
        return True
    if len(row) < len(above.row):
        with suppress(LabkitError):
            for name in row:
                table.number(row, name)
            return not _has_sums(table, row, Counter(above.counted))
    return False


def _has_sums(table: Table, row: Row, sums: Counter[str]) -> bool:
    with suppress(LabkitError):
        stated = {name: table.number(row, name, whole=True) for name in row.keys() & sums}
        return any(stated.values()) and all(stated[name] == sums[name] for name in stated)
    return False


def _check_total(file: File, table: Table, sums: Counter[str]) -> None:
    """Rows are missing if the last total is higher, and repeated if all totals are too low."""
    for column, ours in sums.items() if table.totals else ():
        with suppress(LabkitError):
            stated = [table.number(row, column, whole=True) or 0 for row in table.totals.values()]
            if stated[-1] > ours or (0 < sum(stated) < ours and not file.problems):
                reason = f"the total of `{column}` is {stated[-1]:,}, but the rows hold {ours:,}"
                file.problems.append((max(table.totals), reason))
                return
